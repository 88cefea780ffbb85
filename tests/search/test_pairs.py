import numpy as np
import pytest
from helpers import filled, tuned
from oracle import METRICS, true_scores

import wgpu_native_ffi as wn


def true_pairs(x, radius, metric):
    scores = np.array([true_scores(row, x, metric)[0] for row in x])
    assert not np.isclose(scores, radius, rtol=1e-4).any()
    within = scores >= radius if metric in ("cosine", "dot") else scores <= radius
    return {(a, b): scores[a, b] for a, b in np.argwhere(np.triu(within, 1)).tolist()}


@pytest.mark.parametrize("metric", METRICS)
def test_each_close_pair_comes_once_best_first(engine, metric, random):
    x = random.integers(-4, 5, (150, 3)).astype(float)
    x[100:] = x[0]  # More than the first search asks for
    radius = {"cosine": 0.9876, "dot": 30.5}.get(metric, 1.2)
    first, second, scores = filled(x, metric, tuned(engine, max_progress_step=64)).pairs(radius)
    expected, found = true_pairs(x, radius, metric), [*zip(first.tolist(), second.tolist(), strict=True)]
    assert sorted(found) == sorted(expected) and len(found) > 30
    np.testing.assert_allclose(scores, [expected[each] for each in found], atol=1e-5)
    costs = -scores if metric in ("cosine", "dot") else scores
    assert (np.lexsort((second, first, costs)) == np.arange(len(found))).all()


@pytest.mark.parametrize("kind", [wn.FlatIndex, wn.IvfIndex, wn.QuantizedIndex, wn.BinaryIndex])
def test_pairs_have_ids_and_take_filters(engine, kind):
    index = kind(8 if kind is wn.BinaryIndex else 1, device=engine)
    getattr(index, "build", index.add)([[0], [0], [1], [0], [240]], [*"edcba"], attributes={"n": range(5)})
    index.remove("d")
    assert [each.tolist() for each in index.pairs(1)] == [["e", "e", "c"], ["b", "c", "b"], [0, 1, 1]]
    assert [each.tolist() for each in index.pairs(1, where={"n": {"$gt": 0}})] == [["c"], ["b"], [1]]
    assert [each.tolist() for each in index.pairs(1, allow=["a", "b"])] == [[], [], []]
    index.clear()
    assert len(index.pairs(1).first) == 0


def test_lists_report_a_pair_that_only_one_of_its_rows_finds():
    index = wn.IvfIndex(1, nprobe=2, device="cpu")
    index.train(centroids=[[0], [10], [12]])
    index.add([[10], [4]])  # The first probes 10 and 12, and the second 0 and 10.
    assert [len(each.ids) for each in index.search_radius([[10], [4]], 7)] == [1, 2]
    assert [each.tolist() for each in index.pairs(7)] == [[0], [1], [6]]


def test_too_many_pairs_are_refused_early():
    index = filled(np.zeros((5, 1)), device="cpu")
    assert len(index.pairs(0, max_pairs=10).scores) == 10
    with pytest.raises(wn.InputError, match="more than max_pairs = 9 pairs"):
        index.pairs(0, max_pairs=9)
    reports = []
    with pytest.raises(wn.InputError, match="max_pairs = 1,000"):
        filled(np.zeros((3000, 1)), device="cpu").pairs(
            0, max_pairs=1000, progress=lambda *each: reports.append(each)
        )
    assert not reports


@pytest.mark.parametrize("first_equal", [0, 15_000])
def test_far_too_many_pairs_are_refused_after_a_few_rows(engine, random, first_equal):
    x, reports = random.standard_normal((20_000, 4), np.float32), []
    x[first_equal:] = 1
    with wn.FlatIndex(4, device=engine) as index, pytest.raises(wn.InputError, match="max_pairs"):
        index.add(x)
        index.pairs(0.01, max_pairs=1000, progress=lambda done, total: reports.append(done))
    assert reports == []


@pytest.mark.parametrize("dim", [3, 384, 5000])
def test_a_cosine_of_1_finds_every_copy(engine, random, dim):
    x = random.standard_normal((40, dim), np.float32)
    with wn.FlatIndex(dim, metric="cosine", device=engine) as index:
        index.add(np.vstack((x, 3 * x)))
        first, second, _ = index.pairs(1)
    assert sorted(first) == [*range(40)] and (second == first + 40).all()
