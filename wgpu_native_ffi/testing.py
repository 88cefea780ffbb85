"""pytest fixtures for tests that call ``lib``: ``pytest_plugins = ["wgpu_native_ffi.testing"]``.

Each test gets an instance of its own, so every handle that the instance counts afterwards is the test's leak.

PYTEST_DONT_REWRITE: otherwise pytest would warn if a conftest.py has imported this module already.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

from . import raw
from ._util.extras import needing
from .errors import GpuError
from .native import lib

with needing("pytest"):
    import pytest

if TYPE_CHECKING:
    from .native.webgpu import WGPUAdapter, WGPUDevice, WGPUInstance


def live_handles(instance: WGPUInstance) -> Counter[str]:
    """How many of each kind have not been released, such as ``{"buffers": 2}``.

    wgpu-native does not count encoders and passes.
    """
    lib.wgpuGenerateReport(instance, report := raw.new("WGPUGlobalReport"))
    registries = {name: getattr(report.hub, name) for name in dir(report.hub)} | {"surfaces": report.surfaces}
    return +Counter({name: each.numKeptFromUser for name, each in registries.items()})


@pytest.fixture
def wgpu_instance() -> Iterator[WGPUInstance]:
    """A new WGPUInstance. A leaked handle, or an unchecked error on a new device, fails its teardown."""
    with raw.releasing() as own:
        before = raw._uncaptured.copy()
        yield (instance := own(raw.create_instance()))
        _fail_on_new_devices(before)
        leaked = live_handles(instance)
        del leaked["commandBuffers"]  # Only a submission frees one, and an invalid one cannot be submitted.
        if leaked:
            listed = ", ".join(f"{name}: {count}" for name, count in leaked.items())
            pytest.fail(f"WebGPU handles were not released ({listed}).", pytrace=False)


@pytest.fixture
def wgpu_adapter(wgpu_instance: WGPUInstance) -> Iterator[WGPUAdapter]:
    """The high-performance WGPUAdapter. Without one, the test is an error: it is not skipped."""
    with raw.releasing() as own:
        yield own(raw.request_adapter(wgpu_instance))


@pytest.fixture
def wgpu_device_descriptor() -> dict[str, Any]:
    """Members of WGPUDeviceDescriptor for wgpu_device. Override it to ask for features or limits."""
    return {}


@pytest.fixture
def wgpu_device(wgpu_adapter: WGPUAdapter, wgpu_device_descriptor: dict[str, Any]) -> Iterator[WGPUDevice]:
    """A WGPUDevice with WebGPU's default limits. An error that nothing has caught fails the test."""
    device = raw.request_device(wgpu_adapter, **wgpu_device_descriptor)
    yield device
    raw.wait(device)  # If this times out, the device stays: releasing it would block without limit.
    with raw.releasing() as own:
        _fail_on_errors(own(device))


@pytest.fixture
def wgpu_own(wgpu_device: WGPUDevice) -> Iterator[Callable[[Any], Any]]:
    """A function that returns the handle that it is passed, and releases it after the test."""
    with raw.releasing() as own:
        yield own


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Report the test's own errors as its failure, where teardown would let it pass and add an error."""
    yield
    if device := getattr(item, "funcargs", {}).get("wgpu_device"):
        _fail_on_errors(device)


def _fail_on_new_devices(before: dict[Any, Any]) -> None:
    """For those that a test has requested itself. They may have been released."""
    for device, errors in raw._uncaptured.copy().items():
        if errors is not before.get(device):
            _fail_on_errors(device)


def _fail_on_errors(device: WGPUDevice) -> None:
    try:
        raw.check(device)
    except GpuError as error:
        text = "\n".join([f"Uncaptured WebGPU error: {error}", *getattr(error, "__notes__", ())])
        raise pytest.fail.Exception(text, pytrace=False) from None
