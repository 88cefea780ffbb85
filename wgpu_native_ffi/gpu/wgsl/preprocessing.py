"""Assemble the package's own shaders, and read their constants and structs without a device.

A shader's *name* is its path under ``shaders/`` without the extension, such as "search/top_k". Its *settings*
are named values that the host chooses. The files are WGSL, with three kinds of comment that are acted on
here:

- ``// include folder/name`` stands for that file. ``$NAME`` in the path is a setting's value, and
  ``// include this if NAME else that`` chooses between two files by a setting.
- ``const NAME = 1u; // set by the host`` takes its value from a setting. An ``override`` would not
  do, as it cannot size a function's arrays.
- ``for (var i = 0u; i < N; i++) { // unrolled`` is written out N times. Arrays that are indexed only by
  constants stay in registers, and lavapipe 22 silently stops an invocation's loops after 65,535
  iterations in all.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from string import Template
from typing import NoReturn

from ..._util.shipped import read_wgsl
from ...errors import ShaderError
from .constants import Constants
from .layout import Dtype, TypeResolver, dtype_of
from .syntax import Declarations, parse, tokenize

# Matches "// include common/metric" or "// include a/first if NAME else a/second".
_INCLUDE = re.compile(r"^// include (\S+)(?: if (\w+) else (\S+))?$", re.MULTILINE)
# Matches "const WIDTH = 1u;" where "// set by the host" follows it.
_HOST_CONSTANT = re.compile(r"^const (\w+) = \w+;(?= +// set by the host$)", re.MULTILINE)
# Matches any constant that is not indented, such as "const TILE = 4u * WIDTH;".
_TOP_LEVEL_CONSTANT = re.compile(r"^const [^;]+;", re.MULTILINE)
# Matches a loop from "for (var i = 0u; i < N; i++) { // unrolled" to the "}" at the same indentation.
_UNROLLED_LOOP = re.compile(
    r"^( +)for \(var (\w+) = 0u; \2 < (\w+); \2\+\+\) \{ // unrolled\n(.*?)^\1\}\n", re.MULTILINE | re.DOTALL
)


def preprocess(name: str, settings: Mapping[str, int | str]) -> str:
    """Return a shipped shader's WGSL, with its includes expanded, constants set and loops unrolled."""
    text = _expand_includes(read_wgsl(name), settings)
    text = _set_host_constants(text, settings)

    constants_text = "".join(_TOP_LEVEL_CONSTANT.findall(text))
    constants = Constants(parse(tokenize(constants_text)), _refuse_evaluation)
    return _unroll_loops(text, constants)


def _expand_includes(text: str, settings: Mapping[str, int | str]) -> str:
    def expand(match: re.Match[str]) -> str:
        path, condition, alternative = match.groups()
        if condition and not settings[condition]:
            path = alternative
        return _expand_includes(read_wgsl(Template(path).substitute(settings)), settings)

    return _INCLUDE.sub(expand, text)


def _set_host_constants(text: str, settings: Mapping[str, int | str]) -> str:
    def declare(match: re.Match[str]) -> str:
        name = match[1]
        value = settings[name]
        literal = str(value).lower() if isinstance(value, bool) else f"{value:d}u"
        return f"const {name} = {literal};"

    return _HOST_CONSTANT.sub(declare, text)


def _unroll_loops(text: str, constants: Constants) -> str:
    """Replace each marked loop by one block for each iteration, in which the counter is a constant."""

    def unroll(match: re.Match[str]) -> str:
        indent, counter, limit, body = match.groups()
        body = _unroll_loops(body, constants)
        count = constants.evaluate([limit])
        return "".join(f"{indent}{{ const {counter} = {i}u;\n{body}{indent}}}\n" for i in range(count))

    return _UNROLLED_LOOP.sub(unroll, text)


@cache
def shader_constant(name: str, expression: str) -> int:
    """Evaluate an integer expression in the constants of one shader file. Its includes are not read."""
    return Constants(_read_declarations(name), _refuse_evaluation).evaluate(tokenize(expression))


@lru_cache
def shader_dtype(name: str, type_name: str, length: int = 0) -> Dtype:
    """Return the NumPy dtype of a type in one shader file. A runtime-sized array gets ``length`` elements."""
    declarations = _read_declarations(name)
    types = TypeResolver(declarations, Constants(declarations, _refuse_evaluation))
    return dtype_of(types.resolve(tokenize(type_name)), length)


@cache
def _read_declarations(name: str) -> Declarations:
    return parse(tokenize(read_wgsl(name)))


def _refuse_evaluation(expression: str, overrides: object) -> NoReturn:
    """Stand in for the `Evaluator` of `Constants` where there is no device to run an expression on."""
    raise ShaderError(f"`{expression}` cannot be evaluated without a device.")
