"""``group_by`` and ``rerank``, against a brute force. Small whole numbers make every score exact."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import assert_same, unpadded

import wgpu_native_ffi as wn
from wgpu_native_ffi.search import grouping

ROWS = 600


@pytest.fixture
def vectors(random):
    return random.integers(-9, 10, (ROWS, 3)).astype(np.float32)


def expected(query, vectors, candidates, k, groups=None):
    """The best rows and their squared distances. Ties go to the earlier row."""
    distances = np.square(vectors - query).sum(axis=1).tolist()
    best_of_group = {}
    for row in sorted(set(candidates), key=lambda row: (distances[row], row)):
        has_group = groups is not None and groups[row] is not None
        best_of_group.setdefault(groups[row] if has_group else ("alone", row), row)
    rows = list(best_of_group.values())[:k]
    return [distances[row] for row in rows], rows


def assert_hits(hits, queries, vectors, candidates, k, groups=None):
    """``candidates`` has each query's allowed rows."""
    wanted = [
        expected(query, vectors, rows, k, groups) for query, rows in zip(queries, candidates, strict=True)
    ]
    assert hits.ids.shape == (len(queries), max(len(rows) for _, rows in wanted))
    assert [tuple(part[0].tolist() for part in unpadded(hits, i)) for i in range(len(queries))] == wanted


GROUPS = {
    "five rows each": lambda vectors: [f"doc {row // 5}" for row in range(ROWS)],
    "some without a value": lambda vectors: [None if row % 3 else row % 2 for row in range(ROWS)],
    "fewer than k": lambda vectors: (vectors[:, 0] > 0).tolist(),
    "large and close together": lambda vectors: (vectors[:, 0] // 3 * 0.5).tolist(),
    "one giant": lambda vectors: [None if row == 7 else row if row % 97 == 0 else 0 for row in range(ROWS)],
}


@pytest.mark.parametrize("device", ["cpu", "dev"])
@pytest.mark.parametrize("name", GROUPS)
def test_group_by_is_exact_with_any_groups_and_filters(request, monkeypatch, vectors, device, name):
    monkeypatch.setattr(grouping, "FETCH_FACTORS", (2, 4))  # As if the groups were a hundred times larger
    groups = GROUPS[name](vectors)
    queries = vectors[:4] + 1
    device = device if device == "cpu" else request.getfixturevalue(device)
    with wn.FlatIndex(3, metric="sqeuclidean", device=device) as index:
        index.add(vectors, attributes={"group": groups, "tenant": np.arange(ROWS) % 20})
        assert_hits(
            index.search(queries, 4, group_by="group"), queries, vectors, [range(ROWS)] * 4, 4, groups
        )

        index.remove(range(40))
        odd = [row for row in range(40, ROWS) if row % 2 and row % 20 < 12]
        hits = index.search(
            queries, 4, group_by="group", where={"tenant": {"$lt": 12}}, allow=range(41, ROWS, 2)
        )
        assert_hits(hits, queries, vectors, [odd] * 4, 4, groups)

        hits = index.search(
            queries, 4, group_by="group", where=[{"tenant": 1}, {"tenant": 2}, None, {"tenant": 99}]
        )
        assert_hits(
            hits, queries, vectors, [range(41, ROWS, 20), range(42, ROWS, 20), range(40, ROWS), []], 4, groups
        )


def test_a_group_may_be_larger_than_any_search_for_it_fetches(engine):
    with wn.FlatIndex(1, device=engine) as index:
        index.add(np.arange(3000)[:, None], attributes={"doc": np.arange(3000) // 1400})
        hits = index.search([0], 2, group_by="doc", similarity=True)
        assert hits.ids.tolist() == [0, 1400] and hits.scores[0] == 1
        assert index.search([[2999], [0]], 9, group_by="doc").ids.tolist() == [
            [2999, 2799, 1399],
            [0, 1400, 2800],
        ]


@pytest.mark.parametrize("kind", [wn.IvfIndex, wn.QuantizedIndex])
def test_an_approximate_index_groups_a_query_alike_alone_and_in_a_batch(monkeypatch, vectors, kind):
    monkeypatch.setattr(grouping, "FETCH_FACTORS", (2, 4))
    groups = GROUPS["large and close together"](vectors)
    index = kind(3, metric="sqeuclidean", n_list=20, nprobe=1, device="cpu")
    index.build(vectors, attributes={"group": groups})
    batch = index.search(vectors[:6], 4, group_by="group")
    for query, ids in zip(vectors, batch.ids.tolist(), strict=False):
        assert index.search(query, 4, group_by="group").ids.tolist() == ids
        assert len({groups[row] for row in ids}) == 4
    options = {"rescore": 99} if kind is wn.QuantizedIndex else {}
    hits = index.search(vectors[:6], 4, group_by="group", nprobe=20, **options)
    assert_hits(hits, vectors[:6], vectors, [range(ROWS)] * 6, 4, groups)


def test_threads_that_share_batches_get_their_own_grouping(dev, vectors):
    with wn.FlatIndex(3, metric="sqeuclidean", device=dev) as index:
        index.add(vectors, attributes={"a": np.arange(ROWS) % 3, "b": np.arange(ROWS) % 50})

        def search(turn):
            return index.search(vectors[turn], 2 + turn % 4, group_by=[None, "a", "b"][turn % 3])

        with ThreadPoolExecutor(6) as pool:
            for turn, hits in enumerate(list(pool.map(search, range(48)))):
                assert_same(hits, search(turn))


def test_group_by_refuses_what_gives_no_groups():
    index = wn.FlatIndex(1, device="cpu")
    assert index.search([0], 3, group_by="later").ids.shape == (0,)
    index.add([[0]], attributes=[{"tags": ["a"]}])
    for name, message in [
        ("tags", "several groups"),
        (["tags"], "name is a string"),
        ("doc", "no attribute"),
    ]:
        with pytest.raises(wn.InputError, match=message):
            index.search([0], 1, group_by=name)


@pytest.mark.parametrize("kind", [wn.FlatIndex, wn.IvfIndex, wn.QuantizedIndex])
def test_rerank_is_exact_among_each_querys_own_candidates(engine, random, vectors, kind):
    groups = GROUPS["five rows each"](vectors)
    queries = vectors[:5] + 1
    candidates = [random.integers(0, 40, count).tolist() for count in (30, 30, 3, 0, 1)]
    with kind(3, metric="sqeuclidean", device=engine) as index:
        getattr(index, "build", index.add)(vectors, attributes={"group": groups, "odd": np.arange(ROWS) % 2})
        assert_hits(index.rerank(queries, candidates, 6), queries, vectors, candidates, 6)
        assert_hits(
            index.rerank(queries, candidates, 99, group_by="group"), queries, vectors, candidates, 99, groups
        )

        wheres = [{"odd": query % 2} for query in range(5)]
        allowed = [
            [row for row in rows if row % 2 == i % 2 and row >= 9] for i, rows in enumerate(candidates)
        ]
        hits = index.rerank(queries, candidates, 6, where=wheres, allow=range(9, ROWS))
        assert_hits(hits, queries, vectors, allowed, 6)
        assert_same(index.rerank(queries, hits.ids[:, ::-1], 6), hits)  # It takes its own padding.


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
def test_rerank_gives_the_bits_of_a_search(engine, random, metric):
    rows = random.standard_normal((200, 37))
    with wn.FlatIndex(37, metric=metric, dtype="float16", device=engine) as index:
        index.add(rows, [f"row {row}" for row in range(200)])
        index.remove(["row 0", "row 1"])
        candidates = index.search(rows[:3], 20).ids
        assert_same(index.rerank(rows[:3], candidates[:, ::-1], 5), index.search(rows[:3], 5))
        assert_same(
            index.rerank(rows[2], set(candidates[2]), 5, similarity=True),
            index.search(rows[2], 5, similarity=True),
        )
        padded = index.rerank(rows[:2], [["row 9", None], ["row 8", "row 7"]], 5).ids
        assert padded[0].tolist() == ["row 9", None] and set(padded[1]) == {"row 7", "row 8"}


def test_rerank_of_bits_and_of_nothing(engine):
    with wn.BinaryIndex(8, device=engine) as index:
        assert index.rerank([[0]], [[]], 3, where={"any": 1}).ids.shape == (1, 0)
        index.add([[0], [1], [7], [255]])
        assert [part.tolist() for part in index.rerank([3], [3, 2, 0], 2)] == [[1, 2], [2, 0]]
        assert index.rerank(np.empty((0, 1), np.uint8), [], 3).ids.shape == (0, 0)
        assert index.rerank([3], [1, 2], 0).ids.shape == (0,)


def test_rerank_refuses_bad_candidates(vectors):
    index = wn.QuantizedIndex(3, originals=None, device="cpu")
    index.build(vectors)
    with pytest.raises(KeyError, match="600"):
        index.rerank(vectors[0], [1, ROWS], 1)
    for queries, ids in [
        (vectors[:2], [1, 2]),
        (vectors[:2], [[1, 2]]),
        (vectors[0], [[1]]),
        (vectors[0], 1),
    ]:
        with pytest.raises(wn.DimensionMismatchError, match="ids must have the shape"):
            index.rerank(queries, ids, 1)
    with pytest.raises(wn.StateError, match="originals"):
        index.rerank(vectors[0], [1], 1)
