"""Compile the C API's shared library, and write it to a folder with everything that a C project needs.

`build` makes a library that uses the current Python environment. `build_bundle` makes a *bundle*: a folder
that also holds copies of Python and the packages, so that it can be moved to another machine.
"""

from __future__ import annotations

import importlib.util
import io
import os
import re
import sys
import tempfile
from contextlib import redirect_stdout
from importlib import resources
from pathlib import Path

import cffi

from .._util.files import replace_file
from ..errors import LibraryError
from ..native import get_include, get_library
from . import bundle, header, toolchain
from .dependencies import require_dependencies
from .packages import package_files

NAME = "wgpu_native_ffi"
LIBRARY = toolchain.library_file_name(NAME)
WGPU_NATIVE = toolchain.library_file_name("wgpu_native")
_CFFI_MODULE = "_wgpu_native_ffi_c"
_SHIPPED_SOURCES = ("front.c", "interpreter.c")

# front.c defines these functions itself, around the generated code that forwards them to Python.
_WRAPPED_BY_FRONT = ("shutdown", "kernel_create")

# This program tests that a bundle starts. wn_device_adopt loads NumPy, the kernels' layer and wgpu-native
# before it refuses the null host. The other calls load the search code, NumPy's random numbers and SQLite.
_TRIAL_PROGRAM = b"""
#include <stdio.h>
#include "wgpu_native_ffi.h"
int main(void) {
    float values[] = {1, 2}, centroid;
    wn_input rows = {.rows = 2, .dim = 1, .data = values};
    wn_device device;
    wn_index index;
    if (wn_device_adopt(NULL, 0, &device) == WN_ERROR_INPUT && wn_device_open_cpu(&device) == WN_OK &&
        wn_kmeans(device, &rows, 1, 1, 0, &centroid, NULL, NULL) == WN_OK &&
        wn_index_open(device, "no such folder", 0, &index) == WN_ERROR_NOT_FOUND) return 0;
    fputs(wn_last_error(), stderr);
    return 1;
}
"""


def build(folder: Path) -> list[Path]:
    """Write the library, the headers and the files for pkg-config and CMake, and return their paths."""
    compiler = toolchain.find_compiler()
    python = toolchain.find_python_files()
    folder = Path(os.path.abspath(folder))
    folder.mkdir(parents=True, exist_ok=True)

    environment_header = f"static const char EXECUTABLE[] = {_c_string_literal(sys.executable)};\n"
    environment_header += f"static const char PYTHON_HOME[] = {_c_string_literal(sys.base_prefix)};\n"
    environment_header += _declare_package_folders(_package_folders())
    files = _compile_library(
        compiler, python, environment_header, toolchain.rpath_flags(python.library.parent)
    )
    wgpu_native = Path(get_library())
    if toolchain.IS_WINDOWS:  # It has no rpath, so programs need copies of all the DLLs.
        wgpu_native = folder / WGPU_NATIVE
        files |= {WGPU_NATIVE: Path(get_library()).read_bytes()} | _windows_files(compiler, python)

    shipped = [folder / name for name in _shared_libraries(files) if name != WGPU_NATIVE]
    build_system_files = package_files(folder, folder / LIBRARY, wgpu_native, [*shipped, wgpu_native])
    return _write_files(folder, files | _read_headers() | build_system_files)


def build_bundle(folder: Path) -> list[Path]:
    """Write what `build` writes, plus copies of Python, NumPy, this package and wgpu-native.

    The bundle is first assembled and tested in a temporary folder, so that one which does not start replaces
    no existing file. Return the paths of the files and of the runtime folder.
    """
    if toolchain.IS_MACOS:
        raise LibraryError("A bundle can be built only on Linux and Windows. Leave out --bundle.")
    compiler = toolchain.find_compiler()
    python = toolchain.find_python_files()
    folder = Path(os.path.abspath(folder))
    folder.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as temporary:
        staging = Path(temporary)
        shared_libraries = bundle.make_runtime(staging / bundle.RUNTIME, python.library)
        environment_header = f'#define RUNTIME "{bundle.RUNTIME}"\n{_declare_package_folders([])}'
        if toolchain.IS_WINDOWS:
            files = _compile_library(compiler, python, environment_header, []) | _windows_files(
                compiler, python
            )
        else:
            # An extension module's own rpath leads out of the bundle. So the C library links every shared
            # library that a module needs, and the bundle's copies are already loaded when the module asks for
            # them. --no-as-needed keeps these links although the C library calls nothing in most of them, and
            # --disable-new-dtags makes its rpath apply to their dependencies too.
            flags = [
                "-Wl,--no-as-needed,--disable-new-dtags",
                *toolchain.rpath_flags(f"$ORIGIN/{bundle.RUNTIME}"),
                *map(str, shared_libraries),
            ]
            files = _compile_library(compiler, python, environment_header, flags)
        files[WGPU_NATIVE] = Path(get_library()).read_bytes()
        # These paths are relative to the bundle, so that it can be moved.
        shipped = [*map(Path, _shared_libraries(files)), Path(bundle.RUNTIME)]
        files |= _read_headers() | package_files(Path(), Path(LIBRARY), Path(WGPU_NATIVE), shipped)

        _write_files(staging, files | {"trial.c": _TRIAL_PROGRAM})
        toolchain.run(compiler.link_program(staging, "trial.c", NAME), folder=staging)

        written = _write_files(folder, files)
        runtime = folder / bundle.RUNTIME
        if runtime.exists():
            runtime.rename(staging / "old")  # The old runtime is deleted with the temporary folder.
        (staging / bundle.RUNTIME).rename(runtime)
    return [*written, runtime]


def _shared_libraries(files: dict[str, bytes]) -> list[str]:
    """Return the names of some built files, without the import libraries."""
    return [name for name in files if not name.endswith(".lib")]


def _declare_package_folders(folders: list[str]) -> str:
    literals = "".join(f"{_c_string_literal(path)}, " for path in folders)
    return f"static const char *const PACKAGE_FOLDERS[] = {{{literals}NULL}};\n"


def _windows_files(compiler: toolchain.Compiler, python: toolchain.PythonFiles) -> dict[str, bytes]:
    """Return the DLLs that Windows must find beside the library, and an import library for wgpu-native."""
    dlls = {python.library.name: python.library} | require_dependencies(python.library)
    files = {name: path.read_bytes() for name, path in dlls.items()}

    # An import library has only names. So that of a DLL with the same names and no real code serves.
    headers = b"".join(path.read_bytes() for path in Path(get_include()).glob("*.h")).decode()
    functions = sorted(set(re.findall(r"\b(wgpu[A-Z]\w+)\((?:WGPU|void|struct)", headers)))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "names.c").write_text("".join(f"void {name}(void) {{}}\n" for name in functions), "ascii")
        compiler.link_library(folder, "wgpu_native", ["names.c"], functions)
        return files | {"wgpu_native.lib": (folder / "wgpu_native.lib").read_bytes()}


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


def _compile_library(
    compiler: toolchain.Compiler, python: toolchain.PythonFiles, environment_header: str, flags: list[str]
) -> dict[str, bytes]:
    """Compile the shared library in a temporary folder, and return its files: on Windows, there are two.

    ``environment_header`` is the text of environment.h, which tells interpreter.c where Python is.
    """
    package = resources.files(__package__)
    sources = {name: package.joinpath(name).read_text("utf-8") for name in (*_SHIPPED_SOURCES, "system.h")}
    sources |= {
        header.NAME: header.read_source(),
        "embedded.c": _generate_cffi_glue(),
        "forwarded.h": "".join(map(_generate_forwarder, header.functions())),
        "environment.h": environment_header,
    }
    exports = ["wn_abi_version", "wn_last_error", *(f"wn_{function.name}" for function in header.functions())]
    # MinGW links a DLL itself, and its older versions misread MSVC's import libraries.
    libpython = python.import_library if compiler.is_msvc else python.library
    # With this definition, cffi's code shows no failure in a window.
    flags = ["-DCFFI_MESSAGEBOX=0", f"-I{python.include}", *flags, str(libpython)]

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name, text in sources.items():
            (folder / name).write_text(text, encoding="utf-8")
        compiler.link_library(folder, NAME, [*_SHIPPED_SOURCES, "embedded.c"], exports, flags)
        names = [LIBRARY, f"{NAME}.lib"] if toolchain.IS_WINDOWS else [LIBRARY]
        return {name: (folder / name).read_bytes() for name in names}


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
