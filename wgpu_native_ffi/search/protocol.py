"""The contract between the indexes and the engines.

An engine is what computes: NumPy (`cpu/`) or a WebGPU device (`webgpu/`). It makes two kinds of object:

- A *store* holds the engine's copy of the vectors, as rows that are numbered from 0. It knows nothing of
  ids, attributes or removals.
- A *searcher* searches one store, and keeps what it derives from the rows, such as norms, codes and plans.

Whoever asks for a store or a searcher owns it and must close it. Closing a searcher leaves its store open.

An engine trusts its input: the callers have already checked shapes, values and options. The callers also
provide the locking. A call that changes a store must have the store to itself. So must `Searcher.sync`, which
makes the searcher *current*: up to date with the store's rows (see `Derived`). Once it is current, any number
of threads may search and gather at the same time.

Hits are returned as packed keys, which hold a score and a row number in one int64. See `keys.py`.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..compute.engine import ArrayOrBuffer, ComputeEngine, Indices, Vectors
from ..compute.metrics import Metric
from .keys import Keys
from .request import SearchRequest
from .rows.lists import InvertedLists, Labels
from .rows.version import Derived
from .tuning import EngineTuning

# Vectors, one to a row: a 2-D NumPy array, or a `Resident` for vectors that are already on the device.
# Before they reach an engine, they may also be `vectors.StreamedRows`.
Matrix: TypeAlias = Any

# The most dimensions of a vector. The sum over a longer one would exceed the software driver's cap on loop
# iterations.
MAX_DIM = 2**23


class RowStore(Protocol):
    """A growing sequence of rows, numbered from 0.

    Threads may call `gather` at the same time, once a searcher of the store is current.
    """

    def __len__(self) -> int:
        """Return the number of rows, including any that the index has removed but not yet compacted away."""

    def admit(self, count: int, removed: int = 0, replaced: int = 0, is_peak: bool = True) -> bool:
        """Check that more rows fit in memory, and return whether `compact` has to come before `append`.

        :param count: how many rows are to be added.
        :param removed: how many of the stored rows the index has removed, which `compact` would free.
        :param replaced: how many of the stored rows the new ones will replace.
        :param is_peak: whether the index will then have more rows than ever before. If so, only as many new
            rows as are ``replaced`` may use a GPU store's overdraft. Otherwise any may.
        :returns: True if the rows fit only after a `compact`, and False if they fit now.
        :raises OutOfMemoryError: if they would not fit even after a `compact`.
        """

    def append(self, blocks: Iterable[Matrix], count: int) -> None:
        """Add rows at the end. If that fails, or ``blocks`` raises, no row is added.

        :param blocks: the rows, in 2-D blocks of the store's dtype.
        :param count: how many rows the blocks have in all. They must have been admitted or reserved.
        """

    def compact(self, rows: Indices) -> None:
        """Keep only ``rows``, which ascend, and renumber them from 0.

        The memory of the other rows may stay in use until the next `Searcher.sync`.
        """

    def gather(self, rows: Indices) -> NDArray[Any]:
        """Return a copy of the rows with these numbers, as a 2-D array in host memory."""

    def close(self) -> None:
        """Free the rows."""


class VectorStore(RowStore, Protocol):
    """A store that an engine makes, which holds the rows as they were given."""

    dim: int

    def reserve(self, count: int, is_long_search: bool = False) -> int:
        """Take memory for one block of up to ``count`` rows, and return how many rows that memory holds.

        This is for streaming rows through an empty store. Most of the free memory is left for other uses.
        If ``is_long_search``, searching a block takes far longer than loading it, so it may be larger.
        """

    def clear(self) -> None:
        """Drop the rows, but keep the memory that `reserve` took, for the next block."""

    def parts(self) -> Sequence[ArrayOrBuffer]:
        """Return all the rows in order, as arrays or device buffers, in the memory where the store has them.

        The rows may be padded with extra columns of zeros.
        """


class Searcher(Derived):
    """Searches one store, and keeps what it derives from the rows.

    After the store has changed, call `sync` before the next search. `sync` needs the store to itself, and it
    is where new rows join their inverted lists. While the searcher is current, threads may share all its
    other calls.
    """

    def __init__(self, metric: Metric) -> None:
        self.metric = metric

    @abstractmethod
    def search(self, queries: Matrix, request: SearchRequest) -> Keys:
        """Return each query's top k as packed keys, best first, in an array of shape (queries, k).

        ``request`` must be resolved. `SearchRequest` says what that means, and when keys can be empty.
        """

    def set_metric(self, metric: Metric) -> None:
        """Change the metric of a searcher that has no inverted lists. It may then need a `sync`."""
        # For distances, the norms are measured from the rows' centre. For similarities they are not.
        if metric.is_distance != self.metric.is_distance:
            self.invalidate()
        self.metric = metric

    def set_int8(self, choice: bool | None) -> None:
        """Force the int8 screen on or off, or with None let the engine decide. NumPy has no such screen."""

    def max_listed_rows(self) -> int:
        """Return how many rows the filter lists of one request (`SearchRequest.lists`) may have in all.

        0 means that the searcher takes no such lists, because masks serve it equally well.
        """
        return 0

    def tune_for_range(self, request: SearchRequest) -> AbstractContextManager[SearchRequest]:
        """Provide a resolved request that has a cutoff, tuned for searches with all the rows as queries.

        The searcher must stay current within the ``with``.
        """
        return nullcontext(request)

    def search_among(
        self, rows: Indices, request: SearchRequest, report: Callable[[float], object]
    ) -> Keys | None:
        """Return the top k of each of the ascending ``rows``, which are all that the request's mask allows.

        The hits are those that `search` gives for the rows' vectors. A row whose first key is
        `keys.OVERFLOWED` has no result. Return None if there is no faster way to find them than `search`.
        ``report`` gets the share of the work that is done.
        """
        return None

    def warm_up(self, request: SearchRequest) -> None:
        """Compile every kernel that the searcher may come to need, and plan small searches.

        The plans are for up to ``request.k`` hits, which may be 0.
        """

    def close(self) -> None:
        """Free everything that the searcher has derived from the rows."""


class RowSearcher(Searcher):
    """A searcher that has access to the full vectors, and so can give exact scores."""

    @abstractmethod
    def rescore(self, queries: Matrix, candidates: Indices) -> Keys:
        """Score each query against its own candidates, and return their packed keys, best first.

        ``candidates`` is 2-D, with one or more distinct row numbers for each query. A query and a row get the
        same score that `search` reports for them.
        """


class CodeSearcher(Searcher):
    """A searcher of RaBitQ codes, whose scores are only estimates.

    Every request to it has an ``nprobe`` and no ``cutoff``. Rows and queries reach it already prepared by the
    codec. Unlike other searchers, it does not put new rows in lists: its owner keeps the labels up to date.
    """

    @abstractmethod
    def encode(self, blocks: list[NDArray[Any]]) -> tuple[Labels, NDArray[np.uint32]]:
        """Encode blocks of rows. Return each row's list number, and its words as the store holds them."""


class Resident(Protocol):
    """Vectors that are already in a buffer on the engine's device, so that they need no upload.

    It has the ``shape`` and ``dtype`` of a 2-D array, and ``np.asarray`` reads it back as one. Indexing it
    with a slice or with ascending row numbers gives another `Resident`, and copies nothing.
    """

    def norms(self) -> Vectors:
        """Return each row's norm, in host memory. The rows must be consecutive in the buffer."""

    def normalized(self) -> Resident:
        """Return the rows scaled to norm 1. A row of zeros stays zero."""


class Objective(NamedTuple):
    """What k-means minimises: the sum of the rows' squared distances from their centroids."""

    weights: NDArray[np.float64] | None = None  # Each row's weight in the sum, above 0. None weighs all as 1.
    is_spherical: bool = False  # If True, the rows have norm 1, and the centroids are kept at norm 1.


# Ordinary k-means, which has no weights and is not spherical.
PLAIN_OBJECTIVE = Objective()


class Assignment(NamedTuple):
    """The state of k-means after each row has been labelled with its nearest centroid.

    The arrays stay with the engine until they are read, which must be before the next iteration.
    """

    inertia: float  # The value of the `Objective`
    empty_clusters: int  # How many centroids have no rows
    # Returns the centroids and each row's label.
    read_centroids_and_labels: Callable[[], tuple[Vectors, NDArray[np.int64]]]
    # Returns each row's squared distance from its centroid.
    read_squared_distances: Callable[[], NDArray[np.float64]]


class Engine(ComputeEngine):
    """Holds, searches and clusters rows. Every ``store`` argument must be a store that this engine made."""

    tuning: EngineTuning

    @abstractmethod
    def as_resident(self, value: object) -> Resident | None:
        """Wrap ``value`` if it is a buffer of vectors that the engine can use in place, or return None."""

    def view_rows(self, store: Any, rows: Indices) -> Matrix:
        """Return some ascending rows of a store, to use as queries until the store changes."""
        return store.gather(rows)

    @abstractmethod
    def new_store(
        self, dim: int, dtype: np.dtype[Any], n_list: int = 0, words: int = 0, lists_per_row: int = 1
    ) -> VectorStore:
        """Return a new, empty store.

        :param dim: the number of values in a vector. For packed bits, it is the number of bytes.
        :param dtype: float32 or float16 for vectors, uint8 for packed bits, or uint32 for codes.
        :param n_list: how many inverted lists the rows will be sorted into, or 0 for none.
        :param words: for codes, how many uint32 words one row takes. Otherwise 0.
        :param lists_per_row: how many of the inverted lists each row is in.
        """

    @abstractmethod
    def new_searcher(self, store: Any, metric: Metric, lists: InvertedLists | None = None) -> RowSearcher:
        """Return a new searcher for a store of vectors or of packed bits.

        :param metric: for packed bits, this must be squared Euclidean distance, which between vectors of bits
            is the Hamming distance.
        :param lists: the inverted lists of an IVF index, to which the searcher adds new rows.
        """

    @abstractmethod
    def new_code_searcher(self, store: Any, lists: InvertedLists, codec: Any) -> CodeSearcher:
        """Return a new searcher for a store of RaBitQ codes. ``codec`` is their `rabitq.codec.Codec`."""

    @abstractmethod
    def find_nearest(self, store: Any, rows: Indices, vectors: Vectors) -> tuple[NDArray[Any], Labels]:
        """For each of the ascending ``rows``, find the nearest of the ``vectors``.

        Return the squared distances, and the positions of those vectors. A copy of one gets exactly 0.
        """

    @abstractmethod
    def iterate_lloyd(
        self, store: Any, centroids: Vectors, objective: Objective = PLAIN_OBJECTIVE
    ) -> Generator[Assignment, None, None]:
        """Run Lloyd's algorithm, and yield the assignment of each iteration until the generator is closed.

        The first assignment is to ``centroids`` as they are given. Before each later one, every centroid
        moves to the mean of its rows. A centroid with no rows moves to the row farthest from all centroids.
        """
