"""Keeps a LangChain store's metadata as an index's attributes, and translates its filters to those.

An attribute has values of one kind, but a key of the metadata may have several. So a key has an attribute for
each kind: the first has the key's dotted name, and any other a reserved one, such as "$string:page". A
comparison applies to the attributes of its operand's kind.

Some values fit no attribute, such as a list of numbers, or any new key once the index has its most
attributes. A document lists those keys under `UNINDEXED`. A filter that depends on such a key is refused, as
it would take the value for missing.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from .._util.ids import LARGEST_ID
from ..errors import InputError
from ..search.index import Index
from ..search.rows.attribute_input import CheckedColumns
from ..search.rows.attributes import MAX_ATTRIBUTES, RESERVED_PREFIX, nested_names
from ..search.rows.column_input import column_from_objects
from ..search.rows.kinds import (
    AWARE,
    NAIVE,
    VALUELESS_KINDS,
    encode_datetime,
    is_value,
    kind_of_type,
    public_kind,
)
from ..search.rows.matching import operand_kind
from ..search.rows.where import GROUP_OPERATORS, ParsedFilter, Where, comparisons
from .document_json import DocumentVersion, digest

VERSION = "$version"  # The attribute with the `digest` of each row's document
# The attribute that lists a row's keys whose values the index lacks. "meta." means some key within "meta".
UNINDEXED = "$unindexed"


def attribute_kinds(index: Index) -> dict[str, str]:
    """Return the kind of each of an index's attributes, including the reserved ones."""
    return index._table.read_ids(lambda ids: {name: column.kind for name, column in ids.attributes.items()})


def as_attributes(
    documents: list[DocumentVersion], index: Index, filterable: list[str] | None
) -> CheckedColumns:
    """Return a column for each attribute, old or new, so that a replaced document keeps no old value."""
    kinds = attribute_kinds(index)
    rows = [_as_row(document, kinds, filterable) for document in documents]
    names = dict.fromkeys([*kinds, *(name for row in rows for name in row)])
    return CheckedColumns(
        {name: column_from_objects(name, [row.get(name) for row in rows]) for name in names}
    )


def _as_row(document: DocumentVersion, kinds: dict[str, str], filterable: list[str] | None) -> dict[str, Any]:
    """Return one document's value for each attribute, and add any new attributes to ``kinds``."""
    row: dict[str, Any] = {VERSION: digest(document.json)}
    unindexed = []
    values = list(_flatten(document.metadata))
    key_counts = Counter(key for key, _ in values)  # {"a.b": 1} and {"a": {"b": 2}} have the same key.
    for key, value in values:
        # In a filter, a name that starts with "$" is an operator, so no filter can name such a key.
        if key.startswith(RESERVED_PREFIX) or not _is_filterable(key, filterable):
            continue
        name = _choose_attribute(key, value, kinds) if key_counts[key] == 1 else None
        if name is None:
            unindexed += [key, *(f"{parent}." for parent in _parents(key))]
        else:
            row[name] = value
    if unindexed:
        row[UNINDEXED] = list(dict.fromkeys(unindexed))
    return row


def _flatten(metadata: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each entry that is neither a dict nor missing."""
    for key, value in metadata.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif is_value(value):
            yield prefix + key, value


def _parents(key: str) -> list[str]:
    """Return the keys that a dotted key lies within: "a" and "a.b" for "a.b.c"."""
    return [key[:place] for place, character in enumerate(key) if character == "."]


def _is_filterable(key: str, filterable: list[str] | None) -> bool:
    return filterable is None or any(name in filterable for name in (key, *_parents(key)))


def _choose_attribute(key: str, value: Any, kinds: dict[str, str]) -> str | None:
    """Return the attribute for a key's value, after entering it in ``kinds``, or None if there is none."""
    kind = kind_of_type(type(value))
    assert kind
    if kind == "strings" and not all(isinstance(member, str) for member in value):
        return None
    if kind == "integer" and not -LARGEST_ID - 1 <= value <= LARGEST_ID:
        return None
    if kind == "datetime":
        kind, _ = encode_datetime(key, value)

    takes_kind = kinds.get(key, kind) in (kind, public_kind(kind), "undecided")
    name = key if takes_kind else f"{RESERVED_PREFIX}{kind}:{key}"
    if name not in kinds and len(kinds.keys() - {VERSION, UNINDEXED}) >= MAX_ATTRIBUTES:
        return None
    kinds[name] = kind
    return name


class FilterTranslator:
    """Turns conditions on a store's metadata into those on its index, which must not change meanwhile."""

    def __init__(self, index: Index, filterable: list[str] | None) -> None:
        self._index = index
        self._filterable = filterable
        self._kinds = attribute_kinds(index)
        self._names_by_key: dict[str, list[str]] = {}  # The attributes that hold each key's values
        for name, kind in self._kinds.items():
            if name not in (VERSION, UNINDEXED) and kind not in VALUELESS_KINDS:
                key = name.partition(":")[2] if name.startswith(RESERVED_PREFIX) else name
                self._names_by_key.setdefault(key, []).append(name)

    def translate_filter(self, where: Where | None) -> ParsedFilter:
        for operator, key in {comparison[:2] for comparison in comparisons(where)}:
            self._require_indexed("filter", key, with_nested_keys=operator == "$exists")
        return ParsedFilter(where and self._translate(where))

    def translate_group_by(self, key: str) -> str | None:
        """Return the attribute that holds a key's values, or None if no document has had that key."""
        self._require_indexed("group_by", key, with_nested_keys=False)
        names = self._names_by_key.get(key, [])
        if len(names) > 1:
            raise InputError(f"group_by: the key {key!r:.80} has had values of several types.")
        return names[0] if names else None

    def _translate(self, where: Where) -> Where:
        if where[0] in GROUP_OPERATORS:
            return where[0], tuple(map(self._translate, where[1]))

        operator, key, kind, operand = where
        names = self._names_by_key.get(key, [])
        if operator == "$exists":
            nested_keys = nested_names(self._names_by_key, key)
            compared = names + [name for nested_key in nested_keys for name in self._names_by_key[nested_key]]
        else:
            compared = [name for name in names if operand_kind(self._kinds[name]) == kind]
        if not compared and kind in (AWARE, NAIVE):
            # The index refuses to compare aware with naive datetimes, which is better than matching nothing.
            compared = [name for name in names if self._kinds[name] in (AWARE, NAIVE)]
        return "$or", tuple((operator, name, kind, operand) for name in compared)

    def _require_indexed(self, argument: str, key: str, with_nested_keys: bool) -> None:
        """Raise unless the index has every value that the documents have under a key."""
        if key not in self._names_by_key and not _is_filterable(key, self._filterable):
            raise InputError(f"{argument}: the key {key!r:.80} is not among those of filterable=.")
        if UNINDEXED not in self._kinds:
            return

        entries = [key, *_parents(key)]
        if with_nested_keys:
            entries.append(f"{key}.")
        ids = self._index.select(ParsedFilter(("$in", UNINDEXED, "string", frozenset(entries))))
        if len(ids):
            raise InputError(
                f"{argument}: the key {key!r:.80} cannot be compared in the document {ids[0]!r:.80}. A store "
                "compares strings, lists of strings, floats, 64-bit integers, booleans and dates, under at "
                f"most {MAX_ATTRIBUTES} distinct keys. filterable= chooses the keys."
            )
