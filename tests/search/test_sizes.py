"""No size cliffs, and the budget holds."""

import numpy as np
import pytest
from helpers import filled, fitting_rows, tuned
from oracle import assert_exact, assert_same

import wgpu_native_ffi as wn
from wgpu_native_ffi.search.protocol import MAX_DIM


def line(count):
    return np.arange(count, dtype=np.float32)[:, None]


@pytest.mark.parametrize("k", [2049, 6000])
def test_k_has_no_cap(engine, k):
    scores, ids = filled(line(6000), device=engine).search([[-1], [6000]], k)
    assert ids.tolist() == [list(range(k)), list(range(5999, 5999 - k, -1))]
    assert (scores == np.arange(1, k + 1)).all()


def test_k_beyond_one_pass_with_ties_across_the_seam(engine):
    found = filled(line(140_000) // 7, device=engine).search([-1], 139_999)
    np.testing.assert_array_equal(found.ids, np.arange(139_999))


def test_results_are_never_padded(engine):
    index = wn.FlatIndex(2, device=engine)
    assert index.search([0, 0], 5).ids.shape == (0,)
    assert index.search(np.zeros((70_000, 2)), 5).scores.shape == (70_000, 0)
    index.add(np.eye(3, 2))
    assert index.search([[0, 0]], 5).ids.tolist() == [[2, 0, 1]]
    assert index.search([[0, 0]], 10**30).ids.shape == (1, 3)
    assert index.search([[0, 0]], 0).ids.shape == (1, 0)
    assert index.search(np.zeros((0, 2)), 2).ids.shape == (0, 2)


def test_more_queries_than_workgroups(engine):
    ids = filled(line(8), device=engine).search(line(70_000) % 8, 1).ids
    np.testing.assert_array_equal(ids[:, 0], np.arange(70_000) % 8)


def test_more_rows_than_one_list_holds(engine):
    count = 2**20 + 5000
    ids = filled(line(count), device=engine).search([count - 1.25], 3).ids
    assert ids.tolist() == [count - 1, count - 2, count - 3]


def test_the_largest_dimension(engine):
    x = np.zeros((2, MAX_DIM), np.float32)
    x[0], x[1, -1] = 0.1, 3
    assert_exact(filled(x, device=engine).search(np.zeros((1, MAX_DIM)), 2), x[:1] * 0, x, 2, "euclidean")
    with pytest.raises(wn.InputError, match="8,388,608"):
        wn.FlatIndex(MAX_DIM + 1, device=engine)


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.hardware)])
def test_more_than_two_to_the_31_pairs(device):
    scores, ids = filled(line(50_000), device=device).search(line(50_000), 2)
    np.testing.assert_array_equal(ids, np.stack([np.arange(50_000), np.abs(np.arange(50_000) - 1)], 1))
    assert (scores == [0, 1]).all()


@pytest.mark.hardware
def test_gigabytes_of_rows_and_a_large_batch_take_under_a_gibibyte_of_scratch(random):
    x = random.random((2_300_000, 256), np.float32)
    with wn.Device() as device:
        assert device.info.is_hardware
        index = filled(x, device=device)
        for k, step in [(1, 23), (300, 997), (5000, 9973)]:
            scores, ids = index.search(x[::step], k)
            np.testing.assert_array_equal(ids[:, 0], np.arange(len(x))[::step])
        assert_exact((scores[-1:], ids[-1:]), x[::step][-1:], x, k, "euclidean")
        assert device.memory.peak - device.memory.in_use - len(x) * (256 + 8) < 2**30  # Less the codes


def test_small_bindings_give_the_same_answers(dev, random):
    x, q = random.standard_normal((16_384, 16)), random.standard_normal((20, 16))
    whole = filled(x, "cosine", tuned(dev))
    with wn.Device(limits={"max_storage_buffer_binding_size": 65_536}) as capped:
        split = wn.FlatIndex(16, metric="cosine", device=tuned(capped))
        for part in np.array_split(x, 7):
            split.add(part)
        for queries, k in [(q[:1], 10), (q, 10), (q[:2], 9000)]:
            found = split.search(queries, k)
            assert_exact(found, queries, x, k, "cosine")
            assert_same(found, whole.search(queries, k))
        with pytest.raises(wn.InputError, match="does not fit one binding"):
            wn.FlatIndex(20_000, device=capped)


def test_searches_shrink_to_fit_what_the_rows_leave(random):
    x, q = random.standard_normal((3000, 16)), random.standard_normal((40, 16))
    with wn.Device(vram_budget=3000 * 68 + 40_000) as device:
        index = filled(x, device=tuned(device))
        held = device.memory.in_use
        for queries, k in [(q[:1], 3), (q, 3), (q[:2], 1000)]:
            assert_exact(index.search(queries, k), queries, x, k, "euclidean")
        assert device.memory.in_use == held and device.memory.peak <= device.memory.budget


def test_a_search_with_next_to_no_memory_is_refused_at_once():
    with wn.Device(vram_budget=2**22) as device:
        index = filled(line(100_000), device=device)
        rest = device.zeros(2**22 - device.memory.in_use - 1000, np.uint8)
        with rest, pytest.raises(wn.OutOfMemoryError, match="scratch"):
            index.search([0], 1)


def test_an_index_can_grow_to_nearly_all_of_the_budget(random):
    x = random.standard_normal((14_000, 16))
    with wn.Device(vram_budget=10**6) as device:
        index = wn.FlatIndex(16, device=device)
        for part in np.array_split(x, 50):
            index.add(part)
        assert_exact(index.search(x[-1:], 4), x[-1:], x, 4, "euclidean")


def test_rows_added_one_at_a_time_are_all_found(engine):
    index = wn.FlatIndex(1, device=engine)
    assert [index.add(row).item() for row in line(700)] == list(range(700))
    assert index.search([-1], 700).ids.tolist() == list(range(700))


def test_loading_takes_no_more_rows_than_adding(tmp_path):
    with wn.Device(vram_budget=2**16) as device:
        with wn.FlatIndex(64, device=device) as empty:
            count = fitting_rows(empty)
        for rows in (count, count + 1):
            filled(np.ones((rows, 64)), device="cpu").save(tmp_path / f"{rows}")
        with wn.load_index(tmp_path / f"{count}", device=device) as index:
            index.upsert(np.zeros(64), 0)
        with pytest.raises(wn.OutOfMemoryError):
            wn.load_index(tmp_path / f"{count + 1}", device=device)


def test_searching_a_full_index_far_from_the_origin_takes_no_memory_from_its_rows(random):
    with wn.Device(vram_budget=2**20) as device:
        index = wn.FlatIndex(1024, device=device)
        index.add(x := random.standard_normal((fitting_rows(index), 1024)) + 100)
        held = device.memory.in_use
        assert index.search(x[3], 1).ids == [3] and device.memory.in_use == held
