"""Whether a chapter's published run can still be trusted."""

import json
import re

from reprobook.errors import InputError
from reprobook.publishing.notebooks import parameters_of, same_code, source_notebook
from reprobook.publishing.project import Chapter
from reprobook.publishing.stored import Notebook, code_cells, outputs, read_stored, result_of
from reprobook.records import differences, read_record

SIZE_LIMIT = 2_000_000
_LOCAL_PATH = re.compile(r"(?<![\w.])/(?:home|Users|root|tmp)/|site-packages|[A-Z]:\\\\Users")


def problems(chapter: Chapter) -> list[str]:
    """Why the published run is unfit for the book; empty if it is fit."""
    if not chapter.published.exists():
        return ["unrun: it has no published notebook"]
    try:
        notebook = read_stored(chapter.published)
        return _staleness(chapter, notebook) + run_problems(
            chapter, notebook, chapter.published.stat().st_size
        )
    except InputError as error:
        return [f"unreadable: {error}"]


def run_problems(chapter: Chapter, notebook: Notebook, size: int) -> list[str]:
    """The faults of an executed notebook of `size` bytes, whether or not it is published yet."""
    for output in outputs(notebook):
        if output["output_type"] == "error":
            return [f"failed: a cell raised {output['ename']}"]
    cells = [cell for cell in code_cells(notebook) if "".join(cell["source"]).strip()]
    if unrun := sum(cell["execution_count"] is None for cell in cells):
        return [f"unrun: {unrun} of {len(cells)} code cells never ran"]
    result = result_of(notebook)
    if result is None:
        return ["unrun: it holds no run record"]
    found = []
    defaults = {name: parameter.default for name, parameter in parameters_of(chapter).items()}
    if result.record["profile"] != "book" or result.record["parameters"] != defaults:
        found.append("not the book's run: its recorded parameters are not the chapter's defaults")
    decided = {claim["id"] for claim in result.record["claims"] if claim["verdict"]}
    if missing := [name for name in chapter.claim_ids if name not in decided]:
        found.append(f"lacks a claim: no verdict on {', '.join(missing)}")
    if size > SIZE_LIMIT:
        found.append(f"too large: {size / 1e6:.2f} MB, and the limit is {SIZE_LIMIT / 1e6:g} MB")
    return found + _untidiness(chapter, notebook)


def _staleness(chapter: Chapter, notebook: Notebook) -> list[str]:
    if not same_code(source_notebook(chapter), notebook):
        return [f"stale: its code cells differ from notebooks/{chapter.source.name}"]
    if not chapter.smoke_record.exists():
        return ["stale: it has no recorded smoke metrics"]
    at_publication = notebook["metadata"].get("reprobook_smoke_metrics", {})
    if changed := differences(at_publication, read_record(chapter.smoke_record)["metrics"]):
        return [f"stale: {len(changed)} smoke metric(s) changed since publication ({changed[0]})"]
    return []


def _untidiness(chapter: Chapter, notebook: Notebook) -> list[str]:
    found = []
    for output in outputs(notebook):
        if output.get("name") == "stderr":
            first_line = "".join(output["text"]).strip().partition("\n")[0]
            found.append(f"untidy: it stores a warning or progress bar ({first_line[:120]})")
        texts = [v for k, v in output.get("data", {}).items() if k.startswith("text/")]
        shown = json.dumps([output.get("text"), texts])
        if _LOCAL_PATH.search(shown) or f"{chapter.root}/" in shown:
            found.append("untidy: an output shows a local path")
    return list(dict.fromkeys(found))
