"""What index files have in common: a header, ids, attributes and rows. docs/files.md has the format."""

from __future__ import annotations

import json
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._util.files import INDEX_FORMAT, Path
from ..._util.ids import LARGEST_ID, Ids
from ..._util.progress import Progress, reported
from ...compute.metrics import NAMES
from ...errors import InputError
from ..keys import MAX_ROWS
from ..protocol import MAX_DIM, RowStore
from ..rows.attribute_input import checked_name
from ..rows.attributes import DTYPES, MAX_ATTRIBUTES, NARROW_FLOATS, Column, Columns, Dictionary, taken
from ..rows.ids import IdTable
from ..rows.table import Table
from .container import Reader, Writer

VERSION = 4
ATTRIBUTES_VERSION = 3  # An older release must refuse such a file, as it would drop them.
MAX_HEADER_BYTES = 2**16
IN_MEMORY = "memory"
Check: TypeAlias = Callable[..., Iterable[NDArray[Any]]]
_ID_TYPES = {None: "undecided", False: "integer", True: "string"}

# Python's strings may hold lone surrogates, as file names do, and each comes back as it was given.
_TEXT = ("utf-8", "surrogatepass")


def write(writer: Writer, table: Table, version: int, kind: str, options: dict[str, Any]) -> None:
    """The header, the ids and the attributes."""
    ids = table.ids
    header = {
        "format": INDEX_FORMAT,
        "version": version,
        "kind": kind,
        "dim": table.dim,
        "metric": table.metric.name.lower(),
        "dtype": table.dtype.name,
        "count": ids.count,
        "id_type": _ID_TYPES[ids.strings],
        "next_number": ids.next_number,
    }
    if ids.has_moved:
        header["has_moved"] = True
    if ids.attributes:
        version = max(version, ATTRIBUTES_VERSION)
    if ids.column_names or any(column.widths.max(initial=0) > 1 for column in ids.attributes.values()):
        version = VERSION
    if version >= ATTRIBUTES_VERSION:
        header |= {"version": version, "attribute_types": [column.kind for column in ids.attributes.values()]}
    writer.array("header", np.frombuffer(json.dumps(header | options).encode(), np.uint8))
    if ids.strings:
        write_strings(writer, "id", ids.listed())
    else:
        writer.array("ids", ids.listed())
    if version >= ATTRIBUTES_VERSION:
        write_attributes(writer, ids)
    if ids.column_names:
        write_strings(writer, "column_name", ids.column_names)


class Saved:
    """A file whose header has been read. The other arguments come from `load_index`."""

    def __init__(self, reader: Reader, is_mapped: bool = False, originals: Path = IN_MEMORY) -> None:
        self.reader, self.is_mapped, self.originals = reader, is_mapped, originals
        self._header = _header(reader)
        if (version := self.number("version", 1)) > VERSION:
            raise reader.error(
                f"has format version {version}, which is newer than this release's {VERSION}. "
                "Upgrade wgpu-native-ffi"
            )
        self.dim, self.count = self.number("dim", 1, MAX_DIM), self.number("count", 0, MAX_ROWS)
        self._id_type = self.choice("id_type", *_ID_TYPES.values())
        self._next_number = self.number("next_number", 0, LARGEST_ID + 1)

    def float_options(self, has_vectors: bool = True) -> dict[str, Any]:
        """The ``dim``, ``metric`` and ``dtype`` of an index of float vectors."""
        metric, dtype = self.choice("metric", *NAMES), self.choice("dtype", "float32", "float16")
        if has_vectors:
            self.reader.require("vectors", dtype, (self.count, self.dim))
        return {"dim": self.dim, "metric": metric, "dtype": dtype}

    def get(self, name: str) -> Any:
        return self._header.get(name)

    def number(self, name: str, low: int, high: float = float("inf")) -> int:
        value = self.get(name)
        if type(value) is not int or not low <= value <= high:
            raise self.reader.damaged(f"its header claims that {name} is {value!r:.80}")
        return value

    def choice(self, name: str, *allowed: str) -> str:
        value = self.get(name)
        if value not in allowed:
            raise self.reader.error(f"is damaged, or from a newer release: its {name} is {value!r:.80}")
        return str(value)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """What would be bad input from a user is damage in a file."""
        try:
            yield
        except (InputError, UnicodeDecodeError) as error:
            raise self.reader.damaged(str(error).rstrip(".")) from error

    @cached_property
    def attributes(self) -> Columns:
        kinds = self.get("attribute_types")
        with self.blamed():
            has_none = self.number("version", 1) < ATTRIBUTES_VERSION
            return {} if has_none else read_attributes(self.reader, kinds, self.count)

    def no_rows(self) -> IdTable:
        """With the file's numbering, and its kinds of id and attribute."""
        ids = IdTable(None if self._id_type == "undecided" else self._id_type == "string", self._next_number)
        ids.attributes = taken(self.attributes, slice(0))
        ids.has_moved = self.get("has_moved") is True
        if "column_name_ends" in self.reader:
            with self.blamed():
                ids.column_names = tuple(read_strings(self.reader, "column_name"))
        return ids

    def fill(self, table: Table, progress: Progress) -> None:
        """Put the ids and vectors in a table that is empty."""
        with closing(self.checked("vectors", table.dtype, table.blocks)) as blocks:
            self.fill_from(table, table.store, reported(blocks, self.count, progress))

    def fill_from(self, table: Table, store: RowStore, blocks: Iterable[NDArray[Any]]) -> None:
        """The same, but these rows go to this part of the table's store."""
        table.ids = self.no_rows()
        with self.blamed():
            new, replaced = table.ids.admit(self._ids(), self.count, False)
        store.admit(self.count)
        if self.count:
            append = partial(store.append, blocks, self.count)
            table.write(table.ids.extend, new, replaced, store, append, {}, None)
            table.ids.attributes = self.attributes

    def checked(self, name: str, dtype: DTypeLike, check: Check) -> Generator[NDArray[Any], None, None]:
        """An array of rows, through a ``check`` such as `Table.blocks`."""
        done = 0
        for block in self.reader.blocks(name, dtype):
            try:
                yield from check(block, first=done)
            except InputError as error:
                raise self.reader.damaged(str(error).partition(";")[0].rstrip(".")) from error
            done += len(block)

    def _ids(self) -> Ids:
        reader = self.reader
        if self._id_type != "string":
            return reader.array("ids", np.int64, (self.count,))
        return np.fromiter(read_strings(reader, "id", self.count), object, self.count)


def _header(reader: Reader) -> dict[str, Any]:
    header: Any = None
    if "header" in reader and (size := reader.length("header", np.uint8)) <= MAX_HEADER_BYTES:
        with suppress(ValueError, RecursionError):
            header = json.loads(reader.array("header", np.uint8, (size,)).tobytes())
    if not isinstance(header, dict) or header.get("format") != INDEX_FORMAT:
        raise reader.error("is an archive, but not an index file: it has no header that says so")
    return header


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
