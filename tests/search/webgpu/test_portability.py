"""What other compilers may do to the shaders. scripts/check-portability.sh runs the real ones."""

import functools
import math
import re

import numpy as np
import pytest
from helpers import tuned
from oracle import assert_exact, assert_same
from shader_variants import labelled

import wgpu_native_ffi as wn
from wgpu_native_ffi._util.shipped import RUNTIME_KERNELS, kernel_names, shader_stem
from wgpu_native_ffi.compute import shaders
from wgpu_native_ffi.gpu.runtime import probe
from wgpu_native_ffi.gpu.wgsl import syntax
from wgpu_native_ffi.gpu.wgsl.constants import Constants
from wgpu_native_ffi.gpu.wgsl.reflection import EntryPoint
from wgpu_native_ffi.search.webgpu.quantizers import Float32, Int8

# WGSL leaves an overflow's result open, and lets each operation flush subnormals or keep them.
FAST_MATH = """
fn finite(x: f32) -> f32 { return select(x, 1.0, (bitcast<u32>(x) & 0x7f800000u) == 0x7f800000u); }
fn flushed_sqrt(x: f32) -> f32 { return select(sqrt(x), 0.0, bitcast<u32>(x) < 0x800000u); }
"""


@pytest.fixture
def fast_math(monkeypatch):
    """Sums of squares that overflow or meet a NaN become 1, and sqrt takes subnormals for 0."""
    source, changed = shaders.variant_source, []

    def hostile(name, **chosen):
        text, sums = re.subn(r"(fn across.*\n +return )(.*);", r"\1finite(\2);", source(name, **chosen))
        text, roots = re.subn(r"(?<=rough = )sqrt", "flushed_sqrt", text)
        changed.append(sums and roots)
        return text + FAST_MATH

    monkeypatch.setattr(shaders, "variant_source", hostile)
    yield
    assert any(changed)


def test_norms_need_no_infinity_nan_or_subnormal_to_survive_arithmetic(dev, fast_math):
    x = [[3e30, 4e30], [3e-30, 4e-30], [3e38, 3e38], [np.inf, 1], [1, -np.inf], [np.inf, np.nan], [0, 0]]
    np.testing.assert_allclose(wn.norms(x, device=dev), [5e30, 5e-30, *[np.inf] * 3, np.nan, 0], rtol=1e-6)
    assert wn.pairwise_scores([0], [1e-20], device=dev) == 0
    with pytest.raises(wn.InputError, match="row 1 holds nan"):
        wn.FlatIndex(1, device=dev).add(dev.upload([[1], [np.nan]], np.float32))


def test_an_infinite_distance_stays_infinite(webgpu):
    assert wn.pairwise_scores([[3e30], [np.inf]], [0], device=webgpu).tolist() == [np.inf] * 2


def test_the_tiles_for_fxc_give_the_same_bits(dev, random):
    x, q = (
        random.standard_normal((3000, 36), np.float32) + 50,
        random.standard_normal((64, 36), np.float32) + 50,
    )
    found, others = [], []
    for may_use_fxc in (False, True):
        on = tuned(dev, may_use_fxc=may_use_fxc)
        with (
            shaders.record_variants(variants := {}),
            wn.IvfIndex(36, n_list=8, kmeans_iters=2, device=on) as index,
        ):
            index.build(x)
            found.append([])
            for index.int8_screen in (False, True):
                found[-1] += [index.search(q[:count], 5, nprobe=8) for count in (8, 32, 64)]
                found[-1].append(index.search(q[:16], 5, nprobe=4))
            others.append([index.centroids, *(wn.pairwise_scores(q[:n], x, device=on) for n in (8, 32, 64))])
    for tile in (*Float32.TILES.for_fxc, *Int8.TILES.for_fxc):
        assert any(all(f"{k}={v}" in label for k, v in tile._asdict().items()) for label in variants)
    assert_exact(found[1][2], q, x, 5, "euclidean")
    for pair in zip(*found, strict=True):
        assert_same(*pair)
    np.testing.assert_equal(*others)


@functools.cache
def settings():
    """Return those of each shader's variants, by its name."""
    by_shader = {}
    for name, variant in labelled().values():
        by_shader.setdefault(name, []).append(variant)
    return by_shader


def test_the_list_of_variants_has_every_shader():
    assert sorted(settings()) == kernel_names() and "search/top_k" in settings()


# Metal may move a plain load of workgroup memory above a barrier. See shaders/common/broadcast.wgsl.
# It can do so where it knows the value on one path, or can hoist the load out of a loop. So each load
# from these arrays follows a store that may have changed it, or else a barrier that is outside any loop.
PLAIN_ARRAYS = {
    "columns",
    "heads",
    "maxima",
    "partials",
    "parts",
    "query_terms",
    "query_tile",
    "row_terms",
    "row_tile",
    "square",
    "tile",
}


def test_no_shipped_shader_broadcasts_through_a_plain_variable():
    declared = {}
    for name, variants in settings().items():
        wgsl = shaders.variant_source(name, **variants[0])
        declared |= (own := dict(re.findall(r"var<workgroup> (\w+): ([^;]+);", wgsl)))
        assert all(
            own[loaded] == "atomic<u32>" for loaded in re.findall(r"workgroupUniformLoad\(&(\w+)", wgsl)
        )
    plain = {name: kind for name, kind in declared.items() if "atomic" not in kind}
    assert plain.keys() == PLAIN_ARRAYS and all(kind.startswith("array") for kind in plain.values())


def test_the_probe_has_the_largest_shipped_workgroup():
    sizes = set()
    for name in settings().keys() - {*RUNTIME_KERNELS}:
        by_tile = {(each.get("QUERY_THREADS"), each.get("ROW_THREADS")): each for each in settings()[name]}
        for chosen in by_tile.values():
            declarations = syntax.parse(syntax.tokenize(shaders.variant_source(name, **chosen)))
            entry = EntryPoint(
                declarations, f"{shader_stem(name)}_main", Constants(declarations, pytest.fail), name
            )
            sizes.add(math.prod(entry.workgroup_size))
    assert max(sizes) == probe.MAX_THREADS
