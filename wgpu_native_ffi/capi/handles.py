"""Map the handles that a C host holds to Python objects.

A handle has a pointer's type, but it is a serial number and not an address. No number is given out twice, so
a handle that has been freed, or is of another kind, is always detected.

A table keeps each object alive until its handle is popped. It has no lock: each lookup or change of an entry
is one operation on a dict, so of two threads that pop one handle, only one gets the object.
"""

from __future__ import annotations

import itertools
from typing import Any, Generic, TypeVar

from .pointers import ffi

T = TypeVar("T")

# All tables share this counter. Its numbers look like aligned addresses, and none is null.
_handle_numbers = itertools.count(0x1000, 16)


class HandleError(Exception):
    """A handle is null, has been freed, or is of another kind."""


class CapacityError(Exception):
    """A result is larger than the memory that the host has given for it."""


class NoIndexError(Exception):
    """No index has been persisted in a folder."""


class HandleTable(Generic[T]):
    """Holds the live objects of one kind of handle. ``c_type`` names that kind in error messages."""

    def __init__(self, c_type: str) -> None:
        self._c_type = c_type
        # cffi pointers work as keys, because two of them are equal if their addresses are.
        self._objects: dict[Any, T] = {}

    def add(self, value: T) -> Any:
        """Store ``value``, and return a new handle for it."""
        handle = ffi.cast("void *", next(_handle_numbers))
        self._objects[handle] = value
        return handle

    def __getitem__(self, handle: Any) -> T:
        value = self._objects.get(handle)
        if value is None:
            raise self._unknown_handle_error(handle)
        return value

    def __contains__(self, handle: Any) -> bool:
        return handle in self._objects

    def pop(self, handle: Any) -> T:
        """Remove a handle, and return its object for the caller to close."""
        value = self._objects.pop(handle, None)
        if value is None:
            raise self._unknown_handle_error(handle)
        return value

    def pop_all(self) -> list[T]:
        """Remove every handle, and return the objects, except any that another thread pops meanwhile."""
        popped = [self._objects.pop(handle, None) for handle in self._objects.copy()]
        return [value for value in popped if value is not None]

    def _unknown_handle_error(self, handle: Any) -> HandleError:
        if not handle:
            return HandleError(f"The {self._c_type} is null.")
        return HandleError(f"The {self._c_type} has been freed, or is not one.")


# These tables are here and not beside their calls, so that wn_shutdown loads no search code.
index_handles: HandleTable[Any] = HandleTable("wn_index")
hits_handles: HandleTable[Any] = HandleTable("wn_hits")
