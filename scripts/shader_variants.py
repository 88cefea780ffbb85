"""Every variant of the shipped shaders that the package can ask for: python scripts/shader_variants.py DIR

Those of search come from its own list, for every shape. The test suite fails if it meets any other variant.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np

from wgpu_native_ffi._util.shipped import RUNTIME_KERNELS
from wgpu_native_ffi.compute import primitives, shaders
from wgpu_native_ffi.compute.metrics import Metric
from wgpu_native_ffi.compute.primitive_ops import DTYPE_NUMBERS
from wgpu_native_ffi.compute.shaders import Variant
from wgpu_native_ffi.compute.shapes import FLOAT32_TILES, MAX_LANES
from wgpu_native_ffi.compute.statement_kernel import StatementVariable, generate_wgsl
from wgpu_native_ffi.search.rabitq.codec import BITS
from wgpu_native_ffi.search.webgpu.launchers.kmeans import SHORT_TILE
from wgpu_native_ffi.search.webgpu.quantizers import Float32, Hamming, Int8, Prefix, RabitqFloat32, RabitqInt8
from wgpu_native_ffi.search.webgpu.variants import SearchShape, assignment_variants, search_variants

BOTH = (False, True)
LANES = [2**power for power in range(MAX_LANES.bit_length())]
# Between them, these give every quantizer each count of lanes, and widths that are ragged and are not.
DIMS = (4, 32, 64, 128, 129, 256, 512, 1024)
# Every tile fits the larger of these, and halves its depth at most once for the smaller.
WORKGROUP_BYTES = (16_384, 32_768)


def shapes(fxc: Sequence[bool]) -> Iterator[SearchShape]:
    for dim, device in product(DIMS, product(fxc, WORKGROUP_BYTES)):
        prefixes = [Prefix(np.eye(components - 1, dim), 1) for components in (32, 48)]
        for quantizer, metric, half in product([Float32(dim), Int8(dim), *prefixes], Metric, BOTH):
            for is_centred in {False, metric.is_distance}:
                yield SearchShape(quantizer, metric, half, is_centred, *device)
        stored = [kind(dim, bits) for kind in (RabitqFloat32, RabitqInt8) for bits in BITS]
        for quantizer in (Hamming(dim), *stored):
            yield SearchShape(quantizer, Metric.SQEUCLIDEAN, False, False, *device)


def combinations(name: str, **values: Iterable[int | str]) -> list[Variant]:
    return [(name, dict(zip(values, chosen, strict=True))) for chosen in product(*values.values())]


def primitive_variants() -> Iterator[Variant]:
    def numbers(dtypes: Iterable[np.dtype]) -> list[int]:
        return [DTYPE_NUMBERS[dtype] for dtype in dtypes]

    yield from combinations("primitives/sum", DTYPE=numbers(primitives.REDUCED_DTYPES))
    yield from combinations("primitives/sum_tiles", COUNTS=[False], DTYPE=numbers(primitives.NUMBER_DTYPES))
    yield from combinations("primitives/sum_tiles", COUNTS=[True], DTYPE=numbers(primitives.CONDITION_DTYPES))
    yield from combinations("primitives/extreme", DTYPE=numbers(primitives.REDUCED_DTYPES))
    yield from combinations("primitives/compress", DTYPE=numbers(primitives.CONDITION_DTYPES))
    yield from combinations("primitives/take", DTYPE=numbers(primitives.INDEX_DTYPES))
    for name in ("primitives/scan", "primitives/count_digits", "primitives/scatter_digits"):
        yield from combinations(name, DTYPE=numbers(primitives.NUMBER_DTYPES))
    yield from ((name, {}) for name in ("primitives/bincount", "primitives/count_bad_indices"))


def variants(fxc: Sequence[bool] = BOTH) -> Iterator[Variant]:
    """Yield them all, with repeats. ``fxc=[True]`` leaves out the tiles that are not for FXC."""
    for shape in shapes(fxc):
        yield from search_variants(shape)
        if type(shape.quantizer) is Prefix:  # k-means and the sweep stage nothing.
            screens = [settings for name, settings in search_variants(shape) if name == "search/screen"]
            yield from (("search/screen", dict(settings, STAGED=False)) for settings in screens)
        if type(shape.quantizer) is Float32:
            if shape.metric is Metric.SQEUCLIDEAN and not shape.may_use_fxc:
                *_, listed_pass = assignment_variants(shape, SHORT_TILE)
                yield listed_pass
            for tile in FLOAT32_TILES.usable_tiles(shape.may_use_fxc, shape.workgroup_bytes):
                yield from assignment_variants(shape, tile)
                yield "ops/gemm", dict(tile.settings(tile.depth), METRIC=shape.metric, HALF=False)
    yield from ((name, {}) for name in (*RUNTIME_KERNELS, "ops/to_float16", "ops/to_float32"))
    yield from ((name, {}) for name in ("kmeans/second_list", "search/deliver", "search/open_inboxes"))
    for name in ("kmeans/cluster_stats", "kmeans/farthest_rows", "kmeans/thresholds", "kmeans/rescore"):
        yield from combinations(name, METRIC=[Metric.EUCLIDEAN], LANES=LANES, HALF=BOTH)
    yield from combinations("kmeans/accumulate", HALF=BOTH, WEIGHTED=BOTH)
    yield from combinations("kmeans/farthest_choice", HALF=BOTH)
    yield from combinations("kmeans/update_centroids", WEIGHTED=BOTH)
    yield from combinations("ops/ingest", LANES=LANES, HALF=BOTH, UNIT=BOTH, TO_HALF=BOTH)
    yield from combinations("ops/pack", METRIC=[Metric.DOT, Metric.COSINE], TRANSPOSE=BOTH)
    yield from primitive_variants()
    yield from combinations("quantize/encode_rabitq", BITS=BITS)
    yield from combinations("quantize/rotate", HALF=BOTH)
    yield from combinations(
        "quantize/throughput", QUANTIZER=["float32", "int8"], METRIC=[Metric.DOT], HALF=[False]
    )


def labelled(fxc: Sequence[bool] = BOTH) -> dict[str, Variant]:
    distinct = {(name, *settings.items()): (name, settings) for name, settings in variants(fxc)}
    return {shaders.variant_label(*variant): variant for variant in distinct.values()}


def distinct(fxc: Sequence[bool] = BOTH) -> dict[str, Variant]:
    """Return the variants by their WGSL, as a shader may ignore a setting."""
    return {
        shaders.variant_source(name, **settings): (name, settings)
        for name, settings in labelled(fxc).values()
    }


def elementwise_source(wgsl_type: str) -> str:
    """Return a kernel of `compute.elementwise` that has every kind of variable."""
    variables = (
        StatementVariable("out", wgsl_type, 0, is_read=False, is_written=True, shares_written_memory=True),
        StatementVariable("total", wgsl_type, 1, is_written=True, shares_written_memory=True),
        StatementVariable("row", wgsl_type, 2, is_broadcast=True),
        StatementVariable("scale", wgsl_type),
        StatementVariable("is_on", "bool"),
    )
    return generate_wgsl(f"out = select(row, row * scale, is_on); total += {wgsl_type}(i)", variables)


def sources(fxc: Sequence[bool] = BOTH) -> dict[str, str]:
    """Return all the WGSL that the portability checks compile, by its label."""
    shipped = {shaders.variant_label(*variant): wgsl for wgsl, variant in distinct(fxc).items()}
    generated = {f"elementwise-{name}": elementwise_source(name) for name in ("f32", "i32", "u32")}
    return shipped | generated


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for label, wgsl in sources().items():
        (folder / f"{label}.wgsl").write_text(wgsl, encoding="utf-8")
