"""Find the C compiler and Python's development files, and run the tools that build the C library."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from ..errors import LibraryError

_STDERR_TAIL_BYTES = 2000  # An error message quotes only the end of what a failed tool has printed.


def run(*command: str | Path, folder: Path | None = None) -> str:
    """Run a command in ``folder``, and return its output. Raise `LibraryError` if it is missing or fails.

    The command runs in the C locale, so that its output is not translated and can be parsed.
    """
    words = [str(word) for word in command]
    if not shutil.which(words[0]):
        raise LibraryError(
            f"{words[0]} cannot be run. On Debian and Ubuntu: `apt install binutils libc-bin`."
        )

    process = subprocess.run(words, cwd=folder, env=os.environ | {"LC_ALL": "C"}, capture_output=True)
    if process.returncode != 0:
        details = process.stderr[-_STDERR_TAIL_BYTES:].decode(errors="replace")
        raise LibraryError(f"{shlex.join(words)} failed: {details}")
    return os.fsdecode(process.stdout)


def find_compiler() -> list[str]:
    """Return the C compiler's command: the one in the variable CC, or else cc, gcc or clang."""
    if sys.platform != "linux":
        raise LibraryError(f"The C library can be built only on Linux, not on {sys.platform}.")

    requested = shlex.split(os.environ.get("CC", ""))
    candidates = [requested] if requested else [["cc"], ["gcc"], ["clang"]]
    for program, *flags in candidates:
        path = shutil.which(program)
        if path:
            return [os.path.abspath(path), *flags]

    detail = f" {requested[0]!r}, which CC names" if requested else ""
    raise LibraryError(
        f"There is no C compiler{detail}. Install one (`apt install gcc libc6-dev`), or set CC."
    )


def find_python_files() -> tuple[Path, Path]:
    """Return the folder of Python's headers, and the path of its shared library."""
    version = sysconfig.get_config_var("LDVERSION")
    advice = f"On Debian and Ubuntu: `apt install libpython{version}-dev`."
    include = Path(sysconfig.get_path("include"))
    if not (include / "Python.h").exists():
        raise LibraryError(f"Python's headers are missing: there is no {include / 'Python.h'}. {advice}")

    # Look for the file, and do not ask whether this Python's executable uses a shared library. Some builds
    # have one although their executable does not use it.
    folders = [Path(sysconfig.get_config_var("LIBDIR") or sys.base_prefix), Path(sys.base_prefix, "lib")]
    for folder in folders:
        for name in (f"libpython{version}.so.1.0", f"libpython{version}.so"):
            if (folder / name).exists():
                return include, folder / name
    raise LibraryError(
        f"This Python has no shared libpython{version}.so in {folders[0]}. {advice} Otherwise use a Python "
        "that was built with --enable-shared."
    )
