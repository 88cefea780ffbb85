"""String ids, attributes, filters, groups and folders from C, and the WGPUBuffers that a host passes in."""

import json
import math

import numpy as np
import pytest
from c_api import NULL, ffi, given, into

import wgpu_native_ffi as wn
from wgpu_native_ffi.capi.calls import buffers

pytestmark = pytest.mark.linux  # The fixtures build the library as on Linux. test_systems.py runs anywhere.

ADD, UPSERT, BUILD = range(3)
LINE = np.float32([[0], [1], [2], [9]])
NAMES = ["a", "\ufeffb", "é", ""]
ROWS = [
    {"doc": "x", "tags": ["p", "q"], "at": {"$date": "2024-05-06T12:00:00+00:00"}},
    {"doc": "x", "meta.page": 2**60, "price": math.inf},
    {"doc": "y", "tags": [], "public": True},
    {},
]
ROWS_JSON = json.dumps(ROWS).replace("Infinity", "1e999").encode()


@pytest.fixture
def ids():
    """Makes a wn_ids, which lives as long as the test."""
    kept = []

    def make(values):
        if isinstance(values[0], int):
            kept.append(ffi.new("int64_t[]", values))
            return ffi.new("wn_ids *", {"count": len(values), "integers": kept[-1]})
        strings = [ffi.new("char[]", value.encode()) for value in values]
        kept.extend([strings, ffi.new("char *[]", strings)])
        return ffi.new("wn_ids *", {"count": len(values), "strings": kept[-1]})

    return make


def unpacked(api, hits):
    """Each query's rows, as tuples of the id, and the score and the attributes if there are any."""
    info = api.made("hits_get_info", hits)
    rows = []
    for row in range(info.ids.count):
        fields = [ffi.string(info.ids.strings[row]).decode() if info.ids.strings else info.ids.integers[row]]
        fields += [info.scores[row]] if info.scores else []
        fields += (
            [json.loads(ffi.string(info.attributes[row]), parse_constant=pytest.fail)]
            if info.attributes
            else []
        )
        rows.append(tuple(fields))
    by_query = [rows[info.offsets[query] : info.offsets[query + 1]] for query in range(info.query_count)]
    api("hits_free", hits)
    api.refuses("HANDLE", "wn_hits has been freed", "hits_free", hits)
    return by_query


def query(api, index, queries, k, **options):
    members = {
        name: ffi.new("char[]", value) if isinstance(value, bytes) else value
        for name, value in options.items()
    }
    return unpacked(
        api, api.made("index_query", index, given(queries), k, ffi.new("wn_query_options *", members))
    )


@pytest.fixture
def index(api, ids):
    index = api.made("flat_create", api.made("device_open_cpu"), 1, 0, 0)
    api("index_insert", index, ADD, given(LINE), ids(NAMES), ROWS_JSON)
    return index


def test_rows_come_back_with_their_ids_and_attributes(api, index, ids):
    assert unpacked(api, api.made("index_select", index, NULL, 1)) == [list(zip(NAMES, ROWS, strict=True))]
    api("index_insert", index, UPSERT, given(LINE[3:]), ids(["a"]), b'[{"tags": null, "meta": {"page": 1}}]')
    api("index_set_attributes", index, ids(["", "a"]), b'[{"doc": "z"}, {"at": null}]')
    rows = unpacked(api, api.made("index_get_attributes", index, ids(["a", ""])))
    assert rows == [[("a", {"doc": "x", "meta.page": 1}), ("", {"doc": "z"})]]
    vectors = np.zeros((2, 1), np.float32)
    api("index_get_vectors", index, ids(["é", "a"]), into(vectors))
    assert vectors.tolist() == [[2], [9]]

    assert api.made("index_delete", index, ids(["a", "é", "none"]), b'{"doc": "x"}') == 1
    assert api.made("index_delete", index, NULL, b'{"tags": {"$exists": true}}') == 1
    api("index_declare_attributes", index, b'{"later": "string"}')
    assert unpacked(api, api.made("index_select", index, b'{"later": {"$ne": "x"}}', 0)) == [
        [(NAMES[1],), ("",)]
    ]


def test_a_query_takes_filters_and_groups(api, index, ids):
    assert query(api, index, LINE[:1], 9, group_by=b"doc") == [[("a", 0), ("é", 2), ("", 9)]]
    assert query(api, index, LINE[:1], 1, allow=ids(["", "é"]), with_attributes=1) == [[("é", 2, ROWS[2])]]
    wheres = b'[{"at": {"$lt": {"$date": "2024-05-06T14:30:00+02:00"}}}, {"doc": "none"}, null]'
    assert query(api, index, LINE[:3], 2, where=wheres) == [[("a", 0)], [], [("é", 0), (NAMES[1], 1)]]
    assert query(api, index, LINE[:0], 2) == []


def test_an_ivf_index_on_a_gpu_is_built_with_attributes_and_persisted(api, ids, tmp_path):
    device = api.made("device_open", NULL, 0)
    out = ffi.new("wn_index *")
    api.refuses("NOT_FOUND", "No index has been persisted", "index_open", device, bytes(tmp_path), 0, out)
    index = api.made("ivf_create", device, 1, 0, 0, NULL)
    api("index_insert", index, BUILD, given(LINE), NULL, ROWS_JSON)
    api("index_persist", index, bytes(tmp_path))
    api.refuses("STATE", "writer already", "index_open", device, bytes(tmp_path), 0, out)

    reader = api.made("index_open", device, bytes(tmp_path), 1)
    api("index_delete", index, ids([0]), NULL, NULL)
    assert [api.made("index_refresh", reader) for _ in range(2)] == [1, 0]
    assert query(api, reader, LINE[:1], 2, nprobe=2, group_by=b"doc") == [[(1, 1), (2, 2)]]
    api.refuses("NOT_FOUND", "no id -1", "index_get_attributes", reader, ids([-1]), ffi.new("wn_hits *"))
    api("index_free", index)
    with wn.open_index(tmp_path, device="cpu") as from_python:
        assert from_python.get_attributes(1)["meta.page"] == 2**60


@pytest.mark.parametrize(
    ("where", "message"),
    [
        (b"{'doc': 'x'}", "cannot be read as JSON"),
        (b"null", "must be an object"),
        (b'{"doc": "x", "doc": "y"}', "'doc' twice"),
        (b'{"price": NaN}', "NaN is not"),
        (b'{"at": {"$date": "May"}}', "Invalid isoformat"),
        (b'{"at": {"$date": "2024-05-06T12:00:00.0000001Z"}}', "whole microseconds"),
        (b'{"at": {"$date": "2024-05-06T12:30.5Z"}}', "only the seconds"),
        (b'{"at": "2024-05-06T12:00:00Z"}', "holds aware datetimes"),
        (b'{"doc": "\xff"}', "not UTF-8"),
        (b"[" * 100_000, "cannot be read as JSON"),
        (b"{}", "not empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_filter_deletes_nothing(api, index, where, message):
    api.refuses("INPUT", message, "index_delete", index, NULL, where, NULL)
    assert api.made("index_get_info", index).count == 4


def test_bad_ids_and_attributes_are_refused(api, index, ids, tmp_path):
    both = ids(["x"])
    both.integers = ffi.cast("void *", 8)
    null_string = ffi.new("char *[1]")
    for row_ids, attributes, message in [
        (both, NULL, "both integers and strings"),
        (ffi.new("wn_ids *", {"count": 1}), NULL, "ids.integers is null"),
        (ffi.new("wn_ids *", {"count": 1, "strings": null_string}), NULL, "ids.strings[0] is null"),
        (ids([7]), NULL, "ids are strings"),
        (ids(["x"]), b'{"doc": "x"}', "must be an array"),
        (ids(["x"]), b"[1]", "must have an object for each row"),
        (ids(["x"]), b"[{}, {}]", "needs 1 dicts"),
    ]:
        api.refuses("INPUT", message, "index_insert", index, ADD, given(LINE[:1]), row_ids, attributes)
    api.refuses("INPUT", "no lists", "index_insert", index, BUILD, given(LINE), NULL, NULL)

    with wn.FlatIndex(1, device="cpu") as from_python:
        from_python.add([0], "null\0within")
        from_python.save(tmp_path / "index")
    loaded = api.made("index_load", api.made("device_open_cpu"), bytes(tmp_path / "index"))
    api.refuses("INPUT", "cannot be a C string", "index_select", loaded, NULL, 0, ffi.new("wn_hits *"))
    outputs = np.zeros(1, np.float32), np.zeros(1, np.int64), np.zeros(2, np.uint64)
    api.refuses("INPUT", "wn_index_query", "index_search", loaded, given(LINE[:1]), 1, NULL, *outputs)
    api.refuses(
        "INPUT", "wn_index_query", "index_search_radius", loaded, given(LINE[:1]), 1, NULL, 1, *outputs
    )


def test_a_stale_or_foreign_wgpu_buffer_is_refused(api, adopted, monkeypatch):
    opened = api.made("device_open", NULL, 0)
    norms = np.zeros(4, np.float32)
    for device in (opened, adopted):
        buffer = api.upload(device, LINE)
        native_buffer = api.made("buffer_get_info", buffer).handle
        vectors = given(LINE, buffer=native_buffer)
        if device == opened:
            api.refuses("INPUT", "another device's", "norms", adopted, vectors, into(norms))
        api("buffer_free", buffer)
        for _ in range(20):  # Without care, one of these would get the freed one's address.
            api.upload(device, LINE)
        api.refuses("INPUT", "has been freed", "norms", device, vectors, into(norms))
        api.refuses(
            "INPUT", "has been freed", "buffer_wrap", adopted, native_buffer, 4, ffi.new("wn_buffer *")
        )

    # The handles that are kept for this are bounded in number, and hold none of the budget.
    monkeypatch.setattr(buffers, "MAX_FREED_BUFFERS", 3)
    for _ in range(9):
        api("buffer_free", api.made("buffer_create", adopted, NULL, 2**19, 0))
    assert len(buffers._freed_buffers) == 3
