"""The launchers of shaders/search."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...._util.blocks import cut, pieces
from ...._util.sizes import ceil_div, power_of_two_above
from ....compute.gpu import THREADS
from ....compute.shapes import Teams, Tile
from ....compute.steps import READ_COST, UNUSED, Grid, Steps, Variable
from ....gpu.buffer import Buffer
from ....gpu.internal import Span, shader_constant, shader_dtype
from ...rows.mask import mask_bytes
from ...screening import ErrorBound

KEY_BYTES = shader_dtype("search/key", "Key").itemsize
STATE: Any = shader_dtype("search/key", "QueryState")
INFO_BYTES, INFO_OFFSET = STATE["info"].itemsize, STATE.fields["info"][1]
# Top-k costs about this many multiply-adds for each key, with at least a workgroup's worth.
TOP_K_COST = 8 * READ_COST
# Enough workgroups to fill a large GPU, however few queries there are
FILLING_GROUPS = 1024
# A thread of `expand_lists` writes about so many slots of an average list, and so many at most.
SLOTS_EACH, MAX_SLOTS_EACH = 4, 4096


class Sample(NamedTuple):
    """See shaders/search/sample.wgsl. With a size of 0, the candidates stand in for it."""

    stride: int = 1
    run: int = 0
    first: int = 0
    size: int = 0


class Candidates(NamedTuple):
    """For each of so many ``queries``: its state, memory for ``capacity`` keys, and its top ``k``.

    A query with over ``max_count`` has overflowed. With ``bucket_count`` above 0, scores go to ``staged``
    first, and `compact` moves those that matter to ``keys``.
    """

    steps: Steps
    queries: int
    k: int
    capacity: int
    max_count: int
    bucket_count: int
    list_queries: Span  # See shaders/search/group_by_list.wgsl.
    states: Span
    buckets: Span
    top_k: Span
    keys: Span
    staged: Span


class Operands(NamedTuple):
    """The queries and one chunk's rows, in a quantizer's codes. The first six are as `Quantizer` says."""

    settings: dict[str, int | str]
    score: str
    screen: str
    width: int
    pitch: int
    error: ErrorBound
    queries: Span
    codes: Buffer
    info: Buffer
    rows: range  # The chunk's row numbers, with those that a growing one is planned for
    mask: Span | None  # For all chunks
    list_offsets: Buffer | Span | None
    n_list: int
    members: int  # In all the lists, at most
    is_sorted: bool  # By list
    is_growing: bool  # Then only the slots before the `Steps` variable "used" have rows.


def _shared(to: Candidates, operands: Operands) -> tuple[dict[str, Any], dict[str, Any]]:
    """The parameters and bindings that `score` and both screens declare alike."""
    mask: Span | bytes = UNUSED
    first_bit, rows = shader_constant("search/slots", "UNMASKED"), operands.rows
    if operands.mask:
        first = rows.start // 32 * 4
        mask, skipped = to.steps.gpu.window(operands.mask.part(first, mask_bytes(rows.stop) - first))
        first_bit = 32 * skipped + rows.start % 32
    params: dict[str, Any] = dict(operands.error._asdict(), width=operands.width, pitch=operands.pitch)
    params |= dict(chunk_start=rows.start, capacity=to.capacity, first_bit=first_bit, used=len(rows))
    params |= dict(n_list=operands.n_list, is_sorted=operands.is_sorted)
    bindings = dict(queries=operands.queries, rows=operands.codes, row_info=operands.info)
    return params, bindings | dict(states=to.states, mask=mask, list_offsets=operands.list_offsets or UNUSED)


def _used(operands: Operands) -> Variable | None:
    return ("used", lambda rows: dict(used=rows)) if operands.is_growing else None


def scoring_teams(part: str, width: int) -> Teams:
    """Four threads read 9 to 15 vec4s of int8 codes faster than two. Their sums are exact in any order."""
    return Teams.of(16 if part == "bounds" and 8 < width < 16 else width)


def score(
    to: Candidates,
    operands: Operands,
    sample: Sample,
    groups: int,
    pairs: int,
    is_staged: bool,
    first_key: int = 0,
) -> None:
    """About so many ``groups`` go through each query's sample. At most ``pairs`` of it are in this chunk."""
    params, bindings = _shared(to, operands)
    teams = scoring_teams(operands.score, operands.width)
    buckets = to.bucket_count * is_staged
    groups = max(groups, ceil_div(2 * buckets, teams.per_group))  # Each team fills only one bucket.
    settings = dict(operands.settings, SCORE=operands.score, LANES=teams.lanes)
    params |= dict(
        sample=sample._asdict(), chunk_rows=len(operands.rows), first_key=first_key, bucket_count=buckets
    )
    params |= dict(max_candidates=to.max_count)
    bindings |= dict(candidates=to.staged if is_staged else to.keys, buckets=to.buckets)
    grid = to.queries, teams.groups(to.steps.gpu, sample.size or to.max_count, groups)
    work = pairs * to.queries * teams.work
    to.steps.add("search/score", settings, grid, work, params, _used(operands), **bindings)


class TileLaunch(NamedTuple):
    """A screen's tile, the multiply-adds that one of them counts as, and whether it subtracts the centre."""

    tile: Tile
    work: int
    is_centred: bool


def screen(to: Candidates, operands: Operands, sample: Sample, how: TileLaunch) -> None:
    query_tiles, gpu = ceil_div(to.queries, how.tile.queries), to.steps.gpu
    work = query_tiles * how.work
    max_tiles = min(gpu.submission_work // work, gpu.max_groups)
    for first, tiles in pieces(ceil_div(sample.size, how.tile.rows), max_tiles):
        _screen_tiles("search/screen", to, operands, sample, how, first, (query_tiles, tiles), tiles * work)


def screen_lists(
    to: Candidates, operands: Operands, sample: Sample, how: TileLaunch, nprobe: int, max_visited_tiles: int
) -> None:
    """No query visits more tiles of rows than ``max_visited_tiles``."""
    gpu, tile, n_list = to.steps.gpu, how.tile, operands.n_list
    row_tiles = operands.members // sample.stride // tile.rows + n_list
    query_tiles = ceil_div(to.queries, tile.queries)
    # Two bounds on the work: every query visits a tile, or each visits the longest lists.
    each, whole = query_tiles * how.work, (query_tiles * max_visited_tiles + row_tiles) * how.work
    max_tiles = gpu.max_groups if whole <= gpu.submission_work else gpu.submission_work // each
    per_list = ceil_div(to.queries * nprobe, n_list * tile.queries)
    across = min(per_list, ceil_div(4 * FILLING_GROUPS, row_tiles))
    across = max(across, ceil_div(query_tiles, tile.max_tiles(operands.width)))
    for first, tiles in pieces(row_tiles, min(max_tiles, gpu.max_groups)):
        work = min(tiles * each, whole)
        _screen_tiles("search/screen_lists", to, operands, sample, how, first, (across, tiles), work)


def _screen_tiles(
    name: str,
    to: Candidates,
    of: Operands,
    sample: Sample,
    how: TileLaunch,
    first: int,
    grid: Grid,
    work: int,
) -> None:
    params, bindings = _shared(to, of)
    params |= dict(sample=sample._asdict(), batch=to.queries, first_tile=first)
    bindings |= dict(list_queries=to.list_queries) if name == "search/screen_lists" else {}
    settings = how.tile.settings(of.width) | dict(of.settings, SCREEN=of.screen, CENTRED=how.is_centred)
    settings |= dict(STAGED=bool(to.bucket_count))
    candidates = to.staged if to.bucket_count else to.keys
    to.steps.add(name, settings, grid, work, params, _used(of), candidates=candidates, **bindings)


def compact(of: Candidates, count: int, best: int = 0) -> int:
    """``count`` keys are staged for every query. 0 means that each has its own count.

    It moves those that reach the threshold and the buckets. Or with ``best``, each workgroup moves so many
    of its best. It returns how many a query can get.
    """
    groups = ceil_div(size := count or of.capacity, shader_constant("search/compact", "PER_GROUP"))
    params = dict(count=count, capacity=of.capacity, bucket_count=0 if best else of.bucket_count, best=best)
    launch = (groups, of.queries), (size + groups * of.bucket_count) * of.queries * READ_COST
    bindings = dict(staged=of.staged, buckets=of.buckets, states=of.states, candidates=of.keys)
    of.steps.add("search/compact", {}, *launch, params, **bindings)
    return min(groups * best or size, size)


def top_k(
    of: Candidates, count: int = 0, *, is_last: bool, keep: int = 0, keeps_staged: bool = False
) -> None:
    """``count`` is as for `compact`. To ``keep`` fewer than k makes the new threshold an estimate."""
    params = dict(k=of.k, capacity=of.capacity, count=count, max_candidates=of.max_count)
    params |= dict(keep=keep or of.k, is_last=is_last, keeps_staged=keeps_staged)
    launch = (of.queries,), (max(count or of.max_count, THREADS) + of.k) * of.queries * TOP_K_COST
    of.steps.add("search/top_k", {}, *launch, params, candidates=of.keys, states=of.states, top_k=of.top_k)


def expand_lists(
    to: Candidates, probes: Candidates, operands: Operands, sample: Sample, members: range, each: int
) -> None:
    """``probes`` has the coarse quantizer's top k. A list is expected to give ``each`` of ``members``."""
    lanes = min(power_of_two_above(max(each // SLOTS_EACH, ceil_div(to.capacity, MAX_SLOTS_EACH))), THREADS)
    bindings = dict(probes=probes.top_k, list_offsets=operands.list_offsets, states=to.states)
    bindings |= dict(candidates=to.staged if to.bucket_count else to.keys)
    for part in cut(to.queries * probes.k, to.steps.gpu.max_groups * THREADS // lanes):
        params = dict(sample=sample._asdict(), first_probe=part.start, stop_probe=part.stop, nprobe=probes.k)
        params |= dict(first_member=members.start, stop_member=members.stop, chunk_start=operands.rows.start)
        params |= dict(capacity=to.capacity, is_staged=bool(to.bucket_count), lanes=lanes)
        params |= dict(n_list=operands.n_list, is_sorted=operands.is_sorted)
        groups, work = (ceil_div(len(part) * lanes, THREADS),), len(part) * lanes * READ_COST
        to.steps.add("search/expand_lists", {}, groups, work + to.queries * to.capacity, params, **bindings)


def group_by_list(probes: Candidates, n_list: int, out: Span) -> None:
    steps, count = probes.steps, probes.queries * probes.k
    for phase, total in enumerate((count, n_list, count)):
        for part in cut(total, steps.gpu.max_groups * THREADS):
            params = dict(phase=phase, first=part.start, stop=part.stop, nprobe=probes.k, n_list=n_list)
            launch = (ceil_div(len(part), THREADS),), len(part) * READ_COST
            steps.add("search/group_by_list", {}, *launch, params, probes=probes.top_k, list_queries=out)
