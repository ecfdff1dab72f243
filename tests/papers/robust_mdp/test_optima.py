import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from reprobook.errors import InputError
from reprobook.papers.robust_mdp.descent import descend
from reprobook.papers.robust_mdp.instances import random_problem
from reprobook.papers.robust_mdp.optima import cost_robust_optimum, lower_bound, rectangular_optimum
from reprobook.papers.robust_mdp.problems import FiniteProblem

DETERMINISTIC = np.eye(2)[list(itertools.product(range(2), repeat=3))]


@pytest.mark.parametrize("discount", [0, 0.5, 0.95])
def test_value_iteration_matches_brute_force(discount):
    hull = random_problem(np.random.default_rng(0), 3, 2, kernels=2, discount=discount).hull()
    value, policy = rectangular_optimum(hull)
    assert_allclose([value, hull.cost(policy)], hull.enumerated().cost(DETERMINISTIC).min())


def test_conflicting_costs_call_for_a_randomised_policy():
    problem = FiniteProblem(np.ones((1, 1, 2, 1)), [[[3, 0]], [[0, 1]]], [1], 0.5)
    value, policy = cost_robust_optimum(problem)
    assert value == pytest.approx(1.5)
    assert_allclose(policy, [[0.25, 0.75]])


def test_a_state_that_is_never_reached_still_gets_a_distribution():
    stay = np.eye(2)[[[[0, 0], [1, 1]]]]
    _, policy = cost_robust_optimum(FiniteProblem(stay, [[[1, 0], [1, 0]]], [1, 0], 0.5))
    assert_allclose(policy, [[0, 1], [0.5, 0.5]])


@pytest.mark.parametrize("seed", range(3))
def test_the_linear_programme_is_attained_and_descent_approaches_it(seed):
    problem = random_problem(np.random.default_rng(seed), 3, 2, costs=3)
    value, policy = cost_robust_optimum(problem)
    assert problem.cost(policy) == pytest.approx(value)
    found = descend(problem.subgradient, DETERMINISTIC[0], 0.05, 400).best_cost
    assert value - 1e-9 <= found <= value + 0.02


def test_lower_bound_is_the_hardest_single_model():
    problem = random_problem(np.random.default_rng(0), 3, 2, kernels=3, costs=2)
    expected = problem.model_costs(DETERMINISTIC).min(axis=0).max()
    assert lower_bound(problem) == pytest.approx(expected)


def test_each_solver_refuses_the_other_class():
    problem = random_problem(np.random.default_rng(0), 3, 2, kernels=2, costs=2)
    with pytest.raises(InputError, match=r"^costs "):
        rectangular_optimum(problem.hull())
    with pytest.raises(InputError, match=r"^kernels "):
        cost_robust_optimum(problem)
