"""Reading vectors from the files that people keep them in. docs/reading.md has the formats."""

from __future__ import annotations

import io
from collections.abc import Iterable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .._util.checks import on_off_or_none
from .._util.files import Path, checked_path
from .._util.ids import Ids, new_ids
from .._util.labels import with_names
from ..errors import InputError
from . import formats
from .layout import Layout


class _Pair(NamedTuple):
    vectors: NDArray[Any]
    ids: Ids | None


class VectorFile(_Pair):
    """It unpacks to ``vectors, ids``. ``attributes`` has the columns that were asked for, for ``add``."""

    attributes: dict[str, Any]


def read_vectors(
    path: Path,
    column: str | None = None,
    id_column: str | bool | None = None,
    *,
    skip_columns: Iterable[str] = (),
    attributes: Iterable[str] = (),
    text_attributes: Iterable[str] = (),
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> VectorFile:
    """Read .npy, .npz, .fvecs, .fbin and their kin, Parquet, HDF5, safetensors, word2vec, JSON Lines or CSV.

    :param path: the file. Text and word2vec may be gzipped.
    :param column: the column, key or array that holds the vectors. None takes the only one. A pattern such
        as ``"emb_*"`` takes a column for each dimension.
    :param id_column: the one that holds the ids. True is the first, and False none. None goes by the names.
    :param skip_columns: those of a table that are no values.
    :param attributes: those to return as attributes.
    :param text_attributes: more attributes, whose cells in a text table stay text even if they are numbers.
    :param header: whether a text table has one. Only a header of numbers needs this.
    :param delimiter: a text table's. None finds out.
    :param decimal: ``"."`` or ``","``. None finds out.
    :param encoding: that of text. None is UTF-8, with or without a byte order mark.
    :returns: a 2-D array, and the ids or None. Above 256 MiB, the array is a read-only memory map.
    :raises InputError: for a file that is damaged, ragged or ambiguous. It names the line, or the
        option that decides.
    :raises ModuleNotFoundError: if the format needs an extra, which it names.
    """
    for name, value in (("column", column), ("id_column", "" if isinstance(id_column, bool) else id_column)):
        if not isinstance(value, str | None):
            raise InputError(f"{name} is a column's name, not {value!r:.60}.")
    if decimal not in (None, ".", ","):
        raise InputError(f'decimal must be "." or ",", not {decimal!r:.60}.')
    text = checked_encoding(encoding), checked_delimiter(delimiter), decimal, on_off_or_none("header", header)
    texts = _names("text_attributes", text_attributes)
    names = _names("skip_columns", skip_columns), _names("attributes", attributes) + texts, texts
    found = formats.read(checked_path(path), Layout(*text, id_column, column, *names))
    ids = None if found.ids is None else new_ids(found.ids, len(found.ids))[0]
    result = VectorFile(with_names(found.values, found.columns), ids)
    result.attributes = dict(found.attributes or {})
    return result


def checked_delimiter(delimiter: Any) -> str | None:
    if delimiter is not None and not (
        isinstance(delimiter, str) and len(delimiter) == 1 and delimiter not in '"\r\n'
    ):
        raise InputError(f"{delimiter!r:.60} is not one character that can separate columns.")
    return delimiter


def checked_encoding(encoding: Any) -> str | None:
    try:
        return None if encoding is None else io.TextIOWrapper(io.BytesIO(), encoding).encoding
    except (LookupError, TypeError, ValueError):
        raise InputError(f"{encoding!r:.60} is not an encoding of text.") from None


def _names(option: str, given: Any) -> list[str]:
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not all(isinstance(each, str) for each in names):
        raise InputError(f"{option} is a list of columns' names, not {given!r:.60}.")
    return names
