"""Fitting a `Prefix` quantizer: finding the rows' principal axes, and how many of them to keep.

Fewer components make the screen faster, but let more rows through it. The fit measures that on a sample, with
some rows in the part of queries, the *probes*. The quantizer is fitted again when the rows have drifted. All
this decides the speed of a search, and never its result.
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
from ..tuning import EngineTuning
from .launchers.quantize import MAX_COMPONENTS
from .plan import ScreenChoice
from .planner import Attempt, Planner
from .quantizers import INT8_DIMS, MAX_PREFIX_COST, Directions, Prefix, search_cost
from .store import DeviceVectors

# Given queries, a metric and k, this returns each query's k-th best score among all the rows.
FindThresholds: TypeAlias = Callable[[Vectors, Metric, int], Vectors]

COMPONENT_STEP = 64  # The count of components is a multiple of this, so that it fills whole slices of a tile.
PROBE_ROWS = 256  # This many rows play the part of queries.
HELD_OUT_ROWS = 4096  # The probes' pass rate is measured on this many rows, which the axes are not fitted to.
MAX_TRAINING_ROWS = 2**14  # The axes are fitted to at most this many rows,
MAX_TRAINING_VALUES = 2**24  # and to at most this many values in all.
# At this dimension an eigendecomposition takes a quarter of a second, and its time grows with the cube.
MAX_EIGEN_DIM = 1024
MEASURED_K = 32  # The pass rate is measured against the thresholds for this k.
TYPICAL_K = 16  # The count of components is chosen for searches with this k.
INT8_ERROR = 0.014  # What quantizing both the query and the row adds to an upper bound on their cosine
# A prefix is fitted only if dim times the mean squared cosine between rows is at least this. That product is
# 1 for isotropic rows, and 1.49 if half of the axes hold 85% of the energy.
MIN_ANISOTROPY = 1.3

# These are for the prefix with which k-means screens its centroids.
CENTROID_PROBE_ROWS = 128  # This many rows measure its pass rate.
MAX_FITTED_CENTROIDS = 2048  # The axes are fitted to at most this many centroids.
CENTROID_COMPONENT_STEP = 32  # The count of components is a multiple of this, as a tile's depth requires.
EXACT_DISTANCE_COST = 60  # A centroid that passes costs as much as screening this many with plain int8.

# Drift is looked for after a compaction, and whenever the count of rows has grown by this factor.
CHECKED_GROWTH = 9 / 8
MAX_DRIFT = 0.02  # The rows have drifted when their `Prefix.tail_share` has grown by more than this.


def sample_rows(store: VectorStore, count: int, seed: int = 0) -> NDArray[Any]:
    """Return ``count`` distinct random rows of the store, or all of them if it has fewer."""
    rows = np.random.default_rng(seed).choice(len(store), min(count, len(store)), replace=False)
    return store.gather(rows)


def principal_axes(units: Vectors) -> NDArray[np.float64]:
    """Return the principal axes of unit vectors as orthonormal rows, from the most energy down.

    The mean is not subtracted first, since leaving it in takes up only one axis. Above `MAX_EIGEN_DIM`, only
    the leading axes are returned, and they are approximate.
    """
    dim = units.shape[1]
    if dim <= MAX_EIGEN_DIM:
        _, eigenvectors = np.linalg.eigh((units.T @ units).astype(np.float64))
        return eigenvectors.T[::-1]

    # One step of subspace iteration, from some of the rows themselves, finds a space that holds those axes.
    start = np.resize(units, (3 * MAX_COMPONENTS // 2, dim))
    subspace = np.linalg.qr((units.T @ (units @ start.T)).astype(np.float64))[0]
    axes_in_subspace = principal_axes(units @ subspace.astype(np.float32))
    return np.asarray(axes_in_subspace @ subspace.T, np.float64)


def fit_prefix(
    store: DeviceVectors,
    probes: NDArray[Any],
    metric: Metric,
    centre: Vectors | None,
    find_thresholds: FindThresholds,
    visited_rows: int,
) -> Prefix | None:
    """Return the prefix of least `search_cost`, or None if plain int8 is as good.

    The cost is that of a query which is like the ``probes``, and which visits ``visited_rows`` rows.
    """
    count = len(store)
    dim = probes.shape[1]
    queries = Directions.from_vectors(probes, centre)
    cosines = (queries.units @ queries.units.T)[np.triu_indices(len(probes), 1)]
    is_too_small = dim < 2 * COMPONENT_STEP or count < 2 * MEASURED_K
    if is_too_small or dim * np.square(cosines).mean() < MIN_ANISOTROPY:
        return None

    # One part of a sample gives the axes, and the other is held out to measure them.
    training_rows = min(MAX_TRAINING_ROWS, MAX_TRAINING_VALUES // dim)
    units, norms = Directions.from_vectors(sample_rows(store, HELD_OUT_ROWS + training_rows, seed=1), centre)
    held_out_count = min(HELD_OUT_ROWS, len(units) // 2)
    held_out = Directions(units[:held_out_count], norms[:held_out_count])
    axes = principal_axes(units[held_out_count:])

    # A row passes the screen if the bound on its cosine reaches the cosine that a hit needs.
    thresholds = find_thresholds(probes, metric, MEASURED_K)
    needed_cosines = _needed_cosines(metric, thresholds, queries.norms, held_out.norms)
    inflations = {}
    costs = {}
    for components, bounds in _cosine_upper_bounds(axes, queries.units, held_out.units, COMPONENT_STEP):
        pass_rate = np.mean(bounds >= needed_cosines)
        inflation = max(pass_rate * count / MEASURED_K, 1)
        inflations[components] = inflation
        costs[components] = search_cost(components, dim, TYPICAL_K * inflation, visited_rows, store.tuning)

    least_cost, best_components = min((cost, components) for components, cost in costs.items())
    if least_cost <= MAX_PREFIX_COST:
        kept_axes = axes[: best_components - 1].copy()  # The tail's norm takes up the remaining component.
        return Prefix(kept_axes, float(inflations[best_components]), centre)
    return None


def fit_centroid_prefix(
    centroids: Vectors, probes: NDArray[Any], centre: Vectors | None, tuning: EngineTuning
) -> Prefix | None:
    """Return the prefix that labels rows like the ``probes`` fastest, or None if plain int8 is as good."""
    with np.errstate(all="ignore"):
        rows = Directions.from_vectors(probes, centre)
        sample = Directions.from_vectors(centroids[:: ceil_div(len(centroids), MAX_FITTED_CENTROIDS)], centre)
        axes = principal_axes(sample.units)
        if tuning.forced_components:
            return Prefix(axes[: tuning.forced_components - 1], inflation=1)

        # A row's threshold is its squared distance from its nearest centroid.
        centred = centroids if centre is None else centroids - centre
        products = (rows.units @ centred.T) * rows.norms[:, None].astype(np.float32)
        thresholds = rows.norms**2 + (np.einsum("ij,ij->i", centred, centred) - 2 * products).min(axis=1)
        needed_cosines = _needed_cosines(Metric.SQEUCLIDEAN, thresholds, rows.norms, sample.norms)
        all_bounds = _cosine_upper_bounds(axes, rows.units, sample.units, CENTROID_COMPONENT_STEP)
        costs = []
        for components, bounds in all_bounds:
            pass_rate = np.mean(bounds >= needed_cosines)
            cost = components / probes.shape[1] + EXACT_DISTANCE_COST * pass_rate
            costs.append((cost, components))
    least_cost, components = min(costs, default=(1, 0))
    return Prefix(axes[: components - 1], inflation=1) if least_cost <= MAX_PREFIX_COST else None


def shorten_prefix(prefix: Prefix, store: DeviceVectors, metric: Metric, threshold: float) -> Prefix | None:
    """Return the part of a prefix with which the rows find their hits up to ``threshold`` fastest.

    Return None if that is the whole prefix.
    """
    with np.errstate(all="ignore"):
        probes = Directions.from_vectors(sample_rows(store, PROBE_ROWS), prefix.centre)
        rows = Directions.from_vectors(sample_rows(store, HELD_OUT_ROWS, seed=1), prefix.centre)
        thresholds = np.full(len(probes.norms), threshold, np.float32)
        needed_cosines = _needed_cosines(metric, thresholds, probes.norms, rows.norms)
        costs = []
        for components, bounds in _cosine_upper_bounds(prefix.axes, probes.units, rows.units, COMPONENT_STEP):
            pass_rate = np.mean(bounds >= needed_cosines)
            cost = search_cost(components, store.dim, pass_rate, 1, store.tuning)
            costs.append((cost, components))
    _, components = min(costs, default=(1, prefix.components))
    if components >= prefix.components:
        return None
    return Prefix(prefix.axes[: components - 1], prefix.inflation, prefix.centre)


def _needed_cosines(
    metric: Metric, thresholds: Vectors, query_norms: NDArray[Any], row_norms: NDArray[Any]
) -> Any:
    """Return, for each query and row, the cosine at which their score reaches the query's threshold."""
    threshold = thresholds.astype(np.float64)[:, None]
    query_norms = query_norms[:, None]
    if metric is Metric.COSINE:
        return threshold

    needed_dot = threshold
    if metric.is_distance:  # The squared distance is |q|^2 + |x|^2 - 2 q.x.
        squared_distance = threshold**2 if metric is Metric.EUCLIDEAN else threshold
        needed_dot = (query_norms**2 + row_norms**2 - squared_distance) / 2
    min_norm_product = np.finfo(np.float32).tiny ** np.float64(2)  # This avoids a division by zero.
    return needed_dot / np.maximum(query_norms * row_norms, min_norm_product)


def _cosine_upper_bounds(
    axes: NDArray[Any], queries: Vectors, rows: Vectors, step: int
) -> Iterator[tuple[int, Vectors]]:
    """Yield every ``step``-th count of components, with a bound on the cosine of each pair of unit vectors.

    The bound is the dot product of their *heads*, their coordinates on the axes, plus the product of their
    tails' norms. The tail's norm counts as a component, so a head has one fewer.
    """
    max_components = min(MAX_COMPONENTS, int(MAX_PREFIX_COST * axes.shape[1]), len(axes) + 1)
    projection = axes[:max_components].T.astype(np.float32)
    projected_queries = queries @ projection
    projected_rows = rows @ projection
    for components in range(step, max_components + 1, step):
        query_codes = _with_tail_norms(projected_queries[:, : components - 1])
        row_codes = _with_tail_norms(projected_rows[:, : components - 1])
        bounds = query_codes @ row_codes.T
        bounds += INT8_ERROR
        yield components, bounds


def _with_tail_norms(heads: Vectors) -> Vectors:
    """Return the heads of unit vectors, with one more column for the norm of what lies beyond each head."""
    tail_norms = np.sqrt(np.maximum(1 - np.einsum("ij,ij->i", heads, heads), 0))
    return np.column_stack((heads, tail_norms))


class PrefixFit(Derived):
    """Keeps a prefix fitted to a planner's rows. ``quantizer`` is None where plain int8 is as good."""

    def __init__(self, planner: Planner, metric: Metric, centre: Centre) -> None:
        self._planner = planner
        self._centre = centre
        self._store = planner.screen_chooser.rows.store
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
        if not self._may_be_worthwhile():
            self.quantizer = None
            self._size_when_fitted = 0
            self._size_when_checked = 0
            return
        if new.size < CHECKED_GROWTH * self._size_when_checked:
            return

        smallest_codes_bytes = new.size * (self._store.tuning.forced_components or COMPONENT_STEP)
        if pool.available < smallest_codes_bytes:  # No codes would fit, and the fit's search would be slow.
            self.awaited_bytes = smallest_codes_bytes
            return
        try:
            if self._needs_fit():
                with np.errstate(under="ignore"):
                    self._fit()
            self._size_when_checked = new.size
        except OutOfMemoryError:
            self.awaited_bytes = 2 * pool.available + 1  # The next try waits until free memory has doubled.

    def _may_be_worthwhile(self) -> bool:
        """Tell whether the store's size and its device allow a prefix, whatever the rows' values."""
        store = self._store
        is_large = store.tuning.forced_components or store.count * store.dim >= store.tuning.min_prefix_values
        # Longer rows would take more roundings than encode_prefix.wgsl allows for.
        is_short_enough = store.dim <= INT8_DIMS[-1]
        if not (is_large and store.count and is_short_enough):
            return False
        return self._planner.screen_chooser.wants_int8(store.count)

    def _needs_fit(self) -> bool:
        """Tell whether the rows have changed enough for a new fit. This also updates the prefix's centre."""
        # The pass rate depends on the count of rows, so it is measured again when that has doubled or halved.
        if not self._size_when_fitted / 2 < self._store.count < 2 * self._size_when_fitted:
            return True
        prefix = self.quantizer
        if prefix is None:  # No prefix suited the last fit, but a new epoch may have quite different rows.
            return not self._size_when_checked
        prefix.centre = self._rows_centre()
        return prefix.tail_share(sample_rows(self._store, PROBE_ROWS)) > prefix.rows_tail_share + MAX_DRIFT

    def _rows_centre(self) -> Vectors | None:
        return self._centre.point if self.metric.is_distance else None

    def _fit(self) -> None:
        """Replace the quantizer with one that is fitted to the present rows, or with None."""
        store = self._store
        centre = self._rows_centre()
        probes = sample_rows(store, PROBE_ROWS)
        prefix: Prefix | None
        if store.tuning.forced_components:
            axes = principal_axes(Directions.from_vectors(probes, centre).units)
            prefix = Prefix(axes[: store.tuning.forced_components - 1], inflation=1, centre=centre)
        else:
            # An IVF search is taken to have the default nprobe.
            visited_rows = ceil_div(store.count, LISTS_PER_PROBE) if store.n_list else store.count
            prefix = fit_prefix(store, probes, self.metric, centre, self._find_thresholds, visited_rows)

        if prefix and prefix.basis.nbytes > store.gpu.max_binding_bytes:
            prefix = None
        if prefix:
            prefix.rows_tail_share = prefix.tail_share(probes)
        self.quantizer = prefix
        self._size_when_fitted = store.count

    def _find_thresholds(self, queries: Vectors, metric: Metric, k: int) -> Vectors:
        """Return each query's k-th best score, found without codes."""
        in_float32 = Attempt(ScreenChoice(self._planner.screen_chooser.rows, estimates_thresholds=True))
        hits = self._store.gpu.run_job(self._planner.search, queries, SearchRequest(metric, k), in_float32)
        scores, _ = unpack(hits[:, -1], metric)
        return scores
