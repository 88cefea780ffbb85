"""Real metadata: lists of strings, datetimes, nested dicts, and a dict for each row."""

import copy
import pickle
from datetime import UTC, date, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import rewrite

import wgpu_native_ffi as wn

NOON = datetime(2024, 5, 6, 12, 0, 0, 7)
ROWS = [
    {
        "tags": ["x", "y", "x"],
        "at": NOON.replace(tzinfo=UTC),
        "local": NOON,
        "meta": {"page": 3, "by": {"name": "é"}},
    },
    {"tags": [], "at": None, "local": datetime(1969, 12, 31), "meta": {"page": None, "by": {"name": "b"}}},
    {"tags": None, "at": datetime(1970, 1, 1, tzinfo=UTC), "local": None, "meta": None},
]
COLUMNS = {
    **{name: [row[name] for row in ROWS] for name in ("tags", "at", "local")},
    "meta.page": [3, None, None],
    "meta.by.name": ["é", "b", None],
}
TYPES = {
    "tags": "strings",
    "at": "datetime",
    "local": "datetime",
    "meta.page": "integer",
    "meta.by.name": "string",
}


def indexed(attributes, count=3, **options):
    index = wn.FlatIndex(1, device="cpu", **options)
    index.add(np.arange(count)[:, None], attributes=attributes)
    return index


def listed(index):
    return {name: column.tolist() for name, column in index.get_attributes(index.ids).items()}


def through_parquet(table):
    file = pa.BufferOutputStream()
    pq.write_table(table, file)
    return pq.read_table(pa.BufferReader(file.getvalue()))


SHAPES = {
    "a dict for each row": lambda: ROWS,
    "dotted columns": lambda: COLUMNS,
    "a column of dicts": lambda: {name: [row[name] for row in ROWS] for name in ROWS[0]},
    "pandas": lambda: pd.DataFrame(ROWS),
    "a pandas Series of dicts": lambda: pd.Series(ROWS),
    "pandas with Arrow's types": lambda: pa.Table.from_pylist(ROWS).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda: pl.DataFrame(ROWS),
    "a polars Series of structs": lambda: pl.Series(ROWS),
    "Arrow": lambda: pa.Table.from_pylist(ROWS),
    "an Arrow array of structs": lambda: pa.array(ROWS),
    "Parquet": lambda: through_parquet(pa.Table.from_pylist(ROWS)),
    "what get_attributes returns": lambda: indexed(ROWS).get_attributes([0, 1, 2]),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_attributes_and_they_are_saved(shape):
    index = indexed(SHAPES[shape]())
    for each in (index, pickle.loads(pickle.dumps(index))):
        assert listed(each) == COLUMNS and each.attribute_types == TYPES


@pytest.mark.parametrize("has_null", [False, True])
@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_a_column_of_times_keeps_its_instants_and_whether_it_is_aware(unit, zone, has_null):
    times = [
        datetime(2024, 5, 6, 12, tzinfo=zone and UTC),
        None if has_null else datetime(1969, 1, 1, tzinfo=zone and UTC),
    ]
    arrow = pa.array(times, pa.timestamp(unit, zone))
    series = arrow.to_pandas()
    for column in (
        arrow,
        pa.chunked_array([arrow.dictionary_encode()]),
        series,
        series.tolist(),
        series.astype("category"),
        pd.DatetimeIndex(series),
        pd.Series(arrow, dtype=pd.ArrowDtype(arrow.type)),
        pl.Series(arrow),
    ):
        index = indexed({"at": column}, 2)
        assert listed(index) == {"at": times}, type(column)
        assert index.select({"at": {"$in": column[:1]}}).tolist() == [0]


def test_times_compare_as_instants_and_a_date_is_its_midnight():
    index = indexed(ROWS)
    in_tokyo = (NOON + timedelta(hours=9)).replace(tzinfo=timezone(timedelta(hours=9)))
    assert (
        index.select({"at": in_tokyo}).tolist()
        == index.select({"local": np.datetime64(NOON)}).tolist()
        == [0]
    )
    assert index.select({"local": {"$lte": date(2024, 5, 6)}}).tolist() == [1]
    for days in ([date(2020, 1, 2)], np.array(["2020-01-02"], "M8[D]"), pa.array([date(2020, 1, 2)])):
        assert listed(indexed({"day": days}, 1)) == {"day": [datetime(2020, 1, 2)]}
    for where in ({"at": NOON}, {"local": {"$gt": in_tokyo}}, {"at": "2024-05-06"}, {"at": {"$gt": 0}}):
        with pytest.raises(wn.InputError, match="datetimes, and cannot be compared"):
            index.select(where)
    with pytest.raises(wn.InputError, match="holds aware datetimes, so it cannot take naive"):
        index.set_attributes(0, {"at": NOON})


def test_a_list_of_strings_comes_back_as_a_new_list_and_has_no_order():
    index = indexed([{"tags": ("b", "a")}, {"tags": {"b", "a"}}, {"tags": np.array(["a"])}])
    index.get_attributes(0)["tags"].clear()
    assert listed(index) == {"tags": [["b", "a"], ["a", "b"], ["a"]]}
    with pytest.raises(wn.InputError, match="no order"):
        index.select({"tags": {"$gt": "a"}})
    with pytest.raises(wn.InputError, match=r"cannot take strings\. To give a row a list"):
        index.set_attributes(0, {"tags": ["a"]})


def test_each_row_keeps_the_attributes_that_its_own_dict_does_not_name():
    for change in (
        lambda index, attributes: index.set_attributes([0, 1, 2], attributes),
        lambda index, attributes: index.upsert([[0], [1], [2]], [0, 1, 2], attributes=attributes),
    ):
        index = indexed({"a": 1, "meta": {"b": "x", "c": [7, 8, 9]}})
        change(index, [{"a": 2, "meta": {"c": 0}}, {"meta": None}, None])
        assert listed(index) == {"a": [2, 1, 1], "meta.b": ["x", None, "x"], "meta.c": [0, None, 9]}
        assert index.select({"meta": {"$exists": False}}).tolist() == [1]
    with pytest.raises(wn.InputError, match="definite order"):
        index.set_attributes({0, 1}, [{"a": 1}, {"a": 2}])
    with pytest.raises(wn.InputError, match="different orders"):
        index.set_attributes(pd.Series([0, 1]), {"meta": {"c": pd.Series([1, 2]).iloc[::-1]}})


def test_none_deletes_nested_keys_whatever_the_other_rows_have():
    index = indexed({"m": {"p": 1}}, 2)
    index.upsert([[0], [1]], [0, 1], attributes=[{"m": None}, {"m": "flat"}])
    assert listed(index) == {"m.p": [None, 1], "m": [None, "flat"]}
    assert listed(indexed({"user": None, "user.name": "a"}, 1)) == {"user": [None], "user.name": ["a"]}


def test_odd_columns_are_saved_or_refused():
    index = indexed({"flag": np.uint8([0, 2, 255]).view(bool)})
    assert listed(copy.copy(index)) == {"flag": [False, True, True]}
    with pytest.raises(wn.InputError, match="whole microseconds"):
        indexed({"m": pl.DataFrame({"at": pl.Series([1001], dtype=pl.Datetime("ns"))}).to_struct()}, 1)
    assert list(indexed(ROWS).get_attributes(0, columns="meta")) == ["meta.page", "meta.by.name"]


def test_none_for_a_name_with_values_of_its_own_deletes_only_those():
    index = indexed({"file": "a", "file.size": 1}, 1)
    index.set_attributes(0, {"file": None})
    assert index.get_attributes(0) == {"file": None, "file.size": 1}


@pytest.mark.parametrize("kind", [wn.FlatIndex, wn.IvfIndex, wn.QuantizedIndex, wn.BinaryIndex])
def test_an_unknown_name_is_an_error_unless_it_is_declared_or_the_index_is_empty(kind):
    index = kind(8, device="cpu", attribute_types={"tags": "strings", "meta": {"at": "datetime"}})
    vectors = np.ones((2, 1 if kind is wn.BinaryIndex else 8), np.uint8)
    assert len(index.select({"any": 1})) == 0 and index.get_attributes([], columns="any")["any"].shape == (0,)
    index = copy.copy(index)
    getattr(index, "build", index.add)(vectors)

    assert index.attribute_types == {"tags": "strings", "meta.at": "datetime"}
    assert index.select({"tags": {"$ne": "x"}, "$not": {"meta.at": {"$lt": NOON}}}).tolist() == [0, 1]
    for call in (
        lambda: index.select({"any": 1}),
        lambda: index.search(vectors, 0, group_by="any"),
        lambda: index.get_attributes([0], columns=["any"]),
    ):
        with pytest.raises(wn.InputError, match="no attribute 'any'"):
            call()
    with pytest.raises(wn.InputError, match="holds datetimes, so it cannot take strings"):
        index.set_attributes(0, {"meta.at": "2024-05-06"})


@pytest.mark.parametrize("types", [["a"], {"a": "text"}, {"a": str}, {"$a": "string"}])
def test_bad_attribute_types_are_refused(types):
    with pytest.raises(wn.InputError):
        wn.FlatIndex(1, device="cpu", attribute_types=types)


@pytest.mark.parametrize("ids", [[5, 6], [-1, 6], ["", "b"]])
def test_get_attributes_picks_columns_and_takes_the_padding_of_hits(ids):
    index = wn.FlatIndex(1, device="cpu")
    index.add([[0], [1]], ids, attributes={"year": [2020, 2021], "other": "x"})
    hits = index.search([[0], [0], [0]], 2, where=[None, {"year": 2021}, {"year": 0}]).ids
    for given in (hits, hits.tolist()):
        columns = index.get_attributes(given, columns=["year"])
        assert list(columns) == ["year"] and columns["year"].tolist() == [
            [2020, 2021],
            [2021, None],
            [None, None],
        ]
    assert index.get_attributes(hits[2])["other"].tolist() == [None, None]
    assert index.get_attributes(ids[0], columns="other") == {"other": "x"}
    for unknown in ([ids[1] * 2], -(2**63)):
        with pytest.raises(KeyError):
            index.get_attributes(unknown)


def test_a_filter_may_name_ids_that_come_later():
    index = indexed(None)
    later = index.filter([1, 9], missing_ok=True)
    index.add([[7], [8]], [8, 9])
    assert index.search([0], 5, allow=later).ids.tolist() == [1, 9]


SAMPLE = Path(__file__).parents[1] / "files/released/6-flat-metadata.npz"


def test_a_file_of_version_6_still_opens():
    index = wn.load_index(SAMPLE, device="cpu")
    assert listed(index) == COLUMNS | {"later": [None] * 3}
    assert index.attribute_types == TYPES | {"later": "datetime"}


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({}, {"attribute_1_list_members": np.uint32([0, 1, 9])}, "names a string"),
        ({}, {"attribute_1": np.uint32([0, 2, 0])}, "no strings attribute has"),
        ({}, {"attribute_2": np.int64([2**62, 0, 0])}, "no aware datetime attribute has"),
        ({"declared_types": ["string"]}, {}, "declared_types"),
    ],
)
def test_a_file_with_impossible_metadata_is_refused(tmp_path, header, arrays, message):
    (path := tmp_path / "index").write_bytes(SAMPLE.read_bytes())
    rewrite(path, header, **arrays)
    with pytest.raises(wn.IndexFileError, match=message):
        wn.load_index(path, device="cpu")
