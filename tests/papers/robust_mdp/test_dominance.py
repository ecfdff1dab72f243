import numpy as np
import pytest
from numpy.testing import assert_allclose

from reprobook.errors import InputError
from reprobook.papers.robust_mdp.dominance import dominance_constant, stationarity
from reprobook.papers.robust_mdp.instances import random_problem, tie_costs, tie_kernels, tie_rows
from reprobook.papers.robust_mdp.optima import cost_robust_optimum, rectangular_optimum
from reprobook.papers.robust_mdp.problems import FiniteProblem


def instance(seed, **sizes):
    rng = np.random.default_rng(seed)
    return random_problem(rng, 4, 3, **sizes), rng.dirichlet(np.ones(3), size=4)


@pytest.mark.parametrize("seed", range(5))
def test_stationarity_matches_a_search_over_mixtures(seed):
    rng = np.random.default_rng(seed)
    policy, gradients = rng.dirichlet(np.ones(3), size=4), rng.normal(size=(2, 4, 3))
    weights = np.linspace(0, 1, 20001)[:, None, None]
    mixed = weights * gradients[0] + (1 - weights) * gradients[1]
    gains = ((mixed * policy).sum(axis=-1) - mixed.min(axis=-1)).sum(axis=-1)
    assert stationarity(policy, gradients) == pytest.approx(gains.min(), abs=5e-4)


def test_the_constant_uses_the_rarest_first_state():
    tables = np.full((1, 2, 1, 2), 0.5), np.ones((1, 2, 1))
    assert dominance_constant(FiniteProblem(*tables, [0.8, 0.2], 0.75)) == pytest.approx(20)
    with pytest.raises(InputError, match=r"^initial "):
        dominance_constant(FiniteProblem(*tables, [1, 0], 0.75))


@pytest.mark.parametrize("seed", range(8))
def test_dominance_holds_where_costs_tie(seed):
    problem, policy = instance(seed, costs=3)
    tied = tie_costs(problem, policy)
    gradients, gap = tied.worst_gradients(policy), tied.cost(policy) - cost_robust_optimum(tied)[0]
    assert len(gradients) == 3
    assert 0 < gap <= dominance_constant(tied) * stationarity(policy, gradients)


@pytest.mark.parametrize("seed", range(8))
def test_dominance_holds_where_rows_tie(seed):
    problem, policy = instance(seed)
    tied = tie_rows(problem, policy)
    gradients = tied.enumerated().worst_gradients(policy)
    gap = tied.cost(policy) - rectangular_optimum(tied)[0]
    assert len(gradients) == 16
    assert 0 < gap <= dominance_constant(tied) * stationarity(policy, gradients)


@pytest.mark.parametrize("seed", range(8))
def test_rows_of_unused_actions_change_the_gradient_but_not_stationarity(seed):
    rng = np.random.default_rng(seed)
    hull = random_problem(rng, 3, 2, kernels=2).hull()
    policy = np.eye(2)[rng.integers(2, size=3)]
    gradients = hull.enumerated().worst_gradients(policy)
    assert len(np.unique(gradients.round(9), axis=0)) == 2**3
    row_by_row = stationarity(policy, [hull.subgradient(policy)[1]])
    assert stationarity(policy, gradients) == pytest.approx(row_by_row, abs=1e-7)
    gap = hull.cost(policy) - rectangular_optimum(hull)[0]
    assert gap <= dominance_constant(hull) * row_by_row + 1e-9


def test_two_kernels_can_be_made_to_tie():
    problem, policy = instance(0, kernels=2)
    assert len(problem.worst_gradients(policy)) == 1
    assert_allclose(*tie_kernels(problem, policy).model_costs(policy))


@pytest.mark.parametrize("tie", [tie_costs, tie_rows, tie_kernels])
def test_ties_need_the_right_class(tie):
    with pytest.raises(InputError, match=r"^problem "):
        tie(*instance(0, kernels=3))


def test_gradients_must_fit_the_policy():
    with pytest.raises(InputError, match=r"^gradients "):
        stationarity(np.eye(2), np.ones((1, 3, 2)))
