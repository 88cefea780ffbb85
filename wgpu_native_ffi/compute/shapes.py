"""Describes how a shader's threads share its work.

A *tile* is the queries and rows that one workgroup of a matrix product multiplies. A *team* is the threads
that share the sum along one vector, and each of them is a *lane*. A vector's *width* is its length in vec4s.
"""

from __future__ import annotations

from typing import NamedTuple

from .._util.sizes import ceil_div, power_of_two_at_most, round_up
from .gpu import THREADS, Gpu
from .steps import READ_COST

# The loop iterations that one thread may run in all. lavapipe 22 silently stops its loops after 65,535.
LOOP_BUDGET = 40_000
MAX_LANES = 16  # The most threads that share one vector. More gain nothing.
LOADS_PER_LANE = 4  # The vec4s that a lane reads in one iteration: LOADS in shaders/common/team_sum.wgsl.
SCAN_GROUPS = 8192  # The workgroups that stride over the vectors of a scan. More gain nothing.
# A shorter vector counts as the work of this many values, because its time is mostly overhead.
MIN_COUNTED_VALUES = 16

TILE_EXTRA_BYTES = 4352  # The workgroup memory that a kernel may use beside its tile.
TILE_PADDING_VEC4S = 16  # The padding of a tile's two arrays in workgroup memory, against bank conflicts.
TILE_WORK_PER_PAIR = 16  # The multiply-adds that a query and a row count for, beside their products.


class Tile(NamedTuple):
    """The shape of a tile. In upper case, the fields' names are the settings of shaders/common/tile.wgsl."""

    queries_each: int  # A thread computes the sums of this many queries with ``rows_each`` rows.
    rows_each: int
    query_threads: int  # A workgroup has ``query_threads`` x ``row_threads`` threads.
    row_threads: int
    depth: int  # The vec4s of each vector that pass through workgroup memory at a time.

    @property
    def queries(self) -> int:
        """The number of queries in the tile."""
        return self.queries_each * self.query_threads

    @property
    def rows(self) -> int:
        """The number of rows in the tile."""
        return self.rows_each * self.row_threads

    def settings(self, width: int, quantizer: str = "float32") -> dict[str, int | str]:
        """Return the shader settings for this tile, and for vectors of ``width`` vec4s."""
        shape_settings = {name.upper(): value for name, value in self._asdict().items()}
        return shape_settings | {"RAGGED": width % self.depth != 0, "QUANTIZER": quantizer}

    def work(self, width: int) -> int:
        """Return the multiply-adds that one tile takes, for vectors of ``width`` vec4s."""
        padded_values = 4 * round_up(width, self.depth)
        return self.queries * self.rows * (padded_values + TILE_WORK_PER_PAIR)

    def max_tiles(self, width: int) -> int:
        """Return how many tiles one workgroup can take in turn, within the loop budget."""
        iterations_per_tile = ceil_div(width, self.depth) + 2 * self.queries_each * self.rows_each
        return max(LOOP_BUDGET // iterations_per_tile, 1)

    def fit_to_memory(self, workgroup_bytes: int) -> Tile:
        """Return this tile with its depth halved as often as it takes to fit the workgroup memory."""
        vec4s = self.depth * (self.queries + self.rows) + TILE_PADDING_VEC4S
        tile_bytes = 16 * vec4s
        if tile_bytes + TILE_EXTRA_BYTES <= workgroup_bytes:
            return self
        return self._replace(depth=self.depth // 2).fit_to_memory(workgroup_bytes)


class Tiles(NamedTuple):
    """The tiles to choose from, each with the relative time of one pass over the rows.

    A tile with few queries waits for memory, so its time does not shrink in proportion.

    FXC, Direct3D's old compiler, takes up to a minute to compile the ``usual`` tiles, so it has its own. Its
    time grows faster than a thread's count of unrolled products, queries_each x rows_each x depth.
    """

    usual: dict[Tile, float]
    for_fxc: dict[Tile, float]

    def usable_tiles(self, may_use_fxc: bool, workgroup_bytes: int) -> list[Tile]:
        """Return every tile that `choose_fastest` can choose with this compiler and workgroup memory."""
        tiles = self.for_fxc if may_use_fxc else self.usual
        return [tile.fit_to_memory(workgroup_bytes) for tile in tiles]

    def choose_fastest(self, gpu: Gpu, queries: float, varies: bool = False) -> Tile:
        """Return the fastest tile for this number of ``queries``, which is an average if it ``varies``."""
        pass_times = self.for_fxc if gpu.may_use_fxc else self.usual

        def total_time(tile: Tile) -> float:
            if varies:
                mean_passes = queries / tile.queries + 0.5  # The last tile is half empty on average.
                return pass_times[tile] * mean_passes
            passes = -(-queries // tile.queries)  # This division rounds up.
            return pass_times[tile] * passes

        return min(pass_times, key=total_time).fit_to_memory(gpu.workgroup_bytes)


FLOAT32_TILES = Tiles(
    usual={
        Tile(4, 2, 2, 64, 8): 1.1,
        Tile(4, 4, 4, 32, 8): 1.2,
        Tile(8, 4, 4, 32, 8): 1.4,
        Tile(8, 8, 8, 16, 4): 2.5,
        Tile(8, 8, 16, 16, 4): 4.4,
    },
    for_fxc={
        Tile(4, 2, 2, 64, 4): 1.1,
        Tile(4, 4, 8, 32, 2): 1.3,
        Tile(8, 4, 8, 32, 2): 1.9,
    },
)


class Teams(NamedTuple):
    """How shaders/common/team_sum.wgsl shares out vectors of one width among a workgroup's threads.

    In each *step*, every team of the workgroup sums one vector.
    """

    lanes: int  # The threads in a team.
    per_group: int  # The teams in a workgroup.
    max_steps: int  # The steps that a workgroup may take within the loop budget.
    work: int  # The multiply-adds that one vector counts for.

    @classmethod
    def for_width(cls, width: int) -> Teams:
        """Return the teams for vectors of ``width`` vec4s."""
        lanes = min(power_of_two_at_most(width // LOADS_PER_LANE), MAX_LANES)
        inner_iterations = ceil_div(width, LOADS_PER_LANE * lanes)
        iterations_per_step = inner_iterations * 9 // 8 + 8  # The margin allows for the enclosing loops.
        return cls(
            lanes=lanes,
            per_group=THREADS // lanes,
            max_steps=max(LOOP_BUDGET // iterations_per_step, 1),
            work=READ_COST * max(4 * width, MIN_COUNTED_VALUES),
        )

    def group_count(self, gpu: Gpu, vectors: int, preferred: int = SCAN_GROUPS) -> int:
        """Return how many workgroups to dispatch for this number of ``vectors``.

        That is ``preferred``, or fewer if some would be idle, or more if they would exceed the loop budget.
        """
        steps = ceil_div(vectors, self.per_group)
        busy_groups = min(preferred, gpu.max_groups, steps)
        min_groups = ceil_div(steps, self.max_steps)
        return max(busy_groups, min_groups, 1)

    def max_vectors(self, gpu: Gpu) -> int:
        """Return the most vectors that one dispatch may take."""
        within_submission = gpu.submission_work // self.work
        within_loop_budget = gpu.max_groups * self.max_steps * self.per_group
        return max(min(within_submission, within_loop_budget), 1)
