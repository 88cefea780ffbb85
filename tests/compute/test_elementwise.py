import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wgpu_native_ffi as wn
from wgpu_native_ffi import compute


@settings(max_examples=12)
@given(length=st.sampled_from([0, 1, 1023, 1024, 1025, 5000]), offset=st.integers(0, 70))
def test_any_length_and_offset_gives_numpys_result_and_writes_nothing_else(webgpu, length, offset):
    a = np.random.default_rng(length).integers(-9, 9, offset + length).astype(np.float32)
    out = webgpu.upload(np.full(length + 2, 77, np.float32))
    relu = compute.elementwise("out = max(a + b, 0.0)")
    relu(a=webgpu.upload(a)[offset:], b=1.0, out=out[1 : length + 1])
    assert out.read().tolist() == [77, *np.maximum(a[offset:] + 1, 0), 77]


def test_a_new_result_has_the_inputs_shape_and_starts_as_zeros(dev):
    a = dev.upload([[1, -2], [3, -4]], np.int32)
    compute.elementwise("out = a * 9")(a=a).close()  # The next result gets this memory.
    positive = compute.elementwise("if a > 0 { out = a; }")(a=a).read()
    assert (positive.dtype, positive.tolist()) == (np.int32, [[1, 0], [3, 0]])


def test_numbers_have_their_types_and_i_is_the_index(dev):
    operation = compute.elementwise("out = select(0.0, scale * f32(i % period) + f32(shift / 2), is_on)")
    for scale in (0.5, np.float64(2)):
        out = operation(scale=scale, period=np.uint32(3), shift=-5, is_on=True, out=dev.zeros(4))
        assert out.read().tolist() == [scale * (i % 3) - 2 for i in range(4)]


def test_every_kind_of_assignment_writes_its_buffer(dev):
    buffers = {name: dev.upload([8], np.uint32) for name in "abcdex"}
    statements = (
        "a += 1; b <<= 1; c++; d--; // x = 0\n var v = vec2u(); v.x = x; if e == 8 && e >= x { e = v.x * 5; }"
    )
    assert compute.elementwise(statements)(**buffers) is None
    assert [buffer.item() for buffer in buffers.values()] == [9, 16, 9, 7, 40, 8]


def test_a_result_may_be_an_input_or_share_its_buffer(webgpu):
    x = webgpu.upload(np.arange(6000), np.float32)
    add = compute.elementwise("out = a + b")
    add(a=x, b=x, out=x)
    add(a=x[:2000], b=x[1:2001], out=x[4000:])
    assert x.read().tolist() == [*range(0, 8000, 2), *range(2, 8002, 4)]
    for arguments in ({"a": x[1:], "b": 1.0, "out": x[:-1]}, {"a": x, "b": x[0], "out": x}):
        with pytest.raises(wn.InputError, match="out is written, and overlaps"):
            add(**arguments)
    with pytest.raises(wn.InputError, match="overlaps"):
        compute.elementwise("a = 1; b = 2")(a=x, b=x)


@pytest.mark.parametrize("shape", [(), (1,), (5,), (4, 1), (4, 5), (3, 1, 1), (3, 4, 1), (1, 4, 5)])
def test_a_smaller_buffer_is_broadcast_as_in_numpy(dev, random, shape):
    x, small = (random.integers(100, size=size, dtype=np.int32) for size in ((3, 4, 5), shape))
    result = compute.elementwise("out = x - small")(small=dev.upload(small), x=dev.upload(x))
    np.testing.assert_array_equal(result.read(), x - small, strict=True)


def test_views_may_lie_farther_apart_than_a_binding_reaches():
    with wn.Device(limits={"max_storage_buffer_binding_size": 4096}) as device:
        x = device.upload(np.arange(5000), np.float32)
        increment = compute.elementwise("out = a + 1")
        increment(a=x[:2], out=x[-2:])
        assert x.read()[-3:].tolist() == [4997, 1, 2]
        with pytest.raises(wn.ValidationError, match="a needs a binding of 20,000 bytes"):
            increment(a=x)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("out = c;", "identifier: `c`"),
        ("out = a + n;", "Add"),
        ("out = n;", "cannot convert"),
        ("out = (", ""),
    ],
)
def test_an_error_shows_the_users_line_and_the_types(dev, line, cause):
    with pytest.raises(wn.ShaderError) as caught:
        compute.elementwise(f"let unused = n;\n{line}\nout += a")(a=dev.zeros(2), n=1)
    message = str(caught.value)
    assert "a: f32, n: i32, out: f32" in message and cause in message and "wn_" not in message
    shown = [text for text in message.split("\n") if text.startswith("  2 │") and text.endswith(line)]
    assert shown or not cause


def test_bad_arguments_are_refused(dev, plain):
    x = dev.zeros(4)
    add = compute.elementwise("out = a + b")
    for error, message, call in [
        (wn.InputError, "no variable 'ot'", lambda: add(a=x, b=x, ot=x)),
        (wn.InputError, "b must be a Buffer, not list", lambda: add(a=x, b=[1, 2, 3, 4])),
        (wn.InputError, "out must be a Buffer", lambda: add(a=x, b=x, out=1.0)),
        (wn.InputError, "not float64", lambda: add(a=x, b=dev.upload(np.ones(4)))),
        (wn.InputError, "At least one", lambda: add(a=1.0, b=2.0)),
        (wn.InputError, "Pass out=", lambda: add(a=x, b=dev.zeros(4, np.int32))),
        (wn.InputError, "another device", lambda: add(a=x, b=plain.zeros(4))),
        (wn.InputError, "b is 1,099,511,627,776", lambda: add(a=dev.zeros(4, np.int32), b=2**40)),
        (wn.InputError, "assign to none", lambda: compute.elementwise("let out = a")(a=x, out=dev.zeros(4))),
        (wn.InputError, "must be a str", lambda: compute.elementwise(None)),
        (wn.DimensionMismatchError, r"b has the shape \(3,\)", lambda: add(a=x, b=x[:3])),
        (wn.DimensionMismatchError, "b has", lambda: add(a=dev.zeros((2, 3)), b=dev.zeros((3, 2)))),
        (wn.DimensionMismatchError, "b has", lambda: add(a=dev.zeros((2, 3, 4)), b=dev.zeros((2, 1, 4)))),
        (wn.DimensionMismatchError, "a has", lambda: add(a=x, b=1.0, out=dev.zeros(1))),
        (wn.InputError, "does not fit f32", lambda: add(a=x, b=1e300)),
        (wn.ShaderError, "pass out=", lambda: compute.elementwise("out = u32(a)")(a=x)),
        (wn.ShaderError, "`return`", lambda: compute.elementwise("return a")),
        (wn.ShaderError, "redefinition", lambda: compute.elementwise("var out = a; out += 1")(a=x)),
    ]:
        with pytest.raises(error, match=message):
            call()
