"""Upload once, then ask by any metric: a facade over search and the array operations."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from .. import compute
from .._util.arrays import real_array
from .._util.checks import whole_number
from .._util.closing import Closing, closed_on_failure
from .._util.labels import column_names
from .._util.locks import ForkSafeLock
from ..compute.choice import DeviceChoice
from ..compute.engine import Data, Vectors
from ..compute.metrics import Metric
from ..errors import DimensionMismatchError, InputError, LibraryError, NoAdapterError, StateError
from ..gpu.availability import is_available
from .engines import engine_for
from .protocol import MAX_DIM, VectorStore
from .request import Neighbors, SearchRequest
from .rows.table import Table
from .top_k import top_k
from .vectors import MAX_NORM, checked_vectors, prepared


class GpuAccelerator(Closing):
    """One set of vectors on a WebGPU device, a software one included. Threads take turns.

    :param device: a `Device`, ``"gpu"`` or ``"webgpu"``. None is the last.
    :raises NoAdapterError: if there is no adapter.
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
        self._scaled: Table | None = None  # The rows divided by norms that are not their own
        self._cosine_refusal = ""

    @staticmethod
    def is_available() -> bool:
        """Is there a WebGPU adapter?

        :returns: True if there is one.
        """
        return is_available()

    @property
    def vector_count(self) -> int:
        """0 before an upload."""
        return len(table.store) if (table := self._table) else 0

    @property
    def dimension(self) -> int:
        """0 before an upload."""
        return table.dim if (table := self._table) else 0

    @property
    def chunk_count(self) -> int:
        """How many bindings the vectors take."""
        with self._guard.lock:
            return len([*self._parts()]) if self._table else 0

    @property
    def device_info(self) -> Any:
        """The device's `AdapterInfo`."""
        return self.device.info

    @property
    def max_storage_buffer_binding_size(self) -> int:
        """The device's limit, in bytes."""
        return int(self.device.limits["max_storage_buffer_binding_size"])

    def upload_vectors(self, x: ArrayLike, dim: int | None = None) -> None:
        """Replace the vectors, and drop their norms.

        The old ones are kept until the new ones are in place.

        :param x: 2-D, or flat.
        :param dim: needed if it is flat.
        :raises OutOfMemoryError: if both do not fit. Call `clear` first.
        """
        array = real_array("vectors", x)
        if dim is not None and array.ndim == 1 and len(array) % whole_number("dim", dim, 1) == 0:
            array = array.reshape(-1, dim)
        if array.ndim != 2 or dim not in (None, array.shape[1]):
            wanted = "2-D, or flat with dim given" if dim is None else f"rows of dimension {dim}, 2-D or flat"
            raise DimensionMismatchError(f"vectors must be {wanted}, not of shape {array.shape}.")
        with self._guard.lock:
            self._require_open()
            dim = whole_number("dim", array.shape[1], 1, MAX_DIM)
            table, refusal = Table(self._engine, dim, Metric.COSINE), ""
            with closed_on_failure(table):
                try:
                    table.add(array)
                except InputError as error:  # A row may be too short for cosine, and fine for the rest.
                    table.set_metric(Metric.DOT)
                    table.add(array)
                    refusal = str(error)
            table.ids.column_names = column_names(x)
            self.clear()
            self._table, self._cosine_refusal = table, refusal

    def upload_norms(self, norms: ArrayLike) -> None:
        """Set the norms that cosine searches divide by. Without this they use the vectors' own.

        Other norms than their own cost a second copy of the vectors on the GPU.

        :param norms: one for each vector.
        :raises StateError: before an upload.
        """
        with self._guard.lock, np.errstate(all="ignore"):
            table, given = self._uploaded(), real_array("norms", norms).astype(np.float32)
            if given.shape != (len(table.store),):
                raise DimensionMismatchError(
                    f"{len(table.store):,} vectors need as many norms, not an array of shape {given.shape}."
                )
            if len(bad := np.flatnonzero(~(np.isfinite(given) & (given >= 0)))):
                raise InputError(
                    f"norms: row {bad[0]} is {given[bad[0]]}, but a norm is finite and not negative."
                )
            scaled = None
            own = self.compute_norms()
            if len(bad := np.flatnonzero((given > 0) & (own / given > MAX_NORM / 2))):
                raise InputError(
                    f"norms: row {bad[0]} is {given[bad[0]]}, so small that scores would overflow."
                )
            if not np.allclose(given, own, rtol=1e-5, atol=0):
                scaled = Table(self._engine, table.dim, Metric.DOT)
                with closed_on_failure(scaled):
                    for rows, part in self._parts():
                        divisors = np.where(given[rows] == 0, np.inf, given[rows])[:, None]
                        scaled.add(np.asarray(part)[:, : table.dim] / divisors)
            self._scaled, old = scaled, self._scaled
            if old:
                old.close()

    def cosine_search(self, query: ArrayLike, k: int) -> Neighbors:
        """Find the most similar vectors.

        :param query: one vector, or a 2-D batch.
        :param k: how many, up to `vector_count`.
        :returns: the scores, and row numbers as ids.
        :raises StateError: before an upload.
        """
        with self._guard.lock:
            table = self._searchable(k)
            if self._scaled is None:
                if self._cosine_refusal:
                    raise InputError(self._cosine_refusal)
                return _search(table, query, k, Metric.COSINE)
            table.require_own_columns("queries", query)
            array, single = checked_vectors("queries", query, table.dim, Metric.COSINE)
            unit = prepared(array, Metric.COSINE)
            return _search(self._scaled, unit[0] if single else unit, k, Metric.DOT)

    def batch_cosine_search(self, queries: ArrayLike, k: int) -> Neighbors:
        """Like `GpuAccelerator.cosine_search`.

        :param queries: a 2-D batch.
        """
        return self.cosine_search(queries, k)

    def l2_search(self, query: ArrayLike, k: int) -> Neighbors:
        """Like `GpuAccelerator.cosine_search`, for the nearest vectors and their distances, not squared."""
        with self._guard.lock:
            return _search(self._searchable(k), query, k, Metric.EUCLIDEAN)

    def batch_dot_product(self, queries: ArrayLike) -> Vectors:
        """Each query's dot product with every vector.

        :param queries: one vector, or a 2-D batch.
        :returns: a row for each query.
        :raises StateError: before an upload.
        """
        with self._guard.lock, np.errstate(all="ignore"):
            table = self._uploaded()
            table.require_own_columns("queries", queries)
            array, single = checked_vectors("queries", queries, table.dim, Metric.DOT)
            out = np.empty((len(array), len(table.store)), np.float32)
            for rows, part in self._parts() if len(array) else ():
                if array.shape[1] < part.shape[1]:  # All parts have the same extra columns.
                    array = np.pad(array, ((0, 0), (0, part.shape[1] - table.dim)))
                self._engine.scores(array, part, Metric.DOT, out[:, rows])
        return out[0] if single else out

    def compute_norms(self, vectors: Any = None) -> Any:
        """Euclidean lengths.

        :param vectors: None takes the uploaded ones.
        :returns: one for each.
        """
        self._require_open()
        if vectors is not None:
            return compute.norms(vectors, device=self.device)
        with self._guard.lock:
            out = np.empty(len(self._uploaded().store), np.float32)
            for rows, part in self._parts():
                with compute.norms(part) as lengths:
                    out[rows] = lengths.read()
            return out

    def distance_matrix(self, queries: Any, vectors: Any) -> Any:
        """Squared Euclidean distances.

        :param queries: a 2-D array.
        :param vectors: another, with as many dimensions.
        :returns: a row for each query.
        """
        self._require_open()
        return compute.pairwise_scores(queries, vectors, metric="sqeuclidean", device=self.device)

    def f16_to_f32_batch(self, bits: ArrayLike) -> Any:
        """Widen float16.

        :param bits: its values, or their bit patterns as integers.
        :returns: float32 values.
        """
        self._require_open()
        array = real_array("bits", bits)
        if array.dtype.kind in "iu" or not array.size:
            if array.size and not 0 <= int(array.min()) <= int(array.max()) < 2**16:
                raise InputError("bits must be from 0 to 65,535, as uint16 values are.")
            array = array.astype(np.uint16, copy=False)
        return compute.to_float32(array, device=self.device)

    def f32_to_f16_batch(self, values: ArrayLike) -> Any:
        """Round to float16.

        :param values: an array.
        :returns: the bit patterns, as uint16.
        """
        self._require_open()
        return compute.to_float16(real_array("values", values), device=self.device).view(np.uint16)

    def clear(self) -> None:
        """Free the vectors and their norms."""
        with self._guard.lock:
            tables, self._table, self._scaled = (self._table, self._scaled), None, None
            for table in filter(None, tables):
                table.close()

    def close(self) -> None:
        """Free the vectors, and refuse further calls."""
        with self._guard.lock:
            self._closed = True
            self.clear()

    def _require_open(self) -> None:
        if self._closed:
            raise StateError("The accelerator is closed.")

    def _uploaded(self) -> Table:
        self._require_open()
        if self._table is None:
            raise StateError("No vectors have been uploaded. Call upload_vectors first.")
        return self._table

    def _searchable(self, k: int) -> Table:
        table = self._uploaded()
        if whole_number("k", k) > len(table.store):
            raise InputError(f"k is {k:,}, but only {len(table.store):,} vectors have been uploaded.")
        return table

    def _parts(self) -> Iterator[tuple[slice, Data]]:
        start = 0
        for part in cast("VectorStore", self._uploaded().store).parts():
            yield slice(start, start := start + len(part)), part


def _search(table: Table, queries: ArrayLike, k: int, metric: Metric) -> Neighbors:
    table.set_metric(metric)
    return table.read(top_k, table, queries, SearchRequest(metric, k))
