"""The version of a table's rows, and how everything that is computed from them catches up with it."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from typing import NamedTuple

_epochs = itertools.count(1)


class Version(NamedTuple):
    """Every change to a table raises one of these.

    Within an ``epoch``, a row keeps its number and its vector. No two tables share an epoch, and a
    compaction starts a new one. ``size`` counts the rows, removed ones included. ``edits`` counts how often
    a row has been removed or given other attributes.
    """

    epoch: int
    size: int
    edits: int = 0

    @staticmethod
    def start_epoch(size: int) -> Version:
        return Version(next(_epochs), size)

    @staticmethod
    def fixed(size: int) -> Version:
        """Return the version of rows that are in no table and never change, such as centroids."""
        return Version(0, size)


class Derived(ABC):
    """Something that is computed from the rows, such as norms, codes, a mask or plans.

    It is out of date from the start of a `sync` until its end. So after a failure or Ctrl-C, the next
    `sync` starts afresh, and no subclass has to undo anything.
    """

    synced: Version | None = None

    def is_current(self, version: Version) -> bool:
        """Tell whether `sync` can be skipped. Edits do not count, as they change no vector."""
        synced = self.synced
        return synced is not None and synced.epoch == version.epoch and synced.size == version.size

    def sync(self, version: Version) -> None:
        old = self.synced
        self.synced = None
        self._catch_up(old if old and old.epoch == version.epoch else None, version)
        self.synced = version

    def invalidate(self) -> None:
        """Make the next `sync` start afresh."""
        self.synced = None

    @abstractmethod
    def _catch_up(self, old: Version | None, new: Version) -> None:
        """What it has is still right for the rows of ``old``. None means that nothing can be kept."""
