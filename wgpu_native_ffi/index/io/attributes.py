"""Strings and attributes in index files. docs/files.md has the format."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from ..attributes.columns import DTYPES, MAX_ATTRIBUTES, NARROW_FLOATS, Column, Columns, Dictionary
from ..attributes.given import checked_name
from ..ids import IdTable
from .container import Reader, Writer

# Python's strings may hold lone surrogates, as file names do, and each comes back as it was given.
_TEXT = ("utf-8", "surrogatepass")


def write_strings(writer: Writer, name: str, strings: Iterable[str]) -> None:
    texts = [each.encode(*_TEXT) for each in strings]
    writer.array(f"{name}_ends", np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts))))
    writer.array(f"{name}_text", np.frombuffer(b"".join(texts), np.uint8))


def read_strings(reader: Reader, name: str, count: int | None = None) -> list[str]:
    count = reader.length(f"{name}_ends", np.int64) if count is None else count
    ends = np.append(0, reader.array(f"{name}_ends", np.int64, (count,)))
    if (ends[1:] < ends[:-1]).any():
        raise reader.damaged(f"its {name}s overlap")
    text = reader.array(f"{name}_text", np.uint8, (int(ends[-1]),)).tobytes()
    return [text[a:b].decode(*_TEXT) for a, b in pairwise(ends.tolist())]


def write_attributes(writer: Writer, ids: IdTable) -> None:
    write_strings(writer, "attribute_name", ids.attributes)
    rows = ids.present_rows()
    for nth, whole in enumerate(ids.attributes.values()):
        column = whole.take(rows)
        writer.array(f"attribute_{nth}", column.values)
        writer.array(f"attribute_{nth}_known", column.widths)
        if column.kind == "string":
            write_strings(writer, f"attribute_{nth}_string", column.dictionary.strings)


def read_attributes(reader: Reader, kinds: Any, count: int) -> Columns:
    """``kinds`` is as the header has them."""
    if not (
        isinstance(kinds, list) and len(kinds) <= MAX_ATTRIBUTES and all(each in [*DTYPES] for each in kinds)
    ):
        raise reader.error(f"is damaged, or from a newer release: its attribute_types are {kinds!r:.80}")
    names = [*map(checked_name, read_strings(reader, "attribute_name", len(kinds)))]
    if len({*names}) < len(names):
        raise reader.damaged("two attributes have one name")
    return {name: _column(reader, f"attribute_{nth}", kinds[nth], count) for nth, name in enumerate(names)}


def _column(reader: Reader, name: str, kind: str, count: int) -> Column:
    values, known = (
        reader.array(name, DTYPES[kind], (count,)),
        reader.array(f"{name}_known", np.uint8, (count,)),
    )
    dictionary = Dictionary(read_strings(reader, f"{name}_string") if kind == "string" else [])
    size = len(dictionary.strings)
    widths = {"undecided": [0], "float": [0, 1, *NARROW_FLOATS]}.get(kind, [0, 1])
    is_sound = bool(np.isin(known, widths).all()) and not values[known == 0].any()
    if kind == "string":
        is_sound &= len(dictionary.codes) == size and (values[known != 0] < size).all()
    elif kind != "integer":
        is_sound &= (
            not np.isnan(values).any() if kind == "float" else values.view(np.uint8).max(initial=0) <= 1
        )
    if not is_sound:
        raise reader.damaged(f"{name!r} has values that no {kind} attribute has")
    return Column(kind, values, known, dictionary)
