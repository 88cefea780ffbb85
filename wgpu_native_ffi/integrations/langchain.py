"""A LangChain vector store over an index. docs/integrations.md has an example."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Self

import numpy as np

from .._util.closing import Closing, closed_on_failure
from .._util.extras import needing
from .._util.files import Path, checked_path, open_regular, replace_file
from .._util.locks import SharedLock
from ..engines.choice import DeviceChoice
from ..engines.metrics import Metric
from ..errors import DimensionMismatchError, InputError, StateError
from ..index.attributes.columns import common_kind
from ..index.attributes.given import checked_columns, kind_of
from ..index.attributes.where import is_empty, parsed
from ..index.flat import FlatIndex
from ..index.io.attributes import read_strings, write_strings
from ..index.io.container import Reader, Writer
from ..index.io.contents import Saved
from ..index.loading import load_saved
from .documents import Documents, encoded

with needing("langchain"):
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.vectorstores import VectorStore
    from langchain_core.vectorstores.utils import maximal_marginal_relevance


class WgpuVectorStore(VectorStore, Closing):
    """Vectors go in an index, and documents in SQLite. Threads and asyncio tasks may share it.

    Searches take ``filter=``, which is the index's ``where=`` over the metadata, and its other options, such
    as ``nprobe``.

    :param embedding: makes the vectors.
    :param index: an empty index of floats, trained if it has lists. None makes a `FlatIndex`.
    :param metric: for that `FlatIndex`, as is ``device``.
    :param device: as for `FlatIndex`.
    :param filterable: the keys of the metadata that filters may name. None means all whose values are
        numbers, booleans or strings. A key must keep one type.
    """

    def __init__(
        self,
        embedding: Embeddings,
        *,
        index: Any = None,
        metric: str = "cosine",
        device: DeviceChoice = None,
        filterable: Collection[str] | None = None,
    ) -> None:
        if index is not None and len(index):
            raise InputError(f"index must be empty, as its {len(index):,} rows have no documents.")
        if isinstance(filterable, str):
            raise InputError(f"filterable is a list of keys, not {filterable!r}.")
        self._metric = Metric.named(metric if index is None else index.metric)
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
        **kwargs: Any,
    ) -> list[str]:
        """A document replaces any earlier one with its id. One without an id gets a UUID."""
        if isinstance(texts, str):
            raise InputError("texts is a list of strings, not one string.")
        texts = list(texts)
        metadatas = [each or {} for each in metadatas or [{}] * len(texts)]
        given = [None] * len(texts) if ids is None else _listed(ids)
        names = [str(uuid.uuid4() if each is None else each) for each in given]
        if not len(texts) == len(metadatas) == len(names):
            raise DimensionMismatchError(
                f"{len(texts):,} texts need as many metadatas and ids, not {len(metadatas):,} and "
                f"{len(names):,}."
            )
        if last := {name: i for i, name in enumerate(names)}:
            documents = {name: encoded(name, texts[i], metadatas[i]) for name, i in last.items()}
            vectors = self._embedding.embed_documents([texts[i] for i in last.values()])
            own = [metadatas[i] for i in last.values()]
            self._guard.write(self._require_open, self._upsert, documents, vectors, own)
        return names

    def _upsert(self, documents: dict[str, str], vectors: Any, metadatas: list[dict[str, Any]]) -> None:
        index = self.index
        if index is None:
            index = FlatIndex(len(vectors[0]), metric=self._metric.name.lower(), device=self._device)
        columns = self._columns(metadatas, index.attribute_types)
        self._documents.change(documents, (), lambda: index.upsert(vectors, [*documents], attributes=columns))
        self.index = index

    def _columns(self, metadatas: list[dict[str, Any]], types: dict[str, str]) -> dict[str, list[Any]]:
        """Every attribute has one, so that a replaced document keeps none of its old metadata."""
        plain = [{key: value for key, value in each.items() if kind_of(type(value))} for each in metadatas]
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
        :param kwargs: ignored.
        :returns: True.
        """
        if ids is None and is_empty(parsed(filter)):
            raise InputError("delete needs ids, or a filter that is not empty.")
        self._guard.write(self._require_open, self._delete, ids, filter)
        return True

    def _delete(self, ids: Any, where: Any) -> None:
        if self.index is not None and len(self.index):
            gone = [each for each in map(str, () if ids is None else _listed(ids)) if each in self.index]
            if where:
                gone = self.index.select(where, allow=None if ids is None else gone).tolist()
            self._documents.change({}, gone, lambda: self.index.remove(gone))

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """Missing ids are left out."""
        return self._guard.read(self._require_open, self._get, _listed(ids))

    def _get(self, ids: Iterable[str]) -> list[Document]:
        return [Document(id=each, **found) for each in map(str, ids) if (found := self._documents.get(each))]

    def _search(
        self, vector: Any, k: int, options: dict[str, Any], with_vectors: bool = False
    ) -> tuple[list[Document], list[float], Any]:
        """One hold of the lock covers all three, so a document is the one that matched."""

        def search() -> tuple[list[Document], list[float], Any]:
            if self.index is None or not len(self.index):  # It knows no attribute to filter by.
                return [], [], []
            scores, ids = self.index.search(
                np.asarray(vector), k, where=options.pop("filter", None), **options
            )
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
        return lambda similarity: min(max(similarity, 0.0), 1.0)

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

        def append(writer: Writer) -> None:
            self._documents.write(writer)
            if self._filterable is not None:
                write_strings(writer, "filterable", self._filterable)

        def write(file: Any) -> None:
            index = self.index
            if index is None:  # It has no ids yet, which tells `load` that its dimension means nothing.
                index = FlatIndex(1, metric=self._metric.name.lower(), device="cpu")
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
                store._documents.read(reader)
                if (saved.dim, saved.get("id_type"), saved.get("kind")) != (1, "undecided", "flat"):
                    store.index = load_saved(saved, device, None)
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


def _listed(ids: Any) -> list[Any]:
    return [ids] if isinstance(ids, str) else list(ids)
