"""The markers wgpu_requires and wgpu_isolated, as a project that uses them sees them."""

from xml.etree import ElementTree

import pytest
from helpers import NO_DRIVER, run

CONFTEST = 'pytest_plugins = ["wgpu_native_ffi.testing"]\n'

PRELUDE = """
import os
import pytest
from wgpu_native_ffi import lib, raw

def abort(device):
    lib.wgpuDevicePushErrorScope(device, lib.WGPUErrorFilter_Internal)
"""


def run_tests(folder, tests, *options, env=None, conftest=CONFTEST):
    """Run a user's tests. Return pytest's output, and each test's problems as (kind, text) pairs."""
    (folder / "conftest.py").write_text(conftest)
    (folder / "test_theirs.py").write_text(PRELUDE + tests)
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "RUST_BACKTRACE": "0"} | (env or {})
    options = ["--strict-markers", "-Werror", "--junitxml=report.xml", "--basetemp=temp", *options]
    result = run("-m", "pytest", *options, cwd=folder, env=env)
    assert result.returncode in (0, 1), result.stdout + result.stderr

    problems = {}
    for case in ElementTree.parse(folder / "report.xml").iter("testcase"):
        problems.setdefault(case.get("name"), []).extend(
            ("xfail" if child.get("type") == "pytest.xfail" else child.tag, child.get("message"))
            for child in case
        )
    return result.stdout, problems


def kinds(problems):
    return {name: [kind for kind, _ in pairs] for name, pairs in problems.items()}


REQUIRES = """
@pytest.fixture
def never():
    raise AssertionError

@pytest.mark.wgpu_requires
def test_any_adapter(wgpu_device):
    assert not lib.wgpuDeviceHasFeature(wgpu_device, lib.WGPUFeatureName_TimestampQuery)

@pytest.mark.wgpu_requires("timestamp-query")
class TestFeatures:
    @pytest.mark.wgpu_requires("Immediates")
    @pytest.mark.parametrize("wgpu_device_descriptor", [{"requiredFeatures": ["ClearTexture"]}], ids=["own"])
    def test_enabled(self, wgpu_device):
        assert lib.wgpuDeviceHasFeature(wgpu_device, lib.WGPUFeatureName_TimestampQuery)
        assert lib.wgpuDeviceHasFeature(wgpu_device, lib.WGPUNativeFeature_Immediates)
        assert lib.wgpuDeviceHasFeature(wgpu_device, lib.WGPUNativeFeature_ClearTexture)

    @pytest.mark.wgpu_requires("texture-formats-tier2")  # wgpu-native offers it on no adapter.
    def test_lacking(self, never):
        pass

@pytest.mark.wgpu_requires("shader-f61")
def test_misspelt():
    pass

@pytest.mark.wgpu_requires(["shader-f16"])
def test_list():
    pass
"""


def test_required_features_are_enabled_or_else_the_test_is_skipped(tmp_path):
    output, problems = run_tests(tmp_path, REQUIRES, "-rs")
    assert kinds(problems) == {
        "test_any_adapter": [],
        "test_enabled[own]": [],
        "test_lacking": ["skipped"],
        "test_misspelt": ["error"],
        "test_list": ["error"],
    }
    assert "SKIPPED [1] test_theirs.py:" in output and "The adapter lacks texture-formats-tier2." in output
    assert "ShaderF16" in problems["test_misspelt"][0][1]
    assert "takes only names" in problems["test_list"][0][1]


@pytest.mark.linux
def test_without_an_adapter_only_a_mistake_is_not_skipped(tmp_path):
    _, problems = run_tests(tmp_path, REQUIRES, env=NO_DRIVER)
    assert list(kinds(problems).values()) == [["skipped"]] * 3 + [["error"]] * 2
    assert "No WebGPU adapter" in problems["test_any_adapter"][0][1]


ISOLATED = """
isolated = pytest.mark.wgpu_isolated
PARENT = os.environ.setdefault("PARENT", str(os.getpid()))
events = []

@pytest.fixture
def dies_in_setup():
    os._exit(3)

@pytest.fixture
def dies_in_teardown():
    yield
    os._exit(0)

def test_before(tmp_path):
    events.append(tmp_path)

@isolated
def test_aborts(wgpu_device):
    print("last words")
    abort(wgpu_device)

class TestShared:
    @pytest.fixture(scope="class")
    @staticmethod
    def shared():
        yield
        events.append("torn down")

    def test_in_parent(self, shared):
        assert str(os.getpid()) == PARENT

    @isolated
    @pytest.mark.parametrize("size", [4, 8], ids=["a::b", "c d"])
    def test_in_child(self, shared, wgpu_device, wgpu_own, tmp_path, request, size):
        assert str(os.getpid()) != PARENT and request.config.getoption("flavour") == "mint"
        descriptor = raw.new("WGPUBufferDescriptor", size=size, usage="Storage")
        assert lib.wgpuBufferGetSize(wgpu_own(lib.wgpuDeviceCreateBuffer(wgpu_device, descriptor))) == 4

def test_after():
    assert events[0].exists() and events[1:] == ["torn down"]

@isolated
@pytest.mark.wgpu_requires("texture-formats-tier2")
def test_skips():
    pass

@isolated
@pytest.mark.xfail(reason="known", strict=True)
def test_is_known_to_abort(wgpu_device):
    abort(wgpu_device)

@isolated
@pytest.mark.xfail(reason="known")
def test_is_known_to_fail():
    assert False

@isolated
def test_setup(dies_in_setup):
    pass

@isolated
def test_teardown(dies_in_teardown):
    pass

@isolated
@pytest.mark.parametrize("name", ["here" if str(os.getpid()) == PARENT else "there"])
def test_changes_its_id(name):
    pass
"""


def test_an_isolated_test_has_its_own_outcome_and_its_death_ends_no_other(tmp_path):
    conftest = CONFTEST + 'def pytest_addoption(parser): parser.addoption("--flavour")\n'
    output, problems = run_tests(tmp_path, ISOLATED, "--flavour=mint", "-rs", conftest=conftest)
    assert kinds(problems) == {
        "test_before": [],
        "test_aborts": ["failure"],
        "test_in_parent": [],
        "test_in_child[a::b]": [],
        "test_in_child[c d]": ["failure"],
        "test_after": [],
        "test_skips": ["skipped"],
        "test_is_known_to_abort": ["xfail"],
        "test_is_known_to_fail": ["xfail"],
        "test_setup": ["error"],
        "test_teardown": ["error"],
        "test_changes_its_id[here]": ["error"],
    }
    messages = {name: pairs[0][1] for name, pairs in problems.items() if pairs}
    headline = messages["test_aborts"].splitlines()[0]
    assert "process died" in headline and headline.endswith("invalid error filter")
    assert "panicked at" in output and "last words" in output
    assert "assert 8 == 4" in messages["test_in_child[c d]"]
    assert "on setup" in messages["test_setup"] and "exit status 3" in messages["test_setup"]
    assert "on teardown" in messages["test_teardown"]
    assert "did not reach this test" in messages["test_changes_its_id[here]"]


IN_WORKERS = """
pytestmark = [pytest.mark.wgpu_isolated, pytest.mark.xdist_group("gpu")]

def test_aborts(wgpu_device):
    abort(wgpu_device)

def test_passes(wgpu_device):
    assert wgpu_device
"""


@pytest.mark.linux  # The tests under Wine have no xdist.
def test_an_abort_does_not_crash_an_xdist_worker(tmp_path):
    output, problems = run_tests(
        tmp_path, IN_WORKERS, "-p", "xdist.plugin", "-n1", "--dist=loadgroup", env={"RUST_BACKTRACE": "full"}
    )
    assert list(kinds(problems).values()) == [["failure"], []]
    assert "(SIGABRT): invalid error filter" in output and "crashed" not in output
    assert " - wgpuDevicePushErrorScope" in output and "ffi_call" not in output  # The backtrace ends there.
