"""Check every kernel against NumPy on one adapter, and print a report to attach to a bug report."""

from __future__ import annotations

import argparse
import os
import platform
import time
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import wgpu_native_ffi as wn

if TYPE_CHECKING:
    from ..selftest.runner import Outcome

MAX_POSITION_DIGITS = 2  # A longer number after --adapter, such as 4090, is part of an adapter's name.
FAILURE_INDENT = " " * 19  # The details of a failure are indented a little further than the check's name.
MIB = 2**20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--adapter",
        metavar="NAME",
        help="test the adapter with NAME in its name, or with that number in the output of `info` (default: "
        "the high-performance adapter)",
    )
    parser.add_argument(
        "--dump-shaders",
        metavar="DIR",
        type=Path,
        help="also write the WGSL of each shader variant that ran to this folder",
    )


def run(args: argparse.Namespace) -> int:
    # These imports load wgpu-native, which the other commands can do without.
    from ..gpu.internal import choose_adapter
    from ..selftest.runner import SelfTest

    start = time.perf_counter()
    shader_folder = args.dump_shaders
    if shader_folder:
        shader_folder.mkdir(parents=True, exist_ok=True)

    # Each fact is printed as soon as it is known, so that the report is of use even if no device opens.
    _print_environment()
    with choose_adapter(_parse_adapter(args.adapter)) as (_instance, _adapter_handle, adapter):
        _print_field("adapter", f"{adapter}, driver {adapter.driver}")
    outcomes = []
    with wn.Device(adapter) as device:
        _print_device(device)
        test = SelfTest(device)
        for outcome in test.run():
            _print_outcome(outcome)
            outcomes.append(outcome)

    if shader_folder:
        for label, wgsl in test.variants.items():
            (shader_folder / f"{label}.wgsl").write_text(wgsl, encoding="utf-8")

    total = len(outcomes)
    passed = len([outcome for outcome in outcomes if not outcome.failure])
    seconds = time.perf_counter() - start
    print(f"\n{passed} of {total} checks passed, with {len(test.variants)} shaders, in {seconds:.1f} s.")
    return 0 if passed == total else 1


def _parse_adapter(text: str | None) -> int | str | None:
    """Return ``--adapter`` as a position in the list of adapters if it is one, and otherwise unchanged."""
    if text is not None and text.isdecimal() and len(text) <= MAX_POSITION_DIGITS:
        return int(text)
    return text


def _print_environment() -> None:
    """Print the versions, the platform, and the package's environment variables that are set."""
    _print_field("package", f"wgpu-native-ffi {wn.__version__}, wgpu-native {wn.native_version()}")
    python = f"Python {platform.python_version()}, NumPy {np.__version__}"
    _print_field("system", f"{platform.platform()}, {python}")
    settings = [f"{key}={value}" for key, value in os.environ.items() if key.startswith("WGPU_NATIVE_FFI_")]
    _print_field("settings", " ".join(sorted(settings)) or "none")


def _print_device(device: wn.Device) -> None:
    """Print the device's measured speed, its memory and its limits, and on Direct3D 12 its compiler."""
    from ..gpu.internal import free_bytes, queue_of

    context = queue_of(device).context
    limits = device.limits
    free = free_bytes(device.info)
    if device.info.backend == "d3d12":
        _print_field("compiler", context.dxc or "FXC")

    speed = f"{context.speed / 1e9:,.0f} billion multiply-adds a second" if context.speed else "software"
    _print_field("speed", speed)

    free_text = "not reported" if free is None else f"{free / MIB:,.0f} MiB"
    _print_field("memory", f"budget {device.memory.budget / MIB:,.0f} MiB, free {free_text}")

    binding_bytes = limits["max_storage_buffer_binding_size"]
    workgroup_bytes = limits["max_compute_workgroup_storage_size"]
    _print_field("limits", f"bindings of {binding_bytes:,} bytes, workgroup memory of {workgroup_bytes:,}\n")


def _print_outcome(outcome: Outcome) -> None:
    verdict = "FAILED" if outcome.failure else "ok"
    print(f"{verdict:6} {outcome.seconds:6.2f} s  {outcome.name}", flush=True)
    if outcome.failure:
        for line in outcome.failure.splitlines():
            print(FAILURE_INDENT + line)


def _print_field(name: str, value: str) -> None:
    print(f"{name + ':':9} {value}", flush=True)
