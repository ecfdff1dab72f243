"""The causal model of equation (1), fitted to a contaminated table or written down."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from reprobook.checks import finite_array, positive_number, whole_number
from reprobook.errors import InputError
from reprobook.papers.root_cause.graph import Edge, Graph
from reprobook.papers.root_cause.noise import GaussianNoise, KernelNoise
from reprobook.papers.root_cause.regression import Array, Curve, fit_additive, spread

FEWEST_ROWS = 50
ROWS_PER_PARENT = 20
WIDEST = 1000  # in spreads; else one wild value would make every flag in its column too dear


@dataclass(frozen=True, eq=False)
class Mechanism:
    """One node: an intercept, plus one curve for each parent, plus noise."""

    intercept: float
    curves: Sequence[Curve]
    noise: KernelNoise | GaussianNoise
    draws: Array  # [S] values of the noise, shared by all rows
    outlier_cost: float  # U_j, the log of the width of the outliers' uniform law


@dataclass(frozen=True, eq=False)
class Model:
    """One mechanism for each node of a graph."""

    graph: Graph
    mechanisms: Sequence[Mechanism]

    @property
    def outlier_costs(self) -> Array:
        return np.array([mechanism.outlier_cost for mechanism in self.mechanisms])

    def checked(self, values: ArrayLike) -> Array:
        """`values` as a finite array [n, d]."""
        return finite_array("values", values, ("n", len(self.mechanisms)))

    def predict(self, values: ArrayLike) -> Array:
        """[n, d]: f_j at the recorded parents of each cell."""
        table = self.checked(values)
        predictions = np.empty_like(table)
        for j, mechanism in enumerate(self.mechanisms):
            pairs = zip(self.graph.parents(j), mechanism.curves, strict=True)
            predictions[:, j] = mechanism.intercept + sum(f(table[:, p]) for p, f in pairs)
        return predictions

    def residual_costs(self, values: ArrayLike) -> Array:
        """[n, d]: c_j of equation (2), minus the log density of each cell's residual."""
        residuals = self.checked(values) - self.predict(values)
        pairs = zip(self.mechanisms, residuals.T, strict=True)
        return -np.column_stack([mechanism.noise.log_density(r) for mechanism, r in pairs])


def training_table(values: ArrayLike, graph: Graph) -> Array:
    """`values` as a finite array [n, d] with enough rows and no constant column."""
    table = finite_array("values", values, ("n", len(graph.names)))
    needed = max(FEWEST_ROWS, ROWS_PER_PARENT * int(graph.adjacency.sum(axis=0).max()))
    if len(table) < needed:
        raise InputError(
            f"The table has too few rows: {len(table)}, where this graph needs {needed} "
            f"({ROWS_PER_PARENT} for each parent of a column, and at least {FEWEST_ROWS})."
        )
    for name, column in zip(graph.names, table.T, strict=True):
        if column.min() == column.max():
            raise InputError(f"Column {name!r} is constant. Remove its edges from the graph.")
    return table


def fit_model(
    values: ArrayLike,
    graph: Graph,
    *,
    draws: int = 100,
    seed: int = 0,
    median: bool = True,
    limit_leverage: bool = True,
    scaled_bandwidth: bool = False,
) -> Model:
    """Fit every mechanism to `values` [n, d], anomalies included.

    The bandwidth is (3n/4)^(-1/5) times the spread of the column, or with `scaled_bandwidth`
    the spread of its residuals. `median` and `limit_leverage` go to `fit_additive`.
    """
    table = training_table(values, graph)
    draws = whole_number("draws", draws)
    rng = np.random.default_rng(whole_number("seed", seed, minimum=0))
    mechanisms = []
    for j, column in enumerate(table.T):
        parents = table[:, graph.parents(j)]
        intercept, curves = fit_additive(
            parents, column, median=median, limit_leverage=limit_leverage
        )
        residuals = column - intercept - sum(f(p) for f, p in zip(curves, parents.T, strict=True))
        scale = spread(column)
        if scaled_bandwidth:
            scale = max(spread(residuals), 1e-3 * scale)
        noise = KernelNoise(residuals, bandwidth=scale * (0.75 * len(table)) ** -0.2)
        outlier_cost = float(np.log(min(np.ptp(column), WIDEST * spread(column))))
        mechanisms.append(Mechanism(intercept, curves, noise, noise.draw(draws, rng), outlier_cost))
    return Model(graph, mechanisms)


def linear_gaussian_model(
    graph: Graph,
    slopes: Mapping[Edge, float],
    deviations: ArrayLike,
    *,
    outlier_width: float,
    draws: int = 100,
    seed: int = 0,
) -> Model:
    """A known model: `slopes` by edge, and Gaussian noise with standard `deviations` [d]."""
    if set(slopes) != set(graph.edges):
        raise InputError("slopes must give one number for each edge of the graph.")
    draws = whole_number("draws", draws)
    outlier_cost = float(np.log(positive_number("outlier_width", outlier_width)))
    rng = np.random.default_rng(seed)
    mechanisms = []
    for j, deviation in enumerate(finite_array("deviations", deviations, (len(graph.names),))):
        edges = [(graph.names[p], graph.names[j]) for p in graph.parents(j)]
        curves = [partial(np.multiply, slopes[edge]) for edge in edges]
        noise = GaussianNoise(positive_number("deviations", deviation))
        mechanisms.append(Mechanism(0.0, curves, noise, noise.draw(draws, rng), outlier_cost))
    return Model(graph, mechanisms)
