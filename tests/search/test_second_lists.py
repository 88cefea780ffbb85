"""With `lists_per_row=2`, a search finds the best rows of its lists, and reports each of them once."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import filled, fitting_rows, rewrite, tuned
from inverted import assert_probes, built, labels_of
from oracle import METRICS, assert_same

import wgpu_native_ffi as wn


def doubled(x, device, **options):
    return built(x, device, **{"lists_per_row": 2, "training_sample_size": 400} | options)


def assert_least_loss(index):
    """Check each row's second list against the loss in float64."""
    x, centroids = index.get(index.ids).astype(float), index.centroids.astype(float)
    if index.metric == "cosine":
        x, centroids = (v / np.linalg.norm(v, axis=1, keepdims=True) for v in (x, centroids))
    first, second = labels_of(index), labels_of(index, "second_lists")
    rows = np.arange(len(x))
    residuals = x[:, None] - centroids
    directions = residuals[rows, first] / (np.linalg.norm(residuals[rows, first], axis=1)[:, None] + 1e-99)
    losses = np.square(residuals).sum(axis=2) + np.square(np.einsum("rcd,rd->rc", residuals, directions))
    losses[rows, first] = np.inf
    np.testing.assert_allclose(losses[rows, second], losses.min(axis=1), 1e-3)


@pytest.mark.parametrize("metric", METRICS)
def test_hits_are_the_best_rows_of_the_probed_lists_each_once(engine, metric, random):
    x, q = random.standard_normal((5000, 18)), random.standard_normal((40, 18))
    index = doubled(x, engine, metric=metric, n_list=12)
    assert_least_loss(index)
    batch = assert_probes(index, q, 5, 5)
    assert_same(assert_probes(index, q[:1], 5, 5), wn.Neighbors(batch.scores[:1], batch.ids[:1]))
    assert_probes(index, q[:3], 900, 3)
    for queries in (q, q[:1]):
        assert_same(index.search(queries, 5, nprobe=12), filled(x, metric, engine).search(queries, 5))


@pytest.mark.parametrize(
    ("scale", "offset", "dtype"), [(1, 3000, "float32"), (1e17, 0, "float32"), (1, 0, "float16")]
)
def test_second_lists_are_chosen_well_for_awkward_rows(engine, random, scale, offset, dtype):
    x = random.standard_normal((600, 9)) * scale + offset
    assert_least_loss(doubled(x, engine, n_list=20, dtype=dtype))


def test_rows_that_equal_their_centroids_get_the_next_nearest(engine):
    x = np.repeat([0, 1, 3, 7], 30)[:, None]
    index = wn.IvfIndex(1, lists_per_row=2, device=engine)
    index.train(centroids=x[::30])
    index.add(x)
    assert labels_of(index, "second_lists")[::30].tolist() == [1, 0, 1, 2]
    assert index.list_sizes.tolist() == [60, 90, 60, 30]


def test_the_default_nprobe_visits_as_many_rows_as_with_one_list(random):
    x = random.standard_normal((500, 4))
    assert [built(x, "cpu", n_list=64, lists_per_row=count).nprobe for count in (1, 2)] == [4, 2]


def test_filters_removal_and_small_additions_keep_both_lists(engine, random):
    x, q = random.standard_normal((3100, 16)), random.standard_normal((20, 16))
    index = doubled(x[:3000], engine, n_list=16, nprobe=2)
    for queries in (q, q[:1]):
        assert_probes(index, queries, 5, 4, np.arange(3000) % 2 == 0, similarity=False)
        assert_probes(index, queries, 5, 16, np.arange(3000) % 50 == 0, similarity=False)
    for rows in np.split(x[3000:], [1, 2, 5, 6, 90, 91]):
        index.add(rows)
        assert_probes(index, rows[:2], 5, 3)
    assert_probes(index, x[-40:], 5, 5)
    index.remove(range(0, 3100, 3))  # This compacts the index.
    assert_least_loss(index)
    assert_probes(index, q, 5, 5)


def test_range_searches_report_each_row_and_pair_once(engine, random):
    x = random.standard_normal((900, 4))
    index, flat = doubled(x, engine, n_list=3, nprobe=2), filled(x, device=engine)  # Two lists hold any row.
    for hits, right in zip(index.search_radius(x[:30], 1), flat.search_radius(x[:30], 1), strict=True):
        assert_same(hits, right)
    np.testing.assert_array_equal(index.pairs(0.3), flat.pairs(0.3))
    assert_same(index.knn_graph(3), flat.knn_graph(3))
    assert index.tune(1).recall == 1 and index.nprobe <= 2


def test_lists_may_span_bindings_and_passes(random, monkeypatch):
    monkeypatch.setenv("WGPU_NATIVE_FFI_CHECKED", "1")
    x, q = random.standard_normal((3000, 4)), random.standard_normal((20, 4))
    with wn.Device(limits={"max_storage_buffer_binding_size": 16_384}) as capped:
        index = doubled(x, tuned(capped, submission_work=10_000_000), n_list=6)
        assert_least_loss(index)
        for queries, k in [(q, 4), (q[:1], 4), (q[:1], 2100)]:
            assert_probes(index, queries, k, 4)


def test_as_many_lists_as_the_bindings_allow_can_be_searched(random):
    x = random.standard_normal((2500, 2))
    with wn.Device(limits={"max_storage_buffer_binding_size": 16_384}) as capped:
        for lists_per_row, n_list in ((1, 1100), (2, 511)):
            index = built(x, tuned(capped), n_list=n_list, lists_per_row=lists_per_row, kmeans_iters=0)
            assert_probes(index, x[:4], 3, n_list - 200)
        with pytest.raises(wn.InputError, match="n_list must be under 512"):
            built(x, capped, n_list=512, lists_per_row=2)


def test_a_full_index_takes_twenty_bytes_a_row_for_its_lists_and_can_be_searched(random):
    x = random.standard_normal((14_000, 8))
    with wn.Device(vram_budget=2**19) as device:
        index = doubled(x[:500], device, n_list=16)
        while (count := fitting_rows(index)) > 0:
            index.add(x[len(index) : len(index) + count])
        assert len(index) > 0.95 * 2**19 / (32 + 4 + 20)
        assert_probes(index, x[:1], 3, 2)


def test_a_single_list_has_no_second(engine, random):
    x = random.standard_normal((50, 3))
    index = pickle.loads(pickle.dumps(doubled(x, engine, n_list=1)))
    assert index.lists_per_row == 2 and index.list_sizes.tolist() == [50]


def test_a_file_keeps_both_lists_on_any_engine(engine, random, tmp_path):
    x = random.standard_normal((700, 16))
    index = doubled(x, engine, n_list=7, nprobe=2)
    index.remove([0, 650])
    index.save(tmp_path / "index")
    again, other = (wn.load_index(tmp_path / "index", device=device) for device in (engine, "cpu"))
    assert_same(again.search(x[:9], 5), index.search(x[:9], 5))
    assert "lists_per_row=2" in repr(other)
    np.testing.assert_array_equal(labels_of(other, "second_lists"), labels_of(index, "second_lists"))


@pytest.mark.parametrize("damage", ["same list", "no such list", "missing", "header"])
def test_damaged_second_lists_are_refused(random, tmp_path, damage):
    index = doubled(random.standard_normal((50, 3)), "cpu", n_list=4)
    index.save(tmp_path / "index")
    arrays = {"same list": labels_of(index), "no such list": np.full(50, 4, np.uint32), "missing": None}
    changes = {"header": {"lists_per_row": 3}} if damage == "header" else {"second_lists": arrays[damage]}
    rewrite(tmp_path / "index", **changes)
    with pytest.raises(wn.IndexFileError):
        wn.load_index(tmp_path / "index", device="cpu")


def test_a_stored_file_of_version_5_still_opens(engine):
    with wn.load_index(Path(__file__).parent / "files/released/5-ivf-two-lists.npz", device=engine) as index:
        assert (index.lists_per_row, index.list_sizes.tolist()) == (2, [4, 6, 2])
        assert index.search([0], 4, nprobe=1).ids.tolist() == [*"abcd"]
        assert index.search_radius([21], 99, nprobe=1)[0].ids.tolist() == [*"fe"]
