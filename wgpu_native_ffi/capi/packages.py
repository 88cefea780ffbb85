"""Generate the files through which pkg-config and CMake find the C library and wgpu-native."""

from __future__ import annotations

import os
import re
import sys
from importlib import resources
from pathlib import Path

from .. import __version__
from ..native import native_version
from . import toolchain

# These characters need a backslash in a quoted CMake argument, and in a pkg-config file.
_CMAKE_SPECIAL = '\\"$'
_PKG_CONFIG_SPECIAL = " \t\\'\"#"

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


def package_files(
    include_folder: Path, library: Path, wgpu_native: Path, shipped: list[Path]
) -> dict[str, bytes]:
    """Return the contents of the pkg-config and CMake files, by name. They belong beside the headers.

    ``shipped`` has the files and folders that a program needs when it runs. The paths are all absolute or,
    for a bundle, all relative to the folder that gets these files.
    """
    cmake_values = {
        "LIBRARY": _quote_for_cmake(library),
        "WGPU_NATIVE": _quote_for_cmake(wgpu_native),
        "SHIPPED": " ".join(map(_quote_for_cmake, shipped)),
    }
    template = resources.files(__package__).joinpath("config.cmake").read_text("utf-8")
    texts = {
        "wgpu-native-ffi.pc": _format_pkg_config("wgpu-native-ffi", __version__, include_folder, library),
        "wgpu-native.pc": _format_pkg_config("wgpu-native", native_version(), include_folder, wgpu_native),
        "wgpu-native-ffi-config.cmake": re.sub(
            r"@([A-Z_]+)@", lambda match: cmake_values[match[1]], template
        ),
        "wgpu-native-ffi-config-version.cmake": _CMAKE_VERSION,
    }
    return {name: os.fsencode(text) for name, text in texts.items()}


def _escape(path: Path, special: str) -> str:
    """Return a path with forward slashes, and a backslash before each of the ``special`` characters."""
    return "".join(f"\\{character}" if character in special else character for character in path.as_posix())


def _quote_for_cmake(path: Path) -> str:
    folder = "" if path.is_absolute() else "${CMAKE_CURRENT_LIST_DIR}/"
    return f'"{folder}{_escape(path, _CMAKE_SPECIAL)}"'


def _format_pkg_config(name: str, version: str, include_folder: Path, library: Path) -> str:
    """Return the text of the .pc file for one shared library."""
    if library.is_absolute():
        header_folder = _escape(include_folder, _PKG_CONFIG_SPECIAL)
        library_folder = _escape(library.parent, _PKG_CONFIG_SPECIAL)
        search_flags = f"-L{library_folder}"
        if "," in library_folder and sys.platform == "linux":  # The compiler would split -Wl at the comma.
            search_flags += f" -Xlinker -rpath={library_folder}"
        elif not toolchain.IS_WINDOWS:
            search_flags += f" -Wl,-rpath,{library_folder}"
    else:
        # A bundle gets no rpath, because only the program knows where the bundle will be installed.
        header_folder = "${pcfiledir}"
        search_flags = "-L${pcfiledir}"

    # CMake's pkg_check_modules does not understand -l:FILE, so that form is only for files that -lNAME
    # cannot find.
    short_name = library.stem.removeprefix("lib")
    link_flag = (
        f"-l{short_name}" if library.name == toolchain.library_file_name(short_name) else f"-l:{library.name}"
    )

    return (
        f"Name: {name}\n"
        "Description: GPU compute through WebGPU\n"
        f"Version: {version}\n"
        f"Cflags: -I{header_folder}\n"
        f"Libs: {search_flags} {link_flag}\n"
    )
