import itertools
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from reprobook.errors import InputError
from reprobook.papers.robust_mdp import robust_cost
from reprobook.papers.robust_mdp.instances import random_problem
from reprobook.papers.robust_mdp.problems import FiniteProblem, tied_for_largest


def summed_cost(policy, kernel, cost, initial, discount):
    """The definition: push the state distribution forward and add up the discounted costs."""
    total, where = 0.0, initial
    for step in range(120):
        pairs = where[:, None] * policy
        total += discount**step * (pairs * cost).sum()
        where = np.einsum("sa,sat->t", pairs, kernel)
    return total


def arguments(seed=0):
    rng = np.random.default_rng(seed)
    return {
        "policy": rng.dirichlet(np.ones(2), size=4),
        "kernels": rng.dirichlet(np.ones(4), size=(3, 4, 2)),
        "costs": rng.normal(size=(5, 4, 2)),
        "initial": rng.dirichlet(np.ones(4)),
        "discount": 0.7,
    }


@pytest.mark.parametrize("seed", range(5))
def test_robust_cost_is_the_worst_of_all_pairs(seed):
    policy, kernels, costs, initial, discount = arguments(seed).values()
    expected = max(summed_cost(policy, k, c, initial, discount) for k in kernels for c in costs)
    result = robust_cost(policy, kernels, costs, initial, discount)
    assert type(result) is float
    assert result == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(("discount", "expected"), [(0, 3), (0.5, 6), (np.float32(0.75), 12)])
def test_one_state_gives_a_geometric_series(discount, expected):
    assert robust_cost([[1]], [[[[1]]]], [[[2]], [[3]]], [1], discount) == pytest.approx(expected)


@pytest.mark.parametrize("discount", [0, 0.9, 1 - 1e-8])
def test_rounding_in_float32_rows_does_not_compound(discount):
    given = {name: np.float32(value) for name, value in arguments().items()}
    given |= {"costs": np.ones((1, 4, 2), dtype=int).tolist(), "discount": discount}
    assert robust_cost(**given) == pytest.approx(1 / (1 - discount), rel=1e-6)


def test_arguments_are_left_alone():
    given = arguments()
    robust_cost(**given)
    for name, value in arguments().items():
        np.testing.assert_array_equal(given[name], value)


@pytest.mark.parametrize("name", ["policy", "kernels", "costs", "initial"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_non_finite_entries_are_refused_by_name(name, bad):
    given = arguments()
    given[name].flat[1] = bad
    with pytest.raises(InputError, match=f"^{name} must be finite"):
        robust_cost(**given)


@pytest.mark.parametrize("name", ["policy", "kernels", "costs", "initial"])
@pytest.mark.parametrize("change", [lambda a: a[None], lambda a: a[0], lambda a: a[..., :1]])
def test_wrong_shapes_are_refused_by_name(name, change):
    given = arguments()
    with pytest.raises(InputError, match=f"^{name} must have shape"):
        robust_cost(**given | {name: change(given[name])})


@pytest.mark.parametrize("name", ["policy", "kernels", "initial"])
@pytest.mark.parametrize(("change", "cause"), [((0.1, 0), "sums to"), ((2, -2), "negative")])
def test_rows_that_are_no_distribution_are_refused_by_name(name, change, cause):
    given = arguments()
    given[name].flat[:2] += change
    with pytest.raises(InputError, match=f"^{name} must hold probability.*{cause}"):
        robust_cost(**given)


@pytest.mark.parametrize("discount", [1, 1.5, -0.1, np.nan, "0.9", None, False, [0.9]])
def test_bad_discounts_are_refused(discount):
    with pytest.raises(InputError, match=r"^discount"):
        robust_cost(**arguments() | {"discount": discount})


@pytest.mark.parametrize("rectangular", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_subgradient_matches_finite_differences(seed, rectangular):
    rng = np.random.default_rng(seed)
    problem = random_problem(rng, 4, 3, kernels=3, costs=2)
    problem = problem.hull() if rectangular else problem
    policy, other = rng.dirichlet(np.ones(3), size=(2, 4))
    step = 1e-6 * (other - policy)
    cost, gradient = problem.subgradient(policy)
    assert cost == problem.cost(policy)
    change = (problem.cost(policy + step) - problem.cost(policy - step)) / 2
    assert (gradient * step).sum() == pytest.approx(change, rel=1e-5)


@pytest.mark.slow
def test_gradients_match_autograd():
    import torch

    policy, kernels, costs, initial, discount = arguments().values()
    problem = FiniteProblem(kernels, costs, initial, discount)
    expected = []
    for kernel, cost in itertools.product(torch.tensor(kernels), torch.tensor(costs)):
        table = torch.tensor(policy, requires_grad=True)
        system = torch.eye(4) - discount * torch.einsum("sa,sat->st", table, kernel)
        (torch.tensor(initial) @ torch.linalg.solve(system, (table * cost).sum(1))).backward()
        expected.append(table.grad.numpy())
    assert_allclose(problem.model_gradients(policy), expected, atol=1e-12)


def test_average_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    problem = random_problem(rng, 4, 3, kernels=3, costs=2)
    policy, other = rng.dirichlet(np.ones(3), size=(2, 4))
    step = 1e-6 * (other - policy)
    ahead, behind = problem.average_gradient(np.stack([policy + step, policy - step]))[0]
    slope = (problem.average_gradient(policy)[1] * step).sum()
    assert slope == pytest.approx((ahead - behind) / 2, rel=1e-5)


@pytest.mark.parametrize("rectangular", [False, True])
def test_a_batch_equals_its_members(rectangular):
    rng = np.random.default_rng(1)
    problem = random_problem(rng, 4, 3, kernels=3, costs=2)
    problem = problem.hull() if rectangular else problem
    policies = rng.dirichlet(np.full(3, 0.3), size=(3, 2, 4))
    costs, gradients = problem.subgradient(policies)
    for index in np.ndindex(3, 2):
        cost, gradient = problem.subgradient(policies[index])
        assert_allclose(costs[index], cost)
        assert_allclose(gradients[index], gradient)
    with pytest.raises(InputError, match=r"^policy must have shape"):
        problem.cost(policies[..., :3, :])


@pytest.mark.parametrize("seed", range(5))
def test_rectangular_cost_is_the_worst_combination_of_rows(seed):
    rng = np.random.default_rng(seed)
    problem = random_problem(rng, 3, 2, kernels=2, costs=2)
    policies = rng.dirichlet(np.ones(2), size=(10, 3))
    every_kernel = problem.hull().enumerated()
    assert len(np.unique(every_kernel.kernels, axis=0)) == 2**6
    assert_allclose(problem.hull().cost(policies), every_kernel.cost(policies))
    assert (problem.hull().cost(policies) >= problem.cost(policies) - 1e-12).all()


def test_a_large_hull_is_not_written_out():
    with pytest.raises(InputError, match="combinations"):
        random_problem(np.random.default_rng(0), 10, 4, kernels=2).hull().enumerated()


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_ties_ignore_rounding_at_any_scale(scale):
    assert tied_for_largest(scale * np.array([0.3, 0.1 + 0.2, 0.2999])).tolist() == [1, 1, 0]


def test_the_package_does_not_import_torch():
    code = "import sys, reprobook.papers.robust_mdp; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
