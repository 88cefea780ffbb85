"""Changing shapes and live updates reuse plans and shaders, and give the answers of a new index."""

import numpy as np
import pytest
from helpers import AUTOMATIC_INT8, Internals, tuned
from oracle import assert_exact, assert_same

import wgpu_native_ffi as wn
from wgpu_native_ffi.gpu.runtime.queue import Queue


def built(names):
    return {name for name in names if "Create" in name} - {"wgpuDeviceCreateCommandEncoder"}


def made(kind, x, metric, device, **options):
    if kind is wn.BinaryIndex:
        index = kind(8 * x.shape[1], device=device)
    else:
        lists = {} if kind is wn.FlatIndex else {"n_list": 12, "nprobe": 3, "kmeans_iters": 2}
        index = kind(x.shape[1], metric=metric, device=device, **lists, **options)
    getattr(index, "build", index.add)(x)
    return index


@pytest.mark.parametrize("kind", [wn.FlatIndex, wn.IvfIndex])
def test_after_warm_up_no_small_shape_needs_a_plan(dev, calls, random, kind):
    x, q = random.standard_normal((2500, 32), np.float32), random.standard_normal((64, 32), np.float32)
    index = made(kind, x, "cosine", tuned(dev, **AUTOMATIC_INT8))
    expected = index.search(q, 33)
    index.warm_up()
    calls.clear()
    for count, k in [(1, 1), (2, 32), (3, 16), (7, 17), (13, 5), (17, 9), (32, 31), (33, 2), (64, 20)]:
        assert_same(index.search(q[:count], k), wn.Neighbors(*(each[:count, :k] for each in expected)))
    assert not built(calls) - {"wgpuDeviceCreateBuffer"}  # A staging buffer may be new.


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
@pytest.mark.parametrize("kind", [wn.FlatIndex, wn.IvfIndex])
def test_small_changes_build_nothing_and_send_little(dev, calls, random, monkeypatch, kind, metric, int8):
    x, written = random.standard_normal((40_100, 4), np.float32) + 20 * (metric == "euclidean"), []
    index, write = made(kind, x[:40_000], metric, tuned(dev), int8_screen=int8), Queue.write_unannounced
    monkeypatch.setattr(
        Queue, "write_unannounced", lambda *a: (written.append(memoryview(a[3]).nbytes), write(*a))
    )
    for row in range(40_000, 40_012):
        if row == 40_006:
            assert built(calls) and max(written) >= 40_000 / 8  # The whole mask
            calls.clear()
            written.clear()
        index.add(x[row])
        index.remove(row - 40_000)
        found = index.search(x[row], 3)
        if kind is wn.FlatIndex:
            assert_exact(
                wn.Neighbors(found.scores[None], found.ids[None] - (row - 39_999)),
                x[row : row + 1],
                x[row - 39_999 : row + 1],
                3,
                metric,
            )
        elif metric != "dot":
            assert row in found.ids
    assert not built(calls) and max(written) < 2500


@pytest.mark.parametrize(
    ("kind", "metric", "options"),
    [
        (wn.FlatIndex, "cosine", {"int8_screen": True}),
        (wn.FlatIndex, "euclidean", {"dtype": "float16"}),
        (wn.IvfIndex, "dot", {"int8_screen": True}),
        (wn.IvfIndex, "cosine", {"dtype": "float16"}),
        (wn.IvfIndex, "euclidean", {}),
        (wn.QuantizedIndex, "euclidean", {"int8_screen": True}),
        (wn.BinaryIndex, None, {}),
    ],
)
def test_an_index_that_is_searched_between_changes_answers_as_a_copy_does(
    webgpu, random, kind, metric, options
):
    x = random.standard_normal((1500, 18), np.float32) + 30 * (metric == "euclidean")
    x = random.integers(256, size=x.shape, dtype=np.uint8) if kind is wn.BinaryIndex else x
    index, done = made(kind, x[:900], metric, tuned(webgpu), **options), 900
    for turn, count in enumerate([1, 1, 2, 30, 1, 21, 1, 70, 1, 3, 400, 1]):  # IVF's last chunk fills up.
        index.add(x[done : (done := done + count)])
        if turn > 3:
            index.remove([turn, done - count - 1])
        if turn % 4 == 3:
            index.upsert(x[-turn], 100 + turn)
        q, allow = x[done - 20 : done], index.ids[::2] if turn % 3 == 2 else None
        found = index.search(q[-1], 5, allow=allow), index.search(q, 5, allow=allow)
        with index.__copy__() as new:
            assert_same(found[1], expected := new.search(q, 5, allow=allow))
        assert_same(found[0], wn.Neighbors(expected.scores[-1], expected.ids[-1]))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
def test_rows_added_one_at_a_time_get_the_lists_that_they_get_together(dev, random, metric):
    x = random.standard_normal((2040, 8), np.float32) * random.uniform(0.2, 5, (2040, 1)) + 3
    singly, together = (made(wn.IvfIndex, x[:2000], metric, dev) for _ in range(2))
    ends = singly.centroids / (np.linalg.norm(singly.centroids, axis=1)[:, None] if metric == "cosine" else 1)
    x[2020:] = ends[random.integers(12, size=(20, 2))].mean(axis=1)  # Ties, but for rounding
    together.add(x[2000:])
    for row in x[2000:]:
        singly.add(row)
        singly.search(row, 1)
    assert singly.list_sizes.tolist() == together.list_sizes.tolist()
    assert_same(*(index.search(x[2000:], 4, nprobe=1) for index in (singly, together)))


@pytest.mark.parametrize("kind", [wn.IvfIndex, wn.QuantizedIndex])
def test_a_batch_visits_no_list_in_the_slots_that_are_still_to_be_filled(dev, kind):
    x = np.random.default_rng(0).standard_normal((16_064, 32), np.float32)
    index = kind(32, n_list=7, nprobe=2, kmeans_iters=1, device=dev)
    index.build(x[:16_000])
    index.search(x[0], 10)
    index.add(x[16_000])
    with index.__copy__() as new:
        assert_same(index.search(x[16_000:], 10), new.search(x[16_000:], 10))


@pytest.mark.parametrize(("first", "later"), [(0, 30), (30, 0)])
@pytest.mark.parametrize("int8", [False, True])
def test_plans_do_not_outlive_the_centre(dev, random, first, later, int8):
    """The last addition fills slots that the plans already cover, and moves the rows' median."""
    x = 0.1 * random.standard_normal((6000, 32), np.float32)
    x[:2000] += first
    x[2000:] += later
    index, q = wn.FlatIndex(32, device=tuned(dev), int8_screen=int8), x[1850:2150]
    index.add(x[:2000])
    index.search(q, 5)
    index.add(x[2000:2900])
    index.add(x[2900:3600])
    for queries in (q, q[:1]):
        index.search(queries, 5)
    searcher = Internals(index).searcher
    was_centred = searcher.norms.centre is not None
    index.add(x[3600 : 3600 + searcher.store.chunks[-1].spare_slots])
    for queries in (q, q[:1]):
        assert_exact(index.search(queries, 5), queries, x[: len(index)], 5, "euclidean")
    assert (searcher.norms.centre is not None) != was_centred


def test_slots_that_a_failed_addition_has_written_are_not_found(dev, random):
    x = random.standard_normal((1002, 8), np.float32)
    index = made(wn.FlatIndex, x[:1000], "euclidean", tuned(dev))
    for row in x[1000:]:
        index.search(x[:9], 1)
        index.add(row)
    with pytest.raises(ZeroDivisionError):
        index.add(x[:9] + 50, progress=lambda *_: 1 / 0)
    for q in (x[:1] + 50, x[:9] + 50):
        assert_exact(index.search(q, 3), q, x, 3, "euclidean")


@pytest.mark.parametrize(
    ("kind", "metric", "options", "most"),
    [
        (wn.FlatIndex, "euclidean", {"dtype": "float16"}, 32),
        (wn.IvfIndex, "dot", {}, 40),
        (wn.QuantizedIndex, "cosine", {}, 40),
        (wn.BinaryIndex, None, {}, 9),
    ],
)
def test_after_warm_up_nothing_is_compiled(dev, random, kind, metric, options, most):
    x = random.standard_normal((4000, 32), np.float32) + 30 * (metric == "euclidean")
    x = random.integers(256, size=x.shape, dtype=np.uint8) if kind is wn.BinaryIndex else x
    x[3500:] = x[0]  # Screens fail.
    index = made(kind, x[:60], metric, engine := tuned(dev, min_capacity=0, **AUTOMATIC_INT8), **options)
    engine.gpu.kernels.clear()
    index.warm_up()
    compiled = len(engine.gpu.kernels)
    for start, stop in [(60, 61), (61, 62), (62, 4000)]:
        index.add(x[start:stop], attributes={"n": np.arange(start, stop) % 20})
        index.search(x[0], 1)
    for count, k in [(1, 5), (1, 700), (5, 5), (12, 5), (20, 5), (60, 50), (130, 5)]:
        index.search(x[:count], k)
        index.search(x[:count], k, where=[{"n": i % 2} for i in range(count)])
    index.search_radius(x[1:9], np.median(index.search(x[1:9], 2).scores), allow=range(0, 4000, 2))
    index.remove(range(2000))
    index.search(x[:9], 5)
    assert len({name for name, _ in engine.passes}) >= 2
    assert len(engine.gpu.kernels) == compiled <= most


def test_warm_up_suits_empty_and_numpy_indexes_and_needs_lists(engine):
    index = wn.FlatIndex(3, device=engine)
    index.warm_up()
    index.add(np.eye(3))
    index.warm_up()
    assert index.search([0, 1, 0], 1).ids == [1]
    with pytest.raises(wn.StateError, match="no lists"):
        wn.IvfIndex(3, device=engine).warm_up()
    index.close()
    with pytest.raises(wn.StateError, match="closed"):
        index.warm_up()
