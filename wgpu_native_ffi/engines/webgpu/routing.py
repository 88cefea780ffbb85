"""Choosing a route for a search, and sizing it to the device and to the memory that is left."""

from __future__ import annotations

import math
from dataclasses import replace

from ..._util.sizes import ceil_div, power_of_two_above
from ..centre import MOST_SCREENED_DIM
from .layout import ENTRY_BYTES, Layout, Reach, Route
from .rounds import PRIMES, most_hits, rounds
from .store import Store

# The selection kernel makes nine passes over these two, which must fit the loop budget.
MOST_K = 2**17
MOST_LISTED = 2**20
# A shorter list is selected from at once.
LEAST_SIFTED = 2048
# So many queries share one reading of the rows through the cache.
MOST_SCANNED = 2
# A search that is under this share of a submission is done before its rounds would have started.
SMALL_SEARCH = 1 / 256
# The host prepares one batch while the GPU works on the one before.
MOST_SCREENED_BATCH = 2048
# Each list gets only some of a batch, so it takes a larger one to fill the tiles.
MOST_PROBED_BATCH = 8192
# Grouping queries by list pays once a list has so many.
LEAST_SHARING = 0.75
# Lists have at least this much room if memory allows, so that a crowd of duplicates fits.
ROOMY_LIST = 8192
# On a second try they are so many times longer, as long as a batch still fills a tile.
CROWDED_LISTS, LEAST_CROWDED_BATCH = 8, 128
# A scan of codes that lets more rows through is no faster than an exact one.
MOST_RESCORED = 2**15
# It has more dispatches than that, which pay from this share of a submission on.
SMALL_SCAN = 1 / 400
# Rescoring this many values takes about as long as starting another round.
ROUND_VALUES = 25_000_000
LEAST_GROWTH = 7
# However thin its sample, a round within lists costs a tile for each list.
PROBED_ROUND_VALUES = 200_000_000


def least_allowance(store: Store, k: int) -> int:
    """With less, a search would crawl through over 1,024 lists a pass, or over 64 passes."""
    lists, passes = min(store.count // 1024, MOST_LISTED), min(k // 64, MOST_K)
    return power_of_two_above(max(4 * ENTRY_BYTES * lists, 64 * passes, 256))


def most_k(store: Store, allowance: int) -> int:
    """The most hits that one pass over the rows can find."""
    return max(min(MOST_K, store.hardware.binding_bytes // ENTRY_BYTES, allowance // 64), 1)


def flat(store: Store, queries: int, k: int, allowance: int, route: Route, forced: bool) -> Layout:
    """``forced`` uses codes, if the route has them, also where they do not pay."""
    shape = (store, Reach.everything(store), queries, k, allowance)
    if route and (chosen := screened(*shape, route)):
        return chosen
    chosen = direct(*shape)
    is_long = store.count * store.teams.work >= SMALL_SCAN * store.hardware.submission_work
    # The buckets give about the (k ln k)-th best lower bound, which upper bounds have to reach.
    is_tight = k * (1 + math.log(k)) * looseness(store.dim) ** 2 <= MOST_RESCORED
    if route is Route.INT8 and chosen.buckets and (forced or (is_long and is_tight)):
        return replace(chosen, route=route, most_rescored=MOST_RESCORED)
    return chosen


def looseness(dim: int) -> float:
    """About so many times more Gaussian rows pass a screen of codes than an exact one."""
    return math.exp(min(math.sqrt(dim) / 15, 4.5))


def probed(
    store: Store,
    reach: Reach,
    queries: int,
    k: int,
    allowance: int,
    route: Route,
    lists: Store,
    nprobe: int,
) -> Layout:
    """For a search of the ``nprobe`` lists whose centroids, in ``lists``, are best."""
    share, everything = nprobe / lists.count, Reach.everything(lists)

    def both(fine: Layout) -> Layout:
        shape = (lists, everything, fine.batch, nprobe, allowance // 2)
        coarse = (screened(*shape, Route.SCREEN, safe=True) if fine.tile else None) or direct(*shape)
        fine = replace(fine, probing=coarse, n_list=lists.count)
        fine = _with_batch(fine, store, coarse.batch, allowance // 2)
        return replace(fine, probing=replace(coarse, batch=fine.batch))

    shape = (store, reach, queries, k, allowance // 2)
    if route and (fine := screened(*shape, route, share=share)):
        chosen = both(fine)
        if chosen.batch * share >= LEAST_SHARING:
            return chosen
    return both(direct(*shape))


def direct(store: Store, reach: Reach, queries: int, k: int, allowance: int) -> Layout:
    """Score every pair exactly. It is the fastest route for one query, and no input can overflow it."""
    capacity = min(reach.most, _longest_list(store, allowance))
    buckets = k if capacity > LEAST_SIFTED and k <= capacity // 16 else 0
    # All of a list is scored in one dispatch, unless the rows are consecutive and can be cut anywhere.
    pairs = 256
    if store.n_list:
        pairs = capacity = min(capacity, store.most_exact_pairs)
    layout = Layout(k, 1, reach, store.width, capacity, buckets, store.hardware.alignment)
    return _with_batch(layout, store, min(queries, store.most_exact_pairs // pairs), allowance)


def screened(
    store: Store,
    reach: Reach,
    queries: int,
    k: int,
    allowance: int,
    route: Route,
    share: float = 1,
    safe: bool = False,
) -> Layout | None:
    """Screen with a tile and rescore the few rows that pass. None where that would not pay.

    ``share`` of the queries visit a row. The lists of a ``safe`` one cannot overflow.
    """
    small = queries * reach.typical * store.teams.work <= SMALL_SEARCH * store.hardware.submission_work
    if queries <= MOST_SCANNED or small or store.dim > MOST_SCREENED_DIM:
        return None
    batch, longest = min(queries, MOST_SCREENED_BATCH), _longest_list(store, allowance)
    if share < 1 or safe:
        batch = ceil_div(queries, ceil_div(queries, MOST_PROBED_BATCH))

    def kept(stride: int) -> int:
        sampled = (reach.typical / stride + reach.runs) / reach.typical
        return most_hits(k, sampled) if route >= Route.GUESS else k

    # The rows that pass a round follow a gamma distribution. This many for each step of growth leave a
    # chance of overflow below one in a billion.
    loose = looseness(store.dim) if route is Route.INT8 else 1

    def room(hits: int) -> int:
        return int((2 * hits + 32) * loose)

    affordable = (ROUND_VALUES if share == 1 else PROBED_ROUND_VALUES) // (batch * store.dim)
    hits = kept(LEAST_GROWTH)
    growth = min(max(int(affordable / (hits * loose)), LEAST_GROWTH), PRIMES[-1], longest // room(hits))
    least_first = max(min(affordable // 4, 512), 48)
    schedule = rounds(reach.typical, max(2 * kept(reach.typical // least_first or 1), least_first), growth)
    if len(schedule) == 1 or 32 * store.width > store.hardware.binding_bytes:
        return None
    guesses = tuple(kept(each.stride) for each in schedule[:-1])
    passing = (room(hits) * (1 + each.run) for hits, each in zip(guesses, schedule[1:], strict=True))
    needed = reach.most if safe else max(reach.most // schedule[0].stride + reach.runs, *passing)
    if needed > longest:
        return screened(store, reach, queries, k, allowance, Route.GUESS, share) if loose > 1 else None

    roomy = min(ROOMY_LIST, longest, allowance // (2 * ENTRY_BYTES * batch), store.most_exact_pairs // batch)
    if route is Route.SCREEN and not safe:
        fewest = min(batch, LEAST_CROWDED_BATCH)
        roomy = min(CROWDED_LISTS * ROOMY_LIST, longest, allowance // (2 * ENTRY_BYTES * fewest))
        roomy = min(roomy, store.most_exact_pairs // fewest)
    capacity = min(max(needed, roomy), reach.most)
    tile = store.hardware.tile(queries if share == 1 else batch * share, route is Route.INT8, share < 1)
    layout = Layout(k, 1, reach, store.width, capacity, 0, store.hardware.alignment, tile, schedule)
    layout = replace(layout, route=route, guesses=guesses)
    layout = _with_batch(layout, store, min(batch, store.most_exact_pairs // capacity), allowance)
    if tile.queries < layout.batch < batch:
        return replace(layout, batch=layout.batch // tile.queries * tile.queries)
    return layout


def _longest_list(store: Store, allowance: int) -> int:
    most = min(MOST_LISTED, store.hardware.binding_bytes // ENTRY_BYTES, allowance // (4 * ENTRY_BYTES))
    return max(min(most, store.hardware.groups * store.teams.per_group), 1)


def _with_batch(layout: Layout, store: Store, most: int, allowance: int) -> Layout:
    fixed = max(layout.part_bytes(0))
    sizes = (*(b - a for a, b in zip(*map(layout.part_bytes, (0, 1)), strict=True)), *[16 * layout.width] * 3)
    staging = 2 * ENTRY_BYTES * layout.k  # Two batches are on their way at once.
    by_binding = (store.hardware.binding_bytes - fixed) // max(sizes) - 1
    fit = min((allowance - fixed) // (sum(sizes) + staging), by_binding)
    return replace(layout, batch=max(min(most, fit, store.hardware.groups), 1))
