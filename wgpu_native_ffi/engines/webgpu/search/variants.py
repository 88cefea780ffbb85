"""Listing the shader variants that some rows can come to need, at any count of rows or of queries."""

from __future__ import annotations

from typing import Any

from ....gpu.internal import Span
from ...metrics import Metric
from ..kernels.ops import Source
from ..kernels.quantize import Encoded
from ..kernels.search import INFO_BYTES
from ..kernels.steps import ShaderList
from ..storage.chunk import Chunk
from ..storage.codes import Codes
from .filter_lists import ListShape
from .plan import Buffers
from .planner import FLAT, IVF
from .problem import Coverage, Problem, Screen
from .scan import Scan

# Plans for a `ShaderList` bind nothing, so their rows and memory need not exist.
NOTHING: Any = None
CHUNKS, MEMORY = (Chunk(NOTHING, NOTHING, None, 0, 256),), Span(NOTHING, 0, 2**20)


def list_scan(steps: ShaderList, rows: Codes, metric: Metric) -> None:
    Scan.choose(Problem(rows, CHUNKS, metric, 1, 1, MEMORY.nbytes)).plan(steps, 1, Buffers(MEMORY, MEMORY))


def list_encoding(steps: ShaderList, codes: Codes) -> None:
    source = Source(MEMORY, 4 * codes.store.width, codes.store.half)
    codes.quantizer.encode(steps, source, range(1), codes.centre, Encoded(MEMORY, MEMORY, INFO_BYTES))


def list_filtered(steps: ShaderList, screens: list[Codes], metric: Metric) -> None:
    """Those for selective filters. Rotated rows take none."""
    raw, shape = MEMORY if metric is Metric.COSINE else None, ListShape(1, 1, 1, (1,), (0, MEMORY.nbytes))
    buffers = Buffers(MEMORY, MEMORY, raw_queries=raw, lists=MEMORY, probes=MEMORY)
    for codes in [] if screens[0].rotation else screens:
        sizes = 1, 1, MEMORY.nbytes
        problem = Problem(
            screens[0], CHUNKS, metric, *sizes, Screen(codes, True), None, Coverage(1, 1, 1), shape
        )
        for strategy in (each for kind in IVF for each in kind.examples(problem)):
            strategy.plan(steps, 1, buffers)


def list_searches(steps: ShaderList, screens: list[Codes], metric: Metric, centroids: Codes | None) -> None:
    """``screens`` are the rows' own codes, and then any others. With ``centroids``, the rows are in lists."""
    rows = screens[0]
    raw, rotated = (MEMORY if each else None for each in (metric is Metric.COSINE, rows.rotation))
    buffers = Buffers(MEMORY, MEMORY, MEMORY, raw_queries=raw, rotated=rotated, rotating=rotated)
    for codes in screens:
        flat = Problem(rows, CHUNKS, metric, 1, 1, MEMORY.nbytes, Screen(codes, True))
        # Rotated rows are searched only through their lists.
        examples = [] if rows.rotation else [each for kind in FLAT for each in kind.examples(flat)]
        if centroids:
            coarse = Problem(centroids, CHUNKS, metric, 1, 1, MEMORY.nbytes)
            probed = Problem(
                rows, CHUNKS, metric, 1, 1, MEMORY.nbytes, flat.screen, coarse, Coverage(1, 1, 1)
            )
            examples += [each for kind in IVF for each in kind.examples(probed)]
        for strategy in examples:
            strategy.plan(steps, 1, buffers)
    if centroids:
        list_searches(steps, [centroids], metric, None)
