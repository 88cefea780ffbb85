"""Compiling the shared library for the Python environment that this runs in."""

from __future__ import annotations

import importlib.util
import io
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import redirect_stdout
from importlib import resources
from pathlib import Path

import cffi

from .. import __version__
from .._util.files import replace_file
from ..errors import LibraryError
from ..native import get_include, get_library, native_version
from . import header

LIBRARY = "libwgpu_native_ffi.so"
_MODULE = "_wgpu_native_ffi_c"


def build(folder: Path) -> list[Path]:
    """Write the library, the headers and pkg-config's files, and return their paths."""
    compiler, python = _compiler(), _python_flags()
    folder = Path(os.path.abspath(folder))
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        sources = _sources()
        for name, text in sources.items():
            Path(temporary, name).write_text(text, encoding="utf-8")
        command = [*compiler, "-O2", "-fPIC", "-shared", "-pthread", "front.c", "embedded.c", "-o", LIBRARY]
        # Python cannot be unloaded, so neither can this.
        command += [f"-Wl,-soname,{LIBRARY},--version-script=exports,-z,nodelete", *python, "-ldl"]
        done = subprocess.run(command, cwd=temporary, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise LibraryError(f"{shlex.join(command)} failed: {done.stderr[-2000:]}")
        files = {LIBRARY: Path(temporary, LIBRARY).read_bytes(), header.NAME: sources[header.NAME].encode()}
    files |= {each.name: each.read_bytes() for each in sorted(Path(get_include()).glob("*.h"))}
    files["wgpu-native-ffi.pc"] = _pkg_config("wgpu-native-ffi", __version__, folder, folder / LIBRARY)
    files["wgpu-native.pc"] = _pkg_config("wgpu-native", native_version(), folder, Path(get_library()))
    for name, data in files.items():  # Replaced, not overwritten: a running host may have the old one mapped.
        replace_file(folder / name, lambda file, data=data: file.write(data))  # type: ignore[misc]
    return [folder / name for name in files]


def _compiler() -> list[str]:
    if sys.platform != "linux":
        raise LibraryError(f"The C library can be built only on Linux, not on {sys.platform}.")
    named = shlex.split(os.environ.get("CC", ""))
    for command in [named] if named else [["cc"], ["gcc"], ["clang"]]:
        if path := shutil.which(command[0]):
            return [os.path.abspath(path), *command[1:]]
    raise LibraryError(
        f"There is no C compiler{f' {named[0]!r}, which CC names' if named else ''}. Install one "
        "(`apt install gcc libc6-dev`), or set CC."
    )


def _python_flags() -> list[str]:
    version = sysconfig.get_config_var("LDVERSION")
    advice = f"On Debian and Ubuntu: `apt install libpython{version}-dev`."
    include = Path(sysconfig.get_path("include"))
    if not (include / "Python.h").exists():
        raise LibraryError(f"Python's headers are missing: there is no {include / 'Python.h'}. {advice}")
    # By the files, since some builds have the shared library although their own executable does not use it.
    folders = [Path(sysconfig.get_config_var("LIBDIR") or sys.base_prefix), Path(sys.base_prefix, "lib")]
    for path in (folder / f"libpython{version}.so{end}" for folder in folders for end in (".1.0", "")):
        if path.exists():
            return [f"-I{include}", str(path), "-Xlinker", "-rpath", "-Xlinker", str(path.parent)]
    raise LibraryError(
        f"This Python has no shared libpython{version}.so in {folders[0]}. {advice} Otherwise use a Python "
        "that was built with --enable-shared."
    )


def _sources() -> dict[str, str]:
    forwarded = [each for each in header.functions() if each.name != "shutdown"]
    folders = "".join(f"{_literal(folder)}, " for folder in _package_folders())
    return {
        header.NAME: header.text(),
        "front.c": resources.files(__package__).joinpath("front.c").read_text(encoding="utf-8"),
        "embedded.c": _embedded(),
        "forwarded.h": "".join(f"FORWARD({f.name}, ({f.parameters}), ({f.arguments}))\n" for f in forwarded),
        "environment.h": f"static const char EXECUTABLE[] = {_literal(sys.executable)};\n"
        f"static const char *const PACKAGE_FOLDERS[] = {{{folders}NULL}};\n",
        "exports": "{ global: wn_*; local: *; };\n",
    }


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


def _pkg_config(name: str, version: str, include: Path, library: Path) -> bytes:
    def escaped(path: Path) -> str:
        return "".join(f"\\{each}" if each in " \t\\'\"#" else each for each in str(path))

    folder = escaped(library.parent)
    return os.fsencode(
        f"Name: {name}\nDescription: GPU compute through WebGPU\nVersion: {version}\n"
        f"Cflags: -I{escaped(include)}\nLibs: -L{folder} -Wl,-rpath,{folder} -l:{library.name}\n"
    )
