"""No screen changes a bit of any result."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import METRICS, assert_same
from screening import HOSTILE, KINDS, decaying, pair, same_by, screening_by, screens

import wgpu_native_ffi as wn

each_screen = pytest.mark.parametrize("screen", ["int8", "prefix"])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("screen", "kind"), [(screen, kind) for screen in KINDS for kind in KINDS[screen]])
def test_hostile_rows_give_the_same_bits(plain, random, screen, kind, metric):
    x, q = HOSTILE[screen](kind, 2500, 38 if screen == "prefix" else 20, random)
    engine = screening_by(screen, plain)
    both = pair(x, engine, metric=metric)
    for queries in (q[-1:], q):
        assert same_by(engine, both, queries, 6) == [screen]


@each_screen
@settings(max_examples=25)
@given(
    data=st.data(),
    metric=st.sampled_from(["euclidean", "cosine"]),
    k=st.sampled_from([1, 10, 100]),
    share=st.sampled_from([1, 0.5, 0.02]),
    seed=st.integers(0, 2**16),
)
def test_filters_and_radii_give_the_same_bits(dev, screen, data, metric, k, share, seed):
    random = np.random.default_rng(seed)
    dim = 33 if screen == "prefix" else data.draw(st.sampled_from([3, 33, 128]))
    x, q = HOSTILE[screen](data.draw(st.sampled_from(KINDS[screen])), 2200, dim, random)
    allow = random.random(2200) < share
    on, off = pair(x, screening_by(screen, dev), metric=metric)
    for queries in (q[:1], q[:5]):
        found = on.search(queries, k, allow=allow)
        assert_same(found, off.search(queries, k, allow=allow))
        radius = found.scores[0, -1]
        for both in zip(on.search_radius(queries, radius), off.search_radius(queries, radius), strict=True):
            assert_same(*both)


@each_screen
def test_codes_follow_changes_over_many_bindings(random, monkeypatch, screen):
    monkeypatch.setenv("WGPU_NATIVE_FFI_CHECKED", "1")
    x = decaying(2200, 20, random)
    q = decaying(3, 20, random)
    other = decaying(3800, 20, random, axes=1)
    with wn.Device(limits={"max_storage_buffer_binding_size": 40_000}) as device:
        engine = screening_by(screen, device)
        both = pair(x, engine, dtype="float16")
        for change in (
            lambda index: index.add(q[:2]),
            lambda index: index.add(other[:3]),  # Too few for a new basis
            lambda index: index.add(other[3:] + 100),  # The centre moves.
            lambda index: index.remove(range(0, 6000, 7)),
            lambda index: index.remove([i for i in range(3000) if i % 7]),
        ):
            for index in both:
                index.search(q[0], 1)
                change(index)
            for queries in (other[:1], np.concatenate([q, other[:3] + 100])):
                assert same_by(engine, both, queries)[0] == screen


@each_screen
def test_lists_the_graph_pairs_and_knn(dev, random, screen):
    x = decaying(4000, 20, random)
    engine = screening_by(screen, dev)
    assert same_by(engine, pair(x, engine, wn.IvfIndex, n_list=4, nprobe=3, kmeans_iters=1), x[:12]) == [
        screen
    ]
    assert_same(*(wn.knn(x[:12], x, 3, device=engine, int8_screen=on) for on in (True, False)))
    assert screens(engine) == [screen, "float32"]
    both = pair(x[:1200], engine)
    assert_same(*(index.knn_graph(2) for index in both))
    assert screens(engine) == [screen, "float32"]
    found, right = (index.pairs(0.45) for index in both)
    assert len(right[0]) and all(map(np.array_equal, found, right))
