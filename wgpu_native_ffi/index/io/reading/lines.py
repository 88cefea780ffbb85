"""Opening files that may be gzipped, and text in the encodings that editors and spreadsheets write."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ....errors import InputError

GZIP_START = b"\x1f\x8b"
_MARKED = ("utf-8-sig", "utf-16", "utf-32")


@contextmanager
def unpacked(path: str) -> Iterator[Any]:
    """A binary file."""
    try:
        with open(path, "rb") as file:
            is_packed = file.peek(2).startswith(GZIP_START)
            with gzip.GzipFile(fileobj=file) if is_packed else file as contents:
                yield contents
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"its gzip stream is truncated or damaged: {error}.") from error


@contextmanager
def opened(path: str, encoding: str | None) -> Iterator[Iterator[str]]:
    """Line ends are left as they are, as the csv module wants."""
    encoding = _encoding(path, encoding)
    try:
        with unpacked(path) as file, io.TextIOWrapper(file, encoding, newline="") as text:
            yield (line.removeprefix("\ufeff") for line in text)  # Files that were joined have several.
    except UnicodeError as error:
        raise InputError(f"it is not text in {encoding}: {error}. Pass encoding=.") from error


def _encoding(path: str, given: str | None) -> str:
    with unpacked(path) as file:
        found = json.detect_encoding(start := file.read(4096))
        if found in _MARKED or given:
            return found if found in _MARKED else str(given)
        # Without a BOM, the first character decides. U+0A00 is a line feed in the other byte order.
        if ("\0" if found == "utf-8" else "\u0a00") in start.decode(found, "ignore"):
            raise InputError(
                "it is neither text nor a format that its name gives, such as .npy or .fvecs. For UTF-16 or "
                "UTF-32 without a BOM, pass encoding=."
            )
        file.seek(0)
        if found != "utf-8" or _is_utf8(file):
            return found
    warnings.warn(f"{path} is not UTF-8, so it is read as Windows-1252; see encoding=.", stacklevel=1)
    return "cp1252"


def _is_utf8(file: Any) -> bool:
    try:
        for _ in codecs.iterdecode(iter(partial(file.read, 2**20), b""), "utf-8"):
            pass
    except UnicodeDecodeError:
        return False
    return True
