"""A program with its own WebGPU device, through ``ffi`` and ``lib`` alone."""

import os

from wgpu_native_ffi import ffi, lib

COPIES = lib.WGPUBufferUsage_CopySrc | lib.WGPUBufferUsage_CopyDst


def request(function, parent, options, callback_type):
    answers = []
    callback = ffi.callback(callback_type, lambda status, handle, *_: answers.append((status, handle)))
    function(parent, options, {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": callback})
    [(status, handle)] = answers
    assert status == lib.WGPURequestAdapterStatus_Success == lib.WGPURequestDeviceStatus_Success
    return handle


class Host:
    """Its device has WebGPU's default limits. ``stack`` releases what it makes."""

    def __init__(self, stack, listens=True):
        os.environ.setdefault("XDG_RUNTIME_DIR", "/nonexistent")  # Or Mesa prints an error.
        self.errors, self._stack = [], stack
        self._on_error = ffi.callback(
            "WGPUUncapturedErrorCallback", lambda _, kind, *rest: self.errors.append(kind)
        )
        self._wanted = ffi.new("WGPUDeviceDescriptor *")
        self._wanted.uncapturedErrorCallbackInfo.callback = self._on_error if listens else ffi.NULL
        instance = self.own(lib.wgpuCreateInstance(ffi.NULL))
        options = ffi.new("WGPURequestAdapterOptions *")
        options.powerPreference = lib.WGPUPowerPreference_HighPerformance
        self.adapter = self.own(
            request(lib.wgpuInstanceRequestAdapter, instance, options, "WGPURequestAdapterCallback")
        )
        self.device = self.another_device()
        self.queue = self.own(lib.wgpuDeviceGetQueue(self.device))
        self.handles = (instance, self.adapter, self.device)

    def own(self, handle):
        assert handle
        kind = ffi.typeof(handle).cname.removeprefix("struct WGPU").removesuffix("Impl *")
        self._stack.callback(getattr(lib, f"wgpu{kind}Release"), handle)
        return handle

    def another_device(self):
        return self.own(
            request(lib.wgpuAdapterRequestDevice, self.adapter, self._wanted, "WGPURequestDeviceCallback")
        )

    def buffer(self, array, usage=lib.WGPUBufferUsage_Storage | COPIES, device=None):
        descriptor = ffi.new(
            "WGPUBufferDescriptor *", {"size": array.nbytes, "usage": usage, "mappedAtCreation": True}
        )
        handle = self.own(lib.wgpuDeviceCreateBuffer(device or self.device, descriptor))
        if not self.errors:
            ffi.memmove(lib.wgpuBufferGetMappedRange(handle, 0, array.nbytes), array, array.nbytes)
            lib.wgpuBufferUnmap(handle)
        return handle

    def read(self, handle):
        size, usage = lib.wgpuBufferGetSize(handle), lib.WGPUBufferUsage_MapRead | lib.WGPUBufferUsage_CopyDst
        staging = self.own(
            lib.wgpuDeviceCreateBuffer(
                self.device, ffi.new("WGPUBufferDescriptor *", {"size": size, "usage": usage})
            )
        )
        encoder = self.own(lib.wgpuDeviceCreateCommandEncoder(self.device, ffi.NULL))
        lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, handle, 0, staging, 0, size)
        lib.wgpuQueueSubmit(self.queue, 1, [self.own(lib.wgpuCommandEncoderFinish(encoder, ffi.NULL))])
        on_map = ffi.callback("WGPUBufferMapCallback", lambda *_: None)
        lib.wgpuBufferMapAsync(
            staging,
            lib.WGPUMapMode_Read,
            0,
            size,
            {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": on_map},
        )
        lib.wgpuDevicePoll(self.device, 1, ffi.NULL)
        return bytes(ffi.buffer(lib.wgpuBufferGetConstMappedRange(staging, 0, size), size))
