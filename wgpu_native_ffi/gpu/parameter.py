"""Check the argument for one binding of a kernel, and turn it into the resource that is bound.

There is one subclass of `Parameter` each for data, textures and samplers. Their error messages call the
argument "it", because `Parameter.resolve` puts its name before them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._util.recent import remember
from .._util.sizes import round_up
from ..errors import InputError, StateError, ValidationError
from ..native import lib
from .buffer import Buffer, as_whole_words
from .dtypes import UNTYPED
from .runtime.pipelines import BindingSlot
from .runtime.queue import Queue
from .runtime.resources import WORD_BYTES, Resource, Span, TextureView
from .runtime.texels import FORMATS
from .runtime.textures import VIEW_DIMENSIONS
from .texture import Sampler, Texture
from .values import Packer, too_few_bytes_error
from .wgsl import agreement
from .wgsl.layout import Struct, Type, is_runtime_sized, unwrap
from .wgsl.reflection import EntryPoint, TextureType, Variable

# These limit the caches that let a repeated call skip its checks.
CACHED_PARAMETERS = 64  # A Buffer remembers this many parameters that have accepted it.
CACHED_BUFFER_LAYOUTS = 64  # A parameter remembers this many pairs of dtype and shape that it has accepted.

CUBE_FACES = 6

_BUFFER_TYPES = {
    "uniform": lib.WGPUBufferBindingType_Uniform,
    "storage": lib.WGPUBufferBindingType_Storage,
    "read-only-storage": lib.WGPUBufferBindingType_ReadOnlyStorage,
}
_UNFILTERED_SAMPLE_TYPES = {
    "f32": lib.WGPUTextureSampleType_UnfilterableFloat,
    "i32": lib.WGPUTextureSampleType_Sint,
    "u32": lib.WGPUTextureSampleType_Uint,
}
_STORAGE_ACCESS = {
    "read": lib.WGPUStorageTextureAccess_ReadOnly,
    "write": lib.WGPUStorageTextureAccess_WriteOnly,
    "read_write": lib.WGPUStorageTextureAccess_ReadWrite,
}
# No texture has these dimensions itself. They are views of a "2d-array" texture, with a layer for each face.
_CUBE_DIMENSIONS = {"cube", "cube-array"}


class Parameter:
    """Checks and converts the arguments for one binding. This is the base class.

    ``fast_packers`` is that of the binding's `Packer`, or empty if the binding takes no small values.
    """

    def __init__(self, queue: Queue, entry: EntryPoint, variable: Variable) -> None:
        self._queue = queue
        self._kernel_label = entry.label
        self.variable = variable
        self.fast_packers: dict[type, Callable[[Any], bytes | None]] = {}

    def layout_slot(self, is_filtered: bool) -> BindingSlot:
        """Return the binding's entry in a pipeline layout.

        ``is_filtered`` says whether a texture or sampler may be used to interpolate.
        """
        raise NotImplementedError

    def _to_resource(self, argument: Any) -> Resource:
        """Check an argument that is not None, and return what to bind for it."""
        raise NotImplementedError

    def resolve(self, argument: object) -> Resource:
        """Check an argument, and return what to bind for it. Any error names the argument and the kernel."""
        try:
            if argument is None:
                raise InputError("it is missing.")
            return self._to_resource(argument)
        except (InputError, ValidationError, StateError) as error:
            is_labelled = isinstance(argument, Buffer | Texture) and argument.label
            detail = f", given {argument!r}" if is_labelled else ""
            raise type(error)(f"{self}{detail}: {error}") from None

    def _new_slot(self, member: str, *fields: int) -> BindingSlot:
        """Return a slot with these fields in that ``member`` of ``WGPUBindGroupLayoutEntry``."""
        return BindingSlot(self.variable.group, self.variable.binding or 0, member, fields)

    def __str__(self) -> str:
        variable = self.variable
        if variable.group == 0:  # Only the arguments of group 0 have a position.
            return f"Argument {variable.binding} ({variable.name}) of {self._kernel_label}"
        return f"Argument {variable.name} of {self._kernel_label}"


class DataParameter(Parameter):
    """A uniform, a storage buffer or immediate data. It takes a Buffer, a span or a small value."""

    def __init__(self, queue: Queue, entry: EntryPoint, variable: Variable, wgsl_type: Type) -> None:
        super().__init__(queue, entry, variable)
        self._type = wgsl_type
        self._space = variable.kind.removeprefix("read-only-")  # "uniform", "storage" or "immediate".
        self._usage_name = self._space.title()
        self._alignment_limit = f"min_{self._space}_buffer_offset_alignment"
        self._size_limit = f"max_{self._space}_buffer_binding_size"
        self._packer = Packer(wgsl_type, self._space)
        self._matching_layouts: dict[object, bool] = {}  # The keys are pairs of dtype and shape.
        if not variable.is_writable:
            self.fast_packers = self._packer.fast_packers

    def layout_slot(self, is_filtered: bool) -> BindingSlot:
        if self._space == "immediate":
            nbytes = round_up(self._type.size, WORD_BYTES)
            return BindingSlot(group=None, number=nbytes)  # An immediate's slot has its size as its number.
        return self._new_slot("buffer", _BUFFER_TYPES[self.variable.kind])

    def _to_resource(self, argument: Any) -> Resource:
        if type(argument) is Span:  # Only the package's own layers pass spans.
            return self._resolve_span(argument)
        if type(argument) is Buffer:
            return self._resolve_buffer(argument)
        if self.variable.is_writable:
            raise InputError(f"it is read_write, so it must be a Buffer, not {type(argument).__name__}.")
        return self._packer.pack(argument)

    def _resolve_buffer(self, buffer: Buffer) -> Span:
        """Check a Buffer against the declared type, and return its span. The Buffer caches the result."""
        if self._space == "immediate":
            raise InputError("it is immediate data, so it must be a small value, not a Buffer.")

        layout = (buffer.dtype, buffer.shape)
        if buffer.dtype is not UNTYPED and layout not in self._matching_layouts:
            mismatch = agreement.find_mismatch(self._type, buffer.dtype, buffer.shape)
            if mismatch:
                raise InputError(
                    f"{mismatch}. Upload the data with dev.upload(data, {self._dtype_advice()}) or, if "
                    "the bytes are meant as they are, pass buffer.reinterpret(bytes)."
                )
            remember(self._matching_layouts, layout, True, CACHED_BUFFER_LAYOUTS)

        span = self._resolve_span(bindable_span(buffer))
        return remember(buffer._bound_spans, self, span, CACHED_PARAMETERS)

    def _dtype_advice(self) -> str:
        """Return the Python expression by which a user gets the right dtype for this binding."""
        if isinstance(unwrap(self._type), Struct) and is_runtime_sized(self._type):
            return f'module.dtype("{self._type.name}", length=n)'
        return f'kernel.bindings["{self.variable.name}"].dtype'

    def _resolve_span(self, span: Span) -> Span:
        """Check a span's alignment, device, usage and size, and return the span to bind."""
        limits = self._queue.context.limits
        alignment = limits[self._alignment_limit]
        if span.offset % alignment:
            raise ValidationError(
                f"a view that is bound must start at a multiple of {alignment} bytes on this device (256 "
                "suits all). Bind the whole buffer and pass the offset as a value."
            )
        self._queue.require(span.block)
        span.block.require_usage(self._usage_name)

        size_limit = self._size_limit
        if span.nbytes > limits[size_limit]:
            raise ValidationError(
                f"{span.nbytes:,} bytes exceed {size_limit}, {limits[size_limit]:,}. Bind a view."
            )
        if not span.nbytes:  # An empty binding aborts the process, so the block's spare word is bound.
            span = span.part(0, WORD_BYTES)
        if span.nbytes < self._type.size:
            raise too_few_bytes_error(span.nbytes, self._type)
        return span


def bindable_span(buffer: Buffer) -> Span:
    """Return the buffer's span as whole words, or raise `ValidationError` if it cannot be bound.

    An empty buffer can be bound, because its block has one spare word. An empty view has no such word.
    """
    span = as_whole_words(buffer)
    if span is None:
        raise ValidationError(
            "a view that is bound must start and end at a multiple of 4 bytes. Bind the whole buffer and "
            "pass the offset as a value."
        )
    if not span.nbytes and buffer.is_view:
        raise ValidationError("an empty view cannot be bound.")
    return span


class TextureParameter(Parameter):
    """A sampled texture or a storage texture. It takes a Texture."""

    def __init__(self, queue: Queue, entry: EntryPoint, variable: Variable, declared: TextureType) -> None:
        super().__init__(queue, entry, variable)
        self._type = declared
        self._is_storage = variable.kind == "storage-texture"
        if self._is_storage and (declared.texel not in FORMATS or declared.access not in _STORAGE_ACCESS):
            raise entry.unsupported_binding_error(
                variable.name, f"storage texture of {declared.texel} for {declared.access} access"
            )

    def layout_slot(self, is_filtered: bool) -> BindingSlot:
        dimension, texel, access = self._type
        view_dimension = VIEW_DIMENSIONS[dimension]
        if self._is_storage:
            format_code = FORMATS[texel].code
            return self._new_slot("storageTexture", _STORAGE_ACCESS[access], format_code, view_dimension)
        if is_filtered and texel == "f32":
            return self._new_slot("texture", lib.WGPUTextureSampleType_Float, view_dimension)
        return self._new_slot("texture", _UNFILTERED_SAMPLE_TYPES[texel], view_dimension)

    def _to_resource(self, argument: Any) -> Resource:
        if not isinstance(argument, Texture):
            raise InputError(f"it must be a Texture, from dev.texture, not {type(argument).__name__}.")
        self._queue.require(argument._block)
        self._check_type(argument)

        format = argument._format
        is_filterable = format.sampled_type == "f32" and (
            format.dtype != np.float32 or "float32-filterable" in self._queue.context.features
        )
        first_level = argument._levels[0].level
        level_count = 1 if self._is_storage else argument.mip_levels  # A storage binding takes one mip level.
        view_dimension = VIEW_DIMENSIONS[self._type.dimension]
        return TextureView(argument._block, view_dimension, first_level, level_count, is_filterable)

    def _check_type(self, texture: Texture) -> None:
        """Raise unless the texture has the dimension and the texels that the shader declares."""
        dimension, texel, _ = self._type
        is_cube = dimension in _CUBE_DIMENSIONS
        needed_dimension = "2d-array" if is_cube else dimension
        if texture.dimension != needed_dimension:
            raise InputError(
                f'it is declared {dimension}, but {texture!r} lacks dimension="{needed_dimension}".'
            )

        actual_texel = texture._format.name if self._is_storage else texture._format.sampled_type
        if actual_texel != texel:
            raise InputError(f"it is declared with texels of {texel}, which {texture!r} does not have.")
        if self._is_storage and not texture._allows_storage:
            raise ValidationError(f"this device has no storage textures of {texel}.")

        if is_cube:
            width, height, layers = texture.size
            has_whole_cubes = layers == CUBE_FACES if dimension == "cube" else layers % CUBE_FACES == 0
            if width != height or not has_whole_cubes:
                raise InputError(f"a cube has 6 square layers, which {texture!r} does not have.")


class SamplerParameter(Parameter):
    """A sampler binding. It takes a Sampler of the same device."""

    def layout_slot(self, is_filtered: bool) -> BindingSlot:
        if is_filtered:
            return self._new_slot("sampler", lib.WGPUSamplerBindingType_Filtering)
        return self._new_slot("sampler", lib.WGPUSamplerBindingType_NonFiltering)

    def _to_resource(self, argument: Any) -> Resource:
        if not isinstance(argument, Sampler):
            raise InputError(f"it must be a Sampler, from dev.sampler, not {type(argument).__name__}.")
        if argument._queue is not self._queue:
            raise InputError("The sampler belongs to another device.")
        return argument._native


def new_parameter(queue: Queue, entry: EntryPoint, variable: Variable) -> Parameter:
    """Return the kind of `Parameter` that suits the variable."""
    if variable.type:
        return DataParameter(queue, entry, variable, variable.type)
    if variable.texture:
        return TextureParameter(queue, entry, variable, variable.texture)
    return SamplerParameter(queue, entry, variable)
