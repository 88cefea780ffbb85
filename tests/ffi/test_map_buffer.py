"""``raw.map_buffer``."""

import numpy as np
import pytest
from helpers import filled_buffer

import wgpu_native_ffi as wn
from wgpu_native_ffi import ffi, lib, raw

BYTES = bytes(range(24))


@pytest.fixture
def readable(wgpu_device, wgpu_own):
    return wgpu_own(filled_buffer(wgpu_device, np.frombuffer(BYTES, np.uint8), "MapRead|CopyDst"))


@pytest.fixture
def writable(wgpu_device, wgpu_own):
    return wgpu_own(filled_buffer(wgpu_device, np.frombuffer(BYTES, np.uint8), "MapWrite|CopySrc"))


def test_any_range_is_read_with_the_writes_before_it(wgpu_device, wgpu_own, readable):
    lib.wgpuQueueWriteBuffer(wgpu_own(lib.wgpuDeviceGetQueue(wgpu_device)), readable, 0, BYTES[::-1], 24)
    for offset, size in [(0, None), (5, None), (9, 2), (24, None), (4, 0)]:
        with raw.map_buffer(wgpu_device, readable, offset=offset, size=size) as view:
            assert isinstance(view, memoryview) and view.readonly
            assert view == BYTES[::-1][offset:][:size]


def test_a_write_changes_only_its_bytes(wgpu_device, writable):
    with raw.map_buffer(wgpu_device, writable, "write", offset=13, size=5) as view:
        assert view == BYTES[13:18]
        view[1:3] = b"ab"
    assert raw.read_buffer(wgpu_device, writable) == BYTES[:14] + b"ab" + BYTES[16:]


def test_a_block_that_raises_writes_nothing_and_unmaps(wgpu_device, writable):
    with pytest.raises(KeyError), raw.map_buffer(wgpu_device, writable, mode="write") as view:
        view[0] = 99
        raise KeyError
    with pytest.raises(ValueError, match="released"):
        view[0]
    assert raw.read_buffer(wgpu_device, writable) == BYTES


def test_the_view_ends_with_the_block_and_what_was_made_from_it_is_detached(wgpu_device, writable):
    with raw.map_buffer(wgpu_device, writable, "write") as view:
        part = view[4:]
        array = np.frombuffer(view, np.uint8)
    with pytest.raises(ValueError, match="released"):
        view[0]
    part[0] = 99
    array[0] = 99
    assert raw.read_buffer(wgpu_device, writable) == BYTES


def test_a_pointer_to_the_view_may_outlive_the_block(wgpu_device, writable):
    with raw.map_buffer(wgpu_device, writable, "write") as view:
        pointer = ffi.from_buffer(view)
        pointer[0] = b"a"
    pointer[1] = b"b"
    assert raw.read_buffer(wgpu_device, writable) == b"a" + BYTES[1:]


def test_the_buffer_is_mapped_during_the_block(wgpu_device, readable):
    with raw.map_buffer(wgpu_device, readable):
        with pytest.raises(wn.ValidationError, match="already mapped"), raw.map_buffer(wgpu_device, readable):
            pass
        assert ffi.buffer(lib.wgpuBufferGetConstMappedRange(readable, 0, 24), 24)[:] == BYTES


def test_a_write_to_a_buffer_that_the_block_destroyed_raises(wgpu_device, writable):
    with (
        pytest.raises(wn.ValidationError, match="destroyed"),
        raw.map_buffer(wgpu_device, writable, "write") as view,
    ):
        lib.wgpuBufferDestroy(writable)
        view[0] = 1


def test_a_map_that_cannot_work_raises(wgpu_device, readable, writable):
    for buffer, options, error, message in [
        (readable, {"mode": "write"}, wn.ValidationError, "MAP_WRITE"),
        (writable, {}, wn.ValidationError, "MAP_READ"),
        (readable, {"mode": "r"}, wn.InputError, "mode must be one of read, write"),
        (readable, {"offset": 25}, wn.InputError, "offset must be"),
        (readable, {"offset": 8, "size": 17}, wn.InputError, "size must be"),
        (readable, {"timeout": 0}, wn.InputError, "timeout must be"),
        (ffi.NULL, {}, wn.InputError, "WGPUBuffer is null"),
    ]:
        with pytest.raises(error, match=message), raw.map_buffer(wgpu_device, buffer, **options):
            pass
    lib.wgpuDeviceDestroy(wgpu_device)
    with pytest.raises(wn.DeviceLostError), raw.map_buffer(wgpu_device, readable):
        pass
