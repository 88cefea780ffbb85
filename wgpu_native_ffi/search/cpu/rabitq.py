"""Encoding and searching RaBitQ codes with NumPy. shaders/quantize/rabitq_levels.wgsl has their packing."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import slices
from ...compute.engine import Numbers, Vectors
from ...compute.metrics import Metric, divisors
from ..keys import NO_KEY, Keys, pack, rows_of, unpack
from ..protocol import CodeSearcher
from ..rabitq.codec import Codec, Sums, factors
from ..request import SearchRequest
from ..rows.lists import InvertedLists, Labels, grouped
from ..rows.version import Version
from .searcher import centroid_searchers
from .store import HostVectors

# The best step for Gaussian values, by bits, in units of their RMS value; and the multiples of it to try
GAUSSIAN_STEPS = {2: 0.9957, 4: 0.3352}
TRIED = 0.8 + 0.45 * (np.arange(8) + 0.5) / 8
CACHED_VALUES = 2**17
# Queries become integers up to this, so that float64 sums them exactly, in whatever order BLAS takes.
QUERY_PEAK = 2**30


class NumpyRabitqSearcher(CodeSearcher):
    def __init__(self, store: HostVectors, lists: InvertedLists, codec: Codec) -> None:
        super().__init__(codec.list_metric)
        self._store = store
        self._lists = lists
        self._codec = codec
        self._coarse, self._assigning = centroid_searchers(
            store.tuning, codec.centroids, self.metric, Metric.SQEUCLIDEAN
        )
        self._shifts = np.arange(0, 8, codec.bits, dtype=np.uint8)[:, None]
        self._members: dict[int, Numbers] = {}  # The rows of each list

    def close(self) -> None:
        self._members = {}

    def _catch_up(self, old: Version | None, new: Version) -> None:
        self._members = dict(grouped(self._lists.labels))

    @cached_property
    def _anchors(self) -> Vectors:
        return self._codec.anchors()

    def encode(self, blocks: list[NDArray[Any]]) -> tuple[Labels, NDArray[np.uint32]]:
        vectors = np.concatenate(blocks, dtype=np.float32)
        labels = rows_of(self._assigning.nearest(vectors))
        parts = slices(len(vectors), CACHED_VALUES // vectors.shape[1] or 1)
        return labels, np.concatenate([self._encoded(vectors[part], labels[part]) for part in parts])

    def _encoded(self, vectors: Vectors, labels: Labels) -> NDArray[np.uint32]:
        codec, anchors = self._codec, self._anchors
        z = codec.rotation.of(vectors - codec.centroids[labels])
        zz, w, middle = _dots(z, z), anchors[labels], 2 ** (codec.bits - 1)
        unit = z / divisors(np.sqrt(zz / z.shape[1]))[:, None]
        codes = np.clip(np.floor(unit / _best_steps(unit, codec.bits)) + middle, 0, 2 * middle - 1)
        y = 2 * codes - (2 * middle - 1)
        sums = Sums(zz, _dots(y, z), _dots(y, w), _dots(z, w), y @ anchors[-1], z @ anchors[-1])
        spread = codes.astype(np.uint8).reshape(len(z), -1, len(self._shifts), 4) << self._shifts
        return codec.stored(
            np.bitwise_or.reduce(spread, axis=2).reshape(len(z), -1).view("<u4"), labels, sums
        )

    def _codes(self, rows: NDArray[np.uint32]) -> NDArray[np.float64]:
        """One value a dimension."""
        bits, words = self._codec.bits, self._codec.rotation.dim * self._codec.bits // 32
        shifted = rows[:, :words, None] >> self._shifts[:, 0] & np.uint32((2**bits - 1) * 0x01010101)
        return np.asarray(shifted.view(np.uint8).reshape(len(rows), -1), np.float64)

    def search(self, queries: Vectors, request: SearchRequest) -> Keys:
        tuning = self._store.tuning
        batch = min(
            tuning.block_pairs // max(request.k, request.nprobe), tuning.block_values // queries.shape[1]
        )
        with np.errstate(all="ignore"):
            return np.concatenate(
                [self._search(queries[part], request) for part in slices(len(queries), batch or 1)]
            )

    def _search(self, queries: Vectors, request: SearchRequest) -> Keys:
        codec, k, nprobe = self._codec, request.k, request.nprobe
        probes = self._coarse.search(queries, SearchRequest(request.metric, nprobe)).ravel()
        centroid_scores, labels = unpack(probes, Metric.DOT)
        rotated = codec.rotation.of(queries.astype(np.float64) - codec.mean)
        units = divisors(np.abs(rotated).max(axis=1, keepdims=True)) / QUERY_PEAK
        whole = np.rint(rotated / units)
        offsets = (2**codec.bits - 1) * whole.sum(axis=1, keepdims=True)  # From codes to levels
        best = np.full((len(queries), k), NO_KEY, np.int64)
        for label, places in grouped(labels):
            members, which = self._members.get(label, labels[:0]), places // nprobe
            members = members[request.mask.flags[members]] if request.mask else members
            size = min(self._store.tuning.block_pairs // len(which), 8 * CACHED_VALUES // rotated.shape[1])
            for part in slices(len(members), size or 1):
                rows = self._store.gather(members[part])
                scale, bias = factors(rows).T
                dots = (2 * (whole[which] @ self._codes(rows).T) - offsets[which]) * units[which]
                estimates = (centroid_scores[places, None] + (bias + scale * dots)).astype(np.float32)
                keys = np.hstack((best[which], pack(estimates, members[part], Metric.DOT)))
                keys.partition(k - 1)
                best[which] = keys[:, :k]
        return np.sort(best)


def _dots(a: Vectors, b: Vectors) -> Vectors:
    return np.asarray(np.einsum("ij,ij->i", a, b))


def _best_steps(unit: Vectors, bits: int) -> Vectors:
    """For rows whose RMS value is 1: the step whose levels have the greatest cosine with the row."""
    if bits == 1:
        return np.ones((1, 1), np.float32)
    sizes, steps, scores = np.abs(unit), (GAUSSIAN_STEPS[bits] * TRIED).astype(np.float32), []
    for step in steps:
        y = np.minimum(np.floor(sizes / step), 2 ** (bits - 1) - 1) + 0.5
        scores.append(_dots(y, sizes) ** 2 / _dots(y, y))
    return np.asarray(steps[np.argmax(scores, axis=0), None])
