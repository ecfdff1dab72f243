"""What an executed notebook holds. It reads plain JSON, since importing nbformat is slow."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reprobook.errors import InputError
from reprobook.publishing.project import Chapter
from reprobook.records import Record

Notebook = dict[str, Any]


@dataclass(frozen=True)
class Result:
    record: Record
    findings: str


def read_stored(path: Path) -> Notebook:
    try:
        notebook = json.loads(path.read_bytes())
        list(outputs(notebook))
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path.name} is not a readable notebook.") from None
    return dict(notebook)


def code_cells(notebook: Notebook) -> list[dict[str, Any]]:
    return [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]


def outputs(notebook: Notebook) -> Iterator[dict[str, Any]]:
    for cell in code_cells(notebook):
        yield from cell["outputs"]


def result_of(notebook: Notebook) -> Result | None:
    """What `Run.finish` attached to the claims table, if the notebook got that far."""
    for output in outputs(notebook):
        if attached := output.get("metadata", {}).get("reprobook"):
            return Result(attached["record"], attached["findings"])
    return None


def published_result(chapter: Chapter) -> Result | None:
    return result_of(read_stored(chapter.published)) if chapter.published.exists() else None
