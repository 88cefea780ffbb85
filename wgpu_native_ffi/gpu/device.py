"""The public face of one GPU."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._util.arrays import as_array
from .._util.checks import checked_budget, checked_label, checked_timeout, one_of
from .._util.closing import Closing, closed_on_failure
from .._util.recent import Recent
from ..errors import DeviceRequestError, GpuError, GpuTimeoutError, InputError, OutOfMemoryError, ShaderError
from ..native.waiting import DEFAULT_TIMEOUT
from .buffer import Buffer, new_buffer, wrapped_buffer
from .dtypes import UNTYPED, storable_dtype
from .kernel import Kernel, Module
from .records import arranged
from .runtime import lifetime, transfers
from .runtime.adapter import AdapterInfo, alternatives
from .runtime.budget import default_budget
from .runtime.context import Context, Handles
from .runtime.origins import HostHandles, Request
from .runtime.pipelines import require_bindable
from .runtime.pool import Memory
from .runtime.probe import probe
from .runtime.queue import Queue
from .runtime.resources import BUFFER_USAGES, GENERAL, TEXTURE_USAGES
from .sequence import Sequence
from .texture import Sampler, Texture, new_texture

D = TypeVar("D", bound="Device")
T = TypeVar("T")

CACHED_MODULES = 256


class UnfitDeviceError(DeviceRequestError):
    """A device opened, but cannot compute."""


class Device(Closing):
    """An open GPU. Threads may share it.

    :param adapter: an `AdapterInfo`, a position in `adapters`, or part of a name. None prefers high
        performance, and takes the next GPU if one cannot compute.
    :param vram_budget: the most bytes that this device's buffers and textures may take. None means 10 GiB, or
        half of the host's memory if that is less and the GPU shares it.
    :param timeout: the most seconds that any one wait may last.
    :param limits: limits to lower, by name. The others are the adapter's.
    :param features: the features to turn on. None means each one that the package can use.
    :param extra_features: features to turn on beside those, such as "shader-f64".
    :raises NoAdapterError: if no adapter matches.
    :raises DeviceRequestError: if it lacks the limits or features, or fails a test kernel.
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
        request = Request(adapter, limits, _repeatable(features), _repeatable(extra_features))
        try:
            self._start(request, vram_budget, timeout)
        except UnfitDeviceError as error:
            if adapter is not None:
                raise
            self._start_another(request, vram_budget, timeout, str(error))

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
        """Compute on a host's device. The handles are cffi pointers or integers.

        It takes references of its own, and `close` only releases them. The host must not use the device
        from another thread during a call.

        :param instance: the host's ``WGPUInstance``.
        :param adapter: its ``WGPUAdapter``.
        :param device: its ``WGPUDevice``.
        :returns: a device that computes on the host's.
        :raises LibraryError: if the handles may come from another copy of wgpu-native.
        """
        handles = HostHandles.checked(instance, adapter, device)
        handles.require_one_copy()
        return adopt(cls, handles, vram_budget, timeout)

    def _start(self, source: Request | HostHandles, vram_budget: float | None, timeout: float) -> None:
        budget = None if vram_budget is None else checked_budget(vram_budget)
        timeout = checked_timeout(timeout)
        lifetime.sweep()
        self._modules: Recent[tuple[str, bool, bool], Module] = Recent(CACHED_MODULES)
        self._context = context = Context(source, max(timeout, DEFAULT_TIMEOUT))
        with closed_on_failure(self):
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
                self._queue.pool.start(budget or default_budget(self.info))

    def _start_another(
        self, request: Request, vram_budget: float | None, timeout: float, causes: str
    ) -> None:
        for info in alternatives(self.info):
            try:
                self._start(request._replace(choice=info), vram_budget, timeout)
            except DeviceRequestError as error:
                causes = f"{causes} {error}"
            else:
                warnings.warn(f"Computing on {info}. {causes}", RuntimeWarning, stacklevel=3)
                return
        raise DeviceRequestError(causes) from None

    @property
    def info(self) -> AdapterInfo:
        """Its adapter."""
        return self._context.info

    @property
    def limits(self) -> Mapping[str, int]:
        """WebGPU's limits, by names such as ``"max_buffer_size"``."""
        return MappingProxyType(self._context.limits)

    @property
    def features(self) -> frozenset[str]:
        """The optional features that are on."""
        return self._context.features

    @property
    def timeout(self) -> float:
        """The most seconds that any one wait may last."""
        return self._context.timeout

    @property
    def memory(self) -> Memory:
        """``budget``, ``in_use``, ``pooled`` and ``peak``, in bytes, as they are now."""
        return self._queue.pool.report()

    @property
    def handles(self) -> Handles:
        """Its ``instance``, ``adapter``, ``device`` and ``queue``, borrowed: do not release them."""
        self._context.require_usable()
        return self._context.handles

    @property
    def closed(self) -> bool:
        """Has `close` been called?"""
        return self._context.closed

    def zeros(
        self,
        shape: int | Iterable[int],
        dtype: DTypeLike = np.float32,
        *,
        usage: str | Iterable[str] = (),
        label: str | None = None,
    ) -> Buffer:
        """A new buffer of zeros.

        :param shape: a length, or a tuple of them.
        :param dtype: any of a fixed size, also a record.
        :param usage: adds "vertex", "index" or "indirect", for a host.
        :param label: what errors call it.
        :returns: the buffer.
        :raises OutOfMemoryError: if it exceeds the budget.
        """
        return new_buffer(self, shape, dtype, GENERAL | _flags(usage, BUFFER_USAGES), checked_label(label))

    def upload(
        self,
        array: ArrayLike | Mapping[str, Any],
        dtype: DTypeLike | None = None,
        *,
        usage: str | Iterable[str] = (),
        label: str | None = None,
    ) -> Buffer:
        """A new buffer with an array's shape and contents.

        :param array: the data. ``bytes`` give an untyped buffer, which any binding takes. For records,
            also a dict of columns, or a list of dicts or tuples.
        :param dtype: None keeps the array's. A record's fields, such as `Module.dtype` gives, are repacked by
            name.
        :param usage: as for `zeros`.
        :param label: what errors call it.
        :returns: the buffer.
        :raises OutOfMemoryError: if it exceeds the budget.
        """
        if dtype is None and not isinstance(array, bytes | bytearray):
            data = as_array("The array", array)
            typed = np.uint8 if data.dtype is UNTYPED else data.dtype  # As when made with a Buffer's dtype
            buffer = self.zeros(data.shape, typed, usage=usage, label=label)
        else:
            data = arranged(array, dtype := storable_dtype(bytes if dtype is None else dtype))
            buffer = self.zeros(data.shape, dtype.base, usage=usage, label=label)
        with closed_on_failure(buffer):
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
        """A new texture.

        :param array_or_shape: its texels, or a tuple for zeros. The axes are ``([depth or layers,] [height,]
            width[, channels])``.
        :param format: WebGPU's name, such as "r32float" or "rgba16float".
        :param dimension: "1d", "2d", "3d" or "2d-array". None goes by the axes, and never means an array. A
            tuple of two that ends in the number of channels needs it.
        :param mip_levels: how many. `Texture.level` reaches those after the first, which start as zeros.
        :param usage: "render-attachment", for a host that draws into it.
        :param label: what errors call it.
        :returns: the texture.
        :raises OutOfMemoryError: if it exceeds the budget.
        """
        self._context.require_usable()
        return new_texture(
            self._queue,
            array_or_shape,
            format,
            dimension,
            mip_levels,
            _flags(usage, TEXTURE_USAGES),
            checked_label(label),
        )

    def sampler(self, *, filter: str = "linear", address: str | Iterable[str] = "clamp-to-edge") -> Sampler:
        """A way to interpolate and wrap textures.

        :param filter: "linear" or "nearest".
        :param address: "clamp-to-edge", "repeat" or "mirror-repeat", or a tuple of them for x, y and z.
        :returns: the sampler.
        """
        return Sampler(self._queue, filter, address)

    def wrap_buffer(self, handle: Any, shape: int | Iterable[int], dtype: DTypeLike = np.float32) -> Buffer:
        """The start of a host's ``WGPUBuffer`` on this device, as an array. It is not copied.

        It needs the usage Storage, and CopySrc or CopyDst to be read or written. It is outside the budget,
        and the host must not map or destroy it until the result is closed.

        :param handle: a cffi pointer or an integer.
        :param shape: a length, or a tuple of them.
        :param dtype: that of its values.
        :returns: a buffer whose `close` only releases a reference.
        :raises ValidationError: if it lacks the usage Storage.
        """
        buffer = wrapped_buffer(self, handle, shape, dtype)
        with closed_on_failure(buffer), self._context.lock:
            self._context.enter()
            require_bindable(self._context, buffer._span.block)
        return buffer

    def module(self, wgsl: str, *, trusted: bool = False) -> Module:
        """Compile WGSL, once for each text.

        :param wgsl: the source.
        :param trusted: drops the bounds checks and loop counters, and does not zero workgroup memory. That is
            faster, but an access out of range can then corrupt memory or crash the process.
        :returns: the module.
        :raises ShaderError: with the line and an excerpt.
        """
        if not isinstance(wgsl, str):
            raise InputError(f"WGSL must be a str, not {type(wgsl).__name__}.")
        return cached_module(self, wgsl, trusted, is_shipped=False)

    def kernel(
        self,
        wgsl: str,
        entry_point: str | None = None,
        *,
        constants: Mapping[Any, float] | None = None,
        label: str | None = None,
    ) -> Kernel:
        """``module(wgsl).kernel(entry_point)`` in one step.

        :param wgsl: the source.
        :param entry_point: None takes the only one, or else ``main``.
        :param constants: values for ``override`` declarations, by name or ``@id``.
        :param label: what errors and profiles call it. None is the entry point's name.
        :returns: the kernel.
        :raises ShaderError: if it does not compile, or does not fit the device.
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

        :raises DeviceLostError: if any of it has not run.
        :raises GpuTimeoutError: after `timeout` seconds.
        """
        transfers.finish(self._queue)

    def close(self) -> None:
        """Wait for running work, then release everything that was made on this device."""
        lifetime.close(self._context)
        self._modules.clear()

    def __repr__(self) -> str:
        return f"<Device {self.info}{', closed' if self.closed else ''}>"


def cached_module(device: Device, wgsl: str, trusted: bool, is_shipped: bool) -> Module:
    device._context.require_usable()
    return device._modules.get(
        (wgsl, trusted, is_shipped), lambda: Module(device._queue, wgsl, trusted, is_shipped)
    )


def _repeatable(names: T) -> T | list[Any]:
    """Read an iterator into a list, as a second adapter may be asked too."""
    return list(names) if isinstance(names, Iterator) else names


def _flags(usage: str | Iterable[str], known: Mapping[str, int]) -> int:
    names = usage if isinstance(usage, Iterable) and not isinstance(usage, str) else [usage]
    return sum({known[one_of("usage", name, known)] for name in names})


def adopt(
    kind: type[D], handles: HostHandles, vram_budget: float | None, timeout: float = DEFAULT_TIMEOUT
) -> D:
    """`Device.from_handles`, for handles that are known to come from our copy of the library."""
    device = kind.__new__(kind)
    device._start(handles, vram_budget, timeout)
    return device
