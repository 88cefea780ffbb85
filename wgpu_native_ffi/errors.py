"""Every exception that the package raises on purpose."""


class GpuError(Exception):
    """The base class of all the package's exceptions."""


class LibraryError(GpuError):
    """wgpu-native cannot be loaded, or is not the version that the binding was made for."""


class NoAdapterError(GpuError):
    """There is no WebGPU adapter, or none that matches the request."""


class DeviceRequestError(GpuError):
    """The adapter refused to make a device with the requested limits or features."""


class ShaderError(GpuError):
    """A WGSL shader does not compile, or does not fit the device."""


class ValidationError(GpuError):
    """A call breaks one of WebGPU's rules."""


class OutOfMemoryError(GpuError):
    """An allocation exceeds the VRAM budget, or the driver refused it.

    ``needed`` is the number of bytes requested, and ``available`` is the number that the budget had left.
    """

    def __init__(self, message: str, needed: int = 0, available: int = 0) -> None:
        super().__init__(message)
        self.needed = needed
        self.available = available


class DeviceLostError(GpuError):
    """The device has been lost, with everything that it held. A new device may work."""


class GpuTimeoutError(GpuError):
    """A wait outlasted the device's ``timeout``. The work itself continues on the GPU."""


class StateError(GpuError):
    """The object's state does not allow the call. It may be closed, or belong to a parent process."""


class IndexFileError(GpuError):
    """A file is not a complete index that this version can read."""


class InputError(GpuError, ValueError):
    """An argument is not acceptable."""


class DimensionMismatchError(InputError):
    """An array's shape does not match what it is used with."""
