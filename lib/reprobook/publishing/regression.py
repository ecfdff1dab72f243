"""Makes an nbval replay compare numbers.

By itself nbval has no tolerances, and passes a notebook that has no stored outputs. So a replay
ends with one more cell, which compares the fresh record with the expected one. That cell has a
stored output and is tagged, so the replay fails unless it really ran.
"""

import json

import nbformat
from nbformat import NotebookNode
from papermill.parameterize import parameterize_notebook

from reprobook.publishing.notebooks import source_notebook
from reprobook.publishing.project import Chapter
from reprobook.records import Record, read_record


def comparison_cell(expected: Record) -> NotebookNode:
    """A last cell that fails unless `run` has the metrics and verdicts of `expected`."""
    compared = sum(metric["tolerance"] is not None for metric in expected["metrics"].values())
    source = (
        "import json as _json\n"
        "from reprobook.records import assert_same_results as _assert_same_results\n"
        f"_expected = _json.loads({json.dumps(expected)!r})\n"
        "print(_assert_same_results(_expected, run.record()), 'metrics agree')"
    )
    return nbformat.v4.new_code_cell(
        source,
        execution_count=1,
        outputs=[nbformat.v4.new_output("stream", text=f"{compared} metrics agree\n")],
        metadata={"tags": ["nbval-check-output"]},
    )


def smoke_replay(chapter: Chapter) -> NotebookNode:
    """The chapter's current source at the smoke profile, checked against its recorded metrics."""
    expected = read_record(chapter.smoke_record)
    source = source_notebook(chapter)
    source.metadata["papermill"] = {}
    for cell in source.cells:
        cell.metadata.setdefault("tags", [])
    notebook = parameterize_notebook(source, {"profile": "smoke"})
    notebook.cells.append(comparison_cell(expected))
    return notebook
