"""The options of a search, which all its steps share, and the result that the user gets."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.progress import Progress
from ..compute.engine import Indices
from ..compute.metrics import Metric
from .keys import NO_KEY
from .rows.mask import FilterLists, Mask
from .rows.where import Wheres


class SearchRequest(NamedTuple):
    """Everything that describes a search, except for its queries.

    The public call builds the request. `Table.resolve` then *resolves* it, by turning the filters into a
    ``mask`` and fitting ``k`` and ``nprobe`` to the rows that are left.

    An engine only gets resolved requests, whose ``k`` is from 1 to the number of rows that the mask allows.
    The probed lists, or a query's filter list, may still have fewer than k rows. That query's result then
    ends in empty keys, which are `keys.MIN_EMPTY_KEY` or more.
    """

    metric: Metric
    k: int
    nprobe: int = 0  # How many inverted lists each query visits. 0 visits every row.
    # In a quantized index, the best rescore * k candidates get exact scores. With 0, scores are estimates.
    rescore: int = 0
    is_adaptive: bool = False  # If True, a query that needs more than rescore * k exact scores gets them.
    cutoff: int = NO_KEY  # In a range search, only the keys below this one are hits. The rest mean nothing.
    # In a range search of a store without inverted lists, an engine may leave out any rows before this one.
    first_row: int = 0
    screen: Any = None  # The engine's own choice of codes for this cutoff. See `Searcher.tune_for_range`.

    # These five are the caller's options for the steps above the engine. Engines ignore them.
    allow: Any = None
    where: Wheres = None
    group_by: str | None = None
    similarity: bool = False
    progress: Progress = None

    # The rows that may be found, after the filters and the removals. At most one of the two is set.
    mask: Mask | None = None
    lists: FilterLists | None = None  # Selective filters as lists of their rows. These are not IVF lists.

    def for_queries(self, queries: Indices | slice) -> SearchRequest:
        """Return the request for some of the batch's queries, which are given by their positions in it."""
        if self.lists is None or self.lists.list_of_query is None:
            return self
        lists = self.lists._replace(list_of_query=self.lists.list_of_query[queries])
        return self._replace(lists=lists)


class Neighbors(NamedTuple):
    """The result of a search: the score and the id of each hit, best first.

    Both arrays have one row for each query, or are 1-D for a 1-D query. ``scores`` holds float32, and ``ids``
    holds int64 or ``str`` objects.
    """

    scores: NDArray[np.float32]
    ids: NDArray[Any]
