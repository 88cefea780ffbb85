"""A host's own device and buffers, from Python."""

import shutil

import numpy as np
import pytest
from helpers import filled_buffer, native_counts, run_script
from oracle import assert_exact

import wgpu_native_ffi as wn
from wgpu_native_ffi import ffi, lib, raw


@pytest.fixture
def handles(wgpu_instance, wgpu_adapter, wgpu_device):
    return wgpu_instance, wgpu_adapter, wgpu_device


@pytest.fixture
def buffer(wgpu_device, wgpu_own):
    return lambda array, *usage, device=wgpu_device: wgpu_own(filled_buffer(device, array, *usage))


def address(handle):
    return int(ffi.cast("uintptr_t", handle))


@pytest.mark.parametrize("form", [lambda handle: handle, address, lambda handle: ffi.cast("void *", handle)])
def test_a_search_runs_on_the_hosts_device_which_works_afterwards(handles, buffer, random, form):
    x = random.standard_normal((300, 5), np.float32)
    handle = buffer(x)
    with wn.Device.from_handles(*map(form, handles), vram_budget=2**20) as device:
        assert device.handles[:3] == handles and device.limits["max_buffer_size"] == 2**28
        with device.wrap_buffer(form(handle), x.shape) as wrapped:
            assert wrapped.handle == handle and device.memory.in_use == 0
            index = wn.FlatIndex(5, device=device)
            index.add(wrapped)
            assert_exact(index.search(wrapped.view(3, 9), 4), x[3:9], x, 4, "euclidean")
            np.testing.assert_allclose(wn.norms(wrapped).read(), np.linalg.norm(x, axis=1), rtol=1e-6)
    assert raw.read_buffer(handles[2], handle) == x.tobytes()


def test_the_package_keeps_its_own_references_and_gives_them_back(dev, wgpu_instance):
    with raw.releasing() as own:
        adapter = own(raw.request_adapter(wgpu_instance))
        device = wn.Device.from_handles(wgpu_instance, adapter, theirs := own(raw.request_device(adapter)))
        device.zeros(3).read()  # For its staging buffer
        before = native_counts(device)["buffers"]
        handle = own(filled_buffer(theirs, np.float32([1, 2, 3])))
        first, second = device.wrap_buffer(handle, 3), device.wrap_buffer(handle, 3)
    first.close()
    assert second.read().tolist() == [1, 2, 3]
    assert native_counts(device)["buffers"] == before + 1
    device.close()

    before = native_counts(dev)
    with dev.upload(np.float32([3, 4])) as own, wn.Device.from_handles(*dev.handles[:3]) as guest:
        assert wn.norms(guest.wrap_buffer(own.handle, 2)).read() == 5
        with pytest.raises(wn.InputError, match="own Buffers"):
            dev.wrap_buffer(own.handle, 2)
    assert native_counts(dev) == before


def test_errors_go_to_whoever_caused_them(handles, wgpu_own):
    with wn.Device.from_handles(*handles) as device:
        with pytest.raises(wn.ShaderError, match="expected"):
            device.module("fn")
        raw.check(handles[2])
        usage = lib.WGPUBufferUsage_MapRead | lib.WGPUBufferUsage_Storage
        wgpu_own(lib.wgpuDeviceCreateBuffer(handles[2], raw.new("WGPUBufferDescriptor", size=4, usage=usage)))
        assert device.upload(np.float32([1])).read() == 1
        with pytest.raises(wn.ValidationError, match="MAP"):
            raw.check(handles[2])


def test_a_host_without_an_error_callback_is_not_aborted():
    script = """
        from helpers import SCALE, filled_buffer
        from wgpu_native_ffi import raw
        adapter = raw.request_adapter(instance := raw.create_instance())
        handles = instance, adapter, raw.request_device(adapter, uncapturedErrorCallbackInfo={})
        device = wn.Device.from_handles(*handles)
        handle = filled_buffer(handles[2], np.zeros(64, np.float32))
        one, same = device.wrap_buffer(handle, 64), device.wrap_buffer(handle, 64)
        for misuse in (
            lambda: device.module("fn"),
            lambda: device.kernel(SCALE.replace("(64)", "(4096)")),
            lambda: device.kernel(SCALE)(one, same, np.float32(1), groups=1),
            lambda: one.copy_from(same),
        ):
            with pytest.raises(wn.GpuError):
                misuse()
        assert not one.read().any()
        wn.lib.wgpuDeviceDestroy(handles[2])
        with pytest.raises(wn.DeviceLostError):
            one.read()
        device.close()
    """
    run_script(script)


def test_two_adoptions_of_one_device_keep_their_errors_apart():
    script = """
        from concurrent.futures import ThreadPoolExecutor
        from helpers import filled_buffer
        from wgpu_native_ffi import raw
        adapter = raw.request_adapter(instance := raw.create_instance())
        handles = instance, adapter, raw.request_device(adapter)
        clumsy, careful = (wn.Device.from_handles(*handles) for _ in range(2))
        one, same = (clumsy.wrap_buffer(each, 4) for each in [filled_buffer(handles[2], np.zeros(4))] * 2)
        with ThreadPoolExecutor(1) as pool:
            work = pool.submit(lambda: [careful.upload(np.float32([i])).read().item() for i in range(1500)])
            while not work.done():
                with pytest.raises(wn.ValidationError):
                    one.copy_from(same)
        assert work.result() == list(range(1500))
        raw.check(handles[2])
    """
    run_script(script)


def test_a_wrapped_buffer_is_checked(handles, buffer, wgpu_own):
    storage, x = lib.WGPUBufferUsage_Storage, np.arange(4, dtype=np.float32)
    destroyed, other = buffer(x), wgpu_own(raw.request_device(handles[1]))
    lib.wgpuBufferDestroy(destroyed)
    with wn.Device.from_handles(*handles) as device:
        for handle, shape, error, message in [
            (buffer(x), 5, wn.InputError, "has 16 bytes, but that shape and dtype need 20"),
            (buffer(x, lib.WGPUBufferUsage_CopySrc), 4, wn.ValidationError, "Usage_Storage"),
            (destroyed, 4, wn.ValidationError, "destroyed"),
            (buffer(x, device=other), 4, wn.ValidationError, "another device"),
            (0, 4, wn.InputError, "WGPUBuffer is null"),
            (ffi.NULL, 4, wn.InputError, "WGPUBuffer is null"),
            (handles[2], 4, wn.InputError, "must be a WGPUBuffer"),
            (x, 4, wn.InputError, "must be an integer"),
        ]:
            with pytest.raises(error, match=message):
                device.wrap_buffer(handle, shape)
        bare = device.wrap_buffer(buffer(x, storage), (2, 2))
        for call, usage in [
            (bare.read, "CopySrc"),
            (bare.clear, "CopyDst"),
            (lambda: bare.write(x), "CopyDst"),
        ]:
            with pytest.raises(wn.ValidationError, match=usage):
                call()
        assert wn.knn(bare, bare, 1).ids.tolist() == [[0], [1]]


def test_a_refused_copy_within_one_buffer_leaves_the_sequence_as_it_was(handles, buffer):
    x = np.arange(4, dtype=np.float32)
    with wn.Device.from_handles(*handles) as device:
        wrapped = device.wrap_buffer(buffer(x, lib.WGPUBufferUsage_Storage | lib.WGPUBufferUsage_CopySrc), 4)
        sequence = device.sequence()
        with pytest.raises(wn.ValidationError, match="CopyDst"):
            sequence.copy(wrapped[:2], wrapped[2:])
        assert len(sequence) == 0 and sequence.run_and_read(wrapped).tolist() == x.tolist()


def test_the_bytes_after_a_wrapped_array_stay_the_hosts(handles, buffer):
    handle = buffer(np.float16([1, 2, 3, 4]))
    with wn.Device.from_handles(*handles) as device:
        wrapped = device.wrap_buffer(handle, 3, np.float16)
        wrapped.clear()
        wrapped.write([4, 5, 6.0])
        wrapped.copy_from(device.upload(np.float16([7, 8, 9])))
        device.wait()
    assert np.frombuffer(raw.read_buffer(handles[2], handle), np.float16).tolist() == [7, 8, 9, 4]


def test_handles_in_the_wrong_order_are_refused(handles):
    instance, adapter, device = handles
    with pytest.raises(wn.InputError, match="adapter must be a WGPUAdapter"):
        wn.Device.from_handles(instance, device, adapter)
    with pytest.raises(wn.InputError, match="WGPUInstance is null"):
        wn.Device.from_handles(0, adapter, device)


@pytest.mark.linux
def test_a_second_copy_of_the_library_is_noticed(tmp_path):
    other = shutil.copy(wn.get_library(), tmp_path / "libwgpu_native.so")
    script = f"""
        theirs = wn.ffi.dlopen({str(other)!r})
        instance = theirs.wgpuCreateInstance(wn.ffi.NULL)
        with pytest.raises(wn.LibraryError, match="2 copies of wgpu-native.*Set WGPU_NATIVE_FFI_LIBRARY"):
            wn.Device.from_handles(instance, 1, 1)
        with wn.Device() as own:
            wn.Device.from_handles(*own.handles[:3]).close()
    """
    run_script(script)
