"""How threads share the work: tiles for GEMMs, and teams for sums along vectors."""

from __future__ import annotations

from typing import NamedTuple

from .._util.sizes import ceil_div, power_of_two_below, round_up
from .gpu import THREADS, Gpu
from .steps import READ_COST

# lavapipe 22 silently stops an invocation's loops after 65,535 iterations in all.
LOOP_BUDGET = 40_000
# Threads that share one vector, and workgroups that stride over a scan. More gain nothing.
MAX_LANES = 16
SCAN_GROUPS = 8192
# The workgroup memory that a kernel may use beside its tile
TILE_EXTRA_BYTES = 4352


class Tile(NamedTuple):
    """The settings of shaders/common/tile.wgsl."""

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

    def settings(self, width: int, quantizer: str = "float32") -> dict[str, int | str]:
        """For vectors of so many vec4s."""
        named = {name.upper(): value for name, value in self._asdict().items()}
        return named | {"RAGGED": width % self.depth != 0, "QUANTIZER": quantizer}

    def work(self, width: int) -> int:
        """For one workgroup, in multiply-adds."""
        return self.queries * self.rows * (4 * round_up(width, self.depth) + 16)

    def max_tiles(self, width: int) -> int:
        """How many tiles one workgroup can take in turn, within the loop budget."""
        return max(LOOP_BUDGET // (ceil_div(width, self.depth) + 2 * self.queries_each * self.rows_each), 1)

    def fitted(self, size: int) -> Tile:
        """With a depth that suits so many bytes of workgroup memory."""
        needed = 16 * (self.depth * (self.queries + self.rows) + 16) + TILE_EXTRA_BYTES
        return self if needed <= size else self._replace(depth=self.depth // 2).fitted(size)


class Tiles(NamedTuple):
    """Each tile with the relative time of one pass over the rows. The narrow ones wait for memory.

    FXC, Direct3D's old compiler, takes up to a minute for the usual ones. Its time grows faster than a
    thread's count of unrolled products, queries_each x rows_each x depth.
    """

    usual: dict[Tile, float]
    for_fxc: dict[Tile, float]

    def usable(self, may_use_fxc: bool, workgroup_bytes: int) -> list[Tile]:
        return [tile.fitted(workgroup_bytes) for tile in (self.for_fxc if may_use_fxc else self.usual)]

    def best(self, gpu: Gpu, queries: float, varies: bool = False) -> Tile:
        """Where the count of queries ``varies`` around that, the last tile is half empty on average."""
        costs = self.for_fxc if gpu.may_use_fxc else self.usual

        def cost(tile: Tile) -> float:
            return costs[tile] * (queries / tile.queries + 0.5 if varies else -(-queries // tile.queries))

        return min(costs, key=cost).fitted(gpu.workgroup_bytes)


FLOAT32_TILES = Tiles(
    {
        Tile(4, 2, 2, 64, 8): 1.1,
        Tile(4, 4, 4, 32, 8): 1.2,
        Tile(8, 4, 4, 32, 8): 1.4,
        Tile(8, 8, 8, 16, 4): 2.5,
        Tile(8, 8, 16, 16, 4): 4.4,
    },
    {Tile(4, 2, 2, 64, 4): 1.1, Tile(4, 4, 8, 32, 2): 1.3, Tile(8, 4, 8, 32, 2): 1.9},
)


class Teams(NamedTuple):
    """How shaders/common/team_sum.wgsl shares out vectors of one width."""

    lanes: int
    per_group: int
    max_steps: int  # that a workgroup may take within the loop budget
    work: int  # for one vector, in multiply-adds; short ones are mostly overhead

    @classmethod
    def of(cls, width: int) -> Teams:
        lanes = min(power_of_two_below(width // 4), MAX_LANES)
        iterations = ceil_div(width, 4 * lanes) * 9 // 8 + 8
        return cls(lanes, THREADS // lanes, max(LOOP_BUDGET // iterations, 1), READ_COST * max(4 * width, 16))

    def groups(self, gpu: Gpu, vectors: int, wanted: int = SCAN_GROUPS) -> int:
        """About ``wanted`` workgroups for so many ``vectors``: none idle, and none past the loop budget."""
        steps = ceil_div(vectors, self.per_group)
        return max(min(wanted, gpu.max_groups, steps), ceil_div(steps, self.max_steps), 1)

    def max_vectors(self, gpu: Gpu) -> int:
        """For one dispatch."""
        return max(min(gpu.submission_work // self.work, gpu.max_groups * self.max_steps * self.per_group), 1)
