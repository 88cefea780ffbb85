"""The `CodeSearcher` of RaBitQ codes on the GPU. It searches them with the IVF strategies."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import regrouped
from ...compute import ops
from ...compute.metrics import Metric
from ...compute.steps import Steps
from ...errors import InputError
from ...gpu.internal import span_of
from ..protocol import CodeSearcher
from ..rabitq.codec import Codec, Sums
from ..rows.lists import InvertedLists, Labels
from ..rows.version import Version
from .assignment import max_piece_rows, progress_bytes, whole_chunks
from .chunks import padded
from .codes import Codes
from .launchers import kmeans, quantize
from .launchers.kmeans import RowRun
from .launchers.quantize import RABITQ_SUMS, DeviceRotation
from .lists import sort_by_list
from .quantizers import RabitqFloat32, RabitqInt8
from .screens import ScreenChooser
from .searcher import CentroidSearcher, PlannedSearcher
from .store import DeviceVectors


class RabitqSearcher(PlannedSearcher, CodeSearcher):
    def __init__(self, store: DeviceVectors, lists: InvertedLists, codec: Codec) -> None:
        gpu, (permutations, signs) = store.gpu, codec.rotation
        if store.n_list > (
            limit := min(gpu.binding_bytes // (4 * codec.rotation.dim) - 1, store.tuning.max_k)
        ):
            raise InputError(
                f"On this device, a quantized index of {store.dim:,} dimensions has at most {limit:,} lists, "
                f"not {store.n_list:,}. Lower n_list."
            )
        self._lists, self._codec = lists, codec
        self._encoded = np.dtype(
            [("sums", RABITQ_SUMS), ("codes", "<u4", (codec.rotation.dim * codec.bits // 32,))]
        )
        with ExitStack() as undo:
            self._coarse = CentroidSearcher(store, codec.centroids, codec.list_metric, undo)
            moves = permutations | (signs < 0).astype(np.uint32) << 31
            tables = moves, padded(codec.mean[None], 4 * store.width), codec.anchors()
            *rotation, self._anchors = (undo.enter_context(gpu.device.upload(each)) for each in tables)
            self._rotation = DeviceRotation(*rotation)
            rows = Codes(store, RabitqFloat32(store.dim, codec.bits), rotation=self._rotation)
            int8 = Codes(store, RabitqInt8(store.dim, codec.bits))
            super().__init__(codec.list_metric, ScreenChooser(rows, int8), (lists, self._coarse.norms))
            self._held = undo.pop_all()

    def _catch_up(self, old: Version | None, new: Version) -> None:
        self.store.settle()
        sort_by_list(self.store, self._lists.labels)
        self._coarse.prepare_for(self.metric)
        super()._catch_up(old, new)

    def encode(self, blocks: list[NDArray[Any]]) -> tuple[Labels, NDArray[np.uint32]]:
        self.invalidate()  # The centroids' norms change, and the rows may never be added.
        self._coarse.prepare_for(Metric.SQEUCLIDEAN)
        encoded = self.store.gpu.run_job(self._encode, blocks)
        labels, sums = encoded["sums"]["label"], Sums(*(encoded["sums"][name] for name in Sums._fields))
        return labels, self._codec.stored(encoded["codes"], labels, sums)

    def _encode(self, blocks: list[NDArray[Any]]) -> NDArray[Any]:
        """It takes only scratch memory, so it works when the codes have filled the budget."""
        gpu, dtype, pitch = self.store.gpu, blocks[0].dtype, 4 * self.store.width
        out, done = np.empty(sum(map(len, blocks)), self._encoded), 0
        row_bytes = pitch * dtype.itemsize + 8 * self._rotation.dim + 2 * out.itemsize + 32
        size = min(len(out), gpu.workspace() // row_bytes or 1, max_piece_rows(self.store))
        size = min(size, quantize.max_rotated(gpu, self._rotation), gpu.binding_bytes // out.itemsize)
        with (
            gpu.pooled_buffer((size, pitch), dtype) as vectors,
            gpu.pooled_buffer(size, np.float32) as norms,
        ):
            for group in regrouped(blocks, size):
                count = 0
                for block in group:
                    vectors.view(count, count := count + len(block)).write(padded(block, pitch, dtype))
                piece = RowRun(vectors, norms, range(count), 0, self.store.dim)
                self._encode_piece(piece, out[done : (done := done + count)])
        return out

    def _encode_piece(self, rows: RowRun, out: NDArray[Any]) -> None:
        steps, count, centre = Steps(self.store.gpu), len(out), self._coarse.norms.centre
        centroids, rotated_bytes = whole_chunks(self._coarse.store), 4 * self._rotation.dim * count
        source = ops.SourceRows(span_of(rows.vectors.view(0, count)), 4 * rows.width, rows.half)
        sizes = progress_bytes([rows]), 4 * count, rotated_bytes, rotated_bytes, out.nbytes
        with steps.gpu.scratch(sizes) as (progress, labels, rotated, rotating, encoded):
            ops.norms(steps, source.values, source.dim, span_of(rows.norms), centre=centre, half=rows.half)
            kmeans.assign(steps, rows, centroids, Metric.SQEUCLIDEAN, centre, progress, labels)
            quantize.rotate(
                steps, self._rotation, source, count, rotated, rotating, centroids[0].vectors, labels
            )
            quantize.encode_rabitq(steps, self._codec.bits, rotated, self._anchors, labels, encoded)
            steps.run_and_read(encoded).copy_into(out.view(np.uint32))

    def close(self) -> None:
        super().close()
        self._held.close()
