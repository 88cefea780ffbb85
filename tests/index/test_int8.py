"""The int8 screen changes no bit of any result, and steps aside where it does not help."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import METRICS, assert_exact, assert_same

import wgpu_native_ffi as wn
from wgpu_native_ffi.engines.webgpu import codes, pace, routing
from wgpu_native_ffi.engines.webgpu.layout import Route
from wgpu_native_ffi.engines.webgpu.tuning import Hardware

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
        # Every row has the same codes, and every remainder points along every query: the bound is met.
        x = np.round(100 * random.random(dim)) + 0.49 * random.uniform(-1, 1, (len(x), 1))
        x[count:] = 100 + 0.49 * random.uniform(-1, 1, (12, 1))
        x[:, 0] = 127
    return x[:count], x[count:]


def pair(x, device, kind=wn.FlatIndex, **options):
    indexes = [kind(x.shape[1], device=device, int8_screen=on, **options) for on in (True, False)]
    for index in indexes:
        getattr(index, "build", index.add)(x)
    return indexes


@pytest.fixture
def automatic(monkeypatch, screening):
    """As on a large index and a GPU that is fast at it"""
    monkeypatch.setattr(codes, "LEAST_VALUES", 2500 * 32)
    monkeypatch.setattr(codes, "is_fast", lambda *_: True)
    monkeypatch.setattr(routing, "SMALL_SCAN", 0)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
def test_hostile_rows_give_the_same_bits(plain, screening, routes, random, metric, kind):
    x, q = hostile(kind, 2500, 20, random)
    on, off = pair(x, plain, metric=metric)
    for queries in (q[-1:], q):
        routes.clear()
        found = on.search(queries, 6)
        assert routes == [(Route.INT8, len(queries))]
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
    on, off = pair(x, dev, metric=metric)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(routing, "SMALL_SEARCH", 0)
        for queries in (q[:1], q[:5]):
            assert_same(found := on.search(queries, k, allow=allow), off.search(queries, k, allow=allow))
            for both in zip(
                *(each.search_radius(queries, found.scores[0, -1]) for each in (on, off)), strict=True
            ):
                assert_same(*both)


def test_the_longest_rows_with_the_largest_codes_do_not_overflow(dev, screening, routes, random):
    x = np.sign(random.standard_normal((400, 16_384)) + np.linspace(-5, 5, 400)[:, None])
    on = wn.FlatIndex(16_384, metric="dot", device=dev, int8_screen=True)
    on.add(x)
    assert_exact(on.search(x[[0, 70, 399]], 2), x[[0, 70, 399]], x, 2, "dot")
    assert routes[0][0] is Route.INT8


def test_codes_follow_changes_over_many_bindings(screening, random, monkeypatch):
    monkeypatch.setenv("WGPU_NATIVE_FFI_CHECKED", "1")
    x, q = hostile("gaussian", 6000, 20, random)
    with wn.Device(limits={"max_storage_buffer_binding_size": 40_000}) as device:
        both = pair(x[:2200], device, dtype="float16")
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


def test_lists_the_graph_and_knn(dev, screening, routes, random):
    x, q = hostile("gaussian", 4000, 20, random)
    for call in (
        lambda on: pair(x, dev, wn.IvfIndex, n_list=4, nprobe=3, kmeans_iters=1)[not on].search(q, 3),
        lambda on: pair(x[:1200], dev)[not on].knn_graph(2),
        lambda on: wn.knn(q, x, 3, device=dev, int8_screen=on),
    ):
        routes.clear()
        assert_same(call(True), call(False))
        assert [route is Route.INT8 for route, _ in routes] == [True, False]


def test_few_ordinary_rows_pass(dev, automatic, routes, monkeypatch, random):
    monkeypatch.setattr(routing, "ROOMY_LIST", 0)
    monkeypatch.setattr(routing, "MOST_RESCORED", 200)
    x, q = hostile("far", 12_000, 32, random)
    index = wn.FlatIndex(32, device=dev)
    index.add(x)
    for queries in (q[:1], q):
        assert_exact(index.search(queries, 4), queries, x, 4, "euclidean")
    assert routes == [(Route.INT8, 1), (Route.INT8, 12)]


def test_where_the_bound_is_loose_it_rests_for_ever_longer(dev, automatic, routes, monkeypatch, random):
    monkeypatch.setattr(routing, "MOST_RESCORED", 200)
    x, q = hostile("gaussian", 3000, 32, random)
    x[:, 0] = 1e4
    index = wn.FlatIndex(32, metric="dot", device=dev)
    index.add(x)
    tried = []
    for _ in range(8):
        routes.clear()
        assert_exact(index.search(q[:1], 3), q[:1], x, 3, "dot")
        tried.append(routes[0][0] is Route.INT8)
    assert tried == [True, False, True, False, False, False, True, False]


def test_it_is_off_for_a_small_index_and_gives_way_to_rows(automatic, routes, random):
    x = random.standard_normal((7000, 32))
    with wn.Device(vram_budget=2**20) as device:
        index, used = wn.FlatIndex(32, device=device), []
        for part in np.split(x, [2400, 3000]):
            index.add(part)
            routes.clear()
            assert index.search(part[0], 1).ids == [len(index) - len(part)]
            used.append(routes[0][0] is Route.INT8)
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
def test_codes_give_way_to_anything_and_come_back(automatic, routes, random, choice):
    x = random.standard_normal((4000, 32))
    with wn.Device(vram_budget=2**20) as device:
        index = wn.FlatIndex(32, device=device, int8_screen=choice)
        index.add(x)
        held = device.memory.in_use
        for _ in range(2):
            assert index.search(x[9], 1).ids == [9] and routes[-1][0] is Route.INT8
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


def test_a_radius_holds_for_a_query_whose_slack_underflows(dev, random):
    x = np.round(random.uniform(-127, 127, (2500, 32)))
    x[:, 0] = 127
    on, off = pair(x * 2.0**40, dev, metric="dot")
    for row in x[:30]:
        best = off.search(query := row / np.linalg.norm(row) * 2.0**-113, 1)
        assert_same(on.search_radius(query, best.scores[0])[0], best)


def test_an_adapter_that_is_slow_at_it_is_found_out(monkeypatch):
    with wn.Device() as device:
        hardware = Hardware.of(device._queue.context)
        assert pace.dot_cost(device, hardware) > 0
        monkeypatch.setattr(wn.AdapterInfo, "is_hardware", True)
        monkeypatch.setattr(pace, "dot_cost", lambda *_: 8)
        assert not pace.is_fast(device, hardware)
