"""Reads numbers written with either decimal mark, and refuses to guess between them."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from reprobook.data.splitting import shown
from reprobook.errors import InputError

MARKS = frozenset(".,")
MISSING = frozenset(
    ["", "-", "–", "—", ".", "?", "#N/A", "<NA>"]
    + [form for word in ("NA", "N/A", "NaN", "NULL", "None") for form in (word, word.lower())]
)

_GROUPERS = " \u00a0\u2009\u202f'’"
_EXACT_INTEGERS = 2**63
_EXACT_FLOATS = 2**53  # beyond this a float skips whole numbers


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    grouper = f"[{other}{_GROUPERS}]"
    thousands = rf"[1-9]\d{{0,2}}(?P<grouper>{grouper})\d{{3}}(?:(?P=grouper)\d{{3}})*"
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if mark == "." else ""
    point = "[.．]" if mark == "." else ","
    digits = rf"(?:\d+|{thousands}{lakhs})(?:{point}\d*)?|{point}\d+"
    return re.compile(rf"[-+−–－]?(?:(?:{digits})(?:[eE][-+−]?\d+)?|(?ai:inf|infinity))")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PYTHON = {
    mark: str.maketrans(mark + "．−–－", "..---", other + _GROUPERS) for mark, other in (".,", ",.")
}


def is_number(cell: str) -> bool:
    """Whether `cell` is a number under either decimal mark."""
    return any(pattern.fullmatch(cell) for pattern in _PATTERNS.values())


def is_text(cell: str) -> bool:
    """Whether `cell` is neither a number nor a sign for a missing value."""
    return cell not in MISSING and not is_number(cell)


def _value(cell: str, mark: str) -> int | float:
    plain = cell.translate(_TO_PYTHON[mark])
    number = float(plain)
    return int(plain) if plain.lstrip("+-").isdigit() and abs(number) < _EXACT_INTEGERS else number


@dataclass
class Column:
    """The cells under one name, and the decimal marks under which all of them are numbers."""

    name: str
    cells: tuple[str, ...]
    lines: list[int]

    def __post_init__(self) -> None:
        seen = dict.fromkeys(self.cells)
        self.distinct = [cell for cell in seen if cell not in MISSING]
        self.complete = len(self.distinct) == len(seen)
        self.marks = {mark for mark in MARKS if all(map(_PATTERNS[mark].fullmatch, self.distinct))}

    def looks_numeric(self) -> bool:
        """False for words, and for codes that a number would spoil: 007, or twenty digits."""
        if not self.distinct:
            return not any(self.cells)
        if not self.marks and not all(map(is_number, self.distinct)):
            return False
        limit = _EXACT_INTEGERS if self.complete else _EXACT_FLOATS
        return not any(
            (cell[0] == "0" and cell != "0") or float(cell) >= limit
            for cell in filter(str.isdigit, self.distinct)
        )

    def numbers(self, mark: str) -> list[int | float]:
        """The cells as numbers, with NaN for those that are missing."""
        values = dict.fromkeys(MISSING, math.nan) | {c: _value(c, mark) for c in self.distinct}
        return list(map(values.__getitem__, self.cells))

    def require_numbers(self) -> None:
        """Raises an error at the first cell that is missing or is no number."""
        if not (self.marks and self.complete):
            for cell in dict.fromkeys(self.cells):
                if cell in MISSING:
                    raise self.error(cell, "is a missing value. Fill it in, or delete the row.")
                if not is_number(cell):
                    raise self.error(cell, "is not a number. Write it like -12.5, with no unit.")

    def decimal_mark(self, given: str | None, elsewhere: set[str], delimiter: str) -> str:
        """The mark to read this column with; `elsewhere` holds those that other columns prove."""
        if given:
            if given not in self.marks:
                raise self.error(
                    self._misfit(given),
                    f"is not a number with decimal={given!r}. Correct the value or the option.",
                )
            return given
        if not self.marks:
            comma, point = self._misfit("."), self._misfit(",")
            raise self.error(
                comma,
                f"has a decimal comma, but {shown(point)} on line {self._line(point)} has a "
                "decimal point. Use one of them throughout.",
            )
        if len(self.marks) == 1:
            return next(iter(self.marks))
        doubtful = [cell for cell in self.distinct if not MARKS.isdisjoint(cell)]
        if not doubtful:
            return "."
        # Programs that write commas or spaces between cells mean 1.234 as a decimal.
        if delimiter not in ";\t" and not any("," in cell for cell in doubtful):
            elsewhere = elsewhere | {"."}
        if len(elsewhere) == 1:
            return next(iter(elsewhere))
        cell = doubtful[0]
        raise self.error(
            cell,
            f"is ambiguous: it is {_value(cell, '.')} with decimal='.' and {_value(cell, ',')} "
            "with decimal=','. Pass the one that is meant.",
        )

    def error(self, cell: str, complaint: str) -> InputError:
        """An error that names the first place where `cell` stands."""
        value = shown(cell) if cell else "the empty cell"
        return InputError(f"Line {self._line(cell)}, column {self.name!r}: {value} {complaint}")

    def _line(self, cell: str) -> int:
        return self.lines[self.cells.index(cell)]

    def _misfit(self, mark: str) -> str:
        return next(cell for cell in self.distinct if not _PATTERNS[mark].fullmatch(cell))


def proven_marks(columns: Iterable[Column]) -> set[str]:
    """The decimal marks of the columns that can be read in one way only."""
    return {mark for column in columns if len(column.marks) == 1 for mark in column.marks}
