"""The `CodeSearcher` of RaBitQ codes on the GPU. search/rabitq/codec.py explains the codes."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import regroup_rows
from ...compute import ops
from ...compute.metrics import Metric
from ...compute.steps import Steps
from ...errors import InputError
from ...gpu.internal import span_of
from ..protocol import CodeSearcher
from ..rabitq.codec import Codec, Sums
from ..rows.lists import InvertedLists, Labels
from ..rows.version import Version
from .assignment import chunks_as_runs, max_run_rows, progress_bytes
from .chunks import pad_columns
from .codes import Codes
from .launchers import kmeans, quantize
from .launchers.kmeans import RowRun
from .launchers.quantize import RABITQ_SUMS, DeviceRotation
from .lists import sort_by_list
from .quantizers import RabitqFloat32, RabitqInt8
from .screens import ScreenChooser
from .searcher import CentroidSearcher, PlannedSearcher
from .store import DeviceVectors

ROW_OVERHEAD_BYTES = 32  # This covers the norm, the label and the progress of a row that is being encoded.


class RabitqSearcher(PlannedSearcher, CodeSearcher):
    """Encodes rows as RaBitQ codes, and searches a store of such codes with the IVF strategies."""

    def __init__(self, store: DeviceVectors, lists: InvertedLists, codec: Codec) -> None:
        device = store.gpu.device
        rotated_dim = codec.rotation.dim
        # One binding holds each list's anchor and the rotated mean, and one pass must find all the probes.
        max_lists = min(store.gpu.max_binding_bytes // (4 * rotated_dim) - 1, store.tuning.max_k)
        if store.n_list > max_lists:
            raise InputError(
                f"On this device, a quantized index of {store.dim:,} dimensions has at most {max_lists:,} "
                f"lists, not {store.n_list:,}. Lower n_list."
            )
        self._lists = lists
        self._codec = codec
        code_words = rotated_dim * codec.bits // 32
        self._encoded_row_dtype = np.dtype([("sums", RABITQ_SUMS), ("codes", "<u4", (code_words,))])

        with ExitStack() as undo:
            self._centroid_searcher = CentroidSearcher(store, codec.centroids, codec.list_metric, undo)
            permutations, signs = codec.rotation
            sign_bits = (signs < 0).astype(np.uint32) << 31
            mean = pad_columns(codec.mean[None], 4 * store.width)
            anchors = codec.anchors()
            self._rotation = DeviceRotation(
                moves=undo.enter_context(device.upload(permutations | sign_bits)),
                mean=undo.enter_context(device.upload(mean)),
            )
            self._anchors = undo.enter_context(device.upload(anchors))

            # Both read the store's codes. They differ in how the queries are encoded.
            rows = Codes(store, RabitqFloat32(store.dim, codec.bits), rotation=self._rotation)
            int8 = Codes(store, RabitqInt8(store.dim, codec.bits))
            coarse = (lists, self._centroid_searcher.norms)
            super().__init__(codec.list_metric, ScreenChooser(rows, int8), coarse)
            self._cleanup = undo.pop_all()

    def _catch_up(self, old: Version | None, new: Version) -> None:
        self.store.finish_moves()
        sort_by_list(self.store, self._lists.all_labels)
        self._centroid_searcher.prepare_for(self.metric)
        super()._catch_up(old, new)

    def encode(self, blocks: list[NDArray[Any]]) -> tuple[Labels, NDArray[np.uint32]]:
        # Labelling changes the centroids' norms. The next search must restore them even if no row is added.
        self.invalidate()
        self._centroid_searcher.prepare_for(Metric.SQEUCLIDEAN)
        encoded = self.store.gpu.run_job(self._encode_blocks, blocks)

        labels = encoded["sums"]["label"]
        sums = Sums(*(encoded["sums"][name] for name in Sums._fields))
        return labels, self._codec.assemble_rows(encoded["codes"], labels, sums)

    def _encode_blocks(self, blocks: list[NDArray[Any]]) -> NDArray[Any]:
        """Return each row's sums and codes.

        This takes only scratch memory, so it works when the codes have filled the budget.
        """
        gpu = self.store.gpu
        dtype = blocks[0].dtype
        pitch = 4 * self.store.width
        out = np.empty(sum(len(block) for block in blocks), self._encoded_row_dtype)

        # A row needs its vector, two rotated copies in float32, and its result with a copy to read back.
        row_bytes = pitch * dtype.itemsize + 8 * self._rotation.dim + 2 * out.itemsize + ROW_OVERHEAD_BYTES
        max_rows = min(
            len(out),
            max(gpu.workspace_bytes() // row_bytes, 1),
            max_run_rows(self.store),
            quantize.max_rotated_vectors(gpu, self._rotation),
            gpu.max_binding_bytes // out.itemsize,
        )
        with (
            gpu.pooled_buffer((max_rows, pitch), dtype) as vectors,
            gpu.pooled_buffer(max_rows, np.float32) as norms,
        ):
            encoded_count = 0
            for group in regroup_rows(blocks, max_rows):
                count = 0
                for block in group:
                    vectors.view(count, count + len(block)).write(pad_columns(block, pitch, dtype))
                    count += len(block)
                run = RowRun(vectors, norms, range(count), 0, self.store.dim)
                self._encode_run(run, out[encoded_count : encoded_count + count])
                encoded_count += count
        return out

    def _encode_run(self, rows: RowRun, out: NDArray[Any]) -> None:
        """Label some rows, rotate their residuals, quantize those, and read the results into ``out``."""
        steps = Steps(self.store.gpu)
        count = len(out)
        centre = self._centroid_searcher.norms.centre
        centroids = chunks_as_runs(self._centroid_searcher.store)
        source = ops.SourceRows(span_of(rows.vectors.view(0, count)), 4 * rows.width, rows.half)

        rotated_bytes = 4 * self._rotation.dim * count
        sizes = (progress_bytes([rows]), 4 * count, rotated_bytes, rotated_bytes, out.nbytes)
        with steps.gpu.scratch(sizes) as (progress, labels, rotated, rotating, encoded):
            ops.norms(steps, source.values, source.dim, span_of(rows.norms), centre=centre, half=rows.half)
            kmeans.assign(steps, rows, centroids, Metric.SQEUCLIDEAN, centre, progress, labels)
            # The limit on n_list keeps all the centroids in one chunk.
            quantize.rotate(
                steps, self._rotation, source, count, rotated, rotating, centroids[0].vectors, labels
            )
            quantize.encode_rabitq(steps, self._codec.bits, rotated, self._anchors, labels, encoded)
            steps.run_and_read(encoded).copy_into(out.view(np.uint32))

    def close(self) -> None:
        super().close()
        self._cleanup.close()
