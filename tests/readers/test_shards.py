"""Folders of Parquet shards, as their own libraries write them. The oracle is the table that was split."""

import os
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import wgpu_native_ffi as wn
from wgpu_native_ffi.cli import main
from wgpu_native_ffi.readers import spool

X = np.random.default_rng(0).standard_normal((24, 3), np.float32)
IDS = [f"doc {row}" for row in range(24)]
YEARS = [998 + row // 6 for row in range(24)]
TABLE = pa.table({"id": IDS, "v": list(X), "year": YEARS})
ROW = {"id": ["a"], "v": [[1.0, 2.0]]}


@pytest.fixture(autouse=True)
def _in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    """Write files into the folder "data". Each is bytes, or the columns of a Parquet file."""
    for name, content in files.items():
        path = os.path.join("data", name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if isinstance(content, bytes):
            with open(path, "wb") as file:
                file.write(content)
        else:
            pq.write_table(pa.table(content), path)


def write_as_hugging_face():
    write({f"data/train-{n:05}-of-00003.parquet": TABLE.slice(8 * n, 8) for n in range(3)})
    write(dict.fromkeys(["README.md", ".gitattributes", "dataset_infos.json"], b"text"))
    write({".git/lfs/objects/ab12": TABLE, "data/._train-00000-of-00003.parquet": b"\0\5\26\7"})


def write_as_spark():
    for number, rows in [(0, TABLE[:0]), (1, TABLE[:20]), (4, TABLE[20:])]:
        name = f"part-{number:05}-3f2a9c1e-c000.snappy.parquet"
        write({name: rows, f".{name}.crc": b"crc", "_SUCCESS": b"", "._SUCCESS.crc": b"crc"})


def write_with_dask():
    columns = {"id": IDS, "v": pd.arrays.ArrowExtensionArray(TABLE["v"]), "year": YEARS}
    frame = dd.from_pandas(pd.DataFrame(columns), npartitions=12)
    frame.to_parquet("data", write_metadata_file=True, compute_kwargs={"scheduler": "sync"})


def write_with_pyarrow(**options):
    ds.write_dataset(TABLE, "data", format="parquet", use_threads=False, **options)


WRITERS = {
    "Hugging Face": write_as_hugging_face,
    "Spark": write_as_spark,
    "Dask": write_with_dask,
    "pyarrow": lambda: write_with_pyarrow(max_rows_per_file=2, max_rows_per_group=2),
    "pyarrow by year": lambda: write_with_pyarrow(partitioning=["year"], partitioning_flavor="hive"),
    "polars by year": lambda: pl.from_arrow(TABLE).write_parquet("data", partition_by="year"),
    "Hive": lambda: write({"000000_0": TABLE[:5], "000001_0": {}, "000002_0": TABLE[5:]}),
    "subfolders": lambda: write({"9/b.parquet": TABLE[:9], "10/a.parquet": TABLE[9:]}),
    "one series in two folders": lambda: write({"a/1-of-2.pq": TABLE[:9], "b/2-of-2.pq": TABLE[9:]}),
    "a series in each folder": lambda: write({"de/0-of-1.pq": TABLE[:9], "en/0-of-1.pq": TABLE[9:]}),
    "columns in another order": lambda: write({"0.pq": TABLE[:9], "1.pq": TABLE[9:].select([2, 1, 0])}),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_folder_gives_the_table_that_was_split(writer):
    WRITERS[writer]()
    table = wn.read_vectors("data", attributes=["year"])
    assert table.vectors.dtype == np.float32 and np.array_equal(table.vectors, X)
    assert table.ids.tolist() == IDS and table.attributes == {"year": YEARS}


def test_shards_of_data_frames_keep_their_columns_and_their_index():
    frame = pd.DataFrame(X, pd.RangeIndex(100, 124, name="doc_id"), columns=["e0", "e1", "e2"])
    os.mkdir("data")
    frame[:20].to_parquet("data/0.parquet")
    frame[20:].to_parquet("data/1.parquet", index=True)
    vectors, ids = wn.read_vectors("data")
    assert np.array_equal(vectors, X) and ids.tolist() == list(range(100, 124))

    frame = frame.reset_index(drop=True)
    frame[:2].to_parquet("data/0.parquet")
    frame.iloc[[9, 2, 3]].to_parquet("data/1.parquet")  # Only this one has a column for its unnamed index.
    assert np.array_equal(wn.read_vectors("data").vectors, X[[0, 1, 9, 2, 3]])


def test_types_that_mean_the_same_are_joined():
    first = {"id": pa.array([1], pa.int8()), "n": [1], "s": [None], "p": np.float32([0.1])}
    second = {"id": [2**40], "n": [0.5], "s": pa.array(["x"]).dictionary_encode(), "p": [0.1]}
    third = {"id": [3], "n": [None], "s": pa.array(["y"], pa.large_string()), "p": np.float32([0.2])}
    write({f"{n}.parquet": ROW | columns for n, columns in enumerate([first, second, third])})
    table = wn.read_vectors("data", attributes=["n", "s", "p"])
    index = wn.FlatIndex(2, device="cpu")
    index.add(*table, attributes=table.attributes)
    assert table.attributes["n"] == [1, 0.5, None] and table.attributes["s"] == [None, "x", "y"]
    assert index.select({"p": 0.1}).tolist() == [1, 2**40]


def test_the_names_of_folders_are_columns():
    columns = {"place": ["a/b=c é", None], "code": ["007", "12"], "_n": [1, 2], "split": ["test", "train"]}
    table = pa.table({"v": [[0.0], [1.0]], **columns})
    ds.write_dataset(
        table, "data", format="parquet", partitioning=[*columns][::-1], partitioning_flavor="hive"
    )
    assert wn.read_vectors("data", attributes=columns).attributes == columns
    assert wn.read_vectors("data", text_attributes=["_n"]).attributes == {"_n": ["1", "2"]}
    assert wn.read_vectors("data/split=tr*", attributes=["split"]).attributes == {"split": ["train"]}


def test_a_pattern_chooses_among_the_files():
    write({f"[v1]/train-{n}-of-3.parquet": TABLE.slice(n, 1) for n in (0, 1)})
    write({"[v1]/test.parquet": TABLE[2:3], "[v1]/notes.csv": b"1,2"})
    assert wn.read_vectors("data/[v1]/train-[01]-*").ids.tolist() == IDS[:2]
    assert wn.read_vectors("data/*/test*").ids.tolist() == IDS[2:3]
    with pytest.raises(wn.InputError, match="lacks train-2-of-3"):
        wn.read_vectors("data/[v1]/train-*")
    with pytest.raises(wn.InputError, match=r"cannot have \*\*"):
        wn.read_vectors("data/**/*.parquet")
    with pytest.raises(FileNotFoundError, match="no Parquet file matches"):
        wn.read_vectors("data/val*")


def test_splits_are_read_together_only_on_request():
    write({"train/0.parquet": TABLE[:9], "validation/0.parquet": TABLE[9:]})
    with pytest.raises(wn.InputError, match=r"train/0.parquet and validation/0.parquet .* pass 'data.\*'"):
        wn.read_vectors("data")
    assert wn.read_vectors("data/*").ids.tolist() == IDS


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"v": [[1.0, 2.0]], "n": [1]}, "lacks columns that 0.parquet has: 'id'"),
        (ROW | {"n": [1], "more": [1]}, "has columns that 0.parquet lacks: 'more'"),
        (ROW | {"n": [1], "v": [[1.0]]}, "row 0 has 1 values, but those of 0.parquet have 2"),
        (ROW | {"n": [1], "v": [np.float32([1, 2])]}, "vectors are float32 here, but float64 in 0.parquet"),
        (ROW | {"n": [1], "id": [7]}, "ids are integers here, but strings in 0.parquet"),
        (ROW | {"n": ["1"]}, "values of 'n' are strings here, but numbers in 0.parquet"),
        ({"id": ["b", None], "v": [[1.0, 2.0]] * 2, "n": [1, 2]}, "row 1 has no id"),
        ({"id": ["b", "c"], "v": [[1.0, 2.0], None], "n": [1, 2]}, "row 1 is null"),
        (b"", "cannot be read as Parquet"),
        (b"PAR1\x15\x04 cut short", "cannot be read as Parquet"),
        (b"version https://git-lfs.github.com/spec/v1\n", "cannot be read as Parquet"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_shard_that_disagrees_or_is_damaged_is_named(second, message):
    write({"0.parquet": ROW | {"n": [1]}, "sub/1.parquet": second})
    with pytest.raises(wn.InputError, match=f"^data: shard sub/1.parquet: .*{message}"):
        wn.read_vectors("data", attributes=["n"])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"_SUCCESS": b""}, "folder with no Parquet files"),
        ({"0.parquet": TABLE[:0]}, "it has no vectors"),
        ({"0.parquet": ROW, "1.csv": b"1,2"}, "1.csv is not a Parquet file"),
        ({"0.parquet": ROW, "_1.parquet": ROW}, "_1.parquet is a Parquet file with a hidden name"),
        ({"0.parquet": ROW, ".old/0.parquet": ROW}, ".old/0.parquet is a Parquet file with a hidden name"),
        ({"0.parquet": ROW, "_temporary/0/1.parquet": b""}, "has not finished"),
        ({"0.parquet": ROW, "_delta_log/0.json": b"{}"}, "a Delta Lake table"),
        ({"data/0.parquet": ROW, "metadata/v1.metadata.json": b"{}"}, "an Iceberg table"),
        ({"test-0-of-1.parquet": ROW, "train-0-of-1.parquet": ROW}, "different splits"),
        ({"a-00-of-03.parquet": ROW, "a-02-of-03.parquet": ROW}, "2 of 3 shards, and lacks a-01-of-03"),
        ({"a-0-of-1.parquet": ROW, "a-1-of-2.parquet": ROW}, "different versions"),
        ({"a-0-of-1-3f.parquet": ROW, "a-0-of-1-9c.parquet": ROW}, "different versions"),
        ({"0.parquet": ROW, "y=1/0.parquet": ROW}, "y=1/0.parquet: it has columns that 0.parquet lacks: 'y'"),
        ({"0.pq": {"x": [0.5], "y": [1.5]}, "1.pq": {"y": [1.5], "x": [0.5]}}, "1.pq: .*another order"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_folder_that_may_not_be_one_whole_table_is_refused(files, message):
    write(files)
    with pytest.raises(wn.InputError, match=f"^data: .*{message}"):
        wn.read_vectors("data")


def test_a_summary_must_list_the_shards_that_are_there():
    listed = []
    pq.write_to_dataset(TABLE, "data", ["year"], basename_template="{i}.pq", metadata_collector=listed)
    pq.write_metadata(TABLE.drop_columns("year").schema, "data/_metadata", listed)
    write({"year=998/old.pq": TABLE.drop_columns("year")})
    with pytest.raises(wn.InputError, match=r"does not list year=998/old\.pq"):
        wn.read_vectors("data")
    os.remove("data/year=999/0.pq")
    with pytest.raises(wn.InputError, match=r"lacks the rows of year=999/0\.pq"):
        wn.read_vectors("data")


def test_a_changed_byte_is_found_if_the_shard_has_checksums(tmp_path):
    pq.write_table(TABLE, "whole", compression="none", write_page_checksum=True)
    write({"0.parquet": (tmp_path / "whole").read_bytes().replace(X[5, 0].tobytes(), bytes(4), 1)})
    with pytest.raises(wn.InputError, match=r"shard 0\.parquet: .*checksum"):
        wn.read_vectors("data")


@pytest.mark.linux
def test_links_are_followed_unless_they_are_broken_or_repeat_a_folder():
    pq.write_table(TABLE[9:], "blob")
    write({"a/0.parquet": TABLE[:9]})
    os.symlink("../blob", "data/b.parquet")
    assert wn.read_vectors("data").ids.tolist() == IDS
    os.remove("blob")
    with pytest.raises(FileNotFoundError, match=r"b\.parquet"):
        wn.read_vectors("data")
    os.symlink("a", "data/latest")
    with pytest.raises(wn.InputError, match="data/latest and data/a are one folder"):
        wn.read_vectors("data")


def test_memory_does_not_grow_with_the_shards(monkeypatch):
    monkeypatch.setattr(spool, "MAX_HELD_BYTES", 2**18)
    values = np.ones(2**16, np.float32)
    write({f"{n}.parquet": {"v": pa.FixedSizeListArray.from_arrays(n * values, 256)} for n in range(32)})
    wn.read_vectors("data/0.parquet")  # Whatever is imported on first use does not count.
    tracemalloc.start()
    try:
        vectors = wn.read_vectors("data").vectors
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert vectors[::256, 0].tolist() == list(range(32)) and peak_bytes < vectors.nbytes / 4


@pytest.mark.parametrize("source", ["data", "data/part-*"])
def test_the_commands_treat_shards_as_their_one_file(capsys, source):
    write_as_spark()
    pq.write_table(TABLE, "whole.parquet")
    printed = []
    for path in ("whole.parquet", source):
        for command in ("build {} index", "search index {}", "search {} whole.parquet", "cluster {} -k 2"):
            assert main([*command.format(path).split(), "--device", "cpu"]) == 0
        printed.append(capsys.readouterr())
    assert printed[0] == printed[1] and "doc 23\t1\tdoc 23" in printed[1].out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("build data index", "row 0 of shard 1.parquet has the id 'a', and so has row 0 of shard 0.parquet"),
        ("build data index --no-id-column", "row 1 of shard 1.parquet"),
        ("cluster data -k 1", "row 1 of shard 1.parquet"),
        ("search data/0.parquet data", "queries: row 1 of shard 1.parquet"),
        ("search data data/0.parquet", "row 1 of shard 1.parquet"),
        ('search data data/0.parquet --where {"id":"b"}', "row 1 of shard 1.parquet"),
        ("build data data/index --no-id-column", "would lie among the shards"),
    ],
)
def test_the_commands_name_the_shard_of_a_bad_row(capsys, command, message):
    write({"0.parquet": ROW, "1.parquet": {"id": ["a", "b"], "v": [[1.0, 2.0], [np.nan, 0]]}})
    assert main([*command.split(), "--device", "cpu"]) == 1
    assert message in capsys.readouterr().err
