"""Declare and parse the options that several commands share. Those for reading files are in inputs.py."""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..compute import choice, metrics
from ..errors import InputError
from .output import FORMATS

HAMMING = "hamming"  # This value of --metric selects a `BinaryIndex`.


def non_negative_integer(text: str) -> int:
    """Parse an option's value, as an argparse ``type``."""
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def positive_integer(text: str) -> int:
    """Parse an option's value, as an argparse ``type``."""
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def add_metric(
    parser: argparse.ArgumentParser,
    default: str | None = "euclidean",
    allow_hamming: bool = False,
    default_help: str = "euclidean",
) -> None:
    """Declare ``--metric``. A ``default`` of None lets the command see whether the user has chosen one."""
    choices = list(metrics.METRICS_BY_NAME)
    names = "euclidean (or l2), sqeuclidean, cosine, dot (or ip)"
    if allow_hamming:
        choices.append(HAMMING)
        names += f", or {HAMMING} for packed bits"
    parser.add_argument(
        "--metric",
        metavar="NAME",
        choices=choices,
        default=default,
        help=f"compare vectors by this metric: {names} (default: {default_help})",
    )


def as_packed_bits(values: NDArray[Any]) -> NDArray[Any]:
    """Convert a file's values to the bytes of packed bits that ``--metric hamming`` compares.

    Booleans are packed eight to a byte. Floats, which is how a text file is read, must be whole numbers from
    0 to 255. Integers are returned as they are.
    """
    if values.dtype.kind == "b":
        return np.packbits(values, axis=1)
    if values.dtype.kind == "f" and np.isin(values, np.arange(256)).all():
        return values.astype(np.uint8)
    if values.dtype.kind not in "iu":
        raise InputError(f"--metric {HAMMING} takes packed bits: whole numbers from 0 to 255.")
    return values


def add_k(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-k",
        metavar="K",
        type=positive_integer,
        default=10,
        help="the number of nearest rows to find for each query (default: 10)",
    )


def add_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--format",
        metavar="FORMAT",
        choices=FORMATS,
        default="table",
        help="print the results as table (tab-separated), csv or jsonl (default: table)",
    )


def add_kmeans_options(parser: argparse.ArgumentParser | argparse._ArgumentGroup) -> None:
    parser.add_argument(
        "--iterations",
        metavar="N",
        type=non_negative_integer,
        default=20,
        help="run at most N iterations of k-means (default: 20)",
    )
    parser.add_argument(
        "--seed",
        metavar="N",
        type=non_negative_integer,
        default=0,
        help="the random seed of k-means (default: 0)",
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        metavar="DEVICE",
        choices=choice.DEVICE_NAMES,
        help="compute on gpu (a hardware GPU), webgpu (any adapter, even a software one) or cpu (NumPy) "
        "(default: $WGPU_NATIVE_FFI_DEVICE, or else gpu if there is one, or else cpu)",
    )
