"""Simulation loops: values that change, copies and clears."""

import threading

import numpy as np
import pytest
from helpers import SCALE

import wgpu_native_ffi as wn

BUILT = {"wgpuDeviceCreateBindGroup", "wgpuDeviceCreateBuffer", "wgpuDeviceCreateComputePipeline"}


def test_an_update_builds_nothing_and_reaches_only_its_step_and_later_runs(webgpu, calls):
    outs, steps = [webgpu.zeros(128) for _ in range(3)], webgpu.sequence()
    ones = np.ones(128, "f4")
    first, _, last = (steps.add(webgpu.kernel(SCALE), ones, out, 1, threads=64) for out in outs)
    steps.run()
    assert BUILT & set(calls)
    calls.clear()
    for turn in range(1, 5):
        first.update(factor=10.0 * turn)
        last.update(turn * ones, threads=128)
        steps.run()
    assert not BUILT & set(calls) and calls.count("wgpuQueueSubmit") == 4
    assert [out.read()[::64].tolist() for out in outs] == [[101, 0], [5, 0], [11, 10]]


def test_a_call_with_new_values_builds_nothing(webgpu, calls):
    kernel, a, b = webgpu.kernel(SCALE), webgpu.upload([1], "f4"), webgpu.zeros(1)
    for turn in range(6):
        if turn == 1:
            calls.clear()
        kernel(a, b, turn, threads=1 + 64 * turn)
        kernel(b, a, np.float32(0 * turn), threads=1)
    assert not BUILT & set(calls) and b.read() == [15]


def test_an_update_can_change_buffers_and_lengths_and_lets_go_of_the_old(dev):
    out, steps, before = dev.zeros(2), dev.sequence(), dev.memory.in_use
    step = steps.add(dev.kernel(SCALE), dev.upload(np.ones(1000, "f4")), out, 1, groups=1)
    steps.run()
    step.update(source=dev.upload([10, 20], "f4"))
    assert steps.run_and_read(out).tolist() == [11, 21] and dev.memory.in_use - before <= 8
    for source in ([100, 200], [0, 1000, 0]):
        step.update(source)
        steps.run()
    assert out.read().tolist() == [111, 1221] and dev.memory.in_use <= before


def test_a_refused_update_changes_nothing(webgpu):
    out, steps = webgpu.zeros(1), webgpu.sequence()
    step = steps.add(webgpu.kernel(SCALE), [1], out, 2, groups=1)
    for arguments in ({"factor": "3"}, {"groups": -1}, {"facter": 3}, {"source": out}):
        with pytest.raises((wn.InputError, wn.ValidationError)):
            step.update(**{"source": [50], "factor": 7} | arguments)
        steps.run()
    assert out.read() == [8]
    steps.close()
    with pytest.raises(wn.StateError, match="closed"):
        step.update(factor=1)


def test_an_update_survives_losing_the_values_to_the_budget():
    with wn.Device(vram_budget=4096, features=()) as device:
        out, steps = device.zeros(1), device.sequence()
        step = steps.add(device.kernel(SCALE), [1], out, 1, groups=1)
        steps.run()
        step.update(factor=10)
        device.zeros(4096 - device.memory.in_use, "u1").close()
        assert steps.run_and_read(out) == [11]


def test_threads_that_share_a_kernel_each_get_their_own_values(webgpu):
    kernel, out = webgpu.kernel(SCALE), webgpu.zeros(1)

    def add(factor):
        for _ in range(200):
            kernel([factor], out, factor, groups=1)

    threads = [threading.Thread(target=add, args=[factor]) for factor in (1, 3, 20)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert out.read() == [200 * (1 + 9 + 400)]


def test_copies_and_clears_take_their_turn(webgpu):
    state, total, steps = webgpu.upload([1, 2, 3, 4], "f4"), webgpu.zeros(4), webgpu.sequence()
    steps.copy(state[:3], state[1:])
    steps.clear(state[:1])
    steps.clear(state[:0])
    steps.add(webgpu.kernel(SCALE), state, total, 1, threads=4)
    steps.copy(webgpu.upload([9], "f4"), state[3:])
    steps.run(repeat=2)
    assert (len(steps), state.read().tolist(), total.read().tolist()) == (5, [0, 0, 1, 9], [0, 1, 3, 5])


def test_copies_and_clears_that_the_gpu_cannot_do_are_refused(dev, plain):
    steps, four, small = dev.sequence(), dev.zeros(4), dev.zeros(8, "u1")
    for call, error in [
        (lambda: steps.copy(four, dev.zeros(5)), wn.DimensionMismatchError),
        (lambda: steps.copy(four, plain.zeros(4)), wn.InputError),
        (lambda: steps.copy(np.zeros(4, "f4"), four), wn.InputError),
        (lambda: steps.clear(dev.texture((1, 1))), wn.InputError),
        (lambda: steps.clear(small[1:]), wn.ValidationError),
    ]:
        with pytest.raises(error):
            call()
    assert len(steps) == 0
