"""The codes of a `Prefix` quantizer, which is fitted to the rows, and again when they have drifted."""

from __future__ import annotations

from collections.abc import Container
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ...._util.sizes import ceil_div
from ....errors import OutOfMemoryError
from ....gpu.buffer import Buffer
from ....gpu.internal import Block, span_of
from ...inverted_lists import LISTS_PER_PROBE
from ...metrics import Metric
from ...protocol import Vectors
from ..quantizers.base import Quantizer
from ..quantizers.int8 import DIMS
from ..quantizers.prefix import Prefix
from ..quantizers.prefix_fit import PROBES, STEP, Directions, Thresholds, fit, principal_axes, sampled
from .code_cache import CodeCache
from .vectors import DeviceVectors

CHECKED_GROWTH = 9 / 8  # Drift is looked for after a compaction, and whenever the rows have grown by this.
# How much the tails' share of the energy may grow, in the rows and in a batch of queries
MAX_DRIFT, MAX_QUERY_DRIFT = 0.02, 0.15


class PrefixCache(CodeCache):
    def __init__(self, store: DeviceVectors) -> None:
        super().__init__(store)
        self.fitted: Prefix | None = None
        self._origin: Vectors | None = None  # The centre, on the host
        self._tail_share = 0.0  # Of the rows that it was fitted to
        self._fitted_count = 0
        self._checked_at = -1, 0  # The store's epoch and count
        self._awaited_bytes = 0  # If memory was too short for a fit, how much must be free; otherwise 0

    def needs_update(self) -> bool:
        return 0 < self._awaited_bytes <= self._pool.available or super().needs_update()

    def refit(self, metric: Metric, centre: Buffer | None, thresholds: Thresholds) -> None:
        """If that is due. `update` must follow."""
        store, (epoch, count) = self.store, self._checked_at
        self._awaited_bytes, smallest = 0, store.count * (store.gpu.tuning.forced_components or STEP)
        if not self._may_pay():
            self.fitted, self._fitted_count, self._checked_at = None, 0, (-1, 0)
        elif epoch == store.epoch and store.count < CHECKED_GROWTH * count:
            return
        elif self._pool.available < smallest:  # No codes would fit, and the fit's search would be slow.
            self._awaited_bytes = smallest
        else:
            try:
                self._origin = None if centre is None else centre.read()[: store.dim]
                with np.errstate(under="ignore"):
                    if not self._is_current(epoch != store.epoch):
                        self._fit(metric, thresholds)
                self._checked_at = store.epoch, store.count
            except OutOfMemoryError:
                self._awaited_bytes = 2 * self._pool.available + 1

    def _may_pay(self) -> bool:
        store, tuning = self.store, self.store.gpu.tuning
        is_large = tuning.forced_components or store.count * store.dim >= tuning.min_prefix_values
        # Longer rows would take more roundings than encode_prefix.wgsl allows for.
        return bool(is_large and store.count and store.dim <= DIMS[-1] and super()._wanted())

    def _is_current(self, is_compacted: bool) -> bool:
        """The pass rate follows the count of rows. After a compaction, they may all be other rows."""
        if not self._fitted_count / 2 < self.store.count < 2 * self._fitted_count:
            return False
        if not self.fitted:
            return not is_compacted
        return self._share_of(sampled(self.store, PROBES)) <= self._tail_share + MAX_DRIFT

    def _fit(self, metric: Metric, thresholds: Thresholds) -> None:
        store, m = self.store, self.store.gpu.tuning.forced_components
        if m:
            fitted: Prefix | None = Prefix(principal_axes(self._units(sampled(store, PROBES)))[: m - 1], 1)
        else:
            visited = ceil_div(store.count, LISTS_PER_PROBE) if store.n_list else store.count
            fitted = fit(store, metric, self._origin, thresholds, visited)
        if fitted and fitted.packed_basis().nbytes > store.gpu.binding_bytes:
            fitted = None
        self.drop()
        self._fitted_count, self.fitted = 0, fitted
        self._tail_share = self._share_of(sampled(store, PROBES))
        self._fitted_count = store.count

    def _units(self, vectors: NDArray[Any]) -> Vectors:
        return Directions.of(vectors, self._origin).units

    def _share_of(self, vectors: NDArray[Any]) -> float:
        return self.fitted.tail_share(self._units(vectors)) if self.fitted else 0

    def is_like(self, queries: NDArray[Any]) -> bool:
        """Do these lie as near to the leading axes as the rows do, roughly?"""
        with np.errstate(under="ignore"):
            return self._share_of(queries) <= self._tail_share + MAX_QUERY_DRIFT

    def _wanted(self) -> Quantizer | None:
        return self.fitted

    def possible(self) -> list[Quantizer]:
        return [self.fitted] if self.fitted and self.blocks else []

    def encode(self, centre: Buffer | None) -> None:
        assert self.fitted
        self.fitted.uploaded = self.fitted.uploaded or self.store.gpu.device.upload(
            self.fitted.packed_basis()
        )
        super().encode(centre)

    @property
    def _basis(self) -> Buffer | None:
        return self.quantizer.uploaded if isinstance(self.quantizer, Prefix) else None

    def _all_blocks(self) -> tuple[Block, ...]:
        return (*super()._all_blocks(), *([span_of(self._basis).block] if self._basis else []))

    def drop(self, keeping: Container[Buffer] = ()) -> None:
        super().drop(keeping)
        if (basis := self._basis) and not (keeping and span_of(basis).block.handle):
            cast(Prefix, self.quantizer).uploaded = None
            basis.close()
