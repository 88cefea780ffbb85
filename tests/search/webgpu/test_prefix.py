"""The screen on leading principal components bounds every score, is chosen where it pays, and falls back."""

import threading

import numpy as np
import pytest
from helpers import AUTOMATIC_INT8, Internals, tuned
from oracle import METRICS, assert_same
from screening import KINDS, against_prefix, decaying, forced, pair, same_by, screens

import wgpu_native_ffi as wn
from wgpu_native_ffi.search.tuning import EngineTuning
from wgpu_native_ffi.search.webgpu import prefix
from wgpu_native_ffi.search.webgpu.quantizers import Directions, Prefix


@pytest.mark.parametrize("k", [4, 300])
def test_thousands_of_candidates_with_one_upper_bound(plain, random, k):
    x = np.hstack([np.ones((9004, 1)), np.zeros((9004, 37))])
    x[::2, :15] = 3 * random.standard_normal((4502, 15))
    x[1::2, 15:] = random.choice([-0.1, 0.1], (4502, 23))
    both = pair(x[4:], engine := forced(plain))
    assert same_by(engine, both, x[:4], k) == ["prefix"]


@pytest.mark.parametrize(("dim", "components"), [(38, 16), (700, 512)])
@pytest.mark.parametrize("kind", KINDS["prefix"])
def test_the_codes_bound_every_dot_product_and_tightly(dev, random, kind, dim, components):
    x = np.concatenate(against_prefix(kind, 301, dim, random)).astype(np.float32)
    index = pair(x, tuned(dev, forced_components=components), metric="dot")[0]
    index.search(x[0], 1)
    cache = Internals(index).screen_chooser.prefix
    codes, info = (each.read()[: len(x)] for each in cache[cache.store.chunks[0]])
    scale, residual, norm = (
        each.view(np.float32).astype(np.float64)
        for each in (info[:, 0] & 0xFFFF0000, info[:, 0] << 16, info[:, 1].copy())
    )
    x, decoded = x.astype(np.float64), codes.view(np.int8) * scale[:, None]
    np.testing.assert_allclose(norm, np.linalg.norm(x, axis=1), 55 * 2.0**-23)
    upper = decoded @ decoded.T + np.outer(norm + residual, residual) + np.outer(residual, norm)
    assert (upper >= x @ x.T).all()
    if kind != "tiny":  # Its scales stop at 2^-100.
        heads = x @ cache.quantizer.axes.T
        tails = np.linalg.norm(x - heads @ cache.quantizer.axes, axis=1)
        assert (upper <= heads @ heads.T + np.outer(tails, tails) + 0.08 * np.outer(norm, norm) + 1e-15).all()


def test_inverted_lists_and_selective_filters(dev, random):
    (x, q), engine = against_prefix("decaying", 6000, 38, random), forced(dev, max_listed_share=0.5)
    both = pair(x, engine, wn.IvfIndex, n_list=6)
    for index in both:
        index.set_attributes(range(6000), {"tenant": np.arange(6000) % 3})
    for count in (4, 12):
        for options in ({"nprobe": 3}, {"nprobe": 6, "where": [{"tenant": i % 2} for i in range(count)]}):
            assert same_by(engine, both, q[:count], **options) == ["prefix"]


def test_rows_too_long_for_the_bound_get_no_prefix(dev, random):
    index = pair(x := random.standard_normal((20, 4097)), forced(dev))[0]
    assert index.search(x[3], 1).ids == [3] and not fitted(index)


@pytest.fixture
def automatic(dev):
    """An engine that treats 6,000 rows of 128 as it does a million."""
    sizes = dict(min_prefix_values=5000 * 128, min_capacity=0, max_rescored=1000, candidate_cost=10)
    return tuned(dev, **AUTOMATIC_INT8, **sizes)


def fitted(index):
    codes = Internals(index).screen_chooser.prefix
    return codes and codes.quantizer


def code_bytes(index):
    return sum(block.size for cache in Internals(index).screen_chooser.caches for block in cache.blocks)


@pytest.mark.parametrize("metric", METRICS)
def test_it_is_chosen_by_the_pass_rate(automatic, random, metric):
    for power, chosen in ((1, "prefix"), (0.3, "int8"), (0, "int8")):
        x = decaying(6007, 128, random, power) * 50
        both = pair(x[7:], automatic, choice=None, metric=metric)
        both[0].search(x[0], 1)
        assert [same_by(automatic, both, x[:count]) for count in (1, 7)] == [[chosen]] * 2
        assert (code_bytes(both[0]) < 6000 * 80 + 2**16) == (chosen == "prefix")


def test_more_components_are_kept_where_the_energy_is_spread(automatic, random):
    kept = []
    for rank in (50, 120, 180):
        index = pair(random.standard_normal((3000, rank)) @ np.eye(rank, 256), automatic, choice=None)[0]
        index.search(np.ones(256), 1)
        kept.append(fitted(index).components)
    assert kept == [64, 128, 192]


def test_inverted_lists_keep_more_components_as_a_query_visits_fewer_rows(dev, random, monkeypatch):
    monkeypatch.setattr(prefix, "PROBE_ROWS", 16)
    x, kept = random.standard_normal((800, 100)) @ np.eye(100, 192), []
    for kind, options in ((wn.FlatIndex, {}), (wn.IvfIndex, {"n_list": 2})):
        index = kind(
            192, device=tuned(dev, **AUTOMATIC_INT8, min_prefix_values=0, candidate_cost=0.3), **options
        )
        getattr(index, "build", index.add)(x)
        index.search(x[0], 1)
        kept.append(fitted(index).components)
    assert kept == [64, 128]


def test_it_is_not_used_for_a_k_whose_candidates_would_overflow():
    loose = Prefix(np.eye(255, 1536), inflation=60)
    assert [loose.suits(k, 20_000_000, EngineTuning()) for k in (10, 1000)] == [True, False]
    assert loose.suits(1000, 20_000_000, EngineTuning(max_rescored=2**20))


def test_long_rows_get_nearly_the_same_axes(random, monkeypatch):
    units = Directions.from_vectors(decaying(2000, 200, random), None).units
    exact = Prefix(prefix.principal_axes(units)[:63], 1)
    monkeypatch.setattr(prefix, "MAX_EIGEN_DIM", 128)
    monkeypatch.setattr(prefix, "MAX_COMPONENTS", 64)
    axes = prefix.principal_axes(units)[:63]
    np.testing.assert_allclose(axes @ axes.T, np.eye(63), atol=1e-12)
    assert exact.tail_share(units) < Prefix(axes, 1).tail_share(units) < 1.1 * exact.tail_share(units)


def unlike(count, random):
    """Queries along the trailing axes of `decaying`"""
    return decaying(count, 128, random, power=-0.4)


def test_a_rare_failure_is_retried_without_more_codes(automatic, random):
    x = decaying(6000, 128, random)
    both = pair(x, automatic, choice=None, metric="dot")
    both[0].search(x[0], 1)
    size = code_bytes(both[0])
    assert same_by(automatic, both, np.concatenate([x[:40], unlike(1, random)])) == ["prefix", "float32"]
    assert same_by(automatic, both, x[:40]) == ["prefix"] and code_bytes(both[0]) == size


def test_unlike_queries_get_plain_int8_until_the_prefix_works_again(automatic, random):
    x, q = decaying(6000, 128, random), unlike(600, random)
    both = pair(x, automatic, choice=None, metric="dot")
    both[0].search(x[0], 1)
    used = [same_by(automatic, both, each) for each in q[:7]]
    assert used == [["prefix", "float32"]] * 3 + [["prefix", "int8"]] + [["int8"]] * 3
    for index in both:
        index.add(q[:2])  # Both kinds of codes follow.
    used = [same_by(automatic, both, q[i % 2] if i < 2 else x[i])[0] for i in range(14)]
    assert used == ["int8"] * 12 + ["prefix"] * 2
    assert same_by(automatic, both, q[2:]) == ["int8"]  # A large batch is compared with the rows first.
    assert same_by(automatic, both, x[:8], k=400)[0] == "int8"


def test_it_is_not_tried_again_while_the_queries_stay_unlike_the_rows(automatic, random):
    index = wn.FlatIndex(128, metric="dot", device=automatic)
    index.add(decaying(6000, 128, random))
    for query in unlike(25, random):
        index.search(query, 4)
    assert "prefix" not in screens(automatic)[-20:]


def test_the_prefix_is_tried_ever_less_while_some_of_the_queries_fail_it(automatic, random):
    x = decaying(6000, 128, random)
    index, queries = wn.FlatIndex(128, metric="dot", device=automatic), x[:150].copy()
    index.add(x)
    queries[::3] = unlike(50, random)
    for query in queries:
        index.search(query, 4)
    assert screens(automatic)[-100:].count("prefix") <= 6


def test_warm_up_compiles_for_the_prefix_and_its_fallbacks(automatic, random):
    x = decaying(6000, 128, random)
    index = wn.FlatIndex(128, metric="dot", device=automatic)
    index.add(x)
    automatic.gpu.kernels.clear()
    index.warm_up()
    compiled = len(automatic.gpu.kernels)
    automatic.passes.clear()
    for queries in (x[:1], x[:7], x[:40], *unlike(5, random), unlike(5, random)):
        index.search(queries, 4)
    assert {"prefix", "int8"} <= {*screens(automatic)}
    assert len(automatic.gpu.kernels) == compiled <= 40


def test_threads_share_the_making_of_plain_codes(automatic, random):
    x = decaying(6000, 128, random)
    on, off = pair(x, automatic, choice=None, metric="dot")
    on.search(x[0], 1)
    right, found = off.search(x[:70], 300), []
    threads = [threading.Thread(target=lambda: found.append(on.search(x[:70], 300))) for _ in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert len(found) == 3 and code_bytes(on) > 6000 * 200
    for each in found:
        assert_same(each, right)


def test_rows_from_another_distribution_get_a_new_basis(automatic, random):
    x, other = (random.standard_normal((6000, 50)) @ np.eye(50, 128, first) for first in (0, 50))
    both = pair(x[:5000], automatic, choice=None)
    both[0].search(x[0], 1)
    first = fitted(both[0])
    for index in both:
        index.add(x[5000:])
    assert same_by(automatic, both, x[:3]) == ["prefix"] and fitted(both[0]) is first
    for index in both:
        index.add(other[:2000])
    assert same_by(automatic, both, other[:3])[-1] == "int8" and not fitted(both[0])
    for index in both:
        index.remove(range(5000))
        index.remove(range(5000, 6000))
        index.add(other[2000:])
    assert same_by(automatic, both, other[:3])[-1] == "prefix"
    assert fitted(both[0]).tail_share(Directions.from_vectors(other, None).units) < 1e-4


def test_a_centre_that_moves_along_a_leading_axis_hides_no_drift(automatic, random):
    x, other = (random.standard_normal((6000, 50)) @ np.eye(50, 128, first) for first in (0, 50))
    other[:, 0] = 1000
    index = wn.FlatIndex(128, device=automatic)
    index.add(x)
    index.search(x[0], 1)
    first = fitted(index)
    index.add(other)
    index.remove(range(6000))
    assert index.search(other[0], 1).ids == [6000] and first and fitted(index) is not first


def test_its_codes_and_basis_give_way_and_come_back(random):
    x = decaying(4000, 32, random)
    with wn.Device(vram_budget=2**20) as device:
        index = wn.FlatIndex(32, device=(engine := tuned(device, **AUTOMATIC_INT8, forced_components=16)))
        index.add(x)
        held = device.memory.in_use
        for _ in range(2):
            assert index.search(x[9], 1).ids == [9] and screens(engine) == ["prefix"]
            assert device.memory.in_use == held
            with device.zeros(2**20 - held - 1000, np.uint8):
                assert device.memory.pooled <= 1000
        assert device.memory.peak <= 2**20
        index.close()
        assert device.memory.in_use == 0 and code_bytes(index) == 0


def with_free(device, nbytes):
    return device.zeros(device.memory.budget - device.memory.in_use - nbytes, np.uint8)


def test_plain_codes_do_not_evict_the_prefix(automatic, random):
    x = decaying(6000, 128, random)
    with wn.Device(vram_budget=2**23) as device:
        index = wn.FlatIndex(
            128, device=(engine := tuned(device, **vars(automatic.tuning))), int8_screen=True
        )
        index.add(x)
        index.search(x[0], 1)
        with with_free(device, 1_100_000):  # For either kind of codes, but not both
            for k in (1, 300):
                index.search(x[0], k)
            engine.passes.clear()
            assert index.search(x[9], 1).ids == [9] and screens(engine) == ["prefix"]


def test_the_fit_waits_until_its_codes_have_memory(automatic, random):
    x = decaying(6000, 128, random)
    with wn.Device(vram_budget=2**23) as device:
        index = wn.FlatIndex(128, device=(engine := tuned(device, **vars(automatic.tuning))))
        index.add(x)
        with with_free(device, 200_000):
            assert index.search(x[9], 1).ids == [9] and screens(engine) == ["float32"]
        assert index.search(x[9], 1).ids == [9] and screens(engine)[-1] == "prefix"


def test_an_index_with_a_prefix_can_be_cleared(dev, random):
    index = pair(x := decaying(100, 32, random), forced(dev))[0]
    index.search(x[0], 1)
    index.clear()
    assert not len(index) and not fitted(index)
