"""What index files have in common: a header, ids, attributes and rows. docs/files.md has the format."""

from __future__ import annotations

import json
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._util.files import Path
from ..._util.progress import Progress, reported
from ...engines.keys import MAX_ROWS
from ...engines.metrics import NAMES
from ...engines.protocol import MAX_DIM, RowStore
from ...errors import InputError
from ..attributes.columns import Columns, taken
from ..id_input import LARGEST_ID, Ids
from ..ids import IdTable
from ..table import Table
from .attributes import read_attributes, read_strings, write_attributes, write_strings
from .container import Reader, Writer

FORMAT, VERSION = "wgpu-native-ffi index", 4
ATTRIBUTES_VERSION = 3  # An older release must refuse such a file, as it would drop them.
MAX_HEADER_BYTES = 2**16
IN_MEMORY = "memory"
Check: TypeAlias = Callable[..., Iterable[NDArray[Any]]]
_ID_TYPES = {None: "undecided", False: "integer", True: "string"}


def write(writer: Writer, table: Table, version: int, kind: str, options: dict[str, Any]) -> None:
    """The header, the ids and the attributes."""
    ids = table.ids
    header = {
        "format": FORMAT,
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
            table.change(table.ids.extend, new, replaced, store, append, {}, None)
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
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise reader.error("is an archive, but not an index file: it has no header that says so")
    return header
