"""The IVF index finds exactly the best rows of the lists that it should probe."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import Internals, filled, fitting_rows, tuned
from inverted import assert_probes, built, labels_of
from oracle import METRICS, assert_same, assert_within
from screening import decaying, screens

import wgpu_native_ffi as wn


@pytest.mark.parametrize("metric", METRICS)
def test_hits_are_the_best_of_the_best_lists_alone_or_in_a_batch(engine, metric, random):
    x, q = (
        random.standard_normal((9000, 16)) * random.uniform(1, 2, (9000, 1)),
        random.standard_normal((40, 16)),
    )
    index = built(x, engine, metric=metric, n_list=12, training_sample_size=600)
    batch = assert_probes(index, q, 5, 4)
    assert_same(assert_probes(index, q[:1], 5, 4), wn.Neighbors(batch.scores[:1], batch.ids[:1]))
    flat = filled(x, metric, engine)
    for queries in (q, q[:1]):
        assert_same(index.search(queries, 5, nprobe=12), flat.search(queries, 5))


def test_one_query_is_scanned_and_a_batch_is_screened_each_in_one_pass(dev, random):
    x, engine = random.standard_normal((9000, 16)), tuned(dev)
    index = built(x, engine, n_list=12, nprobe=4, training_sample_size=600)
    engine.passes.clear()
    index.search(np.ones(16), 5)
    index.search(random.standard_normal((40, 16)), 5)
    assert engine.passes == [("IvfScan", 1), ("IvfScreened(float32)", 40)]


@pytest.mark.parametrize("kind", ["far", "float16", "many lists", "many queries"])
def test_batches_of_other_shapes(webgpu, random, kind):
    x, q = random.standard_normal((6000, 16)), random.standard_normal((300 if "queries" in kind else 30, 16))
    x, q = (x + 3000, q + 3000) if kind == "far" else (x, q)
    n_list, dtype = 200 if "lists" in kind else 8, "float16" if kind == "float16" else "float32"
    index = built(x, tuned(webgpu), n_list=n_list, dtype=dtype, training_sample_size=400)
    assert_probes(index, q, 4, n_list // 4)


@pytest.mark.parametrize("lists_per_row", [1, 2])
@pytest.mark.parametrize("screen", ["float32", "int8", "prefix"])
def test_near_lists_give_the_threshold_for_the_far_ones(webgpu, random, screen, lists_per_row):
    x, q = decaying(6000, 32, random), decaying(40, 32, random)
    engine = tuned(webgpu, forced_components=16 * (screen == "prefix"))
    options = {"n_list": 24, "training_sample_size": 600, "int8_screen": screen != "float32"}
    index = built(x, engine, lists_per_row=lists_per_row, **options)
    engine.passes.clear()
    batch = assert_probes(index, q, 5, 9)
    assert screens(engine) == [screen]
    assert_same(index.search(q[:1], 5, nprobe=9), wn.Neighbors(batch.scores[:1], batch.ids[:1]))


def test_a_query_whose_near_lists_are_empty_gets_its_hits_from_the_far_ones(dev, random):
    x, q = random.standard_normal((9000, 8)), random.standard_normal((30, 8))
    q[7] = 50
    engine = tuned(dev, min_capacity=0)
    index = wn.IvfIndex(8, device=engine)
    index.train(centroids=np.vstack([x[:10], np.full((2, 8), [[49], [51]])]))
    index.add(x)
    assert_probes(index, q, 3, 8)
    assert engine.passes[-2][1] == 30 and engine.passes[-1][1] < 30  # The last pass is the retry.


def test_lists_may_span_bindings_and_submissions(random, monkeypatch):
    monkeypatch.setenv("WGPU_NATIVE_FFI_CHECKED", "1")
    x, q = random.standard_normal((5000, 16)), random.standard_normal((20, 16))
    with wn.Device(limits={"max_storage_buffer_binding_size": 16_384}) as capped:
        index = built(x, tuned(capped, submission_work=10_000_000), n_list=6, training_sample_size=300)
        for queries, k in [(q, 4), (q[:1], 4), (q[:1], 2100)]:
            assert_probes(index, queries, k, 4)
        with pytest.raises(wn.InputError, match="n_list must be under 2,048"):
            built(x, capped, n_list=2048)


def test_very_uneven_lists_stay_within_the_budget(random):
    x = np.concatenate([random.standard_normal((20_000, 8)) / 100, 100 * random.standard_normal((200, 8))])
    with wn.Device(vram_budget=len(x) * 40 + 150_000) as device:
        index = built(x, tuned(device), n_list=32, training_sample_size=3000, kmeans_iters=0)
        assert index.list_sizes.max() > 10_000 and np.median(index.list_sizes) < 10
        for queries in (x[:1], x[::1000][:20]):
            assert_probes(index, queries, 3, 2)
        assert device.memory.peak <= device.memory.budget


def test_a_crowd_of_duplicates_overflows_into_the_same_answer(webgpu, random):
    x, q = random.standard_normal((9000, 16)), random.standard_normal((20, 16))
    x[5000:] = q[[3, 17]] = 3
    found = assert_probes(
        built(x, tuned(webgpu, min_capacity=0), n_list=6, training_sample_size=300), q, 4, 2
    )
    assert found.ids[17].tolist() == [5000, 5001, 5002, 5003]


def test_ties_go_to_the_row_added_first_whatever_its_list(engine):
    x = np.tile([[1.0], [-1.0], [50]], (100, 1))
    assert built(x, engine, n_list=3, nprobe=2).search([0], 5).ids.tolist() == [0, 1, 3, 4, 6]


def test_short_lists_are_probed_further(engine):
    x = (100 * np.arange(16)[:, None] + np.arange(5)).reshape(-1, 1)
    index = built(x, engine, n_list=16, nprobe=1)
    assert index.list_sizes.tolist() == [5] * 16
    assert index.search([[0], [1504]], 12).ids.tolist() == [list(range(12)), list(range(79, 67, -1))]
    assert index.search([0], 1000).ids.tolist() == list(range(80))
    index.remove(range(9))
    assert index.search([0], 2).ids.tolist() == [9, 10]


def test_a_filter_widens_the_probe_and_a_selective_one_is_exact(engine, random):
    x, q = random.standard_normal((6000, 16)), random.standard_normal((20, 16))
    index = built(x, engine, n_list=16, nprobe=2, training_sample_size=400)
    for queries in (q, q[:1]):
        assert_probes(index, queries, 5, 4, np.arange(6000) % 2 == 0, similarity=False)
        assert_probes(index, queries, 5, 16, np.arange(6000) % 50 == 0, similarity=False)


def test_removal_leaves_every_survivor_its_id(engine, random):
    x = random.standard_normal((1000, 16))
    index = built(x, engine, range(5000, 6000), n_list=8)
    index.remove(5003)
    index.remove(5700)
    survivors = np.setdiff1d(np.arange(1000), [3, 700])
    assert (index.search(x[survivors], 1).ids[:, 0] == survivors + 5000).all()


def test_rows_added_one_at_a_time_join_their_lists_in_few_chunks(dev, random):
    x = random.standard_normal((5060, 16))
    index = built(x[:5000], dev, n_list=8, training_sample_size=200)
    for number in range(5000, 5060):
        assert index.add(x[number]) == index.search(x[number], 1, nprobe=1).ids == [number]
    assert [len(part) for part in Internals(index).store.parts()] == [5000, 60]
    assert_probes(index, x[:3], 5, 2)


def test_radius_graph_and_similarity(engine, random):
    truth = np.arange(900) % 3
    x = (50 * np.eye(3, 16)[truth] + random.standard_normal((900, 16))).astype(np.float32)
    ids = [f"row {i}" for i in range(900)]
    index, flat = built(x, engine, ids, n_list=3, nprobe=1), wn.FlatIndex(16, device=engine)
    flat.add(x, ids)
    assert_within(index.search_radius(x[:9], 5), x[:9], dict(zip(ids, x, strict=True)), 5, "euclidean")
    assert [len(index.search_radius(x[0], np.inf, nprobe=n)[0].ids) for n in (1, 2, 3)] == [300, 600, 900]
    assert_same(index.knn_graph(3), flat.knn_graph(3))
    assert_same(index.search(x[0], 3, similarity=True), flat.search(x[0], 3, similarity=True))


def test_rows_too_long_for_a_tile(engine, random):
    x = random.standard_normal((20, 17_000))
    assert_probes(built(x, engine, n_list=3, metric="dot"), x[:2], 1, 2)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_large_sample_is_seeded_from_all_over_and_trained_on_whole(engine, metric):
    x = np.repeat(np.eye(4, dtype="f4"), 250, axis=0)  # Four clusters, one after the other
    x[::250] = np.roll(x[::250], 1, axis=1) * 0.6 + x[::250] * 0.8  # Each has a stray row, of length 1 too.
    index, reports = wn.IvfIndex(4, n_list=4, metric=metric, device=tuned(engine, min_seeding_sample=1)), []
    index.build(x, progress=lambda done, total: reports.append(done / total))
    centroids = index.centroids[np.argsort(index.centroids.argmax(axis=1))]
    np.testing.assert_allclose(centroids, x.reshape(4, 250, 4).mean(axis=1, dtype=float), atol=1e-6)
    assert reports == sorted(reports) and reports[-1] == 1


def test_rare_rows_get_lists_although_a_part_of_the_sample_misses_them():
    x = np.zeros((2000, 1))
    x[::250, 0] = range(8)
    index, reports = wn.IvfIndex(1, n_list=8, kmeans_iters=0, device=tuned("cpu", min_seeding_sample=1)), []
    index.build(x, progress=lambda done, _: reports.append(done))
    assert len(np.unique(index.centroids)) == 8 and reports == sorted(reports)


def test_training_samples_all_of_the_rows_and_options_follow_the_data():
    x = np.repeat(np.arange(40), 40)[:, None]
    index = wn.IvfIndex(1, training_sample_size=800, device="cpu")
    assert (index.is_trained, index.n_list, index.nprobe, len(index)) == (False, None, None, 0)
    index.build(x)
    assert (index.is_trained, index.n_list, index.nprobe) == (True, 40, 3)
    assert sorted(index.centroids[:, 0]) == list(range(40))
    assert index.build(x[:100]).tolist() == list(range(100)) and (index.n_list, index.nprobe) == (10, 1)


@pytest.mark.parametrize("own", [True, False])
def test_tune_sets_the_least_nprobe_that_reaches_the_recall(random, own):
    x, q = random.standard_normal((4000, 12)), random.standard_normal((400, 12))
    index, right = built(x, "cpu", n_list=32), filled(x, device="cpu").search(q, 10).ids
    found = index.tune(recall=0.9, queries=q if own else None)
    assert index.nprobe == found.nprobe and found.tried[found.nprobe - 1] < 0.9 <= found.recall
    recall = np.mean([np.isin(a, b) for a, b in zip(index.search(q, 10).ids, right, strict=True)])
    assert recall == pytest.approx(found.recall, abs=1e-9 if own else 0.03)
    assert found.queries == (400 if own else 1000) and index.tune(1).recall == 1
    for bad in (0, 1.1, "0.9", np.nan):
        with pytest.raises(wn.InputError, match="recall must be"):
            index.tune(bad)


@pytest.mark.parametrize(
    "options",
    [
        {"dim": 0},
        {"n_list": 0},
        {"nprobe": 0},
        {"n_list": 4, "nprobe": 5},
        {"n_list": 4, "training_sample_size": 3},
        {"kmeans_iters": -1},
        {"seed": 0.5},
        {"lists_per_row": 0},
        {"lists_per_row": 3},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(wn.InputError, match=f"{[*options][-1]} must be"):
        wn.IvfIndex(**{"dim": 2} | options, device="cpu")


def test_nprobe_is_checked_whenever_it_is_given():
    index = built(np.eye(9), "cpu", nprobe=2)
    for bad in (0, 4, 1.5):
        with pytest.raises(wn.InputError, match="nprobe must be"):
            index.nprobe = bad
        with pytest.raises(wn.InputError, match="nprobe must be"):
            index.search(np.ones(9), 1, nprobe=bad)
    with pytest.raises(wn.InputError, match="n_list, which is 1, not 2"):
        index.build(np.eye(2, 9))
    index.nprobe = None
    assert index.nprobe == 1


def test_a_tuned_nprobe_is_saved_and_ends_with_its_lists(random):
    x = random.standard_normal((2500, 8))
    index = built(x, "cpu")
    assert index.tune(0.99).nprobe == pickle.loads(pickle.dumps(index)).nprobe > 7
    index.build(x[:50])
    assert index.nprobe == 1
    index.build(x)
    index.build(x[:50], progress=lambda *_: setattr(index, "nprobe", 40))
    assert index.nprobe == pickle.loads(pickle.dumps(index)).nprobe == 7


@pytest.mark.parametrize(("n_list", "binding"), [(16, 2**20), (500, 16_384)])
def test_a_full_index_can_be_searched_saved_and_have_rows_replaced(random, n_list, binding, tmp_path):
    x = random.standard_normal((14_000, 8))
    with wn.Device(vram_budget=2**19, limits={"max_storage_buffer_binding_size": binding}) as device:
        index = built(x[:500], device, n_list=n_list, kmeans_iters=0)
        while (count := fitting_rows(index)) > 0:
            index.add(x[len(index) : len(index) + count])
        for i in range(3):
            assert index.search(x[i], 1).ids == [i]
            index.upsert(x[i] + 1, i)
            index.remove(i + 10)
            index.add(x[i + 10], i + 10)
        index.save(tmp_path / "index")


def test_the_lists_probed_do_not_depend_on_the_free_memory(random):
    x = random.standard_normal((1500, 16))
    with wn.Device(vram_budget=2**20) as device:
        index = built(x, device, n_list=500, nprobe=200, kmeans_iters=0)
        roomy = index.search_radius(x[0], 99)[0]
        with device.zeros(2**20 - device.memory.in_use - 30_000, np.uint8):
            assert_same(index.search_radius(x[0], 99)[0], roomy)


def test_before_build_every_use_says_to_build():
    index = pickle.loads(pickle.dumps(wn.IvfIndex(1, n_list=2, device="cpu")))
    for call, *arguments in [
        (index.search, [0], 1),
        (index.search_radius, [0], 1),
        (index.knn_graph, 1),
        (index.add, [0]),
        (index.upsert, [0], 1),
        (index.tune,),
    ]:
        with pytest.raises(wn.StateError, match=r"Call build"):
            call(*arguments)
    assert "n_list=2, nprobe=1, not built" in repr(index)


def test_a_failed_rebuild_keeps_the_old_index_and_its_memory(random):
    x = random.standard_normal((400, 16))
    bad = np.where(np.arange(400)[:, None] == 7, np.nan, x)
    with wn.Device(vram_budget=2**19) as device:
        index = built(x, device, n_list=4, training_sample_size=8)
        before, held = index.search(x[:3], 4), device.memory.in_use
        for error, message, arguments, progress in [
            (wn.InputError, "no vectors", [x[:0]], None),
            (wn.InputError, "4 lists need at least as many vectors, not 3", [x[:3]], None),
            (wn.InputError, r"row 7 \(id 'id 7'\)", [bad, [f"id {i}" for i in range(400)]], None),
            (wn.InputError, r"row 3 \(id 13\)", [bad[4:12], range(10, 18)], None),
            (wn.InputError, "more than once", [x, [1] * 400], None),
            (wn.OutOfMemoryError, "vram_budget", [np.tile(x, (20, 1))], None),
            (ZeroDivisionError, "zero", [x], lambda done, total: 1 / (total - done)),
        ]:
            with pytest.raises(error, match=message):
                index.build(*arguments, progress=progress)
            assert_same(index.search(x[:3], 4), before)
            assert device.memory.in_use == held
        index.build(x)
        assert device.memory.in_use == held
        index.close()
        assert device.memory.in_use == 0


def test_threads_search_while_it_is_rebuilt(dev, random):
    x = random.standard_normal((600, 16))
    index = built(x, dev, n_list=4)
    expected = index.search(x[:3], 5)
    with ThreadPoolExecutor(4) as pool:
        rebuilt = pool.submit(lambda: [index.build(x) for _ in range(3)])
        for found in pool.map(lambda _: index.search(x[:3], 5), range(60)):
            assert_same(found, expected)
        rebuilt.result()


def test_a_file_keeps_lists_and_options_on_any_engine(engine, random, tmp_path):
    x = random.standard_normal((700, 16))
    index = built(x[:600], engine, n_list=7, nprobe=3, seed=5)
    index.add(x[600:])
    index.remove([0, 650])
    index.save(tmp_path / "index")
    again, other = (wn.load_index(tmp_path / "index", device=each) for each in (engine, "cpu"))
    assert_same(again.search(x[:9], 5), index.search(x[:9], 5))
    assert (labels_of(other) == labels_of(index)).all() and (other.centroids == index.centroids).all()
    assert (type(other), other.nprobe, Internals(other).training) == (
        wn.IvfIndex,
        3,
        Internals(index).training,
    )
