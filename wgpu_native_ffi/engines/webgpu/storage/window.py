"""Encoding a few appended rows, with dispatches that were bound for the additions before."""

from __future__ import annotations

from ..kernels.steps import Steps
from .codes import Codes

WINDOW_ROWS = 4096


class Window:
    """Some of the last chunk's slots, from the first that has no codes.

    The ``kinds`` of codes are all up to date but for the same last rows. Its owner drops it whenever a
    chunk or the centre changes.
    """

    def __init__(self, kinds: list[Codes]) -> None:
        self.kinds, self._store = kinds, kinds[0].store
        self._slots = range(self.new_rows().start, len(self._store.chunks[-1].vectors))[:WINDOW_ROWS]
        self._steps: Steps | None = None
        self._blocks = [codes.blocks for codes in kinds]

    def is_of(self, kinds: list[Codes]) -> bool:
        return self._blocks == [codes.blocks for codes in kinds]

    def new_rows(self) -> range:
        chunk = self._store.chunks[-1]
        return range(self.kinds[0].encoded[chunk.vectors], chunk.used)

    def holds_new_rows(self) -> bool:
        return self._store.chunks[-1].used <= self._slots.stop

    def new_steps(self) -> Steps:
        """They encode the rows that their variable "encoded" names. Call `note_encoded` after a run."""
        steps = Steps(self._store.gpu)
        for codes in self.kinds:
            codes.add_encoding(steps, self._store.chunks[-1], self._slots, codes.centre)
        return steps

    def encode(self) -> None:
        self._steps = self._steps or self.new_steps()
        self._steps.update("encoded", self.new_rows())
        self._steps.run()
        self.note_encoded()

    def note_encoded(self) -> None:
        chunk = self._store.chunks[-1]
        for codes in self.kinds:
            codes.encoded[chunk.vectors] = chunk.used
