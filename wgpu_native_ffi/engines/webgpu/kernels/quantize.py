"""The launchers of shaders/quantize."""

from __future__ import annotations

from typing import NamedTuple

from ...._util.blocks import pieces
from ....gpu.buffer import Buffer
from ....gpu.internal import Span, shader_constant
from ...metrics import Metric
from ..hardware import THREADS
from .ops import Source
from .shapes import Teams
from .steps import UNUSED, Steps

TURNS = 256


class Encoded(NamedTuple):
    """Where vectors' codes go. Vector i's info starts ``i * pitch`` bytes into ``info``."""

    codes: Span
    info: Span
    pitch: int


def encode_int8(steps: Steps, source: Source, rows: range, centre: Buffer | None, out: Encoded) -> None:

    teams, (info, skip) = Teams.of(width := source.dim // 4), steps.gpu.window(out.info, 8)
    teams = teams._replace(max_steps=teams.max_steps // 2 or 1)  # It reads each vector twice.
    settings = dict(LANES=teams.lanes, CENTRED=centre is not None, HALF=source.half)
    for first, count in pieces(len(rows), teams.max_vectors(steps.gpu)):
        params = dict(first=rows[first], count=count, width=width, first_info=skip, pitch=out.pitch // 8)
        launch = "quantize/encode_int8", settings, (teams.groups(steps.gpu, count),), count * teams.work
        steps.add(*launch, params, vectors=source.values, centre=centre or UNUSED, codes=out.codes, info=info)


def throughput(steps: Steps, quantizer: str, out: Buffer, groups: int = 0) -> int:
    """A quantizer's arithmetic alone, by default for 1/16 of a submission. Returns how many vec4 products."""
    each = TURNS * shader_constant("quantize/throughput", "CHAINS") * THREADS
    groups = groups or min(steps.gpu.submission_work // (16 * 4 * each) or 1, steps.gpu.max_groups)
    settings: dict[str, int | str] = dict(QUANTIZER=quantizer, METRIC=Metric.DOT, HALF=False)
    steps.add("quantize/throughput", settings, (groups,), 4 * groups * each, dict(turns=TURNS), out=out)
    return groups * each
