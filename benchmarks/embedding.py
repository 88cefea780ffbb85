"""What a call from C costs beyond one from Python: python benchmarks/embedding.py

Both run the same kernel, and search the same index a query at a time, in the same process; then C searches
from several threads. --bundle adds a bundle's size and start-up. It needs what `build-c` needs.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import cffi
import numpy as np
from common import gaussian, print_table, race

from wgpu_native_ffi.capi import build, header
from wgpu_native_ffi.capi.calls import buffers, indexes, kernels

K, REPEATS, VALUES = 10, 10, 64
WGSL = b"""
struct Params { add: u32, subtract: u32 }
@group(0) @binding(0) var<storage, read_write> data: array<u32>;
@group(0) @binding(1) var<uniform> params: Params;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
    data[id.x] += params.add - params.subtract;
}
"""
SEARCHES = "wn_status searches(wn_index index, const wn_input *query, float *scores, int64_t *ids)"
DISPATCH = "wn_status dispatch(wn_kernel kernel, wn_buffer data, uint32_t step, double *seconds)"
LOOPS = f"""
#include <time.h>
#include "wgpu_native_ffi.h"
{SEARCHES} {{
    wn_status status = WN_OK;
    uint64_t found;
    for (int i = 0; i < {REPEATS}; i++) status |= wn_index_search(index, query, {K}, 0, scores, ids, &found);
    return status;
}}
{DISPATCH} {{
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    uint32_t params[] = {{step + 1, step}};
    wn_argument arguments[] = {{{{.buffer = data}}, {{.name = "params", .data = params, .size = 8}}}};
    wn_status status = wn_kernel_dispatch(kernel, arguments, 2, &(wn_grid){{.counts = {{{VALUES}, 1, 1}}}});
    clock_gettime(CLOCK_MONOTONIC, &end);
    *seconds = (end.tv_sec - start.tv_sec) + (end.tv_nsec - start.tv_nsec) * 1e-9;
    return status;
}}
"""
FIRST_RESULT = """
#include "wgpu_native_ffi.h"
int main(int count, char **arguments) {
    float rows[] = {0, 3}, query = 2, score;
    int64_t id;
    uint64_t found;
    wn_device device;
    wn_index index;
    wn_input queries = {.rows = 1, .dim = 1, .data = &query};
    return (count > 1 ? wn_device_open(0, 0, &device) : wn_device_open_cpu(&device)) ||
           wn_flat_create(device, 1, WN_METRIC_EUCLIDEAN, WN_FLOAT32, &index) ||
           wn_index_add(index, &(wn_input){.rows = 2, .dim = 1, .data = rows}, 0, 0) ||
           wn_index_search(index, &queries, 1, 0, &score, &id, &found) ||
           id != 1;
}
"""

ffi = cffi.FFI()
ffi.cdef(f"{header.declarations()}{SEARCHES};{DISPATCH};")


def compiled(folder: str, source: str, name: str, *flags: str) -> str:
    command = ["cc", "-O2", *flags, "-xc", "-", "-I.", "-L.", "-lwgpu_native_ffi", f"-Wl,-rpath,{folder}"]
    subprocess.run([*command, "-o", name], input=source, text=True, cwd=folder, check=True)
    return f"{folder}/{name}"


def made(function: Any, *arguments: Any) -> Any:
    out = ffi.new(ffi.typeof(function).args[-1])
    assert not function(*arguments, out)
    return out[0]


def print_difference(from_c: float, from_python: float) -> None:
    times = from_c, from_python, from_c - from_python
    print_table(["C", "Python", "Difference"], [[f"{seconds * 1e6:.1f}" for seconds in times]])


def dispatches(lib: Any, device: Any, seconds: float) -> None:
    """Each has new values, and starts on an idle GPU: a software adapter would wait for the one before."""
    handles = (
        made(lib.wn_kernel_create, device, WGSL, ffi.NULL),
        made(lib.wn_buffer_create, device, ffi.NULL, 4 * VALUES, 0),
    )
    kernel, data = kernels.kernels[handles[0]].kernel, buffers.buffers[handles[1]].whole.reinterpret("u4")
    from_c, from_python, end = [], [], time.perf_counter() + 2 * seconds
    while not from_c or time.perf_counter() < end:
        step = 2 * len(from_c)
        from_c.append(made(lib.dispatch, *handles, step))
        data.device.wait()
        start = time.perf_counter()
        kernel(data, params={"add": step + 2, "subtract": step + 1}, threads=VALUES)
        from_python.append(time.perf_counter() - start)
        data.device.wait()
    assert (data.read() == 2 * len(from_c)).all()
    print(f"A dispatch with a buffer and a struct, in µs: {data.device.info}. The result was right.")
    print_difference(statistics.median(from_c), statistics.median(from_python))


def searches(lib: Any, device: Any, rows: int, seconds: float) -> None:
    handle = made(lib.wn_flat_create, device, 128, 0, 0)
    index, query = indexes.indexes[handle], gaussian(1, 128, 1)
    index.add(gaussian(rows, 128, 0))
    asked = ffi.new("wn_input *", {"rows": 1, "dim": 128, "data": ffi.from_buffer(query)})
    scores, ids = ffi.new("float[]", K), ffi.new("int64_t[]", K)
    assert not lib.searches(handle, asked, scores, ids)
    np.testing.assert_array_equal([list(scores), list(ids)], np.concatenate(index.search(query, K)))

    def from_python() -> None:
        for _ in range(REPEATS):
            index.search(query, K)

    times = race({"C": lambda: lib.searches(handle, asked, scores, ids), "Python": from_python}, seconds)
    print(f"{rows:,} x 128, k = {K}, in µs: {index.device.info}. All answers were right.")
    print_difference(times["C"] / REPEATS, times["Python"] / REPEATS)

    def from_c(end: float) -> int:
        own, calls = (ffi.new("float[]", K), ffi.new("int64_t[]", K)), 0
        while not calls or time.perf_counter() < end:
            assert not lib.searches(handle, asked, *own)
            calls += REPEATS
        assert [*map(list, own)] == [list(scores), list(ids)]
        return calls

    def rate(threads: int) -> str:
        with ThreadPoolExecutor(threads) as pool:
            start = time.perf_counter()
            calls = sum(pool.map(from_c, [start + seconds] * threads))
            return f"{calls / (time.perf_counter() - start):,.0f}"

    print_table(["Threads", "Queries a second"], [[str(threads), rate(threads)] for threads in (1, 4, 16)])


def bundle(seconds: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        build.build_bundle(Path(folder))
        size = sum(each.lstat().st_size for each in Path(folder).rglob("*") if not each.is_dir())
        program = compiled(folder, FIRST_RESULT, "first_result")
        commands = {"NumPy": [program], "WebGPU": [program, "gpu"]}
        times = race(
            {name: partial(subprocess.run, words, check=True) for name, words in commands.items()}, seconds
        )
    print(f"A bundle has {size / 1e6:.0f} MB.")
    print_table(
        ["A program that makes one small search", "s"],
        [[name, f"{taken:.2f}"] for name, taken in times.items()],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=2, help="to spend on each contender")
    parser.add_argument("--bundle", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        build.build(Path(folder))
        lib = ffi.dlopen(compiled(folder, LOOPS, "loops.so", "-shared", "-fPIC"))
    device = made(lib.wn_device_open, ffi.NULL, 0)
    dispatches(lib, device, options.seconds)
    searches(lib, device, options.rows, options.seconds)
    if options.bundle:
        bundle(options.seconds)


if __name__ == "__main__":
    main()
