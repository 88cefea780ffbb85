"""Choosing rows that are far from those chosen before."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from ...._util.blocks import cut
from ....gpu.buffer import Buffer
from ...metrics import Metric
from ...protocol import Numbers
from .. import shaders
from ..steps import Steps, words
from ..store import Store
from .pieces import pieces_from, team_groups

HEADER, PICKS = 4, 128  # The words of Race in shaders/parts/race.wgsl


def far_rows(
    store: Store, distances: dict[int, Buffer], count: int, random: np.random.Generator | None
) -> Iterator[Numbers]:
    """With ``random``, those of k-means++. Without, each is the farthest, going on from ``distances``.

    Those are a buffer for each chunk, by its first row.
    """
    device, steps = store.device, Steps(store.device, store.hardware)
    seed = [0, 0] if random is None else random.integers(1, 2**32, 2).tolist()
    race_kernel = shaders.kernel(
        device, "race", METRIC=Metric.EUCLIDEAN, LANES=store.teams.lanes, HALF=store.half
    )
    with ExitStack() as held:
        newest = held.enter_context(device.zeros(4 * store.width))
        race = held.enter_context(device.zeros(HEADER + PICKS, np.uint32))
        race.view(0, 1).write([random is None])
        pieces, leaders = pieces_from(store, 0), []
        for piece in pieces:
            groups = team_groups(store, piece)
            leaders.append(held.enter_context(device.zeros((groups, 2), np.uint32)))
            steps.add(
                race_kernel,
                words(piece.first, piece.size, store.width, piece.start, *seed),
                *(newest, piece.chunk.vectors, race, distances[piece.chunk.start], leaders[-1]),
                groups=(groups,),
                work=piece.size * store.teams.work,
            )
        for piece, own in zip(pieces, leaders, strict=True):
            steps.add(
                shaders.kernel(device, "pick", HALF=store.half),
                words(piece.first, len(own), store.width, piece.start, own is leaders[-1]),
                *(newest, piece.chunk.vectors, race, own),
                groups=(1,),
                work=store.teams.work,
            )
        for part in cut(count, PICKS):
            steps.repeat(len(part))
            yield race.read()[HEADER : HEADER + len(part)].astype(np.intp)
