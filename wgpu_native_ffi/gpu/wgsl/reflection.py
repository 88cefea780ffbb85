"""An entry point as its caller sees it: its bindings and workgroup, and whether it fits a device."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from ..._util.sizes import round_up
from ...errors import ShaderError
from .constants import Constants
from .layout import Type, Types
from .syntax import Declaration, Declarations, reachable, split, unaliased

_TEXTURE = re.compile(r"texture_(storage_)?(1d|2d|2d_array|3d|cube|cube_array)")


class TextureType(NamedTuple):
    """``texel`` is a sampled texture's f32, i32 or u32, or a storage texture's format."""

    dimension: str
    texel: str
    access: str


class Variable(NamedTuple):
    """What the caller must bind. An immediate has no group or number. `Binding` lists the kinds."""

    name: str
    kind: str
    group: int | None
    number: int | None
    type: Type | None = None
    texture: TextureType | None = None

    @property
    def is_writable(self) -> bool:
        return self.kind == "storage" or (self.texture is not None and self.texture.access != "read")


class EntryPoint:
    """``variables`` are those that it uses, by group and number. ``shared`` is its workgroup memory.

    ``label`` is what errors call it.
    """

    def __init__(self, declarations: Declarations, name: str, constants: Constants, label: str) -> None:
        self.declarations, self.name, self.label = declarations, name, label
        self._constants, self._types = constants, Types(declarations, constants)
        reached = reachable(declarations, name)
        used = [each for each in reached if each.kind == "var" and "private" not in each.template]
        self.shared = {each.name: self._type(each) for each in used if "workgroup" in each.template}
        bound = [self._variable(each) for each in used if each.name not in self.shared]
        self.variables = sorted(bound, key=lambda each: (each.group is None, each.group, each.number))
        x, y, z, *_ = *constants.integers(declarations[name].attributes["workgroup_size"]), 1, 1
        self.workgroup_size = x, y, z

    def _type(self, declared: Declaration) -> Type:
        try:
            return self._types.of(declared.type)
        except RecursionError:
            raise ShaderError(f"The type of {declared.name} nests too deeply.") from None
        except LookupError:
            raise self.cannot_bind(declared.name, unaliased(self.declarations, declared.type)[0]) from None

    def cannot_bind(self, name: str, what: str) -> ShaderError:
        return ShaderError(
            f"{self.label} uses {name}, a {what}, which this layer cannot bind. It binds buffers, "
            "immediates, samplers, and colour textures of whole channels and one sample. For others, "
            "use `lib`."
        )

    def _variable(self, declared: Declaration) -> Variable:
        name, template = declared.name, declared.template
        if "immediate" in template:
            return Variable(name, "immediate", None, None, self._type(declared))
        group, number = (self._constants.integer(declared.attributes[key]) for key in ("group", "binding"))
        tokens = unaliased(self.declarations, declared.type)
        if not template and tokens == ["sampler"]:
            return Variable(name, "sampler", group, number)
        if not template and (texture := _TEXTURE.fullmatch(tokens[0])):
            texel, *access = split(tokens[2:-1])
            texel = texel if texture[1] else unaliased(self.declarations, texel)
            found = TextureType(texture[2].replace("_", "-"), texel[0], access[0][0] if access else "read")
            return Variable(name, "storage-texture" if texture[1] else "texture", group, number, None, found)
        kind = "uniform" if "uniform" in template else "storage" if "read_write" in template else ""
        return Variable(name, kind or "read-only-storage", group, number, self._type(declared))

    def check_limits(self, limits: Mapping[str, int]) -> None:
        """The library checks neither a size that comes from an override nor the storage, and runs wrongly."""
        sizes = [each.size for each in self.shared.values()]
        if min([*self.workgroup_size, *sizes]) < 1:
            raise ShaderError(f"{self.label} has a workgroup size or array length that is not positive.")
        axes = zip("xyz", self.workgroup_size, strict=True)
        needs = {f"max_compute_workgroup_size_{axis}": size for axis, size in axes}
        needs["max_compute_invocations_per_workgroup"] = math.prod(self.workgroup_size)
        needs["max_compute_workgroup_storage_size"] = sum(round_up(size, 16) for size in sizes)
        for each in self.variables:
            if each.type and each.kind == "immediate":
                needs["max_immediate_size"] = each.type.size
        for limit, need in needs.items():
            if need > limits[limit]:
                raise ShaderError(
                    f"{self.label} needs {need:,}, but the device's {limit} is {limits[limit]:,}."
                )
