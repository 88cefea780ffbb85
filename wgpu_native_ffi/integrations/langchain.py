"""A LangChain vector store over an index. docs/integrations.md has an example.

The index holds the vectors and, as attributes, the metadata that filters can use. `Documents` holds the texts
and all the metadata. A change is whole or absent, even after Ctrl-C or on a full disk, because the change to
the index is its only commit point: documents.py explains how.

The store's `SharedLock` guards both parts. Searches and `save` hold it as readers, and changes as the writer.
Texts are embedded before the lock is taken.
"""

from __future__ import annotations

import inspect
import json
import uuid
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from .._util.blocks import split_slices
from .._util.checks import checked_int, require_ordered
from .._util.closing import Closing, change_then_commit, close_on_failure
from .._util.extras import requires_extra
from .._util.files import FilePath, checked_path, open_regular, replace_file
from .._util.ids import list_id_items
from .._util.labels import require_same_rows
from .._util.locks import SharedLock
from ..compute.choice import DeviceChoice
from ..compute.metrics import Metric
from ..errors import DimensionMismatchError, InputError, StateError
from ..search.files.container import Reader, Writer
from ..search.files.contents import SavedIndex, has_strings, read_strings, write_strings
from ..search.files.loading import load_saved
from ..search.flat import FlatIndex
from ..search.rows.attribute_input import as_attribute_columns, attribute_kind_of
from ..search.rows.attributes import common_kind
from ..search.rows.where import attribute_names, has_no_condition, parse_where
from .documents import Documents, DocumentVersion

with requires_extra("langchain"):
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.vectorstores import VectorStore
    from langchain_core.vectorstores.utils import maximal_marginal_relevance

MAX_UNIT_PRODUCT = 1.01  # The largest dot product of two unit vectors that have been rounded to bfloat16.
# A store that has no index yet is saved with a placeholder: a new flat index of this dimension.
PLACEHOLDER_DIM = 1
# These options of a search are passed on to the index, if its ``search`` takes them.
INDEX_SEARCH_OPTIONS = ("allow", "nprobe", "rescore", "progress")


class _Hits(NamedTuple):
    """The result of one search, best first."""

    documents: list[Document]
    scores: list[float]
    vectors: Any  # The hits' vectors, which are fetched only on request.


class WgpuVectorStore(VectorStore, Closing):
    """A LangChain vector store that keeps its vectors in an index, and its documents in SQLite.

    Threads and asyncio tasks may share a store. Its searches take ``filter=``, which is the index's
    ``where=`` over the metadata. They also take the index's other search options, such as ``nprobe``.

    :param embedding: the model that turns texts into vectors.
    :param index: an empty index of float vectors to use, which must be trained if it has lists. None makes a
        `FlatIndex` when the first documents are added.
    :param metric: the metric of that `FlatIndex`. None means ``"cosine"``, or the metric of ``index``.
    :param device: the device of that `FlatIndex`.
    :param filterable: the keys of the metadata that filters may name. None means all keys whose values are
        numbers, booleans or strings. Such a key must have the same type in every document.
    """

    def __init__(
        self,
        embedding: Embeddings,
        *,
        index: Any = None,
        metric: str | None = None,
        device: DeviceChoice = None,
        filterable: Collection[str] | None = None,
    ) -> None:
        if index is not None and len(index):
            raise InputError(f"index must be empty, as its {len(index):,} rows have no documents.")
        if isinstance(filterable, str):
            raise InputError(f"filterable is a list of keys, not {filterable!r}.")
        default_metric = "cosine" if index is None else index.metric
        self._metric = Metric.from_name(metric or default_metric)
        if index is not None and self._metric is not Metric.from_name(index.metric):
            raise InputError(f"metric is {metric!r}, but the index was made for {index.metric!r}.")

        # Without an index, the first addition makes one, as only then is the dimension known.
        self.index = index
        self._embedding = embedding
        self._device = device
        self._filterable = None if filterable is None else list(filterable)
        self._documents = Documents()
        self._guard = SharedLock()
        self._is_closed = False

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Make a store, and add the texts to it. Other keyword arguments go to the constructor."""
        store = cls(embedding, **kwargs)
        with close_on_failure(store):
            store.add_texts(texts, metadatas, ids=ids)
        return store

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        batch_size: int | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """Add documents, either all of them or none. A document replaces any earlier one with the same id.

        :param texts: the documents' texts.
        :param metadatas: a dict of metadata for each text, with strings as keys.
        :param ids: an id for each text. A document whose id is None or empty gets a UUID.
        :param batch_size: the most texts to embed in one call. None embeds them all at once.
        :param kwargs: any other keyword is an error.
        :returns: the documents' ids, in the order of ``texts``.
        """
        _refuse_unknown_options(kwargs, ["ids", "batch_size"])
        if isinstance(texts, str):
            raise InputError("texts is a list of strings, not one string.")
        require_ordered("ids", ids)
        if metadatas is not None or ids is not None:  # The texts' order matters only for matching them up.
            require_ordered("texts", texts)
        # Arguments from pandas must have their row labels in the same order.
        require_same_rows(ids=None, given_ids=ids, vectors=texts, attributes=metadatas)

        texts = list(texts)
        metadatas = _fill_in_metadatas(metadatas, len(texts))
        ids = _fill_in_ids(ids, len(texts))
        if not len(texts) == len(metadatas) == len(ids):
            raise DimensionMismatchError(
                f"{len(texts):,} texts need as many metadatas and ids, not {len(metadatas):,} and "
                f"{len(ids):,}."
            )
        if not texts:
            return ids

        # Of several documents with the same id, only the last is kept.
        last_positions = {an_id: position for position, an_id in enumerate(ids)}
        kept_positions = list(last_positions.values())
        versions = [DocumentVersion.encode(ids[i], texts[i], metadatas[i]) for i in kept_positions]
        vectors = self._embed([texts[i] for i in kept_positions], batch_size)
        kept_metadatas = [metadatas[i] for i in kept_positions]
        self._guard.write(self._require_open, self._upsert, versions, vectors, kept_metadatas)
        return ids

    def _embed(self, texts: list[str], batch_size: int | None) -> list[Any]:
        """Return a vector for each text, passing at most ``batch_size`` texts to the model at a time."""
        batch_size = len(texts) if batch_size is None else checked_int("batch_size", batch_size, 1)
        vectors: list[Any] = []
        for batch in split_slices(len(texts), batch_size):
            vectors.extend(self._embedding.embed_documents(texts[batch]))
        if len(vectors) != len(texts):
            raise DimensionMismatchError(
                f"The embedding gave {len(vectors):,} vectors for {len(texts):,} texts."
            )
        return vectors

    def _upsert(self, versions: list[DocumentVersion], vectors: Any, metadatas: list[dict[str, Any]]) -> None:
        """Add or replace documents as one change. The caller holds the lock as the writer."""
        index = self._get_or_make_index(len(vectors[0]), self._device)
        ids = [version.id for version in versions]
        columns = self._attribute_columns(metadatas, index.attribute_types)
        first_new_version = self._documents.first_uncommitted
        rows_added_before = index._table.ids.rows_added

        def change_index() -> None:
            index.upsert(vectors, ids, attributes=columns)

        def has_index_changed() -> bool:
            return bool(index._table.ids.rows_added > rows_added_before)

        def commit_documents() -> None:
            # This runs again if Ctrl-C interrupts it, so it sets values and does not increment them.
            self._documents.first_uncommitted = first_new_version + len(versions)
            self.index = index

        self._documents.stage(versions)
        # This is the commit point. If the index changes, the documents are committed too, even after Ctrl-C.
        change_then_commit(change_index, has_index_changed, commit_documents)
        self._documents.prune(ids, below=first_new_version)

    def _get_or_make_index(self, dim: int, device: DeviceChoice) -> Any:
        """Return the store's index or, if it has none yet, a new `FlatIndex` that is not yet the store's."""
        if self.index is not None:
            return self.index
        return FlatIndex(dim, metric=self._metric.name.lower(), device=device)

    def _attribute_columns(
        self, metadatas: list[dict[str, Any]], existing_types: dict[str, str]
    ) -> dict[str, list[Any]]:
        """Convert the filterable part of some documents' metadata to columns of attributes for the index.

        Every existing attribute gets a column too, so that a replaced document keeps none of its old
        metadata.
        """
        rows = [_scalar_metadata(metadata) for metadata in metadatas]
        keys = self._filterable
        if keys is None:
            keys = [key for row in rows for key in row]
        # In a filter, a name that starts with "$" is an operator, so it cannot be an attribute.
        names = [key for key in (*existing_types, *keys) if isinstance(key, str) and not key.startswith("$")]
        columns = {name: [row.get(name) for row in rows] for name in dict.fromkeys(names)}

        # The index would refuse a key of mixed types too. Checking here lets the message mention filterable=.
        try:
            for name, column in as_attribute_columns(columns, len(rows)).items():
                common_kind(name, existing_types.get(name, column.kind), column.kind)
        except InputError as error:
            raise InputError(
                f"{error} To store a key but not filter on it, leave it out of filterable=."
            ) from None
        return columns

    def delete(self, ids: list[str] | None = None, *, filter: Any = None, **kwargs: Any) -> bool:
        """Remove the documents that have these ids and match ``filter``. Give either or both.

        :param ids: the ids of the documents to remove. Ids that the store does not have are ignored.
        :param filter: a condition on the metadata, as for the searches.
        :param kwargs: any other keyword is an error, as it may be another store's word for a condition.
        :returns: True.
        """
        _refuse_unknown_options(kwargs, ["ids", "filter"])
        if has_no_condition(parse_where(filter)) and ids is None:
            raise InputError("delete needs ids, or a filter that is not empty.")
        if ids is not None:
            ids = _ids_as_strings(ids)
        self._guard.write(self._require_open, self._delete, ids, filter)
        return True

    def _delete(self, ids: list[str] | None, where: Any) -> None:
        """Remove documents as one change. The caller holds the lock as the writer."""
        if self._is_empty():
            return
        self._require_filterable(where)
        removed_ids = self._present_ids(ids or [])
        if where:
            allow = None if ids is None else removed_ids
            removed_ids = self.index.select(where, allow=allow).tolist()

        # This is the commit point, as no version is current once the index lacks its id.
        self.index.remove(removed_ids)
        self._documents.prune(removed_ids, below=self._documents.first_uncommitted)

    def _is_empty(self) -> bool:
        return self.index is None or len(self.index) == 0

    def _require_filterable(self, where: Any) -> None:
        """Refuse a filter on a key that holds a list or a dict, which the index would take as missing."""
        for key in attribute_names(parse_where(where)):
            an_id = self._documents.find_id_with_nested_key(self.index, key)
            if an_id is not None:
                raise InputError(
                    f"filter: the key {key!r:.80} holds a list or a dict in the document {an_id!r:.80}, and "
                    "filters compare only single values. Store a boolean key for each member instead."
                )

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """Return the documents with these ids. Ids that the store does not have are left out."""
        wanted_ids = _ids_as_strings(ids)

        def fetch() -> list[Document]:
            return self._fetch_documents(self._present_ids(wanted_ids))

        return self._guard.read(self._require_open, fetch)

    def _present_ids(self, ids: list[str]) -> list[str]:
        """Return those of the ``ids`` that the index has."""
        if self.index is None:
            return []
        return [an_id for an_id in ids if an_id in self.index]

    def _fetch_documents(self, ids: Iterable[str]) -> list[Document]:
        """Return the documents of ids that the index has. The caller holds the lock."""
        return [Document(id=an_id, **json.loads(self._documents.current_json(an_id))) for an_id in ids]

    def _search(self, vector: Any, k: int, options: dict[str, Any], with_vectors: bool = False) -> _Hits:
        """Search the index and fetch the hits' documents under one hold of the lock, so that the two agree.

        ``options`` is the caller's keyword arguments. LangChain's own are popped from it. The rest go to the
        index's ``search``, or are refused if it does not take them.
        """
        where = options.pop("filter", None)
        threshold = options.pop("score_threshold", None)
        # A retriever passes these two to any search, but only maximal marginal relevance uses them. A filter
        # needs no fetch_k either, as the index filters before it selects the top k.
        options.pop("fetch_k", None)
        options.pop("lambda_mult", None)

        index_search = FlatIndex.search if self.index is None else self.index.search
        parameters = inspect.signature(index_search).parameters
        forwarded = [name for name in INDEX_SEARCH_OPTIONS if name in parameters]
        _refuse_unknown_options(options.keys() - forwarded, ["filter", "score_threshold", *forwarded])

        def search() -> _Hits:
            if self._is_empty():  # An empty index may not know the attributes, and would refuse the filter.
                return _Hits(documents=[], scores=[], vectors=[])
            self._require_filterable(where)
            scores, ids = self.index.search(np.asarray(vector), k, where=where, **options)
            if threshold is not None:
                is_kept = scores <= threshold if self._metric.is_distance else scores >= threshold
                scores = scores[is_kept]
                ids = ids[is_kept]
            documents = self._fetch_documents(ids)
            vectors = self.index.get(ids) if with_vectors else None
            return _Hits(documents, scores.tolist(), vectors)

        return self._guard.read(self._require_open, search)

    def similarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, **kwargs)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[Document]:
        return self._search(embedding, k, kwargs).documents

    def similarity_search_with_score(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """Return the nearest documents with the index's scores: similarities or distances, by its metric."""
        hits = self._search(self._embedding.embed_query(query), k, kwargs)
        return list(zip(hits.documents, hits.scores, strict=True))

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        """Return the function with which LangChain turns a score into a relevance from 0 to 1."""
        return _relevance_of_distance if self._metric.is_distance else _relevance_of_similarity

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        vector = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(vector, k, fetch_k, lambda_mult, **kwargs)

    def max_marginal_relevance_search_by_vector(
        self, embedding: list[float], k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        candidates = self._search(embedding, max(k, fetch_k), kwargs, with_vectors=True)
        chosen = maximal_marginal_relevance(np.asarray(embedding), candidates.vectors, lambda_mult, k)
        return [candidates.documents[position] for position in chosen]

    def save(self, path: FilePath) -> None:
        """Save the store as one file, which `load` opens.

        Any old file at ``path`` stays as it was until the new one is complete.

        :param path: the file to write.
        """
        self._guard.read(self._require_open, replace_file, path, self._write_file)

    def _write_file(self, file: Any) -> None:
        """Write an index file with the documents as extra arrays. The caller holds the lock."""
        index = self._get_or_make_index(PLACEHOLDER_DIM, "cpu")

        def write_extra_arrays(writer: Writer) -> None:
            self._documents.save(index, writer)
            if self._filterable is not None:
                write_strings(writer, "filterable", self._filterable)

        index._write_to_file(file, progress=None, append=write_extra_arrays)

    @classmethod
    def load(cls, path: FilePath, embedding: Embeddings, *, device: DeviceChoice = None) -> Self:
        """Load a store from a file that `save` has written.

        Loading runs no code from the file, and the store does not need the file afterwards.

        :param path: the file to load.
        :param embedding: the model that made the store's vectors.
        :param device: the device that holds and searches the index, as for `FlatIndex`.
        :returns: the store.
        :raises IndexFileError: if the file is damaged, or holds no store.
        """
        name = checked_path(path)
        with open_regular(name) as file:
            reader = Reader(file, name)
            saved = SavedIndex(reader)
            filterable = None
            if has_strings(reader, "filterable"):
                with saved.report_as_damage():
                    filterable = read_strings(reader, "filterable")
            # Only the metric is needed here, and a quantized index's file may have no array of vectors.
            metric = saved.read_float_options(has_vectors=False)["metric"]

            store = cls(embedding, metric=metric, device=device, filterable=filterable)
            with close_on_failure(store):
                if not _is_placeholder(saved):
                    store.index = load_saved(saved, device, progress=None)
                store._documents.load(store._get_or_make_index(PLACEHOLDER_DIM, "cpu"), reader)
        return store

    def _require_open(self) -> None:
        if self._is_closed or self._guard.is_abandoned:
            raise StateError("The store is closed, or was being changed when this process was forked.")

    def close(self) -> None:
        """Free the index and the documents."""
        # The lock is taken without the usual check, so that a store can be closed twice.
        self._guard.write(admit=lambda: None, work=self._close)

    def _close(self) -> None:
        self._is_closed = True
        self._documents.close()
        if self.index is not None:
            self.index.close()


def _is_placeholder(saved: SavedIndex) -> bool:
    """Tell whether a file's index only stands in for a store that had none. It has never had ids."""
    return (
        saved.dim == PLACEHOLDER_DIM
        and saved.header_entry("id_type") == "undecided"
        and saved.header_entry("kind") == "flat"
    )


def _refuse_unknown_options(unknown: Collection[str], accepted: list[str]) -> None:
    """Raise if there are any ``unknown`` keywords, and list the ``accepted`` ones in the message."""
    if unknown:
        accepted_text = ", ".join(f"{name}=" for name in accepted)
        raise InputError(f"This call has no option {min(unknown)}=. It takes {accepted_text}.")


def _fill_in_metadatas(metadatas: Iterable[dict[str, Any]] | None, count: int) -> list[dict[str, Any]]:
    """Replace missing metadata with empty dicts. If no metadata is given, return ``count`` empty dicts."""
    filled = [] if metadatas is None else [metadata or {} for metadata in metadatas]
    if not filled:
        return [{}] * count
    return filled


def _fill_in_ids(ids: Any, count: int) -> list[str]:
    """Convert ids to strings, with a new UUID for each missing one. None gives ``count`` UUIDs."""
    strings = [""] * count if ids is None else _ids_as_strings(ids)
    return [an_id or str(uuid.uuid4()) for an_id in strings]


def _ids_as_strings(ids: Any) -> list[str]:
    """Convert a user's ids to strings. An id that is None becomes the empty string."""
    items = list_id_items(ids)
    for an_id in items:
        if isinstance(an_id, bool) or not isinstance(an_id, str | int | np.integer | uuid.UUID | None):
            raise InputError(f"An id is a string, an integer or a UUID, not {an_id!r:.80}.")
    return ["" if an_id is None else str(an_id) for an_id in items]


def _scalar_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return the part of a document's metadata that an index can hold: numbers, booleans and strings."""
    scalars = {}
    for key, value in metadata.items():
        if isinstance(value, np.ndarray):
            value = value[()]  # This turns a 0-D array into a scalar, and leaves any other an array.
        if attribute_kind_of(type(value)) is not None:
            scalars[key] = value
    return scalars


def _relevance_of_distance(distance: float) -> float:
    return 1 / (1 + distance)


def _relevance_of_similarity(similarity: float) -> float:
    """Clip a similarity to the range from 0 to 1. Raise if it cannot have come from two unit vectors."""
    if abs(similarity) > MAX_UNIT_PRODUCT:
        raise InputError(
            f"Relevance scores need embeddings of norm 1, but a dot product is {similarity:g}. Use "
            'metric="cosine", or similarity_search_with_score.'
        )
    return min(max(similarity, 0.0), 1.0)
