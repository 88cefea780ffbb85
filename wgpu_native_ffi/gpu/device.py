"""Open a GPU, and make buffers, textures, kernels and sequences on it.

`Device` is the public face of two objects from ``runtime/``: a `Context`, which owns the native handles and
the device's lock, and a `Queue`, which submits work and has the memory pool. A *host application* is a
program that embeds this package, and lends it a device or buffers of its own.

Every device is tested with a small kernel when it opens. If that fails, all its resources are released.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._util.arrays import as_array
from .._util.checks import checked_budget, checked_label, checked_option, checked_timeout
from .._util.closing import Closing, close_on_failure
from .._util.recent import RecentCache
from ..errors import DeviceRequestError, GpuError, GpuTimeoutError, InputError, OutOfMemoryError, ShaderError
from ..native.waiting import DEFAULT_TIMEOUT
from .buffer import Buffer, new_buffer, wrap_host_buffer
from .dtypes import UNTYPED, as_storable_dtype
from .kernel import Kernel, Module
from .records import arrange_for_upload
from .runtime import lifetime, transfers
from .runtime.adapter import AdapterInfo, list_fallback_adapters
from .runtime.budget import default_budget
from .runtime.context import Context, Handles
from .runtime.origins import HostHandles, Request
from .runtime.pipelines import require_bindable
from .runtime.pool import Memory
from .runtime.probe import probe
from .runtime.queue import Queue
from .runtime.resources import BUFFER_USAGES, GENERAL_USAGE, TEXTURE_USAGES
from .sequence import Sequence
from .texture import Sampler, Texture, new_texture

DeviceT = TypeVar("DeviceT", bound="Device")
T = TypeVar("T")

CACHED_PLANS = 64  # The calls of compute's operations that stay bound. See compute/plans.py.
CACHED_CALLS = 64  # The calls of `Buffer.copy_from` and of compute's `elementwise` that stay bound.
CACHED_MODULES = 256  # A device keeps this many of its most recently used modules, to save compiling them.


class UnfitDeviceError(DeviceRequestError):
    """A device has opened, but has failed its test kernel."""


class Device(Closing):
    """An open GPU, on which buffers, textures and kernels are made. Threads may share it.

    :param adapter: the GPU to open: an `AdapterInfo`, a position in `adapters`, or part of a name. None
        prefers high performance, and goes on to the next GPU if one cannot compute.
    :param vram_budget: the most bytes that this device's buffers and textures may take. None means 10 GiB, or
        half of the host's memory if that is less and the GPU shares it.
    :param timeout: the most seconds that any one wait for the GPU may last.
    :param limits: the WebGPU limits to lower, by name. All other limits are the adapter's.
    :param features: the features to turn on. None means the defaults that docs/devices.md lists, where the
        adapter has them.
    :param extra_features: features to turn on in addition to ``features``, such as "shader-f64".
    :raises NoAdapterError: if no adapter matches.
    :raises DeviceRequestError: if the adapter lacks the limits or features, or fails a test kernel.
    """

    def __init__(
        self,
        adapter: AdapterInfo | int | str | None = None,
        *,
        vram_budget: float | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        limits: Mapping[str, int] | None = None,
        features: Iterable[str] | None = None,
        extra_features: Iterable[str] = (),
    ) -> None:
        request = Request(adapter, limits, _make_reusable(features), _make_reusable(extra_features))
        try:
            self._open(request, vram_budget, timeout)
        except UnfitDeviceError as error:
            if adapter is not None:
                raise
            self._open_alternative(request, vram_budget, timeout, str(error))

    @classmethod
    def from_handles(
        cls,
        instance: Any,
        adapter: Any,
        device: Any,
        *,
        vram_budget: float | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Self:
        """Compute on a device that a host application has opened. The handles are cffi pointers or integers.

        The result takes references of its own, and `close` only releases those. The host must not use the
        device from another thread during a call.

        :param instance: the host's ``WGPUInstance``.
        :param adapter: the host's ``WGPUAdapter``.
        :param device: the host's ``WGPUDevice``.
        :returns: a `Device` that computes on the host's device.
        :raises LibraryError: if the handles may come from another copy of wgpu-native.
        """
        handles = HostHandles.from_pointers(instance, adapter, device)
        handles.require_one_copy()
        return adopt_host_device(cls, handles, vram_budget, timeout)

    def _open(self, source: Request | HostHandles, vram_budget: float | None, timeout: float) -> None:
        """Open or adopt the native device, and test it. If the test fails, close it again and raise."""
        budget = None if vram_budget is None else checked_budget(vram_budget)
        timeout = checked_timeout(timeout)
        lifetime.sweep()
        self._modules: RecentCache[tuple[str, bool, bool], Module] = RecentCache(CACHED_MODULES)
        self._plans: RecentCache[object, Any] = RecentCache(CACHED_PLANS)
        self._calls: RecentCache[object, Any] = RecentCache(CACHED_CALLS)

        # The caller's timeout applies only after the test, which a short one could make fail.
        self._context = Context(source, max(timeout, DEFAULT_TIMEOUT))
        with close_on_failure(self):
            context = self._context
            try:
                self._queue = Queue(context)
                context.speed = probe(self._queue)
            except (OutOfMemoryError, GpuTimeoutError) as error:
                raise UnfitDeviceError(
                    f"{self.info} is too full or too busy to be tested. {error}"
                ) from error
            except GpuError as error:
                raise UnfitDeviceError(
                    f"{self.info} fails a kernel whose answer is known. {error}"
                ) from error

            context.timeout = timeout
            with context.lock:
                if budget is None:
                    budget = default_budget(self.info)
                self._queue.pool.start(budget)

    def _open_alternative(
        self, request: Request, vram_budget: float | None, timeout: float, failures: str
    ) -> None:
        """Try the other adapters in turn, and warn if one works. ``failures`` says why the first did not."""
        for info in list_fallback_adapters(self.info):
            try:
                self._open(request._replace(choice=info), vram_budget, timeout)
            except DeviceRequestError as error:
                failures = f"{failures} {error}"
            else:
                warnings.warn(f"Computing on {info}. {failures}", RuntimeWarning, stacklevel=3)
                return
        raise DeviceRequestError(failures) from None

    @property
    def info(self) -> AdapterInfo:
        """A description of the device's adapter."""
        return self._context.info

    @property
    def limits(self) -> Mapping[str, int]:
        """The device's WebGPU limits, by names such as ``"max_buffer_size"``."""
        return MappingProxyType(self._context.limits)

    @property
    def features(self) -> frozenset[str]:
        """The names of the optional features that are turned on."""
        return self._context.features

    @property
    def timeout(self) -> float:
        """The most seconds that any one wait for the GPU may last."""
        return self._context.timeout

    @property
    def memory(self) -> Memory:
        """A snapshot of the device's memory: ``budget``, ``in_use``, ``pooled`` and ``peak``, in bytes."""
        return self._queue.pool.report()

    @property
    def handles(self) -> Handles:
        """The native ``instance``, ``adapter``, ``device`` and ``queue``, borrowed: do not release them."""
        self._context.require_usable()
        return self._context.handles

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._context.closed

    def zeros(
        self,
        shape: int | Iterable[int],
        dtype: DTypeLike = np.float32,
        *,
        usage: str | Iterable[str] = (),
        label: str | None = None,
    ) -> Buffer:
        """Make a buffer of zeros.

        :param shape: a length, or a tuple of lengths.
        :param dtype: any dtype of a fixed size, which may be a record.
        :param usage: extra WebGPU usages, for a host application that draws with the buffer: "vertex",
            "index" or "indirect".
        :param label: the buffer's name in error messages.
        :returns: the new buffer.
        :raises OutOfMemoryError: if the buffer would exceed the device's memory budget.
        """
        flags = GENERAL_USAGE | _usage_flags(usage, BUFFER_USAGES)
        return new_buffer(self, shape, dtype, flags, checked_label(label))

    def upload(
        self,
        array: ArrayLike | Mapping[str, Any],
        dtype: DTypeLike | None = None,
        *,
        usage: str | Iterable[str] = (),
        label: str | None = None,
    ) -> Buffer:
        """Make a buffer with an array's shape and contents.

        :param array: the data. ``bytes`` give an untyped buffer, which any binding accepts. Records may also
            be given as a dict of columns, or as a list of dicts or tuples.
        :param dtype: the buffer's dtype. None keeps the array's. With a record dtype, such as `Module.dtype`
            returns, the data's fields are repacked by name.
        :param usage: extra WebGPU usages, as for `zeros`.
        :param label: the buffer's name in error messages.
        :returns: the new buffer.
        :raises OutOfMemoryError: if the buffer would exceed the device's memory budget.
        """
        if dtype is None and not isinstance(array, bytes | bytearray):
            data = as_array("The array", array)
            # UNTYPED is uint8 with a mark, which `np.zeros(n, untyped_buffer.dtype)` passes on to an array.
            # The mark is dropped here, so that such an array gives an ordinary buffer of uint8.
            buffer_dtype = np.uint8 if data.dtype is UNTYPED else data.dtype
        else:
            dtype = as_storable_dtype(bytes if dtype is None else dtype)
            data = arrange_for_upload(array, dtype)
            buffer_dtype = dtype.base  # Any axes of the dtype are already part of the data's shape.

        buffer = self.zeros(data.shape, buffer_dtype, usage=usage, label=label)
        with close_on_failure(buffer):
            buffer.write(data)
        return buffer

    def texture(
        self,
        array_or_shape: ArrayLike,
        format: str = "rgba8unorm",
        *,
        dimension: str | None = None,
        mip_levels: int = 1,
        usage: str | Iterable[str] = (),
        label: str | None = None,
    ) -> Texture:
        """Make a texture, from an array of texels or filled with zeros.

        :param array_or_shape: the texels, or a tuple that gives the shape of a texture of zeros. The axes are
            ``([depth or layers,] [height,] width[, channels])``.
        :param format: WebGPU's name for the texel format, such as "r32float" or "rgba16float".
        :param dimension: "1d", "2d", "3d" or "2d-array". None infers it from the number of axes, and never
            gives "2d-array". It must be given for a tuple of two that ends in the number of channels, which
            is ambiguous.
        :param mip_levels: the number of mip levels. The levels after the first start as zeros, and
            `Texture.level` gives access to them.
        :param usage: "render-attachment", for a host application that draws into the texture.
        :param label: the texture's name in error messages.
        :returns: the new texture.
        :raises OutOfMemoryError: if the texture would exceed the device's memory budget.
        """
        self._context.require_usable()
        return new_texture(
            self._queue,
            array_or_shape,
            format,
            dimension,
            mip_levels,
            _usage_flags(usage, TEXTURE_USAGES),
            checked_label(label),
        )

    def sampler(self, *, filter: str = "linear", address: str | Iterable[str] = "clamp-to-edge") -> Sampler:
        """Make a sampler, which says how a shader interpolates and wraps a texture.

        :param filter: how to read between texels: "linear" or "nearest".
        :param address: how to read beyond the edges: "clamp-to-edge", "repeat" or "mirror-repeat", or a tuple
            of those for x, y and z.
        :returns: the sampler.
        """
        return Sampler(self._queue, filter, address)

    def wrap_buffer(self, handle: Any, shape: int | Iterable[int], dtype: DTypeLike = np.float32) -> Buffer:
        """View the start of a host application's ``WGPUBuffer`` as an array, without copying it.

        The buffer must belong to this device. It needs the usage Storage, and also CopySrc to be read or
        CopyDst to be written. It does not count towards the memory budget. The host must not map or destroy
        it until the result is closed.

        :param handle: the ``WGPUBuffer``, as a cffi pointer or an integer.
        :param shape: a length, or a tuple of lengths.
        :param dtype: the dtype of the buffer's values.
        :returns: a buffer whose `close` only releases a reference.
        :raises ValidationError: if the buffer lacks the usage Storage.
        """
        buffer = wrap_host_buffer(self, handle, shape, dtype)
        with close_on_failure(buffer), self._context.lock:
            self._context.enter()
            require_bindable(self._context, buffer._span.block)
        return buffer

    def module(self, wgsl: str, *, trusted: bool = False) -> Module:
        """Compile WGSL. The result is cached, so the same text is compiled only once.

        :param wgsl: the source text.
        :param trusted: if True, the shader has no bounds checks or loop counters, and its workgroup memory is
            not zeroed. That is faster, but an access out of range can then corrupt memory or crash the
            process.
        :returns: the module.
        :raises ShaderError: if the text does not compile. The message has the line and an excerpt.
        """
        if not isinstance(wgsl, str):
            raise InputError(f"WGSL must be a str, not {type(wgsl).__name__}.")
        return get_module(self, wgsl, trusted, is_shipped=False)

    def kernel(
        self,
        wgsl: str,
        entry_point: str | None = None,
        *,
        constants: Mapping[Any, float] | None = None,
        label: str | None = None,
    ) -> Kernel:
        """Compile one entry point of WGSL. This is short for ``module(wgsl).kernel(entry_point)``.

        :param wgsl: the source text.
        :param entry_point: the name of a ``@compute`` function. None means the only one, or else ``main``.
        :param constants: values for ``override`` declarations, by name or ``@id``.
        :param label: the kernel's name in error messages and profiles. None means the entry point's name.
        :returns: the kernel.
        :raises ShaderError: if the kernel does not compile, or exceeds the device's limits.
        """
        try:
            module = self.module(wgsl)
        except ShaderError as error:
            raise ShaderError(f"{label}: {error}" if label else str(error)) from None
        return module.kernel(entry_point, constants=constants, label=label)

    def sequence(self) -> Sequence:
        """Start a list of steps to submit together.

        :returns: an empty sequence.
        """
        self._context.require_usable()
        return Sequence(self._queue)

    def wait(self) -> None:
        """Block until the work submitted so far is done.

        :raises DeviceLostError: if any of the work has not run.
        :raises GpuTimeoutError: if the work is not done after `timeout` seconds.
        """
        transfers.wait_and_verify(self._queue)

    def close(self) -> None:
        """Wait for running work, then release everything that was made on this device."""
        lifetime.close(self._context)
        self._modules.clear()
        self._plans.clear()
        self._calls.clear()

    def __repr__(self) -> str:
        return f"<Device {self.info}{', closed' if self.closed else ''}>"


def get_module(device: Device, wgsl: str, trusted: bool, is_shipped: bool) -> Module:
    """Return a module from the device's cache, or compile it. ``is_shipped`` marks the package's shaders."""
    device._context.require_usable()
    key = (wgsl, trusted, is_shipped)
    return device._modules.get_or_create(key, lambda: Module(device._queue, wgsl, trusted, is_shipped))


def _make_reusable(names: T) -> T | list[Any]:
    """Read an iterator into a list, because the request may be repeated for a second adapter."""
    return list(names) if isinstance(names, Iterator) else names


def _usage_flags(usage: str | Iterable[str], flags_by_name: Mapping[str, int]) -> int:
    """Combine the flags for one usage's name, or for several."""
    names = usage if isinstance(usage, Iterable) and not isinstance(usage, str) else [usage]
    flags = 0
    for name in names:
        flags |= flags_by_name[checked_option("usage", name, flags_by_name)]
    return flags


def adopt_host_device(
    device_class: type[DeviceT],
    handles: HostHandles,
    vram_budget: float | None,
    timeout: float = DEFAULT_TIMEOUT,
) -> DeviceT:
    """Do what `Device.from_handles` does, for handles that are known to come from our copy of wgpu-native."""
    device = device_class.__new__(device_class)
    device._open(handles, vram_budget, timeout)
    return device
