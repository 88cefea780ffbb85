"""A store's rows as a quantizer encodes them. Encoding waits for a search, so small additions are cheap."""

from __future__ import annotations

from abc import ABC, abstractmethod

from ....gpu.buffer import Buffer
from ....gpu.internal import Block, span_of
from ...centre import centre_of
from ...metrics import Metric
from ..kernels.ops import Source
from ..kernels.quantize import Encoded, Rotation
from ..kernels.steps import Steps
from ..quantizers.base import Quantizer
from ..quantizers.float32 import Float32
from .chunk import Chunk, padded
from .vectors import DeviceVectors


class Codes(ABC):
    """``centre`` is what has been subtracted from the rows. None is the origin."""

    is_forced = False  # Has the user asked for them, even where they do not pay?
    blocks: tuple[Block, ...] = ()  # Those of a cache, which the pool may evict
    rotation: Rotation | None = None  # What queries go through before they meet these codes

    def __init__(self, store: DeviceVectors, quantizer: Quantizer) -> None:
        self.store, self.quantizer = store, quantizer
        self.centre: Buffer | None = None
        self.encoded: dict[Buffer, int] = {}  # How many slots are up to date, by a chunk's vectors
        self._epoch = store.epoch

    @abstractmethod
    def __getitem__(self, chunk: Chunk) -> tuple[Buffer, Buffer]:
        """Its codes and their info."""

    def close(self) -> None:  # noqa: B027
        """Free what it holds beside the store."""

    def encode(self, centre: Buffer | None) -> None:
        """The slots that are not up to date."""
        store, steps = self.store, None
        if centre is not self.centre or self._epoch != store.epoch:
            self.encoded, self.centre, self._epoch = {}, centre, store.epoch
        for chunk in store.chunks:
            if rows := range(self.encoded.get(chunk.vectors, 0), chunk.used):
                self.add_encoding(steps := steps or Steps(store.gpu), chunk, rows, centre)
        if steps:
            steps.run()
        self.encoded = {chunk.vectors: chunk.used for chunk in store.chunks}

    def encode_for(self, steps: Steps, centre: Buffer | None) -> None:
        """All the rows, for the centre of another store. The next `encode` undoes that."""
        self.encoded = {}
        for chunk in self.store.chunks:
            self.add_encoding(steps, chunk, range(chunk.used), centre)

    def add_encoding(self, steps: Steps, chunk: Chunk, rows: range, centre: Buffer | None) -> None:
        codes, info = self[chunk]
        source = Source(span_of(chunk.vectors), 4 * self.store.width, self.store.half)
        out = Encoded(span_of(codes), span_of(info), info.nbytes // len(info))
        self.quantizer.encode(steps, source, rows, centre, out)


class Norms(Codes):
    """The rows themselves, with their norms: from a centre for a distance, and otherwise from the origin."""

    def __init__(self, store: DeviceVectors) -> None:
        super().__init__(store, Float32(store.dim))
        self._memory = store.gpu.device.zeros(4 * store.width)  # For the centre, before rows fill the budget
        self._rows_centre: Buffer | None = None  # A new view of that for each new centre
        self._centred_at = -1, 0  # The store's epoch and count

    def __getitem__(self, chunk: Chunk) -> tuple[Buffer, Buffer]:
        return chunk.vectors, chunk.norms

    def update(self, metric: Metric) -> None:
        store, (epoch, count) = self.store, self._centred_at
        store.settle()
        if metric.is_distance and (epoch != store.epoch or store.count >= 2 * count):
            if (point := centre_of(store, store.dim)) is not None:
                self._memory.write(padded(point[None], store.pitch)[0])
            self._rows_centre = None if point is None else self._memory.view()
            self._centred_at = store.epoch, store.count
        self.encode(self._rows_centre if metric.is_distance else None)

    def close(self) -> None:
        self._memory.close()
