"""The launchers of shaders/quantize: the encoders, RaBitQ's rotation, and a throughput probe.

The int8 and prefix encoders follow the `Steps` variable "encoded", which is a range of rows. Updating it
narrows their dispatches to those rows, so that an `EncodingWindow` can bind them once and run them for each
addition.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...._util.blocks import find_overlap, split_evenly
from ...._util.sizes import ceil_div, round_up
from ....compute.gpu import THREADS, Gpu
from ....compute.metrics import Metric
from ....compute.ops import SourceRows
from ....compute.shapes import Teams
from ....compute.steps import READ_COST, UNUSED_BINDING, Steps, Variable
from ....gpu.buffer import Buffer
from ....gpu.internal import Span, shader_constant, shader_dtype
from .search import INFO_BYTES

PROBE_TURNS = 256  # The iterations of the throughput probe's loop
PROBES_PER_SUBMISSION = 16  # By default, the throughput probe does a sixteenth of a submission's work.
RABITQ_ENCODING_COST = 8 * READ_COST  # The work of encoding one value of a residual, in multiply-adds
MAX_COMPONENTS = shader_constant("quantize/encode_prefix", "MAX_COMPONENTS")  # The most that a prefix keeps
RABITQ_SUMS = shader_dtype("quantize/encode_rabitq", "Sums")  # What the encoder writes before a row's codes


class EncoderTarget(NamedTuple):
    """Where an encoder writes. Vector i's info starts ``i * info_pitch`` bytes into ``info``."""

    codes: Span
    info: Span
    info_pitch: int
    basis: Buffer | None = None  # The quantizer's `basis` on the GPU, if it has one


def encode_int8(
    steps: Steps, source: SourceRows, rows: range, centre: Buffer | None, out: EncoderTarget
) -> None:
    """Encode some ``rows`` of ``source``, less the centre, as int8 codes with a scale for each row."""
    width = source.dim // 4
    info, first_info = steps.gpu.window(out.info, INFO_BYTES)
    teams = Teams.for_width(width)
    # The shader reads each vector twice, so a team can take only half as many within the loop budget.
    teams = teams._replace(max_steps=max(teams.max_steps // 2, 1))
    settings = dict(LANES=teams.lanes, CENTRED=centre is not None, HALF=source.half)

    for first, count in split_evenly(len(rows), teams.max_vectors(steps.gpu)):
        params = dict(
            first=rows[first],
            count=count,
            width=width,
            first_info=first_info,
            pitch=out.info_pitch // INFO_BYTES,
        )
        steps.add(
            "quantize/encode_int8",
            settings,
            (teams.group_count(steps.gpu, count),),
            count * teams.work,
            params,
            _encoded_rows_variable(rows[first : first + count]),
            vectors=source.values,
            centre=centre or UNUSED_BINDING,
            codes=out.codes,
            info=info,
        )


def pack_basis(basis: NDArray[Any]) -> NDArray[np.float32]:
    """Lay out a (components, dim) matrix as `encode_prefix` reads it: as (padded dim / 4, components, 4)."""
    components, dim = basis.shape
    padded_dim = round_up(dim, shader_constant("quantize/encode_prefix", "4 * LOADS"))
    padded = np.zeros((components, padded_dim), np.float32)
    padded[:, :dim] = basis
    return np.ascontiguousarray(padded.reshape(components, -1, 4).swapaxes(0, 1))


def encode_prefix(
    steps: Steps,
    source: SourceRows,
    rows: range,
    centre: Buffer | None,
    basis: Buffer,
    components: int,
    out: EncoderTarget,
) -> None:
    """Project some ``rows`` of ``source``, less the centre, and encode the projections as int8 codes.

    ``basis`` holds the result of `pack_basis` for a matrix with ``components`` rows.
    """
    gpu = steps.gpu
    info, first_info = gpu.window(out.info, INFO_BYTES)
    rows_per_group = shader_constant("quantize/encode_prefix", "VECTORS")
    work_per_row = components * source.dim * READ_COST // rows_per_group
    max_rows = min(max(gpu.submission_work // work_per_row, 1), gpu.max_groups * rows_per_group)
    settings = dict(CENTRED=centre is not None, HALF=source.half)

    for first, count in split_evenly(len(rows), max_rows):
        params = dict(
            width=source.dim // 4,
            components=components,
            first_info=first_info,
            pitch=out.info_pitch // INFO_BYTES,
            first=rows[first],
            count=count,
        )
        steps.add(
            "quantize/encode_prefix",
            settings,
            (ceil_div(count, rows_per_group),),
            count * work_per_row,
            params,
            _encoded_rows_variable(rows[first : first + count]),
            vectors=source.values,
            centre=centre or UNUSED_BINDING,
            basis=basis,
            codes=out.codes,
            info=info,
        )


def _encoded_rows_variable(dispatch_rows: range) -> Variable:
    """Return the variable that narrows an encoder's dispatch to the rows that "encoded" names."""
    return "encoded", partial(_overlap_params, dispatch_rows)


def _overlap_params(dispatch_rows: range, encoded_rows: range) -> dict[str, int]:
    skip, count = find_overlap(dispatch_rows, encoded_rows)
    return dict(first=dispatch_rows.start + skip, count=count)


class DeviceRotation(NamedTuple):
    """RaBitQ's random rotation, as shaders/quantize/rotate.wgsl reads it."""

    moves: Buffer  # For each round and each output value: the source column, with a sign in the top bit
    mean: Buffer  # The point that is subtracted from queries before they are rotated

    @property
    def dim(self) -> int:
        """The length of a rotated vector."""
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
    """Rotate ``count`` vectors into ``out``, in three rounds.

    The first round subtracts from each vector the centroid that its label names. Without ``centroids`` and
    ``labels``, it subtracts the mean. ``scratch`` is as large as ``out``, and may be the source's memory.
    """
    values_per_block = shader_constant("quantize/rotate", "4 * QUADS")
    threads = shader_constant("quantize/rotate", "THREADS")
    block_count = count * rotation.dim // values_per_block  # A thread computes one block.
    grid = (ceil_div(block_count, threads),)
    work = 2 * count * rotation.dim * READ_COST

    origin = "LABELLED_ORIGIN" if labels else "FIRST_ORIGIN"
    for round_index, target in enumerate((out, scratch, out)):
        params = dict(
            count=block_count,
            blocks=rotation.dim // values_per_block,
            pitch=source.dim,
            first_move=round_index * rotation.dim // 4,
            origin=shader_constant("quantize/rotate", origin),
        )
        steps.add(
            "quantize/rotate",
            dict(HALF=source.half),
            grid,
            work,
            params,
            values=source.values,
            out=target,
            moves=rotation.moves,
            origins=centroids or rotation.mean,
            labels=labels or UNUSED_BINDING,
        )
        source = SourceRows(target, rotation.dim)
        origin = "NO_ORIGIN"


def max_rotated_vectors(gpu: Gpu, rotation: DeviceRotation) -> int:
    """Return how many vectors one call of `rotate`, or of `encode_rabitq`, can take."""
    max_values = min(
        gpu.max_groups * shader_constant("quantize/rotate", "4 * QUADS * THREADS"),
        gpu.max_binding_bytes // 4,
        gpu.submission_work // RABITQ_ENCODING_COST,
    )
    return max(max_values // rotation.dim, 1)


def encode_rabitq(steps: Steps, bits: int, rotated: Span, anchors: Buffer, labels: Span, out: Span) -> None:
    """Quantize one rotated residual for each label. ``out`` gets each row's `RABITQ_SUMS` and its codes."""
    count = labels.nbytes // 4
    dim = anchors.shape[1]
    groups = ceil_div(count, shader_constant("quantize/encode_rabitq", "THREADS"))
    steps.add(
        "quantize/encode_rabitq",
        dict(BITS=bits),
        (groups,),
        count * dim * RABITQ_ENCODING_COST,
        dict(count=count, width=dim // 4, n_list=len(anchors) - 1),  # The rotated mean follows the anchors.
        rotated=rotated,
        anchors=anchors,
        labels=labels,
        out=out,
    )


def throughput(steps: Steps, quantizer: str, out: Buffer, groups: int = 0) -> int:
    """Add a dispatch of nothing but a quantizer's arithmetic, and return its count of vec4 dot products.

    The caller times it. With ``groups`` of 0, its size follows from `PROBES_PER_SUBMISSION`.
    """
    products_per_group = PROBE_TURNS * shader_constant("quantize/throughput", "CHAINS") * THREADS
    work_per_group = 4 * products_per_group
    if not groups:
        groups = steps.gpu.submission_work // (PROBES_PER_SUBMISSION * work_per_group)
        groups = min(max(groups, 1), steps.gpu.max_groups)

    settings: dict[str, int | str] = dict(QUANTIZER=quantizer, METRIC=Metric.DOT, HALF=False)
    params = dict(turns=PROBE_TURNS)
    steps.add("quantize/throughput", settings, (groups,), groups * work_per_group, params, out=out)
    return groups * products_per_group
