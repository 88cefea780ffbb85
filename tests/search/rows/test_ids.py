"""Ids, replacing and removing."""

import gc
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import filled, fitting_rows
from oracle import assert_exact_among, assert_same

import wgpu_native_ffi as wn
from wgpu_native_ffi.gpu.runtime.queue import Queue
from wgpu_native_ffi.search.webgpu.store import DeviceVectors

ODD_STRINGS = ["", " a ", "a", "a\0", "007", "7", "=1+1", "é", "e\u0301", "\udc80", "😀\n", "x" * 70_000]
ODD_INTEGERS = [0, -1, 2**63 - 1, -(2**63), 2**32, 2**53 + 1, 2**53]


@pytest.mark.parametrize("ids", [ODD_STRINGS, ODD_INTEGERS], ids=["strings", "integers"])
def test_ids_come_back_as_they_were_given(ids, tmp_path):
    index, x = wn.FlatIndex(len(ids), device="cpu"), np.eye(len(ids))
    assert index.add(x, ids).tolist() == ids
    index.save(tmp_path / "index")
    for each in (index, wn.load_index(tmp_path / "index", device="cpu")):
        assert each.ids.tolist() == list(each) == each.search(x, 1).ids[:, 0].tolist() == ids
        assert (each.get(ids[::-1]) == x[::-1]).all() and all(an_id in each for an_id in ids)


@pytest.mark.parametrize(
    "ids",
    [
        (4, 5),
        range(4, 6),
        np.array([4, 5], ">u8"),
        np.array([4, 5], object),
        [np.int8(4), 5],
        {4: 0, 5: 0}.keys(),
    ],
)
def test_any_sequence_of_integers_is_ids(ids):
    index = wn.FlatIndex(2, device="cpu")
    added = index.add(np.eye(2), ids)
    assert added.dtype == np.int64 and added.tolist() == [4, 5]


def test_numpy_strings_become_plain_ones_and_a_string_is_one_id():
    index = wn.FlatIndex(2, device="cpu")
    index.add(np.eye(2), np.array(["ab", "cd"]))
    index.add([1, 1], "ef")
    assert [type(each) for each in index.ids] == [str] * 3
    assert index.get("ef").tolist() == [1, 1] and index.search([0, 0], 9, allow="cd").ids.tolist() == ["cd"]
    index.remove("ab")
    assert index.ids.tolist() == ["cd", "ef"]


def test_no_array_that_is_passed_or_returned_can_change_the_index():
    index, ids = wn.FlatIndex(2, device="cpu"), np.array([4, 5])
    index.add(np.eye(2), ids)[:] = ids[:] = 0
    index.get([4, 5])[:] = 0
    with pytest.raises(ValueError, match="read-only"):
        index.ids[0] = 9
    assert index.ids.tolist() == [4, 5] and index.get(4).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([7, 1], "id 1 is in the index already.*upsert"),
        ([7, 7], "id 7 is given more than once"),
        ([7], "2 vectors need as many ids, not 1"),
        (["a", "b"], "ids are integers"),
        ([7, "8"], "all integers or all strings"),
        ([7, 8.0], "not 8.0"),
        (np.array([7.0, 8.0]), "an integer or a string"),
        ([7, None], "not None"),
        ([True, False], "not True"),
        ([b"a", b"\xff"], "UTF-8"),
        ([7, 2**63], "fit int64"),
        (np.array([7, 2**63], np.uint64), "fit int64"),
        (np.array([[7], [8]]), "1-D"),
        ({7, 8}, "definite order"),
    ],
)
def test_bad_ids_are_refused_and_nothing_is_added(ids, message):
    index = filled(np.eye(2), device="cpu")
    with pytest.raises(wn.InputError, match=message):
        index.add(np.ones((2, 2)), ids)
    assert index.ids.tolist() == [0, 1] and index.add([1, 1]) == [2]


def test_a_failed_first_addition_does_not_decide_the_kind_of_ids():
    index = wn.FlatIndex(1, device="cpu")
    with pytest.raises(wn.InputError, match=r"row 1 \(id 'b'\)"):
        index.add([[0], [np.nan]], ["a", "b"])
    assert index.add([[1]]) == [0]


def test_string_ids_must_always_be_given():
    index = wn.FlatIndex(1, device="cpu")
    index.add([1], "a")
    with pytest.raises(wn.InputError, match="need ids"):
        index.add([2])
    with pytest.raises(wn.InputError, match="upsert needs ids"):
        index.upsert([2], None)


@pytest.mark.parametrize("missing", [5, "4"])
def test_a_missing_id_is_a_key_error_and_nothing_changes(engine, missing):
    index = wn.FlatIndex(2, device=engine)
    index.add([1, 2], 4)
    for call in (index.get, index.remove, lambda ids: index.search([0, 0], 1, allow=ids)):
        with pytest.raises(KeyError) as caught:
            call([4, 5] if missing == 5 else missing)
        assert caught.value.args == (missing,)
    assert 4 in index and not any(each in index for each in (missing, 4.5, None, [4], 2**70))


def endless(items):
    """Fails the test where an endless iterator would use up the memory."""
    yield from itertools.islice(items, 10**6)
    pytest.fail("A million items were read.")


HUGE_IDS = {
    "iterator": lambda: endless(itertools.count()),
    "range": lambda: range(10**15),
    "range beyond int64": lambda: range(10**30),
}


@pytest.mark.parametrize(
    "ids", [*HUGE_IDS.values(), lambda: np.broadcast_to(7, 10**15)], ids=[*HUGE_IDS, "lazy array"]
)
def test_far_too_many_new_ids_are_refused_unread(engine, ids):
    flat, ivf = filled(np.eye(2), device=engine), wn.IvfIndex(2, n_list=1, device=engine)
    ivf.build(np.eye(2))
    for call in (flat.add, flat.upsert, ivf.add, ivf.upsert, ivf.build):
        with pytest.raises(wn.DimensionMismatchError, match="2 vectors need as many ids, not"):
            call(np.ones((2, 2)), ids())
    assert flat.ids.tolist() == ivf.ids.tolist() == [0, 1] and ids() not in flat


@pytest.mark.parametrize(
    "ids",
    [*HUGE_IDS.values(), lambda: endless(itertools.chain([1] * 150_000, itertools.count()))],
    ids=[*HUGE_IDS, "repeats first"],
)
def test_far_too_many_ids_give_a_key_error_for_the_first_missing(engine, ids):
    index = filled(np.eye(3), device=engine)
    for call in (
        index.get,
        index.remove,
        lambda ids: index.search([0, 0, 0], 1, allow=ids),
        lambda ids: index.search_radius([0, 0, 0], 1, allow=ids),
    ):
        with pytest.raises(KeyError) as caught:
            call(ids())
        assert caught.value.args == (3,)
    assert len(index) == 3


def test_an_iterator_that_repeats_existing_ids_forever_is_refused():
    index = filled(np.eye(3), device="cpu")
    for call in (index.remove, lambda ids: index.search([0, 0, 0], 1, allow=ids)):
        with pytest.raises(wn.InputError, match="may be endless"):
            call(itertools.cycle([0, 1]))
    assert len(index) == 3


def test_a_set_of_ids_is_refused_wherever_their_order_counts():
    index = filled(np.eye(11), device="cpu")
    for call in (index.get, index.get_attributes, lambda ids: index.set_attributes(ids, {"t": [*"abc"]})):
        with pytest.raises(wn.InputError, match="definite order"):
            call({10, 3, 8})
    index.set_attributes({10, 3, 8}, {"t": "same"})
    assert index.select({"t": "same"}).tolist() == [3, 8, 10]


def test_an_endless_mask_is_refused(engine):
    with pytest.raises(wn.DimensionMismatchError, match="one flag for each of 2 ids"):
        filled(np.eye(2), device=engine).search([0, 0], 1, allow=endless(itertools.repeat(True)))


@pytest.mark.parametrize("count", [2**16, 2**16 + 1, 2**17 + 2, 150_000])
def test_a_generator_may_repeat_ids_and_change_the_index(count):
    index = filled([[0], [1], [2]], device="cpu")

    def ids():
        yield from (i % 2 for i in range(count))
        index.upsert([2], 2)  # It would be refused under the index's lock.

    assert (index.get(ids())[:, 0] == np.arange(count) % 2).all()
    assert index.search([0], 3, allow=itertools.repeat(1, count)).ids.tolist() == [1]
    index.remove(ids())
    assert index.ids.tolist() == [2]


def test_a_number_is_never_handed_out_twice(tmp_path):
    index = filled(np.eye(3), device="cpu")
    index.remove([0, 1, 2])
    assert index.add([1, 1, 1]) == [3]
    index.add([1, 1, 1], 50)
    index.remove(50)
    index.save(tmp_path / "index")
    assert wn.load_index(tmp_path / "index", device="cpu").add([1, 1, 1]) == [51]
    index.add([1, 1, 1], 2**63 - 1)
    with pytest.raises(wn.InputError, match="no 1 numbers left"):
        index.add([1, 1, 1])


def test_an_upserted_row_counts_as_added_last_and_a_bad_batch_replaces_nothing(engine):
    index = filled(np.ones((9, 2)), device=engine)
    index.upsert([1, 1], 0)
    with pytest.raises(wn.InputError, match="row 1"):
        index.upsert([[2, 2], [np.inf, 0]], [1, 2])
    assert index.search([1, 1], 9).ids.tolist() == index.ids.tolist() == [*range(1, 9), 0]


@pytest.mark.parametrize("step", [1, 7919])
def test_many_integers_are_found_among_sorted_and_recent_ones(step):
    index, ids = wn.FlatIndex(1, device="cpu"), np.arange(5000) * step % 10_007 - 300
    index.add(ids[:, None], ids)
    assert (index.get(ids)[:, 0] == ids).all()
    index.upsert([[0.5], [0.25]], [ids[9], 10**6])
    assert index.get([ids[9], 10**6, ids[8]])[:, 0].tolist() == [0.5, 0.25, ids[8]]
    assert not any(each in index for each in (-301, 10_007, 2**63 - 1, -(2**63)))
    assert index.get(ids)[9] == 0.5


def test_adding_a_row_at_a_time_uploads_each_once_and_seldom_grows(dev, calls, monkeypatch):
    index, written, write = filled(np.ones((1000, 8)), device=dev), [], Queue.write
    calls.clear()
    monkeypatch.setattr(Queue, "write", lambda *a: (written.append(memoryview(a[3]).nbytes), write(*a))[1])
    for _ in range(2000):
        index.add(np.ones(8))
    assert sum(written) == 2000 * 32 and 1 <= calls.count("wgpuDeviceCreateBuffer") <= 6


def test_the_memory_of_removed_rows_comes_back(dev, random):
    x = random.standard_normal((8000, 32))
    gc.collect()
    before = dev.memory.in_use
    with filled(x, device=dev) as index:
        full = dev.memory.in_use - before
        for start in range(0, 7000, 500):
            index.remove(range(start, start + 500))
            assert dev.memory.in_use - before < 1.34 * full * len(index) / 8000 + 256
        assert_exact_among(index.search(x[:3], 5), x[:3], dict(list(enumerate(x))[7000:]), 5, "euclidean")


@pytest.mark.parametrize("binding", [2**16, 2**24])
@pytest.mark.parametrize("step", [2, 10])
def test_a_full_index_can_be_saved_and_has_room_again_after_a_removal(random, binding, step, tmp_path):
    x = random.standard_normal((20_000, 16)).astype(np.float32)
    with wn.Device(vram_budget=400_000, limits={"max_storage_buffer_binding_size": binding}) as device:
        index = wn.FlatIndex(16, device=device)
        for size in (5000, 100, 1):
            with pytest.raises(wn.OutOfMemoryError):
                while True:
                    index.add(x[len(index) : len(index) + size])
        count = len(index)
        index.save(tmp_path / "index")
        index.remove(gone := range(0, count, step))
        index.add(x[count : count + len(gone)])
        vectors = {i: x[i] for i in range(count + len(gone)) if i not in gone}
        assert_exact_among(index.search(x[:2], 3), x[:2], vectors, 3, "euclidean")
        assert (index.get(index.ids) == x[list(vectors)]).all() and device.memory.peak <= 400_000


@pytest.mark.parametrize(
    ("budget", "step"), [(10**7, "_allocate"), (300_000, "_allocate"), (300_000, "_write")]
)
def test_reclaiming_memory_resumes_after_an_interrupt(random, monkeypatch, budget, step):
    x = random.standard_normal((4000, 16))
    with wn.Device(vram_budget=budget) as device:
        index = filled(x, device=device)
        expected = index.search(x[:4], 5, allow=range(1, 4000, 2))

        def interrupt(*_):
            raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(DeviceVectors, step, interrupt)
            index.remove(range(0, 4000, 2))
        assert_same(index.search(x[:4], 5), expected)
        assert device.memory.in_use < 2100 * 68


@pytest.mark.parametrize("change", ["evict", "evict on refusal", "upsert"])
def test_replacing_rows_of_a_full_index_seldom_moves_the_others(random, monkeypatch, change):
    x, moves, rebuild = random.standard_normal((8000, 16)), [], DeviceVectors.compact
    with wn.Device(vram_budget=2**19) as device:
        index = wn.FlatIndex(16, device=device)
        index.add(x[: (full := fitting_rows(index))])
        monkeypatch.setattr(
            DeviceVectors, "compact", lambda *arguments: (moves.append(1), rebuild(*arguments))
        )
        for oldest, row in enumerate(x[full : full + 200]):
            if change == "upsert":
                index.upsert(row, oldest)
                continue
            if change == "evict on refusal":
                with pytest.raises(wn.OutOfMemoryError):
                    index.add(row)
            index.remove(oldest)
            index.add(row)
        assert len(index) == full and len(moves) == 2
        assert (index.get(index.ids[-200:]) == x[full : full + 200].astype(np.float32)).all()


def test_an_addition_that_needs_removed_rows_memory_takes_any_ids_and_checks_first(random):
    x = random.standard_normal((3900, 64))
    with wn.Device(vram_budget=2**20) as device:
        index = wn.FlatIndex(64, device=device)
        index.add(x)
        index.remove(range(200))
        held = device.memory.in_use
        with pytest.raises(wn.InputError, match="row 0"):
            index.add(x[:150] * np.nan)
        assert device.memory.in_use == held
        assert index.add(x[:200], (i for i in range(300) if i not in index)).tolist() == list(range(200))


def test_other_threads_scratch_memory_does_not_make_an_addition_fail(random):
    x = random.standard_normal((15_000, 32))
    with wn.Device(vram_budget=2**22) as device, ThreadPoolExecutor(2) as pool:
        busy = filled(x, device=device)
        searches = [pool.submit(busy.search, x[:50], 100) for _ in range(4)]
        while not all(each.done() for each in searches):
            with filled(x[:13_000], device=device) as other:
                assert len(other) == 13_000
        assert all(each.result().ids[49, 0] == 49 for each in searches)
