import numpy as np
import pytest
from helpers import NO_DRIVER, run_script, tuned
from oracle import assert_exact

import wgpu_native_ffi as wn


@pytest.fixture
def gpu(dev):
    with wn.GpuAccelerator(tuned(dev)) as accelerator:
        yield accelerator


@pytest.mark.parametrize("offset", [0, 50])
def test_one_upload_answers_every_metric(gpu, dev, random, offset):
    x, q = random.standard_normal((900, 19)) + offset, random.standard_normal((12, 19)) + offset
    before = dev.memory.in_use
    gpu.upload_vectors(x)
    for _ in range(2):
        assert_exact(gpu.batch_cosine_search(q, 5), q, x, 5, "cosine")
        assert_exact(gpu.l2_search(q, 5), q, x, 5, "euclidean")
    assert_exact([each[None] for each in gpu.cosine_search(q[0], 900)], q[:1], x, 900, "cosine")
    np.testing.assert_allclose(gpu.batch_dot_product(q), q @ x.T, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(gpu.compute_norms(), np.linalg.norm(x, axis=1), rtol=1e-6)
    assert dev.memory.in_use - before < 1.2 * 4 * x.size
    assert (gpu.vector_count, gpu.dimension, gpu.chunk_count, gpu.device_info) == (900, 19, 1, dev.info)


def test_vectors_that_span_bindings(random):
    x = random.standard_normal((5000, 7)).astype("f4")
    with wn.Device(limits={"max_storage_buffer_binding_size": 65_536}) as device:
        gpu = wn.GpuAccelerator(device)
        gpu.upload_vectors(x.ravel(), dim=7)
        assert (gpu.chunk_count, gpu.max_storage_buffer_binding_size) == (3, 65_536)
        assert gpu.l2_search(x[-1], 1).ids == [4999]
        np.testing.assert_allclose(gpu.batch_dot_product(x[0]), x @ x[0], atol=1e-5)
        gpu.upload_norms(np.ones(5000))
        assert gpu.cosine_search(x[0], 1).ids == [np.argmax(x @ x[0])]


def test_cosine_divides_by_the_uploaded_norms_until_the_next_upload(gpu, dev):
    gpu.upload_vectors([[2, 0], [3, 4]])
    held = dev.memory.in_use
    gpu.upload_norms([8, 1])
    scores, ids = gpu.cosine_search([5, 0], 2)
    assert (scores.tolist(), ids.tolist()) == ([3, 0.25], [1, 0])
    gpu.upload_norms(gpu.compute_norms())
    assert gpu.cosine_search([5, 0], 2).scores == pytest.approx([1, 0.6]) and dev.memory.in_use == held
    gpu.upload_norms([8, 0])
    assert gpu.cosine_search([5, 0], 2).scores.tolist() == [0.25, 0]
    gpu.upload_vectors([[0, 1], [7, 0]])
    assert gpu.cosine_search([5, 0], 2).scores == pytest.approx([1, 0]) and dev.memory.in_use == held


def test_calls_that_need_no_upload(gpu):
    assert (gpu.vector_count, gpu.dimension, gpu.chunk_count) == (0, 0, 0)
    assert gpu.compute_norms([[3, 4]]).tolist() == [5]
    assert gpu.distance_matrix([[0, 0]], [[3, 4], [1, 0]]).tolist() == [[25, 1]]
    bits = gpu.f32_to_f16_batch(np.array([1, -2.5, 1e9], "f4"))
    assert (bits.dtype, bits.tolist()) == (np.uint16, [0x3C00, 0xC100, 0x7C00])
    assert gpu.f16_to_f32_batch(bits.tolist()).tolist() == [1, -2.5, np.inf]
    assert gpu.f16_to_f32_batch([]).shape == (0,)


def test_each_mistake_has_its_own_error_and_changes_nothing(gpu, dev):
    for call in (lambda: gpu.l2_search([1], 1), lambda: gpu.upload_norms([1]), gpu.compute_norms):
        with pytest.raises(wn.StateError, match="upload_vectors first"):
            call()
    gpu.upload_vectors(np.eye(3))
    held = dev.memory.in_use
    for call, error, message in [
        (
            lambda: gpu.cosine_search([1, 2], 1),
            wn.DimensionMismatchError,
            r"queries must have shape \(n, 3\)",
        ),
        (lambda: gpu.batch_dot_product([[1, 2]]), wn.DimensionMismatchError, "queries"),
        (lambda: gpu.upload_norms([1, 1]), wn.DimensionMismatchError, "3 vectors need as many norms"),
        (lambda: gpu.upload_norms([1, -1, 1]), wn.InputError, "row 1"),
        (lambda: gpu.upload_norms([1, 1, 1e-30]), wn.InputError, "norms: row 2"),
        (lambda: gpu.l2_search([1, 2, 3], 4), wn.InputError, "k is 4, but only 3"),
        (lambda: gpu.upload_vectors(np.ones(7), dim=2), wn.DimensionMismatchError, "dimension 2"),
        (lambda: gpu.upload_vectors(np.ones(7)), wn.DimensionMismatchError, "dim given"),
        (lambda: gpu.upload_vectors([[1, np.nan]]), wn.InputError, "row 0"),
        (lambda: gpu.f16_to_f32_batch([70_000]), wn.InputError, "uint16"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert gpu.l2_search([0, 0, 1], 1).ids == [2] and dev.memory.in_use == held
    gpu.close()
    with pytest.raises(wn.StateError, match="closed"):
        gpu.upload_vectors(np.eye(3))


def test_a_row_too_short_for_cosine_stops_only_cosine(gpu):
    gpu.upload_vectors([[1, 0], [1e-33, 0]])
    assert gpu.l2_search([0, 0], 1).ids == [1]
    with pytest.raises(wn.InputError, match="row 1"):
        gpu.cosine_search([1, 0], 1)


def test_it_is_always_webgpu():
    with pytest.raises(wn.NoAdapterError):
        wn.GpuAccelerator("cpu")
    script = "assert wn.GpuAccelerator.is_available() and wn.GpuAccelerator().device is wn.default_device()"
    run_script(script, env={"WGPU_NATIVE_FFI_DEVICE": "cpu"})


@pytest.mark.linux
def test_without_a_driver_it_is_not_available():
    script = (
        "assert not wn.GpuAccelerator.is_available(); pytest.raises(wn.NoAdapterError, wn.GpuAccelerator)"
    )
    run_script(script, env=NO_DRIVER)
