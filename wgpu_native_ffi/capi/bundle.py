"""Make a bundle's runtime folder: a movable copy of what the C library needs from this Python environment.

The folder holds libpython, the standard library, NumPy, cffi's back end, this package, the shared libraries
that those need, and their licences. It is the only entry of the bundled Python's ``sys.path``.
"""

from __future__ import annotations

import importlib.util
import os
import py_compile
import re
import shutil
import sys
import sysconfig
import warnings
from collections.abc import Container, Iterable, Mapping
from importlib import metadata
from os.path import commonpath
from pathlib import Path

from ..errors import LibraryError
from ..native import get_include
from . import toolchain

# The name of the runtime folder, which lies beside the C library.
RUNTIME = "wgpu-native-ffi-runtime"

# wgpu-native also lies beside the C library, outside the runtime folder, so that a host can link it too.
WGPU_NATIVE = "libwgpu_native.so"

# These libraries are not bundled. Every Linux distribution has them, and the target's GPU driver may need
# newer versions than the build machine has.
_SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|util|pthread|gcc_s|stdc\+\+|z))\.so\.\d+")

# These entries are left out of the top folder of the standard library.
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

# These folders and kinds of file are left out of every package, at any depth.
_UNUSED_FOLDERS = {"__pycache__", "tests", "f2py", "distutils", "_pyinstaller", "_examples"}
_UNUSED_SUFFIXES = {".pyi", ".pyc", ".pxd", ".a", ".c"}

# The standard library's extension modules with these prefixes are left out. They are tests, or they contain
# code under licences of its own.
_UNUSED_EXTENSION_PREFIXES = (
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

# The header and the shaders are named separately, as an editable installation keeps them outside the package.
_PACKAGES = (
    "numpy",
    "wgpu_native_ffi",
    "wgpu_native_ffi.include",
    "wgpu_native_ffi.shaders",
    "_cffi_backend",
)

_LICENCE_FILE = re.compile(r"(^|/)(LICEN[CS]E|COPYING|NOTICE)|\.dist-info/licenses/")

# ldd prints "NAME => PATH (0xADDRESS)" or "NAME => not found" for each library.
_LDD_LINE = re.compile(r"^\s*(\S+) => (not found|.*(?= \(0x))", re.MULTILINE)


def make_runtime(runtime: Path, libpython: Path) -> list[Path]:
    """Create and fill the folder ``runtime``. Return the shared libraries that the C library must link."""
    stdlib = Path(sysconfig.get_path("stdlib"))
    config_folders = {path.name for path in stdlib.glob("config-*")}
    _copy_modules(stdlib, runtime, excluded_at_top=_UNUSED_STDLIB | config_folders)

    binaries = [libpython, *_stdlib_extensions(libpython)]
    for binary in binaries:
        toolchain.run("strip", "--strip-unneeded", "-o", runtime / binary.name, binary)

    # External libraries are the ones that come with neither Python nor a package's wheel.
    external_libraries: dict[str, Path] = {}
    for binary in binaries:
        external_libraries |= _find_dependencies(binary)
    for package in _PACKAGES:
        external_libraries |= _copy_package(package, runtime)
    external_libraries.pop(libpython.name, None)
    for name, path in external_libraries.items():
        shutil.copyfile(path, runtime / name)

    # The package and the host must share one copy of wgpu-native, so the package gets a link to the bundle's.
    link = runtime / "wgpu_native_ffi/native/upstream" / WGPU_NATIVE
    link.symlink_to(os.path.relpath(runtime.parent / WGPU_NATIVE, link.parent))

    copy_licences(runtime / "licenses", stdlib, external_libraries)
    return [runtime / name for name in (libpython.name, *external_libraries)]


def _stdlib_extensions(libpython: Path) -> list[Path]:
    """Return the standard library's extension modules that belong in a bundle.

    They are ctypes, and the modules that need no shared library beyond those that libpython needs. That rule
    leaves out optional modules such as ssl.
    """
    available: list[Path] = []
    for folder in sys.path:
        if folder.endswith("lib-dynload"):
            available += Path(folder).glob("*.so")
    bundled_anyway = _find_dependencies(libpython).keys() | {libpython.name}

    extensions = []
    for path in sorted(available):
        if path.name.startswith(_UNUSED_EXTENSION_PREFIXES):
            continue
        if path.name.startswith("_ctypes.") or _run_ldd(path).keys() <= bundled_anyway:
            extensions.append(path)
    return extensions


def _copy_package(name: str, runtime: Path) -> dict[str, Path]:
    """Copy a package or a single extension module, with the shared libraries that its wheel brought.

    Return the other shared libraries that it needs, by name. The caller copies those.
    """
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise LibraryError(f"The files of {name} cannot be found.")

    origin = Path(spec.origin)
    if spec.submodule_search_locations:
        site_packages = origin.parents[1]
        extensions = _copy_modules(origin.parent, runtime.joinpath(*name.split(".")))
    else:
        site_packages = origin.parent
        extensions = [origin]
        shutil.copyfile(origin, runtime / origin.name)

    dependencies: dict[str, Path] = {}
    for extension in extensions:
        dependencies |= _find_dependencies(extension)

    external_libraries = {}
    for library, path in dependencies.items():
        if path.is_relative_to(site_packages):
            _copy_file(path, runtime / path.relative_to(site_packages))
        else:
            external_libraries[library] = path
    return external_libraries


def _copy_modules(source: Path, target: Path, excluded_at_top: Container[str] = ()) -> list[Path]:
    """Copy a tree of modules, and return the original paths of its extension modules.

    Python files are copied as bytecode alone, which starts fast even from a read-only folder. The names in
    ``excluded_at_top`` are left out of ``source`` itself, but not out of its subfolders.
    """
    target.mkdir(parents=True, exist_ok=True)
    extensions = []
    for path in sorted(source.iterdir()):
        if path.name in excluded_at_top or path.name in _UNUSED_FOLDERS or path.suffix in _UNUSED_SUFFIXES:
            continue
        if path.name == WGPU_NATIVE:  # `make_runtime` puts a link in its place.
            continue
        if not path.exists():  # A broken symbolic link is listed, but does not exist.
            continue

        if path.is_dir():
            extensions += _copy_modules(path, target / path.name)
        elif path.suffix == ".py":
            py_compile.compile(
                str(path),
                cfile=str(target / f"{path.stem}.pyc"),
                dfile=f"{target.name}/{path.name}",
                doraise=True,
                optimize=0,
                invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
            )
        else:
            shutil.copyfile(path, target / path.name)
            if path.suffix == ".so":
                extensions.append(path)
    return extensions


def _copy_file(source: Path, target: Path) -> None:
    """Copy a file, and create the target's folder if it is missing."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def _run_ldd(binary: Path) -> dict[str, str]:
    """Map each library that ``binary`` needs to its path, or to "not found". Leave out system libraries."""
    libraries = _LDD_LINE.findall(toolchain.run("ldd", binary))
    return {name: path for name, path in libraries if not _SYSTEM_LIBRARY.fullmatch(os.path.basename(name))}


def _find_dependencies(binary: Path) -> dict[str, Path]:
    """Return the shared libraries to bundle for ``binary``, by name. Raise if one cannot be found."""
    dependencies = {}
    for name, path in _run_ldd(binary).items():
        if path == "not found":
            raise LibraryError(f"{binary} needs {name}, which cannot be found.")
        dependencies[name] = Path(os.path.normpath(path))
    return dependencies


def copy_licences(folder: Path, stdlib: Path, external_libraries: Mapping[str, Path]) -> None:
    """Copy the licence files of each bundled component to a subfolder of ``folder``. Warn if it has none."""
    licences: dict[str, Iterable[Path]] = {
        "python": stdlib.glob("LICENSE*"),
        "numpy": _find_distribution_licences("numpy"),
        "cffi": _find_distribution_licences("cffi"),
        "wgpu-native": Path(get_include()).with_name("licenses").iterdir(),
    }
    for name, library in external_libraries.items():
        licences[name] = _find_debian_licences(library)

    for component, files in licences.items():
        paths = sorted(files)
        if not paths:
            message = f"No licence was found for {component}. Add it before you ship the bundle."
            warnings.warn(message, stacklevel=1)
            continue
        common_folder = Path(commonpath([path.parent for path in paths]))
        for path in paths:
            _copy_file(path, folder / component / path.relative_to(common_folder))


def _find_distribution_licences(name: str) -> list[Path]:
    """Return the licence files of an installed Python distribution."""
    files = metadata.files(name) or []
    return [Path(file.locate()) for file in files if _LICENCE_FILE.search(file.as_posix())]


def _find_debian_licences(library: Path) -> list[Path]:
    """Return the copyright file of the Debian package that owns ``library``, or an empty list."""
    try:
        owners = toolchain.run("dpkg-query", "--search", f"*/{library.resolve().name}")
    except LibraryError:
        return []
    package = owners.partition(":")[0]
    return list(Path("/usr/share/doc", package).glob("copyright"))
