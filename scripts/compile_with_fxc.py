"""On Windows, compile every shader variant that Direct3D 12 uses with FXC, and time each.

Nothing is run, so this works under Wine 8, whose Direct3D 12 drops every dispatch.
"""

from __future__ import annotations

import argparse
import os
import re
import sys
import time

from shader_variants import sources

import wgpu_native_ffi as wn
from wgpu_native_ffi.gpu import device as device_module

MAX_SECONDS = 5.0  # The most processor time that one variant may take


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the variant to start with")
    parser.add_argument("--step", type=int, default=1, metavar="N", help="compile only every Nth variant")
    options = parser.parse_args()
    os.environ["WGPU_NATIVE_FFI_BACKEND"] = "d3d12"
    os.environ.pop("WGPU_NATIVE_FFI_DXC", None)
    device_module.probe = lambda queue: None  # Wine's device would be refused.
    times = {}
    faults = 0
    with wn.Device() as device:
        for label, wgsl in list(sources([True]).items())[options.first :: options.step]:
            start = time.process_time()
            try:
                constants = dict.fromkeys(re.findall(r"^override (\w+)", wgsl, re.MULTILINE), 64)
                device.module(wgsl, trusted=True).kernel(constants=constants)
            except wn.ShaderError as error:
                print(f"{label}: {error}", flush=True)
                faults += 1
            times[label] = time.process_time() - start
    slowest = max(times, key=times.__getitem__)
    print(f"{len(times) - faults} of {len(times)} variants compiled.", end=" ")
    print(f"The slowest took {times[slowest]:.1f} s: {slowest}")
    return 1 if faults or times[slowest] > MAX_SECONDS else 0


if __name__ == "__main__":
    sys.exit(main())
