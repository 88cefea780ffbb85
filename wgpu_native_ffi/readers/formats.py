"""Opening a file, which may be gzipped, and telling its format by its first bytes or else its name."""

from __future__ import annotations

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from .._util.files import NPY_START, ZIP_START, checked_path, open_regular
from ..errors import InputError
from . import arrays, binary, csv, jsonl, parquet, word2vec
from .layout import FileRows, Layout

MAPPED = {".npy", *binary.VECS, *binary.BINS}
# An object, a list of objects or lists, or a bracket on a line of its own
_JSON_START = re.compile(r'\s*(\{\s*"[^"]*"\s*:|\[\s*[\[{]|[\[{]\s*$)')

GZIP_START = b"\x1f\x8b"


@contextmanager
def blaming(path: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def start_of(path: str) -> bytes:
    with open_regular(checked_path(path)) as file:
        return file.read(8)


def read(path: str, layout: Layout) -> FileRows:
    start, name = start_of(path), path.lower()
    suffix = os.path.splitext(name.removesuffix(".gz"))[1]
    with blaming(path):
        if suffix in MAPPED and name.endswith(".gz"):
            raise InputError("only text and word2vec files can be gzipped. Unpack it first.")
        if suffix in MAPPED or start.startswith(NPY_START):
            layout.require_unnamed()
            if suffix in binary.VECS:
                return FileRows(binary.vecs(path, binary.VECS[suffix]))
            return FileRows(
                binary.bins(path, binary.BINS[suffix]) if suffix in binary.BINS else binary.npy(path)
            )
        if start.startswith(ZIP_START):
            return arrays.npz(path, layout)
        if suffix in (".h5", ".hdf5") or start == arrays.HDF5_START:
            return arrays.hdf5(path, layout)
        if suffix == ".safetensors":
            return arrays.safetensors(path, layout)
        if suffix == ".parquet" or start.startswith(parquet.PARQUET_START + b"\x15"):
            return parquet.read(path, layout)
        if suffix == ".bin":
            with unpacked(path) as file:
                if word2vec.is_binary(file.peek(64)[:64]):
                    return word2vec.read_binary(file, layout)
        with opened(path, layout.encoding) as text:
            return _from_text(suffix, text, layout)


def _from_text(suffix: str, text: Iterator[str], layout: Layout) -> FileRows:
    first, filled = list[str](), list[str]()
    for line in text:
        first.append(line)
        filled += [line] if line.strip() else []
        if len(filled) == 2:
            break
    text = chain(first, text)
    if suffix in (".json", ".jsonl", ".ndjson") or _JSON_START.match("".join(filled[:1])):
        return jsonl.read(text, layout)
    if word2vec.is_text(filled, layout):
        return word2vec.read_text(text, layout)
    return csv.read(text, layout)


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
