"""The objects that C holds. A handle is a number that is never given out twice, and not an address."""

from __future__ import annotations

import itertools
from typing import Any, Generic, TypeVar

from .pointers import ffi

T = TypeVar("T")

_numbers = itertools.count(0x1000, 16)


class HandleError(Exception):
    pass


class CapacityError(Exception):
    """A result is larger than the memory that the host has given for it."""


class HandleTable(Generic[T]):
    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._objects: dict[Any, T] = {}  # cffi's pointers are equal if their addresses are.

    def add(self, thing: T) -> Any:
        handle = ffi.cast("void *", next(_numbers))
        self._objects[handle] = thing
        return handle

    def __getitem__(self, handle: Any) -> T:
        thing = self._objects.get(handle)
        return self._known(handle, thing) if thing is None else thing

    def __contains__(self, handle: Any) -> bool:
        return handle in self._objects

    def pop(self, handle: Any) -> T:
        return self._known(handle, self._objects.pop(handle, None))

    def pop_all(self) -> list[T]:
        popped = [self._objects.pop(handle, None) for handle in self._objects.copy()]
        return [thing for thing in popped if thing is not None]

    def _known(self, handle: Any, thing: T | None) -> T:
        if thing is None:
            raise HandleError(f"The {self._kind} {'has been freed, or is not one' if handle else 'is null'}.")
        return thing


# These are kept here, so that shutting down loads no search code.
index_handles: HandleTable[Any] = HandleTable("wn_index")
