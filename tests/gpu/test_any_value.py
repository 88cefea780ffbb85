"""For any type and value, the shader reads the value that Python holds, or the call raises InputError."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import wgpu_native_ffi as wn

DTYPES = {"f32": "f4", "i32": "i4", "u32": "u4", "f16": "f2", "f64": "f8", "i64": "i8", "u64": "u8"}
FEATURES = {"f16": "shader-f16", "f64": "shader-f64", "i64": "shader-int64", "u64": "shader-int64"}
NUMPY_TYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", ">i4", ">f4"]
EDGES = [-1, 200, 0.5, 65_520, 9_000_000, 2**31, -(2**31) - 1, 2**32, 2**53 + 1, 2**63 + 1, 2**64, 1e39]


class Vector(NamedTuple):
    """A vector, a matrix or an array. A scalar is its name, and a struct is a tuple of its members."""

    wgsl: str
    element: object
    count: int


def types(scalars):
    def vector(scalar, count):
        return Vector(f"vec{count}<{scalar}>", scalar, count)

    def matrix(columns, rows):
        return Vector(f"mat{columns}x{rows}f", vector("f32", rows), columns)

    scalar, side = st.sampled_from(scalars), st.integers(2, 4)
    return st.recursive(
        scalar | st.builds(vector, scalar, side) | st.builds(matrix, side, side),
        lambda inner: (
            st.builds(Vector, st.just("array"), inner, st.integers(1, 3))
            | st.lists(inner, min_size=1, max_size=3).map(tuple)
        ),
        max_leaves=4,
    )


def declared(kind, structs):
    """Return the type's name, and add the declarations that it needs to ``structs``."""
    if type(kind) is tuple:
        members = [f"m{i}: {declared(member, structs)}" for i, member in enumerate(kind)]
        structs.append(f"struct S{len(structs)} {{ {', '.join(members)} }}")
        return f"S{len(structs) - 1}"
    if isinstance(kind, Vector):
        return (
            f"array<{declared(kind.element, structs)}, {kind.count}>" if kind.wgsl == "array" else kind.wgsl
        )
    return kind


def scalars_of(kind, path="v"):
    if type(kind) is tuple:
        return [found for i, member in enumerate(kind) for found in scalars_of(member, f"{path}.m{i}")]
    if isinstance(kind, Vector):
        return [found for i in range(kind.count) for found in scalars_of(kind.element, f"{path}[{i}]")]
    return [(path, kind)]


@cache
def reader(device, kind, space):
    """Return a function that gives each scalar as the shader has read it."""
    scalars, structs = scalars_of(kind), []
    name = declared(kind, structs)
    members = ", ".join(f"s{i}: {scalar}" for i, (_, scalar) in enumerate(scalars))
    stores = " ".join(f"out.s{i} = {path};" for i, (path, _) in enumerate(scalars))
    kernel = device.kernel(
        f"""{"enable f16;" * ("shader-f16" in device.features)} {" ".join(structs)} struct Out {{ {members} }}
        @group(0) @binding(0) var<storage, read_write> out: Out;
        @group(0) @binding(1) var<{space}> v: {name};
        @compute @workgroup_size(1) fn main() {{ {stores} }}"""
    )
    out = device.zeros((), kernel.bindings["out"].dtype)
    return lambda value: kernel(out, value, groups=1) or out.item()


def numpy_dtype(random, kind):
    """Return a dtype with the type's shape and names, but with any scalars, and its fields in any order."""
    if type(kind) is tuple:
        return np.dtype([(f"m{i}", numpy_dtype(random, kind[i])) for i in random.permutation(len(kind))])
    if isinstance(kind, Vector):
        element = numpy_dtype(random, kind.element)
        return np.dtype((element.base, (kind.count, *element.shape)))
    return np.dtype(DTYPES[kind] if random.random() < 0.5 else random.choice(NUMPY_TYPES))


def filled(array, number):
    """Fill an array, and return its numbers in the order of the type's members."""
    if array.ndim:
        return [held for i in range(len(array)) for held in filled(array[i, ...], number)]
    if array.dtype.names:
        return [held for name in sorted(array.dtype.names) for held in filled(array[name], number)]
    with np.errstate(all="ignore"):
        array[...] = np.array(value if abs(value := number()) < 2**64 else float(value)).astype(array.dtype)
    return [array.item()]


def any_value(random, kind, number):
    """Return a value for the type, in any of its forms, and the numbers that it holds."""
    if random.random() < 0.4:
        array = np.zeros((), numpy_dtype(random, kind))
        held = filled(array, number)
        return array[()] if random.random() < 0.5 else array, held
    if isinstance(kind, str):
        return (value := number()), [value]
    members = kind if type(kind) is tuple else [kind.element] * kind.count
    values, held = zip(*(any_value(random, member, number) for member in members), strict=True)
    if type(kind) is tuple and random.random() < 0.5:
        values = {f"m{i}": values[i] for i in random.permutation(len(kind))}
    elif random.random() < 0.5:
        values = list(values)
    return values, [number for numbers in held for number in numbers]


def is_same(held, read, scalar):
    if scalar.startswith("f"):  # A float may be rounded, but must not overflow.
        with np.errstate(over="ignore"):
            rounded = np.float64(held).astype(DTYPES[scalar])
        return read == rounded and math.isfinite(read) == math.isfinite(held)
    return read == held


@pytest.fixture(scope="module")
def wide(dev):
    with wn.Device(extra_features=dev.info.features & {*FEATURES.values()}) as device:
        yield device


@settings(max_examples=150, phases=[Phase.generate])  # Each example compiles a shader, so none is shrunk.
@given(data=st.data(), seed=st.integers(0, 2**32))
def test_the_shader_reads_the_value_that_python_holds(wide, data, seed):
    scalars = [name for name in DTYPES if FEATURES.get(name) in {None, *wide.features}]
    kind, random = data.draw(types(scalars)), np.random.default_rng(seed)
    is_flat = "array" not in repr(kind) and not (type(kind) is tuple and tuple in map(type, kind))
    read = reader(wide, kind, "uniform" if is_flat and seed % 2 else "storage")
    names = [scalar for _, scalar in scalars_of(kind)]

    def number():
        is_edge = random.random() < edge_share
        return EDGES[random.integers(len(EDGES))] if is_edge else [0, 3, 7.0, True, 100][random.integers(5)]

    for edge_share in [0] * 5 + [1 / len(names)] * 15:
        value, held = any_value(random, kind, number)
        try:
            found = read(value)
        except wn.InputError as error:
            assert edge_share or "tobytes" in str(error)  # Small numbers fit any type.
            continue
        for own, got, scalar in zip(held, found, names, strict=True):
            # In an array that matches, signed and unsigned integers of one width stand for each other.
            is_twin = scalar[0] in "iu" and abs(own - got) == 2 ** int(scalar[1:]) and has_array(value)
            assert is_same(own, got, scalar) or is_twin, (value, found)


def has_array(value):
    return isinstance(value, np.void) or (isinstance(value, np.ndarray) and (value.ndim or value.dtype.names))
