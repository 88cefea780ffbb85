import numpy as np
import pytest
from helpers import run_script
from hypothesis import given
from hypothesis import strategies as st

import wgpu_native_ffi as wn
from wgpu_native_ffi.gpu.runtime import queue, transfers


@pytest.mark.parametrize("dtype", ["f4", ">f4", "f2", "f8", "u1", "i2", "i8", "?", "c8", "u4,f4"])
@pytest.mark.parametrize("shape", [(), (0,), (0, 5), (1,), (3, 3), (2, 3, 5)])
def test_what_goes_up_comes_back(dev, dtype, shape):
    array = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    with dev.upload(array) as buffer:
        assert (buffer.shape, buffer.nbytes) == (shape, array.nbytes)
        assert buffer.dtype == array.dtype.newbyteorder("=")
        np.testing.assert_array_equal(np.asarray(buffer), array)


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4"])
def test_any_layout_survives_being_cut_into_slices(dev, random, monkeypatch, dtype):
    monkeypatch.setattr(transfers, "SLICE_BYTES", 64)
    whole = random.integers(0, 200, (9, 7, 75)).astype(dtype)
    for array in (
        whole,
        whole.T,
        whole[::-2, 1:, ::3],
        whole[0, 0],
        np.broadcast_to(whole[0, 0, :3], (51, 3)),
    ):
        np.testing.assert_array_equal(dev.upload(array).read(), array)


@pytest.mark.parametrize("cores", [2, 3, 4])
def test_a_write_that_threads_share_lands_whole_and_nowhere_else(dev, random, monkeypatch, cores):
    monkeypatch.setattr(queue, "CORES", cores)
    values = random.integers(1, 256, transfers.SLICE_BYTES + 3 * queue.MIN_WRITER_BYTES + 7, np.uint8)
    with dev.zeros(len(values) + 10, np.uint8) as buffer:
        buffer.view(5, 5 + len(values)).write(values)
        assert np.array_equal(buffer.read(), np.pad(values, 5))


def test_new_buffers_are_zero_even_after_others_were_freed(dev):
    dev.upload(np.ones(5000, np.float32)).read()
    assert not dev.zeros(5000).read().any()


@given(dtype=st.sampled_from(["u1", "f2", "i4"]), width=st.integers(1, 3), data=st.data())
def test_views_act_like_slices_at_any_alignment(dev, dtype, width, data):
    models = [np.arange(i, i + 11 * width).reshape(11, width).astype(dtype) for i in (1, 100)]
    buffers = [dev.upload(model) for model in models]
    for step in range(4):
        start = data.draw(st.integers(0, 11))
        stop = data.draw(st.integers(start, 11))
        view, model = buffers[0].view(start, stop), models[0][start:stop]
        action = data.draw(st.sampled_from(["write", "clear", "copy"]))
        if action == "write":
            model[:] = 200 + step
            view.write(model)
        elif action == "clear":
            model[:] = 0
            view.clear()
        else:
            source, first = data.draw(st.integers(0, 1)), data.draw(st.integers(0, 11 - len(model)))
            model[:] = models[source][first : first + len(model)].copy()
            view.copy_from(buffers[source].view(first, first + len(model)))
        np.testing.assert_array_equal(view.read(), model)
        np.testing.assert_array_equal(buffers[0].read(), models[0])


def test_bad_input_is_refused_and_changes_nothing(dev):
    buffer = dev.upload(np.array([1, 2, 3], np.uint32))
    before = dev.memory.in_use
    for call, message in [
        (lambda: buffer.write([1, 2]), r"shape \(2,\)"),
        (lambda: buffer.write([1.5, 2, 3]), "float64"),
        (lambda: buffer.write([1, -2, 3]), "-2"),
        (lambda: buffer.view(2, 4), "stop"),
        (lambda: buffer.copy_from(np.zeros(3)), "use write"),
        (lambda: dev.upload(["a"]), "numbers"),
        (lambda: dev.upload([[1], [2, 3]]), "array"),
        (lambda: dev.upload([0.5], np.int32), "float64"),
        (lambda: dev.zeros((2, -1)), "-1"),
        (lambda: dev.zeros(2, "nonsense"), "dtype"),
    ]:
        with pytest.raises(wn.InputError, match=message):
            call()
    assert buffer.read().tolist() == [1, 2, 3] and dev.memory.in_use == before


def test_a_closed_buffer_and_its_views_refuse(dev):
    buffer = dev.zeros(4)
    view = buffer.view(0, 2)
    buffer.close()
    for call in (buffer.read, view.read, view.clear, lambda: view.write([1, 2]), lambda: buffer.handle):
        with pytest.raises(wn.StateError, match="closed"):
            call()


@pytest.mark.linux
def test_a_large_upload_takes_little_extra_host_memory():
    script = """
        import resource
        def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        dev = wn.Device()
        array = np.broadcast_to(np.arange(2**10, dtype=np.float64), (2**18, 2**10))
        before = peak()
        buffer = dev.upload(array, np.float32)
        assert buffer.view(2**18 - 1).read()[0, -1] == 1023
        print(peak() - before - (0 if dev.info.is_hardware else 1024))  # A software adapter's is host memory.
    """
    assert float(run_script(script)) < 256


def test_a_buffer_has_the_basics_of_an_array(dev):
    array = np.arange(12, dtype="i4").reshape(4, 3)
    buffer = dev.upload(array)
    assert (buffer.size, buffer.ndim, buffer[2][1].item(), buffer[2][1].ndim) == (12, 2, 7, 0)
    assert buffer.reshape(-1, 2).shape == (6, 2)
    assert [buffer.reshape(shape).shape for shape in (-1, (2, -1, 3))] == [(12,), (2, 2, 3)]
    copy = buffer.copy()
    for rows, values in [
        (slice(1, 3), array[:2]),
        (-1, [7, 8, 9]),
        (slice(2), 5),
        (slice(2, None), [1, 2, 3]),
    ]:
        buffer[rows] = array[rows] = np.array(values)
        assert buffer.read().tolist() == array.tolist()
    buffer[:2] = copy[2:]
    buffer[2:].fill(-3.0)
    assert buffer.reshape(-1).read().tolist() == [*range(6, 12), *[-3] * 6]
    assert copy.reshape(-1).read().tolist() == [*range(12)] and not copy.is_view
    (records := dev.zeros(3, "u1,c8")).fill((200, 2j))
    assert records[2].item() == (200, 2j)


@pytest.mark.parametrize(
    "misuse",
    [
        *[lambda buffer, shape=shape: buffer.reshape(shape) for shape in ((-1, -1), (5, -1), (0, -1), -2)],
        *[lambda buffer, value=value: buffer.fill(value) for value in (-1, 0.5, [1, 2], "1", None)],
        *[lambda buffer, rows=rows: buffer.__setitem__(slice(2), rows) for rows in ([1, 2], 0.5, -1)],
        lambda buffer: buffer.item(),
    ],
)
def test_a_misused_basic_is_refused_and_changes_nothing(dev, misuse):
    buffer = dev.upload(np.ones((4, 3), "u4"))
    with pytest.raises(wn.InputError):
        misuse(buffer)
    assert (buffer.read() == 1).all()


def test_packed_bytes_that_end_inside_a_word_are_reinterpreted_as_whole_words(dev):
    pixels = dev.upload(np.uint8([[1, 2, 3], [4, 5, 6]]))
    assert pixels.reshape(-1).reinterpret("u4").read().tolist() == [0x04030201, 0x0605]
    (words := dev.upload(b"12345").reinterpret("u4")).fill(2**32 - 1)
    words.reinterpret("u1")[4] = 1.0
    assert words[1].item() == 0xFFFFFF01
    for view in (pixels, pixels[0]):  # The first has rows, and the second shares its word with another row.
        with pytest.raises(wn.DimensionMismatchError):
            view.reinterpret("u4")
