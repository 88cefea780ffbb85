"""Loading an index of any kind from a file, and converting an index to and from bytes for pickling."""

from __future__ import annotations

import errno
import importlib
import io
import os
from typing import Any

import numpy as np

from ..._util.files import INDEX_FORMAT, ZIP_MAGIC, FilePath, checked_path, open_regular
from ..._util.progress import Progress
from ...compute.choice import DeviceChoice
from ...errors import IndexFileError, InputError
from .container import Reader
from .contents import IN_MEMORY, SavedIndex
from .strings import has_strings

# The module in search/ and the class of each kind of index. Only the kind that a file holds is imported.
INDEX_CLASSES = {
    "flat": ("flat", "FlatIndex"),
    "ivf": ("ivf", "IvfIndex"),
    "quantized": ("quantized", "QuantizedIndex"),
    "binary": ("binary", "BinaryIndex"),
}


def load_index(
    path: FilePath,
    *,
    device: DeviceChoice = None,
    progress: Progress = None,
    mmap: bool = False,
    originals: FilePath = IN_MEMORY,
) -> Any:
    """Load an index from a file that ``save`` has written. It need not be on the same device as before.

    :param path: the file to load.
    :param device: the device that holds and searches the index, as for `FlatIndex`.
    :param progress: a function that is called with the number of rows read so far and their total.
    :param mmap: whether a `QuantizedIndex` leaves its originals, the full-precision rows, in the file.
    :param originals: where a `QuantizedIndex` keeps the originals that are not left in the file, such as
        those added later: ``"memory"`` or a folder.
    :returns: an index of the kind that was saved.
    :raises IndexFileError: if the file is damaged, is not an index, or is from a newer release.
    """
    name = checked_path(path)
    if originals is None:
        raise InputError('originals must be "memory" or a folder. To leave them in the file, pass mmap=True.')
    if os.path.isdir(name):
        raise IsADirectoryError(errno.EISDIR, "Is a directory. open_index opens a persisted index's", name)
    with open_regular(name) as file:
        saved = SavedIndex(Reader(file, name), is_mapped=bool(mmap), originals=originals)
        return load_saved(saved, device, progress)


def to_bytes(index: Any) -> bytes:
    """Return the contents of the file that ``save`` would write."""
    file = io.BytesIO()
    index._write_to_file(file, progress=None)
    return file.getvalue()


def load_bytes(data: bytes, device: DeviceChoice) -> Any:
    """Load an index from the result of `to_bytes`."""
    reader = Reader(io.BytesIO(data), "The pickled index")
    return load_saved(SavedIndex(reader), device, progress=None)


def load_saved(saved: SavedIndex, device: DeviceChoice, progress: Progress) -> Any:
    """Load the index in a file whose header has been read, with the class that the header names."""
    module_name, class_name = INDEX_CLASSES[saved.header_choice("kind", *INDEX_CLASSES)]
    module = importlib.import_module(f"..{module_name}", __package__)
    index_class = getattr(module, class_name)
    return index_class._load(saved, device, progress)


def is_index(path: str) -> bool:
    """Tell whether a file is a saved index, as opposed to a file of vectors.

    An archive that cannot be opened counts as an index, so that `load_index` gets to explain the damage.
    """
    with open_regular(checked_path(path)) as file:
        if file.read(len(ZIP_MAGIC)) != ZIP_MAGIC:
            return False
        try:
            reader = Reader(file, path)
        except IndexFileError:
            return True

        if "header" not in reader:
            return False
        try:
            header = next(reader.read_blocks("header", np.uint8), np.empty(0))
        except IndexFileError:
            # The header is either damaged or a user's own array, so the other arrays' names decide.
            return "vectors" in reader and ("ids" in reader or has_strings(reader, "id"))
        return INDEX_FORMAT.encode() in header.tobytes()
