"""Opening text in the encodings that editors and spreadsheets write."""

from __future__ import annotations

import codecs
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from ...errors import InputError

# UTF-32's start as UTF-16's do, so they come first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


@contextmanager
def opened(path: str, encoding: str | None) -> Iterator[Iterator[str]]:
    """Line ends are left as they are, as the csv module wants."""
    encoding = _encoding(path, encoding)
    try:
        with open(path, encoding=encoding, newline="") as file:
            yield (line.removeprefix("\ufeff") for line in file)  # Files that were joined have several.
    except UnicodeError as error:
        raise InputError(f"it is not text in {encoding}: {error}. Pass --encoding.") from error


def _encoding(path: str, given: str | None) -> str:
    with open(path, "rb") as file:
        start = file.read(4096)
        if marked := next((name for mark, name in _MARKS.items() if start.startswith(mark)), given):
            return marked
        if b"\0" in start:
            even, odd = start[::2].count(0), start[1::2].count(0)
            if max(even, odd) < len(start) // 4 or min(even, odd) > len(start) // 20:
                raise InputError("it is neither text nor named .npy, .fvecs, .ivecs or .bvecs.")
            return "utf-16-be" if even > odd else "utf-16-le"
        file.seek(0)
        try:
            for _ in codecs.iterdecode(iter(partial(file.read, 2**20), b""), "utf-8"):
                pass
        except UnicodeDecodeError:
            warnings.warn(
                f"{path} is not UTF-8, so it is read as Windows-1252; see --encoding.", stacklevel=1
            )
            return "cp1252"
        return "utf-8"
