"""A neighbours transformer for scikit-learn."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._util.blocks import slices
from .._util.checks import one_of, whole_number
from .._util.extras import needing
from ..errors import InputError
from ..search.flat import FlatIndex
from ..search.ivf import IvfIndex
from ..search.vectors import BLOCK_VALUES

with needing("sklearn"):
    from scipy.sparse import csr_array, csr_matrix
    from sklearn import get_config
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils.validation import check_is_fitted, validate_data

_METRICS = {name: name for name in ("euclidean", "l2", "sqeuclidean", "cosine")} | {"minkowski": "euclidean"}
_EXACT = ("auto", "brute", "kd_tree", "ball_tree")
_DTYPES = [np.float64, np.float32, np.float16]
ROUNDING = 2.0**-23  # Rounding two samples to float32 moves them by at most this share of their norm.
TOLERANCE = 1e-5  # The relative error that a distance may have, as in an index


class NeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns samples into the sparse graph of their neighbours, as ``KNeighborsTransformer`` does.

    As there, cosine is a distance, and ``mode="distance"`` gives one neighbour more, since a training
    sample is its own. Distances between float64 samples are as accurate far from the origin as near it.

    :param mode: ``"distance"`` or ``"connectivity"``.
    :param n_neighbors: how many each sample gets.
    :param algorithm: ``"ivf"`` is approximate, with ``n_list`` and ``nprobe``. The usual names are exact.
    :param leaf_size: ignored.
    :param metric: ``"minkowski"``, ``"euclidean"``, ``"l2"``, ``"sqeuclidean"`` or ``"cosine"``.
    :param p: must be 2 with ``"minkowski"``.
    :param metric_params: must be None.
    :param n_jobs: ignored.
    :param n_list: as for `IvfIndex`.
    :param nprobe: as for `IvfIndex`.
    :param device: ``"gpu"``, ``"webgpu"``, ``"cpu"`` or None. A `Device` cannot be cloned: use `init`.
    """

    # float64 samples are kept less their centre, so that the index's rounding loses little.
    _samples: NDArray[np.float64] | None = None
    _centre: NDArray[np.float64]

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        n_list: int | None = None,
        nprobe: int | None = None,
        device: str | None = None,
    ) -> None:
        self.mode, self.n_neighbors, self.algorithm, self.leaf_size = mode, n_neighbors, algorithm, leaf_size
        self.metric, self.p, self.metric_params, self.n_jobs = metric, p, metric_params, n_jobs
        self.n_list, self.nprobe, self.device = n_list, nprobe, device

    def fit(self, X: Any, y: object = None) -> Self:
        """Put the training samples in an index.

        :param X: dense samples.
        :param y: ignored.
        :returns: itself.
        """
        whole_number("n_neighbors", self.n_neighbors, 1)
        one_of("mode", self.mode, ("distance", "connectivity"))
        one_of("algorithm", self.algorithm, (*_EXACT, "ivf"))
        one_of("metric", self.metric, tuple(_METRICS))
        if self.metric == "minkowski" and self.p != 2:
            raise InputError(f"With metric 'minkowski', p must be 2, not {self.p!r}.")
        if self.metric_params:
            raise InputError(f"metric_params must be None, not {self.metric_params!r}.")
        X, metric = validate_data(self, X, dtype=_DTYPES), _METRICS[self.metric]
        self._samples = None
        if X.dtype == np.float64 and metric != "cosine":
            self._centre = np.median(X[:: len(X) // 1000 + 1], axis=0)
            X = self._samples = X - self._centre
        index: FlatIndex | IvfIndex
        if self.algorithm == "ivf":
            index = IvfIndex(
                X.shape[1], metric=metric, n_list=self.n_list, nprobe=self.nprobe, device=self.device
            )
            index.build(X)
        else:
            index = FlatIndex(X.shape[1], metric=metric, device=self.device)
            index.add(X)
        self.index_, self.effective_metric_ = index, index.metric
        self.effective_metric_params_: dict[str, Any] = {}
        self.n_samples_fit_ = self._n_features_out = len(X)
        return self

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Find samples' neighbours among the training samples.

        :param X: None takes each training sample, among the others.
        :param n_neighbors: None takes the constructor's.
        :param return_distance: whether to return those too.
        :returns: the distances and the indices, or only the indices.
        """
        check_is_fitted(self)
        k = whole_number("n_neighbors", self.n_neighbors if n_neighbors is None else n_neighbors, 1)
        if k > self.n_samples_fit_ - (X is None):
            raise InputError(
                f"Expected n_neighbors {'<' if X is None else '<='} n_samples_fit, but n_neighbors = {k}, "
                f"n_samples_fit = {self.n_samples_fit_}."
            )
        queries = None if X is None else validate_data(self, X, dtype=_DTYPES, reset=False)
        if self._samples is not None:
            distances, ids = self._float64_neighbors(self._samples, queries, k)
        else:
            scores, ids = self.index_.knn_graph(k) if queries is None else self.index_.search(queries, k)
            distances = scores.astype(np.float64)
        if self.effective_metric_ == "cosine":
            distances = 1 - distances
        return (distances, ids) if return_distance else ids

    def _float64_neighbors(self, samples: NDArray[Any], queries: Any, k: int) -> tuple[Any, Any]:
        """Search the rounded samples, and take more candidates while rounding may have hidden a neighbour."""
        is_graph = queries is None
        queries = samples if is_graph else queries - self._centre
        power = 2 if self.effective_metric_ == "sqeuclidean" else 1
        distances, ids = np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)
        pending = np.arange(len(queries))
        count = k + is_graph
        while len(pending):
            is_done = np.empty(len(pending), np.bool_)
            for part in slices(len(pending), BLOCK_VALUES // max(count, samples.shape[1]) or 1):
                asked = pending[part]
                found, hits, nearest_other = self._candidates(samples, queries[asked], count, power)
                if is_graph:
                    found[hits == asked[:, None]] = np.inf
                best = np.argsort(found, axis=1, kind="stable")[:, :k]
                distances[asked] = np.take_along_axis(found, best, 1)
                ids[asked] = np.take_along_axis(hits, best, 1)
                is_done[part] = distances[asked, -1] * (1 - 2 * TOLERANCE) <= nearest_other
            pending = pending[~is_done] if count < len(samples) else pending[:0]
            count = min(4 * count, len(samples))
        return distances**power, ids

    def _candidates(
        self, samples: NDArray[Any], queries: Any, count: int, power: int
    ) -> tuple[Any, Any, Any]:
        """Return the candidates' distances and rows, and the least distance that another row can have."""
        scores, hits = self.index_.search(queries, count)
        distances = scores.astype(np.float64) ** (1 / power)
        errors = ROUNDING * np.linalg.norm(queries, axis=1, keepdims=True)
        nearest_other = np.maximum(distances[:, -1] - errors[:, 0], 0)
        doubtful = np.argwhere(errors > TOLERANCE * distances)
        for part in slices(len(doubtful), BLOCK_VALUES // samples.shape[1] or 1):
            query, rank = doubtful[part].T
            distances[query, rank] = np.linalg.norm(samples[hits[query, rank]] - queries[query], axis=1)
        return distances, hits, nearest_other

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Like `NeighborsTransformer.kneighbors`, as a graph.

        :returns: a CSR matrix whose rows are sorted by distance. Distances of 0 are stored.
        """
        one_of("mode", mode, ("distance", "connectivity"))
        distances, ids = self.kneighbors(X, n_neighbors)
        values = distances.ravel() if mode == "distance" else np.ones(ids.size)
        starts = np.arange(0, ids.size + 1, ids.shape[1])
        kind = csr_array if get_config().get("sparse_interface") == "sparray" else csr_matrix
        return kind((values, ids.ravel(), starts), shape=(len(ids), self.n_samples_fit_))

    def transform(self, X: Any) -> Any:
        """The graph of samples' neighbours.

        :param X: dense samples.
        :returns: a CSR matrix, as `kneighbors_graph` does.
        """
        if X is None:
            raise InputError("transform needs samples, not None.")
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)
