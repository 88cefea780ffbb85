"""Every variant of the shipped shaders that the package can ask for: python scripts/shader_variants.py DIR

The test suite fails if it meets a variant that is not listed here.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path

from wgpu_native_ffi._util.shipped import RUNTIME_KERNELS
from wgpu_native_ffi.engines.metrics import Metric
from wgpu_native_ffi.engines.webgpu import shaders
from wgpu_native_ffi.engines.webgpu.tuning import MOST_LANES, Hardware

Settings = dict[str, int]

BOTH, OFF, ON = (False, True), (False,), (True,)
LANES = [2**power for power in range(MOST_LANES.bit_length())]
METRICS, DISTANCES = list(Metric), [metric for metric in Metric if metric.is_distance]
# Every tile fits the larger of these, and halves its depth at most once for the smaller.
WORKGROUP_BYTES = (16_384, 32_768)


def combined(tiles: Sequence[Settings] = ({},), **values: Iterable[int]) -> list[Settings]:
    return [
        dict(zip(values, each, strict=True)) | tile for each in product(*values.values()) for tile in tiles
    ]


def tiles(int8: bool, fxc: Sequence[bool], ragged: Sequence[bool] = BOTH) -> list[Settings]:
    devices = (Hardware(0, 0, 0, 0, size, 0, may_use_fxc) for size in WORKGROUP_BYTES for may_use_fxc in fxc)
    usable = sorted({tile for device in devices for tile in device.tiles(int8)})
    return [tile.settings(tile.depth + extra, int8) for tile in usable for extra in ragged]


def settings(fxc: Sequence[bool] = BOTH) -> dict[str, list[Settings]]:
    """By shader. ``fxc=[True]`` leaves out the tiles that are not for FXC."""
    floats, squared = tiles(False, fxc), [Metric.SQEUCLIDEAN]
    screens = [
        *combined(floats, METRIC=METRICS, CENTRED=OFF, HALF=BOTH),
        *combined(floats, METRIC=DISTANCES, CENTRED=ON, HALF=BOTH),
        *combined(tiles(True, fxc), METRIC=METRICS, CENTRED=OFF, HALF=BOTH),
    ]
    plain = ("expand", "gather", "group", "recentre", "select", "sift", "to_float16", "to_float32")
    return {
        **{name: combined() for name in (*RUNTIME_KERNELS, *plain)},
        "accumulate": combined(HALF=BOTH),
        "assign": [
            *combined(floats, METRIC=[*squared, Metric.COSINE], CENTRED=OFF, DIFFERENCES=OFF, HALF=BOTH),
            *combined(floats, METRIC=squared, CENTRED=ON, DIFFERENCES=OFF, HALF=BOTH),
            *combined(floats, METRIC=squared, CENTRED=OFF, DIFFERENCES=ON, HALF=BOTH),
        ],
        "encode": combined(LANES=LANES, CENTRED=BOTH, HALF=BOTH),
        "intake": combined(LANES=LANES, HALF=BOTH, UNIT=BOTH, TO_HALF=BOTH),
        "lengths": combined(LANES=LANES, CENTRED=BOTH, HALF=BOTH),
        "measure": combined(METRIC=[Metric.EUCLIDEAN], LANES=LANES, HALF=BOTH),
        "pace": combined(INT8=BOTH, HALF=OFF),
        "pack": combined(METRIC=[Metric.DOT, Metric.COSINE], TRANSPOSE=BOTH),
        "pick": combined(HALF=BOTH),
        "product": combined(tiles(False, fxc, ragged=OFF), METRIC=METRICS, HALF=OFF),
        "race": combined(METRIC=[Metric.EUCLIDEAN], LANES=LANES, HALF=BOTH),
        "score": combined(METRIC=METRICS, LANES=LANES, HALF=BOTH, INT8=BOTH),
        "screen": screens,
        "screen_lists": screens,
    }


def variants(fxc: Sequence[bool] = BOTH) -> Iterator[tuple[str, Settings]]:
    return ((name, each) for name, listed in settings(fxc).items() for each in listed)


def distinct(fxc: Sequence[bool] = BOTH) -> dict[str, tuple[str, Settings]]:
    """By their WGSL, as a shader may ignore a setting."""
    return {shaders.source(name, **each): (name, each) for name, each in variants(fxc)}


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    for wgsl, variant in distinct().items():
        (folder / f"{shaders.label(*variant)}.wgsl").write_text(wgsl, encoding="utf-8")
