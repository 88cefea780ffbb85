"""`BinaryIndex`: exact search of bit vectors by Hamming distance.

Vectors are passed and stored as packed bytes, with the first bit in the highest bit of the first byte.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._util.blocks import split_slices
from .._util.checks import checked_int
from .._util.ids import Ids
from .._util.sizes import ceil_div
from ..compute.choice import DeviceChoice
from ..compute.metrics import Metric
from ..errors import DimensionMismatchError, InputError
from .engines import engine_for
from .files.container import Writer
from .files.contents import SavedIndex
from .flat import ExactIndex
from .protocol import MAX_DIM, Engine, Matrix
from .rows.table import Table
from .vectors import BLOCK_VALUES, as_matrix_of_dim

_PACKING_ADVICE = "Pack the bits with np.packbits(bits, axis=-1)."


class BitsTable(Table):
    """A table of packed bit vectors, which checks its input as bytes instead of as floats.

    Its ``dim`` counts bytes. Its metric is squared Euclidean distance, which between vectors of bits is the
    Hamming distance.
    """

    def __init__(self, engine: Engine, n_bits: int) -> None:
        super().__init__(engine, ceil_div(n_bits, 8), Metric.SQEUCLIDEAN, np.dtype(np.uint8))
        self.n_bits = n_bits

    def as_matrix(self, vectors: ArrayLike) -> Matrix:
        return self._as_integer_matrix("vectors", vectors)[0]

    def checked_blocks(
        self, array: Matrix, ids: Ids | None = None, first: int = 0
    ) -> Generator[Matrix, None, None]:
        block_rows = max(BLOCK_VALUES // self.dim, 1)
        for part in split_slices(len(array), block_rows):
            yield self._as_packed_bytes("vectors", np.asarray(array[part]), first + part.start)

    def check_queries(self, queries: ArrayLike) -> tuple[Matrix, bool]:
        self.require_same_column_names("queries", queries)
        array, is_single = self._as_integer_matrix("queries", queries)
        return self._as_packed_bytes("queries", np.asarray(array), 0), is_single

    def _as_integer_matrix(self, name: str, value: ArrayLike) -> tuple[Matrix, bool]:
        """Check the shape and dtype of a user's vectors. Return them in 2-D, and whether they were 1-D."""
        try:
            array, is_single = as_matrix_of_dim(name, value, self.dim, self.engine)
        except DimensionMismatchError as error:
            raise DimensionMismatchError(
                f"{error} That is {self.n_bits:,} bits, as bytes. {_PACKING_ADVICE}"
            ) from None
        if array.dtype.kind not in "iu" and len(array):
            raise InputError(f"{name} must hold bytes, not {array.dtype} values. {_PACKING_ADVICE}")
        return array, is_single

    def _as_packed_bytes(self, name: str, integers: NDArray[Any], first_row: int) -> NDArray[np.uint8]:
        """Return rows of integers as uint8, after checking that all are bytes and no padding bit is set.

        Error messages count the rows from ``first_row``.
        """
        packed = np.ascontiguousarray(integers, np.uint8)
        if integers.dtype.itemsize > 1:  # Any int8 is taken as a bit pattern, even a negative one.
            is_out_of_range = packed != integers
            if is_out_of_range.any():
                row, column = np.argwhere(is_out_of_range)[0]
                raise InputError(
                    f"{name}: row {first_row + row} holds {integers[row, column]} in column {column}, "
                    "which is not a byte from 0 to 255."
                )

        padding_bits = -self.n_bits % 8
        if padding_bits:
            padding_mask = 2**padding_bits - 1
            bad_rows = np.flatnonzero(packed[:, -1] & padding_mask)
            if len(bad_rows):
                raise InputError(
                    f"{name}: row {first_row + bad_rows[0]} has a bit set beyond its {self.n_bits:,} bits; "
                    f"the last byte's lowest {padding_bits} must be zeros, as np.packbits leaves them."
                )
        return packed


class BinaryIndex(ExactIndex):
    """An index for exact search of bit vectors by Hamming distance, the number of bits that differ.

    Vectors and queries are rows of bytes, as ``np.packbits`` makes them. Scores are whole numbers, as
    float32. It has the same methods as `FlatIndex`.

    >>> index = wn.BinaryIndex(8, device="cpu")
    >>> index.add([[0b0000_0000], [0b1111_0000], [0b1000_0001]]).tolist()
    [0, 1, 2]
    >>> scores, ids = index.search([0b1000_0000], k=2)
    >>> scores.tolist(), ids.tolist()
    ([1.0, 1.0], [0, 2])

    :param n_bits: the number of bits in each vector. A vector takes ``n_bits / 8`` bytes, rounded up, and any
        padding bits must be zero.
    :param device: where the index runs, as for `FlatIndex`.
    """

    KIND = "binary"
    _table: BitsTable

    def __init__(
        self, n_bits: int, *, device: DeviceChoice = None, attribute_types: dict[str, str] | None = None
    ) -> None:
        engine = engine_for(device)
        super().__init__(BitsTable(engine, checked_int("n_bits", n_bits, 1, MAX_DIM)), attribute_types)

    @property
    def n_bits(self) -> int:
        """The number of bits in each vector."""
        return self._table.n_bits

    @property
    def dim(self) -> int:
        """The number of bits in each vector, the same as `n_bits`."""
        return self.n_bits

    @property
    def metric(self) -> str:
        """The metric's name, which is always ``"hamming"``."""
        return "hamming"

    def _file_version(self) -> int:
        return 2  # The first version of the format that has binary indexes

    def _write_subclass_data(self, writer: Writer) -> dict[str, Any]:
        # These replace the table's values in the header, which count bytes and name the squared distance.
        return {"dim": self.n_bits, "metric": self.metric}

    @classmethod
    def _read_constructor_arguments(cls, saved: SavedIndex) -> dict[str, Any]:
        saved.header_choice("metric", "hamming")  # This raises if the header has any other metric.
        dtype = saved.header_choice("dtype", "uint8")
        saved.reader.require_array("vectors", dtype, (saved.count, ceil_div(saved.dim, 8)))
        return {"n_bits": saved.dim}
