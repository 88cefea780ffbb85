"""Rows and queries that are packed bits already."""

from __future__ import annotations

from ...._util.sizes import ceil_div
from ....gpu.buffer import Buffer
from ...metrics import ErrorBound, Metric
from ..kernels.ops import Source
from ..kernels.quantize import Encoded
from ..kernels.steps import Steps
from .base import Quantizer
from .int8 import Int8


class Hamming(Quantizer):
    NAME = SCORE = SCREEN = "hamming"
    TILES, SPEEDUP = Int8.TILES, 1 / 8  # GPUs count bits at a quarter or an eighth of their float32 rate.

    def __init__(self, n_bytes: int) -> None:
        self.width, self.error = ceil_div(n_bytes, 16), ErrorBound(0, 0)
        self.inflation = 2  # Distances are whole numbers, so many rows tie with the threshold.

    def settings(self, metric: Metric, half: bool) -> dict[str, int | str]:
        return dict(QUANTIZER=self.NAME)

    def encode(self, steps: Steps, source: Source, rows: range, centre: Buffer | None, out: Encoded) -> None:
        """They are their own codes."""
