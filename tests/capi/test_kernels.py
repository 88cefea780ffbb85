"""Buffers, kernels and sequences through the C API."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from c_api import NULL, arguments, ffi, given, grid, into, native
from helpers import filled_buffer

import wgpu_native_ffi as wn
from wgpu_native_ffi import raw

pytestmark = pytest.mark.linux  # The fixtures build the library as on Linux. test_systems.py runs anywhere.

SCALE = b"""
@id(7) override SHIFT = 0.0;
override WIDTH = 4u;
@group(0) @binding(0) var<storage, read_write> data: array<f32>;
@group(0) @binding(1) var<uniform> factor: f32;
@compute @workgroup_size(WIDTH) fn scale(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&data) { data[id.x] = data[id.x] * factor + SHIFT; }
}
@compute @workgroup_size(2, 3) fn count(@builtin(num_workgroups) n: vec3u) {
    data[0] = f32(n.x); data[1] = f32(n.y); data[2] = f32(n.z);
}
"""
TWO = np.float32(2)


@pytest.fixture
def device(api):
    return api.made("device_open", NULL, 2**20)


def compiled(api, device, wgsl=SCALE, entry_point="scale", trusted=0, **constants):
    names = [ffi.new("char[]", name.encode()) for name in (entry_point, *constants)]
    values = ffi.new("wn_constant[]", [*zip(names[1:], constants.values(), strict=True)])
    options = ffi.new("wn_kernel_options *", [names[0], values, len(constants), trusted])
    return api.made("kernel_create", device, wgsl, options)


def test_buffers_act_like_bytes_at_any_offset(api, device, random):
    models = [random.integers(0, 256, 37, np.uint8), np.zeros(37, np.uint8)]
    buffers = [api.upload(device, models[0]), api.made("buffer_create", device, NULL, 37, 0)]
    for step in range(150):
        size = int(random.integers(38))
        (a, b), (i, j) = random.integers(38 - size, size=2).tolist(), random.integers(2, size=2)
        if step % 3 == 0:
            models[i][a : a + size] = data = random.integers(0, 256, size, np.uint8)
            api("buffer_write", buffers[i], a, data, size)
        elif step % 9 == 1:
            models[i][a : a + size] = 0
            api("buffer_clear", buffers[i], a, size)
        else:
            models[i][a : a + size] = models[j][b : b + size].copy()
            api("buffer_copy", buffers[j], b, buffers[i], a, size)
        api("buffer_read", buffers[i], b, out := np.empty(size, np.uint8), size)
        assert out.tolist() == models[i][b : b + size].tolist()
    assert [api.read(each, np.uint8) for each in buffers] == [each.tolist() for each in models]
    assert api.read(api.made("buffer_create", device, NULL, 0, 0)) == []


def test_buffers_count_in_the_budget_until_they_are_freed(api, device):
    first = api.made("buffer_create", device, NULL, 600_000, 0)
    for size in (600_000, 2**40):
        api.refuses("OUT_OF_MEMORY", "bytes", "buffer_create", device, NULL, size, 0, ffi.new("wn_buffer *"))
    api("buffer_free", first)
    api.made("buffer_create", device, NULL, 600_000, 0)
    assert 600_000 <= api.made("device_get_info", device).vram_in_use < 2**20


def test_a_range_beyond_a_buffer_is_refused_by_every_call(api, device):
    x = np.float32([1, 2, 3, 4])
    small, large = api.upload(device, x), api.made("buffer_create", device, NULL, 64, 0)
    sequence = api.made("sequence_create", device)
    for offset, size in [(0, 20), (16, 4), (20, 0), (2**64 - 4, 8), (4, 2**64 - 4)]:
        for call in [
            ("buffer_write", small, offset, x, size),
            ("buffer_read", small, offset, x, size),
            ("buffer_clear", small, offset, size),
            ("buffer_copy", small, offset, large, 0, size),
            ("buffer_copy", large, 0, small, offset, size),
            ("sequence_copy", sequence, small, offset, large, 0, size),
            ("sequence_clear", sequence, small, offset, size),
            ("sequence_run_and_read", sequence, small, offset, x, size),
        ]:
            api.refuses("INPUT", "bytes, which is too few for", *call)
    api.refuses("VALIDATION", "multiple of 4", "sequence_clear", sequence, small, 2, 4)
    api.refuses("INPUT", "cannot have", "buffer_create", device, x, 2**63, 0, ffi.new("wn_buffer *"))
    api.refuses("INPUT", "usage is 0x1,", "buffer_create", device, x, 4, 1, ffi.new("wn_buffer *"))
    assert api.read(small) == x.tolist() == [1, 2, 3, 4]


def test_the_cpu_has_no_buffers_and_devices_do_not_mix(api, device):
    cpu, other, out = api.made("device_open_cpu"), api.made("device_open", NULL, 0), np.zeros(1, np.int64)
    for call in [
        ("buffer_create", cpu, NULL, 4, 0),
        ("kernel_create", cpu, SCALE, NULL),
        ("sequence_create", cpu),
    ]:
        api.refuses("INPUT", "need a device from wn_device_open", *call, out)
    api("device_wait", cpu)
    mine, theirs = (api.upload(each, np.float32([1])) for each in (device, other))
    kernel, sequence = compiled(api, device), api.made("sequence_create", other)
    api.refuses("INPUT", "another device", "buffer_copy", mine, 0, theirs, 0, 4)
    api.refuses("INPUT", "another device", "kernel_dispatch", kernel, *arguments(theirs, TWO), grid())
    api.refuses(
        "INPUT", "this device", "sequence_add", sequence, kernel, *arguments(theirs, TWO), grid(), NULL
    )
    api("device_close", device)
    api.refuses("STATE", "closed", "kernel_dispatch", kernel, *arguments(mine, TWO), grid())
    api.refuses("STATE", "closed", "buffer_get_info", mine, ffi.new("wn_buffer_info *"))
    api("buffer_free", mine), api("kernel_free", kernel), api("shutdown")
    api.refuses("HANDLE", "freed", "sequence_free", sequence)
    api.refuses("HANDLE", "freed", "buffer_free", theirs)


@pytest.mark.parametrize("trusted", [0, 1])
def test_a_dispatch_with_constants_and_arguments_by_position_or_name(api, device, trusted):
    data = api.upload(device, np.ones(130, np.float32))
    kernel = compiled(api, device, trusted=trusted, WIDTH=2, **{"7": 0.5})
    assert [*api.made("kernel_get_info", kernel).workgroup_size] == [2, 1, 1]
    api("kernel_dispatch", kernel, *arguments(data, TWO), grid(3))
    api("kernel_dispatch", kernel, *arguments(factor=np.float32([3, 0, 0, 0]), data=data), grid(1, kind=1))
    api("kernel_dispatch", kernel, *arguments({"buffer": data, "offset": 512}, factor=TWO), grid(99))
    api("kernel_dispatch", kernel, *arguments({"buffer": data, "offset": 256, "size": 4}, TWO), grid(99))
    api("kernel_dispatch", kernel, *arguments(data, TWO), grid(0))
    second = {"data": ffi.from_buffer(np.float32([9, 2])), "offset": 4, "size": 4}
    api("kernel_dispatch", kernel, *arguments(data, second), grid(1))
    assert api.read(data) == [16.5] * 2 + [2.5] * 2 + [1] * 60 + [2.5] + [1] * 63 + [2.5] * 2


def test_grids_of_threads_and_workgroups_and_from_a_buffer(api, device):
    data, kernel = api.upload(device, np.zeros(3, np.float32)), compiled(api, device, entry_point="count")
    counts = api.upload(device, np.uint32([0, 4, 1, 6]))
    for asked, expected in [
        (grid(5, 7, 2), [3, 3, 2]),
        (grid(5, 7, 2, kind=api.lib.WN_GRID_GROUPS), [5, 7, 2]),
        (grid(0, 0, 0, kind=api.lib.WN_GRID_INDIRECT, buffer=counts, offset=4), [4, 1, 6]),
    ]:
        api("kernel_dispatch", kernel, *arguments(data), asked)
        assert api.read(data) == expected


def test_bindings_named_like_the_grid_and_arrays_of_values(api, device):
    wgsl = b"""
        @group(1) @binding(0) var<storage, read_write> threads: vec3f;
        @group(0) @binding(3) var<storage> groups: array<f32>;
        @group(0) @binding(4) var<uniform> kernel: vec3f;
        @compute @workgroup_size(1) fn only() { threads = kernel * groups[arrayLength(&groups) - 1]; }
    """
    kernel = api.made("kernel_create", device, b"\xef\xbb\xbf" + wgsl.replace(b"\n", b"\r\n"), NULL)
    out = api.upload(device, np.zeros(3, np.float32))
    values = arguments(threads=out, groups=np.float32([1, 1, 5]), kernel=np.float32([1, 2, 3]))
    api("kernel_dispatch", kernel, *values, grid())
    assert api.read(out) == [5, 10, 15]
    api("sequence_add", sequence := api.made("sequence_create", device), kernel, *values, grid(), NULL)
    api("buffer_clear", out, 0, 12), api("sequence_run", sequence, 1, NULL)
    assert api.read(out) == [5, 10, 15]


def test_bad_shaders_and_options_say_why(api, device):
    out, name = ffi.new("wn_kernel *"), ffi.new("char[]", b"WIDTH")
    api.refuses(
        "VALIDATION", ":6:", "kernel_create", device, SCALE.replace(b"(WIDTH)", b"(BREADTH)"), NULL, out
    )
    assert "@compute @workgroup_size(BREADTH) fn scale" in api.error and "^^^^^^^" in api.error
    api.refuses("VALIDATION", "scale, count", "kernel_create", device, SCALE, NULL, out)
    api.refuses("VALIDATION", "no compute entry point", "kernel_create", device, b"", NULL, out)
    api.refuses(
        "INPUT", "line 2 has the byte 0xe9", "kernel_create", device, b"\n// caf\xe9" + SCALE, NULL, out
    )
    for status, message, constants, count in [
        ("INPUT", "options.constants is null", None, 1),
        ("INPUT", "options.constants[0].name is null", [(NULL, 1)], 1),
        ("INPUT", "constant_count must be", [(name, 1)], 2**32 - 1),
        ("INPUT", "given twice", [(name, 1), (name, 2)], 2),
        ("INPUT", "finite", [(name, math.nan)], 1),
        ("INPUT", "cannot be 1.5", [(name, 1.5)], 1),
        ("VALIDATION", "max_compute_workgroup_size_x", [(name, 1e6)], 1),
    ]:
        kept = ffi.new("char[]", b"scale"), ffi.new("wn_constant[]", constants) if constants else NULL
        api.refuses(
            status,
            message,
            "kernel_create",
            device,
            SCALE,
            ffi.new("wn_kernel_options *", [*kept, count]),
            out,
        )
    assert not out[0]


def test_bad_arguments_and_grids_are_refused_and_run_nothing(api, device):
    data, freed = (api.upload(device, np.ones(80, np.float32)) for _ in range(2))
    api("buffer_free", freed)
    kernel, sequence = compiled(api, device), api.made("sequence_create", device)
    good, some = arguments(data, TWO), ffi.new("char[]", 4)
    step = api.made("sequence_add", sequence, kernel, *good, grid(0))
    twice = arguments(data=data, factor=TWO)
    twice[0][1].name = twice[0][0].name
    cases = [
        ("INPUT", "arguments is null", (NULL, 2), grid()),
        ("INPUT", "count must be", (good[0], 2**32 - 1), grid()),
        ("INPUT", "Argument data is given twice", twice, grid()),
        ("INPUT", "both by position and by name", arguments(data, TWO, data=data), grid()),
        ("INPUT", "no binding 'scale'", arguments(data, scale=TWO), grid()),
        ("INPUT", "Argument 1 has size 8, but its WGSL type takes 4", arguments(data, np.float64(2)), grid()),
        ("INPUT", "Argument factor has size 0", arguments(data, factor={"data": some}), grid()),
        ("INPUT", "data and buffer are null", arguments(data, {"size": 4}), grid()),
        ("INPUT", "both data and a buffer", arguments({"buffer": data, "data": some}, TWO), grid()),
        ("INPUT", "a value has 1 to 65,536", arguments({"data": some, "size": 2**40}, TWO), grid()),
        ("INPUT", "at offset", arguments(data, {"data": some, "size": 4, "offset": 2**63}), grid()),
        ("INPUT", "read_write", arguments(TWO, TWO), grid()),
        ("INPUT", "too few for offset 512", arguments({"buffer": data, "offset": 512}, TWO), grid()),
        ("INPUT", "too few for 324 bytes", arguments({"buffer": data, "size": 324}, TWO), grid()),
        ("VALIDATION", "multiple of", arguments({"buffer": data, "offset": 2}, TWO), grid()),
        ("VALIDATION", "empty", arguments({"buffer": data, "offset": 320}, TWO), grid()),
        ("VALIDATION", "one buffer", arguments(data, {"buffer": data, "size": 4}), grid()),
        ("HANDLE", "wn_buffer has been freed", arguments(freed, TWO), grid()),
        ("INPUT", "Each of groups", good, grid(2**32 - 1, kind=1)),
        ("INPUT", "grid.kind is 3, which is not a wn_grid_kind that this call takes", good, grid(kind=3)),
        ("INPUT", "must be WN_GRID_INDIRECT", good, grid(buffer=data)),
        ("INPUT", "grid.buffer is null", good, grid(kind=2)),
        ("INPUT", "too few for 12 bytes", good, grid(kind=2, buffer=data, offset=312)),
        ("INPUT", "grid.offset must be a multiple of 4", good, grid(kind=2, buffer=data, offset=2)),
    ]
    for status, message, values, counts in cases:
        api.refuses(status, message, "kernel_dispatch", kernel, *values, counts)
        api.refuses(status, message, "sequence_add", sequence, kernel, *values, counts, NULL)
        api.refuses(status, message, "sequence_update", sequence, step, *values, counts)
    api.refuses(
        "INPUT", "(factor) of scale: it is missing", "kernel_dispatch", kernel, *arguments(data), grid()
    )
    api.refuses("INPUT", "has not given out", "sequence_update", sequence, step + 1, *good, NULL)
    api("sequence_run", sequence, 1, NULL)
    assert api.read(data) == [1] * 80


def test_a_sequence_is_repeated_updated_timed_and_read(api, device):
    data, kept, other = (api.upload(device, np.float32(each)) for each in ([1, 2], [0, 0], [7, 7]))
    kernel, sequence = compiled(api, device, WIDTH=1), api.made("sequence_create", device)
    assert math.isnan(api.made("sequence_run", sequence, 1))
    step = api.made("sequence_add", sequence, kernel, *arguments(data, TWO), grid(2))
    api("sequence_copy", sequence, data, 4, kept, 0, 4)
    api("sequence_clear", sequence, other, 4, 4)
    api("kernel_free", kernel)
    api("sequence_run", sequence, 3, NULL), api("sequence_run", sequence, 0, NULL)
    assert (api.read(data), api.read(kept), api.read(other)) == ([8, 16], [16, 0], [7, 0])
    api("sequence_update", sequence, step, *arguments({}, np.float32(0.5)), NULL)
    assert 0 < api.made("sequence_run", sequence, 2) < 10
    api("sequence_update", sequence, step, NULL, 0, grid(1))
    api("sequence_run_and_read", sequence, data, 0, out := np.empty(2, np.float32), 8)
    assert out.tolist() == [1, 4]
    api("sequence_update", sequence, step, *arguments(data=other), NULL)
    api("sequence_run", sequence, 1, NULL), api("device_wait", device)
    assert api.read(other) == [3.5, 0]
    api("buffer_free", kept)
    api.refuses("STATE", "buffer is closed", "sequence_run", sequence, 1, NULL)


def test_threads_share_a_kernel(api, device):
    kernel = compiled(api, device, SHIFT=1)

    def count(start):
        data = api.upload(device, np.float32([start]))
        for _ in range(20):
            api("kernel_dispatch", kernel, *arguments(data, np.float32(1)), grid())
        return api.read(data)

    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(count, range(4))] == [[20], [21], [22], [23]]


def test_a_kernels_result_is_searched_where_it_lies(api, device):
    x = np.float32([[9, 9], [3, 4], [0, 2]])
    data, index = api.upload(device, x), api.made("flat_create", device, 2, 0, 0)
    api("kernel_dispatch", compiled(api, device), *arguments(data, TWO), grid(6))
    handle = api.made("buffer_get_info", data).handle
    api("index_add", index, given(x[1:], buffer=handle, offset=8), NULL, NULL)
    assert api.search(index, given(x[:1] * 0), 2).scores.tolist() == [[4, 10]]
    api("index_get", index, np.int64([1]), 1, into(x, buffer=handle))
    api("norms", device, given(x[1:], buffer=handle, offset=8), into(x, buffer=handle, offset=16))
    assert api.read(data) == [0, 4, 6, 8, 10, 4]
    api.refuses("INPUT", "too few for 24", "index_add", index, given(x, buffer=handle, offset=4), NULL, NULL)
    api("buffer_free", data)
    api.refuses("INPUT", "has been freed", "index_add", index, given(x, buffer=handle), NULL, NULL)


def test_a_count_left_zero_means_one_except_for_x(api, device):
    kernel = compiled(api, device)
    data = api.upload(device, np.ones(1, np.float32))
    for counts, value in [((1, 0, 0), 2), ((1, 1, 0), 4), ((0, 0, 0), 4), ((0, 0, 2), 4)]:
        api("kernel_dispatch", kernel, *arguments(data, TWO), grid(*counts))
        assert api.read(data) == [value]


def test_a_host_and_the_library_use_each_others_buffers(api, adopted, device, wgpu_device, wgpu_own):
    theirs = wgpu_own(filled_buffer(wgpu_device, np.float32([1, 2, 3])))
    wrapped, out = api.made("buffer_wrap", adopted, native(theirs), 8), ffi.new("wn_buffer *")
    assert api.made("buffer_get_info", wrapped).handle == native(theirs)
    api("kernel_dispatch", compiled(api, adopted), *arguments(wrapped, TWO), grid(3))
    own = api.made("buffer_create", adopted, NULL, 8, wn.lib.WGPUBufferUsage_Vertex)
    api("buffer_copy", wrapped, 0, own, 0, 8), api("buffer_free", wrapped)
    lent = wn.ffi.cast("WGPUBuffer", api.made("buffer_get_info", own).handle)
    assert wn.lib.wgpuBufferGetUsage(lent) & wn.lib.WGPUBufferUsage_Vertex
    assert raw.read_buffer(wgpu_device, lent) == np.float32([2, 4]).tobytes()
    assert raw.read_buffer(wgpu_device, theirs) == np.float32([2, 4, 3]).tobytes()
    for size, message in [(16, "has 12 bytes"), (2**64 - 1, "size must be")]:
        api.refuses("INPUT", message, "buffer_wrap", adopted, native(theirs), size, out)
    mistaken, x = ffi.cast("struct WGPUBufferImpl *", own), np.zeros((1, 2), np.float32)
    api.refuses("INPUT", "wn_buffer_get_info", "buffer_wrap", adopted, mistaken, 8, out)
    api.refuses("INPUT", "wn_buffer_get_info", "norms", adopted, given(x, buffer=mistaken), into(x))
    api.refuses("INPUT", "wn_device_adopt", "buffer_wrap", device, native(theirs), 8, out)
    bare = native(wgpu_own(filled_buffer(wgpu_device, np.float32([1]), wn.lib.WGPUBufferUsage_Storage)))
    api.refuses("VALIDATION", "CopyDst", "buffer_clear", api.made("buffer_wrap", adopted, bare, 4), 0, 4)
