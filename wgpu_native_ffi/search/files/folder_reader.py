"""Opens a persisted index from its snapshot and its journal, and lets a read-only one catch up."""

from __future__ import annotations

import errno
import os
import weakref
from contextlib import ExitStack, closing
from typing import Any, NoReturn

from ..._util.checks import checked_bool
from ..._util.closing import close_on_failure
from ..._util.files import FilePath, checked_path, open_regular
from ..._util.progress import Progress
from ...compute.choice import DeviceChoice
from ...errors import IndexFileError, InputError, StateError
from ..rows.editing import apply_under_lock
from ..rows.table import Table
from .container import Reader
from .contents import IN_MEMORY, SavedIndex
from .folder_writer import FolderWriter
from .journal import Head, Journal, Position
from .loading import load_saved
from .records import decode_change

# A reader starts again if the writer deletes what it is about to read. It gives up after this many tries.
MAX_LOADS = 20


def open_index(
    folder: FilePath,
    *,
    read_only: bool = False,
    device: DeviceChoice = None,
    progress: Progress = None,
    originals: FilePath = IN_MEMORY,
) -> Any:
    """Open an index that ``persist`` has written to a folder, with every change that had returned.

    :param folder: the index's folder.
    :param read_only: whether to open it as a reader, which sees later changes when it calls ``refresh``.
        Otherwise this becomes the index's only writer until it is closed, and its changes are durable too.
    :param device: the device that holds and searches the index, as for `FlatIndex`.
    :param progress: a function that is called with the number of the snapshot's rows read so far and their
        total.
    :param originals: where a `QuantizedIndex` keeps its working copy of the originals: ``"memory"`` or a
        folder.
    :returns: an index of the kind that was persisted.
    :raises FileNotFoundError: if no index has been persisted in the folder.
    :raises IndexFileError: if a file is damaged or missing, belongs to another index, or is from a newer
        release.
    :raises StateError: if the index has a writer already, unless ``read_only`` is set.
    """
    journal = Journal(os.path.abspath(checked_path(folder)))
    if os.path.isfile(journal.folder):
        raise NotADirectoryError(
            errno.ENOTDIR, "Not a directory. load_index opens a saved file", journal.folder
        )
    if originals is None:
        raise InputError('originals must be "memory" or a folder.')
    if checked_bool("read_only", read_only):
        index, head = _load_latest(journal, device, progress, originals)
        index._table.log = FolderReader(index, journal, head, originals)
        return index

    journal.require_head()  # Any other folder must not get a lock file.
    with ExitStack() as undo:
        writer_lock = undo.enter_context(closing(journal.take_writer_lock()))
        index, head = _load_latest(journal, device, progress, originals)
        undo.enter_context(index)
        journal.remove_unused_snapshots()
        index._table.log = FolderWriter(index, journal, head, writer_lock)
        undo.pop_all()
    return index


def _load_latest(
    journal: Journal, device: DeviceChoice, progress: Progress, originals: FilePath
) -> tuple[Any, Head]:
    """Return a new index with the folder's present contents, and the head that describes them."""
    for _ in range(MAX_LOADS):
        head = journal.require_head()
        try:
            return _load(journal, head, device, progress, originals), head
        except (IndexFileError, PermissionError):  # Windows refuses to open a file that is being deleted.
            if journal.require_head().snapshot == head.snapshot:  # Then no writer has caused this.
                raise
    raise TimeoutError(f"The index in {journal.folder} is rewritten faster than it can be read.")


def _load(journal: Journal, head: Head, device: DeviceChoice, progress: Progress, originals: FilePath) -> Any:
    path = os.path.join(journal.folder, head.snapshot)
    try:
        file = open_regular(path)
    except FileNotFoundError:
        raise IndexFileError(f"{path} is missing, though the journal beside it needs it.") from None
    with file:
        reader = Reader(file, path)
        if reader.fingerprint() != head.fingerprint:
            raise reader.make_error("is damaged, or does not belong with the journal beside it")
        index = load_saved(SavedIndex(reader, originals=originals), device, progress)

    table = index._table
    with close_on_failure(index):
        table.ids.renumberings = head.renumberings
        for position, record in journal.read_records(head.start, head.end):
            table.write(_replay, table, journal, position, record)
        index._apply_settings(head.settings)
    return index


def _replay(table: Table, journal: Journal, position: Position, record: bytes) -> None:
    """Make the change in a record, as the table's writer."""
    label = f"Record {position.number:,} of {journal.path}"
    try:
        apply_under_lock(table, decode_change(table, record, label), log=None)
    except (InputError, KeyError, TypeError) as error:
        raise IndexFileError(f"{label} does not fit the index: {error}") from error


class FolderReader:
    """The `ChangeLog` of a read-only index. It refuses changes, and fetches those of the folder's writer."""

    state = None

    def __init__(self, index: Any, journal: Journal, head: Head, originals: FilePath) -> None:
        self._index = weakref.proxy(index)  # A cycle would keep a dropped index's memory.
        self._journal = journal
        self._originals = originals
        self._head = head  # The last head that the index has caught up with
        # The last change that the index has. It is None while one is being made, so that after a failure or
        # Ctrl-C the next refresh loads the index again.
        self._position: Position | None = head.end

    def refresh(self) -> bool:
        head = self._read_own_head()
        if head.end == self._position and head.settings == self._head.settings:
            return False
        if not self._index._table.write(self._replay_new_records):
            self._reload()
        return True

    def _read_own_head(self) -> Head:
        head = self._journal.require_head()
        self._require_same_index(head)
        return head

    def _require_same_index(self, head: Head) -> None:
        if head.index_id != self._head.index_id:
            raise IndexFileError(f"{self._journal.folder} now holds another index. Open it again.")

    def _replay_new_records(self) -> bool:
        """Catch up through the records, under the table's lock. Return False if only a reload can."""
        head = self._read_own_head()  # Another thread may have caught up with a later head meanwhile.
        if self._position is None:
            return False
        try:
            for position, record in self._journal.read_records(self._position, head.end):
                self._position = None
                _replay(self._index._table, self._journal, position, record)
                self._position = position
        except IndexFileError:
            # A bulk load has no record, and a fold deletes old ones. If they are damaged, the reload says so.
            return False
        if head.settings != self._head.settings:
            self._index._apply_settings(head.settings)
        self._head = head
        return True

    def _reload(self) -> None:
        """Load the index anew, while searches go on, and then take over its contents."""
        table = self._index._table
        old_head = self._head
        loaded, head = _load_latest(self._journal, table.engine, None, self._originals)

        def take_over() -> None:
            has_been_overtaken = self._head is not old_head and self._head.end.number > head.end.number
            if has_been_overtaken:  # Another thread has caught up further meanwhile.
                return
            self._position = None
            table.swap(loaded._table)
            self._index._apply_settings(head.settings)
            self._head = head
            self._position = head.end

        with loaded:
            self._require_same_index(head)
            loaded.int8_screen = table.int8
            table.write(take_over)

    def require_writable(self) -> NoReturn:
        raise StateError("The index was opened with read_only=True.")

    def record(self, change: object) -> None:
        self.require_writable()

    def record_all(self) -> None:
        self.require_writable()

    def change_settings(self, changes: dict[str, Any]) -> None:
        self._index._apply_settings(changes)

    def fold_if_due(self) -> None:
        pass

    def close(self) -> None:
        pass
