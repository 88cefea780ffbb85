"""Operations in sequences, repeated calls, and their scratch memory."""

import gc
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import Internals, run_until_line

import wgpu_native_ffi as wn
from wgpu_native_ffi import compute
from wgpu_native_ffi.gpu.internal import span_of
from wgpu_native_ffi.gpu.runtime import pool

SQUARE = compute.elementwise("out = x * x")
SIDE = 140
# Each operation on a Buffer of SIDE x SIDE small whole numbers as float32, and the same in NumPy
OPERATIONS = {
    "sum": (compute.sum, np.sum),
    "argmax": (compute.argmax, np.argmax),
    "cumsum": (compute.cumsum, np.cumsum),
    "sort": (lambda x, **more: compute.sort(x.reshape(-1), **more), lambda x: np.sort(x, None)),
    "norms": (compute.norms, lambda x: np.linalg.norm(x, axis=1)),
    "to_float16": (compute.to_float16, np.float16),
    "matmul": (lambda x, **more: compute.matmul(x, x, **more), lambda x: x @ x),
    "scores": (lambda x, **more: compute.pairwise_scores(x, x, metric="dot", **more), lambda x: x @ x.T),
    "elementwise": (lambda x, **more: SQUARE(x=x, **more), np.square),
}


def draw(random):
    return random.integers(0, 100, (SIDE, SIDE)).astype(np.float32)


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_sequence_runs_an_operation_on_the_contents_of_the_moment(dev, random, name):
    operation, oracle = OPERATIONS[name]
    x = dev.upload(draw(random))
    with dev.sequence() as steps:
        result = operation(x, sequence=steps)
        assert len(steps) == 1 and not result.read().any()
        for _ in range(2):
            x.write(values := draw(random))
            operation(dev.upload(draw(random)))  # This must not disturb the sequence's scratch memory.
            np.testing.assert_allclose(steps.run_and_read(result), oracle(values), 1e-6)
        x.close()
        with pytest.raises(wn.StateError, match="closed"):
            steps.run()


def test_a_step_and_its_convergence_test_are_one_submission(dev, calls):
    x = dev.upload(np.arange(50_000), np.float32)
    steps = dev.sequence()
    change = compute.elementwise("out = x * 0.5; x -= out")(x=x, sequence=steps)
    largest = compute.max(change, sequence=steps)
    del change  # The sequence keeps it.
    steps.run()
    calls.clear()
    assert steps.run_and_read(largest) == 49_999 / 4
    assert calls.count("wgpuQueueSubmit") == 1


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_repeated_call_binds_and_allocates_nothing(dev, random, calls, name):
    operation, oracle = OPERATIONS[name]
    x = dev.upload(draw(random))
    out = operation(x)
    for options in ({"out": out}, {}):
        for _ in range(2):
            operation(x, **options)
        x.write(values := draw(random))
        calls.clear()
        result = operation(x, **options)
        created = {call for call in calls if call.startswith("wgpuDeviceCreate")}
        assert created == {"wgpuDeviceCreateCommandEncoder"}
        np.testing.assert_allclose(result.read(), oracle(values), 1e-6)
        del result


@pytest.mark.parametrize("name", ["sum", "sort", "matmul"])
def test_a_repeated_call_binds_nothing_if_its_results_are_closed(dev, random, calls, name):
    operation, oracle = OPERATIONS[name]
    x = dev.upload(draw(random))
    for _ in range(2):
        operation(x).close()
    x.write(values := draw(random))
    calls.clear()
    result = operation(x)
    assert "wgpuDeviceCreateBindGroup" not in calls
    np.testing.assert_allclose(result.read(), oracle(values), 1e-6)


def test_elementwise_takes_new_numbers_without_binding_again(dev, calls):
    x = dev.upload([1, 2], np.int32)
    out = dev.zeros(2)
    statements = "out = f32(x) * f32(factor)"
    compute.elementwise(statements)(x=x, factor=2.0, out=out)
    calls.clear()
    compute.elementwise(statements)(x=x, factor=0.5, out=out)
    assert "wgpuDeviceCreateBindGroup" not in calls
    assert out.read().tolist() == [0.5, 1]

    assert compute.elementwise(statements)(x=x, factor=-3, out=out).read().tolist() == [-3, -6]
    x.write([-1, 2])
    unsigned = x.reinterpret(np.uint32)
    assert compute.elementwise(statements)(x=unsigned, factor=1, out=out).read().tolist() == [2**32, 2]


def test_compress_reuses_its_result_and_its_bindings_for_a_similar_count(calls, dev):
    values = np.arange(10_000, dtype=np.uint32)
    x = dev.upload(values)
    condition = dev.upload(values < 5000)
    for _ in range(2):
        compute.compress(condition, x)
    condition.write(values >= 4990)
    calls.clear()
    kept = compute.compress(condition, x)
    assert not {"wgpuDeviceCreateBuffer", "wgpuDeviceCreateBindGroup"} & {*calls}
    np.testing.assert_array_equal(kept.read(), values[4990:], strict=True)

    in_use = dev.memory.in_use
    kept.close()
    assert kept.nbytes <= in_use - dev.memory.in_use <= kept.nbytes * 17 / 16


def test_a_view_keeps_a_dropped_result_from_being_reused(dev):
    x = dev.upload([1, 2, 3], np.int32)
    last = compute.cumsum(x)[-1]
    x.fill(0)
    assert compute.cumsum(x)[-1].item() == 0
    assert last.item() == 6


def test_a_dropped_result_that_is_taken_back_twice_is_not_lent_twice(dev):
    """Ctrl-C can make the release of a dropped Buffer run again, after its memory has found a new owner."""
    x = dev.upload([1, 2, 3], np.int32)
    block = span_of(compute.cumsum(x)).block
    loan = pool.Loan()
    loan.block = block
    loan.acquisitions = block.acquisitions
    kept = compute.cumsum(x)
    assert span_of(kept).block is block

    Internals(dev).queue.pool.take_back(loan)
    compute.cumsum(x, exclusive=True)
    assert kept.read().tolist() == [1, 3, 6]


def test_ctrl_c_while_a_result_is_made_leaves_no_memory_in_use():
    modules = ("wgpu_native_ffi.gpu.buffer",)
    with wn.Device() as device:
        x = device.zeros(1000)
        for line in itertools.count():
            SQUARE(x=x)  # The caches now refer to the block that the next result gets.
            was_interrupted = run_until_line(lambda: SQUARE(x=x), line, modules)
            assert device.memory.in_use == x.nbytes
            if not was_interrupted:
                break
    assert line > 5


def test_compress_needs_to_bind_only_the_start_of_its_out():
    with wn.Device(limits={"max_storage_buffer_binding_size": 2**16}) as device:
        x = device.upload([0, 3, 0, 4], np.float32)
        assert compute.compress(x, x, out=device.zeros(2**15)).read().tolist() == [3, 4]


def test_only_the_latest_calls_scratch_memory_may_exceed_the_limit_on_idle_memory(dev, calls, monkeypatch):
    monkeypatch.setattr(pool, "MAX_IDLE_BYTES", 2**16)
    x = dev.zeros(2**16)
    out = compute.argsort(x)
    compute.argsort(x, out=out)
    calls.clear()
    compute.argsort(x, out=out)
    assert not {"wgpuDeviceCreateBuffer", "wgpuDeviceCreateBindGroup"} & {*calls}

    pooled = dev.memory.pooled
    compute.sum(x)
    assert dev.memory.pooled < pooled - 2 * x.nbytes


def test_a_cached_call_never_touches_a_closed_or_a_kept_result(dev):
    x = dev.upload(np.arange(5000), np.int32)
    results = []
    for turn in range(12):
        x.fill(turn)
        result = compute.cumsum(x)
        if turn % 3:
            result.close()
            with pytest.raises(wn.StateError, match="closed"):
                compute.cumsum(x, out=result)
        else:
            results.append(result)
    assert [result[-1].item() for result in results] == [0, 15_000, 30_000, 45_000]


def test_scratch_memory_counts_against_the_budget_and_is_given_back(random):
    keys = random.integers(0, 2**32, 2**16, np.uint32)
    with wn.Device(vram_budget=6 * keys.nbytes) as device:
        x = device.upload(keys)
        out = compute.argsort(x)
        in_use = device.memory.in_use
        assert in_use == 2 * keys.nbytes

        with device.sequence() as steps:
            compute.argsort(x, out=out, sequence=steps)
            assert device.memory.in_use > 5 * keys.nbytes
            for options in ({}, {"sequence": device.sequence()}):
                with pytest.raises(wn.OutOfMemoryError):
                    compute.argsort(x, out=out, **options)
            steps.run()
        gc.collect()
        assert device.memory.in_use == in_use

        device.zeros(4 * keys.nbytes, np.uint8).close()  # This evicts the scratch memory of cached calls.
        out.clear()
        assert (compute.argsort(x, out=out).read() == keys.argsort(kind="stable")).all()
        del x, out
        assert device.memory.in_use == 0


def test_a_sequence_shares_its_scratch_memory_and_frees_it_whatever_calls_are_cached():
    with wn.Device() as device:
        x = device.zeros(2**16)
        out = compute.argsort(x)
        with device.sequence() as steps:
            compute.argsort(x, out=out, sequence=steps)
            in_use = device.memory.in_use
            assert 3 * x.nbytes < in_use - 2 * x.nbytes < 3.2 * x.nbytes
            compute.argsort(x, out=out, sequence=steps)
            assert device.memory.in_use == in_use
        assert device.memory.in_use == 2 * x.nbytes


def test_a_cached_call_does_not_take_a_value_for_the_padding_that_was_there(dev):
    ones = dev.upload(np.ones(7), np.float32)
    with compute.to_float16(dev.zeros(7)) as halves:
        compute.to_float16(ones, out=halves[:7])
    halves = compute.to_float16(dev.zeros(8))  # This gets the same native buffer.
    with pytest.raises(wn.ValidationError, match="multiple of 4 bytes"):
        compute.to_float16(ones, out=halves[:7])


def test_threads_may_make_the_same_call_at_once(dev, random):
    keys = random.integers(0, 2**32, 5000, np.uint32)
    x = dev.upload(keys)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: compute.sort(x).read(), range(24)))
    assert (np.array(results) == np.sort(keys)).all()
