"""The right-hand side of the dominance inequality J(π) − J* ≤ D · G(π)."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linprog

from reprobook.checks import distributions, finite_array
from reprobook.errors import InputError
from reprobook.papers.robust_mdp.problems import Tables


def dominance_constant(problem: Tables) -> float:
    """D = 1 / ((1 − γ) min μ)."""
    if problem.initial.min() <= 0:
        raise InputError("initial must give every state a positive probability for D to exist.")
    return float(1 / ((1 - problem.discount) * problem.initial.min()))


def stationarity(policy: ArrayLike, gradients: ArrayLike) -> float:
    """G(π): the least, over mixtures g of `gradients` [M, S, A], of max over π′ of ⟨π − π′, g⟩."""
    policy = distributions("policy", policy, ("S", "A"))
    gradients = finite_array("gradients", gradients, ("M", *policy.shape))
    models, states, actions = gradients.shape
    # The unknowns are M weights w, and a floor t(s) that lies under g(s, a) for every action.
    floors = np.repeat(np.eye(states), actions, axis=0)
    solution = linprog(
        c=np.r_[(gradients * policy).sum(axis=(1, 2)), -np.ones(states)],  # ⟨π, g⟩ − Σ t(s)
        A_ub=np.c_[-gradients.reshape(models, -1).T, floors],  # t(s) − g(s, a) ≤ 0
        b_ub=np.zeros(states * actions),
        A_eq=[np.r_[np.ones(models), np.zeros(states)]],  # the weights sum to 1
        b_eq=[1],
        bounds=[(0, None)] * models + [(None, None)] * states,
    )
    if not solution.success:
        raise RuntimeError(f"The linear programme for G failed: {solution.message}")
    return max(0.0, float(solution.fun))
