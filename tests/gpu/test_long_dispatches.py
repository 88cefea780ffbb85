"""More workgroups than the device allows along an axis."""

import numpy as np
import pytest

import wgpu_native_ffi as wn

# Each thread counts itself, and notes its ids. PARAMETERS and NAMES declare `id`, `group` and `groups`.
IDS = """
struct Ids { @builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) index: u32 }
@group(0) @binding(0) var<storage, read_write> out: array<atomic<u32>>;
@group(0) @binding(2) var<uniform> size: vec3u;
var<workgroup> arrived: atomic<u32>;
const min = 0; // The prologue must not need these names.
alias vec3 = vec3f;
@compute @workgroup_size(3, 2)
fn main(PARAMETERS @builtin(num_workgroups) groups: vec3u, @builtin(workgroup_id) group: vec3u) {
    NAMES
    atomicAdd(&arrived, 1u);
    workgroupBarrier();
    if any(id >= size) { return; }
    let at = 7u * ((id.z * size.y + id.y) * size.x + id.x);
    atomicAdd(&out[at], atomicLoad(&arrived));
    for (var axis = 0u; axis < 3u; axis++) {
        atomicStore(&out[at + 1u + axis], group[axis]);
        atomicStore(&out[at + 4u + axis], groups[axis]);
    }
}
"""
FORMS = {
    "parameters": ("@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_id) t: vec3u,", ""),
    "struct": ("ids: Ids,", "let id = ids.id;"),
}


def ids_kernel(device, form):
    parameters, names = FORMS[form]
    return device.kernel(IDS.replace("PARAMETERS", parameters).replace("NAMES", names))


def expected_ids(size):
    z, y, x = np.indices(size[::-1]).reshape(3, -1)
    groups = np.broadcast_to(-(-np.array(size) // (3, 2, 1)), (len(x), 3))
    return np.column_stack([np.full(len(x), 6), x // 3, y // 2, z, groups]).tolist()


@pytest.fixture(scope="module")
def narrow():
    with wn.Device(limits={"max_compute_workgroups_per_dimension": 7}) as device:
        yield device


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("size", [(21, 14, 7), (22, 1, 1), (1000, 1, 1), (1, 15, 1), (2, 3, 8), (40, 17, 2)])
def test_each_thread_runs_once_with_the_ids_that_it_expects(narrow, form, size):
    out = narrow.zeros((np.prod(size), 7), "u4")
    ids_kernel(narrow, form)(out, size=size, threads=size)
    assert out.read().tolist() == expected_ids(size)


def test_a_step_can_grow_past_the_limit_and_shrink_again(narrow):
    out, steps = narrow.zeros((500, 7), "u4"), narrow.sequence()
    steps.clear(out)
    step = steps.add(ids_kernel(narrow, "struct"), out, size=(5, 1, 1), threads=5)
    for count in (500, 300, 9, 100):
        step.update(threads=count)
        step.update(size=(count, 1, 1))
        assert steps.run_and_read(out)[:count].tolist() == expected_ids((count, 1, 1))
    step.update(groups=(8, 0))
    assert not steps.run_and_read(out).any()
    with pytest.raises(wn.InputError, match="at most 343 workgroups"):
        step.update(groups=344)


LAST = """
@group(0) @binding(0) var<storage, read_write> counts: array<atomic<u32>, 2>;
@group(0) @binding(1) var<uniform> n: u32;
@compute @workgroup_size(96) fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < 1000u { atomicAdd(&counts[0], 1u); }
    if id.x >= n - 1000u && id.x < n { atomicAdd(&counts[1], 1u); }
}
"""


@pytest.mark.parametrize("count", [2**24, pytest.param(2**32 - 1, marks=pytest.mark.hardware)])
def test_the_first_and_last_of_very_many_threads_run_once(webgpu, count):
    webgpu.kernel(LAST)(counts := webgpu.zeros(2, "u4"), count, threads=count)
    assert counts.read().tolist() == [1000, 1000]
    with pytest.raises(wn.InputError, match="4,294,967,295"):
        webgpu.kernel(LAST)(counts, count, threads=2**32)
