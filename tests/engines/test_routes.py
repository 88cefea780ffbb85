"""Which kernels a search runs. Right answers alone would not show that a fast route is taken."""

import numpy as np
import pytest
from helpers import filled
from oracle import assert_exact

from wgpu_native_ffi.engines.webgpu import layout, tuning
from wgpu_native_ffi.engines.webgpu.rounds import rounds
from wgpu_native_ffi.engines.webgpu.search import Search


@pytest.fixture
def scanned(monkeypatch):
    """How many queries were scored against every row."""
    counts = []
    run = Search.run

    def spy(self, queries, *rest):
        counts.append(0 if self.layout.tile else len(queries))
        return run(self, queries, *rest)

    monkeypatch.setattr(Search, "run", spy)
    monkeypatch.setattr(layout, "ROOMY_LIST", 0)
    return counts


def test_one_query_is_three_dispatches_that_are_built_once_for_each_direction(webgpu, dispatched, random):
    x = random.standard_normal((5000, 8))
    index = filled(x, device=webgpu)
    for query in x[:5]:
        assert_exact(index.search([query], 10), [query], x, 10, "euclidean")
    assert dispatched == ["lengths", *["score", "sift", "select"] * 2]


@pytest.mark.parametrize("count", [5, 16, 32, 64, 250])
@pytest.mark.parametrize("kind", ["gaussian", "far", "worst first", "zero rows"])
def test_ordinary_batches_never_need_a_full_scan(webgpu, scanned, random, count, kind):
    x, q = random.standard_normal((12_000, 8)), random.standard_normal((count, 8))
    metric = "cosine" if kind == "zero rows" else "euclidean"
    if kind == "far":
        x, q = x + 5000, q + 5000
    elif kind == "worst first":
        x, q = x[np.argsort(-np.linalg.norm(x, axis=1))], q / 100
    elif kind == "zero rows":
        x[::2] = 0
    assert_exact(filled(x, metric, webgpu).search(q, 4), q, x, 4, metric)
    assert scanned == [0]


def test_only_the_queries_whose_lists_overflow_are_scanned(webgpu, scanned, random):
    x, q = random.standard_normal((12_000, 8)), random.standard_normal((20, 8))
    x[6000:] = q[[3, 17]] = 9
    found = filled(x, device=webgpu).search(q, 4)
    assert_exact(found, q, x, 4, "euclidean")
    assert found.ids[17].tolist() == [6000, 6001, 6002, 6003] and scanned == [0, 2]


def test_several_batches_and_many_submissions_give_the_same_answer(webgpu, monkeypatch, random):
    monkeypatch.setattr(layout, "MOST_SCREENED_BATCH", 16)
    slow = tuning.Hardware.of(webgpu.queue.context)._replace(submission_work=400_000)
    monkeypatch.setattr(tuning.Hardware, "of", lambda _: slow)
    x, q = random.standard_normal((4000, 8)), random.standard_normal((37, 8))
    index = filled(x, device=webgpu)
    for queries in (q, q[:1]):
        assert_exact(index.search(queries, 3), queries, x, 3, "euclidean")
        assert len(next(iter(index._table.rows._searches.newest().plans.values())).steps.sequences) > 3


@pytest.mark.parametrize("count", [1, 143, 144, 1000, 12_345, 400_001])
@pytest.mark.parametrize("growth", [1, 3, 7, 61])
def test_rounds_visit_each_row_once(count, growth):
    visited = []
    for each in rounds(count, 48, growth):
        nth = np.arange(each.size(count))
        visited.append((nth + nth // each.run + 1 if each.run else nth) * each.stride)
    assert len(visited[0]) >= min(count, 48)
    np.testing.assert_array_equal(np.sort(np.concatenate(visited)), np.arange(count))
