import itertools
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import filled, tuned
from oracle import METRICS, assert_exact, assert_exact_among, assert_same

import wgpu_native_ffi as wn
from wgpu_native_ffi.compute.cpu import norms
from wgpu_native_ffi.search.cpu import searcher
from wgpu_native_ffi.search.cpu.scan import compute_dots, dot_error_bound


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("order", ["shuffled", "worst first", "best first"])
@pytest.mark.parametrize("k", [1, 10, 400])
def test_the_size_of_the_blocks_changes_no_bit(random, metric, order, k):
    x, q = np.round(random.standard_normal((3000, 6)), 1) + 3, random.standard_normal((9, 6))
    if order != "shuffled":
        x = x[np.argsort(x.sum(axis=1))[:: 1 if order == "best first" else -1]]
    whole = filled(x, metric, "cpu").search(q, k)
    assert_exact(whole, q, x, k, metric)
    assert_same(filled(x, metric, tuned("cpu", block_pairs=900)).search(q, k), whole)


def test_the_score_matrix_is_never_held_whole(random):
    index = filled(random.standard_normal((100_000, 4)), device="cpu")
    tracemalloc.start()
    index.search(random.standard_normal((2000, 4)), 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 2**20  # It would be 800 MB.


def index_of(kind, rows, metric="euclidean", device="cpu"):
    """Its IVF lists have the first 12 rows for centroids, and it probes 4."""
    options = {"metric": metric, "dtype": rows.dtype, "device": device}
    if kind == "flat":
        index = wn.FlatIndex(rows.shape[1], **options)
    else:
        (index := wn.IvfIndex(rows.shape[1], nprobe=4, **options)).train(centroids=rows[:12])
    index.add(rows)
    return index


def assert_alone_as_in_a_batch(index, queries, k, **options):
    batch = index.search(queries, k, **options)
    for query, *hits in zip(queries, *batch, strict=True):
        assert_same(index.search(query, k, **options), wn.Neighbors(*hits))
    return batch


AWKWARD = {
    "plain": lambda x: x,
    "ties": np.round,
    "off centre": lambda x: x + 5,
    "far from the origin": lambda x: x + 1000,
    "near duplicates": lambda x: np.arange(x.shape[1]) % 3 - 1 + x / 300,
    "subnormal halves": lambda x: x * 2e-5,
    "mostly zeros": lambda x: np.where(x > 1, x * 1e-4, 0),
    "largest halves": lambda x: np.clip(x * 50_000, -65_504, 65_504),
    "mixed norms": lambda x: x * np.logspace(-7, 4, len(x))[:, None],
}


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("data", AWKWARD)
@pytest.mark.parametrize("dim", [1, 7, 64])
def test_one_query_is_exact_and_gets_the_bits_of_a_batch(random, metric, dtype, data, dim):
    x, q = (AWKWARD[data](random.standard_normal((count, dim))) for count in (1500, 8))
    x = random.permutation(x).astype(dtype)
    flat = index_of("flat", x, metric, tuned("cpu", block_pairs=750))
    assert_exact(assert_alone_as_in_a_batch(flat, q, 10), q, x, 10, metric)
    assert_alone_as_in_a_batch(index_of("ivf", x, metric), q, 10)


@pytest.mark.parametrize("metric", ["euclidean", "dot"])
@pytest.mark.parametrize("norm", [1e-30, 1e-20, 3e18])
@pytest.mark.parametrize("scale", [1, 15_000])
def test_float16_rows_meet_a_query_of_any_norm(random, metric, norm, scale):
    x, q = (random.uniform(-4, 4, (900, 33)) * scale).astype(np.float16), random.standard_normal((5, 33))
    q *= norm / np.linalg.norm(q, axis=1, keepdims=True)
    assert_exact(assert_alone_as_in_a_batch(index_of("flat", x, metric), q, 5), q, x, 5, metric)


@pytest.mark.parametrize("column", [0, 1, 2])
@pytest.mark.parametrize("factor", [1, -3e18, 1e-25])
def test_the_error_bound_holds_for_every_finite_half(random, column, factor):
    halves = np.arange(2**16).astype(np.uint16).view(np.float16)
    x = np.zeros((np.isfinite(halves).sum(), 3), np.float16)
    x[:, column] = halves[np.isfinite(halves)]
    query = np.eye(3, dtype=np.float32)[column] * np.float32(factor)
    with np.errstate(all="ignore"):
        found = compute_dots(x, [slice(0, len(x))], query, len(x))
    slope, margin = dot_error_bound(x, abs(factor))
    values = x[:, column].astype(np.float64)
    assert (np.abs(found - values * query[column]) <= slope * np.abs(values) + margin).all()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("kind", ["flat", "ivf"])
@pytest.mark.parametrize("share", [1, 0.6, 0.1])
def test_one_query_in_many_blocks_keeps_to_its_filter_and_radius(random, metric, dtype, kind, share):
    x, q = (random.standard_normal((2000, 5)) + 4).astype(dtype), random.standard_normal((9, 5)) + 4
    index, allow = index_of(kind, x, metric, tuned("cpu", block_pairs=150)), random.random(2000) < share
    hits = assert_alone_as_in_a_batch(index, q, 20, allow=allow)
    assert_same(hits, index_of(kind, x, metric).search(q, 20, allow=allow))
    if kind == "flat":
        assert_exact_among(hits, q, {i: x[i] for i in np.flatnonzero(allow)}, 20, metric)
    for query, scores, ids in zip(q, *hits, strict=True):
        within = index.search_radius(query, scores[9], allow=allow)[0]
        assert len(within.ids) >= 10 and within.ids[:20].tolist() == ids[: len(within.ids)].tolist()


def assert_ivf_holds(index, vectors, queries):
    """It has these vectors by id, and finds the nearest in the nearest lists, or in all."""
    rows, ids = np.array(list(vectors.values())), np.array(list(vectors))
    np.testing.assert_array_equal(index.get(ids), rows)
    centroids = index.centroids.astype(np.float64)
    labels = np.linalg.norm(rows[:, None] - centroids, axis=2).argmin(axis=1)
    for query, *hits in zip(queries, *assert_alone_as_in_a_batch(index, queries, 3), strict=True):
        probed = np.isin(labels, np.linalg.norm(centroids - query, axis=1).argsort()[: index.nprobe])
        found = wn.Neighbors(*(each[None] for each in hits))
        assert_exact_among(found, [query], dict(zip(ids[probed], rows[probed], strict=True)), 3, "euclidean")
    everywhere = assert_alone_as_in_a_batch(index, queries, 3, nprobe=index.n_list)
    assert_exact_among(everywhere, queries, vectors, 3, "euclidean")


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_lists_follow_additions_and_removals(random, dtype):
    x, q = random.standard_normal((1500, 64)).astype(dtype), random.standard_normal((8, 64))
    index = index_of("ivf", x[:600], device=tuned("cpu", block_values=2**18))
    vectors, end = dict(enumerate(x[:600])), 600
    for count in (0, 1, 30, 100, 5, -300, 2, 700):
        if count < 0:
            index.remove(gone := random.choice(list(vectors), -count, replace=False))
            vectors = {i: row for i, row in vectors.items() if i not in gone}
        new = x[end : (end := end + max(count, 0))]
        vectors |= zip(index.add(new).tolist(), new, strict=True)
        assert_ivf_holds(index, vectors, np.vstack((q, x[end - 1])))


@pytest.mark.parametrize("then", ["search", "add", "remove"])
def test_an_interruption_while_the_rows_are_sorted_loses_none(random, then):
    x, device = random.standard_normal((200, 2)).astype(np.float32), tuned("cpu", block_values=2**13)

    def interrupt(frame, event, argument):
        if frame.f_code.co_name in ("arrange", "_finish_move"):
            frame.f_trace_opcodes = True
            if next(steps) == victim:
                raise KeyboardInterrupt
            return interrupt

    for victim in itertools.count(0, 3):  # noqa: B007
        index, steps, tracer = index_of("ivf", x[:150], device=device), itertools.count(), sys.gettrace()
        sys.settrace(interrupt)
        try:
            index.search(x[0], 1)
            break
        except KeyboardInterrupt:
            vectors = dict(enumerate(x[:150]))
        finally:
            sys.settrace(tracer)
        if then == "add":
            vectors |= zip(index.add(x[150:]).tolist(), x[150:], strict=True)
        elif then == "remove":
            index.remove(range(100, 150))
            vectors = dict(enumerate(x[:100]))
        assert_ivf_holds(index, vectors, x[:1])
    assert victim > 30


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["flat", "ivf"])
def test_the_rows_are_never_copied_whole(random, kind):
    x = random.standard_normal((60_000, 256), np.float32).astype(np.float16)
    index = index_of(kind, x, device=tuned("cpu", block_values=2**20, block_pairs=2**16))
    assert peak_bytes(lambda: index.search(x[0], 10)) < x.nbytes / 3


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
@pytest.mark.parametrize("kind", ["flat", "ivf"])
def test_a_search_after_one_new_row_prepares_only_that_row(random, monkeypatch, kind, metric):
    x = random.standard_normal((20_003, 8), np.float32) + 5
    index, normed = index_of(kind, x[:20_000], metric), []
    index.search(x[0], 1)
    monkeypatch.setattr(
        searcher, "norms", lambda rows, centre: normed.append(len(rows)) or norms(rows, centre)
    )
    for row in x[20_000:]:
        index.add(row)
        index.search(row, 1)
    assert sum(normed) == 3


@pytest.mark.parametrize("kind", ["flat", "ivf"])
def test_threads_share_float16_searches(random, kind):
    x, q = random.standard_normal((8000, 96)).astype(np.float16), random.standard_normal((200, 96))
    index = index_of(kind, x)
    with ThreadPoolExecutor(4) as pool:
        scores, ids = zip(*pool.map(lambda query: index.search(query, 5), q), strict=True)
    assert_same(wn.Neighbors(np.array(scores), np.array(ids)), index.search(q, 5))
