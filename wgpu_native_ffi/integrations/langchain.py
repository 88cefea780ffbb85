"""A LangChain vector store over an index. docs/integrations.md has an example."""

from __future__ import annotations

import inspect
import json
import uuid
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from .._util.blocks import slices
from .._util.checks import require_ordered, whole_number
from .._util.closing import Closing, change_both, closed_on_failure
from .._util.extras import needing
from .._util.files import Path, checked_path, open_regular, replace_file
from .._util.ids import listed_ids
from .._util.labels import require_same_rows
from .._util.locks import SharedLock
from ..compute.choice import DeviceChoice
from ..compute.metrics import Metric
from ..errors import DimensionMismatchError, InputError, StateError
from ..search.files.container import Reader, Writer
from ..search.files.contents import Saved, read_strings, write_strings
from ..search.files.loading import load_saved
from ..search.flat import FlatIndex
from ..search.rows.attribute_input import checked_columns, kind_of
from ..search.rows.attributes import common_kind
from ..search.rows.where import attribute_names, is_empty, parsed
from .documents import Documents, DocumentVersion

with needing("langchain"):
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.vectorstores import VectorStore
    from langchain_core.vectorstores.utils import maximal_marginal_relevance

MAX_UNIT_PRODUCT = 1.01  # The dot product of two unit vectors, after rounding to bfloat16


class WgpuVectorStore(VectorStore, Closing):
    """Vectors go in an index, and documents in SQLite. Threads and asyncio tasks may share it.

    Searches take ``filter=``, which is the index's ``where=`` over the metadata, and its other options, such
    as ``nprobe``.

    :param embedding: makes the vectors.
    :param index: an empty index of floats, trained if it has lists. None makes a `FlatIndex`.
    :param metric: for that `FlatIndex`. None is ``"cosine"``, or the metric of ``index``.
    :param device: for that `FlatIndex`.
    :param filterable: the keys of the metadata that filters may name. None means all whose values are
        numbers, booleans or strings. A key must keep one type.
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
        self._metric = Metric.named(metric or ("cosine" if index is None else index.metric))
        if index is not None and self._metric is not Metric.named(index.metric):
            raise InputError(f"metric is {metric!r}, but the index was made for {index.metric!r}.")
        self.index, self._embedding, self._device = index, embedding, device
        self._filterable = None if filterable is None else list(filterable)
        self._documents, self._guard, self._is_closed = Documents(), SharedLock(), False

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
        """The other options are the constructor's."""
        with closed_on_failure(store := cls(embedding, **kwargs)):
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
        """Add documents, all of them or none. Each replaces any earlier one with its id.

        :param texts: their texts.
        :param metadatas: a dict for each, with strings as keys.
        :param ids: one for each. A document whose id is None or empty gets a UUID.
        :param batch_size: the most texts that are embedded at a time.
        :param kwargs: refused.
        :returns: their ids.
        """
        _refuse_unknown(kwargs, ["ids", "batch_size"])
        if isinstance(texts, str):
            raise InputError("texts is a list of strings, not one string.")
        require_ordered("ids", ids)
        require_ordered("texts", () if metadatas is None and ids is None else texts)
        require_same_rows(None, ids, texts, metadatas)
        texts = list(texts)
        metadatas = [metadata or {} for metadata in ([] if metadatas is None else metadatas)] or [{}] * len(
            texts
        )
        given = [""] * len(texts) if ids is None else _id_texts(ids)
        names = [an_id or str(uuid.uuid4()) for an_id in given]
        if not len(texts) == len(metadatas) == len(names):
            raise DimensionMismatchError(
                f"{len(texts):,} texts need as many metadatas and ids, not {len(metadatas):,} and "
                f"{len(names):,}."
            )
        kept = list({name: place for place, name in enumerate(names)}.values())  # The last with each id
        if kept:
            versions = [
                DocumentVersion.checked(names[place], texts[place], metadatas[place]) for place in kept
            ]
            vectors = self._embed([texts[place] for place in kept], batch_size)
            kept_metadatas = [metadatas[place] for place in kept]
            self._guard.write(self._require_open, self._upsert, versions, vectors, kept_metadatas)
        return names

    def _embed(self, texts: list[str], batch_size: int | None) -> list[Any]:
        size = len(texts) if batch_size is None else whole_number("batch_size", batch_size, 1)
        batches = (self._embedding.embed_documents(texts[part]) for part in slices(len(texts), size))
        vectors = [vector for batch in batches for vector in batch]
        if len(vectors) != len(texts):
            raise DimensionMismatchError(
                f"The embedding gave {len(vectors):,} vectors for {len(texts):,} texts."
            )
        return vectors

    def _upsert(self, versions: list[DocumentVersion], vectors: Any, metadatas: list[dict[str, Any]]) -> None:
        index = self._index_or_new(len(vectors[0]), self._device)
        ids = [version.id for version in versions]
        columns = self._columns(metadatas, index.attribute_types)
        documents = self._documents
        first = documents.committed
        rows_added = index._table.ids.rows_added

        def commit() -> None:
            documents.committed = first + len(versions)
            self.index = index

        documents.stage(versions)
        upsert = partial(index.upsert, vectors, ids, attributes=columns)
        change_both(upsert, lambda: index._table.ids.rows_added > rows_added, commit)
        documents.prune(ids, below=first)

    def _index_or_new(self, dim: int, device: DeviceChoice) -> Any:
        if self.index is not None:
            return self.index
        return FlatIndex(dim, metric=self._metric.name.lower(), device=device)

    def _columns(self, metadatas: list[dict[str, Any]], types: dict[str, str]) -> dict[str, list[Any]]:
        """Make a column for every attribute, so that a replaced document keeps none of its old metadata."""
        plain = [_scalars(metadata) for metadata in metadatas]
        keys = [key for each in plain for key in each] if self._filterable is None else self._filterable
        names = dict.fromkeys(key for key in (*types, *keys) if isinstance(key, str) and key[:1] != "$")
        columns = {name: [each.get(name) for each in plain] for name in names}
        try:
            for name, column in checked_columns(columns, len(plain)).items():
                common_kind(name, types.get(name, column.kind), column.kind)
        except InputError as error:
            raise InputError(
                f"{error} To store a key but not filter on it, leave it out of filterable=."
            ) from None
        return columns

    def delete(self, ids: list[str] | None = None, *, filter: Any = None, **kwargs: Any) -> bool:
        """Remove the documents that have these ids and match ``filter``. Give either or both.

        :param ids: missing ones are ignored.
        :param filter: as for the searches.
        :param kwargs: refused, as one may be another store's word for a condition.
        :returns: True.
        """
        _refuse_unknown(kwargs, ["ids", "filter"])
        if is_empty(parsed(filter)) and ids is None:
            raise InputError("delete needs ids, or a filter that is not empty.")
        self._guard.write(self._require_open, self._delete, None if ids is None else _id_texts(ids), filter)
        return True

    def _delete(self, ids: list[str] | None, where: Any) -> None:
        if self.index is not None and len(self.index):
            self._require_filterable(where)
            removed = self._present(ids or [])
            if where:
                removed = self.index.select(where, allow=None if ids is None else removed).tolist()
            self.index.remove(removed)
            self._documents.prune(removed, below=self._documents.committed)

    def _require_filterable(self, where: Any) -> None:
        """Refuse a filter on a key that holds a list. The index would take the value as missing."""
        for key in attribute_names(parsed(where)):
            an_id = self._documents.id_with_nested(self.index, key)
            if an_id is not None:
                raise InputError(
                    f"filter: the key {key!r:.80} holds a list or a dict in the document {an_id!r:.80}, and "
                    "filters compare only single values. Store a boolean key for each member instead."
                )

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """Look up documents. Missing ids are left out."""
        wanted = _id_texts(ids)
        return self._guard.read(self._require_open, lambda: self._get(self._present(wanted)))

    def _present(self, ids: list[str]) -> list[str]:
        return [] if self.index is None else [an_id for an_id in ids if an_id in self.index]

    def _get(self, ids: Iterable[str]) -> list[Document]:
        current = self._documents.current_json
        return [Document(id=an_id, **json.loads(current(an_id))) for an_id in ids]

    def _search(
        self, vector: Any, k: int, options: dict[str, Any], with_vectors: bool = False
    ) -> tuple[list[Document], list[float], Any]:
        """Return the hits' documents, scores and vectors, all under one hold of the lock."""
        where = options.pop("filter", None)
        threshold = options.pop("score_threshold", None)
        # A retriever passes these to any search. Only MMR has a use for them, as filters apply before top-k.
        options.pop("fetch_k", None)
        options.pop("lambda_mult", None)
        accepted = inspect.signature(FlatIndex.search if self.index is None else self.index.search).parameters
        forwarded = [name for name in ("allow", "nprobe", "rescore", "progress") if name in accepted]
        _refuse_unknown(options.keys() - forwarded, ["filter", "score_threshold", *forwarded])

        def search() -> tuple[list[Document], list[float], Any]:
            if self.index is None or not len(self.index):  # It knows no attribute to filter by.
                return [], [], []
            self._require_filterable(where)
            scores, ids = self.index.search(np.asarray(vector), k, where=where, **options)
            if threshold is not None:
                passes = scores <= threshold if self._metric.is_distance else scores >= threshold
                scores, ids = scores[passes], ids[passes]
            return self._get(ids), scores.tolist(), self.index.get(ids) if with_vectors else None

        return self._guard.read(self._require_open, search)

    def similarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, **kwargs)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[Document]:
        return self._search(embedding, k, kwargs)[0]

    def similarity_search_with_score(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """With the index's scores: a similarity or a distance, as its metric says."""
        return list(zip(*self._search(self._embedding.embed_query(query), k, kwargs)[:2], strict=True))

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        if self._metric.is_distance:
            return lambda distance: 1 / (1 + distance)
        return _relevance_of_similarity

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        vector = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(vector, k, fetch_k, lambda_mult, **kwargs)

    def max_marginal_relevance_search_by_vector(
        self, embedding: list[float], k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        documents, _, vectors = self._search(embedding, max(k, fetch_k), kwargs, with_vectors=True)
        return [
            documents[i] for i in maximal_marginal_relevance(np.asarray(embedding), vectors, lambda_mult, k)
        ]

    def save(self, path: Path) -> None:
        """Write one file for `load`. Until it is whole, any old file at ``path`` stays as it was.

        :param path: the file.
        """

        def write(file: Any) -> None:
            # A new index has no ids yet, which tells `load` that its dimension means nothing.
            index = self._index_or_new(1, "cpu")

            def append(writer: Writer) -> None:
                self._documents.write(index, writer)
                if self._filterable is not None:
                    write_strings(writer, "filterable", self._filterable)

            index._write(file, None, append)

        self._guard.read(self._require_open, replace_file, path, write)

    @classmethod
    def load(cls, path: Path, embedding: Embeddings, *, device: DeviceChoice = None) -> Self:
        """The store that `save` wrote. It runs no code from the file, and has no use for it afterwards.

        :param path: the file.
        :param embedding: the one that made its vectors.
        :param device: as for `FlatIndex`.
        :returns: the store.
        :raises IndexFileError: for a file that is damaged or holds no store.
        """
        with open_regular(name := checked_path(path)) as file:
            saved = Saved(reader := Reader(file, name))
            with saved.blamed():
                keys = read_strings(reader, "filterable") if "filterable_ends" in reader else None
            store = cls(
                embedding, metric=saved.float_options(False)["metric"], device=device, filterable=keys
            )
            with closed_on_failure(store):
                if (saved.dim, saved.get("id_type"), saved.get("kind")) != (1, "undecided", "flat"):
                    store.index = load_saved(saved, device, None)
                store._documents.read(store._index_or_new(1, "cpu"), reader)
        return store

    def _require_open(self) -> None:
        if self._is_closed or self._guard.is_abandoned:
            raise StateError("The store is closed, or was being changed when this process was forked.")

    def close(self) -> None:
        """Free the index and the documents."""
        self._guard.write(lambda: None, self._close)

    def _close(self) -> None:
        self._is_closed = True
        self._documents.close()
        if self.index is not None:
            self.index.close()


def _refuse_unknown(names: Collection[str], accepted: list[str]) -> None:
    if names:
        raise InputError(f"This call has no option {min(names)}=. It takes {'=, '.join(accepted)}=.")


def _id_texts(ids: Any) -> list[str]:
    """Convert a user's ids to strings. None becomes the empty string."""
    given = listed_ids(ids)
    for an_id in given:
        if isinstance(an_id, bool) or not isinstance(an_id, str | int | np.integer | uuid.UUID | None):
            raise InputError(f"An id is a string, an integer or a UUID, not {an_id!r:.80}.")
    return ["" if an_id is None else str(an_id) for an_id in given]


def _scalars(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return the part of a document's metadata that an index can hold."""
    values = {key: value[()] if isinstance(value, np.ndarray) else value for key, value in metadata.items()}
    return {key: value for key, value in values.items() if kind_of(type(value))}


def _relevance_of_similarity(similarity: float) -> float:
    if abs(similarity) > MAX_UNIT_PRODUCT:
        raise InputError(
            f"Relevance scores need embeddings of norm 1, but a dot product is {similarity:g}. Use "
            'metric="cosine", or similarity_search_with_score.'
        )
    return min(max(similarity, 0.0), 1.0)
