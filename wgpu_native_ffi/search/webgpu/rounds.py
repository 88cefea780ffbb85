"""The order in which a screened search visits the rows.

A screen needs a threshold, and that comes from rows already seen. So the search starts with a thin sample,
scored exactly, and each later *round* visits a sample that is several times denser, less the rows before it.
A round that is g times denser lets about g times as many rows through as the round before has kept. That
can be far fewer than k: see `max_sampled_hits`, and shaders/search/top_k.wgsl.

The samples are strided, so they are fair when the rows are sorted or grouped by topic. The growth factors are
prime, as real data tends to repeat with round periods.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from typing import NamedTuple

from ..._util.sizes import ceil_div

GROWTH_FACTORS = (3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61)


class Round(NamedTuple):
    """The rows that one round visits. See shaders/search/sample.wgsl.

    They are the multiples of ``stride``, less those that an earlier round has visited. ``run`` multiples lie
    between two that are left out. It is 0 in the first round, which leaves none out.
    """

    stride: int
    run: int

    def size(self, rows: int) -> int:
        """Return how many of ``rows`` consecutive rows the round visits."""
        visited_earlier = ceil_div(rows, self.stride * (self.run + 1)) if self.run else 0
        return ceil_div(rows, self.stride) - visited_earlier


ALL_ROWS = Round(stride=1, run=0)


def max_sampled_hits(k: int, share: float, safety: float) -> int:
    """Return an upper bound, of at most k, on how many of the top k lie in a fair ``share`` of the rows.

    It is the least count that such a sample reaches with a chance under exp(-safety), or k if there is none.
    """
    if share >= 1:
        return k

    def is_unlikely(hits: int) -> bool:
        # By Chernoff's bound, the chance is at most exp(-k D), where D is the Kullback-Leibler divergence.
        hit_share = hits / k
        miss_term = (1 - hit_share) * math.log((1 - hit_share) / (1 - share))
        return hit_share > share and k * (hit_share * math.log(hit_share / share) + miss_term) >= safety

    return 1 + bisect_left(range(1, k), True, key=is_unlikely)


def plan_rounds(rows: int, min_first_sample: int, max_growth: int) -> tuple[Round, ...]:
    """Return rounds that visit each row once between them, from the thinnest sample to the densest.

    The first has at least ``min_first_sample`` rows, and each is at most ``max_growth`` times denser than the
    one before.
    """
    factors = [factor for factor in GROWTH_FACTORS if factor <= max_growth]
    later_rounds = []  # They are worked out from the last one backwards.
    stride = 1
    while factors:
        growth_left = rows / stride / min_first_sample
        if growth_left < factors[0]:
            break
        # Spread what is left evenly over the fewest rounds. The first sample may end up twice as large.
        rounds_left = max(math.ceil(math.log(growth_left / 2, factors[-1])), 1)
        even_growth = max(growth_left ** (1 / rounds_left), factors[0])
        growth = max(factor for factor in factors if factor <= even_growth)
        later_rounds.append(Round(stride, run=growth - 1))
        stride *= growth
    return (Round(stride, run=0), *reversed(later_rounds))
