"""Tells which DLLs a Windows program or library imports.

MSVC and MinGW have different tools for this, and a host's machine has neither. So it reads the file's table
of imports, as Microsoft's "PE Format" describes it for 64-bit files.
"""

from __future__ import annotations

import ctypes
import struct
from itertools import count
from pathlib import Path
from typing import Any

_HEADER_POINTER_OFFSET = 0x3C
# The header, from its signature to the import table's address: the count of sections, the size of the
# optional header, and that address
_HEADER = struct.Struct("<6xH12xH2x120xI")
_OPTIONAL_HEADER_OFFSET = 24  # The sections' table follows the optional header, which starts here.
_SECTION = struct.Struct("<12xIII16x")  # Its address, its size in the file, and its offset in the file
_IMPORT = struct.Struct("<12xI4x")  # The address of a DLL's name, which is 0 at the table's end

_FROM_ADDRESS_WITHOUT_REFERENCE = 0x6  # These flags make GetModuleHandleExW find the module at an address.
_MAX_PATH_LENGTH = 32768


def imported_dlls(binary: Path) -> list[str]:
    """Return the names of the DLLs that Windows loads with a file, in lower case."""
    data = binary.read_bytes()
    [header_offset] = struct.unpack_from("<I", data, _HEADER_POINTER_OFFSET)
    section_count, optional_header_bytes, imports_address = _HEADER.unpack_from(data, header_offset)
    table_offset = header_offset + _OPTIONAL_HEADER_OFFSET + optional_header_bytes
    sections = list(_SECTION.iter_unpack(data[table_offset : table_offset + section_count * _SECTION.size]))

    def file_offset(address: int) -> int:
        return int(
            next(offset + address - start for start, size, offset in sections if 0 <= address - start < size)
        )

    names: list[str] = []
    for position in count() if imports_address else ():
        [name_address] = _IMPORT.unpack_from(data, file_offset(imports_address) + position * _IMPORT.size)
        if not name_address:
            break
        name_offset = file_offset(name_address)
        names.append(data[name_offset : data.index(b"\0", name_offset)].decode().lower())
    return names


def is_linked_to(function: int, library: Path) -> bool:
    """Tell whether the module that has the ``function``'s address imports the loaded DLL at ``library``."""
    kernel32: Any = ctypes.WinDLL("kernel32")  # type: ignore[attr-defined]

    def find_file(flags: int, key: Any) -> Path | None:
        module = ctypes.c_void_p()
        if not kernel32.GetModuleHandleExW(flags, key, ctypes.byref(module)):
            return None
        path = ctypes.create_unicode_buffer(_MAX_PATH_LENGTH)
        kernel32.GetModuleFileNameW(module, path, _MAX_PATH_LENGTH)
        return Path(path.value)

    owner = find_file(_FROM_ADDRESS_WITHOUT_REFERENCE, ctypes.c_void_p(function))
    if owner is None or library.name.lower() not in imported_dlls(owner):
        return False
    # An import gets the first loaded DLL of that name, which may be another copy.
    first_of_that_name = find_file(0, library.name)
    return first_of_that_name is not None and first_of_that_name.samefile(library)
