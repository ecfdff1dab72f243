"""The project's one reader of delimited tables."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from reprobook.data.decoding import FilePath, naming, read_text
from reprobook.data.layout import Table, find_table
from reprobook.data.numerals import Column, proven_marks
from reprobook.errors import InputError, unknown_name

if TYPE_CHECKING:
    import pandas as pd

_TOTAL = re.compile(r"((grand )?totals?|totale|sum|summe|gesamt):?", re.IGNORECASE)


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
    _refuse_totals(columns.values(), numbers.values())
    return {
        name: numbers.get(name) or [cell or None for cell in column.cells]
        for name, column in columns.items()
    }


def _refuse_totals(columns: Iterable[Column], numbers: Iterable[list]) -> None:
    """A last row that is labelled as a total, and adds up a column, is no observation."""
    labelled = [column for column in columns if _TOTAL.fullmatch(column.cells[-1])]
    if labelled and any(
        len(above) > 1
        and math.isclose(last, sum(x for x in above if not math.isnan(x)), rel_tol=0.01)
        for *above, last in numbers
    ):
        raise labelled[0].error(
            labelled[0].cells[-1], "marks a row of totals. Delete it, or rename it if it is data."
        )
