"""Exact means exact, and repeatable: on every engine, against a float64 brute force."""

import numpy as np
import pytest
from helpers import filled
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import METRICS, assert_exact, assert_same

import wgpu_native_ffi as wn

each_metric = pytest.mark.parametrize("metric", METRICS)


def _sorted_rows(x, random):
    return x * 0.01 + np.linspace(9, 1, len(x))[:, None]


def _huge_coordinate(x, random):
    x[:, 0] *= 1e6
    return x


# Each turns Gaussian vectors into rows and queries of one awkward kind.
KINDS = {
    "gaussian": lambda x, random: x,
    "far from the origin": lambda x, random: x + 1e4,
    "two far clusters": lambda x, random: x + random.choice([-3e3, 3e3], (len(x), 1)),
    "near duplicates": lambda x, random: x[0] * (1 + 1e-6 * x),
    "few values": lambda x, random: np.round(x / 2),
    "norms of all sizes": lambda x, random: x * 10.0 ** random.uniform(-8, 8, (len(x), 1)),
    "sorted": _sorted_rows,
    "one huge coordinate": _huge_coordinate,
}


@each_metric
@settings(max_examples=25)
@given(
    rows=st.sampled_from([1, 2, 31, 127, 128, 129, 257, 700, 1031, 2049, 2600]),
    dim=st.sampled_from([1, 2, 3, 4, 5, 17, 31, 64, 65, 100]),
    queries=st.sampled_from([1, 2, 8, 9, 33, 97, 130]),
    k=st.sampled_from([1, 2, 10, 33, 257]),
    kind=st.sampled_from(list(KINDS)),
    seed=st.integers(0, 2**16),
)
def test_any_shape_and_kind_of_data(engine, metric, rows, dim, queries, k, kind, seed):
    random = np.random.default_rng(seed)
    x, q = np.split(KINDS[kind](random.standard_normal((rows + queries, dim)), random), [rows])
    with wn.FlatIndex(dim, metric=metric, device=engine) as index:
        for part in np.split(x, np.sort(random.integers(0, rows + 1, 2))):
            index.add(part)
        found = index.search(q, k)
        assert_exact(found, q, x, k, metric)
        assert_same(index.search(q[-1], k), wn.Neighbors(found.scores[-1], found.ids[-1]))


@each_metric
@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_gives_the_bits_of_its_queries_alone(engine, metric, kind, random):
    x, q = np.split(KINDS[kind](random.standard_normal((2312, 19)), random), [2300])
    index = filled(x, metric, engine)
    found = index.search(q, 7)
    assert_exact(found, q, x, 7, metric)
    alone = [index.search(query, 7) for query in q]
    assert_same(found, wn.Neighbors(*map(np.array, zip(*alone, strict=True))))


@each_metric
def test_one_query_scores_the_same_alone_and_among_500(engine, metric, random):
    x, q = random.standard_normal((1500, 24)), random.standard_normal((500, 24))
    index = filled(x, metric, engine)
    found = index.search(q, 5)
    assert_exact(found, q, x, 5, metric)
    for size in (1, 3, 40):
        assert_same(index.search(q[-size:], 5), wn.Neighbors(found.scores[-size:], found.ids[-size:]))


@pytest.mark.parametrize("copies", [1, 100_000])
def test_no_cancellation_far_from_the_origin(engine, copies):
    index = filled(np.array([[3, 0], [0, 2], [1, 0], [0, 0]]) + 10_000, "sqeuclidean", engine)
    scores, ids = index.search(np.full((copies, 2), 10_000), 4)
    assert ids.shape == (copies, 4)
    assert (ids == [3, 2, 1, 0]).all() and (scores == [0, 1, 4, 9]).all()


def test_whole_distances_come_out_whole(engine):
    scores, _ = filled(np.arange(3000)[:, None] * [3, 4], "euclidean", engine).search([0, 0], 800)
    np.testing.assert_array_equal(scores, 5 * np.arange(800))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_a_row_is_at_distance_zero_from_itself(engine, metric, random):
    x = random.standard_normal((400, 50)) * 1000
    scores, ids = filled(x, metric, engine).search(x[:100], 1)
    assert ids[:, 0].tolist() == list(range(100))
    assert not scores.view(np.uint32).any()  # Not -0 either


@each_metric
@pytest.mark.parametrize("k", [1, 5, 200])
def test_ties_go_to_the_row_added_first(engine, metric, k):
    index = filled(np.tile([0.3, -1.7, 2.9], (300, 1)), metric, engine)
    for queries in (1, 20):
        assert (index.search(np.ones((queries, 3)), k).ids == np.arange(k)).all()


def test_zero_vectors_have_cosine_zero(engine):
    scores, ids = filled([[-1, 0], [0, 0], [2, 0]], "cosine", engine).search([[5, 0], [0, 0]], 3)
    assert ids.tolist() == [[2, 1, 0], [0, 1, 2]]
    assert scores.tolist() == [[1, 0, -1], [0, 0, 0]]


@pytest.mark.parametrize(
    ("metric", "scale"),
    [(metric, scale) for metric in METRICS for scale in (1e-14, 4e17)]
    + [("euclidean", 1e-30), ("cosine", 1e-26)],
)
def test_very_small_and_very_large_values(engine, metric, scale, random):
    x, q = np.split(random.standard_normal((612, 19)) * scale, [600])
    assert_exact(filled(x, metric, engine).search(q, 5), q, x, 5, metric)


def test_a_tiny_difference_beside_a_large_value_counts(engine):
    scores, ids = filled([[1e9, 3e-30], [1e9, 1e-30]], "euclidean", engine).search([1e9, 0], 2)
    assert ids.tolist() == [1, 0]
    np.testing.assert_allclose(scores, [1e-30, 3e-30], rtol=1e-5)


@each_metric
@pytest.mark.parametrize("dim", [1537, 300_001])
def test_long_sums_keep_their_accuracy(engine, metric, dim):
    x = np.full((5, dim), 0.1) * np.array([[3], [1], [2], [-1], [7]])  # Equal terms round the same way.
    q = np.full((2, dim), 0.7001)
    assert_exact(filled(x, metric, engine).search(q, 5), q, x, 5, metric)


def test_results_stay_exact_as_the_data_drifts_between_searches(engine, random):
    index, added = wn.FlatIndex(19, device=engine), []
    for count, offset in [(1, 0), (300, 0), (50, 900), (900, 900), (1, -5), (1500, -4000)]:
        added.append(random.standard_normal((count, 19)) + offset)
        index.add(added[-1])
        q = random.standard_normal((12, 19)) + offset
        assert_exact(index.search(q, 3), q, np.concatenate(added), 3, "euclidean")
