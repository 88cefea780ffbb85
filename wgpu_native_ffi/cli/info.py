"""Show which wgpu-native is in use, and list the WebGPU adapters with their limits."""

from __future__ import annotations

import argparse
import textwrap

import wgpu_native_ffi as wn

# Without --all, a limit is shown if its name has one of these words, and is not about vertices.
COMPUTE_LIMIT_WORDS = ("buffer", "compute", "bind")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--all",
        action="store_true",
        help="show every limit and feature of each adapter (default: only the limits that affect compute)",
    )


def run(args: argparse.Namespace) -> int:
    print(f"wgpu-native-ffi {wn.__version__}")
    print(f"wgpu-native {wn.native_version()}: {wn.get_library()}")
    print(f"headers: {wn.get_include()}")

    adapters = wn.adapters()
    for position, adapter in enumerate(adapters):
        print(f"\nadapter {position}: {adapter}\n  driver: {adapter.driver}")
        for name, value in adapter.limits.items():
            if args.all or _is_compute_limit(name):
                print(f"  {name}: {value:,}")
        if args.all:
            print(f"  features: {', '.join(sorted(adapter.features))}")

    if not any(adapter.is_hardware for adapter in adapters):
        from ..native.opening import DRIVER_ADVICE

        problem = "There is no GPU, only a software adapter" if adapters else "There is no WebGPU adapter"
        advice = f"{problem}, so searches run on NumPy. {DRIVER_ADVICE}"
        print("\n" + textwrap.fill(advice, width=100, break_on_hyphens=False))
    return 0


def _is_compute_limit(name: str) -> bool:
    return any(word in name for word in COMPUTE_LIMIT_WORDS) and "vertex" not in name
