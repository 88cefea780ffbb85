"""Batch sizes, k and the row count are rounded up, so that one plan serves a range of each.

Making a plan takes a millisecond or more, which is several small searches.
"""

from __future__ import annotations

from ...._util.sizes import power_of_two_above, round_up

# Tiles take 8, 16, 32 or more queries, so a screen multiplies the padding anyway.
BATCH_STEP = 32
# Larger searches take far longer than their planning, and are planned exactly.
MAX_PADDED_BATCH = 2048
MIN_K, MAX_ROUNDED_K, MAX_BATCH_FOR_ROUNDED_K = 16, 128, 256
# A growing index is planned for this many more rows. Slots without a row cost a screen as much as rows do.
GROWTH_FRACTION, MIN_GROWTH = 1 / 64, 1024


def batch_class(queries: int) -> int:
    if queries <= BATCH_STEP:
        return power_of_two_above(queries)
    return round_up(queries, BATCH_STEP) if queries <= MAX_PADDED_BATCH else queries


def k_class(k: int, queries: int, rows: int) -> int:
    """Among so many allowed ``rows``."""
    if k > MAX_ROUNDED_K or queries > MAX_BATCH_FOR_ROUNDED_K:
        return k
    return min(MIN_K if k <= MIN_K else power_of_two_above(k), rows)


def growth(rows: int) -> int:
    return max(int(rows * GROWTH_FRACTION), MIN_GROWTH)
