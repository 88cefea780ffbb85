"""Numbers as people write them, with a decimal point or a decimal comma."""

from __future__ import annotations

import math
import re

from ....errors import InputError

_NUMBER = re.compile(
    r"[+-]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?|nan|inf|infinity)", re.IGNORECASE | re.ASCII
)
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_NAMES = {".": "point", ",": "comma"}


def _tidied(cell: str) -> str:
    return cell.strip().replace("\N{MINUS SIGN}", "-")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(_tidied(cell)))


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
