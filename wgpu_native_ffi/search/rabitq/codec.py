"""RaBitQ (Gao and Long, 2024): scores estimated from a few bits a dimension of a row's rotated residual.

For a row x with the centroid c, let r = x - c and z = Rr, where R is a random rotation. Each value of z is
rounded to an odd level, which gives the vector y. Let f = |z|^2 / <y, z>. For any vector p, f<y, Rp> is an
unbiased estimate of <r, p>, with an error that grows as |r||p|.

To keep that error small, p is not the query q itself, but q - point. The point lies near the queries that
probe the row's list, and is known when the row is encoded. For a fixed mean m, Rp = R(q - m) - R(point - m).
The first term is the rotated query v, which all rows share. The second goes into the row's bias:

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
from ...compute.metrics import Metric, nonzero_divisors
from ..vectors import prepare_vectors

HADAMARD_SIZE = 32  # A round of the rotation mixes blocks of this many dimensions.
# The rounds of a rotation. After two, a spiky vector of 1,536 dimensions still has 1.5 times the error that
# it has after a dense rotation. After three it has the same.
ROUNDS = 3
# The orthonormal Hadamard matrix of size 2^5 is the Kronecker product of five of size 2.
_HADAMARD = reduce(np.kron, [np.array([[1.0, 1.0], [1.0, -1.0]])] * 5) / np.sqrt(HADAMARD_SIZE)

BITS = (1, 2, 4)  # The sizes that a code can have, in bits a dimension

# Rows are scaled by a power of two if the values that the codec is trained on are very small or very large,
# so that their squares stay within the range of float32.
MIN_EXPONENT = -20  # Rows are scaled up if a typical row's largest value has a lower binary exponent.
MAX_EXPONENT = 50  # Rows are scaled down until the largest value of all has at most this exponent.
MAX_SCALED_NORM = 4e18  # Scaled vectors are clipped so that no norm exceeds this, and its square is finite.
MIN_RESIDUAL_SQUARE = 1e-29  # A residual with a smaller squared norm counts as zero.
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def rotated_dim(dim: int) -> int:
    """Return the dimension of a rotated vector, which is padded to whole Hadamard blocks."""
    return round_up(dim, HADAMARD_SIZE)


class Rotation(NamedTuple):
    """A random rotation that takes O(dim) steps. shaders/quantize/rotate.wgsl computes the same.

    Each round takes ``signs * x[permutation]``, and applies a Hadamard transform to each block of that. Both
    arrays have the shape (rounds, rotated dim).
    """

    permutations: NDArray[np.uint32]
    signs: NDArray[np.int8]

    @staticmethod
    def draw(dim: int, random: np.random.Generator) -> Rotation:
        """Draw a random rotation for vectors of ``dim`` dimensions."""
        identities = np.tile(np.arange(rotated_dim(dim), dtype=np.uint32), (ROUNDS, 1))
        permutations = random.permuted(identities, axis=1)
        signs = random.choice(np.array([-1, 1], np.int8), identities.shape)
        return Rotation(permutations, signs)

    @property
    def dim(self) -> int:
        """The dimension of the rotated vectors."""
        return int(self.permutations.shape[1])

    def is_valid(self) -> bool:
        """Return whether every round has a true permutation, and signs that are all 1 or -1."""
        are_permutations = (np.sort(self.permutations) == np.arange(self.dim)).all()
        return bool(are_permutations and (abs(self.signs) == 1).all())

    def rotate(self, vectors: NDArray[Any]) -> NDArray[Any]:
        """Pad float32 or float64 vectors with zeros, rotate them, and return them in the same dtype."""
        padding = self.dim - vectors.shape[1]
        rotated = np.pad(vectors, ((0, 0), (0, padding)))
        hadamard = _HADAMARD.astype(vectors.dtype)
        for permutation, signs in zip(self.permutations, self.signs, strict=True):
            rotated = rotated.take(permutation, axis=1)
            rotated *= signs
            rotated = (rotated.reshape(-1, HADAMARD_SIZE) @ hadamard).reshape(rotated.shape)
        return rotated


def row_words(dim: int, bits: int) -> int:
    """Return the number of 32-bit words in a stored row.

    A stored row is its codes, padded to whole pairs of words, and then its scale and its bias as float32.
    """
    code_words = rotated_dim(dim) * bits // 32
    return round_up(code_words, 2) + 2


class Sums(NamedTuple):
    """The dot products from which the scales and biases follow. Each array has one for each row.

    A field's two letters name its two vectors:

        z   the row's rotated residual
        y   the levels of z
        w   the anchor of the row's list, from `Codec.anchors`
        m   the rotated mean, which the module's formulas would write as Rm
    """

    zz: NDArray[Any]
    yz: NDArray[Any]
    yw: NDArray[Any]
    zw: NDArray[Any]
    ym: NDArray[Any]
    zm: NDArray[Any]


class Codec:
    """Holds the parameters of an index's codes, and converts vectors and scores for the engine.

    The codes stand for *prepared* rows: rows divided by 2^``exponent``, or unit rows if the metric is cosine.
    The attributes ``centroids`` and ``mean`` are in those units too, though the constructor takes the
    centroids unprepared. The mean is m: a point amid the prepared queries. It is computed if it is None.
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
        self.metric = metric
        self.bits = bits
        self.rotation = rotation
        self.exponent = exponent
        # The metric by which a query chooses its lists, and in which the engine estimates scores
        self.list_metric = Metric.DOT if metric is Metric.DOT else Metric.SQEUCLIDEAN
        # If this is False, `prepare_rows` would change nothing and can be skipped.
        self.must_prepare_rows = exponent != 0 or metric is Metric.COSINE
        self.words_per_row = row_words(centroids.shape[1], bits)  # The 32-bit words of a stored row

        self.centroids = self._apply_exponent(centroids)
        if metric is Metric.COSINE:  # No mean of unit rows is longer than 1, but a user's centroids may be.
            self.centroids = (centroids / np.maximum(_float64_norms(centroids), 1)[:, None]).astype(
                np.float32
            )
        self._centroid_norms = _float64_norms(self.centroids)

        if mean is None:
            # The median serves as the mean, so that a few outliers do not move it.
            mean = np.median(self._list_points(), axis=0).astype(np.float32)
        self.mean = mean

    @staticmethod
    def train(
        metric: Metric, bits: int, centroids: Vectors, examples: list[NDArray[Any]], seed: int
    ) -> Codec:
        """Make a codec with a random rotation, and with an exponent that suits the data's magnitude.

        The magnitude is judged from the centroids, and from ``examples``: blocks of a few rows, if any.
        """
        row_peaks = np.abs(np.concatenate((centroids, *examples))).max(axis=1).astype(np.float64)
        if row_peaks.any():
            row_peaks = row_peaks[row_peaks > 0]  # Zero rows say nothing about the magnitude.
        _, typical_exponent = math.frexp(np.median(row_peaks))
        _, largest_exponent = math.frexp(row_peaks.max())

        # If typical rows are tiny, they are scaled up to about 1.
        exponent = typical_exponent if typical_exponent < MIN_EXPONENT else 0
        # Whether or not they are, the largest value must end up within its limit.
        exponent = max(exponent, largest_exponent - MAX_EXPONENT)
        if metric is Metric.COSINE:  # Unit rows need no scaling.
            exponent = 0

        random = np.random.default_rng([seed, 2])  # The 2 makes this stream differ from that of k-means.
        rotation = Rotation.draw(centroids.shape[1], random)
        return Codec(metric, bits, centroids, rotation, exponent)

    def _list_points(self) -> NDArray[np.float64]:
        """Return each list's *point*, which is about where the prepared queries that probe the list lie.

        It is the centroid. For dot products, whose queries have norm 1, it is the centroid scaled to norm 1.
        """
        points = self.centroids.astype(np.float64)
        if self.metric is Metric.DOT:
            points /= nonzero_divisors(self._centroid_norms)[:, None]
        return points

    def anchors(self) -> Vectors:
        """Return each list's *anchor*, R(point - m), and then the rotated mean Rm as one more row."""
        rotated = self.rotation.rotate(np.vstack((self._list_points() - self.mean, self.mean)))
        return np.asarray(rotated, np.float32)

    def _apply_exponent(self, vectors: NDArray[Any]) -> NDArray[Any]:
        """Return the vectors divided by 2^``exponent`` and clipped, or as they are if the exponent is 0."""
        if not self.exponent:
            return vectors
        max_value = MAX_SCALED_NORM / math.sqrt(vectors.shape[1])
        scaled = np.ldexp(vectors, -self.exponent, dtype=np.float64).clip(-max_value, max_value)
        return np.asarray(scaled, np.float32)

    def prepare_rows(self, vectors: NDArray[Any]) -> NDArray[Any]:
        """Return the rows as an engine encodes them, in float32 or float16."""
        if self.metric is Metric.COSINE:
            return prepare_vectors(vectors, self.metric)
        return self._apply_exponent(vectors)

    def prepare_queries(self, queries: Vectors) -> Vectors:
        """Return the queries as an engine searches for them: scaled for distances, and else of norm 1."""
        if self.metric.is_distance:
            return self._apply_exponent(queries)
        return prepare_vectors(queries, Metric.COSINE)

    def convert_estimates(self, estimates: Vectors, queries: Vectors) -> Vectors:
        """Convert an engine's estimates, of shape (queries, hits), to scores in the index's metric.

        ``queries`` are as they were before `prepare_queries`.
        """
        sums = estimates.astype(np.float64)
        if self.metric.is_distance:  # The estimate is minus the scaled squared distance.
            sums = np.ldexp(np.maximum(-sums, 0), 2 * self.exponent)
        elif self.metric is Metric.COSINE:  # The cosine is 1 - d^2 / 2, but 0 for a zero query.
            is_nonzero = queries.any(axis=1, keepdims=True)
            sums = (1 + sums / 2) * is_nonzero  # Unlike np.where, this keeps the NaN of an empty key.
        else:  # The estimate is the dot product of a scaled row and a unit query.
            sums = np.ldexp(sums, self.exponent) * _float64_norms(queries)[:, None]
        return self.metric.scores_from_sums(sums).clip(-_FLOAT32_MAX, _FLOAT32_MAX).astype(np.float32)

    def assemble_rows(
        self, codes: NDArray[np.uint32], labels: NDArray[Any], sums: Sums
    ) -> NDArray[np.uint32]:
        """Return rows as a store holds them: each row's packed ``codes``, and then its scale and its bias.

        ``labels`` has each row's list. The module's docstring has the formulas, and `row_words` the layout.
        """
        zz, yz, yw, zw, ym, zm = (dots.astype(np.float64) for dots in sums)
        f = np.where(zz > MIN_RESIDUAL_SQUARE, zz / nonzero_divisors(yz), 0)
        centroid_norms = self._centroid_norms[labels]
        residual_dot_point = zw + zm  # <r, the list's point>, as w + Rm is that point, rotated

        if self.metric is Metric.DOT:
            # The list's point is c / |c|, so |x|^2 = |r|^2 + 2 |c| <r, point> + |c|^2.
            row_squares = zz + 2 * centroid_norms * residual_dot_point + centroid_norms**2
            row_norms = np.sqrt(np.maximum(row_squares, 0))
            # c' is the point times this length, so R(c' - m) = length * w + (length - 1) * Rm.
            length = centroid_norms / nonzero_divisors(np.maximum(centroid_norms, row_norms))
            scale = f
            bias = length * residual_dot_point - f * (length * yw + (length - 1) * ym)
        else:
            scale = 2 * f
            bias = -zz - 2 * f * yw

        if self.metric is Metric.COSINE:
            # A zero row must score a cosine of 0, which is a squared distance of 2. Its true squared distance
            # from a unit query is 1, so the bias makes up the rest. Every other row has |x|^2 = 1.
            row_squares = zz + 2 * residual_dot_point + centroid_norms**2
            bias[row_squares < 0.5] -= 1

        rows = np.zeros((len(codes), self.words_per_row), np.uint32)
        rows[:, : codes.shape[1]] = codes
        scales_and_biases(rows)[:] = np.column_stack((scale, bias))
        return rows


def scales_and_biases(rows: NDArray[np.uint32]) -> Vectors:
    """Return a view of each stored row's scale and bias, with the shape (rows, 2)."""
    return rows[:, -2:].view(np.float32)


def _float64_norms(vectors: NDArray[Any]) -> NDArray[np.float64]:
    squared_norms = np.add.reduce(np.square(vectors, dtype=np.float64), axis=1)
    return np.asarray(np.sqrt(squared_norms))
