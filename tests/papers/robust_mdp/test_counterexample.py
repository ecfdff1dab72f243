import math

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

from reprobook.errors import InputError
from reprobook.papers.robust_mdp.certificate import (
    bernstein_coefficients,
    exact_costs,
    positive_on_box,
)
from reprobook.papers.robust_mdp.counterexample import counterexample, policy_at
from reprobook.papers.robust_mdp.descent import descend
from reprobook.papers.robust_mdp.dominance import stationarity
from reprobook.papers.robust_mdp.instances import random_problem

x, y, z = XYZ = sp.symbols("x y z")
TRAP = policy_at([0, 0, 0])


def first_cost(x, y, z):
    numerator = 101 - 81 * x + 1638 * y - 1620 * x * y
    return numerator / (2 * (100 + 171 * y - 81 * z + 81 * x * z - 81 * x * y))


def test_the_two_values_are_the_papers():
    assert_allclose(counterexample().cost(policy_at([[0, 0, 0], [1, 1, 1]])), [0.505, 0.1])


def test_floating_point_and_exact_costs_match_the_closed_form():
    a, b, c = points = np.random.default_rng(0).random((3, 50))
    expected = np.stack([first_cost(a, b, c), first_cost(b, a, c)], axis=-1)
    assert_allclose(counterexample().model_costs(policy_at(points.T)), expected)
    first, second = exact_costs(counterexample(), XYZ)
    assert sp.cancel(first - first_cost(x, y, z)) == 0
    assert sp.cancel(second - first_cost(y, x, z)) == 0


def test_the_trap_is_stationary_only_for_a_mixture_of_the_gradients():
    gradients = counterexample().worst_gradients(TRAP)
    slopes = gradients[..., 0] - gradients[..., 1]
    assert_allclose(slopes * 20000, [[-8100, 146529, 8181], [146529, -8100, 8181]])
    assert stationarity(TRAP, gradients) == pytest.approx(0, abs=1e-9)
    assert stationarity(TRAP, gradients[:1]) == pytest.approx(0.405)


def test_small_steps_stay_in_the_trap_and_a_large_one_jumps_out():
    rates = np.array([0.001, 0.01, 0.1, 1])
    result = descend(counterexample().subgradient, TRAP, rates, 100, keep_path=True)
    reach = result.path[..., 0].max(axis=(0, 2)) / rates
    assert ((reach[:3] > 0.2) & (reach[:3] < 0.3)).all()
    assert_allclose(result.best_cost[:3], 0.505)
    assert result.best_cost[3] < 0.5


def test_bernstein_coefficients_rebuild_the_polynomial():
    polynomial, side = 3 * x**3 * y - 7 * x * y**2 + y / 5 - 2, sp.Rational(2, 3)
    table = bernstein_coefficients(polynomial, (x, y), side)

    def basis(degree, i, u):
        return math.comb(degree, i) * (u / side) ** i * (1 - u / side) ** (degree - i)

    rebuilt = sum(table[i, j] * basis(3, i, x) * basis(2, j, y) for i, j in np.ndindex(4, 3))
    assert sp.expand(rebuilt - polynomial) == 0


@pytest.mark.parametrize(
    ("ratio", "expected"),
    [
        ((1 - x) / (2 + y), True),
        ((x - 1) / (y - 2), True),
        (sp.Integer(3), True),
        (sp.Integer(0), False),
        (x + y, False),  # zero at a corner
        ((x - 1) / (2 + y), False),
        (1 / (1 - 4 * x), False),  # a pole inside
        ((4 * x - 1) ** 2 - sp.Rational(1, 100), False),  # negative only between the corners
    ],
)
def test_positivity_is_certified_only_where_it_holds(ratio, expected):
    assert positive_on_box(ratio, (x, y), sp.Rational(1, 2)) is expected


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("point", lambda: policy_at([0, 0])),
        ("point", lambda: policy_at([0, 0, 1.1])),
        ("discount", lambda: counterexample(1)),
        ("symbols", lambda: exact_costs(counterexample(), (x, y))),
        ("problem", lambda: exact_costs(random_problem(np.random.default_rng(0), 3, 3), XYZ)),
        ("side", lambda: bernstein_coefficients(x, [x], 0.5)),
        ("polynomial", lambda: bernstein_coefficients(1 / x, [x], sp.Integer(1))),
        ("polynomial", lambda: bernstein_coefficients(x * y, [x], sp.Integer(1))),
    ],
)
def test_bad_arguments_are_refused_by_name(name, call):
    with pytest.raises(InputError, match=f"^{name} "):
        call()
