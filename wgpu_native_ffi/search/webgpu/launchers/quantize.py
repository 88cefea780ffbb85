"""The launchers of shaders/quantize."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...._util.blocks import overlap, pieces
from ...._util.sizes import ceil_div, round_up
from ....compute.gpu import THREADS, Gpu
from ....compute.metrics import Metric
from ....compute.ops import SourceRows
from ....compute.shapes import Teams
from ....compute.steps import READ_COST, UNUSED, Steps
from ....gpu.buffer import Buffer
from ....gpu.internal import Span, shader_constant, shader_dtype

TURNS = 256
ENCODING_COST = 8 * READ_COST  # For each value of RaBitQ's residuals
MAX_COMPONENTS = shader_constant("quantize/encode_prefix", "MAX_COMPONENTS")
RABITQ_SUMS = shader_dtype("quantize/encode_rabitq", "Sums")


class Encoded(NamedTuple):
    """Where vectors' codes go. Vector i's info starts ``i * pitch`` bytes into ``info``."""

    codes: Span
    info: Span
    pitch: int
    basis: Buffer | None = None  # The quantizer's own table, if it has one


def encode_int8(steps: Steps, source: SourceRows, rows: range, centre: Buffer | None, out: Encoded) -> None:
    teams, (info, skip) = Teams.of(width := source.dim // 4), steps.gpu.window(out.info, 8)
    teams = teams._replace(max_steps=teams.max_steps // 2 or 1)  # It reads each vector twice.
    settings = dict(LANES=teams.lanes, CENTRED=centre is not None, HALF=source.half)
    for first, count in pieces(len(rows), teams.max_vectors(steps.gpu)):
        params = dict(first=rows[first], count=count, width=width, first_info=skip, pitch=out.pitch // 8)
        launch = "quantize/encode_int8", settings, (teams.groups(steps.gpu, count),), count * teams.work
        bindings = dict(vectors=source.values, centre=centre or UNUSED, codes=out.codes, info=info)
        steps.add(*launch, params, ("encoded", partial(_narrowed, rows[first : first + count])), **bindings)


def packed_basis(basis: NDArray[Any]) -> NDArray[np.float32]:
    """A matrix of (components, dim), as `encode_prefix` reads it."""
    components, dim = basis.shape
    out = np.zeros((components, round_up(dim, shader_constant("quantize/encode_prefix", "4 * LOADS"))), "f4")
    out[:, :dim] = basis
    return np.ascontiguousarray(out.reshape(components, -1, 4).swapaxes(0, 1))


def encode_prefix(
    steps: Steps, source: SourceRows, rows: range, centre: Buffer | None, basis: Buffer, m: int, out: Encoded
) -> None:
    """``basis`` is the `packed_basis` of ``m`` components."""
    gpu, (info, skip) = steps.gpu, steps.gpu.window(out.info, 8)
    per_group = shader_constant("quantize/encode_prefix", "VECTORS")
    work = m * source.dim * READ_COST // per_group
    settings = dict(CENTRED=centre is not None, HALF=source.half)
    bindings = dict(vectors=source.values, centre=centre or UNUSED, basis=basis, codes=out.codes, info=info)
    params = dict(width=source.dim // 4, components=m, first_info=skip, pitch=out.pitch // 8)
    for first, count in pieces(len(rows), min(gpu.submission_work // work or 1, gpu.max_groups * per_group)):
        launch = "quantize/encode_prefix", settings, (ceil_div(count, per_group),), count * work
        variable = "encoded", partial(_narrowed, rows[first : first + count])
        steps.add(*launch, dict(params, first=rows[first], count=count), variable, **bindings)


def _narrowed(own: range, rows: range) -> dict[str, int]:
    skip, count = overlap(own, rows)
    return dict(first=own.start + skip, count=count)


class DeviceRotation(NamedTuple):
    """The ``moves`` of each round of shaders/quantize/rotate.wgsl, and the queries' ``mean``."""

    moves: Buffer
    mean: Buffer

    @property
    def dim(self) -> int:
        return self.moves.shape[1]


def rotate(
    steps: Steps,
    rotation: DeviceRotation,
    source: SourceRows,
    count: int,
    out: Span,
    scratch: Span,
    centroids: Buffer | None = None,
    labels: Span | None = None,
) -> None:
    """Rotate vectors less their ``centroids``, or else less the mean.

    ``scratch`` is as large as ``out``, and may be the source's memory.
    """
    block, threads = (shader_constant("quantize/rotate", each) for each in ("4 * QUADS", "THREADS"))
    origin, blocks = "LABELLED_ORIGIN" if labels else "FIRST_ORIGIN", count * rotation.dim // block
    bindings = dict(moves=rotation.moves, origins=centroids or rotation.mean, labels=labels or UNUSED)
    launch = (ceil_div(blocks, threads),), 2 * count * rotation.dim * READ_COST
    for nth, target in enumerate((out, scratch, out)):
        params = dict(count=blocks, blocks=rotation.dim // block, pitch=source.dim)
        params |= dict(first_move=nth * rotation.dim // 4, origin=shader_constant("quantize/rotate", origin))
        settings = dict(HALF=source.half)
        steps.add("quantize/rotate", settings, *launch, params, values=source.values, out=target, **bindings)
        source, origin = SourceRows(target, rotation.dim), "NO_ORIGIN"


def max_rotated(gpu: Gpu, rotation: DeviceRotation) -> int:
    """How many vectors one call of `rotate`, or of `encode_rabitq`, takes."""
    by_groups = gpu.max_groups * shader_constant("quantize/rotate", "4 * QUADS * THREADS")
    return min(by_groups, gpu.binding_bytes // 4, gpu.submission_work // ENCODING_COST) // rotation.dim or 1


def encode_rabitq(steps: Steps, bits: int, rotated: Span, anchors: Buffer, labels: Span, out: Span) -> None:
    """``out`` gets `RABITQ_SUMS` and then the codes, for each label."""
    count, dim = labels.nbytes // 4, anchors.shape[1]
    params = dict(count=count, width=dim // 4, n_list=len(anchors) - 1)
    groups = ceil_div(count, shader_constant("quantize/encode_rabitq", "THREADS"))
    launch = "quantize/encode_rabitq", dict(BITS=bits), (groups,), count * dim * ENCODING_COST
    steps.add(*launch, params, rotated=rotated, anchors=anchors, labels=labels, out=out)


def throughput(steps: Steps, quantizer: str, out: Buffer, groups: int = 0) -> int:
    """A quantizer's arithmetic alone, by default for 1/16 of a submission. Returns how many vec4 products."""
    each = TURNS * shader_constant("quantize/throughput", "CHAINS") * THREADS
    groups = groups or min(steps.gpu.submission_work // (16 * 4 * each) or 1, steps.gpu.max_groups)
    settings: dict[str, int | str] = dict(QUANTIZER=quantizer, METRIC=Metric.DOT, HALF=False)
    steps.add("quantize/throughput", settings, (groups,), 4 * groups * each, dict(turns=TURNS), out=out)
    return groups * each
