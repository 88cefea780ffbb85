"""RaBitQ (Gao and Long, 2024): scores estimated from a few bits a dimension of a row's rotated residual.

For a row x with the centroid c, let r = x - c and z = Rr. Each value of z is rounded to an odd level y. With
f = |z|^2 / <y, z>, f<y, Rp> estimates <r, p> without bias, with an error that grows as |r||p|. So p is short:
it is the query less a point near it that is known when the row is encoded. All rows can still share one
rotated query v = R(q - m), because the rest goes into the row's bias:

    estimate = the centroid's score + bias + scale * <y, v>

For distances, the estimate is minus the squared distance and the point is c:

    scale = 2f        bias = -|r|^2 - 2f<y, R(c - m)>

Cosine is 1 - d^2 / 2 on unit vectors. For dot products the query has norm 1, and the point is
c' = c / max(|c|, |x|):

    scale = f         bias = <r, c'> - f<y, R(c' - m)>
"""

from __future__ import annotations

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._util.sizes import round_up
from ...compute.engine import Vectors
from ...compute.metrics import Metric, divisors
from ..vectors import prepared

BLOCK = 32
# After two rounds a spiky vector of 1,536 dimensions still has half as much error again as after a dense
# rotation. After three it has the same.
ROUNDS = 3
_HADAMARD = reduce(np.kron, [np.array([[1.0, 1.0], [1.0, -1.0]])] * 5) / np.sqrt(BLOCK)

BITS = (1, 2, 4)
# Rows are scaled by a power of two if the values that they were trained on are beyond these.
MIN_EXPONENT, MAX_EXPONENT = -20, 50
MAX_SCALED_NORM = 4e18
MIN_SQUARE = 1e-29  # A shorter residual counts as zero.
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def rotated_dim(dim: int) -> int:
    return round_up(dim, BLOCK)


class Rotation(NamedTuple):
    """A random rotation in O(dim) steps. shaders/quantize/rotate.wgsl computes the same.

    A round takes ``signs * x[permutation]``, and applies a Hadamard transform to each block of that.
    """

    permutations: NDArray[np.uint32]
    signs: NDArray[np.int8]

    @staticmethod
    def drawn(dim: int, random: np.random.Generator) -> Rotation:
        columns = np.tile(np.arange(rotated_dim(dim), dtype=np.uint32), (ROUNDS, 1))
        return Rotation(
            random.permuted(columns, axis=1), random.choice(np.array([-1, 1], "i1"), columns.shape)
        )

    @property
    def dim(self) -> int:
        return int(self.permutations.shape[1])

    def is_valid(self) -> bool:
        return bool(
            (np.sort(self.permutations) == np.arange(self.dim)).all() and (abs(self.signs) == 1).all()
        )

    def of(self, vectors: NDArray[Any]) -> NDArray[Any]:
        """The vectors, padded with zeros and rotated, in their own float32 or float64."""
        x, hadamard = (
            np.pad(vectors, ((0, 0), (0, self.dim - vectors.shape[1]))),
            _HADAMARD.astype(vectors.dtype),
        )
        for permutation, signs in zip(self.permutations, self.signs, strict=True):
            x = x.take(permutation, axis=1)
            x *= signs
            x = (x.reshape(-1, BLOCK) @ hadamard).reshape(x.shape)
        return x


def row_words(dim: int, bits: int) -> int:
    """A row is its codes, padded to whole pairs of words, and then its scale and its bias as float32."""
    return round_up(rotated_dim(dim) * bits // 32, 2) + 2


class Sums(NamedTuple):
    """Each row's dot products. w is the anchor of its list, and m is the rotated mean."""

    zz: NDArray[Any]
    yz: NDArray[Any]
    yw: NDArray[Any]
    zw: NDArray[Any]
    ym: NDArray[Any]
    zm: NDArray[Any]


class Codec:
    """Codes stand for rows divided by 2^``exponent``, or for unit rows if the metric is cosine.

    ``centroids`` and ``mean`` are in those units too. The mean is m: a point amid the prepared queries.
    """

    def __init__(
        self,
        metric: Metric,
        bits: int,
        centroids: Vectors,
        rotation: Rotation,
        exponent: int,
        mean: Vectors | None = None,
    ) -> None:
        self.metric, self.bits, self.rotation, self.exponent = metric, bits, rotation, exponent
        self.list_metric = Metric.DOT if metric is Metric.DOT else Metric.SQEUCLIDEAN
        self.keeps_rows = not exponent and metric is not Metric.COSINE  # Does `rows` change nothing?
        self.words = row_words(centroids.shape[1], bits)
        self.centroids = self._scaled(centroids)
        if metric is Metric.COSINE:  # No mean of unit rows is longer than 1, but given centroids may be.
            self.centroids = (centroids / np.maximum(_norms(centroids), 1)[:, None]).astype(np.float32)
        self._centroid_norms = _norms(self.centroids)
        # A median, so that a few outliers do not move it.
        self.mean = np.median(self._points(), axis=0).astype(np.float32) if mean is None else mean

    @staticmethod
    def trained(
        metric: Metric, bits: int, centroids: Vectors, examples: list[NDArray[Any]], seed: int
    ) -> Codec:
        """``examples`` are blocks of a few rows, if there are any."""
        peaks = np.abs(np.concatenate((centroids, *examples))).max(axis=1).astype(np.float64)
        peaks = peaks[peaks > 0] if peaks.any() else peaks
        typical, peak = math.frexp(np.median(peaks))[1], math.frexp(peaks.max())[1]
        exponent = max(typical if typical < MIN_EXPONENT else 0, peak - MAX_EXPONENT)
        rotation = Rotation.drawn(centroids.shape[1], np.random.default_rng([seed, 2]))
        return Codec(metric, bits, centroids, rotation, 0 if metric is Metric.COSINE else exponent)

    def _points(self) -> NDArray[np.float64]:
        """Where the prepared queries lie that are near each centroid."""
        points = self.centroids.astype(np.float64)
        return points / divisors(self._centroid_norms)[:, None] if self.metric is Metric.DOT else points

    def anchors(self) -> Vectors:
        """Each list's point less the mean, rotated; and then the rotated mean."""
        return np.asarray(self.rotation.of(np.vstack((self._points() - self.mean, self.mean))), np.float32)

    def _scaled(self, vectors: NDArray[Any]) -> NDArray[Any]:
        if not self.exponent:
            return vectors
        limit = MAX_SCALED_NORM / math.sqrt(vectors.shape[1])
        return np.asarray(np.ldexp(vectors, -self.exponent, dtype=np.float64).clip(-limit, limit), np.float32)

    def rows(self, vectors: NDArray[Any]) -> NDArray[Any]:
        """As an engine encodes them: float32 or float16."""
        return prepared(vectors, self.metric) if self.metric is Metric.COSINE else self._scaled(vectors)

    def queries(self, queries: Vectors) -> Vectors:
        """As an engine searches for them."""
        return self._scaled(queries) if self.metric.is_distance else prepared(queries, Metric.COSINE)

    def scores(self, estimates: Vectors, queries: Vectors) -> Vectors:
        """From an engine's estimates to the metric's scores. The queries are not prepared."""
        wide = estimates.astype(np.float64)
        if self.metric.is_distance:
            wide = np.ldexp(np.maximum(-wide, 0), 2 * self.exponent)
        elif self.metric is Metric.COSINE:
            wide = (1 + wide / 2) * queries.any(axis=1, keepdims=True)
        else:
            wide = np.ldexp(wide, self.exponent) * _norms(queries)[:, None]
        return self.metric.finished(wide).clip(-_FLOAT32_MAX, _FLOAT32_MAX).astype(np.float32)

    def stored(self, codes: NDArray[np.uint32], labels: NDArray[Any], sums: Sums) -> NDArray[np.uint32]:
        """The rows as a store holds them. See `row_words`."""
        zz, yz, yw, zw, ym, zm = (each.astype(np.float64) for each in sums)
        f, norms = np.where(zz > MIN_SQUARE, zz / divisors(yz), 0), self._centroid_norms[labels]
        along = zw + zm  # <r, the list's point>
        if self.metric is Metric.DOT:
            row_norms = np.sqrt(np.maximum(zz + 2 * norms * along + norms**2, 0))
            length = norms / divisors(np.maximum(norms, row_norms))  # Of c'
            scale, bias = f, length * along - f * (length * yw + (length - 1) * ym)
        else:
            scale, bias = 2 * f, -zz - 2 * f * yw
        if self.metric is Metric.COSINE:  # A zero row is at 1 from a unit query, and a cosine of 0 is at 2.
            bias -= zz + 2 * along + norms**2 < 0.5
        rows = np.zeros((len(codes), self.words), np.uint32)
        rows[:, : codes.shape[1]] = codes
        factors(rows)[:] = np.column_stack((scale, bias))
        return rows


def factors(rows: NDArray[np.uint32]) -> Vectors:
    """A view of each stored row's scale and bias."""
    return rows[:, -2:].view(np.float32)


def _norms(vectors: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(np.sqrt(np.add.reduce(np.square(vectors, dtype=np.float64), axis=1)))
