"""The scoreboard as one picture: a row for each chapter and a square for each claim."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, Patch

from reprobook.evidence.style import COLORS
from reprobook.markdown import MARKS
from reprobook.records import Record

_FILLS = {
    "reproduced": (COLORS["blue"], "white"),
    "not-reproduced": (COLORS["red"], "white"),
    "inconclusive": (COLORS["yellow"], "black"),
    "out-of-reach": ("#CCCCCC", "black"),
}


def draw_overview(records: Sequence[Record], path: Path) -> None:
    columns = max(len(record["claims"]) for record in records)
    figure = Figure(figsize=(7.5, 0.5 * len(records) + 0.6), layout="constrained")
    axes = figure.subplots()
    for row, record in enumerate(records):
        for column, claim in enumerate(record["claims"]):
            verdict = str(claim["verdict"])
            fill, ink = _FILLS[verdict]
            corner = column - 0.4, row - 0.33
            axes.add_patch(FancyBboxPatch(corner, 0.8, 0.66, "round,pad=0.05", fc=fill, lw=0))
            label = f"{claim['id']} {MARKS[verdict]}"
            axes.text(column, row, label, color=ink, ha="center", va="center", size=11)
    axes.set(xlim=(-0.55, columns - 0.45), ylim=(len(records) - 0.5, -0.5), xticks=[])
    axes.set_yticks(range(len(records)), [record["chapter"] for record in records], size=11)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    keys = [Patch(fc=fill, label=f"{MARKS[name]} {name}") for name, (fill, _) in _FILLS.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    figure.savefig(path, dpi=150, facecolor="white")
