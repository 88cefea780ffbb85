"""Compile the C library, with its headers and the files for CMake and pkg-config."""

from __future__ import annotations

import argparse
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="where to put them; it is made if need be")
    parser.add_argument(
        "--bundle",
        action="store_true",
        help="add Python and all else that the library needs, so that DIR can be moved and shipped",
    )


def run(options: argparse.Namespace) -> int:
    from ..capi.build import build, build_bundle

    print(*(build_bundle if options.bundle else build)(options.folder), sep="\n")
    return 0
