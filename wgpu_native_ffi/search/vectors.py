"""Checking the vectors that users pass, and bringing them into the form that both engines score."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._util.arrays import real_array
from .._util.blocks import slices
from .._util.checks import whole_number
from .._util.threads import in_threads
from ..compute.engine import Numbers, Vectors
from ..compute.metrics import Metric
from ..errors import DimensionMismatchError, InputError
from .keys import MAX_ROWS
from .protocol import MAX_DIM, Engine, Matrix

# Between two vectors of this norm, every score and every step towards it fits float32.
MAX_NORM = 4e18
# GPUs round float32 values under 1.2e-38 to zero, which would change a shorter vector's direction.
MIN_COSINE_NORM = 1e-27

BLOCK_VALUES = 2**22
_SAFE_SQUARE = MAX_NORM**2 / 2
_SAFE_COSINE_SQUARE = 1e-30  # A squared norm
_FLOAT32 = np.dtype(np.float32)

_UNDERFLOWING = 1e-20  # Under this squared norm, float32 may have lost some of the squares.


@dataclass(frozen=True, eq=False)
class StreamedRows:
    """Some ``rows`` of a matrix that is read a block at a time. ``read`` takes a slice or ascending rows.

    Only the caller's thread may read it: h5py holds a lock for as long as a loop over a group's items runs.
    """

    read: Callable[[slice | Numbers], NDArray[Any]]
    rows: range
    dim: int
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.dim

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | Numbers) -> StreamedRows | NDArray[Any]:
        if isinstance(which, slice):
            return replace(self, rows=self.rows[which])
        return self.read(self.rows.start + which)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.read(slice(self.rows.start, self.rows.stop)), dtype)


def _streamed(value: Any) -> StreamedRows | None:
    """An HDF5 dataset can exist only if its user has imported h5py. A closed one is false."""
    dataset: Any = getattr(sys.modules.get("h5py"), "Dataset", ())
    if isinstance(value, dataset):
        if not value:
            raise InputError("The HDF5 dataset's file is closed.")
        if value.ndim == 2 and value.dtype.kind in "fiub":
            return StreamedRows(value.__getitem__, range(len(value)), value.shape[1], value.dtype)
    return value if isinstance(value, StreamedRows) else None


def stored_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    for allowed in (np.float32, np.float16):
        if isinstance(dtype, str | type | np.dtype) and dtype in (allowed, allowed.__name__):
            return np.dtype(allowed)
    raise InputError(f'dtype must be "float32" or "float16", not {dtype!r}.')


def fitting_dtype(array: Matrix) -> np.dtype[Any]:
    """How to hold an array where the user names no dtype."""
    return np.dtype(np.float16 if array.dtype.newbyteorder("=") == np.float16 else np.float32)


def _taken(name: str, value: Any, engine: Engine | None) -> tuple[Matrix, tuple[int, ...]]:
    """The vectors and the value's shape. An array is not copied, nor is a buffer of ``engine``.

    With an engine, an HDF5 dataset is not read yet either.
    """
    if engine and type(value) is not np.ndarray:
        if (resident := engine.resident(value)) is not None:
            return resident, value.shape
        if (streamed := _streamed(value)) is not None:
            return streamed, streamed.shape
    array = real_array(name, value)
    return array[None] if array.ndim == 1 else array, array.shape


def shaped_vectors(name: str, value: Any, dim: int, engine: Engine | None = None) -> tuple[Matrix, bool]:
    """The vectors, and whether the value was a single one."""
    if type(value) is np.ndarray and value.dtype is _FLOAT32 and value.shape in ((dim,), (1, dim)):
        return (value[None], True) if value.ndim == 1 else (value, False)
    array, shape = _taken(name, value, engine)
    if 0 < len(shape) < 3 and shape[-1] == dim:
        return array, len(shape) == 1
    if shape == (0,):
        return array.reshape(0, dim), False
    raise DimensionMismatchError(f"{name} must have shape (n, {dim}) or ({dim},), not {shape}.")


def matrix(name: str, value: Any, engine: Engine | None = None) -> Matrix:
    """For vectors that set the dimension themselves."""
    array, shape = _taken(name, value, engine)
    if len(shape) != 2 or not shape[1]:
        raise DimensionMismatchError(f"{name} must have shape (n, dim) with dim above 0, not {shape}.")
    whole_number("dim", shape[1], 1, MAX_DIM)
    if len(array) > MAX_ROWS:
        raise InputError(f"{name} may have at most {MAX_ROWS:,} rows, not {len(array):,}.")
    return array


def checked_vectors(
    name: str, value: Any, dim: int, metric: Metric, engine: Engine | None = None
) -> tuple[Matrix, bool]:
    """`shaped_vectors` that ``metric`` can score."""
    array, single = shaped_vectors(name, value, dim, engine)
    if type(array) is StreamedRows:
        array = np.asarray(array)
    if not _is_plainly_safe(array, _SAFE_COSINE_SQUARE if metric is Metric.COSINE else 0):
        for _ in stored_blocks(array, _FLOAT32, metric, name=name):  # For its checks
            pass
    return array, single


def stored_blocks(
    array: Matrix,
    dtype: np.dtype[Any],
    metric: Metric,
    ids: NDArray[Any] | None = None,
    first: int = 0,
    chosen: Numbers | None = None,
    name: str = "vectors",
) -> Generator[Matrix, None, None]:
    """The rows, or the ``chosen`` ones, in blocks, rounded and checked. Errors count from ``first``.

    Those of a buffer stay in it, and are rounded as they are stored.
    """
    min_square, size = (
        _SAFE_COSINE_SQUARE if metric is Metric.COSINE else 0,
        BLOCK_VALUES // array.shape[1] or 1,
    )

    def block(rows: slice | Numbers) -> NDArray[Any]:
        given = np.asarray(array[rows])
        if dtype == _FLOAT32 and len(given) == 1 and _is_plainly_safe(given, min_square):
            return given
        with np.errstate(all="ignore"):
            rounded = np.ascontiguousarray(given, dtype)
            fault = _fault(given, rounded, min_square)
        if fault:
            row = rows.start + fault[0] if isinstance(rows, slice) else int(rows[fault[0]])
            named = "" if ids is None else f" (id {ids.item(row)!r:.80})"
            raise InputError(f"{name}: row {first + row}{named} {fault[1]}")
        return rounded

    if isinstance(array, np.ndarray) and chosen is None and 0 < len(array) <= size:
        yield block(slice(0, size))
        return
    parts: list[Any] = list(slices(len(array if chosen is None else chosen), size))
    if isinstance(array, np.ndarray | StreamedRows):
        apply: Any = in_threads if isinstance(array, np.ndarray) else map
        yield from apply(block, parts if chosen is None else [chosen[part] for part in parts])
        return
    # Only the norms come to the host, and the rows whose norms leave a doubt.
    norms, safe = array.norms(), min(MAX_NORM / 2, float(np.finfo(dtype).max) * 0.99)
    suspect = np.flatnonzero(
        ~(norms < safe) | ((norms > 0) & (norms < 2 * MIN_COSINE_NORM * bool(min_square)))
    )
    for part in slices(len(suspect), size):
        block(suspect[part])
    yield array if chosen is None else array[chosen]


def _is_plainly_safe(array: Matrix, min_square: float) -> bool:
    """One quick sum clears nearly all contiguous float32 input. NaN fails it too."""
    flags = getattr(array, "flags", None)
    if flags is None or not (array.dtype is _FLOAT32 and flags.c_contiguous and flags.aligned):
        return False
    return not (min_square and len(array) > 1) and min_square <= float(np.vdot(array, array)) < _SAFE_SQUARE


def _fault(given: NDArray[Any], rounded: NDArray[Any], min_square: float) -> tuple[int, str] | None:
    """The first row that cannot be scored, and why."""
    if rounded.dtype == np.float16:  # No finite one is too long or too short. NumPy is quicker on the bits.
        magnitudes = rounded.view(np.uint16) & 0x7FFF
        if magnitudes.max() < 0x7C00:
            return None
        return _not_finite(given, rounded, int(np.argmax(magnitudes.max(axis=1) >= 0x7C00)))
    squares = np.einsum("ij,ij->i", rounded, rounded)
    if np.minimum.reduce(squares) >= min_square and np.maximum.reduce(squares) < _SAFE_SQUARE:
        return None
    rows = np.flatnonzero(~((squares >= min_square) & (squares < _SAFE_SQUARE)))
    norms = np.linalg.norm(rounded[rows].astype(np.float64), axis=1)
    too_short = (norms > 0) & (norms < MIN_COSINE_NORM) & (min_square > 0)
    bad = np.flatnonzero(too_short | ~(norms <= MAX_NORM))
    if not len(bad):
        return None
    row, norm = int(rows[bad[0]]), norms[bad[0]]
    if not np.isfinite(norm):
        return _not_finite(given, rounded, row)
    if norm > MAX_NORM:
        why = f"beyond {MAX_NORM:g} its scores would overflow float32. Scale the data down."
    else:
        why = f"under {MIN_COSINE_NORM:g} float32 loses its direction. Scale it up, or set it to zero."
    return row, f"has length {norm:.3g}; {why}"


def _not_finite(given: NDArray[Any], rounded: NDArray[Any], row: int) -> tuple[int, str]:
    column = np.argmin(np.isfinite(rounded[row]))
    value = given[row, column]
    why = f"not a finite {rounded.dtype}."
    if rounded.dtype == np.float16 and np.isfinite(value):
        why = 'beyond float16, which ends at 65,504. Scale the data down, or use dtype="float32".'
    return row, f"holds {value} in column {column}, which is {why}"


def prepared(queries: NDArray[Any], metric: Metric) -> Vectors:
    """Contiguous float32, and of norm 1 or 0 for cosine."""
    if queries.dtype is not _FLOAT32 or not queries.flags.c_contiguous:
        with np.errstate(all="ignore"):
            queries = np.ascontiguousarray(queries, np.float32)
    if metric is not Metric.COSINE:
        return queries
    with np.errstate(all="ignore"):
        return _unit(queries)


def unit_centroids(means: Vectors, before: Vectors) -> Vectors:
    """Scaled to norm 1. A mean of 0 has no direction, so that centroid stays as it was ``before``."""
    return np.where(means.any(axis=1, keepdims=True), prepared(means, Metric.COSINE), before)


def _unit(queries: Vectors) -> Vectors:
    # A sum along contiguous rows gives a query the same bits in any batch.
    unit = np.square(queries)
    squares = np.add.reduce(unit, axis=1, keepdims=True)
    np.divide(queries, np.sqrt(squares), out=unit)
    if np.minimum.reduce(squares, axis=None) < _UNDERFLOWING:
        tiny = squares[:, 0] < _UNDERFLOWING
        wide = queries[tiny].astype(np.float64)
        unit[tiny] = wide / np.sqrt(np.add.reduce(wide * wide, axis=1, keepdims=True) + 1e-300)  # 0 stays 0.
    return unit
