"""The dispatches that measure vectors."""

from __future__ import annotations

from ..._util.blocks import pieces
from ..._util.sizes import ceil_div
from ...gpu.internal import Span
from . import shaders
from .steps import Steps, words
from .tuning import SCAN_GROUPS, Teams


def add_lengths(
    steps: Steps,
    values: Span,
    dim: int,
    out: Span,
    piece: int | None = None,
    centre: Span | None = None,
    half: bool = False,
    pitch: int = 1,
) -> None:
    """Measure each row of ``values`` or, if a ``piece`` size is given, each piece of each row.

    The values are float32, or float16 if ``half``. The lengths go ``pitch`` floats apart.
    """
    hardware, piece, size = steps.hardware, piece or dim, 2 if half else 4
    row_pieces, teams = ceil_div(dim, piece), Teams.of(ceil_div(piece, 4))
    kernel = shaders.kernel(steps.device, "lengths", LANES=teams.lanes, CENTRED=centre is not None, HALF=half)

    def offset(nth: int) -> int:
        return size * (nth // row_pieces * dim + nth % row_pieces * piece)

    most = min(teams.most_vectors(hardware), hardware.window_bytes // (4 * max(piece, pitch)))
    for first, count in pieces(values.nbytes // (size * dim) * row_pieces, most):
        source, first_value = hardware.window(
            values.part(offset(first), offset(first + count) - offset(first)), size
        )
        target, first_length = hardware.window(out.part(4 * first * pitch, 4 * ((count - 1) * pitch + 1)))
        steps.add(
            kernel,
            words(count, dim, piece, row_pieces, first % row_pieces, first_value, first_length, pitch),
            *(source, centre or bytes(4), target),
            groups=(teams.groups(count, min(SCAN_GROUPS, hardware.groups)),),
            work=count * teams.work,
        )
