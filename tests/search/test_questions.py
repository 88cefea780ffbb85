"""Filters, radius search, the kNN graph and progress."""

import numpy as np
import pytest
from helpers import filled, tuned
from oracle import METRICS, assert_exact_among, assert_same, assert_within

import wgpu_native_ffi as wn


def test_allowing_only_the_farthest_row_finds_it_alone(engine):
    index = filled(np.arange(50)[:, None], device=engine)
    for allow in ([49], {49}, [49, 49], np.arange(50) == 49):
        scores, ids = index.search([0], 5, allow=allow)
        assert (scores.tolist(), ids.tolist()) == ([49], [49])
    assert index.search([[0], [1]], 5, allow=[]).ids.shape == (2, 0)


@pytest.mark.parametrize("count", [1, 9])
def test_filters_of_any_pattern_give_k_hits(engine, random, count):
    x, q = random.standard_normal((6000, 8)), random.standard_normal((count, 8))
    index, rows = filled(x, device=engine), np.arange(6000)
    for flags in (rows % 2 == 0, rows % 77 != 0, rows >= 5980, rows % 500 == 1, x @ q[0] < -1):
        allowed = {i: x[i] for i in np.flatnonzero(flags)}
        assert_exact_among(index.search(q, 10, allow=flags), q, allowed, 10, "euclidean")


def test_a_mask_of_the_wrong_length_is_refused():
    index = filled(np.eye(9), device="cpu")
    index.add(np.ones(9))
    with pytest.raises(wn.DimensionMismatchError, match="each of 10 ids"):
        index.search(np.ones(9), 1, allow=np.ones(9, bool))


def test_a_mask_that_is_changed_in_place_is_read_anew(engine):
    index, flags = filled(np.eye(3), device=engine), np.array([True, False, False])
    assert index.search([0, 0, 0], 1, allow=flags).ids == [0]
    flags[:] = False, True, False
    assert index.search([0, 0, 0], 1, allow=flags).ids == [1]


def test_indexes_that_take_turns_with_scratch_memory_keep_their_own_removals(dev):
    indexes = [filled(np.arange(40)[:, None], device=dev) for _ in range(2)]
    for i, index in enumerate(indexes):
        index.remove(i)
    for _ in range(3):
        assert [index.search([0], 1).ids.item() for index in indexes for _ in range(2)] == [1, 1, 0, 0]


@pytest.mark.parametrize("metric", METRICS)
def test_a_radius_is_inclusive_and_in_the_metrics_own_unit(engine, metric, random):
    x, q = random.standard_normal((3000, 5)).astype(np.float32), random.standard_normal((6, 5))
    index = filled(x, metric, engine)
    for hits in (1, 32, 700):
        best = index.search(q[0], hits)
        found = index.search_radius(q, best.scores[-1])
        assert_same(found[0], best)
        assert_within(found, q, dict(enumerate(x)), best.scores[-1], metric)
    just_short = np.nextafter(best.scores[-1], best.scores[0])
    assert len(index.search_radius(q[0], just_short)[0].ids) == 699


@pytest.mark.parametrize("metric", METRICS)
def test_a_radius_may_take_in_every_row_or_none(engine, metric, random):
    x, q = random.standard_normal((900, 3)), random.standard_normal((4, 3))
    index = filled(x, metric, engine)
    everything, nothing = (np.inf, 0) if "euclid" in metric else (-np.inf, np.inf)
    assert [len(each.ids) for each in index.search_radius(q, everything)] == [900] * 4
    assert [len(each.ids) for each in index.search_radius(q, nothing)] == [0] * 4
    assert [sorted(each.ids) for each in index.search_radius(q, everything, allow=[5, 7])] == [[5, 7]] * 4


def test_a_radius_of_zero_finds_thousands_of_duplicates(engine):
    x = np.where(np.arange(6000)[:, None] % 2, 0.1, np.arange(6000)[:, None])
    found = filled(x, device=tuned(engine, min_capacity=0, max_k=1000)).search_radius(
        [[0.1], [2], [0.1], [-1]], 0
    )
    assert [each.ids.tolist() for each in found] == [odd := list(range(1, 6000, 2)), [2], odd, []]


@pytest.mark.parametrize("radius", [-1, np.nan, "1", None, [1], True])
def test_a_bad_radius_is_refused(radius):
    with pytest.raises(wn.InputError, match="radius must be a number"):
        filled(np.eye(2), device="cpu").search_radius([0, 0], radius)


@pytest.mark.parametrize("metric", ["euclidean", "dot"])
def test_the_graph_leaves_each_row_out_by_identity(engine, metric, random):
    x = random.standard_normal((60, 4)) * random.uniform(0.1, 3, (60, 1))
    x[10:20] = x[10]  # Most of these are not among their own best four.
    index = wn.FlatIndex(4, metric=metric, device=engine)
    vectors = dict(zip(index.add(x, [f"row {i}" for i in range(60)]), x, strict=True))
    index.remove("row 3")
    del vectors["row 3"]
    scores, ids = index.knn_graph(3)
    for i, own in enumerate(vectors):
        others = {each: vector for each, vector in vectors.items() if each != own}
        assert_exact_among(wn.Neighbors(scores[[i]], ids[[i]]), [vectors[own]], others, 3, metric)
    assert index.knn_graph(100).ids.shape == (59, 58) and index.knn_graph(0).ids.shape == (59, 0)


def test_an_empty_index_answers_every_question(engine):
    index = wn.FlatIndex(2, device=engine)
    assert index.knn_graph(3).ids.shape == (0, 0) and index.get([]).shape == (0, 2)
    assert [each.ids.shape for each in index.search_radius(np.eye(2), 1)] == [(0,), (0,)]
    index.add([1, 1], "only")
    assert index.knn_graph(3).ids.shape == (1, 0)


def test_long_calls_report_progress_up_to_the_total(random, tmp_path):
    x, index = (
        random.standard_normal((4500, 1900), np.float32),
        wn.FlatIndex(1900, device=tuned("cpu", max_progress_step=2000)),
    )
    for call in (
        lambda **options: index.add(x, **options),
        lambda **options: index.upsert(x, range(4500), **options),
        lambda **options: index.search(x, 1, allow=[1], **options),
        lambda **options: index.search_radius(x, 1, allow=[1], **options),
        lambda **options: index.knn_graph(0, **options),
        lambda **options: index.save(tmp_path / "index", **options),
        lambda **options: wn.load_index(tmp_path / "index", device="cpu", **options),
        lambda **options: wn.knn(x[0], x, 1, device="cpu", **options),
    ):
        reports = []
        call(progress=lambda *report, reports=reports: reports.append(report))
        assert len(reports) > 1 and reports == sorted(set(reports)) and reports[-1] == (4500, 4500)
        with pytest.raises(wn.InputError, match=r"progress must be|already"):
            call(progress=True)


def test_a_callback_that_raises_cancels_the_call(engine):
    index = filled(np.eye(2), device=engine)
    with pytest.raises(ZeroDivisionError):
        index.upsert(np.ones((2, 2)), [1, 2], progress=lambda done, total: 1 / 0)
    assert (index.get(index.ids) == np.eye(2)).all()


def test_a_callback_may_read_beside_a_reader_and_never_change_the_index():
    index, seen = filled(np.eye(2), device="cpu"), []
    index.search([0, 1], 1, progress=lambda *_: seen.append(index.get(1).tolist()))
    assert seen == [[0, 1]]
    for misuse in (lambda *_: index.remove(0), lambda *_: index.close()):
        with pytest.raises(wn.StateError, match="callback"):
            index.search([0, 1], 1, progress=misuse)
        with pytest.raises(wn.StateError, match="callback"):
            index.add([0, 1], progress=misuse)
    assert index.ids.tolist() == [0, 1]
