"""`train`, and rows that come from HDF5 a block at a time."""

import itertools
import threading
from functools import partial

import h5py
import numpy as np
import pytest
from helpers import run_until_line, tuned
from oracle import assert_same

import wgpu_native_ffi as wn

pytestmark = pytest.mark.parametrize("kind", [wn.IvfIndex, wn.QuantizedIndex])
X = np.random.default_rng(2).standard_normal((900, 12)).astype(np.float32)


def test_training_and_adding_in_batches_is_building(engine, kind):
    with kind(12, n_list=9, device=engine) as built, kind(12, n_list=9, device=engine) as trained:
        built.build(X)
        assert trained.train(X) is None and trained.is_trained and not len(trained)
        assert [trained.add(X[start : start + 300])[0] for start in (0, 300, 600)] == [0, 300, 600]
        assert (trained.centroids == built.centroids).all()
        assert_same(trained.search(X[:20], 5, nprobe=2), built.search(X[:20], 5, nprobe=2))


def test_given_centroids_are_copied_and_decide_the_lists(engine, kind):
    with kind(12, device=engine) as index:
        index.train(centroids=(centroids := X[:7].copy()))
        centroids[:] = 0
        index.add(X)
        labels = np.square(X[:, None] - X[:7]).sum(axis=2).argmin(axis=1)
        assert (index.centroids == X[:7]).all() and (index.list_sizes == np.bincount(labels)).all()


def test_training_never_loses_rows_or_reuses_an_id(kind):
    index = kind(12, device="cpu")
    with pytest.raises(wn.StateError, match="has 900 rows"):
        index.train(X, progress=lambda *_: len(index) or index.build(X))
    with pytest.raises(wn.StateError, match="has 900 rows"):
        index.train(centroids=X[:3])
    index.remove(index.ids)
    index.train(X[:100])
    assert index.n_list == 10 and index.add(X[0]) == 900


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {}, "either"),
        ({}, {"sample": X, "centroids": X}, "either"),
        ({}, {"centroids": X[:0]}, "at least one row"),
        ({}, {"centroids": X[:, :5]}, "centroids must have shape"),
        ({}, {"centroids": X * np.nan}, "centroids: row 0"),
        ({"n_list": 4}, {"centroids": X[:5]}, "4 rows, as n_list says"),
        ({"n_list": 4}, {"sample": X[:3]}, "4 lists need"),
        ({"nprobe": 6}, {"centroids": X[:5]}, "nprobe must be"),
    ],
)
def test_bad_training_is_refused(kind, options, arguments, message):
    index = kind(12, device="cpu", **options)
    with pytest.raises(wn.InputError, match=message):
        index.train(**arguments)
    assert not index.is_trained


def test_hdf5_is_read_a_block_at_a_time(engine, kind, tmp_path, monkeypatch):
    """And only by the caller's thread, which may hold h5py's lock: a loop over a group's items does."""
    sizes, read, caller = [], h5py.Dataset.__getitem__, threading.get_ident()

    def spy(*arguments):
        assert threading.get_ident() == caller
        sizes.append(len(rows := read(*arguments)))
        return rows

    monkeypatch.setattr("wgpu_native_ffi.search.vectors.BLOCK_VALUES", 1200)
    monkeypatch.setattr(h5py.Dataset, "__array__", None)
    monkeypatch.setattr(h5py.Dataset, "__getitem__", spy)
    engine = tuned(engine, max_streamed_bytes=20_000, block_values=20_000)
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        rows = file.create_dataset("rows", data=X, dtype=">f8", compression="gzip")
        with kind(12, n_list=2, device=engine) as streamed, kind(12, n_list=2, device=engine) as whole:
            for index, source in ((streamed, rows), (whole, X)):
                index.build(source)
                index.add(source)
            assert_same(streamed.search(X[:9], 5), whole.search(X[:9], 5))
        assert_same(wn.knn(X[:9], rows, 5, device=engine), wn.knn(X[:9], X, 5, device=engine))
        assert max(sizes) == 100
        assert (wn.knn(rows, X, 1, device=engine).ids[:, 0] == range(900)).all()
        rows[777, 3] = np.nan
        with pytest.raises(wn.InputError, match="row 777 holds nan"):
            wn.knn(X[0], rows, 1, device=engine)
    with pytest.raises(wn.InputError, match="file is closed"):
        kind(12, device=engine).build(rows)


@pytest.mark.parametrize("call", ["build", "train"])
def test_training_that_is_interrupted_at_any_line_leaves_a_whole_index(kind, call):
    modules = ("wgpu_native_ffi.search.inverted", "wgpu_native_ffi.search.rows.table")
    list_counts = set()
    for line in itertools.count():
        with kind(12, device="cpu", kmeans_iters=1) as index:
            index.train(centroids=X[:2])
            was_interrupted = run_until_line(partial(getattr(index, call), X[:16]), line, modules)
            list_counts.add(index.n_list)
            assert len(index) == (16 if call == "build" and index.n_list == 4 else 0)
            index.add(X[20], 100)
            assert index.search(X[20], 1).ids == [100]
        if not was_interrupted:
            break
    assert list_counts == {2, 4}
