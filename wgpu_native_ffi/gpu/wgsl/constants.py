"""Evaluate the ``const`` and ``override`` expressions that size workgroups, arrays and structs.

Arithmetic on integers from 0 to 2^31 - 1, where WGSL and Python agree, is done here with Python's parser. Any
other expression goes to the shader compiler, which costs a pipeline and a round trip to the GPU.
"""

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
from .syntax import Declaration, Declarations, join_tokens, resolve_alias, split_list

# A function that has the compiler evaluate an expression as an i32, given the overrides' values by name.
Evaluator: TypeAlias = Callable[[str, Mapping[str, float]], int]

_OPERATORS: dict[type, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
    # A shift by 32 is already out of range, and a far longer one would build a huge integer.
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
_BUILTIN_FUNCTIONS: dict[str, Callable[..., int]] = {
    "u32": int,
    "i32": int,
    "min": min,
    "max": max,
    "select": lambda if_false, if_true, condition: if_true if condition else if_false,
}
_PYTHON_TYPES: dict[str, type[int]] = {"u32": int, "i32": int, "bool": bool}

# Matches "64", "64u" or "0xffi". Group 1 is the number without its suffix.
_INTEGER_LITERAL = re.compile(r"(0[xX][\da-fA-F]+|\d+)[iu]?")
# Matches a decimal number with an optional sign, such as "-3", "1.5" or "2e-3f".
_DECIMAL_LITERAL = re.compile(r"-?(?!0[xX])[\d.]+(?:[eE][+-]?\d+)?[fh]?")

# Any of these errors means that an expression cannot be evaluated on the host, and goes to the compiler.
_HOST_EVALUATION_ERRORS = (
    ArithmeticError,
    LookupError,
    MemoryError,
    RecursionError,
    SyntaxError,
    TypeError,
    ValueError,
)


class Constants:
    """Evaluates expressions in one module's constants, for one choice of values for its overrides.

    ``evaluator`` is called for the expressions that cannot be evaluated on the host.
    """

    def __init__(
        self, declarations: Declarations, evaluator: Evaluator, overrides: Mapping[str, float] | None = None
    ) -> None:
        self._declarations = declarations
        self._evaluator = evaluator
        self._overrides = overrides or {}
        self._values_by_name: dict[str, int] = {}

    def evaluate(self, tokens: list[str]) -> int:
        """Return the value of an integer expression. A trailing comma is ignored."""
        if tokens[-1] == ",":
            tokens = tokens[:-1]
        with suppress(*_HOST_EVALUATION_ERRORS):
            return self._evaluate_on_host(tokens)
        return self._evaluator(join_tokens(tokens), self._overrides)

    def evaluate_list(self, tokens: list[str]) -> list[int]:
        """Return the values of integer expressions that are separated by commas."""
        return [self.evaluate(expression) for expression in split_list(tokens)]

    def check_overrides(self, constants: Mapping[Any, float]) -> dict[str, float]:
        """Validate a caller's ``constants=``, which is keyed by name or ``@id``, and return it by name."""
        if not isinstance(constants, Mapping):
            raise InputError(f"constants must map names to numbers, not {constants!r}.")

        overrides: dict[str, float] = {}
        for key, value in constants.items():
            declaration = self._find_override(key)
            name = declaration.name
            number = value.item() if isinstance(value, np.generic) else value
            # The comparison also refuses NaN, and an int that is too large for a float.
            if not isinstance(number, int | float) or not abs(number) <= sys.float_info.max:
                raise InputError(f"The constant {name} must be a finite number, not {value!r}.")
            if name in overrides:
                raise InputError(f"The constant {name} is given both by name and by @id.")
            if number % 1 != 0 and self._is_integer(declaration):  # wgpu-native would drop the fraction.
                raise InputError(f"The constant {name} is an integer, so it cannot be {value}.")
            overrides[name] = float(number)
        return overrides

    def pipeline_key(self, name: str) -> str:
        """Return the key by which wgpu-native knows an override: its ``@id`` if it has one, else its name."""
        id_tokens = self._declarations[name].attributes.get("id")
        return str(self.evaluate(id_tokens)) if id_tokens else name

    def _find_override(self, key: object) -> Declaration:
        """Return the override that has this name or ``@id``."""
        named = self._declarations.get(key) if isinstance(key, str) else None
        if named and named.kind == "override":
            return named

        overrides = [item for item in self._declarations.values() if item.kind == "override"]
        for override in overrides:
            if "id" in override.attributes and self.pipeline_key(override.name) == str(key):
                return override
        names = ", ".join(override.name for override in overrides)
        raise ShaderError(f"There is no override {key!r}. The module has: {names or 'none'}.")

    def _is_integer(self, override: Declaration) -> bool:
        """Return whether an override has an integer type, which may be implied by its default value."""
        if override.type:
            return resolve_alias(self._declarations, override.type)[0] in ("i32", "u32")
        with suppress(*_HOST_EVALUATION_ERRORS):
            return type(self._evaluate_on_host(override.value)) is int

        default = "".join(override.value)
        if _DECIMAL_LITERAL.fullmatch(default):
            return bool(_INTEGER_LITERAL.fullmatch(default.lstrip("-")))
        # Ask the compiler: 1 / 2 is zero only for an integer.
        return bool(self._evaluator(f"{override.name} / 2 == 0", {override.name: 1}))

    def _evaluate_on_host(self, tokens: list[str]) -> int:
        """Respell an expression as Python and evaluate it, or raise one of `_HOST_EVALUATION_ERRORS`.

        Literals lose their suffixes. A name at position ``i`` becomes ``_i``, which is always valid Python.
        """
        words = []
        for position, token in enumerate(tokens):
            literal = _INTEGER_LITERAL.fullmatch(token)
            if literal:
                words.append(str(int(literal[1], 0)))
            elif token[0].isidentifier():
                words.append(f"_{position}")
            else:
                words.append(token)
        tree = ast.parse(join_tokens(words), mode="eval")
        return self._evaluate_node(tree.body, tokens)

    def _evaluate_node(self, node: ast.expr, tokens: list[str]) -> int:
        """Evaluate one node of the Python tree that `_evaluate_on_host` has made from ``tokens``."""
        value = None
        match node:
            case ast.Constant(int(literal)):
                value = literal
            case ast.Name(placeholder):
                value = self._evaluate_name(_original_name(placeholder, tokens))
            case ast.BinOp(left, operation, right) | ast.Compare(left, [operation], [right]):
                function = _OPERATORS[type(operation)]
                value = function(self._evaluate_node(left, tokens), self._evaluate_node(right, tokens))
            case ast.Call(ast.Name(placeholder), arguments):
                name = _original_name(placeholder, tokens)
                if name not in self._declarations:  # A module's declaration hides a built-in function.
                    function = _BUILTIN_FUNCTIONS[name]
                    value = function(*[self._evaluate_node(argument, tokens) for argument in arguments])
        if value is None or not 0 <= value < 2**31:
            raise ValueError
        return value

    def _evaluate_name(self, name: str) -> int:
        """Return the value of ``true``, ``false``, a constant or an override.

        An override's value arrives as a float, and is converted to the int or bool that it is declared as.
        Any other type raises one of `_HOST_EVALUATION_ERRORS`, which leaves the expression to the compiler.
        """
        if name in ("true", "false"):
            return name == "true"

        if name not in self._values_by_name:
            declaration = self._declarations[name]
            if declaration.type:
                python_type = _PYTHON_TYPES[resolve_alias(self._declarations, declaration.type)[0]]
            else:
                python_type = type(self._evaluate_on_host(declaration.value))
            value = self._overrides.get(name)
            if value is None:
                value = self._evaluate_on_host(declaration.value)
            self._values_by_name[name] = python_type(value)
        return self._values_by_name[name]


def _original_name(placeholder: str, tokens: list[str]) -> str:
    """Return the WGSL name that a placeholder such as ``_3`` stands for."""
    return tokens[int(placeholder[1:])]
