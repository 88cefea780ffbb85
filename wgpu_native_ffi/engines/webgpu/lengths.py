"""The dispatches that measure vectors."""

from __future__ import annotations

from ...blocks import pieces
from ...gpu.memory import Span
from ...sizes import ceil_div
from . import shaders
from .steps import Steps, words
from .tuning import SCAN_GROUPS, Teams


def add_lengths(
    steps: Steps, values: Span, dim: int, out: Span, piece: int | None = None, centre: Span | None = None
) -> None:
    """Measure each row of ``values`` or, if a ``piece`` size is given, each piece of each row."""
    hardware, piece = steps.hardware, piece or dim
    row_pieces, teams = ceil_div(dim, piece), Teams.of(ceil_div(piece, 4))
    kernel = shaders.kernel(steps.device, "lengths", LANES=teams.lanes, CENTRED=centre is not None)

    def offset(nth: int) -> int:
        return 4 * (nth // row_pieces * dim + nth % row_pieces * piece)

    most = min(teams.most_vectors(hardware), hardware.window_bytes // (4 * piece))
    for first, count in pieces(values.nbytes // (4 * dim) * row_pieces, most):
        source, first_value = hardware.window(
            values.part(offset(first), offset(first + count) - offset(first))
        )
        target, first_length = hardware.window(out.part(4 * first, 4 * count))
        steps.add(
            kernel,
            words(count, dim, piece, row_pieces, first % row_pieces, first_value, first_length),
            *(source, centre or bytes(4), target),
            groups=(teams.groups(count, min(SCAN_GROUPS, hardware.groups)),),
            work=count * teams.work,
        )
