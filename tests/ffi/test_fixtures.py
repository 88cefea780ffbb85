"""The pytest plugin, as a project that uses it sees it."""

import re

from helpers import run

TESTS = """
import pytest
from wgpu_native_ffi import ValidationError, lib, raw

pytest_plugins = ["wgpu_native_ffi.testing"]

def buffer(device, usage=lib.WGPUBufferUsage_Storage, label=None):
    descriptor = raw.new("WGPUBufferDescriptor", size=4, usage=usage, label=label)
    return lib.wgpuDeviceCreateBuffer(device, descriptor)

@pytest.fixture
def held(wgpu_device):
    yield (handle := buffer(wgpu_device))
    raw.release(handle)

def test_leaks(wgpu_device):
    buffer(wgpu_device), buffer(wgpu_device), lib.wgpuDeviceGetQueue(wgpu_device)

def test_leaks_labels(wgpu_device, wgpu_own):
    buffer(wgpu_device, label="grid")
    wgpu_own(buffer(wgpu_device, label="owned"))
    raw.release(buffer(wgpu_device, label="released"))
    image = raw.new("WGPUTextureDescriptor", size=(1,), format="R8Unorm", usage="CopyDst", label="image")
    lib.wgpuDeviceCreateTexture(wgpu_device, image)

def test_leaks_an_adapter(wgpu_instance):
    raw.request_adapter(wgpu_instance)

def test_errs(wgpu_device, wgpu_own):
    wgpu_own(buffer(wgpu_device, 0))

def test_errs_at_teardown(wgpu_device, request):
    request.addfinalizer(lambda: raw.release(buffer(wgpu_device, 0)))

def test_errs_on_its_own_device(wgpu_adapter):
    raw.release(buffer(device := raw.request_device(wgpu_adapter), 0), device)

def test_expects_an_error(wgpu_device, held):
    with pytest.raises(ValidationError), raw.error_scope(wgpu_device):
        raw.release(buffer(wgpu_device, 0))

@pytest.mark.parametrize("wgpu_device_descriptor", [{"requiredLimits": {"maxBufferSize": 2**29}}])
def test_asks_for_more(wgpu_device):
    lib.wgpuDeviceGetLimits(wgpu_device, limits := raw.new("WGPULimits"))
    assert limits.maxBufferSize == 2**29
"""


def outcomes(folder, tests):
    (folder / "test_theirs.py").write_text(tests)
    env = {"COLUMNS": "200", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = run("-m", "pytest", "-rA", "-p", "no:cacheprovider", cwd=folder, env=env)
    return re.findall(r"^([A-Z]+) test_theirs.py::(\w+)\S*(?: - (.*))?", result.stdout, re.MULTILINE)


def test_a_leak_or_an_uncaptured_error_fails_its_own_test_and_no_other(tmp_path):
    found = outcomes(tmp_path, TESTS)
    assert {name: (outcome, why) for outcome, name, why in found if outcome != "PASSED"} == {
        "test_leaks": ("ERROR", "Failed: WebGPU handles were not released (buffers: 2, queues: 1)."),
        "test_leaks_labels": (
            "ERROR",
            "Failed: WebGPU handles were not released (buffers: 1, textures: 1). "
            'Still allocated: buffer "grid", texture "image".',
        ),
        "test_leaks_an_adapter": ("ERROR", "Failed: WebGPU handles were not released (adapters: 1)."),
        "test_errs": ("FAILED", "Failed: Uncaptured WebGPU error: Validation Error"),
        "test_errs_on_its_own_device": ("ERROR", "Failed: Uncaptured WebGPU error: Validation Error"),
        "test_errs_at_teardown": ("ERROR", "Failed: Uncaptured WebGPU error: Validation Error"),
    }
    assert len({name for _, name, _ in found}) == 8


def test_the_test_in_the_docs_passes(tmp_path, pytestconfig):
    page = (pytestconfig.rootpath / "docs/binding.md").read_text("utf-8")
    [tests] = [each for each in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "def test_" in each]
    assert [outcome for outcome, _, _ in outcomes(tmp_path, tests)] == ["PASSED"]
