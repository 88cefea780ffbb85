"""The int8 screen changes no bit of any result, and steps aside where it does not help."""

import numpy as np
import pytest
from helpers import AUTOMATIC_INT8, tuned
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import METRICS, assert_exact, assert_same

import wgpu_native_ffi as wn
from wgpu_native_ffi.engines.webgpu.quantizers import int8

KINDS = [
    "gaussian",
    "one huge coordinate",
    "spread norms",
    "far",
    "tight clusters",
    "duplicates",
    "sorted",
    "tiny",
    "huge",
    "aligned errors",
]


def hostile(kind, count, dim, random):
    """Rows and queries of one kind."""
    x = random.standard_normal((count + 12, dim))
    if kind == "one huge coordinate":
        x[:, 1] *= 1e4
    elif kind == "spread norms":
        x *= 10 ** random.uniform(-12, 12, (len(x), 1))
    elif kind == "far":
        x += 3000
    elif kind == "tight clusters":
        x = x[random.integers(30, size=len(x))] + x * 1e-4
    elif kind == "duplicates":
        x = x[random.integers(40, size=len(x))] * (random.random((len(x), 1)) > 0.1)
    elif kind == "sorted":
        x[:count] = x[np.argsort(x[:count] @ x[-1])]
    elif kind in ("tiny", "huge"):
        x *= 1e-20 if kind == "tiny" else 1e17
    elif kind == "aligned errors":
        # Every row has the same codes, and every residual points along every query: the bound is met.
        x = np.round(100 * random.random(dim)) + 0.49 * random.uniform(-1, 1, (len(x), 1))
        x[count:] = 100 + 0.49 * random.uniform(-1, 1, (12, 1))
        x[:, 0] = 127
    return x[:count], x[count:]


def pair(x, device, kind=wn.FlatIndex, **options):
    indexes = [kind(x.shape[1], device=device, int8_screen=on, **options) for on in (True, False)]
    for index in indexes:
        getattr(index, "build", index.add)(x)
    return indexes


def used_int8(engine):
    """For each pass since this was last asked"""
    names, engine.passes[:] = [name for name, _ in engine.passes], []
    return ["int8" in name for name in names]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
def test_hostile_rows_give_the_same_bits(plain, random, metric, kind):
    x, q = hostile(kind, 2500, 20, random)
    on, off = pair(x, engine := tuned(plain), metric=metric)
    for queries in (q[-1:], q):
        engine.passes.clear()
        found = on.search(queries, 6)
        assert used_int8(engine) == [True]
        assert_same(found, off.search(queries, 6))


@settings(max_examples=25)
@given(
    kind=st.sampled_from(KINDS),
    metric=st.sampled_from(["euclidean", "cosine"]),
    dim=st.sampled_from([3, 33, 128]),
    k=st.sampled_from([1, 10, 100]),
    share=st.sampled_from([1, 0.5, 0.02]),
    seed=st.integers(0, 2**16),
)
def test_filters_and_radii_give_the_same_bits(dev, kind, metric, dim, k, share, seed):
    random = np.random.default_rng(seed)
    (x, q), allow = hostile(kind, 2200, dim, random), random.random(2200) < share
    on, off = pair(x, tuned(dev), metric=metric)
    for queries in (q[:1], q[:5]):
        assert_same(found := on.search(queries, k, allow=allow), off.search(queries, k, allow=allow))
        for both in zip(
            *(each.search_radius(queries, found.scores[0, -1]) for each in (on, off)), strict=True
        ):
            assert_same(*both)


def test_the_longest_rows_with_the_largest_codes_do_not_overflow(dev, random):
    x = np.sign(random.standard_normal((400, 16_384)) + np.linspace(-5, 5, 400)[:, None])
    on = wn.FlatIndex(16_384, metric="dot", device=(engine := tuned(dev)), int8_screen=True)
    on.add(x)
    assert_exact(on.search(x[[0, 70, 399]], 2), x[[0, 70, 399]], x, 2, "dot")
    assert used_int8(engine)[0]


def test_codes_follow_changes_over_many_bindings(random, monkeypatch):
    monkeypatch.setenv("WGPU_NATIVE_FFI_CHECKED", "1")
    x, q = hostile("gaussian", 6000, 20, random)
    with wn.Device(limits={"max_storage_buffer_binding_size": 40_000}) as device:
        both = pair(x[:2200], tuned(device), dtype="float16")
        for change in (
            lambda index: index.add(q[:2]),
            lambda index: index.add(x[2200:] + 100),  # The centre moves.
            lambda index: index.remove(range(0, 6000, 7)),
            lambda index: index.remove([i for i in range(3000) if i % 7]),
        ):
            for index in both:
                index.search(q[0], 1)
                change(index)
            for queries in (q[:1], np.concatenate([q[:3], q[:3] + 100])):
                assert_same(*(index.search(queries, 4) for index in both))


def test_lists_the_graph_and_knn(dev, random):
    (x, q), engine = hostile("gaussian", 4000, 20, random), tuned(dev)
    for call in (
        lambda on: pair(x, engine, wn.IvfIndex, n_list=4, nprobe=3, kmeans_iters=1)[not on].search(q, 3),
        lambda on: pair(x[:1200], engine)[not on].knn_graph(2),
        lambda on: wn.knn(q, x, 3, device=engine, int8_screen=on),
    ):
        assert_same(call(True), call(False))
        assert used_int8(engine) == [True, False]


def test_few_ordinary_rows_pass(dev, random):
    engine = tuned(dev, **AUTOMATIC_INT8, min_capacity=0, max_rescored=200)
    x, q = hostile("far", 12_000, 32, random)
    index = wn.FlatIndex(32, device=engine)
    index.add(x)
    for queries in (q[:1], q):
        assert_exact(index.search(queries, 4), queries, x, 4, "euclidean")
    assert engine.passes == [("QuantizedScan(int8)", 1), ("Screened(int8)", 12)]


def test_where_the_bound_is_loose_it_backs_off_for_ever_longer(dev, random):
    engine = tuned(dev, **AUTOMATIC_INT8, max_rescored=200)
    x, q = hostile("gaussian", 3000, 32, random)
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
        monkeypatch.setattr(int8, "dot_cost", lambda _: cost)
        engine = tuned(device, **AUTOMATIC_INT8 | {"int8_is_fast": None})
        index = wn.FlatIndex(32, device=engine)
        index.add(x := random.standard_normal((3000, 32)))
        monkeypatch.setattr(wn.AdapterInfo, "is_hardware", True)
        assert index.search(x[5], 1).ids == [5] and used_int8(engine) == [is_used]
