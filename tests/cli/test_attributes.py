"""`search --show` and `--where`, on a file of vectors and on the index that is built from it."""

import csv
import io
import json
import math
import re
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import wgpu_native_ffi as wn
from wgpu_native_ffi.cli import main

TAGS = ["=1", "=2", "a;@b", "c,\t-d", 'é"', "; +e"]
COLUMNS = {
    "=title": ["=1+1", 'a"\r\n,\tb', None],
    "score": [0.25, -math.inf, None],
    "attributes.score": [2**60 + 1, -2, 3],
    "is_new": [True, False, None],
    "tags": [TAGS, [], None],
    "at": [datetime(2024, 5, day, 12, tzinfo=UTC) for day in (1, 2, 3)],
    "day": ["2024-05-01", "2024-05-02", "soon"],
    "meta": [{"page": 1, "lang": "en"}, {"page": 2, "lang": None}, None],
}
STORE_ALL = [word for name in COLUMNS for word in ("--attributes", name)]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WGPU_NATIVE_FFI_DEVICE", "cpu")
    pq.write_table(pa.table({"id": [*"abc"], "v": [[0], [1], [3]], **COLUMNS}), "base.parquet")
    np.save("query.npy", [[0]])
    assert main(["build", "base.parquet", "index", *STORE_ALL]) == 0
    capsys.readouterr()


@pytest.fixture(params=["base.parquet", "index"])
def base(request):
    return request.param


def search(capsys, base, *options, show=()):
    shown = [word for name in show for word in ("--show", name)]
    assert main(["search", base, "query.npy", *options, *shown]) == 0
    return capsys.readouterr().out


def search_json(capsys, base, *options, show=()):
    lines = search(capsys, base, "--format", "jsonl", *options, show=show).splitlines()
    return [json.loads(line, parse_constant=pytest.fail) for line in lines]


def test_json_lines_have_the_values_as_they_were_stored(capsys, base):
    first, second, third = search_json(capsys, base, show=COLUMNS)
    assert first == {
        **{"query": 0, "rank": 1, "id": "a", "score": 0.0, "=title": "=1+1", "is_new": True, "tags": TAGS},
        **{"attributes.attributes.score": 0.25, "attributes.score": 2**60 + 1},
        **{"at": "2024-05-01T12:00:00+00:00", "day": "2024-05-01", "meta.page": 1, "meta.lang": "en"},
    }
    assert (second["attributes.attributes.score"], second["tags"]) == ("-inf", [])
    assert (third["=title"], third["tags"], third["meta.page"]) == (None, None, None)


@pytest.mark.parametrize(("output_format", "delimiter"), [("csv", ","), ("table", "\t")])
def test_tables_have_the_columns_in_the_order_asked_and_no_formulas(capsys, base, output_format, delimiter):
    printed = search(capsys, base, "--format", output_format, show=["at", "=title", "score", "at", "tags"])
    header, *rows = csv.reader(io.StringIO(printed, newline=""), delimiter=delimiter)
    assert header == ["query", "rank", "id", "score", "at", "'=title", "attributes.score", "tags"]
    assert [row[4:7] for row in rows] == [
        ["2024-05-01T12:00:00+00:00", "'=1+1", "0.25"],
        ["2024-05-02T12:00:00+00:00", 'a"\r\n,\tb', "-inf"],
        ["2024-05-03T12:00:00+00:00", "", ""],
    ]
    assert json.loads(rows[0][7]) == TAGS
    # A spreadsheet that is set to another delimiter splits the list into several cells.
    assert not [cell for cell in re.split("[,;\t]", rows[0][7]) if cell.strip(' "').startswith(tuple("=@+-"))]


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ({"at": "2024-05-02T14:00+02:00"}, "b"),
        ({"$or": [{"at": {"$in": ["2024-05-03T12:00Z"]}}, {"day": "2024-05-01"}]}, "ac"),
        ({"$not": {"at": {"$lt": "2024-05-02T00:00Z", "$exists": True}}}, "bc"),
        ({"tags": {"$all": ["=1", "=2"]}}, "a"),
        ({"meta.page": 2}, "b"),
        ({"day": "never"}, ""),
    ],
)
def test_filters_compare_datetimes_lists_and_nested_keys(capsys, base, where, ids):
    hits = search_json(capsys, base, "--where", json.dumps(where), show=["meta"])
    pages = {"a": 1, "b": 2, "c": None}
    assert [(hit["id"], hit["meta.page"]) for hit in hits] == [(an_id, pages[an_id]) for an_id in ids]


@pytest.mark.parametrize("kind", [["--n-list", "1"], ["--bits", "1"], ["--metric", "hamming"]])
def test_a_star_shows_all_the_attributes_of_any_kind_of_index(capsys, kind):
    np.save("query.npy", [[0], [3]])
    assert main(["build", "base.parquet", "index", "--attributes", "tags", "--attributes", "day", *kind]) == 0
    capsys.readouterr()
    hits = search_json(capsys, "index", "-k", "1", show=["*"])
    assert [list(hit.values())[4:] for hit in hits] == [["2024-05-01", TAGS], ["soon", None]]


def test_the_folder_of_a_persisted_index_is_searched_while_its_writer_is_open(capsys):
    with wn.IvfIndex(1, n_list=2, nprobe=1, device="cpu") as index:
        index.build([[0], [9]], ["a", "b"], attributes={"n": [1, 2]})
        index.persist("folder")
        index.set_attributes("b", {"n": 3})
        hits = search_json(capsys, "folder", "--nprobe", "2", show=["n"])
    assert [(hit["id"], hit["n"]) for hit in hits] == [("a", 1), ("b", 3)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("index --show met", "no attribute 'met'. The index has '=title'"),
        ("base.parquet --show met", "no column 'met'"),
        ("base.parquet --show *", "needs a saved index"),
        ("base.parquet --show v --column v", "row 0 has [0]"),
        ('index --where {"at":"2024-05-01T12.5"}', "is not one in ISO 8601"),
        ('index --where {"at":"01/05/2024"}', "'01/05/2024' is not one in ISO 8601"),
        ('base.parquet --where {"at":"2024-05-01"}', "cannot be compared with naive"),
    ],
)
def test_what_cannot_be_shown_or_compared_is_named(capsys, arguments, message):
    assert main(["search", *arguments.split(), "query.npy"]) == 1
    out, error = capsys.readouterr()
    assert not out and message in error
