"""A checked directed acyclic graph over the columns of a table."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from reprobook.errors import InputError, unknown_name

Edge = tuple[Hashable, Hashable]


@dataclass(frozen=True, eq=False)
class Graph:
    """Node j is column j. Build one with `make_graph`, which refuses cycles."""

    names: tuple[Hashable, ...]
    adjacency: NDArray[np.bool_]  # [d, d], true at [parent, child]
    order: tuple[int, ...]  # parents come before their children

    def parents(self, node: int) -> NDArray[np.intp]:
        return np.flatnonzero(self.adjacency[:, node])

    @property
    def has_children(self) -> NDArray[np.bool_]:
        return np.asarray(self.adjacency.any(axis=1))

    @property
    def edges(self) -> list[Edge]:
        return [(self.names[i], self.names[j]) for i, j in np.argwhere(self.adjacency)]


def edge_pairs(edges: Iterable[Edge]) -> list[Edge]:
    """`edges` as a list of (parent, child) tuples."""
    if isinstance(edges, str | bytes) or not isinstance(edges, Iterable):
        raise InputError(f"edges must be a list of (parent, child) pairs, not {edges!r}.")
    pairs = []
    for edge in edges:
        ends = tuple(edge) if isinstance(edge, tuple | list | np.ndarray) else ()
        if len(ends) != 2 or not all(isinstance(end, Hashable) for end in ends):
            raise InputError(f"edges must hold (parent, child) pairs, but it holds {edge!r}.")
        pairs.append((ends[0], ends[1]))
    return pairs


def make_graph(names: Sequence[Hashable], edges: Iterable[Edge]) -> Graph:
    """The graph on `names` with these (parent, child) edges."""
    position = {name: j for j, name in enumerate(names)}
    if len(position) < len(names):
        repeated = next(name for j, name in enumerate(names) if position[name] != j)
        raise InputError(f"Two columns are called {repeated!r}. Rename one of them.")
    adjacency = np.zeros((len(names), len(names)), dtype=bool)
    for parent, child in edge_pairs(edges):
        for name in (parent, child):
            if name not in position:
                raise unknown_name("column", name, map(str, names))
        adjacency[position[parent], position[child]] = True
    network = nx.DiGraph(adjacency)
    if not nx.is_directed_acyclic_graph(network):
        loop = [names[parent] for parent, _ in nx.find_cycle(network)]
        path = " -> ".join(map(str, [*loop, loop[0]]))
        raise InputError(f"The graph has a cycle: {path}. Remove or reverse one of these edges.")
    return Graph(tuple(names), adjacency, tuple(nx.topological_sort(network)))


def graph_from_adjacency(names: Sequence[Hashable], adjacency: NDArray[np.bool_]) -> Graph:
    """The graph with an edge wherever `adjacency` [d, d] is true at [parent, child]."""
    return make_graph(names, [(names[i], names[j]) for i, j in np.argwhere(adjacency)])
