"""The values of constant expressions, and the sizes of types.

This covers what people write in sizes. Anything else is a `ShaderError`.
"""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ...errors import ShaderError
from ...sizes import round_up
from .syntax import Declarations, closing, split, take_attributes


def _divide(left: Any, right: Any) -> Any:
    return int(left / right) if isinstance(left, int) and isinstance(right, int) else left / right


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    ast.Mod: lambda left, right: left - right * int(left / right),
    ast.LShift: lambda left, right: left << min(right, 64),
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
    ast.And: all,
    ast.Or: any,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "u32": int,
    "i32": int,
    "f32": float,
    "bool": bool,
    "abs": abs,
    "min": min,
    "max": max,
    "clamp": lambda value, low, high: min(max(value, low), high),
    "select": lambda no, yes, condition: yes if condition else no,
    "ceil": lambda value: float(math.ceil(value)),
    "floor": lambda value: float(math.floor(value)),
    "sqrt": math.sqrt,
    "log2": math.log2,
    "pow": math.pow,
    "round": lambda value: float(round(value)),
    "trunc": lambda value: float(int(value)),
    "exp2": math.exp2,
    "countOneBits": int.bit_count,
    "firstLeadingBit": lambda value: value.bit_length() - 1,
    "countLeadingZeros": lambda value: 32 - value.bit_length(),
}
_FAILURES = (ArithmeticError, LookupError, RecursionError, SyntaxError, TypeError, ValueError)
_WORDS = {"&&": " and ", "||": " or ", "!": " not "}
_SCALAR_BYTES = {"f16": 2, "h": 2, "f64": 8, "i64": 8, "u64": 8}  # All others have 4.


class Values:
    def __init__(self, declarations: Declarations, overrides: Mapping[str, float]) -> None:
        self._declarations, self._overrides = declarations, overrides
        self._known: dict[str, Any] = {}
        self._names: dict[str, str] = {}  # What each is called in Python

    def integer(self, tokens: list[str]) -> int:
        with _refusing(tokens):
            return int(self._value(tokens))

    def size(self, tokens: list[str]) -> int:
        """Of a type, in bytes."""
        with _refusing(tokens):
            return self._layout(tokens)[0]

    def is_integer(self, name: str) -> bool:
        """Is this constant known to be of an integer type?"""
        try:
            return type(self._named(name)) is int
        except _FAILURES:
            return False

    def _value(self, tokens: list[str]) -> Any:
        """WGSL's expressions are Python's once literals are respelled, and names kept from its keywords."""
        words = [
            self._names.setdefault(each, f"_{len(self._names)}") if _is_name(each) else _number(each)
            for each in _plain(tokens)
        ]
        text = re.sub(r"&&|\|\||!(?!=)", lambda match: _WORDS[match[0]], "".join(words))
        return self._evaluate(ast.parse(text.strip(), mode="eval").body)

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._named(self._spelling(name))
            case ast.Attribute(vector, name):
                parts = [self._evaluate(vector)["xyzwrgba".index(each) % 4] for each in self._spelling(name)]
                return tuple(parts) if len(parts) > 1 else parts[0]
            case ast.Subscript(array, index):
                return self._evaluate(array)[self._evaluate(index)]
            case ast.UnaryOp(kind, operand):
                return _by_component(_OPERATORS[type(kind)], self._evaluate(operand))
            case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]):
                return _by_component(_OPERATORS[type(kind)], self._evaluate(left), self._evaluate(right))
            case ast.BoolOp(kind, operands):
                return _OPERATORS[type(kind)](map(self._evaluate, operands))
            case ast.Call(ast.Name(name), arguments):
                return _call(self._spelling(name), [self._evaluate(each) for each in arguments])
        raise ValueError(ast.dump(node))

    def _spelling(self, name: str) -> str:
        return list(self._names)[int(name[1:])]

    def _named(self, name: str) -> Any:
        if name not in self._known:
            declared = self._declarations[name]
            kind = declared.type[0] if declared.type else ""
            value = self._overrides.get(name)
            if value is None:
                value = self._value(declared.value)
            elif not kind:
                value = type(self._value(declared.value))(value)
            self._known[name] = _FUNCTIONS[kind](value) if kind in ("u32", "i32", "f32", "bool") else value
        return self._known[name]

    def _layout(self, tokens: list[str]) -> tuple[int, int]:
        """A type's size and alignment in bytes."""
        name, inner = tokens[0], split(tokens[2:-1])
        if declared := self._declarations.get(name):
            return self._layout(declared.value) if declared.kind == "alias" else self._struct(declared.tokens)
        if name == "atomic":
            return self._layout(inner[0])
        if name == "array":
            size, alignment = self._layout(inner[0])
            # Only the first comma counts: the length may hold anything.
            length = tokens[3 + len(inner[0]) : -1]
            return round_up(size, alignment) * self.integer(
                length[:-1] if length[-1] == "," else length
            ), alignment
        if shape := re.fullmatch(r"(?:vec|mat(\d)x)(\d)(\w?)", name):
            scalar = self._layout(inner[0])[0] if inner else _SCALAR_BYTES.get(shape[3], 4)
            alignment = scalar * (2 if shape[2] == "2" else 4)
            return (int(shape[1]) * alignment if shape[1] else scalar * int(shape[2])), alignment
        return _SCALAR_BYTES.get(name, 4), _SCALAR_BYTES.get(name, 4)

    def _struct(self, tokens: list[str]) -> tuple[int, int]:
        end, widest = 0, 1
        for member in split(tokens[1 : closing(tokens, 0)]):
            attributes, rest = take_attributes(member)
            size, alignment = self._layout(rest[2:])
            alignment = self.integer(attributes["align"]) if "align" in attributes else alignment
            size = self.integer(attributes["size"]) if "size" in attributes else size
            end, widest = round_up(end, alignment) + size, max(widest, alignment)
        return round_up(end, widest), widest


@contextmanager
def _refusing(tokens: list[str]) -> Iterator[None]:
    try:
        yield
    except _FAILURES:
        raise ShaderError(
            f"`{''.join(tokens)}` cannot be evaluated here, so it cannot be checked against the device. Give "
            "the overrides in it a value, and keep to arithmetic and common functions."
        ) from None


def _plain(tokens: list[str]) -> Iterator[str]:
    """Without template lists: ``vec2<u32>(...)`` becomes ``vec2(...)``."""
    position = 0
    while position < len(tokens):
        token = tokens[position]
        yield token
        if tokens[position + 1 : position + 2] == ["<"] and re.fullmatch(r"array|vec\d", token):
            position = closing(tokens, position + 1)
        position += 1


def _is_name(token: str) -> bool:
    return token[0].isidentifier() and token not in ("true", "false")


def _number(token: str) -> str:
    """A literal as Python spells it. Other tokens stay."""
    if token[:2] in ("0x", "0X"):
        return token.rstrip("iu")
    if token.lstrip(".")[:1].isdigit():
        return str(float(token[:-1])) if token[-1] in "fh" else token.rstrip("iu")
    return token.title()


def _by_component(function: Callable[..., Any], *values: Any) -> Any:
    size = max(len(each) if isinstance(each, tuple) else 0 for each in values)
    if not size:
        return function(*values)
    return tuple(map(function, *(each if isinstance(each, tuple) else (each,) * size for each in values)))


def _call(name: str, values: list[Any]) -> Any:
    if vector := re.fullmatch(r"vec(\d)[iuf]?", name):
        parts = tuple(part for each in values for part in (each if isinstance(each, tuple) else (each,)))
        return parts * int(vector[1]) if len(parts) == 1 else parts
    return tuple(values) if name == "array" else _by_component(_FUNCTIONS[name], *values)
