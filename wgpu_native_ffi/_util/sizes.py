"""Arithmetic on sizes, shared by all layers."""


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def power_of_two_at_least(count: int) -> int:
    """Return the least power of two that is at least ``count``."""
    return 1 << max(count - 1, 0).bit_length()


def power_of_two_at_most(count: int) -> int:
    """Return the greatest power of two that is at most ``count``, or 1 if there is none."""
    return 1 << (max(count, 1).bit_length() - 1)
