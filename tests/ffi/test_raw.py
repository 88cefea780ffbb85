"""The requests, error scopes and readback of ``raw``."""

import weakref

import numpy as np
import pytest
from helpers import NO_DRIVER, filled_buffer, run, run_script

import wgpu_native_ffi as wn
from wgpu_native_ffi import ffi, lib, raw
from wgpu_native_ffi.native import uncaptured

BYTES = np.arange(24, dtype=np.uint8)


def invalid_buffer(device):
    raw.release(lib.wgpuDeviceCreateBuffer(device, raw.new("WGPUBufferDescriptor", size=4, label="no usage")))


def test_it_and_the_fixtures_import_without_numpy():
    loaded = run("-c", "import sys, wgpu_native_ffi.testing; print(*sys.modules)").stdout.split()
    assert "wgpu_native_ffi.raw" in loaded and not {"numpy", "wgpu_native_ffi.gpu"} & {*loaded}


def test_a_device_gets_the_limits_that_it_asks_for_and_the_defaults_of_the_rest(wgpu_adapter):
    with raw.releasing() as own:
        device = own(raw.request_device(wgpu_adapter, requiredLimits={"maxStorageBuffersPerShaderStage": 9}))
        lib.wgpuDeviceGetLimits(device, limits := raw.new("WGPULimits"))
    assert (limits.maxStorageBuffersPerShaderStage, limits.maxBufferSize) == (9, 2**28)
    with pytest.raises(wn.DeviceRequestError, match="max_bind_groups"):
        raw.request_device(wgpu_adapter, requiredLimits={"maxBindGroups": 4000})


@pytest.mark.linux
def test_without_a_driver_there_is_advice():
    script = """
        from wgpu_native_ffi import raw
        with pytest.raises(wn.NoAdapterError, match="mesa-vulkan-drivers") as refusal:
            raw.request_adapter(raw.create_instance())
        print(refusal.typename)
    """
    assert run_script(script, env=NO_DRIVER) == "NoAdapterError"


def test_an_uncaptured_error_waits_for_one_check(wgpu_device):
    invalid_buffer(wgpu_device)
    invalid_buffer(wgpu_device)
    with pytest.raises(wn.ValidationError, match="no usage") as caught:
        raw.check(wgpu_device)
    assert len(caught.value.__notes__) == 1
    raw.check(wgpu_device)


def test_a_devices_errors_are_forgotten_with_its_last_reference(wgpu_adapter):
    with raw.releasing() as own:
        device = own(raw.request_device(wgpu_adapter))
        lib.wgpuDeviceAddRef(device)
        invalid_buffer(device)
        raw.release(device)
        with pytest.raises(wn.ValidationError, match="no usage"):
            raw.check(device)
    assert device not in uncaptured.mailboxes


def test_a_released_devices_address_has_no_errors():
    """The fixtures are not used, as they fail a test that releases a device with an unchecked error."""
    with raw.releasing() as own:
        device = raw.request_device(own(raw.request_adapter(own(raw.create_instance()))))
        invalid_buffer(device)
        errors = weakref.ref(uncaptured.mailboxes[device])
        raw.release(device)
    raw.check(device)  # It stands for a later device at the same address.
    assert errors() is None


def test_the_innermost_scope_raises_and_an_exception_closes_it(wgpu_device):
    with raw.error_scope(wgpu_device):
        with pytest.raises(wn.ValidationError, match="no usage"), raw.error_scope(wgpu_device):
            invalid_buffer(wgpu_device)
        with pytest.raises(KeyError), raw.error_scope(wgpu_device):
            invalid_buffer(wgpu_device)
            raise KeyError
    invalid_buffer(wgpu_device)
    with pytest.raises(wn.ValidationError):
        raw.check(wgpu_device)


def test_invalid_commands_are_not_submitted(wgpu_device, wgpu_own):
    source, target = (wgpu_own(filled_buffer(wgpu_device, each)) for each in (BYTES, BYTES[::-1].copy()))
    encoder = wgpu_own(lib.wgpuDeviceCreateCommandEncoder(wgpu_device, ffi.NULL))
    lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, source, 0, target, 0, 3)
    with pytest.raises(wn.ValidationError, match="ALIGNMENT"):
        raw.submit(wgpu_device, encoder)
    assert raw.read_buffer(wgpu_device, target)[0] == 23


@pytest.mark.parametrize("usage", [lib.WGPUBufferUsage_CopySrc, lib.WGPUBufferUsage_MapRead])
def test_any_range_is_read_with_the_writes_before_it(wgpu_device, wgpu_own, usage):
    buffer = wgpu_own(filled_buffer(wgpu_device, 0 * BYTES, usage | lib.WGPUBufferUsage_CopyDst))
    lib.wgpuQueueWriteBuffer(wgpu_own(lib.wgpuDeviceGetQueue(wgpu_device)), buffer, 0, BYTES.tobytes(), 24)
    for offset in (0, 1, 4, 8, 13, 24):
        assert raw.read_buffer(wgpu_device, buffer, offset) == BYTES[offset:].tobytes()
        for size in range(0, 25 - offset, 3):
            assert raw.read_buffer(wgpu_device, buffer, offset, size) == BYTES[offset:][:size].tobytes()


def test_a_read_that_cannot_work_raises(wgpu_adapter, wgpu_device, wgpu_own):
    device, buffer = wgpu_device, wgpu_own(filled_buffer(wgpu_device, BYTES))
    odd = raw.new("WGPUBufferDescriptor", size=6, usage=lib.WGPUBufferUsage_CopySrc)
    mapped = raw.new("WGPUBufferDescriptor", size=8, usage=lib.WGPUBufferUsage_MapRead, mappedAtCreation=True)
    bare = wgpu_own(filled_buffer(device, BYTES, lib.WGPUBufferUsage_Storage))
    for arguments, error, message in [
        ((device, buffer, 25), wn.InputError, "offset must be"),
        ((device, buffer, 8, 17), wn.InputError, "size must be"),
        ((device, wgpu_own(lib.wgpuDeviceCreateBuffer(device, odd))), wn.InputError, "whole words"),
        ((device, ffi.NULL), wn.InputError, "WGPUBuffer is null"),
        ((buffer, device), wn.InputError, "must be a WGPUDevice"),
        ((device, bare), wn.ValidationError, "COPY_SRC"),
        (
            (device, wgpu_own(lib.wgpuDeviceCreateBuffer(device, mapped))),
            wn.ValidationError,
            "already mapped",
        ),
        ((wgpu_own(raw.request_device(wgpu_adapter)), buffer), wn.ValidationError, "Device"),
    ]:
        with pytest.raises(error, match=message):
            raw.read_buffer(*arguments)
    invalid_buffer(device)
    with pytest.raises(wn.ValidationError, match="no usage"):  # Its bytes may not be what the caller meant.
        raw.read_buffer(device, buffer)
    lib.wgpuDeviceDestroy(device)
    with pytest.raises(wn.DeviceLostError):
        raw.read_buffer(device, buffer)


def test_only_handles_are_released_and_none_if_one_is_wrong(wgpu_device):
    buffer = filled_buffer(wgpu_device, BYTES)
    for wrong in (ffi.NULL, ffi.cast("WGPUBuffer", 0), raw.new("WGPUColor"), 7):
        with pytest.raises(wn.InputError, match="handle"):
            raw.release(buffer, wrong)
    raw.release(buffer)
