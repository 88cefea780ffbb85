"""A neighbours transformer for scikit-learn, which replaces its ``KNeighborsTransformer``.

An index holds float32, which is too coarse for float64 samples far from the origin, such as Unix times. For
those, unless the metric is cosine, the transformer indexes the samples less their centre, and keeps a float64
copy with which it recomputes any distance that rounding may have spoiled.
"""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._util.blocks import split_slices
from .._util.checks import checked_int, checked_option
from .._util.extras import requires_extra
from ..errors import InputError
from ..search.flat import FlatIndex
from ..search.ivf import IvfIndex
from ..search.vectors import BLOCK_VALUES

with requires_extra("sklearn"):
    from scipy.sparse import csr_array, csr_matrix
    from sklearn import get_config
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils.validation import check_is_fitted, validate_data

# The index's metric for each of scikit-learn's.
_INDEX_METRICS = {
    "euclidean": "euclidean",
    "l2": "l2",
    "sqeuclidean": "sqeuclidean",
    "cosine": "cosine",
    "minkowski": "euclidean",
}
_EXACT_ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")  # All of these use a `FlatIndex`.
_MODES = ("distance", "connectivity")
_ACCEPTED_DTYPES = [np.float64, np.float32, np.float16]  # scikit-learn converts any other dtype to the first.

# Rounding two samples to float32 changes their distance by at most this fraction of their norm.
ROUNDING_ERROR = 2.0**-23
DISTANCE_TOLERANCE = 1e-5  # The relative error that a distance may have, as in an index.
MAX_CENTRE_SAMPLES = 1000  # The centre is the median of at most this many evenly spaced samples.
CANDIDATE_GROWTH = 4  # A query whose neighbours are in doubt is repeated with this many times the candidates.


class NeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns samples into the sparse graph of their neighbours, as ``KNeighborsTransformer`` does.

    As in scikit-learn, cosine is a distance, and ``mode="distance"`` gives one extra neighbour, since a
    training sample is its own neighbour. Distances between float64 samples are as accurate far from the
    origin as near it.

    :param mode: what the graph's entries are: ``"distance"``, or ``"connectivity"`` for ones.
    :param n_neighbors: how many neighbours each sample gets.
    :param algorithm: ``"ivf"`` for an approximate search, which uses ``n_list`` and ``nprobe``.
        scikit-learn's own names all mean an exact search.
    :param leaf_size: ignored, and accepted for compatibility.
    :param metric: ``"minkowski"``, ``"euclidean"``, ``"l2"``, ``"sqeuclidean"`` or ``"cosine"``.
    :param p: the power of the ``"minkowski"`` metric, which must be 2.
    :param metric_params: not supported, and must be None.
    :param n_jobs: ignored, and accepted for compatibility.
    :param n_list: the number of lists, as for `IvfIndex`.
    :param nprobe: how many lists each query searches, as for `IvfIndex`.
    :param device: ``"gpu"``, ``"webgpu"``, ``"cpu"`` or None. scikit-learn cannot clone a `Device`, so call
        `init` to choose a particular one.
    """

    # The training samples less ``_centre``, if they are float64 and the metric is not cosine. Otherwise None.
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
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.n_list = n_list
        self.nprobe = nprobe
        self.device = device

    def fit(self, X: Any, y: object = None) -> Self:
        """Put the training samples in an index.

        :param X: the training samples, as a dense 2-D array.
        :param y: ignored, and accepted for compatibility.
        :returns: this transformer.
        """
        self._check_options()
        X = validate_data(self, X, dtype=_ACCEPTED_DTYPES)
        metric = _INDEX_METRICS[self.metric]

        self._samples = None
        if X.dtype == np.float64 and metric != "cosine":
            stride = len(X) // MAX_CENTRE_SAMPLES + 1
            self._centre = np.median(X[::stride], axis=0)
            X = X - self._centre
            self._samples = X

        self.index_ = self._build_index(X, metric)
        self.effective_metric_ = self.index_.metric
        self.effective_metric_params_: dict[str, Any] = {}
        self.n_samples_fit_ = len(X)
        self._n_features_out = len(X)  # The graph has a column for each training sample.
        return self

    def _check_options(self) -> None:
        """Check the constructor's arguments, which scikit-learn requires to be left unchecked until `fit`."""
        checked_int("n_neighbors", self.n_neighbors, 1)
        checked_option("mode", self.mode, _MODES)
        checked_option("algorithm", self.algorithm, (*_EXACT_ALGORITHMS, "ivf"))
        checked_option("metric", self.metric, tuple(_INDEX_METRICS))
        if self.metric == "minkowski" and self.p != 2:
            raise InputError(f"With metric 'minkowski', p must be 2, not {self.p!r}.")
        if self.metric_params:
            raise InputError(f"metric_params must be None, not {self.metric_params!r}.")

    def _build_index(self, samples: NDArray[Any], metric: str) -> FlatIndex | IvfIndex:
        dim = samples.shape[1]
        if self.algorithm == "ivf":
            ivf = IvfIndex(dim, metric=metric, n_list=self.n_list, nprobe=self.nprobe, device=self.device)
            ivf.build(samples)
            return ivf
        flat = FlatIndex(dim, metric=metric, device=self.device)
        flat.add(samples)
        return flat

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Find each sample's nearest neighbours among the training samples.

        :param X: the samples to look up. None looks up each training sample among the other training samples.
        :param n_neighbors: how many neighbours to find for each sample. None uses the constructor's number.
        :param return_distance: whether to return the distances as well as the indices.
        :returns: the neighbours' distances and their indices, or only the indices.
        """
        check_is_fitted(self)
        k = checked_int("n_neighbors", self.n_neighbors if n_neighbors is None else n_neighbors, 1)
        excludes_self = X is None
        max_k = self.n_samples_fit_ - 1 if excludes_self else self.n_samples_fit_
        if k > max_k:
            relation = "<" if excludes_self else "<="
            raise InputError(
                f"Expected n_neighbors {relation} n_samples_fit, but n_neighbors = {k}, "
                f"n_samples_fit = {self.n_samples_fit_}."
            )

        queries = None if X is None else validate_data(self, X, dtype=_ACCEPTED_DTYPES, reset=False)
        if self._samples is not None:
            distances, indices = self._search_float64(self._samples, queries, k)
        else:
            scores, indices = self.index_.knn_graph(k) if queries is None else self.index_.search(queries, k)
            distances = scores.astype(np.float64)
        if self.effective_metric_ == "cosine":  # The index gives the cosine similarity.
            distances = 1 - distances
        return (distances, indices) if return_distance else indices

    def _search_float64(self, samples: NDArray[Any], queries: Any, k: int) -> tuple[Any, Any]:
        """Return the distances and indices of each query's k nearest among the centred ``samples``.

        The index searches the rounded samples. A query is repeated with ever more candidates for as long as
        rounding may have hidden a neighbour. If ``queries`` is None, each sample is looked up among the
        others.
        """
        excludes_self = queries is None
        queries = samples if excludes_self else queries - self._centre
        power = 2 if self.effective_metric_ == "sqeuclidean" else 1  # A score is the distance to this power.
        distances = np.empty((len(queries), k))
        indices = np.empty((len(queries), k), np.int64)

        pending = np.arange(len(queries))  # The numbers of the queries whose neighbours are still in doubt.
        candidate_count = k + 1 if excludes_self else k
        while len(pending):
            is_settled = np.empty(len(pending), np.bool_)
            batch_size = max(BLOCK_VALUES // max(candidate_count, samples.shape[1]), 1)
            for part in split_slices(len(pending), batch_size):
                batch = pending[part]
                candidate_distances, candidates, min_other_distance = self._find_candidates(
                    samples, queries[batch], candidate_count, power
                )
                if excludes_self:
                    candidate_distances[candidates == batch[:, None]] = np.inf
                best = np.argsort(candidate_distances, axis=1, kind="stable")[:, :k]
                distances[batch] = np.take_along_axis(candidate_distances, best, 1)
                indices[batch] = np.take_along_axis(candidates, best, 1)
                # A query is settled if no other sample can be nearer than its kth, beyond the tolerance.
                is_settled[part] = distances[batch, -1] * (1 - 2 * DISTANCE_TOLERANCE) <= min_other_distance

            if candidate_count >= len(samples):  # Every sample has been a candidate.
                break
            pending = pending[~is_settled]
            candidate_count = min(CANDIDATE_GROWTH * candidate_count, len(samples))
        return distances**power, indices

    def _find_candidates(
        self, samples: NDArray[Any], queries: Any, count: int, power: int
    ) -> tuple[Any, Any, Any]:
        """Search the index for ``count`` candidates for each query, and correct any inaccurate distances.

        Return the candidates' Euclidean distances, their indices, and for each query the least distance that
        a sample other than its candidates can have.
        """
        scores, candidates = self.index_.search(queries, count)
        distances = scores.astype(np.float64) ** (1 / power)
        # The query's norm stands in for the sample's. Rounding matters only if the two are close together.
        error_bounds = ROUNDING_ERROR * np.linalg.norm(queries, axis=1, keepdims=True)
        min_other_distance = np.maximum(distances[:, -1] - error_bounds[:, 0], 0)

        # Where rounding may exceed the tolerance, the distance is recomputed in float64.
        inaccurate = np.argwhere(error_bounds > DISTANCE_TOLERANCE * distances)
        batch_size = max(BLOCK_VALUES // samples.shape[1], 1)
        for part in split_slices(len(inaccurate), batch_size):
            query_numbers, ranks = inaccurate[part].T
            differences = samples[candidates[query_numbers, ranks]] - queries[query_numbers]
            distances[query_numbers, ranks] = np.linalg.norm(differences, axis=1)
        return distances, candidates, min_other_distance

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Like `NeighborsTransformer.kneighbors`, but return the neighbours as a sparse graph.

        :returns: a CSR matrix with a row for each sample, whose entries are sorted by distance. Distances of
            0 are stored explicitly.
        """
        checked_option("mode", mode, _MODES)
        distances, indices = self.kneighbors(X, n_neighbors)
        values = distances.ravel() if mode == "distance" else np.ones(indices.size)
        row_starts = np.arange(0, indices.size + 1, indices.shape[1])
        sparse_class = csr_array if get_config().get("sparse_interface") == "sparray" else csr_matrix
        return sparse_class((values, indices.ravel(), row_starts), shape=(len(indices), self.n_samples_fit_))

    def transform(self, X: Any) -> Any:
        """Return the graph of some samples' neighbours among the training samples.

        :param X: the samples to look up, as a dense 2-D array.
        :returns: a CSR matrix, as `kneighbors_graph` does.
        """
        if X is None:
            raise InputError("transform needs samples, not None.")
        extra_neighbors = 1 if self.mode == "distance" else 0  # A training sample is its own neighbour.
        return self.kneighbors_graph(X, self.n_neighbors + extra_neighbors, self.mode)
