"""pytest fixtures for tests that call ``lib``: ``pytest_plugins = ["wgpu_native_ffi.testing"]``.

Each test gets an instance of its own, so any handle that the instance counts afterwards is that test's leak.

PYTEST_DONT_REWRITE: otherwise pytest would warn if a conftest.py has imported this module already.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

from . import raw
from ._util.extras import requires_extra
from .errors import GpuError
from .native import lib

with requires_extra("pytest"):
    import pytest

if TYPE_CHECKING:
    from .native.webgpu import WGPUAdapter, WGPUDevice, WGPUInstance


def live_handles(instance: WGPUInstance) -> Counter[str]:
    """Count the instance's handles that have not been released, by kind, such as ``{"buffers": 2}``.

    wgpu-native does not count encoders and passes.
    """
    report = raw.new("WGPUGlobalReport")
    lib.wgpuGenerateReport(instance, report)
    registries = {kind: getattr(report.hub, kind) for kind in dir(report.hub)}
    registries["surfaces"] = report.surfaces

    counts = {kind: registry.numKeptFromUser for kind, registry in registries.items()}
    return Counter({kind: count for kind, count in counts.items() if count > 0})


@pytest.fixture
def wgpu_instance() -> Iterator[WGPUInstance]:
    """Provide a new WGPUInstance. Teardown fails on a leaked handle, or a new device's unchecked error."""
    with raw.releasing() as release_later:
        earlier_mailboxes = raw._uncaptured_errors.copy()
        instance = release_later(raw.create_instance())
        yield instance

        _fail_on_errors_of_new_devices(earlier_mailboxes)
        leaked = live_handles(instance)
        # Only a submission frees a command buffer, and an invalid one cannot be submitted.
        del leaked["commandBuffers"]
        if leaked:
            summary = ", ".join(f"{kind}: {count}" for kind, count in leaked.items())
            pytest.fail(f"WebGPU handles were not released ({summary}).", pytrace=False)


@pytest.fixture
def wgpu_adapter(wgpu_instance: WGPUInstance) -> Iterator[WGPUAdapter]:
    """Provide the high-performance WGPUAdapter. Without one, the test is an error: it is not skipped."""
    with raw.releasing() as release_later:
        yield release_later(raw.request_adapter(wgpu_instance))


@pytest.fixture
def wgpu_device_descriptor() -> dict[str, Any]:
    """Provide members of WGPUDeviceDescriptor for wgpu_device. Override it to ask for features or limits."""
    return {}


@pytest.fixture
def wgpu_device(wgpu_adapter: WGPUAdapter, wgpu_device_descriptor: dict[str, Any]) -> Iterator[WGPUDevice]:
    """Provide a WGPUDevice with WebGPU's default limits. An error that nothing has caught fails the test."""
    device = raw.request_device(wgpu_adapter, **wgpu_device_descriptor)
    yield device

    # If this wait times out, the device is not released, as releasing it would block without limit.
    raw.wait(device)
    with raw.releasing() as release_later:
        release_later(device)
        _fail_on_errors(device)


@pytest.fixture
def wgpu_own(wgpu_device: WGPUDevice) -> Iterator[Callable[[Any], Any]]:
    """Provide a function that takes a handle, returns it, and releases it after the test."""
    with raw.releasing() as release_later:
        yield release_later


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Fail a test that leaves an uncaptured error on its wgpu_device.

    If the error were found only at teardown, pytest would count the test as passed, and add a separate error.
    """
    yield
    device = getattr(item, "funcargs", {}).get("wgpu_device")
    if device:
        _fail_on_errors(device)


def _fail_on_errors_of_new_devices(earlier_mailboxes: dict[Any, Any]) -> None:
    """Fail on an uncaptured error of any device that the test has requested itself, even a released one."""
    for device, mailbox in raw._uncaptured_errors.copy().items():
        # A new device may have the address of a released one, so the mailboxes are compared.
        if mailbox is not earlier_mailboxes.get(device):
            _fail_on_errors(device)


def _fail_on_errors(device: WGPUDevice) -> None:
    """Fail the test if the device has had an uncaptured error since it was last checked."""
    try:
        raw.check(device)
    except GpuError as error:
        notes = getattr(error, "__notes__", ())
        text = "\n".join([f"Uncaptured WebGPU error: {error}", *notes])
        raise pytest.fail.Exception(text, pytrace=False) from None
