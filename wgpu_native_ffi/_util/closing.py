"""Helps to close resources, and to finish a change that Ctrl-C has interrupted."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn, Self


class Uncopyable:
    """A base class whose instances cannot be pickled or copied.

    A copy would go on using native objects after the original had released them.
    """

    __slots__ = ()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"A {type(self).__name__} cannot be pickled or copied.")


class Closing(Uncopyable, ABC):
    """A base class that makes a resource a context manager, which calls `close` at the end of the block."""

    __slots__ = ()

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextmanager
def close_on_failure(resource: Closing) -> Iterator[None]:
    """Close ``resource`` if the block raises. Otherwise the exception's traceback would keep it alive."""
    try:
        yield
    except BaseException:
        resource.close()
        raise


def change_then_commit(
    first: Callable[[], object], has_changed: Callable[[], bool], second: Callable[[], object]
) -> None:
    """Call ``first`` and then ``second``, so that either both changes take effect or neither does.

    After an error or Ctrl-C, ``has_changed`` says whether ``first`` has made its change. If so, ``second`` is
    called before the exception goes on. ``second`` must not fail, and it must be harmless to call it twice.
    """
    try:
        first()
        second()
    except BaseException:
        if has_changed():
            second()
        raise


def run_to_completion(change: Callable[[], object]) -> None:
    """Call ``change``. If Ctrl-C interrupts it, call it again before the exception goes on.

    Calling ``change`` twice must be harmless.
    """
    change_then_commit(lambda: None, lambda: True, change)
