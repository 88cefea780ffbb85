"""The quantizers: the ways to encode vectors for a kernel. docs/architecture.md says how to add one.

A quantizer turns a vector into *codes* and 8 bytes of *info*, such as its scale and its norm. Each has a
*shader part*, which the search kernels include to compute with those. Codes that only screen rows decide the
speed of a search, and never its result. docs/error-bounds.md derives their bounds.
"""

from __future__ import annotations

import math
import time
from typing import Any, ClassVar, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ..._util.sizes import ceil_div
from ...compute import ops
from ...compute.engine import Vectors
from ...compute.gpu import THREADS, Gpu
from ...compute.metrics import Metric, nonzero_divisors
from ...compute.ops import SourceRows
from ...compute.shapes import FLOAT32_TILES, Tile, Tiles
from ...compute.steps import Steps
from ...gpu.buffer import Buffer
from ...gpu.device import Device
from ..rabitq.codec import rotated_dim, row_words
from ..screening import ErrorBound, float32_error_bound
from ..tuning import EngineTuning
from .launchers import quantize
from .launchers.quantize import EncoderTarget
from .launchers.search import INFO_BYTES
from .store import DeviceVectors

# int8 serves these dimensions. Shorter rows are mostly overhead, and longer ones have too wide a bound.
INT8_DIMS = range(32, 4097)
# int8 counts as fast if it takes under this many times float32's time. Without an instruction for it, a dot
# product of four codes takes as long as eight multiply-adds or more.
MAX_DOT_COST = 3.0
PROBE_REPEATS = 4  # `measure_dot_cost` takes the best of this many timings of each kind.

# A prefix may cost this share of plain int8's search. A smaller gain is not worth the risk of retries.
MAX_PREFIX_COST = 0.85
# About one query in a hundred lets this many times the mean count of rows through a prefix.
WORST_QUERY_FACTOR = 8
# Queries are like the rows if their `Prefix.tail_share` is at most this much above the rows'.
MAX_QUERY_DRIFT = 0.15

_int8_is_fast: WeakKeyDictionary[Device, bool] = WeakKeyDictionary()  # For each device that has been timed


class Quantizer:
    """Encodes vectors of one dimension as codes and 8 bytes of info, from which a kernel bounds scores."""

    NAME: ClassVar[str]  # Its shader part is shaders/quantize/NAME.wgsl.
    TILES: ClassVar[Tiles]  # The tiles that a screen can use, each with its relative time
    ENCODER: ClassVar[str] = ""  # The shader that `encode` launches, if any
    # shaders/search/score.wgsl includes score_SCORE.wgsl. SCORE is empty if only screens read the codes.
    SCORE: ClassVar[str] = "bounds"
    SCREEN: ClassVar[str] = "norms"  # shaders/search/screen_tile.wgsl includes screen_SCREEN.wgsl.
    # Its tile is at least this many times faster than float32's. That sizes submissions.
    SPEEDUP: ClassVar[float] = 1
    # True if `encode` subtracts the centre. If False, the screen kernel subtracts it.
    SUBTRACTS_CENTRE: ClassVar[bool] = True
    # True if its upper bounds are far above the scores, and it has no lower ones. See `rescore_best_first`.
    IS_LOOSE: ClassVar[bool] = False

    dim: int
    width: int  # The vec4s of codes for one vector
    error: ErrorBound  # The rounding error of its arithmetic. Its shader part adds the quantization error.
    inflation: float = 1  # About this many times more Gaussian rows pass its screen than an exact one.
    basis: NDArray[np.float32] | None = None  # A table that `encode` needs on the GPU

    def __str__(self) -> str:
        return self.NAME

    @property
    def pitch(self) -> int:
        """The length of a stored row, in elements of the shader part's type `Stored`."""
        return self.width

    def settings(self, metric: Metric, half: bool) -> dict[str, int | str]:
        """Return the settings of its shader part. ``half`` says that the store's rows are float16."""
        return dict(QUANTIZER=self.NAME, METRIC=metric, HALF=half)

    def encode(
        self, steps: Steps, source: SourceRows, rows: range, centre: Buffer | None, out: EncoderTarget
    ) -> None:
        """Encode some ``rows`` of the padded vectors in ``source``: an index's rows, or a batch of queries.

        The dispatches should follow the `Steps` variable "encoded", a range of rows, as that makes small
        additions cheaper. By default there is nothing to do, as the vectors are their own codes.
        """


class Float32(Quantizer):
    """The identity: the codes are the vectors themselves, and the info is the norm."""

    NAME = "float32"
    TILES = FLOAT32_TILES
    ENCODER = "ops/norms"
    SCORE = "exact"
    SUBTRACTS_CENTRE = False

    def __init__(self, dim: int) -> None:
        self.dim = dim
        self.width = ceil_div(dim, 4)
        self.error = float32_error_bound(dim)

    def encode(
        self, steps: Steps, source: SourceRows, rows: range, centre: Buffer | None, out: EncoderTarget
    ) -> None:
        row_bytes = source.dim * (2 if source.half else 4)
        values = source.values.part(row_bytes * rows.start, row_bytes * len(rows))
        # The norm is the info's last word. A query's info has two words, and a stored row's has only one.
        norm_offset = min(out.info_pitch, INFO_BYTES) - 4
        first_norm = out.info.part(out.info_pitch * rows.start + norm_offset, 4)
        ops.norms(
            steps,
            values,
            source.dim,
            first_norm,
            centre=centre,
            half=source.half,
            pitch=out.info_pitch // 4,
            first_row=rows.start,
        )


class Int8(Quantizer):
    """Encodes each value as a signed byte, with a scale for each vector."""

    NAME = "int8"
    ENCODER = "quantize/encode_int8"
    SPEEDUP = 2
    TILES = Tiles(
        {
            Tile(4, 2, 2, 64, 8): 1.1,
            Tile(4, 4, 4, 32, 8): 1.3,
            Tile(8, 4, 4, 32, 4): 1.8,
            Tile(8, 8, 8, 16, 4): 3.1,
        },
        for_fxc={Tile(4, 2, 2, 64, 2): 1.1, Tile(4, 4, 8, 32, 2): 1.6},  # FXC multiplies a byte at a time.
    )

    def __init__(self, dim: int) -> None:
        self.dim = dim
        self.width = ceil_div(dim, 16)
        # This estimate is about 2 for 128 dimensions and 6 for 768, and is capped at about 90.
        self.inflation = math.exp(min(math.sqrt(dim) / 15, 4.5))
        # A product of two scales that underflows is multiplied by up to 127 squared, which is under 2^14.
        error = float32_error_bound(dim)
        self.error = error._replace(absolute_error=error.absolute_error * 2**14)

    def encode(
        self, steps: Steps, source: SourceRows, rows: range, centre: Buffer | None, out: EncoderTarget
    ) -> None:
        quantize.encode_int8(steps, source, rows, centre, out)


class Hamming(Quantizer):
    """Counts the differing bits of rows and queries that are packed bits already. Its sums are exact."""

    NAME = "hamming"
    SCORE = "hamming"
    SCREEN = "hamming"
    TILES = Int8.TILES
    SPEEDUP = 1 / 8  # GPUs count bits at a quarter or an eighth of their float32 rate.

    def __init__(self, n_bytes: int) -> None:
        self.dim = n_bytes
        self.width = ceil_div(n_bytes, 16)
        self.error = ErrorBound(0, 0)
        self.inflation = 2  # Distances are whole numbers, so a lot of rows tie with the threshold.

    def settings(self, metric: Metric, half: bool) -> dict[str, int | str]:
        return dict(QUANTIZER=self.NAME)


class RabitqFloat32(Float32):
    """Multiplies RaBitQ's stored codes by float32 queries. This gives the estimates that a search reports."""

    NAME = "rabitq_float32"
    SCORE = "rabitq"
    SCREEN = "rabitq"

    def __init__(self, dim: int, bits: int) -> None:
        super().__init__(rotated_dim(dim))
        self._bits = bits
        self._row_words = row_words(dim, bits)

    @property
    def pitch(self) -> int:
        return self._row_words

    def settings(self, metric: Metric, half: bool) -> dict[str, int | str]:
        return dict(QUANTIZER=self.NAME, BITS=self._bits)


class RabitqInt8(Int8):
    """Multiplies RaBitQ's stored codes by int8 queries. This screens batches for `RabitqFloat32`."""

    NAME = "rabitq_int8"
    SCORE = ""
    SCREEN = "rabitq"

    def __init__(self, dim: int, bits: int) -> None:
        super().__init__(rotated_dim(dim))
        self._bits = bits
        self._row_words = row_words(dim, bits)
        self.inflation = self.inflation**0.75  # Only the query has a quantization error.

    @property
    def pitch(self) -> int:
        # The tile multiplies 16 codes at a time. At 4 bits each, the `Stored` that holds them has two words.
        return self._row_words // 2 if self._bits == 4 else self._row_words

    def settings(self, metric: Metric, half: bool) -> dict[str, int | str]:
        return dict(QUANTIZER=self.NAME, BITS=self._bits)


def measure_dot_cost(gpu: Gpu) -> float:
    """Time dot products of four values on the GPU, and return int8's time over float32's."""
    times: dict[str, list[float]] = {"float32": [], "int8": []}
    with gpu.device.zeros(THREADS) as out:
        for _ in range(PROBE_REPEATS):
            for name, timings in times.items():
                steps = Steps(gpu)
                quantize.throughput(steps, name, out)
                gpu.wait()
                start = time.perf_counter()
                steps.run()
                gpu.wait()
                timings.append(time.perf_counter() - start)
    return min(times["int8"]) / min(times["float32"])


def is_int8_worthwhile(store: DeviceVectors, dim: int, rows: int) -> bool:
    """Tell whether an int8 screen speeds up the search of this many rows, on the store's device."""
    tuning = store.tuning
    device = store.gpu.device
    if dim not in INT8_DIMS or rows * dim < tuning.min_quantized_values:
        return False
    if tuning.int8_is_fast is not None:
        return tuning.int8_is_fast
    # No feature says whether a GPU has the instruction or the library emulates it, so it is timed, once.
    if device not in _int8_is_fast:
        _int8_is_fast[device] = device.info.is_hardware and measure_dot_cost(store.gpu) < MAX_DOT_COST
    return _int8_is_fast[device]


class Directions(NamedTuple):
    """Vectors less a centre, split into ``units`` of norm 1 or 0, and their ``norms``."""

    units: Vectors
    norms: NDArray[np.float64]

    @classmethod
    def from_vectors(cls, vectors: NDArray[Any], centre: Vectors | None) -> Directions:
        centred = np.subtract(vectors, 0 if centre is None else centre, dtype=np.float32)
        norms = np.sqrt(np.einsum("ij,ij->i", centred, centred, dtype=np.float64))
        divisors = nonzero_divisors(norms).astype(np.float32)
        units = np.divide(centred, divisors[:, None], out=centred)
        return cls(units, norms)


def search_cost(
    components: int, dim: int, passing_rows: float, visited_rows: int, tuning: EngineTuning
) -> float:
    """Return the cost of one query's search with a prefix, as a share of plain int8's.

    The screen reads only ``components`` of the ``dim`` values of a row, but each row that passes costs extra.
    """
    return components / dim + tuning.candidate_cost * passing_rows / visited_rows


class Prefix(Int8):
    """Encodes only a vector's leading principal components as int8, with the norm of the rest, its *tail*.

    The screens read the codes as `Int8`'s. See shaders/quantize/encode_prefix.wgsl.

    ``axes`` are orthonormal float64 rows, one fewer than the codes of a vector. Any such axes give correct
    results, and good ones give speed. ``inflation`` is the measured count of rows that pass for each hit.
    """

    ENCODER = "quantize/encode_prefix"
    IS_LOOSE = True
    # Short codes suit tiles that load few vec4s at a time. A depth of 2 also divides every fitted width, so
    # the tile never has a partial last load.
    TILES = Tiles(
        {tile._replace(depth=2): cost for tile, cost in Int8.TILES.usual.items()},
        Int8.TILES.for_fxc,
    )

    basis: NDArray[np.float32]

    def __init__(self, axes: NDArray[np.float64], inflation: float, centre: Vectors | None = None) -> None:
        super().__init__(axes.shape[1])
        self.axes = axes
        self.inflation = inflation
        self.components = len(axes) + 1
        self.width = self.components // 16
        self.basis = self._mix_axes()
        self.centre = centre  # The rows' centre, as of the last check for drift
        self.rows_tail_share = 0.0  # The `tail_share` of the rows that it was fitted to

    def __str__(self) -> str:
        return f"{self.NAME} prefix"

    def _mix_axes(self) -> NDArray[np.float32]:
        """Return the basis: the axes, mixed so that a vector's components all have about the same size.

        Unmixed, the first component would set the scale, and the last ones would get few of int8's levels.
        The mix is a cosine transform without its constant term. The encoder puts the tail's norm there.
        """
        components = self.components
        angles = np.outer(np.arange(components) + 0.5, np.arange(1, components)) * (math.pi / components)
        cosine_transform = math.sqrt(2 / components) * np.cos(angles)
        return quantize.pack_basis(cosine_transform @ self.axes)

    def suits(self, k: int, visited_rows: int, tuning: EngineTuning) -> bool:
        """Tell whether it should beat plain int8 for the top ``k`` of these rows, and seldom overflow."""
        passing_rows = k * self.inflation
        cost = search_cost(self.components, self.dim, passing_rows, visited_rows, tuning)
        return cost <= MAX_PREFIX_COST and WORST_QUERY_FACTOR * passing_rows <= tuning.max_rescored

    def tail_share(self, vectors: NDArray[Any]) -> float:
        """Return the mean share of the vectors' energy that lies outside its axes."""
        with np.errstate(under="ignore"):
            units = Directions.from_vectors(vectors, self.centre).units
            tail_energy = np.square(units).sum() - np.square(units @ self.axes.T).sum()
            return max(float(tail_energy) / len(units), 0)

    def is_like_rows(self, queries: NDArray[Any]) -> bool:
        """Tell whether the queries lie about as near to the leading axes as the rows do."""
        return self.tail_share(queries) <= self.rows_tail_share + MAX_QUERY_DRIFT

    def encode(
        self, steps: Steps, source: SourceRows, rows: range, centre: Buffer | None, out: EncoderTarget
    ) -> None:
        assert out.basis
        quantize.encode_prefix(steps, source, rows, centre, out.basis, self.components, out)
