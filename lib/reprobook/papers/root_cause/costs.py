"""The cost of a row under an explanation, equation (3), and the repair of equation (9)."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reprobook.checks import finite_array
from reprobook.errors import InputError
from reprobook.papers.root_cause.model import Model
from reprobook.papers.root_cause.noise import log_mean_exp
from reprobook.papers.root_cause.regression import Array

Flags = NDArray[np.int8]
NORMAL, MECHANISTIC, MEASUREMENT = 0, 1, 2

BATCH_VALUES = 8_000_000  # bounds the memory that latent values take


def simulate_hidden(model: Model, values: Array, flags: Flags) -> tuple[Array, Array]:
    """Draw the true values behind the measurement flags, and weigh each draw by the children.

    For `values` and `flags` [m, d], returns the log weights [m, S] and the draws [d, m, S].
    Only the draws of cells flagged MEASUREMENT are filled in.
    """
    hidden = flags == MEASUREMENT
    witness = (hidden @ model.graph.adjacency) & (flags == NORMAL)  # has a hidden parent
    count = len(model.mechanisms[0].draws)
    log_weights = np.zeros((len(values), count))
    latent = np.empty((values.shape[1], len(values), count))

    def predict(j: int, rows: NDArray[np.intp]) -> Array:
        """[rows, S]: f_j with each hidden parent replaced by its draws."""
        recorded = np.full(len(rows), model.mechanisms[j].intercept)
        drawn = np.zeros((len(rows), count))
        for p, curve in zip(model.graph.parents(j), model.mechanisms[j].curves, strict=True):
            swap = hidden[rows, p]
            recorded[~swap] += curve(values[rows[~swap], p])
            if swap.any():
                drawn[swap] += curve(latent[p, rows[swap]])
        return recorded[:, None] + drawn

    for j in model.graph.order:
        mechanism = model.mechanisms[j]
        if len(rows := np.flatnonzero(hidden[:, j])):
            latent[j, rows] = predict(j, rows) + mechanism.draws
        if len(rows := np.flatnonzero(witness[:, j])):
            residuals = values[rows, j, None] - predict(j, rows)
            log_weights[rows] += mechanism.noise.log_density(residuals)
    return log_weights, latent


def row_costs(model: Model, values: ArrayLike, flags: ArrayLike) -> Array:
    """[m]: the cost L of each row of `values` [m, d] under its `flags` [m, d]."""
    table, states = _checked(model, values, flags)
    return _row_costs(model, table, states, model.residual_costs(table))


def alternative_costs(model: Model, values: ArrayLike, flags: ArrayLike) -> Array:
    """[m, d, 3]: each row's cost with one cell set to each state and its other flags kept."""
    table, states = _checked(model, values, flags)
    d = table.shape[1]
    residual_costs = model.residual_costs(table)
    costs = np.empty((len(table), d, 3))
    costs[:] = _row_costs(model, table, states, residual_costs)[:, None, None]
    changes = states[:, :, None] != np.arange(3)
    childless = ~model.graph.has_children
    changes[:, childless, MEASUREMENT] = False  # it costs the same as MECHANISTIC
    cases = np.argwhere(changes)
    for batch in _batches(model, len(cases)):
        row, node, state = cases[batch].T
        changed = states[row]
        changed[np.arange(len(row)), node] = state
        costs[row, node, state] = _row_costs(model, table[row], changed, residual_costs[row])
    costs[:, childless, MEASUREMENT] = costs[:, childless, MECHANISTIC]
    return costs


def repair(model: Model, values: ArrayLike, flags: ArrayLike) -> Array:
    """[m, d]: `values` with each cell flagged MEASUREMENT replaced by its posterior mean."""
    table, states = _checked(model, values, flags)
    repaired = table.copy()
    flagged = np.flatnonzero((states == MEASUREMENT).any(axis=1))
    for batch in _batches(model, len(flagged)):
        rows = flagged[batch]
        log_weights, latent = simulate_hidden(model, table[rows], states[rows])
        weights = np.exp(log_weights - log_mean_exp(log_weights)[:, None])
        row, node = np.nonzero(states[rows] == MEASUREMENT)
        repaired[rows[row], node] = np.average(latent[node, row], axis=1, weights=weights[row])
    return repaired


def _row_costs(model: Model, values: Array, flags: Flags, residual_costs: Array) -> Array:
    has_hidden_parent = (flags == MEASUREMENT) @ model.graph.adjacency
    plain = np.where(has_hidden_parent, 0.0, residual_costs)
    costs = np.where(flags == NORMAL, plain, model.outlier_costs).sum(axis=1)
    uncertain = np.flatnonzero(has_hidden_parent.any(axis=1))
    for batch in _batches(model, len(uncertain)):
        rows = uncertain[batch]
        costs[rows] -= log_mean_exp(simulate_hidden(model, values[rows], flags[rows])[0])
    return costs


def _batches(model: Model, count: int) -> Iterator[slice]:
    size = max(1, BATCH_VALUES // (len(model.mechanisms) * len(model.mechanisms[0].draws)))
    return (slice(start, start + size) for start in range(0, count, size))


def _checked(model: Model, values: ArrayLike, flags: ArrayLike) -> tuple[Array, Flags]:
    table = model.checked(values)
    states = finite_array("flags", flags, table.shape)
    if not np.isin(states, (NORMAL, MECHANISTIC, MEASUREMENT)).all():
        raise InputError("flags must hold 0 (normal), 1 (mechanistic) or 2 (measurement).")
    return table, states.astype(np.int8)
