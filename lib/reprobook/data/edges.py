"""Reads the edges of a directed graph."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from itertools import pairwise, takewhile

from reprobook.data.decoding import FilePath, naming, read_text
from reprobook.data.splitting import (
    DELIMITERS,
    SPACES,
    Row,
    declared_delimiter,
    shown,
    split_rows,
    without_quoted_words,
)
from reprobook.errors import InputError, unknown_name

Edge = tuple[int, str, str]  # line, parent, child

_PARENT_WORDS = {"from", "source", "src", "parent", "cause", "origin", "start", "upstream"}
_CHILD_WORDS = {
    "to",
    "target",
    "dst",
    "child",
    "children",
    "effect",
    "destination",
    "end",
    "downstream",
}
_HEADER_FILLERS = {"node", "id", "name", "variable", "var", "vertex"}

_COMMENT_MARKS = ("#", "//")
_ARROW = re.compile(r"\s*(<?[-–—]+>|<?=+>|<[-–—]+|[→⟶←↔]|(?<=\s)[-o<]-[-o>]?(?=\s))\s*")
_FORWARD = re.compile(r"[-–—=]+>|[→⟶]")
_BACKWARD = re.compile(r"<[-–—]+|←")
_LIST_MARK = re.compile(r"^(\d+[.)]|[-*•])\s+(?=\w|\")")
_TRAILING_NOTE = re.compile(r'\s+((#|//)(?!\d)[^"]*|\{.*\}\s*)$')  # NetworkX appends {...}
_TETRAD_PROPERTIES = re.compile(r"(?<=\w)(\s+(dd|pd|nl|pl))*(\s+\[.*)?\s*$")
_TETRAD_HEADING = re.compile(r"graph ([a-z ]+):", re.IGNORECASE)
_HOW = "Write one edge a line, as 'parent,child' or 'parent -> child', and start notes with '#'."


def read_edges(path: FilePath, *, nodes: Iterable[str] | None = None) -> list[tuple[str, str]]:
    """The distinct (parent, child) pairs in a file, in their order there.

    The file holds two columns with or without a header, lines such as `a -> b`, or a Tetrad graph.
    If `nodes` is given, every name must be among them, and they settle whether the first row is a
    header. Cycles are not looked for.
    """
    known = None if nodes is None else list(nodes)
    if isinstance(nodes, str) or not all(isinstance(node, str) for node in known or ()):
        raise InputError(f"nodes must be a list of names, not {nodes!r}.")
    with naming(path):
        delimiter, text = declared_delimiter(read_text(path))
        lines = _edge_lines(text, known)
        written = [line for line in lines if line.strip()]
        if any(map(_ARROW.search, written[len(written) // 2 :])):
            edges = list(_arrow_edges(lines, known))
        else:
            rows = _split("\n".join(lines), delimiter)
            edges = _column_edges(rows, known, child_first=_comment_puts_child_first(text))
        if not edges:
            raise InputError(f"The file holds no edges. {_HOW}")
        pairs = [(_node(a, line, known), _node(b, line, known)) for line, a, b in edges]
    return list(dict.fromkeys(pairs))


def _edge_lines(text: str, known: list[str] | None) -> list[str]:
    """Every line, with comments and the other sections of a Tetrad graph made blank."""
    marked_nodes = tuple(node for node in known or () if node.startswith(_COMMENT_MARKS))
    lines, section = [], None
    for line in text.split("\n"):
        start = line.lstrip()
        if heading := _TETRAD_HEADING.match(start):
            section = heading[1].lower()
        comment = start.startswith(_COMMENT_MARKS) and not start.startswith(marked_nodes)
        if heading or comment or section not in (None, "edges"):
            line = ""
        lines.append((_TETRAD_PROPERTIES if section else _TRAILING_NOTE).sub("", line))
    return lines


def _comment_puts_child_first(text: str) -> bool:
    """Whether the comments at the top include a header such as `# child, parent`."""
    lines = filter(None, map(str.strip, text.split("\n")))
    comments = takewhile(lambda line: line.startswith(_COMMENT_MARKS), lines)
    return any(list(map(_role, re.findall(r"\w+", c))) == ["child", "parent"] for c in comments)


def _arrow_edges(lines: list[str], known: list[str] | None) -> Iterator[Edge]:
    first = True
    for number, line in enumerate(lines, 1):
        if not (line := line.strip().strip(",;").strip()):
            continue
        parts = _ARROW.split(_LIST_MARK.sub("", line.strip('"')))
        names, arrows = [name.strip("\"'“” ") for name in parts[::2]], parts[1::2]
        if not arrows and first and known is not None and not _mentions(line, known):
            continue  # a title
        if not arrows or not all(names):
            raise InputError(f"Line {number} ({shown(line)}) is not an edge. {_HOW}")
        is_header = first and _header_columns(names, known) is not None
        first = False
        for (left, right), arrow in zip(pairwise(names), arrows, strict=True):
            if any(re.search(r"[,;\t]", n) and n not in (known or ()) for n in (left, right)):
                raise InputError(f"Line {number} ({shown(line)}) lists several names. {_HOW}")
            if not (_FORWARD.fullmatch(arrow) or _BACKWARD.fullmatch(arrow)):
                raise InputError(
                    f"Line {number} ({shown(line)}): {arrow!r} does not give one direction. "
                    "Choose one and write '->'."
                )
            if not is_header:
                yield (number, left, right) if _FORWARD.fullmatch(arrow) else (number, right, left)


def _split(text: str, declared: str | None) -> list[Row]:
    """The rows under the delimiter that most of the later lines have, or else split at spaces."""
    bare = without_quoted_words(text)
    lines = [line.strip(" \t") for line in bare.split("\n") if line.strip(" ,;\t")]
    counts = {d: sum(d in line for line in lines[len(lines) // 2 :]) for d in DELIMITERS}
    likeliest = max(counts, key=counts.__getitem__)
    return list(split_rows(text, declared or (likeliest if counts[likeliest] else SPACES)))


def _column_edges(rows: list[Row], known: list[str] | None, child_first: bool) -> list[Edge]:
    for position, header in enumerate(rows):
        if columns := _header_columns(header.cells, known):
            above, below = rows[:position], rows[position + 1 :]
            body = [row for row in below if row.cells != header.cells]  # joined files repeat it
            edges = [_edge_under_header(row, header, columns) for row in body]
            recurs = {header.cells[i] for i in columns} & {n for _, *pair in edges for n in pair}
            if any(_could_be_edge(row, known) for row in above) or (recurs and known is None):
                raise InputError(
                    f"{header} could be a header or an edge. Pass `nodes`, or start every line "
                    "that is not an edge with '#'."
                )
            return edges

    rows = _without_heading(rows, known)
    for row in rows:
        if len(row.filled) != 2 or row.cells[row.extent - 2 : row.extent] != row.filled:
            raise InputError(f"{row} is not a pair of names. {_HOW}")
    parent, child = (1, 0) if child_first else (0, 1)
    return [(row.line, row.filled[parent], row.filled[child]) for row in rows]


def _edge_under_header(row: Row, header: Row, columns: tuple[int, int]) -> Edge:
    if not max(columns) < row.extent <= header.extent or not all(row.cells[i] for i in columns):
        raise InputError(f"{row} does not fit the header on line {header.line}. {_HOW}")
    return row.line, row.cells[columns[0]], row.cells[columns[1]]


def _header_columns(cells: list[str], known: list[str] | None) -> tuple[int, int] | None:
    """Where the parent and the child stand, if `cells` are a header such as from, to."""
    if known is not None and set(filter(None, cells)) <= set(known):
        return None
    roles = list(map(_role, cells))
    if known and roles in (["child", None], [None, "parent"]) and set(cells).isdisjoint(known):
        return 1, 0  # one known word is enough, as in "affected, cause"
    if "parent" in roles and "child" in roles:
        return roles.index("parent"), roles.index("child")
    return None


def _role(name: str) -> str | None:
    """Whether a column called `name` (`To`, `source_id`, `fromNode`) holds parents or children."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    word = " ".join(word for word in words if word not in _HEADER_FILLERS).removesuffix("s")
    return "parent" if word in _PARENT_WORDS else "child" if word in _CHILD_WORDS else None


def _could_be_edge(row: Row, known: list[str] | None) -> bool:
    if known is not None:
        return any(_resembles_node(cell, known) for cell in row.filled)
    return len(row.filled) == 2


def _without_heading(rows: list[Row], known: list[str] | None) -> list[Row]:
    """Drops titles and at most one header in other words, if they resemble no node."""
    if known is None:
        titled = len(rows) > 1 and len(rows[0].filled) == 1 and rows[1].after_gap
        return rows[1:] if titled else rows
    for position, row in enumerate(rows[:-1]):
        if _could_be_edge(row, known):
            return rows[position:]
        if len(row.filled) == 2:
            return rows[position + 1 :]
    return rows[-1:]


def _resembles_node(name: str, known: list[str]) -> bool:
    alike = get_close_matches(name.lower(), [node.lower() for node in known], cutoff=0.75)
    return bool(alike) or all(word in known for word in name.split())


def _mentions(line: str, known: list[str]) -> bool:
    return line in known or not set(re.split(r"[\s,;]+", line)).isdisjoint(known)


def _node(name: str, line: int, known: list[str] | None) -> str:
    if known is not None and name in known:
        return name
    name = unicodedata.normalize("NFC", " ".join(name.split()))  # as column names are
    if known is not None and name not in known:
        raise InputError(f"Line {line}: {unknown_name('node', name, known)}")
    return name
