"""The floors of docs/development.md, held against the imports."""

import ast
import sys
from importlib.util import resolve_name
from pathlib import Path

import wgpu_native_ffi as wn

ROOT = Path(wn.__file__).parent
FLOORS = {
    **dict.fromkeys(["cli", "capi", "integrations", "selftest", "__init__", "__main__"], 5),
    **dict.fromkeys(["index", "streaming", "clustering", "ops", "accelerator"], 4),
    "engines": 3,
    "gpu": 2,
}


def imports():
    """Each module's part of the package, and each full name that it imports."""
    found = set()
    for path in ROOT.rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        package = ".".join([wn.__name__, *parts[:-1]])
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                found |= {(parts[0], each.name) for each in node.names}
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), package)
                found |= {(parts[0], f"{source}.{each.name}") for each in node.names}
    return [(part, name.split(".")) for part, name in sorted(found)]


IMPORTS = imports()


def test_no_floor_imports_from_one_above():
    own = [(part, name[1]) for part, name in IMPORTS if name[0] == wn.__name__ and name[1:]]
    assert ("index", "engines") in own
    assert not [(part, used) for part, used in own if FLOORS.get(used, 1) > FLOORS.get(part, 1)]


def test_only_the_lowest_two_floors_have_the_native_library():
    users = {part for part, name in IMPORTS if name[0] == wn.__name__ and name[-1] == "lib"}
    assert users == {"__init__", "gpu", "native"}


def test_all_but_the_integrations_need_only_cffi_and_numpy():
    needed = {name[0] for part, name in IMPORTS if part != "integrations"} - sys.stdlib_module_names
    assert needed == {wn.__name__, "cffi", "_cffi_backend", "numpy"}
