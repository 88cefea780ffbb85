import pytest

from wgpu_native_ffi import raw

from . import support


@pytest.fixture(scope="package", autouse=True)
def _loaded_driver():
    """Keep the driver loaded. Each test has a new instance, which would otherwise load it anew."""
    with raw.releasing() as own:
        own(raw.request_adapter(own(raw.create_instance())))
        yield


@pytest.fixture
def gpu(wgpu_device, wgpu_own):
    return support.Gpu(wgpu_device, wgpu_own)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Fail a test that has not called every function that its marker ``calls`` names, or that has skipped."""
    support.called.clear()
    try:
        yield
    except pytest.skip.Exception:
        pytest.fail("A conformance test must not skip.")
    missing = {name for marker in item.iter_markers("calls") for name in marker.args} - support.called
    if missing:
        pytest.fail(f"The test did not call {', '.join(sorted(missing))}.")
