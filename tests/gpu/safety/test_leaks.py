from contextlib import suppress

import numpy as np
from helpers import SCALE, filled, native_counts

import wgpu_native_ffi as wn
from wgpu_native_ffi.gpu import device as device_module
from wgpu_native_ffi.selftest import kernels


def use_everything(device, i):
    x = np.arange(40, dtype="f4").reshape(10, 4)
    a, b = device.upload(x), device.zeros((10, 4))
    device.kernel(SCALE)(a, b, np.float32(i), groups=1)
    steps = device.sequence()
    steps.add(device.kernel(SCALE), a, b, np.float32(i), groups=1)
    steps.run(timed=True)
    steps.profile()
    step = steps.add(device.kernel(SCALE), a, b, i, groups=device.upload([1, 1, 1], "u4"))
    steps.copy(a[:5], a[5:])
    for source in (x, device.upload(x)):
        step.update(source, factor=i + 1)
        steps.run()
    a.read_async().result()
    a.read_async()
    for check in (kernels.check_structs, kernels.check_textures):
        check(device, np.random.default_rng(i))
    b.copy_from(a)
    b.view(1, 3).clear()
    wn.to_float32(wn.to_float16(a)).read()
    wn.pairwise_scores(a, x, metric="cosine").close()
    filled(x, device=device).search(x, 2)
    for failing in (
        lambda: device.module("oops"),
        lambda: device.zeros(2**40),
        lambda: device.kernel(SCALE, "no"),
    ):
        with suppress(wn.GpuError):
            failing()


def test_native_objects_stay_level_and_the_budget_returns_to_zero(dev):
    outside = native_counts(dev)
    with wn.Device() as device:

        def after(times):
            for i in range(times):
                use_everything(device, i)
            return native_counts(device), device.memory.pooled, device.memory.in_use

        level = after(12)
        assert after(40) == level and level[2] == level[0]["commandBuffers"] == 0
    assert native_counts(dev) == outside


def test_the_cache_of_modules_is_bounded(monkeypatch):
    monkeypatch.setattr(device_module, "CACHED_MODULES", 5)
    with wn.Device() as device:
        before = native_counts(device)
        kept = device.kernel(SCALE)
        for i in range(1, 30):
            device.kernel(f"@compute @workgroup_size({i}) fn main() {{}}")
        assert native_counts(device)["computePipelines"] == before["computePipelines"] + 6
        kept(np.float32([3]), out := device.zeros(1), np.float32(2), groups=1)
        assert out.read() == [6]
