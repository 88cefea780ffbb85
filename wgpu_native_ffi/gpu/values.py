"""Turn a small value into the bytes that a binding receives.

A *small value* is a kernel argument that lives on the host: a number, a sequence, a dict, a NumPy array or
bytes. Numbers are converted by value, so 3 becomes 3.0 for an f32. Only ``bytes``, ``bytearray`` and
``memoryview`` are taken as raw memory. docs/kernels.md has the rules, under "Arguments".
"""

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
from .dtypes import as_storable_dtype
from .runtime.resources import WORD_BYTES
from .wgsl import agreement, packing
from .wgsl.layout import Scalar, Struct, Type, unpadded_size, unwrap, walk_types

UNIFORM_ALIGNMENT = 16  # The bytes of a uniform are padded with zeros to a multiple of this.
CACHED_ARRAY_LAYOUTS = 16  # A packer remembers this many pairs of dtype and shape that need no conversion.
MAX_EXACT_FLOAT32 = 2**24  # A float32 holds every integer up to this exactly.


class Packer:
    """Packs the small values for one binding. ``space`` is "uniform", "immediate" or "storage".

    ``fast_packers`` maps common Python types of value to functions that are faster than `pack`. If such a
    function returns None, or raises `struct.error` or `OverflowError`, the caller must use `pack`.
    """

    def __init__(self, wgsl_type: Type, space: str) -> None:
        self._type = wgsl_type
        self._alignment = UNIFORM_ALIGNMENT if space == "uniform" else WORD_BYTES
        # A storage binding has no fixed size. It is as long as its value.
        self._fixed_size = None if space == "storage" else round_up(wgsl_type.size, self._alignment)
        self._matching_layouts: dict[object, bool] = {}  # The keys are pairs of dtype and shape.
        self._min_bytes = unpadded_size(wgsl_type)
        self.fast_packers: dict[type, Callable[[Any], bytes | None]] = {bytes: self._pack_bytes}
        if self._fixed_size:
            self._add_fixed_size_packers(self._fixed_size)

    def _add_fixed_size_packers(self, size: int) -> None:
        """Add fast packers for numbers if the type is a scalar, and for dicts if it is a simple struct."""
        scalar = unwrap(self._type)
        if isinstance(scalar, Scalar):
            padding = bytes(size - scalar.size)
            pack_number = struct.Struct(f"<{packing.struct_code(scalar.dtype)}{len(padding)}x").pack
            self.fast_packers[int] = pack_number
            self.fast_packers[float] = pack_number
            self.fast_packers[scalar.dtype.type] = lambda numpy_scalar: numpy_scalar.tobytes() + padding

        pack_dict = packing.make_dict_packer(self._type, size)
        if pack_dict:
            self.fast_packers[dict] = pack_dict

    def _pack_bytes(self, data: bytes) -> bytes | None:
        """Return raw bytes at the binding's size, or None if `pack` must judge their length."""
        return self._resize(data) if self._min_bytes <= len(data) <= packing.MAX_VALUE_BYTES else None

    def pack(self, value: object) -> bytes:
        """Return the bytes for any small value, or raise `InputError` if it does not fit the type."""
        if isinstance(value, bytes | bytearray | memoryview):
            data = bytes(value)
            packing.check_size(len(data))
            padded_length = round_up(len(data), self._alignment)  # `_resize` pads the data with zeros.
            if padded_length < self._min_bytes:
                raise too_few_bytes_error(len(data), self._type)
            return self._resize(data)

        if not isinstance(value, np.generic | np.ndarray):
            return self._resize(packing.pack(self._type, value))

        if (value.dtype, value.shape) in self._matching_layouts:
            return self._resize(value.tobytes())
        array = as_array("it", value)
        packing.check_size(array.nbytes)
        return self._resize(self._pack_array(np.asarray(array, as_storable_dtype(array.dtype))))

    def _pack_array(self, array: NDArray[Any]) -> bytes:
        """Return a NumPy value's bytes as they are if its layout matches, and otherwise convert it."""
        wgsl_type = self._type
        is_one_number = array.ndim == 0 and array.dtype.kind in "biuf"
        if is_one_number and array.dtype not in wgsl_type.scalar_dtypes:
            return packing.pack(wgsl_type, array)

        is_long_enough = array.nbytes >= self._min_bytes
        if is_long_enough and not agreement.find_mismatch(wgsl_type, array.dtype, array.shape):
            remember(self._matching_layouts, (array.dtype, array.shape), True, CACHED_ARRAY_LAYOUTS)
            return array.tobytes()

        if _may_be_packed_bits(array.dtype, wgsl_type) or _may_hold_float_bits(array, wgsl_type):
            raise InputError(
                f"it holds {array.dtype}, which may be values or packed bits for {wgsl_type.name}. Pass its "
                "astype(...) for the values, or its tobytes() for the bits."
            )

        try:
            return packing.pack(wgsl_type, array)
        except packing.ShapeError:
            if array.dtype.names:
                raise

        # The array holds plain numbers, but not in the type's shape.
        if agreement.is_filled_by(wgsl_type, array.shape):
            [scalar] = wgsl_type.scalar_dtypes
            packing.check_size(array.size * scalar.itemsize)
            return packing.convert_numbers(array, scalar, wgsl_type.name).tobytes()
        # As a list, it may still give one item to each member: np.array([0.1, 10]) for an f32 and a u32.
        return packing.pack(wgsl_type, array.tolist())

    def _resize(self, data: bytes) -> bytes:
        """Cut the data, or pad it with zeros, to the size that is bound."""
        size = self._fixed_size
        if not size:
            size = round_up(max(len(data), self._type.size), WORD_BYTES)
        return data[:size].ljust(size, b"\0")


def _may_be_packed_bits(dtype: np.dtype[Any], wgsl_type: Type) -> bool:
    """Return whether data of this dtype may be bits that the shader unpacks, and not values to convert.

    Shaders unpack bytes from any type. From 32-bit integers they also unpack narrower numbers and float32.
    """
    if dtype.names:
        structs = [part for part in walk_types(wgsl_type) if isinstance(part, Struct)]
        member_names = {name for part in structs for name in part.members}
        # If some fields have members' names, the other fields are padding.
        used_names = (member_names & set(dtype.names)) or dtype.names
        return any(_may_be_packed_bits(dtype[name].base, wgsl_type) for name in used_names)

    if dtype == np.uint8 or dtype.kind == "V":
        return True
    has_only_words = all(scalar.kind in "iu" and scalar.itemsize == 4 for scalar in wgsl_type.scalar_dtypes)
    fits_in_word = dtype == np.float32 or (dtype.kind in "fiu" and dtype.itemsize < 4)
    return has_only_words and fits_in_word


def _may_hold_float_bits(array: NDArray[Any], wgsl_type: Type) -> bool:
    """Return whether 32-bit integers that are given for an f32 look like the bits of floats.

    Read as an integer, any usual float is beyond the range that an f32 holds exactly.
    """
    if array.dtype not in (np.int32, np.uint32) or np.dtype(np.float32) not in wgsl_type.scalar_dtypes:
        return False
    return bool((abs(array.astype(np.int64)) > MAX_EXACT_FLOAT32).any())


def too_few_bytes_error(nbytes: int, wgsl_type: Type) -> InputError:
    return InputError(f"it has {nbytes:,} bytes, but {wgsl_type.name} takes at least {wgsl_type.size:,}.")
