"""Options that several commands take."""

from __future__ import annotations

import argparse
import io
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..engines import choice, metrics
from ..errors import InputError
from .output import FORMATS
from .reading import Layout, Vectors, read_ids, read_vectors, starts_with

HAMMING = "hamming"
VECTOR_FILES = ".npy, .fvecs, .ivecs, .bvecs, or text such as CSV"


def natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _delimiter(text: str) -> str:
    character = {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)
    if len(character) != 1 or character in '"\r\n':
        raise argparse.ArgumentTypeError(f"{text!r} is not one character, tab or space")
    return character


def _encoding(text: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), text)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is not an encoding of text") from None
    return text


def add_metric(parser: argparse.ArgumentParser, default: str | None = "euclidean", *more: str) -> None:
    parser.add_argument(
        "--metric", choices=[*metrics.NAMES, *more], default=default, help="default: euclidean"
    )


def as_bytes(values: NDArray[Any]) -> NDArray[Any]:
    """For `HAMMING`: booleans packed, or a text file's whole numbers as integers."""
    if values.dtype.kind == "b":
        return np.packbits(values, axis=1)
    if values.dtype.kind == "f" and np.isin(values, np.arange(256)).all():
        return values.astype(np.uint8)
    if values.dtype.kind not in "iu":
        raise InputError(f"--metric {HAMMING} takes packed bits: whole numbers from 0 to 255.")
    return values


def add_k(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-k", type=positive, default=10, help="hits for each query (default: 10)")


def add_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=FORMATS, default="table", help="default: a tab-separated table")


def add_training(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--iterations", type=natural, default=20, help="of k-means, at most (default: 20)")
    parser.add_argument("--seed", type=natural, default=0, help="of k-means (default: 0)")


def add_input(parser: argparse.ArgumentParser) -> None:
    either = argparse.BooleanOptionalAction
    parser.add_argument("--device", choices=choice.NAMES, help="default: a GPU if there is one, else cpu")
    parser.add_argument("--ids", metavar="FILE", help="the vectors' ids, one on each line")
    text = parser.add_argument_group("text files", "Each of these is found out unless it is given.")
    text.add_argument("--id-column", action=either, help="whether each vector follows its id")
    text.add_argument("--header", action=either, help="whether a first line of numbers names the columns")
    text.add_argument("--delimiter", type=_delimiter, help="a character, tab or space")
    text.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma")
    text.add_argument("--encoding", type=_encoding, help="such as utf-8 or cp1251")


def layout(options: argparse.Namespace, header: bool | None, id_column: bool | None) -> Layout:
    return Layout(options.encoding, options.delimiter, options.decimal, header, id_column)


def vectors(options: argparse.Namespace) -> Vectors:
    found = read_vectors(options.vectors, layout(options, options.header, options.id_column))
    if options.ids is None:
        return found
    if found.ids is not None:
        raise InputError(f"{options.vectors} has a column of ids, so it cannot take those of {options.ids}.")
    return read_ids(options.ids, found, options.encoding)


def require_writable(path: str, start: bytes, options: argparse.Namespace) -> None:
    """Refuse before the work. A file is replaced only by one of its kind, which has the same ``start``."""
    for source in filter(None, (options.vectors, options.ids)):
        if os.path.exists(path) and os.path.samefile(path, source):
            raise InputError(f"{path} is an input, so it cannot be the output too.")
    if os.path.exists(path) and not starts_with(path, start) and os.path.getsize(path):
        raise InputError(f"{path} is another kind of file, so it is not replaced. Remove it first.")
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise InputError(f"{path} cannot be written: its folder does not exist.")
