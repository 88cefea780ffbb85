"""Runs of rows that are short enough for one dispatch of each k-means kernel."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...._util.blocks import pieces
from ...protocol import Numbers
from ..chunk import Chunk
from ..store import Store
from ..tuning import TILES

NOTE_BYTES = 16  # Note in shaders/assign.wgsl
# Workgroups that stride over a piece
PIECE_GROUPS = 2048


class Piece(NamedTuple):
    """``size`` rows of a chunk that is in order, from its slot ``first``."""

    chunk: Chunk
    first: int
    size: int

    @property
    def start(self) -> int:
        return self.chunk.start + self.first

    @property
    def rows(self) -> Numbers:
        return np.arange(self.start, self.start + self.size)


def pieces_from(store: Store, start: int) -> list[Piece]:
    """They depend on the GPU's speed and room, so no rounding may depend on them."""
    hardware, widest = store.hardware, max(TILES, key=lambda tile: tile.queries)
    most = min(
        min(store.room.headroom // 4, hardware.window_bytes) // NOTE_BYTES,
        min(hardware.submission_work // (2 * widest.work(store.width)) or 1, hardware.groups) * widest.rows,
        store.most_exact_pairs,
    )
    skipped = [(chunk, min(max(start - chunk.start, 0), chunk.used)) for chunk in store.chunks]
    return [
        Piece(chunk, skip + first, size)
        for chunk, skip in skipped
        for first, size in pieces(chunk.used - skip, most)
    ]


def team_groups(store: Store, piece: Piece) -> int:
    return store.teams.groups(piece.size, min(PIECE_GROUPS, store.hardware.groups))
