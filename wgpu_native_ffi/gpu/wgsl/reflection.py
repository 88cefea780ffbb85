"""Work out what an entry point needs: its bindings, its workgroup size and its workgroup memory."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from ..._util.sizes import round_up
from ...errors import ShaderError
from .constants import Constants
from .layout import Type, TypeResolver
from .syntax import Declaration, Declarations, find_reachable, resolve_alias, split_list

# Matches the name of a texture type that can be bound, such as "texture_cube" or "texture_storage_2d_array".
_TEXTURE_TYPE = re.compile(r"texture_(?P<storage>storage_)?(?P<dimension>1d|2d|2d_array|3d|cube|cube_array)")

# WebGPU rounds each workgroup variable up to a multiple of this many bytes when it applies its limit.
_WORKGROUP_VARIABLE_ALIGNMENT = 16


class TextureType(NamedTuple):
    """The declared type of a texture variable."""

    dimension: str  # WebGPU's name, such as "2d-array".
    texel: str  # "f32", "i32" or "u32" for a sampled texture, or the format of a storage texture.
    access: str  # "read", "write" or "read_write".


class Variable(NamedTuple):
    """A module-level variable for which the caller must give an argument."""

    name: str
    kind: str  # `Binding` lists the kinds.
    group: int | None  # Immediate data has neither a group nor a binding.
    binding: int | None
    type: Type | None = None  # Set for a buffer or immediate data.
    texture: TextureType | None = None  # Set for a texture.

    @property
    def is_writable(self) -> bool:
        return self.kind == "storage" or (self.texture is not None and self.texture.access != "read")


class EntryPoint:
    """One ``@compute`` function of a module, with the module's overrides set.

    ``variables`` lists the variables that it uses and that need an argument, sorted by group and binding,
    with immediate data last. ``workgroup_variables`` has the type of each ``var<workgroup>`` that it uses, by
    name. ``label`` is its name in error messages.
    """

    def __init__(self, declarations: Declarations, name: str, constants: Constants, label: str) -> None:
        self.declarations = declarations
        self.name = name
        self.label = label
        self._constants = constants
        self._types = TypeResolver(declarations, constants)

        reachable = find_reachable(declarations, name)
        used = [item for item in reachable if item.kind == "var" and "private" not in item.template]
        self.workgroup_variables = {
            item.name: self._resolve_type(item) for item in used if "workgroup" in item.template
        }
        self.variables = [self._describe(item) for item in used if item.name not in self.workgroup_variables]
        self.variables.sort(key=lambda variable: (variable.group is None, variable.group, variable.binding))

        sides = constants.evaluate_list(declarations[name].attributes["workgroup_size"])
        x, y, z = [*sides, 1, 1][:3]  # A side that is left out is 1.
        self.workgroup_size = (x, y, z)

    def _resolve_type(self, declaration: Declaration) -> Type:
        """Return a variable's type, or raise `ShaderError` if the type has no layout in memory."""
        try:
            return self._types.resolve(declaration.type)
        except RecursionError:
            raise ShaderError(f"The type of {declaration.name} nests too deeply.") from None
        except LookupError:
            type_name = resolve_alias(self.declarations, declaration.type)[0]
            raise self.unsupported_binding_error(declaration.name, type_name) from None

    def unsupported_binding_error(self, name: str, type_description: str) -> ShaderError:
        """Return the error for a variable whose type this package cannot bind."""
        return ShaderError(
            f"{self.label} uses {name}, a {type_description}, which this layer cannot bind. It binds "
            "buffers, immediates, samplers, and colour textures with channels of 8, 16 or 32 bits and one "
            "sample. For others, use `lib`."
        )

    def _describe(self, declaration: Declaration) -> Variable:
        """Return the `Variable` for the declaration of a buffer, texture, sampler or immediate data."""
        name = declaration.name
        template = declaration.template
        if "immediate" in template:
            return Variable(name, "immediate", None, None, self._resolve_type(declaration))

        group = self._constants.evaluate(declaration.attributes["group"])
        binding = self._constants.evaluate(declaration.attributes["binding"])
        type_tokens = resolve_alias(self.declarations, declaration.type)
        if not template:  # Only samplers and textures are declared without an address space.
            if type_tokens == ["sampler"]:
                return Variable(name, "sampler", group, binding)
            match = _TEXTURE_TYPE.fullmatch(type_tokens[0])
            if match:
                kind = "storage-texture" if match["storage"] else "texture"
                return Variable(name, kind, group, binding, texture=self._texture_type(match, type_tokens))

        if "uniform" in template:
            kind = "uniform"
        elif "read_write" in template:
            kind = "storage"
        else:
            kind = "read-only-storage"
        return Variable(name, kind, group, binding, self._resolve_type(declaration))

    def _texture_type(self, match: re.Match[str], type_tokens: list[str]) -> TextureType:
        """Parse ``texture_2d<f32>`` or ``texture_storage_2d<r32float, write>``, given its name's match."""
        texel_tokens, *other_arguments = split_list(type_tokens[2:-1])
        if not match["storage"]:
            texel_tokens = resolve_alias(self.declarations, texel_tokens)
        access = other_arguments[0][0] if other_arguments else "read"
        return TextureType(match["dimension"].replace("_", "-"), texel_tokens[0], access)

    def check_limits(self, limits: Mapping[str, int]) -> None:
        """Raise `ShaderError` if the workgroup or the immediate data exceeds a device's limits.

        wgpu-native checks neither a size that comes from an override nor the amount of workgroup memory, and
        would run such a kernel wrongly.
        """
        variable_sizes = [wgsl_type.size for wgsl_type in self.workgroup_variables.values()]
        if min([*self.workgroup_size, *variable_sizes]) < 1:
            raise ShaderError(f"{self.label} has a workgroup size or array length that is not positive.")

        x, y, z = self.workgroup_size
        workgroup_bytes = sum(round_up(size, _WORKGROUP_VARIABLE_ALIGNMENT) for size in variable_sizes)
        needs = {
            "max_compute_workgroup_size_x": x,
            "max_compute_workgroup_size_y": y,
            "max_compute_workgroup_size_z": z,
            "max_compute_invocations_per_workgroup": math.prod(self.workgroup_size),
            "max_compute_workgroup_storage_size": workgroup_bytes,
        }
        for variable in self.variables:
            if variable.type and variable.kind == "immediate":
                needs["max_immediate_size"] = variable.type.size

        for limit, need in needs.items():
            if need > limits[limit]:
                raise ShaderError(
                    f"{self.label} needs {need:,}, but the device's {limit} is {limits[limit]:,}."
                )
