import numpy as np
import pytest
from helpers import filled, tuned
from oracle import METRICS, true_scores
from screening import decaying

import wgpu_native_ffi as wn
from wgpu_native_ffi.search.webgpu.launchers import search as launchers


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


@pytest.mark.parametrize("screen", ["float32", "int8", "prefix"])
def test_rows_meet_only_the_rows_after_their_block(random, monkeypatch, screen):
    x = decaying(2400, 32, random)
    x[1:1200:2] = x[:1200:2] + random.standard_normal((600, 32)) / 1000  # These pairs are in one block.
    x[1200:] = x[random.integers(1200, size=1200)] + random.standard_normal((1200, 32)) / 1000
    expected = true_pairs(x, 0.02, "euclidean")
    screened_pairs = []
    add_screen = launchers.screen

    def spy(candidates, operands, sample, launch):
        screened_pairs.append(sample.size)
        add_screen(candidates, operands, sample, launch)

    monkeypatch.setattr(launchers, "screen", spy)
    sizes = {
        "max_progress_step": 600,
        "min_skipping_batch": 100,
        "forced_components": 16 * (screen == "prefix"),
    }
    with wn.Device(
        limits={"max_storage_buffer_binding_size": 2**17}
    ) as capped:  # The rows take three chunks.
        index = wn.FlatIndex(32, int8_screen=screen != "float32", device=tuned(capped, **sizes))
        index.add(x)
        first, second, _ = index.pairs(0.02)
    assert sorted(zip(first.tolist(), second.tolist(), strict=True)) == sorted(expected)
    assert len(expected) > 1200 and 0 in screened_pairs  # A whole chunk has been left out.


def test_numpy_skips_earlier_rows_and_finds_the_same_pairs(random):
    x = random.integers(100, size=(900, 2))
    whole = filled(x, device="cpu").pairs(3.1)
    in_blocks = filled(x, device=tuned("cpu", max_progress_step=100, block_pairs=5000)).pairs(3.1)
    np.testing.assert_array_equal(in_blocks, whole)
    assert len(whole.first) == len(true_pairs(x, 3.1, "euclidean"))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_tight_radius_is_screened_with_a_shorter_prefix_that_is_then_freed(
    dev, random, monkeypatch, metric
):
    x = decaying(700, 192, random, power=0.5)
    x[350:] = x[:350] + random.standard_normal((350, 192)) / 1000
    widths = set()
    add_screen = launchers.screen

    def spy(candidates, operands, sample, launch):
        widths.add(16 * operands.width)
        add_screen(candidates, operands, sample, launch)

    index = wn.FlatIndex(192, metric=metric, int8_screen=True, device=tuned(dev, forced_components=128))
    index.add(x)
    index.search(x[0], 1)
    in_use = dev.memory.in_use
    monkeypatch.setattr(launchers, "screen", spy)
    first, second, _ = index.pairs(0.99 if metric == "cosine" else 0.1)
    assert sorted(first) == [*range(350)] and (second == first + 350).all()
    assert widths == {64} and dev.memory.in_use == in_use
    assert index.search(x[:200], 1).ids[:, 0].tolist() == [*range(200)] and widths == {64, 128}
