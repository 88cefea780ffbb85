"""The int8 scalar quantizer: a byte a value, with a scale for each vector."""

from __future__ import annotations

import math
import time
from weakref import WeakKeyDictionary

from ...._util.sizes import ceil_div
from ....gpu.buffer import Buffer
from ....gpu.device import Device
from ...metrics import float32_error
from ..hardware import THREADS, Gpu
from ..kernels import quantize
from ..kernels.ops import Source
from ..kernels.quantize import Encoded
from ..kernels.shapes import Tile, Tiles
from ..kernels.steps import Steps
from .base import Quantizer

# Shorter rows are mostly overhead, and for longer ones the error bound lets too many through.
DIMS = range(32, 4097)
# Without an instruction for it, a dot product of four codes takes as long as eight multiply-adds or more.
MAX_DOT_COST = 3.0

_is_fast: WeakKeyDictionary[Device, bool] = WeakKeyDictionary()


class Int8(Quantizer):
    NAME, SPEEDUP = "int8", 2
    TILES = Tiles(
        {
            Tile(4, 2, 2, 64, 8): 1.1,
            Tile(4, 4, 4, 32, 8): 1.3,
            Tile(8, 4, 4, 32, 4): 1.8,
            Tile(8, 8, 8, 16, 4): 3.1,
        },
        {Tile(4, 2, 2, 64, 2): 1.1, Tile(4, 4, 8, 32, 2): 1.6},  # FXC multiplies a byte at a time.
    )

    def __init__(self, dim: int) -> None:
        self._dim = dim
        self.width, self.inflation = ceil_div(dim, 16), math.exp(min(math.sqrt(dim) / 15, 4.5))
        error = float32_error(dim)  # A product of scales that underflows is multiplied by up to 127 squared.
        self.error = error._replace(absolute_error=error.absolute_error * 2**14)

    def pays(self, gpu: Gpu, rows: int) -> bool:
        if self._dim not in DIMS or rows * self._dim < gpu.tuning.min_quantized_values:
            return False
        if gpu.tuning.int8_is_fast is not None:
            return gpu.tuning.int8_is_fast
        # No feature says whether a GPU has the instruction or the library emulates it, so it is timed, once.
        if gpu.device not in _is_fast:
            _is_fast[gpu.device] = gpu.device.info.is_hardware and dot_cost(gpu) < MAX_DOT_COST
        return _is_fast[gpu.device]

    def encode(self, steps: Steps, source: Source, rows: range, centre: Buffer | None, out: Encoded) -> None:
        quantize.encode_int8(steps, source, rows, centre, out)


def dot_cost(gpu: Gpu) -> float:
    """The int8 throughput probe: the time of a dot product of four codes, in float32 multiply-adds."""
    times: dict[str, list[float]] = {"float32": [], "int8": []}
    with gpu.device.zeros(THREADS) as out:
        for name in [*times] * 4:
            quantize.throughput(steps := Steps(gpu), name, out)
            gpu.queue.wait()
            start = time.perf_counter()
            steps.run()
            gpu.queue.wait()
            times[name].append(time.perf_counter() - start)
    return min(times["int8"]) / min(times["float32"])
