"""Copy Python modules into a bundle, as bytecode, and leave out those that no call of the C API can reach.

NumPy and this package are copied without some named parts. A module or package of the standard library is
copied only if something that has been copied imports it, even in a function. A few such imports are known
never to run, and would bring in much more.
"""

from __future__ import annotations

import dis
import marshal
import py_compile
import shutil
from collections.abc import Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import CodeType

import numpy as np

# These folders and kinds of file are left out of every package, at any depth.
_UNUSED_FOLDERS = {"__pycache__", "test", "tests", "_examples", "upstream"}
_UNUSED_SUFFIXES = {".pyi", ".pyc", ".pxd", ".a", ".lib", ".c", ".cmake", ".typed"}

# The parts of the packages that are left out, by their dotted names
UNUSED_PARTS = {
    *(
        f"wgpu_native_ffi.{name}"
        for name in ("__main__", "cli", "integrations", "readers", "selftest", "testing")
    ),
    *(
        f"wgpu_native_ffi.capi.{name}"
        for name in ("build", "bundle", "dependencies", "modules", "packages", "toolchain")
    ),
    *(f"numpy.{name}" for name in ("_pyinstaller", "conftest", "distutils", "doc", "f2py", "testing")),
    *(f"numpy.{core}.{name}" for core in ("core", "_core") for name in ("include", "lib", "_simd")),
    "importlib.metadata",
}
if np.lib.NumpyVersion(np.__version__) >= "2.0.0":  # Before that, NumPy imported these at once.
    UNUSED_PARTS |= {"numpy.fft", "numpy.polynomial"}

# Only tests, command lines, interactive help, and uses of networks or other archives import these.
UNREACHED_MODULES = {
    *("argparse", "doctest", "pdb", "pydoc", "unittest", "test", "tkinter", "distutils", "site", "sysconfig"),
    *("asyncio", "multiprocessing", "email", "http", "ssl", "xml", "tarfile", "decimal", "unicodedata"),
}
# Python itself or extension modules import these, so no bytecode shows it.
HIDDEN_IMPORTS = {"encodings", "copyreg", "_strptime", "secrets", "signal", "traceback"}

_PYC_HEADER_BYTES = 16


def module_name(path: Path) -> str:
    """Return the name of the module or package at ``path``, without that of its parent."""
    return path.name.partition(".")[0]


def is_extension(path: Path) -> bool:
    return path.name.endswith(tuple(EXTENSION_SUFFIXES))


class ModuleCopier:
    """Copies modules into the ``runtime`` folder, and notes what they import."""

    def __init__(self, runtime: Path) -> None:
        self._runtime = runtime
        self.imported_names = set(HIDDEN_IMPORTS)  # The top-level names that the copies import

    def copy(self, source: Path, name: str) -> list[Path]:
        """Copy a package or a module with this dotted name. Return the paths of its extension modules.

        Python files are copied as bytecode alone, which starts fast even from a read-only folder.
        """
        is_unused = (
            name in UNUSED_PARTS or source.name in _UNUSED_FOLDERS or source.suffix in _UNUSED_SUFFIXES
        )
        if is_unused or not source.exists():  # A broken symbolic link is listed, but does not exist.
            return []
        if source.is_dir():
            extensions = []
            for path in sorted(source.iterdir()):
                extensions += self.copy(path, f"{name}.{module_name(path)}")
            return extensions

        folder = self._runtime.joinpath(*name.split(".")[:-1])
        folder.mkdir(parents=True, exist_ok=True)
        if source.suffix == ".py":
            self._compile(source, folder / f"{source.stem}.pyc")
            return []
        shutil.copyfile(source, folder / source.name)
        return [source] if is_extension(source) else []

    def _compile(self, source: Path, target: Path) -> None:
        py_compile.compile(
            str(source),
            cfile=str(target),
            dfile=f"{target.parent.name}/{source.name}",
            doraise=True,
            optimize=2,  # This leaves out the docstrings. interpreter.c sets the same level.
            invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
        )
        code = marshal.loads(target.read_bytes()[_PYC_HEADER_BYTES:])
        self.imported_names.update(_find_imports(code))

    def copy_imported_modules(self, stdlib: Path) -> None:
        """Copy the Python files of the standard library that the copies import, until none is missing."""
        sources = {
            module_name(path): path for path in stdlib.iterdir() if path.is_dir() or path.suffix == ".py"
        }
        while True:
            wanted = [
                name for name in sources if name in self.imported_names and name not in UNREACHED_MODULES
            ]
            if not wanted:
                return
            for name in wanted:
                self.copy(sources.pop(name), name)


def _find_imports(code: CodeType) -> Iterator[str]:
    """Yield the first part of each name that some code, or any function in it, imports."""
    if dis.opmap["IMPORT_NAME"] in code.co_code[::2]:  # Decoding is slow, and most functions import nothing.
        for instruction in dis.get_instructions(code):
            if instruction.opname == "IMPORT_NAME":
                yield instruction.argval.partition(".")[0]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _find_imports(constant)
