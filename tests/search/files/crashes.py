"""The scenarios of test_crashes.py, which fork and so need a process of their own: crashes.py NAME FOLDER"""

import copy
import ctypes
import itertools
import os
import random
import shutil
import signal
import sys
import time
import traceback
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
from histories import FREQUENT_SNAPSHOTS, KINDS, contents, new_index, next_change

import wgpu_native_ffi as wn
from wgpu_native_ffi.search.files import folder_writer

KILLS = 208


def disk(name):
    """A variable of disk_faults.c."""
    return ctypes.c_int.in_dll(ctypes.CDLL(None), name)


def in_child(work):
    pid = os.fork()
    if not pid:
        try:
            work()
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    return pid


def is_killed_at_write(number, work):
    def work_until_killed():
        disk("is_fatal").value = 1
        disk("writes_left").value = number
        work()

    return os.waitpid(in_child(work_until_killed), 0)[1] == signal.SIGKILL


def fails_at_write(number, work):
    """Call ``work`` with a disk that is full from that write on. Return whether it came, and the error."""
    disk("refusals").value = 0
    disk("writes_left").value = number
    try:
        work()
    except OSError as error:
        return True, error
    finally:
        disk("writes_left").value = -1
    return disk("refusals").value > 0, None


def stored(folder, read_only=True):
    with wn.open_index(folder, read_only=read_only, device="cpu") as index:
        return contents(index)


def change_forever(folder, model, first_step, pipe):
    index = wn.open_index(folder, device="cpu")
    for step in itertools.count(first_step):
        os.write(pipe, b".")  # The index is open, or the change before has returned.
        change, model = next_change(model, step)
        change(index)


def random_kills(root):
    draw = random.Random(0)
    kills_in_snapshots = 0
    step = 0
    for kind in KINDS:
        folder = root / kind
        with new_index(kind) as index:
            index.persist(folder)
        reader = wn.open_index(folder, read_only=True, device="cpu")
        model = {}
        for _ in range(KILLS // len(KINDS)):
            read_end, write_end = os.pipe()
            pid = in_child(partial(change_forever, folder, model, step, write_end))
            os.close(write_end)
            with open(read_end, "rb") as pipe:
                pipe.read(1)
                time.sleep(draw.uniform(0, 0.04))
                os.kill(pid, signal.SIGKILL)
                assert os.waitpid(pid, 0)[1] == signal.SIGKILL
                for _ in pipe.read():
                    model = next_change(model, step)[1]
                    step += 1
            kills_in_snapshots += len(list(folder.glob("*snapshot*"))) > 1

            found = stored(folder, read_only=draw.random() < 0.5)
            if found != list(model.items()):  # The change that had not returned may be there too.
                model = next_change(model, step)[1]
            step += 1
            reader.refresh()
            assert found == list(model.items()) == contents(reader)
        stored(folder, read_only=False)
        assert len(list(folder.glob("*snapshot*"))) == 1
    print(KILLS, kills_in_snapshots)


def cases(root, changes):
    """Yield a folder, its contents, a change, and its contents after that. An "add" starts a fold."""
    for number, (kind, name) in enumerate(changes):
        with new_index(kind) as index:
            index.persist(root / str(number))
            model = {}
            for step, earlier_name in enumerate(["bulk"] + ["add"] * (3 if kind == "binary" else 1)):
                change, model = next_change(model, step, earlier_name)
                change(index)
        change, after = next_change(model, 9, name)
        yield root / str(number), list(model.items()), change, list(after.items())


def fresh_copy(folder):
    shutil.rmtree(folder.with_name("copy"), ignore_errors=True)
    return shutil.copytree(folder, folder.with_name("copy"))


def full_disks(root):
    failures = []
    changes = [("flat", name) for name in ("upsert", "remove", "set", "bulk")]
    changes += [("ivf", "build"), ("quantized", "upsert"), ("binary", "add")]
    for original, before, change, after in cases(root, changes):
        for number in itertools.count():
            folder = fresh_copy(original)
            with wn.open_index(folder, device="cpu") as index:
                was_full, error = fails_at_write(number, partial(change, index))
                assert contents(index) == stored(folder) == (before if error else after), number
                if error:
                    change(index)
                assert contents(index) == stored(folder) == after, number
                first_id, (first_vector, _) = after[0]
                assert index.search(first_vector, 1).ids.tolist() == [first_id]
            if not was_full:
                break
            failures.append(error is not None)
    print(failures.count(True), failures.count(False))


def kills_at_each_write(root):
    outcomes = []
    for original, before, change, after in cases(root, [("flat", "bulk"), ("binary", "add")]):

        def open_and_change(folder, change=change):
            change(wn.open_index(folder, device="cpu"))

        for number in itertools.count():
            folder = fresh_copy(original)
            if not is_killed_at_write(number, partial(open_and_change, folder)):
                break
            found = stored(folder, read_only=number % 2 == 0)
            assert found in (before, after), number
            outcomes.append(found == before)
    print(outcomes.count(True), outcomes.count(False))


def failures_of_persist(root):
    index = new_index("ivf")
    next_change({}, 0, "bulk")[0](index)
    for number in itertools.count():
        folder = root / f"full {number}"
        with copy.copy(index) as twin:
            if not fails_at_write(number, partial(twin.persist, folder))[0]:
                break
            with pytest.raises(FileNotFoundError):
                stored(folder)
            twin.persist(folder)
        assert stored(folder) == contents(index)

        folder = root / f"killed {number}"
        assert is_killed_at_write(number, partial(index.persist, folder))
        with suppress(FileExistsError):  # The kill may have come after the commit.
            copy.copy(index).persist(folder)
        assert stored(folder, read_only=False) == contents(index)
    print(number, len(index))


def failures_of_a_store(root):
    from langchain_core.embeddings import DeterministicFakeEmbedding

    from wgpu_native_ffi.integrations.langchain import WgpuVectorStore

    def open_store(folder):
        return WgpuVectorStore(DeterministicFakeEmbedding(size=4), path=folder, device="cpu")

    def shown(store):
        hits = [store.similarity_search_with_score("x", 9, filter={"tenant": tenant}) for tenant in "ab"]
        return store.get_by_ids([*"pqr"]), hits

    def reopened(folder):
        with open_store(folder) as store:
            return shown(store)

    changes = [
        lambda store: store.add_texts(["p of a", "q of a"], [{"tenant": "a"}] * 2, ids=[*"pq"]),
        lambda store: store.add_texts(["q of b", "r of b"], [{"tenant": "b"}] * 2, ids=[*"qr"]),
        lambda store: store.delete(filter={"tenant": "b"}),
    ]
    outcomes = []
    original = root / "store"
    before = reopened(original)
    for change in changes:
        with open_store(fresh_copy(original)) as store:
            change(store)
            after = shown(store)
        for number in itertools.count():
            with open_store(folder := fresh_copy(original)) as store:
                was_full, error = fails_at_write(number, partial(change, store))
                assert shown(store) == (before if error else after), number
            assert reopened(folder) == (before if error else after), number
            if not was_full:
                break
            folder = fresh_copy(original)
            assert is_killed_at_write(number, lambda: change(open_store(folder)))  # noqa: B023
            found = reopened(folder)
            assert found in (before, after), number
            outcomes.append(found == before)
        with open_store(original) as store:
            change(store)
        before = after
    print(outcomes.count(True), outcomes.count(False))


if __name__ == "__main__":
    vars(folder_writer).update(FREQUENT_SNAPSHOTS)
    globals()[sys.argv[1]](Path(sys.argv[2]))
