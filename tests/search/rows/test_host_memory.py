"""Changes while the host is short of memory."""

import itertools
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from helpers import Internals, run_script
from oracle import assert_exact_among

import wgpu_native_ffi as wn


@contextmanager
def failing_numpy_call(number):
    """The index's or engine's NumPy call with this number raises MemoryError. Yields a list of that call."""
    calls, failed = itertools.count(), []

    def profile(frame, event, function):
        if event == "c_call":
            is_numpy = isinstance(function.__self__, np.ndarray) or "numpy" in (function.__module__ or "")
        else:
            is_numpy, frame = event == "call" and frame.f_globals["__name__"][:5] == "numpy", frame.f_back
        caller = frame.f_globals.get("__name__", "")
        is_ours = caller.startswith(("wgpu_native_ffi.search", "wgpu_native_ffi._util.arrays"))
        if is_numpy and is_ours and next(calls) == number:
            failed.append(caller)
            raise MemoryError

    errstate, np.errstate = np.errstate, lambda **_: memoryview(b"")  # It allocates no array.
    sys.setprofile(profile)
    try:
        yield failed
    finally:
        sys.setprofile(None)
        np.errstate = errstate


@pytest.mark.parametrize("change", ["remove", "upsert"])
@pytest.mark.parametrize("kind", ["flat", "ivf", "quantized"])
def test_a_change_is_made_or_raises_wherever_memory_runs_out(engine, random, kind, change):
    x, outcomes = random.standard_normal((60, 4)).astype(np.float32), set()
    old = dict(enumerate(x[:40]))
    new = dict(list(old.items())[20:]) | (dict(enumerate(x[40:])) if change == "upsert" else {})
    for number in itertools.count():
        if kind == "flat":
            (index := wn.FlatIndex(4, device=engine)).add(x[:40])
        elif kind == "ivf":
            (index := wn.IvfIndex(4, n_list=2, nprobe=2, kmeans_iters=1, device=engine)).build(x[:40])
        else:
            (index := wn.QuantizedIndex(4, nprobe=2, device=engine)).train(centroids=x[:2])
            index.add(x[:40])
        with index:
            try:
                with failing_numpy_call(number) as failed:
                    index.remove(range(20)) if change == "remove" else index.upsert(x[40:], range(20))
                expected = new
            except MemoryError:
                expected = old
            if not failed:
                break
            outcomes.add(expected is new)
            assert index.ids.tolist() == list(expected)
            assert_exact_among(index.search(x[:3], 5), x[:3], expected, 5, "euclidean")
            assert (index.get(index.ids) == list(expected.values())).all()
            index.remove([])
            assert len(Internals(index).store) == len(expected)  # The next change has compacted.
    assert outcomes == {False, True}


@pytest.mark.linux
def test_a_removal_succeeds_without_memory_for_a_second_copy():
    run_script("""
        import resource, psutil
        index = wn.FlatIndex(64, device="cpu")
        index.add(np.broadcast_to(np.arange(400_000, dtype="f4")[:, None], (400_000, 64)))
        index.search(np.zeros(64), 1)
        before = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 40 * 2**20, before[1]))
        index.remove(range(110_000))
        assert len(index) == 290_000 and len(Internals(index).store) == 400_000
        assert index.search(np.zeros(64), 2).ids.tolist() == [110_000, 110_001]
        resource.setrlimit(resource.RLIMIT_AS, before)
        index.remove(110_000)
        assert len(Internals(index).store) == 289_999 and index.search(np.zeros(64), 1).ids == [110_001]
    """)
