"""FAISS itself is the oracle."""

import faiss
import numpy as np
import pytest

import wgpu_native_ffi as wn

X, Q = np.split(np.random.default_rng(0).standard_normal((1020, 8), np.float32), [1000])
IDS = np.random.default_rng(1).permutation(1000) * 2**33 - 7


def built(recipe, metric=faiss.METRIC_L2, ids=None):
    index = faiss.index_factory(8, recipe, metric)
    index.train(X)
    index.add(X) if ids is None else index.add_with_ids(X, ids)
    return index


@pytest.mark.parametrize("metric", [faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT])
@pytest.mark.parametrize(
    ("recipe", "ids"),
    [
        ("Flat", None),
        ("IDMap,Flat", IDS),
        ("IDMap2,Flat", IDS),
        ("IVF16,Flat", IDS),
        ("IDMap,IVF16,Flat", IDS),
    ],
)
def test_an_imported_index_answers_as_faiss_does(engine, tmp_path, recipe, ids, metric):
    theirs = built(recipe, metric, ids)
    if "IVF" in recipe:
        faiss.extract_index_ivf(theirs).nprobe = 3
    if recipe == "IVF16,Flat":
        theirs.remove_ids(IDS[:100])
    (path := tmp_path / "größe.index").write_bytes(faiss.serialize_index(theirs).tobytes())
    for source in (path, theirs):
        with wn.from_faiss(source, device=engine) as ours:
            scores, hits = theirs.search(Q, 10)
            assert len(ours) == theirs.ntotal and (ours.search(Q, 10).ids == hits).all()
            np.testing.assert_allclose(ours.search(Q, 10).scores, scores, rtol=1e-4)
            assert (ours.get(500 if ids is None else ids[500]) == X[500]).all()
            if "IVF" in recipe:
                centroids = faiss.extract_index_ivf(theirs).quantizer.reconstruct_n(0, 16)
                assert ours.nprobe == 3 and (ours.centroids == centroids).all()


@pytest.mark.parametrize("metric", [faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT])
@pytest.mark.parametrize(
    ("recipe", "ids"),
    [
        ("HNSW8", None),
        ("IDMap,HNSW8", IDS),
        ("PCA4,SQ4,RFlat", None),
        ("SQ4,Refine(Flat)", None),
        ("IDMap2,IVF4,SQ4,RFlat", IDS),
    ],
)
def test_the_exact_vectors_of_an_approximate_index_are_searched_exactly(tmp_path, recipe, ids, metric):
    theirs = built(recipe, metric, ids)
    scores, hits = built("Flat" if ids is None else "IDMap,Flat", metric, ids).search(Q, 10)
    faiss.write_index(theirs, str(tmp_path / "index"))
    for source in (tmp_path / "index", theirs):
        with wn.from_faiss(source, "cpu") as ours:
            assert isinstance(ours, wn.FlatIndex) and (ours.get(ours.ids) == X).all()
            assert (ours.search(Q, 10).ids == hits).all()
            np.testing.assert_allclose(ours.search(Q, 10).scores, scores, rtol=1e-4)


@pytest.mark.parametrize("wrapper", [None, faiss.IndexBinaryIDMap, faiss.IndexBinaryIDMap2])
def test_a_binary_index_keeps_its_bytes_and_its_distances(tmp_path, random, wrapper):
    bits = random.integers(0, 256, (50, 3), np.uint8)
    theirs = faiss.IndexBinaryFlat(24)
    if wrapper is None:
        theirs.add(bits)
    else:
        theirs = wrapper(theirs)
        theirs.add_with_ids(bits, IDS[:50])
        theirs.remove_ids(IDS[40:50])
    faiss.write_index_binary(theirs, str(tmp_path / "index"))
    distances, hits = theirs.search(bits[:1], theirs.ntotal)
    for source in (tmp_path / "index", theirs):
        with wn.from_faiss(source, "cpu") as ours:
            scores, ids = ours.search(bits[0], 50)
            assert ours.n_bits == 24 and (ours.get(ours.ids) == bits[: theirs.ntotal]).all()
            assert sorted(zip(scores, ids, strict=True)) == sorted(zip(distances[0], hits[0], strict=True))


def test_a_wrapper_whose_parts_have_other_rows_is_refused():
    refined = built("IVF4,SQ8,RFlat")
    faiss.downcast_index(refined.base_index).remove_ids(np.arange(10))
    mapped = built("IDMap,HNSW8", ids=IDS)
    faiss.downcast_index(mapped.index).add(Q)
    for source, message in [(refined, "990 rows.*1,000"), (mapped, "1,000 ids.*1,020 rows")]:
        with pytest.raises(wn.InputError, match=message):
            wn.from_faiss(source, "cpu")


def test_a_graph_that_was_saved_without_its_vectors_is_refused(tmp_path):
    faiss.write_index(built("HNSW8"), str(tmp_path / "index"), faiss.IO_FLAG_SKIP_STORAGE)
    with pytest.raises(wn.InputError, match="without its vectors"):
        wn.from_faiss(tmp_path / "index", "cpu")


def test_a_truncated_binary_file_is_refused_for_that_reason(tmp_path):
    theirs = faiss.IndexBinaryFlat(8)
    theirs.add(np.zeros((9, 1), np.uint8))
    (tmp_path / "index").write_bytes(faiss.serialize_index_binary(theirs).tobytes()[:-1])
    with pytest.raises(wn.IndexFileError, match="read error"):
        wn.from_faiss(tmp_path / "index", "cpu")


def test_indexes_without_rows():
    for empty in (faiss.IndexHNSWFlat(8, 4), faiss.index_factory(8, "SQ8,RFlat"), faiss.IndexBinaryFlat(8)):
        ours = wn.from_faiss(empty, "cpu")
        assert (len(ours), ours.dim) == (0, 8)
    assert len(wn.from_faiss(faiss.IndexFlatIP(8), "cpu")) == 0
    theirs = faiss.index_factory(8, "IVF4,Flat")
    assert not wn.from_faiss(theirs, "cpu").is_trained
    theirs.train(X)
    assert wn.from_faiss(theirs, "cpu").add(X[:2]).tolist() == [0, 1]


def test_settings_that_make_faiss_probe_other_rows_are_refused():
    mixed = faiss.IndexIVFFlat(coarse := faiss.IndexFlatL2(8), 8, 4, faiss.METRIC_INNER_PRODUCT)
    mixed.train(X), mixed.add(X)
    capped = built("IVF4,Flat")
    capped.max_codes = 10
    for source, message in [(mixed, "another metric"), (capped, "max_codes")]:
        with pytest.raises(wn.InputError, match=message):
            wn.from_faiss(source, "cpu")
    mixed.nprobe = coarse.ntotal
    assert (wn.from_faiss(mixed, "cpu").search(Q, 5).ids == mixed.search(Q, 5)[1]).all()


@pytest.mark.parametrize("recipe", ["IVF4,Flat", "IVF16_HNSW8,Flat"])
def test_an_index_may_come_as_its_base_class(recipe):
    theirs = built(recipe)
    ours = wn.from_faiss(faiss.extract_index_ivf(theirs), "cpu")
    assert (ours.search(Q, 5).ids == theirs.search(Q, 5)[1]).all()


def test_an_id_map_that_faiss_has_broken_is_refused():
    theirs = built("IDMap,IVF4,Flat", ids=IDS)
    theirs.remove_ids(IDS[:10])
    with pytest.raises(wn.InputError, match="after remove_ids"):
        wn.from_faiss(theirs, "cpu")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: built("HNSW8,SQ8"), "not IndexHNSWSQ"),
        (lambda: built("SQ4,Refine(SQ8)"), "not IndexRefine over IndexScalarQuantizer"),
        (lambda: built("L2norm,SQ8,RFlat"), "normalizes the vectors"),
        (lambda: built("HNSW8", faiss.METRIC_L1), "not METRIC_L1"),
        (lambda: built("IDMap,SQ8", ids=IDS), "not IndexScalarQuantizer"),
        (lambda: built("IVF4,SQ8"), "not IndexIVFScalarQuantizer"),
        (lambda: built("IVF4,FlatDedup"), "not IndexIVFFlatDedup"),
        (lambda: built("L2norm,Flat"), "not IndexPreTransform"),
        (lambda: faiss.IndexBinaryHash(8, 4), "not IndexBinaryHash"),
        (lambda: built("Flat", faiss.METRIC_L1), "not METRIC_L1"),
        (lambda: built("IDMap,Flat", ids=np.arange(1000) // 2), "id 0 is given more than once"),
    ],
)
def test_any_other_index_is_refused_by_name(tmp_path, make, message):
    index = make()
    serialize = (
        faiss.serialize_index_binary if isinstance(index, faiss.IndexBinary) else faiss.serialize_index
    )
    (tmp_path / "index").write_bytes(serialize(index).tobytes())
    with pytest.raises(wn.InputError, match=message):
        wn.from_faiss(tmp_path / "index", "cpu")


@pytest.mark.parametrize("size", [0, 3, 100, -1])
def test_a_truncated_file_is_refused(tmp_path, size):
    (tmp_path / "index").write_bytes(faiss.serialize_index(built("IVF4,Flat")).tobytes()[:size])
    with pytest.raises(wn.IndexFileError, match="FAISS cannot read"):
        wn.from_faiss(tmp_path / "index", "cpu")
