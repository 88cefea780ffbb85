"""Find the C compiler and Python's development files, and run the compiler as each system needs."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import LibraryError

IS_WINDOWS = sys.platform == "win32"
IS_MACOS = sys.platform == "darwin"

_OUTPUT_TAIL_BYTES = 2000  # An error message quotes only the end of what a failed tool has printed.

_COMPILERS: tuple[str, ...]
if IS_WINDOWS:
    _COMPILERS = ("cl", "gcc")
    _COMPILER_ADVICE = "Use a Visual Studio developer prompt, or put MinGW-w64's gcc on the PATH"
else:
    _COMPILERS = ("cc", "gcc", "clang")
    _COMPILER_ADVICE = (
        f"Install one (`{'xcode-select --install' if IS_MACOS else 'apt install gcc libc6-dev'}`)"
    )


def library_file_name(name: str) -> str:
    """Return the name of a shared library's file on this system."""
    if IS_WINDOWS:
        return f"{name}.dll"
    return f"lib{name}.dylib" if IS_MACOS else f"lib{name}.so"


def run(*command: str | Path, folder: Path | None = None) -> str:
    """Run a command in ``folder``, and return its output. Raise `LibraryError` if it is missing or fails.

    The command runs in the C locale, so that its output is not translated and can be parsed.
    """
    words = [str(word) for word in command]
    if not shutil.which(words[0]):
        raise LibraryError(
            f"{words[0]} cannot be run. On Debian and Ubuntu: `apt install binutils libc-bin`."
        )

    environment = os.environ | {"LC_ALL": "C"}
    process = subprocess.run(
        words, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True
    )
    if process.returncode != 0:
        output = process.stdout + process.stderr  # MSVC prints its errors to the first.
        details = output[-_OUTPUT_TAIL_BYTES:].decode(errors="replace")
        raise LibraryError(f"{shlex.join(words)} failed with the status {process.returncode}: {details}")
    return os.fsdecode(process.stdout)


def rpath_flags(folder: Path | str) -> list[str]:
    """Return the flags that make the result look for shared libraries in ``folder``. Windows has none."""
    return [] if IS_WINDOWS else ["-Xlinker", "-rpath", "-Xlinker", str(folder)]


class Compiler(NamedTuple):
    """A C compiler. Its methods work in a ``folder`` that has the sources, and put their results there."""

    command: list[str]

    @property
    def is_msvc(self) -> bool:
        return Path(self.command[0]).stem.lower() in ("cl", "clang-cl")

    def link_library(
        self,
        folder: Path,
        name: str,
        sources: Sequence[str],
        exports: Iterable[str],
        flags: Sequence[str] = (),
    ) -> None:
        """Build a shared library. On Windows it comes with NAME.lib, which programs link.

        ``flags`` may have only what all compilers take: libraries' paths, -I, -D and `rpath_flags`.
        """
        library = library_file_name(name)
        if IS_WINDOWS:
            export_file = "exports.def"
            export_text = f"LIBRARY {library}\nEXPORTS\n" + "".join(f"{export}\n" for export in exports)
        elif IS_MACOS:
            export_file = "exports.txt"
            export_text = "".join(f"_{export}\n" for export in exports)
        else:
            export_file = "exports.txt"
            export_text = f"{{ global: {'; '.join(exports)}; local: *; }};\n"
        (folder / export_file).write_text(export_text, encoding="ascii")

        if self.is_msvc:
            options = ["/nologo", "/O2", "/MD", "/LD", "/utf-8", f"/Fe{library}"]
            options += ["/link", f"/DEF:{export_file}"]
        elif IS_WINDOWS:
            # -static leaves no need for MinGW's own DLLs. Python's header defines MS_WIN64 and the
            # version of Windows only for MSVC.
            options = [
                "-O2",
                "-shared",
                "-DMS_WIN64",
                "-D_WIN32_WINNT=0x0A00",
                export_file,
                "-static",
                "-pthread",
                "-o",
                library,
            ]
            options.append(f"-Wl,--out-implib,{name}.lib")
        elif IS_MACOS:
            options = ["-O2", "-dynamiclib", "-o", library, f"-Wl,-install_name,@rpath/{library}"]
            options.append(f"-Wl,-exported_symbols_list,{export_file}")
        else:
            options = ["-O2", "-fPIC", "-shared", "-pthread", "-ldl", "-lm", "-o", library]
            options.append(f"-Wl,-soname,{library},--version-script={export_file}")
        run(*self.command, *sources, *flags, *options, folder=folder)

    def link_program(self, folder: Path, source: str, library_name: str) -> Path:
        """Build a program that uses a library from `link_library` beside it, and return its path."""
        program = Path(source).with_suffix(".exe" if IS_WINDOWS else "").name
        library = f"{library_name}.lib" if IS_WINDOWS else library_file_name(library_name)
        output = ["/nologo", "/MD", f"/Fe{program}"] if self.is_msvc else ["-o", program]
        run(*self.command, source, library, *rpath_flags("$ORIGIN"), *output, folder=folder)
        return folder / program


def find_compiler() -> Compiler:
    """Return the C compiler that the variable CC names, or else the first usual one on the PATH."""
    # On Windows, a backslash separates folders and escapes nothing.
    requested = [word.strip('"') for word in shlex.split(os.environ.get("CC", ""), posix=not IS_WINDOWS)]
    candidates = [requested] if requested else [[name] for name in _COMPILERS]
    for program, *flags in candidates:
        path = shutil.which(program)
        if path:
            return Compiler([os.path.abspath(path), *flags])

    detail = f" {requested[0]!r}, which CC names" if requested else ""
    raise LibraryError(f"There is no C compiler{detail}. {_COMPILER_ADVICE}, or set CC.")


class PythonFiles(NamedTuple):
    """What it takes to embed this Python."""

    include: Path  # The folder of its headers
    library: Path  # Its shared library
    import_library: Path  # What MSVC links. Outside Windows, it is the same as ``library``.


def find_python_files() -> PythonFiles:
    include = Path(sysconfig.get_path("include"))
    prefix = Path(sys.base_prefix)
    if IS_WINDOWS:
        name = f"python{sysconfig.get_config_var('VERSION')}"
        advice = "Use a Python from python.org or conda, and not the embeddable package."
        candidates = [PythonFiles(include, prefix / f"{name}.dll", prefix / "libs" / f"{name}.lib")]
    else:
        name = f"libpython{sysconfig.get_config_var('LDVERSION')}"
        advice = "Use a Python that was built with --enable-shared or as a framework."
        if not IS_MACOS:
            advice += f" On Debian and Ubuntu: `apt install {name}-dev`."
        # Look for the file, and do not ask whether this Python's executable uses a shared library. Some
        # builds have one although their executable does not use it.
        folders = [Path(sysconfig.get_config_var("LIBDIR") or prefix), prefix / "lib"]
        suffixes = [".dylib"] if IS_MACOS else [".so.1.0", ".so"]
        paths = [folder / f"{name}{suffix}" for folder in folders for suffix in suffixes]
        candidates = [PythonFiles(include, path, path) for path in paths]

    if not (include / "Python.h").exists():
        raise LibraryError(f"Python's headers are missing: there is no {include / 'Python.h'}. {advice}")
    for files in candidates:
        if files.library.exists() and files.import_library.exists():
            return files
    raise LibraryError(
        f"This Python has no shared {name} to link in {candidates[0].import_library.parent}. {advice}"
    )
