"""Opens files safely, and replaces them atomically.

After `replace_file`, a crash or an error leaves either the whole old file or the whole new one. This module
also holds what both the readers and the index files need to know about file formats.
"""

from __future__ import annotations

import errno
import importlib
import os
import re
import stat
import struct
import sys
import threading
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO, TypeAlias

from ..errors import InputError
from .threads import Task

fcntl: Any = None if sys.platform == "win32" else importlib.import_module("fcntl")

FilePath: TypeAlias = "str | bytes | os.PathLike[str] | os.PathLike[bytes]"

ZIP_MAGIC = b"PK\x03\x04"  # The first bytes of a zip archive.
NPY_MAGIC = b"\x93NUMPY"  # The first bytes of a .npy file.
INDEX_FORMAT = "wgpu-native-ffi index"  # An index file's header has this as its "format".
# A zip member's local header ends in the lengths of the two fields that follow it: the name and the extra.
_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")

# Windows refuses to replace a file that is open, and a virus scanner keeps one open for a moment.
REPLACE_RETRIES = 20  # How often to try again after such a refusal.
REPLACE_PAUSE_SECONDS = 0.1  # The pause before each retry.
MAX_RENAME_SECONDS = 5  # All the retries take less than this.

SYNC_PAUSE_SECONDS = 0.05  # While a file is being written, it is synced after each pause of this length.

# A temporary file's name repeats at most this many characters of the target's, so that it is never too long.
MAX_REPEATED_NAME_LENGTH = 40

_ACL_ATTRIBUTE = "system.posix_acl_access"  # Linux keeps a file's ACL in this extended attribute.
# These extended attributes vouch for the old file's contents, so the new file must not get them.
_CONTENT_ATTRIBUTES = {"security.capability", "security.evm", "security.ima"}


def checked_path(path: FilePath) -> str:
    """Return ``path`` as a str. Raise InputError if it cannot be a file's name."""
    try:
        name = os.fsdecode(path)
    except TypeError:
        name = ""
    if not name or "\0" in name:
        raise InputError(f"path must be a file's name, not {path!r}.")
    return name


def open_regular(name: str) -> BinaryIO:
    """Open a regular file for reading. Refuse anything else, as opening a pipe would wait for a writer."""
    _stat_regular_file(name)
    return open(name, "rb")


def replace_file(path: FilePath, write: Callable[[BinaryIO], object]) -> None:
    """Have ``write`` fill a temporary file beside ``path``, and then rename that file to ``path``.

    Symbolic links are followed, and the old file's owner and permissions are kept where that is allowed.
    Temporary files that dead processes have left for ``path`` are removed first.
    """
    name = checked_path(path)
    if not os.path.basename(name):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), name)
    target = os.path.realpath(name)
    old_status = None
    with suppress(FileNotFoundError):
        old_status = _stat_regular_file(name)
    # A rename would succeed even if the old file is read-only.
    if old_status is not None and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)

    folder, base_name = os.path.split(target)
    prefix = f".{base_name[:MAX_REPEATED_NAME_LENGTH]}."
    _remove_abandoned_files(folder, prefix)
    temporary = os.path.join(folder, f"{prefix}{os.urandom(6).hex()}.partial")
    # A replacement stays private until it has the old file's permissions.
    mode = 0o666 if old_status is None else 0o600
    try:
        with _create_locked(temporary, mode) as file:
            if old_status is not None:
                _copy_permissions(target, old_status, file)
            _write_while_syncing(write, file)
            file.flush()
            _sync_to_disk(file.fileno())
            if sys.platform == "win32":  # It cannot rename an open file. Elsewhere, the lock stays on.
                file.close()
                os.utime(temporary)
            _rename_into_place(temporary, target)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.filename == temporary:
            error.filename = name  # The user knows nothing of the temporary file.
        raise

    _sync_folder(folder)


def _write_while_syncing(write: Callable[[BinaryIO], object], file: BinaryIO) -> None:
    """Call ``write``, while another thread sends what it has written so far to the disk."""
    is_written = threading.Event()

    def sync_until_written() -> None:
        while not is_written.wait(SYNC_PAUSE_SECONDS):
            os.fsync(file.fileno())

    task = Task(sync_until_written)
    try:
        task.start()
        write(file)
        is_written.set()
        task.result()  # The system reports a failed write to only one sync, which may be the task's.
    finally:
        is_written.set()
        task.cancel()


def make_folder(path: str) -> None:
    """Make a folder and any missing parents, durably. ``path`` is absolute, and may exist already."""
    parent = os.path.dirname(path)
    if os.path.isdir(path) or parent == path:
        return
    make_folder(parent)
    os.makedirs(path, exist_ok=True)
    _sync_folder(parent)


def _create_locked(path: str, mode: int) -> BinaryIO:
    """Create a temporary file that `_remove_abandoned_files` leaves alone for as long as it is open."""
    while True:
        file = open(path, "xb", opener=partial(os.open, mode=mode))  # noqa: SIM115
        if fcntl is None:
            return file
        with suppress(OSError):  # Where the file system has no locks, no file is taken for abandoned either.
            fcntl.flock(file, fcntl.LOCK_EX)
        if os.path.exists(path):
            return file
        file.close()  # Another process has removed the file before it was locked.


def _remove_abandoned_files(folder: str, prefix: str) -> None:
    """Remove the temporary files with this prefix whose processes have died."""
    pattern = re.compile(re.escape(prefix) + r"[0-9a-f]{12}\.partial")
    with suppress(OSError):
        for name in filter(pattern.fullmatch, os.listdir(folder)):
            with suppress(OSError):
                _remove_unless_in_use(os.path.join(folder, name))


def _remove_unless_in_use(path: str) -> None:
    if fcntl is None:
        # Windows refuses to delete an open file. A closed one may still be waiting for its rename.
        if time.time() - os.path.getmtime(path) > MAX_RENAME_SECONDS:
            os.unlink(path)
    elif os.path.isfile(path):
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.unlink(path)


def _sync_to_disk(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # On macOS, fsync leaves the data in the drive's cache.
        with suppress(OSError):  # Network file systems lack F_FULLFSYNC.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def _sync_folder(folder: str) -> None:
    """Try to make a rename in ``folder`` durable."""
    with suppress(OSError):  # Not every system can sync a folder, and the file is in place already.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync_to_disk(descriptor)
        finally:
            os.close(descriptor)


def _rename_into_place(temporary: str, target: str) -> None:
    """Rename ``temporary`` to ``target``. If that is refused, keep it under another name, and raise."""
    retries = REPLACE_RETRIES if sys.platform == "win32" else 0
    for _ in range(retries):
        with suppress(PermissionError):
            os.replace(temporary, target)
            return
        time.sleep(REPLACE_PAUSE_SECONDS)

    try:
        os.replace(temporary, target)
    except PermissionError as error:
        fallback = f"{target}.unplaced"
        os.replace(temporary, fallback)
        reason = f"{error.strerror}. Another program may have it open. The new contents are in {fallback}"
        raise PermissionError(error.errno, reason, target) from None


def _copy_permissions(old_path: str, old_status: os.stat_result, file: BinaryIO) -> None:
    """Give ``file`` the old file's group, extended attributes, mode and owner, as far as that is allowed."""
    descriptor = file.fileno()
    new_status = os.fstat(descriptor)
    if hasattr(os, "fchown") and new_status.st_gid != old_status.st_gid:
        with suppress(OSError):
            os.fchown(descriptor, -1, old_status.st_gid)

    if hasattr(os, "listxattr"):
        _copy_extended_attributes(old_path, descriptor)

    # Some network shares have no modes. If chmod fails anywhere else, the file just stays private.
    with suppress(OSError):
        os.chmod(descriptor if os.chmod in os.supports_fd else file.name, stat.S_IMODE(old_status.st_mode))

    # The owner changes last, because the other steps need this process to own the file.
    if hasattr(os, "fchown") and new_status.st_uid != old_status.st_uid:
        with suppress(OSError):
            os.fchown(descriptor, old_status.st_uid, -1)


def _copy_extended_attributes(old_path: str, descriptor: int) -> None:
    with suppress(OSError):  # An ACL inherited from the folder may grant more than the old file did.
        os.removexattr(descriptor, _ACL_ATTRIBUTE)
    with suppress(OSError):
        for attribute in set(os.listxattr(old_path)) - _CONTENT_ATTRIBUTES:
            with suppress(OSError):
                os.setxattr(descriptor, attribute, os.getxattr(old_path, attribute))


def _stat_regular_file(name: str) -> os.stat_result:
    """Return a file's status, and raise unless it is a regular file."""
    status = os.stat(name)
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), name)
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{name} is not a regular file.")
    return status


def zip_member_offset(file: BinaryIO, member: zipfile.ZipInfo) -> int:
    """Return the position in a zip archive at which a member's bytes start."""
    file.seek(member.header_offset)
    field_lengths: tuple[int, int] = _ZIP_LOCAL_HEADER.unpack(file.read(_ZIP_LOCAL_HEADER.size))
    return member.header_offset + _ZIP_LOCAL_HEADER.size + sum(field_lengths)
