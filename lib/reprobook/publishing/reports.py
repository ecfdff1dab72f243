"""What the commands print: chapters, claims, data sets, and one run beside another."""

import json
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table

from reprobook.data import datasets
from reprobook.publishing.project import Chapter
from reprobook.publishing.stored import published_result
from reprobook.records import (
    Metric,
    Record,
    agrees,
    changed_verdicts,
    format_duration,
    format_metric,
    read_record,
    tally,
)


def print_chapters(chapters: list[Chapter]) -> None:
    rows = []
    for chapter in chapters:
        result = published_result(chapter)
        smoke = read_record(chapter.smoke_record) if chapter.smoke_record.exists() else None
        rows.append(
            [
                chapter.slug,
                chapter.title,
                format_duration(smoke["seconds"]) if smoke else "-",
                format_duration(result.record["seconds"]) if result else "-",
                ", ".join(chapter.data) or "none",
                tally(result.record["claims"]) if result else "not published",
            ]
        )
    _print_table(["chapter", "title", "smoke", "book", "data", "verdicts"], rows, [0, 2, 3])


def print_claims(chapters: list[Chapter], as_json: bool) -> None:
    records = [result.record for chapter in chapters if (result := published_result(chapter))]
    rows = [
        {
            "chapter": record["chapter"],
            "id": claim["id"],
            "statement": claim["statement"],
            "rule": claim["rule"],
            "evidence": claim["evidence"],
            "verdict": claim["verdict"],
            "profile": record["profile"],
        }
        for record in records
        for claim in record["claims"]
    ]
    if as_json:
        print(json.dumps(rows, indent=1))
        return
    header = ["chapter", "id", "verdict", "statement"]
    _print_table(header, [[str(row[key]) for key in header] for row in rows], [0, 1, 2])
    print(tally(claim for record in records for claim in record["claims"]))


def print_datasets() -> None:
    rows = [
        [name, str(len(found.files)), f"{found.bytes / 1e6:.1f} MB", found.licence, found.credit]
        for name, found in datasets().items()
    ]
    _print_table(["data set", "files", "size", "licence", "credit"], rows, [0, 1, 2])


def print_comparison(yours: Record, reference: Record, name: str) -> None:
    """`yours` beside `reference`, which the columns call `name`."""
    print(f"{yours['chapter']}: your {yours['profile']} run beside the {name} run")
    print(f"Run time: {format_duration(yours['seconds'])}, {name} ", end="")
    print(format_duration(reference["seconds"]))
    for key, value in yours["parameters"].items():
        if value != (theirs := reference["parameters"].get(key)):
            print(f"Parameter {key}: {value!r}, {name} {theirs!r}")
    rows = []
    for key in reference["metrics"] | yours["metrics"]:
        pair = reference["metrics"].get(key), yours["metrics"].get(key)
        rows.append([key, *(format_metric(m) if m else "-" for m in pair), _remark(*pair)])
    _print_table(["metric", name, "yours", "remark"], rows)
    if "smoke" in (yours["profile"], reference["profile"]):
        print("The smoke profile gives no verdicts.")
    elif changed := changed_verdicts(reference, yours):
        print(f"Changed verdicts ({name} -> yours):", *changed, sep="\n  ")
    else:
        print("No verdict changed.")


def _remark(reference: Metric | None, yours: Metric | None) -> str:
    if reference is None or yours is None:
        return "in one run only"
    if reference["tolerance"] is None:
        return "timing"
    if agrees(reference, yours):
        return "same"
    if reference["interval"] and yours["interval"]:
        lows, highs = zip(reference["interval"], yours["interval"], strict=True)
        return "intervals overlap" if max(lows) <= min(highs) else "intervals apart"
    return "differs"


def _print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], unwrapped: Sequence[int] = ()
) -> None:
    columns = [Column(h, overflow="fold", no_wrap=i in unwrapped) for i, h in enumerate(header)]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000  # one line to a row, for grep
    console.print(table)
