"""The order in which a screened search visits the rows.

A screen needs a threshold, and that comes from rows already seen. So the search starts with a thin sample,
scored exactly, and each round visits a sample some times denser, less the rows before it. A round that is g
times denser lets about g times as many rows through as were kept, which can be far fewer than k: see
`max_sampled_hits`, and shaders/search/top_k.wgsl.

The samples are strided, so they are fair when the rows are sorted or grouped by topic. The growth factors are
prime, as real data tends to repeat with round periods.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from typing import NamedTuple

from ..._util.sizes import ceil_div

PRIMES = (3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61)


class Round(NamedTuple):
    """The multiples of ``stride``, but after each ``run`` of them one is left out. See sample.wgsl."""

    stride: int
    run: int

    def size(self, rows: int) -> int:
        earlier = ceil_div(rows, self.stride * (self.run + 1)) if self.run else 0
        return ceil_div(rows, self.stride) - earlier


ALL_ROWS = Round(1, 0)


def max_sampled_hits(k: int, share: float, safety: float) -> int:
    """A fair sample of this share has so many of the top k with a chance under exp(-safety). At most k."""

    def is_unlikely(hits: int) -> bool:  # By Chernoff's bound
        part = hits / k
        rest = (1 - part) * math.log((1 - part) / (1 - share))
        return part > share and k * (part * math.log(part / share) + rest) >= safety

    return k if share >= 1 else 1 + bisect_left(range(1, k), True, key=is_unlikely)


def rounds(rows: int, first: int, max_growth: int) -> tuple[Round, ...]:
    """Rounds that visit each row once, starting with a sample of at least ``first`` rows."""
    allowed = [prime for prime in PRIMES if prime <= max_growth]
    result, stride = [], 1
    while allowed and (ratio := rows / stride / first) >= allowed[0]:
        # Spread what is left evenly over the fewest rounds. The first sample may end up twice as large.
        count = max(math.ceil(math.log(ratio / 2, allowed[-1])), 1)
        growth = max(prime for prime in allowed if prime <= max(ratio ** (1 / count), allowed[0]))
        result.append(Round(stride, growth - 1))
        stride *= growth
    return (Round(stride, 0), *reversed(result))
