"""The values of the constant and override expressions that size workgroups, arrays and structs."""

from __future__ import annotations

import ast
import operator
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from ...errors import InputError, ShaderError
from .syntax import Declaration, Declarations, join, split, unaliased

# Has the compiler evaluate an expression as an i32, with these overrides.
Evaluator: TypeAlias = Callable[[str, Mapping[str, float]], int]

_OPERATORS: dict[type, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: lambda left, right: left << min(right, 32),
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., int]] = {
    "u32": int,
    "i32": int,
    "min": min,
    "max": max,
    "select": lambda no, yes, condition: yes if condition else no,
}
_INTEGER = re.compile(r"(0[xX][\da-fA-F]+|\d+)[iu]?")
_FLOAT = re.compile(r"-?(?!0[xX])[\d.]+(?:[eE][+-]?\d+)?[fh]?")
_TOO_HARD = (ArithmeticError, LookupError, MemoryError, RecursionError, SyntaxError, TypeError, ValueError)


class Constants:
    """Arithmetic on integers from 0 to 2^31 - 1, where WGSL and Python agree, is done here.

    Anything else goes to the compiler, which costs a pipeline and a round trip to the GPU.
    """

    def __init__(
        self, declarations: Declarations, evaluator: Evaluator, overrides: Mapping[str, float] | None = None
    ) -> None:
        self._declarations, self._evaluator, self._overrides = declarations, evaluator, overrides or {}
        self._known: dict[str, int] = {}

    def integer(self, tokens: list[str]) -> int:
        """The value of an expression, which a comma may follow."""
        tokens = tokens[:-1] if tokens[-1] == "," else tokens
        with suppress(*_TOO_HARD):
            return self._value(tokens)
        return self._evaluator(join(tokens), self._overrides)

    def checked_overrides(self, given: Mapping[Any, float]) -> dict[str, float]:
        """A caller's values, which may be keyed by ``@id``, by name."""
        if not isinstance(given, Mapping):
            raise InputError(f"constants must map names to numbers, not {given!r}.")
        checked: dict[str, float] = {}
        for key, value in given.items():
            declared = self._override(key)
            number = value.item() if isinstance(value, np.generic) else value
            if not isinstance(number, int | float) or not abs(number) <= sys.float_info.max:
                raise InputError(f"The constant {declared.name} must be a finite number, not {value!r}.")
            if declared.name in checked:
                raise InputError(f"The constant {declared.name} is given both by name and by @id.")
            if number % 1 and self._is_integer(declared):  # The library would drop the fraction.
                raise InputError(f"The constant {declared.name} is an integer, so it cannot be {value}.")
            checked[declared.name] = float(number)
        return checked

    def pipeline_key(self, name: str) -> str:
        """The library knows an override that has an ``@id`` only by that number."""
        number = self._declarations[name].attributes.get("id")
        return str(self.integer(number)) if number else name

    def _override(self, key: object) -> Declaration:
        declared = self._declarations.get(key) if isinstance(key, str) else None
        if declared and declared.kind == "override":
            return declared
        overrides = [each for each in self._declarations.values() if each.kind == "override"]
        for each in overrides:
            if "id" in each.attributes and self.pipeline_key(each.name) == str(key):
                return each
        known = ", ".join(each.name for each in overrides)
        raise ShaderError(f"There is no override {key!r}. The module has: {known or 'none'}.")

    def _is_integer(self, declared: Declaration) -> bool:
        if declared.type:
            return unaliased(self._declarations, declared.type)[0] in ("i32", "u32")
        with suppress(*_TOO_HARD):
            return type(self._value(declared.value)) is int
        literal = "".join(declared.value)
        if _FLOAT.fullmatch(literal):
            return bool(_INTEGER.fullmatch(literal.lstrip("-")))
        return bool(self._evaluator(f"{declared.name} / 2 == 0", {declared.name: 1}))

    def _value(self, tokens: list[str]) -> int:
        """Respelled, these expressions are Python's. Name ``i`` of the tokens becomes ``_i``."""
        words = [
            str(int(literal[1], 0))
            if (literal := _INTEGER.fullmatch(token))
            else f"_{i}"
            if token[0].isidentifier()
            else token
            for i, token in enumerate(tokens)
        ]
        return self._evaluate(ast.parse(join(words), mode="eval").body, tokens)

    def _evaluate(self, node: ast.expr, tokens: list[str]) -> int:
        value = None
        match node:
            case ast.Constant(int(literal)):
                value = literal
            case ast.Name(name):
                value = self._named(tokens[int(name[1:])])
            case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]):
                value = _OPERATORS[type(kind)](self._evaluate(left, tokens), self._evaluate(right, tokens))
            case ast.Call(ast.Name(name), arguments) if tokens[int(name[1:])] not in self._declarations:
                function = _FUNCTIONS[tokens[int(name[1:])]]
                value = function(*[self._evaluate(each, tokens) for each in arguments])
        if value is None or not 0 <= value < 2**31:
            raise ValueError
        return value

    def _named(self, name: str) -> int:
        if name in ("true", "false"):
            return name == "true"
        if name not in self._known:
            declared = self._declarations[name]
            if declared.type:
                kind = {"u32": int, "i32": int, "bool": bool}[unaliased(self._declarations, declared.type)[0]]
            else:
                kind = type(self._value(declared.value))
            given = self._overrides.get(name)
            self._known[name] = kind(self._value(declared.value) if given is None else given)
        return self._known[name]

    def integers(self, tokens: list[str]) -> list[int]:
        """The values of a list of expressions."""
        return [self.integer(each) for each in split(tokens)]
