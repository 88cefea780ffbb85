"""An index of any kind from a file, and to and from bytes."""

from __future__ import annotations

import io
from typing import Any, BinaryIO

from .._util.files import Path, checked_path, open_regular
from .._util.progress import Progress
from ..engines.choice import DeviceChoice
from .base import Index
from .container import Reader
from .contents import Saved
from .flat import FlatIndex
from .ivf import IvfIndex

KINDS: dict[str, type[Index]] = {each.KIND: each for each in (FlatIndex, IvfIndex)}


def load_index(path: Path, *, device: DeviceChoice = None, progress: Progress = None) -> Any:
    """The index that ``save`` wrote, on any device. Any other file is an `IndexFileError`."""
    name = checked_path(path)
    with open_regular(name) as file:
        return _load(file, name, device, progress)


def to_bytes(index: Index) -> bytes:
    index._write(file := io.BytesIO(), None)
    return file.getvalue()


def from_bytes(data: bytes, device: DeviceChoice) -> Index:
    """Pickles name this function, so it keeps its place and its arguments."""
    return _load(io.BytesIO(data), "The pickled index", device, None)


def _load(file: BinaryIO, label: str, device: DeviceChoice, progress: Progress) -> Index:
    saved = Saved(Reader(file, label))
    return KINDS[saved.choice("kind", *KINDS)]._load(saved, device, progress)
