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
from wgpu_native_ffi.engines.quantized.codec import BITS
from wgpu_native_ffi.engines.webgpu.kernels import shaders
from wgpu_native_ffi.engines.webgpu.kernels.shapes import MAX_LANES
from wgpu_native_ffi.engines.webgpu.quantizers import QUANTIZERS
from wgpu_native_ffi.engines.webgpu.quantizers.base import Quantizer
from wgpu_native_ffi.engines.webgpu.quantizers.float32 import Float32
from wgpu_native_ffi.engines.webgpu.quantizers.hamming import Hamming
from wgpu_native_ffi.engines.webgpu.quantizers.prefix import Prefix
from wgpu_native_ffi.engines.webgpu.quantizers.rabitq import RabitqFloat32, RabitqInt8

Settings = dict[str, int | str]

BOTH, OFF, ON = (False, True), (False,), (True,)
LANES = [2**power for power in range(MAX_LANES.bit_length())]
METRICS, DISTANCES = list(Metric), [metric for metric in Metric if metric.is_distance]
# Every tile fits the larger of these, and halves its depth at most once for the smaller.
WORKGROUP_BYTES = (16_384, 32_768)


def combined(tiles: Sequence[Settings] = ({},), **values: Iterable[int | str]) -> list[Settings]:
    return [
        dict(zip(values, each, strict=True)) | tile for each in product(*values.values()) for tile in tiles
    ]


def tiles(quantizer: type[Quantizer], fxc: Sequence[bool], ragged: Sequence[bool] = BOTH) -> list[Settings]:
    listed = (tile for on in fxc for tile in (quantizer.TILES.for_fxc if on else quantizer.TILES.usual))
    usable = sorted({tile.fitted(size) for tile in listed for size in WORKGROUP_BYTES})
    return [tile.settings(tile.depth + extra, quantizer.NAME) for tile in usable for extra in ragged]


def settings(fxc: Sequence[bool] = BOTH) -> dict[str, list[Settings]]:
    """By shader. ``fxc=[True]`` leaves out the tiles that are not for FXC."""
    floats, squared, names = tiles(Float32, fxc), [Metric.SQEUCLIDEAN], [each.NAME for each in QUANTIZERS]
    compressed = [tile for each in QUANTIZERS for tile in tiles(each, fxc)]
    screens = [
        *combined(floats + compressed, METRIC=METRICS, SCREEN=["norms"], CENTRED=OFF, HALF=BOTH),
        *combined(floats, METRIC=DISTANCES, SCREEN=["norms"], CENTRED=ON, HALF=BOTH),
    ]
    staged = combined(tiles(Prefix, fxc), METRIC=METRICS, SCREEN=["norms"], CENTRED=OFF, HALF=BOTH, STAGED=ON)
    hamming = combined(tiles(Hamming, fxc), SCREEN=["hamming"], CENTRED=OFF)
    # A rotated vector is a whole number of any float32 tile's depth.
    rabitq = tiles(RabitqFloat32, fxc, ragged=OFF) + tiles(RabitqInt8, fxc)
    rabitq = combined(rabitq, BITS=BITS, SCREEN=["rabitq"], CENTRED=OFF)
    per_row = combined(METRIC=[Metric.EUCLIDEAN], LANES=LANES, HALF=BOTH)
    plain = ["ops/gather", "ops/to_float16", "ops/to_float32"]
    plain += ["search/compact", "search/expand_lists", "search/group_by_list", "search/top_k"]
    return {
        **{name: combined() for name in (*RUNTIME_KERNELS, *plain)},
        "kmeans/accumulate": combined(HALF=BOTH, WEIGHTED=BOTH),
        "kmeans/assign": [
            *combined(floats, METRIC=[*squared, Metric.COSINE], CENTRED=OFF, DIFFERENCES=OFF, HALF=BOTH),
            *combined(floats, METRIC=squared, CENTRED=ON, DIFFERENCES=OFF, HALF=BOTH),
            *combined(floats, METRIC=squared, CENTRED=OFF, DIFFERENCES=ON, HALF=BOTH),
        ],
        "kmeans/cluster_stats": per_row,
        "kmeans/seed_choose": combined(HALF=BOTH),
        "kmeans/seed_distances": per_row,
        "kmeans/update_centroids": combined(WEIGHTED=BOTH),
        "ops/gemm": combined(tiles(Float32, fxc, ragged=OFF), METRIC=METRICS, HALF=OFF),
        "ops/ingest": combined(LANES=LANES, HALF=BOTH, UNIT=BOTH, TO_HALF=BOTH),
        "ops/norms": combined(LANES=LANES, CENTRED=BOTH, HALF=BOTH),
        "ops/pack": combined(METRIC=[Metric.DOT, Metric.COSINE], TRANSPOSE=BOTH),
        "quantize/encode_int8": combined(LANES=LANES, CENTRED=BOTH, HALF=BOTH),
        "quantize/encode_prefix": combined(CENTRED=BOTH, HALF=BOTH),
        "quantize/encode_rabitq": combined(BITS=BITS),
        "quantize/rotate": combined(HALF=BOTH),
        "quantize/throughput": combined(QUANTIZER=[Float32.NAME, *names], METRIC=[Metric.DOT], HALF=OFF),
        "search/score": [
            *combined(METRIC=METRICS, LANES=LANES, HALF=BOTH, QUANTIZER=[Float32.NAME], SCORE=["exact"]),
            *combined(METRIC=METRICS, LANES=LANES, HALF=BOTH, QUANTIZER=names, SCORE=["bounds"]),
            *combined(BITS=BITS, LANES=LANES, QUANTIZER=[RabitqFloat32.NAME], SCORE=["rabitq"]),
            *combined(LANES=LANES, QUANTIZER=[Hamming.NAME], SCORE=["hamming"]),
        ],
        "search/screen": staged + combined(screens + hamming, STAGED=OFF),
        "search/screen_lists": staged + combined(screens + rabitq, STAGED=OFF),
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
