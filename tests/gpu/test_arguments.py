"""The shader's declaration decides what an argument means."""

import struct
from collections import namedtuple
from dataclasses import make_dataclass
from fractions import Fraction

import numpy as np
import pytest
from helpers import SCALE

import wgpu_native_ffi as wn

STRUCTS = """
struct Motion { dt: f32, g: vec3f, n: u32 }
struct Two { a: f32, b: f32 }
struct Mixed { a: f32, n: u32 }
struct Padded { n: u32, pad0: u32, pad1: u32, pad2: u32 }
struct Flag { value: u32 }
struct Body { at: vec3f, speed: vec3f }
struct Bodies { bodies: array<Body> }
struct List { count: u32, items: array<vec2f> }
alias Pair = vec2<i32>;
"""
MOTION = "uniform", "Motion", "v.dt, v.g.x, v.g.y, v.g.z, v.n"
TWO = "uniform", "Two", "v.a, v.b"
MIXED = "uniform", "Mixed", "v.a, v.n"
MATRIX = "uniform", "mat3x3f", "v[0][1], v[1][0], v[2][2]"
POINTS = "storage", "array<vec3f>", "arrayLength(&v), v[1].x, v[3].z"
FLOATS = "storage", "array<f32>", "arrayLength(&v), v[1]"
WORDS = "storage", "array<u32>", "arrayLength(&v), v[0] & 0xffffu, v[0] >> 16u"
BODIES = "storage", "Bodies", "arrayLength(&v.bodies), v.bodies[1].speed.x"
F32, U32, I32 = (("uniform", kind, "v") for kind in ("f32", "u32", "i32"))
VEC4 = "uniform", "vec4f", "v.x"


def reader(device, space, kind, expressions):
    """A function that gives what a shader finds in an argument."""
    stores = [f"out[{i}] = f32({each});" for i, each in enumerate(expressions.split(", "))]
    kernel = device.kernel(
        f"""{STRUCTS} @group(0) @binding(0) var<storage, read_write> out: array<f32>;
        @group(0) @binding(1) var<{space}> v: {kind};
        @compute @workgroup_size(1) fn main() {{ {" ".join(stores)} }}"""
    )

    def read(value):
        kernel(out := device.zeros(len(stores)), value, groups=1)
        return out.read().tolist()

    read.kernel = kernel
    return read


def record(fields, *values):
    return np.array(values, fields)


PACKED = [("dt", "f4"), ("g", "f4", 3), ("n", "u4")]
NINE, TWELVE = np.arange(9).reshape(3, 3), np.arange(12).reshape(4, 3)


@pytest.mark.parametrize(
    ("declared", "value", "expected"),
    [
        *[
            (F32, ten, [10])
            for ten in (10, 10.0, np.int32(10), np.float64(10), np.float16(10), np.array([10]))
        ],
        (F32, float("inf"), [np.inf]),
        *[(U32, three, [3]) for three in (3, 3.0, np.int64(3), np.float64(3), np.uint16(3))],
        (U32, True, [1]),
        (U32, np.float32(3), [3]),
        (I32, np.int16(-1), [-1]),
        (F32, np.uint8(200), [200]),
        (F32, np.int32(9_000_000), [9e6]),
        (TWO, np.int32([1, 9_000_000]), [1, 9e6]),
        (MIXED, record([("n", "i8"), ("a", "f4"), ("pad", "u1", 8)], 3, 0.5, 0), [0.5, 3]),
        (WORDS, np.array([True, False, True]), [3, 1, 0]),
        (I32, -(2**31), [-(2**31)]),
        (("uniform", "Pair", "v.y"), range(-2, 0), [-1]),
        *[(("uniform", "Flag", "v.value"), flag, [2]) for flag in (2, (2,), {"value": 2}, np.int64(2))],
        *[
            (MOTION, motion, [0.5, 1, 2, 3, 7])
            for motion in (
                {"n": 7, "g": (1, 2, 3), "dt": 0.5},
                {"n": np.float32(7), "g": np.arange(1, 4), "dt": np.float64(0.5)},
                (0.5, [1, 2, 3], 7),
                namedtuple("Motion", "n g dt")(7, (1, 2, 3), 0.5),
                make_dataclass("Motion", ["g", "n", "dt"])((1, 2, 3), 7, 0.5),
                record(PACKED, 0.5, (1, 2, 3), 7),
                record(PACKED[::-1], 7, (1, 2, 3), 0.5),
            )
        ],
        (("uniform", "Flag", "v.value"), record([("value", ">u4", (1,))], [2]), [2]),
        (MOTION, np.array([(0.5, (1, 2, 3), 7)], PACKED), [0.5, 1, 2, 3, 7]),
        (TWO, np.array([(1, 2.5)], [("a", "i4"), ("b", "f8")]), [1, 2.5]),
        ((*BODIES[:2], "v.bodies[0].speed.x"), np.ones(1, [("at", "f8", 3), ("speed", "f8", 3)]), [1]),
        (MIXED, {"n": True, "a": 2}, [2, 1]),
        (MIXED, {"n": 3.0, "a": 0.5}, [0.5, 3]),
        (TWO, record([("b", "f4"), ("a", "f4")], 1.5, 2.5), [2.5, 1.5]),
        (TWO, np.array([1.5, 2.5]), [1.5, 2.5]),
        (TWO, np.int32([1, 2]), [1, 2]),
        (MIXED, np.array([0.5, 10]), [0.5, 10]),
        (MIXED, record([("a", "f4"), ("n", "f4")], 0.5, 10), [0.5, 10]),
        *[(MATRIX, nine, [1, 3, 8]) for nine in (NINE, NINE.astype("f4"), NINE.tolist(), [*range(9)])],
        *[(POINTS, points, [4, 3, 11]) for points in (TWELVE, TWELVE.astype("f4"), TWELVE.tolist())],
        (("storage", "array<vec3u>", POINTS[2]), TWELVE.astype("u4"), [4, 3, 11]),
        (FLOATS, np.int32([[1, 2], [3, 4]]), [4, 2]),
        (BODIES, [((0, 0, 0), (1, 1, 1)), {"at": (2, 2, 2), "speed": (3, 4, 5)}], [2, 3]),
        (
            ("storage", "List", "v.count, arrayLength(&v.items), v.items[2].y"),
            (9, np.ones((3, 2))),
            [9, 3, 1],
        ),
    ],
)
def test_a_value_is_converted_to_the_declared_type(webgpu, declared, value, expected):
    read = reader(webgpu, *declared)
    assert read(value) == read(value) == expected


@pytest.mark.parametrize(
    ("declared", "value", "expected"),
    [
        (F32, np.float32([2, 0, 0, 0]), [2]),
        (F32, struct.pack("f", 2), [2]),
        (U32, np.float32(1).tobytes(), [0x3F800000]),
        (I32, np.uint32([2**32 - 1]), [-1]),
        (WORDS, np.float16([1, 2, 3]).tobytes(), [2, 0x3C00, 0x4000]),
        (TWO, struct.pack("f", 2), [2, 0]),
        (TWO, record([("x", "f4"), ("y", "f4")], 1, 2), [1, 2]),
        (TWO, np.complex64(1 + 2j), [1, 2]),
        (MIXED, record([("a", "f4"), ("n", "i4"), ("pad", "u4", 2)], 1, -256, 0), [1, 2**32 - 256]),
        (MOTION, record("f4,3u4,3f4,u4", 0.5, 0, (1, 2, 3), 7), [0.5, 1, 2, 3, 7]),
        (("storage", "Two", "v.b"), record([("a", "f4"), ("b", "f4"), ("pad", "u8")], 1, 2, 0), [2]),
        (MATRIX, np.arange(12, dtype="f4"), [1, 4, 10]),
        (MATRIX, np.arange(12, dtype="f4").reshape(3, 4), [1, 4, 10]),
        (POINTS, np.arange(16, dtype="f4"), [4, 4, 14]),
        (("storage", "array<vec2f>", "v[1].y"), np.complex64([1, 2 + 3j]), [3]),
    ],
)
def test_bytes_that_are_laid_out_already_are_bound_as_they_are(webgpu, declared, value, expected):
    read = reader(webgpu, *declared)
    assert read(value) == read(value) == expected
    if declared[0] == "storage":
        assert read(webgpu.upload(value)) == expected


@pytest.mark.parametrize(
    ("declared", "value", "message"),
    [
        (VEC4, 1.0, "vec4<f32> takes a sequence"),
        (VEC4, np.float32(1), "vec4<f32> takes a sequence"),
        (I32, np.uint32(2**32 - 1), "does not fit i32"),
        (TWO, record("f8,f8", 1.5, 2.5), "no member 'f0'"),
        (MIXED, np.uint32([0x40200000, 9]).view("f4"), "does not fit u32"),
        *[
            (declared, packed, "astype.*tobytes")
            for declared, packed in [
                (F32, np.float32([2]).view("u1")),
                (WORDS, np.float16([1, 2])),
                (WORDS, np.float32([1])),
                (MIXED, np.uint32([np.float32(0.5).view("u4"), 100])),
                (WORDS, np.int16([1, 2])),
                (WORDS, record("u2,u2", 4, 5)),
            ]
        ],
        (VEC4, (1, 2, 3), "takes 4 values, not 3"),
        (VEC4, np.zeros(3), "takes 4 values, not 3"),
        (("uniform", "vec4u", "v.xw.x"), np.uint32([2, 3, 4]), "takes 4 values, not 3"),
        (("uniform", "vec4f", "length(v)"), np.float32([2, 3, 4]), "takes 4 values, not 3"),
        (("uniform", "mat3x2f", "v[0].x"), np.ones((2, 3)), "takes 3 values, not 2"),
        (("uniform", "mat2x2f", "v[0].x"), np.eye(3, dtype="f4"), "takes 2 values, not 3"),
        (("uniform", "vec2f", "v.x"), np.ones(3), "takes 2 values, not 3"),
        (("storage", "array<vec2f>", "v[0].x"), np.ones((2, 3)), "takes 2 values, not 3"),
        (U32, np.int64([5, 6, 7]), "takes a number"),
        (POINTS, np.arange(12.0), "takes a sequence"),
        (MIXED, {"a": 1, "n": -1}, "at n, -1 does not fit"),
        (MIXED, {"a": bytes(4), "n": 1}, "takes a number"),
        (MIXED, {"a": 1, "m": 1}, "no member 'm'"),
        (MIXED, {"a": np.complex64(1), "n": 1}, "real numbers"),
        (("uniform", "Padded", "v.n"), np.uint32(6), "takes a dict or a sequence"),
        (MATRIX, bytes(32), "32 bytes"),
        *[(U32, bad, "does not fit u32") for bad in (-1, 2**32, 0.5, float("nan"), np.int64(-1), 10**5000)],
        *[(F32, bad, "does not fit f32") for bad in (1e39, np.float64(1e39), 10**400, Fraction(10**400))],
        *[(F32, bad, "takes a number") for bad in ("1", 1j, [1, 2], object())],
        (F32, np.complex64(1), "complex64"),
        (F32, np.ma.masked_array([1], [True], "f4"), "masked"),
        (WORDS, np.complex64([1]), "complex64"),
        (FLOATS, np.complex128([1]), "complex128"),
        (FLOATS, [], "one or more"),
        (FLOATS, range(10**10), "Upload it"),
        (FLOATS, np.zeros(10**5), "Upload it"),
        (MOTION, {"dt": 1, "g": (1, 2, 3)}, "needs a value for n"),
        (MOTION, {"dt": 1, "g": (1, 2, 3), "n": 1, "m": 1}, "no member 'm'. Its members are dt, g, n"),
        (MOTION, {"dt": 1, "g": (1, "2", 3), "n": 1}, r"at g\[1\], f32 takes a number"),
        (MOTION, record([*PACKED[:2], ("n", "f4")], 1, 1, 0.5), "at n, 0.5 does not fit"),
        (MOTION, record([("dt", "f8"), ("h", "f8", 3), ("n", "i8")], 1, 1, 1), "no member 'h'"),
        (MOTION, (1, 2), "dict or a sequence of dt, g, n"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_value_that_does_not_fit_is_refused(dev, declared, value, message):
    with pytest.raises(wn.InputError, match=rf"Argument 1 \(v\) of main: .*{message}"):
        reader(dev, *declared)(value)


@pytest.mark.parametrize(
    ("kind", "shape"),
    [("array<Body>", (64, 64, 6)), ("array<array<f32, 4>>", (100, 3)), ("mat3x2f", (2, 3))],
)
def test_a_buffers_rows_are_its_last_axis(dev, kind, shape):
    with pytest.raises(wn.InputError, match=r"rows have|shape is"):
        reader(dev, "storage", kind, "v[0].at.x" if "Body" in kind else "v[0][0]")(dev.zeros(shape))


@pytest.mark.parametrize(
    ("declarations", "body"),
    [("const immediate = 1;", "out = v;"), ("", "let p: ptr<uniform, f32> = &v; out = *p;")],
)
def test_a_uniform_that_cannot_become_immediate_data_stays_one(dev, declarations, body):
    kernel = dev.kernel(
        f"""{declarations} @group(0) @binding(0) var<storage, read_write> out: f32;
        @group(0) @binding(1) var<uniform> v: f32;
        @compute @workgroup_size(1) fn main() {{ {body} }}"""
    )
    kernel(out := dev.zeros(1), 3, groups=1)
    assert out.read() == [3]


BODY = [("at", "f4", 3), ("speed", "f4", 3)]


@pytest.mark.parametrize(
    ("declared", "data", "message"),
    [
        (FLOATS, np.int32([1, 2]), "holds int32, but the shader reads array<f32>"),
        (FLOATS, np.uint8([1, 2, 3, 4, 5]), "holds uint8"),
        (WORDS, np.uint16([1, 2, 3]), "holds uint16"),
        (FLOATS, np.float16([1, 2, 3, 4]), "holds float16"),
        (POINTS, np.ones((5, 3), "f4"), "rows have 12 bytes.*stride of 16"),
        (POINTS, np.ones((2, 4, 3), "f4"), "rows have 12 bytes"),
        (("storage", "array<vec3u>", "v[0].x"), np.ones((8, 3), "u4"), "rows have 12 bytes"),
        (
            ("storage", "array<Mixed>", "v[0].a"),
            np.zeros(2, [("a", "i4"), ("n", "i4")]),
            "field a, it holds int32",
        ),
        (BODIES, np.zeros(4, BODY), "records have 24 bytes.*stride of 32"),
        (BODIES, np.zeros(4, [*BODY, ("pad", "f4", 2)]), "field speed is at byte 12, but Body has it at 16"),
        (BODIES, np.zeros(4, [("at", "f4", 4), ("speed", "i4", 4)]), r"in its field speed, it holds int32"),
    ],
)
def test_a_buffer_of_another_layout_is_refused_with_advice_that_works(dev, declared, data, message):
    read, buffer = reader(dev, *declared), dev.upload(data)
    for _ in range(2):
        with pytest.raises(wn.InputError, match=rf'{message}.*kernel.bindings\["v"\].dtype.*reinterpret'):
            read(buffer)
    assert read(buffer.reinterpret(bytes)) == read(dev.upload(data.tobytes())) == read(data.tobytes())
    if declared is BODIES and data["at"].shape[1] == 4:
        data = {name: data[name][:, :3] for name in data.dtype.names}
    assert read(dev.upload(data, read.kernel.bindings["v"].dtype)) == read(
        np.zeros(4, BODY) if declared is BODIES else data.reshape(-1, *data.shape[1:][-1:]).tolist()
    )


@pytest.mark.parametrize(
    ("declared", "data"),
    [(FLOATS, np.ones(2)), (WORDS, np.ones(2, "i8")), (TWO, np.zeros(2, "f8,f8")), (WORDS, np.ones(2, "c8"))],
)
def test_a_buffer_of_wide_values_is_refused(dev, declared, data):
    with pytest.raises(wn.InputError, match=r"float64|int64|complex64"):
        reader(dev, *declared)(dev.upload(data))


def test_64_bit_types_take_64_bit_values(dev):
    with wn.Device(features=["shader-int64"] if "shader-int64" in dev.info.features else []) as device:
        if not device.features:  # Then such a shader is refused, which is all that can be checked.
            with pytest.raises(wn.ShaderError):
                reader(device, "uniform", "i64", "v")
            return
        read = reader(device, "storage", "array<i64>", "v[0] >> 32u")
        assert read([2**40]) == read(np.int64([2**40])) == read(device.upload([2**40], "i8")) == [256]


def test_arguments_go_by_name_or_position(webgpu):
    kernel, source, out = webgpu.kernel(SCALE), webgpu.upload([1, 2], "f4"), webgpu.zeros(2)
    kernel(source, out, factor=1, threads=2)
    kernel(factor=10, out=out, source=[1, 2], threads=2)
    kernel(None, out, 100, source=source, threads=2)
    assert out.read().tolist() == [111, 222]
    for arguments, named, message in [
        ((source, out), {"facter": 1}, "no binding 'facter'. It has: source, out, factor"),
        ((source, out, 1), {"factor": 1}, "both by position and by name"),
        ((source, out), {"factor": 1, "factor_": 1}, "named twice"),
        ((source,), {"factor": 1}, r"1 \(out\) of main: it is missing"),
    ]:
        with pytest.raises(wn.InputError, match=message):
            kernel(*arguments, **named, threads=2)


def test_a_binding_may_have_the_name_of_a_keyword(dev):
    names = ["threads", "in", "kernel"]
    kernel = dev.kernel(
        "".join(f"@group(1) @binding({i}) var<uniform> {name}: u32;" for i, name in enumerate(names))
        + """@group(0) @binding(0) var<storage, read_write> out: u32; override N = 1;
        @group(0) @binding(1) var<uniform> unused: u32;
        @compute @workgroup_size(N) fn sum() { out += threads + in + kernel; }"""
    )
    out, steps = dev.zeros(1, "u4"), dev.sequence()
    steps.add(kernel, out, threads_=1, in_=2, kernel=4, unused="ignored", threads=1)
    assert steps.run_and_read(out) == [7]
    with pytest.raises(wn.InputError, match="N is an override"):
        kernel(out, N=1, groups=1)


def test_a_module_gives_its_types_as_dtypes(dev):
    module = dev.module(STRUCTS)
    offsets = {
        "names": ["dt", "g", "n"],
        "formats": ["f4", "3f4", "u4"],
        "offsets": [0, 16, 28],
        "itemsize": 32,
    }
    assert module.dtype("Motion") == np.dtype(offsets)
    assert [module.dtype(name) for name in ("Pair", "mat2x3f", "array<vec3u, 2 + 3>")] == [
        np.dtype(("i4", (2,))),
        np.dtype(("f4", (2, 4))),
        np.dtype(("u4", (5, 4))),
    ]
    assert module.dtype("List", length=3).itemsize == 32
    assert dev.zeros(5, module.dtype("Pair")).shape == (5, 2)
    for name in ("Motoin", "", "array<", "vec3", None, "Pair junk", "vec3<Pair>", "f32[3]"):
        with pytest.raises(wn.ShaderError, match="declares: Motion, Two"):
            module.dtype(name)
    for name, length in [("List", None), ("Two", 1)]:
        with pytest.raises(wn.InputError, match="length="):
            module.dtype(name, length=length)


def test_bytes_are_uploaded_and_written_as_they_are(dev):
    buffer = dev.upload(b"12345")
    assert buffer.read().tolist() == [*b"12345"]
    buffer.write(b"abcde")
    assert buffer.read().tobytes() == b"abcde"
    (floats := dev.zeros((2, 1))).write(np.float32([1, 2]).tobytes())
    assert floats.read().tolist() == [[1], [2]]
    with pytest.raises(wn.DimensionMismatchError, match="5 bytes"):
        floats.write(b"12345")


def test_only_the_buffer_is_untyped_and_no_array_that_comes_from_it(dev):
    untyped = dev.upload(b"1234")
    for array in (untyped.read() // 2, np.zeros(4, untyped.dtype)):
        with pytest.raises(wn.InputError, match="holds uint8"):
            reader(dev, *FLOATS)(dev.upload(array))
    assert untyped.read().dtype.metadata is None
    assert dev.upload(bytearray([1, 2]), "f4").read().tolist() == [1, 2]


def test_columns_nest_and_lose_no_digit(dev):
    point = np.dtype([("x", "f4"), ("y", "f4")])
    dtype = np.dtype([("n", "u8"), ("points", point, 2)])
    renamed = np.array((7, [(1, 3), (2, 4)]), [("m", "u8"), ("q", "f4,f4", 2)])
    for data in ({"n": 7, "points": {"x": [1, 2], "y": [3, 4]}}, renamed):
        assert dev.upload(data, dtype).read().tobytes() == renamed.tobytes()
    assert dev.upload(namedtuple("Points", "y x")([3, 4], [1, 2]), point).read().tolist() == [(1, 3), (2, 4)]
    assert dev.upload([(2**60 + 1,), (1.0,)], [("n", "u8")]).read()["n"].tolist() == [2**60 + 1, 1]


def test_records_are_repacked_by_field_name(dev):
    dtype, rows = dev.module(STRUCTS).dtype("Motion"), [(0.5, (1, 2, 3), 7), (1.5, (4, 5, 6), 7)]
    for data in (
        rows,
        np.array(rows, PACKED),
        np.array([row[::-1] for row in rows], PACKED[::-1]),
        {"n": 7, "dt": [0.5, 1.5], "g": np.arange(1, 7).reshape(2, 3)},
        [dict(zip(dtype.names, row, strict=True)) for row in rows],
    ):
        (written := dev.zeros(2, dtype)).write(data)
        for found in (written.read(), dev.upload(data, dtype).read()):
            assert found.dtype == dtype and (found.astype(PACKED) == np.array(rows, PACKED)).all()
    assert dev.upload([], dtype).shape == (0,)
    for data, message in [
        (np.zeros(2, [*PACKED[:2]]), "needs a value for n"),
        (np.zeros((2, 8), "f4"), "takes a dict or a record"),
        (np.array(rows, "f8,3f8,i8"), "no member 'f0'"),
        ({"n": -1, "dt": 0, "g": (1, 2, 3)}, "field n: -1 does not fit uint32"),
        ({"n": [1, 2], "dt": [1, 2, 3], "g": (1, 2, 3)}, "different numbers of records"),
        ({"n": 1, "dt": 0, "g": (1, 2)}, "takes 3 values, not 2"),
        (([1, 2], np.ones((2, 3)), [1, 2]), "at dt, float32 takes a number"),
        ([rows[0], {"dt": 1}], r"at \[1\], the record needs a value for g"),
        ([[], rows], "takes .* values, not 2"),
        ({"n": 1, "dt": 1e39, "g": (1, 2, 3)}, "does not fit float32"),
    ]:
        with pytest.raises(wn.InputError, match=message):
            dev.upload(data, dtype)


@pytest.mark.parametrize("inner", ["f4", "f4,f4"])
@pytest.mark.parametrize("count", range(4))
def test_a_tuple_of_numpy_records_is_that_many_records(dev, inner, count):
    dtype = np.dtype([("a", inner), ("b", inner)])
    rows = np.arange(count * dtype.itemsize // 4, dtype="f4").view(dtype)
    for data in (tuple(rows), (rows, rows), (tuple(rows), tuple(rows)), [tuple(rows)]):
        assert dev.upload(data, dtype).read().tolist() == np.array(data).tolist()


def test_a_tuple_of_a_structs_inner_records_is_one_record(dev):
    inner = np.array([(1, 2), (3, 4)], "f4,f4")
    dtype = np.dtype([("a", inner.dtype), ("b", inner.dtype)])
    assert dev.upload(tuple(inner), dtype).read().tolist() == ((1, 2), (3, 4))


@pytest.mark.parametrize("shape", [(0,), (0, 3), (2, 0)])
def test_an_empty_array_without_fields_is_no_records(dev, shape):
    buffer = dev.upload(np.empty(shape), PACKED)
    buffer.write(np.empty(shape))
    assert (buffer.shape, buffer.dtype) == (shape, np.dtype(PACKED))
