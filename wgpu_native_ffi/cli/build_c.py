"""Compile the C library for this Python environment, with its headers and pkg-config files."""

from __future__ import annotations

import argparse
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="where to put them; it is made if need be")


def run(options: argparse.Namespace) -> int:
    from ..capi.build import build

    print(*build(options.folder), sep="\n")
    return 0
