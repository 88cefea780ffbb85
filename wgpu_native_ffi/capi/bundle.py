"""Make a bundle's runtime folder: a movable copy of what the C library needs from this Python environment.

The folder holds NumPy, cffi's back end, this package, the parts of the standard library that those use, the
shared libraries that they need, and their licences. It is the only entry of the bundled Python's
``sys.path``.
"""

from __future__ import annotations

import importlib.util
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
from .dependencies import find_dependencies, require_dependencies
from .modules import UNREACHED_MODULES, ModuleCopier, is_extension, module_name

# The name of the runtime folder, which lies beside the C library. So does wgpu-native, which a host may link.
RUNTIME = "wgpu-native-ffi-runtime"

# The header and the shaders are named separately, as an editable installation keeps them outside the package.
_PACKAGES = (
    "numpy",
    "wgpu_native_ffi",
    "wgpu_native_ffi.include",
    "wgpu_native_ffi.shaders",
    "_cffi_backend",
)
# These extension modules of the standard library are bundled with the shared libraries that they need. Python
# does without any other that needs one, such as OpenSSL's hashes.
_REQUIRED_EXTENSIONS = ("_ctypes", "_sqlite3")

_LICENCE_FILE = re.compile(r"(^|/)(LICEN[CS]E|COPYING|NOTICE)|\.dist-info/licenses/")


def make_runtime(runtime: Path, libpython: Path) -> list[Path]:
    """Create and fill the folder ``runtime``. Return its shared libraries, other than those of wheels."""
    stdlib = Path(sysconfig.get_path("stdlib"))
    copier = ModuleCopier(runtime)
    # External libraries are the ones that come with neither Python nor a package's wheel.
    external_libraries: dict[str, Path] = {}
    for package in _PACKAGES:
        external_libraries |= _copy_package(package, copier, runtime)
    copier.copy_imported_modules(stdlib)

    extensions = _stdlib_extensions(libpython, copier.imported_names - UNREACHED_MODULES)
    for binary in (libpython, *extensions):
        external_libraries |= require_dependencies(binary)
    external_libraries.pop(libpython.name, None)
    copy_licences(runtime / "licenses", stdlib, external_libraries)

    if toolchain.IS_WINDOWS:  # Python's DLL, with all that it needs, goes beside the C library instead.
        beside_library = find_dependencies(libpython)
        libraries = {name: path for name, path in external_libraries.items() if name not in beside_library}
        for extension in extensions:
            shutil.copyfile(extension, runtime / extension.name)
    else:
        libraries = external_libraries
        for binary in (libpython, *extensions):
            toolchain.run("strip", "--strip-unneeded", "-o", runtime / binary.name, binary)
    for name, path in libraries.items():
        shutil.copyfile(path, runtime / name)
    return [runtime / name for name in libraries]


def _stdlib_extensions(libpython: Path, imported_names: Container[str]) -> list[Path]:
    """Return the standard library's extension modules that belong in a bundle."""
    folders = [Path(folder) for folder in sys.path if folder.endswith(("lib-dynload", "DLLs"))]
    paths = sorted(path for folder in folders for path in folder.glob("*") if is_extension(path))
    bundled_anyway = find_dependencies(libpython).keys() | {libpython.name}

    extensions = []
    for path in paths:
        name = module_name(path)
        if name in _REQUIRED_EXTENSIONS or (
            name in imported_names and find_dependencies(path).keys() <= bundled_anyway
        ):
            extensions.append(path)
    return extensions


def _copy_package(name: str, copier: ModuleCopier, runtime: Path) -> dict[str, Path]:
    """Copy a package or a single extension module, with the shared libraries that its wheel brought.

    Return the other shared libraries that it needs, by name. The caller copies those.
    """
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise LibraryError(f"The files of {name} cannot be found.")
    source = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
    site_packages = source.parent

    dependencies: dict[str, Path] = {}
    for extension in copier.copy(source, name):
        dependencies |= require_dependencies(extension, wheel_folders=(site_packages / f"{name}.libs",))

    external_libraries = {}
    for library, path in dependencies.items():
        if path.is_relative_to(site_packages):
            _copy_file(path, runtime / path.relative_to(site_packages))
        else:
            external_libraries[library] = path
    return external_libraries


def _copy_file(source: Path, target: Path) -> None:
    """Copy a file, and create the target's folder if it is missing."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def copy_licences(folder: Path, stdlib: Path, external_libraries: Mapping[str, Path]) -> None:
    """Copy the licence files of each bundled component to a subfolder of ``folder``. Warn if it has none."""
    licences: dict[str, Iterable[Path]] = {
        "python": (stdlib.parent if toolchain.IS_WINDOWS else stdlib).glob("LICENSE*"),
        "numpy": _find_distribution_licences("numpy"),
        "cffi": _find_distribution_licences("cffi"),
        "wgpu-native": Path(get_include()).with_name("licenses").iterdir(),
    }
    for name, library in external_libraries.items():
        # The notice of python.org's Python for Windows covers the libraries in its folder DLLs, and
        # Microsoft's.
        if library.parent.name != "DLLs" and not name.startswith("vcruntime"):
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
