"""Stores strings in an index file as two arrays: NAME_text has their bytes, and NAME_ends where each ends."""

from __future__ import annotations

from collections.abc import Iterable, Sized
from itertools import pairwise

import numpy as np

from .container import Reader, Writer

# The encoding and error handler for strings. Python's strings may hold lone surrogates, as file names do, and
# each string must come back as it was given.
_STRING_CODEC = ("utf-8", "surrogatepass")


def write_strings(writer: Writer, name: str, strings: Iterable[str]) -> None:
    encoded = [string.encode(*_STRING_CODEC) for string in strings]
    write_ends(writer, name, encoded)
    writer.write_array(f"{name}_text", np.frombuffer(b"".join(encoded), np.uint8))


def has_strings(reader: Reader, name: str) -> bool:
    """Tell whether the file has strings that `write_strings` has written under this name."""
    return f"{name}_ends" in reader


def read_strings(reader: Reader, name: str, count: int | None = None) -> list[str]:
    """Read what `write_strings` has written. If ``count`` is given, there must be that many strings."""
    offsets = read_offsets(reader, name, count)
    text = reader.read_array(f"{name}_text", np.uint8, (offsets[-1],)).tobytes()
    return [text[start:end].decode(*_STRING_CODEC) for start, end in pairwise(offsets)]


def write_ends(writer: Writer, name: str, items: Iterable[Sized]) -> None:
    """Write where each item ends, if they are laid one after another."""
    writer.write_array(f"{name}_ends", np.cumsum(np.fromiter(map(len, items), np.int64)))


def read_offsets(reader: Reader, name: str, count: int | None = None) -> list[int]:
    """Return 0, and then what `write_ends` has written."""
    if count is None:
        count = reader.count_values(f"{name}_ends", np.int64)
    offsets = np.append(0, reader.read_array(f"{name}_ends", np.int64, (count,)))
    if (offsets[1:] < offsets[:-1]).any():
        raise reader.make_damage_error(f"its {name}s overlap")
    return list(offsets.tolist())
