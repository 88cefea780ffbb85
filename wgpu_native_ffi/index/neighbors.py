"""The result of a search."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Neighbors(NamedTuple):
    """Hits, best first: one row for each query, or 1-D arrays for a 1-D query.

    ``ids`` holds int64, or ``str`` objects.
    """

    scores: NDArray[np.float32]
    ids: NDArray[Any]
