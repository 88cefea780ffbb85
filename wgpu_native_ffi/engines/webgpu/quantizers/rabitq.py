"""RaBitQ's codes as the store holds them, in two arithmetics. Only queries are encoded here.

The float32 one gives the estimates that a search reports. The int8 one screens for it.
"""

from __future__ import annotations

from ...metrics import Metric
from ...quantized.codec import Codec
from .float32 import Float32
from .int8 import Int8


class RabitqFloat32(Float32):
    NAME, SCORE, SCREEN = "rabitq_float32", "rabitq", "rabitq"

    def __init__(self, codec: Codec) -> None:
        super().__init__(codec.rotation.dim)
        self._bits, self._words = codec.bits, codec.words

    @property
    def pitch(self) -> int:
        return self._words

    def settings(self, metric: Metric, half: bool) -> dict[str, int | str]:
        return dict(QUANTIZER=self.NAME, BITS=self._bits)


class RabitqInt8(Int8):
    NAME, SCREEN = "rabitq_int8", "rabitq"

    def __init__(self, codec: Codec) -> None:
        super().__init__(codec.rotation.dim)
        self._bits, self._words = codec.bits, codec.words
        self.inflation = self.inflation**0.75  # Only the query has a quantization error.

    @property
    def pitch(self) -> int:
        return self._words // 2 if self._bits == 4 else self._words

    def settings(self, metric: Metric, half: bool) -> dict[str, int | str]:
        return dict(QUANTIZER=self.NAME, BITS=self._bits)
