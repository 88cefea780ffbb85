"""Keeps an index's folder up to date: it records each change, and now and then writes a new snapshot.

A *fold* writes a snapshot of the index as it is, so that opening it need not replay the records so far. The
records' *weight* stands for the time of that replay and for the disk space that a fold would free. A fold is
due when the weight has reached a share of the snapshot's size. So on average, a change costs the same at any
size of index.

A fold keeps the records since the snapshot before it. A read-only index that is no further behind than
those catches up without loading the whole index again.
"""

from __future__ import annotations

import os
import weakref
from contextlib import suppress
from functools import partial
from typing import Any

from ..._util.closing import change_then_commit
from ..._util.files import FilePath, checked_path, make_folder, open_regular, replace_file
from ..._util.locks import ForkSafeLock
from ..._util.progress import Progress
from ...errors import GpuError, StateError
from ..rows.changes import Append, Change, Remove, change_and_record
from .container import Reader
from .journal import Head, Journal, Position, new_snapshot_name
from .records import encode_change

MAX_WEIGHT_SHARE = 1 / 2  # A fold is due when the weight exceeds this share of the snapshot's bytes,
MIN_FOLDED_WEIGHT = 2**24  # and this many bytes.
MIN_RECORD_WEIGHT = 2**18  # Replaying even the smallest record takes longer than loading this many bytes.
# An addition is a *bulk load*, and goes straight to a snapshot, if its vectors exceed this share of the
# weight at which a fold is due. SQLite writes several times more slowly than a snapshot is written.
MIN_BULK_SHARE = 1 / 2


class FolderWriter:
    """The `ChangeLog` of a persisted index. It has the writer's lock until it is closed or collected.

    Changes are recorded while the table is locked for writing. Folds and new settings lock it only for
    reading, so that searches go on meanwhile, and this object's own lock keeps those apart.
    """

    def __init__(self, index: Any, journal: Journal, head: Head | None, writer_lock: Any) -> None:
        self._index = weakref.proxy(index)  # A cycle would keep a dropped index's memory and its lock.
        self._journal = journal
        self._head = head  # It is None until the first snapshot.
        self._release_lock = weakref.finalize(self, writer_lock.close)
        self._pid = os.getpid()
        self._guard = ForkSafeLock()
        self._retry_fold_at = 0  # After a fold has failed, the next one waits for this weight.

    @property
    def state(self) -> object:
        return self._head  # Every commit replaces the head.

    @property
    def head(self) -> Head:
        assert self._head
        return self._head

    def require_writable(self) -> None:
        if os.getpid() != self._pid:
            raise StateError("A forked process cannot change a persisted index, as its parent is the writer.")

    def refresh(self) -> bool:
        self.require_writable()
        return False  # The writer has every change.

    def record(self, change: Change) -> None:
        table = self._index._table
        assert change.ids is not None
        vector_bytes = len(change.ids) * table.dim * table.dtype.itemsize
        if isinstance(change, Append) and vector_bytes > MIN_BULK_SHARE * self._max_weight():
            self.record_all()
            return

        record = encode_change(table, change)
        weight = max(len(record), MIN_RECORD_WEIGHT)
        if isinstance(change, Remove):
            weight += vector_bytes
        head = self.head
        self._commit(head._replace(end=head.end.after(record), weight=head.weight + weight), record)

    def record_all(self, progress: Progress = None) -> None:
        self._index._table.sync()
        # This change takes a number but has no record, so that every reader loads the snapshot.
        number = self._head.end.number + 1 if self._head else 0
        position = Position(number, checksum=int.from_bytes(os.urandom(4)))
        self._write_snapshot(position, first_kept=number, progress=progress)

    def change_settings(self, changes: dict[str, Any]) -> None:
        change = partial(self._index._apply_settings, changes)
        if os.getpid() != self._pid:  # A forked process searches its own copy, as a reader does.
            change()
            return

        def record() -> None:
            self._commit(self.head._replace(settings=self._index._read_settings()))

        with self._guard.lock:
            undo = partial(self._index._apply_settings, self._index._read_settings())
            change_and_record(self, change, record, undo)

    def fold_if_due(self) -> None:
        if self._is_fold_due():
            with suppress(OSError, MemoryError, GpuError):  # The change is safe in the journal already.
                self._index._table.read(self._fold)

    def _max_weight(self) -> int:
        return max(int(MAX_WEIGHT_SHARE * self.head.snapshot_bytes), MIN_FOLDED_WEIGHT)

    def _is_fold_due(self) -> bool:
        return self.head.weight > max(self._max_weight(), self._retry_fold_at)

    def _fold(self) -> None:
        with self._guard.lock:
            if self._is_fold_due():  # Another thread may have done it.
                head = self.head
                self._retry_fold_at = head.weight + self._max_weight()  # A new snapshot resets this.
                self._write_snapshot(head.end, first_kept=head.start.number + 1)

    def _write_snapshot(self, position: Position, first_kept: int, progress: Progress = None) -> None:
        """Make the index's present contents the snapshot, and delete the records before ``first_kept``."""
        index = self._index
        name = new_snapshot_name()
        path = os.path.join(self._journal.folder, name)
        try:
            replace_file(path, partial(index._write_contents, progress=progress))
            with open_regular(path) as file:
                fingerprint = Reader(file, path).fingerprint()
            head = Head(
                index_id=self._head.index_id if self._head else os.urandom(8).hex(),
                snapshot=name,
                snapshot_bytes=os.path.getsize(path),
                fingerprint=fingerprint,
                start=position,
                end=position,
                weight=0,
                renumberings=index._table.ids.renumberings,
                settings=index._read_settings(),
            )
            self._commit(head, first_kept=first_kept)
            self._retry_fold_at = 0
        finally:
            self._journal.remove_unused_snapshots()

    def _commit(self, head: Head, record: bytes = b"", first_kept: int = 0) -> None:
        def has_committed() -> bool:
            """Tell whether an error or Ctrl-C came only after the commit."""
            with suppress(OSError, GpuError):
                return self._journal.read_head() == head
            return False  # If that is wrong, the next commit finds another head, and refuses.

        def adopt_head() -> None:
            self._head = head

        write_head = partial(self._journal.commit, self._head, head, record, first_kept)
        change_then_commit(write_head, has_committed, adopt_head)

    def close(self) -> None:
        self._release_lock()


def persist_index(index: Any, folder: FilePath, progress: Progress) -> None:
    """Write an index to a folder that has none, and make the index its writer."""
    table = index._table
    journal = Journal(os.path.abspath(checked_path(folder)))

    def persist_as_writer() -> None:
        if table.log:
            raise StateError("The index has a folder already. Only a copy of it can have another.")
        make_folder(journal.folder)
        writer = FolderWriter(index, journal, None, journal.take_writer_lock())

        def attach() -> None:
            journal.create()
            table.log = writer

        def detach() -> None:
            table.log = None
            writer.close()

        change_and_record(writer, attach, partial(writer.record_all, progress), detach)

    table.write(persist_as_writer)
