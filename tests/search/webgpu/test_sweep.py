"""A large index's kNN graph screens each pair once, and must get the bits of a search from each row."""

from itertools import cycle

import numpy as np
import pytest
from helpers import tuned
from oracle import METRICS, assert_same, true_scores
from screening import HOSTILE, KINDS, decaying

import wgpu_native_ffi as wn


def sweeping(device, **changes):
    return tuned(device, min_swept_values=0, **changes)


def graphs(rows, k, engine, change=lambda index: None, **options):
    """The graph from the sweep and from plain searches, and how many queries each kind of pass had."""
    results = []
    for device in (tuned(engine), engine):
        with wn.FlatIndex(rows.shape[1], device=device, **options) as index:
            index.add(rows)
            change(index)
            results.append(index.knn_graph(k))
    counts = {"Sweep": 0, "searched": 0}
    for name, queries in engine.passes:
        if not name.startswith("Ivf"):  # The estimates search a list of rows.
            counts["Sweep" if name.startswith("Sweep") else "searched"] += queries
    return *results, counts


@pytest.mark.parametrize(
    ("metric", "screen"), [*zip(METRICS, cycle(["prefix", "int8"])), ("cosine", "float32"), ("dot", "prefix")]
)
def test_the_sweep_settles_most_rows_with_the_same_bits(dev, random, metric, screen):
    rows = decaying(400, 40, random) + 2
    engine = sweeping(dev, forced_components=16 if screen == "prefix" else 0)
    plain, swept, counts = graphs(rows, 9, engine, metric=metric, int8_screen=screen != "float32")
    assert_same(swept, plain)
    assert counts["Sweep"] == 400 and screen in next(name for name, _ in engine.passes if "Sweep" in name)
    assert counts["searched"] < 60 + 256 * (screen == "prefix")


@pytest.mark.parametrize("k", [1, 40])
def test_a_swept_graph_is_that_of_a_brute_force(webgpu, random, k):
    rows = random.standard_normal((600, 21)).astype(np.float16)
    _, swept, counts = graphs(rows, k, sweeping(webgpu), dtype="float16")
    assert counts["Sweep"] == 600
    for row, ids in enumerate(swept.ids):
        distances, _ = true_scores(rows[row].astype(float), rows.astype(float), "euclidean")
        np.testing.assert_allclose(distances[ids], np.sort(distances)[1 : k + 1], 1e-5)


@pytest.mark.parametrize(("kind", "metric"), list(zip(KINDS["int8"], cycle(["euclidean", "cosine", "dot"]))))
def test_hostile_rows_get_the_same_bits(dev, random, kind, metric):
    rows, _ = HOSTILE["int8"](kind, 400, 32, random)
    plain, swept, counts = graphs(rows, 5, sweeping(dev), metric=metric, int8_screen=True)
    assert_same(swept, plain)
    assert counts["Sweep"] >= 400


def test_cosines_that_differ_only_by_rounding_are_ranked_as_in_a_search(dev, random):
    rows = random.standard_normal((8, 16)).repeat(80, axis=0) * random.uniform(1, 9, (640, 1))
    plain, swept, counts = graphs(rows, 15, sweeping(dev), metric="cosine")
    assert_same(swept, plain)
    assert counts["searched"] < 320


def test_removed_rows_and_several_chunks_are_swept(random):
    rows = random.standard_normal((1500, 64))
    with wn.Device(limits={"max_storage_buffer_binding_size": 2**19}) as device:
        wide = np.hstack([rows] * 4)  # 512 of these fill a chunk, and their inboxes still fit a binding.
        plain, swept, counts = graphs(
            wide[:1300], 1, sweeping(device), lambda index: index.remove(range(0, 900, 5))
        )
    assert_same(swept, plain)
    assert counts["Sweep"] >= 1120


def test_rows_with_too_many_candidates_are_swept_again(dev, random):
    rows = random.standard_normal((2000, 8))
    rows[100:300] = rows[5]
    plain, swept, counts = graphs(rows, 3, sweeping(dev, min_capacity=150))
    assert_same(swept, plain)
    assert 2000 < counts["Sweep"] < 2250


def test_the_sweep_is_given_up_if_most_rows_overflow(dev, random):
    plain, swept, counts = graphs(random.standard_normal((500, 8)), 3, sweeping(dev, min_capacity=4))
    assert_same(swept, plain)
    assert counts["Sweep"] == 500 and counts["searched"] >= 500


def test_inboxes_that_do_not_fit_leave_the_plain_search(random):
    with wn.Device(vram_budget=2**20) as device:
        plain, swept, counts = graphs(random.standard_normal((3000, 4)), 9, sweeping(device))
    assert_same(swept, plain)
    assert counts["Sweep"] == 0


@pytest.mark.parametrize("min_capacity", [8192, 4])
def test_progress_never_goes_back_and_a_stop_frees_the_inboxes(dev, random, min_capacity):
    with wn.FlatIndex(8, device=sweeping(dev, min_capacity=min_capacity, max_progress_step=100)) as index:
        index.add(random.standard_normal((500, 8)))
        reports = []
        index.knn_graph(3, progress=lambda *report: reports.append(report))
        assert reports == sorted(reports) and reports[-1] == (500, 500) and len(reports) > 2

        used = dev.memory.in_use
        for last in range(3):
            calls = iter(range(last))
            with pytest.raises(StopIteration):
                index.knn_graph(3, progress=lambda *_, calls=calls: next(calls))
            assert dev.memory.in_use == used
