"""What a small value means for a binding, which the shader's declaration decides. See docs/kernels.md."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import as_array
from ..errors import InputError, ValidationError
from ..sizes import round_up
from .dtypes import storable_dtype
from .wgsl import agreement, packing
from .wgsl.layout import Scalar, Struct, Type, extent, unwrapped


class TooFewBytesError(InputError, ValidationError):
    """Callers may catch it as either."""


class Packer:
    """Makes the bytes for one binding. ``space`` is "uniform", "immediate" or "storage".

    ``quick`` has a function for some types of value. If that raises or returns None, `pack` gives the reason.
    """

    def __init__(self, kind: Type, space: str, accessed: Callable[[], frozenset[str]]) -> None:
        self._kind, self._accessed = kind, accessed
        self._multiple = 16 if space == "uniform" else 4
        self._fixed_size = None if space == "storage" else round_up(kind.size, self._multiple)
        self._as_they_are: set[tuple[np.dtype[Any], tuple[int, ...]]] = set()
        self._extent = extent(kind)
        self.quick: dict[type, Callable[[Any], bytes | None]] = {bytes: self._raw}
        if self._fixed_size and isinstance(scalar := unwrapped(kind), Scalar):
            padding = bytes(self._fixed_size - scalar.size)
            pack = struct.Struct(f"<{packing.struct_format(scalar.dtype)}{len(padding)}x").pack
            self.quick |= {int: pack, float: pack, scalar.dtype.type: lambda value: value.tobytes() + padding}

    def _raw(self, data: bytes) -> bytes | None:
        return self._padded(data) if self._extent <= len(data) <= packing.MAX_VALUE_BYTES else None

    def pack(self, value: object) -> tuple[bytes, str | None]:
        """The bytes, and how their layout differs from the declared one if that could not be put right."""
        if isinstance(value, bytes | bytearray | memoryview):
            return self._sized(bytes(value), is_raw=True), None
        if isinstance(value, np.generic | np.ndarray):
            if (value.dtype, value.shape) in self._as_they_are:
                return self._padded(value.tobytes()), None
            return self._from_numpy(as_array("it", value))
        return self._padded(packing.pack(self._kind, value)), None

    def _from_numpy(self, array: NDArray[Any]) -> tuple[bytes, str | None]:
        kind, dtype = self._kind, storable_dtype(array.dtype)
        packing.check_size(array.nbytes)
        array = np.asarray(array, dtype)
        wide = agreement.unreadable(kind, dtype)
        difference = agreement.difference(kind, dtype, array.shape)
        if agreement.is_bytes(dtype):
            return self._sized(array.tobytes(), is_raw=True), None
        if wide is None and not difference and self._is_enough(array.nbytes):
            if len(self._as_they_are) < 16:
                self._as_they_are.add((dtype, array.shape))
            return self._padded(array.tobytes()), None
        try:
            if dtype.kind != "c":
                return self._padded(self._converted(array, wide is None)), None
        except packing.ShapeError as error:
            if wide is not None:
                raise InputError(f"it holds {wide}, and could not be converted: {error}") from None
        require_readable(kind, dtype)
        return self._sized(array.tobytes(), is_raw=False), difference

    def _converted(self, array: NDArray[Any], is_narrow: bool) -> bytes:
        """By names or shape, or else number by number if the type has only one kind of scalar."""
        kind = self._kind
        is_bits = is_narrow and agreement.takes_bits(kind)
        if is_bits and array.dtype.itemsize < 4:
            raise packing.ShapeError("Narrower data for 32-bit integers is raw bits.")
        try:
            return packing.pack(kind, array, keep_bits=is_bits)
        except packing.ShapeError:
            if array.dtype.names or is_bits:
                raise
            scalar, *others = kind.scalars
            nbytes = array.size * scalar.itemsize
            if not others and not agreement.difference(kind, scalar, array.shape) and self._is_enough(nbytes):
                packing.check_size(nbytes)
                return packing.converted(array, scalar, kind.name).tobytes()
            if is_narrow:
                raise
        return packing.pack(kind, array.tolist())  # Such as np.array([0.1, 10]) for a struct of f32 and u32

    def _is_enough(self, nbytes: int) -> bool:
        """The last members of a struct may be left out if they are padding, which the shader never names."""
        kind = self._kind
        if round_up(nbytes, 4) >= self._extent:
            return True
        if not isinstance(kind, Struct) or round_up(nbytes, self._multiple) < kind.size:
            return False
        missing = {name for name, each in kind.members.items() if each.offset + each.type.size > nbytes}
        return bool(kind.members.keys() & self._accessed()) and not missing & self._accessed()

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
