"""Row costs and repairs, against Gaussian closed forms."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal, norm

from reprobook.errors import InputError
from reprobook.papers.root_cause import costs
from reprobook.papers.root_cause.costs import (
    MEASUREMENT,
    MECHANISTIC,
    NORMAL,
    alternative_costs,
    repair,
    row_costs,
)
from reprobook.papers.root_cause.graph import make_graph
from reprobook.papers.root_cause.model import linear_gaussian_model

DIAMOND = {(2, 0): 0.7, (2, 3): -0.5, (0, 1): 0.6, (3, 1): 0.4, (0, 3): 0.3}  # not in column order
DEVIATIONS = np.array([0.8, 0.9, 1.0, 0.7])


def chain(slope=1.2, draws=2000):
    slopes = {("x", "y"): 0.8, ("y", "z"): slope}
    graph = make_graph("xyz", slopes)
    return linear_gaussian_model(graph, slopes, [1, 0.5, 0.5], outlier_width=10, draws=draws)


def diamond(draws):
    graph = make_graph(range(4), DIAMOND)
    return linear_gaussian_model(graph, DIAMOND, DEVIATIONS, outlier_width=10, draws=draws)


def diamond_law(row, flags):
    """Mean and covariance of the true values, with mechanistic cells held at their values."""
    weights = np.zeros((4, 4))
    for (parent, child), slope in DIAMOND.items():
        weights[child, parent] = slope
    fixed = flags == MECHANISTIC
    weights[fixed] = 0
    total = np.linalg.inv(np.eye(4) - weights)
    return total @ (row * fixed), total @ np.diag(DEVIATIONS**2 * ~fixed) @ total.T


def test_worked_example_in_bits():
    flags = [[0, state, 0] for state in (NORMAL, MECHANISTIC, MEASUREMENT)]
    misrecorded = row_costs(chain(), [[0, 4, 0]] * 3, flags) / np.log(2)
    shifted = row_costs(chain(), [[0, 4, 4.8]] * 3, flags) / np.log(2)
    assert_allclose(misrecorded, [114.623, 71.453, 5.617], atol=1e-3)
    assert_allclose(shifted[:2], [48.143, 4.973], atol=1e-3)
    assert shifted[2] > 32.863  # no draw lands where the child points


def test_every_explanation_matches_the_marginal_of_a_joint_gaussian():
    row = np.array([0.5, -0.4, 0.9, 0.2])
    explanations = np.array(list(product(range(3), repeat=4)))
    expected = []
    for flags in explanations:
        mean, covariance = diamond_law(row, flags)
        seen = flags == NORMAL
        cost = np.log(10) * (~seen).sum()
        if seen.any():
            cost -= multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)]).logpdf(
                row[seen]
            )
        expected.append(cost)
    found = row_costs(diamond(10_000), np.tile(row, (81, 1)), explanations)
    assert_allclose(found, expected, atol=0.02)
    no_draws = (explanations != MEASUREMENT).all(axis=1)
    assert_allclose(found[no_draws], np.array(expected)[no_draws], rtol=1e-12)


@pytest.mark.parametrize(("slope", "node"), [(1.2, 2), (0.0, 1)])
def test_types_cost_the_same_without_a_child_that_responds(slope, node):
    flags = np.outer([MECHANISTIC, MEASUREMENT], np.eye(3)[node])
    first, second = row_costs(chain(slope), [[0.3, 4, -2]] * 2, flags)
    assert first == pytest.approx(second, rel=1e-12)
    assert first > np.log(10) - norm.logpdf(0.3)


def test_alternatives_equal_single_changes_whatever_the_batch_size(monkeypatch):
    rng = np.random.default_rng(0)
    model, values, flags = diamond(50), rng.normal(size=(9, 4)), rng.integers(3, size=(9, 4))
    expected = np.empty((9, 4, 3))
    for node, state in product(range(4), range(3)):
        expected[:, node, state] = row_costs(model, values, np.where(np.eye(4)[node], state, flags))
    assert_allclose(alternative_costs(model, values, flags), expected)
    repaired = repair(model, values, flags)
    monkeypatch.setattr(costs, "BATCH_VALUES", 1000)
    assert_allclose(alternative_costs(model, values, flags), expected)
    assert_allclose(repair(model, values, flags), repaired)


def test_repair_is_the_gaussian_conditional_mean():
    row, flags = np.array([9.0, 1.0, 1.5, -7.0]), np.array([2, 0, 1, 2])
    mean, covariance = diamond_law(row, flags)
    expected = mean + covariance[:, 1] / covariance[1, 1] * (row[1] - mean[1])
    repaired = repair(diamond(20_000), [row], [flags])[0]
    assert_allclose(repaired[[0, 3]], expected[[0, 3]], atol=0.02)
    assert_array_equal(repaired[1:3], row[1:3])


@pytest.mark.parametrize("function", [row_costs, alternative_costs, repair])
@pytest.mark.parametrize(
    ("values", "flags", "message"),
    [
        ([[0, np.nan, 0]], [[0, 0, 0]], r"values\[0, 1\] is NaN"),
        ([[0, 0]], [[0, 0]], r"values must have shape \[n, 3\]"),
        ([[0, 0, 0]], [0, 0, 0], "flags must have shape"),
        ([[0, 0, 0]], [[0, 3, 0]], "flags must hold"),
    ],
)
def test_bad_arguments_are_named(function, values, flags, message):
    with pytest.raises(InputError, match=message):
        function(chain(), values, flags)
