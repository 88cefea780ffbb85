"""Reads that do not block, reads into an array, slices and reinterpretation."""

import asyncio

import numpy as np
import pytest
from helpers import slow_work

import wgpu_native_ffi as wn
from wgpu_native_ffi.gpu.runtime import transfers


def is_idle(device):
    return wn.lib.wgpuDevicePoll(device.handles.device, 0, wn.ffi.NULL) & 0xFF


def test_a_pending_read_neither_sees_nor_waits_for_later_work(dev):
    submit, out = slow_work(dev, 1)
    out.write(np.arange(64))
    pending = out.read_async()
    submit()
    assert pending.result().tolist() == [*range(64)] and not is_idle(dev)
    assert pending.done() and pending.result() is pending.result()
    assert (out.read() % 2).all()


@pytest.mark.hardware
def test_a_read_behind_running_work_returns_at_once(dev):
    async def count_turns(pending):
        waiting, turns = asyncio.ensure_future(pending), 0
        while not waiting.done():
            turns += await asyncio.sleep(0.01, 1)
        return turns

    submit, out = slow_work(dev, 1)
    out.clear()
    submit()
    pending = out.read_async()
    assert not pending.done()
    for timeout in (0, 0.01):
        with pytest.raises(wn.GpuTimeoutError):
            pending.result(timeout)
    assert asyncio.run(count_turns(pending)) > 3 and pending.result().all()


def test_a_read_that_has_not_arrived_times_out_and_can_be_awaited(dev, monkeypatch):
    polls = iter(range(10**9))
    monkeypatch.setattr(transfers.Readback, "has_arrived", property(lambda _: next(polls) > 5))

    async def both(*pending):
        return await asyncio.gather(*pending)

    pending = dev.upload([1]).read_async()
    with pytest.raises(wn.GpuTimeoutError, match="after 0 s"):
        pending.result(timeout=0)
    assert asyncio.run(both(pending, dev.upload([2]).read_async())) == [1, 2]


def test_pending_reads_of_any_size_and_offset_are_collected_in_any_order(dev, random, monkeypatch):
    monkeypatch.setattr(transfers, "MAX_PIECE_BYTES", 256)
    data = random.integers(0, 256, 1001, np.uint8)
    buffer, parts = dev.upload(data), [slice(None), slice(3, 998), slice(5, 5), slice(1000, None)]
    pending = [buffer[part].read_async() for part in parts]
    buffer.close()
    for part, each in reversed(list(zip(parts, pending, strict=True))):
        np.testing.assert_array_equal(each.result(), data[part])


def test_a_pending_read_holds_its_memory_until_it_ends():
    with wn.Device(vram_budget=2**20) as device:
        buffer = device.zeros(2**16)
        collected, closed, dropped = (buffer.read_async() for _ in range(3))
        with pytest.raises(wn.OutOfMemoryError):
            buffer.read_async()
        collected.result()
        collected.close()
        closed.close()
        del dropped
        assert device.memory.in_use == buffer.nbytes and not collected.result().any()
        with pytest.raises(wn.StateError, match="closed"):
            closed.result()


@pytest.mark.parametrize("count", [3, 100_000])
def test_a_read_fills_the_given_array(dev, count):
    buffer, out = dev.upload(np.arange(count, dtype="f4")), np.empty((2, count), "f4")
    assert buffer.read(out=out[0]).base is buffer.read_async(out=out[1]).result().base is out
    assert (out == np.arange(count)).all()
    frozen = np.broadcast_to(out[0], count)
    for bad in (out, np.empty(count), np.empty(2 * count, "f4")[::2], frozen, [0] * count):
        with pytest.raises(wn.InputError, match="out must be"):
            buffer.read(out=bad)


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize("subclass", [np.asmatrix, lambda array: np.ma.array(array, mask=False)])
def test_a_read_in_pieces_fills_an_array_of_a_subclass(dev, monkeypatch, subclass):
    monkeypatch.setattr(transfers, "MAX_PIECE_BYTES", 2**15)
    data = np.arange(40_000, dtype="f4").reshape(200, 200)
    buffer, (first, second) = dev.upload(data), map(subclass, np.zeros((2, 200, 200), "f4"))
    assert buffer.read(out=first) is first and buffer.read_async(out=second).result() is second
    assert (first == data).all() and (second == data).all()


def test_slices_count_as_numpys(dev):
    data = np.arange(18, dtype="i2").reshape(6, 3)
    buffer = dev.upload(data)
    for rows in (slice(2, 5), slice(-2, None), slice(4, 99), slice(5, 2), slice(None), 1, np.int64(-1)):
        np.testing.assert_array_equal(buffer[rows].read(), data[rows], strict=True)
    buffer[1:][2].write([0, 0, 0])
    assert not buffer.read()[3].any()
    for rows in (slice(None, None, 2), slice(0.5, 1), slice(0, 1, 0), 6, -7, (0, 1), [0], None):
        with pytest.raises(wn.InputError):
            buffer[rows]


def test_reinterpreting_shares_the_bytes(dev):
    data = np.arange(12, dtype="f4").reshape(3, 4)
    buffer = dev.upload(data)
    for dtype in ("u4", "u1", "c8", "f4,3f4"):
        np.testing.assert_array_equal(buffer.reinterpret(dtype).read(), data.view(dtype), strict=True)
    assert buffer.reshape(12).reinterpret(("f4", (2,))).shape == (6, 2)
    buffer[2].reinterpret("u2")[:2].clear()
    assert buffer.read()[2].tolist() == [0, 9, 10, 11]
    with pytest.raises(wn.DimensionMismatchError, match="16 bytes, which is no multiple of 12"):
        buffer.reinterpret("f4,f4,f4")
