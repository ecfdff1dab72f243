"""Computed prose, figures, tables and source code, in forms that Jupyter and the book both show."""

from __future__ import annotations

import base64
import inspect
import io
import math
import re
import textwrap
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from reprobook import markdown as md
from reprobook.evidence.intervals import Interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

# Plotting and IPython are imported on use, since trial workers load this package too.


def show_markdown(text: str, **options: Any) -> None:
    from IPython.display import display

    display({"text/markdown": text, "text/plain": text}, raw=True, **options)


def say(text: str) -> None:
    """Show `text` as Markdown."""
    show_markdown(inspect.cleandoc(text))


def show_figure(figure: Figure, caption: str) -> None:
    """Show `figure` above its `caption` (Markdown), then close it."""
    import matplotlib.pyplot as plt
    from IPython.display import display

    caption = " ".join(caption.split())
    alt = re.sub(r"[$\\{}*`]", "", caption)
    png = io.BytesIO()
    figure.savefig(png, format="png", bbox_inches="tight", pil_kwargs={"optimize": True})
    display(
        {"image/png": base64.b64encode(png.getvalue()).decode(), "text/plain": alt},
        metadata={"image/png": {"alt": alt, "width": round(100 * figure.get_figwidth())}},
        raw=True,
    )
    plt.close(figure)
    show_markdown(f'<div class="figure-caption">\n\n{caption}\n\n</div>')


def show_table(frame: DataFrame, digits: int = 3, markdown: bool = False) -> None:
    """Show `frame`, with `digits` decimals. Its text is taken as Markdown only if `markdown`.

    The index is shown unless it is an unnamed count of rows.
    """
    import pandas as pd

    def cell(value: object) -> str:
        if value is None or value is pd.NA or (isinstance(value, Real) and math.isnan(value)):
            return "–"
        if isinstance(value, Interval):
            spec = _format_for(max(abs(value.low), abs(value.high)), digits)
            return _unbreakable(format(value, spec))
        if isinstance(value, Real) and not isinstance(value, Integral):
            return _unbreakable(format(float(value), _format_for(abs(float(value)), digits)))
        return label(value)

    def label(value: object) -> str:
        if isinstance(value, tuple):
            return ", ".join(label(part) for part in value if part != "")
        return str(value) if markdown else md.literal(value)

    index = frame.index
    shows_index = index.name is not None or not pd.api.types.is_integer_dtype(index)
    levels = range(index.nlevels if shows_index else 0)
    header = [label(index.names[level] or "") for level in levels] + list(map(label, frame.columns))
    columns = [list(map(label, index.get_level_values(level))) for level in levels]
    right = [False] * len(columns)
    for _, column in frame.items():
        columns.append(list(map(cell, column)))
        right.append(all(isinstance(value, Real | Interval | None) for value in column))
    show_markdown(md.table(header, zip(*columns, strict=True), right))


def show_source(*objects: Any) -> None:
    """Show the source of functions or classes, under the name of the first one's module."""
    source = "\n\n".join(textwrap.dedent(inspect.getsource(item)) for item in objects)
    show_markdown(f"````python\n# {objects[0].__module__}\n{source}````")


def _unbreakable(numbers: str) -> str:
    """A browser would wrap a line after a hyphen, or between the ends of an interval."""
    return numbers.replace("-", "−").replace(", ", ",\u00a0")


def _format_for(size: float, digits: int) -> str:
    """Fixed point, unless that would round `size` to zero or print a long row of digits."""
    if size == 0 or 0.5 * 10**-digits < size < 1e6:
        return f"z.{digits}f"
    return f".{min(max(digits - 1, 0), 2)}e"
