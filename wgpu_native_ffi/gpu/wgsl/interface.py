"""An entry point as its caller sees it: buffers, overridable constants, and whether it fits a device."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping

import numpy as np

from ...errors import InputError, ShaderError
from ...sizes import round_up
from .syntax import Declarations, reachable, split
from .values import Values


def checked_constants(declarations: Declarations, constants: Mapping[str, float]) -> dict[str, float]:
    if not isinstance(constants, Mapping):
        raise InputError(f"constants must map names to numbers, not {constants!r}.")
    checked: dict[str, float] = {}
    for name, value in constants.items():
        declared = declarations.get(name)
        if declared is None or declared.kind != "override":
            known = ", ".join(each.name for each in declarations.values() if each.kind == "override")
            raise ShaderError(f"There is no override {name!r}. The module has: {known or 'none'}.")
        number = value.item() if isinstance(value, np.generic) else value
        if not isinstance(number, int | float) or not abs(number) <= sys.float_info.max:
            raise InputError(f"The constant {name} must be a finite number, not {value!r}.")
        checked[name] = float(value)
    return checked


class EntryPoint:
    def __init__(self, declarations: Declarations, name: str, constants: dict[str, float]) -> None:
        self._declarations, self._name, self._constants = declarations, name, constants
        self._values = Values(declarations, constants)
        self._variables = [each for each in reachable(declarations, name) if each.kind == "var"]

    def constants_by_key(self) -> dict[str, float]:
        """The library knows a constant that has an ``@id`` only by that number."""
        keyed = {}
        for name, value in self._constants.items():
            if not value.is_integer() and self._values.is_integer(
                name
            ):  # The library would drop the fraction.
                raise InputError(f"The constant {name} is an integer, so it cannot be {value}.")
            number = self._declarations[name].attributes.get("id")
            keyed[str(self._number(number)) if number else name] = value
        return keyed

    def buffers(self) -> list[tuple[int, str, str, bool, bool]]:
        """Each binding that it uses, in order: number, name, address space, is it writable, is it 64-bit."""
        found = []
        for each in self._variables:
            if each.template[:1] in (["private"], ["workgroup"]):
                continue
            is_buffer = each.template[:1] in (["storage"], ["uniform"]) and each.type[0] != "binding_array"
            if not is_buffer or self._number(each.attributes["group"]):
                raise ShaderError(
                    f"{self._name} uses {each.name}, but only buffers of @group(0) can be bound."
                )
            number = self._number(each.attributes["binding"])
            wide = any(
                {"f64", "i64", "u64"} & {*part.tokens} for part in reachable(self._declarations, each.name)
            )
            found.append((number, each.name, each.template[0], "read_write" in each.template, wide))
        return sorted(found)

    def _number(self, tokens: list[str]) -> int:
        return self._values.integer(split(tokens)[0])

    def check_workgroup(self, limits: Mapping[str, int]) -> None:
        """The library checks neither a size that comes from an override nor the storage, and runs wrongly."""
        attribute = self._declarations[self._name].attributes["workgroup_size"]
        sizes = [self._values.integer(each) for each in split(attribute)]
        shared = [self._values.size(each.type) for each in self._variables if "workgroup" in each.template]
        if min(sizes + shared) < 1:
            raise ShaderError(f"{self._name} has a workgroup size or array length that is not positive.")
        needs = {f"max_compute_workgroup_size_{axis}": size for axis, size in zip("xyz", sizes, strict=False)}
        needs["max_compute_invocations_per_workgroup"] = math.prod(sizes)
        needs["max_compute_workgroup_storage_size"] = sum(round_up(size, 16) for size in shared)
        for limit, need in needs.items():
            if need > limits[limit]:
                raise ShaderError(
                    f"{self._name} needs {need:,}, but the device's {limit} is {limits[limit]:,}."
                )
