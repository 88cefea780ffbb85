"""The parallel primitives give NumPy's results."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import wgpu_native_ffi as wn
from wgpu_native_ffi import compute
from wgpu_native_ffi.compute.gpu import Gpu
from wgpu_native_ffi.compute.primitive_ops import TILE
from wgpu_native_ffi.gpu.internal import Span

NUMBERS = ["float32", "int32", "uint32"]
AWKWARD = {
    "f": [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-40, 6e-8, 65504],
    "i": [-(2**31), 2**31 - 1, -1, 0],
    "u": [0, 2**31, 2**32 - 1],
}
lengths = st.sampled_from([0, 1, 2, 255, 257, TILE - 1, TILE, TILE + 1, 16_385]) | st.integers(0, 50_000)
shapes = st.lists(st.sampled_from([0, 1, 2, 3, 9, 33, 70]), max_size=3) | st.sampled_from(
    [(70_001,), (3, 20_001), (20_001, 3), (600, 40)]
)
seeds = st.integers(0, 2**32)


def draw(shape, dtype, seed, finite=False):
    """Return values that are all distinct, or full of ties, or full of extremes, as the seed has it."""
    random = np.random.default_rng(seed)
    kind = np.dtype(dtype).kind
    if kind == "f":
        values = random.standard_normal(shape) * 10.0 ** random.integers(-3, 3, shape)
    else:
        values = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape)
    values = np.asarray(values).astype(dtype)
    if seed % 3 == 1 and values.size:
        values = random.choice(values.reshape(-1)[:5], shape)
    if seed % 3 == 2 and not (finite and kind == "f"):
        values = np.where(random.random(shape) < 0.3, random.choice(AWKWARD[kind], shape), values)
    return np.asarray(values).astype(dtype)


class Guarded:
    """An array in the middle of a larger buffer, at no particular alignment."""

    def __init__(self, device, array):
        self.guard = np.ones(3, array.dtype)
        self.whole = device.upload(np.concatenate([self.guard, array.reshape(-1), self.guard]))
        self.buffer = self.whole[3 : 3 + array.size].reshape(array.shape)

    def read(self):
        contents = self.whole.read()
        assert contents[:3].tobytes() == contents[-3:].tobytes() == self.guard.tobytes()
        return contents[3:-3].reshape(self.buffer.shape)


def computed(device, operation, *arrays, **options):
    """Run an operation with and without out=, on unaligned views, and check that both agree."""
    buffers = [Guarded(device, array).buffer for array in arrays]
    result = operation(*buffers, **options).read()
    out = Guarded(device, np.full_like(result, 77))
    assert operation(*buffers, out=out.buffer, **options) is out.buffer
    assert out.read().tobytes() == result.tobytes()
    return result


def assert_identical(got, expected):
    expected = np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert got.tobytes() == expected.tobytes()


def assert_total(got, function, x, **options):
    """Compare a sum or a cumsum with NumPy's: exactly for integers, and within the promise for floats."""
    if x.dtype.kind != "f":
        assert_identical(got, function(x, dtype=x.dtype, **options))
        return
    expected = function(x, dtype=np.float64, **options)
    assert (got.dtype, got.shape) == (np.float32, expected.shape)
    assert (np.abs(got - expected) <= 1e-5 * function(np.abs(x), dtype=np.float64, **options)).all()


@pytest.mark.parametrize("dtype", [*NUMBERS, "float16"])
@settings(max_examples=15)
@given(shape=shapes, seed=seeds)
def test_sum(webgpu, dtype, shape, seed):
    x = draw(shape, dtype, seed, finite=True)
    for axis in (None, *range(-1, x.ndim - 1)):
        assert_total(computed(webgpu, compute.sum, x, axis=axis), np.sum, x, axis=axis)


@pytest.mark.parametrize("dtype", [*NUMBERS, "float16"])
@settings(max_examples=12)
@given(shape=shapes.filter(all), seed=seeds)
@example(shape=(70_001,), seed=1)
@example(shape=(20_001, 3), seed=2)
def test_extremes_and_their_first_positions(webgpu, dtype, shape, seed):
    x = draw(shape, dtype, seed)
    for axis in (None, *range(-1, x.ndim - 1)):
        for name in ("min", "max"):
            positions = computed(webgpu, getattr(compute, f"arg{name}"), x, axis=axis)
            assert_identical(positions, getattr(x, f"arg{name}")(axis).astype(np.uint32))
            values = computed(webgpu, getattr(compute, name), x, axis=axis)
            expected = getattr(x, name)(axis).astype("float32" if dtype == "float16" else dtype)
            np.testing.assert_array_equal(values, expected, strict=True)


def test_infinity_and_nan_spread_through_sums_but_not_backwards(webgpu):
    x = webgpu.upload([[1, np.inf, 2], [np.inf, -np.inf, 0], [np.nan, 1, 1]], np.float16)
    np.testing.assert_array_equal(compute.sum(x, axis=-1), [np.inf, np.nan, np.nan])
    x = webgpu.upload([1, np.inf, np.nan, 1], np.float32)
    np.testing.assert_array_equal(compute.cumsum(x, exclusive=True), [0, 1, np.inf, np.nan])


@pytest.mark.parametrize("dtype", NUMBERS)
@settings(max_examples=15)
@given(length=lengths, seed=seeds)
def test_cumsum(webgpu, dtype, length, seed):
    x = draw(length, dtype, seed, finite=True)
    assert_total(computed(webgpu, compute.cumsum, x), np.cumsum, x)
    shifted = np.insert(x, 0, 0)[:-1]
    assert_total(computed(webgpu, compute.cumsum, x, exclusive=True), np.cumsum, shifted)


@pytest.mark.parametrize("length", [2 * TILE, 3 * TILE - 1, 8 * TILE, 9 * TILE + 1])
def test_cumsum_where_a_workgroup_takes_several_tiles(webgpu, monkeypatch, length):
    monkeypatch.setattr("wgpu_native_ffi.compute.primitive_ops.MIN_SCANNING_GROUPS", 1)
    x = draw(length, "int32", seed=0)
    assert_total(computed(webgpu, compute.cumsum, x), np.cumsum, x)


@pytest.mark.parametrize("dtype", NUMBERS)
@settings(max_examples=12)
@given(length=lengths, seed=seeds)
@example(length=50_000, seed=2)
def test_sort_and_argsort_are_stable(webgpu, dtype, length, seed):
    x = draw(length, dtype, seed)
    order = x.argsort(kind="stable")
    assert_identical(computed(webgpu, compute.argsort, x), order.astype(np.uint32))
    assert_identical(computed(webgpu, compute.sort, x), x[order])


@pytest.mark.parametrize("dtype", ["bool", *NUMBERS])
@settings(max_examples=12)
@given(length=lengths, share=st.sampled_from([0, 0.01, 0.5, 1]), seed=seeds)
def test_compress(webgpu, dtype, length, share, seed):
    x = draw(length, "float32", seed)
    is_kept = np.random.default_rng(seed).random(length) < share
    if dtype == "bool":
        condition = is_kept
    else:
        condition = np.where(is_kept, draw(length, dtype, seed), np.array(-0.0).astype(dtype))
    expected = x[condition != 0]
    buffers = [Guarded(webgpu, array).buffer for array in (condition, x)]
    assert_identical(compute.compress(*buffers).read(), expected)

    out = Guarded(webgpu, np.zeros_like(expected))
    count = Guarded(webgpu, np.array(77, np.uint32))
    assert compute.compress(*buffers, out=out.buffer, count=count.buffer) is out.buffer
    assert_identical(out.read(), expected)
    assert count.read() == len(expected)
    assert_identical(compute.compress(*buffers, out=webgpu.zeros(length)).read(), expected)


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
@settings(max_examples=12)
@given(shape=shapes, row_shape=st.sampled_from([(), (1,), (3,), (2, 0)]), seed=seeds)
def test_take(webgpu, dtype, shape, row_shape, seed):
    x = draw((100, *row_shape), "float32", seed)
    indices = np.asarray(
        np.random.default_rng(seed).integers(-100 if dtype == "int32" else 0, 100, shape), dtype
    )
    for axis in (0, None) if x.size else (0,):
        assert_identical(computed(webgpu, compute.take, x, indices, axis=axis), x.take(indices, axis))


@pytest.mark.parametrize("dtype", ["f8", "2f2", [("position", "3f4"), ("id", "u4")]], ids=str)
def test_take_copies_rows_of_any_dtype(webgpu, random, dtype):
    x = np.frombuffer(random.bytes(9 * np.dtype(dtype).itemsize), dtype)
    rows = compute.take(webgpu.upload(x)[1:], webgpu.upload([7, 0, -2], np.int32), axis=0)
    assert_identical(rows.read(), x[[8, 1, 7]])


@settings(max_examples=15)
@given(length=lengths, bins=st.sampled_from([1, 7, 2048, 2049, 10_000]), seed=seeds)
def test_bincount(webgpu, length, bins, seed):
    x = np.random.default_rng(seed).integers(0, bins, length).astype("int32" if seed % 2 else "uint32")
    counts = computed(webgpu, compute.bincount, x, length=bins)
    assert_identical(counts, np.bincount(x, minlength=bins).astype(np.uint32))


def test_millions_of_values_need_more_levels_and_more_workgroups_than_a_grid_has(random):
    length = TILE * TILE + 5
    with wn.Device(limits={"max_compute_workgroups_per_dimension": 1024}) as device:
        x = np.full(length, 0.1, np.float32)  # The rounding errors of equal terms do not cancel.
        buffer = device.upload(x)
        assert_total(compute.sum(buffer).read(), np.sum, x)
        assert_total(compute.cumsum(buffer).read(), np.cumsum, x)

        keys = random.integers(0, 2**32, 1025 * TILE, np.uint32)
        buffer = device.upload(keys)
        assert_identical(compute.take(buffer, compute.argsort(buffer)).read(), np.sort(keys))


@pytest.mark.hardware
def test_a_gigabyte_of_values(random):
    keys = random.integers(0, 2**32, 2**28, np.uint32)
    with wn.Device() as device:
        buffer = device.upload(keys)
        assert compute.argmax(buffer).item() == keys.argmax()
        assert_total(compute.cumsum(buffer).read(), np.cumsum, keys)
        assert_identical(compute.take(buffer, compute.argsort(buffer)).read(), np.sort(keys))


def test_a_buffer_as_large_as_a_binding_works_and_a_larger_one_is_refused():
    with wn.Device(limits={"max_storage_buffer_binding_size": 4096}) as device:
        x = device.upload(np.arange(1025, 0, -1), np.int32)
        assert compute.sort(x[:1024]).read().tolist() == list(range(2, 1026))
        with pytest.raises(wn.ValidationError, match="a binding of 4,100 bytes"):
            compute.sum(x)


@pytest.mark.parametrize("operation", ["cumsum", "sort"])
def test_out_may_be_the_input_or_another_part_of_its_buffer(webgpu, random, operation):
    x = random.integers(0, 100, 10_000, np.int32)
    expected = getattr(np, operation)(x[:5000]).astype(np.int32)
    buffer = webgpu.upload(x)
    getattr(compute, operation)(buffer[:5000], out=buffer[5000:])
    assert_identical(buffer.read(), np.concatenate([x[:5000], expected]))
    getattr(compute, operation)(buffer[:5000], out=buffer[:5000])
    assert_identical(buffer.read(), np.tile(expected, 2))
    with pytest.raises(wn.InputError, match="out overlaps"):
        getattr(compute, operation)(buffer[:5000], out=buffer[1:5001])


OUT_OF_RANGE = {
    "take, negative": (
        lambda x, out, count: compute.take(x, x, out=out),
        [0, -6, 1, 1, 1],
        [0, 0, -6, -6, -6],
    ),
    "take, large": (
        lambda x, out, count: compute.take(x, x, out=out),
        [1, 5, 2**31 - 1, 0, 0],
        [5, 0, 0, 1, 1],
    ),
    "bincount": (
        lambda x, out, count: compute.bincount(x, 5, out=out.reinterpret(np.uint32)),
        [4, 5, -1, 4, 0],
        [1, 0, 0, 0, 2],
    ),
    "compress": (
        lambda x, out, count: compute.compress(x, x, out=out[:2], count=count),
        [3, 0, 4, 5, 6],
        [3, 4, 9, 9, 9],
    ),
}


@pytest.fixture
def bindings_include_the_guards(monkeypatch):
    """Bind up to the end of each allocation. Otherwise an adapter may drop a stray write, and so hide it."""
    window = Gpu.window

    def wide_window(gpu, span, unit):
        (block, offset, _), first = window(gpu, span, unit)
        return Span(block, offset, block.size - offset), first

    monkeypatch.setattr(Gpu, "window", wide_window)


@pytest.mark.usefixtures("bindings_include_the_guards")
@pytest.mark.parametrize("case", OUT_OF_RANGE)
def test_an_index_out_of_range_fails_the_next_read_once_and_writes_nothing_outside(webgpu, case):
    operation, values, expected = OUT_OF_RANGE[case]
    x = webgpu.upload(values, np.int32)
    out = Guarded(webgpu, np.full(5, 9, np.int32))
    for finish in (out.read, webgpu.wait):
        operation(x, out.buffer, webgpu.zeros((), np.uint32))
        with pytest.raises(wn.InputError, match="out of range"):
            finish()
        assert out.read().tolist() == expected


def test_bad_arguments_are_refused(dev, plain):
    x = dev.zeros(6)
    indices = dev.zeros(6, np.uint32)
    closed = dev.zeros(6)
    closed.close()
    within_a_word = dev.zeros(14, np.float16)[1:13].reinterpret(np.float32)
    for error, message, call in [
        (wn.InputError, "must be a Buffer, not ndarray", lambda: compute.sum(np.ones(3))),
        (wn.InputError, "not float64", lambda: compute.sum(dev.upload([1.0]))),
        (wn.InputError, "not float16", lambda: compute.sort(dev.zeros(4, np.float16))),
        (wn.InputError, "indices must hold", lambda: compute.take(x, x)),
        (wn.InputError, "axis", lambda: compute.sum(x, axis=1)),
        (wn.InputError, "no axes", lambda: compute.sum(x[0], axis=0)),
        (wn.InputError, "axis must be None, or 0", lambda: compute.take(x, indices, axis=1)),
        (wn.InputError, "no values", lambda: compute.argmax(x[:0])),
        (wn.InputError, "every index", lambda: compute.take(x[:0], indices)),
        (wn.InputError, "multiple of 4", lambda: compute.take(dev.zeros(8, np.uint8), indices)),
        (wn.InputError, "length", lambda: compute.bincount(indices, 0)),
        (wn.InputError, "True or False", lambda: compute.cumsum(x, exclusive="no")),
        (wn.InputError, "out must hold uint32", lambda: compute.argsort(x, out=dev.zeros(6))),
        (wn.InputError, "out overlaps x", lambda: compute.take(x, indices, out=x)),
        (wn.InputError, "out overlaps x", lambda: compute.sum(x, out=x[2])),
        (wn.InputError, "count overlaps", lambda: compute.compress(indices, x, count=indices[0])),
        (wn.InputError, "another device", lambda: compute.cumsum(x, out=plain.zeros(6))),
        (wn.InputError, "another device", lambda: compute.compress(plain.zeros(6), x)),
        (wn.InputError, "Sequence of the Buffers' device", lambda: compute.sum(x, sequence=plain.sequence())),
        (wn.InputError, "both out= and count=", lambda: compute.compress(x, x, sequence=dev.sequence())),
        (wn.DimensionMismatchError, "one axis", lambda: compute.sort(x.reshape(2, 3))),
        (wn.DimensionMismatchError, r"shape \(\)", lambda: compute.sum(x, out=dev.zeros(2))),
        (wn.DimensionMismatchError, "condition has", lambda: compute.compress(x[:5], x)),
        (
            wn.DimensionMismatchError,
            "room for 2 values, but 6",
            lambda: compute.compress(dev.upload(np.ones(6, bool)), x, out=dev.zeros(2)),
        ),
        (wn.ValidationError, "not at byte 2", lambda: compute.sum(within_a_word)),
        (wn.ValidationError, "not at byte 2", lambda: compute.norms(within_a_word)),
        (wn.ValidationError, "not at byte 2", lambda: compute.cumsum(x, out=within_a_word)),
        (wn.StateError, "closed", lambda: compute.sort(closed)),
        (wn.StateError, "closed", lambda: compute.sort(x, out=closed)),
    ]:
        with pytest.raises(error, match=message):
            call()
