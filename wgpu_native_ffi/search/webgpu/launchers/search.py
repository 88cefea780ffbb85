"""The launchers of shaders/search: scoring, screening, compacting and selecting the top k.

They all work on a batch's `Candidates`. A *candidate* is a row that may be in a query's top k. A screen or
`expand_lists` writes candidates as slots, `score` turns them into packed keys, and `top_k` merges those into
the top k so far and raises the query's threshold. Where most keys will be too poor to matter, they are first
*staged* in a second array, and `compact` moves only the good ones on.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ...._util.blocks import split_evenly, split_ranges
from ...._util.sizes import ceil_div, power_of_two_at_least
from ....compute.gpu import THREADS
from ....compute.shapes import Teams, Tile
from ....compute.steps import READ_COST, UNUSED_BINDING, Grid, Steps, Variable
from ....gpu.buffer import Buffer
from ....gpu.internal import Span, shader_constant, shader_dtype
from ...rows.mask import mask_bytes
from ...screening import ErrorBound

KEY_BYTES = shader_dtype("search/key", "Key").itemsize
QUERY_STATE: Any = shader_dtype("search/key", "QueryState")  # A query's counts, threshold and info
INFO_BYTES = QUERY_STATE["info"].itemsize  # The size of what a quantizer stores beside a vector's codes
INFO_OFFSET = QUERY_STATE.fields["info"][1]  # The byte at which a query's info lies in its state

NEAR = shader_constant("search/list_queries", "NEAR")  # The kind of a query's best few probes
FAR = shader_constant("search/list_queries", "FAR")  # The kind of its other probes

TOP_K_COST = 8 * READ_COST  # The work of `top_k` for one key, in multiply-adds
FILLING_GROUPS = 1024  # This many workgroups fill a large GPU, however few queries there are.
SLOTS_PER_THREAD = 4  # A thread of `expand_lists` writes about this many slots of an average list.
MAX_SLOTS_PER_THREAD = 4096  # It writes at most this many slots of any list.


class Sample(NamedTuple):
    """The rows of a chunk that one dispatch visits. See shaders/search/sample.wgsl.

    ``stride`` and ``run`` are those of a `Round`. Of that round's rows, the dispatch takes ``size``, starting
    at ``first``. If the size is 0, `score` visits each query's candidates instead.
    """

    stride: int = 1
    run: int = 0
    first: int = 0
    size: int = 0


class Candidates(NamedTuple):
    """The memory in which a batch of queries collects its hits, and the ``steps`` that work on it."""

    steps: Steps
    queries: int  # The number of queries
    k: int
    capacity: int  # The keys that each query has memory for, in ``keys`` and in ``staged``
    max_count: int  # A query with more candidates than this has overflowed.
    # Above 0, scores go to ``staged`` first, and `compact` moves those that matter to ``keys``.
    bucket_count: int
    list_queries: Span  # The queries that probe each inverted list. See shaders/search/list_queries.wgsl.
    states: Span  # A `QUERY_STATE` for each query
    buckets: Span  # The best score in each of a query's buckets. See shaders/search/compact.wgsl.
    top_k: Span  # Each query's best k keys so far, in no order
    keys: Span  # The candidates that the next `top_k` merges
    staged: Span  # The candidates that wait for `compact`


class Operands(NamedTuple):
    """The queries and one chunk's rows in a quantizer's codes, with all that a kernel needs to read them."""

    # These come from the `Quantizer`.
    settings: dict[str, int | str]
    score_part: str
    screen_part: str
    width: int
    pitch: int
    error: ErrorBound

    queries: Span
    codes: Buffer
    info: Buffer
    rows: range  # The chunk's row numbers, including those that a growing chunk is planned for
    mask: Span | None  # A bit for each row of all the chunks
    list_offsets: Buffer | Span | None
    n_list: int
    members: int  # The chunk's lists have at most this many members in all.
    is_sorted: bool  # True if the chunk's slots are sorted by list
    is_growing: bool  # If True, only the slots before the `Steps` variable "used" have rows.
    entries: int = 0  # Where rows are in two lists, the word of ``list_offsets`` with the first entry
    by_members: bool = False  # If True, the sample of a `screen` counts the lists' members, and not slots.


def _common_arguments(candidates: Candidates, operands: Operands) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the parameters and the bindings that `score` and both screens declare alike."""
    rows = operands.rows
    mask: Span | bytes = UNUSED_BINDING
    first_bit = shader_constant("search/slots", "UNMASKED")
    if operands.mask:
        # Only the chunk's own 32-bit words of the mask are bound, from an aligned offset before them.
        first_byte = rows.start // 32 * 4
        chunk_mask = operands.mask.part(first_byte, mask_bytes(rows.stop) - first_byte)
        mask, skipped_words = candidates.steps.gpu.window(chunk_mask)
        first_bit = 32 * skipped_words + rows.start % 32

    params = dict(
        operands.error._asdict(),
        width=operands.width,
        pitch=operands.pitch,
        chunk_start=rows.start,
        capacity=candidates.capacity,
        first_bit=first_bit,
        used=len(rows),
        n_list=operands.n_list,
        is_sorted=operands.is_sorted,
    )
    bindings = dict(
        queries=operands.queries,
        rows=operands.codes,
        row_info=operands.info,
        states=candidates.states,
        mask=mask,
        list_offsets=operands.list_offsets or UNUSED_BINDING,
    )
    return params, bindings


def _used_slots_variable(operands: Operands) -> Variable | None:
    """Return the variable that tells a dispatch how many slots of a growing chunk have rows."""
    if not operands.is_growing:
        return None
    return "used", lambda used_slots: dict(used=used_slots)


def scoring_teams(score_part: str, width: int) -> Teams:
    """Return how threads share the sums of `score`, for codes of ``width`` vec4s."""
    # Int8 codes of 9 to 15 vec4s would get teams of two threads. The teams of four that a width of 16 gets
    # read them faster. Integer sums are exact in any order, so that changes no result.
    if score_part == "bounds" and 8 < width < 16:
        return Teams.for_width(16)
    return Teams.for_width(width)


def score(
    candidates: Candidates,
    operands: Operands,
    sample: Sample,
    groups: int,
    rows_per_query: int,
    is_staged: bool,
    first_key: int = 0,
) -> None:
    """Score each query with a sample of one chunk's rows, or with its candidates if the sample is empty.

    About ``groups`` workgroups share one query's rows. ``rows_per_query`` is the most of those that lie in
    this chunk, and only sizes the work. A sample's keys are written from position ``first_key`` on, to the
    staged keys if ``is_staged``.
    """
    params, bindings = _common_arguments(candidates, operands)
    teams = scoring_teams(operands.score_part, operands.width)
    bucket_count = candidates.bucket_count if is_staged else 0
    # Each team fills only one bucket, so there must be more teams than buckets.
    groups = max(groups, ceil_div(2 * bucket_count, teams.per_group))
    groups = teams.group_count(candidates.steps.gpu, sample.size or candidates.max_count, groups)

    params.update(
        sample=sample._asdict(),
        chunk_rows=len(operands.rows),
        first_key=first_key,
        bucket_count=bucket_count,
        max_candidates=candidates.max_count,
    )
    candidates.steps.add(
        "search/score",
        dict(operands.settings, SCORE=operands.score_part, LANES=teams.lanes),
        (candidates.queries, groups),
        rows_per_query * candidates.queries * teams.work,
        params,
        _used_slots_variable(operands),
        **bindings,
        candidates=candidates.staged if is_staged else candidates.keys,
        buckets=candidates.buckets,
    )


class TileLaunch(NamedTuple):
    """How a screen's tiled GEMM is launched."""

    tile: Tile
    work: int  # The multiply-adds that one tile counts as
    is_centred: bool  # True if the kernel subtracts the centre


def screen(candidates: Candidates, operands: Operands, sample: Sample, launch: TileLaunch) -> None:
    """Add to each query's candidates those rows of a sample that may reach its threshold."""
    gpu = candidates.steps.gpu
    query_tiles = ceil_div(candidates.queries, launch.tile.queries)
    work_per_row_tile = query_tiles * launch.work
    max_row_tiles = min(gpu.submission_work // work_per_row_tile, gpu.max_groups)

    for first_tile, row_tiles in split_evenly(ceil_div(sample.size, launch.tile.rows), max_row_tiles):
        grid = (query_tiles, row_tiles)
        work = row_tiles * work_per_row_tile
        _add_screen_dispatch("search/screen", candidates, operands, sample, launch, first_tile, grid, work)


def screen_lists(
    candidates: Candidates,
    operands: Operands,
    sample: Sample,
    launch: TileLaunch,
    kind: int,
    nprobe: int,
    max_visited_tiles: int,
) -> None:
    """Screen a sample of each inverted list for the queries that probe it. `group_by_list` must come first.

    Only probes of one ``kind`` count, and each query has ``nprobe`` of those. No query visits more
    tiles of rows than ``max_visited_tiles``.
    """
    gpu = candidates.steps.gpu
    tile = launch.tile
    row_tiles = operands.members // sample.stride // tile.rows + operands.n_list
    query_tiles = ceil_div(candidates.queries, tile.queries)

    # The host does not know which lists are probed, so it has only two upper bounds on the work: every query
    # visits each tile of a dispatch, or every query visits the longest lists.
    max_work_per_row_tile = query_tiles * launch.work
    max_total_work = (query_tiles * max_visited_tiles + row_tiles) * launch.work
    max_row_tiles = gpu.max_groups
    if max_total_work > gpu.submission_work:
        max_row_tiles = min(gpu.submission_work // max_work_per_row_tile, max_row_tiles)

    # Several workgroups stride over a list's query tiles: as many as an average list has, unless fewer fill
    # the GPU. There must be enough to stay within the loop budget even if every query probes one list.
    query_tiles_per_list = ceil_div(candidates.queries * nprobe, operands.n_list * tile.queries)
    query_groups = min(query_tiles_per_list, ceil_div(4 * FILLING_GROUPS, row_tiles))
    query_groups = max(query_groups, ceil_div(query_tiles, tile.max_tiles(operands.width)))

    for first_tile, tiles in split_evenly(row_tiles, max_row_tiles):
        grid = (query_groups, tiles)
        work = min(tiles * max_work_per_row_tile, max_total_work)
        _add_screen_dispatch(
            "search/screen_lists", candidates, operands, sample, launch, first_tile, grid, work, kind
        )


def _add_screen_dispatch(
    shader: str,
    candidates: Candidates,
    operands: Operands,
    sample: Sample,
    launch: TileLaunch,
    first_tile: int,
    grid: Grid,
    work: int,
    kind: int = 0,
) -> None:
    """Add one dispatch of either screen shader, for the row tiles from ``first_tile`` on."""
    is_staged = candidates.bucket_count > 0
    settings = launch.tile.settings(operands.width) | operands.settings
    settings.update(SCREEN=operands.screen_part, CENTRED=launch.is_centred, STAGED=is_staged)

    params, bindings = _common_arguments(candidates, operands)
    params.update(sample=sample._asdict(), batch=candidates.queries)
    params.update(first_tile=first_tile, by_members=operands.by_members, entries=operands.entries, kind=kind)
    bindings["candidates"] = candidates.staged if is_staged else candidates.keys
    if shader == "search/screen_lists":
        bindings["list_queries"] = candidates.list_queries
    candidates.steps.add(shader, settings, grid, work, params, _used_slots_variable(operands), **bindings)


def compact(candidates: Candidates, count: int, best_per_group: int = 0) -> int:
    """Move the staged keys that can still be in a top k to ``keys``. Return the most that a query can get.

    Every query has ``count`` staged keys. If that is 0, each query's state has its own count. A key is moved
    if it reaches the query's threshold and the worst of its buckets. With ``best_per_group``, each workgroup
    instead moves at most that many of its best keys.
    """
    max_staged = count or candidates.capacity
    groups = ceil_div(max_staged, shader_constant("search/compact", "PER_GROUP"))
    params = dict(
        count=count,
        capacity=candidates.capacity,
        bucket_count=0 if best_per_group else candidates.bucket_count,
        best=best_per_group,
    )
    candidates.steps.add(
        "search/compact",
        {},
        (groups, candidates.queries),
        (max_staged + groups * candidates.bucket_count) * candidates.queries * READ_COST,
        params,
        staged=candidates.staged,
        buckets=candidates.buckets,
        states=candidates.states,
        candidates=candidates.keys,
    )
    return min(groups * best_per_group, max_staged) if best_per_group else max_staged


def top_k(
    candidates: Candidates, count: int = 0, *, is_last: bool, keep: int = 0, keeps_staged: bool = False
) -> None:
    """Merge each query's keys into its top k, and raise its threshold.

    Every query has ``count`` keys. If that is 0, each query's state has its own count. To ``keep`` fewer than
    k makes the new threshold an estimate, which the last merge of the search checks. With ``keeps_staged``,
    the staged keys stay for another `compact`.
    """
    params = dict(
        k=candidates.k,
        capacity=candidates.capacity,
        count=count,
        max_candidates=candidates.max_count,
        keep=keep or candidates.k,
        is_last=is_last,
        keeps_staged=keeps_staged,
    )
    # However few keys there are, they cost as much as one for each thread.
    keys_per_query = max(count or candidates.max_count, THREADS) + candidates.k
    candidates.steps.add(
        "search/top_k",
        {},
        (candidates.queries,),
        keys_per_query * candidates.queries * TOP_K_COST,
        params,
        candidates=candidates.keys,
        states=candidates.states,
        top_k=candidates.top_k,
    )


def expand_lists(
    candidates: Candidates,
    probes: Candidates,
    operands: Operands,
    sample: Sample,
    members: range,
    slots_per_list: int,
    has_kinds: bool,
) -> None:
    """Add to each query's candidates a sample of the slots in the lists that it probes.

    The top k of ``probes`` names those lists. Only the chunk's ``members`` count, and an average list is
    expected to give ``slots_per_list`` of them. ``has_kinds`` says that `find_probe_kinds` has come first, as
    it must for rows in two lists. Only the near probes count then.
    """
    # A team of `lanes` threads takes one probe of one query.
    lanes = max(slots_per_list // SLOTS_PER_THREAD, ceil_div(candidates.capacity, MAX_SLOTS_PER_THREAD))
    lanes = min(power_of_two_at_least(lanes), THREADS)
    max_probes = candidates.steps.gpu.max_groups * THREADS // lanes
    is_staged = candidates.bucket_count > 0

    for part in split_ranges(candidates.queries * probes.k, max_probes):
        params = dict(
            sample=sample._asdict(),
            first_probe=part.start,
            stop_probe=part.stop,
            nprobe=probes.k,
            first_member=members.start,
            stop_member=members.stop,
            chunk_start=operands.rows.start,
            capacity=candidates.capacity,
            is_staged=is_staged,
            lanes=lanes,
            n_list=operands.n_list,
            is_sorted=operands.is_sorted,
            entries=operands.entries,
            has_kinds=has_kinds,
        )
        threads = len(part) * lanes
        candidates.steps.add(
            "search/expand_lists",
            {},
            (ceil_div(threads, THREADS),),
            threads * READ_COST + candidates.queries * candidates.capacity,
            params,
            probes=probes.top_k,
            list_offsets=operands.list_offsets,
            list_queries=candidates.list_queries,
            states=candidates.states,
            candidates=candidates.staged if is_staged else candidates.keys,
        )


def list_queries_bytes(queries: int, nprobe: int, n_list: int) -> int:
    """Return the size of `Candidates.list_queries`. With an ``nprobe`` of 0, it suits `find_probe_kinds`."""
    kind_words = ceil_div(n_list, shader_constant("search/list_queries", "KINDS_PER_WORD"))
    return 4 * (1 + 4 * n_list + queries * (kind_words + 2 * nprobe))


def find_probe_kinds(probes: Candidates, near_probes: int, n_list: int, out: Span) -> None:
    """Mark each query's best ``near_probes`` as near, and its other probes as far."""
    _add_grouping_phase(probes, near_probes, n_list, out, phase=0, threads=probes.queries * probes.k)


def group_by_list(probes: Candidates, near_probes: int, n_list: int, out: Span) -> None:
    """Do `find_probe_kinds`, and turn each query's probes into each list's queries, by a counting sort."""
    find_probe_kinds(probes, near_probes, n_list, out)
    _add_grouping_phase(probes, near_probes, n_list, out, phase=1, threads=2 * n_list)
    _add_grouping_phase(probes, near_probes, n_list, out, phase=2, threads=probes.queries * probes.k)


def _add_grouping_phase(
    probes: Candidates, near_probes: int, n_list: int, out: Span, phase: int, threads: int
) -> None:
    steps = probes.steps
    sizes = dict(batch=probes.queries, nprobe=probes.k, near_probes=near_probes, n_list=n_list)
    reads_per_thread = probes.k if phase == 0 and near_probes < probes.k else 1
    work_per_thread = reads_per_thread * READ_COST
    max_threads = min(steps.gpu.max_groups * THREADS, max(steps.gpu.submission_work // work_per_thread, 1))
    for part in split_ranges(threads, max_threads):
        steps.add(
            "search/group_by_list",
            {},
            (ceil_div(len(part), THREADS),),
            len(part) * work_per_thread,
            dict(sizes, phase=phase, first=part.start, stop=part.stop),
            probes=probes.top_k,
            list_queries=out,
        )
