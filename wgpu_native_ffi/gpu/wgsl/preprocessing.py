"""Assembling the package's own shaders, and reading their constants and structs without a device.

The files are WGSL, with three kinds of comment that are acted on here:

- ``// include folder/name`` stands for that file. ``$NAME`` in it is a setting's value, and
  ``// include this if NAME else that`` chooses by a setting.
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
from .layout import Dtype, Types, dtype_of
from .syntax import Declarations, parse, tokenize

_INCLUDE = re.compile(r"^// include (\S+)(?: if (\w+) else (\S+))?$", re.MULTILINE)
_SETTING = re.compile(r"^const (\w+) = \w+;(?= +// set by the host$)", re.MULTILINE)
_CONSTANT = re.compile(r"^const [^;]+;", re.MULTILINE)
_UNROLLED = re.compile(
    r"^( +)for \(var (\w+) = 0u; \2 < (\w+); \2\+\+\) \{ // unrolled\n(.*?)^\1\}\n", re.MULTILINE | re.DOTALL
)


def preprocess(name: str, settings: Mapping[str, int | str]) -> str:
    def included(match: re.Match[str]) -> str:
        part = match[1] if not match[2] or settings[match[2]] else match[3]
        return _INCLUDE.sub(included, read_wgsl(Template(part).substitute(settings)))

    def setting(match: re.Match[str]) -> str:
        value = settings[match[1]]
        return f"const {match[1]} = {str(value).lower() if isinstance(value, bool) else f'{value:d}u'};"

    def unrolled(match: re.Match[str]) -> str:
        indent, counter, count, body = match.groups()
        body = _UNROLLED.sub(unrolled, body)
        copies = range(constants.integer([count]))
        return "".join(f"{indent}{{ const {counter} = {i}u;\n{body}{indent}}}\n" for i in copies)

    text = _SETTING.sub(setting, _INCLUDE.sub(included, read_wgsl(name)))
    constants = Constants(parse(tokenize("".join(_CONSTANT.findall(text)))), _refuse)
    return _UNROLLED.sub(unrolled, text)


@cache
def shader_constant(name: str, expression: str) -> int:
    """The value of an integer expression in the constants of one file, without what that includes."""
    return Constants(_declarations(name), _refuse).integer(tokenize(expression))


@lru_cache
def shader_dtype(name: str, kind: str, length: int = 0) -> Dtype:
    """The NumPy dtype of a type of one file. ``length`` is that of a runtime-sized array."""
    declarations = _declarations(name)
    return dtype_of(Types(declarations, Constants(declarations, _refuse)).of(tokenize(kind)), length)


@cache
def _declarations(name: str) -> Declarations:
    return parse(tokenize(read_wgsl(name)))


def _refuse(expression: str, overrides: object) -> NoReturn:
    raise ShaderError(f"`{expression}` cannot be evaluated without a device.")
