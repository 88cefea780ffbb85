"""Compile the C library, and write it with its headers and the files for CMake and pkg-config."""

from __future__ import annotations

import argparse
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="DIR", type=Path, help="the folder to write to, which is created if it is missing"
    )
    parser.add_argument(
        "--bundle",
        action="store_true",
        help="also copy Python and everything else that the library needs, so that DIR can be moved and "
        "shipped (default: the library uses this Python environment)",
    )


def run(args: argparse.Namespace) -> int:
    from ..capi.build import build, build_bundle

    paths = build_bundle(args.folder) if args.bundle else build(args.folder)
    print(*paths, sep="\n")
    return 0
