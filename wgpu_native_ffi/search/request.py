"""A search's request, and its result."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.progress import Progress
from ..compute.engine import Numbers
from ..compute.metrics import Metric
from .keys import NO_KEY
from .rows.mask import FilterLists, Mask
from .rows.where import Wheres


class SearchRequest(NamedTuple):
    """All of a search but its queries. The public call builds it, and `Table.resolve` completes it.

    An engine gets a request that is resolved. Its ``k`` is then from 1 to the count of rows that the
    ``mask`` allows. Where the probed lists or a filter's list have fewer rows than that, the last keys of
    the result are `keys.MIN_EMPTY_KEY` or more.
    """

    metric: Metric
    k: int
    nprobe: int = 0  # The inverted lists to visit. 0 visits every row.
    rescore: int = 0  # Of quantized rows, this many times k get exact scores. With 0, scores are estimates.
    is_adaptive: bool = False  # If True, a query that needs more exact scores than that gets them.
    cutoff: int = NO_KEY  # For a range search, only the keys below this mean anything.

    # These are as the caller gave them, and engines ignore them.
    allow: Any = None
    where: Wheres = None
    similarity: bool = False
    progress: Progress = None

    # The table makes one of these from the filters and the removed rows.
    mask: Mask | None = None
    lists: FilterLists | None = None

    def for_queries(self, queries: Numbers | slice) -> SearchRequest:
        """Return the request for a part of its batch."""
        if self.lists is None or self.lists.of_query is None:
            return self
        return self._replace(lists=self.lists._replace(of_query=self.lists.of_query[queries]))


class Neighbors(NamedTuple):
    """Hits, best first: one row for each query, or 1-D arrays for a 1-D query.

    ``ids`` holds int64, or ``str`` objects.
    """

    scores: NDArray[np.float32]
    ids: NDArray[Any]
