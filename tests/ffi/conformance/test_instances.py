"""Instances, adapters, devices and the log."""

import time
from contextlib import contextmanager

import pytest

from wgpu_native_ffi import DeviceLostError, ffi, native_version, raw
from wgpu_native_ffi.native import callbacks

from .marks import calls, with_features
from .support import Callback, Methods, lib, pack

STANDARD_FEATURES = set(ffi.typeof("WGPUFeatureName").elements)
FEATURES = STANDARD_FEATURES | set(ffi.typeof("WGPUNativeFeature").elements)


def listed_features(owner):
    """Return the features that an adapter or a device lists."""
    supported = raw.new("WGPUSupportedFeatures")
    Methods(owner).GetFeatures(supported)
    features = {supported.features[i] for i in range(supported.featureCount)}
    lib.wgpuSupportedFeaturesFreeMembers(supported[0])
    return features


def limits_of(owner):
    limits = raw.new("WGPULimits")
    assert Methods(owner).GetLimits(limits) == lib.WGPUStatus_Success
    return limits


def info_of(adapter):
    """Return an adapter's name, its back end and its type."""
    info = raw.new("WGPUAdapterInfo")
    assert lib.wgpuAdapterGetInfo(adapter, info) == lib.WGPUStatus_Success
    name = raw.string(info.device)
    lib.wgpuAdapterInfoFreeMembers(info[0])
    return name, info.backendType, info.adapterType


@calls("wgpuGetVersion")
def test_the_version_has_a_byte_for_each_part():
    parts = list(lib.wgpuGetVersion().to_bytes(4, "big"))
    assert parts[0] == 29 and parts == [int(part) for part in native_version().split(".")]


@calls("wgpuGetInstanceLimits")
def test_an_instance_allows_no_timed_waits():
    limits = raw.new("WGPUInstanceLimits", timedWaitAnyMaxCount=7)
    assert lib.wgpuGetInstanceLimits(limits) == lib.WGPUStatus_Success
    assert limits.timedWaitAnyMaxCount == 0


@calls("wgpuCreateInstance", "wgpuInstanceRequestAdapter")
def test_an_instance_without_a_native_back_end_has_no_adapter():
    extras = raw.new("WGPUInstanceExtras", backends="BrowserWebGPU")
    callback = Callback("RequestAdapter")
    with raw.releasing() as own:
        instance = own(lib.wgpuCreateInstance(raw.new("WGPUInstanceDescriptor", nextInChain=extras)))
        lib.wgpuInstanceRequestAdapter(instance, ffi.NULL, callback.info)
        lib.wgpuInstanceProcessEvents(instance)
    [(status, adapter, message)] = callback.calls
    assert (status, adapter) == (lib.WGPURequestAdapterStatus_Unavailable, ffi.NULL) and message


@calls("wgpuInstanceRequestAdapter", "wgpuAdapterGetInfo")
def test_a_request_gives_an_adapter_of_its_back_end_and_both_user_pointers(wgpu_instance, wgpu_adapter):
    _, backend, _ = info_of(wgpu_adapter)
    first, second = ffi.cast("void *", 11), ffi.cast("void *", 22)
    callback = Callback("RequestAdapter", userdata1=first, userdata2=second)
    options = raw.new("WGPURequestAdapterOptions", backendType=backend)
    lib.wgpuInstanceRequestAdapter(wgpu_instance, options, callback.info)
    lib.wgpuInstanceProcessEvents(wgpu_instance)

    [(status, adapter, _)] = callback.calls
    name, its_backend, kind = info_of(adapter)
    raw.release(adapter)
    assert (status, its_backend) == (lib.WGPURequestAdapterStatus_Success, backend)
    assert name and kind in ffi.typeof("WGPUAdapterType").elements
    assert callback.userdata == [(first, second)]


@calls("wgpuInstanceEnumerateAdapters")
def test_the_adapters_are_counted_listed_and_filtered(wgpu_instance, wgpu_adapter):
    count = lib.wgpuInstanceEnumerateAdapters(wgpu_instance, ffi.NULL, ffi.NULL)
    adapters = ffi.new("WGPUAdapter[]", count)
    assert lib.wgpuInstanceEnumerateAdapters(wgpu_instance, ffi.NULL, adapters) == count
    listed = [info_of(adapter) for adapter in adapters]
    raw.release(*adapters)
    assert info_of(wgpu_adapter) in listed

    options = raw.new("WGPUInstanceEnumerateAdapterOptions", backends="BrowserWebGPU")
    assert lib.wgpuInstanceEnumerateAdapters(wgpu_instance, options, ffi.NULL) == 0


@calls("wgpuAdapterGetFeatures", "wgpuAdapterHasFeature")
def test_an_adapter_has_just_the_standard_features_that_it_lists(wgpu_adapter):
    has = {feature for feature in STANDARD_FEATURES if lib.wgpuAdapterHasFeature(wgpu_adapter, feature)}
    assert has == listed_features(wgpu_adapter) & STANDARD_FEATURES
    assert lib.WGPUFeatureName_TimestampQuery in has and has != STANDARD_FEATURES


@calls("wgpuDeviceGetFeatures", "wgpuDeviceHasFeature")
@with_features("TimestampQuery", "ClearTexture")
def test_a_device_has_just_the_features_that_it_asked_for(wgpu_device):
    requested = {lib.WGPUFeatureName_TimestampQuery, lib.WGPUNativeFeature_ClearTexture}
    assert listed_features(wgpu_device) == requested
    assert {feature for feature in FEATURES if lib.wgpuDeviceHasFeature(wgpu_device, feature)} == requested


@pytest.mark.parametrize(
    ("struct", "fill", "free", "member"),
    [
        pytest.param(*case, marks=calls(case[2]), id=case[0])
        for case in [
            ("WGPUAdapterInfo", "wgpuAdapterGetInfo", "wgpuAdapterInfoFreeMembers", "device"),
            (
                "WGPUSupportedFeatures",
                "wgpuAdapterGetFeatures",
                "wgpuSupportedFeaturesFreeMembers",
                "features",
            ),
        ]
    ],
)
def test_freed_members_are_used_again(wgpu_adapter, struct, fill, free, member):
    """Memory that had not been freed would have a new address in every round."""
    rounds = 2000
    result = raw.new(struct)
    addresses = set()
    for _ in range(rounds):
        getattr(lib, fill)(wgpu_adapter, result)
        addresses.add(ffi.cast("void **", ffi.addressof(result, member))[0])
        getattr(lib, free)(result[0])
    assert len(addresses) < rounds


@calls("wgpuAdapterGetLimits", "wgpuDeviceGetLimits")
def test_a_device_has_the_default_limits_and_its_adapter_at_least_those(wgpu_adapter, wgpu_device):
    defaults = {
        "maxBindGroups": 4,
        "maxBufferSize": 2**28,
        "maxComputeInvocationsPerWorkgroup": 256,
        "maxComputeWorkgroupsPerDimension": 65_535,
        "maxStorageBufferBindingSize": 2**27,
        "maxTextureDimension2D": 8192,
        "maxVertexBuffers": 8,
    }
    device_limits = limits_of(wgpu_device)
    adapter_limits = limits_of(wgpu_adapter)
    for name, default in defaults.items():
        assert getattr(device_limits, name) == default, name
        assert default <= getattr(adapter_limits, name) != getattr(raw.new("WGPULimits"), name), name


@calls("wgpuAdapterRequestDevice")
def test_a_device_can_have_its_adapters_limit_and_no_more(wgpu_instance, wgpu_adapter):
    most = limits_of(wgpu_adapter).maxBindGroups
    callback = Callback("RequestDevice")
    for count in (most + 1, most):
        descriptor = raw.new("WGPUDeviceDescriptor", requiredLimits={"maxBindGroups": count})
        lib.wgpuAdapterRequestDevice(wgpu_adapter, descriptor, callback.info)
        lib.wgpuInstanceProcessEvents(wgpu_instance)

    assert callback.statuses == [lib.WGPURequestDeviceStatus_Error, lib.WGPURequestDeviceStatus_Success]
    (_, no_device, reason), (_, device, _) = callback.calls
    granted = limits_of(device).maxBindGroups
    raw.release(device)
    assert granted == most and not no_device and "max_bind_groups" in reason


@calls("wgpuInstanceProcessEvents")
def test_processing_events_runs_a_callback_once(wgpu_instance, gpu):
    callback = Callback("BufferMap")
    lib.wgpuBufferMapAsync(gpu.buffer(pack(1), "MapWrite"), lib.WGPUMapMode_Write, 0, 4, callback.info)
    assert not callback.calls
    deadline = time.monotonic() + 30
    while not callback.calls and time.monotonic() < deadline:
        lib.wgpuInstanceProcessEvents(wgpu_instance)
    lib.wgpuInstanceProcessEvents(wgpu_instance)
    assert callback.statuses == [lib.WGPUMapAsyncStatus_Success]


@calls("wgpuGenerateReport")
def test_the_report_counts_each_kind_of_handle(wgpu_instance, gpu):
    for _ in range(3):
        gpu.buffer(pack(0))
    gpu.canvas()
    report = raw.new("WGPUGlobalReport")
    lib.wgpuGenerateReport(wgpu_instance, report)
    hub = report.hub
    kinds = (hub.buffers, hub.textures, hub.devices, hub.samplers)
    assert [kind.numKeptFromUser for kind in kinds] == [3, 1, 1, 0]


@calls("wgpuDeviceDestroy")
def test_a_destroyed_device_maps_no_buffer(gpu):
    buffer = gpu.create("Buffer", size=4, usage="MapRead")
    lib.wgpuDeviceDestroy(gpu.device)
    with pytest.raises(DeviceLostError), raw.error_scope(gpu.device):
        status = gpu.map(buffer)
    assert status != lib.WGPUMapAsyncStatus_Success


@calls(
    "wgpuDeviceGetNativeMetalDevice",
    "wgpuQueueGetNativeMetalCommandQueue",
    "wgpuTextureGetNativeMetalTexture",
)
def test_only_metal_has_metal_objects(wgpu_adapter, gpu):
    _, backend, _ = info_of(wgpu_adapter)
    is_metal = backend == lib.WGPUBackendType_Metal
    assert bool(lib.wgpuDeviceGetNativeMetalDevice(gpu.device)) == is_metal
    assert bool(lib.wgpuTextureGetNativeMetalTexture(gpu.canvas())) == is_metal
    assert not lib.wgpuQueueGetNativeMetalCommandQueue(gpu.queue) or is_metal  # Metal may withhold it too.


@contextmanager
def logging_to(messages, userdata):
    """Append the level, the text and the user pointer of each log message to a list, during the block."""
    function = ffi.callback(
        "WGPULogCallback", lambda level, text, pointer: messages.append((level, raw.string(text), pointer))
    )
    lib.wgpuSetLogCallback(function, userdata)
    try:
        yield
    finally:
        callbacks.forward_log()  # The log is the whole process's, so the package gets it back.


@calls("wgpuSetLogCallback", "wgpuSetLogLevel")
def test_the_log_level_decides_what_the_log_callback_gets(gpu):
    messages = []
    userdata = ffi.cast("void *", 33)
    with logging_to(messages, userdata):
        for label, level in {"loud": lib.WGPULogLevel_Trace, "quiet": lib.WGPULogLevel_Off}.items():
            lib.wgpuSetLogLevel(level)
            gpu.create("Buffer", size=4, usage="Storage", label=label)
    assert {(level, pointer) for level, text, pointer in messages if "loud" in text} == {
        (lib.WGPULogLevel_Trace, userdata)
    }
    assert not [text for _, text, _ in messages if "quiet" in text]
