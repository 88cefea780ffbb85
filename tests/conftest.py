import sys

import numpy as np
import pytest
from helpers import Internals, tuned
from hypothesis import HealthCheck, settings
from shader_variants import labelled

import wgpu_native_ffi as wn
from wgpu_native_ffi.compute import shaders

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

pytest_plugins = ["wgpu_native_ffi.testing"]
collect_ignore = ["wine"]  # `make test-windows` names it.


# --quick leaves out these files, which start many processes or compile many shaders, and the `plain` device.
SLOW_FILES = (
    "capi/",
    "cli/test_selftest",
    "gpu/safety/",
    "gpu/test_device",
    "gpu/test_opening",
    "gpu/test_small_card",
    "integrations/test_dask",
    "integrations/test_langchain_failures",
    "search/rows/test_history",
    "search/rows/test_host_memory",
    "search/test_quantized",
    "search/test_sizes",
    "search/webgpu/test_prefix",
    "search/webgpu/test_screens",
    "search/webgpu/test_serving",
    "test_docs",
)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow part of the suite")


def is_left_out(item):
    if item.get_closest_marker("linux") and sys.platform != "linux":
        return True
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    is_on_plain = "plain" in (parameters.get("engine"), parameters.get("webgpu"))
    is_slow = is_on_plain or item.nodeid.removeprefix("tests/").startswith(SLOW_FILES)
    return is_slow and item.config.getoption("quick")


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if is_left_out(item)])
    items[:] = [item for item in items if not is_left_out(item)]


# What the WebGPU specification guarantees for compute work
DEFAULT_LIMITS = {
    "max_bind_groups": 4,
    "max_buffer_size": 2**28,
    "max_compute_invocations_per_workgroup": 256,
    "max_compute_workgroup_size_x": 256,
    "max_compute_workgroup_size_y": 256,
    "max_compute_workgroup_size_z": 64,
    "max_compute_workgroup_storage_size": 16_384,
    "max_compute_workgroups_per_dimension": 65_535,
    "max_immediate_size": 0,
    "max_storage_buffer_binding_size": 2**27,
    "max_storage_buffers_per_shader_stage": 8,
    "max_uniform_buffer_binding_size": 65_536,
    "max_uniform_buffers_per_shader_stage": 12,
    "min_storage_buffer_offset_alignment": 256,
    "min_uniform_buffer_offset_alignment": 256,
}


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch):
    monkeypatch.delenv("WGPU_NATIVE_FFI_DEVICE", raising=False)
    monkeypatch.delenv("WGPU_NATIVE_FFI_CHECKED", raising=False)


@pytest.fixture(scope="session")
def _listed_variants():
    return labelled().keys()


@pytest.fixture(autouse=True)
def _only_listed_variants(_listed_variants):
    """The portability checks compile those of scripts/shader_variants.py, so the package may use no other."""
    with shaders.record_variants(used := {}):
        yield
    assert not used.keys() - _listed_variants


@pytest.fixture(scope="session")
def dev():
    """All of the adapter's limits. Without an adapter this fails, and so do the tests that use it."""
    with wn.Device() as device:
        yield device


@pytest.fixture(scope="session")
def _plain_device():
    with wn.Device(limits=DEFAULT_LIMITS, features=()) as device:
        yield device


@pytest.fixture
def plain(_plain_device, monkeypatch):
    """WebGPU's default limits and no features, with the shipped kernels' run-time checks on."""
    monkeypatch.setenv("WGPU_NATIVE_FFI_CHECKED", "1")
    return _plain_device


@pytest.fixture(params=["dev", "plain"])
def webgpu(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["cpu", "dev", "plain"])
def engine(request):
    """A value for ``device=``."""
    return "cpu" if request.param == "cpu" else tuned(request.getfixturevalue(request.param))


@pytest.fixture
def random():
    return np.random.default_rng(7)


@pytest.fixture
def calls(dev, plain, monkeypatch):
    """The names of the native functions that are called through cffi on those two devices."""
    names = []

    class Spy:
        def __getattr__(self, name):
            found = getattr(wn.lib, name)
            return (lambda *arguments: names.append(name) or found(*arguments)) if callable(found) else found

    for name, module in list(sys.modules.items()):
        if name.startswith("wgpu_native_ffi.gpu.") and hasattr(module, "lib"):
            monkeypatch.setattr(module, "lib", Spy())
    for device in (dev, plain):
        monkeypatch.setattr(Internals(device).context, "calls", Spy())
    return names
