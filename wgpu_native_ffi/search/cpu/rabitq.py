"""Encodes and searches RaBitQ codes with NumPy.

search/rabitq/codec.py derives the estimator, and defines the symbols z, y and v that are used here. Its
`Sums` defines w and m. A *code* u of b bits stands for the odd *level* y = 2u - (2^b - 1).

The codes are packed as shaders/quantize/rabitq_levels.wgsl reads them. A 32-bit word holds 8 / b groups of
four dimensions. Dimension 4j + i of the word is in byte i, from bit b * j.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import split_slices
from ...compute.engine import Indices, Vectors
from ...compute.metrics import Metric, nonzero_divisors
from ..keys import NO_KEY, Keys, pack, rows_of, unpack
from ..protocol import CodeSearcher
from ..rabitq.codec import Codec, Sums, scales_and_biases
from ..request import SearchRequest
from ..rows.lists import InvertedLists, Labels, group_by_label
from ..rows.version import Version
from .searcher import make_centroid_searchers
from .store import HostVectors

# The best quantization step for Gaussian values, in units of their RMS value, by the bits of a code
GAUSSIAN_STEPS = {2: 0.9957, 4: 0.3352}
# The encoder tries these multiples of that step for each row: eight, evenly spaced between 0.8 and 1.25.
STEP_MULTIPLES = 0.8 + 0.45 * (np.arange(8) + 0.5) / 8

ENCODED_VALUES = 2**17  # The encoder takes this many values at a time, so that they stay in the CPU's cache.
UNPACKED_VALUES = 2**20  # A search unpacks at most this many codes at a time.
# A query is scaled and rounded to integers of up to this magnitude. float64 then sums its products with the
# codes exactly, so the result does not depend on the order in which BLAS adds.
MAX_QUERY_INTEGER = 2**30


class NumpyRabitqSearcher(CodeSearcher):
    """Encodes rows, and finds the rows with the best estimated scores in the lists that a query probes."""

    def __init__(self, store: HostVectors, lists: InvertedLists, codec: Codec) -> None:
        super().__init__(codec.list_metric)
        self._store = store
        self._lists = lists
        self._codec = codec
        # Both search the centroids: the first for the lists that a query probes, the second for a row's list.
        self._probing_searcher, self._assigning_searcher = make_centroid_searchers(
            store.tuning, codec.centroids, self.metric, Metric.SQEUCLIDEAN
        )
        # The bit at which each group of a word starts within its bytes, with the shape (groups, 1)
        self._group_shifts = np.arange(0, 8, codec.bits, dtype=np.uint8)[:, None]
        self._rows_by_list: dict[int, Indices] = {}

    def close(self) -> None:
        self._rows_by_list = {}

    def _catch_up(self, old: Version | None, new: Version) -> None:
        self._rows_by_list = dict(group_by_label(self._lists.labels))

    @cached_property
    def _anchors(self) -> Vectors:
        """The anchor of each list, followed by the rotated mean as one more row."""
        return self._codec.anchors()

    def encode(self, blocks: list[NDArray[Any]]) -> tuple[Labels, NDArray[np.uint32]]:
        vectors = np.concatenate(blocks, dtype=np.float32)
        labels = rows_of(self._assigning_searcher.search_nearest(vectors))
        parts = split_slices(len(vectors), max(ENCODED_VALUES // vectors.shape[1], 1))
        return labels, np.concatenate([self._encode_block(vectors[part], labels[part]) for part in parts])

    def _encode_block(self, vectors: Vectors, labels: Labels) -> NDArray[np.uint32]:
        """Return the vectors, whose lists are ``labels``, as rows of the store."""
        codec = self._codec
        row_anchors = self._anchors[labels]
        rotated_mean = self._anchors[-1]

        # z, the codes and y all have the shape (rows, rotated dim).
        z = codec.rotation.rotate(vectors - codec.centroids[labels])
        z_squares = _row_dots(z, z)
        rms_values = np.sqrt(z_squares / z.shape[1])
        normalized = z / nonzero_divisors(rms_values)[:, None]

        steps = _choose_steps(normalized, codec.bits)
        first_positive_code = 2 ** (codec.bits - 1)
        max_code = 2**codec.bits - 1
        codes = np.clip(np.floor(normalized / steps) + first_positive_code, 0, max_code)
        y = 2 * codes - max_code

        sums = Sums(
            zz=z_squares,
            yz=_row_dots(y, z),
            yw=_row_dots(y, row_anchors),
            zw=_row_dots(z, row_anchors),
            ym=y @ rotated_mean,
            zm=z @ rotated_mean,
        )
        return codec.assemble_rows(self._pack_codes(codes), labels, sums)

    def _pack_codes(self, codes: NDArray[Any]) -> NDArray[np.uint32]:
        """Pack codes of shape (rows, rotated dim) into words of shape (rows, words)."""
        row_count = len(codes)
        # The shape is (rows, words, groups of a word, bytes of a word).
        by_group = codes.astype(np.uint8).reshape(row_count, -1, len(self._group_shifts), 4)
        word_bytes = np.bitwise_or.reduce(by_group << self._group_shifts, axis=2)
        words: NDArray[np.uint32] = word_bytes.reshape(row_count, -1).view("<u4")
        return words

    def _unpack_codes(self, stored_rows: NDArray[np.uint32]) -> NDArray[np.float64]:
        """Return the codes of some rows of the store, with the shape (rows, rotated dim)."""
        bits = self._codec.bits
        word_count = self._codec.rotation.dim * bits // 32
        low_bits_of_each_byte = np.uint32((2**bits - 1) * 0x01010101)
        # The shape is (rows, words, groups of a word), and each entry has a group's codes as its four bytes.
        groups = (stored_rows[:, :word_count, None] >> self._group_shifts[:, 0]) & low_bits_of_each_byte
        return np.asarray(groups.view(np.uint8).reshape(len(stored_rows), -1), np.float64)

    def search(self, queries: Vectors, request: SearchRequest) -> Keys:
        tuning = self._store.tuning
        keys_per_query = max(request.k, request.nprobe)
        batch_size = min(tuning.block_pairs // keys_per_query, tuning.block_values // queries.shape[1])
        batches = split_slices(len(queries), batch_size or 1)
        with np.errstate(all="ignore"):
            return np.concatenate([self._search_batch(queries[batch], request) for batch in batches])

    def _search_batch(self, queries: Vectors, request: SearchRequest) -> Keys:
        """Return each query's top k by estimate = the centroid's score + bias + scale * <y, v>."""
        codec = self._codec
        k = request.k
        nprobe = request.nprobe

        # Probe i belongs to query i // nprobe. Unpacked as similarities, squared distances come out negated,
        # which is how the estimates need them.
        probes = self._probing_searcher.search(queries, SearchRequest(request.metric, nprobe)).ravel()
        centroid_scores, probed_labels = unpack(probes, Metric.DOT)

        # Each query's v becomes unit * integers. With y = 2u - max code, that gives
        #     <y, v> = (2 <u, integers> - max code * sum(integers)) * unit
        rotated = codec.rotation.rotate(queries.astype(np.float64) - codec.mean)
        units = nonzero_divisors(np.abs(rotated).max(axis=1, keepdims=True)) / MAX_QUERY_INTEGER
        integers = np.rint(rotated / units)
        offsets = (2**codec.bits - 1) * integers.sum(axis=1, keepdims=True)

        top_keys = np.full((len(queries), k), NO_KEY, np.int64)
        max_unpacked_rows = UNPACKED_VALUES // rotated.shape[1]
        for label, probe_numbers in group_by_label(probed_labels):
            query_numbers = probe_numbers // nprobe
            rows = self._rows_by_list.get(label)
            if rows is None:  # The list is empty.
                continue
            if request.mask:
                rows = rows[request.mask.flags[rows]]

            block_size = min(self._store.tuning.block_pairs // len(query_numbers), max_unpacked_rows)
            for part in split_slices(len(rows), block_size or 1):
                stored_rows = self._store.gather(rows[part])
                scale, bias = scales_and_biases(stored_rows).T
                # The dot products <y, v> and the estimates have the shape (queries, rows).
                dots = 2 * (integers[query_numbers] @ self._unpack_codes(stored_rows).T)
                dots -= offsets[query_numbers]
                dots *= units[query_numbers]
                estimates = (centroid_scores[probe_numbers, None] + (bias + scale * dots)).astype(np.float32)

                keys = np.hstack((top_keys[query_numbers], pack(estimates, rows[part], Metric.DOT)))
                keys.partition(k - 1)
                top_keys[query_numbers] = keys[:, :k]
        return np.sort(top_keys)


def _row_dots(a: Vectors, b: Vectors) -> Vectors:
    """Return the dot product of each row of ``a`` with the same row of ``b``."""
    return np.asarray(np.einsum("ij,ij->i", a, b))


def _choose_steps(normalized: Vectors, bits: int) -> Vectors:
    """Return, as a column, the quantization step whose levels have the greatest cosine with each row.

    The rows must have an RMS value of 1.
    """
    if bits == 1:  # A single bit is the value's sign, whatever the step.
        return np.ones((1, 1), np.float32)

    # A level has the sign of its value, so the cosine depends only on the magnitudes.
    magnitudes = np.abs(normalized)
    steps = (GAUSSIAN_STEPS[bits] * STEP_MULTIPLES).astype(np.float32)
    scores = []
    for step in steps:
        half_levels = np.minimum(np.floor(magnitudes / step), 2 ** (bits - 1) - 1) + 0.5  # |y| / 2
        # This is the squared cosine times the row's squared norm, which is the same for every step.
        scores.append(_row_dots(half_levels, magnitudes) ** 2 / _row_dots(half_levels, half_levels))
    return np.asarray(steps[np.argmax(scores, axis=0), None])
