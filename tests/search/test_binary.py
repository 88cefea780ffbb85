"""BinaryIndex against a count of the bits that differ."""

import pickle

import numpy as np
import pytest
from helpers import rewrite, tuned
from oracle import assert_same

import wgpu_native_ffi as wn


def nearest(queries, rows, k):
    distances = np.array([(query != rows).sum(axis=1) for query in queries])
    ids = np.argsort(distances, kind="stable")[:, :k]
    return wn.Neighbors(np.float32(np.take_along_axis(distances, ids, 1)), ids)


def holding(bits, device, ids=None):
    index = wn.BinaryIndex(bits.shape[1], device=device)
    index.add(np.packbits(bits, axis=1), ids)
    return index


@pytest.mark.parametrize(
    ("n_bits", "count"), [(1, 3000), (64, 3000), (300, 3000), (1024, 3000), (200_001, 40)]
)
def test_search_is_exact_and_ties_go_to_the_row_added_first(engine, random, n_bits, count):
    bits = random.integers(0, 2, (count, n_bits), np.uint8)
    queries = bits[:20] ^ (random.random((20, n_bits)) < 0.1)
    with holding(bits, engine) as index:
        for batch, k in ((1, 10), (20, 10), (3, 5000)):
            assert_same(
                index.search(np.packbits(queries[:batch], axis=1), k), nearest(queries[:batch], bits, k)
            )


def test_batches_are_screened_and_rows_span_bindings(random):
    bits = random.integers(0, 2, (5000, 300), np.uint8)
    with wn.Device(limits={"max_storage_buffer_binding_size": 65_536}) as device:
        index = holding(bits, engine := tuned(device))
        assert_same(index.search(np.packbits(bits[:20], axis=1), 10), nearest(bits[:20], bits, 10))
    assert engine.passes == [("Screened(hamming)", 20)]


def test_ids_changes_filters_radius_the_graph_and_files(engine, random, tmp_path):
    bits, names = random.integers(0, 2, (900, 44), np.uint8), np.array([f"é{i}" for i in range(900)], object)
    packed = np.packbits(bits, axis=1)
    with holding(1 - bits[:600], engine, names[:600]) as changed:
        changed.remove(names[:300])
        changed.upsert(packed[300:], names[300:])
        changed.save(tmp_path / "index")
    bits, packed, names = bits[300:], packed[300:], names[300:]
    with wn.load_index(tmp_path / "index", device=engine) as index:
        assert (index.n_bits, index.dim, index.metric, index.dtype) == (44, 44, "hamming", np.uint8)
        assert index.get(names[5]).dtype == np.uint8 and (index.get(names) == packed).all()
        scores, rows = nearest(bits[:9], bits[::3], 7)
        assert_same(index.search(packed[:9], 7, allow=names[::3]), wn.Neighbors(scores, names[::3][rows]))
        for found, scores, rows in zip(
            index.search_radius(packed[:9], 18), *nearest(bits[:9], bits, 600), strict=True
        ):
            assert_same(found, wn.Neighbors(scores[scores <= 18], names[rows[scores <= 18]]))
        assert (index.knn_graph(2).ids == names[nearest(bits, bits, 3).ids[:, 1:]]).all()
        assert_same(pickle.loads(pickle.dumps(index)).search(packed[:9], 3), index.search(packed[:9], 3))


def test_lists_and_signed_bytes_are_bytes():
    index = wn.BinaryIndex(16, device="cpu")
    index.add([[255, 1]])
    index.add(np.array([-1, 3], np.int8))
    assert index.get([0, 1]).tolist() == [[255, 1], [255, 3]] and index.add([]).size == 0


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.zeros((2, 12), bool), r"shape \(n, 2\).*np.packbits"),
        (np.zeros((2, 2)), "bytes, not float64.*np.packbits"),
        (np.zeros((2, 2), bool), "bytes, not bool"),
        ([[0, 0], [256, 0]], "row 1 holds 256"),
        ([[0, 0], [-1, 0]], "row 1 holds -1"),
        ([[0, 16], [0, 8]], "row 1 has a bit set beyond its 12"),
    ],
)
def test_what_is_not_packed_bits_is_refused(rows, message):
    index = wn.BinaryIndex(12, device="cpu")
    for call in (index.add, lambda queries: index.search(queries, 1)):
        with pytest.raises(wn.InputError, match=message):
            call(rows)
    assert not len(index)


@pytest.mark.parametrize("header", [{"dim": 9}, {"dim": 17}, {"metric": "dot"}, {"kind": "flat"}])
def test_a_file_that_contradicts_itself_is_refused(tmp_path, header):
    holding(np.ones((3, 12), np.uint8), "cpu").save(tmp_path / "index")
    rewrite(tmp_path / "index", header)
    with pytest.raises(wn.IndexFileError, match="damaged"):
        wn.load_index(tmp_path / "index", device="cpu")
