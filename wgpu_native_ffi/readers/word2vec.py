"""word2vec's two formats. The first line has the count and the dimension, and each vector follows a token."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..errors import InputError
from .cells import NumberReader, is_number
from .layout import FileRows, Layout
from .spool import Spool

MAX_TOKEN_BYTES, READ_BYTES = 2**16, 2**20
_SIZES = re.compile(r"[ \t]*([0-9]{1,18})[ \t]+([1-9][0-9]{0,6})\s*")


def _fields(line: str) -> list[str]:
    """A token may hold any other white space, as fastText's do."""
    token, tab, values = line.rstrip("\r\n").partition("\t")
    if tab and token.strip() and values.strip():
        return [token, *filter(None, values.replace("\t", " ").split(" "))]
    return [*filter(None, line.rstrip("\r\n\t").split(" "))]


def is_text(first: list[str], layout: Layout) -> bool:
    """By its first two lines that are not blank. A table's would have equally many columns."""
    sizes = _SIZES.fullmatch(first[0]) if len(first) == 2 else None
    if (
        not sizes
        or layout.id_column is False
        or layout.header is not None
        or layout.delimiter not in (None, " ", "\t")
    ):
        return False
    fields = _fields(first[1])
    return (
        len(fields) > int(sizes[2])
        and is_number(fields[-1])
        and (len(fields) > 2 or not is_number(fields[0]))
    )


def read_text(lines: Iterator[str], layout: Layout) -> FileRows:
    layout.require_unnamed(has_ids=True)
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip(" \t\r\n\x1a"))
    count, dim = _sizes(next(filled)[1])
    numbers, ids, id_lines = NumberReader(layout.decimal, " "), list[str](), list[int]()

    def take(number: int, line: str) -> None:
        fields = _fields(line)
        # A token may have spaces, unless that could be a row with too many values.
        if len(fields) <= dim or (len(fields) > dim + 1 and is_number(fields[-dim - 1])):
            raise InputError(
                f"line {number:,} has {len(fields) - 1:,} values, but the first line says {dim:,}."
            )
        with np.errstate(over="ignore"):
            values = np.array(numbers.row(number, fields[-dim:]), np.float32)
        if not (is_finite := np.isfinite(values)).all():
            cell = fields[is_finite.argmin() - dim]
            raise InputError(f"line {number:,} has {cell!r:.40}, which is too large for float32.")
        spool.append(values)
        ids.append(fields[0] if len(fields) == dim + 1 else line.strip(" \t\r\n").rsplit(None, dim)[0])
        id_lines.append(number)

    with Spool(np.float32) as spool:
        for each in filled:
            take(*each)
        numbers.require_sure()
        _require_count(count, len(ids))
        return FileRows(spool.rows(dim), ids, id_lines)


def is_binary(start: bytes) -> bool:
    return bool(_SIZES.fullmatch(start.partition(b"\n")[0].decode("latin-1")))


def read_binary(file: Any, layout: Layout) -> FileRows:
    """A token, a space and little-endian float32. The original tool adds a line feed, and gensim none."""
    layout.require_unnamed(has_ids=True)
    count, dim = _sizes(file.readline().decode("latin-1"))
    with Spool("<f4") as spool:
        ids = [*_binary_tokens(file, dim, layout.encoding or "utf-8", spool)]
        _require_count(count, len(ids))
        return FileRows(spool.rows(dim), None if layout.id_column is False else ids)


def _binary_tokens(file: Any, dim: int, encoding: str, spool: Spool) -> Iterator[str]:
    data, start, row, longest = b"", 0, 0, MAX_TOKEN_BYTES + 4 * dim + 2
    while True:
        if len(data) - start < longest:
            data, start = data[start:] + file.read(READ_BYTES + longest), 0
        start += data[start : start + 1] == b"\n"
        if start == len(data):
            return
        space = data.find(b" ", start, start + MAX_TOKEN_BYTES)
        if space < 0 or (end := space + 1 + 4 * dim) > len(data):
            raise InputError(
                f"row {row:,} is not a token and {dim:,} floats. It is truncated, or in another format."
            )
        yield _token(data[start:space], encoding, row)
        spool.append(data[space + 1 : end])
        start, row = end, row + 1


def _token(data: bytes, encoding: str, row: int) -> str:
    try:
        return data.decode(encoding)
    except UnicodeError:
        raise InputError(
            f"the token of row {row:,}, {data!r:.40}, is not {encoding}. Pass encoding=."
        ) from None


def _sizes(line: str) -> tuple[int, int]:
    count, dim = map(int, line.split())
    return count, dim


def _require_count(declared: int, found: int) -> None:
    if declared != found:
        raise InputError(
            f"its first line says {declared:,} vectors, as in word2vec's format, but it has {found:,}."
        )
