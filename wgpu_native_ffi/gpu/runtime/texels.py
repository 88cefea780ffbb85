"""Texture formats, and boxes of texels."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._util.blocks import cut
from ..._util.sizes import round_up
from ...native import ffi

ROW_ALIGNMENT = 256  # Of a copy between a texture and a buffer

_NAME = re.compile(r"(r|rg|rgba|bgra)(8|16|32)(unorm|snorm|uint|sint|float)(srgb)?")
_KINDS = {"unorm": "u", "snorm": "i", "uint": "u", "sint": "i", "float": "f"}


class Format(NamedTuple):
    """``sampled`` is the WGSL type that a shader reads its channels as."""

    name: str
    code: int
    dtype: np.dtype[Any]
    channels: int
    sampled: str

    @property
    def texel_bytes(self) -> int:
        return self.channels * self.dtype.itemsize


def _formats() -> Iterator[Format]:
    """Those with whole channels of one type, which NumPy can hold."""
    for constant, code in sorted(ffi.typeof("WGPUTextureFormat").relements.items(), key=lambda item: item[1]):
        if name := _NAME.fullmatch(constant.partition("_")[2].lower()):
            channels, bits, kind, srgb = name.groups()
            dtype = np.dtype(f"{_KINDS[kind]}{int(bits) // 8}")
            sampled = {"uint": "u32", "sint": "i32"}.get(kind, "f32")
            yield Format(channels + bits + kind + "-srgb" * bool(srgb), code, dtype, len(channels), sampled)


FORMATS = {each.name: each for each in _formats()}


class Region(NamedTuple):
    """Texels of one mip level, as ranges of layers or slices, rows and columns."""

    level: int
    z: range
    y: range
    x: range
    texel_bytes: int

    @property
    def extent(self) -> tuple[int, int, int]:
        return len(self.x), len(self.y), len(self.z)

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(slice(axis.start, axis.stop) for axis in (self.z, self.y, self.x))

    @property
    def rows(self) -> int:
        return len(self.y)

    @property
    def row_bytes(self) -> int:
        return len(self.x) * self.texel_bytes

    @property
    def pitch(self) -> int:
        return round_up(self.row_bytes, ROW_ALIGNMENT)

    @property
    def padded_bytes(self) -> int:
        return self.pitch * len(self.y) * len(self.z)

    def texture_info(self, handle: Any) -> Any:
        origin = self.x.start, self.y.start, self.z.start
        return ffi.new("WGPUTexelCopyTextureInfo *", (handle, self.level, origin))

    def split(self, max_bytes: int) -> Iterator[Region]:
        """A whole level as regions whose `padded_bytes` are at most that, or one aligned row's."""
        width = min(len(self.x), max(max_bytes // ROW_ALIGNMENT, 1) * ROW_ALIGNMENT // self.texel_bytes)
        pitch = round_up(width * self.texel_bytes, ROW_ALIGNMENT)
        height = min(len(self.y), max(max_bytes // pitch, 1))
        depth = max(max_bytes // (pitch * height), 1)
        for z in cut(len(self.z), depth):
            for y in cut(len(self.y), height):
                yield from (self._replace(z=z, y=y, x=x) for x in cut(len(self.x), width))
