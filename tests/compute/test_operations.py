import numpy as np
import pytest
from helpers import tuned
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import METRICS, true_scores

import wgpu_native_ffi as wn
from wgpu_native_ffi.gpu.runtime import transfers

SIZES = st.sampled_from([1, 2, 3, 7, 33, 127, 130])


def assert_scores(got, queries, rows, metric):
    assert got.dtype == np.float32 and got.shape == (len(queries), len(rows))
    rows = rows.astype("f4").astype("f8")
    for query, line in zip(queries.astype("f4").astype("f8"), got, strict=True):
        true, allowed = true_scores(query, rows, metric)
        assert (np.abs(line - true) <= allowed).all()


def assert_bits(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    nan, bits = np.isnan(expected), f"u{expected.itemsize}"
    np.testing.assert_array_equal(np.isnan(got), nan)
    np.testing.assert_array_equal(got[~nan].view(bits), expected[~nan].view(bits))


def offset_view(device, array):
    """A view that starts one row into its buffer, so at no particular alignment."""
    return device.upload(np.concatenate([np.full_like(array[:1], np.nan), array, array[:1] * np.nan])).view(
        1, len(array) + 1
    )


@pytest.fixture(scope="module")
def cramped():
    with wn.Device(vram_budget=2**20, limits={"max_storage_buffer_binding_size": 8192}) as device:
        yield device
        assert device.memory.in_use == 0 and device.memory.peak <= 2**20


@settings(max_examples=20)
@given(m=SIZES, k=SIZES, n=SIZES)
def test_matmul_of_any_shape(engine, m, k, n):
    random = np.random.default_rng([m, k, n])
    a, b = random.standard_normal((m, k)), random.standard_normal((k, n))
    assert_scores(wn.matmul(a, b, device=engine), a, b.T, "dot")


@pytest.mark.parametrize("metric", METRICS)
@settings(max_examples=8)
@given(m=st.sampled_from([1, 5, 8]), k=SIZES, n=SIZES, offset=st.sampled_from([0, 1e4]))
def test_pairwise_scores_of_any_shape(engine, metric, m, k, n, offset):
    random = np.random.default_rng([m, k, n])
    q, x = random.standard_normal((m, k)) + offset, random.standard_normal((n, k)) + offset
    x[-1] = 0
    assert_scores(wn.pairwise_scores(q, x, metric=metric, device=engine), q, x, metric)


BATCHES = st.sampled_from(
    [((5,), (5,)), ((5,), ()), ((), (5,)), ((1,), (5,)), ((5,), (1,)), ((0,), (1,)), ((), ())]
)


@settings(max_examples=25)
@given(batches=BATCHES, m=SIZES, k=SIZES, n=SIZES, transpose_b=st.booleans(), dtype=st.sampled_from("ef"))
def test_batched_and_transposed_products_of_arrays_and_buffers(engine, batches, m, k, n, transpose_b, dtype):
    random = np.random.default_rng([m, k, n])
    a = random.integers(-9, 9, (*batches[0], k, m)).astype(dtype).swapaxes(-1, -2)
    b = random.integers(-9, 9, (*batches[1], k, n)).astype(dtype)
    expected = a.astype(np.float32) @ b.astype(np.float32)  # Sums of small whole numbers are exact.
    b = b.swapaxes(-1, -2) if transpose_b else b
    operands = [(a, b)]
    if engine != "cpu":
        operands += [(a, engine.device.upload(b)), (engine.device.upload(a), engine.device.upload(b))]
    for left, right in operands:
        product = wn.matmul(left, right, transpose_b=transpose_b, device=engine)
        np.testing.assert_array_equal(np.asarray(product), expected, strict=True)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((300, 3, 4), (300, 4, 2)), ((2, 3, 2100), (2, 2100, 2)), ((4,), (5, 4, 3)), ((5, 3, 4), (4,))],
)
def test_batches_of_many_or_large_matrices_and_of_vectors(cramped, random, a_shape, b_shape):
    a, b = (random.integers(-9, 9, shape).astype(np.float32) for shape in (a_shape, b_shape))
    for device in (cramped, "cpu"):
        np.testing.assert_array_equal(wn.matmul(a, b, device=device), a @ b, strict=True)
    np.testing.assert_array_equal(wn.matmul(cramped.upload(a), cramped.upload(b)).read(), a @ b, strict=True)


@pytest.mark.parametrize(("start", "length"), [(0, 8), (0, 6), (2, 8), (8, 16), (2, 0)])
def test_a_conversion_writes_only_to_out(webgpu, start, length):
    for convert, source, target in [(wn.to_float16, "f4", "f2"), (wn.to_float32, "f2", "f4")]:
        whole = webgpu.zeros(40, target)
        convert(webgpu.upload(np.ones(length), source), out=whole[start : start + length])
        assert np.flatnonzero(whole.read()).tolist() == list(range(start, start + length))


def test_the_distances_of_rows_to_themselves_are_exact_zeros(engine, random):
    x = random.standard_normal((100, 50)) + 100
    distances = wn.pairwise_scores(x, x, device=engine)
    assert not distances.diagonal().any()
    assert_scores(distances, x, x, "euclidean")


@pytest.mark.parametrize(
    "shape", [(5,), (300, 1), (257, 3), (70, 128), (9, 769), (2, 3, 7), (3, 4097), (1_000_003,)]
)
def test_norms_of_any_shape(engine, random, shape):
    x = random.standard_normal(shape).astype("f4")
    got = wn.norms(x, device=engine)
    assert (got.dtype, got.shape) == (np.float32, shape[:-1])
    np.testing.assert_allclose(got, np.linalg.norm(x.astype("f8"), axis=-1), rtol=1e-6)


def test_norms_neither_overflow_nor_underflow_and_pass_nan_on(engine):
    x = [[3e30, 4e30], [3e-30, 4e-30], [0, 0], [np.inf, 1], [np.nan, 1], [3, 4]]
    np.testing.assert_allclose(wn.norms(x, device=engine), [5e30, 5e-30, 0, np.inf, np.nan, 5], rtol=1e-6)


@pytest.mark.parametrize("metric", METRICS)
def test_a_nan_spoils_only_its_own_scores(engine, metric):
    got = wn.pairwise_scores([[1, 2], [np.nan, 0]], [[0, 1], [1, np.nan]], metric=metric, device=engine)
    assert np.isnan(got).tolist() == [[False, True], [True, True]]


def test_every_half_converts_exactly_and_comes_back(engine):
    bits = np.arange(2**16, dtype=np.uint16)
    with np.errstate(invalid="ignore"):
        expected = bits.view(np.float16).astype(np.float32)
    for halves in (bits, bits.view(np.float16), bits.astype(">u2")):
        assert_bits(wn.to_float32(halves, device=engine), expected)
    assert_bits(wn.to_float16(expected, device=engine), bits.view(np.float16))


def test_rounding_to_float16_equals_numpys_at_every_boundary(engine, random):
    finite = np.append(np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype("f8"), 65536)
    ties = ((finite[1:] + finite[:-1]) / 2).astype("f4").view("u4")
    special = np.array([1, 0x007FFFFF, 0x7F7FFFFF, 0x7F800000, 0x7F800001, 0x7FFFFFFF], "u4")
    bits = np.concatenate([ties - 1, ties, ties + 1, special, random.integers(0, 2**31, 200_001, "u4")])
    values = np.concatenate([bits, bits | 0x80000000])[1:].view("f4")
    with np.errstate(all="ignore"):
        assert_bits(wn.to_float16(values, device=engine), values.astype("f2"))


def test_float64_is_rounded_once(engine):
    assert wn.to_float16([1 + 2**-11 + 2**-40], device=engine) == np.float16(1 + 2**-10)


@pytest.mark.parametrize("shape", [(), (0,), (1,), (3, 3), (0, 4), (2049, 1, 3)])
def test_conversions_keep_the_shape(engine, random, shape):
    x = np.asarray(random.standard_normal(shape), "f4").T
    assert_bits(np.asarray(wn.to_float16(x, device=engine)), x.astype("f2"))
    assert_bits(np.asarray(wn.to_float32(x.astype("f2"), device=engine)), x.astype("f2").astype("f4"))


def test_vectors_and_empty_operands_follow_numpy(engine):
    for a, b in [
        ((3,), (3,)),
        ((3,), (3, 2)),
        ((2, 3), (3,)),
        ((0, 3), (3, 2)),
        ((2, 0), (0, 4)),
        ((2, 3), (3, 0)),
    ]:
        left, right = np.arange(np.prod(a)).reshape(a), np.arange(np.prod(b)).reshape(b)
        np.testing.assert_array_equal(
            wn.matmul(left, right, device=engine), (left @ right).astype("f4"), strict=True
        )
    assert wn.pairwise_scores([0, 0], [[3, 4]], device=engine).tolist() == [5]
    assert wn.norms(np.ones((2, 0)), device=engine).tolist() == [0, 0]


def test_buffers_give_buffers_and_nothing_crosses_to_the_host(webgpu, random, monkeypatch):
    a, b = random.standard_normal((7, 5), "f4"), random.standard_normal((5, 9), "f4")
    left, right, halves = (offset_view(webgpu, each) for each in (a, b, a.astype("f2")))
    with monkeypatch.context() as patch:
        patch.delattr(transfers.Readback, "__init__")
        patch.delattr(transfers, "write")
        results = [wn.matmul(left, right), wn.pairwise_scores(halves, left, metric="cosine"), wn.norms(left)]
        results += [wn.to_float16(left), wn.to_float32(halves), wn.matmul(left.view(0, 0), right)]
    product, cosines, lengths, narrow, wide, empty = (each.read() for each in results)
    assert_scores(product, a, b.T, "dot")
    assert_scores(cosines, a.astype("f2"), a, "cosine")
    np.testing.assert_allclose(lengths, np.linalg.norm(a, axis=1), rtol=1e-6)
    assert_bits(narrow, a.astype("f2"))
    assert_bits(wide, a.astype("f2").astype("f4"))
    assert empty.shape == (0, 9)
    assert_scores(wn.matmul(left, b).read(), a, b.T, "dot")


@pytest.mark.parametrize(("m", "k", "n"), [(45, 70, 61), (3, 2500, 5), (2, 3, 3000)])
def test_buffers_larger_than_a_binding(cramped, random, m, k, n):
    a, b = random.standard_normal((m, k), "f4"), random.standard_normal((k, n), "f4")
    left, right, rows = (offset_view(cramped, each) for each in (a, b, b.T))
    assert_scores(wn.matmul(left, right).read(), a, b.T, "dot")
    for metric in ("euclidean", "cosine"):
        assert_scores(wn.pairwise_scores(left, rows, metric=metric).read(), a, b.T, metric)
    np.testing.assert_allclose(wn.norms(right).read(), np.linalg.norm(b, axis=1), rtol=1e-6)
    assert_bits(wn.to_float32(wn.to_float16(right)).read(), b.astype("f2").astype("f4"))


@pytest.mark.parametrize("shape", [(80_000, 5), (2, 200_001)])
@pytest.mark.parametrize("where", ["cpu", "cramped"])
def test_arrays_larger_than_the_budget(cramped, random, where, shape):
    device = cramped if where == "cramped" else tuned("cpu", block_values=100_000)
    x = random.standard_normal(shape, "f4")
    assert_scores(wn.matmul(x[:2], x.T, device=device), x[:2], x, "dot")
    for metric in ("euclidean", "cosine"):
        assert_scores(wn.pairwise_scores(x[:2], x, metric=metric, device=device), x[:2], x, metric)
    np.testing.assert_allclose(wn.norms(x, device=device), np.linalg.norm(x.astype("f8"), axis=1), rtol=1e-6)
    assert_bits(
        wn.to_float32(wn.to_float16(x.T, device=device), device=device), x.T.astype("f2").astype("f4")
    )


def test_arrays_and_halves_beside_buffers_go_in_blocks_too(cramped, random):
    x = random.standard_normal((2200, 128)).astype("f2")
    one, halves = cramped.upload(x[:1], "f4"), cramped.upload(x[:1400])
    assert_scores(wn.pairwise_scores(one, x, metric="cosine").read(), x[:1], x, "cosine")
    assert_scores(wn.matmul(one, x.T).read(), x[:1], x, "dot")
    assert_scores(wn.pairwise_scores(halves, one).read(), x[:1400], x[:1], "euclidean")
    np.testing.assert_allclose(wn.norms(halves).read(), np.linalg.norm(x[:1400].astype("f8"), axis=1), 1e-6)


@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine"])
def test_long_sums_of_equal_terms_keep_their_accuracy(engine, metric):
    q, x = np.full((1, 2048), 0.3), np.full((1, 2048), 0.6)
    assert_scores(wn.pairwise_scores(q, x, metric=metric, device=engine), q, x, metric)


def test_a_result_larger_than_the_budget(cramped, random):
    a, b = random.standard_normal((600, 3)), random.standard_normal((3, 500))
    assert_scores(wn.matmul(a, b, device=cramped), a, b.T, "dot")
    with cramped.upload(a, "f4") as left, pytest.raises(wn.OutOfMemoryError):
        wn.matmul(left, b)


@pytest.mark.hardware
def test_operations_on_gigabytes():
    with wn.Device(vram_budget=16 * 2**30) as device:
        assert device.info.is_hardware
        column = np.arange(30_001, dtype="f4")[:, None] % 1000
        with wn.matmul(device.upload(column), column.T[:, :20_001]) as product:  # 2.4 GB
            np.testing.assert_array_equal(product.view(30_000 - 1).read()[0], 999 * column[:20_001, 0])
            lengths = column[:, 0] * np.linalg.norm(column[:20_001].astype("f8"))
            np.testing.assert_allclose(wn.norms(product).read(), lengths, rtol=1e-5)
            assert wn.to_float16(product).view(29_999).read()[0, -1000:-990].tolist() == [
                np.float16(999 * i) for i in range(1, 11)
            ]


def test_bad_operands_are_refused(dev):
    for call, error in [
        (lambda: wn.matmul(np.ones((2, 3)), np.ones((2, 3))), wn.DimensionMismatchError),
        (lambda: wn.matmul(np.ones((2, 2, 2, 2)), np.ones((2, 2))), wn.DimensionMismatchError),
        (lambda: wn.matmul(np.ones((2, 2, 2)), np.ones((3, 2, 2))), wn.DimensionMismatchError),
        (lambda: wn.matmul(np.ones((2, 3)), np.ones((3, 2)), transpose_b=True), wn.DimensionMismatchError),
        (lambda: wn.matmul(dev.zeros(2), np.ones(2), out=dev.zeros(())), wn.InputError),
        (lambda: wn.norms(np.ones(2), sequence=dev.sequence()), wn.InputError),
        (lambda: wn.matmul(x := dev.zeros((2, 2)), x, out=x), wn.InputError),
        (lambda: wn.pairwise_scores(np.ones((2, 3)), np.ones((3, 2))), wn.DimensionMismatchError),
        (lambda: wn.pairwise_scores([1], [1], metric="manhattan"), wn.InputError),
        (lambda: wn.norms(3.0), wn.DimensionMismatchError),
        (lambda: wn.norms(["a"]), wn.InputError),
        (lambda: wn.norms(dev.zeros(3, "i4")), wn.InputError),
        (lambda: wn.norms(dev.zeros(3), device="cpu"), wn.InputError),
        (lambda: wn.to_float16(dev.zeros(3, "f8")), wn.InputError),
        (lambda: wn.to_float32(np.ones(3, "f4")), wn.InputError),
        (lambda: wn.to_float32(np.ones(3, "i2")), wn.InputError),
    ]:
        with pytest.raises(error):
            call()
