"""Checks the arguments of a LangChain store's calls, so that a bad one is refused before any embedding."""

from __future__ import annotations

import inspect
import numbers
import uuid
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from .._util.blocks import split_slices
from .._util.checks import checked_int, require_ordered
from .._util.ids import list_id_items
from .._util.labels import require_same_rows
from ..errors import DimensionMismatchError, InputError
from ..search.flat import FlatIndex
from ..search.rows.attribute_input import as_attribute_name
from ..search.rows.where import Where, parse_where
from .document_json import DocumentVersion, encode_document

# These options of a search are passed on to the index, if its ``search`` takes them.
INDEX_SEARCH_OPTIONS = ("allow", "nprobe", "rescore", "progress")


class Addition(NamedTuple):
    """The checked arguments of a call that adds documents."""

    ids: list[str]  # The id of each text, in the order given
    # The positions of the texts that are kept. Of several with the same id, that is only the last.
    positions: list[int]
    texts: list[str]  # The kept texts
    documents: list[DocumentVersion]  # The kept documents

    def text_batches(self, batch_size: int | None) -> list[list[str]]:
        """Split the texts into batches for the model. None gives at most one batch."""
        size = max(len(self.texts), 1) if batch_size is None else checked_int("batch_size", batch_size, 1)
        return [self.texts[batch] for batch in split_slices(len(self.texts), size)]


def parse_addition(texts: Iterable[str], metadatas: Iterable[Any] | None, ids: Any) -> Addition:
    if isinstance(texts, str):
        raise InputError("texts is a list of strings, not one string.")
    require_ordered("ids", ids)
    if metadatas is not None or ids is not None:  # The texts' order matters only for matching them up.
        require_ordered("texts", texts)
    # Arguments from pandas must have their row labels in the same order.
    require_same_rows(ids=None, given_ids=ids, vectors=texts, attributes=metadatas)

    texts = list(texts)
    metadatas = [] if metadatas is None else [metadata or {} for metadata in metadatas]
    metadatas = metadatas or [{}] * len(texts)
    ids = [""] * len(texts) if ids is None else ids_as_strings(ids)
    ids = [an_id or str(uuid.uuid4()) for an_id in ids]
    if not len(texts) == len(metadatas) == len(ids):
        raise DimensionMismatchError(
            f"{len(texts):,} texts need as many metadatas and ids, not {len(metadatas):,} and {len(ids):,}."
        )

    last_positions = {an_id: position for position, an_id in enumerate(ids)}
    positions = list(last_positions.values())
    documents = [encode_document(ids[i], texts[i], metadatas[i]) for i in positions]
    return Addition(ids, positions, [texts[i] for i in positions], documents)


def split_pairs(text_embeddings: Iterable[Any]) -> tuple[list[str], list[Any]]:
    """Return the texts and the vectors of some pairs."""
    require_ordered("text_embeddings", text_embeddings)
    pairs = list(text_embeddings)
    for pair in pairs:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"text_embeddings holds pairs of a text and its vector, not {pair!r:.80}.")
    return [text for text, _ in pairs], [vector for _, vector in pairs]


def ids_as_strings(ids: Any) -> list[str]:
    """Convert a user's ids to strings. An id that is None becomes the empty string."""
    items = list_id_items(ids)
    for an_id in items:
        if isinstance(an_id, bool) or not isinstance(an_id, str | int | np.integer | uuid.UUID | None):
            raise InputError(f"An id is a string, an integer or a UUID, not {an_id!r:.80}.")
    return ["" if an_id is None else str(an_id) for an_id in items]


class StoreSearch(NamedTuple):
    """The checked arguments of a search."""

    k: int
    where: Where | None
    group_by: str | None
    score_threshold: float | None
    index_options: dict[str, Any]  # They go to the index's ``search`` as they are.


def parse_search(index: Any, k: int, options: dict[str, Any]) -> StoreSearch:
    """Check a search's keyword arguments. ``index`` is the store's, or None if it has none yet."""
    parameters = inspect.signature(FlatIndex.search if index is None else index.search).parameters
    forwarded = [name for name in INDEX_SEARCH_OPTIONS if name in parameters]
    accepted = ["filter", "group_by", "score_threshold", *forwarded]
    # A retriever passes these two to any search, but only maximal marginal relevance uses them. A filter
    # needs no fetch_k either, as the index filters before it selects the top k.
    refuse_unknown_options(options.keys() - {"fetch_k", "lambda_mult", *accepted}, accepted)

    threshold = options.get("score_threshold")
    if not isinstance(threshold, numbers.Real | None):
        raise InputError(f"score_threshold must be a number, not {threshold!r:.80}.")
    group_by = options.get("group_by")
    return StoreSearch(
        k=checked_int("k", k),
        where=parse_where(options.get("filter")),
        group_by=None if group_by is None else as_attribute_name(group_by),
        score_threshold=None if threshold is None else float(threshold),
        index_options={name: options[name] for name in forwarded if name in options},
    )


def refuse_unknown_options(unknown: Collection[str], accepted: list[str]) -> None:
    """Raise if there are any ``unknown`` keywords, and list the ``accepted`` ones in the message."""
    if unknown:
        accepted_text = ", ".join(f"{name}=" for name in accepted)
        raise InputError(f"This call has no option {min(unknown)}=. It takes {accepted_text}.")
