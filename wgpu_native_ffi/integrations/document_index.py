"""The contents of a LangChain store: an index, and a document for each of its rows.

The index holds the vectors and, as attributes, the metadata that filters can use. `Documents` holds the texts
and all the metadata. A change is whole or absent, even after a kill or on a full disk, because the change to
the index is its only commit point: documents.py explains how.

Nothing here needs LangChain. Nothing here locks either: the store lets a change run alone.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, BinaryIO, Self

import numpy as np

from .._util.blocks import split_slices
from .._util.closing import Closing, change_then_commit, close_on_failure
from .._util.files import FilePath, checked_path, make_folder, open_regular
from .._util.sqlite import take_lock
from ..compute.choice import DeviceChoice, checked_choice
from ..compute.metrics import Metric
from ..errors import IndexFileError, InputError, StateError
from ..search.files.container import Reader, Writer
from ..search.files.contents import SavedIndex
from ..search.files.folder_reader import open_index
from ..search.files.journal import Journal
from ..search.files.loading import load_saved
from ..search.files.strings import has_strings, read_strings, write_strings
from ..search.flat import FlatIndex
from ..search.rows.ids import IdTable
from ..search.rows.where import Where
from .document_json import DocumentVersion, decode_document
from .documents import Documents, read_documents, write_documents
from .metadata import DIGEST, FilterTranslator, as_attributes, attribute_kinds, is_filterable

DOCUMENTS_NAME = "documents.sqlite"
LOCK_NAME = "store.lock"  # A store needs its own lock, as it may have no index yet.
DEFAULT_METRIC = Metric.COSINE
# A store that has no index yet is saved with a placeholder: a new flat index of this dimension.
PLACEHOLDER_DIM = 1
BATCH_DOCUMENTS = 4096  # This many documents are in memory at a time, when all of them are read.


class DocumentIndex(Closing):
    """Keeps an index and its documents in step. The arguments are the store's, checked, or None if not given.

    Without an ``index``, the first addition makes one, as only then is the dimension known.
    """

    def __init__(
        self,
        index: Any,
        metric: Metric | None,
        device: DeviceChoice,
        filterable: list[str] | None,
        folder: str | None,
    ) -> None:
        self.index: Any = None
        self.metric = DEFAULT_METRIC if metric is None else metric
        self.filterable = filterable
        self._device = device
        if device is not None:
            checked_choice(device)
        self._folder = folder
        self._pid = os.getpid()
        if folder is None:
            self._documents = Documents(None)
            self._write_options()
            self.index = index
            return

        make_folder(folder)
        path = os.path.join(folder, DOCUMENTS_NAME)
        if not os.path.exists(path) and Journal(folder).read_head():
            raise _no_documents_error(folder)
        lock = take_lock(os.path.join(folder, LOCK_NAME), f"The store in {folder} is open already.")
        self._release_lock = weakref.finalize(self, lock.close)
        self._documents = Documents(path)
        with close_on_failure(self):
            self._open_folder(folder, index, metric)

    # A store with a folder

    def _open_folder(self, folder: str, new_index: Any, metric: Metric | None) -> None:
        options = self._documents.read_options()
        is_index_there = Journal(folder).read_head() is not None
        has_had_index = options is not None and options["has_index"]
        if options is None:
            if is_index_there:
                raise _no_documents_error(folder)
            self._write_options()
        else:
            self._adopt_options(options, metric)
        if has_had_index and not is_index_there:
            raise IndexFileError(f"{folder} has a store's documents, but their index is missing.")

        if is_index_there and new_index is not None:
            raise InputError(f"{folder} has a store with its own index. Leave out index= to open it.")
        if is_index_there:
            self.index = open_index(folder, device=self._device)
        elif new_index is not None:
            new_index.persist(folder)
            self.index = new_index
        self._check_documents()
        if self.index is not None and not has_had_index:
            self._note_index()

    def _adopt_options(self, options: dict[str, Any], metric: Metric | None) -> None:
        """Take over the options that a folder's store was made with, or raise if other ones were given."""
        self.metric = Metric.from_name(options["metric"])
        if metric not in (None, self.metric):
            raise InputError(f"The store in {self._folder} was made with metric={options['metric']!r}.")
        filterable = options["filterable"]
        if self.filterable is not None and (filterable is None or set(filterable) != set(self.filterable)):
            raise InputError(f"The store in {self._folder} was made with filterable={filterable!r:.200}.")
        self.filterable = filterable

    def _write_options(self) -> None:
        options = {"metric": self.metric.name.lower(), "filterable": self.filterable}
        self._documents.write_options(options | {"has_index": self.index is not None})

    def _note_index(self) -> None:
        """Record that the folder has an index, so that losing it cannot pass for never having had one."""
        with suppress(OSError):  # The next opening tries again.
            self._write_options()

    def _check_documents(self) -> None:
        """Raise unless every row's document is intact. Then prune what a crash has left."""
        ids = [] if self.index is None else self.index.ids.tolist()
        for _ in self._read_current(ids):
            pass
        digests = self._current_digests(ids)
        versions = self._documents.list_versions()
        stale_ids = {an_id: digests.get(an_id) for an_id, digest in versions if digests.get(an_id) != digest}
        if stale_ids:
            self._documents.prune(stale_ids)

    # Reading

    def is_empty(self) -> bool:
        return self.index is None or len(self.index) == 0

    def present_ids(self, ids: list[str]) -> list[str]:
        """Return those of the ``ids`` that the index has."""
        return [] if self.index is None else [an_id for an_id in ids if an_id in self.index]

    def _current_digests(self, ids: list[str]) -> dict[str, int | None]:
        """Return the digest of each id's document, or None for an id that has no document."""

        def read_digests(id_table: IdTable) -> list[int | None]:
            column = id_table.attributes.get(DIGEST)
            if column is None:
                return [None] * len(ids)
            return list(column.decode_rows(id_table.find(np.array(ids, object))).tolist())

        if self.index is None:
            return dict.fromkeys(ids)
        return dict(zip(ids, self.index._table.read_ids(read_digests), strict=True))

    def _read_current(self, ids: list[str]) -> Iterator[tuple[str, str]]:
        """Yield each of the distinct ids that has a document, with that document's JSON."""
        for part in split_slices(len(ids), BATCH_DOCUMENTS):
            digests = self._current_digests(ids[part])
            versions = {an_id: digest for an_id, digest in digests.items() if digest is not None}
            yield from zip(versions, self._documents.fetch(versions.items()), strict=True)

    def fetch(self, ids: list[str]) -> list[tuple[str, dict[str, Any]]]:
        """Return the text and the metadata for each of some ids that the index has."""
        json_by_id = dict(self._read_current(list(dict.fromkeys(ids))))
        for an_id in ids:
            if an_id not in json_by_id:
                raise InputError(f"The id {an_id!r:.80} has no document. Add rows through the store.")
        return [decode_document(json_by_id[an_id]) for an_id in ids]

    def require_filterable(self, keys: Iterable[str]) -> None:
        """Raise for a key outside ``filterable``, which documents may have although the index does not."""
        for key in keys:
            if not is_filterable(key, self.filterable) and key not in getattr(
                self.index, "attribute_types", ()
            ):
                raise InputError(f"The key {key!r:.80} is not among those of filterable=.")

    # Changing

    def require_writable(self) -> None:
        """Raise if no change could succeed."""
        if self._folder and os.getpid() != self._pid:
            raise StateError("A forked process cannot change a store that has a folder.")

    def require_trained(self) -> None:
        if not getattr(self.index, "is_trained", True):
            raise StateError("The store's index has no lists yet. Call store.index.train(sample) first.")

    def upsert(self, documents: list[DocumentVersion], vectors: Any) -> None:
        """Add or replace documents with distinct ids, as one change."""
        ids = [document.id for document in documents]
        try:
            self._documents.stage(documents)
            if self.index is None:
                self._start_index(documents, vectors)
            else:
                self.index.upsert(
                    vectors, ids, attributes=as_attributes(documents, self.index, self.filterable)
                )
        except Exception:
            # After a failure, the index in memory may be behind the one in a folder, and so cannot say what
            # is current there. The next opening prunes those.
            if self._folder is None:
                self._documents.prune(self._current_digests(ids))
            raise
        self._documents.prune(self._current_digests(ids))

    def _start_index(self, documents: list[DocumentVersion], vectors: Any) -> None:
        """Make the store's index, with its first rows."""
        index = self._new_flat_index(np.size(vectors[0]), self._device)
        ids = [document.id for document in documents]
        index.add(vectors, ids, attributes=as_attributes(documents, index, self.filterable))
        if self._folder is None:
            self.index = index
            return

        adopt_index = partial(setattr, self, "index", index)
        change_then_commit(partial(index.persist, self._folder), lambda: bool(index._table.log), adopt_index)
        self._note_index()

    def _new_flat_index(self, dim: int, device: DeviceChoice) -> FlatIndex:
        return FlatIndex(dim, metric=self.metric.name.lower(), device=device)

    def delete(self, ids: list[str] | None, where: Where | None) -> None:
        """Remove the documents that have these ids and match ``where``, as one change."""
        if self.is_empty():
            return
        removed_ids = self.present_ids(ids or [])
        if where:
            translated = FilterTranslator(self.index).translate_filter(where, is_for_deleting=True)
            removed_ids = self.index.select(translated, allow=None if ids is None else removed_ids).tolist()
        self.index.remove(removed_ids)
        self._documents.prune(dict.fromkeys(removed_ids))

    # A store in one file

    def write_file(self, file: BinaryIO) -> None:
        """Write an index file with the documents as extra arrays."""
        index = self._new_flat_index(PLACEHOLDER_DIM, "cpu") if self.index is None else self.index

        def write_extra_arrays(writer: Writer) -> None:
            write_documents(writer, self._read_current(index.ids.tolist()))
            if self.filterable is not None:
                write_strings(writer, "filterable", self.filterable)

        index._write_to_file(file, progress=None, append=write_extra_arrays)

    @classmethod
    def load_file(cls, path: FilePath, device: DeviceChoice) -> Self:
        name = checked_path(path)
        with open_regular(name) as file:
            reader = Reader(file, name)
            saved = SavedIndex(reader)
            filterable = None
            if has_strings(reader, "filterable"):
                with saved.report_as_damage():
                    filterable = read_strings(reader, "filterable")
            # Only the metric is needed here, and a quantized index's file may have no array of vectors.
            metric = Metric.from_name(saved.read_float_options(has_vectors=False)["metric"])

            contents = cls(None, metric, device, filterable, folder=None)
            with close_on_failure(contents):
                if not _is_placeholder(saved):
                    contents.index = load_saved(saved, device, progress=None)
                read_documents(reader, contents._take_documents)
        return contents

    def _take_documents(self, documents: Iterable[DocumentVersion]) -> None:
        """Give a loaded index its documents, and remove its rows that have none."""
        index = self.index
        all_ids = frozenset(() if index is None else index)
        ids_without_document = set(all_ids)
        wanted_documents = (document for document in documents if document.id in all_ids)
        # A file before version 6 has neither the digests, nor lists and nested keys as attributes.
        lacks_attributes = index is not None and DIGEST not in attribute_kinds(index)

        for batch in iter(lambda: list(islice(wanted_documents, BATCH_DOCUMENTS)), []):
            ids = [document.id for document in batch]
            self._documents.stage(batch)
            if lacks_attributes:
                index.set_attributes(ids, as_attributes(batch, index, self.filterable))
            ids_without_document.difference_update(ids)
        if ids_without_document:  # A file from release 0.2.0 may have a row whose addition failed.
            index.remove(ids_without_document)

    def close(self) -> None:
        self._documents.close()
        if self.index is not None:
            self.index.close()
        if self._folder:
            self._release_lock()


def _no_documents_error(folder: str) -> IndexFileError:
    return IndexFileError(f"{folder} has an index without documents. Open it with open_index.")


def _is_placeholder(saved: SavedIndex) -> bool:
    """Tell whether a file's index only stands in for a store that had none. It has never had ids."""
    return (
        saved.dim == PLACEHOLDER_DIM
        and saved.header_entry("id_type") == "undecided"
        and saved.header_entry("kind") == "flat"
    )
