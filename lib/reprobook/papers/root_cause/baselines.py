"""Rival ways to locate a root cause and to tell its type.

Each learns from `reference` [r, d], rows that are believed normal, and judges `values` [m, d].
"""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPRegressor

from reprobook.checks import finite_array
from reprobook.errors import InputError
from reprobook.papers.root_cause.costs import MEASUREMENT, MECHANISTIC, Flags
from reprobook.papers.root_cause.graph import Graph
from reprobook.papers.root_cause.model import Model
from reprobook.papers.root_cause.noise import KernelNoise
from reprobook.papers.root_cause.regression import Array, spread


def z_scores(reference: ArrayLike, values: ArrayLike) -> Array:
    """[m, d]: signed distances from the column medians, in interquartile ranges."""
    normal = finite_array("reference", reference, ("r", "d"))
    table = finite_array("values", values, ("m", normal.shape[1]))
    return (table - np.median(normal, axis=0)) / [spread(column) or 1.0 for column in normal.T]


def drop_suspects(values: ArrayLike, share: float) -> Array:
    """`values` [n, d] without the `share` of rows that lie farthest from their 10 neighbours."""
    table = finite_array("values", values, ("n", "d"))
    if not 0 <= share < 1:
        raise InputError(f"share must be at least 0 and below 1, not {share!r}.")
    search = NearestNeighbors(n_neighbors=10, algorithm="brute").fit(z_scores(table, table))
    isolation = search.kneighbors()[0].mean(axis=1)
    return table[np.sort(np.argsort(isolation)[: round(len(table) * (1 - share))])]


def tail_scores(reference: ArrayLike, values: ArrayLike) -> Array:
    """[m, d]: Score Ordering, minus the log of each cell's two-sided empirical tail probability."""
    normal, table = np.sort(z_scores(reference, reference), axis=0), z_scores(reference, values)
    tails = np.empty_like(table)
    for j, column in enumerate(normal.T):
        at_most = np.searchsorted(column, table[:, j], side="right")
        at_least = len(column) - np.searchsorted(column, table[:, j], side="left")
        tails[:, j] = (2 * np.minimum(at_most, at_least) + 1) / (len(column) + 1)
    # Beyond the reference all cells would tie, so distance breaks the tie.
    return -np.log(tails.clip(max=1)) + 1e-6 * np.log1p(np.abs(table))


def smooth_traversal(scores: ArrayLike, graph: Graph) -> Array:
    """[m, d]: how far each marginal score exceeds the largest among its parents, or 0."""
    own = finite_array("scores", scores, ("m", len(graph.names)))
    inherited = [own[:, graph.parents(j)].max(axis=1, initial=0) for j in range(own.shape[1])]
    return np.maximum(own - np.column_stack(inherited), 0)


def autoencoder_errors(
    reference: ArrayLike, values: ArrayLike, *, bottleneck: int, epochs: int, seed: int
) -> Array:
    """[m, d]: the absolute error of each cell after its row has passed through a bottleneck."""
    normal, table = z_scores(reference, reference), z_scores(reference, values)
    network = MLPRegressor(
        hidden_layer_sizes=(32, bottleneck, 32),
        activation="tanh",
        learning_rate_init=0.005,
        max_iter=epochs,
        random_state=seed,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # `epochs` is a chosen setting
        network.fit(normal, normal)
    return np.abs(table - network.predict(table))


def types_from_marginals(reference: ArrayLike, values: ArrayLike, graph: Graph) -> Flags:
    """[m, d]: mechanistic where some child's value is rare, since a real shift spreads."""
    rare = _has_rare_child(z_scores(reference, reference), z_scores(reference, values), graph)
    return np.where(rare, MECHANISTIC, MEASUREMENT).astype(np.int8)


def types_from_residuals(reference: ArrayLike, values: ArrayLike, model: Model) -> Flags:
    """[m, d]: measurement where some child's residual is rare, since it ignored the record."""
    normal, table = (model.checked(rows) - model.predict(rows) for rows in (reference, values))
    rare = _has_rare_child(z_scores(normal, normal), z_scores(normal, table), model.graph)
    return np.where(rare, MEASUREMENT, MECHANISTIC).astype(np.int8)


def _has_rare_child(normal: Array, table: Array, graph: Graph) -> np.ndarray:
    """[m, d]: a test at level 0.05 of each node's children, with Bonferroni's correction."""
    p_values = np.empty_like(finite_array("values", table, ("m", len(graph.names))))
    for j, column in enumerate(normal.T):
        density = KernelNoise(column, 0.9 / 1.349 * len(column) ** -0.2, trim=0)  # Silverman
        seen = np.sort(density.log_density(column))
        p_values[:, j] = np.searchsorted(seen, density.log_density(table[:, j]), "right")
    p_values /= len(normal)
    return np.column_stack(
        [(p_values[:, row] * row.sum() < 0.05).any(axis=1) for row in graph.adjacency]
    )
