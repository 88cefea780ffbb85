"""Copying what the C library needs of this Python environment, with its licences, into one movable folder."""

from __future__ import annotations

import importlib.util
import os
import py_compile
import re
import shutil
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Mapping
from importlib import metadata
from os.path import commonpath
from pathlib import Path

from ..errors import LibraryError
from ..native import get_include
from . import toolchain

RUNTIME = "wgpu-native-ffi-runtime"
WGPU_NATIVE = "libwgpu_native.so"  # Beside the C library, where a host can link it too

# Every distribution has these, and a GPU driver may need newer ones than the machine that builds has.
_SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|util|pthread|gcc_s|stdc\+\+|z))\.so\.\d+")
_UNUSED_STDLIB = {
    "site-packages",
    "dist-packages",
    "lib-dynload",
    "test",
    "idlelib",
    "tkinter",
    "turtledemo",
    "ensurepip",
    "venv",
    "lib2to3",
    "distutils",
    "pydoc_data",
    "unittest",
    "sqlite3",
    "curses",
    "dbm",
    "xmlrpc",
    "wsgiref",
}
_UNUSED_FOLDERS = {"__pycache__", "tests", "f2py", "distutils", "_pyinstaller", "_examples"}
_UNUSED_SUFFIXES = {".pyi", ".pyc", ".pxd", ".a", ".c"}
# Tests, and modules with code under licences of its own
_UNUSED_EXTENSIONS = (
    "_test",
    "_ctypes_test",
    "_xx",
    "xx",
    "_codecs_",
    "pyexpat",
    "_elementtree",
    "_decimal",
    "audioop",
    "ossaudiodev",
)
# An editable installation keeps these two apart from the package.
_PACKAGES = ("numpy", "wgpu_native_ffi", "wgpu_native_ffi.include", "wgpu_native_ffi.shaders")

_NOTICE = re.compile(r"(^|/)(LICEN[CS]E|COPYING|NOTICE)|\.dist-info/licenses/")


def fill(runtime: Path, python: Path) -> list[Path]:
    """Make the folder, which is the bundle's only ``sys.path``. Returns the shared libraries to link with."""
    stdlib = Path(sysconfig.get_path("stdlib"))
    _copy_modules(stdlib, runtime, _UNUSED_STDLIB | {each.name for each in stdlib.glob("config-*")})
    extensions = [python, *_stdlib_extensions(python)]
    for path in extensions:
        toolchain.run("strip", "--strip-unneeded", "-o", runtime / path.name, path)
    outside = {name: path for each in extensions for name, path in _needed(each).items()}
    for name in (*_PACKAGES, "_cffi_backend"):
        outside |= _copy_package(name, runtime)
    outside.pop(python.name, None)
    for name, path in outside.items():
        shutil.copyfile(path, runtime / name)
    own_copy = runtime / "wgpu_native_ffi/native/upstream" / WGPU_NATIVE
    own_copy.symlink_to(os.path.relpath(runtime.parent / WGPU_NATIVE, own_copy.parent))
    copy_licences(runtime / "licenses", stdlib, outside)
    return [runtime / name for name in (python.name, *outside)]


def _stdlib_extensions(python: Path) -> list[Path]:
    """Those that need no further library, which leaves out the optional ones such as ssl; and ctypes."""
    found = [path for each in sys.path if each.endswith("lib-dynload") for path in Path(each).glob("*.so")]
    anyway = _needed(python).keys() | {python.name}
    wanted = [path for path in sorted(found) if not path.name.startswith(_UNUSED_EXTENSIONS)]
    return [path for path in wanted if path.name.startswith("_ctypes.") or _linked(path).keys() <= anyway]


def _copy_package(name: str, runtime: Path) -> dict[str, Path]:
    """With the libraries that its wheel brought. Returns those that it needs from elsewhere."""
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise LibraryError(f"The files of {name} cannot be found.")
    origin = Path(spec.origin)
    if spec.submodule_search_locations:
        site = origin.parents[1]
        extensions = _copy_modules(origin.parent, runtime.joinpath(*name.split(".")), {WGPU_NATIVE})
    else:
        site, extensions = origin.parent, [origin]
        shutil.copyfile(origin, runtime / origin.name)
    outside = {}
    for library, path in {key: value for each in extensions for key, value in _needed(each).items()}.items():
        if path.is_relative_to(site):
            (target := runtime / path.relative_to(site)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
        else:
            outside[library] = path
    return outside


def _copy_modules(source: Path, target: Path, unused: set[str]) -> list[Path]:
    """As bytecode alone, which starts fast from a read-only folder. Returns the extension modules."""
    target.mkdir(parents=True, exist_ok=True)
    extensions = []
    for path in sorted(source.iterdir()):
        if path.name in unused | _UNUSED_FOLDERS or path.suffix in _UNUSED_SUFFIXES or not path.exists():
            continue
        if path.is_dir():
            extensions += _copy_modules(path, target / path.name, unused & {WGPU_NATIVE})
        elif path.suffix == ".py":
            compiled, mode = str(target / f"{path.stem}.pyc"), py_compile.PycInvalidationMode.UNCHECKED_HASH
            py_compile.compile(str(path), compiled, f"{target.name}/{path.name}", True, 0, mode)
        else:
            shutil.copyfile(path, target / path.name)
            extensions += [path] if path.suffix == ".so" else []
    return extensions


def _linked(binary: Path) -> dict[str, str]:
    """What the dynamic linker finds for each library that it needs, but for the system's."""
    found = re.findall(r"^\s*(\S+) => (not found|.*(?= \(0x))", toolchain.run("ldd", binary), re.MULTILINE)
    return {name: path for name, path in found if not _SYSTEM.fullmatch(os.path.basename(name))}


def _needed(binary: Path) -> dict[str, Path]:
    linked = _linked(binary)
    if missing := [name for name, path in linked.items() if path == "not found"]:
        raise LibraryError(f"{binary} needs {missing[0]}, which cannot be found.")
    return {name: Path(os.path.normpath(path)) for name, path in linked.items()}


def copy_licences(folder: Path, stdlib: Path, libraries: Mapping[str, Path]) -> None:
    """Give each part a folder of its licences. ``libraries`` are those from the system, by name."""
    parts: dict[str, Iterable[Path]] = {
        "python": stdlib.glob("LICENSE*"),
        "numpy": _of_distribution("numpy"),
        "cffi": _of_distribution("cffi"),
        "wgpu-native": Path(get_include()).with_name("licenses").iterdir(),
    }
    parts |= {name: _of_system_library(path) for name, path in libraries.items()}
    for name, found in parts.items():
        if not (paths := sorted(found)):
            warnings.warn(
                f"No licence was found for {name}. Add it before you ship the bundle.", stacklevel=1
            )
            continue
        root = Path(commonpath([path.parent for path in paths]))
        for path in paths:
            (target := folder / name / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)


def _of_distribution(name: str) -> list[Path]:
    return [Path(each.locate()) for each in metadata.files(name) or () if _NOTICE.search(each.as_posix())]


def _of_system_library(path: Path) -> list[Path]:
    """Where Debian and its derivatives keep it."""
    try:
        owners = toolchain.run("dpkg-query", "--search", f"*/{path.resolve().name}")
    except LibraryError:
        return []
    return [*Path("/usr/share/doc", owners.partition(":")[0]).glob("copyright")]
