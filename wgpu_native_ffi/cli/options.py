"""Options that several commands take."""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..compute import choice, metrics
from ..errors import InputError
from . import inputs
from .output import FORMATS

HAMMING = "hamming"


def natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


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
    parser.add_argument("--device", choices=choice.NAMES, help="default: a GPU if there is one, else cpu")
    inputs.add_options(parser)
