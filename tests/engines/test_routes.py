"""Which kernels a search runs. Right answers alone would not show that a fast route is taken."""

import math

import numpy as np
import pytest
from helpers import filled
from oracle import assert_exact

from wgpu_native_ffi.engines.webgpu import routing, search, tuning
from wgpu_native_ffi.engines.webgpu.layout import Route
from wgpu_native_ffi.engines.webgpu.rounds import most_hits, rounds


@pytest.fixture(autouse=True)
def _short_lists(monkeypatch):
    monkeypatch.setattr(routing, "ROOMY_LIST", 0)


def test_one_query_is_three_dispatches_that_are_built_once_for_each_direction(webgpu, dispatched, random):
    x = random.standard_normal((5000, 8))
    index = filled(x, device=webgpu)
    for query in x[:5]:
        assert_exact(index.search([query], 10), [query], x, 10, "euclidean")
    assert dispatched == ["lengths", *["score", "sift", "select"] * 2]


@pytest.mark.parametrize("count", [5, 16, 32, 64, 250])
@pytest.mark.parametrize("kind", ["gaussian", "far", "worst first", "zero rows"])
def test_ordinary_batches_never_need_a_full_scan(webgpu, routes, random, count, kind):
    x, q = random.standard_normal((12_000, 8)), random.standard_normal((count, 8))
    metric = "cosine" if kind == "zero rows" else "euclidean"
    if kind == "far":
        x, q = x + 5000, q + 5000
    elif kind == "worst first":
        x, q = x[np.argsort(-np.linalg.norm(x, axis=1))], q / 100
    elif kind == "zero rows":
        x[::2] = 0
    assert_exact(filled(x, metric, webgpu).search(q, 4), q, x, 4, metric)
    assert len(routes) == 1 and routes[0][0] > Route.SCAN


def test_only_the_queries_whose_lists_overflow_are_scanned(webgpu, routes, random):
    x, q = random.standard_normal((12_000, 8)), random.standard_normal((20, 8))
    x[6000:] = q[[3, 17]] = 9
    found = filled(x, device=webgpu).search(q, 4)
    assert_exact(found, q, x, 4, "euclidean")
    assert found.ids[17].tolist() == [6000, 6001, 6002, 6003] and routes[1:] == [(Route.SCAN, 2)]


def test_duplicates_do_not_spoil_a_guess(webgpu, routes, random, monkeypatch):
    monkeypatch.setattr(routing, "ROOMY_LIST", 8192)
    x, q = (
        random.standard_normal((300, 8))[random.integers(300, size=12_000)],
        random.standard_normal((20, 8)),
    )
    assert_exact(filled(x, device=webgpu).search(q, 10), q, x, 10, "euclidean")
    assert routes == [(Route.GUESS, 20)]


def test_several_batches_and_many_submissions_give_the_same_answer(webgpu, monkeypatch, random):
    monkeypatch.setattr(routing, "MOST_SCREENED_BATCH", 16)
    slow = tuning.Hardware.of(webgpu._queue.context)._replace(submission_work=400_000)
    monkeypatch.setattr(tuning.Hardware, "of", lambda _: slow)
    x, q = random.standard_normal((4000, 8)), random.standard_normal((37, 8))
    index = filled(x, device=webgpu)
    for queries in (q, q[:1]):
        assert_exact(index.search(queries, 3), queries, x, 3, "euclidean")
        assert len(next(iter(index._table.rows._searches.newest().plans.values())).steps.lists) > 3


@pytest.mark.parametrize("count", [1, 143, 144, 1000, 12_345, 400_001])
@pytest.mark.parametrize("growth", [1, 3, 7, 61])
def test_rounds_visit_each_row_once(count, growth):
    visited = []
    for each in rounds(count, 48, growth):
        nth = np.arange(each.size(count))
        visited.append((nth + nth // each.run + 1 if each.run else nth) * each.stride)
    assert len(visited[0]) >= min(count, 48)
    np.testing.assert_array_equal(np.sort(np.concatenate(visited)), np.arange(count))


@pytest.mark.parametrize("ties", [False, True])
def test_queries_whose_guess_fails_are_screened_again(webgpu, routes, random, monkeypatch, ties):
    monkeypatch.setattr(routing, "most_hits", lambda k, share: max(int(k * share), 1))  # Wrong half the time
    x, q = random.standard_normal((12_000, 8)), random.standard_normal((20, 8))
    x, q = (np.round(x), np.round(q)) if ties else (x, q)
    index = filled(x, "sqeuclidean", webgpu)
    found = index.search(q, 60)
    assert [route for route, _ in routes] == [Route.GUESS, Route.SCREEN]
    assert (found.ids == [index.search(query, 60).ids for query in q]).all()
    radius = np.median(found.scores[:, 25])
    for query, hits in zip(q, index.search_radius(q, radius), strict=True):
        assert hits.ids.tolist() == index.search_radius(query, radius)[0].ids.tolist()


@pytest.mark.parametrize(("k", "share"), [(10, 1 / 49), (10, 1 / 2401), (100, 1 / 7), (1000, 1 / 343)])
def test_a_guess_seldom_fails_and_is_not_timid(k, share):
    def chance(least):
        return sum(math.comb(k, n) * share**n * (1 - share) ** (k - n) for n in range(least, min(k, 99) + 1))

    assert chance(most_hits(k, share)) < 3e-6 < chance(most_hits(k, share) - 2)


def test_hits_that_threads_sort_are_in_order(dev, random, monkeypatch):
    monkeypatch.setattr(search, "SORTED_SHARE", 100)
    x, q = random.standard_normal((200, 5), "f4"), random.standard_normal((23, 5), "f4")
    for k in (30, 150):
        assert_exact(filled(x, device=dev).search(q, k), q, x, k, "euclidean")
