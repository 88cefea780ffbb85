"""The files of format version 2, and originals that stay in them."""

import copy
import os
import pickle
import signal
from pathlib import Path

import numpy as np
import pytest
from helpers import rewrite, run, run_script
from oracle import assert_same

import wgpu_native_ffi as wn
from wgpu_native_ffi._util.labels import with_column_names
from wgpu_native_ffi.search.files import mapped

RELEASED = Path(__file__).parent / "released"
X = np.random.default_rng(1).standard_normal((400, 20)).astype(np.float32)
OPTIONS = dict(n_list=4, training_sample_size=None, kmeans_iters=20, seed=0, nprobe=None, bits=2, rescore=4)


def built(device="cpu", **options):
    index = wn.QuantizedIndex(20, n_list=4, device=device, **options)
    index.build(X)
    return index


@pytest.fixture
def saved(tmp_path):
    built().save(tmp_path / "saved")
    return tmp_path / "saved"


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize(
    "options",
    [{"metric": "dot"}, {"bits": 1, "dtype": "float16", "rescore": 7}, {"bits": 4, "originals": None}],
)
def test_a_file_opens_on_either_engine_with_all_that_it_held(engine, tmp_path, options, mmap):
    with built(engine, **options) as index:
        index.remove([3, 399])
        if index.originals:
            index.tune(0.99, queries=X[:9])
        index.save(tmp_path / "first")
        for device in (engine, "cpu"):
            with wn.load_index(tmp_path / "first", device=device, mmap=mmap) as loaded:
                assert repr(loaded).partition("device")[0] == repr(index).partition("device")[0]
                found, right = loaded.search(-X[:9], 5), index.search(-X[:9], 5)
                assert (found.ids == right.ids).all() and found.scores == pytest.approx(
                    right.scores, rel=1e-5
                )
                loaded.save(tmp_path / "second")
                assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
                assert loaded.add(9 * X[3]) == 400 and loaded.search(9 * X[3], 1).ids == 400


def test_an_index_with_no_lists_or_no_rows_and_copies(tmp_path):
    index = wn.QuantizedIndex(20, bits=4, originals=tmp_path, device="cpu")
    assert repr(pickle.loads(pickle.dumps(index))) == repr(index)
    index.train(X)
    index.save(tmp_path / "empty")
    with wn.load_index(tmp_path / "empty", device="cpu", mmap=True) as empty:
        assert empty.search(X[0], 3).ids.size == 0
        assert empty.add(X).tolist() == index.add(X).tolist()
        assert_same(empty.search(X[:9], 5, rescore=0), index.search(X[:9], 5, rescore=0))
    assert_same(copy.copy(index).search(X[:9], 5), index.search(X[:9], 5))


@pytest.mark.parametrize("in_folder", [False, True])
def test_a_mapped_index_can_change_and_leaves_its_file_as_it_was(saved, in_folder):
    data, options = (
        saved.read_bytes(),
        {"device": "cpu", "originals": str(saved.parent) if in_folder else "memory"},
    )
    with wn.load_index(saved, mmap=True, **options) as index, wn.load_index(saved, **options) as twin:
        assert index.originals == twin.originals == options["originals"]
        for each in (index, twin):
            each.upsert(-X[:200], range(100, 300))
            each.remove(range(50, 250))
            each.add(X[:5] + 1)
        assert (index.get(index.ids) == twin.get(twin.ids)).all()
        assert_same(index.search(X[:9], 5), twin.search(X[:9], 5))
    assert saved.read_bytes() == data
    built().save(saved)  # Windows would refuse, had close not let go of the file.


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("name", ["vectors", "codes", "signs", "mean"])
def test_one_changed_bit_is_reported(saved, name, mmap):
    with np.load(saved) as arrays:
        data = bytearray(saved.read_bytes())
        data[data.index(arrays[name].tobytes()) + 8] ^= 1
    saved.write_bytes(data)
    with pytest.raises(wn.IndexFileError, match=f"damaged in '{name}': its checksum"):
        wn.load_index(saved, device="cpu", mmap=mmap)


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"options": OPTIONS | {"bits": 3}}, {}, "bits must be"),
        ({"options": OPTIONS | {"bits": 4}}, {}, "damaged in 'codes'"),
        ({"options": OPTIONS | {"rescore": "4"}}, {}, "rescore must be"),
        ({"options": OPTIONS | {"originals": "."}}, {}, "its options are"),
        ({"scale_exponent": 10**4}, {}, "scale_exponent"),
        ({"has_originals": 2}, {}, "has_originals"),
        ({"has_originals": 0}, {}, "rescore must be"),
        ({"tuned_rescore": -1}, {}, "tuned_rescore"),
        ({}, {"vectors": None}, "no array 'vectors'"),
        ({}, {"vectors": X * np.nan}, "row 0 holds nan"),
        ({}, {"codes": np.full((400, 4), 2**32 - 1, np.uint32)}, "not finite"),
        ({}, {"permutations": np.full((3, 32), 99, np.uint32)}, "do not form a rotation"),
        ({}, {"signs": np.zeros((3, 32), np.int8)}, "do not form a rotation"),
        ({}, {"mean": np.full((1, 20), np.inf, np.float32)}, "holds inf"),
        ({}, {"lists": np.full(400, 4, np.uint32)}, "in list 4 of 4"),
    ],
)
def test_a_file_that_contradicts_itself_is_refused(saved, header, arrays, message):
    rewrite(saved, header, **arrays)
    for mmap in (False, True):
        with pytest.raises(wn.IndexFileError, match=message):
            wn.load_index(saved, device="cpu", mmap=mmap)


@pytest.mark.linux
def test_what_happens_to_a_mapped_file_between_calls_is_noticed(saved):
    run_script(f"""
        import os
        path = {str(saved)!r}
        index = wn.load_index(path, device="cpu", mmap=True)
        row = index.get(7)
        os.utime(path, (1, 1))
        index.save(path)
        assert (index.get(7) == row).all()

        index = wn.load_index(path, device="cpu", mmap=True)
        with open(path, "r+b") as file:
            file.seek(file.read().index(row.tobytes()))
            file.write(b"oops")
        for size in (os.path.getsize(path), 10):
            os.truncate(path, size)
            for call in (lambda: index.search(row, 1), lambda: index.get(7), lambda: index.save(path)):
                with pytest.raises(wn.IndexFileError, match="overwritten or cut short"):
                    call()
        assert index.search(row, 1, rescore=0).ids == 7
    """)


@pytest.mark.linux
def test_rows_that_are_not_cached_are_requested_together(saved, monkeypatch):
    requests, rows = [], [0, 1, 2, 3, 390, 100, 101, 102, 250]
    monkeypatch.setattr(mapped, "MAX_CACHED_SECONDS", -1)
    monkeypatch.setattr(
        os, "posix_fadvise", lambda _, start, size, advice: requests.append((start, start + size))
    )
    with wn.load_index(saved, device="cpu", mmap=True) as index:
        assert (index.get(rows) == X[rows]).all()
    data = saved.read_bytes()
    for (start, stop), run_of_rows in zip(requests, (X[390], X[100:103], X[250]), strict=True):
        assert data[start:stop].endswith(run_of_rows.tobytes())


@pytest.mark.linux
def test_a_kill_leaves_the_saved_index_whole_and_no_originals_behind(saved, tmp_path):
    (folder := tmp_path / "originals").mkdir()
    data = saved.read_bytes()
    script = f"""
import os, signal, numpy as np, wgpu_native_ffi as wn
index = wn.load_index({str(saved)!r}, device="cpu", mmap=True)
(other := wn.QuantizedIndex(20, originals={str(folder)!r}, device="cpu")).build(rows := index.get(index.ids))
index.upsert(-rows, index.ids)
index.save({str(saved)!r}, progress=lambda *_: os.kill(os.getpid(), signal.SIGKILL))
"""
    assert run("-c", script).returncode == -signal.SIGKILL
    assert saved.read_bytes() == data and not os.listdir(folder)


@pytest.mark.parametrize("mmap", [False, True])
def test_released_files_open(engine, mmap):
    with wn.load_index(RELEASED / "2-quantized.npz", device=engine, mmap=mmap) as index:
        assert (index.bits, index.n_list, index.nprobe, index.rescore, index.dtype) == (
            2,
            2,
            2,
            3,
            np.float16,
        )
        assert index.get("d").tolist() == [10, 0, 1] and index.ids.tolist() == [*"abdef"]
        scores, ids = index.search([10, 0, 0], 3)
        assert ids.tolist() == [*"dfe"] and scores.tolist() == [1, 4, 10]
        assert index.search([10, 0, 0], 3, rescore=0).scores == pytest.approx(scores, abs=0.4)
    with wn.load_index(RELEASED / "2-quantized-codes-only.npz", device=engine, mmap=mmap) as index:
        assert (index.bits, index.metric, index.originals) == (4, "dot", None)
        scores, ids = index.search([0, 1e17, 0], 2)
        assert ids.tolist() == [4, 1] and scores == pytest.approx([3e-3, 1e-3], rel=0.1)
    with wn.load_index(RELEASED / "2-binary.npz", device=engine, mmap=mmap) as index:
        scores, ids = index.search([255, 0], 3)
        assert (index.n_bits, ids.tolist(), scores.tolist()) == (12, [-7, 5, 9], [1, 4, 12])


def test_a_released_file_of_version_4(engine):
    with wn.load_index(RELEASED / "4-quantized-named.npz", device=engine) as index:
        assert index.rescore is None and index.search([9, 0], 3).ids.tolist() == [*"cdb"]
        assert index.select({"p": 0.1}).tolist() == [*"abc"]
        with pytest.raises(wn.InputError, match="'width' is where they have 'height'"):
            index.search(with_column_names(np.eye(2), ["width", "height"]), 1)
