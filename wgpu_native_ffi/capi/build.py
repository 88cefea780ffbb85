"""Compile the C API's shared library, and write it to a folder with everything that a C project needs.

`build` makes a library that uses the current Python environment. `build_bundle` makes a *bundle*: a folder
that also holds copies of Python and the packages, so that it can be moved to another machine.
"""

from __future__ import annotations

import importlib.util
import io
import os
import sys
import tempfile
from contextlib import redirect_stdout
from importlib import resources
from pathlib import Path

import cffi

from .._util.files import replace_file
from ..native import get_include, get_library
from . import bundle, header, toolchain
from .packages import package_files

LIBRARY = "libwgpu_native_ffi.so"
_CFFI_MODULE = "_wgpu_native_ffi_c"
_SHIPPED_SOURCES = ("front.c", "interpreter.c")

# front.c defines these functions itself, around the generated code that forwards them to Python.
_WRAPPED_BY_FRONT = ("shutdown", "kernel_create")

# This program tests that a bundle starts. wn_device_adopt loads NumPy, this package and wgpu-native before it
# refuses the null host, so WN_ERROR_INPUT proves that all three have loaded.
_TRIAL_PROGRAM = b"""
#include <stdio.h>
#include "wgpu_native_ffi.h"
int main(void) {
    wn_device device;
    if (wn_device_adopt(NULL, 0, &device) == WN_ERROR_INPUT) return 0;
    fputs(wn_last_error(), stderr);
    return 1;
}
"""


def build(folder: Path) -> list[Path]:
    """Write the library, the headers and the files for pkg-config and CMake, and return their paths."""
    compiler = toolchain.find_compiler()
    python_include, libpython = toolchain.find_python_files()
    folder = Path(os.path.abspath(folder))
    folder.mkdir(parents=True, exist_ok=True)

    folder_literals = "".join(f"{_c_string_literal(path)}, " for path in _package_folders())
    environment_header = (
        f"static const char EXECUTABLE[] = {_c_string_literal(sys.executable)};\n"
        f"static const char *const PACKAGE_FOLDERS[] = {{{folder_literals}NULL}};\n"
    )
    flags = [f"-I{python_include}", str(libpython), *_rpath_flags(libpython.parent)]
    library = _compile_library(compiler, environment_header, flags)

    build_system_files = package_files(folder, folder / LIBRARY, Path(get_library()))
    return _write_files(folder, {LIBRARY: library} | _read_headers() | build_system_files)


def build_bundle(folder: Path) -> list[Path]:
    """Write what `build` writes, plus copies of Python, NumPy, this package and wgpu-native.

    The bundle is first assembled and tested in a temporary folder, so that one which does not start replaces
    no existing file. Return the paths of the files and of the runtime folder.
    """
    compiler = toolchain.find_compiler()
    python_include, libpython = toolchain.find_python_files()
    folder = Path(os.path.abspath(folder))
    folder.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as temporary:
        staging = Path(temporary)
        shared_libraries = bundle.make_runtime(staging / bundle.RUNTIME, libpython)

        # An extension module's own rpath leads out of the bundle. So the C library links every shared library
        # that a module needs, and the bundle's copies are already loaded when the module asks for them.
        # --no-as-needed keeps these links although the C library calls nothing in most of them, and
        # --disable-new-dtags makes its rpath apply to their dependencies too.
        flags = [
            f"-I{python_include}",
            "-Wl,--no-as-needed,--disable-new-dtags",
            *_rpath_flags(f"$ORIGIN/{bundle.RUNTIME}"),
            *map(str, shared_libraries),
        ]
        library = _compile_library(compiler, f'#define RUNTIME "{bundle.RUNTIME}"\n', flags)
        files = {LIBRARY: library, bundle.WGPU_NATIVE: Path(get_library()).read_bytes()} | _read_headers()

        _write_files(staging, files | {"trial.c": _TRIAL_PROGRAM})
        toolchain.run(*compiler, "trial.c", LIBRARY, *_rpath_flags("$ORIGIN"), "-o", "trial", folder=staging)
        toolchain.run(staging / "trial")

        # These paths are relative to the bundle, so that it can be moved.
        build_system_files = package_files(Path(), Path(LIBRARY), Path(bundle.WGPU_NATIVE))
        written = _write_files(folder, files | build_system_files)
        runtime = folder / bundle.RUNTIME
        if runtime.exists():
            runtime.rename(staging / "old")  # The old runtime is deleted with the temporary folder.
        (staging / bundle.RUNTIME).rename(runtime)
    return [*written, runtime]


def _rpath_flags(folder: Path | str) -> list[str]:
    """Return the compiler flags that make the result look for shared libraries in ``folder``."""
    return ["-Xlinker", "-rpath", "-Xlinker", str(folder)]


def _read_headers() -> dict[str, bytes]:
    """Return the C API's header and wgpu-native's headers, by their paths within the output folder."""
    headers = {header.NAME: header.read_source().encode()}
    upstream = Path(get_include())
    for path in sorted(upstream.rglob("*.h")):
        headers[path.relative_to(upstream).as_posix()] = path.read_bytes()
    return headers


def _write_files(folder: Path, files: dict[str, bytes]) -> list[Path]:
    """Write ``files``, which maps relative paths to contents, into ``folder``. Return the full paths."""
    for name, contents in files.items():
        _write_file(folder / name, contents)
    return [folder / name for name in files]


def _write_file(path: Path, contents: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    # The file is replaced, not overwritten, because a running host may have the old library mapped.
    replace_file(path, lambda file: file.write(contents))


def _compile_library(compiler: list[str], environment_header: str, flags: list[str]) -> bytes:
    """Compile the shared library in a temporary folder, and return its contents.

    ``environment_header`` is the text of environment.h, which tells interpreter.c where Python is.
    """
    package = resources.files(__package__)
    sources = {name: package.joinpath(name).read_text("utf-8") for name in _SHIPPED_SOURCES}
    sources |= {
        header.NAME: header.read_source(),
        "embedded.c": _generate_cffi_glue(),
        "forwarded.h": "".join(map(_generate_forwarder, header.functions())),
        "environment.h": environment_header,
        "exports": "{ global: wn_*; local: *; };\n",
    }
    compile_flags = ["-O2", "-fPIC", "-shared", "-pthread"]
    # Python cannot be unloaded, so "-z nodelete" keeps the library that embeds it loaded too.
    link_flag = f"-Wl,-soname,{LIBRARY},--version-script=exports,-z,nodelete"
    command = [*compiler, *compile_flags, *_SHIPPED_SOURCES, "embedded.c", "-o", LIBRARY, link_flag, *flags]

    with tempfile.TemporaryDirectory() as temporary:
        for name, text in sources.items():
            Path(temporary, name).write_text(text, encoding="utf-8")
        toolchain.run(*command, "-ldl", folder=Path(temporary))
        return Path(temporary, LIBRARY).read_bytes()


def _generate_forwarder(function: header.Function) -> str:
    """Return the line of forwarded.h that defines ``function`` through front.c's FORWARD macro."""
    name = function.name
    if name in _WRAPPED_BY_FRONT:
        linkage = "static"
        c_name = f"forward_{name}"
    else:
        linkage = "extern"
        c_name = f"wn_{name}"
    return f"FORWARD({linkage}, {c_name}, {name}, ({function.parameters}), ({function.arguments}))\n"


def _generate_cffi_glue() -> str:
    """Return the C source that cffi generates: a function wnpy_NAME that calls Python, for each wn_NAME."""
    # front.c defines this function, and entry.py calls it.
    set_error = "void wnfront_set_error(const char *text);"
    # cffi's start-up function is static, so front.c reaches it through this wrapper.
    start = "static int cffi_start_python(void);\nint wnpy_start(void) { return cffi_start_python(); }"
    entry_points = [f"int wnpy_{function.name}({function.parameters});" for function in header.functions()]

    builder = cffi.FFI()
    builder.cdef(header.type_declarations() + set_error)
    builder.embedding_api("".join(entry_points))
    builder.set_source(_CFFI_MODULE, f'#include "{header.NAME}"\n{set_error}\n{start}')
    builder.embedding_init_code(
        f"from {_CFFI_MODULE} import ffi, lib\nfrom {__package__}.entry import attach\nattach(ffi, lib)"
    )

    with tempfile.TemporaryDirectory() as temporary, redirect_stdout(io.StringIO()):
        path = os.path.join(temporary, "embedded.c")
        builder.emit_c_code(path)
        return Path(path).read_text(encoding="utf-8")


def _package_folders() -> list[str]:
    """Return the folders that hold this package and its dependencies, for the embedded Python's path.

    The embedded Python is isolated, so it would miss packages from PYTHONPATH or the user's site folder.
    """
    folders = []
    for package in ("wgpu_native_ffi", "numpy", "cffi"):
        spec = importlib.util.find_spec(package)
        if spec is None or not spec.origin:
            continue
        folder = os.path.abspath(Path(spec.origin).parents[1])
        if folder not in folders:
            folders.append(folder)
    return folders


def _c_string_literal(path: str) -> str:
    """Return ``path`` as a C string literal. Every byte is an octal escape, so any path is safe."""
    escapes = "".join(f"\\{byte:03o}" for byte in os.fsencode(path))
    return f'"{escapes}"'
