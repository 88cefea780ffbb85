"""Vectors that are on the GPU already give the same bits as arrays, and stay there."""

import numpy as np
import pytest
from helpers import filled, tuned
from oracle import assert_same

import wgpu_native_ffi as wn
from wgpu_native_ffi.gpu.runtime import transfers
from wgpu_native_ffi.gpu.runtime.queue import Queue


@pytest.mark.parametrize(
    ("metric", "given", "stored"),
    [("cosine", "float32", "float32"), ("l2", "float32", "float16"), ("dot", "float16", "float32")],
)
def test_adding_and_asking(webgpu, random, metric, given, stored):
    x = (random.standard_normal((2000, 7)) + 5).astype(given)
    x[5] = 0
    on_gpu = webgpu.upload(x)
    one, other = (wn.FlatIndex(7, metric=metric, dtype=stored, device=tuned(webgpu)) for _ in range(2))
    one.add(x[1:])
    other.add(on_gpu.view(1, 1999))
    assert other.add(on_gpu.view(1999).reshape(7)) == [1998]
    assert (other.get(other.ids) == one.get(one.ids)).all()
    assert_same(other.search(on_gpu.view(3, 40), 5), one.search(x[3:40], 5))
    assert_same(other.search(on_gpu.view(3, 4).reshape(7), 5), one.search(x[3], 5))
    radius = one.search(x[3], 100).scores[-1]
    for pair in zip(
        other.search_radius(on_gpu.view(3, 9), radius), one.search_radius(x[3:9], radius), strict=True
    ):
        assert_same(*pair)


def test_buffers_larger_than_a_binding_and_queries_that_are_asked_again(random, monkeypatch):
    monkeypatch.setenv("WGPU_NATIVE_FFI_CHECKED", "1")
    x = random.standard_normal((900, 7), np.float32)
    with wn.Device(limits={"max_storage_buffer_binding_size": 8192}) as device:
        on_gpu = device.upload(x)
        one, other = (
            wn.IvfIndex(
                7, n_list=60, nprobe=1, training_sample_size=200, device=tuned(device, min_capacity=0)
            )
            for _ in "ab"
        )
        one.build(x)
        other.build(on_gpu)
        assert_same(other.search(on_gpu, 15), one.search(x, 15))
        assert_same(wn.knn(on_gpu.view(0, 5), on_gpu, 3), wn.knn(x[:5], x, 3, device=device))
        assert (wn.kmeans(on_gpu, 4).centroids == wn.kmeans(x, 4, device=device).centroids).all()


def test_cosine_lists_are_trained_on_directions(dev):
    index = wn.IvfIndex(2, metric="cosine", n_list=2, device=dev)
    index.build(dev.upload(np.float32([[8, 0], [1e-20, 0], [0, 2], [0, 1e9]])))
    np.testing.assert_allclose(sorted(index.centroids.tolist()), [[0, 1], [1, 0]], atol=1e-6)


def test_the_vectors_do_not_pass_through_the_host(dev, random, monkeypatch):
    on_gpu, moved = dev.upload(random.standard_normal((4000, 128), np.float32)), []
    read, write = transfers.Readback.copy_into, Queue.write_unannounced
    monkeypatch.setattr(transfers.Readback, "copy_into", lambda *a: (moved.append(a[1].nbytes), read(*a)))
    monkeypatch.setattr(
        Queue, "write_unannounced", lambda *a: (moved.append(memoryview(a[3]).nbytes), write(*a))
    )
    index = wn.FlatIndex(128, device=dev)
    index.add(on_gpu)
    assert 0 < sum(moved) < on_gpu.nbytes / 30
    index.search(on_gpu.view(0, 20), 1)
    moved.clear()
    assert index.search(on_gpu.view(20, 40), 1).ids[:, 0].tolist() == list(range(20, 40))
    assert 0 < sum(moved) < 20 * 128 * 4 / 3
    index.search(np.zeros((20, 128)), 1)
    assert sum(moved) > 20 * 128 * 4


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (np.nan, {}, "holds nan in column 2"),
        (-np.inf, {}, "holds -inf in column 2"),
        (3e38, {}, "has length 3e"),
        (70_000, {"dtype": "float16"}, "holds 70000.0 in column 2, which is beyond float16"),
        (1e-30, {"metric": "cosine"}, "has length 1e-30"),
    ],
)
def test_bad_rows_are_refused_as_those_of_arrays_are(dev, value, options, message):
    x = np.full((10, 3), 60_000, np.float32)
    x[7] = 0, 0, value
    index = wn.FlatIndex(3, device=dev, **options)
    with pytest.raises(wn.InputError, match=f"vectors: row 7 .id 17. {message}"):
        index.add(dev.upload(x), range(10, 20))
    assert len(index) == 0
    if "dtype" not in options:
        with pytest.raises(wn.InputError, match=f"queries: row 7 {message}"):
            index.search(dev.upload(x), 1)


def test_other_buffers_are_read_like_any_array_or_refused(dev, _plain_device):
    index = filled(np.eye(2), device=dev)
    for queries in (dev.upload(np.int32([0, 1])), _plain_device.upload(np.float32([0, 1]))):
        assert index.search(queries, 1).ids == [1]
    assert index.search(dev.zeros((0, 2)), 1).ids.shape == (0, 1)
    with pytest.raises(wn.DimensionMismatchError):
        index.add(dev.zeros((2, 3)))
    with dev.zeros(2) as closed:
        pass
    with pytest.raises(wn.StateError, match="closed"):
        index.search(closed, 1)
