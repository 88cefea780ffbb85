"""Commands that were finished early never abort, leak, or spoil other work."""

import pytest
from helpers import run_script

PRELUDE = """
from helpers import filled, native_counts
from wgpu_native_ffi.gpu.runtime import speculation
x = np.random.default_rng(0).standard_normal((300, 8), np.float32)
device = wn.Device(vram_budget=2**20)
speculation.may_finish_early = lambda context: True  # Also on a software adapter
context, index = Internals(device).context, filled(x, "cosine", device)

def repeat(index=index, times=11):
    assert [index.search(row, 1).ids.item() for row in x[:times]] == list(range(times))
    assert context.before_change

repeat()
"""

CASES = {
    "they serve the next search": """
Internals(device).queue.submit = None  # Which any other submission goes through
repeat(times=100)
""",
    "other searches take the scratch memory": """
other = filled(x[::-1], "cosine", device)
for _ in range(3):
    repeat()
    assert other.search(x[0], 1).ids == [299] and not context.before_change
    assert index.search(x[5], 1, allow=[7]).ids == [7]
""",
    "buffers are closed or evicted": """
held = device.memory.in_use
device.zeros(2**20 - held, np.uint8).close()
repeat()
assert device.memory.in_use == held
index.remove(range(100, 300))
repeat()
index.close()
assert not context.before_change and device.upload([1.0]).read() == 1
""",
    "the index is dropped": """
del index, repeat
assert device.memory.in_use == 0 and not context.before_change
""",
    "nothing leaks": """
before = native_counts(device)["commandBuffers"]
for _ in range(5):
    repeat()
    device.zeros(1).read()
repeat()
witness = wn.Device()
device.close()
assert native_counts(witness)["commandBuffers"] == before
""",
    "finishing them fails": """
from faults import REAL, Library

# wgpu-native's own report counts an invalid command buffer even after its release.
finished, released = [], []

class Spoiling(Library):
    def wgpuCommandEncoderFinish(self, encoder, descriptor):
        REAL.wgpuCommandEncoderPopDebugGroup(encoder)  # None was pushed.
        finished.append(REAL.wgpuCommandEncoderFinish(encoder, descriptor))
        return finished[-1]

    def wgpuCommandBufferRelease(self, commands):
        if finished:
            released.append(commands)
        REAL.wgpuCommandBufferRelease(commands)

speculation.lib = Spoiling()
with pytest.raises(wn.ValidationError):
    repeat()
assert len(finished) == 1 and released == finished
speculation.lib = REAL
repeat()
""",
    "the device is lost": """
wn.lib.wgpuDeviceDestroy(device.handles.device)
with pytest.raises(wn.DeviceLostError):
    index.search(x[0], 1)
device.close()
""",
    "other work makes them run after the query has been written": """
from wgpu_native_ffi.compute.steps import Steps
quantized, run = wn.QuantizedIndex(8, bits=4, n_list=2, device=device), Steps.run_and_read
quantized.build(x)
for each in (index, quantized):
    for _ in range(11):
        expected = each.search(x[0], 3)
    assert context.before_change
    Steps.run_and_read = lambda *arguments: device.zeros(1).close() or run(*arguments)
    assert each.search(x[0], 3).ids.tolist() == expected.ids.tolist()
    Steps.run_and_read = run
""",
    "threads": """
import time
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(1) as pool:
    searches = pool.submit(lambda: [index.search(row, 1).ids.item() for row in x])
    while not searches.done():
        assert wn.norms(np.ones((3, 4)), device=device).tolist() == [2] * 3
        time.sleep(0.01)
assert searches.result() == list(range(300))
""",
}


@pytest.mark.parametrize("case", CASES)
def test_commands_finished_early(case):
    run_script(PRELUDE + CASES[case])
