"""Options that several commands take."""

from __future__ import annotations

import argparse

from ..engines.metrics import NAMES


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def add_search_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-k", type=positive, default=10, help="hits for each query (default: 10)")
    parser.add_argument("--metric", choices=list(NAMES), default="euclidean", help="default: euclidean")
