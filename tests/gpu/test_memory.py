import pickle

import numpy as np
import pytest
from helpers import SCALE, Internals, native_counts

import wgpu_native_ffi as wn

MIB = 2**20


@pytest.fixture
def small():
    with wn.Device(vram_budget=4 * MIB) as device:
        yield device


def test_over_budget_names_the_bytes_and_the_device_stays_usable(small):
    held = small.zeros(3 * MIB, np.uint8)
    with pytest.raises(wn.OutOfMemoryError, match=r"2,097,152 bytes.*1,048,576 of 4,194,304") as caught:
        small.zeros(2 * MIB, np.uint8)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.needed, error.available, small.memory.in_use) == (2 * MIB, MIB, 3 * MIB)
    held.close()
    assert small.upload([1, 2, 3]).read().tolist() == [1, 2, 3]


def test_closed_and_dropped_buffers_return_their_share(small):
    closed, dropped = small.zeros(1000), small.zeros(500)
    view = dropped.view(1, 2)
    closed.close()
    del dropped
    assert small.memory.in_use == 2000
    del view
    assert small.memory == (4 * MIB, 0, 0, 6000)


def test_staging_is_counted_and_reused(small):
    buffer = small.zeros(MIB, np.uint8)
    buffer.read()
    assert small.memory[1:] == (MIB, MIB, 2 * MIB)
    before = native_counts(small)
    for _ in range(5):
        buffer.read()
    assert small.memory[1:] == (MIB, MIB, 2 * MIB) and native_counts(small) == before


def test_the_pool_gives_way_under_pressure(small):
    small.zeros(2 * MIB, np.uint8).read()
    assert small.memory.pooled == 2 * MIB
    with small.zeros(4 * MIB, np.uint8):
        assert small.memory == (4 * MIB, 4 * MIB, 0, 4 * MIB)


def test_a_buffer_that_nearly_fills_the_budget_can_be_read(small, random):
    data = random.integers(0, 256, 4 * MIB - 50_001, np.uint8)
    np.testing.assert_array_equal(small.upload(data).read(), data)
    assert small.memory.peak <= 4 * MIB


def test_one_buffer_stays_within_the_devices_limit(plain):
    with pytest.raises(wn.OutOfMemoryError, match="max_buffer_size"):
        plain.zeros(2**28 + 4, np.uint8)


def test_freeing_a_dropped_buffer_goes_on_after_ctrl_c(small):
    def interrupted():
        Internals(small).context.before_change = None
        raise KeyboardInterrupt

    kernel, out = small.kernel(SCALE), small.zeros(1)
    kernel(np.float32([3]), out, np.float32(2), groups=1)  # The kernel's cache now names the buffer's memory.
    del out
    Internals(small).context.before_change = interrupted
    with pytest.raises(KeyboardInterrupt):
        small.wait()
    assert small.memory.in_use == 0
