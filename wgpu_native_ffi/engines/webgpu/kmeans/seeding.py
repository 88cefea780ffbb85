"""k-means++ sampling: choosing rows that are far from those chosen before."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack

import numpy as np

from ...._util.blocks import cut
from ....gpu.buffer import Buffer
from ....gpu.internal import shader_dtype
from ...protocol import Numbers
from ..kernels import kmeans
from ..kernels.steps import Steps
from ..storage.vectors import DeviceVectors
from .assignment import pieces_from


def seeds(store: DeviceVectors, k: int, random: np.random.Generator) -> Generator[Numbers, None, None]:
    with ExitStack() as held:
        zeros = store.gpu.device.zeros
        distances = {each.vectors: held.enter_context(zeros(each.used)) for each in store.chunks}
        yield from sample_by_distance(store, distances, k, random)


def sample_by_distance(
    store: DeviceVectors, distances: dict[Buffer, Buffer], count: int, random: np.random.Generator | None
) -> Generator[Numbers, None, None]:
    """Rows by k-means++ sampling; or without ``random``, by farthest-first traversal from ``distances``.

    ``distances`` has a buffer for each chunk, under the chunk's vectors.
    """
    device, steps, pieces = store.gpu.device, Steps(store.gpu), pieces_from(store)
    seed = [0, 0] if random is None else random.integers(1, 2**32, 2).tolist()
    state = np.zeros((), shader_dtype("kmeans/seeding", "Seeding"))
    state["has_distances"] = random is None
    with ExitStack() as held:
        newest = held.enter_context(device.zeros(4 * store.width))
        choice = shader_dtype("kmeans/seeding", "Choice")
        bests = {piece: held.enter_context(device.zeros(piece.groups(steps), choice)) for piece in pieces}
        on_gpu = kmeans.Seeding(newest, held.enter_context(device.upload(state)), bests)
        for piece in pieces:
            kmeans.seed_distances(steps, piece, seed, on_gpu, distances[piece.vectors])
        for piece in pieces:
            kmeans.seed_choose(steps, piece, on_gpu, piece is pieces[-1])
        for part in cut(count, len(state["chosen"])):
            steps.repeat(len(part))
            yield on_gpu.seeding.read()["chosen"][: len(part)].astype(np.intp)
