"""A store whose rows are codes themselves."""

from __future__ import annotations

from ....gpu.buffer import Buffer
from ...keys import MAX_ROWS
from ..kernels.quantize import Rotation
from ..quantizers.base import Quantizer
from .chunk import Chunk
from .codes import Codes
from .vectors import DeviceVectors


class StoredCodes(Codes):
    """The rows as one quantizer reads them. It can stand in for a `CodeCache` that takes no memory."""

    needed_bytes = 0

    def __init__(self, store: DeviceVectors, quantizer: Quantizer, rotation: Rotation | None = None) -> None:
        super().__init__(store, quantizer)
        self.rotation, self._is_wanted = rotation, False
        self.choice: bool | None = None

    def __getitem__(self, chunk: Chunk) -> tuple[Buffer, Buffer]:
        return chunk.vectors, chunk.vectors

    def update(self, centre: Buffer | None) -> None:
        self._is_wanted = self._is_wanted_for(self.store.count)

    def _is_wanted_for(self, count: int) -> bool:
        return self.quantizer.pays(self.store.gpu, count) if self.choice is None else self.choice

    def possible(self) -> list[Quantizer]:
        return [self.quantizer] if self._is_wanted_for(MAX_ROWS) else []

    def needs_update(self) -> bool:
        return False

    def pin(self) -> bool:
        return self._is_wanted

    def unpin(self) -> None: ...

    def drop(self) -> None: ...
