"""What the layer above asks of an engine. Engines trust their input: it has been checked."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .inverted_lists import InvertedLists, Labels
from .keys import NO_KEY, Keys
from .mask import FilterLists, Mask
from .metrics import Metric
from .tuning import EngineTuning

if TYPE_CHECKING:
    from ..gpu.buffer import Buffer
    from ..gpu.device import Device

Vectors: TypeAlias = NDArray[np.float32]
Numbers: TypeAlias = NDArray[np.intp]
Data: TypeAlias = "NDArray[Any] | Buffer"
# A 2-D array, or what `Engine.resident` has given
Matrix: TypeAlias = Any

# Beyond this a row's sum would pass the software driver's cap on loop iterations.
MAX_DIM = 2**23


class SearchRequest(NamedTuple):
    """What counts as a hit. ``k`` is from 1 to the count of rows that the ``mask`` allows.

    For a range search, only the keys below ``cutoff`` mean anything. With ``nprobe``, only so many inverted
    lists are visited; if those have too few rows, the last keys are `keys.MIN_EMPTY_KEY` or more.
    Of quantized rows, ``rescore`` x k get exact scores. With 0, the scores are estimates. If the request
    ``is_adaptive``, so do as many more as each query needs.
    ``lists`` replace the mask and ``nprobe``, and may have fewer than k rows too.
    """

    metric: Metric
    k: int
    mask: Mask | None = None
    cutoff: int = NO_KEY
    nprobe: int = 0
    rescore: int = 0
    is_adaptive: bool = False
    lists: FilterLists | None = None

    def for_queries(self, some: Numbers | slice) -> SearchRequest:
        if self.lists is None or self.lists.of_query is None:
            return self
        return self._replace(lists=self.lists._replace(of_query=self.lists.of_query[some]))


class RowStore(Protocol):
    """Rows, numbered from 0. Threads may share `gather`, once a searcher is ready."""

    def __len__(self) -> int: ...

    def admit(self, count: int, removed: int = 0, replaced: int = 0, is_peak: bool = True) -> bool:
        """Raise unless ``count`` more rows fit, and return whether they do only after a `compact`.

        So many of the rows are ``removed`` already, and so many will be ``replaced`` by the new ones.
        ``is_peak`` says that more will then be left than ever before.
        """

    def append(self, blocks: Iterable[Matrix], count: int) -> None:
        """Add ``count`` admitted or reserved rows, as 2-D blocks of the store's dtype, or else none."""

    def compact(self, rows: Numbers) -> None:
        """Keep only these rows, which ascend, and number them anew. `Searcher.prepare` frees the memory."""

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


class Searcher(Protocol):
    """Searches one store, and keeps what it derives from the rows. Threads may share `search`."""

    def set_int8(self, choice: bool | None) -> None:
        """Force the int8 screen on or off, or leave it to the engine."""

    def is_ready(self, metric: Metric) -> bool: ...

    def prepare(self, metric: Metric) -> None:
        """Catch up with the store's changes. New rows join their inverted lists here."""

    def search(self, queries: Matrix, request: SearchRequest) -> Keys:
        """Each query's top k, best first. It must be ready for the request's metric."""

    def max_listed_rows(self) -> int:
        """In all the ``lists`` of one request. 0 if it takes none, as masks serve it as well."""

    def warm_up(self, request: SearchRequest) -> None:
        """Compile all that it can come to need, and plan small searches for up to k hits. k may be 0."""

    def close(self) -> None: ...


class CodeSearcher(Searcher, Protocol):
    """Over RaBitQ codes, whose scores are estimates. Every request has an nprobe, and no cutoff.

    Rows and queries are as the codec prepares them. Its owner keeps the lists' labels up to date.
    """

    def encode(self, blocks: list[NDArray[Any]]) -> tuple[Labels, NDArray[np.uint32]]:
        """Each row's list, and the row as the store holds it."""


class Resident(Protocol):
    """Vectors in a buffer of the engine's device. It has a 2-D array's shape and dtype, and converts to one.

    Indexing it by a slice or by ascending rows copies nothing.
    """

    def norms(self) -> Vectors:
        """Of rows that are consecutive."""

    def normalized(self) -> Resident:
        """The rows scaled to norm 1, or 0."""


class Operations(Protocol):
    """Each fills ``out``. No operand is empty.

    Arrays have any real dtype and layout. Buffers hold float32 or float16.
    """

    def convert(self, values: Data, out: Data) -> None:
        """From float32 to float16, or back. Both are arrays, or both buffers."""

    def norms(self, vectors: Data, out: Data) -> None:
        """Along the last axis. Both are arrays, or both buffers."""

    def scores(self, queries: Data, rows: Data, metric: Metric, out: Data, by_columns: bool = False) -> None:
        """Of each query and each row, all 2-D. ``by_columns`` takes the columns of ``rows``, for dot only."""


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


class Engine(ABC):
    """A ``store`` that it is given is one of its own. ``device`` is the `Device`, or "cpu"."""

    device: Device | str
    tuning: EngineTuning
    operations: Operations

    @abstractmethod
    def require_usable(self) -> None:
        """Raise if the device is closed or lost, or was inherited through fork. Takes no lock."""

    @abstractmethod
    def resident(self, value: object) -> Resident | None:
        """None unless ``value`` is a buffer with vectors that the engine can use where they are."""

    @abstractmethod
    def store(self, dim: int, dtype: np.dtype[Any], n_list: int = 0, words: int = 0) -> VectorStore:
        """Of float32 or float16 vectors, of uint8 packed bits, or of codes that take so many uint32 words."""

    @abstractmethod
    def searcher(self, store: Any, lists: InvertedLists | None = None) -> Searcher:
        """For packed bits, the metric is squared Euclidean distance, which is their Hamming distance."""

    @abstractmethod
    def code_searcher(self, store: Any, lists: InvertedLists, codec: Any) -> CodeSearcher:
        """``codec`` is a `quantized.codec.Codec`."""

    @abstractmethod
    def seeds(self, store: Any, k: int, random: np.random.Generator) -> Generator[Numbers, None, None]:
        """The rows that k-means++ chooses, some at a time."""

    @abstractmethod
    def lloyd(
        self, store: Any, centroids: Vectors, objective: Objective = PLAIN
    ) -> Generator[Assignment, None, None]:
        """Lloyd's iterations, without end. A centroid with no rows moves to the row farthest from all."""
