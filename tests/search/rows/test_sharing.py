"""Threads, fork and leaks."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from helpers import filled, native_counts, run_script
from oracle import assert_exact, assert_same

import wgpu_native_ffi as wn


def test_threads_get_the_serial_answers(engine, random):
    shared = filled(random.standard_normal((400, 8)), device=engine)
    other = filled(random.standard_normal((400, 8)), device=engine)  # It competes for the same scratch.
    jobs = [(index, random.standard_normal((1 + i % 3, 8))) for i in range(200) for index in (shared, other)]
    serial = [index.search(queries, 5) for index, queries in jobs]
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(lambda job: job[0].search(job[1], 5), jobs))
    for one, another in zip(serial, threaded, strict=True):
        assert_same(one, another)


def test_threads_may_add_while_others_search(engine, random):
    x = random.standard_normal((401, 8))
    index = filled(x[:1], device=engine)

    def add_and_find(rows):
        ids = index.add(rows)
        np.testing.assert_array_equal(index.search(rows, 1).ids[:, 0], ids)
        return ids

    with ThreadPoolExecutor(4) as pool:
        ids = np.concatenate([[0], *pool.map(add_and_find, np.split(x[1:], 50))])
    assert_exact(index.search(x[:5], 9), x[:5], x[np.argsort(ids)], 9, "euclidean")


@pytest.mark.linux
def test_a_forked_child_is_told_to_use_spawn_and_can_exit():
    script = """
        import os, sys, warnings
        from helpers import filled
        warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, about fork with threads
        index, on_cpu = filled(np.eye(3), device="webgpu"), filled(np.eye(3), device="cpu")
        index.search([0, 1, 0], 1)
        if os.fork() == 0:
            for call in (lambda: index.search([0, 1, 0], 1), wn.Device, lambda: wn.FlatIndex(3)):
                with pytest.raises(wn.StateError, match="spawn"):
                    call()
            assert on_cpu.search([0, 1, 0], 1).ids == [1] and not wn.is_available()
            index.close()
            sys.exit(5)
        print(os.waitstatus_to_exitcode(os.wait()[1]), index.search([0, 1, 0], 1).ids)
    """
    assert run_script(script, timeout=60) == "5 [1]"


def test_dropped_indexes_leave_nothing_behind(dev, random):
    x = random.standard_normal((50, 8))

    def churn(times):
        for _ in range(times):
            filled(x, device=dev).search(x[:2], 3)
        return native_counts(dev), dev.memory.in_use, dev.memory.pooled

    assert churn(5) == churn(200)


def test_a_long_search_holds_up_no_other_search_but_an_addition_waits(engine):
    index, started, finish = filled(np.eye(3), device=engine), threading.Event(), threading.Event()

    def slowly(done, total):
        started.set()
        assert finish.wait(60)

    with ThreadPoolExecutor(2) as pool:
        long = pool.submit(index.search, [0, 5, 1], 2, progress=slowly)
        assert started.wait(60)
        assert index.search([0, 0, 1], 1).ids == [2]
        addition = pool.submit(index.add, [0, 5, 1])
        assert not wait([addition], 0.1).done
        finish.set()
        assert (long.result().ids.tolist(), addition.result().tolist()) == ([1, 2], [3])


def test_threads_take_turns_with_a_tight_budget(random):
    x = random.standard_normal((3000, 8))
    with wn.Device(vram_budget=3000 * 36 + 150_000) as device:
        index = filled(x, device=device)

        def work(_):
            return index.search(x[:10], 50), wn.matmul(x[:150], x[:150].T, device=device)

        alone = work(0)
        with ThreadPoolExecutor(8) as pool:
            for found, product in pool.map(work, range(16)):
                assert_same(found, alone[0])
                np.testing.assert_array_equal(product, alone[1])
