"""Exact search of binary codes."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._util.blocks import slices
from .._util.checks import whole_number
from .._util.ids import Ids
from .._util.sizes import ceil_div
from ..compute.choice import DeviceChoice
from ..compute.metrics import Metric
from ..errors import DimensionMismatchError, InputError
from .engines import engine_for
from .files.container import Writer
from .files.contents import Saved
from .flat import ExactIndex
from .protocol import MAX_DIM, Engine, Matrix
from .rows.table import Table
from .vectors import BLOCK_VALUES, shaped_vectors

_PACK = "Pack the bits with np.packbits(bits, axis=-1)."


class BitsTable(Table):
    """Its ``dim`` counts bytes. Between vectors of bits, the squared distance is the Hamming distance."""

    def __init__(self, engine: Engine, n_bits: int) -> None:
        super().__init__(engine, ceil_div(n_bits, 8), Metric.SQEUCLIDEAN, np.dtype(np.uint8))
        self.n_bits = n_bits

    def _as_matrix(self, name: str, value: ArrayLike) -> tuple[Matrix, bool]:
        try:
            array, single = shaped_vectors(name, value, self.dim, self.engine)
        except DimensionMismatchError as error:
            raise DimensionMismatchError(f"{error} That is {self.n_bits:,} bits, as bytes. {_PACK}") from None
        if array.dtype.kind not in "iu" and len(array):
            raise InputError(f"{name} must hold bytes, not {array.dtype} values. {_PACK}")
        return array, single

    def as_matrix(self, vectors: ArrayLike) -> Matrix:
        return self._as_matrix("vectors", vectors)[0]

    def blocks(self, array: Matrix, ids: Ids | None = None, first: int = 0) -> Generator[Matrix, None, None]:
        for part in slices(len(array), BLOCK_VALUES // self.dim or 1):
            yield self._checked("vectors", np.asarray(array[part]), first + part.start)

    def queries(self, queries: ArrayLike) -> tuple[Matrix, bool]:
        self.require_own_columns("queries", queries)
        array, single = self._as_matrix("queries", queries)
        return self._checked("queries", np.asarray(array), 0), single

    def _checked(self, name: str, given: NDArray[Any], first: int) -> NDArray[np.uint8]:
        packed, spare = np.ascontiguousarray(given, np.uint8), 2 ** (-self.n_bits % 8) - 1
        if given.dtype.itemsize > 1 and (wrong := packed != given).any():
            row, column = np.argwhere(wrong)[0]
            raise InputError(
                f"{name}: row {first + row} holds {given[row, column]} in column {column}, "
                "which is not a byte from 0 to 255."
            )
        if spare and len(rows := np.flatnonzero(packed[:, -1] & spare)):
            raise InputError(
                f"{name}: row {first + rows[0]} has a bit set beyond its {self.n_bits:,}; the last byte's "
                f"lowest {-self.n_bits % 8} must be zeros, as np.packbits leaves them."
            )
        return packed


class BinaryIndex(ExactIndex):
    """Exact search by Hamming distance. Vectors are rows of bytes, as ``np.packbits`` makes them.

    It has the calls of `FlatIndex`. Scores are whole numbers, as float32.

    >>> index = wn.BinaryIndex(8, device="cpu")
    >>> index.add([[0b0000_0000], [0b1111_0000], [0b1000_0001]]).tolist()
    [0, 1, 2]
    >>> scores, ids = index.search([0b1000_0000], k=2)
    >>> scores.tolist(), ids.tolist()
    ([1.0, 1.0], [0, 2])

    :param n_bits: those of a vector.
    :param device: as for `FlatIndex`.
    """

    KIND = "binary"
    _table: BitsTable

    def __init__(self, n_bits: int, *, device: DeviceChoice = None) -> None:
        super().__init__(BitsTable(engine_for(device), whole_number("n_bits", n_bits, 1, MAX_DIM)))

    @property
    def n_bits(self) -> int:
        """Those of a vector."""
        return self._table.n_bits

    @property
    def dim(self) -> int:
        """The same as `n_bits`."""
        return self.n_bits

    @property
    def metric(self) -> str:
        """Always ``"hamming"``."""
        return "hamming"

    def _file_version(self) -> int:
        return 2

    def _write_own(self, writer: Writer) -> dict[str, Any]:
        return {"dim": self.n_bits, "metric": self.metric}

    @classmethod
    def _saved_arguments(cls, saved: Saved) -> dict[str, Any]:
        saved.choice("metric", "hamming")
        saved.reader.require("vectors", saved.choice("dtype", "uint8"), (saved.count, ceil_div(saved.dim, 8)))
        return {"n_bits": saved.dim}
