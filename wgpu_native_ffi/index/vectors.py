"""Checking the vectors that users pass."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import real_array
from ..blocks import slices
from ..engines.metrics import Metric
from ..errors import DimensionMismatchError, InputError

# Between two vectors this long, every score and every step towards it fits float32.
LONGEST = 4e18
# GPUs round float32 values under 1.2e-38 to zero, which would change a shorter vector's direction.
SHORTEST_FOR_COSINE = 1e-27

SLICE_VALUES = 2**20
_SAFE_SQUARE = LONGEST**2 / 2
_SURELY_LONG_ENOUGH = 1e-30  # A squared length
_FLOAT32 = np.dtype(np.float32)


def checked_vectors(name: str, value: Any, dim: int, metric: Metric) -> tuple[NDArray[Any], bool]:
    """A 2-D array, not copied or converted if it was one, and whether the value was a single vector."""
    array = real_array(name, value)
    if array.shape == (0,):
        array = array.reshape(0, dim)
    if array.ndim not in (1, 2) or array.shape[-1] != dim:
        raise DimensionMismatchError(f"{name} must have shape (n, {dim}) or ({dim},), not {array.shape}.")
    single = array.ndim == 1
    if single:
        array = array[None]

    # One quick sum clears nearly every input. NaN fails it too.
    least = _SURELY_LONG_ENOUGH if metric is Metric.COSINE else 0
    if (least and len(array) > 1) or not (
        _is_plain(array) and least <= float(np.vdot(array, array)) < _SAFE_SQUARE
    ):
        with np.errstate(all="ignore"):
            for part in slices(len(array), SLICE_VALUES // dim or 1):
                _check_rows(name, array[part], part.start, least)
    return array, single


def _is_plain(array: NDArray[Any]) -> bool:
    """Can NumPy sum it as float32 without a copy?"""
    flags = array.flags
    return array.dtype is _FLOAT32 and flags.c_contiguous and flags.aligned


def _check_rows(name: str, given: NDArray[Any], first: int, least: float) -> None:
    rounded = given.astype(np.float32, copy=False)
    squares = np.einsum("ij,ij->i", rounded, rounded)
    if np.minimum.reduce(squares) >= least and np.maximum.reduce(squares) < _SAFE_SQUARE:
        return
    rows = np.flatnonzero(~((squares >= least) & (squares < _SAFE_SQUARE)))
    lengths = np.linalg.norm(rounded[rows].astype(np.float64), axis=1)
    too_short = (lengths > 0) & (lengths < SHORTEST_FOR_COSINE) & (least > 0)
    bad = np.flatnonzero(too_short | ~(lengths <= LONGEST))
    if not len(bad):
        return
    row, length = rows[bad[0]], lengths[bad[0]]
    where = f"{name}: row {first + row}"
    if len(columns := np.flatnonzero(~np.isfinite(rounded[row]))):
        value = given[row, columns[0]]
        raise InputError(f"{where} holds {value} in column {columns[0]}, which is not a finite float32.")
    if length > LONGEST:
        raise InputError(
            f"{where} has length {length:.3g}; beyond {LONGEST:g} its scores would overflow float32. "
            "Scale the data down."
        )
    raise InputError(
        f"{where} has length {length:.3g}; under {SHORTEST_FOR_COSINE:g} float32 loses its direction. "
        "Scale it up, or set it to zero."
    )
