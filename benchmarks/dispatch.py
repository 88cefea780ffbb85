"""Many small dispatches in one submission, beside wgpu-py: python benchmarks/dispatch.py

One step is stencil, transform, page, transform, twice over, on a 26 x 60 grid. All the steps go in one
command buffer. After one warm-up, several such submissions are timed together with one wait at the end.
Every contender is first checked against NumPy on random data.
"""

from __future__ import annotations

import argparse
import importlib.util
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from common import print_table
from numpy.typing import NDArray

import wgpu_native_ffi as wn

LEVELS, PAGES = 26, 60
POINTS = LEVELS * PAGES
SLOT = 64  # Floats from one dispatch's uniform to the next: WebGPU's default alignment


class Problem:
    """Random operators that keep the state's size about level, and the dispatches of one step."""

    def __init__(self, options: argparse.Namespace) -> None:
        random = np.random.default_rng(0)
        self.stencil = 0.02 * random.standard_normal((5, LEVELS, PAGES)) + np.eye(5, 1)[..., None]
        self.transform = np.linalg.qr(random.standard_normal((PAGES, PAGES)))[0]
        self.page = np.linalg.qr(random.standard_normal((PAGES, LEVELS, LEVELS)))[0].transpose(1, 2, 0)
        self.grid = random.standard_normal((LEVELS, PAGES))
        self.names = ["transform"] * options.transforms or ["stencil", "transform", "page", "transform"] * 2
        self.gains = 1 + 0.01 * (-1.0) ** np.arange(len(self.names)) * options.uniform

        def padded(*parts: NDArray[Any]) -> NDArray[np.float32]:
            values = np.concatenate([part.ravel() for part in parts]).astype(np.float32)
            return np.pad(values, (0, max(options.buffer_mib * 2**18 - len(values), 0)))

        self.operators = padded(self.stencil, self.transform, self.page)
        self.state = padded(self.grid, np.zeros(POINTS + 1))
        self.uniforms = np.repeat(self.gains, SLOT).reshape(-1, SLOT).astype(np.float32)
        self.has_uniform, self.groups = options.uniform, -(-POINTS // options.workgroup_size)
        self.wgsl = Path(__file__).with_name("grid_kernels.wgsl").read_text()
        if options.uniform:
            self.wgsl = self.wgsl.replace("const gain = 1.0;\n// ", "")
        shared = {"WORKGROUP_SIZE": options.workgroup_size, "EARLY_EXIT": options.early_exit}
        self.constants = [shared | {"SOURCE": i % 2} for i in range(len(self.names))]

    def check(self, state: NDArray[np.float32]) -> None:
        """The state after one step."""
        grid = self.grid
        for name, gain in zip(self.names, self.gains, strict=True):
            if name == "stencil":
                beyond = np.pad(grid, ((1, 1), (0, 0)))
                around = [grid, np.roll(grid, 1, 1), np.roll(grid, -1, 1), beyond[:-2], beyond[2:]]
                grid = gain * (self.stencil * around).sum(axis=0)
            elif name == "transform":
                grid = gain * grid @ self.transform
            else:
                grid = gain * np.einsum("ip,ilp->lp", grid, self.page)
        start = len(self.names) % 2 * POINTS
        np.testing.assert_allclose(state[start : start + POINTS], grid.ravel(), atol=1e-4)


class Ours:
    name = "wgpu-native-ffi"

    def __init__(self, problem: Problem) -> None:
        self.device = device = wn.Device()
        operators, self.state, uniforms = map(
            device.upload, (problem.operators, problem.state, problem.uniforms)
        )
        self.steps = device.sequence()
        for i, (name, constants) in enumerate(zip(problem.names, problem.constants, strict=True)):
            kernel = device.kernel(problem.wgsl, name, constants=constants)
            self.steps.add(kernel, operators, self.state, uniforms.view(i, i + 1), groups=problem.groups)

    def submit(self, steps: int) -> None:
        self.steps.run(repeat=steps)

    def gpu_seconds(self, steps: int) -> float:
        """Of one more submission, as timestamps add to the cost of recording."""
        return self.steps.run(repeat=steps, timed=True).gpu_seconds or np.nan

    def wait(self) -> None:
        self.device.wait()

    def read(self) -> NDArray[np.float32]:
        return self.state.read()


class WgpuPy:
    """With one layout for all kernels. The bind group is set for each dispatch, or only when it changes."""

    def __init__(self, problem: Problem, binds_each: bool) -> None:
        import wgpu

        self.name = "wgpu-py, binding each time" if binds_each else "wgpu-py, binding on change"
        self.device = device = wgpu.gpu.request_adapter_sync(
            power_preference="high-performance"
        ).request_device_sync()
        arrays = (problem.operators, problem.state, problem.uniforms)
        operators, self.state, uniforms = (
            device.create_buffer_with_data(data=array, usage="STORAGE|UNIFORM|COPY_SRC") for array in arrays
        )
        kinds = ["read-only-storage", "storage", "uniform"][: 2 + problem.has_uniform]
        entries = [
            {"binding": i, "visibility": "COMPUTE", "buffer": {"type": kind}} for i, kind in enumerate(kinds)
        ]
        layout = device.create_bind_group_layout(entries=entries)
        pipeline_layout = device.create_pipeline_layout(bind_group_layouts=[layout])
        module, pipelines = device.create_shader_module(code=problem.wgsl), {}
        self.groups, self.dispatches = problem.groups, []
        for i, (name, constants) in enumerate(zip(problem.names, problem.constants, strict=True)):
            if (name, i % 2) not in pipelines:
                stage = {"module": module, "entry_point": name, "constants": constants}
                pipelines[name, i % 2] = device.create_compute_pipeline(layout=pipeline_layout, compute=stage)
            slot = {"buffer": uniforms, "offset": 4 * SLOT * i, "size": 4 * SLOT}
            resources = [{"buffer": operators}, {"buffer": self.state}, slot][: len(kinds)]
            entries = [{"binding": number, "resource": each} for number, each in enumerate(resources)]
            if problem.has_uniform or not i:
                self.last_group = device.create_bind_group(layout=layout, entries=entries)
            binds = binds_each or problem.has_uniform
            self.dispatches.append((pipelines[name, i % 2], self.last_group if binds else None))

    def submit(self, steps: int) -> None:
        encoder = self.device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_bind_group(0, self.last_group)
        for pipeline, group in self.dispatches * steps:
            compute.set_pipeline(pipeline)
            if group:
                compute.set_bind_group(0, group)
            compute.dispatch_workgroups(self.groups)
        compute.end()
        self.device.queue.submit([encoder.finish()])

    def wait(self) -> None:
        self.device.queue.read_buffer(self.state, 0, 4)

    def read(self) -> NDArray[np.float32]:
        return np.frombuffer(self.device.queue.read_buffer(self.state), np.float32)


def measure(contender: Ours | WgpuPy, options: argparse.Namespace) -> list[float]:
    """Microseconds a step: in total, for recording, and on the GPU."""
    contender.submit(options.steps)
    contender.wait()
    start = time.perf_counter()
    for _ in range(options.submissions):
        contender.submit(options.steps)
    recorded = time.perf_counter()
    contender.wait()
    total = time.perf_counter() - start
    on_gpu = (
        options.submissions * contender.gpu_seconds(options.steps) if isinstance(contender, Ours) else np.nan
    )
    return [1e6 * each / (options.steps * options.submissions) for each in (total, recorded - start, on_gpu)]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--workgroup-size", type=int, default=128)
    parser.add_argument(
        "--uniform", action="store_true", help="bind an extra uniform, at an offset for each dispatch"
    )
    parser.add_argument(
        "--early-exit", action="store_true", help="have each kernel first read a flag in the state"
    )
    parser.add_argument("--buffer-mib", type=int, default=0, help="pad both buffers to this size")
    parser.add_argument(
        "--transforms", type=int, default=0, metavar="N", help="make a step N transforms instead"
    )
    parser.add_argument("--steps", type=int, default=512, help="in one command buffer")
    parser.add_argument("--submissions", type=int, default=4)
    parser.add_argument(
        "--repeats", type=int, default=9, help="of the whole measurement; the median is shown"
    )
    options = parser.parse_args(arguments)

    problem = Problem(options)
    ours = Ours(problem)
    contenders: list[Ours | WgpuPy] = [ours]
    if importlib.util.find_spec("wgpu"):
        contenders += [WgpuPy(problem, binds_each=False), WgpuPy(problem, binds_each=True)]
    for contender in contenders:
        contender.submit(1)
        problem.check(contender.read())
    samples = [[measure(contender, options) for contender in contenders] for _ in range(options.repeats)]
    medians = [
        [statistics.median(each) for each in zip(*rows, strict=True)] for rows in zip(*samples, strict=True)
    ]

    print(f"{ours.device.info}: {len(problem.names)} dispatches a step. The kernels agree with NumPy.")
    cells = [["" if np.isnan(each) else f"{each:.1f}" for each in row] for row in medians]
    header = ["us per step", "total", "recording", "GPU"]
    print_table(header, [[contender.name, *row] for contender, row in zip(contenders, cells, strict=True)])
    total, recording, on_gpu = medians[0]
    print(f"Total / the larger of recording and GPU time: {total / max(recording, on_gpu):.2f}")
    for peer, row in zip(contenders[1:], medians[1:], strict=True):
        print(f"Recording, {peer.name} / ours: {row[1] / recording:.2f}")
    ours.device.close()


if __name__ == "__main__":
    main()
