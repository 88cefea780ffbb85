"""Every searcher scores given candidates through one call, with the bits that a search reports."""

import numpy as np
import pytest
from helpers import Internals, filled
from oracle import METRICS, assert_exact, assert_same

import wgpu_native_ffi as wn
from wgpu_native_ffi.search.keys import unpack


def rescored(index, queries, candidates):
    table = Internals(index).table
    keys = table.read(table.searcher.rescore, queries, candidates)
    return wn.Neighbors(*unpack(keys, table.metric))


def drawn(random, queries, rows, count):
    return np.array([random.choice(rows, count, replace=False) for _ in range(queries)])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", [wn.FlatIndex, wn.IvfIndex, wn.QuantizedIndex])
def test_candidates_get_exact_scores_and_the_bits_of_a_search(engine, random, kind, metric):
    x = random.standard_normal((300, 8), np.float32)
    q = random.standard_normal((3, 8), np.float32)
    lists = {} if kind is wn.FlatIndex else {"n_list": 2, "nprobe": 2, "kmeans_iters": 1}
    index = kind(8, metric=metric, device=engine, **lists)
    getattr(index, "build", index.add)(x)
    candidates = drawn(random, 3, 300, 20)
    for query, rows, scores, ids in zip(q, candidates, *rescored(index, q, candidates), strict=True):
        assert_same(wn.Neighbors(scores, ids), index.search(query, 20, allow=rows))
        rows = np.sort(rows)
        assert_exact(wn.Neighbors(scores[None], rows.searchsorted(ids)[None]), [query], x[rows], 20, metric)


def test_bits_get_their_hamming_distances(engine, random):
    bits = random.random((100, 24)) < 0.5
    index = wn.BinaryIndex(24, device=engine)
    index.add(np.packbits(bits, axis=1))
    candidates = drawn(random, 4, 100, 30)
    scores, ids = rescored(index, np.packbits(bits[:4], axis=1), candidates)
    assert (np.sort(ids) == np.sort(candidates)).all() and (np.diff(scores) >= 0).all()
    assert (scores == (bits[ids] != bits[:4, None]).sum(axis=2)).all()


@pytest.mark.parametrize(("queries", "count"), [(40, 50), (2, 1500)])
def test_more_candidates_than_one_search_can_list(random, queries, count):
    x = random.standard_normal((3000, 8), np.float32)
    candidates = drawn(random, queries, 3000, count)
    with wn.Device(limits={"max_storage_buffer_binding_size": 40_000}) as device:
        scores, ids = rescored(filled(x, device=device), x[:queries], candidates)
    assert (np.sort(ids) == np.sort(candidates)).all() and (np.diff(scores) >= 0).all()
    np.testing.assert_allclose(scores, np.linalg.norm(x[ids] - x[:queries, None], axis=2), 1e-5)
