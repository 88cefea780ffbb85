"""Buffers, their mapping, and the queue."""

import pytest

from wgpu_native_ffi import ValidationError, ffi, raw

from .marks import calls
from .support import INCREMENT, Callback, lib, pack, unpack

SUCCESS = lib.WGPUMapAsyncStatus_Success


@calls("wgpuDeviceCreateBuffer", "wgpuBufferGetSize", "wgpuBufferGetUsage")
def test_a_new_buffer_has_its_size_and_usage_and_holds_zeros(gpu):
    buffer = gpu.create("Buffer", size=20, usage="CopySrc|Uniform")
    assert lib.wgpuBufferGetSize(buffer) == 20
    assert lib.wgpuBufferGetUsage(buffer) == lib.WGPUBufferUsage_CopySrc | lib.WGPUBufferUsage_Uniform
    assert gpu.words(buffer) == [0] * 5


@pytest.mark.parametrize("members", [{"usage": "None"}, {"usage": "MapRead|Storage"}, {"size": 2**28 + 4}])
def test_an_invalid_buffer_is_an_error_that_has_its_label(gpu, members):
    with pytest.raises(ValidationError, match="the culprit"), raw.error_scope(gpu.device):
        gpu.create("Buffer", **{"size": 4, "usage": "Storage", "label": "the culprit"} | members)


@calls("wgpuBufferGetMappedRange", "wgpuBufferUnmap")
def test_what_is_written_at_creation_is_there_after_unmapping(gpu):
    buffer = gpu.create("Buffer", size=24, usage="CopySrc", mappedAtCreation=True)
    ffi.memmove(lib.wgpuBufferGetMappedRange(buffer, 8, 8), pack(5, 6), 8)
    lib.wgpuBufferUnmap(buffer)
    assert gpu.words(buffer) == [0, 0, 5, 6, 0, 0]


@calls("wgpuBufferMapAsync", "wgpuBufferGetConstMappedRange")
def test_a_mapped_ranges_offset_counts_from_the_start_of_the_buffer(gpu):
    buffer = gpu.buffer(pack(*range(8)), "MapRead")
    gpu.words(buffer)  # This submits the bytes that were written at creation.
    assert gpu.map(buffer, offset=8) == SUCCESS
    assert unpack(ffi.buffer(lib.wgpuBufferGetConstMappedRange(buffer, 8, 8), 8)) == [2, 3]
    rest = lib.wgpuBufferGetConstMappedRange(buffer, 16, lib.WGPU_WHOLE_MAP_SIZE)
    assert unpack(ffi.buffer(rest, 16)) == [4, 5, 6, 7]


@calls("wgpuBufferMapAsync", "wgpuBufferGetMappedRange")
def test_a_buffer_mapped_for_writing_keeps_its_other_bytes(gpu):
    buffer = gpu.buffer(pack(1, 2, 3, 4), "MapWrite|CopySrc")
    assert gpu.map(buffer, lib.WGPUMapMode_Write) == SUCCESS
    ffi.memmove(lib.wgpuBufferGetMappedRange(buffer, 8, 4), pack(9), 4)
    lib.wgpuBufferUnmap(buffer)
    assert gpu.words(buffer) == [1, 2, 9, 4]


@pytest.mark.parametrize(
    "request_",
    [{"mode": lib.WGPUMapMode_Write}, {"offset": 4}, {"size": 6}, {"size": 20}],
    ids=["usage", "offset", "size", "range"],
)
def test_an_invalid_map_is_reported_to_the_callback_and_the_device(gpu, request_):
    buffer = gpu.create("Buffer", size=16, usage="MapRead")
    with pytest.raises(ValidationError), raw.error_scope(gpu.device):
        status = gpu.map(buffer, **request_)
    assert status == lib.WGPUMapAsyncStatus_Error
    assert gpu.map(buffer) == SUCCESS


@pytest.mark.parametrize(
    "cancel", [pytest.param(name, marks=calls(name)) for name in ("wgpuBufferUnmap", "wgpuBufferDestroy")]
)
def test_a_pending_map_can_be_cancelled(gpu, cancel):
    buffer = gpu.create("Buffer", size=4, usage="MapRead")
    callback = Callback("BufferMap")
    lib.wgpuBufferMapAsync(buffer, lib.WGPUMapMode_Read, 0, 4, callback.info)
    getattr(lib, cancel)(buffer)
    raw.wait(gpu.device)
    assert callback.statuses == [lib.WGPUMapAsyncStatus_Aborted]


@calls("wgpuBufferDestroy")
def test_a_destroyed_buffer_keeps_its_size_and_takes_no_write(gpu):
    buffer = gpu.create("Buffer", size=4, usage="CopyDst")
    lib.wgpuBufferDestroy(buffer)
    lib.wgpuBufferDestroy(buffer)
    raw.check(gpu.device)
    assert lib.wgpuBufferGetSize(buffer) == 4
    with pytest.raises(ValidationError, match="destroyed"), raw.error_scope(gpu.device):
        lib.wgpuQueueWriteBuffer(gpu.queue, buffer, 0, pack(1), 4)


@calls("wgpuDeviceGetQueue", "wgpuQueueWriteBuffer")
def test_writes_copy_their_data_at_once_and_keep_their_order_across_queue_handles(gpu):
    buffer = gpu.buffer(pack(1, 2, 3, 4))
    data = ffi.new("uint32_t[]", [7, 8])
    lib.wgpuQueueWriteBuffer(gpu.queue, buffer, 4, data, 8)
    data[0] = 9
    lib.wgpuQueueWriteBuffer(gpu.own(lib.wgpuDeviceGetQueue(gpu.device)), buffer, 8, data, 4)
    assert gpu.words(buffer) == [1, 7, 9, 4]


@calls("wgpuCommandEncoderCopyBufferToBuffer")
def test_a_copy_has_two_offsets_and_a_size(gpu):
    target = gpu.buffer(pack(9, 9, 9, 9, 9))
    with gpu.commands() as encoder:
        encoder.CopyBufferToBuffer(gpu.buffer(pack(1, 2, 3, 4)), 4, target, 8, 8)
    assert gpu.words(target) == [9, 9, 2, 3, 9]


@calls("wgpuCommandEncoderClearBuffer")
def test_a_clear_covers_a_range_or_the_rest(gpu):
    buffer = gpu.buffer(pack(1, 2, 3, 4, 5, 6))
    with gpu.commands() as encoder:
        encoder.ClearBuffer(buffer, 4, 8)
        encoder.ClearBuffer(buffer, 16, lib.WGPU_WHOLE_SIZE)
    assert gpu.words(buffer) == [1, 0, 0, 4, 0, 0]


@calls("wgpuDeviceCreateCommandEncoder", "wgpuCommandEncoderFinish", "wgpuQueueSubmit")
def test_commands_run_only_when_submitted_and_in_that_order(gpu):
    target = gpu.buffer(pack(0))
    commands = []
    for value in (1, 2):
        encoder = gpu.encoder()
        encoder.CopyBufferToBuffer(gpu.buffer(pack(value)), 0, target, 0, 4)
        commands.append(gpu.finish(encoder))
    assert gpu.words(target) == [0]
    lib.wgpuQueueSubmit(gpu.queue, 2, commands[::-1])
    assert gpu.words(target) == [1]


@calls("wgpuQueueSubmitForIndex", "wgpuDevicePoll")
def test_a_poll_waits_for_the_submission_of_an_index(gpu):
    target = gpu.create("Buffer", size=4, usage="MapRead|CopyDst")
    earlier = lib.wgpuQueueSubmitForIndex(gpu.queue, 0, ffi.NULL)
    encoder = gpu.encoder()
    encoder.CopyBufferToBuffer(gpu.buffer(pack(6)), 0, target, 0, 4)
    index = lib.wgpuQueueSubmitForIndex(gpu.queue, 1, [gpu.finish(encoder)])
    assert index > earlier

    callback = Callback("BufferMap")
    lib.wgpuBufferMapAsync(target, lib.WGPUMapMode_Read, 0, 4, callback.info)
    assert lib.wgpuDevicePoll(gpu.device, True, [index]) & 0xFF == 1
    assert callback.statuses == [SUCCESS]
    assert unpack(ffi.buffer(lib.wgpuBufferGetConstMappedRange(target, 0, 4), 4)) == [6]


@calls("wgpuQueueOnSubmittedWorkDone")
def test_finished_work_is_reported_once(gpu):
    gpu.dispatch(gpu.compute_pipeline(INCREMENT), gpu.buffer(pack(0)))
    callback = Callback("QueueWorkDone")
    lib.wgpuQueueOnSubmittedWorkDone(gpu.queue, callback.info)
    assert not callback.calls
    for _ in range(2):
        lib.wgpuDevicePoll(gpu.device, True, ffi.NULL)
        assert callback.statuses == [lib.WGPUQueueWorkDoneStatus_Success]
