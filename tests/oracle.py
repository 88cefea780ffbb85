"""A float64 brute force, written without the package, and the comparison that the promises allow."""

import operator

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


def assert_exact_among(result, queries, vectors, k, metric):
    """For a dict of vectors by id, in the order of adding."""
    place = {each: i for i, each in enumerate(vectors)}
    rows = np.array([place[each] for each in result.ids.flat], np.int64).reshape(result.ids.shape)
    stacked = np.reshape(list(vectors.values()), (len(vectors), np.shape(queries)[1]))
    assert_exact((result.scores, rows), queries, stacked, k, metric)


def assert_within(results, queries, vectors, radius, metric):
    """The same for a radius search: the hits are the best ones, all within it, and none is missing."""
    assert len(results) == len(queries)
    sign = -1 if metric in ("cosine", "dot") else 1
    reach = min(radius, 1 - 1e-6) if metric == "cosine" and radius <= 1 else radius  # It finds copies.
    stacked = np.reshape(list(vectors.values()), (len(vectors), np.shape(queries)[1])).astype(np.float64)
    for query, (scores, ids) in zip(np.asarray(queries, np.float32), results, strict=True):
        assert_exact_among(type(results[0])(scores[None], ids[None]), [query], vectors, len(ids), metric)
        assert (sign * scores <= sign * np.float32(reach)).all()
        true, allowed = true_scores(query.astype(np.float64), stacked, metric)
        assert len(ids) >= np.count_nonzero(sign * true + allowed < sign * radius)


def assert_same(first, second):
    np.testing.assert_array_equal(first.ids, second.ids)
    np.testing.assert_array_equal(first.scores.view(np.uint32), second.scores.view(np.uint32))


_COMPARISONS = {
    "$eq": operator.eq,
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
    "$in": lambda value, others: value in others,
}


def passes(row, where):
    """Whether a dict of attributes, where None is a missing one, matches a filter."""

    def holds(value, how, other):
        members = value if isinstance(value, list) else [] if value is None else [value]
        match how:
            case "$ne" | "$nin":
                return not holds(value, {"$ne": "$eq", "$nin": "$in"}[how], other)
            case "$not":
                return not passes({"value": value}, {"value": other})
            case "$exists":
                return (value is not None) == other
            case "$all":
                return all(wanted in members for wanted in other)
        return any(_COMPARISONS[how](member, other) for member in members)

    def term(name, given):
        if name == "$not":
            return not passes(row, given)
        if name in ("$and", "$or"):
            return (all if name == "$and" else any)(passes(row, each) for each in given)
        conditions = given if isinstance(given, dict) else {"$eq": given}
        return all(holds(row.get(name), *each) for each in conditions.items())

    return all(term(*each) for each in (where or {}).items())


def unpadded(result, query):
    """One query's hits from a search with a filter for each, as a batch of one."""
    scores, ids = (each[query] for each in result)
    count = np.isfinite(scores).sum()
    assert np.isinf(scores[count:]).all() and all(each in (-1, None) for each in ids[count:])
    return type(result)(scores[None, :count], ids[None, :count])
