"""Simulated tables whose anomalies are known."""

from dataclasses import dataclass

import numpy as np

from reprobook.checks import positive_number, whole_number
from reprobook.errors import InputError
from reprobook.papers.root_cause.costs import MEASUREMENT, MECHANISTIC, NORMAL, Flags
from reprobook.papers.root_cause.graph import Graph, graph_from_adjacency
from reprobook.papers.root_cause.regression import Array


@dataclass(frozen=True, eq=False)
class Benchmark:
    """A contaminated table with its answers. All arrays are [n, d]."""

    graph: Graph
    values: Array  # as recorded
    true_values: Array  # before the measurement errors
    causes: Flags


def random_graph(d: int, edge_probability: float, rng: np.random.Generator) -> Graph:
    """Each pair of the nodes x0, x1, ... is joined with this probability, from lower to higher."""
    d = whole_number("d", d, minimum=2)
    edge_probability = positive_number("edge_probability", edge_probability)
    while not (adjacency := np.triu(rng.random((d, d)) < edge_probability, k=1)).any():
        pass  # without an edge, no anomaly would have a type
    return graph_from_adjacency([f"x{j}" for j in range(d)], adjacency)


def polynomial_benchmark(
    graph: Graph,
    n: int,
    rng: np.random.Generator,
    *,
    shift: float = 3.0,
    share: float = 0.1,
    causes_per_row: int = 1,
    soft: bool = False,
    uneven_noise: bool = False,
    calm_descendants: bool = False,
    hidden: int = 0,
) -> Benchmark:
    """`n` rows from random additive polynomials on `graph`, of which `share` are anomalous.

    An outlier of either type is a draw from its column plus `shift` standard deviations; with
    `soft` the shift is added to the cell's own value instead. With `uneven_noise`, noise grows
    with the signal's distance from its mean; `calm_descendants` exempts the cells that a
    mechanistic anomaly has moved. The `hidden` nodes with the most children are left out of the
    table and the graph, and so become confounders.
    """
    n, d = whole_number("n", n, minimum=2), len(graph.names)
    if not 0 <= share <= 1:
        raise InputError(f"share must lie between 0 and 1, not {share!r}.")
    if whole_number("hidden", hidden, 0) + whole_number("causes_per_row", causes_per_row) > d:
        raise InputError(f"hidden plus causes_per_row must be at most the {d} nodes of the graph.")
    # Separate streams give every variant the same mechanisms and noise, so comparisons are paired.
    mechanism_rng, cause_rng = rng.spawn(2)
    observed = np.sort(np.argsort(-graph.adjacency.sum(axis=1), kind="stable")[hidden:])
    causes = np.zeros((n, d), dtype=np.int8)
    causes[:, observed] = _place_causes(n, len(observed), share, causes_per_row, cause_rng)

    clean, true_values, values = np.empty((3, n, d))
    for j in graph.order:
        parents, noise = graph.parents(j), mechanism_rng.normal(size=n)
        clean[:, j] = true_values[:, j] = noise
        if len(parents):
            signal, moved = _polynomial(clean[:, parents], true_values[:, parents], mechanism_rng)
            for table, mean in ((clean, signal), (true_values, moved)):
                scale = 0.25 + np.abs(mean - signal.mean()) / signal.std() if uneven_noise else 1
                if calm_descendants:
                    scale = np.where(mean == signal, scale, 1)
                table[:, j] = mean + 0.1 * scale * noise
        base = true_values[:, j] if soft else cause_rng.permutation(clean[:, j])
        outliers = base + shift * clean[:, j].std()
        true_values[:, j] = np.where(causes[:, j] == MECHANISTIC, outliers, true_values[:, j])
        values[:, j] = np.where(causes[:, j] == NORMAL, true_values[:, j], outliers)

    names = [graph.names[j] for j in observed]
    seen = graph_from_adjacency(names, graph.adjacency[np.ix_(observed, observed)])
    return Benchmark(seen, values[:, observed], true_values[:, observed], causes[:, observed])


def _place_causes(n: int, d: int, share: float, per_row: int, rng: np.random.Generator) -> Flags:
    """First causes are dealt evenly over nodes and types; further ones fall at random."""
    causes = np.zeros((n, d), dtype=np.int8)
    for turn, row in enumerate(rng.permutation(n)[: round(share * n)]):
        node, kind = divmod(turn % (2 * d), 2)
        causes[row, node] = MECHANISTIC + kind
        others = rng.choice(np.delete(np.arange(d), node), per_row - 1, replace=False)
        causes[row, others] = rng.choice([MECHANISTIC, MEASUREMENT], per_row - 1)
    return causes


def _polynomial(clean: Array, moved: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """One random function at the `clean` and the `moved` parents [n, p], scaled by the first."""
    shape = (clean.shape[1], 2)  # two terms for each parent
    weights = rng.uniform(0.1, 1, shape) * rng.choice([-1, 1], shape)
    centres, cubic = rng.uniform(-3, 3, shape), rng.random(shape) < 0.5
    offsets = np.stack([clean, moved])[..., None] - centres
    sums = (weights * offsets**2 * np.where(cubic, offsets, 1)).sum(axis=(2, 3))
    margin = 3 * sums[0].std()
    scaled = (sums - sums[0].min() + margin) / (np.ptp(sums[0]) + 2 * margin)
    return scaled[0], scaled[1]
