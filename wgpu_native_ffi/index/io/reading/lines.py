"""Opening files that may be gzipped, as bytes or as text."""

from __future__ import annotations

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ....errors import InputError

GZIP_START = b"\x1f\x8b"


@contextmanager
def unpacked(path: str) -> Iterator[Any]:
    """Open a binary file."""
    try:
        with open(path, "rb") as file:
            is_packed = file.peek(2).startswith(GZIP_START)
            with gzip.GzipFile(fileobj=file) if is_packed else file as contents:
                yield contents
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"its gzip stream is truncated or damaged: {error}.") from error


@contextmanager
def opened(path: str, encoding: str | None) -> Iterator[Iterator[str]]:
    """Open a text file. Line ends are left as they are, as the csv module wants."""
    try:
        with unpacked(path) as file, io.TextIOWrapper(file, encoding or "utf-8-sig", newline="") as text:
            yield map(_checked, text)
    except UnicodeError as error:
        raise InputError(f"it is not text in {encoding or 'UTF-8'}: {error}. Pass encoding=.") from error


def _checked(line: str) -> str:
    if "\0" in line:
        raise UnicodeError("it has zero bytes, as UTF-16 and binary formats do")
    return line.removeprefix("\ufeff")  # Files that were joined have several byte order marks.
