"""Finding the principal axes of some rows, and how many of them to keep. It decides speed, and no result."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...metrics import Metric, divisors
from ...protocol import Vectors, VectorStore
from ..kernels.quantize import MAX_COMPONENTS
from .prefix import MAX_COST, Prefix, search_cost

# Each query's k-th best score among all the rows
Thresholds: TypeAlias = Callable[[Vectors, Metric, int], Vectors]

STEP = 64  # Components come in whole slices of a tile.
PROBES, HELD_OUT = 256, 4096  # Rows that play the queries, and rows on which their pass rate is measured
MAX_TRAINING_ROWS, MAX_TRAINING_VALUES = 2**14, 2**24
MAX_EIGEN_DIM = 1024  # An eigendecomposition takes a quarter of a second here, and grows with the cube.
MEASURED_K, TYPICAL_K = 32, 16
INT8_ERROR = 0.014  # What quantizing both sides adds to an upper bound on a cosine
# dim x the mean squared cosine is 1 for isotropic rows, and 1.49 if half of the axes hold 85% of the energy.
MIN_ANISOTROPY = 1.3


class Directions(NamedTuple):
    """Vectors less a centre, as ``units`` of norm 1 or 0, and their ``norms``."""

    units: Vectors
    norms: NDArray[np.float64]

    @classmethod
    def of(cls, vectors: NDArray[Any], centre: Vectors | None) -> Directions:
        centred = np.subtract(vectors, 0 if centre is None else centre, dtype=np.float32)
        norms = np.sqrt(np.einsum("ij,ij->i", centred, centred, dtype=np.float64))
        return cls(np.divide(centred, divisors(norms)[:, None], out=centred, casting="same_kind"), norms)


def sampled(store: VectorStore, count: int, seed: int = 0) -> NDArray[Any]:
    return store.gather(np.random.default_rng(seed).choice(len(store), min(count, len(store)), replace=False))


def principal_axes(units: Vectors) -> NDArray[np.float64]:
    """Orthonormal rows, from the most energy down. The mean is not subtracted: it costs only one axis."""
    if units.shape[1] <= MAX_EIGEN_DIM:
        return np.linalg.eigh((units.T @ units).astype(np.float64))[1].T[::-1]
    # One step of subspace iteration, from some of the rows themselves, finds a space that holds those axes.
    start = np.resize(units, (3 * MAX_COMPONENTS // 2, units.shape[1]))
    space = np.linalg.qr((units.T @ (units @ start.T)).astype(np.float64))[0]
    return np.asarray(principal_axes(units @ space.astype(np.float32)) @ space.T, np.float64)


def fit(
    store: VectorStore, metric: Metric, centre: Vectors | None, thresholds: Thresholds, visited: int
) -> Prefix | None:
    """The prefix of least `search_cost` for so many ``visited`` rows. None if plain int8 is as good."""
    count, probes = len(store), sampled(store, PROBES)
    queries, dim = Directions.of(probes, centre), probes.shape[1]
    cosines = (queries.units @ queries.units.T)[np.triu_indices(len(probes), 1)]
    if dim < 2 * STEP or count < 2 * MEASURED_K or dim * np.square(cosines).mean() < MIN_ANISOTROPY:
        return None
    training = min(MAX_TRAINING_ROWS, MAX_TRAINING_VALUES // dim)
    units, norms = Directions.of(sampled(store, HELD_OUT + training, seed=1), centre)
    held_out = min(HELD_OUT, len(units) // 2)
    rows, axes = Directions(units[:held_out], norms[:held_out]), principal_axes(units[held_out:])
    needed = _needed_cosines(metric, thresholds(probes, metric, MEASURED_K), queries.norms, rows.norms)
    inflations = {
        m: max(np.mean(bounds >= needed) * count / MEASURED_K, 1)
        for m, bounds in _upper_bounds(axes, queries.units, rows.units)
    }
    cost, m = min((search_cost(m, dim, TYPICAL_K * each, visited), m) for m, each in inflations.items())
    return Prefix(axes[: m - 1].copy(), float(inflations[m])) if cost <= MAX_COST else None


def _needed_cosines(metric: Metric, scores: Vectors, queries: NDArray[Any], rows: NDArray[Any]) -> Any:
    """With which each pair reaches its query's score, given the norms of ``queries`` and ``rows``."""
    threshold, queries = scores.astype(np.float64)[:, None], queries[:, None]
    if metric is Metric.COSINE:
        return threshold
    if metric.is_distance:
        squared = threshold**2 if metric is Metric.EUCLIDEAN else threshold
        threshold = (queries**2 + rows**2 - squared) / 2
    return threshold / np.maximum(queries * rows, np.finfo(np.float32).tiny ** np.float64(2))


def _upper_bounds(axes: NDArray[Any], queries: Vectors, rows: Vectors) -> Iterator[tuple[int, Vectors]]:
    """For each count of components, the screen's bound on each pair's cosine."""
    limit = min(MAX_COMPONENTS, int(MAX_COST * axes.shape[1]))
    heads = [each @ axes[:limit].T.astype(np.float32) for each in (queries, rows)]
    for m in range(STEP, limit + 1, STEP):
        q, x = (each[:, : m - 1] for each in heads)
        tails = (np.sqrt(np.maximum(1 - np.einsum("ij,ij->i", each, each), 0)) for each in (q, x))
        yield m, q @ x.T + np.outer(*tails) + INT8_ERROR
