"""The bytes that a small value gives a binding. Values convert by value, and only ``bytes`` are raw."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import as_array
from .._util.recent import remember
from .._util.sizes import round_up
from ..errors import InputError
from .dtypes import storable_dtype
from .wgsl import agreement, packing
from .wgsl.layout import Scalar, Struct, Type, extent, parts, unwrapped

MAX_MATCHING_LAYOUTS = 16


class Packer:
    """Makes the bytes for one binding. ``space`` is "uniform", "immediate" or "storage".

    ``quick`` maps common types of value to a faster function. If that raises or returns None, use `pack`.
    """

    def __init__(self, kind: Type, space: str) -> None:
        self._kind = kind
        self._multiple = 16 if space == "uniform" else 4
        self._fixed_size = None if space == "storage" else round_up(kind.size, self._multiple)
        self._matching_layouts: dict[object, bool] = {}  # By dtype and shape
        self._extent = extent(kind)
        self.quick: dict[type, Callable[[Any], bytes | None]] = {bytes: self._raw}
        if self._fixed_size and isinstance(scalar := unwrapped(kind), Scalar):
            padding = bytes(self._fixed_size - scalar.size)
            pack = struct.Struct(f"<{packing.struct_format(scalar.dtype)}{len(padding)}x").pack
            self.quick |= {int: pack, float: pack, scalar.dtype.type: lambda value: value.tobytes() + padding}
        if self._fixed_size and (pack_dict := packing.dict_packer(kind, self._fixed_size)):
            self.quick[dict] = pack_dict

    def _raw(self, data: bytes) -> bytes | None:
        return self._padded(data) if self._extent <= len(data) <= packing.MAX_VALUE_BYTES else None

    def pack(self, value: object) -> bytes:
        if isinstance(value, bytes | bytearray | memoryview):
            data = bytes(value)
            packing.check_size(len(data))
            if round_up(len(data), self._multiple) < self._extent:  # A uniform is padded with zeros.
                raise too_few_bytes(len(data), self._kind)
            return self._padded(data)
        if not isinstance(value, np.generic | np.ndarray):
            return self._padded(packing.pack(self._kind, value))
        if (value.dtype, value.shape) in self._matching_layouts:
            return self._padded(value.tobytes())
        array = as_array("it", value)
        packing.check_size(array.nbytes)
        return self._padded(self._from_numpy(np.asarray(array, storable_dtype(array.dtype))))

    def _from_numpy(self, array: NDArray[Any]) -> bytes:
        kind = self._kind
        if array.ndim == 0 and array.dtype.kind in "biuf" and array.dtype not in kind.scalars:
            return packing.pack(kind, array)
        if array.nbytes >= self._extent and not agreement.difference(kind, array.dtype, array.shape):
            remember(self._matching_layouts, (array.dtype, array.shape), True, MAX_MATCHING_LAYOUTS)
            return array.tobytes()
        if _may_be_packed(array.dtype, kind) or _may_hold_float_bits(array, kind):
            raise InputError(
                f"it holds {array.dtype}, which may be values or packed bits for {kind.name}. Pass its "
                "astype(...) for the values, or its tobytes() for the bits."
            )
        try:
            return packing.pack(kind, array)
        except packing.ShapeError:
            if array.dtype.names:
                raise
        if not agreement.is_filled_by(kind, array.shape):
            # Such as np.array([0.1, 10]) for a struct of f32 and u32
            return packing.pack(kind, array.tolist())
        [scalar] = kind.scalars
        packing.check_size(array.size * scalar.itemsize)
        return packing.converted(array, scalar, kind.name).tobytes()

    def _padded(self, data: bytes) -> bytes:
        size = self._fixed_size or round_up(max(len(data), self._kind.size), 4)
        return data[:size].ljust(size, b"\0")


def _may_be_packed(dtype: np.dtype[Any], kind: Type) -> bool:
    """Tell whether shaders unpack such data from this type: bytes from any, halves or floats from words."""
    if dtype.names:
        members = {name for part in parts(kind) if isinstance(part, Struct) for name in part.members}
        used = members & {*dtype.names} or dtype.names  # Other fields are padding.
        return any(_may_be_packed(dtype[name].base, kind) for name in used)
    is_for_words = all(scalar.kind in "iu" and scalar.itemsize == 4 for scalar in kind.scalars)
    is_narrow = dtype == np.float32 or (dtype.kind in "fiu" and dtype.itemsize < 4)
    return dtype == np.uint8 or dtype.kind == "V" or (is_for_words and is_narrow)


def _may_hold_float_bits(array: NDArray[Any], kind: Type) -> bool:
    """Tell whether integers for f32 are beyond its exact range, as the bits of any usual float are."""
    is_for_floats = array.dtype in (np.int32, np.uint32) and np.dtype(np.float32) in kind.scalars
    return is_for_floats and bool((abs(array.astype(np.int64)) > 2**24).any())


def too_few_bytes(nbytes: int, kind: Type) -> InputError:
    return InputError(f"it has {nbytes:,} bytes, but {kind.name} takes at least {kind.size:,}.")
