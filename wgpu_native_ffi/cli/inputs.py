"""The files of vectors that the commands take, and the options that say how to read them."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .. import readers
from .._util.files import ZIP_START
from ..errors import InputError
from ..readers import formats
from ..readers.id_files import read_ids
from ..readers.layout import FileRows, Layout
from ..search.files.loading import is_index

VECTOR_FILES = ".npy, .npz, .fvecs, .fbin, Parquet, HDF5, safetensors, word2vec, JSON Lines or CSV"
# The reader's messages name Python's options. Those with a brace have a twin for the queries' file.
_FLAGS = {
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


def _checked(check: Callable[[Any], str | None], **spelled: str) -> Callable[[str], str | None]:
    def convert(text: str) -> str | None:
        try:
            return check(spelled.get(text, text))
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def add_columns(parser: argparse.ArgumentParser, prefix: str = "", note: str = "") -> None:
    group, either = parser.add_argument_group(f"columns{note}"), argparse.BooleanOptionalAction
    group.add_argument(
        f"--{prefix}column",
        metavar="NAME",
        help="the column, key or array that has the vectors, or a pattern such as emb_*",
    )
    ids = group.add_mutually_exclusive_group()
    ids.add_argument(f"--{prefix}id-from", metavar="NAME", help="the one that has the ids")
    ids.add_argument(f"--{prefix}id-column", action=either, help="whether the first column has the ids")
    group.add_argument(
        f"--{prefix}skip", metavar="NAME", action="append", help="a column that is no value; repeat it"
    )
    group.add_argument(
        f"--{prefix}header", action=either, help="whether a first line of numbers names the columns"
    )


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ids", metavar="FILE", help="the vectors' ids, one on each line")
    add_columns(parser)
    parser.add_argument(
        "--text-attributes", metavar="NAME", action="append", help="an attribute that stays text"
    )
    text = parser.add_argument_group(
        "text files", "The delimiter and the decimal mark are found out unless given."
    )
    delimiter = _checked(readers.checked_delimiter, **{"tab": "\t", r"\t": "\t", "space": " "})
    text.add_argument("--delimiter", type=delimiter, help="a character, tab or space")
    text.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma")
    text.add_argument(
        "--encoding",
        type=_checked(readers.checked_encoding),
        help="such as utf-16 or cp1252 (default: utf-8)",
    )


def read(path: str, options: argparse.Namespace, prefix: str | None, **more: Any) -> FileRows:
    """With the columns' options that have this ``prefix``, or None for none."""
    layout = Layout(options.encoding, options.delimiter, options.decimal, **more)
    if prefix is not None:
        own = {
            name: getattr(options, prefix.replace("-", "_") + name)
            for name in ("column", "id_from", "id_column", "skip", "header")
        }
        id_column = own["id_column"] if own["id_from"] is None else own["id_from"]
        layout = layout._replace(
            header=own["header"], id_column=id_column, column=own["column"], skip_columns=own["skip"] or ()
        )
    with _naming_flags(prefix, has_attributes=prefix == "" and "attributes" in options):
        return formats.read(path, layout)


def metric(options: argparse.Namespace, found: FileRows) -> str:
    """Return the chosen metric. A file that names another than the default needs one to be chosen."""
    if options.metric is None and found.metric not in (None, "euclidean"):
        raise InputError(
            f"{options.vectors} is for {found.metric} distance. Pass --metric, which is cosine for angular."
        )
    return str(options.metric or "euclidean")


def vectors(options: argparse.Namespace, attributes: list[str] | None = None) -> FileRows:
    texts = options.text_attributes or []
    found = read(
        options.vectors, options, "", attributes=[*(attributes or ()), *texts], text_attributes=texts
    )
    if options.ids is None:
        return found
    if found.ids is not None:
        raise InputError(f"{options.vectors} has a column of ids, so it cannot take those of {options.ids}.")
    with _naming_flags(""):
        return read_ids(options.ids, found, options.encoding)


@contextmanager
def _naming_flags(prefix: str | None, has_attributes: bool = False) -> Iterator[None]:
    """Messages name the flags that this file has. With a ``prefix`` of None, it has none for its columns."""

    try:
        yield
    except InputError as error:
        text = str(error) if has_attributes else str(error).replace(" or attributes=", "")
        if prefix is None:
            text = re.sub(r"(?<=\.) [A-Z][^.]*(columns?|header)=[^.]*\.", "", text)
        text = re.sub("|".join(_FLAGS), lambda found: _FLAGS[found[0]].format(prefix or ""), text)
        raise InputError(text) from error


def require_writable(path: str, start: bytes, options: argparse.Namespace) -> None:
    """Refuse before the work. A file is replaced only by one of its kind, which has the same ``start``."""
    for source in filter(None, (options.vectors, options.ids)):
        if os.path.exists(path) and os.path.samefile(path, source):
            raise InputError(f"{path} is an input, so it cannot be the output too.")
    if os.path.exists(path) and (found := formats.start_of(path)):
        is_alike = is_index(path) if start == ZIP_START else found.startswith(start)
        if not is_alike:
            raise InputError(f"{path} is another kind of file, so it is not replaced. Remove it first.")
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise InputError(f"{path} cannot be written: its folder does not exist.")
