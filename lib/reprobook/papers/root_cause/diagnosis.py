"""From a table and its causal graph to flagged, typed and repaired cells."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from reprobook.checks import finite_array
from reprobook.errors import InputError, unknown_name
from reprobook.papers.root_cause.costs import (
    MEASUREMENT,
    MECHANISTIC,
    NORMAL,
    Flags,
    alternative_costs,
    repair,
)
from reprobook.papers.root_cause.graph import Edge, Graph, edge_pairs, make_graph
from reprobook.papers.root_cause.model import Model, fit_model, training_table
from reprobook.papers.root_cause.regression import Array
from reprobook.papers.root_cause.search import greedy_search


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """What `find_root_causes` found. Scores and confidences are in nats.

    Attributes:
        findings: One line for each flagged cell, highest score first, with the columns `row` (its
            label in the table's index), `column`, `value`, `type`, `score`, `confidence` and
            `repaired`. The type is "measurement", "mechanistic" or, at a column without
            children, "uncertain". The confidence is the rise in the row's cost if the type is
            flipped. Only measurement errors have a repaired value; the others hold NaN.
        scores: For every analysed cell, how much a flag there lowers its row's cost.
        repaired: A copy of the whole table with the measurement errors replaced.
    """

    findings: pd.DataFrame
    scores: pd.DataFrame
    repaired: pd.DataFrame


def find_root_causes(
    table: pd.DataFrame | ArrayLike, edges: Iterable[Edge], *, draws: int = 100, seed: int = 0
) -> Diagnosis:
    """Find the cells of `table` at which anomalies began, and tell their type.

    Args:
        table: A data frame, of which only the columns named in `edges` are analysed, or an
            array [n, d], of which all are. No row needs to be known as normal.
        edges: The causal graph as (parent, child) pairs of column names, or of column numbers
            for an array. It must have no cycle.
        draws: Monte Carlo draws of the true value behind a suspected measurement error.
        seed: Fixes those draws.
    """
    frame, graph, values = checked_inputs(table, edges)
    model = fit_model(values, graph, draws=draws, seed=seed)
    flags = greedy_search(model, values)
    scores, types, confidence = assess(model, values, flags)
    mended = repair(model, values, flags)

    names = pd.Index(graph.names, tupleize_cols=False)
    row, node = cells = np.nonzero(flags)
    misrecorded = types[cells] == MEASUREMENT
    type_names = np.where(misrecorded, "measurement", "mechanistic")
    findings = pd.DataFrame(
        {
            "row": frame.index.to_flat_index()[row],
            "column": names[node],
            "value": values[cells],
            "type": np.where(graph.has_children[node], type_names, "uncertain"),
            "score": scores[cells],
            "confidence": confidence[cells],
            "repaired": np.where(misrecorded, mended[cells], np.nan),
        }
    ).sort_values("score", ascending=False, kind="stable", ignore_index=True)
    repaired = frame.copy()
    for j in np.unique(node[misrecorded]):
        repaired[graph.names[j]] = mended[:, j]
    return Diagnosis(findings, pd.DataFrame(scores, frame.index, names), repaired)


def assess(model: Model, values: ArrayLike, flags: Flags) -> tuple[Array, Flags, Array]:
    """The score, type and confidence of every cell, each [m, d], given its row's other flags.

    A cell without a flag gets the cheaper of the two types.
    """
    normal, mechanistic, measurement = np.moveaxis(alternative_costs(model, values, flags), 2, 0)
    misrecorded = np.where(flags == NORMAL, measurement < mechanistic, flags == MEASUREMENT)
    chosen = np.where(misrecorded, measurement, mechanistic)
    flipped = np.where(misrecorded, mechanistic, measurement)
    types = np.where(misrecorded, MEASUREMENT, MECHANISTIC).astype(np.int8)
    return normal - chosen, types, flipped - chosen


def checked_inputs(
    table: pd.DataFrame | ArrayLike, edges: Iterable[Edge]
) -> tuple[pd.DataFrame, Graph, Array]:
    """The table as a frame, its graph, and the values [n, d] of the analysed columns."""
    pairs = edge_pairs(edges)
    if not pairs:
        raise InputError("edges is empty. Give at least one (parent, child) pair.")
    if isinstance(table, pd.DataFrame):
        frame = table
        named = dict.fromkeys(name for pair in pairs for name in pair)
        for name in named:
            if name not in list(frame.columns):
                raise unknown_name("column", name, map(str, frame.columns))
        names = [name for name in frame.columns if name in named]
    else:
        frame = pd.DataFrame(finite_array("table", table, ("n", "d")))
        names = list(frame.columns)
    graph = make_graph(names, pairs)
    values = np.column_stack([_numbers(frame[name]) for name in names])
    return frame, graph, training_table(values, graph)


def _numbers(column: pd.Series) -> Array:
    if len(column) and column.dtype.kind not in "biuf":
        raise InputError(f"Column {column.name!r} must hold real numbers, not {column.dtype}.")
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        found = "NaN" if np.isnan(values[bad[0]]) else "infinite"
        raise InputError(
            f"Column {column.name!r} must be finite, but it is {found} in row "
            f"{column.index[bad[0]]}. Drop or fill in that row."
        )
    return values
