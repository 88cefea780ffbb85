"""Writing and reading what all index files have in common: a header, ids, attributes and rows.

docs/files.md describes the format. A file is written in the oldest format version that can hold its index.
Whatever is read is checked as a user's input would be, and a fault is reported as damage to the file.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._util.files import INDEX_FORMAT, FilePath
from ..._util.ids import LARGEST_ID, Ids
from ..._util.progress import Progress, iterate_with_progress
from ...compute.metrics import METRICS_BY_NAME
from ...errors import InputError
from ..keys import MAX_ROWS
from ..protocol import MAX_DIM, RowStore
from ..rows.attribute_input import as_attribute_name
from ..rows.attributes import DTYPES, MAX_ATTRIBUTES, NARROW_FLOATS, Column, Columns, Dictionary, take_rows
from ..rows.ids import IdTable
from ..rows.table import Table
from .container import Reader, Writer

LATEST_VERSION = 5  # The newest format version
# Attributes need this version, so that an older release refuses rather than drops them.
ATTRIBUTES_VERSION = 3
NAMES_VERSION = 4  # Column names and narrow float attributes need this version.
SECOND_LISTS_VERSION = 5  # An IVF index with two lists for each row needs this version.
MAX_HEADER_BYTES = 2**16  # A file with a larger header is not taken for an index, and the header is not read.
IN_MEMORY = "memory"  # The value of the ``originals`` option that keeps a quantized index's rows in memory.

# Called as ``check(block, first=its first row's number)``. It yields the checked rows, or raises
# `InputError`.
BlockCheck: TypeAlias = Callable[..., Iterable[NDArray[Any]]]

# The header's name for each value of `IdTable.has_string_ids`.
_ID_TYPES = {None: "undecided", False: "integer", True: "string"}

# The encoding and error handler for strings. Python's strings may hold lone surrogates, as file names do, and
# each string must come back as it was given.
_STRING_CODEC = ("utf-8", "surrogatepass")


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
    header_json = json.dumps(header | options).encode()
    writer.write_array("header", np.frombuffer(header_json, np.uint8))

    if ids.has_string_ids:
        write_strings(writer, "id", ids.present_ids())
    else:
        writer.write_array("ids", ids.present_ids())
    if version >= ATTRIBUTES_VERSION:
        _write_attributes(writer, ids)
    if ids.column_names:
        write_strings(writer, "column_name", ids.column_names)


def _required_version(ids: IdTable, min_version: int) -> int:
    """Return the oldest format version, from ``min_version`` on, that can hold the attributes and names."""
    # A row's width is above 1 only if its value was given as float16 or float32. See `Column`.
    has_narrow_floats = any(column.widths.max(initial=0) > 1 for column in ids.attributes.values())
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
        self._header = _read_header(reader)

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
            return _read_attributes(self.reader, self.header_entry("attribute_types"), self.count)

    def make_empty_id_table(self) -> IdTable:
        """Return an `IdTable` without rows, but with the file's numbering, column names and types.

        The types are those of the ids and of the attributes, which an index keeps even when it is empty.
        """
        has_string_ids = None if self._id_type == "undecided" else self._id_type == "string"
        ids = IdTable(has_string_ids, self._next_number)
        ids.attributes = take_rows(self.attributes, slice(0))
        ids.has_moved = self.header_entry("has_moved") is True
        if has_strings(self.reader, "column_name"):
            with self.report_as_damage():
                ids.column_names = tuple(read_strings(self.reader, "column_name"))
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
            new_ids, replaced_rows = table.ids.admit(self._read_ids(), self.count, replace=False)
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
        for block in self.reader.read_blocks(name, dtype):
            try:
                yield from check(block, first=first_row)
            except InputError as error:
                # Any advice for a caller follows a semicolon. It is dropped, as it does not apply to a file.
                problem, _, _ = str(error).partition(";")
                raise self.reader.make_damage_error(problem.rstrip(".")) from error
            first_row += len(block)

    def _read_ids(self) -> Ids:
        if self._id_type == "string":
            return np.fromiter(read_strings(self.reader, "id", self.count), object, self.count)
        return self.reader.read_array("ids", np.int64, (self.count,))


def _read_header(reader: Reader) -> dict[str, Any]:
    """Parse the JSON header, or raise if the archive has none that declares an index."""
    header: Any = None
    if "header" in reader:
        size = reader.count_values("header", np.uint8)
        if size <= MAX_HEADER_BYTES:
            with suppress(ValueError, RecursionError):
                header = json.loads(reader.read_array("header", np.uint8, (size,)).tobytes())
    if not isinstance(header, dict) or header.get("format") != INDEX_FORMAT:
        raise reader.make_error("is an archive, but not an index file: it has no header that says so")
    return header


def write_strings(writer: Writer, name: str, strings: Iterable[str]) -> None:
    """Write strings as two arrays: NAME_text has all their bytes, and NAME_ends where each string ends."""
    encoded = [string.encode(*_STRING_CODEC) for string in strings]
    lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
    writer.write_array(f"{name}_ends", np.cumsum(lengths))
    writer.write_array(f"{name}_text", np.frombuffer(b"".join(encoded), np.uint8))


def has_strings(reader: Reader, name: str) -> bool:
    """Tell whether the file has strings that `write_strings` has written under this name."""
    return f"{name}_ends" in reader


def read_strings(reader: Reader, name: str, count: int | None = None) -> list[str]:
    """Read what `write_strings` has written. If ``count`` is given, there must be that many strings."""
    if count is None:
        count = reader.count_values(f"{name}_ends", np.int64)
    offsets = np.append(0, reader.read_array(f"{name}_ends", np.int64, (count,)))
    if (offsets[1:] < offsets[:-1]).any():
        raise reader.make_damage_error(f"its {name}s overlap")
    text = reader.read_array(f"{name}_text", np.uint8, (int(offsets[-1]),)).tobytes()
    return [text[start:end].decode(*_STRING_CODEC) for start, end in pairwise(offsets.tolist())]


def _write_attributes(writer: Writer, ids: IdTable) -> None:
    """Write the attributes' names, and their values for the rows that have not been removed.

    The format calls a column's ``widths`` "known", as they are nonzero for the rows that have a value.
    """
    write_strings(writer, "attribute_name", ids.attributes)
    present_rows = ids.present_rows()
    for position, full_column in enumerate(ids.attributes.values()):
        column = full_column.take(present_rows)
        writer.write_array(f"attribute_{position}", column.values)
        writer.write_array(f"attribute_{position}_known", column.widths)
        if column.kind == "string":
            write_strings(writer, f"attribute_{position}_string", column.dictionary.strings)


def _read_attributes(reader: Reader, kinds: Any, count: int) -> Columns:
    """Read the attributes of ``count`` rows. ``kinds`` is the header's "attribute_types", still unchecked."""
    known_kinds = list(DTYPES)  # Looking up a damaged, unhashable entry in the dict would raise TypeError.
    is_short_list = isinstance(kinds, list) and len(kinds) <= MAX_ATTRIBUTES
    if not is_short_list or not all(kind in known_kinds for kind in kinds):
        raise reader.make_error(f"is damaged, or from a newer release: its attribute_types are {kinds!r:.80}")

    names = [as_attribute_name(name) for name in read_strings(reader, "attribute_name", len(kinds))]
    if len(set(names)) < len(names):
        raise reader.make_damage_error("two attributes have one name")
    return {
        name: _read_column(reader, f"attribute_{position}", kinds[position], count)
        for position, name in enumerate(names)
    }


def _read_column(reader: Reader, array_name: str, kind: str, count: int) -> Column:
    values = reader.read_array(array_name, DTYPES[kind], (count,))
    widths = reader.read_array(f"{array_name}_known", np.uint8, (count,))
    strings = read_strings(reader, f"{array_name}_string") if kind == "string" else []
    column = Column(kind, values, widths, Dictionary(strings))
    if not _is_valid_column(column):
        raise reader.make_damage_error(f"{array_name!r} has values that no {kind} attribute has")
    return column


def _is_valid_column(column: Column) -> bool:
    """Tell whether a column from a file has only such contents as an index could have written."""
    # A row's width is 0 if it has no value, the size in bytes of a narrow float, and 1 for any other value.
    if column.kind == "undecided":
        allowed_widths = [0]
    elif column.kind == "float":
        allowed_widths = [0, 1, *NARROW_FLOATS]
    else:
        allowed_widths = [0, 1]
    is_missing = column.widths == 0
    if not np.isin(column.widths, allowed_widths).all() or column.values[is_missing].any():
        return False

    if column.kind == "integer":
        return True
    if column.kind == "float":
        return not np.isnan(column.values).any()
    if column.kind == "string":
        string_count = len(column.dictionary.strings)
        are_strings_distinct = len(column.dictionary.codes) == string_count
        return are_strings_distinct and bool((column.values[~is_missing] < string_count).all())
    # The other kinds are stored as bool, whose bytes must be 0 or 1.
    return bool(column.values.view(np.uint8).max(initial=0) <= 1)
