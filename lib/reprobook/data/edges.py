"""Reads the edges of a directed graph."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from itertools import pairwise

from reprobook.data.decoding import FilePath, naming, read_text
from reprobook.data.splitting import (
    DELIMITERS,
    SPACES,
    UNSPLIT,
    Row,
    declared_delimiter,
    shown,
    split_rows,
)
from reprobook.errors import InputError, unknown_name

Edge = tuple[int, str, str]  # line, parent, child

_PARENT_WORDS = {"from", "source", "src", "parent", "cause", "origin", "start", "upstream"}
_CHILD_WORDS = {"to", "target", "dst", "child", "effect", "destination", "end", "downstream"}
_HEADER_FILLERS = {"node", "id", "name", "variable", "var", "vertex"}

_ARROW = re.compile(r"\s*(<?[-–—]+>|<?=+>|<[-–—]+|[→⟶←↔]|(?<=\s)[-o<]-[-o>]?(?=\s))\s*")
_FORWARD = re.compile(r"[-–—=]+>|[→⟶]")
_BACKWARD = re.compile(r"<[-–—]+|←")
_LIST_MARK = re.compile(r"^(\d+[.)]|[-*•])\s+(?=\w|\")")
_TRAILING_COMMENT = re.compile(r"\s+(#|//)(\s.*|[^\W\d].*)?$")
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
        lines = _edge_lines(text)
        if any(map(_ARROW.search, lines)):
            edges = list(_arrow_edges(lines, known))
        else:
            edges = list(_column_edges(_split("\n".join(lines), delimiter), known))
        if not edges:
            raise InputError(f"The file holds no edges. {_HOW}")
        pairs = [(_node(a, line, known), _node(b, line, known)) for line, a, b in edges]
    return list(dict.fromkeys(pairs))


def _edge_lines(text: str) -> list[str]:
    """Every line, with comments and the other sections of a Tetrad graph made blank."""
    lines, in_edges = [], True
    for line in text.split("\n"):
        if heading := _TETRAD_HEADING.match(line.strip(' \t"')):
            in_edges = heading[1].lower() == "edges"
        comment = line.lstrip().startswith(("#", "//", "% "))
        if heading or not in_edges or comment:
            line = ""
        lines.append(line if '"' in line else _TRAILING_COMMENT.sub("", line))
    return lines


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
    """The rows under the delimiter that splits the most lines, or else split at spaces."""
    if declared:
        return list(split_rows(text, declared))
    delimiter = max(DELIMITERS, key=lambda d: sum(d in line for line in text.split("\n")))
    rows = list(split_rows(text, delimiter if delimiter in text else SPACES))
    if any(len(row.filled) > 1 for row in rows[len(rows) // 2 :]):
        return rows
    return list(split_rows(text, SPACES if delimiter in text else UNSPLIT))


def _column_edges(rows: list[Row], known: list[str] | None) -> Iterator[Edge]:
    for position, header in enumerate(rows):
        if columns := _header_columns(header.cells, known):
            for row in rows[position + 1 :]:
                if row.cells != header.cells:
                    yield _edge_under_header(row, header, columns)
            return
        if _could_be_edge(header, known):
            break
    if known is not None:
        rows = _without_heading(rows, known)
    for row in rows:
        if len(row.filled) != 2:
            raise InputError(f"{row} is not a pair of names. {_HOW}")
        yield row.line, row.filled[0], row.filled[1]


def _edge_under_header(row: Row, header: Row, columns: tuple[int, int]) -> Edge:
    if not max(columns) < row.extent <= header.extent or not all(row.cells[i] for i in columns):
        raise InputError(f"{row} does not fit the header on line {header.line}. {_HOW}")
    return row.line, row.cells[columns[0]], row.cells[columns[1]]


def _header_columns(cells: list[str], known: list[str] | None) -> tuple[int, int] | None:
    """Where the parent and the child stand, if `cells` are a header such as from, to."""
    roles = [
        " ".join(w for w in re.findall(r"[a-z]+", _words(cell)) if w not in _HEADER_FILLERS)
        for cell in cells
    ]
    parents = [i for i, role in enumerate(roles) if role.removesuffix("s") in _PARENT_WORDS]
    children = [i for i, role in enumerate(roles) if role.removesuffix("s") in _CHILD_WORDS]
    if not (parents and children) or {cells[parents[0]], cells[children[0]]} <= set(known or ()):
        return None
    return parents[0], children[0]


def _words(name: str) -> str:
    """`fromNode` as `from node`. A name with digits, such as `source1`, has no words."""
    return "" if re.search(r"\d", name) else re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()


def _could_be_edge(row: Row, known: list[str] | None) -> bool:
    if known is not None:
        return any(_resembles_node(cell, known) for cell in row.filled)
    return len(row.filled) == 2


def _without_heading(rows: list[Row], known: list[str]) -> list[Row]:
    """Drops titles and at most one header in other words, if they resemble no node."""
    for position, row in enumerate(rows[:-1]):
        if _could_be_edge(row, known):
            return rows[position:]
        if len(row.filled) == 2:
            return rows[position + 1 :]
    return rows[-1:]


def _resembles_node(name: str, known: list[str]) -> bool:
    return bool(get_close_matches(name.lower(), [node.lower() for node in known], cutoff=0.75))


def _mentions(line: str, known: list[str]) -> bool:
    return line in known or not set(re.split(r"[\s,;]+", line)).isdisjoint(known)


def _node(name: str, line: int, known: list[str] | None) -> str:
    if known is not None and name in known:
        return name
    name = unicodedata.normalize("NFC", " ".join(name.split()))  # as column names are
    if known is not None and name not in known:
        raise InputError(f"Line {line}: {unknown_name('node', name, known)}")
    return name
