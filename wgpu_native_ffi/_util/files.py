"""Opening and replacing files without losing what they held."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import BinaryIO, TypeAlias

from ..errors import InputError

Path: TypeAlias = "str | bytes | os.PathLike[str] | os.PathLike[bytes]"

# Extended attributes on Linux
_ACL = "system.posix_acl_access"
_TIED_TO_CONTENTS = {"security.capability", "security.evm", "security.ima"}


def checked_path(path: Path) -> str:
    try:
        name = os.fsdecode(path)
    except TypeError:
        name = ""
    if not name or "\0" in name:
        raise InputError(f"path must be a file's name, not {path!r}.")
    return name


def open_regular(name: str) -> BinaryIO:
    _regular_stat(name)  # Opening a pipe would wait for a writer.
    return open(name, "rb")


def replace_file(path: Path, write: Callable[[BinaryIO], object]) -> None:
    """Have ``write`` fill a new file beside ``path``, which then takes its place.

    Symbolic links are followed, and the old file's owner and permissions are kept where that is allowed.
    """
    name = checked_path(path)
    if not os.path.basename(name):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), name)
    target, old = os.path.realpath(name), None
    with suppress(FileNotFoundError):
        old = _regular_stat(name)
    if old is not None and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)
    folder, base = os.path.split(target)
    temporary = os.path.join(folder, f".{base[:40]}.{os.urandom(6).hex()}.partial")
    mode = 0o666 if old is None else 0o600  # Private until it has the old file's permissions
    try:
        with open(temporary, "xb", opener=partial(os.open, mode=mode)) as file:
            if old is not None:
                _copy_permissions(target, old, file)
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


def _copy_permissions(source: str, old: os.stat_result, file: BinaryIO) -> None:
    """The owner comes last, because the other steps need the file to be ours."""
    descriptor = file.fileno()
    new = os.fstat(descriptor)
    if hasattr(os, "fchown") and new.st_gid != old.st_gid:
        with suppress(OSError):
            os.fchown(descriptor, -1, old.st_gid)
    if hasattr(os, "listxattr"):
        _copy_extended_attributes(source, descriptor)
    os.chmod(descriptor if os.chmod in os.supports_fd else file.name, stat.S_IMODE(old.st_mode))
    if hasattr(os, "fchown") and new.st_uid != old.st_uid:
        with suppress(OSError):
            os.fchown(descriptor, old.st_uid, -1)


def _copy_extended_attributes(source: str, descriptor: int) -> None:
    with suppress(OSError):  # An ACL inherited from the folder may grant more than the old file did.
        os.removexattr(descriptor, _ACL)
    with suppress(OSError):
        for name in set(os.listxattr(source)) - _TIED_TO_CONTENTS:
            with suppress(OSError):
                os.setxattr(descriptor, name, os.getxattr(source, name))


def _regular_stat(name: str) -> os.stat_result:
    status = os.stat(name)
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), name)
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{name} is not a regular file.")
    return status
