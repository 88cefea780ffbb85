"""k-means against float64 arithmetic."""

import doctest

import numpy as np
import pytest
from helpers import tuned

import wgpu_native_ffi as wn
from wgpu_native_ffi import clustering
from wgpu_native_ffi.gpu.runtime import readback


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


def test_seeds_are_drawn_by_squared_distance(engine):
    x = np.array([0] * 97 + [10, 20, -20])[:, None]
    seeds = [wn.kmeans(x, 3, iterations=0, seed=i, device=engine).centroids[:, 0] for i in range(150)]
    assert all(len({*each}) == 3 for each in seeds)
    seconds = np.array([each[1] for each in seeds if each[0] == 0])
    # The chances are 1/9 and 4/9 twice. By distance, the first would be 1/5.
    assert len(seconds) > 135 and 0.03 < np.mean(seconds == 10) < 0.18 and 0.3 < np.mean(seconds == 20) < 0.6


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
    sizes, start = [], readback.Readback.__init__

    def spy(self, queue, staging, nbytes):
        sizes.append(nbytes)
        start(self, queue, staging, nbytes)

    monkeypatch.setattr(readback.Readback, "__init__", spy)
    x = random.standard_normal((3000, 8))
    assert wn.kmeans(x, 30, initial=x[:30], iterations=5, device=dev).iterations == 5
    assert sizes[1:-2] == [8] * 6  # After a sample for the centre, and before the labels and the centroids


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
    ],
)
def test_bad_input_is_refused(x, k, options, message):
    with pytest.raises(wn.InputError, match=message):
        wn.kmeans(x, k, device="cpu", **options)


def test_no_memory_stays_behind_after_success_refusal_or_cancelling(random):
    x, reports = random.standard_normal((2000, 8)), []
    with wn.Device(vram_budget=2**18) as device:
        wn.kmeans(x, 130, iterations=2, device=device, progress=lambda *report: reports.append(report))
        assert reports == [(128, 390), (130, 390), (260, 390), (390, 390)]
        with pytest.raises(ZeroDivisionError):
            wn.kmeans(x, 130, device=device, progress=lambda *_: 1 / 0)
        with pytest.raises(wn.OutOfMemoryError, match="cluster a sample"):
            wn.kmeans(np.tile(x, (5, 1)), 2, device=device)
        assert device.memory.in_use == 0 and device.memory.peak <= 2**18


def test_the_docstring_example():
    assert doctest.testmod(clustering) == (0, 2)
