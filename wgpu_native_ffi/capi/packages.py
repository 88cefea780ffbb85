"""Generate the files through which pkg-config and CMake find the C library and wgpu-native."""

from __future__ import annotations

import os
from pathlib import Path

from .. import __version__
from ..native import native_version

# These characters need a backslash in a quoted CMake argument, and in a pkg-config file.
_CMAKE_SPECIAL = '\\"$'
_PKG_CONFIG_SPECIAL = " \t\\'\"#"

_CMAKE_TARGET = """\
if(NOT TARGET wgpu-native-ffi::{name})
  add_library(wgpu-native-ffi::{name} SHARED IMPORTED)
  set_target_properties(wgpu-native-ffi::{name} PROPERTIES
    IMPORTED_LOCATION {location}
    {soname}
    INTERFACE_INCLUDE_DIRECTORIES "${{CMAKE_CURRENT_LIST_DIR}}")
endif()
"""

# Programs keep working with later releases. So this release satisfies a request for any version up to its
# own, unless the request is a range that ends before it.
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


def package_files(include_folder: Path, library: Path, wgpu_native: Path) -> dict[str, bytes]:
    """Return the contents of the pkg-config and CMake files, by name. They belong beside the headers.

    The three paths are all absolute or, for a bundle, all relative to the folder that gets these files.
    """
    cmake_targets = [
        _format_cmake_target("wgpu-native-ffi", library.name, f"IMPORTED_SONAME {library.name}"),
        _format_cmake_target("wgpu-native", str(wgpu_native), "IMPORTED_NO_SONAME TRUE"),
    ]
    texts = {
        "wgpu-native-ffi.pc": _format_pkg_config("wgpu-native-ffi", __version__, include_folder, library),
        "wgpu-native.pc": _format_pkg_config("wgpu-native", native_version(), include_folder, wgpu_native),
        "wgpu-native-ffi-config.cmake": "".join(cmake_targets),
        "wgpu-native-ffi-config-version.cmake": _CMAKE_VERSION,
    }
    return {name: os.fsencode(text) for name, text in texts.items()}


def _escape(path: Path | str, special: str) -> str:
    """Put a backslash before each character of ``path`` that is in ``special``."""
    return "".join(f"\\{character}" if character in special else character for character in str(path))


def _format_cmake_target(name: str, library: str, soname_property: str) -> str:
    """Return the CMake code that declares one shared library as an imported target."""
    location = _escape(library, _CMAKE_SPECIAL)
    if not os.path.isabs(library):
        location = "${CMAKE_CURRENT_LIST_DIR}/" + location
    return _CMAKE_TARGET.format(name=name, location=f'"{location}"', soname=soname_property)


def _format_pkg_config(name: str, version: str, include_folder: Path, library: Path) -> str:
    """Return the text of the .pc file for one shared library."""
    if library.is_absolute():
        header_folder = _escape(include_folder, _PKG_CONFIG_SPECIAL)
        library_folder = _escape(library.parent, _PKG_CONFIG_SPECIAL)
        search_flags = f"-L{library_folder} -Wl,-rpath,{library_folder}"
    else:
        # A bundle gets no rpath, because only the program knows where the bundle will be installed.
        header_folder = "${pcfiledir}"
        search_flags = "-L${pcfiledir}"

    # CMake's pkg_check_modules does not understand -l:FILE, so that form is only for files that -lNAME
    # cannot find.
    if library.name.startswith("lib") and library.suffix == ".so":
        link_flag = f"-l{library.stem.removeprefix('lib')}"
    else:
        link_flag = f"-l:{library.name}"

    return (
        f"Name: {name}\n"
        "Description: GPU compute through WebGPU\n"
        f"Version: {version}\n"
        f"Cflags: -I{header_folder}\n"
        f"Libs: {search_flags} {link_flag}\n"
    )
