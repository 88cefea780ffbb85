"""Fixed costs beside wgpu-py: python benchmarks/overhead.py

A round trip writes 256 floats, runs one dispatch on them and reads the result back: either in the
plainest way, or with the dispatch and the copy for reading in one submission. A step gives a uniform a new
value and submits one dispatch; its time is the host's, over a run of 100. An import is timed inside a new
interpreter. "Bare" makes only the native calls, with no check and no receipt: no binding can beat it.
"""

from __future__ import annotations

import importlib.util
import os
import statistics
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
from common import print_table, race

import wgpu_native_ffi as wn
from wgpu_native_ffi import ffi, lib
from wgpu_native_ffi.native import callbacks

DOUBLE = """
@group(0) @binding(0) var<storage, read_write> data: array<f32>;
@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) { data[id.x] *= 2.0; }
"""
ADD = """
@group(0) @binding(0) var<storage, read_write> data: array<f32>;
@group(0) @binding(1) var<uniform> t: f32;
@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) { data[id.x] += t; }
"""
STEPS = 100
VALUES = np.arange(256, dtype=np.float32)


def our_round_trips() -> dict[str, Callable[[], Any]]:
    device = wn.Device()
    print(device.info)
    kernel, data, steps = device.kernel(DOUBLE), device.zeros(VALUES.shape), device.sequence()
    steps.add(kernel, data, groups=1)

    def usual() -> Any:
        data.write(VALUES)
        kernel(data, groups=1)
        return data.read()

    def together() -> Any:
        data.write(VALUES)
        return steps.run_and_read(data)

    return {"round trip, two submissions": usual, "round trip, one submission": together}


def bare_round_trips() -> dict[str, Callable[[], Any]]:
    """It borrows a sequence's pipeline and bind group, which reaches into the package."""
    owner, size, null = wn.Device(), VALUES.nbytes, ffi.NULL
    steps: Any = owner.sequence()
    steps.add(owner.kernel(DOUBLE), buffer := owner.zeros(VALUES.shape), groups=1)
    [[[(pipeline, [group], _, _)]]] = [part.steps for part in steps._commands.prepare_program()]
    (_, _, device, queue), data, source = owner.handles, buffer.handle, ffi.from_buffer(VALUES)
    usage = lib.WGPUBufferUsage_MapRead | lib.WGPUBufferUsage_CopyDst
    staging = lib.wgpuDeviceCreateBuffer(device, [{"usage": usage, "size": size}])
    mailbox, commands = callbacks.Mailbox(), ffi.new("WGPUCommandBuffer[1]")
    on_map = ffi.new("WGPUBufferMapCallbackInfo *", mailbox.callback_info(callbacks.on_map))

    def submit(encoder: Any) -> None:
        commands[0] = lib.wgpuCommandEncoderFinish(encoder, null)
        lib.wgpuQueueSubmit(queue, 1, commands)
        lib.wgpuCommandBufferRelease(commands[0])
        lib.wgpuCommandEncoderRelease(encoder)

    def round_trip(submits_twice: bool, _kept: object = steps) -> Any:
        lib.wgpuQueueWriteBuffer(queue, data, 0, source, size)
        encoder = lib.wgpuDeviceCreateCommandEncoder(device, null)
        compute = lib.wgpuCommandEncoderBeginComputePass(encoder, null)
        lib.wgpuComputePassEncoderSetPipeline(compute, pipeline)
        lib.wgpuComputePassEncoderSetBindGroup(compute, 0, group, 0, null)
        lib.wgpuComputePassEncoderDispatchWorkgroups(compute, 1, 1, 1)
        lib.wgpuComputePassEncoderEnd(compute)
        lib.wgpuComputePassEncoderRelease(compute)
        if submits_twice:
            submit(encoder)
            encoder = lib.wgpuDeviceCreateCommandEncoder(device, null)
        lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, data, 0, staging, 0, size)
        submit(encoder)
        mailbox.events.clear()
        lib.wgpuBufferMapAsync(staging, lib.WGPUMapMode_Read, 0, size, on_map[0])
        while not mailbox.events:
            lib.wgpuDevicePoll(device, 0, null)
        ffi.memmove(out := np.empty_like(VALUES), lib.wgpuBufferGetConstMappedRange(staging, 0, size), size)
        lib.wgpuBufferUnmap(staging)
        return out

    return {
        "round trip, two submissions": lambda: round_trip(True),
        "round trip, one submission": lambda: round_trip(False),
    }


def their_round_trips() -> dict[str, Callable[[], Any]]:
    """The usual way, and one that keeps its staging buffer and submits once."""
    import wgpu

    device = wgpu.gpu.request_adapter_sync(power_preference="high-performance").request_device_sync()
    data = device.create_buffer(size=VALUES.nbytes, usage="STORAGE|COPY_SRC|COPY_DST")
    staging = device.create_buffer(size=VALUES.nbytes, usage="MAP_READ|COPY_DST")
    stage = {"module": device.create_shader_module(code=DOUBLE), "entry_point": "main"}
    pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
    entries = [{"binding": 0, "resource": {"buffer": data}}]
    group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

    def write_and_record() -> Any:
        device.queue.write_buffer(data, 0, VALUES)
        return one_dispatch(device, pipeline, group)

    def usual() -> Any:
        device.queue.submit([write_and_record().finish()])
        return np.frombuffer(device.queue.read_buffer(data), np.float32)

    def kept_staging() -> Any:
        encoder = write_and_record()
        encoder.copy_buffer_to_buffer(data, 0, staging, 0, VALUES.nbytes)
        device.queue.submit([encoder.finish()])
        staging.map_sync("READ")
        result = np.frombuffer(staging.read_mapped(), np.float32)
        staging.unmap()
        return result

    return {"round trip, two submissions": usual, "round trip, one submission": kept_staging}


Stepper = tuple[Callable[[], None], Callable[[], Any]]  # Runs the steps, and reads their result


def our_steps() -> dict[str, Stepper]:
    device = wn.Device()
    kernel, steps = device.kernel(ADD), device.sequence()
    called, updated = device.zeros(256), device.zeros(256)
    step = steps.add(kernel, updated, t=0.0, threads=256)

    def call() -> None:
        for i in range(STEPS):
            kernel(called, t=0.5 * i, threads=256)

    def update() -> None:
        for i in range(STEPS):
            step.update(t=0.5 * i)
            steps.run()

    return {"step, a call": (call, called.read), "step, update and run": (update, updated.read)}


def their_steps() -> Stepper:
    """With the uniform's buffer and the bind group made once."""
    import wgpu

    device = wgpu.gpu.request_adapter_sync(power_preference="high-performance").request_device_sync()
    data = device.create_buffer(size=1024, usage="STORAGE|COPY_SRC")
    uniform = device.create_buffer(size=16, usage="UNIFORM|COPY_DST")
    stage = {"module": device.create_shader_module(code=ADD), "entry_point": "main"}
    pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
    entries = [{"binding": i, "resource": {"buffer": each}} for i, each in enumerate((data, uniform))]
    group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

    def run() -> None:
        for i in range(STEPS):
            device.queue.write_buffer(uniform, 0, struct.pack("f", 0.5 * i))
            device.queue.submit([one_dispatch(device, pipeline, group).finish()])

    return run, lambda: np.frombuffer(device.queue.read_buffer(data), np.float32)


def one_dispatch(device: Any, pipeline: Any, group: Any) -> Any:
    encoder = device.create_command_encoder()
    compute = encoder.begin_compute_pass()
    compute.set_pipeline(pipeline)
    compute.set_bind_group(0, group)
    compute.dispatch_workgroups(1)
    compute.end()
    return encoder


def step_seconds(has_peer: bool) -> dict[str, dict[str, float]]:
    sides = our_steps() | ({"wgpu-py": their_steps()} if has_peer else {})
    for run, read in sides.values():
        run()
        np.testing.assert_array_equal(read(), 0.5 * sum(range(STEPS)))
    times = race(
        {name: run for name, (run, _) in sides.items()},
        1,
        between=lambda: [read() for _, read in sides.values()],
    )
    peer = {"wgpu-py": times.pop("wgpu-py") / STEPS} if has_peer else {}
    return {name: {"ours": taken / STEPS} | peer for name, taken in times.items()}


def import_seconds(statement: str) -> float:
    script = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    with tempfile.TemporaryDirectory() as cache:  # Both sides load compiled bytecode, as once installed.
        environment = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        runs = [subprocess.check_output([sys.executable, "-c", script], env=environment) for _ in range(8)]
    return statistics.median(map(float, runs[1:]))


def main() -> None:
    sides = {"ours": our_round_trips(), "bare": bare_round_trips()}
    imports = {"ours": "from wgpu_native_ffi import ffi, lib"}
    if importlib.util.find_spec("wgpu"):
        sides["wgpu-py"], imports["wgpu-py"] = their_round_trips(), "import wgpu.backends.wgpu_native"
    times = {}
    for name in sides["ours"]:
        contenders = {side: each[name] for side, each in sides.items()}
        for round_trip in contenders.values():
            np.testing.assert_array_equal(round_trip(), 2 * VALUES)
        times[name] = race(contenders, seconds=1)
    times |= step_seconds("wgpu-py" in sides)
    times["import"] = {side: import_seconds(statement) for side, statement in imports.items()}
    print_table(
        ["us", *sides, "ratio"],
        [
            [
                name,
                *(f"{1e6 * each[side]:,.1f}" if side in each else "" for side in sides),
                f"{each.get('wgpu-py', np.nan) / each['ours']:.2f}",
            ]
            for name, each in times.items()
        ],
    )


if __name__ == "__main__":
    main()
