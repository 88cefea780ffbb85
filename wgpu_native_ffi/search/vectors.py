"""Checks the vectors that users pass, and converts them to the form that both engines score.

Vectors come as an array in host memory, as a buffer on the engine's device (`protocol.Resident`), or as a
dataset that is read a block at a time (`StreamedRows`). Shapes are checked first, without reading any values.
The values are then checked block by block: each must be finite, and each row's norm within the limits below.

A parameter called ``name`` is the name of the user's argument, for error messages.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._util.arrays import as_real_array
from .._util.blocks import split_slices
from .._util.checks import checked_int
from .._util.threads import MAX_THREADS, map_in_threads
from ..compute.engine import Indices, Vectors
from ..compute.metrics import Metric
from ..errors import DimensionMismatchError, InputError
from .keys import MAX_ROWS
from .protocol import MAX_DIM, Engine, Matrix

# The largest norm of a vector. Between two such vectors, every score and every intermediate sum fits float32.
MAX_NORM = 4e18
# The smallest norm above 0 for cosine. GPUs round float32 values under 1.2e-38 to zero, which would change a
# shorter vector's direction.
MIN_COSINE_NORM = 1e-27

# How many values are converted or copied at a time, which bounds the temporary memory on the host.
BLOCK_VALUES = 2**22
UNCOPIED_BLOCK_VALUES = 2**23  # How many values are checked at a time where they lie
MIN_THREAD_VALUES = 2**19  # Checking this many values takes longer than starting a thread for them.

# A squared norm between these two, summed in float32, is safely within the limits above. Only the rows
# outside this range need a precise check.
_MAX_SAFE_SQUARE = MAX_NORM**2 / 2
_MIN_SAFE_COSINE_SQUARE = 1e-30

# Under this squared norm, some of the squares may have underflowed in float32.
_UNDERFLOW_SQUARE = 1e-20

_FLOAT32 = np.dtype(np.float32)
_FLOAT16_MAGNITUDE_MASK = 0x7FFF  # All the bits but the sign
_FLOAT16_INFINITY_BITS = 0x7C00  # Finite magnitudes have smaller bit patterns, and NaNs have larger ones.


@dataclass(frozen=True, eq=False)
class StreamedRows:
    """A range of the rows of a matrix that is read a block at a time, such as an HDF5 dataset.

    Indexing with a slice only narrows the range. Indexing with ascending row numbers reads those rows, and
    ``np.asarray`` reads the whole range.

    Only the caller's thread may read the rows, because it may be holding h5py's lock: h5py keeps that for as
    long as a loop over a group's items runs.
    """

    read: Callable[[slice | Indices], NDArray[Any]]  # Reads a slice or ascending rows of the whole matrix.
    rows: range
    dim: int
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.dim

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selection: slice | Indices) -> StreamedRows | NDArray[Any]:
        if isinstance(selection, slice):
            return replace(self, rows=self.rows[selection])
        return self.read(self.rows.start + selection)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.read(slice(self.rows.start, self.rows.stop)), dtype)


def _as_streamed(value: Any) -> StreamedRows | None:
    """Return ``value`` as `StreamedRows` if it is that already, or a 2-D HDF5 dataset of real numbers."""
    # A dataset can exist only if the user has imported h5py, so there is no need to import it here.
    dataset_type: Any = getattr(sys.modules.get("h5py"), "Dataset", ())
    if isinstance(value, dataset_type):
        if not value:  # A dataset is false once its file is closed.
            raise InputError("The HDF5 dataset's file is closed.")
        if value.ndim == 2 and value.dtype.kind in "fiub":
            return StreamedRows(value.__getitem__, range(len(value)), value.shape[1], value.dtype)
    return value if isinstance(value, StreamedRows) else None


def parse_storage_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Check a user's ``dtype=`` option, and return it as a NumPy dtype."""
    for allowed in (np.float32, np.float16):
        if isinstance(dtype, str | type | np.dtype) and dtype in (allowed, allowed.__name__):
            return np.dtype(allowed)
    raise InputError(f'dtype must be "float32" or "float16", not {dtype!r}.')


def default_dtype(array: Matrix) -> np.dtype[Any]:
    """Return the dtype to store an array in when the user names none: float16 for float16, else float32."""
    is_float16 = array.dtype.newbyteorder("=") == np.float16
    return np.dtype(np.float16 if is_float16 else np.float32)


def _as_rows(name: str, value: Any, engine: Engine | None) -> tuple[Matrix, tuple[int, ...]]:
    """Return a user's value as rows, and the shape in which it was given. A 1-D value becomes one row.

    An array is not copied. With an ``engine``, a buffer on its device stays there, and an HDF5 dataset is not
    read yet.
    """
    if engine and type(value) is not np.ndarray:
        resident = engine.as_resident(value)
        if resident is not None:
            return resident, value.shape
        streamed = _as_streamed(value)
        if streamed is not None:
            return streamed, streamed.shape

    array = as_real_array(name, value)
    rows = array[None] if array.ndim == 1 else array
    return rows, array.shape


def as_matrix_of_dim(name: str, value: Any, dim: int, engine: Engine | None = None) -> tuple[Matrix, bool]:
    """Return one or more vectors as a matrix of ``dim`` columns, and whether ``value`` was a 1-D vector.

    Only the shape is checked, not the values.
    """
    # One float32 vector takes a shortcut, as a search for one query is timed in microseconds.
    if type(value) is np.ndarray and value.dtype is _FLOAT32 and value.shape in ((dim,), (1, dim)):
        if value.ndim == 1:
            return value[None], True
        return value, False

    array, shape = _as_rows(name, value, engine)
    if len(shape) in (1, 2) and shape[-1] == dim:
        return array, len(shape) == 1
    if shape == (0,):  # An empty list means no vectors.
        return array.reshape(0, dim), False
    raise DimensionMismatchError(f"{name} must have shape (n, {dim}) or ({dim},), not {shape}.")


def as_matrix_of_any_dim(name: str, value: Any, engine: Engine | None = None) -> Matrix:
    """Return 2-D vectors as a matrix, for a call that takes its dimension from them.

    Only the shape is checked, not the values.
    """
    array, shape = _as_rows(name, value, engine)
    if len(shape) != 2 or shape[1] == 0:
        raise DimensionMismatchError(f"{name} must have shape (n, dim) with dim above 0, not {shape}.")
    checked_int("dim", shape[1], 1, MAX_DIM)
    if len(array) > MAX_ROWS:
        raise InputError(f"{name} may have at most {MAX_ROWS:,} rows, not {len(array):,}.")
    return array


def as_scorable_matrix(
    name: str, value: Any, dim: int, metric: Metric, engine: Engine | None = None
) -> tuple[Matrix, bool]:
    """Return the result of `as_matrix_of_dim`, after checking that ``metric`` can score every vector.

    The matrix keeps its dtype. An HDF5 dataset is read whole.
    """
    array, is_single = as_matrix_of_dim(name, value, dim, engine)
    if type(array) is StreamedRows:
        array = np.asarray(array)

    min_safe_square = _MIN_SAFE_COSINE_SQUARE if metric is Metric.COSINE else 0
    values = array.shape[0] * dim
    if values >= 2 * MIN_THREAD_VALUES or not _is_plainly_safe(array, min_safe_square):
        # The blocks are not needed, but making them raises for the first bad row.
        max_values = max(values // MAX_THREADS + dim, MIN_THREAD_VALUES)
        for _ in validate_in_blocks(array, _FLOAT32, metric, name=name, max_values=max_values):
            pass
    return array, is_single


def validate_in_blocks(
    array: Matrix,
    dtype: np.dtype[Any],
    metric: Metric,
    ids: NDArray[Any] | None = None,
    first: int = 0,
    only_rows: Indices | None = None,
    name: str = "vectors",
    max_values: int = UNCOPIED_BLOCK_VALUES,
) -> Generator[Matrix, None, None]:
    """Yield the rows of ``array`` in blocks, rounded to ``dtype`` and checked for ``metric``.

    Rows in a device buffer stay there. They are yielded as one block, which a store rounds as it copies them.

    :param ids: the rows' ids, if an error message is to name them.
    :param first: the number by which an error message calls the array's first row.
    :param only_rows: the ascending numbers of the rows to yield, or None for all.
    :param max_values: the most values in a block. Threads check several blocks at a time.
    :raises InputError: for the first row that cannot be scored.
    """
    min_safe_square = _MIN_SAFE_COSINE_SQUARE if metric is Metric.COSINE else 0
    # Rows that need no copy take no memory, so they go in larger blocks, which upload faster.
    needs_no_copy = only_rows is None and dtype == _FLOAT32 and _is_contiguous_float32(array)
    block_values = max_values if needs_no_copy else min(max_values, BLOCK_VALUES)
    block_rows = max(block_values // array.shape[1], 1)

    def round_and_check(rows: slice | Indices) -> NDArray[Any]:
        original = np.asarray(array[rows])
        if dtype == _FLOAT32 and _is_plainly_safe(original, min_safe_square):
            return original

        with np.errstate(all="ignore"):
            rounded = np.ascontiguousarray(original, dtype)
            bad_row = _find_bad_row(original, rounded, min_safe_square)
        if bad_row is None:
            return rounded

        row_in_block, problem = bad_row
        row = rows.start + row_in_block if isinstance(rows, slice) else int(rows[row_in_block])
        id_note = "" if ids is None else f" (id {ids.item(row)!r:.80})"
        raise InputError(f"{name}: row {first + row}{id_note} {problem}")

    # An array that fits one block needs no threads.
    if isinstance(array, np.ndarray) and only_rows is None and 0 < len(array) <= block_rows:
        yield round_and_check(slice(0, block_rows))
        return

    # Rows in a device buffer are checked by their norms. A row is read back only if its norm leaves a doubt.
    if not isinstance(array, np.ndarray | StreamedRows):
        doubtful_rows = _find_doubtful_rows(array.norms(), dtype, metric)
        for part in split_slices(len(doubtful_rows), block_rows):
            round_and_check(doubtful_rows[part])  # This raises for a bad row. Its result is not needed.
        yield array if only_rows is None else array[only_rows]
        return

    selections: list[slice | Indices]
    if only_rows is None:
        selections = list(split_slices(len(array), block_rows))
    else:
        selections = [only_rows[part] for part in split_slices(len(only_rows), block_rows)]

    if isinstance(array, np.ndarray):
        yield from map_in_threads(round_and_check, selections)
    else:  # Only this thread may read `StreamedRows`.
        yield from map(round_and_check, selections)


def _find_doubtful_rows(norms: Vectors, dtype: np.dtype[Any], metric: Metric) -> Indices:
    """Return the rows whose norms are NaN, or are near or beyond a limit of ``metric`` or of ``dtype``."""
    max_safe_norm = min(MAX_NORM / 2, float(np.finfo(dtype).max) * 0.99)
    is_doubtful = ~(norms < max_safe_norm)  # The negation makes this true for NaN.
    if metric is Metric.COSINE:
        is_doubtful |= (norms > 0) & (norms < 2 * MIN_COSINE_NORM)
    return np.flatnonzero(is_doubtful)


def _is_contiguous_float32(array: Matrix) -> bool:
    flags = getattr(array, "flags", None)
    return flags is not None and array.dtype is _FLOAT32 and flags.c_contiguous and flags.aligned


def _is_plainly_safe(array: Matrix, min_safe_square: float) -> bool:
    """Tell whether one sum of all the squares proves that every row can be scored.

    This quick test clears nearly all contiguous float32 input. False only means that the rows need the full
    check. A NaN anywhere makes the sum NaN, which fails the test.
    """
    if not _is_contiguous_float32(array):
        return False
    if min_safe_square and len(array) > 1:  # A sum over several rows gives no lower bound for any of them.
        return False
    return min_safe_square <= float(np.vdot(array, array)) < _MAX_SAFE_SQUARE


def _find_bad_row(
    original: NDArray[Any], rounded: NDArray[Any], min_safe_square: float
) -> tuple[int, str] | None:
    """Return the first row of ``rounded`` that cannot be scored and what is wrong with it, or else None.

    ``original`` is the block before rounding. ``min_safe_square`` is 0 if the metric allows any short row.
    """
    # No finite float16 row is too long or too short. NumPy tests the bits more quickly than the values.
    if rounded.dtype == np.float16:
        magnitudes = rounded.view(np.uint16) & _FLOAT16_MAGNITUDE_MASK
        if magnitudes.max() < _FLOAT16_INFINITY_BITS:
            return None
        row = int(np.argmax(magnitudes.max(axis=1) >= _FLOAT16_INFINITY_BITS))
        return row, _describe_non_finite(original, rounded, row)

    squares = np.einsum("ij,ij->i", rounded, rounded)
    if np.minimum.reduce(squares) >= min_safe_square and np.maximum.reduce(squares) < _MAX_SAFE_SQUARE:
        return None

    # The float32 squares may have overflowed or underflowed, so the doubtful rows are measured in float64.
    doubtful_rows = np.flatnonzero(~((squares >= min_safe_square) & (squares < _MAX_SAFE_SQUARE)))
    norms = np.linalg.norm(rounded[doubtful_rows].astype(np.float64), axis=1)
    is_bad = ~(norms <= MAX_NORM)  # The negation makes this true for NaN.
    if min_safe_square > 0:
        is_bad |= (norms > 0) & (norms < MIN_COSINE_NORM)
    if not is_bad.any():
        return None

    first_bad = is_bad.argmax()
    row = int(doubtful_rows[first_bad])
    norm = norms[first_bad]
    if not np.isfinite(norm):
        return row, _describe_non_finite(original, rounded, row)
    if norm > MAX_NORM:
        reason = f"beyond {MAX_NORM:g} its scores would overflow float32. Scale the data down."
    else:
        reason = f"under {MIN_COSINE_NORM:g} float32 loses its direction. Scale it up, or set it to zero."
    return row, f"has length {norm:.3g}; {reason}"


def _describe_non_finite(original: NDArray[Any], rounded: NDArray[Any], row: int) -> str:
    """Describe the first value of a row that is not finite after rounding, for an error message."""
    column = np.argmin(np.isfinite(rounded[row]))
    value = original[row, column]
    if rounded.dtype == np.float16 and np.isfinite(value):
        reason = 'beyond float16, which ends at 65,504. Scale the data down, or use dtype="float32".'
    else:
        reason = f"not a finite {rounded.dtype}."
    return f"holds {value} in column {column}, which is {reason}"


def prepare_vectors(vectors: NDArray[Any], metric: Metric) -> Vectors:
    """Return vectors as the engines score them: contiguous float32, and for cosine of norm 1 or 0.

    The result is the same array if nothing has to change.
    """
    if vectors.dtype is not _FLOAT32 or not vectors.flags.c_contiguous:
        with np.errstate(all="ignore"):
            vectors = np.ascontiguousarray(vectors, np.float32)
    if metric is not Metric.COSINE:
        return vectors
    with np.errstate(all="ignore"):
        return _normalize(vectors)


def normalize_centroids(means: Vectors, before: Vectors) -> Vectors:
    """Return the clusters' means scaled to norm 1, as the next centroids of spherical k-means.

    A mean of 0 has no direction, so that cluster keeps its previous centroid, from ``before``.
    """
    has_direction = means.any(axis=1, keepdims=True)
    return np.where(has_direction, prepare_vectors(means, Metric.COSINE), before)


def _normalize(vectors: Vectors) -> Vectors:
    """Return contiguous float32 vectors scaled to norm 1. A vector of zeros stays zero."""
    result = np.square(vectors)  # This array holds the squares first, and is then reused for the result.
    # A sum along contiguous rows gives a query the same bits in any batch.
    squared_norms = np.add.reduce(result, axis=1, keepdims=True)
    np.divide(vectors, np.sqrt(squared_norms), out=result)

    # Very short vectors are done again in float64. The 1e-300 keeps a zero vector from becoming 0 / 0.
    if np.minimum.reduce(squared_norms, axis=None) < _UNDERFLOW_SQUARE:
        is_tiny = squared_norms[:, 0] < _UNDERFLOW_SQUARE
        widened = vectors[is_tiny].astype(np.float64)
        norms = np.sqrt(np.add.reduce(widened * widened, axis=1, keepdims=True) + 1e-300)
        result[is_tiny] = widened / norms
    return result
