"""Readers for word2vec's text and binary formats.

In both, the first line has the number of vectors and their dimension. Each vector then follows its *token*,
the word that becomes its id.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..errors import InputError
from .cells import NumberReader, is_number
from .layout import FileRows, Layout
from .spool import Spool

MAX_TOKEN_BYTES = 2**16  # A binary file with a longer token is taken to be in another format.
READ_BYTES = 2**20  # A binary file is read in blocks of at least this size.
FLOAT32_BYTES = 4

# The first line, such as "3000000 300". The groups are the number of vectors and their dimension.
_HEADER = re.compile(r"[ \t]*([0-9]{1,18})[ \t]+([1-9][0-9]{0,6})\s*")


def _split_fields(line: str) -> list[str]:
    """Split a line into its token and its values.

    If a tab follows the token, the token may contain spaces. Otherwise the line is split at each space. Other
    white space does not split it, because fastText's tokens may contain any.
    """
    token, tab, values = line.rstrip("\r\n").partition("\t")
    if tab and token.strip() and values.strip():
        return [token, *filter(None, values.replace("\t", " ").split(" "))]
    return [*filter(None, line.rstrip("\r\n\t").split(" "))]


def is_text(first_lines: list[str], layout: Layout) -> bool:
    """Tell whether a file is in word2vec's text format, given its first two non-blank lines.

    A table may start with two integers too, but then its second line is two numbers as well.
    """
    if len(first_lines) != 2:
        return False
    header = _HEADER.fullmatch(first_lines[0])
    has_table_options = (
        layout.id_column is False or layout.header is not None or layout.delimiter not in (None, " ", "\t")
    )
    if not header or has_table_options:
        return False

    dim = int(header[2])
    fields = _split_fields(first_lines[1])
    if len(fields) <= dim or not is_number(fields[-1]):
        return False
    return len(fields) > 2 or not is_number(fields[0])


def read_text(lines: Iterator[str], layout: Layout) -> FileRows:
    """Read the text format, which has a token and its values on each line, as float32."""
    layout.require_no_named_columns(has_ids=True)
    # \x1a is Ctrl-Z, with which some Windows programs end a file.
    non_blank = ((number, line) for number, line in enumerate(lines, 1) if line.strip(" \t\r\n\x1a"))
    _, header = next(non_blank)
    count, dim = _parse_header(header)

    numbers = NumberReader(layout.decimal, delimiter=" ")
    ids = []
    id_lines = []
    with Spool(np.float32) as spool:
        for line_number, line in non_blank:
            token, vector = _parse_line(line_number, line, dim, numbers)
            spool.append(vector)
            ids.append(token)
            id_lines.append(line_number)
        numbers.require_unambiguous_mark()
        _require_count(count, len(ids))
        return FileRows(spool.to_matrix(dim), ids, id_lines)


def _parse_line(line_number: int, line: str, dim: int, numbers: NumberReader) -> tuple[str, Any]:
    """Return the token and the float32 vector on a line of the text format."""
    fields = _split_fields(line)
    token_words = len(fields) - dim
    # A token may have several words, unless the last is a number: the row could then have too many values.
    if token_words < 1 or (token_words > 1 and is_number(fields[token_words - 1])):
        raise InputError(
            f"line {line_number:,} has {len(fields) - 1:,} values, but the first line says {dim:,}."
        )

    cells = fields[token_words:]
    with np.errstate(over="ignore"):
        vector = np.array(numbers.parse_row(line_number, cells), np.float32)
    is_finite = np.isfinite(vector)
    if not is_finite.all():
        cell = cells[is_finite.argmin()]
        raise InputError(f"line {line_number:,} has {cell!r:.40}, which is too large for float32.")

    if token_words == 1:
        return fields[0], vector
    # The token is cut from the line, so that it keeps the spaces between its words.
    return line.strip(" \t\r\n").rsplit(None, dim)[0], vector


def is_binary(first_bytes: bytes) -> bool:
    """Tell whether a file named .bin starts with word2vec's first line."""
    first_line, _, _ = first_bytes.partition(b"\n")
    return bool(_HEADER.fullmatch(first_line.decode("latin-1")))


def read_binary(file: Any, layout: Layout) -> FileRows:
    """Read the binary format, in which each row is a token, a space, and little-endian float32 values."""
    layout.require_no_named_columns(has_ids=True)
    count, dim = _parse_header(file.readline().decode("latin-1"))
    with Spool("<f4") as spool:
        tokens = _read_binary_rows(file, dim, layout.encoding or "utf-8", spool)
        _require_count(count, len(tokens))
        return FileRows(spool.to_matrix(dim), None if layout.id_column is False else tokens)


def _read_binary_rows(file: Any, dim: int, encoding: str, spool: Spool) -> list[str]:
    """Append each row's vector to ``spool``, and return the rows' tokens."""
    vector_bytes = FLOAT32_BYTES * dim
    max_row_bytes = MAX_TOKEN_BYTES + vector_bytes + len(b" \n")
    tokens: list[str] = []
    buffer = b""
    start = 0  # Where the next row starts in the buffer.
    row = 0
    while True:
        if len(buffer) - start < max_row_bytes:
            buffer = buffer[start:] + file.read(READ_BYTES + max_row_bytes)
            start = 0
        if buffer[start : start + 1] == b"\n":  # The original tool ends a row with this, and gensim does not.
            start += 1
        if start == len(buffer):
            return tokens

        space = buffer.find(b" ", start, start + MAX_TOKEN_BYTES)
        end = space + 1 + vector_bytes
        if space < 0 or end > len(buffer):
            raise InputError(
                f"row {row:,} is not a token and {dim:,} floats. It is truncated, or in another format."
            )
        tokens.append(_decode_token(buffer[start:space], encoding, row))
        spool.append(buffer[space + 1 : end])
        start = end
        row += 1


def _decode_token(token: bytes, encoding: str, row: int) -> str:
    try:
        return token.decode(encoding)
    except UnicodeError:
        raise InputError(
            f"the token of row {row:,}, {token!r:.40}, is not {encoding}. Pass encoding=."
        ) from None


def _parse_header(line: str) -> tuple[int, int]:
    """Return the number of vectors and their dimension."""
    count, dim = map(int, line.split())
    return count, dim


def _require_count(declared: int, actual: int) -> None:
    if declared != actual:
        raise InputError(
            f"its first line says {declared:,} vectors, as in word2vec's format, but it has {actual:,}."
        )
