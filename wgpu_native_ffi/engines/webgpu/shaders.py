"""Loading the shipped WGSL.

The files are WGSL, with three kinds of comment that are acted on here:

- ``// include name`` stands for ``parts/name.wgsl``. ``// include this if NAME else that`` chooses
  by a setting.
- ``const NAME = 1u; // set by the host`` takes its value from the caller. An ``override`` would not
  do, as it cannot size a function's arrays.
- ``for (var i = 0u; i < N; i++) { // unrolled`` is written out N times. Arrays that are indexed only by
  constants stay in registers, and lavapipe 22 silently stops an invocation's loops after 65,535
  iterations in all.
"""

from __future__ import annotations

import ast
import operator
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

from ..._util.shipped import read_wgsl
from ...gpu.device import Device
from ...gpu.internal import shipped_kernel
from ...gpu.kernel import Kernel

_INCLUDE = re.compile(r"^// include (\w+)(?: if (\w+) else (\w+))?$", re.MULTILINE)
_SETTING = re.compile(r"^const (\w+) = \w+;(?= +// set by the host$)", re.MULTILINE)
_CONSTANT = re.compile(r"^const (\w+) = ([^;]+);", re.MULTILINE)
_UNROLLED = re.compile(
    r"^( +)for \(var (\w+) = 0u; \2 < (\w+); \2\+\+\) \{ // unrolled\n(.*?)^\1\}\n", re.MULTILINE | re.DOTALL
)
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
}
_variants: ContextVar[dict[str, str] | None] = ContextVar("variants", default=None)


def kernel(device: Device, name: str, **settings: int) -> Kernel:
    """The shipped kernel ``name``, without run-time checks unless WGPU_NATIVE_FFI_CHECKED is set."""
    trusted = os.environ.get("WGPU_NATIVE_FFI_CHECKED", "0") in ("", "0")
    wgsl = source(name, **settings)
    if (variants := _variants.get()) is not None:
        variants[label(name, settings)] = wgsl
    return shipped_kernel(device, wgsl, f"{name}_main", trusted)


def label(name: str, settings: Mapping[str, int]) -> str:
    """A variant's name, such as ``pack-metric=2-transpose=1``."""
    return "-".join([name, *(f"{key.lower()}={value:d}" for key, value in sorted(settings.items()))])


@contextmanager
def recorded(variants: dict[str, str]) -> Iterator[None]:
    """Note the WGSL of each kernel that this thread asks for, by its `label`."""
    token = _variants.set(variants)
    try:
        yield
    finally:
        _variants.reset(token)


@lru_cache(maxsize=256)
def source(name: str, **settings: int) -> str:
    def setting(match: re.Match[str]) -> str:
        value = settings[match[1]]
        return f"const {match[1]} = {str(value).lower() if isinstance(value, bool) else f'{value:d}u'};"

    def included(match: re.Match[str]) -> str:
        part = match[1] if not match[2] or settings[match[2]] else match[3]
        return _INCLUDE.sub(included, read_wgsl(f"parts/{part}"))

    text = _SETTING.sub(setting, _INCLUDE.sub(included, read_wgsl(name)))
    constants = dict(_CONSTANT.findall(text))

    def evaluate(node: ast.expr) -> int:
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](evaluate(node.left), evaluate(node.right))
        if isinstance(node, ast.Name):
            return evaluate(ast.parse(re.sub(r"\b(\d+)u", r"\1", constants[node.id]), mode="eval").body)
        return int(ast.literal_eval(node))

    def unroll(match: re.Match[str]) -> str:
        indent, counter, count, body = match.groups()
        body = _UNROLLED.sub(unroll, body)
        copies = range(evaluate(ast.Name(count, ast.Load())))
        return "".join(f"{indent}{{ const {counter} = {i}u;\n{body}{indent}}}\n" for i in copies)

    return _UNROLLED.sub(unroll, text)
