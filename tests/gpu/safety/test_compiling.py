"""A device serves other threads while one compiles a kernel."""

import pytest
from helpers import run_script

PRELUDE = """
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from faults import REAL, Library
from helpers import SCALE
from wgpu_native_ffi.gpu.runtime.context import Context
Context.compiles_unlocked = True  # Also on a software adapter
reached, go_on, pool = threading.Event(), threading.Event(), ThreadPoolExecutor(2)

class Slow(Library):
    def wgpuDeviceCreateComputePipeline(self, *arguments):
        handle = REAL.wgpuDeviceCreateComputePipeline(*arguments)
        if threading.current_thread() is not threading.main_thread():
            reached.set()
            assert go_on.wait(60)
        return handle

Slow().install()
device = wn.Device()

def compiling(wgsl):
    future = pool.submit(device.kernel, wgsl)
    assert reached.wait(60)
    return future
"""

CASES = {
    "other work goes on": """
kernel = compiling(SCALE)
assert wn.norms(np.ones((3, 4)), device=device).tolist() == [2] * 3 and not kernel.done()
go_on.set()
kernel.result()(device.upload(np.float32([3])), out := device.zeros(1), 2.0, groups=1)
assert out.read() == 6
""",
    "its error is its own": """
kernel = compiling('''override n: u32 = 0; @group(0) @binding(0) var<storage, read_write> out: u32;
@compute @workgroup_size(1) fn main() { out = 1u / n; }''')
assert device.upload([1.0]).read() == 1
go_on.set()
with pytest.raises(wn.ShaderError):
    kernel.result()
assert device.upload([2.0]).read() == 2
""",
    "closing waits for it": """
buffers, kernel = (device.zeros(1), device.zeros(1)), compiling(SCALE)
closing = pool.submit(device.close)
assert not wait([closing], 0.3).done
go_on.set()
closing.result()
with pytest.raises(wn.StateError, match="closed"):
    kernel.result()(*buffers, 2.0, groups=1)
""",
}


@pytest.mark.parametrize("case", CASES)
def test_while_a_kernel_compiles(case):
    run_script(PRELUDE + CASES[case])
