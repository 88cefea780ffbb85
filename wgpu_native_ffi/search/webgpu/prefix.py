"""Fitting a `Prefix` quantizer: finding the rows' principal axes, and how many of them to keep.

It is fitted again when the rows have drifted. This decides speed, and no result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._util.sizes import ceil_div
from ...compute.engine import Vectors
from ...compute.metrics import Metric
from ...errors import OutOfMemoryError
from ..keys import unpack
from ..protocol import VectorStore
from ..request import SearchRequest
from ..rows.lists import LISTS_PER_PROBE
from ..rows.version import Derived, Version
from ..screening import Centre
from .launchers.quantize import MAX_COMPONENTS
from .plan import Screen
from .planner import Attempt, Planner
from .quantizers import DIMS, MAX_PREFIX_COST, Directions, Prefix, search_cost
from .store import DeviceVectors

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

CHECKED_GROWTH = 9 / 8  # Drift is looked for after a compaction, and whenever the rows have grown by this.
MAX_DRIFT = 0.02  # The rows have drifted when their tails' share of the energy has grown by this.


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


def fit_prefix(
    store: DeviceVectors,
    probes: NDArray[Any],
    metric: Metric,
    centre: Vectors | None,
    thresholds: Thresholds,
    visited: int,
) -> Prefix | None:
    """Return the prefix of least `search_cost` for ``visited`` rows, or None if plain int8 is as good."""
    count = len(store)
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
    cost, m = min(
        (search_cost(m, dim, TYPICAL_K * each, visited, store.tuning), m) for m, each in inflations.items()
    )
    return Prefix(axes[: m - 1].copy(), float(inflations[m]), centre) if cost <= MAX_PREFIX_COST else None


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
    limit = min(MAX_COMPONENTS, int(MAX_PREFIX_COST * axes.shape[1]))
    heads = [each @ axes[:limit].T.astype(np.float32) for each in (queries, rows)]
    for m in range(STEP, limit + 1, STEP):
        q, x = (each[:, : m - 1] for each in heads)
        tails = (np.sqrt(np.maximum(1 - np.einsum("ij,ij->i", each, each), 0)) for each in (q, x))
        yield m, q @ x.T + np.outer(*tails) + INT8_ERROR


class PrefixFit(Derived):
    """The prefix that suits a planner's rows. ``quantizer`` is None where plain int8 is as good."""

    def __init__(self, planner: Planner, metric: Metric, centre: Centre) -> None:
        self._planner = planner
        self._centre = centre
        self._store = planner.screens.rows.store
        self.metric = metric
        self.quantizer: Prefix | None = None
        self._size_when_fitted = 0
        self._size_when_checked = 0  # 0 until the rows of this epoch have been checked for drift
        self.awaited_bytes = 0  # If memory was too short for a fit, how much must be free; otherwise 0

    def _catch_up(self, old: Version | None, new: Version) -> None:
        pool = self._store.gpu.pool
        self.awaited_bytes = 0
        if old is None:
            self._size_when_checked = 0
        if not self._may_pay():
            self.quantizer = None
            self._size_when_fitted = self._size_when_checked = 0
            return
        if new.size < CHECKED_GROWTH * self._size_when_checked:
            return
        smallest_codes = new.size * (self._store.tuning.forced_components or STEP)
        if pool.available < smallest_codes:  # No codes would fit, and the fit's search would be slow.
            self.awaited_bytes = smallest_codes
            return
        try:
            if self._needs_fit():
                with np.errstate(under="ignore"):
                    self._fit()
            self._size_when_checked = new.size
        except OutOfMemoryError:
            self.awaited_bytes = 2 * pool.available + 1

    def _may_pay(self) -> bool:
        store = self._store
        is_large = store.tuning.forced_components or store.count * store.dim >= store.tuning.min_prefix_values
        # Longer rows would take more roundings than encode_prefix.wgsl allows for.
        if not (is_large and store.count and store.dim <= DIMS[-1]):
            return False
        return self._planner.screens.wants_int8(store.count)

    def _needs_fit(self) -> bool:
        """The pass rate follows the count of rows. In a new epoch, they may all be other rows."""
        if not self._size_when_fitted / 2 < self._store.count < 2 * self._size_when_fitted:
            return True
        prefix = self.quantizer
        if prefix is None:
            return not self._size_when_checked
        prefix.centre = self._rows_centre()
        return prefix.tail_share(sampled(self._store, PROBES)) > prefix.rows_tail_share + MAX_DRIFT

    def _rows_centre(self) -> Vectors | None:
        return self._centre.point if self.metric.is_distance else None

    def _fit(self) -> None:
        store = self._store
        centre = self._rows_centre()
        probes = sampled(store, PROBES)
        if store.tuning.forced_components:
            axes = principal_axes(Directions.of(probes, centre).units)
            prefix: Prefix | None = Prefix(axes[: store.tuning.forced_components - 1], 1, centre)
        else:
            visited = ceil_div(store.count, LISTS_PER_PROBE) if store.n_list else store.count
            prefix = fit_prefix(store, probes, self.metric, centre, self._thresholds, visited)
        if prefix and prefix.basis.nbytes > store.gpu.binding_bytes:
            prefix = None
        if prefix:
            prefix.rows_tail_share = prefix.tail_share(probes)
        self.quantizer = prefix
        self._size_when_fitted = store.count

    def _thresholds(self, queries: Vectors, metric: Metric, k: int) -> Vectors:
        """Return each query's k-th best score, found without codes."""
        in_float32 = Attempt(Screen(self._planner.screens.rows, True))
        found = self._store.gpu.run_job(self._planner.search, queries, SearchRequest(metric, k), in_float32)
        return unpack(found[:, -1], metric)[0]
