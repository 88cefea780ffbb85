"""Finding and running what builds the C library."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from ..errors import LibraryError


def run(*command: str | Path, folder: Path | None = None) -> str:
    """Its output, untranslated."""
    words = [*map(str, command)]
    if not shutil.which(words[0]):
        raise LibraryError(
            f"{words[0]} cannot be run. On Debian and Ubuntu: `apt install binutils libc-bin`."
        )
    done = subprocess.run(words, cwd=folder, env=os.environ | {"LC_ALL": "C"}, capture_output=True)
    if done.returncode:
        raise LibraryError(f"{shlex.join(words)} failed: {done.stderr[-2000:].decode(errors='replace')}")
    return os.fsdecode(done.stdout)


def compiler() -> list[str]:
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


def python_files() -> tuple[Path, Path]:
    """The folder of Python's headers, and its shared library."""
    version = sysconfig.get_config_var("LDVERSION")
    advice = f"On Debian and Ubuntu: `apt install libpython{version}-dev`."
    include = Path(sysconfig.get_path("include"))
    if not (include / "Python.h").exists():
        raise LibraryError(f"Python's headers are missing: there is no {include / 'Python.h'}. {advice}")
    # By the files, since some builds have the shared library although their own executable does not use it.
    folders = [Path(sysconfig.get_config_var("LIBDIR") or sys.base_prefix), Path(sys.base_prefix, "lib")]
    for path in (folder / f"libpython{version}.so{end}" for folder in folders for end in (".1.0", "")):
        if path.exists():
            return include, path
    raise LibraryError(
        f"This Python has no shared libpython{version}.so in {folders[0]}. {advice} Otherwise use a Python "
        "that was built with --enable-shared."
    )
