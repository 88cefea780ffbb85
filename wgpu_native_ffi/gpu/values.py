"""What a small value means for a binding, which the shader's declaration decides. See docs/kernels.md."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import as_array
from .._util.sizes import round_up
from ..errors import InputError, ValidationError
from .dtypes import storable_dtype
from .wgsl import agreement, packing
from .wgsl.layout import Array, Scalar, Struct, Type, extent, unwrapped
from .wgsl.reflection import EntryPoint

MAX_MATCHING_LAYOUTS = 16
MIN_FLOAT_BITS = 2**23  # A smaller integer would be the bits of a subnormal float32.


class TooFewBytesError(InputError, ValidationError):
    """Callers may catch it as either."""


class Packer:
    """Makes the bytes for one binding. ``space`` is "uniform", "immediate" or "storage".

    ``quick`` maps common types of value to a faster function. If that raises or returns None, use `pack`.
    """

    def __init__(self, entry: EntryPoint, name: str, kind: Type, space: str) -> None:
        self._entry, self._name, self._kind = entry, name, kind
        self._multiple = 16 if space == "uniform" else 4
        self._fixed_size = None if space == "storage" else round_up(kind.size, self._multiple)
        self._matching_layouts: set[tuple[np.dtype[Any], tuple[int, ...]]] = set()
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

    def pack(self, value: object) -> tuple[bytes, str | None]:
        """The bytes, and how their layout differs from the declared one if that could not be put right."""
        if isinstance(value, bytes | bytearray | memoryview):
            return self._sized(bytes(value), is_raw=True), None
        if isinstance(value, np.generic | np.ndarray):
            if (value.dtype, value.shape) in self._matching_layouts:
                return self._padded(value.tobytes()), None
            return self._from_numpy(as_array("it", value))
        return self._padded(packing.pack(self._kind, value)), None

    def _from_numpy(self, array: NDArray[Any]) -> tuple[bytes, str | None]:
        kind, dtype = self._kind, storable_dtype(array.dtype)
        packing.check_size(array.nbytes)
        array = np.asarray(array, dtype)
        if agreement.is_bytes(dtype):
            return self._sized(array.tobytes(), is_raw=True), None
        wide = agreement.unreadable(kind, dtype)
        difference = agreement.difference(kind, dtype, array.shape)
        if wide is None and self._is_enough(array.nbytes):
            if not difference and len(self._matching_layouts) < MAX_MATCHING_LAYOUTS:
                self._matching_layouts.add((dtype, array.shape))
            if not difference or self._may_be_bits(array):
                return self._padded(array.tobytes()), difference
        try:
            if dtype.kind != "c":
                return self._padded(self._converted(array, wide is None)), None
        except packing.ShapeError as error:
            if wide is not None:
                raise InputError(f"it holds {wide}, and could not be converted: {error}") from None
        require_readable(kind, dtype)
        return self._sized(array.tobytes(), is_raw=False), difference

    def _may_be_bits(self, array: NDArray[Any]) -> bool:
        """Could data of another type, at the right offsets, be meant as it is? Programs do rely on that."""
        if agreement.difference(self._kind, array.dtype, array.shape, ignore_types=True):
            return False
        fields = [array[name] for name in array.dtype.names] if array.dtype.names else [array]
        return any(
            self._entry.has_bitcast
            if field.dtype.kind == "f"
            else field.dtype in ("i4", "u4") and (np.abs(field.astype(np.int64)) >= MIN_FLOAT_BITS).any()
            for field in fields
        )

    def _converted(self, array: NDArray[Any], is_narrow: bool) -> bytes:
        """By names or shape, or else number by number if they fill a type that has no padding."""
        kind = self._kind
        is_bits = is_narrow and agreement.takes_bits(kind)
        if is_bits and array.dtype.itemsize < 4:
            raise packing.ShapeError("Narrower data for 32-bit integers is raw bits.")
        try:
            return packing.pack(kind, array, keep_bits=is_bits)
        except packing.ShapeError:
            if array.dtype.names or is_bits:
                raise
            if agreement.is_filled_by(kind, array.shape):
                [scalar] = kind.scalars
                packing.check_size(array.size * scalar.itemsize)
                return packing.converted(array, scalar, kind.name).tobytes()
            if is_narrow:
                raise
        return packing.pack(kind, array.tolist())  # Such as np.array([0.1, 10]) for a struct of f32 and u32

    def _is_enough(self, nbytes: int) -> bool:
        """The last members of a struct or vector may be left out if the shader never reads them."""
        kind = self._kind
        if round_up(nbytes, 4) >= self._extent:
            return True
        if round_up(nbytes, self._multiple) < kind.size:
            return False
        named, is_used_whole = self._entry.members_named(self._name)
        if isinstance(kind, Struct):
            missing = {name for name, each in kind.members.items() if each.offset + each.type.size > nbytes}
            return bool(kind.members.keys() & named) and not missing & named
        if not (isinstance(kind, Array) and kind.is_vector) or is_used_whole or nbytes <= kind.stride:
            return False
        return all("xyzwrgba".index(each) % 4 < nbytes // kind.stride for each in "".join(named))

    def _sized(self, data: bytes, is_raw: bool) -> bytes:
        """Raw bits for a uniform are filled up with zeros to a multiple of 16 bytes."""
        packing.check_size(len(data))
        if not self._is_enough(round_up(len(data), self._multiple) if is_raw else len(data)):
            raise too_few_bytes(len(data), self._kind)
        return self._padded(data)

    def _padded(self, data: bytes) -> bytes:
        size = self._fixed_size or round_up(max(len(data), self._kind.size), 4)
        return data[:size].ljust(size, b"\0")


def too_few_bytes(nbytes: int, kind: Type) -> TooFewBytesError:
    return TooFewBytesError(f"it has {nbytes:,} bytes, but {kind.name} takes at least {kind.size:,}.")


def require_readable(kind: Type, dtype: np.dtype[Any]) -> None:
    """NumPy's defaults are 64 bits wide, so they come by accident and would be read as garbage."""
    if (wide := agreement.unreadable(kind, dtype)) is not None:
        lacks = "no such pair of floats" if wide.kind == "c" else "no 64-bit type"
        raise InputError(f"it holds {wide}, but the binding has {lacks}. Use float32, int32 or uint32.")
