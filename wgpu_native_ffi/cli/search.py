"""Find the nearest rows of one .npy file for each row of another."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

import wgpu_native_ffi as wn

from ..engines.choice import NAMES
from .options import add_search_options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("base", metavar="BASE.npy", help="the rows to search: a 2-D array")
    parser.add_argument("queries", metavar="QUERIES.npy", help="one vector, or a 2-D array of them")
    add_search_options(parser)
    parser.add_argument("--device", choices=NAMES, help="default: a GPU if there is one, else cpu")
    parser.epilog = "Prints a tab-separated table: query, rank, id, score. Queries and ids count from 0."


def run(options: argparse.Namespace) -> int:
    base, queries = _load(options.base), np.atleast_2d(_load(options.queries))
    if base.ndim != 2 or not base.shape[1]:
        raise wn.InputError(f"{options.base} must hold a 2-D array of vectors, not shape {base.shape}.")
    if queries.ndim != 2 or queries.shape[1] != base.shape[1]:
        raise wn.InputError(
            f"{options.queries} has shape {queries.shape}, but {options.base} has {base.shape}."
        )
    with wn.FlatIndex(base.shape[1], metric=options.metric, device=options.device) as index:
        with _blaming(options.base):
            index.add(base)
        with _blaming(options.queries):
            found = index.search(queries, options.k)
    print("query\trank\tid\tscore")
    for query, (scores, ids) in enumerate(zip(*found, strict=True)):
        hits = enumerate(zip(ids, scores, strict=True), 1)
        sys.stdout.writelines(f"{query}\t{rank}\t{row}\t{score!s}\n" for rank, (row, score) in hits)
    return 0


def _load(path: str) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError, OverflowError, SyntaxError, TokenError) as error:
        raise wn.InputError(f"{path} is not a whole .npy file of numbers: {error}") from error
    return array


@contextmanager
def _blaming(path: str) -> Iterator[None]:
    try:
        yield
    except wn.InputError as error:
        raise wn.InputError(f"{path}: {error}") from error
