"""Finds a table in a text: its delimiter, its header and its data rows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from reprobook.data.numerals import MISSING, is_number, is_text
from reprobook.data.splitting import (
    DELIMITERS,
    SPACES,
    UNSPLIT,
    Row,
    declared_delimiter,
    split_rows,
    without_quoted_words,
)
from reprobook.errors import InputError

SAMPLE_ROWS = 200  # the delimiter and the header are judged on this many rows
EVIDENCE_ROWS = 20  # and the kind of a column on this many

_PROSE_COMMENT = re.compile(r"(#+|//)(\s|$)")
_RULE = re.compile(r":?[-=]{2,}[-=+: ]*")
_MARKDOWN_RULE = re.compile(r":?-+:?")
_OVERFLOW = re.compile(r"#{3,}")  # a spreadsheet's sign for a value too wide for its column
_YEAR = re.compile(r"(19|20)\d\d")


class Table(NamedTuple):
    """Text cells by column name, and the line on which each row starts."""

    columns: dict[str, tuple[str, ...]]
    lines: list[int]
    delimiter: str


def find_table(text: str, expected: Collection[str]) -> Table:
    """The table in `text`. `expected` holds names that the header is known to have."""
    delimiter, text = declared_delimiter(text)
    delimiter = delimiter or _choose_delimiter(text, expected)
    rows = list(split_rows(text, delimiter))
    position, header = _find_header(rows[:SAMPLE_ROWS], expected)
    body = _data_rows(header, rows[position + 1 :], delimiter)
    return Table(_named_columns(header, body), [row.line for row in body], delimiter)


def _choose_delimiter(text: str, expected: Collection[str]) -> str:
    samples = {delimiter: _sample(text, delimiter) for delimiter in (*DELIMITERS, SPACES, UNSPLIT)}
    bodies = {delimiter: _body(rows, expected) for delimiter, rows in samples.items()}
    bare = without_quoted_words(text) if '"' in text else text
    likely = [d for d in DELIMITERS if d in bare and _splits_most(samples[d])]
    if readable := [delimiter for delimiter in likely if bodies[delimiter]]:
        return max(readable, key=lambda delimiter: _fit(bodies[delimiter], samples[delimiter]))
    if _splits_most(samples[SPACES]) and _number_columns(bodies[SPACES]):
        return SPACES
    # What is left is a single column, or a faulty table that its own delimiter explains best.
    if likely:
        return UNSPLIT if _number_columns(bodies[UNSPLIT]) else likely[0]
    first_line = "".join(row.cells[0] for row in _uncommented(samples[UNSPLIT])[:1])
    return next((delimiter for delimiter in DELIMITERS if delimiter in first_line), UNSPLIT)


def _sample(text: str, delimiter: str) -> list[Row]:
    """The first rows, as far as the quotes make sense under `delimiter`."""
    rows: list[Row] = []
    with suppress(InputError):
        rows.extend(islice(split_rows(text, delimiter), SAMPLE_ROWS))
    return rows


def _uncommented(rows: list[Row]) -> list[Row]:
    return [row for row in rows if not row.commented] or rows


def _splits_most(rows: list[Row]) -> bool:
    """Judged on the later rows, which are past any titles."""
    rows = _uncommented(rows)
    later = rows[len(rows) // 2 :]
    split = sum(len(row.cells) > 1 for row in later)
    return split > 0 and 2 * split >= len(later)


def _body(rows: list[Row], expected: Collection[str]) -> list[Row]:
    """The rows below the header, or none if there is no header."""
    try:
        return rows[_find_header(rows, expected)[0] + 1 :]
    except InputError:
        return []


def _fit(body: list[Row], sample: list[Row]) -> tuple[int, int]:
    """The right delimiter leaves numbers whole, and gives rows of one length."""
    last = body[-EVIDENCE_ROWS:]
    digits = sum(len(cell) for row in last for cell in row.cells if is_number(cell))
    return digits, max(Counter(len(row.cells) for row in sample).values())


def _number_columns(rows: list[Row]) -> list[int]:
    """The positions of the columns that begin with more numbers than words."""
    balance: Counter[int] = Counter()
    for row in _uncommented(rows)[:EVIDENCE_ROWS]:
        for position, cell in enumerate(row.cells):
            if cell not in MISSING:
                balance[position] += 1 if is_number(cell) else -1
    return [position for position, surplus in balance.items() if surplus > 0]


def _words_over_numbers(row: Row, below: list[Row]) -> int:
    """How many columns of numbers have a word in `row`: the sign of a header."""
    return sum(is_text(row.cells[i]) for i in _number_columns(below) if i < len(row.cells))


def _find_header(rows: list[Row], expected: Collection[str]) -> tuple[int, Row]:
    """The header and its position. Only comments and titles may stand above it."""
    if not rows:
        raise InputError("The file holds delimiters but no values.")
    plain = _uncommented(rows)
    extents = Counter(row.extent for row in plain if len(row.filled) > 1)
    width = extents.most_common(1)[0][0] if extents else 1
    position = rows.index(next(row for row in plain if row.extent >= width))
    if expected:
        position += _details_above_names(rows[position:], expected)
    elif _is_wide_title(rows[position], rows[position + 1 :]):
        position += 1
    header, below = rows[position], rows[position + 1 :]
    numbers = sum(map(is_number, header.cells))
    evident = _words_over_numbers(header, below) > numbers or _names_all(header, expected)

    if position and not evident:
        above = rows[position - 1]
        if above.commented and (named := _commented_header(above, header, expected)):
            return position - 1, named
        if not above.commented and len(above.filled) > 1 and not header.after_gap:
            return position - 1, above  # a header that is too short, not a title
    if not evident and _holds_values(header, below):
        raise InputError(
            f"{header} holds numbers where the column names should be. Add a header line, "
            "or list the names in `numeric` if they are numbers."
        )
    return position, header


def _names_all(row: Row, expected: Collection[str]) -> bool:
    return bool(expected) and set(expected) <= set(row.cells)


def _details_above_names(rows: list[Row], expected: Collection[str]) -> int:
    """How many rows precede the first with all the expected names, unless they could be data."""
    for position, row in enumerate(rows):
        if _names_all(row, expected) and not row.commented:
            columns = [row.cells.index(name) for name in expected]
            could_be_data = any(
                all(i < len(other.cells) and is_number(other.cells[i]) for i in columns)
                for other in rows[1 : position + 1]
                if not other.commented
            )
            return 0 if could_be_data else position
    return 0


def _is_wide_title(row: Row, below: list[Row]) -> bool:
    """Whether `row` is a title with as many cells as the header that follows it."""
    if len(below) < 2 or below[0].commented or any(map(is_number, below[0].cells)):
        return False
    set_apart = below[0].after_gap and not below[1].after_gap
    return set_apart and _words_over_numbers(below[0], below[1:]) >= min(2, len(row.filled))


def _commented_header(comment: Row, first: Row, expected: Collection[str]) -> Row | None:
    """A header such as `# x y` from NumPy, or one that starts with `#`, `#id` or `# of items`."""
    mark, *names = comment.cells
    is_name = mark.startswith("# of ") or mark in expected
    prose = None if is_name else _PROSE_COMMENT.match(mark)
    if prose and prose.end() == len(mark):
        if comment.extent == first.extent + 1:
            return comment._replace(cells=names) if any(map(is_number, first.cells)) else None
    elif prose:
        if not any(map(is_number, first.cells)):
            return None
        comment = comment._replace(cells=[mark[prose.end() :].strip(), *names])
    wide_enough = comment.extent >= first.extent and len(first.cells) >= comment.extent
    return comment if wide_enough and not any(map(is_number, comment.cells)) else None


def _holds_values(row: Row, below: list[Row]) -> bool:
    """Whether `row` has numbers, other than years that head columns of something else."""
    return any(
        not _YEAR.fullmatch(cell)
        or any(i < len(other.cells) and _YEAR.fullmatch(other.cells[i]) for other in below)
        or len(row.filled) == sum(map(is_number, row.cells))
        for i, cell in enumerate(row.cells)
        if is_number(cell)
    )


def _data_rows(header: Row, rows: list[Row], delimiter: str) -> list[Row]:
    width = header.extent
    rules = (_RULE, _MARKDOWN_RULE) if delimiter == "|" else (_RULE,)  # elsewhere "-" is a gap
    if rows and any(all(map(rule.fullmatch, rows[0].filled)) for rule in rules):
        rows = rows[1:]
    has_numbers = bool(_number_columns(rows))
    rows = [row for row in rows if not (row.commented and _is_comment(row, width, has_numbers))]
    if has_numbers:  # joined files repeat their header
        rows = [row for row in rows if row.cells != header.cells]
    if not rows:
        raise InputError(f"{header} is taken as the header, and no data rows follow it.")
    for row in rows:
        if len(row.cells) < width:
            raise InputError(
                f"{row} has only {len(row.cells)} of the {width} cells of the header on line "
                f"{header.line}. Add the missing cells, or start the line with '# ' if a note."
            )
        if row.extent > width:
            raise InputError(
                f"{row} has {row.extent} cells, but the header on line {header.line} has {width}. "
                "Name every column, and quote values that hold the delimiter."
            )
    if _is_second_header(rows[0], rows[1:]):
        raise InputError(
            f"{rows[0]} has words above columns of numbers, like units or a second header. "
            f"Keep one header line, this one or line {header.line}, and start the other with '# '. "
            "If it is data, write numbers or NA."
        )
    return rows


def _is_comment(row: Row, width: int, has_numbers: bool) -> bool:
    """Tells a comment from a data row that starts with a value such as `#12` or `#N/A`."""
    first = row.filled[0]
    if not _PROSE_COMMENT.match(first):
        return len(row.cells) == 1 < width and not first.lstrip("#/")[:1].isdigit()
    fits = row.extent <= width <= len(row.cells)
    if fits and _OVERFLOW.fullmatch(first):
        raise InputError(
            f"{row} has '###', which a spreadsheet shows for a value too wide for its column. "
            "Widen the column and export again, or delete the line if it is a comment."
        )
    if fits and len(row.filled) > 1 and (not has_numbers or any(map(is_number, row.cells))):
        raise InputError(
            f"{row} could be a comment or a data row. Delete it, or quote its first cell."
        )
    return True


def _is_second_header(row: Row, below: list[Row]) -> bool:
    if any(map(is_number, row.cells)) or not _words_over_numbers(row, below):
        return False
    column, *others = _number_columns(below)
    if others or any(cell[0] in "([" for cell in row.filled):
        return True
    return len(below) > 1 and not any(is_text(other.cells[column]) for other in below)


def _named_columns(header: Row, rows: list[Row]) -> dict[str, tuple[str, ...]]:
    columns: dict[str, tuple[str, ...]] = {}
    cells_by_column = zip(*(row.cells for row in rows), strict=False)
    for position, (name, cells) in enumerate(zip(header.cells, cells_by_column, strict=False), 1):
        if not name and not any(cells):
            continue
        name = unicodedata.normalize("NFC", " ".join(name.split())) or f"column {position}"
        if name in columns:
            raise InputError(
                f"Line {header.line} names two columns {name!r}. Give each a name of its own."
            )
        columns[name] = cells
    return columns
