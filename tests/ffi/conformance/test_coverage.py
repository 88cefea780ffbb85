"""Every function of ``lib`` is tested, or is listed here with the reason why it is not."""

from importlib import import_module
from pathlib import Path

from wgpu_native_ffi import lib

from .aborts import ABORTS
from .marks import marked_calls

NEEDS_A_WINDOW = "It needs a surface, and only a window gives one."
UNTESTED = {
    "wgpuInstanceCreateSurface": "It needs a window.",
    "wgpuSurfaceAddRef": NEEDS_A_WINDOW,
    "wgpuSurfaceCapabilitiesFreeMembers": NEEDS_A_WINDOW,
    "wgpuSurfaceConfigure": NEEDS_A_WINDOW,
    "wgpuSurfaceGetCapabilities": NEEDS_A_WINDOW,
    "wgpuSurfaceGetCurrentTexture": NEEDS_A_WINDOW,
    "wgpuSurfacePresent": NEEDS_A_WINDOW,
    "wgpuSurfaceRelease": NEEDS_A_WINDOW,
    "wgpuSurfaceUnconfigure": NEEDS_A_WINDOW,
}
FUNCTIONS = {name for name in dir(lib) if name.startswith("wgpu")}


def functions_tested_in(pattern):
    """Return the functions that the tests must call, in the files here that match ``pattern``."""
    modules = [import_module(f".{path.stem}", __package__) for path in Path(__file__).parent.glob(pattern)]
    assert not any(hasattr(module, "pytestmark") for module in modules), "A conformance test always runs."
    tests = [value for module in modules for name, value in vars(module).items() if name.startswith("test_")]
    return {name for test in tests for name in marked_calls(test)}


def test_every_function_is_either_tested_or_listed():
    tested = functions_tested_in("test_*.py")
    assert sorted(FUNCTIONS - tested - UNTESTED.keys()) == [], "These are neither tested nor listed."
    assert sorted((tested | UNTESTED.keys()) - FUNCTIONS) == [], "These are no longer in lib."
    assert sorted(tested & UNTESTED.keys()) == [], "These are listed, although they are tested."


def test_the_docs_have_the_counts_and_name_each_function_that_departs(pytestconfig):
    page = (pytestconfig.rootpath / "docs/binding.md").read_text("utf-8")
    assert f"{len(FUNCTIONS) - len(UNTESTED)} of the {len(FUNCTIONS)} functions" in page

    _, _, departures = page.partition("## Traps")
    departing = functions_tested_in("test_departures.py") | {case.function for case in ABORTS.values()}
    assert [name for name in sorted(departing) if f"`{name.removeprefix('wgpu')}`" not in departures] == []
