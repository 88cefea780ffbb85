"""The C API's devices, indexes and operations, from a host that already runs Python."""

import numpy as np
import pytest
from c_api import NULL, ffi, given, grid, into, native
from helpers import filled, filled_buffer
from oracle import METRICS, assert_exact

import wgpu_native_ffi as wn
from wgpu_native_ffi import raw
from wgpu_native_ffi.capi import header

pytestmark = pytest.mark.linux  # The fixtures build the library as on Linux. test_systems.py runs anywhere.


@pytest.fixture(params=["cpu", "webgpu"])
def device(api, request):
    return api.made("device_open_cpu") if request.param == "cpu" else api.made("device_open", NULL, 2**24)


@pytest.mark.parametrize("metric", METRICS)
def test_flat_search_by_each_metric(api, device, metric, random):
    x, q = random.standard_normal((300, 6), np.float32), random.standard_normal((4, 6), np.float32)
    index = api.made(
        "flat_create", device, 6, getattr(api.lib, f"WN_METRIC_{metric.upper()}"), api.lib.WN_FLOAT32
    )
    api("index_add", index, given(x), NULL, numbers := np.empty(300, np.int64))
    assert numbers.tolist() == list(range(300))
    for k in (0, 5, 400):
        assert_exact(api.search(index, given(q), k), q, x, k, metric)


def test_an_ivf_index_with_ids_removal_filters_and_files(api, device, tmp_path):
    x, ids = np.arange(100, dtype=np.float16)[:, None], np.arange(100) * 10
    options = ffi.new("wn_ivf_options *", {"n_list": 4, "nprobe": 2, "seed": 2**64 - 1})
    index = api.made("ivf_create", device, 1, api.lib.WN_METRIC_SQEUCLIDEAN, api.lib.WN_FLOAT16, options)
    api.refuses("STATE", "build", "index_add", index, given(x), NULL, NULL)
    api("ivf_build", index, given(x[:90]), ids)
    api("index_add", index, given(x[90:]), ids[90:], NULL)
    api("index_remove", index, ids[1:], 2)
    api.refuses("NOT_FOUND", "no id 10", "index_remove", index, ids, 2)
    api("index_save", index, path := bytes(tmp_path) + b"/\xff index")
    api("index_free", index)
    index = api.made("index_load", device, path)
    info = api.made("index_get_info", index)
    assert (info.count, info.dim, info.metric, info.dtype, info.is_ivf, info.n_list, info.nprobe) == (
        98,
        1,
        1,
        1,
        1,
        4,
        2,
    )
    assert api.search(index, given(x[:1]), 3, nprobe=4).ids.tolist() == [[0, 30, 40]]
    allow = ffi.new("int64_t[]", [990, 500])
    assert api.search(index, given(x[:1]), 3, allow=allow, allow_count=2).scores.tolist() == [[2500, 9801]]
    assert api.search(index, given(x[:1]), 3, allow=allow).ids.shape == (1, 0)
    assert wn.load_index(path, device="cpu").ids[:3].tolist() == [0, 30, 40]


def test_a_quantized_index_is_trained_filled_and_mapped(api, device, tmp_path, random):
    x, folder = random.standard_normal((300, 6), np.float32), ffi.new("char[]", bytes(tmp_path))
    options = {"lists": {"n_list": 4, "nprobe": 4}, "bits": 4, "rescore": 9, "originals_folder": folder}
    index = api.made("quantized_create", device, 6, 0, 0, ffi.new("wn_quantized_options *", options))
    api("ivf_train", index, given(x))
    api("index_add", index, given(x), NULL, NULL)
    api.refuses("STATE", "has 300 rows", "ivf_set_centroids", index, given(x[:4]))
    api("index_save", index, path := bytes(tmp_path / "index"))
    index = api.made("index_load_mapped", device, path)
    own, info = api.made("quantized_get_info", index), api.made("index_get_info", index)
    assert (own.bits, own.rescore, own.has_originals, info.is_ivf, info.n_list) == (4, 9, 1, 1, 4)
    assert_exact(api.search(index, given(x[:5]), 3), x[:5], x, 3, "euclidean")
    api("quantized_set_rescore", index, 2**32 - 1)  # WN_RESCORE_ADAPTIVE
    api("index_save", index, adaptive := bytes(tmp_path / "adaptive"))
    assert api.made("quantized_get_info", index).rescore == 2**32 - 1
    assert wn.load_index(adaptive, device="cpu").rescore is None
    api("quantized_set_rescore", index, 0)
    right = wn.load_index(path, device="cpu").search(queries := x[:5] + 1, 3, rescore=0).scores
    assert api.search(index, given(queries), 3).scores == pytest.approx(right, 1e-4)

    codes_only = ffi.new("wn_quantized_options *", {"no_originals": 1})
    index = api.made("quantized_create", device, 6, 0, 0, codes_only)
    api("ivf_set_centroids", index, given(x[:2]))
    api.refuses("STATE", "originals", "quantized_set_rescore", index, 2)
    assert api.made("quantized_get_info", api.made("quantized_create", device, 6, 0, 0, NULL)).bits == 2
    codes_only.originals_folder = folder
    api.refuses(
        "INPUT", "at most one", "quantized_create", device, 6, 0, 0, codes_only, ffi.new("wn_index *")
    )


def test_a_binary_index(api, device):
    x, bits = np.array([[0, 0], [255, 16], [7, 0]], np.uint8), {"dim": 12, "dtype": api.lib.WN_BITS}
    index = api.made("binary_create", device, 12)
    api("index_add", index, given(x, **bits), NULL, NULL)
    assert np.array_equal(api.search(index, given(x[2:], **bits), 3), [[[0, 3, 6]], [[2, 0, 1]]])
    info = api.made("index_get_info", index)
    assert (info.dim, info.metric, info.dtype) == (12, api.lib.WN_METRIC_HAMMING, api.lib.WN_BITS)
    api("index_upsert", index, given(x[1:2], **bits), np.int64([0]))
    api("index_get", index, np.int64([0, 2]), 2, into(out := np.empty((2, 2), np.uint8)))
    assert out.tolist() == [[255, 16], [7, 0]]
    api(
        "index_search_radius",
        index,
        given(x[1:2], **bits),
        0,
        NULL,
        2,
        np.empty(2),
        ids := np.empty(2, int),
        np.empty(2),
    )
    assert ids.tolist() == [1, 0]
    api.refuses("INPUT", "WN_BITS of dim 12", "index_add", index, given(x), NULL, NULL)
    api.refuses("INPUT", "binary one", "ivf_train", index, given(x, **bits))
    api.refuses("INPUT", "not a quantized", "quantized_set_rescore", index, 1)
    api.refuses(
        "INPUT", "dtype", "index_add", api.made("flat_create", device, 12, 0, 0), given(x, **bits), NULL, NULL
    )


def test_upsert_and_get(api, device):
    index = api.made("flat_create", device, 2, 0, api.lib.WN_FLOAT16)
    for x, ids in [([[1, 2], [3, 4]], [10, 20]), ([[5, 6], [7, 8]], [20, 30])]:
        api("index_upsert", index, given(rows := np.float32(x)), np.int64(ids))
    api("index_get", index, np.int64([30, 10, 20]), 3, into(out := np.zeros((3, 2), np.float32)))
    assert out.tolist() == [[7, 8], [1, 2], [5, 6]]
    api("index_get", index, NULL, 0, into(out))
    api.refuses("NOT_FOUND", "no id 11", "index_get", index, np.int64([10, 11]), 2, into(out))
    api.refuses("INPUT", "vectors.size is 12", "index_get", index, np.int64([10, 20]), 2, into(out, size=12))
    api.refuses("INPUT", "cannot have", "index_get", index, np.int64([10]), 2**62, into(out))
    api.refuses("INPUT", "cannot have", "index_upsert", index, given(rows, rows=2**62), np.int64([1, 2]))
    api.refuses("INPUT", "1", "index_upsert", index, given(rows), np.int64([1, 1]))
    assert out.tolist() == [[7, 8], [1, 2], [5, 6]] and api.made("index_get_info", index).count == 3


def test_radius_search_reports_the_capacity_that_it_needs(api, device):
    x, queries = np.arange(100, dtype=np.float32)[:, None], np.float32([[0.25], [-9], [50.25]])
    index = api.made("ivf_create", device, 1, 0, 0, ffi.new("wn_ivf_options *", {"n_list": 4}))
    api("ivf_build", index, given(x), NULL)
    options, offsets = ffi.new("wn_search_options *", {"nprobe": 4}), np.full(4, -1)
    scores, ids = np.full(6, -1, np.float32), np.full(6, -1)
    asked = "index_search_radius", index, given(queries), 1.25, options
    api.refuses("CAPACITY", "5 hits, but capacity is 0", *asked, 0, NULL, NULL, offsets)
    api.refuses("CAPACITY", "5 hits", *asked, 4, scores, ids, offsets)
    assert offsets.tolist() == [0, 2, 2, 5] and (ids == -1).all()
    api(*asked, 5, scores, ids, offsets)
    assert (ids.tolist(), scores.tolist()) == ([0, 1, 50, 51, 49, -1], [0.25, 0.75, 0.25, 0.75, 1.25, -1])
    options.allow, options.allow_count = (allow := ffi.new("int64_t[]", [49])), 1
    api(*asked, 5, scores, ids, offsets)
    assert offsets.tolist() == [0, 0, 0, 1] and ids[0] == allow[0]
    api("index_search_radius", index, given(queries[:0]), 1, NULL, 0, NULL, NULL, offsets)
    api.refuses("INPUT", "cannot have", *asked, 2**62, scores, ids, offsets)
    api.refuses("INPUT", "radius must be", *asked[:3], np.nan, NULL, 5, scores, ids, offsets)


@pytest.mark.parametrize("kind", ["ivf", "quantized"])
def test_tune_sets_what_python_would(api, kind, random):
    x, q = random.standard_normal((2000, 8), np.float32), random.standard_normal((50, 8), np.float32)
    index = api.made(f"{kind}_create", api.made("device_open_cpu"), 8, 0, 0, NULL)
    api.refuses("STATE", "build", "ivf_tune", index, 0.9, NULL, 5, NULL)
    api("ivf_build", index, given(x), NULL)
    twin = (wn.IvfIndex if kind == "ivf" else wn.QuantizedIndex)(8, device="cpu")
    twin.build(x)
    for queries in (None, q):
        found = api.made("ivf_tune", index, 0.9, NULL if queries is None else given(q), 5)
        right = twin.tune(0.9, queries=queries, k=5)._asdict()
        assert all(getattr(found, name) == right.get(name, 0) for name in dir(found)) and found.recall >= 0.9
        assert api.made("index_get_info", index).nprobe == found.nprobe > 1
    api.refuses("INPUT", "recall must be", "ivf_tune", index, 95, NULL, 5, NULL)
    api.refuses("INPUT", "k must be", "ivf_tune", index, 0.9, NULL, 0, NULL)


def test_clustering_and_operations(api, device):
    x = np.float32([[0, 1], [0, 3], [30, 40]])
    centroids, labels = np.empty((2, 2), np.float32), np.empty(3, np.int64)
    assert api.made("kmeans", device, given(x), 2, 20, 0, centroids, labels) == pytest.approx(2)
    assert centroids[labels].tolist() == [[0, 2], [0, 2], [30, 40]]
    api("norms", device, given(x), into(out := np.empty(3, np.float32)))
    assert out.tolist() == [1, 3, 50]
    api("pairwise_scores", device, given(x[:1]), given(x), api.lib.WN_METRIC_DOT, into(out))
    assert out.tolist() == [1, 3, 40]
    api("to_float16", device, given(x), into(halves := np.empty((3, 2), np.float16)))
    api("to_float32", device, given(halves), into(back := np.empty_like(x)))
    assert (halves == x).all() and (back == x).all()


def test_a_hosts_buffers_as_input_and_output(api, adopted, host, wgpu_device, wgpu_own):
    device, (*handles, version) = adopted, host
    x = np.float32([[9, 9], [3, 4], [0, 2], [0, 1]])
    buffer = native(theirs := wgpu_own(filled_buffer(wgpu_device, x)))
    rows = given(x[1:], buffer=buffer, offset=8)
    index = api.made("ivf_create", device, 2, 0, 0, NULL)
    api("ivf_build", index, rows, NULL)
    assert api.search(index, rows, 1).ids.tolist() == [[0], [1], [2]]
    api("norms", device, rows, into(out := np.empty(3, np.float32)))
    api("to_float16", device, given(x[3:]), into(out, buffer=buffer, offset=2))
    api("norms", device, rows, into(out, buffer=buffer, offset=20))
    after = raw.read_buffer(wgpu_device, theirs)
    assert after[2:6] == np.float16([0, 1]).tobytes() and after[20:] == out.tobytes()
    assert out.tolist() == [5, 2, 1]

    for message, fields in [
        ("has 32 bytes", {"offset": 12}),
        ("multiple of 4", {"offset": 2}),
        ("both", {"data": buffer}),
    ]:
        api.refuses("INPUT", message, "index_add", index, given(x[1:], buffer=buffer, **fields), NULL, NULL)
    for other in (api.made("device_open_cpu"), api.made("device_open", NULL, 0)):
        api.refuses("INPUT", "wn_device_adopt", "norms", other, rows, into(out))
    bare = native(wgpu_own(filled_buffer(wgpu_device, x, wn.lib.WGPUBufferUsage_Storage)))
    api("index_add", index, given(x[:0], buffer=bare), NULL, NULL)
    for message, fields in [
        ("get_version is null", handles),
        ("WGPUDevice is null", [*handles[:2], NULL, version]),
    ]:
        api.refuses("INPUT", message, "device_adopt", ffi.new("wn_host *", fields), 0, ffi.new("wn_device *"))
    info = api.made("device_get_info", device)
    assert 0 < info.vram_in_use <= info.vram_peak <= info.vram_budget == 2**20
    assert ffi.string(info.name).decode() in [each.name for each in wn.adapters()]


def test_every_null_pointer_and_bad_handle_is_refused(api, tmp_path):
    x, room = np.eye(2, dtype=np.float32), np.zeros(1000, np.int64)
    device, wgsl = api.made("device_open", NULL, 0), b"@compute @workgroup_size(1) fn main() {}"
    makers = {
        "wn_device": ("device_close", "device_open_cpu"),
        "wn_index": ("index_free", "ivf_create", device, 2, 0, 0, NULL),
        "wn_buffer": ("buffer_free", "buffer_create", device, NULL, 8, 0),
        "wn_kernel": ("kernel_free", "kernel_create", device, wgsl, NULL),
        "wn_sequence": ("sequence_free", "sequence_create", device),
        "wn_hits": ("hits_free", "index_select", api.made("flat_create", device, 2, 0, 0), NULL, 0),
    }
    alive, freed = ({kind: api.made(*make) for kind, (_, *make) in makers.items()} for _ in range(2))
    for kind, (free, *_) in makers.items():
        api(free, freed[kind])
    api("ivf_build", index := alive["wn_index"], given(x), NULL)
    for _ in range(2):  # Every number below is 1.
        api("sequence_add", alive["wn_sequence"], alive["wn_kernel"], NULL, 0, grid(), room[-1:])
    valid = alive | {
        "wn_device": device,
        "const wn_input *": given(x),
        "const wn_output *": into(room),
        "const wn_grid *": grid(),
        "const wn_array *": ffi.new("wn_array *", {"buffer": alive["wn_buffer"]}),
        "const char *": bytes(tmp_path / "index"),
        "const wn_ids *": ffi.new("wn_ids *"),
        "where": b"{}",
        "attributes": b"[]",
    }
    optional = {"adapter", "options", "ids_out", "labels", "inertia", "step", "gpu_seconds", "tuning"}
    optional |= {"where", "removed", "has_changed", "index_insert ids", "index_insert attributes"}
    optional |= {
        "index_delete ids",
        "ivf_build ids",
        "index_add ids",
        "ivf_tune queries",
        "buffer_create data",
        "sequence_update grid",
    }
    tried = set()
    for name, parameters in header.functions():
        declared = [
            each.rpartition("*" if "*" in each else " ") for each in parameters.split(", ") if each != "void"
        ]
        kinds = [(kind + star).strip() for kind, star, _ in declared]
        by_kind = [valid.get(kind, room if "*" in kind else 1) for kind in kinds]
        arguments = [valid.get(each[2], value) for each, value in zip(declared, by_kind, strict=True)]
        for i, (kind, (_, _, parameter)) in enumerate(zip(kinds, declared, strict=True)):
            if kind in makers:
                others = [each for other, each in alive.items() if other != kind]
                wrong = [("HANDLE", kind, ffi.cast(kind, each)) for each in (0, 8, freed[kind], *others)]
                if kind == "wn_sequence" and not name.startswith("sequence_"):
                    del wrong[0]  # A primitive's sequence may be null.
            elif kind in ("wn_metric", "wn_dtype"):
                wrong = [("INPUT", f"not a {kind}", each) for each in (-1, 4)]
            else:
                is_needed = "*" in kind and not {parameter, f"{name} {parameter}"} & optional
                wrong = [("INPUT", f"{parameter} is null", NULL)] * is_needed
            for status, message, value in wrong:
                api.refuses(status, message, name, *arguments[:i], value, *arguments[i + 1 :])
                tried.add(name)
    assert len(tried) == len(header.functions()) - 1 and api.made("index_get_info", index).count == 2


def test_other_failures_have_their_statuses(api, tmp_path):
    x, out = np.eye(2, dtype=np.float32), np.zeros(4, np.int64)
    device = api.made("device_open", NULL, 20_000)
    index = api.made("flat_create", device, 2, 0, 0)
    for message, fields in [
        ("vectors.data is null", {"data": NULL}),
        ("cannot have", {"rows": 2**63}),
        ("cannot have", {"rows": 2**64 - 1, "dim": 0}),
        ("cannot have", {"offset": 2**63}),
        ("must have shape (n, 2)", {"dim": 1}),
        ("not a wn_dtype", {"dtype": 7}),
    ]:
        api.refuses("INPUT", message, "index_add", index, given(x, **fields), NULL, NULL)
    api.refuses(
        "INPUT", "row 1", "index_add", index, given(bad := np.float32([[0, 0], [0, np.nan]])), NULL, NULL
    )
    api.refuses("INPUT", "cannot have", "index_search", index, given(bad), 2**62, NULL, out, out, out)
    api.refuses("INPUT", "norms.size is 4", "norms", device, given(x), into(out, size=4))
    api.refuses("INPUT", "dim must be", "flat_create", device, 0, 0, 0, out)
    hamming = header.constants("WN_METRIC_")["HAMMING"]
    api.refuses("INPUT", "not a wn_metric that this call takes", "flat_create", device, 2, hamming, 0, out)
    api.refuses("INPUT", "flat one", "ivf_build", index, given(x), NULL)
    api.refuses("OUT_OF_MEMORY", "vram_budget", "index_add", index, given(np.tile(x, (999, 1))), NULL, NULL)
    api.refuses("NO_ADAPTER", "No adapter matches", "device_open", ("é" * 3000).encode(), 0, out)
    api.refuses("FILE", "No such file", "index_load", device, bytes(tmp_path / "none"), out)
    api("device_close", device)
    api.refuses("STATE", "closed", "index_add", index, given(x), NULL, NULL)
    api("index_free", index)
    assert filled(x, device="cpu").search(x, 1).ids.tolist() == [[0], [1]]  # The host's Python is unharmed.
