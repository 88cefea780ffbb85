"""The values of constant expressions, and the sizes of types.

This covers what people write in sizes. Anything else raises `Unknown`.
"""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from ...sizes import round_up
from .syntax import Declarations, closing, split, take_attributes


class Unknown(Exception):
    """An expression is beyond this module."""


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
    "vec": lambda *parts: parts * 4 if len(parts) == 1 else parts,
}
_FAILURES = (ArithmeticError, LookupError, RecursionError, SyntaxError, TypeError, ValueError)
_WORDS = {"&&": " and ", "||": " or ", "!": " not ", "true": "True", "false": "False"}
_SCALAR_BYTES = {"f16": 2, "h": 2, "f64": 8, "i64": 8, "u64": 8}  # All others have 4.


class Values:
    def __init__(self, declarations: Declarations, overrides: Mapping[str, float]) -> None:
        self._declarations, self._overrides = declarations, overrides
        self._known: dict[str, Any] = {}

    def integer(self, tokens: list[str]) -> int:
        try:
            return int(self._value(tokens))
        except _FAILURES as error:
            raise Unknown(" ".join(tokens)) from error

    def is_integer(self, name: str) -> bool:
        """Is this constant known to be of an integer type?"""
        try:
            return type(self._named(name)) is int
        except _FAILURES:
            return False

    def _value(self, tokens: list[str]) -> Any:
        """WGSL's expressions are Python's once literals are respelled, and names kept from its keywords."""
        text = re.sub(r"\bvec[234](?:[iuf]\b|<\w+>)?", "vec", "".join(tokens))
        text = re.sub(r"&&|\|\||!(?!=)|(?<![\w.])[\w.](?:(?<=\d[eE])[+-]|[\w.])*", _respell, text)
        return self._evaluate(ast.parse(text.strip(), mode="eval").body)

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._named(name[1:])
            case ast.Attribute(vector, part):
                return self._evaluate(vector)["xyzwrgba".index(part) % 4]
            case ast.UnaryOp(kind, operand):
                return _OPERATORS[type(kind)](self._evaluate(operand))
            case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]):
                operands = self._evaluate(left), self._evaluate(right)
                if not any(isinstance(each, tuple) for each in operands):
                    return _OPERATORS[type(kind)](*operands)
            case ast.BoolOp(kind, operands):
                return _OPERATORS[type(kind)](map(self._evaluate, operands))
            case ast.Call(ast.Name(name), arguments):
                return _FUNCTIONS[name[1:]](*map(self._evaluate, arguments))
        raise ValueError(ast.dump(node))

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

    def layout(self, tokens: list[str]) -> tuple[int, int]:
        """A type's size and alignment in bytes."""
        name, inner = tokens[0], split(tokens[2:-1])
        if declared := self._declarations.get(name):
            return self.layout(declared.value) if declared.kind == "alias" else self._struct(declared.tokens)
        if name == "atomic":
            return self.layout(inner[0])
        if name == "array":
            size, alignment = self.layout(inner[0])
            # Only the first comma counts: the length may hold anything.
            length = tokens[3 + len(inner[0]) : -1]
            return round_up(size, alignment) * self.integer(
                length[:-1] if length[-1] == "," else length
            ), alignment
        if shape := re.fullmatch(r"(?:vec|mat(\d)x)(\d)(\w?)", name):
            scalar = self.layout(inner[0])[0] if inner else _SCALAR_BYTES.get(shape[3], 4)
            alignment = scalar * (2 if shape[2] == "2" else 4)
            return (int(shape[1]) * alignment if shape[1] else scalar * int(shape[2])), alignment
        return _SCALAR_BYTES.get(name, 4), _SCALAR_BYTES.get(name, 4)

    def _struct(self, tokens: list[str]) -> tuple[int, int]:
        end, widest = 0, 1
        for member in split(tokens[1 : closing(tokens, 0)]):
            attributes, rest = take_attributes(member)
            size, alignment = self.layout(rest[2:])
            alignment = self.integer(attributes["align"]) if "align" in attributes else alignment
            size = self.integer(attributes["size"]) if "size" in attributes else size
            end, widest = round_up(end, alignment) + size, max(widest, alignment)
        return round_up(end, widest), widest


def _respell(match: re.Match[str]) -> str:
    word = match[0]
    if word in _WORDS:
        return _WORDS[word]
    if word[:2] in ("0x", "0X"):
        return word.rstrip("iu")
    if word.lstrip(".")[:1].isdigit():
        return str(float(word[:-1])) if word[-1] in "fh" else word.rstrip("iu")
    return word if word[0] == "." else f"_{word}"
