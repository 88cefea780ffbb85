"""Error scopes, uncaptured errors, and debug groups."""

import pytest

from wgpu_native_ffi import ValidationError, ffi, raw

from .marks import calls, for_each_kind
from .support import Callback, Gpu, lib, recording

VALIDATION = lib.WGPUErrorType_Validation
NO_ERROR = lib.WGPUErrorType_NoError
ENCODERS = ("CommandEncoder", "ComputePassEncoder", "RenderPassEncoder")


def cause_error(gpu, label):
    gpu.create("Buffer", size=4, usage="None", label=label)


def pop_scope(gpu):
    """Return the type and the message of the error that the innermost scope has caught."""
    callback = Callback("PopErrorScope")
    lib.wgpuDevicePopErrorScope(gpu.device, callback.info)
    raw.wait(gpu.device)
    [(status, error_type, message)] = callback.calls
    assert status == lib.WGPUPopErrorScopeStatus_Success
    return error_type, message


@calls("wgpuDevicePushErrorScope", "wgpuDevicePopErrorScope")
def test_the_innermost_scope_keeps_its_first_error(gpu):
    for _ in range(2):
        lib.wgpuDevicePushErrorScope(gpu.device, lib.WGPUErrorFilter_Validation)
    cause_error(gpu, "first")
    cause_error(gpu, "second")
    error_type, message = pop_scope(gpu)
    assert error_type == VALIDATION and "first" in message and "second" not in message
    assert pop_scope(gpu) == (NO_ERROR, "")


def test_an_error_passes_a_scope_with_another_filter(gpu):
    lib.wgpuDevicePushErrorScope(gpu.device, lib.WGPUErrorFilter_Validation)
    lib.wgpuDevicePushErrorScope(gpu.device, lib.WGPUErrorFilter_OutOfMemory)
    cause_error(gpu, "invalid")
    assert [pop_scope(gpu)[0], pop_scope(gpu)[0]] == [NO_ERROR, VALIDATION]


def test_an_error_outside_any_scope_goes_to_its_own_devices_callback(wgpu_adapter, gpu):
    userdata = ffi.cast("void *", 44)
    callback = Callback("UncapturedError", userdata2=userdata)
    with raw.releasing() as own:
        other = Gpu(own(raw.request_device(wgpu_adapter, uncapturedErrorCallbackInfo=callback.info)), own)
        with raw.error_scope(gpu.device):
            cause_error(other, "stray")
    [(_, error_type, message)] = callback.calls
    assert error_type == VALIDATION and "stray" in message
    assert callback.userdata == [(ffi.NULL, userdata)]


@for_each_kind(ENCODERS, "PushDebugGroup", "PopDebugGroup")
def test_debug_groups_must_be_balanced(gpu, kind):
    def record(pushes, pops):
        with recording(gpu, kind) as encoder:
            for _ in range(pushes):
                encoder.PushDebugGroup(raw.string_view("group"))
            for _ in range(pops):
                encoder.PopDebugGroup()

    record(pushes=2, pops=2)
    with pytest.raises(ValidationError, match="not popped"):
        record(pushes=2, pops=1)
    with pytest.raises(ValidationError, match="Cannot pop"):
        record(pushes=1, pops=2)


@for_each_kind(ENCODERS, "InsertDebugMarker")
def test_a_debug_marker_needs_an_open_encoder(gpu, kind):
    with recording(gpu, kind) as encoder:
        encoder.InsertDebugMarker(raw.string_view("in time"))
    with pytest.raises(ValidationError), raw.error_scope(gpu.device):
        encoder.InsertDebugMarker(raw.string_view("too late"))
