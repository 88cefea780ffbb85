"""Where wgpu-native departs from the headers or from WebGPU, and the process survives.

Each test's name says what wgpu-native does, and its docstring what it should do. When one fails with a new
wgpu-native, the departure may be gone: move the test to its topic's file, and update docs/binding.md.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from wgpu_native_ffi import DeviceLostError, ValidationError, ffi, raw
from wgpu_native_ffi.testing import live_handles

from . import spirv
from .marks import calls
from .support import INCREMENT, Callback, Gpu, Methods, lib, pack, painting, unpack


@calls("wgpuInstanceRequestAdapter", "wgpuAdapterRequestDevice", "wgpuDevicePopErrorScope")
def test_some_callbacks_run_at_once_whatever_their_mode_and_futures_are_0(wgpu_instance, gpu):
    """With WaitAnyOnly, a callback should wait for wgpuInstanceWaitAny on its future."""
    adapter, device, scope = (
        Callback(name, mode="WaitAnyOnly") for name in ("RequestAdapter", "RequestDevice", "PopErrorScope")
    )
    futures = [lib.wgpuInstanceRequestAdapter(wgpu_instance, ffi.NULL, adapter.info)]
    futures.append(lib.wgpuAdapterRequestDevice(gpu.own(adapter.calls[0][1]), ffi.NULL, device.info))
    gpu.own(device.calls[0][1])
    lib.wgpuDevicePushErrorScope(gpu.device, lib.WGPUErrorFilter_Validation)
    futures.append(lib.wgpuDevicePopErrorScope(gpu.device, scope.info))
    assert len(scope.calls) == 1
    assert [future.id for future in futures] == [0, 0, 0]


@calls("wgpuBufferMapAsync", "wgpuQueueOnSubmittedWorkDone")
def test_other_callbacks_run_in_a_poll_whatever_their_mode(gpu):
    """With WaitAnyOnly, a callback should wait for wgpuInstanceWaitAny on its future."""
    mapped, done = (Callback(name, mode="WaitAnyOnly") for name in ("BufferMap", "QueueWorkDone"))
    buffer = gpu.create("Buffer", size=4, usage="MapRead")
    assert lib.wgpuBufferMapAsync(buffer, lib.WGPUMapMode_Read, 0, 4, mapped.info).id == 0
    assert lib.wgpuQueueOnSubmittedWorkDone(gpu.queue, done.info).id == 0
    raw.wait(gpu.device)
    assert len(mapped.calls) == len(done.calls) == 1


@calls("wgpuDeviceDestroy")
def test_a_loss_is_reported_by_later_calls_and_more_than_once(wgpu_adapter):
    """Destroying a device should report its loss once, and later calls should raise no errors."""
    lost = Callback("DeviceLost", mode="AllowSpontaneous")
    with raw.releasing() as own:
        gpu = Gpu(own(raw.request_device(wgpu_adapter, deviceLostCallbackInfo=lost.info)), own)
        lib.wgpuDeviceDestroy(gpu.device)
        raw.wait(gpu.device)
        assert not lost.calls
        gpu.encoder()
        gpu.encoder()
        assert [reason for _, reason, _ in lost.calls] == [lib.WGPUDeviceLostReason_Destroyed] * 2
        with pytest.raises(DeviceLostError), raw.error_scope(gpu.device):
            gpu.create("Buffer", size=4, usage="Storage")


@calls("wgpuDevicePushErrorScope")
def test_an_error_scope_catches_other_threads_errors(gpu):
    """Each thread should have a stack of scopes of its own."""
    lib.wgpuDevicePushErrorScope(gpu.device, lib.WGPUErrorFilter_Validation)
    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(gpu.create, "Buffer", usage="None").result()
    callback = Callback("PopErrorScope")
    lib.wgpuDevicePopErrorScope(gpu.device, callback.info)
    assert [error_type for _, error_type, _ in callback.calls] == [lib.WGPUErrorType_Validation]


@calls("wgpuCreateInstance")
def test_an_instance_ignores_its_required_features():
    """An instance without timed waits should be refused."""
    extras = raw.new("WGPUInstanceExtras", backends="BrowserWebGPU")
    descriptor = raw.new("WGPUInstanceDescriptor", requiredFeatures=["TimedWaitAny"], nextInChain=extras)
    instance = lib.wgpuCreateInstance(descriptor)
    assert instance
    raw.release(instance)


@calls("wgpuAdapterRequestDevice", "wgpuAdapterHasFeature")
def test_a_device_request_ignores_the_standard_features_that_wgpu_native_does_not_know(wgpu_adapter):
    """A core adapter should have CoreFeaturesAndLimits, and a request for a missing feature should fail."""
    features = [lib.WGPUFeatureName_CoreFeaturesAndLimits, lib.WGPUFeatureName_Subgroups]
    assert not any(lib.wgpuAdapterHasFeature(wgpu_adapter, feature) for feature in features)
    callback = Callback("RequestDevice")
    descriptor = raw.new("WGPUDeviceDescriptor", requiredFeatures=features)
    lib.wgpuAdapterRequestDevice(wgpu_adapter, descriptor, callback.info)
    [(status, device, _)] = callback.calls
    assert status == lib.WGPURequestDeviceStatus_Success
    raw.release(device)


@calls("wgpuAdapterGetInfo", "wgpuAdapterGetLimits", "wgpuDeviceGetLimits")
def test_getters_accept_any_chain_and_leave_some_members_unwritten(wgpu_adapter, wgpu_device):
    """A struct that does not belong in the chain should give WGPUStatus_Error."""
    stranger = raw.new("WGPUShaderSourceWGSL")
    info = raw.new("WGPUAdapterInfo", nextInChain=stranger, subgroupMinSize=77, subgroupMaxSize=77)
    assert lib.wgpuAdapterGetInfo(wgpu_adapter, info) == lib.WGPUStatus_Success
    lib.wgpuAdapterInfoFreeMembers(info[0])
    assert (info.subgroupMinSize, info.subgroupMaxSize) == (77, 77)

    for owner in (wgpu_adapter, wgpu_device):
        limits = raw.new("WGPULimits", nextInChain=stranger, maxBindGroupsPlusVertexBuffers=77)
        assert Methods(owner).GetLimits(limits) == lib.WGPUStatus_Success
        assert limits.maxBindGroupsPlusVertexBuffers == 77


@calls("wgpuBufferMapAsync", "wgpuCommandEncoderCopyBufferToBuffer")
def test_a_map_and_a_copy_refuse_the_whole_size(gpu):
    """The constants should stand for the rest of the buffer."""
    with pytest.raises(ValidationError, match=str(lib.WGPU_WHOLE_MAP_SIZE)), raw.error_scope(gpu.device):
        gpu.map(gpu.create("Buffer", size=8, usage="MapRead"), size=lib.WGPU_WHOLE_MAP_SIZE)
    with pytest.raises(ValidationError, match=str(lib.WGPU_WHOLE_SIZE)), gpu.commands() as encoder:
        encoder.CopyBufferToBuffer(gpu.buffer(pack(1)), 0, gpu.buffer(pack(2)), 0, lib.WGPU_WHOLE_SIZE)


@calls("wgpuBufferGetMappedRange")
def test_a_buffer_mapped_for_reading_gives_writable_ranges_that_overlap(gpu):
    """Both calls should return NULL."""
    buffer = gpu.create("Buffer", size=16, usage="MapRead")
    gpu.map(buffer)
    assert (
        lib.wgpuBufferGetMappedRange(buffer, 0, 8) == lib.wgpuBufferGetMappedRange(buffer, 0, 16) != ffi.NULL
    )


@calls("wgpuBufferUnmap")
def test_unmapping_a_buffer_that_is_not_mapped_is_an_error(gpu):
    """It should do nothing."""
    buffer = gpu.create("Buffer", size=4, usage="MapRead")
    with pytest.raises(ValidationError, match="not mapped"), raw.error_scope(gpu.device):
        lib.wgpuBufferUnmap(buffer)


@calls("wgpuQueueWriteBuffer")
def test_a_map_does_not_see_a_write_until_there_is_a_submission(gpu):
    """A map should wait for the writes that were queued before it."""
    buffer = gpu.buffer(pack(1), "MapRead|CopyDst")
    assert gpu.words(buffer) == [1]
    lib.wgpuQueueWriteBuffer(gpu.queue, buffer, 0, pack(2), 4)
    gpu.map(buffer)
    assert unpack(ffi.buffer(lib.wgpuBufferGetConstMappedRange(buffer, 0, 4), 4)) == [1]
    lib.wgpuBufferUnmap(buffer)
    assert gpu.words(buffer) == [2]


@calls("wgpuCommandBufferRelease")
def test_a_command_buffer_that_is_never_submitted_leaks(wgpu_instance, gpu):
    """Its last release should free it."""
    lib.wgpuCommandBufferRelease(gpu.encoder().Finish(ffi.NULL))
    raw.wait(gpu.device)
    assert live_handles(wgpu_instance)["commandBuffers"] == 1


@calls("wgpuQuerySetDestroy")
def test_destroying_a_query_set_releases_it(wgpu_instance, gpu):
    """The handle should stay valid until it is released. test_aborts.py shows what a release then does."""
    queries = lib.wgpuDeviceCreateQuerySet(
        gpu.device, raw.new("WGPUQuerySetDescriptor", type="Occlusion", count=1)
    )
    assert live_handles(wgpu_instance)["querySets"] == 1
    lib.wgpuQuerySetDestroy(queries)
    assert live_handles(wgpu_instance)["querySets"] == 0


@calls("wgpuTextureGetDimension")
def test_a_texture_of_the_default_dimension_reports_none(gpu):
    """It should report 2D."""
    assert lib.wgpuTextureGetDimension(gpu.texture((2, 2))) == lib.WGPUTextureDimension_Undefined


@calls("wgpuTextureCreateView")
def test_a_view_ignores_its_usage(gpu):
    """A view should be refused a usage that its texture lacks, and should serve only the one that it has."""
    canvas = gpu.canvas()
    view = gpu.view(canvas, usage="StorageBinding")
    with gpu.render_pass(canvas, {"view": view, "clearValue": {"r": 3}}):
        pass
    assert gpu.texels(canvas) == [[3] * 4]


@calls("wgpuCommandEncoderBeginRenderPass")
def test_a_render_pass_ignores_its_maximum_of_draws(gpu):
    """The second draw should make the pass invalid."""
    canvas = gpu.canvas()
    with gpu.render_pass(canvas, nextInChain=raw.new("WGPURenderPassMaxDrawCount", maxDrawCount=1)) as render:
        render.SetPipeline(gpu.render_pipeline(painting("1u")))
        render.Draw(3, 1, 0, 0)
        render.Draw(3, 1, 3, 0)
    assert gpu.texels(canvas) == [[1, 1, 0, 0]]


@calls("wgpuRenderPassEncoderSetViewport", "wgpuRenderPassEncoderSetBlendConstant")
def test_a_viewport_and_a_blend_constant_may_be_nan(gpu):
    """A value that is not finite should be an error. The pass is not submitted, to spare the driver."""
    encoder = gpu.encoder()
    color = {"view": gpu.view(gpu.canvas()), "loadOp": "Clear", "storeOp": "Store"}
    render = Methods(
        gpu.own(encoder.BeginRenderPass(raw.new("WGPURenderPassDescriptor", colorAttachments=[color])))
    )
    render.SetViewport(math.nan, 0, 1, 1, 0, 1)
    render.SetBlendConstant(raw.new("WGPUColor", r=math.nan))
    render.End()
    assert gpu.finish(encoder)  # It raises if the pass is invalid.


@calls(
    "wgpuRenderBundleEncoderPushDebugGroup",
    "wgpuRenderBundleEncoderPopDebugGroup",
    "wgpuRenderBundleEncoderInsertDebugMarker",
)
def test_a_bundle_ignores_debug_groups(gpu):
    """Groups that are not balanced should make the bundle invalid."""
    encoder = gpu.bundle_encoder()
    encoder.PopDebugGroup()
    encoder.SetPipeline(gpu.render_pipeline(painting("1u")))
    encoder.InsertDebugMarker(raw.string_view("marker"))
    encoder.Draw(3, 1, 0, 0)
    encoder.PushDebugGroup(raw.string_view("never popped"))
    encoder.PushDebugGroup(raw.string_view("nor this"))
    canvas = gpu.canvas()
    with gpu.render_pass(canvas) as render:
        render.ExecuteBundles(1, [gpu.own(encoder.Finish(ffi.NULL))])
    assert gpu.texels(canvas) == [[1, 0, 0, 0]]


@calls("wgpuDeviceCreateComputePipeline")
@pytest.mark.parametrize(
    "code",
    [
        "override size = 257u; @compute @workgroup_size(size) fn main() {}",
        "var<workgroup> words: array<u32, 4097>; @compute @workgroup_size(1) fn main() { words[0] = 1u; }",
    ],
    ids=["size", "storage"],
)
def test_a_workgroup_may_exceed_the_devices_limits(gpu, code):
    """The device allows 256 invocations and 16,384 bytes, so both pipelines should be invalid."""
    with raw.error_scope(gpu.device):
        assert gpu.compute_pipeline(code)


@calls("wgpuDeviceCreateShaderModuleSpirV")
def test_spirv_cannot_be_passed_through(gpu):
    """The headers should name the feature that this call needs."""
    source = ffi.new("uint32_t[]", spirv.WORDS)
    descriptor = raw.new("WGPUShaderModuleDescriptorSpirV", source=source, sourceSize=len(source))
    with pytest.raises(ValidationError, match="PASSTHROUGH"), raw.error_scope(gpu.device):
        gpu.own(lib.wgpuDeviceCreateShaderModuleSpirV(gpu.device, descriptor))
    assert not [name for name in ffi.typeof("WGPUNativeFeature").relements if "passthrough" in name.lower()]


@calls("wgpuDeviceStartGraphicsDebuggerCapture", "wgpuDeviceStopGraphicsDebuggerCapture")
def test_a_capture_claims_to_start_without_a_debugger(gpu):
    """Starting should return false. Work goes on as usual, during the capture and after it."""
    pipeline = gpu.compute_pipeline(INCREMENT)
    counter = gpu.buffer(pack(0))
    assert lib.wgpuDeviceStartGraphicsDebuggerCapture(gpu.device) & 0xFF
    gpu.dispatch(pipeline, counter)
    lib.wgpuDeviceStopGraphicsDebuggerCapture(gpu.device)
    gpu.dispatch(pipeline, counter)
    assert gpu.words(counter) == [2]
