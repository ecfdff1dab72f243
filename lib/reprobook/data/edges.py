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

_PARENT_WORDS = re.compile(
    "(from|source|src|parent|cause|origin|start|upstream|predictor|independent|predecessor)s?"
    "|depends on|(caused|affected|influenced|driven) by|von|ursache"
)
_CHILD_WORDS = re.compile(
    "(to|target|dst|child|effect|destination|end|downstream|outcome|dependent|successor)s?"
    "|children|affects|affected|leads to|nach|wirkung"
)
_HEADER_FILLERS = re.compile("(node|id|name|variable|var|vertex|col|column)s?")
_CHILD_BEFORE_PARENT = re.compile(
    r"child.*parent|effect.*\bcause|target.*\bsource|outcome.*predictor|\bdependent.*independent",
    re.IGNORECASE,
)

_COMMENT_MARKS = ("#", "//")
_ARROW = re.compile(r"\s*(<?[-–—]+>|<?=+>|<[-–—]+|[→⟶←↔]|(?<=\s)[-o<]-[-o>]?(?=\s))\s*")
_FORWARD = re.compile(r"[-–—=]+>|[→⟶]")
_BACKWARD = re.compile(r"<[-–—]+|←")
_LIST_MARK = re.compile(r"^(\d+[.)]|[-*•])\s+(?=\w|\")")
_TRAILING_NOTE = re.compile(r'\s+((#|//)(?!\d)[^"]*|\{.*\}\s*)$')  # NetworkX appends {...}
_TETRAD_PROPERTIES = re.compile(r"(?<=\w)(\s+(dd|pd|nl|pl))*(\s+\[.*)?\s*$")
_TETRAD_HEADING = re.compile(r"graph (nodes|edges|(node |edge )?attributes):", re.IGNORECASE)
_MARKDOWN_RULE = re.compile(r"\|?( *:?-+:? *\|)+( *:?-+:?)? *")
_HOW = "Write one edge a line, as 'parent,child' or 'parent -> child', and start notes with '#'."
_NAME_COLUMNS = "Head the columns 'parent,child' or 'child,parent'"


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
            edges = _column_edges(rows, known, _top_comments(text))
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
            section, line = heading[1].lower(), start[heading.end() :]
        comment = start.startswith(_COMMENT_MARKS) and not start.startswith(marked_nodes)
        other_section = section not in (None, "edges") and not _ARROW.search(line)
        if comment or other_section or _MARKDOWN_RULE.fullmatch(start):
            line = ""
        lines.append((_TETRAD_PROPERTIES if section else _TRAILING_NOTE).sub("", line))
    return lines


def _top_comments(text: str) -> dict[int, str]:
    """The comments above everything else, by line."""
    lines = ((n, line.strip()) for n, line in enumerate(text.split("\n"), 1) if line.strip())
    return dict(takewhile(lambda item: item[1].startswith(_COMMENT_MARKS), lines))


def _noted_columns(notes: dict[int, str]) -> tuple[int, int]:
    """Where the parent and the child stand, going by a note such as `# columns: child, parent`."""
    order = None
    for line, note in notes.items():
        names = re.sub(r" (?=(on|by)\b)", "_", note.rpartition(":")[2].strip("#/ \t"))
        cells = re.split(r"[,;|\t]", _ARROW.sub(",", names))
        if len(cells) == 1:  # "target variable" is one name
            cells = [word for i, word in enumerate(names.split()) if not i or _meaning(word)]
        columns = _header_columns(cells[:2], None)
        if (order and columns and columns != order) or (
            not columns and _CHILD_BEFORE_PARENT.search(note)
        ):
            raise InputError(
                f"Line {line} ({shown(note)}) leaves the direction in doubt. {_NAME_COLUMNS}."
            )
        order = order or columns
    return order or (0, 1)


def _arrow_edges(lines: list[str], known: list[str] | None) -> Iterator[Edge]:
    first = True
    for number, line in enumerate(lines, 1):
        if not (line := line.strip().strip(",;").strip()):
            continue
        parts = _ARROW.split(_LIST_MARK.sub("", line.strip('"')))
        names, arrows = [name.strip("\"'“” ") for name in parts[::2]], parts[1::2]
        if not arrows and first and known is not None and not _suggests_edge(line, known):
            continue  # a title
        if not arrows or not all(names):
            raise InputError(f"Line {number} ({shown(line)}) is not an edge. {_HOW}")
        is_header = (
            first
            and {"parent", "child"} <= set(map(_role, names))
            and not any(_names_node(text, names) for text in known or lines[number:])
        )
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


def _column_edges(rows: list[Row], known: list[str] | None, notes: dict[int, str]) -> list[Edge]:
    for position, header in enumerate(rows):
        if columns := _header_columns(header.cells, known):
            above, below = rows[:position], rows[position + 1 :]
            body = [row for row in below if row.cells != header.cells]  # joined files repeat it
            edges = [_edge_under_header(row, header, columns) for row in body]
            recurs = {header.cells[i] for i in columns} & {n for _, *pair in edges for n in pair}
            if not all(_is_title(row, below, known) for row in above) or (recurs and known is None):
                raise InputError(
                    f"{header} could be a header or an edge. Pass `nodes`, or start every line "
                    "that is not an edge with '#'."
                )
            return edges

    while len(rows) > 1 and len(rows[0].filled) != 2 and _is_title(rows[0], rows[1:], known):
        if known is None and not (len(rows[0].filled) == 1 and rows[1].after_gap):
            break
        notes = notes | {rows[0].line: " ".join(rows[0].filled)}
        rows = rows[1:]
    for row in rows:
        if len(row.filled) != 2 or row.cells[row.extent - 2 : row.extent] != row.filled:
            raise InputError(f"{row} is not a pair of names. {_HOW}")
    if len(rows) > 1 and _is_unclear_header(rows[0], rows[1:], known):
        raise InputError(
            f"{rows[0]} looks like a header, but does not tell which column holds the parents. "
            f"{_NAME_COLUMNS}. If it is an edge, list its names in `nodes`."
        )
    parent, child = _noted_columns(notes) if rows else (0, 1)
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
    if "parent" in roles and "child" in roles:
        return roles.index("parent"), roles.index("child")
    told = [i for i, role in enumerate(roles) if role]
    if len(told) != 1 or _meaning(cells[told[0]]) == "causes":  # a verb, or the node's causes?
        return None
    # One telling word is enough beside a bare "variable", or beside one name that is no node.
    rest = [i for i, cell in enumerate(cells) if cell and not roles[i]]
    others = [i for i in rest if not _meaning(cells[i])]
    if len(rest) == 1 and known is not None and not _suggests_edge(" ".join(cells), known):
        others = rest
    if len(others) != 1:
        return None
    return (told[0], others[0]) if "parent" in roles else (others[0], told[0])


def _meaning(name: str) -> str:
    """The words that count in a column's name: `source` in `source_id` or `SourceNode`."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return " ".join(word for word in words if not _HEADER_FILLERS.fullmatch(word))


def _role(name: str) -> str | None:
    """Whether a column called `name` holds parents or children."""
    if _PARENT_WORDS.fullmatch(meaning := _meaning(name)):
        return "parent"
    return "child" if _CHILD_WORDS.fullmatch(meaning) else None


def _is_title(row: Row, below: list[Row], known: list[str] | None) -> bool:
    if known is None and len(row.filled) == 2:
        return False
    nodes = known or list({name for other in below for name in other.filled})
    return not any(_suggests_edge(cell, nodes) for cell in row.filled)


def _is_unclear_header(row: Row, below: list[Row], known: list[str] | None) -> bool:
    if known is not None:
        return _is_title(row, below, known)
    recurs = any(name in other.filled for other in below for name in row.filled)
    return any(map(_role, row.filled)) and not recurs


def _suggests_edge(text: str, nodes: list[str]) -> bool:
    """Whether `text` has an arrow, a node or a misspelt node, as no title does."""
    lowered = [node.lower() for node in nodes]
    pieces = [text.lower(), *re.split(r"\s*[^\w ]+\s*", text.lower())]
    misspelt = any(get_close_matches(piece, lowered, cutoff=0.75) for piece in pieces)
    return misspelt or bool(_ARROW.search(text)) or _names_node(text.lower(), lowered)


def _names_node(text: str, nodes: list[str]) -> bool:
    """Whether one of `nodes` stands in `text`, other than inside a longer word."""
    return any(re.search(rf"(?<![^\W_]){re.escape(node)}(?![^\W_])", text) for node in nodes)


def _node(name: str, line: int, known: list[str] | None) -> str:
    if known is not None and name in known:
        return name
    name = unicodedata.normalize("NFC", " ".join(name.split()))  # as column names are
    if known is not None and name not in known:
        raise InputError(f"Line {line}: {unknown_name('node', name, known)}")
    return name
