"""The lower half of the reader for text tables: splitting lines into cells, and parsing what a cell holds.

csv.py decides what the rows and columns mean. Both modules use these terms:

- A *record* is the cells of one line, or of several lines if a quoted cell spans them.
- A *value* is a cell that holds a number or a whole vector. A cell that is neither a value nor missing is
  *text*.
- A *title* is a line above the table that is neither its header nor a row.
- A *mark* is a decimal point or a decimal comma.
"""

from __future__ import annotations

import csv
import math
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice, tee
from typing import Any, NamedTuple

from ..errors import InputError
from .layout import Layout

# A number with either decimal mark, such as "-1.5", "1,5", ".5e-3", "nan" or "inf".
_NUMBER = re.compile(
    r"[+-]?(?:(?:\d+(?:\.\d*|,\d+)?|[.,]\d+)(?:e[+-]?\d+)?|nan|inf|infinity)", re.IGNORECASE | re.ASCII
)
# An integer of up to 30 digits, such as "42" or " -7 ".
_INTEGER = re.compile(r"\s*[+-]?[0-9]{1,30}\s*")
# A number whose only mark may be a decimal mark or a thousands separator, such as "1,234" or "12.500".
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
# A number with its digits in groups of three, such as "1,234,567" or "1 234,5".
_GROUPED_DIGITS = re.compile(r"[+-]?\d{1,3}([ ,.]\d{3})+([.,]\d+)?")
# A cell without a value: a blank, "NA", "null", "?", "-", "[]", or a spreadsheet's error such as "#DIV/0!".
_MISSING = re.compile(r"\s*(na|nan|#?n/a|null|none|\?|-|\[\]|#[a-z/0]+[!?])?\s*", re.IGNORECASE)
# Digits that must stay text: a postcode such as "01234", a phone number such as "+4912", or 19 digits or
# more.
_CODE = re.compile(r"-?0\d.*|\+\d+|-?\d{19,}")
# A number as people format it, such as "$1,200", "1.200,50 €" or "15%".
_AMOUNT = re.compile(r"[$€£]?-?\d+([.,\s]\d{3})*([.,]\d+)?(e[+-]?\d+)?\s?[%€]?", re.IGNORECASE)
# A semicolon or a bar between the values of a vector in one cell, as in "1;2" or "1|2".
_VECTOR_SEPARATOR = re.compile("[;|]")
# The first line with which Excel declares the delimiter, such as "sep=;". The group is the delimiter.
_DELIMITER_DECLARATION = re.compile(r'"?sep=(.)"?')

_BOOLEANS = {"true": True, "false": False}
_MARK_NAMES = {".": "point", ",": "comma"}
_BLANKS = " \t\xa0\x1a"  # \xa0 is a no-break space. \x1a is Ctrl-Z, with which some programs end a file.
# The line number with which attributes are parsed. In an error, the column's name then replaces it.
_PLACEHOLDER_LINE = 0

SAMPLE_RECORDS = 100  # The delimiter, the header and the columns are detected from this many leading records.
# The most lines that are read to detect the delimiter. It is far above `SAMPLE_RECORDS` because one cell may
# span many lines, as when NumPy has printed a vector.
MAX_SAMPLE_LINES = 20_000
MAX_CELL_CHARACTERS = 2**31 - 1  # The highest limit that the csv module accepts on every platform.
# The delimiters to try. Of those that fit equally well the first wins, so "1,5;2,5" has two values. The zero
# byte stands for a table of one column: no line contains it, so it leaves the lines whole.
DELIMITERS = "\0\t;|, "


def _normalize(cell: str) -> str:
    """Strip a cell, and replace the typographic minus sign with the ASCII one."""
    return cell.strip().replace("\N{MINUS SIGN}", "-")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(_normalize(cell)))


def is_integer(cell: str) -> bool:
    return bool(_INTEGER.fullmatch(cell))


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell))


def is_bracketed_vector(cell: str) -> bool:
    """Tell whether a cell is a vector such as ``[1, 2]``, or one that NumPy has printed with an ellipsis."""
    text = cell.strip()
    if not (text.startswith("[") and text.endswith("]")):
        return False
    return all(is_number(item) or item == "..." for item in split_vector(text))


def is_vector(cell: str) -> bool:
    """Tell whether a cell is a vector, with or without brackets. A number such as "1,234,567" is not."""
    if is_number(cell) or "\t" in cell or _GROUPED_DIGITS.fullmatch(cell.strip()):
        return False
    return is_bracketed_vector(cell) or all(map(is_number, split_vector(cell)))


def is_value(cell: str) -> bool:
    """Tell whether a cell is a vector or a number, even one with thousands separators."""
    return is_number(cell) or is_vector(cell) or bool(_GROUPED_DIGITS.fullmatch(cell.strip()))


def is_text(cell: str) -> bool:
    return not is_value(cell) and not is_missing(cell)


def split_vector(cell: str) -> list[str]:
    """Split a cell such as ``[1, 2]``, ``1,2``, ``1 2`` or ``1|2`` into its numbers, which stay strings."""
    text = cell.strip()
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1].strip()
    if ";" in text or "|" in text:
        return _VECTOR_SEPARATOR.split(text)
    # Spaces are tried before bare commas, so that "1,5 2,5" is two numbers with decimal commas.
    words = text.replace(", ", " ").split()
    return words if len(words) > 1 else text.split(",")


class NumberReader:
    """Parses the numbers of one file, and makes sure that they all use the same decimal mark.

    Unless the user has given the mark, the first number that has one decides. A number such as "1,234" is
    ambiguous, as its mark may separate thousands. It is accepted only if some other number, such as "0,5",
    confirms the mark. So call `require_unambiguous_mark` after the last row.
    """

    def __init__(self, mark: str | None, delimiter: str) -> None:
        self.mark = mark
        self._is_mark_confirmed = mark is not None
        self._mark_origin = "decimal= says"  # What decided the mark, in the words of an error message.
        # In a file whose delimiter is the semicolon, a point may well separate thousands too.
        self._ambiguous_marks = ",." if delimiter == ";" else ","
        self._first_ambiguous: tuple[int, str] | None = None  # The line number and text of such a number.

    def parse_row(self, line: int, cells: list[str]) -> list[float]:
        """Convert cells to finite floats. ``line`` is their line number, for error messages."""
        # Once the mark is confirmed, a row is checked as a whole, which is faster than matching each cell.
        if self._is_mark_confirmed:
            joined = "\0".join(cells)
            other_mark = "," if self.mark == "." else "."
            # float would also accept underscores and the digits of other scripts.
            if joined.isascii() and other_mark not in joined and "_" not in joined:
                try:
                    values = [*map(float, joined.replace(",", ".").split("\0"))]
                except ValueError:
                    values = []
                if len(values) == len(cells) and math.isfinite(sum(values)):
                    return values
        return [self._parse_cell(line, cell) for cell in cells]

    def _parse_cell(self, line: int, cell: str) -> float:
        """Convert one cell, and take note of what it shows about the decimal mark."""
        text = _normalize(cell)
        if not text:
            raise InputError(f"line {line:,} has an empty value.")
        value = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
        if not math.isfinite(value):
            raise InputError(f"line {line:,} has {cell!r:.40}, which is not a plain, finite number.")

        if "." in text:
            mark = "."
        elif "," in text:
            mark = ","
        else:
            return value

        if self.mark is None:
            self.mark = mark
            self._mark_origin = f"line {line:,} has"
        if mark != self.mark:
            raise InputError(
                f"line {line:,} has {cell!r:.40}, but {self._mark_origin} a decimal "
                f"{_MARK_NAMES[self.mark]}. Write one kind of mark, and none between thousands."
            )
        is_ambiguous = mark in self._ambiguous_marks and _MAY_BE_THOUSANDS.fullmatch(text)
        if not is_ambiguous:
            self._is_mark_confirmed = True
        elif self._first_ambiguous is None:
            self._first_ambiguous = (line, text)
        return value

    def require_unambiguous_mark(self) -> None:
        """Raise if every mark that has been seen could be a thousands separator."""
        if self._first_ambiguous is not None and not self._is_mark_confirmed:
            line, text = self._first_ambiguous
            raise InputError(
                f"line {line:,} has {text}, whose mark may separate thousands. If it is a decimal mark, pass "
                f"decimal='{self.mark}'; otherwise remove such marks."
            )


def parse_attribute(name: str, cells: list[str], numbers: NumberReader | None) -> list[Any]:
    """Convert an attribute's cells to booleans or to numbers if they all are such, and otherwise keep text.

    Among booleans and numbers, any missing cell such as "NA" becomes None. Among text, only an empty one
    does. If ``numbers`` is None, the cells always stay text.
    """
    values_by_cell = None
    if numbers is not None:
        values_by_cell = _parse_distinct_cells(name, cells, numbers)
    if values_by_cell is None:
        values_by_cell = {cell: cell for cell in cells if cell}
    return [values_by_cell.get(cell) for cell in cells]


def _parse_distinct_cells(name: str, cells: list[str], numbers: NumberReader) -> dict[str, Any] | None:
    """Map each cell that is not missing to its boolean or number. Return None if the cells are text."""
    texts = {cell: _normalize(cell) for cell in dict.fromkeys(cells) if not is_missing(cell)}
    if not texts:
        return None
    if all(text.lower() in _BOOLEANS for text in texts.values()):
        return {cell: _BOOLEANS[text.lower()] for cell, text in texts.items()}
    if any(map(_CODE.fullmatch, texts.values())):
        return None

    try:
        values_by_cell = {cell: _parse_attribute_number(text, numbers) for cell, text in texts.items()}
        numbers.require_unambiguous_mark()
    except InputError as error:
        # Amounts such as "$1,200" are probably meant as numbers, so they do not silently become text.
        if is_true_of_most(list(texts.values()), _is_amount):
            cause = str(error).replace(f"line {_PLACEHOLDER_LINE}", f"its column {name!r:.60}")
            raise InputError(f"{cause} To keep it as text, name it in text_attributes=.") from None
        return None
    return values_by_cell


def _is_amount(text: str) -> bool:
    return bool(_AMOUNT.fullmatch(text))


def _parse_attribute_number(text: str, numbers: NumberReader) -> float:
    """Parse one number of an attribute. Unlike a vector's values, it may be an exact integer or infinite."""
    if is_integer(text):
        return int(text)
    if text.lower().lstrip("+-") in ("inf", "infinity"):
        return float(text)
    return numbers.parse_row(_PLACEHOLDER_LINE, [text])[0]


class Record(NamedTuple):
    """The number of the line on which a record starts, and its cells up to the last that is not blank."""

    line: int
    cells: list[str]


_limits_lock = threading.Lock()  # Guards `_replaced_limits` together with the csv module's limit.
_replaced_limits: list[int] = []  # A stack of the limits that running readers have replaced.


@contextmanager
def allow_any_cell_size() -> Iterator[None]:
    """Lift the csv module's limit on the size of a cell, which a single vector may exceed.

    The limit is shared by the whole process. If readers overlap, the last to finish restores the original.
    """
    with _limits_lock:
        _replaced_limits.append(csv.field_size_limit(MAX_CELL_CHARACTERS))
    try:
        yield
    finally:
        with _limits_lock:
            csv.field_size_limit(_replaced_limits.pop())


def read_records(lines: Iterator[str], layout: Layout) -> tuple[Iterator[Record], str]:
    """Return a table's records, lazily, and its delimiter.

    Blank lines are left out. A row of empty cells is kept, as a record with no cells.
    """
    first_line = next(lines, "")
    declaration = _DELIMITER_DECLARATION.fullmatch(first_line.rstrip("\r\n"))
    if declaration:
        first_line = ""  # A blank line takes its place, so that the later lines keep their numbers.
    lines, lookahead = tee(chain([first_line], lines))

    if layout.delimiter:
        delimiter = layout.delimiter
    elif declaration:
        delimiter = declaration[1]
    else:
        delimiter = _detect_delimiter(lookahead, layout)

    records = _split_records(lines, delimiter)
    sample = list(islice(records, SAMPLE_RECORDS))
    # A table may have been moved to the right in a spreadsheet, which leaves a margin of empty columns.
    indents = [_count_leading_empty(record.cells) for record in sample if len(record.cells) > 1]
    margin = min(indents, default=0)
    return _remove_margin(chain(sample, records), margin), delimiter


def _count_leading_empty(cells: list[str]) -> int:
    return next(position for position, cell in enumerate(cells) if cell)


def _remove_margin(records: Iterator[Record], margin: int) -> Iterator[Record]:
    """Drop the first ``margin`` cells of each record, unless one of them is filled."""
    for record in records:
        if any(record.cells[:margin]):
            yield record
        else:
            yield Record(record.line, record.cells[margin:])


def _split_records(lines: Iterator[str], delimiter: str) -> Iterator[Record]:
    """Yield a record for each line that is not blank, or for several lines that a quoted cell joins."""
    numbered_lines = enumerate(lines, 1)
    for line_number, line in numbered_lines:
        # This draws on the loop's own iterator, so the loop skips the lines that a quoted cell consumes.
        following_lines = (following for _, following in numbered_lines)
        try:
            cells = _split_line(line, following_lines, delimiter)
        except csv.Error as error:
            cause = "a quotation mark is never closed" if "end of data" in str(error) else error
            raise InputError(f"line {line_number:,} cannot be read: {cause}.") from error

        # A line such as ,, or "" is not blank. It is a row of empty cells, and gives a record without cells.
        has_delimiter_or_quote = len(cells) > 1 or '"' in line
        while cells and not cells[-1].strip(_BLANKS):
            cells.pop()
        if cells or has_delimiter_or_quote:
            yield Record(line_number, cells)


def _split_line(line: str, following_lines: Iterator[str], delimiter: str) -> list[str]:
    """Split a line into cells, consuming as many of the ``following_lines`` as its quoted cells span."""
    plain_cells = line.rstrip("\r\n").split(delimiter)
    if delimiter == " ":  # A run of spaces is one delimiter.
        plain_cells = [cell for cell in plain_cells if cell]
    if '"' not in line:
        return plain_cells

    # Quotation marks may be ordinary characters in a title, and in the ids of a table with tabs or spaces.
    # Such a line is parsed alone, and if it is not valid CSV, it is simply split at each delimiter.
    is_title = line.count('"') % 2 == 0 and not any(map(is_value, plain_cells))
    quotes_may_be_literal = is_title or (delimiter in "\t " and is_value(plain_cells[-1]))
    lines = [line] if quotes_may_be_literal else chain([line], following_lines)
    try:
        return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter == " ", strict=True))
    except csv.Error:
        if quotes_may_be_literal:
            return plain_cells
        raise


class _DelimiterFit(NamedTuple):
    """How well a delimiter splits a table. Fits compare as tuples, so the earlier fields count most."""

    has_named_column: bool  # Some cell is a column that the options name.
    has_plain_rows: bool  # Most rows pass `_is_plain_row`.
    has_rows_with_values: bool  # Most rows have several cells, of which at least one is a value.


def _detect_delimiter(lines: Iterator[str], layout: Layout) -> str:
    """Return the first of `DELIMITERS` that fits the leading lines best."""
    copies = tee(islice(lines, MAX_SAMPLE_LINES), len(DELIMITERS))
    fits = {
        delimiter: _try_delimiter(copy, delimiter, layout)
        for delimiter, copy in zip(DELIMITERS, copies, strict=True)
    }
    return max(DELIMITERS, key=lambda delimiter: fits[delimiter])


def _try_delimiter(lines: Iterator[str], delimiter: str, layout: Layout) -> _DelimiterFit:
    """Split the leading lines with a delimiter, and rate the result."""
    records = islice(_split_records(lines, delimiter), SAMPLE_RECORDS)
    rows: list[list[str]] = []
    try:
        rows.extend(record.cells for record in records if record.cells)
    except InputError:
        # The rows before the error still count a little. If no other delimiter fits, this one is then chosen,
        # and reading the table reports the error.
        has_split_rows = bool(rows) and len(rows[-1]) > 1
        return _DelimiterFit(
            has_named_column=False, has_plain_rows=False, has_rows_with_values=has_split_rows
        )

    if delimiter == layout.decimal:
        # A comma can be both delimiter and decimal mark only in quoted cells, so only rows with those count.
        rows = [cells for cells in rows if delimiter in "".join(cells)]
    typical_rows = last_third(rows)
    return _DelimiterFit(
        has_named_column=any(cell.strip() in layout.named_columns for cells in rows for cell in cells),
        has_plain_rows=is_true_of_most(typical_rows, _is_plain_row),
        has_rows_with_values=is_true_of_most(typical_rows, _has_several_cells_and_a_value),
    )


def _is_plain_row(cells: list[str]) -> bool:
    """Tell whether a row has a vector in brackets, or only values after a first cell that may be an id."""
    if any(map(is_bracketed_vector, cells)):
        return True
    if len(cells) < 2:
        return False
    return all(map(is_number, cells[1:])) or (len(cells) == 2 and is_vector(cells[1]))


def _has_several_cells_and_a_value(cells: list[str]) -> bool:
    return len(cells) > 1 and any(map(is_value, cells))


def last_third(sample: list[Any]) -> list[Any]:
    """Return the last third of some records, and at least one. No title or header is expected there."""
    count = max(len(sample) // 3, 1)
    return sample[-count:]


def is_true_of_most(items: list[Any], predicate: Callable[[Any], bool]) -> bool:
    """Tell whether more than half of the items satisfy the predicate."""
    matches = [item for item in items if predicate(item)]
    return 2 * len(matches) > len(items)
