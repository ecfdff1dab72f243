"""Reads and checks a user's table and edge list, and writes the flagged cells."""

import os
from pathlib import Path

import pandas as pd

from reprobook.data import read_edges, read_table
from reprobook.errors import InputError
from reprobook.files import write_atomically
from reprobook.papers.root_cause.diagnosis import Diagnosis, checked_inputs
from reprobook.papers.root_cause.graph import Edge


def read_own_data(
    table: str, graph: str, *, decimal: str = "", findings: str = ""
) -> tuple[pd.DataFrame, list[Edge]] | None:
    """The table and edges in these files, ready for `find_root_causes`; None if none is named.

    `findings`, the path for `write_findings`, is only checked, so that no work is wasted.
    """
    if not table and not graph:
        for name, value in (("decimal", decimal), ("findings", findings)):
            if value:
                raise InputError(f"{name} needs your files. Add -p table FILE -p graph FILE.")
        return None
    if not table or not graph:
        given, missing = ("table", "graph") if table else ("graph", "table")
        raise InputError(f"{given} was given without {missing}. Add -p {missing} FILE.")
    table_path, graph_path = Path(table).expanduser(), Path(graph).expanduser()
    try:
        columns = list(read_table(table_path, decimal=decimal or None).columns)
    except InputError:
        columns = None  # the fault may lie in a column that the graph leaves alone
    edges: list[Edge] = list(read_edges(graph_path, nodes=columns))
    names = dict.fromkeys(str(name) for edge in edges for name in edge)
    frame = read_table(table_path, numeric=names, decimal=decimal or None)
    checked_inputs(frame, edges)
    if findings:
        _check_target(Path(findings).expanduser(), table_path, graph_path)
    return frame, edges


def findings_by_line(diagnosis: Diagnosis) -> pd.DataFrame:
    """The flagged cells of a table from `read_own_data`, whose row labels are line numbers."""
    return diagnosis.findings.rename(columns={"row": "line"})


def write_findings(diagnosis: Diagnosis, path: str) -> None:
    """Write every flagged cell to `path` as CSV."""
    text = findings_by_line(diagnosis).to_csv(index=False, lineterminator="\n")
    write_atomically(Path(path).expanduser(), text)


def _check_target(target: Path, *inputs: Path) -> None:
    resolved = target.resolve()
    if resolved.exists() and any(resolved.samefile(path) for path in inputs):
        raise InputError(f"findings would overwrite the input {target}. Choose another file.")
    if resolved.exists() and not resolved.is_file():
        raise InputError(f"findings must name a file, but {target} is a folder or a device.")
    folder = next(parent for parent in resolved.parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"findings cannot be written, since {folder} is not a writable folder.")
