"""The project's one reader of delimited tables."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import TYPE_CHECKING

from reprobook.data.decoding import FilePath, naming, read_text
from reprobook.data.layout import Table, find_table
from reprobook.data.numerals import Column, proven_marks
from reprobook.errors import InputError, unknown_name

if TYPE_CHECKING:
    import pandas as pd

_TOTAL = re.compile(
    r"\W*((grand |sub)?total[es]?|sum(me|a)?|somme|gesamt\w*|insgesamt|ergebnis)\W*", re.IGNORECASE
)
_MEAN = re.compile(
    r"\W*(mean|average|avg|mittel(wert)?|durchschnitt|moyenne|media|promedio)\W*", re.IGNORECASE
)
_STATISTIC = re.compile(r"\W*(count|min(imum)?|max(imum)?|median|sd|std\w*)\W*", re.IGNORECASE)
FOOTER_ROWS = 8  # totals and means are looked for in this many last rows


def read_table(
    path: FilePath, *, numeric: Iterable[str] = (), decimal: str | None = None
) -> pd.DataFrame:
    """A CSV-like file as a data frame whose index holds each row's line number.

    The encoding, the delimiter, the header and the decimal mark are worked out from the file.
    Columns of numbers become numbers and the rest stay text. Where a file can be read in two ways,
    an `InputError` names the line, the value and the mend.

    `numeric` names columns that must exist and hold a finite number in every row; other columns
    then stay text if they are ambiguous. `decimal` ("." or ",") settles values such as 1,234.
    """
    import pandas as pd

    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.', ',' or None, not {decimal!r}.")
    required = [numeric] if isinstance(numeric, str) else list(numeric)
    with naming(path):
        table = find_table(read_text(path), required)
        values = _typed_columns(table, required, decimal)
    return pd.DataFrame(values, index=pd.Index(table.lines, name="line"))


def _typed_columns(table: Table, required: list[str], decimal: str | None) -> dict[str, list]:
    columns = {name: Column(name, cells, table.lines) for name, cells in table.columns.items()}
    for name in required:
        if name not in columns:
            raise unknown_name("column", name, columns)
        columns[name].require_numbers()
    numeric = [c for c in columns.values() if c.name in required or c.looks_numeric()]
    elsewhere = proven_marks(numeric)

    numbers: dict[str, list] = {}
    for column in numeric:
        try:
            mark = column.decimal_mark(decimal, elsewhere, table.delimiter)
        except InputError:
            if required and column.name not in required:
                continue
            raise
        values = numbers[column.name] = column.numbers(mark)
        if column.name in required and not all(map(math.isfinite, values)):
            cell = next(c for c, v in zip(column.cells, values, strict=True) if math.isinf(v))
            raise column.error(cell, "is not finite. Correct it, or delete the row.")
    texts = [column for column in columns.values() if column.name not in numbers]
    _refuse_summaries(table.lines, texts, list(numbers.values()))
    return {
        name: numbers.get(name) or [cell or None for cell in column.cells]
        for name, column in columns.items()
    }


def _refuse_summaries(lines: list[int], texts: list[Column], numbers: list[list]) -> None:
    """A row near the end that sums or averages the rows above it is no observation."""
    mend = "Delete it and any other summary rows"
    for row in range(max(2, len(lines) - FOOTER_ROWS), len(lines)):
        stop = row  # rows such as Min and Max may stand between the data and this one
        while stop > 2 and any(_STATISTIC.fullmatch(c.cells[stop - 1]) for c in texts):
            stop -= 1
        pairs = [(values[:stop], values[row]) for values in numbers if math.isfinite(values[row])]
        for column in texts:
            label = column.cells[row]
            if _TOTAL.fullmatch(label) and any(_is_sum(*pair, slack=0.01) for pair in pairs):
                raise column.error(label, f"marks a row of totals. {mend}, or rename it.")
            if _MEAN.fullmatch(label) and column.cells.count(label) == 1 and _are_means(pairs):
                raise column.error(label, f"marks a row of means. {mend}, or rename it.")
        unnamed = any(not c.cells[row] and all(c.cells[:row]) for c in texts)
        if _are_totals(pairs, least_terms=6 if unnamed else 10):
            raise InputError(
                f"Line {lines[row]} adds up the rows above it, like a row of totals. {mend}, "
                "or move it to the top if it is data."
            )


def _are_means(pairs: list[tuple[list, float]]) -> bool:
    """Whether most columns that vary give their mean, over more than two values in all."""
    varied = [(above, value) for above, value in pairs if len(set(_finite(above))) > 1]
    means = [above for above, value in varied if _is_mean(above, value, slack=0.01)]
    return 2 * len(means) > len(varied) and sum(map(len, means)) > 2


def _are_totals(pairs: list[tuple[list, float]], least_terms: int) -> bool:
    """Whether every column gives its sum or mean, and the sums are too long to be chance."""
    terms = 0
    for above, value in pairs:
        if _is_sum(above, value):
            sizes = [abs(x) for x in _finite(above) if x]
            terms += len(sizes) if len(sizes) > 2 and abs(value) > max(sizes) else 0
        elif not _is_mean(above, value):
            return False
    return terms >= least_terms


def _is_sum(above: list, value: float, slack: float = 1e-9) -> bool:
    return len(above) > 1 and _rounds_to(sum(_finite(above)), value, slack)


def _is_mean(above: list, value: float, slack: float = 1e-9) -> bool:
    terms = _finite(above)
    return bool(terms) and _rounds_to(sum(terms) / len(terms), value, slack)


def _rounds_to(exact: float, value: float, slack: float) -> bool:
    """Whether they agree to the last digit of `value`, or within the share `slack`."""
    last_digit = min(0, int(Decimal(str(value)).normalize().as_tuple().exponent))
    return math.isclose(exact, value, rel_tol=slack, abs_tol=0.501 * 10.0**last_digit)


def _finite(values: list) -> list:
    return list(filter(math.isfinite, values))
