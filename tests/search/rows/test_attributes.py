"""What attributes take, how they follow their rows, and what ``where`` means."""

import copy
import math
import pickle
import uuid
from datetime import UTC, datetime, timedelta, timezone
from functools import reduce
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import Internals, rewrite
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import passes

import wgpu_native_ffi as wn
from wgpu_native_ffi.search.rows.attributes import Column

COLUMNS = {
    "tenant": ["a", "b", None, "a"],
    "year": [2019, 2020, 2021, None],
    "price": [0.5, None, 2.0, -math.inf],
    "public": [True, False, None, True],
}


def line(size, **attributes):
    """Row i lies at i."""
    index = wn.FlatIndex(1, device="cpu")
    index.add(np.arange(size)[:, None], attributes=attributes)
    return index


def found(index, where):
    return index.search([0], len(index), where=where).ids.tolist()


def listed(index):
    return {name: column.tolist() for name, column in index.get_attributes(index.ids).items()}


def test_values_come_back_as_they_were_given_in_the_shape_of_the_ids():
    index = line(4, **COLUMNS)
    assert listed(index) == COLUMNS
    assert index.attribute_types == dict(tenant="string", year="integer", price="float", public="boolean")
    assert index.get_attributes(1) == {"tenant": "b", "year": 2020, "price": None, "public": False}
    assert [each.dtype for each in index.get_attributes([0]).values()] == [object, np.int64, np.float64, bool]
    hits = index.search([[0], [2]], 2).ids
    assert index.get_attributes(hits)["year"].tolist() == [[2019, 2020], [2021, 2020]]
    assert index.get(hits).tolist() == index.get(hits.tolist()).tolist() == [[[0], [1]], [[2], [1]]]
    assert index.get_attributes([])["tenant"].shape == (0,) and line(1).get_attributes(0) == {}


@pytest.mark.parametrize(
    ("column", "kind", "values"),
    [
        ("same", "string", ["same", "same"]),
        (np.float32(0.5), "float", [0.5, 0.5]),
        (np.array(7), "integer", [7, 7]),
        (range(2), "integer", [0, 1]),
        ((1, 2.5), "float", [1, 2.5]),
        ([None, math.nan], "undecided", [None, None]),
        (np.array(["é", ""]), "string", ["é", ""]),
        (["nul\0", "\udcff"], "string", ["nul\0", "\udcff"]),
        (np.uint64([1, 2**63 - 1]), "integer", [1, 2**63 - 1]),
        (np.array([1, 2], ">i2"), "integer", [1, 2]),
        (np.float16([np.nan, 1]), "float", [None, 1]),
        (np.ma.masked_array([1, 2], [True, False]), "integer", [None, 2]),
        (np.ma.masked_array(["x", "y"], [False, True]), "string", ["x", None]),
        (pd.Series(["x", None], index=[9, 8]), "string", ["x", None]),
        (pd.Series(["x", "y"], dtype="category"), "string", ["x", "y"]),
        (pd.Series([2**62 + 1, None], dtype="Int64"), "integer", [2**62 + 1, None]),
        (pd.Series([True, None], dtype="boolean"), "boolean", [True, None]),
        (pd.array([2**62 + 1, None], dtype="Int64"), "integer", [2**62 + 1, None]),
        (pa.chunked_array([[2**62 + 1], [None]], pa.int64()), "integer", [2**62 + 1, None]),
        (pa.chunked_array([pa.array([None, "x"]).dictionary_encode()]), "string", [None, "x"]),
        (pd.Series(["x", None], dtype="category"), "string", ["x", None]),
        (pa.array(["x", None]), "string", ["x", None]),
        (pl.Series([2**62 + 1, None]), "integer", [2**62 + 1, None]),
    ],
)
def test_columns_as_people_keep_them(column, kind, values):
    index = pickle.loads(pickle.dumps(line(2, x=column)))
    assert (index.attribute_types, listed(index)) == ({"x": kind}, {"x": values})


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_data_frame_is_a_dict_of_columns(frame):
    index = wn.FlatIndex(1, device="cpu")
    index.add([[0], [1]], attributes=frame({"a": [1, 2], "b": ["x", "y"]}))
    assert listed(index) == {"a": [1, 2], "b": ["x", "y"]}


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ([2020, 2021], "dict of columns"),
        ([{"year": 1}], "needs 2 dicts"),
        ({"year": [1]}, r"needs 2 values, not the shape \(1,\)"),
        ({"year": range(10**12)}, "needs 2 values"),
        ({"year": np.zeros((2, 1))}, "needs 2 values"),
        ({"year": count()}, "row 0 has count"),
        ({"new": [1, 2], "year": ["1", "2"]}, "'year' holds integers, so it cannot take strings"),
        ({"year": [True, False]}, "cannot take booleans"),
        ({"new": [1, True]}, "mixes integers and booleans: row 0 has 1, and row 1 has True"),
        ({"new": [None, ["tag", 7]]}, r"row 1 has \['tag', 7\]"),
        ({"new": ["tag", ["tag"]]}, "mixes strings and lists of strings"),
        ({"new": ["x", "y", "z"]}, "one dict for each row"),
        ({"new": {"x", "y"}}, "is a set"),
        ({"new": np.array([1, 2], "m8[s]")}, "row 0 has dtype"),
        ({"new": np.array([0, 1], "M8[ns]")}, "whole microseconds"),
        ({"new": [None, pd.Timestamp(1, tz="UTC")]}, "whole microseconds"),
        ({"new": pl.Series([None, 1], dtype=pl.Datetime("ns"))}, "whole microseconds"),
        ({"new": np.array(["2020", "10000"], "M8[Y]")}, "years 1 to 9999"),
        ({"new": np.array([0, 2**60], "M8[s]")}, "years 1 to 9999"),
        ({"new": [pd.Timestamp(0), pd.Timestamp(0, tz="UTC")]}, "mixes naive datetimes and aware datetimes"),
        ({"a.b": 1, "a": {"b": 2}}, "'a.b' is given twice"),
        ([{}, {"a.b": 1, "a": {"b": 2}}], "'a.b' is given twice"),
        ({"a": {1: 2}}, "key 1 is not a string"),
        (reduce(lambda inner, _: {"a": inner}, range(20), 1), "more than 16 levels"),
        ([{}, {"a": {str(i): 0 for i in range(300)}}], "at most 256 attributes"),
        ({"new": b"bytes"}, "row 0 has b'bytes'"),
        ({"new": [1, 2**63]}, "must fit int64"),
        ({"new": np.uint64([1, 2**63])}, "must fit int64"),
        ({"new": [0.5, 2**53 + 1]}, "would round"),
        ({"price": [1, 2**53 + 1]}, "would round"),
        ({"large": [0.5, 1]}, "would round"),
        ({"$and": 1}, "does not start with"),
        ({3: 1}, "name is a string"),
        ({str(i): 0 for i in range(252)}, "at most 256 attributes, not 257"),
    ],
)
def test_bad_attributes_are_refused_and_change_nothing(attributes, message):
    index = line(4, **COLUMNS, large=2**60)
    before = pickle.dumps(index)
    for change in (
        lambda: index.add([[7], [8]], attributes=attributes),
        lambda: index.upsert([[7], [8]], [0, 9], attributes=attributes),
        lambda: index.set_attributes([0, 1], attributes),
    ):
        with pytest.raises(wn.InputError, match=message):
            change()
        assert pickle.dumps(index) == before


def test_a_bad_vector_or_id_adds_no_attribute():
    index = line(2, year=[1, 2], tenant="a")
    before, attributes = pickle.dumps(index), {"year": 0.5, "tenant": "b", "new": 1}
    with pytest.raises(wn.InputError, match="row 1"):
        index.upsert([[0], [np.nan]], [0, 5], attributes=attributes)
    with pytest.raises(KeyError):
        index.set_attributes([0, 5], attributes)
    with pytest.raises(wn.InputError, match="more than once"):
        index.set_attributes([0, 0], attributes)
    assert pickle.dumps(index) == before
    index.add([9])
    assert listed(index) == {"year": [1, 2, None], "tenant": ["a", "a", None]}


def test_an_interrupt_between_two_columns_leaves_the_whole_change(monkeypatch):
    index, write, calls = line(2, a=[1, 2], b=[3, 4]), Column.write, count()

    def interrupted(*arguments):
        is_stored_column = len(arguments[0].values) > 1  # The new values have columns of one row.
        if is_stored_column and next(calls) == 1:
            raise KeyboardInterrupt
        write(*arguments)

    assert found(index, {"b": 0}) == []
    monkeypatch.setattr(Column, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        index.set_attributes(1, {"a": 0, "b": 0})
    assert listed(index) == {"a": [1, 0], "b": [3, 0]} and found(index, {"b": 0}) == [1]


def test_upsert_keeps_what_it_is_not_given_and_types_settle():
    index = line(2, tenant=["a", "b"], year=[1, 2], later=None)
    index.upsert([[5], [6]], [7, 0], attributes={"year": [None, 2.5], "later": ["x", None]})
    assert listed(index) == {"tenant": ["b", None, "a"], "year": [2, None, 2.5], "later": [None, "x", None]}
    index.clear()
    assert index.attribute_types == {"tenant": "string", "year": "float", "later": "string"}
    assert index.add([0]) == [8] and found(index, {"tenant": "a"}) == []


def test_strings_that_no_row_has_any_more_are_dropped():
    index = line(2, name=["kept", "first"])
    for i in range(3000):
        index.set_attributes(1, {"name": str(i)})
    assert listed(index) == {"name": ["kept", "2999"]} and found(index, {"name": "2999"}) == [1]
    assert len(Internals(index).ids.attributes["name"].dictionary.entries) < 1100


INTEGERS = st.sampled_from([-(2**63), -1, 0, 1, 2**53, 2**53 + 1, 2**63 - 1])
FLOATS = st.sampled_from([-math.inf, -0.5, -0.0, 1.0, 2.0**53, 2.0**63, 1.7976931348623157e308, math.inf])
NUMBERS = INTEGERS | FLOATS | st.sampled_from([2**63, -(2**63) - 1, 10**400, -(10**400)])
STRINGS = st.sampled_from(["", "a", "A", "a\0", "ab", "é", "$eq", "{'$gt': ''}", "1", "' OR 1=1 --", ".*"])
TIMES = st.sampled_from(
    [
        datetime.min.replace(tzinfo=UTC),
        datetime(1970, 1, 1, tzinfo=UTC),
        datetime(1970, 1, 1, 2, tzinfo=timezone(timedelta(hours=2))),
        datetime(1970, 1, 1, microsecond=1, tzinfo=UTC),
        datetime.max.replace(tzinfo=UTC),
    ]
)
TAGS = st.sampled_from(["", "a", "b"])
VALUES = dict(i=INTEGERS, f=FLOATS, s=STRINGS, b=st.booleans(), t=TIMES, l=st.lists(TAGS, max_size=3))
ROWS = st.fixed_dictionaries({name: st.none() | each for name, each in VALUES.items()})
OPERANDS = [
    ("i", NUMBERS),
    ("f", NUMBERS),
    ("s", STRINGS),
    ("b", st.booleans(), ()),
    ("t", TIMES),
    ("l", TAGS, ()),
]


def conditions(values, orders=("$gt", "$gte", "$lt", "$lte")):
    one = st.dictionaries(st.sampled_from(["$eq", "$ne", *orders]), values, min_size=1, max_size=2)
    several = st.dictionaries(st.sampled_from(["$in", "$nin"]), st.lists(values, max_size=3), min_size=1)
    every = st.fixed_dictionaries({"$all": st.lists(values, min_size=1, max_size=2)})
    plain = values | one | several | every | st.fixed_dictionaries({"$exists": st.booleans()})
    return plain | st.fixed_dictionaries({"$not": plain})


WHERE = st.recursive(
    st.sampled_from(OPERANDS).flatmap(lambda each: st.fixed_dictionaries({each[0]: conditions(*each[1:])})),
    lambda inner: (
        st.tuples(inner, inner).map(lambda two: two[0] | two[1])
        | st.fixed_dictionaries({"$not": inner})
        | st.dictionaries(
            st.sampled_from(["$and", "$or"]), st.lists(inner, min_size=1, max_size=3), min_size=1
        )
    ),
    max_leaves=4,
)


@settings(max_examples=200)
@given(st.lists(ROWS, min_size=2, max_size=12), st.lists(WHERE, min_size=1, max_size=4))
def test_where_means_what_python_does(rows, filters):
    index = wn.FlatIndex(1, device="cpu")
    for start, stop in [(0, len(rows) - 1), (len(rows) - 1, len(rows))]:  # Then cached filters catch up.
        columns = {name: [row[name] for row in rows[start:stop]] for name in VALUES}
        index.add(np.arange(start, stop)[:, None], attributes=columns)
        for where in filters:
            assert found(index, where) == [i for i in range(stop) if passes(rows[i], where)]


def nested(depth, width=1):
    return {"$or": [nested(depth - 1, width)] * width} if depth else {"year": 2020}


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"yaer": 1}, r"no attribute 'yaer'. It has \['tenant', 'year', 'price', 'public'\]"),
        ({"$or": [{"year": 1}, {"yaer": {"$in": []}}]}, "no attribute 'yaer'"),
        ({"year": {"$like": 1}}, r"'\$like' is not an operator"),
        ({"year": {"gte": 1}}, "'gte' is not an operator"),
        ({"year": {"month": 1}}, "write 'year.month'"),
        ({"$nor": [{"year": 1}]}, r"not '\$nor'"),
        ({"$not": 1}, "a filter is a dict"),
        ({"$not": {"yaer": 1}}, "no attribute 'yaer'"),
        ({"yaer": {"$exists": False}}, "no attribute 'yaer'"),
        ({"year": {"$exists": 1}}, "True or False"),
        ({"tenant": {"$all": []}}, "one or more"),
        ({"year": datetime(2020, 1, 1)}, "cannot be compared with naive datetimes"),
        (reduce(lambda inner, _: {"$not": inner}, range(17), {}), "at most 16 deep"),
        ({"year": "2020"}, "holds integers, and cannot be compared with '2020'"),
        ({"year": True}, "cannot be compared with True"),
        ({"public": 1}, "holds booleans"),
        ({"tenant": {"$nin": [1]}}, "holds strings"),
        ({"public": {"$gt": False}}, "takes a number, a string or a time"),
        ({"year": None}, "not None"),
        ({"year": {}}, "not {}"),
        ({"price": math.nan}, "not nan"),
        ({"year": [1, 2]}, r"use \$in"),
        ({"tenant": {"$in": "ab"}}, "takes a list"),
        ({"year": {"$in": count()}}, "takes a list"),
        ({"year": {"$in": [1, True]}}, "cannot be compared with True"),
        ({"$and": []}, "one or more"),
        ({"$and": {"year": 1}}, "takes a list"),
        ("year > 2020", "a filter is a dict"),
        (nested(17), "at most 16 deep"),
        (nested(16, 9), "at most 1,024"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_filter_says_why(where, message):
    index = line(4, **COLUMNS)
    assert found(index, {"year": 1}) == [] and found(index, {"public": True}) == [0, 3]
    for call in (
        lambda: index.search([0], 1, where=where),
        lambda: index.search([[0], [1]], 1, where=[None, where]),
        lambda: index.search_radius([0], 1, where=where),
        lambda: index.pairs(1, where=where),
        lambda: index.remove(where=where),
    ):
        with pytest.raises(wn.InputError, match=message):
            call()
    assert len(index) == 4 and found(index, nested(16)) == [1]


def test_numpy_values_in_a_filter():
    index = line(4, **COLUMNS)
    assert found(index, {"year": {"$in": np.int16([2019, 2021])}, "public": {"$ne": np.False_}}) == [0, 2]
    assert found(index, {np.str_("tenant"): np.str_("a"), "price": {"$gt": np.float32(0)}}) == [0]


def test_other_collections_in_a_filter_and_null_ids():
    index = line(4, **COLUMNS)
    for years in (pa.array([2019, 2021]), {2019: 0, 2021: 0}.keys(), pl.Series([2019, 2021])):
        assert found(index, {"year": {"$in": years}}) == [0, 2]
    with pytest.raises(wn.InputError, match="ids: row 1 is null"):
        index.add([[0], [1]], pa.chunked_array([pa.array([7, None]).dictionary_encode()]))


def test_removal_by_filter_or_of_ids_that_may_be_missing():
    index = line(10, odd=np.arange(10) % 2 == 1)
    with pytest.raises(KeyError):
        index.remove([0, 99])
    for nothing in ({}, {"where": {}}, {"where": {"$and": [{}]}}, {"where": {"$or": [{"odd": True}, {}]}}):
        with pytest.raises(wn.InputError, match="use clear"):
            index.remove(**nothing)
    with pytest.raises(wn.InputError, match="may be endless"):
        index.remove(range(10**18), missing_ok=True)
    assert index.remove([0, 0, 99], missing_ok=True) == 1
    with pytest.raises(wn.InputError, match="ids are integers"):
        index.remove("1", missing_ok=True)
    assert index.select({"odd": True}, allow=[9, 2, 1]).tolist() == [1, 9] and len(index.select(None)) == 9
    assert index.remove([1, 2], where={"odd": True}) == 1
    assert index.remove(where={"odd": False}) == 4 and index.ids.tolist() == [3, 5, 7, 9]


@pytest.mark.parametrize(
    "column",
    [
        np.float32([0.1, 0.7, np.nan]),
        np.float16([0.1, 0.7, np.nan]),
        [np.float32(0.1), np.float32(0.7), None],
        pd.Series([0.1, 0.7, None], dtype="Float32"),
        pa.array([0.1, 0.7, None], pa.float32()),
        pl.Series([0.1, 0.7, None], dtype=pl.Float32),
    ],
)
def test_a_narrow_float_is_compared_as_numpy_compares_it(column):
    built = line(3, p=column)
    built.add([[3], [4]], attributes={"p": [0.1, float(np.float32(0.1))]})  # These two are float64.
    built.upsert([0], 0)
    for index in (built, copy.copy(built)):
        assert index.select({"p": {"$lte": 0.1}}).tolist() == index.select({"p": 0.1}).tolist() == [3, 0]
        assert index.select({"p": {"$gt": 0.1, "$lt": 0.7}}).tolist() == [4]
        assert index.select({"p": {"$nin": [0.1, 0.7]}}).tolist() == [2, 4]
        assert index.select({"p": index.get_attributes(1)["p"]}).tolist() == [1]


def test_uuids_and_bytes_are_taken_as_their_text():
    index, an_id = wn.FlatIndex(1, device="cpu"), uuid.UUID(int=5)
    assert index.add([[0], [1], [2]], [an_id, "é".encode(), "plain"]).tolist() == [str(an_id), "é", "plain"]
    assert an_id in index and b"\xff" not in index and index.get(np.array([b"plain"])).tolist() == [[2]]
    with pytest.raises(wn.InputError, match="UTF-8"):
        index.add([3], b"\xff")


def test_only_a_file_with_attributes_needs_version_3(tmp_path):
    for index, version in [(line(1), b"1"), (line(1, x=1), b"3")]:
        index.save(tmp_path / "index")
        with np.load(tmp_path / "index") as arrays:
            assert b'"version": ' + version in arrays["header"].tobytes()


def test_a_released_file_of_version_3_opens(engine):
    index = wn.load_index(Path(__file__).parents[1] / "files/released/3-flat-attributes.npz", device=engine)
    assert listed(index) == COLUMNS | {"später": [None] * 4}
    assert found(index, {"tenant": "a", "price": {"$lt": 0}}) == [3]


@pytest.mark.parametrize("kind", [wn.IvfIndex, wn.QuantizedIndex])
def test_lists_keep_the_types_of_attributes_until_a_build(kind):
    index = kind(1, n_list=1, device="cpu")
    index.set_attributes([], {"year": np.int64([]), "tenant": "a"})
    index = pickle.loads(pickle.dumps(index))
    index.train([[0]])
    assert index.attribute_types == {"year": "integer", "tenant": "string"}
    index.build([[0], [1]], attributes={"year": ["x", "y"]})
    assert listed(index) == {"year": ["x", "y"]}


@pytest.mark.parametrize(
    ("header", "arrays"),
    [
        ({"attribute_types": ["string", "date", "float", "boolean"]}, {}),
        ({"attribute_types": [[]]}, {}),
        ({"attribute_types": "string"}, {}),
        ({"attribute_types": None}, {}),
        ({}, {"attribute_0": np.uint32([0, 2, 0, 0])}),
        ({}, {"attribute_0_string_text": np.uint8([97, 97])}),
        ({}, {"attribute_0_string_text": np.uint8([97, 255])}),
        ({}, {"attribute_1": np.int64([1, 2, 3])}),
        ({}, {"attribute_1_known": np.uint8([1, 2, 1, 0])}),
        ({}, {"attribute_2": np.float64([np.nan, 0, 0, 0])}),
        ({}, {"attribute_3": np.uint8([2, 0, 0, 1]).view(bool)}),
        ({}, {"attribute_3_known": None}),
        ({}, {"attribute_name_ends": np.int64([0, 0, 15, 21])}),
    ],
)
def test_damaged_attributes_are_refused(tmp_path, header, arrays):
    line(4, **COLUMNS).save(path := tmp_path / "index")
    rewrite(path, header, **arrays)
    with pytest.raises(wn.IndexFileError, match="damaged"):
        wn.load_index(path, device="cpu")
