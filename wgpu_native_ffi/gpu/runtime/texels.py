"""Describes texture formats, and the boxes of texels in which textures are written and read."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._util.blocks import split_ranges
from ..._util.sizes import round_up
from ...native import ffi

ROW_ALIGNMENT = 256  # Bytes. In a copy between a texture and a buffer, each row starts at a multiple of this.

# Matches a supported format's name, as its channels, the bits of a channel, their encoding, and "srgb".
_FORMAT_NAME = re.compile(r"(r|rg|rgba|bgra)(8|16|32)(unorm|snorm|uint|sint|float)(srgb)?")
# NumPy's kind of dtype for each encoding.
_DTYPE_KINDS = {"unorm": "u", "snorm": "i", "uint": "u", "sint": "i", "float": "f"}
# The WGSL type that a shader reads each encoding as.
_SAMPLED_TYPES = {"unorm": "f32", "snorm": "f32", "uint": "u32", "sint": "i32", "float": "f32"}


class Format(NamedTuple):
    """A texture format."""

    name: str  # WebGPU's name, such as "rgba8unorm".
    code: int  # The ``WGPUTextureFormat``.
    dtype: np.dtype[Any]  # The type of one channel on the host.
    channels: int
    sampled_type: str  # The WGSL type that a shader reads a channel as.

    @property
    def texel_bytes(self) -> int:
        return self.channels * self.dtype.itemsize


def _list_formats() -> Iterator[Format]:
    """Yield the formats that NumPy can hold, whose channels are whole numbers of bytes and of one type."""
    constants = ffi.typeof("WGPUTextureFormat").relements
    for constant, code in sorted(constants.items(), key=lambda item: item[1]):
        match = _FORMAT_NAME.fullmatch(constant.partition("_")[2].lower())
        if not match:
            continue
        channels, bits, encoding, srgb = match.groups()
        name = channels + bits + encoding
        if srgb:
            name += "-srgb"
        dtype = np.dtype(f"{_DTYPE_KINDS[encoding]}{int(bits) // 8}")
        yield Format(name, code, dtype, len(channels), _SAMPLED_TYPES[encoding])


FORMATS = {format.name: format for format in _list_formats()}


class Region(NamedTuple):
    """A box of texels in one mip level. ``z`` ranges over layers or slices, ``y`` rows and ``x`` columns."""

    level: int
    z: range
    y: range
    x: range
    texel_bytes: int

    @property
    def extent(self) -> tuple[int, int, int]:
        """The width, height and depth in texels, in the order of a ``WGPUExtent3D``."""
        return len(self.x), len(self.y), len(self.z)

    @property
    def slices(self) -> tuple[slice, ...]:
        """The index of this region in an array of the whole level, whose axes are z, y and x."""
        return tuple(slice(axis.start, axis.stop) for axis in (self.z, self.y, self.x))

    @property
    def rows(self) -> int:
        """The number of rows in each layer or slice."""
        return len(self.y)

    @property
    def row_bytes(self) -> int:
        """The size of one row, without padding."""
        return len(self.x) * self.texel_bytes

    @property
    def pitch(self) -> int:
        """The bytes from one row to the next in a buffer, where rows are padded to `ROW_ALIGNMENT`."""
        return round_up(self.row_bytes, ROW_ALIGNMENT)

    @property
    def padded_bytes(self) -> int:
        """The size of the whole region in a buffer, with its rows padded."""
        return self.pitch * len(self.y) * len(self.z)

    def new_copy_info(self, texture_handle: Any) -> Any:
        """Return the ``WGPUTexelCopyTextureInfo`` that names this region's first texel in a texture."""
        origin = (self.x.start, self.y.start, self.z.start)
        return ffi.new("WGPUTexelCopyTextureInfo *", (texture_handle, self.level, origin))

    def split(self, max_bytes: int) -> Iterator[Region]:
        """Cut this region, which must be a whole level, into regions of at most ``max_bytes`` when padded.

        A region may always take `ROW_ALIGNMENT` bytes, however small ``max_bytes`` is.
        """
        max_row_bytes = max(max_bytes // ROW_ALIGNMENT, 1) * ROW_ALIGNMENT
        width = min(len(self.x), max_row_bytes // self.texel_bytes)
        pitch = round_up(width * self.texel_bytes, ROW_ALIGNMENT)
        height = min(len(self.y), max(max_bytes // pitch, 1))
        depth = max(max_bytes // (pitch * height), 1)

        for z in split_ranges(len(self.z), depth):
            for y in split_ranges(len(self.y), height):
                for x in split_ranges(len(self.x), width):
                    yield self._replace(z=z, y=y, x=x)
