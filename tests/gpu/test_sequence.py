from contextlib import suppress

import numpy as np
import pytest
from helpers import SCALE, slow_work

import wgpu_native_ffi as wn
from wgpu_native_ffi.gpu.internal import Speculation, span_of
from wgpu_native_ffi.gpu.runtime import commands, queue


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
    speculation, out = Speculation(steps._commands, span_of(a)), np.empty(3, "f4")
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
