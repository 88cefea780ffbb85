"""Threads' searches share batches, and none can tell."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from helpers import Internals, filled, run_script, tuned
from oracle import assert_same

import wgpu_native_ffi as wn
from wgpu_native_ffi.search import batching

KINDS = ["flat", "ivf", "quantized", "binary"]


def made(kind, device, random):
    """An index, and 40 queries."""
    if kind == "binary":
        index, x = wn.BinaryIndex(64, device=device), random.integers(256, size=(640, 8), dtype=np.uint8)
    else:
        x = random.standard_normal((640, 16), np.float32)
        lists = {} if kind == "flat" else {"n_list": 30, "nprobe": 1}  # Lists of about 20 rows
        kinds = {"flat": wn.FlatIndex, "ivf": wn.IvfIndex, "quantized": wn.QuantizedIndex}
        index = kinds[kind](16, metric="cosine", device=device, **lists)
    getattr(index, "build", index.add)(x[40:])
    return index, x[:40]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    """No caller gives up waiting, and none is saved by polling from a lost wake-up."""
    monkeypatch.setattr(batching, "POLL_SECONDS", 600)


def together(index, engine, calls, on_pass=lambda: None):
    """Each call's future. They arrive in order while another search runs, so the first leads the rest."""
    running, arrived = threading.Event(), threading.Event()

    def trace(*each):
        if running.is_set():
            engine.passes.append(each)
            on_pass()
        running.set()
        assert arrived.wait(60)

    engine.passes.clear()
    engine.observer.on_pass = trace
    with ThreadPoolExecutor(1 + len(calls)) as pool:
        pool.submit(index.search, index.get(0), 1)
        assert running.wait(60)
        futures = []
        for call in calls:
            futures.append(pool.submit(call))
            until(lambda: len(Internals(index).waiting_calls) == len(futures))
        arrived.set()
    return futures


def test_callers_with_filters_of_their_own_share_one_pass(dev, random):
    index, q = made("flat", engine := tuned(dev), random)
    index.set_attributes(index.ids, {"tenant": [*range(3), *np.arange(597) % 30 + 3]})
    wheres = [
        {"tenant": 0},
        {"tenant": 5},
        [{"tenant": 1}, {"tenant": 6}],
        [{"tenant": 2}] * 2,
        {"tenant": -1},
    ]
    calls = [partial(index.search, q[i : i + 2], 3 + i, where=each) for i, each in enumerate(wheres)]
    alone = [call() for call in calls]
    for future, expected in zip(together(index, engine, calls), alone, strict=True):
        assert_same(future.result(), expected)
    assert [count for _, count in engine.passes] == [8] and [each.ids.shape[1] for each in alone] == [
        1,
        4,
        5,
        1,
        0,
    ]
    bad, good = together(index, engine, [partial(index.search, q[0], 1, where={"tenant": "x"}), calls[1]])
    assert isinstance(bad.exception(), wn.InputError)
    assert_same(good.result(), alone[1])


@pytest.mark.parametrize("kind", KINDS)
def test_waiting_searches_share_one_pass_and_get_their_own_bits(dev, random, kind):
    index, q = made(kind, engine := tuned(dev), random)
    shapes = [q[0], q[1:4], q[4:5], q[5], q[6:30], q[:0]]
    calls = [partial(index.search, queries, 2) for queries in shapes]
    alone = [call() for call in calls]
    for future, expected in zip(together(index, engine, calls), alone, strict=True):
        assert_same(found := future.result(), expected)
        assert all(each.flags.c_contiguous and each.flags.owndata for each in found)
    assert engine.passes[0][1] == 30 and all(count < 6 for _, count in engine.passes[1:])


def test_exact_searches_share_a_pass_whatever_their_k(dev, random):
    index, q = made("flat", engine := tuned(dev), random)
    calls = [partial(index.search, q[i].tolist(), k) for i, k in enumerate([3, 100, np.int64(1), 17])]
    alone = [call() for call in calls]
    for future, expected in zip(together(index, engine, calls), alone, strict=True):
        assert_same(future.result(), expected)
    assert [count for _, count in engine.passes] == [4]


@pytest.mark.parametrize("kind", KINDS)
def test_different_options_stay_right(dev, random, kind):
    index, q = made(kind, engine := tuned(dev), random)
    even, few = np.arange(600) % 2 == 0, [5, 7, 300]
    options = [{"k": 2}, {"k": 40}, {"k": 2, "similarity": True}]  # One list has too few rows for 40.
    options += [{"k": 5, "allow": allow} for allow in (even, ~even, few, set(few), range(9), range(1, 10))]
    options += [{"k": 2, "nprobe": nprobe} for nprobe in (4, 30) if kind in ("ivf", "quantized")]
    options += [{"k": 2, "rescore": rescore} for rescore in (0, 1) if kind == "quantized"]
    calls = [partial(index.search, query, **each) for query, each in zip(q, options * 2, strict=False)]
    calls.append(partial(index.search, q[0].astype(np.float64 if kind != "binary" else np.int64), 2))
    alone = [call() for call in calls]
    for future, expected in zip(together(index, engine, calls), alone, strict=True):
        assert_same(future.result(), expected)


@pytest.mark.parametrize("place", [0, 3])
def test_a_bad_call_gets_its_own_error_and_harms_no_other(dev, random, place):
    index, q = made("flat", engine := tuned(dev), random)
    good = [partial(index.search, query, 3) for query in q[:8]]
    bad = {
        "row 1 holds nan": partial(index.search, np.stack([q[0], q[0] * np.nan]), 3),
        r"not \(15,\)": partial(index.search, q[0, :15], 3),
        "9999": partial(index.search, q[0], 3, allow=[1, 9999]),
    }
    alone = [call() for call in good]
    futures = together(index, engine, [*good[:place], *bad.values(), *good[place:]])
    for message in bad:
        with pytest.raises((wn.InputError, KeyError), match=message):
            futures.pop(place).result()
    for future, expected in zip(futures, alone, strict=True):
        assert_same(future.result(), expected)
    assert len(engine.passes) < len(good)


def test_a_callers_own_objects_are_read_in_its_own_thread(dev, random):
    index, q = made("flat", engine := tuned(dev), random)
    threads = set()

    class Id(int):
        def __int__(self):
            threads.add(threading.get_ident())
            return 5

    def ask():
        return threading.get_ident(), index.search(q[1], 1, allow=[Id(5)]).ids.tolist()

    thread, ids = together(index, engine, [partial(index.search, q[0], 1), ask])[1].result()
    assert (threads, ids) == ({thread}, [5])


@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError, wn.GpuTimeoutError])
def test_what_interrupts_the_leader_reaches_it_alone(dev, random, error):
    index, q = made("flat", engine := tuned(dev), random)
    calls, errors = [partial(index.search, query, 3) for query in q[:5]], [error()]
    alone = [call() for call in calls]

    def fail_once():
        if errors:
            raise errors.pop()

    leader, *others = together(index, engine, calls, fail_once)
    assert type(leader.exception()) is error
    for future, expected in zip(others, alone[1:], strict=True):
        assert_same(future.result(), expected)


def test_a_caller_that_has_waited_too_long_searches_alone(dev, random, monkeypatch):
    monkeypatch.setattr(batching, "POLL_SECONDS", 0.001)
    index, q = made("flat", engine := tuned(dev), random)
    expected, running, done = index.search(q[0], 3), threading.Event(), threading.Event()

    def stall_once(*_):
        if not running.is_set():
            running.set()
            assert done.wait(60)

    engine.observer.on_pass = stall_once
    with ThreadPoolExecutor(1) as pool:
        stalled = pool.submit(index.search, q[0], 3)
        assert running.wait(60)
        assert_same(index.search(q[0], 3), expected)
        done.set()
        assert_same(stalled.result(), expected)


def test_writers_get_their_turn_and_each_search_sees_the_changes_before_it(dev, random):
    x, added, stop = random.standard_normal((330, 8), np.float32), [299], threading.Event()
    index, threads = filled(x[:300], device=dev), threading.active_count()

    def ask():
        while not stop.is_set():
            last = added[-1]
            assert index.search(x[last], 1).ids == [last]

    with ThreadPoolExecutor(8) as pool:
        readers = [pool.submit(ask) for _ in range(8)]
        try:
            for row in x[300:]:
                added += index.add(row).tolist()
                time.sleep(0.002)
        finally:
            stop.set()
        for reader in readers:
            reader.result()
    assert added[-1] == 329 and threading.active_count() == threads


@pytest.mark.linux
def test_interrupts_at_any_moment_leave_other_threads_their_answers():
    script = """
        import signal, threading
        from concurrent.futures import ThreadPoolExecutor
        from helpers import filled
        random = np.random.default_rng(0)
        x, stop, armed = random.standard_normal((50, 8), np.float32), threading.Event(), False
        index = filled(x, device="webgpu")
        index.warm_up()

        def ask(row):
            while not stop.is_set():
                assert index.search(x[row], 1).ids == [row]

        def interrupt(*_):
            if armed:
                raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, interrupt)
        with ThreadPoolExecutor(3) as pool:
            others = [pool.submit(ask, row) for row in (1, 2, 3)]
            try:
                for delay in random.uniform(1e-5, 4e-3, 300):
                    try:
                        armed = True
                        signal.setitimer(signal.ITIMER_REAL, delay)
                        ask(0)
                    except KeyboardInterrupt:
                        armed = False
            finally:
                stop.set()
            print([each.result() for each in others], index.search(x[9], 1).ids)
    """
    assert run_script(script) == "[None, None, None] [9]"
