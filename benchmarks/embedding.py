"""What a search from C costs beyond one from Python: python benchmarks/embedding.py

Both search the same index in the same process, a query at a time; then C does from several threads. It needs
what `build-c` needs.
"""

from __future__ import annotations

import argparse
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cffi
import numpy as np
from common import gaussian, print_table, race

from wgpu_native_ffi.capi import build, calls, header

K, REPEATS = 10, 10
SEARCHES = "wn_status searches(wn_index index, const wn_input *query, float *scores, int64_t *ids)"
LOOP = f"""
#include "wgpu_native_ffi.h"
{SEARCHES} {{
    wn_status status = WN_OK;
    uint64_t found;
    for (int i = 0; i < {REPEATS}; i++) status |= wn_index_search(index, query, {K}, 0, scores, ids, &found);
    return status;
}}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=2, help="to spend on each contender")
    options = parser.parse_args()
    ffi = cffi.FFI()
    ffi.cdef(f"{header.declarations()}{SEARCHES};")
    with tempfile.TemporaryDirectory() as folder:
        library = build.build(Path(folder))[0]
        Path(folder, "loop.c").write_text(LOOP)
        command = [
            "cc",
            "-O2",
            "-shared",
            "-fPIC",
            "loop.c",
            library,
            f"-Wl,-rpath,{folder}",
            "-o",
            "loop.so",
        ]
        subprocess.run(command, cwd=folder, check=True)
        lib = ffi.dlopen(f"{folder}/loop.so")

    device, handle = ffi.new("wn_device *"), ffi.new("wn_index *")
    assert not lib.wn_device_open(ffi.NULL, 0, device) and not lib.wn_flat_create(
        device[0], 128, 0, 0, handle
    )
    index, query = calls._indexes[handle[0]], gaussian(1, 128, 1)
    index.add(gaussian(options.rows, 128, 0))
    asked = ffi.new("wn_input *", {"rows": 1, "dim": 128, "data": ffi.from_buffer(query)})
    scores, ids = ffi.new("float[]", K), ffi.new("int64_t[]", K)
    assert not lib.searches(handle[0], asked, scores, ids)
    np.testing.assert_array_equal([list(scores), list(ids)], np.concatenate(index.search(query, K)))

    def from_python() -> None:
        for _ in range(REPEATS):
            index.search(query, K)

    times = race(
        {"C": lambda: lib.searches(handle[0], asked, scores, ids), "Python": from_python}, options.seconds
    )
    times["Difference"] = times["C"] - times["Python"]
    print(f"{options.rows:,} x 128, k = {K}, in µs: {index.device.info}. All answers were right.")
    print_table([*times], [[f"{seconds / REPEATS * 1e6:.1f}" for seconds in times.values()]])

    def from_c(end: float) -> int:
        own, calls = (ffi.new("float[]", K), ffi.new("int64_t[]", K)), 0
        while not calls or time.perf_counter() < end:
            assert not lib.searches(handle[0], asked, *own)
            calls += REPEATS
        assert [*map(list, own)] == [list(scores), list(ids)]
        return calls

    def rate(threads: int) -> str:
        with ThreadPoolExecutor(threads) as pool:
            start = time.perf_counter()
            calls = sum(pool.map(from_c, [start + options.seconds] * threads))
            return f"{calls / (time.perf_counter() - start):,.0f}"

    print_table(["Threads", "Queries a second"], [[str(threads), rate(threads)] for threads in (1, 4, 16)])


if __name__ == "__main__":
    main()
