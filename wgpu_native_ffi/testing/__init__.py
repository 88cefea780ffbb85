"""pytest fixtures and markers for tests that call ``lib``: ``pytest_plugins = ["wgpu_native_ffi.testing"]``.

Each test gets an instance of its own, so any handle that the instance counts afterwards is that test's leak.

PYTEST_DONT_REWRITE: otherwise pytest would warn if a conftest.py has imported this module already.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

from .. import raw
from .._util.extras import requires_extra
from ..errors import GpuError
from ..native import uncaptured
from ..native.callbacks import Mailbox
from ..native.scopes import raise_first_error
from . import leaks
from .leaks import live_handles as live_handles

with requires_extra("pytest"):
    import pytest

from . import isolation, requirements

if TYPE_CHECKING:
    from ..native.webgpu import WGPUAdapter, WGPUDevice, WGPUInstance

MARKERS = (
    "wgpu_requires(*features): skip the test without an adapter that has these features, and enable them",
    "wgpu_isolated: run the test in a child process, so that an abort fails this test alone",
)

# wgpu_device leaves here the labels of what was still allocated on it, for wgpu_instance to report.
_LEFTOVER_LABELS = pytest.StashKey[list[str]]()


@pytest.fixture
def wgpu_instance(request: pytest.FixtureRequest) -> Iterator[WGPUInstance]:
    """Provide a new WGPUInstance. Teardown fails on a leaked handle, or a new device's unchecked error."""
    with raw.releasing() as release_later, uncaptured.watch_new_devices() as mailboxes:
        instance = release_later(raw.create_instance())
        yield instance

        for errors in mailboxes:
            _fail_on_errors(errors)
        report = leaks.describe_leaks(instance, request.node.stash.get(_LEFTOVER_LABELS, []))
        if report:
            pytest.fail(report, pytrace=False)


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
def wgpu_device(
    request: pytest.FixtureRequest,
    wgpu_instance: WGPUInstance,
    wgpu_adapter: WGPUAdapter,
    wgpu_device_descriptor: dict[str, Any],
) -> Iterator[WGPUDevice]:
    """Provide a WGPUDevice with WebGPU's default limits. An error that nothing has caught fails the test."""
    descriptor = requirements.add_required_features(request.node, wgpu_device_descriptor)
    device = raw.request_device(wgpu_adapter, **descriptor)
    yield device

    # If this wait times out, the device is not released, as releasing it would block without limit.
    raw.wait(device)
    with raw.releasing() as release_later:
        release_later(device)
        request.node.stash[_LEFTOVER_LABELS] = leaks.destroy_leftovers(wgpu_instance, device)
        _fail_on_errors(uncaptured.mailboxes.get(device))


@pytest.fixture
def wgpu_own(wgpu_device: WGPUDevice) -> Iterator[Callable[[Any], Any]]:
    """Provide a function that takes a handle, returns it, and releases it after the test."""
    with raw.releasing() as release_later:
        yield release_later


def pytest_configure(config: pytest.Config) -> None:
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    """Run a test that is marked wgpu_isolated in a child process. None leaves any other test to pytest."""
    if not isolation.needs_child(item):
        return None
    isolation.run_isolated(item, nextitem)
    return True


def pytest_runtest_setup(item: pytest.Item) -> None:
    """Skip a test whose wgpu_requires is not met, before any of its fixtures is set up."""
    requirements.skip_if_unmet(item)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Fail a test that leaves an uncaptured error on its wgpu_device.

    If the error were found only at teardown, pytest would count the test as passed, and add a separate error.
    """
    yield
    device = getattr(item, "funcargs", {}).get("wgpu_device")
    _fail_on_errors(uncaptured.mailboxes.get(device))


def _fail_on_errors(errors: Mailbox | None) -> None:
    """Fail the test if a device's mailbox has had an uncaptured error since it was last checked."""
    if errors is None:
        return
    try:
        raise_first_error(errors)
    except GpuError as error:
        notes = getattr(error, "__notes__", ())
        text = "\n".join([f"Uncaptured WebGPU error: {error}", *notes])
        raise pytest.fail.Exception(text, pytrace=False) from None
