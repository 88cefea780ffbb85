"""Cuts ranges and arrays into blocks, so that work on them needs only a bounded amount of memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from numpy.typing import NDArray

from .sizes import ceil_div


def fit_block_shape(shape: tuple[int, ...], fits: Callable[..., bool]) -> tuple[int, ...]:
    """Halve the longest side of ``shape`` until ``fits(*sides)`` is true, or the block is a single value."""
    sides = list(shape)
    while max(sides) > 1 and not fits(*sides):
        longest = sides.index(max(sides))
        sides[longest] = ceil_div(sides[longest], 2)
    return tuple(sides)


def split_ranges(total: int, size: int) -> Iterator[range]:
    """Split ``range(total)`` into consecutive ranges of ``size`` items. The last may be shorter."""
    return (range(start, min(start + size, total)) for start in range(0, total, size))


def split_slices(total: int, size: int) -> Iterator[slice]:
    """Split ``total`` items into consecutive slices of ``size`` items. The last may be shorter."""
    return (slice(part.start, part.stop) for part in split_ranges(total, size))


def split_evenly(total: int, limit: int) -> Iterator[tuple[int, int]]:
    """Split ``total`` items into the fewest pieces of at most ``limit``, and yield each one's start and size.

    The sizes differ by at most one. A ``limit`` below 1 counts as 1.
    """
    count = ceil_div(total, max(limit, 1))
    for i in range(count):
        start = total * i // count
        stop = total * (i + 1) // count
        yield start, stop - start


def find_overlap(whole: range, other: range) -> tuple[int, int]:
    """Return where the ranges' common part starts, counted from the start of ``whole``, and its size."""
    start = min(max(whole.start, other.start), whole.stop)
    stop = min(whole.stop, other.stop)
    return start - whole.start, max(stop - start, 0)


def regroup_rows(blocks: Iterable[NDArray[Any]], size: int) -> Iterator[list[NDArray[Any]]]:
    """Yield the rows of ``blocks`` in groups of ``size`` rows. The last group may have fewer.

    Nothing is copied: each group is a list of views of the blocks.
    """
    group = []
    missing_rows = size
    for block in blocks:
        while len(block):
            part = block[:missing_rows]
            block = block[missing_rows:]
            group.append(part)
            missing_rows -= len(part)
            if missing_rows == 0:
                yield group
                group = []
                missing_rows = size
    if group:
        yield group


def block_indices(array: NDArray[Any], limit: int, whole_rows: bool = False) -> Iterator[tuple[Any, ...]]:
    """Yield indices that cut an array of any layout into views of at most ``limit`` values, in C order.

    The leading axes are cut first. With ``whole_rows`` the last axis is never cut, however long it is.
    """
    uncut_axes = 1 if whole_rows else 0
    if array.size <= limit or array.ndim <= uncut_axes:
        yield (...,)
        return

    values_per_item = array.size // len(array)
    if values_per_item <= limit:
        for part in split_slices(len(array), limit // values_per_item):
            yield (part,)
    else:
        for i in range(len(array)):
            for inner_index in block_indices(array[i], limit, whole_rows):
                yield (i, *inner_index)
