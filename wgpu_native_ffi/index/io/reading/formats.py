"""Telling a file's format, by its first bytes or else its name."""

from __future__ import annotations

import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain

import numpy as np

from ...._util.files import checked_path, open_regular
from ....errors import IndexFileError, InputError
from ..container import NPY_START, ZIP_START, Reader
from ..contents import FORMAT
from . import arrays, binary, jsonl, lines, parquet, table, word2vec
from .layout import Layout, Vectors

MAPPED = {".npy", *binary.VECS, *binary.BINS}
# An object, a list of objects or lists, or a bracket on a line of its own
_JSON_START = re.compile(r'\s*(\{\s*"[^"]*"\s*:|\[\s*[\[{]|[\[{]\s*$)')


@contextmanager
def blaming(path: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def start_of(path: str) -> bytes:
    with open_regular(checked_path(path)) as file:
        return file.read(8)


def is_index(path: str) -> bool:
    """An archive that cannot be opened counts as one, so that `load_index` says what is wrong with it."""
    if not start_of(path).startswith(ZIP_START):
        return False
    with suppress(IndexFileError), open(path, "rb") as file:
        if "header" not in (reader := Reader(file, path)):
            return False
        with suppress(IndexFileError):
            return FORMAT.encode() in next(reader.blocks("header", "u1"), np.empty(0)).tobytes()
        return "vectors" in reader and ("ids" in reader or "id_ends" in reader)
    return True


def read(path: str, layout: Layout) -> Vectors:
    start, name = start_of(path), path.lower()
    suffix = os.path.splitext(name.removesuffix(".gz"))[1]
    with blaming(path):
        if suffix in MAPPED and name.endswith(".gz"):
            raise InputError("only text and word2vec files can be gzipped. Unpack it first.")
        if suffix in MAPPED or start.startswith(NPY_START):
            layout.require_unnamed()
            if suffix in binary.VECS:
                return Vectors(binary.vecs(path, binary.VECS[suffix]))
            return Vectors(
                binary.bins(path, binary.BINS[suffix]) if suffix in binary.BINS else binary.npy(path)
            )
        if start.startswith(ZIP_START):
            if zipfile.is_zipfile(path) and is_index(path):
                raise InputError("it is an index. Open it with load_index, or pass vectors.")
            return arrays.npz(path, layout)
        if suffix in (".h5", ".hdf5") or start == arrays.HDF5_START:
            return arrays.hdf5(path, layout)
        if suffix == ".safetensors":
            return arrays.safetensors(path, layout)
        if suffix == ".parquet" or start.startswith(parquet.PARQUET_START + b"\x15"):
            return parquet.read(path, layout)
        if suffix == ".bin":
            with lines.unpacked(path) as file:
                if word2vec.is_binary(file.peek(64)[:64]):
                    return word2vec.read_binary(file, layout)
        with lines.opened(path, layout.encoding) as text:
            return _from_text(suffix, text, layout)


def _from_text(suffix: str, text: Iterator[str], layout: Layout) -> Vectors:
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
    return table.read(text, layout)
