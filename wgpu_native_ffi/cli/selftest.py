"""Run every kernel against NumPy on one adapter, and print a report for a bug tracker."""

from __future__ import annotations

import argparse
import os
import platform
import time
from pathlib import Path

import numpy as np

import wgpu_native_ffi as wn


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--adapter", metavar="NAME", help="part of its name, or its number in `info`")
    parser.add_argument("--dump-shaders", metavar="DIR", type=Path, help="write each WGSL variant that ran")


def run(options: argparse.Namespace) -> int:
    # These load wgpu-native, which the other commands can do without.
    from ..gpu.internal import chosen_adapter
    from ..selftest.runner import SelfTest

    start, folder, name = time.perf_counter(), options.dump_shaders, options.adapter
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    _show("package", f"wgpu-native-ffi {wn.__version__}, wgpu-native {wn.native_version()}")
    _show("system", f"{platform.platform()}, Python {platform.python_version()}, NumPy {np.__version__}")
    settings = [f"{key}={value}" for key, value in os.environ.items() if key.startswith("WGPU_NATIVE_FFI_")]
    _show("settings", " ".join(sorted(settings)) or "none")
    is_position = name is not None and name.isdecimal() and len(name) < 3  # "4090" is part of a name.
    with chosen_adapter(int(name) if is_position else name) as (_, _, info):
        _show("adapter", f"{info}, driver {info.driver}")
    with wn.Device(info) as device:
        _describe(device)
        test, failed, total = SelfTest(device), 0, 0
        for check, seconds, fault in test.run():
            print(f"{'FAILED' if fault else 'ok':6} {seconds:6.2f} s  {check}", flush=True)
            for line in fault.splitlines() if fault else ():
                print(f"{'':19}{line}")
            failed, total = failed + bool(fault), total + 1
    for label, wgsl in test.variants.items() if folder else ():
        (folder / f"{label}.wgsl").write_text(wgsl, encoding="utf-8")
    seconds = time.perf_counter() - start
    print(
        f"\n{total - failed} of {total} checks passed, with {len(test.variants)} shaders, in {seconds:.1f} s."
    )
    return 1 if failed else 0


def _describe(device: wn.Device) -> None:
    from ..gpu.internal import free_bytes, queue_of

    context, limits, free = queue_of(device).context, device.limits, free_bytes(device.info)
    if device.info.backend == "d3d12":
        _show("compiler", context.dxc or "FXC")
    _show(
        "speed", f"{context.speed / 1e9:,.0f} billion multiply-adds a second" if context.speed else "software"
    )
    reported = "not reported" if free is None else f"{free / 2**20:,.0f} MiB"
    _show("memory", f"budget {device.memory.budget / 2**20:,.0f} MiB, free {reported}")
    binding, workgroup = (
        limits["max_storage_buffer_binding_size"],
        limits["max_compute_workgroup_storage_size"],
    )
    _show("limits", f"bindings of {binding:,} bytes, workgroup memory of {workgroup:,}\n")


def _show(name: str, value: str) -> None:
    print(f"{name + ':':9} {value}", flush=True)
