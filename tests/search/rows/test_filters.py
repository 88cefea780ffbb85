"""Searches with ``where`` and ``index.filter``, on every kind of index."""

import copy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import AUTOMATIC_INT8, Internals, tuned
from oracle import METRICS, assert_exact_among, assert_same, unpadded

import wgpu_native_ffi as wn
from wgpu_native_ffi.search.rows import filters

# Tenant 0 has half of the rows, 1 to 24 are selective, 25 has three rows, and 26 has none.
SHARES = np.array([0.5, *[0.5 / 24] * 24])


def tenants(random, count):
    own = random.choice(25, count, p=SHARES)
    own[[5, count // 2, -1]] = 25
    return own


def made(kind, x, tenant, device, **options):
    if kind is wn.BinaryIndex:
        index = kind(8 * x.shape[1], device=device)
    else:
        lists = {} if kind is wn.FlatIndex else {"n_list": 8, "nprobe": 2, "kmeans_iters": 2}
        index = kind(x.shape[1], device=device, **lists | options)
    getattr(index, "build", index.add)(x, attributes={"tenant": tenant})
    return index


def rows_for(kind, random, count, dim):
    if kind is wn.BinaryIndex:
        return random.integers(256, size=(count, dim), dtype=np.uint8)
    return random.standard_normal((count, dim), np.float32)


@pytest.mark.parametrize("kind", [wn.FlatIndex, wn.IvfIndex, wn.QuantizedIndex, wn.BinaryIndex])
def test_each_query_gets_what_its_ids_give_it_alone(engine, random, kind):
    x, q, tenant = rows_for(kind, random, 4000, 8), rows_for(kind, random, 40, 8), tenants(random, 4000)
    index, asked = made(kind, x, tenant, engine), [*range(27), *[3] * 12, None]
    index.remove(gone := [0, 1, 2, 77])
    tenant, progress = np.delete(tenant, gone), []
    wheres = [None if each is None else {"tenant": each} for each in asked]
    together = index.search(q, 5, where=wheres, progress=lambda *each: progress.append(each))
    assert together.ids.shape == (40, 5) and progress[-1] == (40, 40)
    for i in (0, 1, 3, 24, 25, 26, 30, 39):
        alone = index.search(
            q[i : i + 1], 5, allow=None if asked[i] is None else index.ids[tenant == asked[i]]
        )
        assert_same(unpadded(together, i), alone)
        assert_same(index.search(q[i : i + 1], 5, where=wheres[i]), alone)


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", [wn.FlatIndex, wn.IvfIndex])
def test_selective_filters_share_one_pass_over_their_rows(dev, random, kind, metric, int8):
    x, q = random.standard_normal((12_000, 8)) + 9 * (metric == "euclidean"), random.standard_normal((60, 8))
    tenant, engine = random.integers(6, size=len(x)), tuned(dev, max_listed_share=0.2)
    index = made(
        kind, x, tenant, engine, metric=metric, int8_screen=int8, dtype="float16" if int8 else "float32"
    )
    stored, asked = index.get(index.ids), random.integers(1, 6, len(q))
    index.search(q[0], 1)
    engine.passes.clear()
    found = index.search(q, 10, where=[{"tenant": each} for each in asked])
    one = index.search(q[:1], 10, where={"tenant": asked[0]})
    assert engine.passes == [(f"IvfScreened({'int8' if int8 else 'float32'})", 60), ("IvfScan", 1)]
    assert_same(one, unpadded(found, 0))
    for i, own in enumerate(asked):
        vectors = {row: stored[row] for row in np.flatnonzero(tenant == own)}
        assert_exact_among(unpadded(found, i), q[i : i + 1], vectors, 10, metric)


@pytest.mark.parametrize(
    ("limits", "tuning", "k"),
    [
        ({"max_storage_buffer_binding_size": 2**15}, {}, 10),  # Several chunks, groups of lists and batches
        ({}, {"min_capacity": 0, "max_listed_share": 0.9}, 10),  # The duplicates overflow a screen.
        ({}, {"max_k": 16}, 200),  # Pages, beyond the end of each list
        ({}, {"submission_work": 2**15}, 10),  # Lists longer than one dispatch takes
    ],
)
@pytest.mark.parametrize("kind", [wn.FlatIndex, wn.IvfIndex])
def test_lists_of_rows_under_any_limit(random, monkeypatch, kind, limits, tuning, k):
    monkeypatch.setenv("WGPU_NATIVE_FFI_CHECKED", "1")
    x, q = random.standard_normal((8000, 4), np.float32), random.standard_normal((40, 4), np.float32)
    tenant, asked = tenants(random, len(x)), np.arange(40) % 26 + 1
    tenant[4000:4300], x[4000:4300], q[::26] = 1, 0, 0
    if is_tight := "min_capacity" in tuning:
        tenant, asked = np.arange(8000) % 3 % 2, np.arange(40) % 3
        x[::3], q[::3] = 0, 0
    with wn.Device(limits=limits) as device:
        options = {"nprobe": 8} if kind is wn.IvfIndex else {}
        index = made(kind, x, tenant, engine := tuned(device, **tuning), **options)
        found = index.search(q, k, where=[{"tenant": each} for each in asked])
    assert any(name.startswith("Ivf") and count > 1 for name, count in engine.passes)
    assert not is_tight or "IvfScreened(float32, exact thresholds)" in dict(engine.passes)
    for i, own in enumerate(asked):
        vectors = {row: x[row] for row in np.flatnonzero(tenant == own)}
        assert_exact_among(unpadded(found, i), q[i : i + 1], vectors, k, "euclidean")


@pytest.mark.parametrize("ids", [[7, 8, 9], [7, -1, 9], ["a", "b", "c"]])
def test_short_results_are_padded_with_the_worst_score(engine, ids):
    empty = None if ids[0] == "a" else -(2**63) if -1 in ids else -1
    for metric, similarity, worst in [("l2", False, np.inf), ("l2", True, -np.inf), ("ip", False, -np.inf)]:
        index = wn.FlatIndex(1, metric=metric, device=engine)
        index.add([[1], [1], [1]], ids, attributes={"n": [0, 1, 1]})
        scores, hits = index.search([[1]] * 3, 9, where=[{"n": n} for n in range(3)], similarity=similarity)
        assert hits.tolist() == [[ids[0], empty], ids[1:], [empty] * 2]
        assert (scores == worst).tolist() == [[False, True], [False] * 2, [True] * 2]
    assert index.search([1], 9, where=[{"n": 0}]).ids.tolist() == ids[:1]
    assert index.search(np.empty((0, 1)), 9, where=[]).ids.shape == (0, 0)
    assert index.search([[1]] * 2, 9, where=[{"n": 1}, None], allow=ids[:2]).ids.tolist() == [
        [ids[1], empty],
        ids[:2],
    ]
    within = index.search_radius([[1]] * 3, 0, where=[{"n": 1}, {"n": 2}, {"n": 0}])
    assert [each.ids.tolist() for each in within] == [ids[1:], [], ids[:1]]
    with pytest.raises(wn.DimensionMismatchError, match="one for each of 2 queries, not 1"):
        index.search([[1]] * 2, 1, where=[{"n": 0}])


def test_queries_in_a_buffer_take_a_filter_each(dev, random):
    x, tenant = random.standard_normal((3000, 4), np.float32), tenants(random, 3000)
    index, wheres = made(wn.FlatIndex, x, tenant, dev), [{"tenant": each} for each in (3, 0, 4, 3, 0)]
    assert_same(index.search(dev.upload(x[:5]), 3, where=wheres), index.search(x[:5], 3, where=wheres))


@pytest.mark.parametrize("tenant", [0, 1])
def test_a_repeated_filter_is_evaluated_only_on_rows_that_change(dev, calls, random, monkeypatch, tenant):
    x, evaluated, matches = random.standard_normal((9020, 4), np.float32), [], filters.match_rows
    monkeypatch.setattr(filters, "match_rows", lambda *each: (evaluated.append(each[-1]), matches(*each))[1])
    index = made(wn.FlatIndex, x[:9000], tenants(random, 9000), tuned(dev, **AUTOMATIC_INT8))
    for row in range(9000, 9020):
        if row == 9010:
            calls.clear()
        index.upsert(x[row], row - 9000, attributes={"tenant": tenant})
        for _ in range(2):
            assert index.search(x[row], 1, where={"tenant": tenant}).ids == [row - 9000]
    assert evaluated == [9001] + [2] * 19 and "wgpuDeviceCreateBindGroup" not in calls


def test_commands_that_are_finished_early_do_not_keep_the_last_filter(dev, random):
    x, tenant = random.standard_normal((4000, 4), np.float32), np.arange(4000) % 20
    index = made(wn.FlatIndex, x, tenant, dev)
    for asked in [[1, 1]] * 12 + [[2, 2]] * 12 + [[1, 2]] * 12 + [[2, 1], [3, 2]]:
        q = random.standard_normal((2, 4), np.float32)
        found = index.search(q, 3, where=[{"tenant": each} for each in asked])
        for i, own in enumerate(asked):
            vectors = {row: x[row] for row in range(own, 4000, 20)}
            assert_exact_among(unpadded(found, i), q[i : i + 1], vectors, 3, "euclidean")


def test_the_cache_of_filters_is_bounded(monkeypatch):
    monkeypatch.setattr(filters, "MAX_CACHED_BYTES", 1000)
    index = wn.FlatIndex(1, device="cpu")
    index.add(np.arange(800)[:, None], attributes={"n": range(800)})
    assert index.search(np.zeros((800, 1)), 1, where=[{"n": n} for n in range(800)]).ids[:, 0].tolist() == [
        *range(800)
    ]
    assert len(Internals(index).cached_masks) <= 11
    for start in range(3):
        assert index.search([0], 1, where={"n": {"$in": [*range(start, 99)]}}).ids == [start]
    assert len(Internals(index).cached_masks) == 1  # Its values count too.


@pytest.mark.parametrize("name", [int, str])
def test_a_filter_of_ids_stays_right_through_any_change(engine, name):
    index, x = wn.IvfIndex(1, n_list=2, nprobe=2, device=engine), np.arange(100)[:, None]
    index.build(x, [*map(name, range(100))])
    chosen = index.filter(map(name, [3, 50, 50, 99]))

    def found():
        return [*map(int, index.search([0], 9, allow=chosen).ids)]

    assert found() == [3, 50, 99]
    index.upsert([[200], [1]], [name(3), name(4)])
    assert found() == [50, 99, 3]
    index.remove(name(50))
    assert found() == [99, 3]
    index.remove(map(name, range(5, 50)))  # It is compacted.
    index.add([[0], [1]], [name(50), name(100)])
    assert found() == [50, 99, 3]
    index.build(x[:60], [*map(name, range(60))])
    assert found() == [3, 50]
    index.build(x, [*map(int if name is str else str, range(100))])
    assert found() == []
    with pytest.raises(KeyError):
        index.filter([name(3)])
    with pytest.raises(wn.InputError, match="another index's filter"):
        wn.FlatIndex(1, device="cpu").search([0], 1, allow=chosen)


MOVES = {
    "upsert": lambda index: index.upsert([0], "a1"),
    "remove": lambda index: (index.remove("a1"), index.add([0], "a1")),
    "clear": lambda index: (index.clear(), index.add([[3], [2], [1], [0]], ["b2", "b1", "a2", "a1"])),
    "build": lambda index: index.build([[3], [2], [1], [0]], ["b2", "b1", "a2", "a1"]),
}


@pytest.mark.parametrize("move", MOVES)
def test_a_mask_is_refused_once_rows_have_moved(engine, move):
    index, mask = wn.IvfIndex(1, n_list=1, device=engine), np.array([True, True, False, False])
    index.build([[0], [1], [2]], ["a1", "a2", "b1"])
    index.upsert([3], "b2")  # A new id moves nothing.
    assert index.search([0], 4, allow=mask).ids.tolist() == ["a1", "a2"]
    chosen = index.filter(index.ids[mask])
    MOVES[move](index)
    for call in (
        lambda: index.search([0], 4, allow=mask),
        lambda: index.search([0], 4, allow=mask.tolist()),
        lambda: index.search_radius([0], 9, allow=mask),
        lambda: index.pairs(9, allow=mask),
        lambda: index.select(None, allow=mask),
        lambda: copy.copy(index).select(None, allow=mask),
    ):
        with pytest.raises(wn.InputError, match=r"index\.filter"):
            call()
    assert index.search([0], 4, allow=chosen).ids.tolist() == ["a1", "a2"]


@pytest.mark.parametrize("kind", [wn.IvfIndex, wn.QuantizedIndex])
def test_a_filter_never_gets_the_rows_that_are_given_its_default_ids_again(kind):
    index, x = kind(1, n_list=1, device="cpu"), np.arange(6)[:, None]
    index.build(x)
    chosen = index.filter([1, 5])
    index.build(x[:2], ["a", "b"])
    index.build(x[:2], [0, 1])
    assert index.add(x).tolist() == [*range(6, 12)]
    assert index.search([0], 9, allow=chosen).ids.tolist() == [1]
    index.build(x[::-1])
    with pytest.raises(wn.InputError, match="before build"):
        index.search([0], 9, allow=chosen)
    assert index.search([0], 9, allow=index.filter([1, 5])).ids.tolist() == [5, 1]


def test_a_dict_of_flags_is_refused():
    index = wn.FlatIndex(1, device="cpu")
    index.add([[0], [1]], ["a", "b"])
    for call in (index.filter, index.remove, lambda flags: index.search([0], 2, allow=flags)):
        with pytest.raises(wn.InputError, match="is a dict"):
            call({"a": True, "b": False})


def test_integers_that_look_like_a_mask_are_refused():
    index = wn.FlatIndex(1, device="cpu")
    index.add(np.arange(5)[:, None])
    for flags in (np.uint8([0, 0, 0, 1, 1]), [1] * 5):
        for call in (index.filter, index.remove, lambda flags: index.search([0], 5, allow=flags)):
            with pytest.raises(wn.InputError, match="may be a mask or ids"):
                call(flags)
    index.remove([2, 3, 4])
    assert index.search([0], 5, allow=[1, 0]).ids.tolist() == [0, 1]


@pytest.mark.parametrize("kind", [wn.FlatIndex, wn.IvfIndex, wn.QuantizedIndex])
@pytest.mark.parametrize("device", ["cpu", "webgpu"])
def test_no_search_leaves_its_filter_while_threads_change_the_index(device, kind, random):
    """An id's tenant is its remainder, through all of its removals and upserts."""
    x, stop = random.standard_normal((600, 4), np.float32), threading.Event()
    index = made(kind, x, np.arange(600) % 20, device)
    chosen = [index.filter(range(each, 600, 20)) for each in range(20)]

    def change(seed):
        own, changes = np.random.default_rng(seed), 0
        while not stop.wait(0.001):
            ids = own.choice(600, own.choice([1, 40]), replace=False)
            index.upsert(x[ids], ids, attributes={"tenant": ids % 20})
            changes += index.remove(own.choice(600, 3), missing_ok=True)
        return changes

    def search(seed):
        own, hits = np.random.default_rng(seed), 0
        for turn in range(45):
            tenant = own.integers(20, size=2)
            options = [
                {"where": {"tenant": tenant[0]}},
                {"allow": chosen[tenant[0]]},
                {"where": [{"tenant": each} for each in tenant]},
            ][turn % 3]
            scores, ids = index.search(x[turn : turn + 2], 40, **options)
            is_hit, wanted = np.isfinite(scores), tenant[:, None] if turn % 3 == 2 else tenant[0]
            assert (ids % 20 == wanted)[is_hit].all() and (
                is_hit.any(axis=0) if turn % 3 == 2 else is_hit
            ).all()
            hits += is_hit.sum()
        return hits

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    with ThreadPoolExecutor(6) as pool:
        changing = [pool.submit(change, seed) for seed in range(2)]
        try:
            assert min(pool.map(search, range(4))) > 500
        finally:
            stop.set()
            sys.setswitchinterval(interval)
    assert all(each.result() for each in changing)


def test_selective_filters_survive_a_limit_that_shrinks_during_the_call(dev, random, monkeypatch):
    x, tenant = random.standard_normal((4000, 8), np.float32), tenants(random, 4000)
    index, wheres = made(wn.FlatIndex, x, tenant, dev), [{"tenant": 25}, {"tenant": 1}]
    expected = index.search(x[:2], 3, where=wheres)
    limits = iter([4000])  # It follows the free memory, which other threads change.
    monkeypatch.setattr(type(Internals(index).searcher), "max_listed_rows", lambda _: next(limits, 2))
    assert_same(index.search(x[:2], 3, where=wheres), expected)
