"""Work that did not run is never reported as a result."""

import textwrap

import pytest
from helpers import run_script

PRELUDE = """
from faults import Dropping
from helpers import SCALE, filled, tuned
from wgpu_native_ffi.gpu.runtime import receipts, speculation
def short(device):  # Several submissions for each call
    return tuned(device, submission_work=1_000_000)
x = np.random.default_rng(0).standard_normal((4000, 8), np.float32)
"""

# Each prepares a new device, and returns a call that says whether its answer is right.
WORK = {
    "a search after another": """
        index = filled(x, device=short(device))
        index.search(x[5], 1)
        return lambda: index.search(x[77], 1).ids == [77]
    """,
    "a batch": """
        index = filled(x, device=short(device))
        index.search(x[:8], 1)
        return lambda: index.search(x[8:16], 1).ids[:, 0].tolist() == list(range(8, 16))
    """,
    "searches that were finished early": """
        speculation.may_finish_early = lambda context: True
        index = filled(x[:300], device=short(device))
        assert [index.search(row, 1).ids for row in x[:12]] and Internals(device).context.before_change
        return lambda: [index.search(x[i], 1).ids for i in (7, 8)] == [7, 8] and device.upload(2).read()
    """,
    "an add and a removal": """
        index = filled(x[:100], device=short(device))
        def call():
            index.add(x[100:])
            index.remove(range(50, 3000))
            return (index.get(index.ids) == x[index.ids]).all() and index.search(x[3500], 1).ids == [3500]
        return call
    """,
    "operations": """
        wn.matmul(x[:8], x[:2000].T, device=short(device))
        def call():
            product = wn.matmul(device.upload(x[8:16]), device.upload(x[2000:].T), device=short(device))
            return np.allclose(wn.norms(product).read(), np.linalg.norm(x[8:16] @ x[2000:].T, axis=1))
        return call
    """,
    "kernels and sequences": """
        def call():
            source, out, steps = device.upload(np.ones(3, "f4")), device.zeros(3), device.sequence()
            device.kernel(SCALE)(source, out, np.float32(1), groups=1)
            steps.add(device.kernel(SCALE), source, out, np.float32(10), groups=1)
            steps.run(repeat=2)
            steps.run(timed=True)
            source.copy_from(out)
            return (steps.run_and_read(out) == 341).all()
        return call
    """,
    "updates, indirect dispatches, copies and pending reads": """
        out, copy, steps = device.zeros(1), device.zeros(1), device.sequence()
        step = steps.add(device.kernel(SCALE), [1], out, 1, groups=device.upload([1, 1, 1], "u4"))
        steps.copy(out, copy)
        def call():
            pending = []
            for factor in (1, 10, 100):
                step.update([2 * factor], factor=factor)
                steps.run()
                pending.append(copy.read_async())
            return [each.result().item() for each in reversed(pending)] == [20202, 202, 2]
        return call
    """,
    "textures": """
        image = device.texture((3, 70), "r32float")
        image.read()
        def call():
            image.write(texels := x[:210, 0].reshape(3, 70))
            return (image.read() == texels).all() and (image.read_async().result() == texels).all()
        return call
    """,
    "readbacks through one staging buffer": """
        one, other = device.upload([1]), device.upload([2])
        def call():
            one.write([0])
            device.sequence().run()
            return [each.read().item() for each in (one, other, one, other)] == [0, 2, 0, 2]
        return call
    """,
    "an upload in slices": """
        data = np.arange(9_000_000, dtype="u4")
        return lambda: (device.upload(data).read() == data).all()
    """,
    "a wait, after which a host reads for itself": """
        out = device.zeros(3)
        def call():
            device.kernel(SCALE)(device.upload(np.ones(3, "f4")), out, np.float32(1), groups=1)
            device.wait()
            return not driver.dropped
        return call
    """,
}

EVERY_VICTIM = """
for part in ("commands", "uploads"):
    if part == "uploads":
        receipts.ALL_OR_NOTHING_BACKENDS = ()  # As on Metal
    driver, losses = Dropping(part).install(), 0
    for victim in range(100):
        driver.aim(None)
        with wn.Device() as device:
            call = prepare(device)
            driver.aim(victim)
            try:
                assert call(), f"a wrong answer without the {part} of submission {victim}"
            except wn.DeviceLostError as error:
                assert driver.dropped and "has not run" in str(error)
                with pytest.raises(wn.DeviceLostError):
                    device.zeros(1)
                losses += 1
        if driver.submissions <= victim:
            break
    assert losses and victim < 99
"""


@pytest.mark.parametrize("work", WORK)
def test_dropping_any_one_submission_gives_an_error_or_the_right_answer(work):
    body = textwrap.indent(textwrap.dedent(WORK[work]), "    ")
    run_script(f"{PRELUDE}\ndef prepare(device):{body}{EVERY_VICTIM}", timeout=300)


def test_the_count_wraps_around():
    run_script("""
        import os
        os.urandom = lambda size: (2**32 - 8).to_bytes(size)
        device = wn.Device()
        assert [device.upload([i]).read().item() for i in range(9)] == list(range(9))
        assert Internals(device).receipts.expected > 2**32
    """)


def test_a_wait_needs_none_of_the_budget():
    run_script("""
        device = wn.Device(vram_budget=1024)
        full = device.upload(np.ones(256, "f4"))
        device.wait()
        assert device.memory == (1024, 1024, 0, 1024)
    """)
