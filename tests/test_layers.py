"""The layers of docs/architecture.md, held against the imports."""

import ast
import re
import sys
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest
from helpers import SCALE, run_script

import wgpu_native_ffi as wn

ROOT = Path(wn.__file__).parent
LAYERS = {
    **dict.fromkeys(["cli", "capi", "integrations", "selftest", "readers", "__init__", "__main__"], 5),
    **dict.fromkeys(["search", "index"], 4),
    "compute": 3,
    "gpu": 2,
}
GPU_INTERFACE = {"availability", "buffer", "default", "device", "internal", "kernel", "sequence"}


def imports():
    """Each module, as its path within the package, and each full name that it imports."""
    found = set()
    for path in ROOT.rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        package = ".".join([wn.__name__, *parts[:-1]])
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                found |= {(parts, each.name) for each in node.names}
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), package)
                found |= {(parts, f"{source}.{each.name}") for each in node.names}
    return [(parts, tuple(name.split("."))) for parts, name in sorted(found)]


IMPORTS = imports()
OWN = [(module, name[1:]) for module, name in IMPORTS if name[0] == wn.__name__ and name[1:]]


def test_no_layer_imports_from_one_above():
    pairs = {(module[0], name[0]) for module, name in OWN}
    assert ("search", "compute") in pairs
    assert not [(part, used) for part, used in pairs if LAYERS.get(used, 1) > LAYERS.get(part, 1)]


def test_only_the_lowest_two_layers_have_the_native_library():
    assert {module[0] for module, name in OWN if name[-1] == "lib"} == {
        "__init__",
        "gpu",
        "native",
        "raw",
        "testing",
    }


def test_the_layers_above_use_only_the_stated_interface_of_gpu():
    used = {name[1] for module, name in OWN if name[0] == "gpu" and module[0] not in ("gpu", "__init__")}
    assert "internal" in used and used <= GPU_INTERFACE


def graph():
    """The modules that each one imports. A package stands for its ``__init__``."""
    modules = {module for module, _ in IMPORTS}
    found = {module: set() for module in modules}
    for module, name in OWN:
        meant = (
            each
            for each in (name, (*name, "__init__"), name[:-1], (*name[:-1], "__init__"))
            if each in modules
        )
        found[module] |= {next(meant, module)} - {module}
    return found


def test_no_files_import_each_other_in_a_circle():
    uses = graph()
    uses["gpu", "buffer"].remove(("gpu", "device"))  # For type checkers only: it is `Buffer.device`.
    order = list(TopologicalSorter(uses).static_order())
    assert order.index(("gpu", "runtime", "queue")) < order.index(("search", "flat"))


def test_the_folders_of_gpu_use_nothing_else_of_it():
    for module, used in graph().items():
        if module[:2] in (("gpu", "runtime"), ("gpu", "wgsl")):
            assert all(each[1] == module[1] for each in used if each[0] == "gpu"), module


def test_all_but_the_integrations_and_the_fixtures_need_only_cffi_and_numpy():
    needed = {name[0] for module, name in IMPORTS if module[0] not in ("integrations", "testing")}
    needed -= sys.stdlib_module_names
    assert needed == {wn.__name__, "cffi", "_cffi_backend", "numpy"}


WITHOUT_SEARCH = {
    "a kernel": "device = wn.Device(); device.kernel(SCALE)(device.zeros(4), device.zeros(4), 1.0, groups=1)",
    "compute on NumPy": 'compute.matmul([[1]], [[2]], device="cpu")',
    "compute on a device": 'wn.norms(wn.Device().zeros(4)); wn.pairwise_scores([1], [2], device="webgpu")',
    "reading": 'np.savez("a.npz", x=np.eye(2), ids=[*"ab"]); assert wn.read_vectors("a.npz").ids[1] == "b"',
}


@pytest.mark.parametrize("work", WITHOUT_SEARCH)
def test_only_search_loads_search(tmp_path, work):
    script = f"""
    import sys
    from wgpu_native_ffi import compute
    SCALE = {SCALE!r}
    {WITHOUT_SEARCH[work]}
    print("wgpu_native_ffi.search" in sys.modules)
    wn.knn([0], [[1]], 1, device="cpu")
    print("wgpu_native_ffi.search" in sys.modules)
    """
    assert run_script(script, cwd=tmp_path).split() == ["False", "True"]


def test_different_classes_have_different_names():
    sources = (path.read_text("utf-8") for path in ROOT.rglob("*.py"))
    names = Counter(name for source in sources for name in re.findall(r"(?m)^class ([A-Z]\w+)", source))
    assert len(names) > 100 and not [name for name, count in names.items() if count > 1]


def test_readers_use_only_the_lowest_layer():
    assert {name[0] for module, name in OWN if module[0] == "readers"} == {"readers", "errors", "_util"}
