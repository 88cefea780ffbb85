"""The files through which pkg-config and CMake find the C library and wgpu-native."""

from __future__ import annotations

import os
from pathlib import Path

from .. import __version__
from ..native import native_version

_CMAKE_TARGET = """\
if(NOT TARGET wgpu-native-ffi::{name})
  add_library(wgpu-native-ffi::{name} SHARED IMPORTED)
  set_target_properties(wgpu-native-ffi::{name} PROPERTIES
    IMPORTED_LOCATION {location}
    {soname}
    INTERFACE_INCLUDE_DIRECTORIES "${{CMAKE_CURRENT_LIST_DIR}}")
endif()
"""
# Programs keep working with later releases, so any version that is not too new to be asked for will do.
_CMAKE_VERSION = f"""\
set(PACKAGE_VERSION {__version__})
if(PACKAGE_FIND_VERSION VERSION_EQUAL PACKAGE_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
if(PACKAGE_FIND_VERSION VERSION_GREATER PACKAGE_VERSION
   OR (PACKAGE_FIND_VERSION_RANGE_MAX STREQUAL "INCLUDE"
       AND PACKAGE_FIND_VERSION_MAX VERSION_LESS PACKAGE_VERSION)
   OR (PACKAGE_FIND_VERSION_RANGE_MAX STREQUAL "EXCLUDE"
       AND PACKAGE_FIND_VERSION_MAX VERSION_LESS_EQUAL PACKAGE_VERSION))
  set(PACKAGE_VERSION_COMPATIBLE FALSE)
else()
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
"""


def package_files(folder: Path, library: Path, wgpu_native: Path) -> dict[str, bytes]:
    """By name, for the ``folder`` that has the headers. Paths are absolute or, for a bundle, all relative."""
    targets = [
        _cmake_target("wgpu-native-ffi", library.name, f"IMPORTED_SONAME {library.name}"),
        _cmake_target("wgpu-native", str(wgpu_native), "IMPORTED_NO_SONAME TRUE"),
    ]
    texts = {
        "wgpu-native-ffi.pc": _pkg_config("wgpu-native-ffi", __version__, folder, library),
        "wgpu-native.pc": _pkg_config("wgpu-native", native_version(), folder, wgpu_native),
        "wgpu-native-ffi-config.cmake": "".join(targets),
        "wgpu-native-ffi-config-version.cmake": _CMAKE_VERSION,
    }
    return {name: os.fsencode(text) for name, text in texts.items()}


def _escaped(path: object, special: str) -> str:
    return "".join(f"\\{each}" if each in special else each for each in str(path))


def _cmake_target(name: str, path: str, soname: str) -> str:
    start = "" if os.path.isabs(path) else "${CMAKE_CURRENT_LIST_DIR}/"
    location = '"' + start + _escaped(path, '\\"$') + '"'
    return _CMAKE_TARGET.format(name=name, location=location, soname=soname)


def _pkg_config(name: str, version: str, include: Path, library: Path) -> str:
    if library.is_absolute():
        headers, folder = (_escaped(each, " \t\\'\"#") for each in (include, library.parent))
        search = f"-L{folder} -Wl,-rpath,{folder}"
    else:  # No rpath: only the program knows where the bundle will lie.
        headers, search = "${pcfiledir}", "-L${pcfiledir}"
    # CMake's pkg_check_modules does not understand -l:name, so that is only for what -l cannot find.
    is_usual = library.name.startswith("lib") and library.suffix == ".so"
    link = library.stem.removeprefix("lib") if is_usual else f":{library.name}"
    return (
        f"Name: {name}\nDescription: GPU compute through WebGPU\nVersion: {version}\n"
        f"Cflags: -I{headers}\nLibs: {search} -l{link}\n"
    )
