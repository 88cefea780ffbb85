"""The ways to encode vectors for a kernel. docs/architecture.md says how to add one."""

from __future__ import annotations

import math
import time
from typing import Any, ClassVar, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ..._util.sizes import ceil_div
from ...compute.engine import Vectors
from ...compute.gpu import THREADS, Gpu
from ...compute.metrics import Metric, divisors
from ...compute.ops import SourceRows, norms
from ...compute.shapes import FLOAT32_TILES, Tile, Tiles
from ...compute.steps import Steps
from ...gpu.buffer import Buffer
from ...gpu.device import Device
from ..rabitq.codec import rotated_dim, row_words
from ..screening import ErrorBound, float32_error
from ..tuning import EngineTuning
from .launchers import quantize
from .launchers.quantize import Encoded
from .launchers.search import INFO_BYTES
from .store import DeviceVectors

# int8 serves these dimensions. Shorter rows are mostly overhead, and longer ones have too wide a bound.
DIMS = range(32, 4097)
# Without an instruction for it, a dot product of four codes takes as long as eight multiply-adds or more.
MAX_DOT_COST = 3.0
# A prefix may cost this share of plain int8's search. A smaller gain is not worth the risk of retries.
MAX_PREFIX_COST = 0.85
TAIL_RATIO = 8  # About one query in a hundred lets this many times the mean count of rows through a prefix.
MAX_QUERY_DRIFT = 0.15  # Queries are like the rows if their tails have at most this much more of the energy.

_is_fast: WeakKeyDictionary[Device, bool] = WeakKeyDictionary()


class Quantizer:
    """Encodes vectors of one dimension as codes and 8 bytes of info, from which a kernel bounds scores."""

    NAME: ClassVar[str]  # Its shader part is shaders/quantize/NAME.wgsl.
    TILES: ClassVar[Tiles]
    ENCODER: ClassVar[str] = ""  # The shader that `encode` launches, if any
    SCORE: ClassVar[str] = "bounds"  # The part that shaders/search/score.wgsl includes. Empty if it has none.
    SCREEN: ClassVar[str] = "norms"  # The part that screen_tile.wgsl includes
    # Its tile is at least this much faster than float32's. That sizes submissions.
    SPEEDUP: ClassVar[float] = 1
    SUBTRACTS_CENTRE: ClassVar[bool] = True  # If False, the screen kernel subtracts the centre, not `encode`.
    # True if its upper bounds are far above the scores, and it has no lower ones. See `rescore_best_first`.
    IS_LOOSE: ClassVar[bool] = False

    dim: int
    width: int  # vec4s of codes for one vector
    error: ErrorBound  # Of its arithmetic, beside the quantization error that its shader part adds
    inflation: float = 1  # About this many times more Gaussian rows pass its screen than an exact one.
    basis: NDArray[np.float32] | None = None  # A table that `encode` needs on the GPU

    def __str__(self) -> str:
        return self.NAME

    @property
    def pitch(self) -> int:
        """How many of its shader part's `Stored` a row takes."""
        return self.width

    def settings(self, metric: Metric, half: bool) -> dict[str, int | str]:
        """Return the settings of its shader part. ``half`` says that the store's rows are float16."""
        return dict(QUANTIZER=self.NAME, METRIC=metric, HALF=half)

    def encode(
        self, steps: Steps, source: SourceRows, rows: range, centre: Buffer | None, out: Encoded
    ) -> None:
        """Encode some ``rows`` of the padded vectors in ``source``: an index's rows, or a batch of queries.

        Dispatches that follow the `Steps` variable "encoded", a range of rows, make small additions cheaper.
        By default, vectors are their own codes.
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
        self.error = float32_error(dim)

    def encode(
        self, steps: Steps, source: SourceRows, rows: range, centre: Buffer | None, out: Encoded
    ) -> None:
        size, last_word = source.dim * (2 if source.half else 4), min(out.pitch, INFO_BYTES) - 4
        values = source.values.part(size * rows.start, size * len(rows))
        first = out.info.part(out.pitch * rows.start + last_word, 4)  # The norm is the info's last word.
        norms(steps, values, source.dim, first, None, centre, source.half, out.pitch // 4, rows.start)


class Int8(Quantizer):
    """A byte for each value, with a scale for each vector."""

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
        {Tile(4, 2, 2, 64, 2): 1.1, Tile(4, 4, 8, 32, 2): 1.6},  # FXC multiplies a byte at a time.
    )

    def __init__(self, dim: int) -> None:
        self.dim = dim
        self.width, self.inflation = ceil_div(dim, 16), math.exp(min(math.sqrt(dim) / 15, 4.5))
        error = float32_error(dim)  # A product of scales that underflows is multiplied by up to 127 squared.
        self.error = error._replace(absolute_error=error.absolute_error * 2**14)

    def encode(
        self, steps: Steps, source: SourceRows, rows: range, centre: Buffer | None, out: Encoded
    ) -> None:
        quantize.encode_int8(steps, source, rows, centre, out)


def dot_cost(gpu: Gpu) -> float:
    """The int8 throughput probe: the time of a dot product of four codes, in float32 multiply-adds."""
    times: dict[str, list[float]] = {"float32": [], "int8": []}
    with gpu.device.zeros(THREADS) as out:
        for name in [*times] * 4:
            quantize.throughput(steps := Steps(gpu), name, out)
            gpu.wait()
            start = time.perf_counter()
            steps.run()
            gpu.wait()
            times[name].append(time.perf_counter() - start)
    return min(times["int8"]) / min(times["float32"])


class Hamming(Quantizer):
    """For rows and queries that are packed bits already."""

    NAME = SCORE = SCREEN = "hamming"
    TILES = Int8.TILES
    SPEEDUP = 1 / 8  # GPUs count bits at a quarter or an eighth of their float32 rate.

    def __init__(self, n_bytes: int) -> None:
        self.dim = n_bytes
        self.width = ceil_div(n_bytes, 16)
        self.error = ErrorBound(0, 0)
        self.inflation = 2  # Distances are whole numbers, so many rows tie with the threshold.

    def settings(self, metric: Metric, half: bool) -> dict[str, int | str]:
        return dict(QUANTIZER=self.NAME)


class RabitqFloat32(Float32):
    """RaBitQ's stored codes with float32 queries. This gives the estimates that a search reports."""

    NAME = "rabitq_float32"
    SCORE = SCREEN = "rabitq"

    def __init__(self, dim: int, bits: int) -> None:
        super().__init__(rotated_dim(dim))
        self._bits = bits
        self._words = row_words(dim, bits)

    @property
    def pitch(self) -> int:
        return self._words

    def settings(self, metric: Metric, half: bool) -> dict[str, int | str]:
        return dict(QUANTIZER=self.NAME, BITS=self._bits)


class RabitqInt8(Int8):
    """RaBitQ's stored codes with int8 queries. This screens batches for `RabitqFloat32`."""

    NAME = "rabitq_int8"
    SCORE = ""
    SCREEN = "rabitq"

    def __init__(self, dim: int, bits: int) -> None:
        super().__init__(rotated_dim(dim))
        self._bits = bits
        self._words = row_words(dim, bits)
        self.inflation = self.inflation**0.75  # Only the query has a quantization error.

    @property
    def pitch(self) -> int:
        return self._words // 2 if self._bits == 4 else self._words

    def settings(self, metric: Metric, half: bool) -> dict[str, int | str]:
        return dict(QUANTIZER=self.NAME, BITS=self._bits)


def int8_pays(store: DeviceVectors, dim: int, rows: int) -> bool:
    """Tell whether an int8 screen speeds up the search of this many rows, on the store's device."""
    tuning = store.tuning
    device = store.gpu.device
    if dim not in DIMS or rows * dim < tuning.min_quantized_values:
        return False
    if tuning.int8_is_fast is not None:
        return tuning.int8_is_fast
    # No feature says whether a GPU has the instruction or the library emulates it, so it is timed, once.
    if device not in _is_fast:
        _is_fast[device] = device.info.is_hardware and dot_cost(store.gpu) < MAX_DOT_COST
    return _is_fast[device]


class Directions(NamedTuple):
    """Vectors less a centre, as ``units`` of norm 1 or 0, and their ``norms``."""

    units: Vectors
    norms: NDArray[np.float64]

    @classmethod
    def of(cls, vectors: NDArray[Any], centre: Vectors | None) -> Directions:
        centred = np.subtract(vectors, 0 if centre is None else centre, dtype=np.float32)
        norms = np.sqrt(np.einsum("ij,ij->i", centred, centred, dtype=np.float64))
        return cls(np.divide(centred, divisors(norms)[:, None], out=centred, casting="same_kind"), norms)


def search_cost(components: int, dim: int, passing: float, rows: int, tuning: EngineTuning) -> float:
    """Return a prefix's cost over plain int8's, for a query that visits ``rows`` and lets ``passing`` by."""
    return components / dim + tuning.candidate_cost * passing / rows


class Prefix(Int8):
    """The screens read its codes as `Int8`'s. See shaders/quantize/encode_prefix.wgsl.

    ``axes`` are orthonormal float64 rows, one fewer than the codes. Any such give right results.
    ``inflation`` is measured: so many rows pass for each hit.
    """

    ENCODER = "quantize/encode_prefix"
    IS_LOOSE = True
    basis: NDArray[np.float32]
    # Shallow tiles suit short codes, and leave no width ragged.
    TILES = Tiles(
        {tile._replace(depth=2): cost for tile, cost in Int8.TILES.usual.items()},
        Int8.TILES.for_fxc,
    )

    def __init__(self, axes: NDArray[np.float64], inflation: float, centre: Vectors | None = None) -> None:
        super().__init__(axes.shape[1])
        self.axes = axes
        self.inflation = inflation
        self.components = len(axes) + 1
        self.width = self.components // 16
        self.basis = self._mixed_axes()
        self.centre = centre  # The rows', as of the last check for drift
        self.rows_tail_share = 0.0  # The `tail_share` of the rows that it was fitted to

    def __str__(self) -> str:
        return f"{self.NAME} prefix"

    def _mixed_axes(self) -> NDArray[np.float32]:
        """Mix the axes by a cosine transform whose constant term is left for the tail's norm.

        Unmixed, the first component would set the scale, and the last ones would get few levels.
        """
        m = self.components
        angles = np.outer(np.arange(m) + 0.5, np.arange(1, m)) * (math.pi / m)
        return quantize.packed_basis(math.sqrt(2 / m) * np.cos(angles) @ self.axes)

    def suits(self, k: int, rows: int, tuning: EngineTuning) -> bool:
        """Should it beat plain int8 for the top ``k`` of so many ``rows``, and seldom overflow?"""
        passing = k * self.inflation
        is_cheaper = search_cost(self.components, self.dim, passing, rows, tuning) <= MAX_PREFIX_COST
        return is_cheaper and TAIL_RATIO * passing <= tuning.max_rescored

    def tail_share(self, vectors: NDArray[Any]) -> float:
        """Return the mean share of the vectors' energy that lies outside its axes."""
        with np.errstate(under="ignore"):
            units = Directions.of(vectors, self.centre).units
            return max(float(np.square(units).sum() - np.square(units @ self.axes.T).sum()) / len(units), 0)

    def is_like_rows(self, queries: NDArray[Any]) -> bool:
        """Tell whether the queries lie about as near to the leading axes as the rows do."""
        return self.tail_share(queries) <= self.rows_tail_share + MAX_QUERY_DRIFT

    def encode(
        self, steps: Steps, source: SourceRows, rows: range, centre: Buffer | None, out: Encoded
    ) -> None:
        assert out.basis
        quantize.encode_prefix(steps, source, rows, centre, out.basis, self.components, out)
