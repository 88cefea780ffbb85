"""Reading vectors, ids and attributes from the common file formats. docs/reading.md describes the formats.

`read_vectors` checks its options and collects them in a `Layout`. `formats.read` then detects the file's
format and calls that format's reader, which returns `FileRows`. This package knows nothing of indexes.
"""

from __future__ import annotations

import io
from collections.abc import Iterable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .._util.checks import checked_optional_bool
from .._util.files import FilePath, checked_path
from .._util.ids import Ids, parse_new_ids
from .._util.labels import with_column_names
from ..errors import InputError
from . import formats
from .layout import Layout


class _VectorsAndIds(NamedTuple):
    """The tuple that `VectorFile` extends, so that its attributes take no part in unpacking."""

    vectors: NDArray[Any]
    ids: Ids | None


class VectorFile(_VectorsAndIds):
    """The result of `read_vectors`, which unpacks to ``vectors, ids``.

    Its ``attributes`` is a dict of the attribute columns that were requested, ready to pass to ``add``.
    """

    attributes: dict[str, Any]


def read_vectors(
    path: FilePath,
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
    """Read vectors from a file or a folder of Parquet shards, with their ids and any attributes.

    The formats are .npy, .npz, .fvecs, .fbin and their relatives, Parquet, HDF5, safetensors, word2vec,
    JSON Lines and CSV.

    :param path: the file to read. Text and word2vec files may be gzipped. A folder, or a pattern such as
        ``"data/train-*"``, is read as one table of its Parquet files, in natural order.
    :param column: the column, key or array that holds the vectors. None works if there is only one. A pattern
        such as ``"emb_*"`` selects one column for each dimension.
    :param id_column: the column that holds the ids. True means the first column, and False that there are no
        ids. None decides by the columns' names.
    :param skip_columns: the columns of a table to ignore, as they are not part of the vectors.
    :param attributes: the columns to return as attributes. Parquet and JSON Lines may hold lists of strings
        and nested keys, such as ``"meta"`` or ``"meta.page"``, and Parquet also datetimes.
    :param text_attributes: more columns to return as attributes. In a text table their cells stay text, even
        if they look like numbers.
    :param header: whether a text table has a header. This is needed only if the header consists of numbers.
    :param delimiter: the character between the columns of a text table. None detects it.
    :param decimal: the decimal mark, ``"."`` or ``","``. None detects it.
    :param encoding: the encoding of a text file. None means UTF-8, with or without a byte order mark.
    :returns: a `VectorFile` with the vectors as a 2-D array, and the ids or None. Above 256 MiB, the array is
        a read-only memory map.
    :raises InputError: if the file is damaged, ragged or ambiguous. The message names the line or the shard
        at fault, or the option that settles the ambiguity.
    :raises ModuleNotFoundError: if the format needs an extra that is not installed. The message names it.
    """
    if not isinstance(column, str | None):
        raise InputError(f"column is a column's name, not {column!r:.60}.")
    if not isinstance(id_column, str | bool | None):
        raise InputError(f"id_column is a column's name, not {id_column!r:.60}.")
    if decimal not in (None, ".", ","):
        raise InputError(f'decimal must be "." or ",", not {decimal!r:.60}.')
    encoding = checked_encoding(encoding)
    delimiter = checked_delimiter(delimiter)
    header = checked_optional_bool("header", header)
    text_attribute_names = _as_name_list("text_attributes", text_attributes)
    layout = Layout(
        encoding=encoding,
        delimiter=delimiter,
        decimal=decimal,
        header=header,
        id_column=id_column,
        column=column,
        skip_columns=_as_name_list("skip_columns", skip_columns),
        attributes=_as_name_list("attributes", attributes) + text_attribute_names,
        text_attributes=text_attribute_names,
    )

    rows = formats.read(checked_path(path), layout)

    ids = None
    if rows.ids is not None:
        ids, _ = parse_new_ids(rows.ids, len(rows.ids))
    result = VectorFile(with_column_names(rows.values, rows.columns), ids)
    result.attributes = dict(rows.attributes or {})
    return result


def checked_delimiter(delimiter: Any) -> str | None:
    """Return the delimiter option, or raise unless it is None or a character that can separate columns."""
    if delimiter is None:
        return None
    if not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '"\r\n':
        raise InputError(f"{delimiter!r:.60} is not one character that can separate columns.")
    return delimiter


def checked_encoding(encoding: Any) -> str | None:
    """Return the encoding option, or raise unless it is None or names a text encoding."""
    if encoding is None:
        return None
    try:
        # Unlike codecs.lookup, a text wrapper also refuses codecs that are not for text, such as "hex".
        return io.TextIOWrapper(io.BytesIO(), encoding).encoding
    except (LookupError, TypeError, ValueError):
        raise InputError(f"{encoding!r:.60} is not an encoding of text.") from None


def _as_name_list(option: str, value: Any) -> list[str]:
    """Convert an option's value, which is one column name or several, to a list of names."""
    is_single = isinstance(value, str) or not isinstance(value, Iterable)
    names = [value] if is_single else list(value)
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{option} is a list of columns' names, not {value!r:.60}.")
    return names
