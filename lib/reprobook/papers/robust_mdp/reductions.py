"""Two ways to write a 3-SAT formula as a robust MDP. Both constructions are ours.

States are the m clauses, the n variables, then start, good and bad. In a clause, action k moves to
the variable of literal k. In a variable, action 0 means true, and actions 1 and 2 mean false.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reprobook.checks import distributions, finite_array
from reprobook.errors import InputError
from reprobook.papers.robust_mdp.bellman import Array
from reprobook.papers.robust_mdp.descent import Oracle
from reprobook.papers.robust_mdp.formulas import Formula
from reprobook.papers.robust_mdp.problems import (
    FiniteProblem,
    RectangularProblem,
    checked_discount,
    tied_for_largest,
)

START, GOOD, BAD = -3, -2, -1
MEANS_TRUE = np.array([True, False, False])  # by action


def kernel_reduction(formula: Formula, discount: float) -> FiniteProblem:
    """One kernel per clause and one cost, so that J = γ³ / (1 − γ) · max_j f_j."""
    next_state, falsifies = _skeleton(formula)
    next_state[falsifies] = BAD  # kernel j punishes only the values that go against clause j
    states = np.eye(next_state.shape[1])
    cost = np.zeros((1, len(states), 3))
    cost[0, BAD] = 1
    return FiniteProblem(states[next_state], cost, states[START], discount)


def cost_reduction(formula: Formula, discount: float) -> RectangularProblem:
    """Rectangular kernels and one cost per clause, so that J = γ + γ² · max_j f_j."""
    next_state, falsifies = _skeleton(formula)
    costs = falsifies.astype(float)
    costs[range(formula.m), range(formula.m)] = 1  # cost j also charges for a visit to clause j
    states = np.eye(next_state.shape[1])
    return RectangularProblem(states[next_state], costs, states[START], discount)


def clause_failures(formula: Formula, policy: ArrayLike) -> Array:
    """f_j [..., m]: the chance that `policy` [..., S, 3] falsifies the literal it picks in j."""
    policy = _checked(formula, policy)
    true = policy[..., formula.m + formula.variable, 0]  # [..., m, 3]
    return (policy[..., : formula.m, :] * np.where(formula.wanted, 1 - true, true)).sum(axis=-1)


def rounded_assignment(formula: Formula, policy: ArrayLike) -> NDArray[np.bool_]:
    """Sets each variable to the value that `policy` [..., S, 3] prefers: [..., n]."""
    return _checked(formula, policy)[..., formula.m : START, 0] > 0.5


def policy_from_coins(formula: Formula, coins: ArrayLike) -> Array:
    """The best policy [..., S, 3] that sets variables true with the probabilities [..., n].

    Each clause picks its literal that is most likely to be true.
    """
    coins = finite_array("coins", coins)
    if coins.shape[-1:] != (formula.n,) or ((coins < 0) | (coins > 1)).any():
        raise InputError(f"coins must be probabilities with shape [..., {formula.n}].")
    true = coins[..., formula.variable]
    in_clauses = np.eye(3)[np.where(formula.wanted, true, 1 - true).argmax(axis=-1)]
    in_variables = np.stack([coins, 1 - coins, np.zeros_like(coins)], axis=-1)
    elsewhere = np.full((*coins.shape[:-1], 3, 3), 1 / 3)
    return np.concatenate([in_clauses, in_variables, elsewhere], axis=-2)


def clause_oracle(formulas: Sequence[Formula], discount: float) -> Oracle:
    """`kernel_reduction(...).subgradient` in closed form, for F formulas of one size at once.

    It takes policies [F, S, 3] and solves no linear system. Its subgradient differs from the
    general one by a constant in each row, which the projection ignores.
    """
    if len({(formula.m, formula.n) for formula in formulas}) != 1:
        raise InputError("formulas must be one or more formulas of the same size.")
    scale = checked_discount(discount) ** 3 / (1 - discount)
    m, batch = formulas[0].m, np.arange(len(formulas))
    rows = m + np.stack([formula.variable for formula in formulas])  # [F, m, 3]
    wanted = np.stack([formula.wanted for formula in formulas])

    def oracle(policy: Array) -> tuple[Array, Array]:
        policy = finite_array("policy", policy, (len(formulas), m + formulas[0].n + 3, 3))
        true = policy[batch[:, None, None], rows, 0]
        false_literal = np.where(wanted, 1 - true, true)
        failures = np.einsum("fjk,fjk->fj", policy[:, :m], false_literal)
        worst = tied_for_largest(failures).argmax(axis=-1)
        gradient = np.zeros_like(policy)
        gradient[batch, worst] = false_literal[batch, worst]
        falsifies = wanted[batch, worst, :, None] != MEANS_TRUE  # [F, literal, action]
        gradient[batch[:, None], rows[batch, worst]] = policy[batch, worst, :, None] * falsifies
        return scale * failures.max(axis=-1), scale * gradient

    return oracle


def _skeleton(formula: Formula) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """For each clause j, the next states [m, S, 3] and the (s, a) that falsify a literal of j."""
    m, clause = formula.m, np.arange(formula.m)[:, None]
    next_state = np.full((m, m + formula.n + 3, 3), GOOD)
    next_state[:, START] = clause
    next_state[:, :m] = m + formula.variable
    next_state[:, BAD] = BAD
    falsifies = np.zeros(next_state.shape, dtype=bool)
    falsifies[clause, m + formula.variable] = formula.wanted[..., None] != MEANS_TRUE
    return next_state, falsifies


def _checked(formula: Formula, policy: ArrayLike) -> Array:
    array, states = distributions("policy", policy), formula.m + formula.n + 3
    if array.shape[-2:] != (states, 3):
        raise InputError(f"policy must have shape [..., {states}, 3], not {list(array.shape)}.")
    return array
