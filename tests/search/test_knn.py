"""wn.knn"""

import threading
import tracemalloc

import numpy as np
import pytest
from helpers import AUTOMATIC_INT8, filled, tuned
from oracle import METRICS, assert_exact, assert_same
from screening import decaying, screens

import wgpu_native_ffi as wn
from wgpu_native_ffi.search.webgpu.store import DeviceVectors

SMALL_BLOCKS = {"max_streamed_bytes": 8000, "block_values": 8000}


@pytest.mark.parametrize("metric", METRICS)
def test_it_gives_the_bits_of_an_index_ties_included(engine, metric, random):
    x, q = random.integers(-2, 3, (1500, 5)).astype(np.float16), random.standard_normal((4, 5))
    index = filled(x, metric, engine)
    for vectors, queries, k in [(x, q, 7), (np.asfortranarray(x, ">f8"), q[0], 2000)]:
        assert_same(
            wn.knn(queries, vectors, k, metric=metric, device=tuned(engine, **SMALL_BLOCKS)),
            index.search(queries, k),
        )


def test_a_file_ten_times_the_budget_is_searched_in_level_memory(random, tmp_path):
    budget, q, peaks = 2**21, random.standard_normal((3, 64)), []
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (10 * budget // 256, 64))
    x[:] = random.standard_normal(x.shape, np.float32)
    with wn.Device(vram_budget=budget) as device:
        wn.knn(q, x[:30_000], 10, device=device)
        for part in (x[:30_000], x):
            tracemalloc.start()
            found = wn.knn(q, part, 10, device=device)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        assert_exact(found, q, x, 10, "euclidean")
        assert device.memory.peak <= budget and device.memory.in_use == 0
    assert peaks[1] < peaks[0] + 100_000 < budget


def test_the_next_block_is_uploaded_while_one_is_searched(dev, monkeypatch):
    append, appended, engine = DeviceVectors.append, threading.Semaphore(0), tuned(dev, **SMALL_BLOCKS)
    monkeypatch.setattr(DeviceVectors, "append", lambda *a: (append(*a), appended.release()))
    awaited = [2, 1, 1, 0]

    def wait_for_the_next_block(*_):
        assert all(appended.acquire(timeout=20) for _ in range(awaited.pop(0)))

    engine.observer.on_pass = wait_for_the_next_block
    assert wn.knn([2000], np.arange(1600)[:, None], 1, device=engine).ids == [1599] and not awaited


def test_a_bad_row_in_a_late_block_is_named_and_nothing_stays_behind():
    x, threads = np.ones((3000, 4)), threading.active_count()
    x[2777, 1] = np.nan
    with wn.Device() as device:
        for choice in (device, "cpu"):
            with pytest.raises(wn.InputError, match="row 2777 holds nan"):
                wn.knn(x[0], x, 1, device=tuned(choice, **SMALL_BLOCKS))
        assert device.memory.in_use == 0 and threading.active_count() == threads


def test_empty_and_mismatched_input(engine):
    assert wn.knn(np.eye(2), np.empty((0, 2)), 3, device=engine).ids.shape == (2, 0)
    assert wn.knn(np.eye(2), np.eye(2), 0, device=engine).ids.shape == (2, 0)
    assert wn.knn(np.empty((0, 2)), np.eye(2), 3, device=engine).ids.shape == (0, 2)
    for vectors in (np.eye(3), np.ones(2), np.empty((2, 0))):
        with pytest.raises(wn.DimensionMismatchError):
            wn.knn([1, 2], vectors, 1, device=engine)


def test_a_long_search_takes_blocks_large_enough_for_a_prefix(dev, random):
    x = decaying(5000, 128, random, power=2).astype(np.float32)
    sizes = dict(AUTOMATIC_INT8, min_prefix_values=x.size, max_streamed_bytes=x.nbytes // 2, candidate_cost=1)
    results = []
    for query_count in (10, 20):
        engine = tuned(dev, min_long_search_products=20 * x.size, **sizes)
        results.append(wn.knn(x[:query_count], x, 3, device=engine, int8_screen=True))
        assert ("prefix" in screens(engine)) == (query_count == 20)
    np.testing.assert_array_equal(results[0], [part[:10] for part in results[1]])
