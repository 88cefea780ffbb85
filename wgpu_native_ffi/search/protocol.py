"""What the indexes ask of an engine. An engine trusts its input, which has been checked."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..compute.engine import ComputeEngine, Data, Numbers, Vectors
from ..compute.metrics import Metric
from .keys import Keys
from .request import SearchRequest
from .rows.lists import InvertedLists, Labels
from .rows.version import Derived
from .tuning import EngineTuning

# A 2-D array, or what `Engine.resident` has given
Matrix: TypeAlias = Any

# Beyond this a row's sum would pass the software driver's cap on loop iterations.
MAX_DIM = 2**23


class RowStore(Protocol):
    """Rows, numbered from 0. Threads may share `gather`, once a searcher is current."""

    def __len__(self) -> int: ...

    def admit(self, count: int, removed: int = 0, replaced: int = 0, is_peak: bool = True) -> bool:
        """Raise unless ``count`` more rows fit, and return whether they do only after a `compact`.

        So many of the rows are ``removed`` already, and so many will be ``replaced`` by the new ones.
        ``is_peak`` says that more will then be left than ever before.
        """

    def append(self, blocks: Iterable[Matrix], count: int) -> None:
        """Add ``count`` admitted or reserved rows, as 2-D blocks of the store's dtype, or else none."""

    def compact(self, rows: Numbers) -> None:
        """Keep only these rows, which ascend, and number them anew. `Searcher.sync` frees the memory."""

    def gather(self, rows: Numbers) -> NDArray[Any]:
        """A copy of some rows."""

    def close(self) -> None: ...


class VectorStore(RowStore, Protocol):
    """Rows that an engine holds as they were given."""

    def reserve(self, count: int) -> int:
        """Take memory for a block of up to so many rows, but leave most to others. Returns for how many."""

    def clear(self) -> None:
        """Drop the rows, and keep the memory that `reserve` took."""

    def parts(self) -> Sequence[Data]:
        """All the rows in order, where they lie. They may have extra columns of zeros."""


class Searcher(Derived):
    """Searches one store, and keeps what it derives from the rows.

    `sync` needs the store to itself. New rows join their inverted lists there. While the searcher is
    current, threads may share all its other calls.
    """

    def __init__(self, metric: Metric) -> None:
        self.metric = metric

    @abstractmethod
    def search(self, queries: Matrix, request: SearchRequest) -> Keys:
        """Return each query's top k, best first."""

    def set_metric(self, metric: Metric) -> None:
        """Change the metric of a searcher that has no inverted lists."""
        if metric.is_distance != self.metric.is_distance:  # Only distances take norms from a centre.
            self.invalidate()
        self.metric = metric

    def set_int8(self, choice: bool | None) -> None:
        """Force the int8 screen on or off, or leave it to the engine. NumPy has no such screen."""

    def max_listed_rows(self) -> int:
        """Return how many rows the ``lists`` of one request may have. It is 0 if masks serve as well."""
        return 0

    def warm_up(self, request: SearchRequest) -> None:
        """Compile all that it can come to need, and plan small searches for up to k hits. k may be 0."""

    def close(self) -> None:
        """Free what it has derived."""


class RowSearcher(Searcher):
    """A searcher that has the rows themselves, so that its scores are exact."""

    @abstractmethod
    def rescore(self, queries: Matrix, candidates: Numbers) -> Keys:
        """Score each query with its own candidates, and return their keys, best first.

        ``candidates`` has one or more distinct rows for each query. A pair gets the score that `search`
        reports for it.
        """


class CodeSearcher(Searcher):
    """Over RaBitQ codes, whose scores are estimates. Every request has an nprobe, and no cutoff.

    Rows and queries are as the codec prepares them. Its owner keeps the lists' labels up to date.
    """

    @abstractmethod
    def encode(self, blocks: list[NDArray[Any]]) -> tuple[Labels, NDArray[np.uint32]]:
        """Return each row's list, and the row as the store holds it."""


class Resident(Protocol):
    """Vectors in a buffer of the engine's device. It has a 2-D array's shape and dtype, and converts to one.

    Indexing it by a slice or by ascending rows copies nothing.
    """

    def norms(self) -> Vectors:
        """Of rows that are consecutive."""

    def normalized(self) -> Resident:
        """The rows scaled to norm 1, or 0."""


class Objective(NamedTuple):
    """Of k-means. ``weights`` are above 0. If it ``is_spherical``, rows and centroids have norm 1."""

    weights: NDArray[np.float64] | None = None
    is_spherical: bool = False


PLAIN = Objective()


class Assignment(NamedTuple):
    """After each row has been labelled with its nearest centroid. ``read`` gives the centroids and labels."""

    inertia: float
    empty_clusters: int
    read: Callable[[], tuple[Vectors, NDArray[np.int64]]]
    read_squares: Callable[[], NDArray[np.float64]]  # Each row's squared distance


class Engine(ComputeEngine):
    """Holds, searches and clusters rows. A ``store`` that it is given is one of its own."""

    tuning: EngineTuning

    @abstractmethod
    def resident(self, value: object) -> Resident | None:
        """None unless ``value`` is a buffer with vectors that the engine can use where they are."""

    @abstractmethod
    def store(self, dim: int, dtype: np.dtype[Any], n_list: int = 0, words: int = 0) -> VectorStore:
        """Of float32 or float16 vectors, of uint8 packed bits, or of codes that take so many uint32 words."""

    @abstractmethod
    def searcher(self, store: Any, metric: Metric, lists: InvertedLists | None = None) -> RowSearcher:
        """For packed bits, the metric is squared Euclidean distance, which is their Hamming distance."""

    @abstractmethod
    def code_searcher(self, store: Any, lists: InvertedLists, codec: Any) -> CodeSearcher:
        """``codec`` is a `rabitq.codec.Codec`."""

    @abstractmethod
    def seeds(self, store: Any, k: int, random: np.random.Generator) -> Generator[Numbers, None, None]:
        """The rows that k-means++ chooses, some at a time."""

    @abstractmethod
    def lloyd(
        self, store: Any, centroids: Vectors, objective: Objective = PLAIN
    ) -> Generator[Assignment, None, None]:
        """Lloyd's iterations, without end. A centroid with no rows moves to the row farthest from all."""
