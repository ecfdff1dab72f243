"""Random robust MDPs, and ways to make several models tie at a chosen policy."""

import numpy as np
from numpy.typing import ArrayLike

from reprobook.checks import distributions, positive_number, whole_number
from reprobook.errors import InputError
from reprobook.papers.robust_mdp.bellman import state_values, visit_counts
from reprobook.papers.robust_mdp.problems import FiniteProblem, RectangularProblem


def random_problem(
    rng: np.random.Generator,
    states: int,
    actions: int,
    kernels: int = 1,
    costs: int = 1,
    spread: float = 1.0,
    discount: float = 0.9,
) -> FiniteProblem:
    """Uniform costs in [0, 1], a uniform first state and Dirichlet rows.

    Each row's Dirichlet parameters sum to `spread`; a small one favours a few next states.
    """
    shape = (whole_number("states", states), whole_number("actions", actions))
    parameters = np.full(states, positive_number("spread", spread) / states)
    return FiniteProblem(
        rng.dirichlet(parameters, size=(whole_number("kernels", kernels), *shape)),
        rng.random((whole_number("costs", costs), *shape)),
        np.full(states, 1 / states),
        discount,
    )


def tie_costs(problem: FiniteProblem, policy: ArrayLike) -> FiniteProblem:
    """For one kernel: adds a constant to each cost, so that all of them tie at `policy` [S, A]."""
    if len(problem.kernels) != 1:
        raise InputError("problem must have one kernel.")
    totals = problem.model_costs(distributions("policy", policy, problem.shape))
    shifts = (1 - problem.discount) * (totals.max() - totals)
    costs = problem.costs + shifts[:, None, None]
    return FiniteProblem(problem.kernels, costs, problem.initial, problem.discount)


def tie_rows(problem: FiniteProblem, policy: ArrayLike) -> RectangularProblem:
    """For one model: a rectangular set around it whose kernels all tie at `policy` [S, A].

    In each state the likeliest action gets a second row, which leads only to the cheapest and the
    dearest state, in the proportion that keeps the expected next value.
    """
    if (len(problem.kernels), len(problem.costs)) != (1, 1):
        raise InputError("problem must have one kernel and one cost.")
    policy = distributions("policy", policy, problem.shape)
    kernel, other = problem.kernels[0], problem.kernels[0].copy()
    values = state_values(policy, kernel, problem.costs[0], problem.discount)
    cheapest, dearest = np.eye(len(values))[[values.argmin(), values.argmax()]]
    for state, action in enumerate(policy.argmax(axis=-1)):
        share = np.interp(kernel[state, action] @ values, [values.min(), values.max()], [0, 1])
        other[state, action] = (1 - share) * cheapest + share * dearest
    return RectangularProblem([kernel, other], problem.costs, problem.initial, problem.discount)


def tie_kernels(problem: FiniteProblem, policy: ArrayLike) -> FiniteProblem:
    """For two kernels and one cost: the least change of cost that makes them tie at `policy`."""
    if (len(problem.kernels), len(problem.costs)) != (2, 1):
        raise InputError("problem must have two kernels and one cost.")
    policy = distributions("policy", policy, problem.shape)
    visits = visit_counts(policy, problem.kernels, problem.initial, problem.discount)
    # The two totals differ by ⟨contrast, cost⟩, so we remove the cost's part along the contrast.
    contrast = (visits[0] - visits[1])[:, None] * policy
    size = (contrast**2).sum()
    along = (contrast * problem.costs).sum() / size if size > 0 else 0.0
    costs = problem.costs - along * contrast
    return FiniteProblem(problem.kernels, costs, problem.initial, problem.discount)
