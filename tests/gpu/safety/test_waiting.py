"""Timeouts, Ctrl-C, exit and threads. Each case has a process of its own, which must end by itself."""

import pytest
from helpers import run_script


def test_a_wait_ends_at_the_timeout_and_the_work_goes_on():
    run_script("""
        from helpers import slow_work
        dev = wn.Device(timeout=0.3)
        submit, out = slow_work(dev, 2)
        held = dev.memory.in_use
        submit()
        for call in (out.read, dev.wait):
            with pytest.raises(wn.GpuTimeoutError, match="0.3 s"):
                call()
        assert dev.memory.in_use == held
        while True:
            try:
                assert out.read().all()
                break
            except wn.GpuTimeoutError:
                pass
    """)


def test_a_raw_wait_or_read_ends_at_its_timeout():
    run_script("""
        from helpers import slow_work
        from wgpu_native_ffi import raw
        dev = wn.Device()
        submit, out = slow_work(dev, 0.5)
        out.clear()
        submit()
        with pytest.raises(wn.GpuTimeoutError, match="0.01 s"):
            raw.wait(dev.handles.device, timeout=0.01)
        with pytest.raises(wn.GpuTimeoutError, match="0.01 s"):
            raw.read_buffer(dev.handles.device, out.handle, timeout=0.01)
        assert np.frombuffer(raw.read_buffer(dev.handles.device, out.handle), np.uint32).all()
    """)


def test_a_timeout_loses_no_timing_and_leaves_no_buffer_half_written():
    run_script("""
        from helpers import SPIN, slow_work
        dev = wn.Device(timeout=0.2)
        submit, out = slow_work(dev, 2)
        large, ones, steps = dev.zeros(10**7), np.ones(10**7, "f4"), dev.sequence()
        steps.add(dev.kernel(SPIN), out, np.uint32(1), groups=1)
        submit()
        with pytest.raises(wn.GpuTimeoutError):
            large.write(ones)
        def patiently(call):
            while True:
                try:
                    return call()
                except wn.GpuTimeoutError:
                    pass
        timing = patiently(lambda: steps.run(repeat=1 if dev.info.is_hardware else 20_000, timed=True))
        assert patiently(lambda: timing.gpu_seconds) > 0
        assert not patiently(large.read).any()
    """)


def test_closing_a_busy_device_gives_up_and_releases_it_later():
    run_script("""
        import time
        from helpers import native_counts, slow_work
        dev, other = wn.Device(timeout=0.3), wn.Device()
        slow_work(dev, 1.5)[0]()
        dev.close()
        assert dev.closed and native_counts(other)["devices"] in (1, 2)
        while native_counts(other)["devices"] > 1:
            time.sleep(0.1)
    """)


@pytest.mark.linux
def test_ctrl_c_ends_a_wait_and_not_the_work():
    run_script("""
        import os, signal, threading
        from helpers import slow_work
        dev = wn.Device()
        submit, out = slow_work(dev, 1.5)
        submit()
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            out.read()
        assert not wn.lib.wgpuDevicePoll(dev.handles.device, 0, wn.ffi.NULL) & 0xFF
        assert out.read().all()
    """)


@pytest.mark.parametrize("work", ["round_trip", "invalid", "search", "operation"])
@pytest.mark.linux
def test_no_interrupt_is_swallowed_and_none_does_harm(work):
    run_script(f"""
        import gc, random, signal, threading
        from helpers import SCALE, filled, invalid_commands
        dev = wn.Device()
        index = filled(np.eye(4), device=dev)
        unaligned = invalid_commands(dev)
        def round_trip():
            out = dev.zeros(1)
            dev.kernel(SCALE)(dev.upload([3], "f4"), out, np.float32(2), groups=1)
            assert out.read() == [6]
        def invalid():  # If its error were lost, the submission would abort.
            try:
                unaligned()
            except wn.ValidationError:
                return
            raise AssertionError("no error")
        def search():
            assert index.search([0, 0, 1, 0], 1).ids == [2]
        def operation():
            assert wn.norms([[3, 4]], device=dev) == [5]

        {work}()
        held = dev.memory.in_use
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        random.seed(0)
        for _ in range(600):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-3))
                for _ in range(2000):
                    {work}()
                raise AssertionError("an interrupt was swallowed")
            except KeyboardInterrupt:
                pass
        (thread := threading.Thread(target={work})).start()  # It would hang on a lock that was left held.
        thread.join()
        gc.collect()
        assert dev.memory.in_use == held, (dev.memory, held)
    """)


@pytest.mark.linux
def test_a_write_that_ctrl_c_has_ended_neither_outlives_its_buffer_nor_overtakes_the_next():
    run_script("""
        import random, signal
        from wgpu_native_ffi.gpu.runtime import queue
        queue.CORES, queue.MIN_WRITER_BYTES = 4, 2**16
        dev, ones = wn.Device(), np.ones(2**17, "f4")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        random.seed(0)
        for turn in range(300):
            with dev.zeros(len(ones)) as buffer:
                try:
                    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-3))
                    for _ in range(2000):
                        buffer.write(ones)
                    raise AssertionError("an interrupt was swallowed")
                except KeyboardInterrupt:
                    pass
                if turn % 2:
                    buffer.clear()
                    assert not buffer.read().any() and not buffer.read().any()
        assert dev.memory.in_use == 0
    """)


def test_a_finalizer_never_runs_on_a_thread_that_a_write_waits_for():
    run_script("""
        import gc, threading
        from wgpu_native_ffi.gpu.runtime import queue
        queue.CORES, queue.MIN_WRITER_BYTES = 4, 2**12
        dev, ones, threads = wn.Device(), np.ones(2**12, "f4"), set()
        buffer = dev.zeros(len(ones))
        gc.freeze()
        gc.callbacks.append(lambda *_: threads.add(threading.get_ident()))
        gc.set_threshold(1, 1, 1)
        for _ in range(300):
            buffer.write(ones)
        assert threads == {threading.get_ident()} and buffer.read().all()
    """)


def test_ctrl_c_as_an_upload_starts_leaves_none_running():
    run_script("""
        import _thread, time
        dev, rows, start = wn.Device(vram_budget=2**20), np.ones((30_000, 8), "f4"), _thread.start_new_thread
        def interrupted(*arguments):
            start(*arguments)
            raise KeyboardInterrupt
        _thread.start_new_thread = interrupted
        with pytest.raises(KeyboardInterrupt) as held:
            wn.knn(rows[0], rows, 1, device=dev)
        time.sleep(0.2)
        assert held.traceback and dev.memory.in_use == 0
    """)


@pytest.mark.linux
def test_a_child_that_is_forked_amid_an_add_can_finish_it():
    run_script("""
        import os, warnings
        warnings.simplefilter("ignore")
        index, children = wn.FlatIndex(64, device="cpu"), []
        rows = np.broadcast_to(np.ones(64), (2**18, 64))
        index.add(rows, progress=lambda *_: children or children.append(os.fork()))
        assert len(index) == len(rows) and index.get(len(rows) - 1).all()
        assert not children[0] or os.waitpid(children[0], 0)[1] == 0
    """)


@pytest.mark.parametrize("when", ["after the main thread", "at exit", "short of threads"])
def test_work_that_takes_threads_needs_none(when):
    script = f"""
        import _thread, atexit, itertools, threading
        from wgpu_native_ffi.gpu.runtime import queue
        queue.CORES, queue.MIN_WRITER_BYTES = 4, 2**16
        def work():
            rows, dev = np.ones((2**17, 65), "f4"), wn.Device(vram_budget=2**26)
            rows[-1] = 0
            print(wn.knn(rows[-1], rows, 1, device=dev).ids, wn.FlatIndex(65, device="cpu").add(rows)[-1])
        if {when!r} == "at exit":
            atexit.register(work)
        elif {when!r} == "short of threads":
            start, allowed = _thread.start_new_thread, itertools.cycle([False, True, False])
            def refuse(*arguments):
                if not next(allowed):
                    raise RuntimeError("can't start new thread")
                start(*arguments)
            _thread.start_new_thread = refuse
            work()
        else:
            threading.Thread(target=lambda: (threading.main_thread().join(), work())).start()
    """
    assert run_script(script) == "[131071] 131071"


@pytest.mark.parametrize("seconds", [0, 0, 0, 1])
def test_exit_with_work_in_flight_is_clean(seconds):
    run_script(f"""
        from helpers import SCALE, slow_work
        dev = wn.Device()
        if {seconds}:
            slow_work(dev, {seconds})[0]()
        else:  # A pipeline that the driver has yet to start
            dev.kernel(SCALE)(dev.zeros(1), dev.zeros(1), np.float32(1), groups=1)
    """)


def test_exit_with_a_daemon_thread_still_submitting_is_clean():
    run_script("""
        import threading
        dev, started = wn.Device(), threading.Event()
        def forever():
            while True:
                wn.norms([1.0], device=dev)
                started.set()
        threading.Thread(target=forever, daemon=True).start()
        started.wait()
    """)


def test_a_waiting_thread_sleeps_and_holds_nobody_up():
    run_script("""
        import threading, time
        from helpers import slow_work
        dev = wn.Device()
        submit, out = slow_work(dev, 1.5)
        sleeps, sleep, waiting = [], time.sleep, threading.Event()
        time.sleep = lambda seconds: (sleeps.append(seconds), waiting.set(), sleep(seconds))
        submit()
        (waiter := threading.Thread(target=out.read)).start()
        waiting.wait()
        dev.upload(np.ones(1000)).close()
        dev.module("fn unused() {}")
        assert waiter.is_alive()
        waiter.join()
        assert max(sleeps) >= 0.001
    """)


def test_finalizers_are_safe_at_any_moment():
    run_script("""
        import gc
        from concurrent.futures import ThreadPoolExecutor
        from helpers import SCALE, native_counts
        dev = wn.Device()
        kernel = dev.kernel(SCALE)
        before = native_counts(dev)
        def churn(i):
            cycle = [dev.zeros(5), dev.sequence(), dev.zeros(5)]
            cycle.append(cycle)
            cycle[1].add(kernel, cycle[0], cycle[2], np.float32(i), groups=1)
            cycle[1].run(timed=True)
            with pytest.raises(wn.ShaderError):  # The collector also runs inside the error callback.
                dev.module("oops")
            assert dev.upload([i]).read() == [i]
        gc.freeze()
        gc.set_threshold(1, 1, 1)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(churn, range(300)))
        counts = native_counts(dev)
        assert dev.memory.in_use == counts["commandBuffers"] == 0 and counts["querySets"] == 1
        for kind in ("bindGroups", "shaderModules", "computePipelines"):
            assert counts[kind] == before[kind]
    """)
