"""Compile the pipelines of one kernel, and choose among them by a dispatch's resources.

One kernel may need several pipelines, or *variants*, for three reasons:

- A small uniform may be *promoted* to immediate data, which travels in the command buffer and so saves a
  write at each call. That applies only if the argument is a small value, and not a Buffer.
- A pipeline's layout says whether each texture and sampler may interpolate, and some formats may not.
- A grid that is too long for the device is *folded*, which needs the prologue in folding.py.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from .._util.sizes import round_up
from ..errors import ShaderError, ValidationError
from ..native import lib
from . import folding
from .parameter import Parameter
from .runtime.pipelines import BindingSlot, Pipeline, compile_pipeline, create_pipeline
from .runtime.queue import Queue
from .runtime.resources import NativeSampler, Resource, TextureView
from .values import UNIFORM_ALIGNMENT
from .wgsl import rewriting, syntax
from .wgsl.layout import Array, Scalar, Struct, Type, walk_types
from .wgsl.reflection import EntryPoint, Variable

# Matches the start of the name of a matrix with two rows, such as "mat3x2<f32>".
_TWO_ROW_MATRIX = re.compile(r"mat.x2")


class ShaderSource:
    """A module's text and its ``WGPUShaderModule``, which is released once this object is dropped.

    ``is_shipped`` marks the package's own shaders. Their uniforms are never promoted, and their workgroup
    memory is not zeroed.
    """

    def __init__(self, text: str, handle: Any, trusted: bool, is_shipped: bool) -> None:
        self.text = text
        self.handle = handle
        self.trusted = trusted
        self.is_shipped = is_shipped


class _Variant(NamedTuple):
    """Identifies one pipeline of a kernel. The numbers are positions among the kernel's parameters."""

    promoted: int | None  # The uniform that has become immediate data, if any.
    unfiltered: frozenset[int] = frozenset()  # The textures and samplers that do not interpolate.
    is_folded: bool = False  # If True, the grid's uniform follows the parameters' resources.


class Variants:
    """Holds the pipelines of one kernel.

    The pipeline that most calls need is compiled at once, so that errors show when the kernel is made. Any
    other is compiled on first use. ``constants`` has the overrides' values by `Constants.pipeline_key`.
    """

    def __init__(
        self,
        queue: Queue,
        source: ShaderSource,
        entry: EntryPoint,
        constants: Mapping[str, float],
        parameters: list[Parameter],
    ) -> None:
        self._queue = queue
        self._source = source
        self._entry = entry
        self._constants = constants
        self._parameters = parameters
        self._has_samplers = any(variable.kind == "sampler" for variable in entry.variables)
        self._promotable_position = None if source.is_shipped else _find_promotable_uniform(queue, entry)

        # Integers cannot be interpolated, so a kernel with such a texture starts with no filtering at all.
        has_integer_textures = any(
            variable.texture and variable.texture.texel in ("i32", "u32") for variable in entry.variables
        )
        unfiltered = frozenset(range(len(parameters))) if has_integer_textures else frozenset()
        usual = _Variant(self._promotable_position, unfiltered)
        try:
            self._usual_pipeline = self._compile(usual)
        except ShaderError:
            if self._promotable_position is None:
                raise
            # The shader may depend on the address space, such as by passing a `ptr<uniform, T>`.
            self._promotable_position = None
            usual = _Variant(None, unfiltered)
            self._usual_pipeline = self._compile(usual)
        self._pipelines = {usual: self._usual_pipeline}

    def get_pipeline(self, resources: list[Resource]) -> Pipeline:
        """Return the pipeline for a dispatch with these resources, and compile it if it is new."""
        promotable = self._promotable_position
        is_small_value = promotable is not None and type(resources[promotable]) is bytes
        promoted = promotable if is_small_value else None
        is_folded = len(resources) > len(self._parameters)  # The extra resource is the grid's uniform.
        if promoted == promotable and not self._has_samplers and not is_folded:
            return self._usual_pipeline

        variant = _Variant(promoted, self._find_unfiltered(resources), is_folded)
        if variant not in self._pipelines:
            try:
                self._pipelines[variant] = self._compile(variant)
            except ShaderError as error:
                if not variant.unfiltered:
                    raise
                raise ValidationError(
                    f'{self._entry.label} samples a texture with filter="linear". Integers cannot be '
                    'filtered, and float32 needs the feature "float32-filterable". Use float16, or '
                    'filter="nearest".'
                ) from error
        return self._pipelines[variant]

    def _find_unfiltered(self, resources: list[Resource]) -> frozenset[int]:
        """Return the positions of the textures and samplers that the layout must mark as not interpolating.

        There are none unless the kernel has a sampler, and a texture whose format cannot be interpolated.
        """
        textures = set()
        samplers = set()
        for position, resource in enumerate(resources):
            if isinstance(resource, TextureView) and not resource.is_filterable:
                textures.add(position)
            elif isinstance(resource, NativeSampler) and not resource.is_filtering:
                samplers.add(position)
        if textures and self._has_samplers:
            return frozenset(textures | samplers)
        return frozenset()

    def _compile(self, variant: _Variant) -> Pipeline:
        """Create a variant's pipeline. If its text needs no edits, the module's compiled form is reused."""
        source = self._source
        entry = self._entry
        context = self._queue.context
        slots, edits = self._plan_variant(variant)
        if edits:
            text = syntax.apply_edits(source.text, edits)
            create = partial(compile_pipeline, context, text, trusted=source.trusted, label=entry.label)
        else:
            create = partial(create_pipeline, context, source.handle, label=entry.label)

        if not context.compiles_unlocked:  # `when_ready` calls `create` under the device's lock.
            return self._queue.when_ready(create, entry.name, self._constants, slots)
        # Only the check of the device holds the lock, so other threads can go on while this one compiles.
        with context.lock:
            context.enter()
        return create(entry.name, self._constants, slots)

    def _plan_variant(self, variant: _Variant) -> tuple[list[BindingSlot], list[syntax.Edit]]:
        """Return a variant's layout, with one slot for each resource, and the edits that its text needs."""
        source = self._source
        entry = self._entry
        slots = [
            parameter.layout_slot(is_filtered=self._has_samplers and position not in variant.unfiltered)
            for position, parameter in enumerate(self._parameters)
        ]
        edits = []

        if entry.workgroup_variables and not (source.trusted or source.is_shipped):
            edits += rewriting.zero_workgroup_memory(source.text, entry)

        # A uniform that Vulkan would get wrong becomes read-only storage.
        is_vulkan = self._queue.context.info.backend == "vulkan"
        for position, variable in enumerate(entry.variables):
            if is_vulkan and position != variant.promoted and _is_miscompiled_on_vulkan(variable):
                edits.append(rewriting.change_address_space(entry.declarations, variable, "storage"))
                read_only_fields = (lib.WGPUBufferBindingType_ReadOnlyStorage,)
                slots[position] = slots[position]._replace(fields=read_only_fields)

        if variant.promoted is not None:
            uniform = entry.variables[variant.promoted]
            assert uniform.type
            edits.append(rewriting.change_address_space(entry.declarations, uniform, "immediate"))
            # The slot of immediate data has no group, and has its size in place of a binding's number.
            immediate_bytes = round_up(uniform.type.size, UNIFORM_ALIGNMENT)
            slots[variant.promoted] = BindingSlot(None, immediate_bytes)

        if variant.is_folded:
            edits += folding.unfolding_edits(source.text, entry)
            binding = folding.grid_uniform_binding(entry)
            slots.append(BindingSlot(0, binding, "buffer", (lib.WGPUBufferBindingType_Uniform,)))
        return slots, edits


def _is_miscompiled_on_vulkan(variable: Variable) -> bool:
    """Return whether the variable is a uniform that has a matrix of two rows within a nested struct.

    The compiler generates invalid SPIR-V for such a uniform, and the device is then lost.
    """
    if variable.kind != "uniform" or not variable.type:
        return False
    for part in walk_types(variable.type):
        if isinstance(part, Struct):
            for member in part.members.values():
                if isinstance(member.type, Struct) and _has_two_row_matrix(member.type):
                    return True
    return False


def _has_two_row_matrix(wgsl_type: Type) -> bool:
    return any(_TWO_ROW_MATRIX.match(part.name) for part in walk_types(wgsl_type))


def _find_promotable_uniform(queue: Queue, entry: EntryPoint) -> int | None:
    """Return the position of the entry point's only uniform if it can become immediate data, or else None.

    Only on Vulkan, where it is called push constants, is immediate data known to have a uniform's layout.
    Push constants cannot hold f16. Nor can each thread index them differently, which rules out arrays.
    """
    context = queue.context
    uniforms = [position for position, variable in enumerate(entry.variables) if variable.kind == "uniform"]
    if len(uniforms) != 1 or context.info.backend != "vulkan" or "immediates" not in context.features:
        return None

    [position] = uniforms
    wgsl_type = entry.variables[position].type
    if not wgsl_type or round_up(wgsl_type.size, UNIFORM_ALIGNMENT) > context.limits["max_immediate_size"]:
        return None
    if any("immediate" in declaration.template for declaration in entry.declarations.values()):
        return None  # The module has immediate data of its own.
    for part in walk_types(wgsl_type):
        if isinstance(part, Array) and part.name.startswith("array"):  # Vectors and matrices are allowed.
            return None
        if isinstance(part, Scalar) and part.size != 4:
            return None
    return position
