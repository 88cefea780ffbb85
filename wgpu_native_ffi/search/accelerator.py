"""`GpuAccelerator`: upload one set of vectors, then query it by any metric.

It is a facade over a search `Table` and the array operations of `compute`. One re-entrant lock guards the
uploaded vectors, so each search can switch the table to its own metric.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from .. import compute
from .._util.arrays import as_real_array
from .._util.checks import checked_int
from .._util.closing import Closing, close_on_failure
from .._util.labels import column_names
from .._util.locks import ForkSafeLock
from ..compute.choice import DeviceChoice
from ..compute.engine import ArrayOrBuffer, Vectors
from ..compute.metrics import Metric
from ..errors import DimensionMismatchError, InputError, LibraryError, NoAdapterError, StateError
from ..gpu.availability import is_available
from .engines import engine_for
from .protocol import MAX_DIM, VectorStore
from .request import Neighbors, SearchRequest
from .rows.editing import add_rows
from .rows.table import Table
from .top_k import top_k
from .vectors import MAX_NORM, as_scorable_matrix, prepare_vectors

# Uploaded norms within this relative difference of the vectors' true norms count as equal to them.
NORM_TOLERANCE = 1e-5


class GpuAccelerator(Closing):
    """Holds one set of vectors on a WebGPU device, for cosine, Euclidean and dot-product queries.

    Unlike an index, it never falls back to NumPy, and uses a software adapter if there is no GPU. Threads may
    share it, and take turns with the uploaded vectors.

    :param device: a `Device`, ``"gpu"`` for a hardware GPU only, or ``"webgpu"`` for any adapter. None means
        ``"webgpu"``.
    :raises NoAdapterError: if there is no such adapter.
    """

    def __init__(self, device: DeviceChoice = None) -> None:
        if device == "cpu":
            raise NoAdapterError('GpuAccelerator always uses WebGPU. For NumPy, use FlatIndex(device="cpu").')
        try:
            self._engine = engine_for("webgpu" if device is None else device)
        except LibraryError as error:
            raise NoAdapterError(f"There is no WebGPU adapter without the library. {error}") from error
        self.device: Any = self._engine.device
        self._guard = ForkSafeLock()
        self._closed = False
        self._table: Table | None = None
        # The vectors divided by the uploaded norms, if those differ from their true norms.
        self._scaled_table: Table | None = None
        # The error message for cosine searches, if an uploaded vector is too short for them.
        self._cosine_error = ""

    @staticmethod
    def is_available() -> bool:
        """Tell whether this machine has a WebGPU adapter, which may be a software one.

        :returns: True if there is an adapter.
        """
        return is_available()

    @property
    def vector_count(self) -> int:
        """The number of uploaded vectors, or 0 before an upload."""
        table = self._table  # Another thread may clear the attribute, so it is read only once.
        return len(table.store) if table else 0

    @property
    def dimension(self) -> int:
        """The number of dimensions of the uploaded vectors, or 0 before an upload."""
        table = self._table  # Another thread may clear the attribute, so it is read only once.
        return table.dim if table else 0

    @property
    def chunk_count(self) -> int:
        """How many GPU buffers the vectors are split into, so that each fits one storage binding."""
        with self._guard.lock:
            return len(list(self._chunks())) if self._table else 0

    @property
    def device_info(self) -> Any:
        """The `AdapterInfo` of the device."""
        return self.device.info

    @property
    def max_storage_buffer_binding_size(self) -> int:
        """The size of the largest storage binding that the device allows, in bytes."""
        return int(self.device.limits["max_storage_buffer_binding_size"])

    def upload_vectors(self, x: ArrayLike, dim: int | None = None) -> None:
        """Copy vectors to the device, in place of any earlier vectors and uploaded norms.

        The old vectors are kept until the new ones are in place.

        :param x: the vectors, as a 2-D array, or as a flat array with one vector after another.
        :param dim: the number of dimensions of each vector. It is required if ``x`` is flat.
        :raises OutOfMemoryError: if the old and the new vectors do not both fit. Call `clear` first.
        """
        array = as_real_array("vectors", x)
        if dim is not None and array.ndim == 1 and len(array) % checked_int("dim", dim, 1) == 0:
            array = array.reshape(-1, dim)
        if array.ndim != 2 or dim not in (None, array.shape[1]):
            if dim is None:
                expected = "2-D, or flat with dim given"
            else:
                expected = f"rows of dimension {dim}, 2-D or flat"
            raise DimensionMismatchError(f"vectors must be {expected}, not of shape {array.shape}.")

        with self._guard.lock:
            self._require_open()
            dim = checked_int("dim", array.shape[1], 1, MAX_DIM)
            cosine_error = ""
            table = Table(self._engine, dim, Metric.COSINE)
            with close_on_failure(table):
                try:
                    add_rows(table, array)
                except InputError as error:
                    # A row may be too short for cosine but fine for the other metrics. Any other fault is
                    # raised again by the second try.
                    table.set_metric(Metric.DOT)
                    add_rows(table, array)
                    cosine_error = str(error)
            table.ids.column_names = column_names(x)

            self.clear()
            # One statement, so that Ctrl-C cannot come between the two stores.
            self._table, self._cosine_error = table, cosine_error

    def upload_norms(self, norms: ArrayLike) -> None:
        """Set the norms by which cosine searches divide the vectors. By default these are their true norms.

        Norms that differ from the true ones cost a second copy of the vectors on the GPU.

        :param norms: one finite norm of 0 or more for each uploaded vector. A vector with a norm of 0 gets a
            cosine of 0.
        :raises StateError: if no vectors have been uploaded.
        """
        with self._guard.lock, np.errstate(all="ignore"):
            table = self._require_table()
            new_norms = _check_norms(norms, len(table.store))
            true_norms = self.compute_norms()
            scaled_norms = true_norms / new_norms  # The vectors' norms once they have been divided
            overflowing_rows = np.flatnonzero((new_norms > 0) & (scaled_norms > MAX_NORM / 2))
            if len(overflowing_rows):
                row = overflowing_rows[0]
                raise InputError(
                    f"norms: row {row} is {new_norms[row]}, so small that scores would overflow."
                )

            scaled_table = None
            if not np.allclose(new_norms, true_norms, rtol=NORM_TOLERANCE, atol=0):
                scaled_table = Table(self._engine, table.dim, Metric.DOT)
                with close_on_failure(scaled_table):
                    for rows, chunk in self._chunks():
                        # Dividing by infinity turns a vector whose norm is given as 0 into zeros.
                        divisors = np.where(new_norms[rows] == 0, np.inf, new_norms[rows])[:, None]
                        add_rows(scaled_table, np.asarray(chunk)[:, : table.dim] / divisors)

            old_scaled_table = self._scaled_table
            self._scaled_table = scaled_table
            if old_scaled_table:
                old_scaled_table.close()

    def cosine_search(self, query: ArrayLike, k: int) -> Neighbors:
        """Find the k uploaded vectors that have the highest cosine similarity with each query.

        :param query: one query vector, or a 2-D array with one in each row.
        :param k: how many neighbours to return for each query, at most `vector_count`.
        :returns: a `Neighbors` with the scores and, as ids, the vectors' row numbers, best first.
        :raises StateError: if no vectors have been uploaded.
        """
        with self._guard.lock:
            table = self._require_table_with_k_rows(k)
            if self._scaled_table is None:
                if self._cosine_error:
                    raise InputError(self._cosine_error)
                return _search(table, query, k, Metric.COSINE)

            # These rows are divided by their uploaded norms, so a unit query's dot product is the score.
            table.require_same_column_names("queries", query)
            query_matrix, is_single = as_scorable_matrix("queries", query, table.dim, Metric.COSINE)
            unit_queries = prepare_vectors(query_matrix, Metric.COSINE)
            return _search(self._scaled_table, unit_queries[0] if is_single else unit_queries, k, Metric.DOT)

    def batch_cosine_search(self, queries: ArrayLike, k: int) -> Neighbors:
        """Like `GpuAccelerator.cosine_search`: find the k most similar vectors for each query of a batch.

        :param queries: a 2-D array with one query vector in each row.
        """
        return self.cosine_search(queries, k)

    def l2_search(self, query: ArrayLike, k: int) -> Neighbors:
        """Like `GpuAccelerator.cosine_search`, but it finds the k nearest vectors by Euclidean distance.

        The scores are the distances themselves, not their squares.
        """
        with self._guard.lock:
            return _search(self._require_table_with_k_rows(k), query, k, Metric.EUCLIDEAN)

    def batch_dot_product(self, queries: ArrayLike) -> Vectors:
        """Compute the dot product of each query with every uploaded vector.

        :param queries: one query vector, or a 2-D array with one in each row.
        :returns: an array with a row for each query and a column for each vector, or a 1-D array for a 1-D
            query.
        :raises StateError: if no vectors have been uploaded.
        """
        with self._guard.lock, np.errstate(all="ignore"):
            table = self._require_table()
            table.require_same_column_names("queries", queries)
            query_matrix, is_single = as_scorable_matrix("queries", queries, table.dim, Metric.DOT)
            products = np.empty((len(query_matrix), len(table.store)), np.float32)
            if not len(query_matrix):
                return products

            for rows, chunk in self._chunks():
                # All chunks have the same columns of padding, so the queries are padded at most once.
                if query_matrix.shape[1] < chunk.shape[1]:
                    query_matrix = np.pad(query_matrix, ((0, 0), (0, chunk.shape[1] - table.dim)))
                self._engine.scores(query_matrix, chunk, Metric.DOT, products[:, rows])
        return products[0] if is_single else products

    def compute_norms(self, vectors: Any = None) -> Any:
        """Compute the Euclidean norms of some vectors.

        :param vectors: an array with the vectors along its last axis. None takes the uploaded vectors.
        :returns: an array with one norm for each vector.
        """
        self._require_open()
        if vectors is not None:
            return compute.norms(vectors, device=self.device)

        with self._guard.lock:
            norms = np.empty(len(self._require_table().store), np.float32)
            for rows, chunk in self._chunks():
                with compute.norms(chunk) as norms_buffer:
                    norms[rows] = norms_buffer.read()
            return norms

    def distance_matrix(self, queries: Any, vectors: Any) -> Any:
        """Compute the squared Euclidean distance between each query and each of the given vectors.

        The uploaded vectors play no part.

        :param queries: a 2-D array with one query vector in each row.
        :param vectors: a 2-D array of vectors with the same number of dimensions.
        :returns: an array with a row for each query and a column for each vector.
        """
        self._require_open()
        return compute.pairwise_scores(queries, vectors, metric="sqeuclidean", device=self.device)

    def f16_to_f32_batch(self, bits: ArrayLike) -> Any:
        """Convert float16 values to float32.

        :param bits: an array of float16 values, or of their bit patterns as integers from 0 to 65,535.
        :returns: a float32 array of the same shape.
        """
        self._require_open()
        array = as_real_array("bits", bits)
        if array.dtype.kind in "iu" or not array.size:
            if array.size and not 0 <= int(array.min()) <= int(array.max()) < 2**16:
                raise InputError("bits must be from 0 to 65,535, as uint16 values are.")
            array = array.astype(np.uint16, copy=False)
        return compute.to_float32(array, device=self.device)

    def f32_to_f16_batch(self, values: ArrayLike) -> Any:
        """Round values to float16, and return their bit patterns.

        :param values: an array of real numbers.
        :returns: a uint16 array of the same shape, with the bit pattern of each float16.
        """
        self._require_open()
        halves = compute.to_float16(as_real_array("values", values), device=self.device)
        return halves.view(np.uint16)

    def clear(self) -> None:
        """Free the uploaded vectors and norms. The accelerator can then take new ones."""
        with self._guard.lock:
            tables = self._table, self._scaled_table
            # One statement, so that Ctrl-C cannot come between the two stores.
            self._table, self._scaled_table = None, None
            for table in filter(None, tables):
                table.close()

    def close(self) -> None:
        """Free the uploaded vectors and norms. The accelerator cannot be used afterwards."""
        with self._guard.lock:
            self._closed = True
            self.clear()

    def _require_open(self) -> None:
        if self._closed:
            raise StateError("The accelerator is closed.")

    def _require_table(self) -> Table:
        """Return the table of uploaded vectors, or raise if there is none."""
        self._require_open()
        if self._table is None:
            raise StateError("No vectors have been uploaded. Call upload_vectors first.")
        return self._table

    def _require_table_with_k_rows(self, k: int) -> Table:
        """Return the table of uploaded vectors, or raise if it has fewer than a user's ``k``."""
        table = self._require_table()
        if checked_int("k", k) > len(table.store):
            raise InputError(f"k is {k:,}, but only {len(table.store):,} vectors have been uploaded.")
        return table

    def _chunks(self) -> Iterator[tuple[slice, ArrayOrBuffer]]:
        """Yield the row numbers and the GPU buffer of each chunk of the vectors, whose rows may be padded."""
        store = cast("VectorStore", self._require_table().store)
        start = 0
        for chunk in store.parts():
            stop = start + len(chunk)
            yield slice(start, stop), chunk
            start = stop


def _check_norms(norms: ArrayLike, vector_count: int) -> Vectors:
    """Return a user's norms as float32, after checking that there is a valid one for each vector."""
    array = as_real_array("norms", norms).astype(np.float32)
    if array.shape != (vector_count,):
        raise DimensionMismatchError(
            f"{vector_count:,} vectors need as many norms, not an array of shape {array.shape}."
        )
    bad_rows = np.flatnonzero(~(np.isfinite(array) & (array >= 0)))
    if len(bad_rows):
        row = bad_rows[0]
        raise InputError(f"norms: row {row} is {array[row]}, but a norm is finite and not negative.")
    return array


def _search(table: Table, queries: ArrayLike, k: int, metric: Metric) -> Neighbors:
    """Switch a table to ``metric`` and search it. The caller must hold the accelerator's lock."""
    table.set_metric(metric)
    return table.read(top_k, table, queries, SearchRequest(metric, k))
