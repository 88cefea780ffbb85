"""Which strategy a search takes. Right answers alone would not show that a fast one is taken."""

import math

import numpy as np
import pytest
from helpers import AUTOMATIC_INT8, filled, tuned
from oracle import assert_exact

import wgpu_native_ffi as wn
from wgpu_native_ffi.search.tuning import DEFAULT_TUNING
from wgpu_native_ffi.search.webgpu.rounds import max_sampled_hits, plan_rounds

ESTIMATED, EXACT = "Screened(float32)", "Screened(float32, exact thresholds)"


@pytest.fixture
def tight(webgpu):
    """Each query has no more capacity for candidates than it is expected to need."""
    return tuned(webgpu, min_capacity=0)


def test_a_repeated_query_is_scanned_and_builds_nothing(tight, calls, random):
    x = random.standard_normal((5000, 8))
    index = filled(x, device=tight)
    for i, query in enumerate(x[:6]):
        if i == 3:
            assert "wgpuDeviceCreateBindGroup" in calls
            calls.clear()
        assert_exact(index.search([query], 10), [query], x, 10, "euclidean")
    assert tight.passes == [("Scan", 1)] * 6
    assert {name for name in calls if "Create" in name} == {"wgpuDeviceCreateCommandEncoder"}


@pytest.mark.parametrize("count", [5, 16, 32, 64, 250])
@pytest.mark.parametrize("kind", ["gaussian", "far", "worst first", "zero rows"])
def test_ordinary_batches_never_need_a_full_scan(tight, random, count, kind):
    x, q = random.standard_normal((12_000, 8)), random.standard_normal((count, 8))
    metric = "cosine" if kind == "zero rows" else "euclidean"
    if kind == "far":
        x, q = x + 5000, q + 5000
    elif kind == "worst first":
        x, q = x[np.argsort(-np.linalg.norm(x, axis=1))], q / 100
    elif kind == "zero rows":
        x[::2] = 0
    assert_exact(filled(x, metric, tight).search(q, 4), q, x, 4, metric)
    assert tight.passes == [(ESTIMATED, count)]


def test_only_the_queries_whose_candidates_overflow_are_scanned(tight, random):
    x, q = random.standard_normal((12_000, 8)), random.standard_normal((20, 8))
    x[6000:] = q[[3, 17]] = 9
    found = filled(x, device=tight).search(q, 4)
    assert_exact(found, q, x, 4, "euclidean")
    assert found.ids[17].tolist() == [6000, 6001, 6002, 6003] and tight.passes[1:] == [("Scan", 2)]


def test_duplicates_do_not_spoil_an_estimated_threshold(webgpu, random):
    x = random.standard_normal((300, 8))[random.integers(300, size=12_000)]
    q, engine = random.standard_normal((20, 8)), tuned(webgpu)
    assert_exact(filled(x, device=engine).search(q, 10), q, x, 10, "euclidean")
    assert engine.passes == [(ESTIMATED, 20)]


def test_several_batches_and_many_submissions_give_the_same_answer(webgpu, calls, random):
    x, q = random.standard_normal((4000, 8)), random.standard_normal((37, 8))
    index = filled(x, device=tuned(webgpu, min_capacity=0, max_screened_batch=16, submission_work=400_000))
    index.search(q[0], 1)
    for queries in (q, q[:1]):
        calls.clear()
        assert_exact(index.search(queries, 3), queries, x, 3, "euclidean")
        assert calls.count("wgpuQueueSubmit") > 3 * calls.count("wgpuBufferMapAsync") > 0


@pytest.mark.parametrize("count", [1, 143, 144, 1000, 12_345, 400_001])
@pytest.mark.parametrize("growth", [1, 3, 7, 61])
def test_rounds_visit_each_row_once(count, growth):
    visited = []
    for each in plan_rounds(count, 48, growth):
        nth = np.arange(each.size(count))
        visited.append((nth + nth // each.run + 1 if each.run else nth) * each.stride)
    assert len(visited[0]) >= min(count, 48)
    np.testing.assert_array_equal(np.sort(np.concatenate(visited)), np.arange(count))


@pytest.mark.parametrize("ties", [False, True])
def test_queries_whose_estimate_fails_are_screened_again(webgpu, random, ties):
    engine = tuned(webgpu, min_capacity=0, estimate_safety=0)  # Wrong about half the time
    x, q = random.standard_normal((12_000, 8)), random.standard_normal((20, 8))
    x, q = (np.round(x), np.round(q)) if ties else (x, q)
    index = filled(x, "sqeuclidean", engine)
    found = index.search(q, 60)
    assert [name for name, _ in engine.passes] == [ESTIMATED, EXACT]
    assert (found.ids == [index.search(query, 60).ids for query in q]).all()
    radius = np.median(found.scores[:, 25])
    for query, hits in zip(q, index.search_radius(q, radius), strict=True):
        assert hits.ids.tolist() == index.search_radius(query, radius)[0].ids.tolist()


@pytest.mark.parametrize(("k", "share"), [(10, 1 / 49), (10, 1 / 2401), (100, 1 / 7), (1000, 1 / 343)])
def test_an_estimate_seldom_fails_and_is_not_timid(k, share):
    def chance(least):
        return sum(math.comb(k, n) * share**n * (1 - share) ** (k - n) for n in range(least, min(k, 99) + 1))

    hits = max_sampled_hits(k, share, DEFAULT_TUNING.estimate_safety)
    assert chance(hits) < 3e-6 < chance(hits - 2)


def test_hits_that_threads_sort_are_in_order(dev, random):
    x, q = random.standard_normal((200, 5), "f4"), random.standard_normal((23, 5), "f4")
    for k in (30, 150):
        assert_exact(filled(x, device=tuned(dev, sorted_per_thread=100)).search(q, k), q, x, k, "euclidean")


def test_a_search_that_changes_metric_finds_the_norms_and_codes_for_it(dev, random):
    x, q = random.standard_normal((3000, 32)) + 100, random.standard_normal((9, 32)) + 100
    with wn.GpuAccelerator(tuned(dev, **AUTOMATIC_INT8)) as accelerator:
        accelerator.upload_vectors(x)
        for _ in range(2):
            assert_exact(accelerator.l2_search(q, 3), q, x, 3, "euclidean")
            assert_exact(accelerator.cosine_search(q, 3), q, x, 3, "cosine")
