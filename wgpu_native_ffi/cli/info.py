"""Show the native library, the adapters and their limits."""

from __future__ import annotations

import argparse
import textwrap

import wgpu_native_ffi as wn

COMPUTE_LIMITS = ("buffer", "compute", "bind")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="show every limit, and the features")


def run(options: argparse.Namespace) -> int:
    print(f"wgpu-native-ffi {wn.__version__}")
    print(f"wgpu-native {wn.native_version()}: {wn.get_library()}")
    print(f"headers: {wn.get_include()}")
    adapters = wn.adapters()
    for position, adapter in enumerate(adapters):
        print(f"\nadapter {position}: {adapter}\n  driver: {adapter.driver}")
        for name, value in adapter.limits.items():
            if options.all or (any(word in name for word in COMPUTE_LIMITS) and "vertex" not in name):
                print(f"  {name}: {value:,}")
        if options.all:
            print(f"  features: {', '.join(sorted(adapter.features))}")
    if not any(adapter.is_hardware for adapter in adapters):
        from ..native.opening import DRIVER_ADVICE

        lack = "There is no GPU, only a software adapter" if adapters else "There is no WebGPU adapter"
        print(
            "\n"
            + textwrap.fill(f"{lack}, so searches run on NumPy. {DRIVER_ADVICE}", 100, break_on_hyphens=False)
        )
    return 0
