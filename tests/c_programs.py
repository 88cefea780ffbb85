"""Building and running C programs."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
LIBRARY = "libwgpu_native_ffi.so"
# A program gets only what the system and the driver need. So it has no Python on its PATH.
_KEPT = ("VK_", "__EGL_", "LD_LIBRARY", "SYSTEMROOT", "WGPU_NATIVE_FFI_BACKEND")
DRIVER = {name: value for name, value in os.environ.items() if name.startswith(_KEPT)}
VALUES = (np.arange(1002 * 16) ** 2 % 10007).astype(np.float32).reshape(-1, 16) / np.float32(10007)


def succeed(*command, **options):
    result = subprocess.run(
        [*map(str, command)], input="", capture_output=True, text=True, timeout=280, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run(program, *arguments, **environment):
    result = subprocess.run(
        [program, *arguments],
        env=DRIVER | environment,
        cwd="/",
        input="",
        capture_output=True,
        text=True,
        timeout=120,
    )
    return result.returncode, result.stdout, result.stderr


def assert_hits(output):
    distances = np.linalg.norm(VALUES[1000:, None].astype(np.float64) - VALUES[:1000], axis=2)
    hits = np.array(re.findall(r"query \d: row (\d+) at (\S+)", output), float).reshape(2, 3, 2)
    assert (hits[..., 0] == np.argsort(distances)[:, :3]).all()
    np.testing.assert_allclose(hits[..., 1], np.sort(distances)[:, :3], atol=1e-6)


def cmake(source, build, *options, **environment):
    for step in (["-S", source, "-B", build, *options], ["--build", build]):
        succeed("cmake", *step, env=os.environ | environment)
    return build


def assert_heat(output):
    plate = np.zeros((36, 60))
    plate[:, 0] = 100
    for power in [5] * 200 + [0] * 200:
        around = np.pad(plate, 1, "edge")
        plate += 0.2 * (
            around[1:-1, :-2] + around[1:-1, 2:] + around[:-2, 1:-1] + around[2:, 1:-1] - 4 * plate
        )
        plate[10, 40] += power
    np.testing.assert_allclose(np.loadtxt(output.splitlines()), plate, atol=1e-4)
