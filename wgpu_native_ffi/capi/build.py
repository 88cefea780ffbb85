"""Compiling the shared library, for the Python environment that this runs in or as a bundle."""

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
_MODULE = "_wgpu_native_ffi_c"
_OWN_SOURCES = ("front.c", "interpreter.c")
_WRAPPED = ("shutdown", "kernel_create")  # By front.c
# Shows that a bundle starts: this call loads NumPy, the package and wgpu-native before it refuses its host.
_TRIAL = b"""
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
    compiler, (include, python) = toolchain.compiler(), toolchain.python_files()
    folder = Path(os.path.abspath(folder))
    folder.mkdir(parents=True, exist_ok=True)
    folders = "".join(f"{_literal(each)}, " for each in _package_folders())
    environment = (
        f"static const char EXECUTABLE[] = {_literal(sys.executable)};\n"
        f"static const char *const PACKAGE_FOLDERS[] = {{{folders}NULL}};\n"
    )
    library = _compile(compiler, environment, f"-I{include}", python, *_rpath(python.parent))
    packages = package_files(folder, folder / LIBRARY, Path(get_library()))
    return _write(folder, {LIBRARY: library} | _headers() | packages)


def build_bundle(folder: Path) -> list[Path]:
    """Like `build`, with copies of Python, NumPy, this package and wgpu-native, so that it can be moved."""
    compiler, (include, python) = toolchain.compiler(), toolchain.python_files()
    folder = Path(os.path.abspath(folder))
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as temporary:
        staged = Path(temporary)
        # The library loads all that any module needs, since a module's own rpath leads out of the bundle.
        needed = bundle.fill(staged / bundle.RUNTIME, python)
        flags = ["-Wl,--no-as-needed,--disable-new-dtags", *_rpath(f"$ORIGIN/{bundle.RUNTIME}")]
        library = _compile(compiler, f'#define RUNTIME "{bundle.RUNTIME}"\n', f"-I{include}", *flags, *needed)
        files = {LIBRARY: library, bundle.WGPU_NATIVE: Path(get_library()).read_bytes()} | _headers()
        _write(staged, files | {"trial.c": _TRIAL})
        toolchain.run(*compiler, "trial.c", LIBRARY, *_rpath("$ORIGIN"), "-o", "trial", folder=staged)
        toolchain.run(staged / "trial")
        written = _write(folder, files | package_files(Path(), Path(LIBRARY), Path(bundle.WGPU_NATIVE)))
        if (runtime := folder / bundle.RUNTIME).exists():
            runtime.rename(staged / "old")
        (staged / bundle.RUNTIME).rename(runtime)
    return [*written, runtime]


def _rpath(folder: Path | str) -> list[str]:
    return ["-Xlinker", "-rpath", "-Xlinker", str(folder)]


def _headers() -> dict[str, bytes]:
    upstream = Path(get_include())
    found = {
        each.relative_to(upstream).as_posix(): each.read_bytes() for each in sorted(upstream.rglob("*.h"))
    }
    return {header.NAME: header.text().encode()} | found


def _write(folder: Path, files: dict[str, bytes]) -> list[Path]:
    for name, data in files.items():  # Replaced, not overwritten: a running host may have the old one mapped.
        (folder / name).parent.mkdir(exist_ok=True)
        replace_file(folder / name, lambda file, data=data: file.write(data))  # type: ignore[misc]
    return [folder / name for name in files]


def _compile(compiler: list[str], environment: str, *flags: str | Path) -> bytes:
    sources = {name: resources.files(__package__).joinpath(name).read_text("utf-8") for name in _OWN_SOURCES}
    sources |= {
        header.NAME: header.text(),
        "embedded.c": _embedded(),
        "forwarded.h": "".join(map(_forwarded, header.functions())),
        "environment.h": environment,
        "exports": "{ global: wn_*; local: *; };\n",
    }
    with tempfile.TemporaryDirectory() as temporary:
        for name, text in sources.items():
            Path(temporary, name).write_text(text, encoding="utf-8")
        command = [
            *compiler,
            "-O2",
            "-fPIC",
            "-shared",
            "-pthread",
            *_OWN_SOURCES,
            "embedded.c",
            "-o",
            LIBRARY,
        ]
        # Python cannot be unloaded, so neither can this.
        linking = f"-Wl,-soname,{LIBRARY},--version-script=exports,-z,nodelete"
        toolchain.run(*command, linking, *flags, "-ldl", folder=Path(temporary))
        return Path(temporary, LIBRARY).read_bytes()


def _forwarded(function: header.Function) -> str:
    name = function.name
    linkage, prefix = ("static", "forward") if name in _WRAPPED else ("extern", "wn")
    return f"FORWARD({linkage}, {prefix}_{name}, {name}, ({function.parameters}), ({function.arguments}))\n"


def _embedded() -> str:
    builder, own = cffi.FFI(), "void wnfront_set_error(const char *text);"
    builder.cdef(header.types() + own)
    builder.embedding_api("".join(f"int wnpy_{each.name}({each.parameters});" for each in header.functions()))
    start = "static int cffi_start_python(void);\nint wnpy_start(void) { return cffi_start_python(); }"
    builder.set_source(_MODULE, f'#include "{header.NAME}"\n{own}\n{start}')
    builder.embedding_init_code(
        f"from {_MODULE} import ffi, lib\nfrom {__package__}.entry import attach\nattach(ffi, lib)"
    )
    with tempfile.TemporaryDirectory() as temporary, redirect_stdout(io.StringIO()):
        builder.emit_c_code(path := os.path.join(temporary, "embedded.c"))
        return Path(path).read_text(encoding="utf-8")


def _package_folders() -> list[str]:
    """An isolated Python would miss packages that come from PYTHONPATH or the user's site."""
    specs = map(importlib.util.find_spec, ("wgpu_native_ffi", "numpy", "cffi"))
    return [*{os.path.abspath(Path(spec.origin).parents[1]): 0 for spec in specs if spec and spec.origin}]


def _literal(path: str) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(path)) + '"'
