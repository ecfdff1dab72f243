"""Splits text into rows of cells that remember their line numbers."""

import re
from collections.abc import Iterator
from functools import cache
from operator import methodcaller
from typing import NamedTuple

from reprobook.errors import InputError

DELIMITERS = ("\t", ";", "|", ",")  # those least likely to stand inside a value come first
SPACES = " "  # as a delimiter: any run of spaces and tabs
UNSPLIT = "\n"  # as a delimiter: each line is one cell

_PADDING = " \t\n\v\f\u00a0\u2009\u200b\u202f\u3000"
_DECLARATION = re.compile(r'\A\s*"?sep=(\\t|.)"?[ ,;\t]*$', re.IGNORECASE | re.MULTILINE)
_COMMENT = re.compile(r"\s*(#|//)")


class Row(NamedTuple):
    """The cells that start on one line, without quotes and padding."""

    line: int
    cells: list[str]
    commented: bool  # it starts with an unquoted comment mark
    after_gap: bool  # an empty row comes just before it

    @property
    def filled(self) -> list[str]:
        """The cells that hold something."""
        return [cell for cell in self.cells if cell]

    @property
    def extent(self) -> int:
        """The number of cells up to the last that holds something."""
        extent = len(self.cells)
        while not self.cells[extent - 1]:
            extent -= 1
        return extent

    def __str__(self) -> str:
        return f"Line {self.line} ({shown(', '.join(self.filled))})"


def shown(value: str) -> str:
    """`value` in quotes, short enough for a message."""
    return repr(value if len(value) <= 60 else value[:57] + "...")


def declared_delimiter(text: str) -> tuple[str | None, str]:
    """The delimiter that a first line such as `sep=;` names, and the text with that line blank."""
    if match := _DECLARATION.match(text):
        return match[1].replace("\\t", "\t"), "\n" * match[0].count("\n") + text[match.end() :]
    return None, text


def without_quoted_words(text: str) -> str:
    """Blanks quoted text that stands between spaces, whose commas are no delimiters."""
    return re.sub(r'(?<!\S)"[^"\n]*"(?!\S)', "_", text)


def split_rows(text: str, delimiter: str) -> Iterator[Row]:
    """The rows that are not empty. A quoted cell may hold delimiters and line breaks.

    The `csv` module will not do: either it refuses a space after a closing quote, or it lets an
    unclosed quote swallow the rest of the file.
    """
    text += "\n"
    cell_pattern = _cell_pattern(delimiter)
    stripped = cache(methodcaller("strip", _PADDING))  # sharing equal cells doubles the speed
    start, line, after_gap = 0, 1, False
    while start < len(text):
        end = text.index("\n", start) + 1
        raw = text[start : end - 1]
        commented = bool(_COMMENT.match(raw))
        cells = re.findall(r"[^ \t]+", raw) if delimiter == SPACES else raw.split(delimiter)
        if '"' in raw:
            try:
                cells, end = _quoted_cells(text, start, line, cell_pattern)
            except InputError:
                if not commented:
                    raise
        cells = list(map(stripped, cells))
        if any(cells):
            yield Row(line, cells, commented, after_gap)
        after_gap = not any(cells)
        line += text.count("\n", start, end)
        start = end


def _cell_pattern(delimiter: str) -> re.Pattern[str]:
    """Matches a quoted cell or a bare one, and then the delimiter or the end of the line."""
    stops = r" \t" if delimiter == SPACES else re.escape(delimiter)
    padding = r"[ \u00a0]*" if delimiter == "\t" else r"[ \t\u00a0]*"
    ending = rf"{padding}\n|[{stops}]"
    quoted = r'"((?:[^"]++|"")*+)"'
    bare = rf'(?:"[^"{stops}\n]*"|(?!"))[^{stops}\n]*+'  # an opening quote has to close
    return re.compile(rf"{padding}+(?:{quoted}{padding}?|({bare}))({ending})")


def _quoted_cells(
    text: str, start: int, line: int, pattern: re.Pattern[str]
) -> tuple[list[str], int]:
    """The cells of the row that begins at `start`, and where the next row begins."""
    cells, position = [], start
    while match := pattern.match(text, position):
        quoted, bare, ending = match.groups()
        cells.append(bare if quoted is None else quoted.replace('""', '"'))
        position = match.end()
        if ending.endswith("\n"):
            return cells, position
    line += text.count("\n", start, position)
    rest = text[position : text.index("\n", position)]
    raise InputError(
        f"Line {line} opens a quote that does not close at the end of a cell: {shown(rest)}. "
        'Close it, and write a quote inside a cell twice ("").'
    )
