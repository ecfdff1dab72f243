"""Exact optima of the tractable classes, and a lower bound for any finite set."""

import numpy as np
from scipy.optimize import linprog

from reprobook.errors import InputError
from reprobook.papers.robust_mdp.bellman import Array, expected_next
from reprobook.papers.robust_mdp.problems import (
    FiniteProblem,
    RectangularProblem,
    tied_for_largest,
)


def rectangular_optimum(problem: RectangularProblem) -> tuple[float, Array]:
    """J* and an optimal policy [S, A] for one cost, by robust value iteration.

    The policy shares its probability equally among actions that tie for best.
    """
    if len(problem.costs) != 1:
        raise InputError(f"costs must hold one cost for value iteration, not {len(problem.costs)}.")
    values = np.zeros(problem.shape[0])
    remaining = 1.0  # the error shrinks by the discount in each sweep
    while remaining > 1e-14:
        worst_next = expected_next(problem.kernels, values).max(axis=0)
        q = problem.costs[0] + problem.discount * worst_next
        values = q.min(axis=-1)
        remaining *= problem.discount
    best = tied_for_largest(-q)
    return float(problem.initial @ values), best / best.sum(axis=-1, keepdims=True)


def cost_robust_optimum(problem: FiniteProblem) -> tuple[float, Array]:
    """J* and an optimal policy [S, A] for one kernel, by a linear programme.

    The unknowns are the discounted visits to each (s, a), and a ceiling on all the total costs.
    """
    if len(problem.kernels) != 1:
        raise InputError(
            f"kernels must hold one kernel for the linear programme, not {len(problem.kernels)}."
        )
    (states, actions), count = problem.shape, len(problem.costs)
    leaving = np.repeat(np.eye(states), actions, axis=1)  # [S, S·A]
    arriving = problem.kernels[0].reshape(-1, states).T
    solution = linprog(
        c=np.r_[np.zeros(states * actions), 1],
        A_ub=np.c_[problem.costs.reshape(count, -1), -np.ones(count)],
        b_ub=np.zeros(count),
        A_eq=np.c_[leaving - problem.discount * arriving, np.zeros(states)],
        b_eq=problem.initial,
        bounds=[(0, None)] * (states * actions) + [(None, None)],
    )
    if not solution.success:
        raise RuntimeError(f"The linear programme for J* failed: {solution.message}")
    visits = np.maximum(solution.x[:-1], 0).reshape(problem.shape)
    visits[visits.sum(axis=-1) == 0] = 1  # any action will do in a state that is never reached
    return float(solution.fun), visits / visits.sum(axis=-1, keepdims=True)


def lower_bound(problem: FiniteProblem) -> float:
    """The largest optimal cost of any single model: no robust policy can pay less."""
    return max(
        rectangular_optimum(
            RectangularProblem(kernel[None], cost[None], problem.initial, problem.discount)
        )[0]
        for kernel in problem.kernels
        for cost in problem.costs
    )
