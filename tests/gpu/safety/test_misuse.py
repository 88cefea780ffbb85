"""Misuse of textures, indirect dispatch, steps and pending reads. Each case has a process of its own."""

import textwrap

import pytest
from helpers import run_script

BEFORE = """
from helpers import SCALE, native_counts, slow_work
COPY = '''
@group(0) @binding(0) var source: texture_2d<f32>;
@group(0) @binding(1) var how: sampler;
@group(1) @binding(0) var copy: texture_storage_2d<rgba8unorm, write>;
@compute @workgroup_size(1) fn main() {
    textureStore(copy, vec2(0), textureSampleLevel(source, how, vec2(0.5), 0));
}'''
dev = wn.Device()
kernel, scale, how = dev.kernel(COPY), dev.kernel(SCALE), dev.sampler()

def refused(error, message, *calls):
    for call in calls:
        with pytest.raises(error, match=message):
            call()

def copying(source, sampler=how, copy=None):
    return lambda: kernel(source, sampler, copy=copy or dev.texture((1, 1)), groups=1)

def works():
    copy, counts = dev.texture((1, 1)), dev.upload([1, 1, 1], "u4")
    kernel(dev.texture([[[1, 2, 3, 4]]]), how, copy=copy, groups=counts)
    scale([2], out := dev.zeros(1), 3, groups=1)
    assert out.read() == [6] and copy.read_async().result().tolist() == [[[1, 2, 3, 4]]]
"""

# The counts are taken after each round, as the first fills caches.
AFTER = """
levels = []
for _ in range(3):
    misuse()
    for _ in range(10):  # A kernel keeps the bind groups of its last few calls.
        works()
    counts = native_counts(dev)
    counts["buffers"] -= len(Internals(dev).idle_blocks)
    levels.append((counts, dev.memory.in_use))
assert levels[1] == levels[2] and levels[2][1] == 0, levels
print("alive")
"""

CASES = {
    "a closed texture": """
        image, steps = dev.texture((2, 2), mip_levels=2), dev.sequence()
        level = image.level(1)
        steps.add(kernel, image, how, copy=dev.texture((1, 1)), groups=1)
        steps.run()
        copying(image)()
        image.close()
        image.close()
        refused(wn.StateError, "texture is closed", steps.run, steps.profile, image.read, image.read_async,
                level.read, lambda: level.write([[[0] * 4]]), lambda: image.handle, copying(image),
                copying(dev.texture((1, 1)), copy=level))
    """,
    "closing a texture while it is used or read": """
        image = dev.texture(np.full((300, 300, 4), 7))
        copying(image)()
        pending = image.read_async()
        image.write(np.zeros(image.shape, "u1"))
        image.close()
        assert (pending.result() == 7).all()
    """,
    "another device's texture, sampler or counts": """
        with wn.Device() as other:
            refused(wn.InputError, "another device", copying(other.texture((1, 1))),
                    copying(dev.texture((1, 1)), other.sampler()),
                    lambda: scale([1], dev.zeros(1), 1, groups=other.upload([1, 1, 1], "u4")))
    """,
    "the objects of a closed device": """
        with wn.Device() as other:
            image, sampler, steps = other.texture((1, 1)), other.sampler(), other.sequence()
            step = steps.add(other.kernel(SCALE), [1], out := other.zeros(1), 1, groups=1)
            pending = out.read_async()
        refused(wn.StateError, "closed", image.read, lambda: sampler.handle, pending.result, pending.done,
                lambda: step.update(factor=2), lambda: other.texture((1, 1)), other.sampler,
                lambda: steps.clear(out))
        pending.close()
        image.close()
    """,
    "a read that is pending when its device is lost": """
        with wn.Device() as other:
            pending = other.upload([5]).read_async()
            wn.lib.wgpuDeviceDestroy(other.handles.device)
            refused(wn.DeviceLostError, "lost", lambda: other.zeros(1), pending.result)
    """,
    "pending reads that nobody collects": """
        buffer = dev.zeros(1000)
        for _ in range(50):
            buffer.read_async()
            buffer.read_async().close()
            buffer.clear()
        refused(wn.InputError, "timeout", *(lambda t=t: buffer.read_async().result(t)
                for t in (-1, "1", np.zeros(2))))
    """,
    "a resource of the wrong kind": """
        image, buffer = dev.texture((1, 1)), dev.zeros(4)
        refused(wn.InputError, "must be a Texture", copying(buffer), copying(how), copying(np.zeros(4)))
        refused(wn.InputError, "must be a Sampler", copying(image, image), copying(image, "linear"))
        refused(wn.InputError, "Argument", lambda: scale(image, buffer, 1, groups=1),
                lambda: scale([1], image, 1, groups=1), lambda: scale([1], buffer, how, groups=1))
    """,
    "a texture of the wrong format or dimension": """
        refused(wn.InputError, "texels of", copying(dev.texture((1, 1), "r32uint")),
                copying(dev.texture((1, 1)), copy=dev.texture((1, 1), "rgba16float")))
        refused(wn.InputError, "dimension", copying(dev.texture(4)), copying(dev.texture((2, 2, 2))))
        cube = dev.kernel(COPY.replace("texture_2d", "texture_cube").replace("vec2(0.5)", "vec3(1)"))
        for shape in ((5, 2, 2), (6, 2, 3), (12, 2, 2)):
            layers = dev.texture(shape, dimension="2d-array")
            refused(wn.InputError, "cube", lambda: cube(layers, how, copy=dev.texture((1, 1)), groups=1))
    """,
    "a texture that is both read and written": """
        image = dev.texture((2, 2), mip_levels=2)
        refused(wn.ValidationError, "one texture", copying(image, copy=image),
                copying(image, copy=image.level(1)))
    """,
    "textures that cannot exist": """
        side = dev.limits["max_texture_dimension_2d"]
        refused(wn.ValidationError, "side", *(lambda s=s: dev.texture(s) for s in ((0, 1), (1, side + 1), 0)))
        refused(wn.OutOfMemoryError, "budget", lambda: dev.texture((2048,) * 3, "rgba32float"))
        refused(wn.InputError, None, lambda: dev.texture((1, 1), "depth32float"), lambda: dev.texture(()),
                lambda: dev.texture((4, 4), mip_levels=4), lambda: dev.texture(4, mip_levels=2),
                lambda: dev.texture(np.zeros((2, 2, 3), "u1")), lambda: dev.texture((1, 1), dimension="cube"),
                lambda: dev.texture((1, 1)).level(1), lambda: dev.sampler(filter="cubic"),
                lambda: dev.sampler(address=("repeat",) * 4))
        refused(wn.ValidationError, None, lambda: dev.texture(4, usage="render-attachment"))
        with wn.Device(features=()) as plain:
            refused(wn.ValidationError, "(?i)feature", lambda: plain.texture((1, 1), "r16unorm"))
    """,
    "texels that do not fit": """
        image = dev.texture(np.full((2, 3, 4), 9))
        refused(wn.InputError, None, *(lambda a=a: image.write(a) for a in (
            np.zeros((3, 2, 4), "u1"), np.zeros((2, 3, 4)), np.full((2, 3, 4), 256), None, "text")))
        refused(wn.InputError, "out must", lambda: image.read(out=np.empty(23, "u1")))
        assert (image.read() == 9).all()
    """,
    "bad workgroup counts in a buffer": """
        out, counts, steps = dev.zeros(1), dev.upload([1, 1, 1], "u4"), dev.sequence()
        for bad in (dev.zeros(2, "u4"), dev.zeros(3), dev.zeros(0, "u4"), dev.zeros(20, "u1")[1:]):
            refused(wn.InputError, "three uint32", lambda: scale([1], out, 1, groups=bad))
        scale([1], out, 1, groups=dev.upload([-1, -1, -1], "i4"))
        refused(wn.ValidationError, "did not run", out.read)
        steps.add(scale, [1], out, 1, groups=counts)
        steps.run()
        counts.close()
        refused(wn.StateError, "closed", steps.run, lambda: scale([1], out, 1, groups=counts))
        assert out.read() == [1]
    """,
    "a closed buffer in a copy, a clear or an update": """
        a, b, closed = dev.zeros(1), dev.zeros(1), dev.zeros(1)
        copy, clear, steps = dev.sequence(), dev.sequence(), dev.sequence()
        copy.copy(closed, a)
        clear.clear(closed)
        step = steps.add(scale, [1], b, 1, groups=1)
        scale([1], closed, 1, groups=1)
        closed.close()
        refused(wn.StateError, "closed", copy.run, clear.run, lambda: step.update(out=closed),
                lambda: steps.copy(a, closed), closed.read_async, lambda: closed[:1],
                lambda: closed.reinterpret("u1"))
        assert steps.run_and_read(b) == [1]
    """,
    "values without end": """
        import itertools
        endless = [0.0]
        endless[0] = endless
        for value in (endless, itertools.count(), range(10**15), {"a": endless}, 10**400, 1e39):
            refused(wn.InputError, None, lambda: scale(value, dev.zeros(1), 1, groups=1),
                    lambda: scale([1], dev.zeros(1), value, groups=1))
        wrapped = dev.module("struct S { a: f32 } @group(0) @binding(0) var<uniform> s: S;"
                             "@compute @workgroup_size(1) fn main() { _ = s; }")
        refused(wn.InputError, None, lambda: wrapped.kernel()(endless, groups=1),
                lambda: dev.upload(endless, wrapped.dtype("S")))
    """,
}


@pytest.mark.parametrize("case", CASES)
def test_it_raises_and_the_device_works_and_nothing_leaks(case):
    body = textwrap.indent(textwrap.dedent(CASES[case]), "    ")
    assert run_script(f"{BEFORE}\ndef misuse():{body}{AFTER}") == "alive"
