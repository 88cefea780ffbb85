"""Cutting a text table's lines into cells, and reading what a cell holds."""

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

_NUMBER = re.compile(
    r"[+-]?(?:(?:\d+(?:\.\d*|,\d+)?|[.,]\d+)(?:e[+-]?\d+)?|nan|inf|infinity)", re.IGNORECASE | re.ASCII
)
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED_DIGITS = re.compile(r"[+-]?\d{1,3}([ ,.]\d{3})+([.,]\d+)?")
_MISSING = re.compile(r"\s*(na|nan|#?n/a|null|none|\?|-|\[\]|#[a-z/0]+[!?])?\s*", re.IGNORECASE)
_CODE = re.compile(r"-?0\d.*|\+\d+|-?\d{19,}")  # Such as a postcode or a phone number, which stays text
_AMOUNT = re.compile(r"[$€£]?-?\d+([.,\s]\d{3})*([.,]\d+)?(e[+-]?\d+)?\s?[%€]?", re.IGNORECASE)
_BOOLEANS = {"true": True, "false": False}
_NAMES = {".": "point", ",": "comma"}

SAMPLE_RECORDS = 100  # These decide the layout.
MAX_SAMPLE_LINES = 20_000  # A cell may have many lines, as when NumPy has printed a vector.
MAX_CELL = 2**31 - 1  # Characters
# The first that fits wins, so "1,5;2,5" has two values. No line has a zero byte, so that leaves lines whole.
DELIMITERS = "\0\t;|, "


def _tidied(cell: str) -> str:
    return cell.strip().replace("\N{MINUS SIGN}", "-")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(_tidied(cell)))


def is_whole(cell: str) -> bool:
    return bool(re.fullmatch(r"\s*[+-]?[0-9]{1,30}\s*", cell))


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell))


def is_bracketed(cell: str) -> bool:
    """Tell whether a cell is a vector such as ``[1, 2]``, or one that NumPy has printed with an ellipsis."""
    text = cell.strip()
    return text[:1] + text[-1:] == "[]" and all(
        is_number(value) or value == "..." for value in vector_cells(text)
    )


def is_vector(cell: str) -> bool:
    """Tell whether a cell is a vector, with or without brackets."""
    if is_number(cell) or "\t" in cell or _GROUPED_DIGITS.fullmatch(cell.strip()):
        return False
    return is_bracketed(cell) or all(map(is_number, vector_cells(cell)))


def is_value(cell: str) -> bool:
    return is_number(cell) or is_vector(cell) or bool(_GROUPED_DIGITS.fullmatch(cell.strip()))


def is_text(cell: str) -> bool:
    return not (is_value(cell) or is_missing(cell))


def vector_cells(cell: str) -> list[str]:
    """Cut ``[1, 2]``, ``1,2``, ``1 2`` or ``1|2`` into its values."""
    text = cell.strip()
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1].strip()
    if ";" in text or "|" in text:
        return re.split("[;|]", text)
    words = text.replace(", ", " ").split()
    return words if len(words) > 1 else text.split(",")


class NumberReader:
    """Converts a file's rows, and makes sure that one decimal mark holds for them all."""

    def __init__(self, mark: str | None, delimiter: str) -> None:
        self.mark, self._source = mark, "decimal= says"
        # Where semicolons separate, a point may well separate thousands.
        self._doubtful_marks = ",." if delimiter == ";" else ","
        self._doubt: tuple[int, str] | None = None
        self._is_sure = mark is not None

    def row(self, line: int, cells: list[str]) -> list[float]:
        if self._is_sure:  # The usual case, without a look at each cell
            joined, other = "\0".join(cells), "," if self.mark == "." else "."
            if joined.isascii() and other not in joined and "_" not in joined:
                try:
                    values = [*map(float, joined.replace(",", ".").split("\0"))]
                except ValueError:
                    values = []
                if len(values) == len(cells) and math.isfinite(sum(values)):
                    return values
        return [self._value(line, cell) for cell in cells]

    def _value(self, line: int, cell: str) -> float:
        text = _tidied(cell)
        if not text:
            raise InputError(f"line {line:,} has an empty value.")
        if not _NUMBER.fullmatch(text) or not math.isfinite(value := float(text.replace(",", "."))):
            raise InputError(f"line {line:,} has {cell!r:.40}, which is not a plain, finite number.")
        if mark := next((each for each in _NAMES if each in text), None):
            if self.mark is None:
                self.mark, self._source = mark, f"line {line:,} has"
            if mark != self.mark:
                raise InputError(
                    f"line {line:,} has {cell!r:.40}, but {self._source} a decimal {_NAMES[self.mark]}. "
                    "Write one kind of mark, and none between thousands."
                )
            if mark in self._doubtful_marks and _MAY_BE_THOUSANDS.fullmatch(text):
                self._doubt = self._doubt or (line, text)
            else:
                self._is_sure = True
        return value

    def require_sure(self) -> None:
        if self._doubt and not self._is_sure:
            line, text = self._doubt
            raise InputError(
                f"line {line:,} has {text}, whose mark may separate thousands. If it is a decimal mark, pass "
                f"decimal='{self.mark}'; otherwise remove such marks."
            )


def typed(name: str, cells: list[str], numbers: NumberReader | None) -> list[Any]:
    """Convert an attribute's cells to numbers or booleans if all are such. Without ``numbers``, keep text."""
    texts = {cell: _tidied(cell) for cell in dict.fromkeys(cells) if not is_missing(cell)}
    values: dict[str, Any] = {cell: cell for cell in cells if cell}
    if numbers and texts and all(text.lower() in _BOOLEANS for text in texts.values()):
        values = {cell: _BOOLEANS[text.lower()] for cell, text in texts.items()}
    elif numbers and texts and not any(map(_CODE.fullmatch, texts.values())):
        try:
            converted = {cell: _attribute_number(text, numbers) for cell, text in texts.items()}
            numbers.require_sure()
            values = converted
        except InputError as error:
            if 2 * sum(bool(_AMOUNT.fullmatch(text)) for text in texts.values()) > len(texts):
                cause = str(error).replace("line 0", f"its column {name!r:.60}")
                raise InputError(f"{cause} To keep it as text, name it in text_attributes=.") from None
    return [values.get(cell) for cell in cells]


def _attribute_number(text: str, numbers: NumberReader) -> float:
    if is_whole(text):
        return int(text)
    return float(text) if text.lower().lstrip("+-") in ("inf", "infinity") else numbers.row(0, [text])[0]


class Record(NamedTuple):
    """A line's number, and its cells up to the last that is filled."""

    line: int
    cells: list[str]


_limits_lock = threading.Lock()
_limits: list[int] = []  # The csv limit that each running reader has replaced


@contextmanager
def any_cell_size() -> Iterator[None]:
    """One vector may exceed the csv module's limit, which is the process's. The last reader restores it."""
    with _limits_lock:
        _limits.append(csv.field_size_limit(MAX_CELL))
    try:
        yield
    finally:
        with _limits_lock:
            csv.field_size_limit(_limits.pop())


def read_records(lines: Iterator[str], layout: Layout) -> tuple[Iterator[Record], str]:
    """Return the records and the delimiter. Blank lines are left out, and rows of empty cells are not."""
    first = next(lines, "")
    declared = re.fullmatch(r'"?sep=(.)"?', first.rstrip("\r\n"))  # As Excel writes it
    lines, start = tee(chain(["" if declared else first], lines))
    delimiter = layout.delimiter or (declared[1] if declared else _find_delimiter(start, layout))
    records = _records(lines, delimiter)
    sample = list(islice(records, SAMPLE_RECORDS))
    # A table may have been moved to the right.
    indents = ([*map(bool, cells)].index(True) for _, cells in sample if len(cells) > 1)
    margin = min(indents, default=0)
    rows = chain(sample, records)
    return (
        row if any(row.cells[:margin]) else Record(row.line, row.cells[margin:]) for row in rows
    ), delimiter


def _records(lines: Iterator[str], delimiter: str) -> Iterator[Record]:
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        try:
            cells = _cells(line, (following for _, following in numbered), delimiter)
        except csv.Error as error:
            cause = "a quotation mark is never closed" if "end of data" in str(error) else error
            raise InputError(f"line {number:,} cannot be read: {cause}.") from error
        is_blank = len(cells) < 2 and '"' not in line
        while cells and not cells[-1].strip(" \t\xa0\x1a"):
            cells.pop()
        if cells or not is_blank:
            yield Record(number, cells)


def _cells(line: str, following: Iterator[str], delimiter: str) -> list[str]:
    """Cut a line, and as many of the ``following`` ones as its quoted cells span."""
    plain = line.rstrip("\r\n").split(delimiter)
    if delimiter == " ":
        plain = [cell for cell in plain if cell]
    if '"' not in line:
        return plain
    # Quotation marks may be mere text in a title, and in the ids of a table with tabs or spaces.
    is_title = line.count('"') % 2 == 0 and not any(map(is_value, plain))
    may_be_text = is_title or (delimiter in "\t " and is_value(plain[-1]))
    lines = [line] if may_be_text else chain([line], following)
    try:
        return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter == " ", strict=True))
    except csv.Error:
        if may_be_text:
            return plain
        raise


def _find_delimiter(lines: Iterator[str], layout: Layout) -> str:
    copies = dict(zip(DELIMITERS, tee(islice(lines, MAX_SAMPLE_LINES), len(DELIMITERS)), strict=True))
    return max(DELIMITERS, key=lambda delimiter: _fit(copies[delimiter], delimiter, layout))


def _fit(lines: Iterator[str], delimiter: str, layout: Layout) -> tuple[bool, bool, bool]:
    """Tell whether a delimiter gives a named column, plain rows, and rows with some values."""
    rows: list[list[str]] = []
    try:
        rows.extend(cells for _, cells in islice(_records(lines, delimiter), SAMPLE_RECORDS) if cells)
    except InputError:  # If no other delimiter fits, reading will say what is wrong.
        return False, False, bool(rows) and len(rows[-1]) > 1
    if delimiter == layout.decimal:  # Only quotation marks let a comma be both.
        rows = [cells for cells in rows if delimiter in "".join(cells)]
    later = past_titles(rows)
    return (
        any(cell.strip() in layout.named for cells in rows for cell in cells),
        mostly(later, _is_plain_row),
        mostly(later, lambda cells: len(cells) > 1 and any(map(is_value, cells))),
    )


def _is_plain_row(cells: list[str]) -> bool:
    """Tell whether a row has a vector in brackets, or only values after a first cell that may be an id."""
    if any(map(is_bracketed, cells)):
        return True
    return len(cells) > 1 and (all(map(is_number, cells[1:])) or (len(cells) == 2 and is_vector(cells[1])))


def past_titles(sample: list[Any]) -> list[Any]:
    """Return the last third of a sample, where no title or header is to be expected."""
    return sample[-(len(sample) // 3 or 1) :]


def mostly(items: list[Any], test: Callable[[Any], bool]) -> bool:
    return 2 * sum(map(test, items)) > len(items)
