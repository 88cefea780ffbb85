"""Saving, loading and pickling."""

import copy
import io
import json
import os
import pickle
import signal
import struct
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import filled, rewrite, run, run_script
from oracle import assert_same

import wgpu_native_ffi as wn
from wgpu_native_ffi.search.files import container
from wgpu_native_ffi.search.files.loading import to_bytes
from wgpu_native_ffi.search.rows import table

RELEASED = Path(__file__).parent / "released"
OPTIONS = {"n_list": None, "training_sample_size": None, "kmeans_iters": 20, "seed": 0, "nprobe": None}


@pytest.fixture
def saved(tmp_path, random):
    index = wn.FlatIndex(16, device="cpu")
    index.add(random.standard_normal((500, 16)), [f"row {i}" for i in range(500)])
    index.save(tmp_path / "saved")
    return tmp_path / "saved"


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_file_is_the_same_from_any_engine_and_gives_the_same_answers(engine, dtype, random, tmp_path):
    x, files = random.standard_normal((300, 7)), []
    for device in ("cpu", engine):
        index = wn.FlatIndex(7, metric="cosine", dtype=dtype, device=device)
        index.add(x)
        index.remove([3, 299])
        index.save(tmp_path / "index")
        files.append((tmp_path / "index").read_bytes())
    loaded = wn.load_index(tmp_path / "index", device=engine)
    assert files[0] == files[1] and repr(loaded) == repr(index) and os.listdir(tmp_path) == ["index"]
    assert_same(loaded.search(x[:9], 5), index.search(x[:9], 5))


def test_numpy_opens_it_without_pickle(saved):
    with np.load(saved, allow_pickle=False) as arrays:
        assert json.loads(arrays["header"].tobytes())["version"] == 1
        assert arrays["id_text"][arrays["id_ends"][6] : arrays["id_ends"][7]].tobytes() == b"row 7"
        assert (arrays["vectors"][7] == wn.load_index(saved, device="cpu").get("row 7")).all()


def test_an_empty_index_can_be_saved(engine, tmp_path):
    wn.FlatIndex(3, device=engine).save(tmp_path / "index")
    assert wn.load_index(tmp_path / "index", device=engine).add([1, 2, 3], "a") == ["a"]


def test_files_of_version_1_still_open(engine):
    named = wn.load_index(RELEASED / "1-flat-strings.npz", device=engine)
    assert (named.metric, named.dtype, named.ids.tolist()) == ("cosine", np.float16, ["a", "é\0", ""])
    assert named.get(named.ids).tolist() == [[1, 0, 0.5], [0, -2, 0], [3, 4, 0]]
    numbered = wn.load_index(RELEASED / "1-flat-integers.npz", device=engine)
    assert (numbered.metric, numbered.dtype) == ("euclidean", np.float32)
    assert numbered.search([0, 0], 5).ids.tolist() == [7, -1] and numbered.add([0, 0]) == [10]


def test_ivf_files_of_version_1_still_open(engine):
    index = wn.load_index(RELEASED / "1-ivf.npz", device=engine)
    assert (index.n_list, index.nprobe, sorted(index.centroids.tolist())) == (2, 1, [[0.5], [10.5]])
    assert index.search([5.4], 2).ids.tolist() == ["b", "a"] and index.list_sizes.sum() == 5


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"trained_lists": 0}, {}, "trained_lists is 0"),
        ({"trained_lists": 10**9}, {}, "header claims"),
        ({"options": None}, {}, "options are None"),
        ({"options": dict(OPTIONS, nprobe=0)}, {}, "nprobe must be"),
        ({"tuned_nprobe": 3}, {}, "tuned_nprobe is 3"),
        ({"options": dict(OPTIONS, seed="x")}, {}, "seed must be"),
        ({}, {"lists": np.array([0, 0, 1, 1, 2], np.uint32)}, "list 2 of 2"),
        ({}, {"lists": None}, "no array 'lists'"),
        ({}, {"centroids": np.array([[0], [np.nan]], np.float32)}, "row 1 holds nan"),
    ],
)
def test_an_ivf_file_with_bad_contents_is_refused(tmp_path, header, arrays, message):
    (path := tmp_path / "index").write_bytes((RELEASED / "1-ivf.npz").read_bytes())
    rewrite(path, header, **arrays)
    with pytest.raises(wn.IndexFileError, match=message):
        wn.load_index(path, device="cpu")


def test_a_zeroed_stretch_in_the_middle_is_found(saved, engine):
    data = bytearray(saved.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 4096] = bytes(4096)
    saved.write_bytes(data)
    before = engine != "cpu" and engine.device.memory.in_use
    with pytest.raises(wn.IndexFileError, match=r"saved is damaged in 'vectors'.*checksum"):
        wn.load_index(saved, device=engine)
    assert engine == "cpu" or engine.device.memory.in_use <= before


def test_no_cut_and_no_changed_byte_gives_another_index_or_another_error(tmp_path):
    whole, path = (RELEASED / "1-flat-strings.npz").read_bytes(), tmp_path / "index"
    for i in range(len(whole)):
        path.write_bytes(whole[:i])
        with pytest.raises(wn.IndexFileError, match="truncated" if i else "empty"):
            wn.load_index(path, device="cpu")
        for flip in (1, 0xFF):
            path.write_bytes(whole[:i] + bytes([whole[i] ^ flip]) + whole[i + 1 :])
            try:
                again = io.BytesIO(to_bytes(wn.load_index(path, device="cpu")))
            except wn.IndexFileError:
                continue
            assert again.getvalue() == whole  # The byte was a date or the like.


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"version": 7, "dim": None}, {}, "version 7, which is newer"),
        ({"format": "other"}, {}, "not an index file"),
        ({"kind": "graph"}, {}, "kind is 'graph'"),
        ({"metric": ["dot"]}, {}, "metric is"),
        ({"count": 10**15}, {}, "claims that count is"),
        ({"count": 10**9}, {}, r"header claims \(1000000000, 16\)"),
        ({"dim": True}, {}, "claims that dim is True"),
        ({}, {"vectors": None}, "no array 'vectors'"),
        ({}, {"vectors": np.zeros((500, 16))}, "not an array of float32"),
        ({}, {"vectors": np.full((500, 16), np.nan, "f4")}, "row 0 holds nan"),
        ({}, {"id_ends": np.arange(500) * 10**12}, "header claims"),
        ({}, {"id_ends": -np.arange(500, dtype="i8")}, "overlap"),
        ({}, {"id_ends": np.arange(1, 501, dtype="i8"), "id_text": np.full(500, 255, "u1")}, "decode"),
        ({"id_type": "integer"}, {"ids": np.zeros(500, np.int64)}, "more than once"),
        ({"id_type": "integer"}, {"ids": np.zeros(500, object)}, "not an array of int64"),
    ],
)
def test_a_file_with_good_checksums_and_bad_contents_is_refused(saved, header, arrays, message):
    rewrite(saved, header, **arrays)
    with pytest.raises(wn.IndexFileError, match=message):
        wn.load_index(saved, device="cpu")


def test_an_array_that_claims_more_than_the_file_has_is_refused(saved):
    rewrite(saved, {"count": 10**9}, vectors=None)
    with zipfile.ZipFile(saved, "a") as archive, archive.open("vectors.npy", "w") as member:
        np.lib.format.write_array_header_1_0(
            member, {"descr": "<f4", "fortran_order": False, "shape": (10**9, 16)}
        )
    with pytest.raises(wn.IndexFileError, match="claims the shape"):
        wn.load_index(saved, device="cpu")


def peak_memory_of_refusal(path, message):
    tracemalloc.start()
    try:
        with pytest.raises(wn.IndexFileError, match=message):
            wn.load_index(path, device="cpu")
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("comment", [b"", b"comment"])
@pytest.mark.parametrize("zip64", [False, True])
def test_a_footer_that_claims_a_huge_directory_is_refused_unread(tmp_path, zip64, comment):
    size = 2**28
    with open(tmp_path / "sparse", "wb") as file:
        file.write(b"PK\3\4")
        file.seek(size)
        if zip64:
            file.write(struct.pack("<4sQ2H2L4Q", b"PK\6\6", 44, 45, 45, 0, 0, 1, 1, size, 0))
            file.write(struct.pack("<4sLQL", b"PK\6\7", 0, size, 1))
        file.write(struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, 1, 1, 50 if zip64 else size, 0, len(comment)))
        file.write(comment)
    assert peak_memory_of_refusal(tmp_path / "sparse", "directory claims 268,435,456 bytes") < 2**20


def test_huge_damaged_ids_are_refused_without_being_held(saved):
    size = 2**28
    rewrite(saved, id_ends=np.full(500, size, "i8"), id_text=None)
    with open(saved, "r+b") as file, zipfile.ZipFile(file, "a") as archive:
        with archive.open("id_text.npy", "w") as member:
            header = {"descr": "|u1", "fortran_order": False, "shape": (size,)}
            np.lib.format.write_array_header_1_0(member, header)
        info = archive.getinfo("id_text.npy")
        info.file_size = info.compress_size = info.file_size + size
        archive.start_dir += size  # The values are a hole in the file.
    assert peak_memory_of_refusal(saved, "checksum") < size / 4


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda file: np.save(file, np.eye(2)), "a NumPy array"),
        (lambda file: np.savez(file, vectors=np.eye(2)), "not an index file"),
        (lambda file: np.savez_compressed(file, header=np.zeros(9, "u1")), "compressed"),
        (lambda file: pickle.dump([1], file), "not an index file"),
    ],
)
def test_a_foreign_file_is_named_as_one(tmp_path, write, message):
    with open(tmp_path / "other", "wb") as file:
        write(file)
    with pytest.raises(wn.IndexFileError, match=message):
        wn.load_index(tmp_path / "other", device="cpu")


@pytest.mark.linux
def test_bad_paths_get_the_usual_errors(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for call in (filled(np.eye(2), device="cpu").save, wn.load_index):
        with pytest.raises(FileNotFoundError, match=r"no/index'"):
            call(tmp_path / "no" / "index")
        with pytest.raises(IsADirectoryError):
            call(tmp_path)
        with pytest.raises(OSError, match="irectory"):
            call(f"{tmp_path}/new/")
        for path in (tmp_path / "pipe", None, 1, ""):
            with pytest.raises(wn.InputError):
                call(path)


@pytest.mark.linux
def test_saving_keeps_the_mode_and_follows_a_link(saved):
    saved.chmod(0o600)
    (link := saved.with_name("link")).symlink_to(saved)
    filled(np.eye(2), device="cpu").save(link)
    assert link.is_symlink() and saved.stat().st_mode & 0o777 == 0o600
    assert len(wn.load_index(saved, device="cpu")) == 2


@pytest.mark.linux
def test_a_kill_during_save_leaves_the_old_file(saved):
    old = saved.read_bytes()
    script = f"""if True:
        import os, numpy, helpers
        index = helpers.filled(numpy.ones((9000, 1000), "f4"), device="cpu")
        index.save({str(saved)!r}, progress=lambda *_: os.kill(os.getpid(), {signal.SIGKILL:d}))
    """
    assert run("-c", script).returncode == -signal.SIGKILL and saved.read_bytes() == old

    # The next save removes what the dead process has left, but neither a living one's file nor a user's.
    [abandoned] = saved.parent.glob(".saved.*.partial")
    (notes := saved.with_name(".saved.notes.partial")).touch()
    index = filled(np.eye(2), device="cpu")
    index.save(saved, progress=lambda *_: filled(np.eye(3), device="cpu").save(saved))
    assert not abandoned.exists() and set(saved.parent.iterdir()) == {saved, notes}
    assert len(wn.load_index(saved, device="cpu")) == 2


def test_the_checksum_of_many_blocks_is_zips_own(tmp_path, random, monkeypatch):
    monkeypatch.setattr(container, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(table, "GATHERED_VALUES", 777)
    rows = random.standard_normal((3001, 5), np.float32)
    filled(rows, device="cpu").save(path := tmp_path / "index")
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
    assert (wn.load_index(path, device="cpu").get(range(3001)) == rows).all()
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(wn.IndexFileError, match="checksum"):
        wn.load_index(path, device="cpu")


@pytest.mark.parametrize("room", [100, 20_000, 400_900])
@pytest.mark.linux
def test_a_full_disk_leaves_the_old_file_and_no_other(saved, room):
    old = saved.read_bytes()
    run_script(f"""
        import resource, helpers
        index = helpers.filled(np.ones((1, 100_000)), device="cpu")
        resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))
        with pytest.raises(OSError, match="too large"):
            index.save({str(saved)!r})
    """)
    assert saved.read_bytes() == old and os.listdir(saved.parent) == ["saved"]


def test_saving_and_loading_stream_the_rows(dev, tmp_path):
    index = filled(np.broadcast_to(np.float32(1), (40_000, 1024)), device=dev)
    tracemalloc.start()
    with index:
        index.save(tmp_path / "index")
    with wn.load_index(tmp_path / "index", device=dev) as loaded:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 80 * 2**20 and loaded.get(39_999).sum() == 1024  # The rows take 156 MiB.


def test_a_pickle_reaches_another_process(engine, tmp_path):
    index = wn.FlatIndex(2, metric="dot", device=engine)
    index.add([[1, 0], [0, 2]], ["a", "b"])
    (tmp_path / "pickle").write_bytes(pickle.dumps(index))
    assert (
        run_script(f"""
        import pathlib, pickle
        index = pickle.loads(pathlib.Path({str(tmp_path / "pickle")!r}).read_bytes())
        print(index.search([1, 1], 2).ids, index.device == "cpu")
    """)
        == f"['b' 'a'] {engine == 'cpu'}"
    )


def test_a_copy_is_a_separate_index_on_the_same_device(engine):
    index = filled(np.eye(2), device=engine)
    for twin in (copy.copy(index), copy.deepcopy(index)):
        twin.remove(0)
        assert (twin.device, len(twin), len(index)) == (index.device, 1, 2)


@pytest.mark.parametrize("name", ["1-flat", "1-ivf", "2-quantized", "3-flat"])
def test_released_pickles_open(name):
    index = pickle.loads((RELEASED / f"{name}.pickle").read_bytes())
    scores, ids = index.search([3, 0], 3)
    assert type(index).__name__.lower() == f"{name[2:]}index"
    assert (scores.tolist(), ids.tolist()) == ([2, 3, 4], ["c", "a", "b"])
    assert name != "3-flat" or index.select({"year": 2021}).tolist() == ["b"]
