"""The linear algebra of one policy in one model.

Leading axes broadcast, so one call can serve many policies or models. These are the inner formulas
of `problems`, which checks the arrays before they get here.
"""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating]


def visit_counts(policy: Array, kernel: Array, initial: Array, discount: float) -> Array:
    """Discounted visits to each state: the ρ that solves ρ = μ + γ P_πᵀ ρ.

    policy [..., S, A], kernel [..., S, A, S], initial [S] -> [..., S].
    """
    system = _bellman_matrix(policy, kernel, discount)
    return np.linalg.solve(system.mT, initial[:, None])[..., 0]


def state_values(policy: Array, kernel: Array, cost: Array, discount: float) -> Array:
    """Cost to go from each state: the V that solves V = c_π + γ P_π V.

    policy [..., S, A], kernel [..., S, A, S], cost [..., S, A] -> [..., S].
    """
    step_cost = (policy * cost).sum(axis=-1, keepdims=True)
    return np.linalg.solve(_bellman_matrix(policy, kernel, discount), step_cost)[..., 0]


def action_values(policy: Array, kernel: Array, cost: Array, discount: float) -> Array:
    """Cost to go after each first action, Q = c + γ P V, with shape [..., S, A]."""
    values = state_values(policy, kernel, cost, discount)
    return cost + discount * expected_next(kernel, values)


def expected_next(kernel: Array, values: Array) -> Array:
    """The mean of `values` [..., S] over the next state of `kernel` [..., S, A, S]: [..., S, A]."""
    rows = kernel.reshape(*kernel.shape[:-3], -1, kernel.shape[-1])  # [..., S·A, S]
    means = rows @ values[..., None]
    return means.reshape(*means.shape[:-2], *kernel.shape[-3:-1])


def _bellman_matrix(policy: Array, kernel: Array, discount: float) -> Array:
    """I − γ P_π, with shape [..., S, S]."""
    chain = (policy[..., None, :] @ kernel)[..., 0, :]
    return np.eye(chain.shape[-1]) - discount * chain
