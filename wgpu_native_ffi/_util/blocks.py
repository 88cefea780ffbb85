"""Cutting work on arrays into blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from numpy.typing import NDArray

from .sizes import ceil_div


def block_shape(shape: tuple[int, ...], fits: Callable[..., bool]) -> tuple[int, ...]:
    """Halve the longest side until the block ``fits``, or is a single value."""
    sides = list(shape)
    while max(sides) > 1 and not fits(*sides):
        longest = sides.index(max(sides))
        sides[longest] = ceil_div(sides[longest], 2)
    return tuple(sides)


def cut(total: int, size: int) -> Iterator[range]:
    return (range(start, min(start + size, total)) for start in range(0, total, size))


def slices(total: int, size: int) -> Iterator[slice]:
    return (slice(part.start, part.stop) for part in cut(total, size))


def pieces(total: int, limit: int) -> Iterator[tuple[int, int]]:
    """The start and size of each of the fewest pieces, of nearly equal size, that are at most ``limit``."""
    count = ceil_div(total, max(limit, 1))
    for i in range(count):
        yield total * i // count, total * (i + 1) // count - total * i // count


def overlap(whole: range, other: range) -> tuple[int, int]:
    """Where in ``whole`` their common part starts, and its size."""
    start = min(max(whole.start, other.start), whole.stop)
    return start - whole.start, max(min(whole.stop, other.stop) - start, 0)


def regrouped(blocks: Iterable[NDArray[Any]], size: int) -> Iterator[list[NDArray[Any]]]:
    """The same rows, as lists of blocks, or parts of them, that have ``size`` rows each but for the last."""
    group, missing = [], size
    for block in blocks:
        while len(block):
            group.append(part := block[:missing])
            block, missing = block[missing:], missing - len(part)
            if not missing:
                yield group
                group, missing = [], size
    if group:
        yield group


def leading_blocks(array: NDArray[Any], limit: int, whole_rows: bool = False) -> Iterator[tuple[Any, ...]]:
    """Indices that cut an array of any layout, in C order, into views of at most ``limit`` values.

    With ``whole_rows`` the last axis is never cut, however long it is.
    """
    if array.size <= limit or array.ndim <= whole_rows:
        yield (...,)
    elif (each := array.size // len(array)) <= limit:
        yield from ((part,) for part in slices(len(array), limit // each))
    else:
        for i in range(len(array)):
            yield from ((i, *rest) for rest in leading_blocks(array[i], limit, whole_rows))
