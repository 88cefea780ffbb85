"""What kills a process that calls wgpu-native carelessly. Each case has a process of its own."""

import textwrap

import pytest
from helpers import run_script

BEFORE = """
from helpers import SCALE, invalid_commands, slow_work
dev = wn.Device()
kernel, a, b, one = dev.kernel(SCALE), dev.upload(np.ones(64, "f4")), dev.zeros(64), np.float32(1)
OUT = "@group(0) @binding(0) var<storage, read_write> out: array<i32>;"
MAIN = OUT + "@compute @workgroup_size(1) fn main() { let x = out[1]; %s }"

def works(device):
    out = device.zeros(3)
    device.kernel(SCALE)(device.upload([1, 2, 3], "f4"), out, np.float32(2), groups=1)
    assert out.read().tolist() == [2, 4, 6]
"""

CASES = {
    "an error caused through the raw handles": """
        bad = wn.lib.wgpuDeviceCreateBuffer(dev.handles.device, wn.ffi.new("WGPUBufferDescriptor *"))
        wn.lib.wgpuBufferRelease(bad)
    """,
    "too many workgroups": """
        for groups in ((2**20, 2**20), 2**32, -1, 1.0, (), (1, 1, 1, 1), None):
            with pytest.raises(wn.InputError, match="groups"):
                kernel(a, b, one, groups=groups)
    """,
    "commands that are found invalid only when they are finished": """
        unaligned = invalid_commands(dev)
        for _ in range(2):
            with pytest.raises(wn.ValidationError, match="ALIGNMENT"):
                unaligned()
    """,
    "a binding that is smaller than its type": """
        large = dev.kernel(OUT + "@group(0) @binding(1) var<uniform> u: mat4x4f;"
                           "@compute @workgroup_size(1) fn main() { out[0] = i32(u[3].w); }")
        for small in (one.tobytes(), dev.zeros(15)):
            with pytest.raises(wn.InputError, match="64"):
                large(dev.zeros(1, "i4"), small, groups=1)
    """,
    "an invalid pipeline": """
        for _ in range(2):
            with pytest.raises(wn.ShaderError):
                dev.kernel("override N: u32;" + MAIN % "out[N] = 1;")
    """,
    "a closed buffer": """
        steps = dev.sequence()
        steps.add(kernel, a, b, one, groups=1)
        steps.run()
        kernel(a, b, one, groups=1)
        a.close()
        for call in (steps.run, steps.profile, a.read, a.clear, lambda: b.copy_from(a), lambda: wn.norms(a),
                     lambda: kernel(a, b, one, groups=1), lambda: steps.run(timed=True)):
            with pytest.raises(wn.StateError, match="closed"):
                call()
    """,
    "a closed result whose memory is in use again": """
        result = wn.to_float32(dev.zeros(64, "f2"))
        result.close()
        again = wn.to_float32(dev.upload(np.ones(64, "f2")))
        with pytest.raises(wn.StateError, match="closed"):
            kernel(a, result, one, groups=1)
        result.close()
        assert (again.read() == 1).all()
    """,
    "copies that would outlive their native objects": """
        import copy, pickle
        for thing in (dev, a, kernel, dev.module(SCALE), dev.sequence(), wn.GpuAccelerator(dev),
                      dev.texture((1, 1)), dev.sampler(), a.read_async(),
                      dev.sequence().add(kernel, a, b, one, groups=1)):
            for duplicate in (copy.copy, pickle.dumps):
                with pytest.raises(TypeError, match="copied"):
                    duplicate(thing)
    """,
    "closing while the work runs": """
        submit, out = slow_work(dev, 0.3)
        submit()
        out.close()
    """,
    "another device's objects": """
        other = wn.Device()
        theirs = other.zeros(64)
        for call in (lambda: kernel(a, theirs, one, groups=1), lambda: b.copy_from(theirs),
                     lambda: other.sequence().add(kernel, a, b, one, groups=1), lambda: wn.matmul(a, theirs)):
            with pytest.raises(wn.InputError, match="device"):
                call()
        works(other)
    """,
    "empty buffers": """
        empty = dev.zeros((0, 3))
        empty.clear()
        empty.write(np.zeros((0, 3)))
        empty.copy_from(dev.zeros(0))
        a.view(8, 8).clear()
        kernel(empty, b, one, groups=0)
        assert empty.read().shape == (0, 3)
        with pytest.raises(wn.ValidationError, match="empty view"):
            kernel(a, b.view(0, 0), one, groups=1)
        with pytest.raises(wn.InputError, match="bytes"):
            kernel(a, b, b"", groups=1)
    """,
    "reading at odd offsets": """
        assert dev.upload(np.arange(23, dtype="u1")).view(5, 18).read().tolist() == list(range(5, 18))
    """,
    "a write that no submission follows": """
        b.write(np.full(64, 7))
        assert (b.read() == 7).all()
    """,
    "bindings that cannot be bound": """
        for kind in ("texture_depth_2d", "texture_multisampled_2d<f32>", "texture_external",
                     "sampler_comparison", "binding_array<texture_2d<f32>, 2>",
                     "texture_storage_2d<rg11b10ufloat, write>", "texture_storage_2d<r32uint, atomic>"):
            with pytest.raises(wn.ShaderError):
                dev.kernel(f"@group(0) @binding(1) var u: {kind};" + MAIN % "_ = u;")
        for place in ("@group(0) @binding(4294967295)", "@group(4294967295) @binding(0)",
                      "@group(8) @binding(0)", "@group(0) @binding(0)"):
            with pytest.raises(wn.ShaderError):
                dev.kernel(f"{place} var<uniform> u: u32;" + MAIN % "_ = u;")
    """,
    "more bindings of a kind than the device allows": """
        other = wn.Device(limits={f"max_{kind}_per_shader_stage": 2
                                  for kind in ("samplers", "sampled_textures")})
        for kind in ("sampler", "texture_2d<f32>"):
            text = "".join(f"@group(1) @binding({i}) var u{i}: {kind};" for i in range(3))
            with pytest.raises(wn.ShaderError):
                other.kernel(text + MAIN % "_ = u0; _ = u1; _ = u2;")
        works(other)
    """,
    "WGSL that is not text": """
        with pytest.raises(wn.InputError, match="str"):
            dev.module(b"fn \\xff (")
        for text in ("fn \\udcff (", "fn \\0 (", "é /* ", "}", ") ] ;"):
            with pytest.raises(wn.ShaderError):
                dev.module(text)
        with pytest.raises(wn.ShaderError, match="none"):
            dev.kernel("")
    """,
    "very deep WGSL": """
        import threading
        threading.stack_size(2**20)
        deep = [lambda n: "out[0] = " + "(" * n + "x" + ")" * n + ";",
                lambda n: "out[0] = " + "x + " * 6 * n + "1;",
                lambda n: "out[0] = " + "- " * n + "x;",
                lambda n: "if x == 1 { out[0] = 1; } else " * n + "{}"]
        for make in deep:
            with pytest.raises(wn.ShaderError, match="too deeply"):
                dev.kernel(MAIN % make(5000))
            (thread := threading.Thread(target=dev.kernel, args=[MAIN % make(190)])).start()
            thread.join()
        dev.kernel("const A = array(" + "-1, " * 5000 + ");" + MAIN % ("out[0] += A[x] * 2;" * 2))
    """,
    "a workgroup that is too large, or empty, through an override": """
        text = "override X = 1; override Y = 1; @compute @workgroup_size(X, Y * 2) fn main() {}"
        for constants in ({"X": 4096}, {"X": 64, "Y": 32}, {"Y": 0}):
            with pytest.raises(wn.ShaderError, match="workgroup"):
                dev.kernel(text, constants=constants)
    """,
    "too much workgroup storage": """
        text = "override N = 1; var<workgroup> w: array<i32, N>;" + MAIN % "w[x] = 1; out[0] = w[0];"
        for length in (100_000, 0):
            with pytest.raises(wn.ShaderError, match="workgroup"):
                dev.kernel(text, constants={"N": length})
    """,
    "an unknown feature": """
        with pytest.raises(wn.DeviceRequestError):
            wn.Device(features=[12345])
    """,
    "a shader that indexes out of range": """
        dev.kernel(MAIN % "out[x + 100000000] = out[x - 100000000];")(b.reinterpret("i4"), groups=1)
        assert not b.read().any() and (a.read() == 1).all()
    """,
    "releasing twice, and in any order": """
        other = wn.Device()
        things = [other, other.zeros(3), other.sequence(), wn.FlatIndex(2, device=other)]
        for thing in things + things[::-1]:
            thing.close()
        del things, thing, other
    """,
    "closing a device from a signal handler": """
        import signal
        for i in range(15):
            other = wn.Device()
            works(other)
            signal.signal(signal.SIGALRM, lambda *_: other.close())
            signal.setitimer(signal.ITIMER_REAL, 0.002 + i * 0.00037)
            with pytest.raises(wn.StateError):
                while True:
                    works(other)
    """,
    "a lost device": """
        index = wn.FlatIndex(1, device=dev)
        index.add([1])
        wn.lib.wgpuDeviceDestroy(dev.handles.device)
        for call in (lambda: kernel(a, b, one, groups=1), b.read, dev.wait, b.clear, lambda: dev.zeros(1),
                     lambda: b.write(np.ones(64)), lambda: dev.kernel(MAIN % ""),
                     lambda: index.search([1], 1)):
            with pytest.raises(wn.DeviceLostError):
                call()
        index.close()
        dev.close()
        dev = wn.Device()
    """,
    "a search that was recorded before the device was lost, or before its scratch was evicted": """
        from helpers import filled
        other = wn.Device(vram_budget=2**20)
        index = filled(np.eye(3), device=other)
        for _ in range(2):
            assert [index.search([0, 1, 0], 1).ids for _ in range(4)] == [1] * 4
            other.zeros(2**20 - other.memory.in_use, "u1").close()
        assert [index.search([0, 0, 1], 1).ids for _ in range(4)] == [2] * 4
        wn.lib.wgpuDeviceDestroy(other.handles.device)
        with pytest.raises(wn.DeviceLostError):
            index.search([0, 1, 0], 1)
    """,
    "a device that is lost before each kind of call": """
        for call in ("buffer.read()", "buffer.write([1])", "other.zeros(1)", "other.kernel(SCALE)",
                     "other.wait()", "buffer.read_async().result()", "other.texture((1, 1))",
                     "image.write([[1]])", "image.read()", "other.sampler()", "steps.run()"):
            other = wn.Device()
            buffer, image, steps = other.upload([1]), other.texture((1, 1), "r8uint"), other.sequence()
            steps.add(other.kernel(MAIN % ""), other.zeros(2, "i4"), groups=other.upload([1, 1, 1], "u4"))
            wn.lib.wgpuDeviceDestroy(other.handles.device)
            with pytest.raises(wn.DeviceLostError):
                eval(call)
    """,
}


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.linux] if "signal" in case else []) for case in CASES]
)
def test_the_process_survives_and_the_device_works_after(case):
    assert run_script(BEFORE + textwrap.dedent(CASES[case]) + "\nworks(dev); print('alive')") == "alive"


LIMIT_MEMORY = """
import resource
def leave(mebibytes):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + mebibytes * 2**20 if mebibytes else -1, -1))
works(dev)
"""


@pytest.mark.software
@pytest.mark.linux
def test_an_allocation_that_the_driver_refuses_leaves_the_device_usable():
    script = """
before = dev.memory.in_use
leave(200)
with pytest.raises(wn.OutOfMemoryError, match="driver has no room") as caught:
    dev.zeros(2**30, "u1")
assert (caught.value.needed, dev.memory.in_use) == (2**30, before)
works(dev)
"""
    run_script(BEFORE + LIMIT_MEMORY + script)


@pytest.mark.software
@pytest.mark.linux
def test_running_out_of_memory_in_a_write_is_a_clean_loss():
    script = """
from wgpu_native_ffi.gpu.runtime import transfers
transfers.SLICE_BYTES = 2**30  # So that the library's hidden copy is what fails
target, data = dev.zeros(2**29, "u1"), np.zeros(2**29, "u1")
leave(100)
for call in (lambda: target.write(data), b.read, dev.wait):
    with pytest.raises(wn.DeviceLostError):
        call()
leave(0)
dev.close()
works(wn.Device())
"""
    run_script(BEFORE + LIMIT_MEMORY + script)
