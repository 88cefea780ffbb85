"""The seeds of k-means, where they are drawn from a sample of the rows."""

import numpy as np
import pytest
from helpers import tuned

import wgpu_native_ffi as wn

ROWS = 12_000  # With up to 20 clusters, the sample is under a seventh of these.


@pytest.fixture
def sampling(engine):
    return tuned(engine, min_seeding_sample=1)


def finds_the_blobs(clusters, truth):
    return len({*zip(truth, clusters.labels, strict=True)}) == len({*clusters.labels}) == len({*truth})


def test_blobs_that_repeat_in_the_order_of_the_rows_are_all_found(sampling, random):
    truth = np.arange(ROWS) % 16
    x = random.uniform(-10, 10, (16, 16))[truth] + random.standard_normal((ROWS, 16)) / 2
    for seed in range(3):
        assert finds_the_blobs(wn.kmeans(x, 16, seed=seed, iterations=0, device=sampling), truth)


def test_blobs_too_small_for_the_sample_are_found_too(sampling, random):
    truth = np.repeat(np.arange(6), [ROWS - 506, 500, 3, 1, 1, 1])
    x = 1000 * np.eye(6)[truth] + random.standard_normal((ROWS, 6)) / 10
    for seed in range(3):
        reports = []
        clusters = wn.kmeans(
            x, 6, seed=seed, device=sampling, progress=lambda done, _, reports=reports: reports.append(done)
        )
        assert finds_the_blobs(clusters, truth) and reports == sorted(reports)


def test_the_sample_follows_the_weights_and_then_the_light_rows(sampling, random):
    truth = np.concatenate([np.arange(10), 10 + np.arange(ROWS - 10) % 3])
    x = 100 * np.eye(13)[truth] + random.standard_normal((ROWS, 13)) / 10
    weights = np.where(truth < 10, 1e9, 1)
    assert finds_the_blobs(wn.kmeans(x, 13, weights=weights, iterations=0, device=sampling), truth)


def test_a_few_rows_of_overwhelming_weights_leave_seeds_for_the_others(sampling, random):
    truth = np.concatenate([np.arange(5), 5 + np.arange(ROWS - 5) % 8])
    x = 100 * np.eye(13)[truth] + random.standard_normal((ROWS, 13)) / 10
    weights = np.ones(ROWS)
    weights[:5] = 10.0 ** np.array([30, 25, 20, 15, 10])
    assert finds_the_blobs(wn.kmeans(x, 13, weights=weights, iterations=0, device=sampling), truth)


def test_numpy_seeds_rows_whose_squared_distances_underflow_float32(random):
    truth = np.arange(1000) % 13
    x = 1e-25 * (100 * np.eye(13)[truth] + random.standard_normal((1000, 13)) / 10) / 100
    assert finds_the_blobs(wn.kmeans(x, 13, iterations=0, device="cpu"), truth)


def test_a_seed_draws_the_same_sample_whatever_the_limits(dev, random):
    x = random.standard_normal((ROWS, 4))
    whole = wn.kmeans(x, 10, iterations=0, device=tuned(dev, min_seeding_sample=1))
    with wn.Device(limits={"max_storage_buffer_binding_size": 2**15}, vram_budget=2**19) as small:
        split = wn.kmeans(x, 10, iterations=0, device=tuned(small, min_seeding_sample=1))
    np.testing.assert_array_equal(split.centroids, whole.centroids)


def test_a_round_draws_as_k_means_plus_plus_does():
    """After the seeds 0 and 100, the row 101 is 1 away and the row 10 is 10 away: its chance is 1 in 101."""
    x = np.array([0] * 300 + [100] * 2 + [101] * 2 + [10] * 2)[:, None]
    thirds = []
    for seed in range(300):
        index = wn.IvfIndex(1, n_list=3, kmeans_iters=0, seed=seed, device="cpu")
        index.train(x)
        first, second, third = index.centroids[:, 0]
        if first == 0 and second >= 100:
            thirds.append(third)
    assert len(thirds) > 270 and np.mean(np.equal(thirds, 10)) > 0.97
