"""What a quantizer is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

from ....gpu.buffer import Buffer
from ...metrics import ErrorBound, Metric
from ..hardware import Gpu
from ..kernels.ops import Source
from ..kernels.quantize import Encoded
from ..kernels.shapes import Tiles
from ..kernels.steps import Steps


class Quantizer(ABC):
    """Encodes vectors of one dimension as codes and 8 bytes of info, from which a kernel bounds scores."""

    NAME: ClassVar[str]  # Its shader part is shaders/quantize/NAME.wgsl.
    TILES: ClassVar[Tiles]
    SCORE: ClassVar[str] = "bounds"  # Which part shaders/search/score.wgsl includes
    SCREEN: ClassVar[str] = "norms"  # And which part screen_tile.wgsl does
    SPEEDUP: ClassVar[float] = 1  # Of its tile over float32's, at least. It sizes submissions.
    SUBTRACTS_CENTRE: ClassVar[bool] = True  # When it encodes. Otherwise the tile must.
    # Are its upper bounds far above the scores? Then it has no lower bounds, and see `rescore_best_first`.
    IS_LOOSE: ClassVar[bool] = False

    width: int  # vec4s of codes for one vector
    error: ErrorBound  # Of its arithmetic, beside the quantization error that its shader part adds
    inflation: float = 1  # About so many times more Gaussian rows pass its screen than an exact one.

    @abstractmethod
    def __init__(self, dim: int) -> None: ...

    def __str__(self) -> str:
        return self.NAME

    @property
    def pitch(self) -> int:
        """How many of its shader part's `Stored` a row takes."""
        return self.width

    def settings(self, metric: Metric, half: bool) -> dict[str, int | str]:
        """For the shaders that include its part. ``half`` says that the store's rows are float16."""
        return dict(QUANTIZER=self.NAME, METRIC=metric, HALF=half)

    def pays(self, gpu: Gpu, rows: int) -> bool:
        """Is it worth keeping codes for so many rows?"""
        return True

    @abstractmethod
    def encode(self, steps: Steps, source: Source, rows: range, centre: Buffer | None, out: Encoded) -> None:
        """Some ``rows`` of the padded vectors in ``source``: an index's rows, or a batch of queries.

        Dispatches that follow the `Steps` variable "encoded", a range of rows, make small additions cheaper.
        """
