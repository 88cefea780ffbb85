"""The layers of docs/development.md, held against the imports."""

import ast
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import wgpu_native_ffi as wn

ROOT = Path(wn.__file__).parent
LAYERS = {
    **dict.fromkeys(["cli", "capi", "integrations", "selftest", "__init__", "__main__"], 5),
    **dict.fromkeys(["index", "streaming", "clustering", "vectors", "ops", "accelerator"], 4),
    "engines": 3,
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
    assert ("index", "engines") in pairs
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
    assert order.index(("gpu", "runtime", "queue")) < order.index(("index", "flat"))


def test_the_folders_of_gpu_use_nothing_else_of_it():
    for module, used in graph().items():
        if module[:2] in (("gpu", "runtime"), ("gpu", "wgsl")):
            assert all(each[1] == module[1] for each in used if each[0] == "gpu"), module


def test_the_parts_of_the_webgpu_engine_stack_up():
    order = ["hardware", "kernels", "quantizers", "storage", "search", "searcher", "kmeans", "ivf_searcher"]
    uses = {(module[2], name[2]) for module, name in OWN if module[:2] == name[:2] == ("engines", "webgpu")}
    assert ("search", "storage") in uses
    assert all(order.index(used) <= order.index(part) for part, used in uses if {part, used} <= {*order})


def test_all_but_the_integrations_and_the_fixtures_need_only_cffi_and_numpy():
    needed = {name[0] for module, name in IMPORTS if module[0] not in ("integrations", "testing")}
    needed -= sys.stdlib_module_names
    assert needed == {wn.__name__, "cffi", "_cffi_backend", "numpy"}
