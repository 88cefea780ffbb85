"""Read the commands' files of vectors, and declare the options that say how to read them.

The *base* is a command's main file: the rows to index, to cluster or to search. The options that choose its
columns, such as ``--column``, have twins for the file of queries, such as ``--query-column``. A ``prefix``
selects between the two sets: "" for the base, "query-" for the queries, and None for a file that has neither.
"""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from .. import readers
from .._util.files import ZIP_MAGIC
from ..errors import InputError
from ..readers import formats
from ..readers.id_files import read_ids
from ..readers.layout import FileRows, Layout, prefix_errors_with
from ..readers.shards import is_sharded
from ..search.files.journal import JOURNAL_NAME
from ..search.files.loading import is_index

VECTOR_FORMATS = (
    ".npy, .npz, .fvecs, .fbin, HDF5, safetensors, word2vec, JSON Lines, CSV, Parquet, or a folder or quoted "
    "pattern of Parquet shards"
)

# The readers' error messages name the keyword arguments of `read_vectors`. This maps each one to its flag,
# with {} for the prefix. The keys are tried in order, so a key must come before any key that it starts with.
# The keys that end in a quote are for a keyword with a value, so that column='*' becomes --column '*'.
_FLAGS_BY_KEYWORD = {
    "id_column=True": "--{}id-column",
    "id_column=False": "--no-{}id-column",
    "id_column=": "--{}id-from",
    "header=True": "--{}header",
    "header=False": "--no-{}header",
    "skip_columns=": "--{}skip",
    "column='": "--{}column '",
    "column=": "--{}column",
    "text_attributes=": "--text-attributes",
    "attributes=": "--attributes",
    "delimiter=": "--delimiter",
    "decimal='": "--decimal '",
    "decimal=": "--decimal",
    "encoding=": "--encoding",
}
_KEYWORD = re.compile("|".join(_FLAGS_BY_KEYWORD))

# This matches a sentence, other than a message's first, that suggests an option for columns or the header.
_COLUMN_ADVICE = re.compile(r"(?<=\.) [A-Z][^.]*(columns?|header)=[^.]*\.")

# This matches where an index's error names a row, as in "vectors: row 7 has" or "and row 9 has".
_ROW_IN_ERROR = re.compile(r"(?:(?<=: )|(?<=, and )|(?<=, but ))row (\d+)")

# --delimiter takes these spellings for characters that are awkward to type in a shell.
_DELIMITER_SPELLINGS = {"tab": "\t", r"\t": "\t", "space": " "}


def add_reading_options(parser: argparse.ArgumentParser, base_name: str) -> None:
    """Declare the options for reading the base, which the help calls ``base_name``, and any text file."""
    parser.add_argument(
        "--ids",
        metavar="FILE",
        help="read the rows' ids from this file, one on each line (default: the column of ids in "
        f"{base_name}, or else row numbers)",
    )
    add_column_options(parser, "", base_name)
    parser.add_argument(
        "--text-attributes",
        metavar="NAME",
        action="append",
        help="read this column as an attribute whose values stay text, even if they look like numbers (can "
        "be repeated)",
    )

    group = parser.add_argument_group("text files", "These options apply to every text file that is read.")
    group.add_argument(
        "--delimiter",
        metavar="CHAR",
        type=_parse_delimiter,
        help="the character between columns, or the word tab or space (default: detected)",
    )
    group.add_argument(
        "--decimal", metavar="MARK", choices=[".", ","], help="the decimal mark, . or , (default: detected)"
    )
    group.add_argument(
        "--encoding",
        metavar="NAME",
        type=_parse_encoding,
        help="the text encoding, such as utf-16 or cp1252 (default: utf-8)",
    )


def add_column_options(parser: argparse.ArgumentParser, prefix: str, file_name: str) -> None:
    """Declare the options that choose the columns of one file, which the help calls ``file_name``."""
    group = parser.add_argument_group(f"columns of {file_name}")
    group.add_argument(
        f"--{prefix}column",
        metavar="NAME",
        help="read the vectors from this column, key or array, or from the columns that match a pattern such "
        "as emb_* (default: detected)",
    )
    id_options = group.add_mutually_exclusive_group()
    id_options.add_argument(
        f"--{prefix}id-from",
        metavar="NAME",
        help="read the ids from this column, key or array (default: one named id, ids or _id)",
    )
    id_options.add_argument(
        f"--{prefix}id-column",
        action=argparse.BooleanOptionalAction,
        help="read the ids from the first column, or read no ids (default: detected)",
    )
    group.add_argument(
        f"--{prefix}skip", metavar="NAME", action="append", help="ignore this column (can be repeated)"
    )
    group.add_argument(
        f"--{prefix}header",
        action=argparse.BooleanOptionalAction,
        help="say whether the first line names the columns; only needed if that line holds numbers (default: "
        "detected)",
    )


def _parse_delimiter(text: str) -> str | None:
    try:
        return readers.checked_delimiter(_DELIMITER_SPELLINGS.get(text, text))
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _parse_encoding(text: str) -> str | None:
    try:
        return readers.checked_encoding(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def read_file(path: str, args: argparse.Namespace, prefix: str | None, layout: Layout) -> FileRows:
    """Read a file with ``layout``, plus the text options and the column options that have ``prefix``."""
    layout = layout._replace(encoding=args.encoding, delimiter=args.delimiter, decimal=args.decimal)
    if prefix is not None:
        layout = _apply_column_options(layout, args, prefix)

    # Only the base of the build command has the flag --attributes.
    has_attributes_flag = prefix == "" and "attributes" in args
    with _reword_errors_with_flags(prefix, has_attributes_flag):
        return formats.read(path, layout)


def _apply_column_options(layout: Layout, args: argparse.Namespace, prefix: str) -> Layout:
    """Return ``layout`` with the values of the column options that have ``prefix``."""
    values = vars(args)
    prefix = prefix.replace("-", "_")  # argparse stores --query-column as query_column.
    id_column_name = values[f"{prefix}id_from"]
    first_column_has_ids = values[f"{prefix}id_column"]  # This is None if neither form of the flag was given.
    return layout._replace(
        header=values[f"{prefix}header"],
        id_column=first_column_has_ids if id_column_name is None else id_column_name,
        column=values[f"{prefix}column"],
        skip_columns=values[f"{prefix}skip"] or (),
    )


def read_base(args: argparse.Namespace, attributes: list[str] | None = None) -> FileRows:
    """Read the base, with the columns in ``attributes`` as attributes, and with the ids of ``--ids``."""
    text_attributes = args.text_attributes or []
    all_attributes = [*(attributes or []), *text_attributes]
    rows = read_file(
        args.vectors, args, "", Layout(attributes=all_attributes, text_attributes=text_attributes)
    )
    rows = rows._replace(attributes=_drop_repeated_keys(rows.attributes or {}))
    if args.ids is None:
        return rows

    if rows.ids is not None:
        raise InputError(f"{args.vectors} has a column of ids, so it cannot take those of {args.ids}.")
    with _reword_errors_with_flags(""):
        return read_ids(args.ids, rows, args.encoding)


def _drop_repeated_keys(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out a column such as "meta.page" if the dicts of another column, "meta", already hold it."""

    def is_repeated(name: str) -> bool:
        for parent, values in columns.items():
            if name.startswith(f"{parent}.") and any(isinstance(value, dict) for value in values):
                return True
        return False

    return {name: values for name, values in columns.items() if not is_repeated(name)}


def choose_metric(args: argparse.Namespace, base: FileRows) -> str:
    """Return ``--metric``, or else "euclidean".

    An HDF5 file of ann-benchmarks says which metric it is for. If that is another one, require ``--metric``.
    """
    if args.metric is None and base.metric not in (None, "euclidean"):
        raise InputError(
            f"{args.vectors} is for {base.metric} distance. Pass --metric, which is cosine for angular."
        )
    return str(args.metric or "euclidean")


@contextmanager
def locate_errors_in(path: str, rows: FileRows, selected_rows: NDArray[Any] | None = None) -> Iterator[None]:
    """Make an `InputError` about ``rows`` name their file, and the shard and the place of any row.

    If the block works on only the ``selected_rows``, its errors count those, and are renumbered.
    """

    def describe(match: re.Match[str]) -> str:
        row = int(match[1])
        if selected_rows is not None and row < len(selected_rows):
            row = int(selected_rows[row])
        return rows.describe_row(row)

    with prefix_errors_with(path):
        try:
            yield
        except InputError as error:
            raise InputError(_ROW_IN_ERROR.sub(describe, str(error))) from error


def is_saved_index(path: str) -> bool:
    """Tell whether a path is an index's file or folder, as opposed to one with vectors."""
    if is_sharded(path):
        return os.path.isfile(os.path.join(path, JOURNAL_NAME))
    return is_index(path)


@contextmanager
def _reword_errors_with_flags(prefix: str | None, has_attributes_flag: bool = False) -> Iterator[None]:
    """Make a reader's `InputError` name flags in place of keyword arguments.

    Advice to use a flag that this file does not have is removed from the message.
    """
    try:
        yield
    except InputError as error:
        message = str(error)
        if not has_attributes_flag:
            message = message.replace(" or attributes=", "")
        if prefix is None:
            message = _COLUMN_ADVICE.sub("", message)
        message = _KEYWORD.sub(lambda match: _FLAGS_BY_KEYWORD[match[0]].format(prefix or ""), message)
        raise InputError(message) from error


def require_writable(path: str, magic_bytes: bytes, args: argparse.Namespace) -> None:
    """Raise if a command must not write its output to ``path``, so that it fails before doing the work.

    ``magic_bytes`` are the first bytes of the output's format. An existing file is replaced only if it is
    empty or has that format, and is not one of the command's inputs.
    """
    if os.path.isdir(args.vectors) and Path(args.vectors).resolve() in Path(path).resolve().parents:
        raise InputError(f"{path} would lie among the shards of {args.vectors}. Write it somewhere else.")
    if os.path.exists(path):
        for input_path in (args.vectors, args.ids):
            if input_path and os.path.exists(input_path) and os.path.samefile(path, input_path):
                raise InputError(f"{path} is an input, so it cannot be the output too.")

        first_bytes = formats.read_first_bytes(path)
        if first_bytes:
            # An index is a ZIP file, but so is every other .npz, so its first bytes are not enough.
            is_same_format = (
                is_index(path) if magic_bytes == ZIP_MAGIC else first_bytes.startswith(magic_bytes)
            )
            if not is_same_format:
                raise InputError(f"{path} is another kind of file, so it is not replaced. Remove it first.")

    if not os.path.isdir(os.path.dirname(path) or "."):
        raise InputError(f"{path} cannot be written: its folder does not exist.")
