"""A LangChain vector store over an index. docs/integrations.md has an example.

This file has LangChain's calls. Each checks its arguments, embeds any text, and only then takes the store's
lock: as a reader for searches and `save`, and as the writer for changes. document_index.py does the work.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from .._util.arrays import as_real_array
from .._util.checks import checked_int
from .._util.closing import Closing, close_on_failure
from .._util.extras import requires_extra
from .._util.files import FilePath, checked_path, replace_file
from .._util.locks import SharedLock
from ..compute.choice import DeviceChoice
from ..compute.metrics import Metric
from ..errors import DimensionMismatchError, InputError, StateError
from ..search.rows.where import attribute_names, has_no_condition, parse_where
from .document_index import DocumentIndex
from .metadata import FilterTranslator
from .store_arguments import (
    Addition,
    StoreSearch,
    ids_as_strings,
    parse_addition,
    parse_search,
    refuse_unknown_options,
    split_pairs,
)

with requires_extra("langchain"):
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.vectorstores import VectorStore
    from langchain_core.vectorstores.utils import maximal_marginal_relevance

MAX_UNIT_PRODUCT = 1.01  # The largest dot product of two unit vectors that have been rounded to bfloat16.


class _Hits(NamedTuple):
    """The result of one search, best first."""

    documents: list[Document]
    scores: list[float]
    vectors: Any  # The hits' vectors, which are fetched only on request.

    def with_scores(self) -> list[tuple[Document, float]]:
        return list(zip(self.documents, self.scores, strict=True))


class WgpuVectorStore(VectorStore, Closing):
    """A LangChain vector store that keeps its vectors in an index, and its documents in SQLite.

    Threads and asyncio tasks may share a store. Its searches take ``filter=``, which is the index's
    ``where=`` over the metadata. They also take the index's other search options, such as ``group_by``.

    :param embedding: the model that turns texts into vectors.
    :param path: a folder that keeps the store, in which each change is on disk before its call returns. The
        store in it is opened, or else a new one is made. Only one can be open at a time.
    :param index: an empty index of float vectors for a new store, which must be trained if it has lists. None
        makes a `FlatIndex` when the first documents are added.
    :param metric: the metric of that `FlatIndex`. None means ``"cosine"``, or the metric of ``index`` or of
        the store at ``path``.
    :param device: the device of that `FlatIndex`, or of the index at ``path``.
    :param filterable: the keys of the metadata that filters may name, with any keys within them. None means
        all keys, or those that the store at ``path`` was made with.
    :param metadatas: a dict of metadata for each text, with any JSON values and dates.
    :param ids: an id for each text. A document whose id is None or empty gets a UUID.
    :param text_embeddings: pairs of a document's text and its vector.
    """

    def __init__(
        self,
        embedding: Embeddings,
        *,
        path: FilePath | None = None,
        index: Any = None,
        metric: str | None = None,
        device: DeviceChoice = None,
        filterable: Collection[str] | None = None,
    ) -> None:
        if index is not None and len(index):
            raise InputError(f"index must be empty, as its {len(index):,} rows have no documents.")
        keys = None if filterable is None else list(filterable)
        if isinstance(filterable, str) or not all(isinstance(key, str) for key in keys or ()):
            raise InputError(f"filterable is a list of keys, not {filterable!r}.")
        parsed_metric = Metric.from_name(metric) if metric else None
        if index is not None:
            if parsed_metric not in (None, Metric.from_name(index.metric)):
                raise InputError(f"metric is {metric!r}, but the index was made for {index.metric!r}.")
            parsed_metric = Metric.from_name(index.metric)
        folder = None if path is None else os.path.abspath(checked_path(path))

        self._embedding = embedding
        self._contents = DocumentIndex(index, parsed_metric, device, keys, folder)
        self._guard = SharedLock()
        self._is_closed = False

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    @property
    def index(self) -> Any:
        """The index that holds the vectors. It is None until the first documents are added, unless given."""
        return self._contents.index

    # Making a store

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

    @classmethod
    async def afrom_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> Self:
        store = await asyncio.to_thread(cls, embedding, **kwargs)
        with close_on_failure(store):
            await store.aadd_texts(texts, metadatas, ids=ids)
        return store

    @classmethod
    def from_embeddings(
        cls,
        text_embeddings: Iterable[tuple[str, Any]],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Make a store, and add texts that have their vectors already.

        :param kwargs: the other arguments of the constructor.
        :returns: the store.
        """
        store = cls(embedding, **kwargs)
        with close_on_failure(store):
            store.add_embeddings(text_embeddings, metadatas, ids)
        return store

    # Changing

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
        :param batch_size: the most texts to embed in one call. None embeds them all at once.
        :param kwargs: any other keyword is an error.
        :returns: the documents' ids, in the order of ``texts``.
        """
        refuse_unknown_options(kwargs, ["ids", "batch_size"])
        addition = self._check_addition(texts, metadatas, ids)
        vectors: list[Any] = []
        for batch in addition.text_batches(batch_size):
            vectors.extend(self._embedding.embed_documents(batch))
        return self._add(addition, vectors)

    async def aadd_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        batch_size: int | None = None,
        **kwargs: Any,
    ) -> list[str]:
        refuse_unknown_options(kwargs, ["ids", "batch_size"])
        addition = await asyncio.to_thread(self._check_addition, texts, metadatas, ids)
        vectors: list[Any] = []
        for batch in addition.text_batches(batch_size):
            vectors.extend(await self._embedding.aembed_documents(batch))
        return await asyncio.to_thread(self._add, addition, vectors)

    def add_embeddings(
        self,
        text_embeddings: Iterable[tuple[str, Any]],
        metadatas: list[dict[str, Any]] | None = None,
        ids: list[str] | None = None,
    ) -> list[str]:
        """Like `add_texts`, for texts that have their vectors already.

        :returns: the documents' ids, in the order of ``text_embeddings``.
        """
        texts, vectors = split_pairs(text_embeddings)
        addition = self._check_addition(texts, metadatas, ids)
        return self._add(addition, [vectors[position] for position in addition.positions])

    def _check_addition(self, texts: Iterable[str], metadatas: Any, ids: Any) -> Addition:
        self._require_writable()
        addition = parse_addition(texts, metadatas, ids)
        if addition.texts:
            self._contents.require_trained()
        return addition

    def _add(self, addition: Addition, vectors: list[Any]) -> list[str]:
        if len(vectors) != len(addition.texts):
            raise DimensionMismatchError(
                f"The embedding gave {len(vectors):,} vectors for {len(addition.texts):,} texts."
            )
        if vectors:
            self._guard.write(self._require_writable, self._contents.upsert, addition.documents, vectors)
        return addition.ids

    def delete(self, ids: list[str] | None = None, *, filter: Any = None, **kwargs: Any) -> bool:
        """Remove the documents that have these ids and match ``filter``. Give either or both.

        :param ids: the ids of the documents to remove. Ids that the store does not have are ignored.
        :param filter: a condition on the metadata, as for the searches.
        :param kwargs: any other keyword is an error, as it may be another store's word for a condition.
        :returns: True.
        """
        refuse_unknown_options(kwargs, ["ids", "filter"])
        where = parse_where(filter)
        if has_no_condition(where) and ids is None:
            raise InputError("delete needs ids, or a filter that is not empty.")
        self._contents.require_filterable(attribute_names(where))
        if ids is not None:
            ids = ids_as_strings(ids)
        self._guard.write(self._require_writable, self._contents.delete, ids, where)
        return True

    # Reading and searching

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """Return the documents with these ids. Ids that the store does not have are left out."""
        wanted_ids = ids_as_strings(ids)

        def fetch() -> list[Document]:
            return self._fetch_documents(self._contents.present_ids(wanted_ids))

        return self._guard.read(self._require_open, fetch)

    def _fetch_documents(self, ids: list[str]) -> list[Document]:
        """Return the documents of ids that the index has. The caller holds the lock."""
        fetched = zip(ids, self._contents.fetch(ids), strict=True)
        return [Document(text, id=an_id, metadata=metadata) for an_id, (text, metadata) in fetched]

    def _check_search(self, k: int, options: dict[str, Any]) -> StoreSearch:
        self._require_open()
        search = parse_search(self.index, k, options)
        self._contents.require_filterable(attribute_names(search.where))
        if search.group_by is not None:
            self._contents.require_filterable([search.group_by])
        return search

    def _check_diverse_search(self, k: int, fetch_k: int, options: dict[str, Any]) -> StoreSearch:
        """Check a search by maximal marginal relevance, and return the search for its candidates."""
        return self._check_search(max(checked_int("k", k), checked_int("fetch_k", fetch_k)), options)

    def _search(self, vector: Any, search: StoreSearch, with_vectors: bool = False) -> _Hits:
        """Search the index and fetch the hits' documents under one hold of the lock, so that they agree."""
        query = as_real_array("embedding", vector)
        if query.ndim != 1:
            raise DimensionMismatchError(f"embedding must be one vector, not of the shape {query.shape}.")

        def search_as_reader() -> _Hits:
            if self._contents.is_empty():
                return _Hits(documents=[], scores=[], vectors=[])
            options = dict(search.index_options)
            if search.where:
                options["where"] = FilterTranslator(self.index).translate_filter(search.where)
            if search.group_by is not None:
                options["group_by"] = FilterTranslator(self.index).translate_group_by(search.group_by)
            scores, ids = self.index.search(query, search.k, **options)

            threshold = search.score_threshold
            if threshold is not None:
                is_kept = scores <= threshold if self._contents.metric.is_distance else scores >= threshold
                scores = scores[is_kept]
                ids = ids[is_kept]
            vectors = self.index.get(ids) if with_vectors else None
            return _Hits(self._fetch_documents(ids.tolist()), scores.tolist(), vectors)

        return self._guard.read(self._require_open, search_as_reader)

    def _search_diverse(self, vector: Any, search: StoreSearch, k: int, lambda_mult: float) -> list[Document]:
        candidates = self._search(vector, search, with_vectors=True)
        chosen = maximal_marginal_relevance(np.asarray(vector), candidates.vectors, lambda_mult, k)
        return [candidates.documents[position] for position in chosen]

    def similarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        return [document for document, _ in self.similarity_search_with_score(query, k, **kwargs)]

    async def asimilarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        return [document for document, _ in await self.asimilarity_search_with_score(query, k, **kwargs)]

    def similarity_search_with_score(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """Return the nearest documents with the index's scores: similarities or distances, by its metric."""
        search = self._check_search(k, kwargs)
        return self._search(self._embedding.embed_query(query), search).with_scores()

    async def asimilarity_search_with_score(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        search = self._check_search(k, kwargs)
        hits = await asyncio.to_thread(self._search, await self._embedding.aembed_query(query), search)
        return hits.with_scores()

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[Document]:
        return self._search(embedding, self._check_search(k, kwargs)).documents

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """Find the documents that are nearest to a vector.

        :param embedding: the query's vector.
        :param k: how many documents to return.
        :param kwargs: the options of the other searches, such as ``filter``.
        :returns: each document with the index's score, best first.
        """
        return self._search(embedding, self._check_search(k, kwargs)).with_scores()

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        """Return the function with which LangChain turns a score into a relevance from 0 to 1."""
        return _relevance_of_distance if self._contents.metric.is_distance else _relevance_of_similarity

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        search = self._check_diverse_search(k, fetch_k, kwargs)
        return self._search_diverse(self._embedding.embed_query(query), search, k, lambda_mult)

    async def amax_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        search = self._check_diverse_search(k, fetch_k, kwargs)
        vector = await self._embedding.aembed_query(query)
        return await asyncio.to_thread(self._search_diverse, vector, search, k, lambda_mult)

    def max_marginal_relevance_search_by_vector(
        self, embedding: list[float], k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        return self._search_diverse(embedding, self._check_diverse_search(k, fetch_k, kwargs), k, lambda_mult)

    # Files, and closing

    def save(self, path: FilePath) -> None:
        """Save the store as one file, which `load` opens.

        Any old file at ``path`` stays as it was until the new one is complete.

        :param path: the file to write.
        """
        self._guard.read(self._require_open, replace_file, path, self._contents.write_file)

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
        contents = DocumentIndex.load_file(path, device)
        metric = contents.metric.name.lower()
        store = cls(embedding, metric=metric, device=device, filterable=contents.filterable)
        store._contents.close()
        store._contents = contents
        return store

    def _require_open(self) -> None:
        if self._is_closed or self._guard.is_abandoned:
            raise StateError("The store is closed, or was being changed when this process was forked.")

    def _require_writable(self) -> None:
        self._require_open()
        self._contents.require_writable()

    def close(self) -> None:
        """Free the index and the documents, and let another store open the folder."""
        # The lock is taken without the usual check, so that a store can be closed twice.
        self._guard.write(admit=lambda: None, work=self._close)

    def _close(self) -> None:
        self._is_closed = True
        self._contents.close()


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
