"""Progress callbacks that use other indexes, and forks amid a change."""

import sys
import threading
import time

import numpy as np
import pytest
from helpers import filled, is_waiting_for_readers, run_script

import wgpu_native_ffi as wn
from wgpu_native_ffi._util.locks import SharedLock

CALLS = {
    "search": lambda index, **options: index.search([0, 1], 1, **options),
    "add": lambda index, **options: index.add([1, 1], **options),
    "close": lambda index: index.close(),
}


class Call(threading.Thread):
    """A daemon, so that a deadlock fails the test and no more."""

    def __init__(self, work, *arguments, **options):
        super().__init__(daemon=True)
        self.work, self.error = lambda: work(*arguments, **options), None
        self.start()

    def run(self):
        try:
            self.work()
        except Exception as error:
            self.error = error

    def outcome(self):
        self.join(30)
        assert not self.is_alive(), "deadlock"
        if isinstance(self.error, wn.StateError) and "would deadlock" in str(self.error):
            return "refused"
        return self.error or "done"

    def wait_until_blocked_by_a_reader(self):
        while not is_waiting_for_readers(self):
            time.sleep(0.001)


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize(
    ("outer", "inner"), [("search", "add"), ("add", "search"), ("add", "add"), ("search", "close")]
)
def test_a_cycle_of_callbacks_is_an_error(engine, outer, inner, size):
    indexes, all_inside = [filled(np.eye(2), device=engine) for _ in range(size)], threading.Barrier(size)

    def work(i):
        CALLS[outer](indexes[i], progress=lambda *_: (all_inside.wait(), CALLS[inner](indexes[i - 1])))

    outcomes = [call.outcome() for call in [Call(work, i) for i in range(size)]]
    assert "refused" in outcomes and set(outcomes) <= {"refused", "done"}
    if inner != "close":
        added = outcomes.count("done") * (outer, inner).count("add")
        assert sum(len(index.search([0, 0], 9).ids) for index in indexes) == 2 * size + added


def test_a_cycle_through_waiting_writers_is_an_error_for_a_callback(engine):
    indexes, inside, go = [filled(np.eye(2), device=engine) for _ in "ab"], *map(threading.Barrier, (3, 3))

    def search(i):
        indexes[i].search([0, 1], 1, progress=lambda *_: (inside.wait(), go.wait(), indexes[i - 1].get(0)))

    readers = [Call(search, i) for i in range(2)]
    inside.wait()
    writers = [Call(index.add, [1, 1]) for index in indexes]
    for writer in writers:
        writer.wait_until_blocked_by_a_reader()
    go.wait()
    assert {call.outcome() for call in readers} in ({"refused"}, {"refused", "done"})
    assert [call.outcome() for call in writers] == ["done", "done"]


@pytest.mark.parametrize(("outer", "inner"), [("search", "add"), ("add", "search"), ("add", "add")])
def test_callbacks_may_use_other_indexes_in_one_order(engine, outer, inner):
    indexes = [filled(np.eye(2), device=engine) for _ in range(3)]

    def work(first, second):
        for _ in range(20):
            CALLS[outer](indexes[first], progress=lambda *_: CALLS[inner](indexes[second]))

    calls = [Call(work, *pair) for pair in [(0, 1), (1, 2), (0, 2), (0, 1)]]
    assert [call.outcome() for call in calls] == ["done"] * 4


def test_callbacks_may_search_each_others_index(engine):
    indexes, both_inside = [filled(np.eye(2), device=engine) for _ in "ab"], threading.Barrier(2)

    def work(i):
        indexes[i].search([0, 1], 1, progress=lambda *_: (both_inside.wait(), indexes[i - 1].get(0)))

    assert [call.outcome() for call in [Call(work, i) for i in range(2)]] == ["done", "done"]


def test_a_thread_that_has_moved_on_is_not_taken_for_part_of_a_cycle():
    locks, interval = [SharedLock() for _ in range(3)], sys.getswitchinterval()

    def work(seed):
        for first, second, writes in np.random.default_rng(seed).integers(0, (3, 3, 4), (3000, 3)).tolist():
            outer = locks[first].write if writes & 1 else locks[first].read
            inner = locks[second].write if writes & 2 else locks[second].read
            outer(int, inner, int, int) if first < second else outer(int, int)

    sys.setswitchinterval(1e-6)
    try:
        assert [call.outcome() for call in [Call(work, seed) for seed in range(5)]] == ["done"] * 5
    finally:
        sys.setswitchinterval(interval)


FORK_AMID = """
    import os, threading, time, warnings
    from concurrent.futures import ThreadPoolExecutor
    from helpers import filled
    warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, about fork with threads
    index, inside, go = filled(np.eye(2), device="cpu"), threading.Event(), threading.Event()
    def pause(*_):
        inside.set()
        go.wait()
    def in_child(check):
        if os.fork() == 0:
            check()
            ThreadPoolExecutor().submit(check).result()  # A new thread gets the id of one of the parent's.
            index.close()
            with pytest.raises(wn.StateError, match="closed"):
                index.get(0)
            os._exit(0)
        status = os.wait()[1]
        go.set()
        assert status == 0
"""


@pytest.mark.linux
def test_a_child_forked_amid_another_threads_change_is_told_so():
    script = """
    (thread := threading.Thread(target=index.add, args=([1, 1],), kwargs={"progress": pause})).start()
    inside.wait()
    def check():
        for call in (lambda: index.search([0, 1], 1), lambda: index.add([1, 1]), lambda: index.ids):
            with pytest.raises(wn.StateError, match="forked while another thread was changing"):
                call()
    in_child(check)
    thread.join()
    print(index.ids)
    """
    assert run_script(FORK_AMID + script) == "[0 1 2]"


@pytest.mark.linux
def test_a_child_forked_amid_a_search_and_a_waiting_change_can_use_the_index():
    script = """
    from helpers import is_waiting_for_readers
    threading.Thread(target=index.search, args=([0, 1], 1), kwargs={"progress": pause}).start()
    inside.wait()
    (thread := threading.Thread(target=index.add, args=([1, 1],))).start()
    while not is_waiting_for_readers(thread):
        time.sleep(0.001)
    def check():
        index.upsert([5, 5], 7)
        assert index.search([5, 4], 9).ids.tolist() == [7, 0, 1]
    in_child(check)
    """
    run_script(FORK_AMID + script)
