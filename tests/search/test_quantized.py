"""QuantizedIndex: its estimates, its recall, and what it adds to IvfIndex."""

import copy
import json
import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import run_script, tuned
from oracle import METRICS, assert_exact, assert_same, assert_within, true_scores

import wgpu_native_ffi as wn
from wgpu_native_ffi.search.rabitq.originals import MemoryOriginals

ALL = 10**6  # As rescore: every row
HADAMARD = np.array([[(-1) ** (i & j).bit_count() for j in range(32)] for i in range(32)]) / np.sqrt(32)


def topics(random, count, dim):
    """Rows in eight clusters that overlap, and the clusters' centres."""
    centres = random.standard_normal((8, dim))
    return np.float32(centres[np.arange(count) % 8] + random.standard_normal((count, dim))), np.float32(
        centres
    )


def holding(rows, centroids, device, **options):
    index = wn.QuantizedIndex(rows.shape[1], device=device, **{"nprobe": len(centroids)} | options)
    index.train(centroids=centroids)
    index.add(rows)
    return index


def recall(found, queries, rows, metric="euclidean"):
    sign, hits = -1 if metric in ("cosine", "dot") else 1, []
    for query, ids in zip(queries, found.ids, strict=True):
        costs = sign * true_scores(np.float64(query), np.float64(rows), metric)[0]
        hits.append(costs[ids] <= np.sort(costs)[len(ids) - 1])
    return np.mean(hits)


def estimates_in(path, queries):
    """Every pair's estimate, from a file, by the formulas of docs/files.md."""
    with np.load(path) as file:
        arrays, header = dict(file), json.loads(file["header"].tobytes())
    metric, bits, dim = header["metric"], header["options"]["bits"], arrays["signs"].shape[1]
    centroids, norms = np.float64(arrays["centroids"]), np.linalg.norm(queries, axis=1, keepdims=True)
    if metric == "cosine":
        centroids /= np.maximum(np.linalg.norm(centroids, axis=1, keepdims=True), 1)
    q = np.float64(queries / norms if metric in ("cosine", "dot") else queries)
    v = np.pad(q - arrays["mean"], ((0, 0), (0, dim - q.shape[1])))
    for permutation, signs in zip(arrays["permutations"], arrays["signs"], strict=True):
        v = ((v[:, permutation] * signs).reshape(-1, 32) @ HADAMARD).reshape(v.shape)
    word, place = np.divmod(np.arange(dim), 32 // bits)
    levels = 2.0 * (
        arrays["codes"][:, word] >> np.uint32(8 * (place % 4) + bits * (place // 4)) & (2**bits - 1)
    )
    scale, bias = arrays["codes"][:, -2:].view(np.float32).T
    own = centroids[arrays["lists"]]
    estimates = bias + scale * (v @ (levels - (2**bits - 1)).T)
    if metric == "dot":
        return (estimates + q @ own.T) * norms
    squares = np.maximum(np.square(q[:, None] - own).sum(axis=2) - estimates, 0)
    return {"euclidean": np.sqrt(squares), "sqeuclidean": squares, "cosine": np.maximum(1 - squares / 2, -1)}[
        metric
    ]


@pytest.mark.parametrize(
    ("bits", "metric", "dim"),
    [(1, "euclidean", 70), (1, "dot", 33), (2, "cosine", 70), (4, "sqeuclidean", 70)],
)
def test_the_hits_are_the_rows_with_the_best_estimates_in_the_file(
    engine, random, tmp_path, bits, metric, dim
):
    x, centres = topics(random, 1530, dim)
    with holding(x[30:], centres, engine, bits=bits, metric=metric) as index:
        index.save(tmp_path / "index")
        scores, ids = index.search(x[:30], 10, rescore=0)
    right, sign = estimates_in(tmp_path / "index", x[:30]), -1 if metric in ("cosine", "dot") else 1
    np.testing.assert_allclose(scores, np.take_along_axis(right, ids, 1), 2e-5)
    np.testing.assert_allclose(scores, sign * np.sort(sign * right)[:, :10], 2e-5)


@pytest.mark.parametrize(("bits", "error"), [(1, 0.76), (2, 0.37), (4, 0.11)])
@pytest.mark.parametrize("spiky", [False, True])
def test_estimates_are_unbiased_and_as_close_as_the_best_quantizer_of_gaussians(
    engine, random, bits, error, spiky
):
    """``error`` is the tangent of the angle between a Gaussian vector and its best uniform levels."""
    x, queries = random.standard_normal((300, 300)), random.standard_normal((5, 300))
    x *= (random.random(x.shape) < 0.01) + 0.001 if spiky else 1
    x, queries = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (x, queries))
    with holding(x, np.zeros((1, 300)), engine, bits=bits, metric="dot") as index:
        scores, ids = index.search(queries, 300, rescore=0)
        assert index.search(x[:5], 1, rescore=0).scores == pytest.approx(1, abs=1e-4)
    errors = (scores - np.take_along_axis(queries @ x.T, ids, 1)) * np.sqrt(300) / error
    assert abs(errors.mean()) < 0.1 and 0.85 < errors.std() < 1.1


def apart(vectors):
    """Each second cluster goes a thousand times its size away."""
    return vectors + np.float32(1000) * (np.arange(len(vectors)) % 2)[:, None]


@pytest.mark.parametrize(
    ("metric", "move", "query_scale"),
    [
        ("euclidean", lambda x: x + 1000, 1),
        ("euclidean", apart, 1),
        ("euclidean", lambda x: x * 1e-25, 1),
        ("sqeuclidean", lambda x: x * 1e17, 1),
        ("dot", lambda x: x, 1e-6),
        ("dot", lambda x: x, 1e6),
        ("dot", lambda x: x * 1e-25, 1e25),
        ("cosine", lambda x: x * 1e-25, 1),
    ],
)
def test_recall_does_not_depend_on_where_the_rows_lie_or_on_their_scale(
    engine, random, metric, move, query_scale
):
    x, centres = topics(random, 2040, 70)
    centres /= np.sqrt(140) if metric == "cosine" else 1

    def recall_of(x, centres, scale):
        with holding(x[40:], centres, engine, metric=metric, nprobe=3) as index:
            return [
                recall(index.search(x[:40] * scale, 10, rescore=n), x[:40], x[40:], metric) for n in (0, 4)
            ]

    plain, moved = (
        recall_of(x, centres, 1),
        recall_of(move(x), centres if metric == "cosine" else move(centres), query_scale),
    )
    assert moved == pytest.approx(plain, abs=0.02) and plain[0] > 0.7 and plain[1] > 0.98


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_rescored_hits_are_exact_among_duplicates_and_zeros(engine, random, metric, dtype):
    x, centres = topics(random, 400, 70)
    x[100:110], x[7], x[8] = x[0], 0, x[0] * (1 + 1e-6)
    queries = np.vstack((x[:5], 0 * x[0]))
    with holding(x, centres, engine, metric=metric, dtype=dtype) as index:
        assert_exact(index.search(queries, 15, rescore=ALL), queries, x.astype(dtype), 15, metric)
        assert_exact(index.search(queries[:5], 1), queries[:5], x.astype(dtype), 1, metric)


@pytest.mark.parametrize(("metric", "scale"), [("euclidean", 1e-25), ("euclidean", 1e17), ("cosine", 1e-25)])
def test_rescored_hits_are_exact_for_tiny_and_huge_values(random, metric, scale):
    x, centres = (each * np.float32(scale) for each in topics(random, 200, 70))
    found = holding(x, centres, "cpu", metric=metric).search(x[:5], 9, rescore=ALL)
    assert_exact(found, x[:5], x, 9, metric)


def test_a_zero_row_and_a_zero_query_have_a_cosine_near_0(engine, random):
    x, centres = topics(random, 100, 70)
    x[7] = 0
    with holding(x, centres / 12, engine, metric="cosine", bits=4) as index:
        assert abs(index.search(x[:5], 1, rescore=0, allow=[7]).scores).max() < 0.05
        assert not index.search(x[7], 5, rescore=0).scores.any()


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_a_query_gets_the_same_bits_alone_and_in_a_batch_by_every_strategy(webgpu, random, bits):
    (x, centres), engine = topics(random, 4040, 70), tuned(webgpu)
    with holding(x[40:], centres, engine, bits=bits, nprobe=4) as index:
        for rescore, allow in ((0, None), (3, range(0, 4000, 2))):
            alone = [index.search(query, 10, rescore=rescore, allow=allow) for query in x[:40]]
            alone = wn.Neighbors(*map(np.stack, zip(*alone, strict=True)))
            for index.int8_screen in (False, True):
                assert_same(index.search(x[:40], 10, rescore=rescore, allow=allow), alone)
    assert {*dict(engine.passes)} == {"IvfScan", "IvfScreened(rabitq_float32)", "IvfScreened(rabitq_int8)"}


def test_the_int8_screen_changes_nothing_where_the_querys_rounding_decides(dev, random):
    """Two groups of clusters lie far apart, so one int8 query is too coarse for either."""
    x, centres = topics(random, 4040, 70)
    for distance in (10, 100, 1000):
        shift = np.float32(distance) * (np.arange(4040) % 2)[:, None]
        with holding((x + shift)[40:], centres + shift[:8], tuned(dev), bits=4, nprobe=4) as index:
            found = [index.search((x + shift)[:40], 10, rescore=0) for index.int8_screen in (False, True)]
        assert_same(*found)


def test_batches_blocks_and_threads_change_no_result(random):
    x, centres = topics(random, 2500, 20)
    whole = holding(x, centres, "cpu").search(x, 5)
    in_pieces = holding(
        x, centres, tuned("cpu", min_rescored_batch=1, rescored_values=150, encoded_values=999)
    )
    assert_same(in_pieces.search(x, 5), whole)
    with ThreadPoolExecutor(4) as pool:
        for start, found in enumerate(pool.map(lambda start: in_pieces.search(x[start:900:4], 5), range(4))):
            assert_same(found, wn.Neighbors(*(each[start:900:4] for each in whole)))


@pytest.mark.parametrize("dim", [1, 31, 16_384])
def test_the_least_and_the_greatest_dimensions(engine, random, dim):
    x, centres = topics(random, 64, dim)
    with holding(x, centres, engine, bits=1) as index:
        assert_exact(index.search(x[:3], 2), x[:3], x, 2, "euclidean")


def test_small_bindings_short_submissions_and_pages_change_no_result(dev, random):
    x, centres = topics(random, 3000, 70)
    limits = {"max_storage_buffer_binding_size": 16_384}
    with wn.Device(limits=limits) as small, holding(x, centres, dev, nprobe=3) as usual:
        index = holding(x, centres, tuned(small, submission_work=10**6, max_k=16), nprobe=3)
        for count, k in ((1, 5), (20, 5), (2, 50)):
            assert_same(index.search(x[:count], k, rescore=0), usual.search(x[:count], k, rescore=0))


def test_radius_search_the_graph_and_buffers(engine, random):
    x, centres = topics(random, 600, 70)
    with holding(x, centres, engine, bits=4) as index:
        assert_within(index.search_radius(x[:5], 12), x[:5], dict(enumerate(x)), 12, "euclidean")
        estimated = index.search_radius(x[0], 12, rescore=0)[0]
        assert_same(estimated, index.search(x[0], len(estimated.ids), rescore=0))
        assert (
            len(estimated.ids) > 32 and index.search(x[0], len(estimated.ids) + 1, rescore=0).scores[-1] > 12
        )
        assert (index.knn_graph(2).ids == wn.knn(x, x, 3, device="cpu").ids[:, 1:]).all()
        if engine != "cpu":
            with engine.device.upload(x) as there, holding(there, centres, engine, bits=4) as twin:
                assert_same(twin.search(there[:9], 5), index.search(x[:9], 5))


def hard_cases(random):
    """Unit rows, with queries and a drift for which the estimates' errors dwarf the gaps between scores."""
    x, centres = topics(random, 1520, 70)
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    drift = np.float32(5 * np.eye(70)[0])
    cases = {"ordinary": (x[20:], x[:20]), "short": (x[20:], 0.03 * x[:20])}
    return cases | {"drifted": (x[20:] + drift, x[:20] + drift)}, centres / 12


@pytest.mark.parametrize("case", ["ordinary", "short", "drifted"])
def test_by_default_each_query_gets_the_rescoring_that_it_needs(engine, random, case):
    cases, centres = hard_cases(random)
    rows, queries = cases[case]
    with holding(rows, centres, engine) as index:
        assert index.rescore is None and recall(index.search(queries, 10), queries, rows) >= 0.98
        assert case == "ordinary" or recall(index.search(queries, 10, rescore=4), queries, rows) < 0.8


def test_adaptive_rescoring_survives_tuning_and_saving_and_a_factor_is_fixed(random):
    cases, centres = hard_cases(random)
    rows, queries = cases["short"]
    index = holding(rows, centres, "cpu")
    index.tune(0.9)
    assert recall(copy.copy(index).search(queries, 10, nprobe=8), queries, rows) >= 0.98
    index.rescore = 4
    assert_same(copy.copy(index).search(queries, 10), index.search(queries, 10, rescore=4))
    index.rescore = None
    radius = np.sort(np.linalg.norm(rows - queries[0], axis=1))[4:6].mean()
    assert len(index.search_radius(queries[0], radius)[0].ids) == 5


def test_an_easy_query_rescores_few_rows_and_no_batch_changes_a_result(engine, random, monkeypatch):
    cases, centres = hard_cases(random)
    rows, counts, gather = cases["short"][0], [], MemoryOriginals.gather
    monkeypatch.setattr(MemoryOriginals, "gather", lambda *each: (counts.append(len(each[1])), gather(*each)))
    queries = rows[:6] * np.float32([1, 0.03, 0.2, 1, 0.1, 0.5])[:, None]
    with holding(rows, centres, tuned(engine, rescored_values=3000), nprobe=4) as index:
        alone = [index.search(query, 3) for query in queries]
        assert_same(index.search(queries, 3), wn.Neighbors(*map(np.stack, zip(*alone, strict=True))))
        counts.clear()
        index.search(queries[0], 1)
    assert sum(counts) < 20


def test_tune_chooses_nprobe_and_rescore(engine, random):
    x = topics(random, 1540, 40)[0]
    with wn.QuantizedIndex(40, bits=1, n_list=16, kmeans_iters=2, device=engine) as index:
        index.build(x[40:])
        index.remove(range(1400, 1500))
        found = index.tune(0.9, queries=x[:40])
        assert (index.nprobe, index.rescore) == found[:2] and found.rescore > 1 and found.queries == 40
        assert found.recall == pytest.approx(recall(index.search(x[:40], 10), x[:40], x[40:1440]))
        assert found.recall >= 0.9 > found.tried[found.nprobe - 1, found.rescore]
        assert found.tried[16, found.rescore] >= 0.975 > found.tried[16, found.rescore // 2]
        index.build(x[:100])
        assert (index.nprobe, index.rescore) == (1, None)
        assert index.tune(1).recall == 1


def test_without_originals_it_reports_estimates_and_says_what_needs_them(engine, random):
    x, centres = topics(random, 300, 20)
    with holding(x, centres, engine, originals=None) as index, holding(x, centres, engine) as twin:
        for each in (index, twin):
            each.upsert(x[:150] + 1, range(150, 300))
        assert index.rescore == 0 and index.originals is None
        assert_same(index.search(x[:4], 5), twin.search(x[:4], 5, rescore=0))
        for call in (
            lambda: index.get(0),
            lambda: index.knn_graph(1),
            lambda: index.tune(queries=x),
            lambda: index.search(x, 1, rescore=2),
            lambda: setattr(index, "rescore", 2),
            lambda: wn.QuantizedIndex(20, originals=None, rescore=4, device="cpu"),
        ):
            with pytest.raises(wn.StateError, match="originals=None"):
                call()


@pytest.mark.parametrize("originals", ["memory", "folder"])
def test_a_failed_add_changes_nothing(engine, random, tmp_path, originals):
    x, centres = topics(random, 900, 20)
    bad, place = np.vstack((x[300:], x[0] * np.nan)), tmp_path if originals == "folder" else originals

    def interrupt(done, total):
        raise KeyboardInterrupt

    with holding(
        x[:300], centres, tuned(engine, encoded_values=2000), originals=place, metric="dot"
    ) as index:
        before = index.search(x[:9], 5)
        with pytest.raises(wn.InputError, match="row 600"):
            index.add(bad)
        with pytest.raises(KeyboardInterrupt):
            index.add(-x[300:], progress=interrupt)
        assert_same(index.search(x[:9], 5), before)
        index.add(x[300:])
        assert (index.get(range(900)) == x).all()
    assert not os.listdir(tmp_path)


@pytest.mark.linux
def test_a_full_disk_and_a_forked_child_lose_no_originals(tmp_path):
    run_script(f"""
        import os, resource, signal
        x = np.random.default_rng(0).standard_normal((3000, 16), np.float32)
        index = wn.QuantizedIndex(16, originals={str(tmp_path)!r}, device="cpu")
        index.build(x[:100])
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        with pytest.raises(OSError, match="too large"):
            index.add(x[100:])
        parent_has_added, tell = os.pipe()
        if not (child := os.fork()):
            os.read(parent_has_added, 1)
            index.add(-x[100:200])
            os._exit(int((index.get(range(200)) != [*x[:100], *-x[100:200]]).any()))
        index.add(x[100:200])
        os.write(tell, b"!")
        assert os.waitpid(child, 0)[1] == 0 and (index.get(range(200)) == x[:200]).all()

        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        index.remove(range(100))  # There is no room to compact the file.
        assert len(index) == 100 and (index.get(index.ids) == x[100:200]).all()
    """)


@pytest.mark.parametrize(("bits", "dim"), [(1, 96), (2, 256), (4, 64)])
def test_a_row_takes_its_codes_and_at_most_16_bytes(random, bits, dim):
    x, centres = topics(random, 10_000, dim)
    with wn.Device() as device, holding(x[:0], centres, device, bits=bits) as index:
        before = device.memory.in_use
        index.add(x)
        index.search(x[0], 1)
        assert dim * bits / 8 < (device.memory.in_use - before) / len(x) <= dim * bits / 8 + 16.01


def test_it_is_the_way_out_that_a_full_index_names(random):
    x = topics(random, 24_000, 128)[0]
    with wn.Device(vram_budget=x.nbytes // 6) as device:
        for other in (
            wn.FlatIndex(128, device=device).add,
            wn.IvfIndex(128, dtype="float16", device=device).build,
        ):
            with pytest.raises(wn.OutOfMemoryError, match="use a QuantizedIndex"):
                other(x)
        with pytest.raises(wn.OutOfMemoryError, match="fewer bits"):
            wn.QuantizedIndex(128, bits=4, device=device).build(np.broadcast_to(x[0], (30_000, 128)))
        # Its default training sample would not fit either.
        with wn.QuantizedIndex(128, n_list=32, nprobe=32, kmeans_iters=2, device=device) as index:
            index.build(x)
            assert recall(index.search(x[:10], 10, rescore=20), x[:10], x) > 0.98
        assert device.memory.peak <= x.nbytes // 6


def test_a_full_index_can_be_tuned_and_free_memory_does_not_decide_the_lists(random):
    x = topics(random, 30_000, 128)[0]
    options = {"n_list": 8, "kmeans_iters": 2, "rescore": 4}
    with wn.Device(vram_budget=2**20) as device, wn.QuantizedIndex(128, device=device, **options) as index:
        index.train(x)
        with device.zeros(2**15), wn.QuantizedIndex(128, device=device, **options) as other:
            other.train(x)
            assert (other.centroids == index.centroids).all()
        with pytest.raises(wn.OutOfMemoryError) as refusal:
            index.add(x)
        index.add(x[: len(x) - (refusal.value.needed - refusal.value.available) // 44 - 1])
        assert device.memory.in_use > 0.95 * 2**20 and index.tune(0.5, queries=x[:3]).recall >= 0.5


def test_lists_that_cannot_be_held_are_refused_before_the_training(random):
    x = topics(random, 500, 70)[0]
    with wn.Device(limits={"max_storage_buffer_binding_size": 16_384}) as device:
        index = wn.QuantizedIndex(70, n_list=50, device=device)
        for call in (index.build, index.train):
            with pytest.raises(wn.InputError, match="at most 41 lists, not 50"):
                call(x, progress=lambda *_: pytest.fail("It has begun."))


def test_originals_in_a_folder_and_rows_from_a_map_take_no_host_memory(tmp_path, monkeypatch, random):
    monkeypatch.setattr("wgpu_native_ffi.search.vectors.BLOCK_VALUES", 2**15)
    np.save(tmp_path / "rows.npy", topics(random, 40_000, 256)[0])
    x, engine = np.load(tmp_path / "rows.npy", mmap_mode="r"), tuned("cpu", encoded_values=2**16)
    index = wn.QuantizedIndex(256, n_list=4, originals=tmp_path, device=engine)
    tracemalloc.start()
    try:
        index.build(x)
        assert index.search(x[-1], 1).ids == [39_999]
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bits": 3}, "1, 2 or 4"),
        ({"bits": True}, "1, 2 or 4"),
        ({"bits": 2.0}, "1, 2 or 4"),
        ({"rescore": -1}, "rescore must be"),
        ({"rescore": 1.5, "originals": None}, "rescore must be"),
        ({"originals": "disk"}, "a folder that exists"),
        ({"originals": True}, "a folder or None"),
        ({"dim": 16_385}, "from 1 to 16,384"),
        ({"n_list": 4, "nprobe": 5}, "nprobe must be"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(wn.InputError, match=message):
        wn.QuantizedIndex(**{"dim": 8, "device": "cpu"} | options)
