"""Copies that are large enough for the copy kernel."""

import numpy as np
import pytest
from helpers import SCALE

import wgpu_native_ffi as wn
from wgpu_native_ffi.gpu.runtime import copying

GROUP_WORDS = copying.GROUP_BYTES // 4
COMMAND = "wgpuCommandEncoderCopyBufferToBuffer"


@pytest.fixture
def low_threshold(monkeypatch):
    monkeypatch.setattr(copying, "MIN_KERNEL_COPY_BYTES", copying.GROUP_BYTES)
    monkeypatch.setattr(copying, "MAX_PIECE_BYTES", 3 * copying.GROUP_BYTES)


@pytest.mark.usefixtures("low_threshold")
@pytest.mark.parametrize("length", [GROUP_WORDS, GROUP_WORDS + 1, 7 * GROUP_WORDS - 1, 7 * GROUP_WORDS])
@pytest.mark.parametrize("source_start, target_start", [(0, 0), (64, 192), (1, 64), (64, 3)])
def test_a_copy_changes_exactly_its_target(webgpu, random, calls, length, source_start, target_start):
    words = random.integers(0, 2**32, 8 * GROUP_WORDS, np.uint32)
    source = webgpu.upload(words)[source_start : source_start + length]
    whole = webgpu.upload(~words)
    calls.clear()
    whole[target_start : target_start + length].copy_from(source)
    is_aligned = source_start % 64 == 0 and target_start % 64 == 0
    assert ("wgpuDeviceCreateBindGroup" in calls) == is_aligned
    assert (COMMAND in calls) == (not is_aligned or length % GROUP_WORDS != 0)

    expected = ~words
    expected[target_start : target_start + length] = words[source_start : source_start + length]
    np.testing.assert_array_equal(whole.read(), expected)


@pytest.mark.usefixtures("low_threshold")
def test_a_repeated_copy_binds_nothing_and_refuses_a_closed_buffer(dev, calls):
    source = dev.zeros(GROUP_WORDS)
    target = source.copy()
    source.fill(3)
    calls.clear()
    target.copy_from(source)
    assert "wgpuDeviceCreateBindGroup" not in calls
    assert (target.read() == 3).all()

    source.close()
    with pytest.raises(wn.StateError, match="closed"):
        target.copy_from(source)


@pytest.mark.usefixtures("low_threshold")
def test_a_sequence_keeps_a_large_copy_in_order_and_out_of_its_profile(dev):
    x = dev.upload(np.ones(GROUP_WORDS + 1), np.float32)
    tripled = dev.zeros(len(x))
    with dev.sequence() as steps:
        steps.copy(x, tripled)
        with pytest.raises(wn.InputError, match="dispatches to profile"):
            steps.profile()
        steps.add(dev.kernel(SCALE), x, tripled, 2.0, threads=len(x))  # This adds 2 * x to the copy.
        steps.copy(tripled, x)
        steps.run(repeat=2)
        assert [name for name, _ in steps.profile()] == ["main"]
    assert (x.read() == 3**3).all()


@pytest.mark.parametrize(
    "limits",
    [
        {"max_compute_invocations_per_workgroup": 64},
        {"max_storage_buffer_binding_size": 2**16},
        {"max_storage_buffers_per_shader_stage": 1},
        {"max_compute_workgroups_per_dimension": 16},
        {"max_compute_workgroups_per_dimension": 2050},
    ],
    ids=str,
)
def test_a_large_copy_works_under_low_limits(random, limits):
    words = random.integers(0, 2**32, copying.MIN_KERNEL_COPY_BYTES // 4 + 5 * GROUP_WORDS, np.uint32)
    with wn.Device(limits=limits) as device:
        np.testing.assert_array_equal(device.upload(words).copy().read(), words)
