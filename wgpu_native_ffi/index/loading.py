"""An index of any kind from a file, and to and from bytes."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any

from .._util.files import Path, checked_path, open_regular
from .._util.progress import Progress
from ..engines.choice import DeviceChoice
from ..errors import InputError
from .io.container import Reader
from .io.contents import IN_MEMORY, Saved

# What loads each kind of index. The subclasses of `Index` enter themselves.
KINDS: dict[str, Callable[[Saved, DeviceChoice, Progress], Any]] = {}


def load_index(
    path: Path,
    *,
    device: DeviceChoice = None,
    progress: Progress = None,
    mmap: bool = False,
    originals: Path = IN_MEMORY,
) -> Any:
    """Open the index that ``save`` wrote, on any device.

    :param path: the file.
    :param device: as for `FlatIndex`.
    :param progress: called with how much is done and the total.
    :param mmap: whether a `QuantizedIndex` leaves its originals in the file.
    :param originals: where its other originals go: ``"memory"`` or a folder.
    :returns: an index of the kind that was saved.
    :raises IndexFileError: for a file that is damaged, foreign or from a newer release.
    """
    name = checked_path(path)
    if originals is None:
        raise InputError('originals must be "memory" or a folder. To leave them in the file, pass mmap=True.')
    with open_regular(name) as file:
        return load_saved(Saved(Reader(file, name), bool(mmap), originals), device, progress)


def to_bytes(index: Any) -> bytes:
    index._write(file := io.BytesIO(), None)
    return file.getvalue()


def from_bytes(data: bytes, device: DeviceChoice) -> Any:
    """Pickles name this function, so it keeps its place and its arguments."""
    return load_saved(Saved(Reader(io.BytesIO(data), "The pickled index")), device, None)


def load_saved(saved: Saved, device: DeviceChoice, progress: Progress) -> Any:
    return KINDS[saved.choice("kind", *KINDS)](saved, device, progress)
