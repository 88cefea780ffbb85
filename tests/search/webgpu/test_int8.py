"""The int8 screen steps aside where it does not help, and gives way where memory is short."""

import numpy as np
import pytest
from helpers import AUTOMATIC_INT8, tuned
from oracle import assert_exact, assert_same
from screening import against_int8, pair, screens

import wgpu_native_ffi as wn
from wgpu_native_ffi.search.webgpu import quantizers


def used_int8(engine):
    return [name == "int8" for name in screens(engine)]


def test_the_longest_rows_with_the_largest_codes_do_not_overflow(dev, random):
    x = np.sign(random.standard_normal((400, 16_384)) + np.linspace(-5, 5, 400)[:, None])
    on = wn.FlatIndex(16_384, metric="dot", device=(engine := tuned(dev)), int8_screen=True)
    on.add(x)
    assert_exact(on.search(x[[0, 70, 399]], 2), x[[0, 70, 399]], x, 2, "dot")
    assert used_int8(engine)[0]


def test_few_ordinary_rows_pass(dev, random):
    engine = tuned(dev, **AUTOMATIC_INT8, min_capacity=0, max_rescored=200)
    x, q = against_int8("far", 12_000, 32, random)
    index = wn.FlatIndex(32, device=engine)
    index.add(x)
    for queries in (q[:1], q):
        assert_exact(index.search(queries, 4), queries, x, 4, "euclidean")
    assert engine.passes == [("QuantizedScan(int8)", 1), ("Screened(int8)", 12)]


def test_where_the_bound_is_loose_it_backs_off_for_ever_longer(dev, random):
    engine = tuned(dev, **AUTOMATIC_INT8, max_rescored=200)
    x, q = against_int8("gaussian", 3000, 32, random)
    x[:, 0] = 1e4
    index = wn.FlatIndex(32, metric="dot", device=engine)
    index.add(x)
    tried = []
    for _ in range(8):
        assert_exact(index.search(q[:1], 3), q[:1], x, 3, "dot")
        tried.append(used_int8(engine)[0])
    assert tried == [True, False, True, False, False, False, True, False]


def test_it_is_off_for_a_small_index_and_gives_way_to_rows(random):
    x = random.standard_normal((7000, 32))
    with wn.Device(vram_budget=2**20) as device:
        index, used = wn.FlatIndex(32, device=(engine := tuned(device, **AUTOMATIC_INT8))), []
        for part in np.split(x, [2400, 3000]):
            index.add(part)
            assert index.search(part[0], 1).ids == [len(index) - len(part)]
            used.append(used_int8(engine)[0])
        assert used == [False, True, False]
        index.int8_screen = True
        with pytest.raises(wn.OutOfMemoryError, match="int8_screen"):
            index.search(x[0], 1)
        assert (index.get(5) == x[5].astype(np.float32)).all()
        with pytest.raises(wn.InputError, match="int8_screen must be True, False or None"):
            index.int8_screen = "off"
        index.close()
        assert device.memory.in_use == 0


@pytest.mark.parametrize("choice", [None, True])
def test_codes_give_way_to_anything_and_come_back(random, choice):
    x = random.standard_normal((4000, 32))
    with wn.Device(vram_budget=2**20) as device:
        index = wn.FlatIndex(32, device=(engine := tuned(device, **AUTOMATIC_INT8)), int8_screen=choice)
        index.add(x)
        held = device.memory.in_use
        for _ in range(2):
            assert index.search(x[9], 1).ids == [9] and used_int8(engine) == [True]
            assert device.memory.in_use == held and device.memory.pooled >= 4000 * 40
            with device.zeros(2**20 - held - 20_000, np.uint8):
                assert (index.get(5) == x[5].astype(np.float32)).all()
        assert device.memory.peak <= 2**20
        index.search(x[9], 1)
        pooled, index.int8_screen = device.memory.pooled, False
        assert device.memory.pooled == pooled - 4000 * 40


def test_rows_that_are_smaller_than_their_codes_get_none(random):
    x = random.standard_normal((4000, 3))
    with wn.Device(limits={"max_storage_buffer_binding_size": 40_000}) as device:
        assert_same(*(index.search(x[0], 2) for index in pair(x, device, dtype="float16")))


def test_a_radius_holds_for_a_query_whose_error_bound_underflows(dev, random):
    x = np.round(random.uniform(-127, 127, (2500, 32)))
    x[:, 0] = 127
    on, off = pair(x * 2.0**40, dev, metric="dot")
    for row in x[:30]:
        best = off.search(query := row / np.linalg.norm(row) * 2.0**-113, 1)
        assert_same(on.search_radius(query, best.scores[0])[0], best)


@pytest.mark.parametrize(("cost", "is_used"), [(1, True), (8, False)])
def test_a_gpu_that_is_slow_at_it_does_without(monkeypatch, random, cost, is_used):
    with wn.Device() as device:
        monkeypatch.setattr(quantizers, "measure_dot_cost", lambda _: cost)
        engine = tuned(device, **AUTOMATIC_INT8 | {"int8_is_fast": None})
        index = wn.FlatIndex(32, device=engine)
        index.add(x := random.standard_normal((3000, 32)))
        monkeypatch.setattr(wn.AdapterInfo, "is_hardware", True)
        assert index.search(x[5], 1).ids == [5] and used_int8(engine) == [is_used]
