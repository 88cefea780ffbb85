import gc
import itertools
import json
import os
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from types import MappingProxyType, SimpleNamespace

import numpy as np

import wgpu_native_ffi as wn
from wgpu_native_ffi import raw
from wgpu_native_ffi._util import locks
from wgpu_native_ffi.gpu.internal import CommandList, queue_of, span_of
from wgpu_native_ffi.search.cpu import NumpyEngine
from wgpu_native_ffi.search.tuning import EngineTuning
from wgpu_native_ffi.search.webgpu import WebGpuEngine
from wgpu_native_ffi.testing import live_handles

# The Vulkan loader finds no driver, which leaves no adapter only on Linux.
NO_DRIVER = {"VK_ICD_FILENAMES": "/nonexistent.json", "VK_DRIVER_FILES": "/nonexistent.json"}

SCALE = """
@group(0) @binding(0) var<storage> source: array<f32>;
@group(0) @binding(1) var<storage, read_write> out: array<f32>;
@group(0) @binding(2) var<uniform> factor: f32;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&out) { out[id.x] += source[id.x] * factor; }
}
"""


def run(*arguments, env=None, timeout=120, **options):
    """Run Python in a new process. A value of None in ``env`` removes the variable."""
    paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    merged = os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | (env or {})
    merged = {name: value for name, value in merged.items() if value is not None}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=merged, capture_output=True, text=True, timeout=timeout, **options)


def run_script(script, **options):
    """The output of a script that must exit normally and write nothing to stderr."""
    prelude = "import numpy as np, pytest, wgpu_native_ffi as wn\n"
    if "Internals(" in script:
        prelude += "from helpers import Internals\n"
    result = run("-c", prelude + textwrap.dedent(script), **options)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout + result.stderr
    return result.stdout.strip()


def run_until_line(change, line, modules):
    """Call ``change``, and raise KeyboardInterrupt at the given line. Return whether that line came.

    Only lines in modules whose names start with one of ``modules`` are counted.
    """
    lines = itertools.count()

    def trace(frame, event, argument):
        if not frame.f_globals["__name__"].startswith(modules):
            return None
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    with suppress(KeyboardInterrupt):
        sys.settrace(trace)
        try:
            change()
        finally:
            sys.settrace(None)
    return next(lines) > line


def native_counts(device):
    """How many handles of each kind the process holds, once ``device`` has released what was dropped."""
    gc.collect()
    device.sequence().run()
    device.wait()
    return live_handles(device.handles.instance)


def filled_buffer(device, array, usage=None):
    """A new WGPUBuffer on a WGPUDevice, as a host would make it."""
    lib = wn.lib
    usage = usage or lib.WGPUBufferUsage_Storage | lib.WGPUBufferUsage_CopySrc | lib.WGPUBufferUsage_CopyDst
    descriptor = raw.new("WGPUBufferDescriptor", size=array.nbytes, usage=usage, mappedAtCreation=True)
    buffer = lib.wgpuDeviceCreateBuffer(device, descriptor)
    wn.ffi.memmove(lib.wgpuBufferGetMappedRange(buffer, 0, array.nbytes), array, array.nbytes)
    lib.wgpuBufferUnmap(buffer)
    return buffer


def invalid_commands(device):
    """A call that submits a copy of three bytes, which the library refuses only once it is finished."""
    commands, ends = CommandList(queue_of(device)), (device.zeros(1), device.zeros(1))
    commands.add_copy(*(span_of(end).part(0, 3) for end in ends))
    return lambda _=ends: commands.submit()


# As on a large index, and a GPU that is fast at int8
AUTOMATIC_INT8 = {"min_quantized_values": 2500 * 32, "int8_is_fast": True, "min_quantized_scan_work": 0}


def tuned(device, **changes):
    """A value for ``device=``, from a Device, "cpu" or another such value. It screens even small batches.

    On a Device, its ``passes`` list each pass of a search over the rows: the strategy, and how many queries.
    Set ``observer.on_pass`` to be called with those instead.
    """
    device = getattr(device, "device", device)
    observer = SimpleNamespace(passes=[])
    observer.on_pass = lambda *each, passes=observer.passes: passes.append(each)
    # Equal rows are not thinned, because tests overflow screens with them.
    defaults = {"min_screened_work": 0, "min_near_batch": 0, "min_thinned_rows": 2**32}
    changes = defaults | changes | {"trace": lambda *each: observer.on_pass(*each)}
    tuning = EngineTuning(**changes)
    if device == "cpu":
        return NumpyEngine(tuning)
    engine = WebGpuEngine(device, tuning)
    engine.observer = observer
    engine.passes = observer.passes
    return engine


def fitting_rows(index):
    """How many more rows an index on a GPU has memory for, as its refusal of far too many says."""
    too_many = np.broadcast_to(np.zeros(index.dim, np.float32), (index.device.memory.budget, index.dim))
    try:
        index.add(too_many)
    except wn.OutOfMemoryError as error:
        list_bytes = {0: 0, 1: 4, 2: 20}[getattr(index, "lists_per_row", 0)]
        row_bytes = 4 * index.dim + 4 + list_bytes
        return len(too_many) - (error.needed - error.available) // row_bytes
    raise AssertionError("They were added.")


def rewrite(path, header=(), **arrays):
    with np.load(path) as old:
        fields = json.loads(old["header"].tobytes()) | dict(header)
        arrays = dict(old) | {"header": np.frombuffer(json.dumps(fields).encode(), np.uint8)} | arrays
    with path.open("wb") as file:
        np.savez(file, **{name: array for name, array in arrays.items() if array is not None})


def filled(rows, metric="euclidean", device=None):
    index = wn.FlatIndex(len(rows[0]), metric=metric, device=device)
    index.add(rows)
    return index


SPIN = """
@group(0) @binding(0) var<storage, read_write> out: array<u32>;
@group(0) @binding(1) var<uniform> turns: u32;
@compute @workgroup_size(64)
fn main(@builtin(local_invocation_index) i: u32) {
    var x = i;
    for (var turn = 0u; turn < turns; turn++) { x = x * 1664525u + (x >> 7u) + 1u; }
    out[i] = x | 1u;
}
"""


def slow_work(device, seconds):
    """A call that submits about so many seconds of work, and the buffer that it writes."""
    kernel, out = device.kernel(SPIN), device.zeros(64, np.uint32)

    def submit(size):  # lavapipe caps loops, and a GPU runs workgroups side by side.
        turns, groups = (size, 1) if device.info.is_hardware else (50_000, size // 50_000)
        kernel(out, np.uint32(turns), groups=groups)

    size = 10**6
    for _ in range(2):
        start = time.perf_counter()
        submit(size)
        device.wait()
    size = int(size * seconds / (time.perf_counter() - start))
    return lambda: submit(size), out


class Internals:
    """The one place where tests reach into an object, to prove that a path ran or to inject a fault."""

    PATHS = MappingProxyType(
        {
            # Of an index
            "table": "_table",
            "ids": "_table.ids",
            "store": "_table.store",
            "searcher": "_table.searcher",
            "screen_chooser": "_table.searcher.screen_chooser",
            "cached_masks": "_table.filters._cached",
            "waiting_calls": "_batcher._waiting",
            "training": "_training",
            # Of a device or a kernel
            "queue": "_queue",
            "context": "_queue.context",
            "receipts": "_queue.receipts",
            "idle_blocks": "_queue.pool._idle",
            # Of a sequence
            "commands": "_commands",
            # Of a sharded index
            "shards": "_shards",
            "ask": "_ask",
        }
    )

    def __init__(self, owner):
        self._owner = owner

    def __getattr__(self, name):
        return attrgetter(self.PATHS[name])(self._owner)


def is_waiting_for_readers(thread):
    """Tell whether a thread holds an index's lock, and waits there for the index's readers to finish."""
    return isinstance(getattr(locks._waits.get(thread.ident), "__self__", None), dict)
