"""k-means against float64 arithmetic."""

import numpy as np
import pytest
from helpers import tuned
from sklearn.cluster import KMeans

import wgpu_native_ffi as wn
from wgpu_native_ffi.gpu.runtime import transfers


def squares(x, centroids):
    x = np.asarray(x, np.float32).astype(np.float64)
    return np.stack([np.square(x - centroid).sum(axis=1) for centroid in centroids.astype(np.float64)], 1)


def assert_consistent(found, x):
    """The labels and the inertia are those of the centroids returned."""
    assert found.centroids.dtype == np.float32 and found.labels.dtype == np.int64
    assert np.isfinite(found.centroids).all() and found.labels.shape == (len(x),)
    true = squares(x, found.centroids)
    own = true[np.arange(len(x)), found.labels]
    assert (own <= true.min(axis=1) * (1 + 2e-5)).all()
    assert found.inertia == pytest.approx(own.sum(), rel=1e-5, abs=0)


def assert_one_step_is_right(x, initial, device):
    x = x.astype(x.dtype if x.dtype == np.float16 else np.float32)
    before = wn.kmeans(x, len(initial), initial=initial, iterations=0, device=device)
    after = wn.kmeans(x, len(initial), initial=initial, iterations=1, device=device)
    assert (before.iterations, after.iterations) == (0, 1)
    for found in (before, after):
        assert_consistent(found, x)
    for label in np.unique(before.labels):
        rows = x[before.labels == label].astype(np.float64)
        reach = np.abs(rows - before.centroids[label]).max()
        np.testing.assert_allclose(after.centroids[label], rows.mean(axis=0), rtol=2e-7, atol=1e-6 * reach)


@pytest.mark.parametrize(("count", "dim", "k"), [(1500, 1, 1), (700, 5, 3), (900, 37, 40), (1300, 16, 300)])
def test_an_iteration_labels_by_distance_and_moves_to_the_means(engine, random, count, dim, k):
    x = random.standard_normal((count, dim))
    assert_one_step_is_right(x, x[:k] + 0.01, engine)


@pytest.mark.parametrize("kind", ["far", "two far groups", "huge", "small", "float16", "one outlier"])
def test_awkward_data_is_clustered_as_accurately(engine, random, kind):
    x = random.standard_normal((1200, 16))
    if kind == "two far groups":
        x += np.where(np.arange(1200) % 2, 1e4, -1e4)[:, None]
    elif kind == "one outlier":
        x[-1] = 1e7
    elif kind == "float16":
        x = x.astype(np.float16)
    else:
        x = {"far": x + 1e4, "huge": x * 4e17, "small": x * 1e-12}[kind]
    assert_one_step_is_right(x, x[:140], engine)


def test_sums_carry_past_32_bits(webgpu):
    x = np.tile([[1.0, -1.0]], (5000, 1))
    assert wn.kmeans(x, 1, initial=[[0, 0]], iterations=1, device=webgpu).centroids.tolist() == [[1, -1]]


def test_rows_and_centroids_may_span_bindings_and_submissions(dev, random):
    x = random.standard_normal((1000, 16))
    whole = wn.kmeans(x, 140, iterations=2, device=dev)
    with wn.Device(limits={"max_storage_buffer_binding_size": 8192}) as capped:
        split = wn.kmeans(x, 140, iterations=2, device=tuned(capped, submission_work=400_000))
    assert (split.centroids == whole.centroids).all() and (split.labels == whole.labels).all()
    assert split.inertia == pytest.approx(whole.inertia, rel=1e-6)


def test_rows_too_long_for_a_tile(engine, random):
    x = random.standard_normal((12, 20_000))
    assert_one_step_is_right(x, x[:3], engine)


def test_separate_blobs_are_found_however_small_and_the_iterations_then_stop(engine, random):
    truth = np.repeat(np.arange(6), [2000, 500, 100, 20, 3, 1])
    x = 1000 * np.eye(6)[truth] + random.standard_normal((len(truth), 6)) / 10
    found = wn.kmeans(x, 6, device=engine)
    assert len({*zip(truth, found.labels, strict=True)}) == len({*found.labels}) == 6
    assert found.iterations == 2


def test_an_indexs_seeds_are_drawn_by_squared_distance(engine):
    def seeds_of(seed):
        with wn.IvfIndex(1, n_list=3, kmeans_iters=0, seed=seed, device=engine) as index:
            index.train(np.array([0] * 97 + [10, 20, -20])[:, None])
            return index.centroids[:, 0]

    seeds = [*map(seeds_of, range(150))]
    assert all(len({*each}) == 3 for each in seeds)
    seconds = np.array([each[1] for each in seeds if each[0] == 0])
    # The chances are 1/9 and 4/9 twice. By distance, the first would be 1/5.
    assert len(seconds) > 135 and 0.03 < np.mean(seconds == 10) < 0.18 and 0.3 < np.mean(seconds == 20) < 0.6


@pytest.mark.parametrize(("blobs", "least"), [(10, 9), (20, 8)])
@pytest.mark.parametrize("device", ["cpu", "webgpu"])
def test_greedy_seeds_find_separate_blobs_as_scikit_learn_does(device, random, blobs, least):
    truth = np.arange(1000) % blobs
    x = random.uniform(-10, 10, (blobs, 32))[truth] + random.standard_normal((1000, 32))
    ours = [wn.kmeans(x, blobs, seed=seed, device=device) for seed in range(10)]
    assert (
        sum(len({*zip(truth, each.labels, strict=True)}) == len({*each.labels}) == blobs for each in ours)
        >= least
    )
    theirs = [KMeans(blobs, n_init=1, random_state=seed).fit(x).inertia_ for seed in range(10)]
    assert np.mean([each.inertia for each in ours]) <= 1.005 * np.mean(theirs)


def test_the_best_of_several_runs_is_kept(engine, random):
    x, reports = random.standard_normal((300, 4)), []
    found = [
        wn.kmeans(x, 12, n_init=n, iterations=2, device=engine, progress=lambda *each: reports.append(each))
        for n in (1, 2, 8)
    ]
    assert found[0].inertia >= found[1].inertia >= found[2].inertia < found[0].inertia
    assert_consistent(found[2], x)
    last = [each for each in reports if each[1] == 8 * 36]
    assert last == sorted(last) and last[-1] == (288, 288)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_whole_weights_act_as_repeated_rows(engine, random, dtype):
    x, weights = (random.standard_normal((700, 5)) + 50).astype(dtype), random.integers(4, size=700)
    options = {"initial": x[:9], "iterations": 3, "device": engine}
    found, repeated = (
        wn.kmeans(x, 9, weights=weights, **options),
        wn.kmeans(x.repeat(weights, 0), 9, **options),
    )
    np.testing.assert_allclose(found.centroids, repeated.centroids, rtol=3e-7)
    assert found.inertia == pytest.approx(repeated.inertia, rel=1e-5)
    assert (found.labels == squares(x, found.centroids).argmin(axis=1)).all()


def test_weights_of_any_size_span_bindings(random):
    x, weights = random.standard_normal((1500, 16), np.float32), 10.0 ** random.uniform(-30, 30, 1500)
    with wn.Device(limits={"max_storage_buffer_binding_size": 8192}) as capped:
        ours = wn.kmeans(
            x,
            140,
            weights=weights,
            initial=x[:140] + 1,
            iterations=1,
            device=tuned(capped, submission_work=400_000),
        )
    right = wn.kmeans(x, 140, weights=weights, initial=x[:140] + 1, iterations=1, device="cpu")
    np.testing.assert_allclose(ours.centroids, right.centroids, atol=1e-5)


def test_seeds_follow_the_weights(engine, random):
    x = np.concatenate([random.standard_normal((200, 2)) + place for place in (0, 30, 1000)])
    for light in (0, 1e-9):
        found = wn.kmeans(x, 2, weights=np.repeat([1, 1, light], 200), device=engine)
        assert sorted(found.centroids[:, 0].round()) == [0, 30] and found.labels[-1] == found.labels[200]


def test_a_few_heavy_rows_each_get_a_centroid(engine, random):
    x, weights = random.standard_normal((3000, 4)), np.repeat([1e6, 1], [20, 2980])
    for seed in range(3):
        assert (
            len({*wn.kmeans(x, 20, weights=weights, seed=seed, iterations=1, device=engine).labels[:20]})
            == 20
        )


def test_cosine_clusters_directions(engine, random):
    x = random.standard_normal((600, 5)) * 10.0 ** random.uniform(-9, 9, (600, 1))
    unit, weights = x / np.linalg.norm(x, axis=1, keepdims=True), random.random(601)
    x = np.append(x, np.zeros((1, 5)), 0).astype(np.float32)
    rows = x if engine == "cpu" else engine.device.upload(x)
    before, after = (
        wn.kmeans(rows, 7, metric="cosine", weights=weights, iterations=n, device=engine) for n in (2, 3)
    )
    sums = np.array([weights[:-1][own] @ unit[own] for own in before.labels[:-1] == np.arange(7)[:, None]])
    np.testing.assert_allclose(after.centroids, sums / np.linalg.norm(sums, axis=1, keepdims=True), atol=1e-6)
    cosines = unit @ after.centroids.T
    assert (after.labels[:-1] == cosines.argmax(axis=1)).all() and 0 <= after.labels[-1] < 7
    assert after.inertia == pytest.approx(weights[:-1] @ (2 - 2 * cosines.max(axis=1)), rel=1e-5)
    opposite = wn.kmeans([[2, 0], [-3, 0]], 1, metric="cosine", initial=[[0, 5]], device=engine)
    assert opposite.centroids.tolist() == [[0, 1]]


def test_a_seed_decides_the_result(engine, random):
    x = random.standard_normal((2000, 6))
    first, again, other = (wn.kmeans(x, 20, iterations=4, seed=seed, device=engine) for seed in (1, 1, 2))
    assert all(np.array_equal(a, b) for a, b in zip(first, again, strict=True))
    assert first.iterations == 4 and other.inertia != first.inertia


def test_each_empty_cluster_restarts_at_a_different_far_row(engine, random):
    x = np.concatenate([random.standard_normal((200, 1)), [[500], [500], [501], [-300], [100]]])
    found = wn.kmeans(x, 4, initial=[[9000], [0], [9000], [-9000]], iterations=1, device=engine)
    assert found.centroids[[0, 2, 3], 0].tolist() == [501, -300, 100]
    assert_consistent(found, x)


def test_fewer_distinct_rows_than_clusters(engine):
    x = np.arange(300)[:, None] % 3 * [1.0, 2.0]
    for initial in (None, np.zeros((7, 2))):
        found = wn.kmeans(x, 7, initial=initial, device=engine)
        assert found.inertia == 0 and (found.centroids[found.labels] == x).all()
        assert_consistent(found, x)


def test_an_iteration_moves_only_a_few_numbers_to_the_host(dev, random, monkeypatch):
    sizes, start = [], transfers.Readback.__init__

    def spy(self, queue, staging, nbytes):
        sizes.append(nbytes)
        start(self, queue, staging, nbytes)

    monkeypatch.setattr(transfers.Readback, "__init__", spy)
    x = random.standard_normal((3000, 8))
    assert wn.kmeans(x, 30, initial=x[:30], iterations=5, device=dev).iterations == 5
    assert sizes[1:-2] == [12] * 6  # After a sample for the centre, and before the labels and the centroids


@pytest.mark.parametrize(
    ("x", "k", "options", "message"),
    [
        (np.eye(3), 0, {}, "k must be"),
        (np.eye(3), 4, {}, "4 clusters need at least as many rows, not 3"),
        (np.empty((0, 3)), 1, {}, "not 0"),
        (np.ones(3), 1, {}, "shape"),
        (np.eye(3), 1, {"iterations": -1}, "iterations"),
        (np.eye(3), 1, {"seed": None}, "seed"),
        (np.eye(3), 2, {"initial": np.eye(3)}, "initial must have 2"),
        (np.eye(3), 1, {"initial": [[0, 0, np.inf]]}, "initial: row 0"),
        ([[0], [np.nan]], 1, {}, "x: row 1"),
        ([[0], [np.nan]], 1, {"weights": [1, 0]}, "x: row 1"),
        (np.eye(3), 1, {"weights": [1, 1]}, "one for each row"),
        (np.eye(3), 1, {"weights": [1, -1, np.nan]}, "weights: row 1 has -1"),
        (np.eye(3), 2, {"weights": [1, 0, 0]}, "not 1, without those that have no weight"),
        (np.eye(3), 1, {"metric": "dot"}, "no mean"),
        (np.eye(3), 1, {"metric": "cosine", "initial": [[0, 0, 0]]}, "no direction"),
        (np.eye(3), 1, {"n_init": 2, "initial": [[0, 0, 0]]}, "n_init must be 1"),
    ],
)
def test_bad_input_is_refused(x, k, options, message):
    with pytest.raises(wn.InputError, match=message):
        wn.kmeans(x, k, device="cpu", **options)


def test_no_memory_stays_behind_after_success_refusal_or_cancelling(random):
    x, reports = random.standard_normal((2000, 8)), []
    with wn.Device(vram_budget=2**18) as device:
        wn.kmeans(x, 130, iterations=2, device=device, progress=lambda *report: reports.append(report))
        assert reports == sorted(reports) and 0 < reports[0][0] < 130
        assert reports[-3:] == [(130, 390), (260, 390), (390, 390)]
        with pytest.raises(ZeroDivisionError):
            wn.kmeans(x, 130, device=device, progress=lambda *_: 1 / 0)
        with pytest.raises(wn.OutOfMemoryError, match="cluster a sample"):
            wn.kmeans(np.tile(x, (5, 1)), 2, device=device)
        assert device.memory.in_use == 0 and device.memory.peak <= 2**18
