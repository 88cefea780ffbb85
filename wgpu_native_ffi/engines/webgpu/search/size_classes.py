"""Batch sizes, k and the row count are rounded up, so that one plan serves a range of each.

Making a plan takes a millisecond or more, which is several small searches.
"""

from __future__ import annotations

from ...._util.sizes import power_of_two_above, power_of_two_below, round_up

# Larger searches take longer than their planning, and are planned exactly.
MAX_ROUNDED_BATCH, MAX_ROUNDED_K = 256, 128
MIN_K = 16
# A scan or an IVF search pays for each query of padding, so plans come in finer steps than executors.
PLANS_PER_DOUBLING = 4
# A growing index is planned for this many more rows. Slots without a row cost a screen as much as rows do.
GROWTH_FRACTION, MIN_GROWTH = 1 / 64, 1024


def batch_class(queries: int) -> int:
    """What an executor's strategy and memory are chosen for."""
    return power_of_two_above(queries) if queries <= MAX_ROUNDED_BATCH else queries


def padded_batch(queries: int) -> int:
    """The size of a plan. It is exact up to 8."""
    step = power_of_two_below(queries) // PLANS_PER_DOUBLING
    return round_up(queries, step) if step and queries <= MAX_ROUNDED_BATCH else queries


def k_class(k: int, queries: int, rows: int) -> int:
    """Among so many allowed ``rows``."""
    if k > MAX_ROUNDED_K or queries > MAX_ROUNDED_BATCH:
        return k
    return min(MIN_K if k <= MIN_K else power_of_two_above(k), rows)


def growth(rows: int) -> int:
    return max(int(rows * GROWTH_FRACTION), MIN_GROWTH)
