"""The identity quantizer: the codes are the vectors themselves, and the info is the norm."""

from __future__ import annotations

from ...._util.sizes import ceil_div
from ....gpu.buffer import Buffer
from ...metrics import float32_error
from ..kernels.ops import Source, norms
from ..kernels.quantize import Encoded
from ..kernels.search import INFO_BYTES
from ..kernels.shapes import FLOAT32_TILES
from ..kernels.steps import Steps
from .base import Quantizer


class Float32(Quantizer):
    NAME, SCORE, TILES, SUBTRACTS_CENTRE = "float32", "exact", FLOAT32_TILES, False

    def __init__(self, dim: int) -> None:
        self.width, self.error = ceil_div(dim, 4), float32_error(dim)

    def encode(self, steps: Steps, source: Source, rows: range, centre: Buffer | None, out: Encoded) -> None:
        size, last_word = source.dim * (2 if source.half else 4), min(out.pitch, INFO_BYTES) - 4
        values = source.values.part(size * rows.start, size * len(rows))
        first = out.info.part(out.pitch * rows.start + last_word, 4)  # The norm is the info's last word.
        norms(steps, values, source.dim, first, None, centre, source.half, out.pitch // 4, rows.start)
