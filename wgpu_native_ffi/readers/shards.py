"""Finding the Parquet files, or *shards*, that a folder or a pattern stands for, and putting them in order.

A file is left out only if it is known to hold no rows. Whatever else is not a shard is refused, and so is a
set of shards whose names show that it is incomplete, or that it is more than one table.
"""

from __future__ import annotations

import errno
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from .._util.files import open_regular
from ..errors import InputError

PARQUET_SIGNATURE = b"PAR1"
SUMMARY_NAME = "_metadata"  # Dask and Spark may list a table's shards in a Parquet file with this name.
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"  # This stands for a missing value in a folder's name.

# The files that describe a data set or mark a finished job, and hold no rows.
_DESCRIPTION = re.compile(
    r"_(common_)?metadata|(dataset_infos?|dataset_dict|state)\.json|(readme|licen[cs]e)(\.txt)?"
    r"|thumbs\.db|desktop\.ini|.*\.(crc|md|ya?ml|py)",
    re.IGNORECASE,
)
# In these tables a log says which files count, and the others may hold rows that have been deleted.
_TABLE_KINDS_BY_LOG = {
    "_delta_log": "a Delta Lake table",
    ".hoodie": "a Hudi table",
    "*.metadata.json": "an Iceberg table",
    "_spark_metadata": "a Spark stream's output",
}
_TOOL_FOLDERS = (".git", ".cache", ".ipynb_checkpoints")  # Any Parquet files in these are copies.
# The name of a part of a data set that is not meant to be mixed with the others, as a word in a path.
_SPLIT = re.compile(
    r"(?<![a-z])(train(ing)?|test|val(id(ation)?)?|dev|eval|corpus|queries)(?![a-z])", re.IGNORECASE
)
# The name of a shard that says how many there are, such as "train-00002-of-00010.parquet".
_NUMBER_OF_TOTAL = re.compile(r"(?P<stem>.*?)(?<!\d)(?P<number>\d{1,6})[-_]of[-_](?P<total>\d{1,6})(?!\d).*")


class ShardFile(NamedTuple):
    """One Parquet file of a table."""

    path: str
    name: str = ""  # The path within the folder, with forward slashes. It is empty for a file on its own.

    @property
    def partition(self) -> dict[str, str]:
        """The columns that the shard's folders give, as ``year=2020`` does. A missing value is empty."""
        values = {}
        for folder in PurePosixPath(self.name).parent.parts:
            column, equals, value = folder.partition("=")
            if equals:
                values[unquote(column)] = "" if value == _NULL_PARTITION else unquote(value)
        return values


def is_sharded(path: str) -> bool:
    """Tell whether a path is a folder or a pattern. A name with a star is a pattern if no file has it."""
    return os.path.isdir(path) or ("*" in path and not os.path.lexists(path))


def find_shards(path: str) -> list[ShardFile]:
    """Return the shards in a folder and its subfolders, or those that a pattern matches, in natural order."""
    root = next(folder for folder in (Path(path), *Path(path).parents) if os.path.isdir(folder))
    patterns = Path(path).relative_to(root).parts
    if "**" in patterns:
        raise InputError("a pattern cannot have **. Pass a folder, or use one * for each level of folders.")

    files = _find_files(root, patterns, seen_folders={})
    shards = [ShardFile(str(file), file.relative_to(root).as_posix()) for file in files]
    shards = [shard for shard in shards if _holds_rows(shard)]
    if not shards:
        if patterns:
            raise FileNotFoundError(errno.ENOENT, "No such file, and no Parquet file matches", path)
        raise InputError("it is a folder with no Parquet files.")

    for series in _group_numbered_shards(shards):
        _require_whole_series(series, patterns)
    if not patterns:
        _require_one_split(shards, path)
    return shards


def _natural_key(path: Path) -> tuple[list[str | int], str]:
    """Return a key that sorts the numbers in a name by value, so that part-2 comes before part-10."""
    pieces = re.split(r"([0-9]+)", path.name)  # Every second piece is a number.
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)], path.name


def _find_files(folder: Path, patterns: Sequence[str], seen_folders: dict[Path, Path]) -> Iterator[Path]:
    """Yield the files in and under a folder, in natural order.

    The first of the ``patterns`` selects among the folder's entries, the second among theirs, and so on.
    ``seen_folders`` has the path by which each folder was reached, so that a link cannot repeat its rows.
    """
    first_path = seen_folders.setdefault(folder.resolve(), folder)
    if first_path != folder:
        raise InputError(f"{folder} and {first_path} are one folder, whose rows would be read twice.")

    for entry in sorted(folder.iterdir(), key=_natural_key):
        if patterns and not fnmatchcase(entry.name, patterns[0]):
            continue
        _require_not_log(entry.name)
        if entry.is_dir():
            if entry.name not in _TOOL_FOLDERS:
                yield from _find_files(entry, patterns[1:], seen_folders)
        elif len(patterns) <= 1:
            yield entry


def _require_not_log(name: str) -> None:
    """Raise if a file or a folder has the name of a table's log."""
    for pattern, table_kind in _TABLE_KINDS_BY_LOG.items():
        if fnmatchcase(name, pattern):
            raise InputError(
                f"its {name} shows that it is {table_kind}, whose files may hold rows that no longer count. "
                "Export it as plain Parquet."
            )


def _holds_rows(file: ShardFile) -> bool:
    """Tell whether a file is a shard, as opposed to a marker or a description. Raise if it is neither."""
    parts = file.name.split("/")
    if "_temporary" in parts:
        raise InputError(f"it has {file.name}, so the job that writes it has not finished.")
    if _DESCRIPTION.fullmatch(parts[-1]):
        return False

    with open_regular(file.path) as contents:
        is_parquet = contents.read(len(PARQUET_SIGNATURE)) == PARQUET_SIGNATURE
    # Spark and pyarrow skip such names. A folder such as "_year=2020" is a column, and is not hidden.
    is_hidden = any(part.startswith(("_", ".")) and "=" not in part for part in parts)
    if is_hidden and is_parquet:
        raise InputError(
            f"{file.name} is a Parquet file with a hidden name, so its rows may or may not belong. Rename it "
            "without the leading _ or dot, or move it away."
        )
    if is_hidden:
        return False
    # A file that is only named like Parquet is a damaged shard, and reading it will tell how.
    if not is_parquet and not file.name.lower().endswith(".parquet"):
        raise InputError(
            f"{file.name} is not a Parquet file, and a folder is read only as Parquet shards. To leave "
            "the file out, pass a pattern such as '*.parquet'."
        )
    return True


class _NumberedShard(NamedTuple):
    """A shard with a name such as "train-00002-of-00010.parquet"."""

    name: PurePosixPath
    number: int
    total: int
    digits: slice  # Where the number is in the file's name.

    def file_name_for(self, number: int) -> str:
        """Return the file name that the shard with another number would have."""
        name = self.name.name
        width = self.digits.stop - self.digits.start
        return f"{name[: self.digits.start]}{number:0{width}}{name[self.digits.stop :]}"


def _group_numbered_shards(shards: list[ShardFile]) -> Iterator[list[_NumberedShard]]:
    """Yield each *series*: the shards that are numbered out of a total, and share the start of their name."""
    shards_by_stem = defaultdict(list)
    for shard in shards:
        name = PurePosixPath(shard.name)
        match = _NUMBER_OF_TOTAL.fullmatch(name.name)
        if match:
            digits = slice(*match.span("number"))
            numbered = _NumberedShard(name, int(match["number"]), int(match["total"]), digits)
            shards_by_stem[match["stem"]].append(numbered)

    for namesakes in shards_by_stem.values():
        # One series may be spread over several folders. If numbers repeat, each folder has its own.
        is_one_series = len({shard.number for shard in namesakes}) == len(namesakes)
        series_by_folder = defaultdict(list)
        for numbered in namesakes:
            series_by_folder[None if is_one_series else numbered.name.parent].append(numbered)
        yield from series_by_folder.values()


def _require_whole_series(series: list[_NumberedShard], patterns: Sequence[str]) -> None:
    """Raise if a series mixes two versions, or lacks a shard that the ``patterns`` do not leave out."""
    first = series[0]
    shards_by_number: dict[int, _NumberedShard] = {}
    for shard in series:
        rival = shards_by_number.setdefault(shard.number, shard)
        if shard.total != first.total:
            rival = first
        if rival is not shard:
            raise InputError(
                f"{rival.name} and {shard.name} belong to different versions of the data. Remove the old one."
            )

    start = 1 if first.total in shards_by_number else 0
    for number in range(start, start + first.total):
        if number in shards_by_number:
            continue
        missing = first.name.with_name(first.file_name_for(number))
        if all(map(fnmatchcase, missing.parts, patterns)):
            raise InputError(
                f"it has {len(series):,} of {first.total:,} shards, and lacks {missing}. To read only some, "
                "pass a pattern that leaves out the others, such as 'train-0000[0-3]-*'."
            )


def _require_one_split(shards: list[ShardFile], folder: str) -> None:
    """Raise if the shards' names put them in different parts of a data set, such as train and test."""
    first_shards: dict[frozenset[str], ShardFile] = {}
    for shard in shards:
        # A folder such as "split=test" is a column of one table.
        parts = [part for part in shard.name.split("/") if "=" not in part]
        splits = frozenset(match[0].lower() for match in _SPLIT.finditer("/".join(parts)))
        first_shards.setdefault(splits, shard)
    if len(first_shards) > 1:
        first, second, *_ = first_shards.values()
        raise InputError(
            f"{first.name} and {second.name} may belong to different splits of a data set. Pass the "
            f"subfolder of one, or a pattern such as 'train-*'. To read them all, pass "
            f"'{os.path.join(folder, '*')}'."
        )
