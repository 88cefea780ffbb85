"""Find the shared libraries that a binary needs, other than those that every system has."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from ..errors import LibraryError
from . import toolchain
from .windows import imported_dlls

# These libraries are not bundled. Every Linux distribution has them, and the target's GPU driver may need
# newer versions than the build machine has.
_LINUX_SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|util|pthread|gcc_s|stdc\+\+|z))\.so\.\d+")
# conda has copies of the C runtime, which Windows 10 and later bring themselves.
_WINDOWS_SYSTEM_LIBRARY = re.compile(r"api-ms-win-.*|ucrtbase\.dll")

# ldd prints "NAME => PATH (0xADDRESS)" or "NAME => not found" for each library.
_LDD_LINE = re.compile(r"^\s*(\S+) => (not found|.*(?= \(0x))", re.MULTILINE)


def find_dependencies(binary: Path, wheel_folders: tuple[Path, ...] = ()) -> dict[str, Path | None]:
    """Return the path of each library that ``binary`` needs, directly or not. None means that it is missing.

    ``wheel_folders`` have the libraries that a wheel has brought. On Linux, the binary names those itself.
    """
    if toolchain.IS_WINDOWS:
        prefix = Path(sys.base_prefix)
        dlls: dict[str, Path | None] = {}
        _add_dlls(binary, (*wheel_folders, prefix, prefix / "DLLs", prefix / "Library/bin"), dlls)
        return dlls

    return {
        name: None if path == "not found" else Path(os.path.normpath(path))
        for name, path in _LDD_LINE.findall(toolchain.run("ldd", binary))
        if not _LINUX_SYSTEM_LIBRARY.fullmatch(os.path.basename(name))
    }


def require_dependencies(binary: Path, wheel_folders: tuple[Path, ...] = ()) -> dict[str, Path]:
    """Like `find_dependencies`, but raise if a library is missing."""
    paths = {}
    for name, path in find_dependencies(binary, wheel_folders).items():
        if path is None:
            raise LibraryError(f"{binary} needs {name}, which cannot be found.")
        paths[name] = path
    return paths


def _add_dlls(binary: Path, folders: tuple[Path, ...], dlls: dict[str, Path | None]) -> None:
    """Add what ``binary`` imports from the ``folders`` to ``dlls``. Any other DLL is the system's."""
    for name in imported_dlls(binary):
        paths = [folder / name for folder in folders if (folder / name).exists()]
        if paths and name not in dlls and not _WINDOWS_SYSTEM_LIBRARY.fullmatch(name):
            dlls[name] = paths[0]
            _add_dlls(paths[0], folders, dlls)
