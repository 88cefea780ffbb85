"""Opening a file, which may be gzipped, and choosing its reader by its first bytes or its suffix.

The readers' error messages are about "it", the file. `prefix_errors_with` puts the file's path in front of
them.
"""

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

from .._util.files import NPY_MAGIC, ZIP_MAGIC, checked_path, open_regular
from ..errors import InputError
from . import arrays, binary, csv, jsonl, parquet, word2vec
from .layout import FileRows, Layout, prefix_errors_with
from .shards import is_sharded

# These formats hold one raw array. They may be memory-mapped, so they cannot be gzipped.
RAW_ARRAY_SUFFIXES = {".npy", *binary.TEXMEX_DTYPES, *binary.BIG_ANN_DTYPES}

GZIP_START = b"\x1f\x8b"
MAGIC_BYTES = 8  # The length of the longest signature that identifies a format, which is HDF5's.
WORD2VEC_PEEK_BYTES = 64  # This is enough for word2vec's first line, which has only two numbers.

# The first line of JSON: an object such as '{"id":', a nested list such as '[[' or '[{', or a lone bracket.
_JSON_START = re.compile(r'\s*(\{\s*"[^"]*"\s*:|\[\s*[\[{]|[\[{]\s*$)')


def read_first_bytes(path: str) -> bytes:
    """Return a file's first bytes, which identify its format. Raise unless it is a regular file."""
    with open_regular(checked_path(path)) as file:
        return file.read(MAGIC_BYTES)


def read(path: str, layout: Layout) -> FileRows:
    """Detect a file's format, and read it with that format's reader. A folder or a pattern is Parquet."""
    if is_sharded(path):
        with prefix_errors_with(path):
            return parquet.read_folder(path, layout)

    first_bytes = read_first_bytes(path)
    lower_path = path.lower()
    _, suffix = os.path.splitext(lower_path.removesuffix(".gz"))

    with prefix_errors_with(path):
        if suffix in RAW_ARRAY_SUFFIXES and lower_path.endswith(".gz"):
            raise InputError("only text and word2vec files can be gzipped. Unpack it first.")
        if suffix in RAW_ARRAY_SUFFIXES or first_bytes.startswith(NPY_MAGIC):
            return _read_raw_array(path, suffix, layout)
        if first_bytes.startswith(ZIP_MAGIC):
            return arrays.read_npz(path, layout)
        if suffix in (".h5", ".hdf5") or first_bytes == arrays.HDF5_START:
            return arrays.read_hdf5(path, layout)
        if suffix == ".safetensors":
            return arrays.read_safetensors(path, layout)
        if suffix == ".parquet" or first_bytes.startswith(parquet.PARQUET_START):
            return parquet.read_file(path, layout)
        if suffix == ".bin":
            with _open_binary(path) as file:
                # peek may return more bytes than it was asked for.
                if word2vec.is_binary(file.peek(WORD2VEC_PEEK_BYTES)[:WORD2VEC_PEEK_BYTES]):
                    return word2vec.read_binary(file, layout)
        with open_text(path, layout.encoding) as lines:
            return _read_text(lines, suffix, layout)


def _read_raw_array(path: str, suffix: str, layout: Layout) -> FileRows:
    layout.require_no_named_columns()
    if suffix in binary.TEXMEX_DTYPES:
        return FileRows(binary.read_texmex(path, binary.TEXMEX_DTYPES[suffix]))
    if suffix in binary.BIG_ANN_DTYPES:
        return FileRows(binary.read_big_ann(path, binary.BIG_ANN_DTYPES[suffix]))
    return FileRows(binary.read_npy(path))


def _read_text(lines: Iterator[str], suffix: str, layout: Layout) -> FileRows:
    """Read JSON Lines, word2vec's text format or a table. The first two non-blank lines tell which it is."""
    peeked = []
    non_blank = []
    for line in lines:
        peeked.append(line)
        if line.strip():
            non_blank.append(line)
        if len(non_blank) == 2:
            break
    all_lines = chain(peeked, lines)

    if suffix in (".json", ".jsonl", ".ndjson") or (non_blank and _JSON_START.match(non_blank[0])):
        return jsonl.read(all_lines, layout)
    if word2vec.is_text(non_blank, layout):
        return word2vec.read_text(all_lines, layout)
    return csv.read(all_lines, layout)


@contextmanager
def _open_binary(path: str) -> Iterator[Any]:
    """Open a file for reading bytes, and decompress it if it is gzipped."""
    try:
        with open(path, "rb") as file:
            is_gzipped = file.peek(len(GZIP_START)).startswith(GZIP_START)
            with gzip.GzipFile(fileobj=file) if is_gzipped else file as contents:
                yield contents
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"its gzip stream is truncated or damaged: {error}.") from error


@contextmanager
def open_text(path: str, encoding: str | None) -> Iterator[Iterator[str]]:
    """Open a text file, which may be gzipped, as an iterator of lines.

    Line ends are left as they are, as the csv module requires.
    """
    try:
        with _open_binary(path) as file, io.TextIOWrapper(file, encoding or "utf-8-sig", newline="") as text:
            yield map(_clean_line, text)
    except UnicodeError as error:
        raise InputError(f"it is not text in {encoding or 'UTF-8'}: {error}. Pass encoding=.") from error


def _clean_line(line: str) -> str:
    """Return a line without any byte order mark. Raise if it has a zero byte, which text does not."""
    if "\0" in line:
        raise UnicodeError("it has zero bytes, as UTF-16 and binary formats do")
    return line.removeprefix("\ufeff")  # Files that have been concatenated have a mark where each begins.
