"""Large groups of equal rows are thinned, which spares exact scores and changes no result."""

import numpy as np
import pytest
from helpers import Internals, rewrite, tuned
from oracle import METRICS, assert_exact, assert_same

import wgpu_native_ffi as wn
from wgpu_native_ffi.search.cpu import screen


@pytest.fixture(params=["cpu", "dev"])
def engine(request):
    """Thinning happens above the engines, so a second WebGPU device would add nothing."""
    return "cpu" if request.param == "cpu" else request.getfixturevalue("dev")


def with_copies(random, count=3000, dim=8):
    """Return rows of which a third equal row 5, and a sixth row 700, and some queries."""
    rows = random.standard_normal((count, dim)).astype(np.float32)
    rows[np.arange(count) % 3 == 2] = rows[5]
    rows[700 : 700 + count // 6] = rows[700]
    return rows, np.vstack([rows[[5, 700]] * 1.01, random.standard_normal((10, dim))])


def thinned_and_plain(rows, engine, kind=wn.FlatIndex, **options):
    indexes = [kind(rows.shape[1], device=tuned(engine, min_thinned_rows=n), **options) for n in (1, 2**32)]
    for index in indexes:
        getattr(index, "build", index.add)(rows, attributes={"n": np.arange(len(rows))})
    return indexes


def group_sizes(index):
    return sorted(len(rows) for rows in Internals(index).table.copies.groups.values())


@pytest.mark.parametrize("metric", METRICS)
def test_hits_are_the_first_copies_for_any_k(engine, random, metric):
    rows, queries = with_copies(random)
    thinned, plain = thinned_and_plain(rows, engine, metric=metric)
    for k in (1, 32, 33, 1200):
        assert_exact(thinned.search(queries, k), queries, rows, k, metric)
        assert_same(thinned.search(queries, k), plain.search(queries, k))
    assert group_sizes(thinned) == [500, 833]


@pytest.mark.parametrize("kind", [wn.FlatIndex, wn.IvfIndex])
def test_filters_and_changes_bring_later_copies_forward(engine, random, kind):
    rows, queries = with_copies(random)
    both = thinned_and_plain(rows, engine, kind)

    def compare(**filters):
        for batch in (queries, queries[0]):
            assert_same(*(index.search(batch, 20, **filters) for index in both))

    late = {"n": {"$gte": 1100}}
    for change in (
        lambda index: None,
        lambda index: index.remove([2, 5, 700]),
        lambda index: index.set_attributes([8, 11, 701], {"n": 5000}),
        lambda index: index.add(rows[[5, 700]]),
        lambda index: index.add(np.tile(rows[1], (400, 1))),
        lambda index: index.remove(range(12, 1000), missing_ok=True),  # This compacts the index.
    ):
        for index in both:
            change(index)
        compare()
        compare(where=late)
        compare(where=late)
        compare(allow=set(range(2900, 3000)))
    assert len(group_sizes(both[0])) == 3
    assert_same(*(index.search(queries[:2], 9, where=[late, {"n": {"$gt": 2950}}]) for index in both))


def test_each_removal_lets_the_next_copy_in(engine):
    [index, _] = thinned_and_plain(np.ones((300, 2)), engine)
    for first in range(1, 4):
        index.remove(first - 1)
        assert index.search([0, 0], 32).ids.tolist() == list(range(first, first + 32))


def test_equal_rows_in_different_lists_are_different_groups(engine, tmp_path):
    index = wn.IvfIndex(1, device="cpu")
    index.train(centroids=[[-1], [1]])
    index.add(np.r_[np.zeros(200), np.full(5, 3)][:, None])
    index.save(tmp_path / "index")
    rewrite(tmp_path / "index", lists=(np.arange(205) >= 100).astype(np.uint32))
    with wn.load_index(tmp_path / "index", device=tuned(engine, min_thinned_rows=1)) as loaded:
        assert loaded.search([1], 2, nprobe=1).ids.tolist() == [100, 101]


def test_pairs_of_late_copies_are_found():
    with wn.FlatIndex(
        1, device=tuned("cpu", min_thinned_rows=1, max_progress_step=50, block_pairs=500)
    ) as index:
        index.add(np.r_[2:302, np.ones(200)][:, None])
        assert len(index.pairs(0).first) == 200 * 199 // 2


def test_searches_among_the_rows_meet_every_copy(engine, random):
    rows, queries = with_copies(random, count=900, dim=4)
    thinned, plain = thinned_and_plain(rows, engine)
    np.testing.assert_array_equal(thinned.pairs(0), plain.pairs(0))
    np.testing.assert_array_equal(thinned.duplicates(0.1), plain.duplicates(0.1))
    assert_same(thinned.knn_graph(20), plain.knn_graph(20))
    assert_same(thinned.search_radius(queries[0], 1)[0], plain.search_radius(queries[0], 1)[0])


def test_equal_rows_overflow_no_screen(dev, random):
    engine = tuned(dev, min_thinned_rows=1, min_capacity=0)
    with wn.FlatIndex(8, device=engine) as index:
        index.add(np.ones((20_000, 8)))
        assert index.search(random.standard_normal((30, 8)), 3).ids.tolist() == [[0, 1, 2]] * 30
    assert len(engine.passes) == 1


def test_numpy_scores_few_of_many_equal_rows(random, monkeypatch):
    counts = []
    pair_sums = screen.pair_sums
    monkeypatch.setattr(screen, "pair_sums", lambda *args: counts.append(len(args[1])) or pair_sums(*args))
    with wn.FlatIndex(8, device="cpu") as index:
        index.add(np.ones((20_000, 8)))
        assert index.search(random.standard_normal((30, 8)), 3).ids.tolist() == [[0, 1, 2]] * 30
    assert 0 < sum(counts) < 30 * 100


def test_ordinary_rows_form_no_group(random):
    with wn.FlatIndex(8, device="cpu") as index:
        index.add(random.standard_normal((200, 8)).repeat(50, axis=0))
        index.search(np.ones(8), 1)
        assert group_sizes(index) == []
