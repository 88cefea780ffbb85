"""What the first records of a table say: where its rows start, what its columns are, and if it has ids."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

from ....errors import InputError
from .numbers import is_number
from .records import Record

_SURE_ID_NAME = re.compile(r"(?i:(.*[ _-])?ids?)|.*[a-z]I[dD]")
_ID_NAME = re.compile(rf"|{_SURE_ID_NAME.pattern}|(?i:key|name|label|word|index|unnamed: 0)")
_PANDAS_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|index|level_0")  # pandas puts the last two in front.
_MISSING = re.compile(r" *(na|n/a|#n/a|null|none|\?|-|#[a-z/0]+[!?]) *", re.IGNORECASE)
_WHOLE = re.compile(r" *[0-9]{1,30} *")
_ENDS_IN_VALUE = re.compile(r".*\S(\t[+-]?\d+|\s+[+-]?\d*\.\d+(e[+-]?\d+)?)", re.IGNORECASE)
# Fewer rows could look like ids, or make the line above them look like a header, by chance.
TELLING_ROWS = 3


def names_ids(cell: str, surely: bool = False) -> bool:
    return bool((_SURE_ID_NAME if surely else _ID_NAME).fullmatch(cell.strip(' #"')))


class Heading:
    """``rows`` are the records below it, and ``doubts`` what the user should hear if they can be read."""

    def __init__(self, sample: list[Record], has_header: bool | None) -> None:
        self.doubts: list[str] = []
        self.width = Counter(len(cells) for _, cells in reversed(sample)).most_common(1)[0][0]
        start = self._past_text(sample, has_header)
        start += has_header is not False and self._is_numeric_header(sample, start, has_header)
        if start == len(sample):
            line, cells = sample[-1]
            word = next((cell for cell in reversed(cells) if not is_number(cell)), None)
            cause = f": line {line:,} has {word!r:.40}" if word else " below its header"
            raise InputError(f"it has no line of numbers{cause}.")
        self.header, self.rows = sample[start - 1][1] if start else [], sample[start:]
        self.first_line = sample[start - (len(self.header) == self.width)][0]  # Of the table, without titles
        names = [cell.strip(" #") for cell in self.header]
        self._names = names[1:] if self.header[:1] == ["#"] and self._hash_is_mark() else names
        if len(self._names) > self.width > 1 and not self.header[0].startswith("#"):
            self.doubts.append(
                f"The header has {len(names):,} names, but the rows have {self.width:,} columns."
            )

    def _hash_is_mark(self) -> bool:
        """Of a comment, and not the name of a column that numbers the rows."""
        return len(self.header) != self.width or not _are_distinct_and_whole(self._firsts())

    def _firsts(self) -> list[str]:
        return [cells[0] for _, cells in self.rows]

    def columns(self, has_ids: bool) -> list[str]:
        """The names of the values' columns, or none if there is only a title."""
        if len(self._names) == self.width:
            return self._names[has_ids:]
        return self._names if has_ids and len(self._names) == self.width - 1 else []

    def _past_text(self, sample: list[Record], has_header: bool | None) -> int:
        """A line with some numbers may be a row with a typo, unless a header follows it."""
        width, start = self.width, 0
        headers: list[int] = []
        titles: list[int] = []
        for i, (line, cells) in enumerate(sample):
            numeric = [is_number(cell) or bool(_MISSING.fullmatch(cell)) for cell in cells]
            is_comment = i == start and cells[0].startswith("#") and self._is_comment(sample, i)
            if len(cells) == width and all(numeric[width > 1 :]) and not (is_comment and cells[0] == "#"):
                break
            is_wide = len(cells) >= max(width - 1, 2)
            if not any(numeric) and (is_wide or not headers):
                start, headers, titles = i + 1, headers + [line] * is_wide, []
            elif is_comment:
                start += 1
            elif i == start and not headers and len(cells) < width and self._is_title(cells, sample[-1][1]):
                start, titles = i + 1, titles + [line] * (not numeric[0])
        if len(headers) > (has_header is not False):
            self.doubts.append(f"Line {headers[-1]:,} has no numbers, and is taken as part of the header.")
        self.doubts += [
            f"Line {line:,} is shorter than the rows, and is taken as a title." for line in titles
        ]
        return start

    def _is_comment(self, sample: list[Record], i: int) -> bool:
        """And not a row whose id starts with a hash."""
        cells = sample[i][1]
        has_values = len(cells) == self.width and all(map(is_number, cells[1:]))
        return not has_values or is_number(sample[-1][1][0])

    def _is_title(self, cells: list[str], row: list[str]) -> bool:
        """For a short line with numbers: word2vec's count and dimension, or words with a date or the like."""
        if is_number(cells[0]):
            return len(cells) == 2 and _are_whole(cells) and int(cells[1]) == self.width - 1
        is_unlike = is_number(row[0]) or 2 * len(cells) <= self.width or not _are_whole(row[1:])
        return is_unlike and _are_whole(filter(is_number, cells))

    def _is_numeric_header(self, sample: list[Record], start: int, has_header: bool | None) -> bool:
        """Columns may be named by years or wavelengths, and pandas numbers them from 0."""
        if start == len(sample):
            return False
        (line, cells), later = sample[start], [cells for _, cells in sample[start + 1 :]]
        is_named = not is_number(cells[0])
        values = cells[is_named:]
        numbers = [int(each) for each in values] if _are_whole(values) else []
        ascends = len(numbers) > 1 and all(a < b for a, b in pairwise(numbers))
        counts = ascends and numbers[-1] - numbers[0] == len(numbers) - 1 and numbers[0] <= is_named
        is_sure = is_named and len(cells) > 1 and names_ids(cells[0], surely=True)
        if start and len(sample[start - 1][1]) == len(cells):  # The header, or a title with as many cells
            if has_header or not is_sure:
                return bool(has_header) and (is_sure or counts)
        elif has_header or (is_named and ascends and (is_sure or (counts and names_ids(cells[0])))):
            return True
        stands_out = ascends and bool(later) and not any(_are_whole(row[is_named:]) for row in later)
        is_long = len(numbers) > 2
        if (
            (is_sure and later)
            or (counts and is_long and numbers[0] == 0 and (later or not is_named))
            or (stands_out and (len(later) >= TELLING_ROWS or counts or (is_long and is_named)))
        ):
            sign = "counts up" if ascends else f"starts with {cells[0]!r:.40}"
            raise InputError(
                f"line {line:,} {sign}, so it may name the columns. Pass header=True or header=False."
            )
        if counts and later and numbers[0] == 0:
            self.doubts.append(
                f"Line {line:,} is read as a row, but may name the columns. Pass header=True or header=False."
            )
        return False

    def has_ids(self, is_delimiter_given: bool) -> bool:
        if self.width == 1:
            return False
        names, firsts = self._names if len(self._names) == self.width else [], self._firsts()
        require_only_values(names, range(1, len(names)), self.rows[0][1])
        if not (names or is_delimiter_given) and all(map(_ENDS_IN_VALUE.fullmatch, firsts)):
            raise InputError(
                f"line {self.rows[0][0]:,} starts with {firsts[0]!r:.40}, which may be an id and a value. If "
                "so, pass delimiter= a space or a tab; otherwise id_column=True."
            )
        # R gives the ids' column no name, but a title may have one cell too few as well.
        lacks_a_name = len(self._names) == self.width - 1 > 1
        texts = sum(not is_number(each) for each in firsts)
        if 2 * texts > len(firsts) or (texts and lacks_a_name) or (names and names_ids(names[0])):
            return True
        return _are_distinct_and_whole(firsts) and self._are_numbers_ids(lacks_a_name)

    def _are_numbers_ids(self, lacks_a_name: bool) -> bool:
        has_fractions = not all(_are_whole(cell.strip(" -") for cell in cells[1:]) for _, cells in self.rows)
        if lacks_a_name and (has_fractions or [*map(int, self._firsts())] == [*range(1, len(self.rows) + 1)]):
            return True
        advice = "Pass id_column=True or id_column=False."
        for line, (first, *_) in self.rows if has_fractions else ():
            if re.fullmatch(r" *0\d+ *", first):
                raise InputError(f"line {line:,} starts with {first!r}, which may be an id. {advice}")
        if lacks_a_name or (has_fractions and len(self.rows) >= TELLING_ROWS):
            self.doubts.append(f"The first column is read as values, but may be ids. {advice}")
        return False


def require_only_values(names: Sequence[str], places: Iterable[int], row: Sequence[object]) -> None:
    """Refuse a column at these places that is named like ids, or like the row numbers that pandas saves."""
    for i in places:
        is_saved_index = names[i].startswith("Unnamed") or all(
            map(_PANDAS_INDEX.fullmatch, filter(None, names[:i]))
        )
        is_counter = (
            is_saved_index and _PANDAS_INDEX.fullmatch(names[i]) and _are_whole(map(str, row[i : i + 1]))
        )
        if is_counter or names_ids(names[i], surely=True):
            raise InputError(
                f"its column {names[i]!r:.60} would be read as values. Name it in id_column= or "
                "skip_columns=, or to accept this, pass id_column=True or id_column=False."
            )


def _are_whole(cells: Iterable[str]) -> bool:
    return all(map(_WHOLE.fullmatch, cells))


def _are_distinct_and_whole(cells: list[str]) -> bool:
    return _are_whole(cells) and len(set(cells)) == len(cells)
