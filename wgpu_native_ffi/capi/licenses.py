"""Collecting the licence notices of what a bundle holds."""

from __future__ import annotations

import re
import shutil
import warnings
from collections.abc import Iterable, Mapping
from importlib import metadata
from os.path import commonpath
from pathlib import Path

from ..errors import LibraryError
from ..native import get_include
from . import toolchain

_NOTICE = re.compile(r"(^|/)(LICEN[CS]E|COPYING|NOTICE)|\.dist-info/licenses/")


def collect(folder: Path, stdlib: Path, libraries: Mapping[str, Path]) -> None:
    """A folder for each part. ``libraries`` are those from the system, by name."""
    parts: dict[str, Iterable[Path]] = {
        "python": stdlib.glob("LICENSE*"),
        "numpy": _of_distribution("numpy"),
        "cffi": _of_distribution("cffi"),
        "wgpu-native": Path(get_include()).with_name("licenses").iterdir(),
    }
    parts |= {name: _of_system_library(path) for name, path in libraries.items()}
    for name, found in parts.items():
        if not (paths := sorted(found)):
            warnings.warn(
                f"No licence was found for {name}. Add it before you ship the bundle.", stacklevel=1
            )
            continue
        root = Path(commonpath([path.parent for path in paths]))
        for path in paths:
            (target := folder / name / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)


def _of_distribution(name: str) -> list[Path]:
    return [Path(each.locate()) for each in metadata.files(name) or () if _NOTICE.search(each.as_posix())]


def _of_system_library(path: Path) -> list[Path]:
    """Where Debian and its derivatives keep it."""
    try:
        owners = toolchain.run("dpkg-query", "--search", f"*/{path.resolve().name}")
    except LibraryError:
        return []
    return [*Path("/usr/share/doc", owners.partition(":")[0]).glob("copyright")]
