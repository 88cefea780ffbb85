"""Lists, datetimes and nested keys as attributes, from a file into an index."""

import json
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import wgpu_native_ffi as wn

NOON = datetime(2024, 5, 31, 12, 0, 0, 123456)
RECORDS = [
    {"v": [0.5], "tags": ["x", "y"], "meta": {"page": 3, "source": {"day": "2024-05-31"}}},
    {"v": [1.5], "tags": [], "meta": {"page": None, "source": None}},
    {"v": [2.5], "tags": None, "meta": None},
]


def index_file(path, attributes):
    table = wn.read_vectors(path, attributes=attributes)
    index = wn.FlatIndex(1, device="cpu")
    index.add(*table, attributes=table.attributes)
    return index


def stored(index, name):
    return index.get_attributes(index.ids)[name].tolist()


@pytest.mark.parametrize("file_name", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize("nested", [["meta"], ["meta.page", "meta.source.day"]])
def test_lists_and_nested_keys_are_stored_and_text_stays_text(tmp_path, file_name, nested):
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, RECORDS)))
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "a.parquet")
    index = index_file(tmp_path / file_name, ["tags", *nested])
    assert stored(index, "tags") == [["x", "y"], [], None]
    assert stored(index, "meta.page") == [3, None, None]
    assert stored(index, "meta.source.day") == ["2024-05-31", None, None]


@pytest.mark.parametrize(
    ("arrow_type", "value", "expected"),
    [
        (pa.timestamp("ns"), NOON, NOON),
        (pa.timestamp("ms"), datetime(1, 1, 1), datetime(1, 1, 1)),
        (pa.timestamp("ns", "Asia/Kolkata"), NOON.replace(tzinfo=UTC), NOON.replace(tzinfo=UTC)),
        (pa.date32(), date(1969, 5, 31), datetime(1969, 5, 31)),
    ],
)
def test_times_are_stored_as_datetimes_also_within_structs(tmp_path, arrow_type, value, expected):
    times = pa.array([value, None], arrow_type)
    table = pa.table({"v": [[0.5], [1.5]], "at": times, "meta": pa.StructArray.from_arrays([times], ["at"])})
    pq.write_table(table, tmp_path / "a.parquet")
    index = index_file(tmp_path / "a.parquet", ["at", "meta"])
    assert index.attribute_types == {"at": "datetime", "meta.at": "datetime"}
    assert stored(index, "at") == stored(index, "meta.at") == [expected, None]


def test_the_timestamps_of_spark_do_not_wrap_around(tmp_path):
    table = pa.table({"v": [[0.5]], "until": [datetime(9999, 12, 31)]})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert stored(index_file(tmp_path / "a.parquet", ["until"]), "until") == [datetime(9999, 12, 31)]


def test_a_field_of_a_struct_is_read_at_its_precision_beside_a_column_for_each_dimension(tmp_path):
    meta = pa.array([{"p": 0.1}], pa.struct({"p": pa.float32()}))
    pq.write_table(pa.table({"x": [0.5], "meta": meta}), tmp_path / "a.parquet")
    for name in ("meta", "meta.p"):
        assert index_file(tmp_path / "a.parquet", [name]).select({"meta.p": 0.1}).tolist() == [0]


def test_shards_may_differ_in_their_zones_and_have_only_empty_lists(tmp_path):
    for number, (zone, tags) in enumerate([("UTC", []), ("+02:00", ["x"])]):
        times = pa.array([NOON.replace(tzinfo=UTC)], pa.timestamp("us", zone))
        pq.write_table(pa.table({"v": [[0.5]], "at": times, "tags": [tags]}), tmp_path / f"{number}.parquet")
    index = index_file(tmp_path, ["at", "tags"])
    assert stored(index, "at") == [NOON.replace(tzinfo=UTC)] * 2 and stored(index, "tags") == [[], ["x"]]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([NOON], pa.array([0, 1001], pa.timestamp("ns")), "row 1 has a time with nanoseconds .* 'a'"),
        ([NOON], pa.array([0, 2**60], pa.timestamp("us")), "row 1 has a value in its column 'a'"),
        ([NOON], pa.array([0, 0], pa.timestamp("us", "UTC")), "with a time zone here, but .* without"),
        (["x"], [["x"], []], "lists of strings here, but strings in 0.parquet"),
        ([{"n": 1}], [{"n": "1"}, None], "'a.n' are strings here, but numbers"),
    ],
)
def test_values_that_cannot_be_stored_together_name_their_shard(tmp_path, first, second, message):
    for number, column in enumerate([first, second]):
        pq.write_table(pa.table({"v": [[0.5]] * len(column), "a": column}), tmp_path / f"{number}.parquet")
    with pytest.raises(wn.InputError, match=f"shard 1.parquet: .*{message}"):
        wn.read_vectors(tmp_path, attributes=["a"])
