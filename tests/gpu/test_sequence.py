from contextlib import suppress
from itertools import pairwise

import numpy as np
import pytest
from helpers import SCALE, Internals, slow_work

import wgpu_native_ffi as wn
from wgpu_native_ffi.gpu.internal import Speculation, span_of
from wgpu_native_ffi.gpu.runtime import commands, queue, transfers


def fibonacci(device):
    a, b = device.upload(np.ones(3, "f4")), device.upload(np.ones(3, "f4"))
    steps = device.sequence()
    steps.add(device.kernel(SCALE), a, b, np.float32(1), groups=1)
    steps.add(device.kernel(SCALE), b, a, np.float32(1), groups=1)
    return steps, a, b


def test_each_step_sees_the_one_before(webgpu):
    steps, a, b = fibonacci(webgpu)
    steps.run(repeat=4)
    steps.run(repeat=0)
    steps.run()
    assert (len(steps), b.read()[0], a.read()[0]) == (2, 89, 144)


def test_a_replay_is_one_pass_and_one_submission_and_builds_nothing(dev, calls):
    steps, a, _ = fibonacci(dev)
    built = {"wgpuDeviceCreateBindGroup", "wgpuDeviceCreateBuffer", "wgpuQueueWriteBuffer"}
    steps.run()
    assert built <= set(calls)
    calls.clear()
    steps.run(repeat=10)
    counted = ["CommandEncoderBeginComputePass", "QueueSubmit"]
    assert [calls.count("wgpu" + name) for name in counted] == [1, 1]
    assert not built & set(calls)
    assert a.read()[0] == 46_368


def test_a_run_and_a_small_read_share_one_submission(dev, calls):
    steps, a, _ = fibonacci(dev)
    large = dev.zeros(10**5)
    assert steps.run_and_read(a).tolist() == [3, 3, 3] and calls.count("wgpuQueueSubmit") == 1
    assert not steps.run_and_read(large).any() and a.read()[0] == 8
    large.close()
    with pytest.raises(wn.StateError):
        steps.run_and_read(large)
    assert a.read()[0] == 8


def test_a_prerecorded_run_gives_way_to_changes(dev):
    steps, a, b = fibonacci(dev)
    speculation, out = Speculation(Internals(steps).commands, span_of(a)), np.empty(3, "f4")
    speculation.prepare(finish=False)
    speculation.submit().copy_into(out)
    assert out[0] == 3
    speculation.prepare(finish=False)
    steps.add(dev.kernel(SCALE), b, a, np.float32(100), groups=1)
    assert speculation.submit() is None and steps.run_and_read(a)[0] == 508
    speculation.prepare(finish=False)
    b.close()
    with pytest.raises(wn.StateError, match="closed"):
        speculation.submit()


def test_steps_can_be_added_after_a_run_and_keep_their_buffers(dev):
    out, steps = dev.zeros(1), dev.sequence()
    for factor in (1, 10, 100):
        steps.add(dev.kernel(SCALE), dev.upload([2], "f4"), out, np.float32(factor), groups=1)
        steps.run()
    assert out.read() == [2 + 22 + 222]


def test_a_sequence_survives_losing_its_values_to_the_budget():
    with wn.Device(vram_budget=4096) as device:
        steps, a, _ = fibonacci(device)
        steps.run()
        device.zeros(4096 - device.memory.in_use, "u1").close()
        steps.run()
        assert a.read()[0] == 8


def test_very_many_repeats_go_in_several_submissions(dev, monkeypatch, calls):
    monkeypatch.setattr(commands, "MAX_SUBMITTED_STEPS", 4)
    steps, a, _ = fibonacci(dev)
    assert steps.run(repeat=5, timed=True).gpu_seconds > 0
    assert calls.count("wgpuQueueSubmit") == 3 and a.read()[0] == 144


def test_many_submissions_without_a_wait_all_run(dev):
    out, one = dev.zeros(1), dev.upload([1], "f4")
    for _ in range(3 * queue.MAX_IN_FLIGHT):
        dev.kernel(SCALE)(one, out, np.float32(1), groups=1)
    assert out.read() == [3 * queue.MAX_IN_FLIGHT]


def test_a_run_is_timed_if_asked_and_if_the_device_can(dev, plain):
    steps, a, _ = fibonacci(dev)
    timed, untimed = steps.run(timed=True), steps.run()
    assert timed.record_seconds > 0 and timed.gpu_seconds > 0 and untimed.gpu_seconds is None
    assert [(name, seconds > 0) for name, seconds in steps.profile()] == [("main", True)] * 2
    assert a.read()[0] == 21

    steps, a, _ = fibonacci(plain)
    assert steps.run(timed=True).gpu_seconds is None and a.read()[0] == 3
    with pytest.raises(wn.StateError, match="timestamp-query"):
        steps.profile()


def test_a_submission_returns_before_its_work_is_done(dev):
    submit, out = slow_work(dev, 0.5)
    submit()
    assert not wn.lib.wgpuDevicePoll(dev.handles.device, 0, wn.ffi.NULL) & 0xFF
    assert out.read().all()


def test_a_refused_step_keeps_nothing(dev):
    steps, before = dev.sequence(), dev.memory.in_use
    with suppress(wn.InputError):
        steps.add(dev.kernel(SCALE), dev.zeros(99), dev.zeros(99), np.float32(1), groups=-1)
    assert len(steps) == 0 and dev.memory.in_use <= before


def test_misuse_is_refused(dev, plain):
    steps, a, _ = fibonacci(dev)
    for call in (lambda: steps.run(repeat=-1), lambda: steps.add(plain.kernel(SCALE), groups=1)):
        with pytest.raises(wn.InputError):
            call()
    steps.run()
    assert a.read()[0] == 3
    steps.close()
    with pytest.raises(wn.StateError, match="closed"):
        steps.run()


def most_passes_in_a_submission(calls):
    submissions = " ".join(calls).split("wgpuQueueSubmit")
    return max(names.count("wgpuCommandEncoderBeginComputePass") for names in submissions)


@pytest.mark.parametrize("way", ["repeat", "timed", "run", "run_and_read", "profile"])
def test_no_submission_has_more_passes_than_metal_takes(dev, calls, way):
    steps, one, total, copy = dev.sequence(), dev.upload([1], "f4"), dev.zeros(1), dev.zeros(1)
    length = 1 if way in ("repeat", "timed") else 700
    for _ in range(length):
        steps.add(dev.kernel(SCALE), one, total, 1, groups=1)
        steps.copy(total, copy)
    if way == "profile":
        assert [seconds > 0 for _, seconds in steps.profile()] == [True] * 700
    elif way == "run_and_read":
        assert steps.run_and_read(copy) == [700]
    else:
        timing = steps.run(repeat=700 // length, timed=way == "timed")
        assert bool(timing.gpu_seconds) == (way == "timed")
    assert copy.read() == [700] and 0 < most_passes_in_a_submission(calls) <= 257


def test_copies_that_fill_a_submission_are_run_untimed(dev):
    steps, a, _ = fibonacci(dev)
    copies = [a, *(dev.zeros(3) for _ in range(600))]
    for source, target in pairwise(copies):
        steps.copy(source, target)
    assert steps.run(timed=True).gpu_seconds > 0 and copies[-1].read()[0] == 3
    assert len(steps.profile()) == 2 and copies[-1].read()[0] == 8


def test_timed_runs_share_one_query_set(dev, calls):
    steps, _, _ = fibonacci(dev)
    timings = [steps.run(timed=True) for _ in range(100)]
    assert all(run.gpu_seconds > 0 for run in timings) and calls.count("wgpuDeviceCreateQuerySet") <= 1


def test_a_time_that_the_driver_has_not_measured_is_none(dev, monkeypatch):
    copy_into = transfers.Readback.copy_into
    monkeypatch.setattr(
        transfers.Readback, "copy_into", lambda self, out: copy_into(self, out) or out.fill(0)
    )
    steps, _, _ = fibonacci(dev)
    assert steps.run(timed=True).gpu_seconds is None and steps.profile() == [("main", None)] * 2
