"""An index of any kind from a file, and to and from bytes."""

from __future__ import annotations

import importlib
import io
from contextlib import suppress
from typing import Any

import numpy as np

from ..._util.files import INDEX_FORMAT, ZIP_START, Path, checked_path, open_regular
from ..._util.progress import Progress
from ...compute.choice import DeviceChoice
from ...errors import IndexFileError, InputError
from .container import Reader
from .contents import IN_MEMORY, Saved

# The module in search/ and the class of each kind of index. Only the kind that a file holds is imported.
KINDS = {
    "flat": ("flat", "FlatIndex"),
    "ivf": ("ivf", "IvfIndex"),
    "quantized": ("quantized", "QuantizedIndex"),
    "binary": ("binary", "BinaryIndex"),
}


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


def load_bytes(data: bytes, device: DeviceChoice) -> Any:
    return load_saved(Saved(Reader(io.BytesIO(data), "The pickled index")), device, None)


def load_saved(saved: Saved, device: DeviceChoice, progress: Progress) -> Any:
    module, name = KINDS[saved.choice("kind", *KINDS)]
    kind = getattr(importlib.import_module(f"..{module}", __package__), name)
    return kind._load(saved, device, progress)


def is_index(path: str) -> bool:
    """Tell an index's file from one of vectors. A damaged archive counts, so `load_index` explains it."""
    with open_regular(checked_path(path)) as file:
        if file.read(len(ZIP_START)) != ZIP_START:
            return False
        with suppress(IndexFileError):
            reader = Reader(file, path)
            if "header" not in reader:
                return False
            with suppress(IndexFileError):
                header = next(reader.blocks("header", "u1"), np.empty(0))
                return INDEX_FORMAT.encode() in header.tobytes()
            return "vectors" in reader and ("ids" in reader or "id_ends" in reader)
    return True
