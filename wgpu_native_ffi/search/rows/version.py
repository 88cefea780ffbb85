"""Defines the version of a table's rows, and how everything that is computed from them catches up with it."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from typing import NamedTuple

_epochs = itertools.count(1)  # All tables draw their epochs from here. Epoch 0 is for `Version.fixed`.


class Version(NamedTuple):
    """Identifies one state of a table's rows. Every change to the table raises at least one of the fields.

    An *epoch* is the time between two compactions. Within it, a row keeps its number and its vector. No two
    tables share an epoch.
    """

    epoch: int
    size: int  # The number of rows, including the removed ones
    edits: int = 0  # How often, in this epoch, a row has been removed or has had its attributes set

    @staticmethod
    def start_epoch(size: int) -> Version:
        """Return the first version of a new epoch, which begins with ``size`` rows."""
        return Version(next(_epochs), size)

    @staticmethod
    def fixed(size: int) -> Version:
        """Return the version of rows that are in no table and never change, such as centroids."""
        return Version(epoch=0, size=size)


class Derived(ABC):
    """The base of everything that is computed from a table's rows, such as norms, codes, a mask or plans.

    The object counts as out of date from the start of a `sync` until its end. So after a failure or Ctrl-C,
    the next `sync` starts afresh, and no subclass has to undo anything.
    """

    # The version of the last complete `sync`. None means that nothing is valid.
    synced: Version | None = None

    def is_current(self, version: Version) -> bool:
        """Return whether `sync` can be skipped. Edits are ignored, because they change no vector."""
        synced = self.synced
        return synced is not None and synced.epoch == version.epoch and synced.size == version.size

    def sync(self, version: Version) -> None:
        """Bring this object up to date with the rows at ``version``."""
        old = self.synced
        self.synced = None
        if old is not None and old.epoch != version.epoch:
            old = None  # The rows have been renumbered, so nothing can be kept.
        self._catch_up(old, version)
        self.synced = version

    def invalidate(self) -> None:
        """Make the next `sync` start afresh."""
        self.synced = None

    @abstractmethod
    def _catch_up(self, old: Version | None, new: Version) -> None:
        """Compute what is missing for the rows at ``new``.

        What was computed for the rows at ``old`` is still valid. If ``old`` is None, nothing can be kept.
        """
