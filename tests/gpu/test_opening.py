"""Back ends, the kernel that a device must pass, and what follows from its speed."""

import time
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import NO_DRIVER, Internals, native_counts, run_script, tuned

import wgpu_native_ffi as wn
from wgpu_native_ffi.gpu import device as device_module
from wgpu_native_ffi.gpu.runtime import budget, free_memory, passes, pool, probe, receipts


@pytest.mark.parametrize(
    ("modules", "cause"),
    [((passes, receipts), "has not run"), ((passes,), r"computed 0\.0 where -112\.0 is right")],
    ids=["no dispatch runs", "a wrong answer"],
)
def test_a_device_that_cannot_compute_is_refused_with_the_cause(dev, monkeypatch, modules, cause):
    before = native_counts(dev)
    with monkeypatch.context() as patch:
        for module in modules:
            patch.setattr(module, "dispatch", lambda *_: None)
        for choice in (None, dev.info):
            with pytest.raises(wn.DeviceRequestError, match=f"fails a kernel whose answer is known.*{cause}"):
                wn.Device(choice)
    assert native_counts(dev) == before


# The first so many devices fail. The machine has the same GPU twice, and a software adapter.
TWO_GPUS = """
import dataclasses
from wgpu_native_ffi.gpu.runtime import adapter
from wgpu_native_ffi.gpu import device
wn.AdapterInfo.is_hardware = property(lambda info: info.name != "software")
with adapter.choose_adapter(None) as (_, _, info):
    adapter.adapters = lambda: [info, dataclasses.replace(info, name="software"), info]
tried, probe = [], device.probe
def failing(opened):
    tried.append(opened.context.info.name)
    if len(tried) <= {}:
        raise wn.GpuError(f"Fault {{len(tried)}}.")
    return probe(opened)
device.probe = failing
"""


def test_the_next_gpu_takes_over_from_one_that_fails():
    script = """
with pytest.warns(RuntimeWarning, match="Computing on .* Fault 1"):
    index = wn.FlatIndex(1)
index.add([[1], [5]])
assert index.device is wn.default_device() and index.search([4], 1).ids == [1] and len(tried) == 2
"""
    run_script(TWO_GPUS.format(1) + script)


def test_numpy_takes_over_from_the_last_gpu_and_software_never_does():
    script = """
with pytest.warns(RuntimeWarning, match="NumPy.*Fault 1.*Fault 2"):
    assert wn.FlatIndex(1).device == wn.FlatIndex(1).device == "cpu"
assert tried == [info.name] * 2
"""
    run_script(TWO_GPUS.format(2) + script)


def test_opening_takes_no_budget_and_no_notice_of_the_timeout_or_of_low_limits():
    limits = {"max_compute_invocations_per_workgroup": 2, "max_compute_workgroups_per_dimension": 1}
    with wn.Device(vram_budget=1, timeout=1e-9, limits=limits | {"max_buffer_size": 1024}) as device:
        assert device.memory == (1, 0, 0, 0) and device.timeout == 1e-9


def test_a_buffer_of_the_greatest_size_can_be_read():
    with wn.Device(limits={"max_buffer_size": 256}) as device:
        assert (device.upload(np.arange(64, dtype="u4")).read() == np.arange(64)).all()


def test_a_full_card_is_not_blamed_for_a_wrong_answer(monkeypatch):
    monkeypatch.setattr(pool, "try_create", lambda *_: None)
    with pytest.raises(wn.DeviceRequestError, match=r"too full or too busy to be tested.*no room"):
        wn.Device()


@pytest.mark.parametrize("speed", [2e10, 1e12, 3e13])
@pytest.mark.parametrize("round_trip", [1e-4, 5e-3])
def test_the_probe_finds_the_speed_in_short_dispatches(dev, monkeypatch, speed, round_trip):
    each, clock, taken = probe.MAX_THREADS * 16 * probe.TURNS, [0.0], []

    def submit(groups):
        taken.append(round_trip + groups * each / speed)
        clock[0] += taken[-1]

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    found = probe._groups_per_second(Internals(dev).queue, submit) * each
    largest = 65_535 * each
    assert 0.7 * largest / (round_trip + largest / speed) < found <= speed and sum(taken) < 0.5


def test_submissions_follow_the_measured_speed(monkeypatch):
    def work(speed):
        monkeypatch.setattr(device_module, "probe", lambda device: speed)
        with wn.Device() as device:
            return tuned(device).gpu.submission_work

    assert [work(speed) for speed in (None, 1.6e11, 1.6e12, 3e13)] == [5e8, 1e10, 1e11, 2.5e11]


def test_no_bit_depends_on_the_measured_speed(dev, random):
    x = random.standard_normal((9000, 8), np.float32)
    a, b = random.standard_normal((2, 8, 3000), np.float32)
    results = []
    for engine in (dev, tuned(dev, submission_work=150_000)):
        results.append((*wn.kmeans(x, 5, iterations=2, device=engine), wn.matmul(a, b.T, device=engine)))
    np.testing.assert_equal(*results)


@pytest.mark.parametrize(
    ("kind", "host", "expected"),
    [("integrated-gpu", 8, 4), ("cpu", 8, 4), ("integrated-gpu", 64, 10), ("discrete-gpu", 8, 10)],
)
def test_a_gpu_that_shares_the_hosts_memory_gets_at_most_half(monkeypatch, kind, host, expected):
    assert 2**28 < free_memory.host_bytes() < 2**46
    monkeypatch.setattr(free_memory, "host_bytes", lambda: host * 2**30)
    monkeypatch.setattr(
        wn.AdapterInfo, "device_type", property(lambda _: kind, lambda *_: None), raising=False
    )
    with wn.Device() as usual, wn.Device(vram_budget=2**40) as told:
        assert (usual.memory.budget, told.memory.budget) == (expected * 2**30, 2**40)


@pytest.mark.linux
def test_the_variable_picks_the_back_end_and_opengl_is_opt_in():
    script = "print(*{info.backend for info in wn.adapters()})"
    assert run_script(script, env={"WGPU_NATIVE_FFI_BACKEND": "vulkan"}) == "vulkan"
    assert run_script(script, env={"WGPU_NATIVE_FFI_BACKEND": "metal"}) == ""
    assert (
        run_script(script, env={"WGPU_NATIVE_FFI_BACKEND": None, "EGL_PLATFORM": "surfaceless"} | NO_DRIVER)
        == ""
    )


def test_an_unknown_back_end_is_refused():
    script = """
        assert not wn.is_available()
        with pytest.raises(wn.InputError, match="vulkan, metal, d3d12, opengl, not 'cuda'"):
            wn.FlatIndex(2)
    """
    run_script(script, env={"WGPU_NATIVE_FFI_BACKEND": "cuda"})


@pytest.mark.linux
def test_vulkan_names_its_cards_as_wgpu_does(dev):
    readers = dict(free_memory.cards("vulkan"))
    assert set(readers) == {info.name for info in wn.adapters()}
    assert (free := readers[dev.info.name](0)) is None or 0 < free < 2**46


@pytest.mark.hardware
def test_a_real_gpu_has_a_speed_and_reports_its_free_memory():
    script = """
        from wgpu_native_ffi.gpu.runtime.free_memory import free_bytes
        device = wn.Device()
        if device.info.device_type == "discrete-gpu":
            assert 2**27 < free_bytes(device.info) < 2**40
        assert 1e10 < Internals(device).context.speed < 1e15
    """
    run_script(script)


def test_the_limit_stays_within_a_card_that_always_looks_empty(monkeypatch):
    def empty_card(handle, pointer):
        memory = pointer._obj
        memory.heap_count, memory.heaps[0].size, memory.heaps[0].flags = 1, 6 * 2**30, 1
        free_memory._Budget.from_address(memory.next).budgets[0] = 6 * 2**30

    reader = partial(free_memory._read_vulkan_free_bytes, empty_card, None)
    monkeypatch.setattr(free_memory, "cards", lambda backend: [("Arc", reader)])
    limits = budget.Budget(
        SimpleNamespace(name="Arc", backend="vulkan", device_type="discrete-gpu"), 10 * 2**30
    )
    limits.update_limit(held=5 * 2**30, in_use=5 * 2**30)
    assert 5.5 * 2**30 < limits.limit < 6 * 2**30
