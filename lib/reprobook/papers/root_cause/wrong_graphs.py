"""Graphs that an analyst might hold in place of the true one: damaged, or learned from data."""

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike

from reprobook.errors import InputError, unknown_name
from reprobook.papers.root_cause.graph import Graph, graph_from_adjacency, make_graph
from reprobook.papers.root_cause.model import training_table
from reprobook.papers.root_cause.regression import choose_knots, spline_basis

DAMAGES = ("added", "removed", "reversed")


def damage_graph(graph: Graph, damage: str, share: float, rng: np.random.Generator) -> Graph:
    """`graph` with edges added, removed or reversed, as many as `share` of its own.

    A change that would close a cycle is skipped, so a dense graph may get fewer.
    """
    if damage not in DAMAGES:
        raise unknown_name("damage", damage, DAMAGES)
    if not 0 <= share <= 1:
        raise InputError(f"share must lie between 0 and 1, not {share!r}.")
    network = nx.DiGraph(graph.adjacency)
    wanted = round(share * network.number_of_edges())
    for parent, child in rng.permutation(np.argwhere(graph.adjacency != (damage == "added"))):
        if wanted == 0:
            break
        changed = network.copy()
        if damage == "added":
            changed.add_edge(parent, child)
        else:
            changed.remove_edge(parent, child)
        if damage == "reversed":
            changed.add_edge(child, parent)
        if nx.is_directed_acyclic_graph(changed):
            network, wanted = changed, wanted - 1
    return make_graph(graph.names, [(graph.names[i], graph.names[j]) for i, j in network.edges])


def learn_graph(values: ArrayLike, names: tuple) -> Graph:
    """Add edges greedily while the BIC of an additive Gaussian spline model improves."""
    table = training_table(values, make_graph(names, []))
    n, d = table.shape
    targets = (table - table.mean(axis=0)) / table.std(axis=0)
    blocks = [spline_basis(column, choose_knots(column)) for column in targets.T]
    owner = np.repeat(np.arange(d), [block.shape[1] for block in blocks])
    design = np.hstack(blocks)
    design -= design.mean(axis=0)
    gram, moments = design.T @ design, design.T @ targets

    def bic(child: int, parents: np.ndarray) -> float:
        used = parents[owner]
        fit = np.linalg.lstsq(gram[np.ix_(used, used)], moments[used, child])[0]
        unexplained = max(1 - fit @ moments[used, child] / n, 1e-12)
        return float(n * np.log(unexplained) + used.sum() * np.log(n))

    def improvements(child: int) -> np.ndarray:
        parents = adjacency[:, child]
        return bic(child, parents) - np.array([bic(child, parents | new) for new in single])

    single = np.eye(d, dtype=bool)
    adjacency, reaches = np.zeros((d, d), dtype=bool), single.copy()
    gains = np.column_stack([improvements(child) for child in range(d)])
    while (allowed := np.where(reaches.T, 0, gains)).max() > 0:
        parent, child = divmod(int(allowed.argmax()), d)
        adjacency[parent, child] = True
        reaches |= np.outer(reaches[:, parent], reaches[child])
        gains[:, child] = improvements(child)
    return graph_from_adjacency(names, adjacency)
