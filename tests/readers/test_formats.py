"""`read_vectors` on files that their own libraries have written."""

import csv
import gzip
import json

import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import run
from safetensors.numpy import save_file

import wgpu_native_ffi as wn
from wgpu_native_ffi.cli import main
from wgpu_native_ffi.readers import parquet_file, spool

X = np.float32([[0.5, -2, 3], [4, 0.125, 6], [7, 8, -9]])
IDS, YEARS = ["é", "007", '"q"'], [2020, 2019, 2021]
RECORDS = [
    {"id": a, "tags": ["x"], "v": b, "year": c} for a, b, c in zip(IDS, X.tolist(), YEARS, strict=True)
]
NESTED = {"span": [0, 9], "data": {"embedding": [0.5, 1.5, 2.5]}}
LINES = "".join(f"{json.dumps(each)}\n" for each in RECORDS).encode()
WORDS = b"3 3\n" + "".join(f"{a} {b[0]} {b[1]} {b[2]} \n" for a, b in zip(IDS, X, strict=True)).encode()


def binary_words(end=b"\n"):
    return b"3 3\n" + b"".join(a.encode() + b" " + b.tobytes() + end for a, b in zip(IDS, X, strict=True))


def hdf5(path, **options):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("group/v", data=X.astype(">f4"), **options)
        file.update(id=IDS, year=YEARS)


def lists(path, kind, **options):
    pq.write_table(pa.table({"id": IDS, "v": pa.array(X.tolist(), kind), "year": YEARS}), path, **options)


def saved(save, **arrays):
    def write(path):
        with open(path, "wb") as file:
            save(file, **arrays)

    return write


WITH_ATTRIBUTES = {
    "plain.npz": saved(np.savez, v=X, ids=IDS, year=YEARS, other=np.array([{}])),
    "packed.npz": saved(np.savez_compressed, v=np.asfortranarray(X), id=IDS, year=YEARS),
    "a.jsonl": LINES,
    "unnamed": b"\xef\xbb\xbf\r\n" + LINES.replace(b"\n", b"\r\n\r\n"),
    "a.ndjson.gz": gzip.compress(LINES, mtime=0),
    "a.parquet": lambda path: lists(path, pa.list_(pa.float64()), row_group_size=2),
    "fixed": lambda path: lists(path, pa.list_(pa.float32(), 3)),
    "wide.parquet": pd.DataFrame(
        {"id": IDS, **dict(zip("xyz", X.T, strict=True)), "year": YEARS}, index=[5, 3, 9]
    ).to_parquet,
    "a.h5": hdf5,
    "chunked.hdf5": lambda path: hdf5(path, compression="gzip"),
    "a.csv.gz": pd.DataFrame(RECORDS).to_csv,
}
WITH_IDS = {
    "a.vec": WORDS,
    "a.txt.gz": gzip.compress(WORDS.replace(b"\n", b"\r\n"), mtime=0),
    "a.bin": binary_words(),
    "gensim.bin.gz": gzip.compress(binary_words(b""), mtime=0),
}
BARE = {
    "a.npy": saved(np.save, arr=X),
    "a.fbin": np.uint32([3, 3]).tobytes() + X.tobytes(),
    "lists.jsonl": "\n".join(map(json.dumps, X.tolist())).encode(),
    "a.safetensors": lambda path: save_file({"v": X, "bias": X[0]}, path),
    "bf16.safetensors": lambda path: save_file({"v": X.astype(ml_dtypes.bfloat16)}, path),
}
FILES = WITH_ATTRIBUTES | WITH_IDS | BARE


@pytest.fixture
def written(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content) if isinstance(content, bytes) else content(tmp_path / name)
        return tmp_path / name

    return write


@pytest.mark.parametrize("held", [spool.MAX_HELD_BYTES, 0])
@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_rows(written, monkeypatch, name, held):
    monkeypatch.setattr(spool, "MAX_HELD_BYTES", held)
    wanted = ["year"] * (name in WITH_ATTRIBUTES)
    vectors, ids = found = wn.read_vectors(written(name, FILES[name]), attributes=wanted)
    assert vectors.tolist() == X.tolist() and (ids is None if name in BARE else ids.tolist() == IDS)
    assert held or not vectors.flags.writeable  # It is a map.
    index = wn.FlatIndex(3, device="cpu")
    index.add(vectors, ids, attributes=found.attributes)
    assert not wanted or index.select({"year": 2019}).tolist() == ["007"]


@pytest.mark.parametrize("name", [name for name in FILES if "jsonl" not in name and name != "unnamed"])
def test_a_file_that_is_cut_short_is_refused(written, name):
    whole = written(name, FILES[name]).read_bytes()
    for size in (0, 7, len(whole) // 2, len(whole) - 8):
        with pytest.raises(wn.InputError, match=name):
            wn.read_vectors(written(name, whole[:size]))


@pytest.mark.parametrize("name", ["a.npy", "a.fbin", "a.bin", "a.vec", "a.safetensors"])
def test_a_file_with_more_than_it_declares_is_refused(written, name):
    whole = written(name, FILES[name]).read_bytes()
    for extra in (whole[4:], b"x" * 12):
        with pytest.raises(wn.InputError, match=name):
            wn.read_vectors(written(name, whole + extra))


@pytest.mark.parametrize(("suffix", "dtype"), [("u8bin", "u1"), ("i8bin", "i1"), ("ibin", "<i4")])
def test_integers_of_big_ann_benchmarks(written, suffix, dtype):
    x = np.array([[1, -2, 3]]).astype(dtype)
    assert (
        wn.read_vectors(written(f"a.{suffix}", np.uint32([1, 3]).tobytes() + x.tobytes()))[0].tolist()
        == x.tolist()
    )


def test_word2vec_tokens_are_taken_as_they_are(written):
    tokens = ["17", '"', '"a b"', "#", "\xa0", "at  home", "\u2028"]
    vectors, ids = wn.read_vectors(
        written("a", ("7 2\n" + "".join(f"{each} 0.5 1\n" for each in tokens)).encode())
    )
    assert ids.tolist() == tokens and vectors.tolist() == [[0.5, 1]] * 7
    assert wn.read_vectors(written("a", b"2 2\nMoon\t1\t2\nApollo 11\t3\t4")).ids.tolist() == [
        "Moon",
        "Apollo 11",
    ]
    assert wn.read_vectors(written("a", b"5 1\n3 4\n")).vectors.tolist() == [[5, 1], [3, 4]]  # A table


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.vec", WORDS.replace(b"3 3", b"5000 3", 1), {}, "says 5,000 vectors.*has 3"),
        ("a.vec", b"2 2\na 1 2\nb 1 2 3", {}, "line 3 has 3 values, but the first line says 2"),
        ("a.bin", binary_words().replace("é".encode(), b"\xe9"), {}, "row 0.*encoding="),
        ("a.bin", b"99999999999999 300\nab", {}, "row 0 is not a token and 300 floats"),
        ("a.fbin", np.uint32([2**32 - 1] * 2).tobytes(), {}, "declares 4,294,967,295 vectors"),
        ("a.npy", saved(lambda file: [np.save(file, X) for _ in "ab"]), {}, "several arrays"),
        *(
            ("a.vec", b"2 2\na 1 2\nb 3 %s" % each, {}, f"line 3 has '{each.decode()}'")
            for each in (b"nan", b"-inf", b"1e39")
        ),
        ("a.parquet", pd.DataFrame({"id": IDS}).to_parquet, {}, "no column left for the vectors.*'id'"),
        ("a.npy.gz", gzip.compress(b"", mtime=0), {}, "Unpack it"),
        ("a.npy", BARE["a.npy"], {"column": "v"}, "no named columns"),
        ("a.npz", saved(np.savez, v=X, ids=np.array([{}] * 3)), {}, "pickled objects"),
        ("a.npz", saved(np.savez, v=X, key=[1, 2]), {"id_column": "key"}, r"shape \(2,\), but there are 3"),
        ("a.npz", saved(np.savez, v=X, ids=[1, 2]), {}, "but there are 3"),
        ("a.parquet", pd.DataFrame({"image_id": [11], "a": [3]}).to_parquet, {}, "'image_id' may not be"),
        ("a.npz", saved(np.savez, v=X[0]), {}, "no 2-D array among 'v'"),
        ("a.npz", lambda path: wn.FlatIndex(1, device="cpu").save(path), {}, "it is an index"),
        (
            "a.parquet",
            pd.DataFrame({"size": [0.5], "e0": 0.5, "e1": 0.5}).to_parquet,
            {},
            "'size' may not be",
        ),
        ("a.parquet", pd.DataFrame({"n": range(4), "x": 7}).to_parquet, {}, "'n' may hold ids"),
        ("a.parquet", pd.DataFrame([NESTED]).to_parquet, {}, "vectors in 'span', 'data.embedding'"),
        ("a.jsonl", json.dumps(NESTED).encode(), {}, "vectors in 'span', 'data.embedding'"),
        ("a.jsonl", b'{"span": [0], "v": null}\n{"span": [1], "v": [2]}', {}, "vectors in 'span', 'v'"),
        *(
            (name, json.dumps(document, indent=indent).encode(), {}, "only as JSON Lines")
            for document in (RECORDS, X.tolist(), dict(zip("abc", X.tolist(), strict=True)))
            for name, indent in [("a.json", None), ("a.txt", None), ("a.txt", 2)]
        ),
        ("a.jsonl", LINES[:-9], {}, "line 3 is not one JSON value"),
        ("a.jsonl", LINES + b'{"id": "x", "v": null}', {}, "line 4 has no vector"),
        ("a.jsonl", LINES + b'{"id": 4, "v": [1, 2, 3]}', {}, "line 4 has the id 4"),
        ("a.jsonl", b"[1, 2]\n[3]", {}, "line 2 has 1 values, but the first has 2"),
        *(
            ("a.jsonl", b"[1, 2]\n[3, %s]" % each, {}, "line 2 has .* not a finite")
            for each in (b"NaN", b'"4"', b"true", b"9" * 400)
        ),
        ("a.jsonl", b"[" * 10**5, {}, "line 1 is not one JSON value"),
        ("a.jsonl", LINES, {"attributes": ["yaer"]}, "no column 'yaer'"),
        ("a.jsonl", LINES, {"column": "year"}, "'year' does not hold vectors. These do: 'v'"),
        ("a.parquet", pd.DataFrame({"v": [[1.0], [2.0], None]}).to_parquet, {}, "v: row 2 is null"),
        ("a.parquet", pd.DataFrame({"v": [[1.0], [2.0], [3, 4]]}).to_parquet, {}, "v: row 2 has 2 values"),
        (
            "a.parquet",
            pd.DataFrame({"x": [1, 2, None], "y": 0.5}).to_parquet,
            {},
            "row 2 has a null in its column 'x'",
        ),
        (
            "a.parquet",
            pd.DataFrame({"x": [0.5], "label": [1]}).to_parquet,
            {},
            "not all numbers of one type.*skip_columns=",
        ),
        ("a.csv", b"1", {"delimiter": "ab"}, "not one character"),
        ("a.csv", b"1", {"encoding": "hex"}, "not an encoding of text"),
        ("a.csv", b"1", {"id_column": 0}, "id_column is a column's name"),
    ],
    ids=lambda each: each[:30] if isinstance(each, str) else "",
)
def test_what_is_wrong_is_named(written, monkeypatch, name, content, options, message):
    monkeypatch.setattr(parquet_file, "BATCH_ROWS", 2)
    with pytest.raises(wn.InputError, match=message):
        wn.read_vectors(written(name, content), **options)


@pytest.mark.parametrize("delimiter", [",", "\t"])
@pytest.mark.parametrize("cell", [list, np.array])
def test_long_vectors_in_one_cell_as_pandas_saves_them(written, cell, delimiter, random):
    x, limit = random.integers(-999, 999, (3, 8192 * 4 if cell is list else 900)) / 8, csv.field_size_limit()
    frame = pd.DataFrame({"text": ['a "b"', "c,\nd", ""], "v": [*map(cell, x.tolist())], "n": [3, 1, 2]})
    found = wn.read_vectors(written("a.csv", frame.to_csv(sep=delimiter).encode()))
    assert (
        (found.vectors == x).all()
        and found.ids.tolist() == ["0", "1", "2"]
        and csv.field_size_limit() == limit
    )


@pytest.mark.parametrize("index", [pd.RangeIndex(100, 103, name="id"), pd.Index(IDS, name="doc_id")])
def test_the_index_of_pandas_has_the_ids(written, index):
    path = written("a.parquet", pd.DataFrame({"v": X.tolist()}, index).to_parquet)
    for name in (None, index.name):
        assert wn.read_vectors(path, id_column=name).ids.tolist() == index.tolist()


def test_one_file_of_ann_benchmarks_has_the_rows_the_queries_and_the_truth(tmp_path, capsys):
    with h5py.File(path := str(tmp_path / "set.hdf5"), "w") as file:
        file.update(train=X, test=X[[2, 1]] + 1, neighbors=[[2], [1]], distances=[[3**0.5]] * 2)
    assert main(["search", path, path, "-k", "1", "--truth", path, "--device", "cpu"]) == 0
    out, error = capsys.readouterr()
    assert out.count("\n") == 3 and error == "recall@1: 1.0000\n"


def test_a_file_of_ann_benchmarks_for_another_metric_needs_one_to_be_chosen(tmp_path, capsys):
    with h5py.File(path := str(tmp_path / "set.hdf5"), "w") as file:
        file.update(train=X, test=X)
        file.attrs["distance"] = "angular"
    for command in (["search", path, path], ["build", path, str(tmp_path / "index")]):
        assert main([*command, "--device", "cpu"]) == 1
        assert "Pass --metric" in capsys.readouterr().err
        assert main([*command, "--device", "cpu", "--metric", "cosine"]) == 0


@pytest.mark.parametrize("name", ["a.npy", "a.fbin", "plain.npz", "a.h5"])
def test_a_small_file_may_be_saved_again_once_it_is_read(written, name):
    vectors = wn.read_vectors(path := written(name, FILES[name])).vectors
    with open(path, "r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert vectors.tolist() == X.tolist()


def test_nested_vectors_have_dotted_names(written):
    literal = pd.DataFrame([{"doc.e": [1.0, 2.0], "doc": {"e": 7, "title": "x"}}])
    assert wn.read_vectors(written("a.parquet", literal.to_parquet)).vectors.tolist() == [[1, 2]]
    for name, content in [
        ("a.jsonl", json.dumps(NESTED).encode()),
        ("a.parquet", pd.DataFrame([NESTED]).to_parquet),
    ]:
        assert wn.read_vectors(written(name, content), "data.embedding").vectors.tolist() == [[0.5, 1.5, 2.5]]


def test_a_float32_attribute_from_parquet_is_compared_as_one(written):
    table = pa.table({"v": [[1.0], [2.0]], "p": pa.array([0.1, None], pa.float32())})
    found = wn.read_vectors(written("a.parquet", lambda path: pq.write_table(table, path)), attributes=["p"])
    index = wn.FlatIndex(1, device="cpu")
    index.add(found.vectors, attributes=found.attributes)
    assert index.select({"p": 0.1}).tolist() == [0]


def test_parquet_is_read_without_pandas(written):
    script = "import sys, wgpu_native_ffi as wn\n"
    script += (
        "class Absent:\n def find_spec(name, *_):\n  if name == 'pandas': raise ModuleNotFoundError(name)\n"
    )
    script += "sys.meta_path.insert(0, Absent)\n"
    script += "for path in sys.argv[1:]: print(wn.read_vectors(path, attributes=['year']).vectors.tolist())"
    result = run("-c", script, *(written(name, FILES[name]) for name in ("a.parquet", "wide.parquet")))
    assert result.stdout == f"{X.tolist()}\n" * 2, result.stderr


def test_hdf5_links_are_followed(tmp_path):
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["v"] = X
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(outer=h5py.ExternalLink("rows.h5", "v"), alias=h5py.SoftLink("/outer"))
        file.update({"loop": h5py.SoftLink("/"), "broken": h5py.SoftLink("/none"), "group/keys": IDS})
        file["id"] = file["group/keys"]
    for column in (None, "outer", "alias"):
        vectors, ids = wn.read_vectors(tmp_path / "a.h5", column)
        assert (vectors.tolist(), ids.tolist()) == (X.tolist(), IDS)


def test_an_hdf5_dataset_that_was_never_written_is_zeros(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        file.create_dataset("v", (2, 2), "f4")
    assert wn.read_vectors(tmp_path / "a.h5").vectors.tolist() == [[0, 0]] * 2


@pytest.mark.parametrize(
    ("name", "extra"), [("a.parquet", "parquet"), ("a.h5", "hdf5"), ("a.safetensors", "safetensors")]
)
def test_a_missing_library_gets_one_line(written, name, extra):
    script = "import sys, runpy; sys.modules.update(pyarrow=None, h5py=None, safetensors=None); "
    result = run(
        "-c",
        script + "runpy.run_module('wgpu_native_ffi', run_name='__main__')",
        "cluster",
        written(name, b""),
        "-k",
        "1",
    )
    assert result.stderr.count("\n") == 1 and f"pip install 'wgpu-native-ffi[{extra}]'" in result.stderr
