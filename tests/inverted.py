"""Building IVF indexes, and comparing their searches with a brute force over the lists to probe."""

import io

import numpy as np
from oracle import assert_exact_among, true_scores

import wgpu_native_ffi as wn


def built(x, device, ids=None, **options):
    index = wn.IvfIndex(x.shape[1], device=device, **{"kmeans_iters": 2} | options)
    index.build(x, ids)
    return index


def labels_of(index, name="lists"):
    """Return each row's list, as the index's file has it."""
    return np.load(io.BytesIO(index.__reduce__()[1][0]))[name]


def assert_probes(index, queries, k, nprobe, allow=None, **options):
    """Compare with a brute force over the best lists. Also, each row must be in its nearest list."""
    ids, labels, centroids = index.ids, labels_of(index), index.centroids.astype(np.float64)
    x, metric = index.get(ids), index.metric
    second_labels = labels_of(index, "second_lists") if index.lists_per_row == 2 else labels
    for row, label in zip(x[::37].astype(np.float64), labels[::37], strict=True):
        scores, allowed = true_scores(row, centroids, "cosine" if metric == "cosine" else "sqeuclidean")
        costs = -scores if metric == "cosine" else scores
        assert costs[label] <= costs.min() + 2 * allowed[label]
    found = index.search(queries, k, allow=allow, **options or {"nprobe": nprobe})
    for i, query in enumerate(np.asarray(queries, np.float32)):
        scores = true_scores(query.astype(np.float64), centroids, metric)[0]
        best = np.argsort(scores if "euclid" in metric else -scores)[:nprobe]
        is_probed = np.isin(labels, best) | np.isin(second_labels, best)
        visited = is_probed & (True if allow is None else allow)
        vectors = dict(zip(ids[visited].tolist(), x[visited], strict=True))
        assert_exact_among(wn.Neighbors(found.scores[[i]], found.ids[[i]]), [query], vectors, k, metric)
    return found
