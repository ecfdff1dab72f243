"""The search for the cheapest explanation of a whole table, equation (7)."""

from itertools import combinations, product

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from reprobook.checks import finite_array, whole_number
from reprobook.errors import InputError
from reprobook.papers.root_cause.costs import (
    MEASUREMENT,
    MECHANISTIC,
    NORMAL,
    Flags,
    alternative_costs,
    row_costs,
)
from reprobook.papers.root_cause.model import Model
from reprobook.papers.root_cause.regression import Array

MOST_EXPLANATIONS = 20_000


def flag_counts(flags: Flags) -> Array:
    """[d, 2]: how many rows are flagged at each node as mechanistic and as measurement."""
    return (flags[:, :, None] == (MECHANISTIC, MEASUREMENT)).sum(axis=0)


def table_cost(model: Model, values: ArrayLike, flags: Flags) -> float:
    """Equation (7): the costs of the rows, plus the cost of saying which rows are flagged."""
    costs = row_costs(model, values, flags)
    n, k = len(costs), flag_counts(np.asarray(flags))
    return float(costs.sum() + (gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)).sum())


def flag_prices(flags: Flags) -> Array:
    """[d, 2]: what one more flag of each type adds to the second term of equation (7)."""
    k = flag_counts(flags)
    return np.log(np.maximum(len(flags) - k, 1) / (k + 1))


def gain_bounds(model: Model, values: ArrayLike) -> Array:
    """[n, d]: equation (8), the most that a first flag at each cell could save."""
    costs = model.residual_costs(values)
    excess = costs + [mechanism.noise.peak for mechanism in model.mechanisms]
    return costs - model.outlier_costs + excess @ model.graph.adjacency.T


def greedy_search(model: Model, values: ArrayLike, *, priced: bool = True) -> Flags:
    """Flags [n, d] for `values` [n, d]. In each round, every row takes its best paying flag.

    A childless node is only ever flagged MECHANISTIC, which there stands for either type.
    `priced=False` drops the second term of equation (7).
    """
    table = model.checked(values)
    n, d = table.shape
    family = model.graph.adjacency | np.eye(d, dtype=bool)  # a node and its children
    bounds = gain_bounds(model, table)
    flags = np.zeros((n, d), dtype=np.int8)
    gains = np.full((n, d, 2), -np.inf)  # last axis: mechanistic, measurement
    outdated = np.ones(n, dtype=bool)
    while True:
        prices = flag_prices(flags) if priced else np.zeros((d, 2))
        promising = (bounds > prices.min(axis=1)).any(axis=1)
        if len(rows := np.flatnonzero(outdated & promising)):
            costs = alternative_costs(model, table[rows], flags[rows])
            gains[rows] = costs[:, :, :1] - costs[:, :, 1:]
            outdated[rows] = False
        net = np.where(flags[:, :, None] == NORMAL, gains - prices, -np.inf)
        # One measurement flag must beat mechanistic flags on the node and its children.
        rival = net[:, :, 0].clip(min=0) @ family.T
        net[(net[:, :, 1] < rival) | ~model.graph.has_children, 1] = -np.inf
        rows = np.flatnonzero(net.max(axis=(1, 2)) > 0)
        if len(rows) == 0:
            return flags
        node, kind = np.divmod(net[rows].reshape(len(rows), -1).argmax(axis=1), 2)
        flags[rows, node] = MECHANISTIC + kind
        outdated[rows] = True


def exhaustive_search(
    model: Model, values: ArrayLike, prices: ArrayLike, *, most_causes: int
) -> Flags:
    """Flags [n, d]: each row's cheapest explanation with at most `most_causes` flags.

    A flag has a fixed price, `prices` [d, 2]. For a known rate it is log((1 - rate) / rate).
    """
    table = model.checked(values)
    d = table.shape[1]
    price_of_state = np.column_stack([np.zeros(d), finite_array("prices", prices, (d, 2))])
    kinds = [(MECHANISTIC, MEASUREMENT)[: 1 + int(some)] for some in model.graph.has_children]
    explanations = [np.zeros(d, dtype=np.int8)]
    for size in range(1, min(d, whole_number("most_causes", most_causes)) + 1):
        for nodes in combinations(range(d), size):
            for states in product(*(kinds[j] for j in nodes)):
                explanations.append(np.zeros(d, dtype=np.int8))
                explanations[-1][list(nodes)] = states
                if len(explanations) > MOST_EXPLANATIONS:
                    raise InputError(
                        f"most_causes={most_causes} gives over {MOST_EXPLANATIONS} explanations "
                        "of each row. Lower it, or use greedy_search."
                    )
    best, lowest = np.zeros(table.shape, dtype=np.int8), np.full(len(table), np.inf)
    for explanation in explanations:
        costs = row_costs(model, table, np.broadcast_to(explanation, table.shape))
        costs += price_of_state[np.arange(d), explanation].sum()
        best[costs < lowest] = explanation
        lowest = np.minimum(lowest, costs)
    return best
