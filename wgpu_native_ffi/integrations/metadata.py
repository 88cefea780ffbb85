"""Keeps a LangChain store's metadata as an index's attributes, and translates its filters to those.

An attribute has values of one kind, but a key of the metadata may have several. So a key may have several
attributes, and a comparison applies to those of its operand's kind. A top-level key's first attribute has the
key's own name. All others have reserved names, such as "$1:page" or "$0:source.page". So nested keys, of
which documents may have any number, take no room from top-level ones.

Some values fit no attribute, such as a list of numbers, or a new key once there are too many. A document
lists those keys under `UNINDEXED`. A filter that depends on such a key is refused, as it would take the value
for missing.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .._util.ids import LARGEST_ID
from ..errors import InputError
from ..search.index import Index
from ..search.rows.attribute_input import CheckedColumns
from ..search.rows.attributes import MAX_ATTRIBUTES, RESERVED_PREFIX, nested_names
from ..search.rows.column_input import column_from_objects
from ..search.rows.ids import IdTable
from ..search.rows.kinds import (
    AWARE,
    MAX_EXACT_INTEGER,
    NAIVE,
    VALUELESS_KINDS,
    common_kind,
    encode_datetime,
    is_value,
    kind_holding,
    kind_of_type,
)
from ..search.rows.matching import operand_kind
from ..search.rows.where import GROUP_OPERATORS, ORDER_OPERATORS, ParsedFilter, Where, comparisons
from .document_json import DocumentVersion, digest

DIGEST = "$digest"  # The attribute with the `digest` of each row's document
# The attribute that lists a row's keys whose values the index lacks. "meta." means some key within "meta".
UNINDEXED = "$unindexed"


def attribute_kinds(index: Index) -> dict[str, str]:
    """Return the kind of each of an index's attributes, including the reserved ones."""
    return index._table.read_ids(lambda ids: {name: column.kind for name, column in ids.attributes.items()})


def _names_by_key(attribute_names: Iterable[str]) -> dict[str, list[str]]:
    """Return the attributes that hold each key's values."""
    names_by_key: dict[str, list[str]] = {}
    for name in attribute_names:
        if name not in (DIGEST, UNINDEXED):
            key = name.partition(":")[2] if name.startswith(RESERVED_PREFIX) else name
            names_by_key.setdefault(key, []).append(name)
    return names_by_key


def as_attributes(
    documents: list[DocumentVersion], index: Index, filterable: list[str] | None
) -> CheckedColumns:
    """Return a column for each attribute, old or new, so that a replaced document keeps no old value."""
    allocator = _AttributeAllocator(index)
    rows = [_as_row(document, allocator, filterable) for document in documents]
    names = dict.fromkeys([*allocator.kinds, *(name for row in rows for name in row)])
    return CheckedColumns(
        {name: column_from_objects(name, [row.get(name) for row in rows]) for name in names}
    )


class _AttributeAllocator:
    """Finds or makes an attribute for each value of one change, and keeps track of their ``kinds``."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self.kinds = attribute_kinds(index)
        self._names_by_key = _names_by_key(self.kinds)
        self._top_level_count = len(self.kinds.keys() & self._names_by_key.keys())
        self._is_large: dict[
            str, bool
        ] = {}  # Whether an integer attribute has a value that a float would round

    def allocate(self, key: str, value: Any, is_nested: bool) -> str | None:
        """Return the attribute that is to hold a key's value, or None if there can be none."""
        kind = _kind_of(key, value)
        if kind is None:
            return None
        is_large = kind == "integer" and abs(value) > MAX_EXACT_INTEGER

        names = self._names_by_key.get(key, [])
        name = next((name for name in names if self._can_take(name, kind, is_large)), None)
        if name is None:
            name = self._add_attribute(key, is_nested)
        if name is not None:
            self.kinds[name] = common_kind(name, self.kinds[name], kind)
            if is_large:
                self._is_large[name] = True
        return name

    def _can_take(self, name: str, kind: str, is_large: bool) -> bool:
        old_kind = self.kinds[name]
        if {old_kind, kind} == {"integer", "float"}:
            return not (is_large or (old_kind == "integer" and self._has_large_integer(name)))
        return kind_holding({old_kind, kind} - {"undecided"}) is not None

    def _has_large_integer(self, name: str) -> bool:
        def test_stored_values(ids: IdTable) -> bool:
            values = (
                ids.attributes[name].values[ids.present_rows()] if name in ids.attributes else np.empty(0)
            )
            return bool(((values > MAX_EXACT_INTEGER) | (values < -MAX_EXACT_INTEGER)).any())

        if name not in self._is_large:
            self._is_large[name] = self._index._table.read_ids(test_stored_values)
        return self._is_large[name]

    def _add_attribute(self, key: str, is_nested: bool) -> str | None:
        """Give a key one more attribute, and return its name. Return None if there are too many keys."""
        names = self._names_by_key.get(key, [])
        name = f"{RESERVED_PREFIX}{len(names)}:{key}"
        if not names:
            nested_count = len(self._names_by_key) - self._top_level_count
            if (nested_count if is_nested else self._top_level_count) >= MAX_ATTRIBUTES:
                return None
            if not is_nested:
                name = key
                self._top_level_count += 1
        self._names_by_key[key] = [*names, name]
        self.kinds[name] = "undecided"
        return name


def _kind_of(key: str, value: Any) -> str | None:
    """Return the kind of attribute that can hold a value of the metadata, or None if there is none."""
    kind = kind_of_type(type(value))
    if kind == "strings" and not all(isinstance(member, str) for member in value):
        return None
    if kind == "integer" and not -LARGEST_ID - 1 <= value <= LARGEST_ID:
        return None
    return encode_datetime(key, value)[0] if kind == "datetime" else kind


def _as_row(
    document: DocumentVersion, allocator: _AttributeAllocator, filterable: list[str] | None
) -> dict[str, Any]:
    """Return one document's value for each attribute."""
    row: dict[str, Any] = {DIGEST: digest(document.json)}
    unindexed = []
    values = list(_flatten(document.metadata))
    key_counts = Counter(key for key, _ in values)  # {"a.b": 1} and {"a": {"b": 2}} have the same key.
    for key, value in values:
        # In a filter, a name that starts with "$" is an operator, so no filter can name such a key.
        if key.startswith(RESERVED_PREFIX) or not is_filterable(key, filterable):
            continue
        name = allocator.allocate(key, value, key not in document.metadata) if key_counts[key] == 1 else None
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


def is_filterable(key: str, filterable: list[str] | None) -> bool:
    return filterable is None or any(name in filterable for name in (key, *_parents(key)))


class FilterTranslator:
    """Turns conditions on a store's metadata into those on its index, which must not change meanwhile."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._kinds = attribute_kinds(index)
        self._names_by_key = _names_by_key(
            name for name, kind in self._kinds.items() if kind not in VALUELESS_KINDS
        )

    def translate_filter(self, where: Where, is_for_deleting: bool = False) -> ParsedFilter:
        """Return a filter on the attributes.

        For deleting, a negated comparison is refused if it applies to no attribute. It would hold for every
        document, so a mistyped key would empty the store.
        """
        for operator, key in {comparison[:2] for comparison in comparisons(where)}:
            self._require_indexed("filter", key, with_nested_keys=operator == "$exists")

        def translate(node: Where, is_negated: bool) -> Where:
            if node[0] in GROUP_OPERATORS:
                is_negated ^= node[0] == "$not"
                return node[0], tuple(translate(child, is_negated) for child in node[1])
            operator, key, kind, operand = node
            names = self._compared_attributes(operator, key, kind)
            if is_for_deleting and is_negated and not names:
                raise InputError(
                    f"filter: no document has had such a value under the key {key!r:.80}, so its negation "
                    "holds for all of them. Check the key and the value's type."
                )
            return "$or", tuple(
                (operator, name, kind, operand) for name in names
            )  # An empty $or matches nothing.

        return ParsedFilter(translate(where, is_negated=False))

    def translate_group_by(self, key: str) -> str | None:
        """Return the attribute that holds a key's values, or None if no document has had that key."""
        self._require_indexed("group_by", key, with_nested_keys=False)
        names = self._names_by_key.get(key, [])
        if len(names) > 1:  # The documents that had one of its types may be gone.
            names = [
                name for name in names if len(self._index.select(ParsedFilter(("$exists", name, None, None))))
            ]
        if len(names) > 1:
            raise InputError(f"group_by: the key {key!r:.80} has values of several types.")
        return names[0] if names else None

    def _compared_attributes(self, operator: str, key: str, kind: str | None) -> list[str]:
        """Return the attributes that a comparison of a key with an operand of this kind applies to."""
        names = self._names_by_key.get(key, [])
        if operator == "$exists":
            nested_keys = nested_names(self._names_by_key, key)
            return names + [name for nested_key in nested_keys for name in self._names_by_key[nested_key]]
        if operator in ORDER_OPERATORS:
            names = [name for name in names if self._kinds[name] != "strings"]

        compared = [name for name in names if operand_kind(self._kinds[name]) == kind]
        if not compared and kind in (AWARE, NAIVE) and {AWARE, NAIVE} & {self._kinds[name] for name in names}:
            other_kind = NAIVE if kind == AWARE else AWARE
            raise InputError(f"filter: {key!r:.80} holds {other_kind}s, and cannot be compared with {kind}s.")
        return compared

    def _require_indexed(self, argument: str, key: str, with_nested_keys: bool) -> None:
        """Raise unless the index has every value that the documents have under a key."""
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
                f"most {MAX_ATTRIBUTES} top-level keys and as many nested ones. filterable= chooses the keys."
            )
