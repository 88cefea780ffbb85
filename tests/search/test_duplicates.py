"""`duplicates`, against SciPy's connected components of a float64 brute force."""

import tracemalloc

import numpy as np
import pytest
from helpers import filled, tuned
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import METRICS, true_scores
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import wgpu_native_ffi as wn
from wgpu_native_ffi._util.disjoint_sets import DisjointSets
from wgpu_native_ffi.search import pairs


def true_groups(x, radius, metric):
    scores = np.array([true_scores(row, x, metric)[0] for row in x])
    assert not np.isclose(scores, radius, rtol=1e-4).any()
    is_close = scores >= radius if metric in ("cosine", "dot") else scores <= radius
    return connected_components(is_close, directed=False)[1].astype(np.int64)


@pytest.mark.parametrize("crowded_hits", [3, 256])
@pytest.mark.parametrize("metric", METRICS)
def test_the_groups_are_the_components_of_the_close_pairs(engine, random, monkeypatch, metric, crowded_hits):
    monkeypatch.setattr(pairs, "CROWDED_HITS", crowded_hits)
    x = random.integers(-4, 5, (200, 3)).astype(float)
    x[random.random(200) < 0.2] = x[0]
    radius = {"cosine": 0.9654, "dot": 30.5}.get(metric, 1.2)
    index = filled(x, metric, tuned(engine, max_progress_step=64, min_skipping_batch=1))
    index.remove(range(0, 200, 7))

    expected = true_groups(x[index.ids], radius, metric)
    assert 2 < expected.max() < 150
    np.testing.assert_array_equal(index.duplicates(radius), expected, strict=True)


@pytest.mark.parametrize("kind", [wn.FlatIndex, wn.IvfIndex, wn.QuantizedIndex, wn.BinaryIndex])
def test_every_kind_of_index_has_them(engine, kind):
    index = kind(8 if kind is wn.BinaryIndex else 1, device=engine)
    getattr(index, "build", index.add)([[240], [0], [1], [3], [240], [94]], [*"fedcba"])
    options = {"nprobe": index.n_list} if hasattr(index, "nprobe") else {}
    reports = []
    groups = index.duplicates(2, progress=lambda *report: reports.append(report), **options)
    assert groups.tolist() == [0, 1, 1, 1, 0, 2]
    assert index.duplicates(0, **options).tolist() == [0, 1, 2, 3, 0, 4] and reports[-1] == (6, 6)
    with pytest.raises(wn.InputError, match="radius must be"):
        index.duplicates(-1)
    index.clear()
    assert index.duplicates(1).tolist() == []


def test_lists_group_the_pairs_that_they_find(random):
    index = wn.IvfIndex(2, n_list=30, nprobe=1, device="cpu")
    index.build(random.random((1000, 2)))
    first, second, _ = index.pairs(0.04)
    graph = coo_array((np.ones(len(first)), (first, second)), (1000, 1000))
    groups = index.duplicates(0.04)
    np.testing.assert_array_equal(groups, connected_components(graph, directed=False)[1])
    assert groups.max() > index.duplicates(0.04, nprobe=30).max()


@pytest.mark.parametrize("device", ["cpu", "dev"])
def test_thousands_of_copies_take_memory_in_proportion_to_the_rows(request, random, device):
    x = random.standard_normal((5000, 4))
    is_copy = random.random(len(x)) < 0.8
    is_copy[0] = True
    x[is_copy] = x[0]
    engine = tuned("cpu" if device == "cpu" else request.getfixturevalue(device), block_pairs=2**16)
    index = filled(x, device=engine)
    index.search(x[0], 1)

    tracemalloc.start()
    groups = index.duplicates(1e-3)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(groups, np.where(is_copy, 0, np.cumsum(~is_copy)))
    assert peak_bytes < is_copy.sum() ** 2 / 2  # That is one byte for each pair.


@settings(max_examples=40)
@given(seed=st.integers(0, 2**32), edges=st.integers(0, 400), is_chain=st.booleans())
def test_disjoint_sets_have_their_least_items_as_roots(seed, edges, is_chain):
    random = np.random.default_rng(seed)
    firsts = random.integers(299, size=edges)
    seconds = firsts + 1 if is_chain else random.integers(300, size=edges)
    sets = DisjointSets(300)
    for part in np.array_split(np.arange(edges), 3):
        sets.join(firsts[part], seconds[part])

    labels = connected_components(coo_array((np.ones(edges), (firsts, seconds)), (300, 300)), directed=False)[
        1
    ]
    least_items = np.unique(labels, return_index=True)[1]
    np.testing.assert_array_equal(sets.find_roots(np.arange(300)), least_items[labels])
