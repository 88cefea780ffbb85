"""Finding upstream's library and headers."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

HEADERS = ("webgpu.h", "wgpu.h")
# The names that native/loader.py looks for
LIBRARIES = {".dll": "wgpu_native.dll", ".dylib": "libwgpu_native.dylib", ".so": "libwgpu_native.so"}
OWN_SUFFIX = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")

# The Python layer and the list of functions that abort are written for this major version of wgpu-native.
MAJOR_VERSION = 29


@dataclass(frozen=True)
class Release:
    """Where upstream's files are. ``platform`` is the wheel tag that they were built for, if known."""

    library: Path
    version: int
    headers: list[Path]
    licences: list[Path]
    platform: str | None


def find_release() -> Release:
    if not (folder := os.environ.get("WGPU_NATIVE_FFI_RELEASE")):
        return wheel_release(metadata.distribution("wgpu"))
    root = Path(folder).resolve()
    for wheel in metadata.distributions(name="wgpu", path=[str(root)]):
        return wheel_release(wheel)
    library = find_file(root, LIBRARIES[OWN_SUFFIX])
    version = ctypes.CDLL(str(library)).wgpuGetVersion()
    headers = [find_file(root, name) for name in HEADERS]
    return Release(library, version, headers, sorted(root.glob("LICENSE*")), None)


def wheel_release(wheel: metadata.Distribution) -> Release:
    root = Path(str(wheel.locate_file("wgpu")))
    tag = re.search(r"^Tag: \w+-\w+-(\S+)", wheel.read_text("WHEEL") or "", re.MULTILINE)
    backend = (root / "backends/wgpu_native/__init__.py").read_text(encoding="utf-8")
    [dotted] = re.findall(r'^__version__ = "(.*)"', backend, re.MULTILINE)
    return Release(
        find_file(root / "resources", "*wgpu_native-release.*"),
        int.from_bytes(map(int, dotted.split("."))),
        [find_file(root / "resources", name) for name in HEADERS],
        [Path(file.locate()) for file in wheel.files or () if file.name == "LICENSE"],
        tag[1] if tag else None,
    )


def find_file(root: Path, pattern: str) -> Path:
    found = sorted(root.rglob(pattern))
    if not found:
        raise SystemExit(
            f"No {pattern} under {root}. Set WGPU_NATIVE_FFI_RELEASE to an unpacked release of "
            f"wgpu-native {MAJOR_VERSION} for this platform."
        )
    return found[0]


def checked_version(release: Release) -> int:
    if release.version >> 24 != MAJOR_VERSION:
        found = ".".join(map(str, release.version.to_bytes(4, "big")))
        raise SystemExit(f"{release.library} is wgpu-native {found}; this package needs {MAJOR_VERSION}.x.")
    return release.version
