"""Additive spline regression that outliers cannot pull far."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

Array = NDArray[np.float64]
Curve = Callable[[Array], Array]

KNOT_QUANTILES = np.linspace(0.02, 0.98, 5)


def spread(values: Array) -> float:
    """The interquartile range or, where that is 0, the mean distance from the median."""
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75])
    return float(high - low or np.abs(values - middle).mean())


class NaturalSpline:
    """The natural cubic spline through `heights` [knots, ...], continued by straight lines."""

    def __init__(self, knots: Array, heights: Array) -> None:
        self.low, self.high = knots[0], knots[-1]
        self.pieces = CubicSpline(knots, heights, bc_type="natural")
        slopes = self.pieces(knots[[0, -1]], 1)
        zero = np.zeros_like(heights[0])
        width = self.high - self.low
        left = np.array([zero, zero, slopes[0], heights[0] - slopes[0] * width])
        right = np.array([zero, zero, slopes[1], heights[-1]])
        self.pieces.extend(left[:, None], np.array([self.low - width]))
        self.pieces.extend(right[:, None], np.array([self.high + width]))

    def __call__(self, points: Array) -> Array:
        return self.pieces(points)


def choose_knots(values: Array) -> Array:
    """Knots at quantiles, or at the two extremes of a column that is nearly constant."""
    knots = np.unique(np.quantile(values, KNOT_QUANTILES, method="nearest"))
    return knots if len(knots) > 1 else np.array([values.min(), values.max()])


def spline_basis(values: Array, knots: Array) -> Array:
    """[n, knots - 1]: the splines that are 1 at one knot and 0 at the rest, bar the first."""
    return NaturalSpline(knots, np.eye(len(knots))[:, 1:])(values)


def fit_additive(
    parents: Array, target: Array, *, median: bool = True, limit_leverage: bool = True
) -> tuple[float, list[Curve]]:
    """Fit `target` [n] by an intercept plus one curve for each column of `parents` [n, p].

    With `median` the loss is the absolute residual, otherwise its square. `limit_leverage` gives
    little weight to a row whose parent lies far outside the knots.
    """
    centre, scale = float(np.median(target)), spread(target)
    if parents.shape[1] == 0:
        return centre if median else float(target.mean()), []
    knots = [choose_knots(column) for column in parents.T]
    blocks = [spline_basis(column, k) for column, k in zip(parents.T, knots, strict=True)]
    design = np.column_stack([np.ones(len(target)), *blocks])
    trust = np.ones(len(target))
    if limit_leverage:
        for column, k in zip(parents.T, knots, strict=True):
            beyond = np.abs(column - column.clip(k[0], k[-1])) / (k[-1] - k[0])
            trust = np.minimum(trust, 1 / (1 + (4 * beyond) ** 2) ** 2)
    coefficients = scale * _reweighted_fit(design, (target - centre) / scale, trust, median)
    heights = np.split(coefficients[1:], np.cumsum([len(k) - 1 for k in knots])[:-1])
    curves: list[Curve] = [
        NaturalSpline(k, np.r_[0.0, h]) for k, h in zip(knots, heights, strict=True)
    ]
    return centre + float(coefficients[0]), curves


def _reweighted_fit(design: Array, target: Array, trust: Array, median: bool) -> Array:
    """Least squares; repeated with weights 1 / |residual|, it minimises the absolute loss."""
    # Starting from the median, not from least squares, keeps a wild target out of every round.
    weights = trust / np.maximum(np.abs(target), 1.0) if median else trust
    ridge = 1 + 1e-9 * np.eye(design.shape[1])  # settles parents that are copies of each other
    for _ in range(25 if median else 1):
        weighted = design.T * weights
        coefficients = np.linalg.solve((weighted @ design) * ridge, weighted @ target)
        weights = trust / np.maximum(np.abs(target - design @ coefficients), 1e-3)
    return np.asarray(coefficients, dtype=np.float64)
