"""The pipelines of one kernel. Which of them a dispatch needs depends on its resources."""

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
from .runtime.pipelines import Pipeline, Slot, compile_pipeline, create_pipeline
from .runtime.queue import Queue
from .runtime.resources import NativeSampler, Resource, TextureView
from .wgsl import rewriting, syntax
from .wgsl.layout import Array, Scalar, Struct, parts
from .wgsl.reflection import EntryPoint, Variable


class Source:
    """A module's text and its ``WGPUShaderModule``. A shipped one is never rewritten."""

    def __init__(self, text: str, handle: Any, trusted: bool, is_shipped: bool) -> None:
        self.text, self.handle, self.trusted, self.is_shipped = text, handle, trusted, is_shipped


class _Variant(NamedTuple):
    """Positions among the parameters."""

    promoted: int | None  # A uniform that has become immediate data
    unfiltered: frozenset[int] = frozenset()  # The textures and samplers that do not interpolate
    is_folded: bool = False  # If so, a last resource follows those of the parameters. See folding.py.


class Variants:
    """The pipeline that most calls need is compiled at once, so that errors show; any other on first use."""

    def __init__(
        self,
        queue: Queue,
        source: Source,
        entry: EntryPoint,
        constants: Mapping[str, float],
        parameters: list[Parameter],
    ) -> None:
        self._queue, self._source, self._entry = queue, source, entry
        self._constants, self._parameters = constants, parameters
        self._has_samplers = any(each.kind == "sampler" for each in entry.variables)
        self._promotable = None if source.is_shipped else _promotable(queue, entry)
        has_integers = any(each.texture and each.texture.texel in ("i32", "u32") for each in entry.variables)
        usual = _Variant(self._promotable, frozenset(range(len(parameters) * has_integers)))
        try:
            self._usual = self._compile(usual)
        except ShaderError:
            if self._promotable is None:
                raise
            self._promotable, usual = None, usual._replace(promoted=None)  # Such as for a `ptr<uniform, T>`
            self._usual = self._compile(usual)
        self._pipelines = {usual: self._usual}

    def pipeline(self, resources: list[Resource]) -> Pipeline:
        is_promoted = self._promotable is not None and type(resources[self._promotable]) is bytes
        is_folded = len(resources) > len(self._parameters)
        if not (self._has_samplers or is_folded) and (is_promoted or self._promotable is None):
            return self._usual
        variant = _Variant(self._promotable if is_promoted else None, self._unfiltered(resources), is_folded)
        if variant not in self._pipelines:
            try:
                self._pipelines[variant] = self._compile(variant)
            except ShaderError as error:
                if not variant.unfiltered:
                    raise
                raise ValidationError(
                    f'{self._entry.label} samples a texture with filter="linear". Integers cannot be, and '
                    'float32 needs the feature "float32-filterable". Use float16, or filter="nearest".'
                ) from error
        return self._pipelines[variant]

    def _unfiltered(self, resources: list[Resource]) -> frozenset[int]:
        """A layout says whether each texture and sampler may interpolate, and some formats may not."""
        textures = {
            i for i, each in enumerate(resources) if isinstance(each, TextureView) and not each.is_filterable
        }
        if not (textures and self._has_samplers):
            return frozenset()
        samplers = {
            i for i, each in enumerate(resources) if isinstance(each, NativeSampler) and not each.is_filtering
        }
        return frozenset(textures | samplers)

    def _compile(self, variant: _Variant) -> Pipeline:
        source, entry, context = self._source, self._entry, self._queue.context
        slots = [
            each.slot(self._has_samplers and i not in variant.unfiltered)
            for i, each in enumerate(self._parameters)
        ]
        is_zeroed = entry.shared and not (source.trusted or source.is_shipped)
        edits = rewriting.zeroing(source.text, entry) if is_zeroed else []
        for i, variable in enumerate(entry.variables):
            if i != variant.promoted and context.info.backend == "vulkan" and _is_miscompiled(variable):
                edits.append(rewriting.redeclared(entry.declarations, variable, "storage"))
                slots[i] = slots[i]._replace(fields=Slot.storage(0, is_writable=False).fields)
        if variant.promoted is not None:
            uniform = entry.variables[variant.promoted]
            assert uniform.type
            edits.append(rewriting.redeclared(entry.declarations, uniform, "immediate"))
            slots[variant.promoted] = Slot(None, round_up(uniform.type.size, 16))
        if variant.is_folded:
            edits += folding.unfolding(source.text, entry)
            slots.append(
                Slot(0, folding.spare_binding(entry), "buffer", (lib.WGPUBufferBindingType_Uniform,))
            )
        make = partial(create_pipeline, context, source.handle)
        if edits:
            make = partial(
                compile_pipeline, context, syntax.splice(source.text, edits), trusted=source.trusted
            )
        make = partial(make, label=entry.label)
        if not context.compiles_unlocked:
            return self._queue.when_ready(make, entry.name, self._constants, slots)
        with context.lock:
            context.enter()
        return make(entry.name, self._constants, slots)


def _is_miscompiled(variable: Variable) -> bool:
    """In a uniform, a matrix of two rows within a nested struct gives invalid SPIR-V and loses the device."""
    if variable.kind != "uniform" or not variable.type:
        return False
    structs = (part for part in parts(variable.type) if isinstance(part, Struct))
    nested = (
        member.type for each in structs for member in each.members.values() if isinstance(member.type, Struct)
    )
    return any(re.match(r"mat.x2", part.name) for each in nested for part in parts(each))


def _promotable(queue: Queue, entry: EntryPoint) -> int | None:
    """The entry point's only uniform, if it can travel in the command buffer. That saves a write a call.

    Only Vulkan's push constants are known to have a uniform's layout. They cannot hold f16, nor be indexed
    differently by each thread.
    """
    context = queue.context
    uniforms = [i for i, each in enumerate(entry.variables) if each.kind == "uniform"]
    if len(uniforms) != 1 or context.info.backend != "vulkan" or "immediates" not in context.features:
        return None
    kind = entry.variables[uniforms[0]].type
    if not kind or round_up(kind.size, 16) > context.limits["max_immediate_size"]:
        return None
    if any("immediate" in each.template for each in entry.declarations.values()):
        return None
    for part in parts(kind):
        if (isinstance(part, Array) and part.name.startswith("array")) or (
            isinstance(part, Scalar) and part.size != 4
        ):
            return None
    return uniforms[0]
