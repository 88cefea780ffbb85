"""A float64 brute force, written without the package, and the comparison that the promises allow."""

import numpy as np

METRICS = ("euclidean", "sqeuclidean", "cosine", "dot")
TOLERANCE = 1e-5


def true_scores(query, rows, metric):
    """One query's scores against float64 rows, and how far off each may be."""
    if metric in ("euclidean", "sqeuclidean"):
        squares = np.square(rows - query).sum(axis=1)
        scores = np.sqrt(squares) if metric == "euclidean" else squares
        return scores, TOLERANCE * scores
    scale = np.linalg.norm(rows, axis=1) * np.linalg.norm(query)
    if metric == "dot":
        return rows @ query, TOLERANCE * scale
    return rows @ query / np.where(scale == 0, 1, scale), np.full(len(rows), TOLERANCE)


def assert_exact(result, queries, rows, k, metric):
    scores, ids = result
    rows = np.asarray(rows).astype(np.float32).astype(np.float64)
    queries = np.asarray(queries).astype(np.float32).astype(np.float64)
    assert scores.dtype == np.float32 and ids.dtype == np.int64
    assert scores.shape == ids.shape == (len(queries), min(k, len(rows)))
    sign = -1 if metric in ("cosine", "dot") else 1
    for query, got, hits in zip(queries, scores, ids, strict=True):
        true, allowed = true_scores(query, rows, metric)
        assert len(set(hits.tolist())) == len(hits) and (hits >= 0).all()
        assert (np.abs(got - true[hits]) <= allowed[hits]).all(), "a score is wrong"
        assert (np.lexsort((hits, sign * got)) == np.arange(len(hits))).all(), "not sorted by score, then row"
        others = np.ones(len(rows), bool)
        others[hits] = False
        if len(hits) and others.any():
            assert (sign * true + allowed)[others].min() >= (sign * got)[-1], "a better row was missed"


def assert_same(first, second):
    np.testing.assert_array_equal(first.ids, second.ids)
    np.testing.assert_array_equal(first.scores.view(np.uint32), second.scores.view(np.uint32))
