"""Opening and replacing files without losing what they held."""

from __future__ import annotations

import errno
import os
import stat
import struct
import sys
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import BinaryIO, TypeAlias

from ..errors import InputError

Path: TypeAlias = "str | bytes | os.PathLike[str] | os.PathLike[bytes]"

ZIP_START = b"PK\x03\x04"
NPY_START = b"\x93NUMPY"
INDEX_FORMAT = "wgpu-native-ffi index"  # An index file's header has this as its "format".
# A zip member's header ends in the lengths of the two fields that follow it.
_LOCAL_HEADER = struct.Struct("<26xHH")

REPLACE_RETRIES = 20
REPLACE_PAUSE_SECONDS = 0.1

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
            _sync(file.fileno())
        _put_in_place(temporary, target)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.filename == temporary:
            error.filename = name
        raise
    with suppress(OSError):  # Not every system can sync a folder, and the file is in place already.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # There, fsync leaves the data in the drive's cache.
        import fcntl

        with suppress(OSError):  # Network file systems lack this.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def _put_in_place(temporary: str, target: str) -> None:
    """Rename the file. Windows refuses while the target is open, as a virus scanner keeps it for a moment."""
    for _ in range(REPLACE_RETRIES if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            return os.replace(temporary, target)
        time.sleep(REPLACE_PAUSE_SECONDS)
    try:
        os.replace(temporary, target)
    except PermissionError as error:
        os.replace(temporary, kept := f"{target}.unplaced")
        reason = f"{error.strerror}. Another program may have it open. The new contents are in {kept}"
        raise PermissionError(error.errno, reason, target) from None


def _copy_permissions(source: str, old: os.stat_result, file: BinaryIO) -> None:
    """The owner comes last, because the other steps need the file to be ours."""
    descriptor = file.fileno()
    new = os.fstat(descriptor)
    if hasattr(os, "fchown") and new.st_gid != old.st_gid:
        with suppress(OSError):
            os.fchown(descriptor, -1, old.st_gid)
    if hasattr(os, "listxattr"):
        _copy_extended_attributes(source, descriptor)
    with suppress(OSError):  # Some network shares have no modes. Elsewhere the file stays private.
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


def data_offset(file: BinaryIO, member: zipfile.ZipInfo) -> int:
    """Return where in an archive a member's bytes start."""
    file.seek(member.header_offset)
    lengths: tuple[int, int] = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    return member.header_offset + _LOCAL_HEADER.size + sum(lengths)
