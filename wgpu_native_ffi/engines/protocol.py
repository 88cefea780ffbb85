"""What the layer above asks of an engine. Engines trust their input: it has been checked."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .entries import NO_ENTRY, Entries
from .labels import Labels
from .mask import Mask
from .metrics import Metric

if TYPE_CHECKING:
    from ..gpu.buffer import Buffer
    from ..gpu.device import Device

Vectors: TypeAlias = NDArray[np.float32]
Numbers: TypeAlias = NDArray[np.intp]
Data: TypeAlias = "NDArray[Any] | Buffer"
# A 2-D array, or what the engine's `resident` has given
Matrix: TypeAlias = Any

# Beyond this a row's sum would pass the software driver's cap on loop iterations.
MOST_DIM = 2**23


class Resident(Protocol):
    """Vectors in a buffer of the engine's device. It acts as a 2-D array as far as engines need."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice | Numbers) -> Resident:
        """Some rows, in ascending order. Nothing is copied."""

    def __array__(self) -> NDArray[Any]: ...

    def lengths(self) -> Vectors:
        """Of rows that are consecutive."""

    def unit(self) -> Resident:
        """The rows scaled to length 1, or 0."""


class Rows(Protocol):
    """Float32 or float16 vectors, numbered from 0.

    Threads may share `best` and `gather`, which need rows that are ready. Other calls need the rows alone.
    """

    def __len__(self) -> int: ...

    @property
    def room(self) -> int:
        """How many more rows there is memory for. It is negative while some are in the `slack`."""

    @property
    def slack(self) -> int:
        """How many rows beyond their room may be held until others are dropped."""

    def require_room(self, count: int, over: int = 0) -> None:
        """Raise unless there is room for ``count`` more rows, less ``over``."""

    def reserve(self, count: int) -> int:
        """Take memory for up to so many rows, but leave most to others. Returns for how many."""

    def append(self, blocks: Iterable[Matrix], count: int, over: int = 0) -> None:
        """Add ``count`` rows, which come as 2-D blocks of the rows' dtype, or fail and add none.

        Up to ``over`` of them may go into the slack.
        """

    def keep(self, rows: Numbers) -> None:
        """Drop all but these rows, which ascend, and number them anew. `make_ready` frees the memory."""

    def clear(self) -> None:
        """Drop the rows, and keep the memory that `reserve` took."""

    def choose_int8(self, choice: bool | None) -> None:
        """Force the int8 screen on or off, or leave it to the engine. No result depends on it."""

    def is_ready(self, metric: Metric) -> bool: ...

    def make_ready(self, metric: Metric) -> None:
        """Prepare to search by ``metric``, until the next change or the next call of this."""

    def best(self, queries: Matrix, k: int, mask: Mask | None = None, cutoff: int = NO_ENTRY) -> Entries:
        """Each query's ``k`` best rows, best first. ``k`` is from 1 to the count of rows in the mask.

        Given a ``cutoff``, only the entries below it mean anything.
        """

    def gather(self, rows: Numbers) -> NDArray[Any]:
        """A copy of some rows."""

    def parts(self) -> Sequence[Data]:
        """All the rows in order, where they lie. They may have extra columns of zeros."""

    def close(self) -> None: ...


class Lists(Rows, Protocol):
    """Rows that each belong to the list of their nearest centroid, by `Metric.for_lists`.

    New rows join their lists in `make_ready`.
    """

    @property
    def centroids(self) -> Vectors: ...

    @property
    def labels(self) -> Labels:
        """Each row's list."""

    def label(self, labels: Labels) -> None:
        """Put the next rows that have no list yet in these."""

    def probe(self, queries: Matrix, k: int, mask: Mask | None, cutoff: int, nprobe: int) -> Entries:
        """Like `best`, within the ``nprobe`` lists whose centroids score best for each query.

        Where those have too few rows, the last entries are `entries.LEAST_VOID` or more.
        """


class Clustering(Protocol):
    """The steps of k-means over ``rows``, which the caller fills first. It is for one thread."""

    @property
    def rows(self) -> Rows: ...

    def seeds(self, k: int, random: np.random.Generator) -> Generator[Numbers, None, None]:
        """The rows that k-means++ chooses, some at a time."""

    def start(self, centroids: Vectors) -> None: ...

    def assign(self) -> tuple[float, int]:
        """Label each row with its nearest centroid. Returns the inertia and how many clusters are empty."""

    def move(self) -> None:
        """Move each centroid to its rows' mean or, if it has none, to the row farthest from all centroids."""

    def result(self) -> tuple[Vectors, NDArray[np.int64]]:
        """The centroids and the labels."""

    def close(self) -> None: ...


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


class Engine(Protocol):
    @property
    def device(self) -> Device | str:
        """What to pass as ``device=`` to get this engine again."""

    @property
    def operations(self) -> Operations: ...

    def require_usable(self) -> None:
        """Raise if the device is closed or lost, or was inherited through fork. Takes no lock."""

    def resident(self, value: object) -> Resident | None:
        """None unless ``value`` is a buffer with vectors that the engine can use where they are."""

    def rows(self, dim: int, dtype: np.dtype[Any]) -> Rows: ...

    def lists(self, centroids: Vectors, dtype: np.dtype[Any]) -> Lists: ...

    def clustering(self, dim: int, dtype: np.dtype[Any]) -> Clustering: ...
