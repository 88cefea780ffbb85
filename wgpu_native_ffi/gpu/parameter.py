"""One binding of a kernel: which arguments it accepts, and what it binds for them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._util.recent import remember
from .._util.sizes import round_up
from ..errors import InputError, StateError, ValidationError
from ..native import lib
from .buffer import Buffer, words_of
from .dtypes import UNTYPED
from .runtime.pipelines import Slot
from .runtime.queue import Queue
from .runtime.resources import Resource, Span, TextureView
from .runtime.texels import FORMATS
from .runtime.textures import VIEW_DIMENSIONS
from .texture import Sampler, Texture
from .values import Packer, too_few_bytes
from .wgsl import agreement
from .wgsl.layout import Struct, Type, is_runtime_sized, unwrapped
from .wgsl.reflection import EntryPoint, TextureType, Variable

MAX_REMEMBERED = 64  # Of the parameters that have accepted a Buffer, and of the layouts that one has accepted

_BUFFER_TYPES = {
    "uniform": lib.WGPUBufferBindingType_Uniform,
    "storage": lib.WGPUBufferBindingType_Storage,
    "read-only-storage": lib.WGPUBufferBindingType_ReadOnlyStorage,
}
_SAMPLE_TYPES = {
    "f32": lib.WGPUTextureSampleType_UnfilterableFloat,
    "i32": lib.WGPUTextureSampleType_Sint,
    "u32": lib.WGPUTextureSampleType_Uint,
}
_ACCESS = {
    "read": lib.WGPUStorageTextureAccess_ReadOnly,
    "write": lib.WGPUStorageTextureAccess_WriteOnly,
    "read_write": lib.WGPUStorageTextureAccess_ReadWrite,
}
# The dimension that a texture needs, for the declared ones that are views of another
_VIEWED = {"cube": "2d-array", "cube-array": "2d-array"}


class Parameter:
    """Checks a binding's arguments. ``quick`` has `Packer`'s fast paths, if it takes small values."""

    def __init__(self, queue: Queue, entry: EntryPoint, variable: Variable) -> None:
        self._queue, self._kernel, self.variable = queue, entry.label, variable
        self.quick: dict[type, Callable[[Any], bytes | None]] = {}

    def slot(self, is_filtered: bool) -> Slot:
        """``is_filtered`` says whether a texture or sampler may be used to interpolate."""
        raise NotImplementedError

    def _resolve(self, argument: Any) -> Resource:
        raise NotImplementedError

    def resolve(self, argument: object) -> Resource:
        try:
            if argument is None:
                raise InputError("it is missing.")
            return self._resolve(argument)
        except (InputError, ValidationError, StateError) as error:
            is_labelled = isinstance(argument, Buffer | Texture) and argument.label
            given = f", given {argument!r}" if is_labelled else ""
            raise type(error)(f"{self}{given}: {error}") from None

    def _slot(self, member: str, *fields: int) -> Slot:
        return Slot(self.variable.group, self.variable.number or 0, member, fields)

    def __str__(self) -> str:
        name, _, group, number, *_ = self.variable
        return f"Argument {f'{number} ({name})' if group == 0 else name} of {self._kernel}"


class DataParameter(Parameter):
    """A buffer or immediate data."""

    def __init__(self, queue: Queue, entry: EntryPoint, variable: Variable, kind: Type) -> None:
        super().__init__(queue, entry, variable)
        self._type, self._space = kind, variable.kind.removeprefix("read-only-")
        self._packer = Packer(kind, self._space)
        self._matching_layouts: dict[object, bool] = {}  # By dtype and shape
        self.quick = {} if variable.is_writable else self._packer.quick

    def slot(self, is_filtered: bool) -> Slot:
        if self._space == "immediate":
            return Slot(None, round_up(self._type.size, 4))
        return self._slot("buffer", _BUFFER_TYPES[self.variable.kind])

    def _resolve(self, argument: Any) -> Resource:
        if type(argument) is Span:
            return self._checked(argument)
        if type(argument) is Buffer:
            return self._buffer(argument)
        if self.variable.is_writable:
            raise InputError(f"it is read_write, so it must be a Buffer, not {type(argument).__name__}.")
        return self._packer.pack(argument)

    def _buffer(self, buffer: Buffer) -> Span:
        if self._space == "immediate":
            raise InputError("it is immediate data, so it must be a small value, not a Buffer.")
        layout = buffer.dtype, buffer.shape
        if buffer.dtype is not UNTYPED and layout not in self._matching_layouts:
            if difference := agreement.difference(self._type, *layout):
                raise InputError(
                    f"{difference}. Upload the data with dev.upload(data, {self._advised_dtype()}) or, if "
                    "the bytes are meant as they are, pass buffer.reinterpret(bytes)."
                )
            remember(self._matching_layouts, layout, True, MAX_REMEMBERED)
        return remember(buffer._bound, self, self._checked(bindable_span(buffer)), MAX_REMEMBERED)

    def _advised_dtype(self) -> str:
        if isinstance(unwrapped(self._type), Struct) and is_runtime_sized(self._type):
            return f'module.dtype("{self._type.name}", length=n)'
        return f'kernel.bindings["{self.variable.name}"].dtype'

    def _checked(self, span: Span) -> Span:
        limits, space = self._queue.context.limits, self._space
        if span.offset % (alignment := limits[f"min_{space}_buffer_offset_alignment"]):
            raise ValidationError(
                f"a view that is bound must start at a multiple of {alignment} bytes on this device (256 "
                "suits all). Bind the whole buffer and pass the offset as a value."
            )
        self._queue.require(span.block)
        span.block.require_usage(space.title())
        if span.nbytes > limits[limit := f"max_{space}_buffer_binding_size"]:
            raise ValidationError(f"{span.nbytes:,} bytes exceed {limit}, {limits[limit]:,}. Bind a view.")
        span = span if span.nbytes else span.part(0, 4)  # An empty binding aborts the process.
        if span.nbytes < self._type.size:
            raise too_few_bytes(span.nbytes, self._type)
        return span


def bindable_span(buffer: Buffer) -> Span:
    """An empty buffer has one spare word to stand in for it, but an empty view has none."""
    span = words_of(buffer)
    if span is None:
        raise ValidationError(
            "a view that is bound must start and end at a multiple of 4 bytes. Bind the whole buffer and "
            "pass the offset as a value."
        )
    if not span.nbytes and buffer.is_view:
        raise ValidationError("an empty view cannot be bound.")
    return span


class TextureParameter(Parameter):
    def __init__(self, queue: Queue, entry: EntryPoint, variable: Variable, kind: TextureType) -> None:
        super().__init__(queue, entry, variable)
        self._type, self._is_storage = kind, variable.kind == "storage-texture"
        if self._is_storage and (kind.texel not in FORMATS or kind.access not in _ACCESS):
            raise entry.cannot_bind(
                variable.name, f"storage texture of {kind.texel} for {kind.access} access"
            )

    def slot(self, is_filtered: bool) -> Slot:
        dimension, texel, access = self._type
        if self._is_storage:
            return self._slot(
                "storageTexture", _ACCESS[access], FORMATS[texel].code, VIEW_DIMENSIONS[dimension]
            )
        sample_type = (
            lib.WGPUTextureSampleType_Float if is_filtered and texel == "f32" else _SAMPLE_TYPES[texel]
        )
        return self._slot("texture", sample_type, VIEW_DIMENSIONS[dimension])

    def _resolve(self, argument: Any) -> Resource:
        if not isinstance(argument, Texture):
            raise InputError(f"it must be a Texture, from dev.texture, not {type(argument).__name__}.")
        self._queue.require(argument._block)
        (dimension, texel, _), format = self._type, argument._format
        if argument.dimension != (needed := _VIEWED.get(dimension, dimension)):
            raise InputError(f'it is declared {dimension}, but {argument!r} lacks dimension="{needed}".')
        if (format.name if self._is_storage else format.sampled) != texel:
            raise InputError(f"it is declared with texels of {texel}, which {argument!r} does not have.")
        if self._is_storage and not argument._is_storage:
            raise ValidationError(f"this device has no storage textures of {texel}.")
        if dimension in _VIEWED:
            width, height, layers = argument.size
            if width != height or layers % 6 or (dimension == "cube" and layers != 6):
                raise InputError(f"a cube has 6 square layers, which {argument!r} does not have.")
        is_filterable = format.sampled == "f32" and (
            format.dtype != np.float32 or "float32-filterable" in self._queue.context.features
        )
        levels = 1 if self._is_storage else argument.mip_levels
        view = argument._block, VIEW_DIMENSIONS[dimension], argument._levels[0].level, levels, is_filterable
        return TextureView(*view)


class SamplerParameter(Parameter):
    def slot(self, is_filtered: bool) -> Slot:
        kinds = lib.WGPUSamplerBindingType_NonFiltering, lib.WGPUSamplerBindingType_Filtering
        return self._slot("sampler", kinds[is_filtered])

    def _resolve(self, argument: Any) -> Resource:
        if not isinstance(argument, Sampler):
            raise InputError(f"it must be a Sampler, from dev.sampler, not {type(argument).__name__}.")
        if argument._queue is not self._queue:
            raise InputError("The sampler belongs to another device.")
        return argument._native


def parameter_for(queue: Queue, entry: EntryPoint, variable: Variable) -> Parameter:
    if variable.type:
        return DataParameter(queue, entry, variable, variable.type)
    if variable.texture:
        return TextureParameter(queue, entry, variable, variable.texture)
    return SamplerParameter(queue, entry, variable)
