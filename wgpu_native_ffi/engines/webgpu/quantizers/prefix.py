"""The prefix quantizer: int8 codes of the leading principal components, and of the norm of the rest."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....gpu.buffer import Buffer
from ..kernels import quantize
from ..kernels.ops import Source
from ..kernels.quantize import Encoded
from ..kernels.shapes import Tiles
from ..kernels.steps import Steps
from .int8 import Int8

# A candidate costs as much as this many rows of a tile at full width: in all rounds, and with the retries.
CANDIDATE_COST = 150
MAX_COST = 0.85  # Of a search with codes of every column. A smaller gain is not worth the risk of retries.
TAIL_RATIO = 8  # About one query in a hundred lets this many times the mean count of rows through.


def search_cost(components: int, dim: int, passing: float, rows: int) -> float:
    """Over that of plain int8, for a query that visits so many ``rows``, of which ``passing`` pass."""
    return components / dim + CANDIDATE_COST * passing / rows


class Prefix(Int8):
    """The screens read its codes as `Int8`'s. See shaders/quantize/encode_prefix.wgsl.

    ``axes`` are orthonormal float64 rows, one fewer than the codes. Any such give right results.
    ``inflation`` is measured: so many rows pass for each hit.
    """

    IS_LOOSE = True
    # Shallow tiles suit short codes, and leave no width ragged.
    TILES = Tiles(
        {tile._replace(depth=2): cost for tile, cost in Int8.TILES.usual.items()},
        Int8.TILES.for_fxc,
    )

    def __init__(self, axes: NDArray[np.float64], inflation: float) -> None:
        super().__init__(axes.shape[1])
        self.axes, self.inflation, self.components = axes, inflation, len(axes) + 1
        self.width = self.components // 16
        self.uploaded: Buffer | None = None  # `packed_basis`, while there are codes

    def __str__(self) -> str:
        return f"{self.NAME} prefix"

    def packed_basis(self) -> NDArray[np.float32]:
        """The axes, mixed by a cosine transform whose constant term is left for the tail's norm.

        Unmixed, the first component would set the scale, and the last ones would get few levels.
        """
        m = self.components
        angles = np.outer(np.arange(m) + 0.5, np.arange(1, m)) * (math.pi / m)
        return quantize.packed_basis(math.sqrt(2 / m) * np.cos(angles) @ self.axes)

    def suits(self, k: int, rows: int, max_rescored: int) -> bool:
        """Should it beat plain int8 for the top ``k`` of so many ``rows``, and seldom overflow?"""
        passing = k * self.inflation
        is_cheaper = search_cost(self.components, self._dim, passing, rows) <= MAX_COST
        return is_cheaper and TAIL_RATIO * passing <= max_rescored

    def tail_share(self, units: NDArray[Any]) -> float:
        """The mean squared norm of what it drops from these vectors of norm 1 or 0."""
        return max(float(np.square(units).sum() - np.square(units @ self.axes.T).sum()) / len(units), 0)

    def encode(self, steps: Steps, source: Source, rows: range, centre: Buffer | None, out: Encoded) -> None:
        assert self.uploaded
        quantize.encode_prefix(steps, source, rows, centre, self.uploaded, self.components, out)
