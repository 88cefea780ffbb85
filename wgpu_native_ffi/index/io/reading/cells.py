"""What a cell of a text table may hold: a number with either decimal mark, a vector, or an attribute."""

from __future__ import annotations

import math
import re
from typing import Any

from ....errors import InputError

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


class Numbers:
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


def typed(name: str, cells: list[str], numbers: Numbers | None) -> list[Any]:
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


def _attribute_number(text: str, numbers: Numbers) -> float:
    if is_whole(text):
        return int(text)
    return float(text) if text.lower().lstrip("+-") in ("inf", "infinity") else numbers.row(0, [text])[0]
