"""Writing and reading what all index files have in common: a header, ids, attributes and rows.

docs/files.md describes the format. A file is written in the oldest format version that can hold its index.
Whatever is read is checked as a user's input would be, and a fault is reported as damage to the file.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._util.files import INDEX_FORMAT, FilePath
from ..._util.ids import LARGEST_ID, Ids
from ..._util.labels import ColumnNames
from ..._util.progress import Progress, iterate_with_progress
from ...compute.metrics import METRICS_BY_NAME
from ...errors import InputError
from ..keys import MAX_ROWS
from ..protocol import MAX_DIM, RowStore
from ..rows.attribute_input import as_attribute_name
from ..rows.attributes import Columns, public_columns, take_rows
from ..rows.ids import IdTable
from ..rows.kinds import PUBLIC_KINDS
from ..rows.table import Table
from .columns import read_columns, write_columns
from .container import Reader, Writer
from .strings import has_strings, read_strings, write_strings

LATEST_VERSION = 6  # The newest format version
# Attributes need this version, so that an older release refuses rather than drops them.
ATTRIBUTES_VERSION = 3
NAMES_VERSION = 4  # Column names and narrow float attributes need this version.
SECOND_LISTS_VERSION = 5  # An IVF index with two lists for each row needs this version.
METADATA_VERSION = 6  # Reserved attributes need this version, and so do all kinds but the following.
VERSION_3_KINDS = ("integer", "float", "boolean", "string", "undecided")
MAX_HEADER_BYTES = 2**16  # A file with a larger header is not taken for an index, and the header is not read.
IN_MEMORY = "memory"  # The value of the ``originals`` option that keeps a quantized index's rows in memory.

# Called as ``check(block, first=its first row's number)``. It yields the checked rows, or raises
# `InputError`.
BlockCheck: TypeAlias = Callable[..., Iterable[NDArray[Any]]]

# The header's name for each value of `IdTable.has_string_ids`.
_ID_TYPES = {None: "undecided", False: "integer", True: "string"}


def write_common_parts(
    writer: Writer, table: Table, version: int, kind: str, options: dict[str, Any]
) -> None:
    """Write a table's header, ids, attributes and column names. The caller writes the rows.

    ``version`` is the oldest format version that this ``kind`` of index can use, and ``options`` has the
    header's entries that only this kind has.
    """
    ids = table.ids
    version = _required_version(ids, version)
    header = {
        "format": INDEX_FORMAT,
        "version": version,
        "kind": kind,
        "dim": table.dim,
        "metric": table.metric.name.lower(),
        "dtype": table.dtype.name,
        "count": ids.count,
        "id_type": _ID_TYPES[ids.has_string_ids],
        "next_number": ids.next_number,
    }
    if ids.has_moved:
        header["has_moved"] = True
    if version >= ATTRIBUTES_VERSION:
        header["attribute_types"] = [column.kind for column in ids.attributes.values()]
    if ids.declared_types:
        header["declared_types"] = list(map(ids.declared_types.get, ids.attributes))
    write_header(writer, header | options)

    write_ids(writer, ids.present_ids())
    if version >= ATTRIBUTES_VERSION:
        present_rows = ids.present_rows()
        write_columns(
            writer, ids.attributes, (column.take(present_rows) for column in ids.attributes.values())
        )
    if ids.column_names:
        write_strings(writer, "column_name", ids.column_names)


def write_vectors(writer: Writer, table: Table, progress: Progress) -> None:
    """Write the vectors of the rows that have not been removed."""
    count = table.ids.count
    with closing(table.present_blocks()) as blocks:
        writer.write_blocks(
            "vectors", (count, table.dim), table.dtype, iterate_with_progress(blocks, count, progress)
        )


def _required_version(ids: IdTable, min_version: int) -> int:
    """Return the oldest format version, from ``min_version`` on, that can hold the attributes and names."""
    columns = ids.attributes.values()
    has_reserved_names = len(public_columns(ids.attributes)) < len(columns)
    if has_reserved_names or any(column.kind not in VERSION_3_KINDS for column in columns):
        return max(min_version, METADATA_VERSION)
    # A row's width is above 1 only if its value was given as float16 or float32. See `Column`.
    has_narrow_floats = any(column.widths.max(initial=0) > 1 for column in columns)
    if ids.column_names or has_narrow_floats:
        return max(min_version, NAMES_VERSION)
    if ids.attributes:
        return max(min_version, ATTRIBUTES_VERSION)
    return min_version


class SavedIndex:
    """An index file that is being loaded. It parses the header, and reads the ids, attributes and rows.

    ``is_mapped`` and ``originals`` are the ``mmap`` and ``originals`` options of `load_index`.
    """

    def __init__(self, reader: Reader, is_mapped: bool = False, originals: FilePath = IN_MEMORY) -> None:
        self.reader = reader
        self.is_mapped = is_mapped
        self.originals = originals
        self._header: dict[str, Any] = read_header(reader)
        if not isinstance(self._header, dict) or self._header.get("format") != INDEX_FORMAT:
            raise reader.make_error("is an archive, but not an index file: it has no header that says so")

        self._version = self.header_integer("version", 1)
        if self._version > LATEST_VERSION:
            raise reader.make_error(
                f"has format version {self._version}, which is newer than this release's {LATEST_VERSION}. "
                "Upgrade wgpu-native-ffi"
            )
        self.dim = self.header_integer("dim", 1, MAX_DIM)
        self.count = self.header_integer("count", 0, MAX_ROWS)
        self._id_type = self.header_choice("id_type", *_ID_TYPES.values())
        self._next_number = self.header_integer("next_number", 0, LARGEST_ID + 1)

    def read_float_options(self, has_vectors: bool = True) -> dict[str, Any]:
        """Return the ``dim``, ``metric`` and ``dtype`` arguments for an index of float vectors.

        If the file ``has_vectors``, also check that their array agrees with the header.
        """
        metric = self.header_choice("metric", *METRICS_BY_NAME)
        dtype = self.header_choice("dtype", "float32", "float16")
        if has_vectors:
            self.reader.require_array("vectors", dtype, (self.count, self.dim))
        return {"dim": self.dim, "metric": metric, "dtype": dtype}

    def header_entry(self, name: str) -> Any:
        """Return an entry of the header without checking it, or None if it is absent."""
        return self._header.get(name)

    def header_integer(self, name: str, low: int, high: float = float("inf")) -> int:
        """Return an entry of the header that must be an integer from ``low`` to ``high`` inclusive."""
        value = self.header_entry(name)
        if type(value) is not int or not low <= value <= high:
            raise self.reader.make_damage_error(f"its header claims that {name} is {value!r:.80}")
        return value

    def header_choice(self, name: str, *allowed: str) -> str:
        """Return an entry of the header that must be one of the ``allowed`` strings."""
        value = self.header_entry(name)
        if value not in allowed:
            raise self.reader.make_error(f"is damaged, or from a newer release: its {name} is {value!r:.80}")
        return str(value)

    @contextmanager
    def report_as_damage(self) -> Iterator[None]:
        """Report an `InputError` or undecodable text as damage, as the input came from the file."""
        try:
            yield
        except (InputError, UnicodeDecodeError) as error:
            raise self.reader.make_damage_error(str(error).rstrip(".")) from error

    @cached_property
    def attributes(self) -> Columns:
        """The attributes of all the rows, which are read on first use."""
        if self._version < ATTRIBUTES_VERSION:
            return {}
        with self.report_as_damage():
            columns = read_columns(self.reader, self.header_entry("attribute_types"), self.count)
            if self._version < METADATA_VERSION:
                for name in columns:
                    as_attribute_name(name)  # This refuses a reserved name.
            return columns

    def _read_declared_types(self) -> dict[str, str]:
        kinds = self.header_entry("declared_types") or [None] * len(self.attributes)
        is_complete = isinstance(kinds, list) and len(kinds) == len(self.attributes)
        if not is_complete or not all(kind in (None, *PUBLIC_KINDS) for kind in kinds):
            raise self.reader.make_damage_error(f"its declared_types are {kinds!r:.80}")
        return {name: kind for name, kind in zip(self.attributes, kinds, strict=True) if kind}

    def make_empty_id_table(self) -> IdTable:
        """Return an `IdTable` without rows, but with the file's numbering, column names and types.

        The types are those of the ids and of the attributes, which an index keeps even when it is empty.
        """
        has_string_ids = None if self._id_type == "undecided" else self._id_type == "string"
        ids = IdTable(has_string_ids, self._next_number)
        ids.attributes = take_rows(self.attributes, slice(0))
        ids.has_moved = self.header_entry("has_moved") is True
        ids.declared_types = self._read_declared_types()
        with self.report_as_damage():
            ids.column_names = read_column_names(self.reader)
        return ids

    def fill(self, table: Table, progress: Progress) -> None:
        """Read the ids, attributes and vectors into an empty table."""
        with closing(self.read_checked_blocks("vectors", table.dtype, table.checked_blocks)) as blocks:
            self.fill_from(table, table.store, iterate_with_progress(blocks, self.count, progress))

    def fill_from(self, table: Table, store: RowStore, blocks: Iterable[NDArray[Any]]) -> None:
        """Read the ids and attributes into an empty table, and append the rows in ``blocks`` to ``store``.

        ``store`` is the table's store, or a part of it such as a quantized table's codes.
        """
        table.ids = self.make_empty_id_table()
        with self.report_as_damage():
            ids = read_ids(self.reader, self._id_type == "string", self.count)
            new_ids, replaced_rows = table.ids.admit(ids, self.count, replace=False)
        store.admit(self.count)
        if self.count:
            append_rows = partial(store.append, blocks, self.count)
            # The rows are added without attributes or column names, as the file has those in their final
            # form.
            table.write(table.ids.extend, new_ids, replaced_rows, store, append_rows, {}, None)
            table.ids.attributes = self.attributes

    def read_checked_blocks(
        self, name: str, dtype: DTypeLike, check: BlockCheck
    ) -> Generator[NDArray[Any], None, None]:
        """Yield an array's rows in blocks, each passed through a ``check`` such as `Table.checked_blocks`."""
        first_row = 0
        try:
            with closing(self.reader.read_blocks(name, dtype)) as blocks:
                for block in blocks:
                    yield from check(block, first=first_row)
                    first_row += len(block)
        except InputError as error:
            # Any advice for a caller follows a semicolon. It is dropped, as it does not apply to a file.
            problem, _, _ = str(error).partition(";")
            raise self.reader.make_damage_error(problem.rstrip(".")) from error


def read_header(reader: Reader) -> Any:
    """Return the JSON value in the array "header", or None if the archive has none."""
    if "header" in reader:
        size = reader.count_values("header", np.uint8)
        if size <= MAX_HEADER_BYTES:
            with suppress(ValueError, RecursionError):
                return json.loads(reader.read_array("header", np.uint8, (size,)).tobytes())
    return None


def write_header(writer: Writer, header: dict[str, Any]) -> None:
    writer.write_array("header", np.frombuffer(json.dumps(header).encode(), np.uint8))


def write_ids(writer: Writer, ids: Ids) -> None:
    if ids.dtype == object:
        write_strings(writer, "id", ids)
    else:
        writer.write_array("ids", ids)


def read_ids(reader: Reader, are_strings: bool, count: int) -> Ids:
    if are_strings:
        return np.fromiter(read_strings(reader, "id", count), object, count)
    return reader.read_array("ids", np.int64, (count,))


def read_column_names(reader: Reader) -> ColumnNames:
    """Return the names of the vectors' dimensions, or None if the file has none."""
    return tuple(read_strings(reader, "column_name")) if has_strings(reader, "column_name") else None
