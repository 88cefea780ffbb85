"""Every function of the C API, from a host that already runs Python."""

import numpy as np
import pytest
from c_api import NULL, ffi, given, into, native
from helpers import filled, filled_buffer
from oracle import METRICS, assert_exact

import wgpu_native_ffi as wn
from wgpu_native_ffi import raw
from wgpu_native_ffi.capi import header

pytestmark = pytest.mark.linux  # The C library builds only there.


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
    api.refuses("INPUT", "WN_BITS of dim 12", "index_add", index, given(x), NULL, NULL)
    api.refuses("INPUT", "binary one", "ivf_train", index, given(x, **bits))
    api.refuses("INPUT", "not a quantized", "quantized_set_rescore", index, 1)
    api.refuses(
        "INPUT", "dtype", "index_add", api.made("flat_create", device, 12, 0, 0), given(x, **bits), NULL, NULL
    )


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
    device, gone = api.made("device_open_cpu"), api.made("device_open_cpu")
    index, freed = (api.made("ivf_create", device, 2, 0, 0, NULL) for _ in range(2))
    api("ivf_build", index, given(x), NULL)
    api("index_free", freed)
    api("device_close", gone)
    valid = {
        "wn_device": device,
        "wn_index": index,
        "const wn_input *": given(x),
        "const wn_output *": into(room),
        "const char *": bytes(tmp_path / "index"),
    }
    optional = {"adapter", "options", "ids_out", "labels", "inertia", "ivf_build ids", "index_add ids"}
    tried = set()
    for name, parameters in header.functions():
        declared = [
            each.rpartition("*" if "*" in each else " ") for each in parameters.split(", ") if each != "void"
        ]
        kinds = [(kind + star).strip() for kind, star, _ in declared]
        arguments = [valid.get(kind, room if "*" in kind else 1) for kind in kinds]
        for i, (kind, (_, _, parameter)) in enumerate(zip(kinds, declared, strict=True)):
            if kind in ("wn_device", "wn_index"):
                others = (gone, index) if kind == "wn_device" else (freed, device)
                wrong = [("HANDLE", kind, ffi.cast(kind, each)) for each in (0, 8, *others)]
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
    api.refuses("INPUT", "flat one", "ivf_build", index, given(x), NULL)
    api.refuses(
        "OUT_OF_MEMORY", "vram_budget", "index_add", index, given(many := np.tile(x, (999, 1))), NULL, NULL
    )
    api.refuses("NO_ADAPTER", "No adapter matches", "device_open", ("é" * 3000).encode(), 0, out)
    api.refuses("FILE", "No such file", "index_load", device, bytes(tmp_path / "none"), out)
    named = wn.FlatIndex(2, device="cpu")
    named.add(many[0], "a")
    named.save(tmp_path / "named")
    api.refuses("INPUT", "strings as ids", "index_load", device, bytes(tmp_path / "named"), out)
    api("device_close", device)
    api.refuses("STATE", "closed", "index_add", index, given(x), NULL, NULL)
    api("index_free", index)
    assert filled(x, device="cpu").search(x, 1).ids.tolist() == [[0], [1]]  # The host's Python is unharmed.
