"""Proofs in rational arithmetic: exact costs, and the sign of a polynomial on a box."""

from collections.abc import Sequence

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from reprobook.errors import InputError
from reprobook.papers.robust_mdp.problems import FiniteProblem


def exact_costs(problem: FiniteProblem, symbols: Sequence[sp.Symbol]) -> list[sp.Expr]:
    """Each model's total cost as a ratio of polynomials, for a small problem with two actions.

    `symbols[s]` is the probability of the first action in state s. Every number in the problem is
    read as the decimal that it prints as, so 0.9 is 9/10.
    """
    states, actions = problem.shape
    if actions != 2:
        raise InputError(f"problem must have two actions, not {actions}.")
    if len(symbols) != states:
        raise InputError(f"symbols must hold one symbol for each of the {states} states.")
    rational = np.vectorize(lambda number: sp.Rational(str(number)), otypes=[object])
    policy = np.array([[symbol, 1 - symbol] for symbol in symbols])
    totals = []
    for kernel in rational(problem.kernels):
        chain = sp.Matrix((policy[..., None] * kernel).sum(axis=1))
        system = sp.eye(states) - sp.Rational(str(problem.discount)) * chain
        # The inverse is the adjugate over the determinant, and neither needs a division.
        visits = sp.Matrix([rational(problem.initial)]) * system.adjugate()
        for cost in rational(problem.costs):
            numerator = visits.dot(sp.Matrix((policy * cost).sum(axis=1)))
            totals.append(sp.cancel(numerator / system.det(method="berkowitz")))
    return totals


def bernstein_coefficients(
    polynomial: sp.Expr, symbols: Sequence[sp.Symbol], side: sp.Rational
) -> NDArray[np.object_]:
    """Exact coefficients in the Bernstein basis of the box [0, side]^d, with one axis per symbol.

    On the box, the polynomial is a weighted average of these coefficients.
    """
    if not isinstance(side, sp.Rational) or side <= 0:
        raise InputError(f"side must be a sympy.Rational above 0, not {side!r}.")
    try:
        poly = sp.Poly(polynomial, *symbols, domain="QQ")
    except sp.BasePolynomialError:
        raise InputError(f"polynomial must be a polynomial in {list(symbols)}.") from None
    degrees = [max(degree, 0) for degree in poly.degree_list()]
    table = np.full([degree + 1 for degree in degrees], sp.Integer(0), dtype=object)
    for powers, coefficient in poly.terms():
        table[powers] = coefficient * side ** sum(powers)  # rescales the box to [0, 1]^d
    for axis, degree in enumerate(degrees):
        # u^j is the sum over i of C(i, j) / C(degree, j) times the i-th basis polynomial.
        orders = range(degree + 1)
        change = [[sp.binomial(i, j) / sp.binomial(degree, j) for j in orders] for i in orders]
        table = np.moveaxis(np.tensordot(np.array(change), table, axes=(1, axis)), 0, axis)
    return table


def positive_on_box(ratio: sp.Expr, symbols: Sequence[sp.Symbol], side: sp.Rational) -> bool:
    """True proves a ratio of polynomials positive on [0, side]^d. False proves nothing."""
    signs = {
        sp.sign(coefficient)
        for part in sp.fraction(sp.cancel(ratio))
        for coefficient in bernstein_coefficients(part, symbols, side).flat
    }
    return signs in ({1}, {-1})
