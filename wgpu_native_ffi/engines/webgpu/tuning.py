"""The numbers that shape the work: what a device allows, and what measured best."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from ..._util.sizes import ceil_div, power_of_two_below, round_up
from ...errors import ValidationError
from ...gpu.internal import Context, Span

THREADS = 256  # In a workgroup of every kernel that is not a tile

# A submission has the multiply-adds that the GPU's arithmetic alone would do in this time. Where memory is
# the bottleneck it takes up to a dozen times as long, which is still under half of a desktop's watchdog.
SUBMISSION_SECONDS = 1 / 16
# More would be no faster. A software adapter, which has no watchdog and is not timed, gets the least.
MIN_SUBMISSION_WORK, MAX_SUBMISSION_WORK = 5e8, 2.5e11

# An exact score reads its row from memory, which costs as much as this many multiply-adds a value.
EXACT_COST = 16

MOST_SCRATCH = 256 * 2**20
# lavapipe 22 silently stops an invocation's loops after 65,535 iterations in all.
LOOP_BUDGET = 40_000
# Threads that share one vector, and workgroups that stride over a scan. More gain nothing.
MOST_LANES = 16
SCAN_GROUPS = 8192
# The workgroup memory that a kernel may use beside its tile
TILE_EXTRA_BYTES = 4352


class Tile(NamedTuple):
    """The settings of shaders/parts/tile.wgsl."""

    queries_each: int
    rows_each: int
    query_threads: int
    row_threads: int
    depth: int

    @property
    def queries(self) -> int:
        return self.queries_each * self.query_threads

    @property
    def rows(self) -> int:
        return self.rows_each * self.row_threads

    def settings(self, width: int, int8: bool = False) -> dict[str, int]:
        """For vectors of so many vec4s."""
        named = {name.upper(): value for name, value in self._asdict().items()}
        return named | {"RAGGED": width % self.depth != 0, "INT8": int8}

    def work(self, width: int) -> int:
        """For one workgroup, in multiply-adds."""
        return self.queries * self.rows * (4 * round_up(width, self.depth) + 16)

    def most_in_turn(self, width: int) -> int:
        """How many tiles one workgroup can take within the loop budget."""
        return max(LOOP_BUDGET // (ceil_div(width, self.depth) + 2 * self.queries_each * self.rows_each), 1)

    @property
    def workgroup_bytes(self) -> int:
        return 16 * (self.depth * (self.queries + self.rows) + 16)


# Each with the relative time of one pass over the rows. The narrow ones wait for memory.
TILES = {
    Tile(4, 2, 2, 64, 8): 1.1,
    Tile(4, 4, 4, 32, 8): 1.2,
    Tile(8, 4, 4, 32, 8): 1.4,
    Tile(8, 8, 8, 16, 4): 2.5,
    Tile(8, 8, 16, 16, 4): 4.4,
}
INT8_TILES = {
    Tile(4, 2, 2, 64, 8): 1.1,
    Tile(4, 4, 4, 32, 8): 1.3,
    Tile(8, 4, 4, 32, 4): 1.8,
    Tile(8, 8, 8, 16, 4): 3.1,
}
# FXC, Direct3D's old compiler, takes up to a minute for those. Its time grows faster than a thread's count of
# unrolled products, queries_each x rows_each x depth, and it spells out each int8 product a byte at a time.
FXC_TILES = {
    Tile(4, 2, 2, 64, 4): 1.1,
    Tile(4, 4, 8, 32, 2): 1.3,
    Tile(8, 4, 8, 32, 2): 1.9,
}
FXC_INT8_TILES = {
    Tile(4, 2, 2, 64, 2): 1.1,
    Tile(4, 4, 8, 32, 2): 1.6,
}


class Hardware(NamedTuple):
    binding_bytes: int
    buffer_bytes: int
    alignment: int
    groups: int
    workgroup_bytes: int
    submission_work: int
    may_use_fxc: bool

    @staticmethod
    @lru_cache(maxsize=16)
    def of(context: Context) -> Hardware:
        limits = context.limits
        needs = {
            "max_compute_invocations_per_workgroup": THREADS,
            "max_compute_workgroup_size_x": THREADS,
            "max_compute_workgroup_storage_size": 16_384,
            "max_compute_workgroups_per_dimension": 1024,
            "max_storage_buffers_per_shader_stage": 8,
            "max_storage_buffer_binding_size": 4 * max(limits["min_storage_buffer_offset_alignment"], 256),
            "max_buffer_size": 65_536,
        }
        for name, least in needs.items():
            if limits[name] < least:
                raise ValidationError(f"The kernels need {name} of at least {least:,}, not {limits[name]:,}.")
        work = (context.speed or 0) * SUBMISSION_SECONDS
        return Hardware(
            # Shaders count vec4s in a u32, and some drivers count bytes in an i32.
            binding_bytes=min(
                limits["max_storage_buffer_binding_size"], limits["max_buffer_size"], 2**31 - 1
            ),
            buffer_bytes=limits["max_buffer_size"],
            alignment=limits["min_storage_buffer_offset_alignment"],
            groups=min(limits["max_compute_workgroups_per_dimension"], 65_535),
            workgroup_bytes=limits["max_compute_workgroup_storage_size"],
            submission_work=int(min(max(work, MIN_SUBMISSION_WORK), MAX_SUBMISSION_WORK)),
            may_use_fxc=context.may_use_fxc,
        )

    @property
    def window_bytes(self) -> int:
        """The most bytes that one binding can hold wherever they start."""
        return (self.binding_bytes - self.alignment - 4) // 8 * 8

    def window(self, span: Span, unit: int = 4) -> tuple[Span, int]:
        """A binding that holds ``span``, and how many ``unit``s of bytes into it that starts."""
        skip = span.offset % self.alignment
        return span.part(-skip, round_up(skip + span.nbytes, 4)), skip // unit

    def allowance(self, available: int) -> int:
        """The scratch memory to plan with. The pool rounds sizes up, so it may take twice as much."""
        return min(power_of_two_below(min(available, self.buffer_bytes) // 2), MOST_SCRATCH)

    def tile(self, queries: float, int8: bool = False, varies: bool = False) -> Tile:
        """Where the count of queries ``varies`` around that, the last tile is half empty on average."""
        costs = self.tiles(int8)

        def cost(tile: Tile) -> float:
            return costs[tile] * (queries / tile.queries + 0.5 if varies else -(-queries // tile.queries))

        return min(costs, key=cost)

    def tiles(self, int8: bool) -> dict[Tile, float]:
        """Those that this device can use, with their costs."""
        floats, codes = (FXC_TILES, FXC_INT8_TILES) if self.may_use_fxc else (TILES, INT8_TILES)
        return {self._fitted(tile): cost for tile, cost in (codes if int8 else floats).items()}

    def _fitted(self, tile: Tile) -> Tile:
        while tile.workgroup_bytes + TILE_EXTRA_BYTES > self.workgroup_bytes:
            tile = tile._replace(depth=tile.depth // 2)
        return tile


class Teams(NamedTuple):
    """How shaders/parts/team_sum.wgsl shares out vectors of one width."""

    lanes: int
    per_group: int
    most_steps: int  # that a workgroup may take within the loop budget
    work: int  # for one vector, in multiply-adds; short ones are mostly overhead

    @classmethod
    def of(cls, width: int) -> Teams:
        lanes = min(power_of_two_below(width // 4), MOST_LANES)
        iterations = ceil_div(width, 4 * lanes) * 9 // 8 + 8
        return cls(
            lanes, THREADS // lanes, max(LOOP_BUDGET // iterations, 1), EXACT_COST * max(4 * width, 16)
        )

    def groups(self, pairs: int, wanted: int) -> int:
        """About ``wanted`` workgroups for ``pairs``: none idle, and none past the loop budget."""
        steps = ceil_div(pairs, self.per_group)
        return max(min(wanted, steps), ceil_div(steps, self.most_steps), 1)

    def most_vectors(self, hardware: Hardware) -> int:
        """For one dispatch."""
        by_grid = hardware.groups * self.most_steps * self.per_group
        return max(min(hardware.submission_work // self.work, by_grid), 1)
