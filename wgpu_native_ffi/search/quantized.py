"""`QuantizedIndex`: approximate search of far more vectors than the GPU could hold as floats.

The engine holds only RaBitQ codes, of a few bits a dimension, from which it estimates scores. The full
vectors, the *originals*, stay on the host. A search *rescores* the rows with the best estimates: it computes
their exact scores from the originals. The codes and the rescoring are in `rabitq/`, and the training is in
`inverted.py`.
"""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._util.checks import checked_int
from .._util.files import FilePath, checked_path
from .._util.ids import Ids
from .._util.progress import Progress
from ..compute.choice import DeviceChoice
from ..compute.engine import Vectors
from ..errors import InputError, StateError
from .files import quantized as files
from .files.container import Writer
from .files.contents import IN_MEMORY, SavedIndex
from .graph import knn_graph
from .index import new_float_table
from .inverted import InvertedIndex
from .keys import MAX_ROWS
from .kmeans.training import TrainingOptions
from .pairs import MAX_PAIRS, Pairs, find_duplicates, find_pairs
from .protocol import Matrix
from .rabitq.codec import BITS, Codec, row_words
from .rabitq.originals import FileOriginals, MemoryOriginals, Originals
from .rabitq.table import QuantizedTable
from .radius import range_search
from .recall import QuantizedTuning, RecallTest
from .request import Neighbors, SearchRequest
from .rows.editing import replace_contents
from .screening import MAX_SCREENED_DIM

# The default training sample may take this share of the GPU memory that the codes will need after training.
SAMPLE_SHARE_OF_CODES = 0.8
# If the codes are small, the sample may instead take this share of the device's budget.
SAMPLE_SHARE_OF_BUDGET = 0.6
# That share of the budget is capped at this many bytes, which any card has.
MAX_SAMPLE_BYTES_FROM_BUDGET = 2**30
# The bytes that are allowed for k-means' own data about each sampled row.
KMEANS_BYTES_PER_ROW = 32

# How many rows the codec is shown, so that it can see how large the values are.
CODEC_EXAMPLE_ROWS = 64


class QuantizedIndex(InvertedIndex):
    """Like `IvfIndex`, but the GPU holds only compact RaBitQ codes of the rows, so that far more rows fit.

    A search estimates scores from the codes. It then *rescores* the best candidates: it computes their exact
    scores from the full vectors, the *originals*, which stay in host memory or on disk.

    >>> index = wn.QuantizedIndex(2, n_list=2, device="cpu")
    >>> index.build([[0, 0], [1, 0], [10, 0], [11, 0]]).tolist()
    [0, 1, 2, 3]
    >>> scores, ids = index.search([9, 0], k=3)
    >>> scores.tolist(), ids.tolist()
    ([1.0, 2.0, 8.0], [2, 3, 1])

    :param bits: the bits of code for each dimension: 1, 2 or 4. More bits give better estimates, and take
        more GPU memory.
    :param rescore: a search computes exact scores for the best ``rescore * k`` candidates. With 0 it reports
        the estimates. With None it rescores as many candidates as each query needs.
    :param originals: where to keep the full vectors: ``"memory"``, or the path of a folder for a temporary
        file. None discards them, which rules out rescoring, `get`, `pairs`, `knn_graph` and `tune`.
    :param dtype: the type in which the originals are stored, ``"float32"`` or ``"float16"``.
    :param int8_screen: whether a batch of queries is first multiplied with the codes in int8, to rule rows
        out cheaply. None does so where it is faster. Results are the same either way.
    """

    KIND = "quantized"
    _table: QuantizedTable

    def __init__(
        self,
        dim: int,
        *,
        metric: str = "euclidean",
        bits: int = 2,
        n_list: int | None = None,
        nprobe: int | None = None,
        rescore: int | None = None,
        originals: FilePath | None = IN_MEMORY,
        dtype: DTypeLike = "float32",
        training_sample_size: int | None = None,
        kmeans_iters: int = 20,
        seed: int = 0,
        device: DeviceChoice = None,
        int8_screen: bool | None = None,
        attribute_types: dict[str, str] | None = None,
    ) -> None:
        training = TrainingOptions.from_arguments(n_list, training_sample_size, kmeans_iters, seed)
        self._set_list_options(training, nprobe)
        self._bits = _check_bits(bits)
        self._originals_location = _check_originals_location(originals)
        self._rescore = self._check_rescore(rescore)  # The user's choice, or None for adaptive rescoring
        dim = checked_int("dim", dim, 1, MAX_SCREENED_DIM)

        # The float table only checks the remaining options, and carries them to the quantized one.
        with new_float_table(dim, metric, dtype, device, int8_screen) as template:
            super().__init__(QuantizedTable(template), attribute_types)

    @property
    def bits(self) -> int:
        """The bits of code for each dimension: 1, 2 or 4."""
        return self._bits

    @property
    def originals(self) -> str | None:
        """Where the full vectors of new rows are kept: ``"memory"``, a folder's path, or None for nowhere."""
        return self._originals_location

    @property
    def rescore(self) -> int | None:
        """The rescoring factor: a search computes exact scores for the best ``rescore * k`` candidates.

        None means as many as each query needs. It can be set.
        """
        lists = self._table.lists
        tuned_rescore = lists.tuned_rescore if lists else 0
        if tuned_rescore:
            return tuned_rescore
        return self._rescore

    @rescore.setter
    def rescore(self, value: int | None) -> None:
        # A tuned value would take precedence over the new one.
        self._change_settings(rescore=self._check_rescore(value), tuned_rescore=0)

    def _read_settings(self) -> dict[str, Any]:
        lists = self._table.lists
        tuned_rescore = lists.tuned_rescore if lists else 0
        return super()._read_settings() | {"rescore": self._rescore, "tuned_rescore": tuned_rescore}

    def _apply_settings(self, changes: dict[str, Any]) -> None:
        super()._apply_settings(changes)
        self._rescore = changes.get("rescore", self._rescore)
        lists = self._table.lists
        if lists:
            lists.tuned_rescore = changes.get("tuned_rescore", lists.tuned_rescore)

    def search(
        self,
        queries: ArrayLike,
        k: int,
        *,
        nprobe: int | None = None,
        rescore: int | None = None,
        allow: Any = None,
        where: Any = None,
        group_by: str | None = None,
        similarity: bool = False,
        progress: Progress = None,
    ) -> Neighbors:
        """Like `IvfIndex.search`: find each query's k nearest neighbours, among the best-estimated rows.

        :param rescore: this call computes exact scores for the best ``rescore * k`` candidates. With 0 it
            reports the estimates. None uses the index's `rescore`.
        """
        request = self._new_request(
            k,
            where,
            nprobe=nprobe,
            rescore=rescore,
            allow=allow,
            group_by=group_by,
            similarity=similarity,
            progress=progress,
        )
        return self._batcher.search(self._table, queries, request)

    def search_radius(
        self,
        queries: ArrayLike,
        radius: float,
        *,
        nprobe: int | None = None,
        rescore: int | None = None,
        allow: Any = None,
        where: Any = None,
        progress: Progress = None,
    ) -> list[Neighbors]:
        """Like `IvfIndex.search_radius`: find the rows within a radius of each query, in its nearest lists.

        :param rescore: this call rescores at least ``rescore`` times the number of hits. With 0,
            the radius applies to the estimates. None uses the index's `rescore`.
        """
        request = self._new_request(
            k=MAX_ROWS, where=where, nprobe=nprobe, rescore=rescore, allow=allow, progress=progress
        )
        return self._table.read(range_search, self._table, queries, radius, request)

    def pairs(
        self,
        radius: float,
        *,
        nprobe: int | None = None,
        rescore: int | None = None,
        allow: Any = None,
        where: Any = None,
        max_pairs: int = MAX_PAIRS,
        progress: Progress = None,
    ) -> Pairs:
        """Like `IvfIndex.pairs`: find the pairs of rows within a radius of each other, approximately.

        :param rescore: the rescoring factor of each row's `search_radius`. None uses the index's `rescore`.
        :raises StateError: if the index keeps no originals.
        """
        request = self._new_request(
            k=MAX_ROWS, where=where, nprobe=nprobe, rescore=rescore, allow=allow, progress=progress
        )
        return self._table.read(find_pairs, self._table, radius, max_pairs, request)

    def duplicates(
        self,
        radius: float,
        *,
        nprobe: int | None = None,
        rescore: int | None = None,
        progress: Progress = None,
    ) -> NDArray[np.int64]:
        """Like `IvfIndex.duplicates`: group the rows that are within a radius of each other, approximately.

        :param rescore: the rescoring factor of each row's `search_radius`. None uses the index's `rescore`.
        :raises StateError: if the index keeps no originals.
        """
        request = self._new_request(k=MAX_ROWS, nprobe=nprobe, rescore=rescore, progress=progress)
        return self._table.read(find_duplicates, self._table, radius, request)

    def knn_graph(
        self, k: int, *, nprobe: int | None = None, rescore: int | None = None, progress: Progress = None
    ) -> Neighbors:
        """Like `FlatIndex.knn_graph`: find every row's k nearest other rows, but approximately.

        :param rescore: the rescoring factor of each row's `search`. None uses the index's `rescore`.
        :raises StateError: if the index keeps no originals.
        """
        request = self._new_request(k, nprobe=nprobe, rescore=rescore, progress=progress)
        return self._table.read(knn_graph, self._table, request)

    def tune(self, recall: float = 0.95, *, queries: ArrayLike | None = None, k: int = 10) -> QuantizedTuning:
        """Like `IvfIndex.tune`: set `rescore` and `nprobe` to the smallest values that reach a target recall.

        This reads all the originals once, to find the exact answers. Unless you have given the index a
        `rescore`, a query that needs more candidates than the tuned factor still gets them.

        :returns: a `QuantizedTuning` with the values that were set, and the recalls that were measured.
        :raises StateError: if the index keeps no originals.
        """

        def measure_and_set() -> QuantizedTuning:
            self._require_lists()
            test = RecallTest(self._table, recall, queries, k, self._training.seed)
            tuning = test.find_min_rescore_and_nprobe(is_adaptive=self._rescore is None)
            self._change_settings(tuned_nprobe=tuning.nprobe, tuned_rescore=tuning.rescore)
            return tuning

        return self._table.read(measure_and_set)

    def _check_rescore(self, rescore: Any) -> int | None:
        """Return a user's rescoring factor as an int, or None for adaptive. Without originals it is 0."""
        if rescore is None:
            return None if self._originals_location else 0
        factor = checked_int("rescore", rescore, 0, MAX_ROWS)
        if factor and not self._originals_location:
            raise StateError(
                f"rescore={factor} needs the rows' originals, and the index was made with originals=None."
            )
        return factor

    def _new_request(
        self, k: int, where: Any = None, nprobe: int | None = None, **fields: Any
    ) -> SearchRequest:
        call_rescore = fields.get("rescore")
        factor = self.rescore if call_rescore is None else self._check_rescore(call_rescore)
        # Rescoring is adaptive unless the user has fixed a factor, for the call or for the index. The factor
        # of an adaptive search is only its minimum: the tuned one, or else 1.
        fields["rescore"] = 1 if factor is None else factor
        fields["is_adaptive"] = call_rescore is None and self._rescore is None
        return super()._new_request(k, where, nprobe, **fields)

    def _file_version(self) -> int:
        # Quantized indexes need version 2 of the format, and adaptive rescoring needs version 4.
        return 4 if self._rescore is None else 2

    def _max_default_sample(self, rows_to_add: int) -> int:
        """Limit the default training sample, whose floats may need far more GPU memory than the codes.

        The limit does not depend on how much memory is free, so that a seed gives the same lists every time.
        """
        device = self.device
        if isinstance(device, str):  # NumPy has no budget.
            return MAX_ROWS

        code_bytes = 4 * row_words(self.dim, self._bits) * rows_to_add
        bytes_from_budget = min(SAMPLE_SHARE_OF_BUDGET * device.memory.budget, MAX_SAMPLE_BYTES_FROM_BUDGET)
        sample_bytes = max(SAMPLE_SHARE_OF_CODES * code_bytes, bytes_from_budget)
        bytes_per_row = self.dim * self.dtype.itemsize + KMEANS_BYTES_PER_ROW
        return int(sample_bytes) // bytes_per_row

    def _require_memory(self, n_list: int, row_count: int) -> None:
        # A table of codes needs centroids, and zeros take the same memory as the real ones will.
        with self._new_table(np.zeros((n_list, self.dim), np.float32)) as trial_table:
            trial_table.store.admit(row_count)

    def _new_table(
        self, centroids: Vectors | None, training_rows: Matrix = (), ids: Ids | None = None
    ) -> QuantizedTable:
        assert centroids is not None
        examples = []
        if len(training_rows):
            blocks = self._table.checked_blocks(training_rows[:CODEC_EXAMPLE_ROWS], ids)
            examples = [np.asarray(block) for block in blocks]
        codec = Codec.train(self._table.metric, self._bits, centroids, examples, self._training.seed)
        return QuantizedTable(self._table, centroids, codec, self._new_originals())

    def _new_originals(self) -> Originals | None:
        """Return empty storage for the originals, or None if the index keeps none."""
        if not self._originals_location:
            return None
        if self._originals_location == IN_MEMORY:
            return MemoryOriginals(np.empty((0, self.dim), self.dtype))
        return FileOriginals(self.dim, self.dtype, self._originals_location)

    def _write_subclass_data(self, writer: Writer) -> dict[str, Any]:
        header = super()._write_subclass_data(writer)
        header["has_originals"] = 1 if self._originals_location else 0
        header["options"] |= {"bits": self._bits, "rescore": self._rescore}
        is_changed_by_tuning = self.rescore != self._rescore
        header["tuned_rescore"] = self.rescore if is_changed_by_tuning else 0
        if self.is_trained:
            header |= files.write_codec(writer, self._table.quantized_store.codec)
        return header

    def _write_rows(self, writer: Writer, progress: Progress) -> None:
        if self.is_trained:
            files.write_rows(writer, self._table, progress)

    @classmethod
    def _read_constructor_arguments(cls, saved: SavedIndex) -> dict[str, Any]:
        has_originals = saved.header_integer("has_originals", 0, 1) == 1
        options = cls._read_options(saved, "bits", "rescore")
        with saved.report_as_damage():
            checked_int("dim", saved.dim, 1, MAX_SCREENED_DIM)
            _check_bits(options["bits"])
            if not has_originals:
                checked_int("rescore", options["rescore"], 0, 0)
            elif options["rescore"] is not None:
                checked_int("rescore", options["rescore"], 0, MAX_ROWS)

        has_vectors = has_originals and bool(saved.header_entry("trained_lists"))
        options |= saved.read_float_options(has_vectors)
        return options | {"originals": saved.originals if has_originals else None}

    def _read_trained_table(self, saved: SavedIndex, centroids: Vectors, progress: Progress) -> None:
        table = self._table
        codec = files.read_codec(saved, table.metric, self._bits, centroids)
        with QuantizedTable(table, centroids, codec, self._new_originals()) as new_table:
            replace_contents(table, new_table)
        files.read_rows(saved, table, progress)

        max_rescore = MAX_ROWS if self._originals_location else 0
        self._require_lists().tuned_rescore = saved.header_integer("tuned_rescore", 0, max_rescore)

    def _repr_options(self) -> str:
        return f"bits={self._bits}, rescore={self.rescore}, {super()._repr_options()}"


def _check_bits(bits: Any) -> int:
    """Return a user's ``bits=`` option as an int."""
    if isinstance(bits, bool) or not isinstance(bits, int | np.integer) or bits not in BITS:
        raise InputError(f"bits must be 1, 2 or 4, not {bits!r}.")
    return int(bits)


def _check_originals_location(originals: Any) -> str | None:
    """Return a user's ``originals=`` option as None, `IN_MEMORY` or the absolute path of a folder."""
    if originals is None or (isinstance(originals, str) and originals == IN_MEMORY):
        return originals
    if not isinstance(originals, str | bytes | os.PathLike):
        raise InputError(f'originals must be "memory", a folder or None, not {originals!r}.')

    folder = checked_path(originals)
    if not os.path.isdir(folder):
        raise InputError(f'originals must be "memory", None or a folder that exists, not {folder!r}.')
    return os.path.abspath(folder)
