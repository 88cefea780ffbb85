"""The reader for Parquet, which joins shards into one table. A single file is a table of one shard.

One shard is open at a time. The first that has rows sets the columns, and every later one must agree with it.
"""

from __future__ import annotations

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from .._util.closing import Closing
from ..errors import InputError
from .arrow_columns import join_columns
from .cells import NumberReader, parse_attribute
from .coordinates import require_no_id_like_column
from .layout import FileRows, Layout, ShardStart, format_names, prefix_errors_with
from .parquet_file import ChosenColumns, ParquetColumns, open_parquet
from .shards import SUMMARY_NAME, ShardFile, find_shards
from .spool import Spool

# Parquet's signature and the first byte of a page header. The signature alone could also start a text file.
PARQUET_START = b"PAR1\x15"


def read_file(path: str, layout: Layout) -> FileRows:
    return _read_shards([ShardFile(path)], layout)


def read_folder(path: str, layout: Layout) -> FileRows:
    """Read the shards in a folder, or those that a pattern matches."""
    rows = _read_shards(find_shards(path), layout)
    summary_path = os.path.join(path, SUMMARY_NAME)
    if os.path.isfile(summary_path):
        _require_listed_shards(summary_path, [start.name for start in rows.shard_starts])
    return rows


def _require_listed_shards(summary_path: str, names: list[str]) -> None:
    """Raise unless a folder's summary lists exactly the shards that have rows, which are ``names``."""
    with prefix_errors_with(SUMMARY_NAME), open_parquet(summary_path) as summary:
        metadata = summary.metadata
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    listed = {group.column(0).file_path.replace("\\", "/") for group in groups if group.num_rows}
    if not listed:  # The summary has only the schema.
        return
    missing = listed.difference(names)
    if missing:
        raise InputError(f"it lacks the rows of {min(missing)}, which its {SUMMARY_NAME} lists.")
    for name in names:
        if name not in listed:
            raise InputError(
                f"its {SUMMARY_NAME} does not list {name}, which may be left from older data. Remove one of "
                "the two."
            )


def _read_shards(shards: list[ShardFile], layout: Layout) -> FileRows:
    with _JoinedTable(layout) as table:
        for shard, constants in zip(shards, _parse_partitions(shards, layout), strict=True):
            with _name_in_errors(shard), open_parquet(shard.path) as file:
                # An empty shard's columns do not matter. Its writer had no values to infer their types from.
                if file.metadata.num_rows > 0:
                    table.append(shard.name, ParquetColumns(file, constants))
        return table.finish()


def _name_in_errors(shard: ShardFile) -> AbstractContextManager[None]:
    return prefix_errors_with(f"shard {shard.name}") if shard.name else nullcontext()


def _parse_partitions(shards: list[ShardFile], layout: Layout) -> list[dict[str, Any]]:
    """Return the columns that each shard's folders give. Attributes are typed as those of text tables are."""
    partitions: list[dict[str, Any]] = [shard.partition for shard in shards]
    for name in dict.fromkeys(name for partition in partitions for name in partition):
        having_name = [partition for partition in partitions if name in partition]
        is_typed = name in layout.attributes and name not in layout.text_attributes
        cells = [partition[name] for partition in having_name]
        values = parse_attribute(name, cells, NumberReader(".", delimiter="/") if is_typed else None)
        for partition, value in zip(having_name, values, strict=True):
            partition[name] = value
    return partitions


class _JoinedTable(Closing):
    """Collects the rows of shards, and refuses a shard that disagrees with an earlier one."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._starts: list[ShardStart] = []
        self._row_count = 0
        self._ids: list[Any] = []
        self._attribute_parts: dict[str, list[Any]] = {name: [] for name in layout.attributes}
        # What the shards must agree on. Each topic has its description, and the first shard that gave one.
        self._facts: dict[str, tuple[str, str]] = {}

        # The first shard sets these.
        self._names: list[str] = []
        self._chosen: ChosenColumns | None = None
        self._spool: Spool | None = None
        self._dim: int | None = None

    def append(self, shard_name: str, columns: ParquetColumns) -> None:
        """Add the rows of a shard that has at least one."""
        self._starts.append(ShardStart(self._row_count, shard_name))
        self._row_count += columns.row_count
        self._require_same_names(columns.data_names)
        chosen = columns.choose(self._layout)
        self._require_same_choice(chosen)

        for name, parts in self._attribute_parts.items():
            for column, description in columns.describe(name).items():
                self._require_agreement(f"the values of {column!r:.60}", description)
            parts.append(columns.read_column(name))
        if chosen.ids is not None:
            ids = columns.read_ids(chosen.ids)
            self._require_agreement("the ids", "strings" if ids.dtype == object else "integers")
            self._ids += ids.tolist()
        self._append_vectors(columns, chosen)

    def _require_same_names(self, names: list[str]) -> None:
        self._names = self._names or names
        first_shard = self._starts[0].name
        missing = sorted(set(self._names).difference(names))
        if missing:
            raise InputError(f"it lacks columns that {first_shard} has: {format_names(missing)}.")
        surplus = sorted(set(names).difference(self._names))
        if surplus:
            raise InputError(f"it has columns that {first_shard} lacks: {format_names(surplus)}.")

    def _require_same_choice(self, chosen: ChosenColumns) -> None:
        self._chosen = self._chosen or chosen
        self._require_agreement("the ids' columns", format_names([chosen.ids] if chosen.ids else []))
        self._require_agreement("the vectors", chosen.dtype.name)
        if chosen.vectors != self._chosen.vectors:
            raise InputError(
                f"its vectors are in {format_names(chosen.vectors)}, but {self._starts[0].name} has them in "
                f"other columns or another order: {format_names(self._chosen.vectors)}."
            )

    def _require_agreement(self, topic: str, description: str) -> None:
        """Raise if an earlier shard had another ``description`` of a ``topic`` than the latest has."""
        expected, first_shard = self._facts.setdefault(topic, (description, self._starts[-1].name))
        if description != expected:
            raise InputError(f"{topic} are {description} here, but {expected} in {first_shard}.")

    def _append_vectors(self, columns: ParquetColumns, chosen: ChosenColumns) -> None:
        if self._spool is None:
            self._spool = Spool(chosen.dtype)
        for first_row, vectors in columns.read_vectors(chosen):
            dim = vectors.shape[1]
            if self._dim is None:
                self._dim = dim
            if dim != self._dim:
                others = "others" if first_row > 0 else f"those of {self._starts[0].name}"
                raise InputError(
                    f"{chosen.vectors[0]}: row {first_row} has {dim:,} values, but {others} have "
                    f"{self._dim:,}."
                )
            self._spool.append(vectors)

    def finish(self) -> FileRows:
        """Return all the rows. Raise if there are none."""
        if self._chosen is None or self._spool is None or self._dim is None:
            raise InputError("it has no vectors.")
        rows = FileRows(
            self._spool.to_matrix(self._dim),
            ids=None if self._chosen.ids is None else self._ids,
            columns=None if self._chosen.is_list else self._chosen.vectors,
            attributes={name: join_columns(parts) for name, parts in self._attribute_parts.items()},
            shard_starts=[start for start in self._starts if start.name],
        )
        if not self._chosen.is_list:
            require_no_id_like_column(rows, rows.ids is not None, self._layout)
        return rows

    def close(self) -> None:
        if self._spool is not None:
            self._spool.close()
