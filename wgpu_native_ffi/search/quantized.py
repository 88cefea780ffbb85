"""Approximate search of far more vectors than the GPU could hold."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._util.checks import whole_number
from .._util.files import Path, checked_path
from .._util.ids import Ids
from .._util.progress import Progress
from ..compute.choice import DeviceChoice
from ..compute.engine import Vectors
from ..errors import InputError, StateError
from .files import quantized as files
from .files.container import Writer
from .files.contents import IN_MEMORY, Saved
from .index import float_table
from .inverted import InvertedIndex
from .keys import MAX_ROWS
from .kmeans.training import Training
from .protocol import Matrix
from .rabitq.codec import BITS, Codec, row_words
from .rabitq.originals import FileOriginals, MemoryOriginals, Originals
from .rabitq.table import QuantizedTable
from .radius import MAX_PAIRS, Pairs, pairs, range_search
from .recall import QuantizedTuning, RecallTest
from .request import Neighbors, SearchRequest
from .screening import MAX_SCREENED_DIM
from .top_k import knn_graph

# The default training sample may take most of the memory that the codes will take after it. If those are
# few, it may take a share of the budget instead, up to what any card has.
SAMPLE_OF_CODES, SAMPLE_OF_BUDGET, ORDINARY_SAMPLE_BYTES = 0.8, 0.6, 2**30
EXAMPLE_ROWS = 64  # That the codec is shown, to see how large the values are


class QuantizedIndex(InvertedIndex):
    """Like `IvfIndex`, but it keeps only RaBitQ codes on the GPU, and rescores the best rows from the host.

    >>> index = wn.QuantizedIndex(2, n_list=2, device="cpu")
    >>> index.build([[0, 0], [1, 0], [10, 0], [11, 0]]).tolist()
    [0, 1, 2, 3]
    >>> scores, ids = index.search([9, 0], k=3)
    >>> scores.tolist(), ids.tolist()
    ([1.0, 2.0, 8.0], [2, 3, 1])

    :param bits: 1, 2 or 4, for each dimension.
    :param rescore: a search gives exact scores to this many times k candidates. With 0 it reports estimates.
        None rescores as many as each query needs.
    :param originals: where the full rows are kept: in ``"memory"``, in a temporary file in this folder, or
        with None nowhere.
    :param dtype: that of the originals.
    :param int8_screen: whether batches multiply the codes by int8 queries. None does where that is faster.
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
        originals: Path | None = IN_MEMORY,
        dtype: DTypeLike = "float32",
        training_sample_size: int | None = None,
        kmeans_iters: int = 20,
        seed: int = 0,
        device: DeviceChoice = None,
        int8_screen: bool | None = None,
    ) -> None:
        self._set_options(Training.checked(n_list, training_sample_size, kmeans_iters, seed), nprobe)
        self._bits = _checked_bits(bits)
        self._originals = _checked_place(originals)
        self._rescore = self._checked_rescore(rescore)
        dim = whole_number("dim", dim, 1, MAX_SCREENED_DIM)
        with float_table(dim, metric, dtype, device, int8_screen) as options:
            super().__init__(QuantizedTable(options))

    @property
    def bits(self) -> int:
        """Those of a code, for each dimension."""
        return self._bits

    @property
    def originals(self) -> str | None:
        """Where the originals of new rows go: ``"memory"``, a folder, or None."""
        return self._originals

    @property
    def rescore(self) -> int | None:
        """How many times k candidates get exact scores. None is as many as each query needs."""
        lists = self._table.lists
        return (lists.tuned_rescore if lists else 0) or self._rescore

    @rescore.setter
    def rescore(self, value: int | None) -> None:
        self._rescore = self._checked_rescore(value)
        if self._table.lists:
            self._table.lists.tuned_rescore = 0

    def search(
        self,
        queries: ArrayLike,
        k: int,
        *,
        nprobe: int | None = None,
        rescore: int | None = None,
        allow: Any = None,
        where: Any = None,
        similarity: bool = False,
        progress: Progress = None,
    ) -> Neighbors:
        """Like `IvfIndex.search`, among the rows with the best estimates."""
        request = self._request(
            k, where, nprobe=nprobe, rescore=rescore, allow=allow, similarity=similarity, progress=progress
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
        """Like `IvfIndex.search_radius`. It rescores at least ``rescore`` times as many rows as it finds."""
        request = self._request(
            MAX_ROWS, where, nprobe=nprobe, rescore=rescore, allow=allow, progress=progress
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
        """Like `IvfIndex.pairs`. It needs the originals."""
        request = self._request(
            MAX_ROWS, where, nprobe=nprobe, rescore=rescore, allow=allow, progress=progress
        )
        return self._table.read(pairs, self._table, radius, max_pairs, request)

    def knn_graph(
        self, k: int, *, nprobe: int | None = None, rescore: int | None = None, progress: Progress = None
    ) -> Neighbors:
        """Like `FlatIndex.knn_graph`. It needs the originals."""
        return self._table.read(
            knn_graph, self._table, self._request(k, nprobe=nprobe, rescore=rescore, progress=progress)
        )

    def tune(self, recall: float = 0.95, *, queries: ArrayLike | None = None, k: int = 10) -> QuantizedTuning:
        """Like `IvfIndex.tune`, but it sets `rescore` too. It reads all the originals once.

        Unless `rescore` was given, a query that needs more candidates than that still gets them.
        """

        def tune() -> QuantizedTuning:
            lists = self._lists()
            test = RecallTest(self._table, recall, queries, k, self._training.seed)
            found = test.min_effort(is_adaptive=self._rescore is None)
            lists.tuned_nprobe, lists.tuned_rescore = found.nprobe, found.rescore  # One statement, for Ctrl-C
            return found

        return self._table.read(tune)

    def _checked_rescore(self, rescore: Any) -> int | None:
        if rescore is None:
            return None if self._originals else 0
        number = whole_number("rescore", rescore, 0, MAX_ROWS)
        if number and not self._originals:
            raise StateError(
                f"rescore={number} needs the rows' originals, and the index was made with originals=None."
            )
        return number

    def _request(self, k: int, where: Any = None, nprobe: int | None = None, **fields: Any) -> SearchRequest:
        given = fields.get("rescore")
        factor = self.rescore if given is None else self._checked_rescore(given)
        fields["rescore"] = 1 if factor is None else factor
        fields["is_adaptive"] = given is None and self._rescore is None
        return super()._request(k, where, nprobe, **fields)

    def _file_version(self) -> int:
        return 4 if self._rescore is None else 2

    def _max_sample(self, admitted: int) -> int:
        """It does not depend on what is free, so that a seed gives the same lists every time."""
        if isinstance(device := self.device, str):
            return MAX_ROWS
        codes = 4 * row_words(self.dim, self._bits) * admitted
        size = max(
            SAMPLE_OF_CODES * codes, min(SAMPLE_OF_BUDGET * device.memory.budget, ORDINARY_SAMPLE_BYTES)
        )
        return int(size) // (self.dim * self.dtype.itemsize + 32)  # k-means needs a few bytes for each.

    def _admit(self, n_list: int, count: int) -> None:
        with self._table_with(np.zeros((n_list, self.dim), np.float32)) as trial:
            trial.store.admit(count)

    def _table_with(
        self, centroids: Vectors | None, rows: Matrix = (), ids: Ids | None = None
    ) -> QuantizedTable:
        assert centroids is not None
        examples = (
            [np.asarray(each) for each in self._table.blocks(rows[:EXAMPLE_ROWS], ids)] if len(rows) else []
        )
        codec = Codec.trained(self._table.metric, self._bits, centroids, examples, self._training.seed)
        return QuantizedTable(self._table, centroids, codec, self._no_originals_yet())

    def _no_originals_yet(self) -> Originals | None:
        if self._originals == IN_MEMORY:
            return MemoryOriginals(np.empty((0, self.dim), self.dtype))
        return FileOriginals(self.dim, self.dtype, self._originals) if self._originals else None

    def _write_own(self, writer: Writer) -> dict[str, Any]:
        header = super()._write_own(writer)
        header["has_originals"] = int(bool(self._originals))
        header["options"] |= {"bits": self._bits, "rescore": self._rescore}
        header["tuned_rescore"] = 0 if self.rescore == self._rescore else self.rescore
        return header | (files.write_codec(writer, self._table.quantized.codec) if self.is_trained else {})

    def _write_rows(self, writer: Writer, progress: Progress) -> None:
        if self.is_trained:
            files.write_rows(writer, self._table, progress)

    @classmethod
    def _saved_arguments(cls, saved: Saved) -> dict[str, Any]:
        has_originals = saved.number("has_originals", 0, 1)
        options = cls._saved_options(saved, "bits", "rescore")
        with saved.blamed():
            whole_number("dim", saved.dim, 1, MAX_SCREENED_DIM)
            _checked_bits(options["bits"])
            if options["rescore"] is not None or not has_originals:
                whole_number("rescore", options["rescore"], 0, MAX_ROWS * has_originals)
        options |= saved.float_options(bool(has_originals and saved.get("trained_lists")))
        return options | {"originals": saved.originals if has_originals else None}

    def _fill_trained(self, saved: Saved, centroids: Vectors, progress: Progress) -> None:
        table = self._table
        codec = files.read_codec(saved, table.metric, self._bits, centroids)
        with QuantizedTable(table, centroids, codec, self._no_originals_yet()) as trained:
            table.swap(trained)
        files.read_rows(saved, table, progress)
        self._lists().tuned_rescore = saved.number("tuned_rescore", 0, MAX_ROWS if self._originals else 0)

    def _details(self) -> str:
        return f"bits={self._bits}, rescore={self.rescore}, {super()._details()}"


def _checked_bits(bits: Any) -> int:
    if isinstance(bits, bool) or not isinstance(bits, int | np.integer) or bits not in BITS:
        raise InputError(f"bits must be 1, 2 or 4, not {bits!r}.")
    return int(bits)


def _checked_place(originals: Any) -> str | None:
    if originals is None or (isinstance(originals, str) and originals == IN_MEMORY):
        return originals
    if not isinstance(originals, str | bytes | os.PathLike):
        raise InputError(f'originals must be "memory", a folder or None, not {originals!r}.')
    if not os.path.isdir(folder := checked_path(originals)):
        raise InputError(f'originals must be "memory", None or a folder that exists, not {folder!r}.')
    return os.path.abspath(folder)
