"""Opening and replacing files without losing what they held."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO, TypeAlias

from .errors import InputError

Path: TypeAlias = "str | bytes | os.PathLike[str] | os.PathLike[bytes]"


def checked_path(path: Path) -> str:
    try:
        name = os.fsdecode(path)
    except TypeError:
        name = ""
    if not name or "\0" in name:
        raise InputError(f"path must be a file's name, not {path!r}.")
    return name


def open_regular(name: str) -> BinaryIO:
    _regular_mode(name)  # Opening a pipe would wait for a writer.
    return open(name, "rb")


def replace_file(path: Path, write: Callable[[BinaryIO], object]) -> None:
    """Have ``write`` fill a new file beside ``path``, which then takes its place, mode and symbolic links."""
    name = checked_path(path)
    if not os.path.basename(name):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), name)
    target, mode = os.path.realpath(name), None
    with suppress(FileNotFoundError):
        mode = _regular_mode(name)
    if mode is not None and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)
    folder, base = os.path.split(target)
    temporary = os.path.join(folder, f".{base[:40]}.{os.urandom(6).hex()}.partial")
    try:
        with open(temporary, "xb") as file:
            if mode is not None:
                os.chmod(temporary, mode)
            write(file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.filename == temporary:
            error.filename = name
        raise
    with suppress(OSError):  # Not every system can sync a folder, and the file is in place already.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _regular_mode(name: str) -> int:
    mode = os.stat(name).st_mode
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), name)
    if not stat.S_ISREG(mode):
        raise InputError(f"{name} is not a regular file.")
    return stat.S_IMODE(mode)
