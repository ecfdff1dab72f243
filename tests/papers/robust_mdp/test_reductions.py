import itertools

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

from reprobook.errors import InputError
from reprobook.papers.robust_mdp.formulas import Formula, random_formula
from reprobook.papers.robust_mdp.reductions import (
    clause_failures,
    clause_oracle,
    cost_reduction,
    kernel_reduction,
    policy_from_coins,
    rounded_assignment,
)

EVERY_CLAUSE = list(itertools.product([1, -1], [2, -2], [3, -3]))
ONE = Formula([[1, -2, 3]], 3)


def random_policies(rng, formula, count):
    return rng.dirichlet(np.full(3, 0.5), size=(count, formula.m + formula.n + 3))


def test_brute_force_agrees_with_a_sat_solver():
    rng, symbols, answers = np.random.default_rng(0), sp.symbols("v:4"), set()
    for _ in range(12):
        formula = random_formula(4, 22, rng)
        clauses = [
            sp.Or(*(symbols[v] if w else ~symbols[v] for v, w in zip(*clause, strict=True)))
            for clause in zip(formula.variable, formula.wanted, strict=True)
        ]
        assert formula.satisfiable() == bool(sp.satisfiable(sp.And(*clauses)))
        answers.add(formula.satisfiable())
    assert answers == {True, False}


def test_planting_makes_even_dense_formulas_satisfiable():
    rng = np.random.default_rng(0)
    assert random_formula(5, 200, rng, planted=True).satisfiable()
    assert not random_formula(5, 200, rng).satisfiable()


def test_failure_probability_of_one_clause():
    policy = np.full((7, 3), 1 / 3)
    policy[0], policy[1:4] = [0.5, 0.3, 0.2], [[0.9, 0.1, 0], [0.6, 0.2, 0.2], [0, 0, 1]]
    assert_allclose(clause_failures(ONE, policy), [0.5 * 0.1 + 0.3 * 0.6 + 0.2 * 1])


@pytest.mark.parametrize("discount", [0.1, 0.5, 0.9])
def test_closed_forms_match_the_general_evaluators(discount):
    rng = np.random.default_rng(1)
    formula = random_formula(5, 9, rng)
    policies = random_policies(rng, formula, 6)
    failures = clause_failures(formula, policies)
    first = kernel_reduction(formula, discount).model_costs(policies)
    second = cost_reduction(formula, discount).worst_case(policies)[0]
    assert_allclose(first, discount**3 / (1 - discount) * failures, atol=1e-13)
    assert_allclose(second, discount + discount**2 * failures, atol=1e-13)


@pytest.mark.parametrize(("m", "optima"), [(7, (0, 0.9)), (8, (3.645, 1.305))])
def test_the_optimum_reveals_satisfiability(m, optima):
    formula = Formula(EVERY_CLAUSE[:m], 3)
    policies = policy_from_coins(formula, list(itertools.product([0, 0.3, 0.5, 1], repeat=3)))
    found = [r(formula, 0.9).cost(policies).min() for r in (kernel_reduction, cost_reduction)]
    assert formula.satisfiable() == (m == 7)
    assert_allclose(found, optima, atol=1e-12)


def test_a_policy_below_one_half_rounds_to_a_solution():
    rng = np.random.default_rng(2)
    formula = random_formula(5, 12, rng, planted=True)
    policies = policy_from_coins(formula, rng.random((300, 5)))
    good = clause_failures(formula, policies).max(axis=-1) < 0.5
    assert 0 < good.sum() < len(good)
    assert (formula.satisfied_by(rounded_assignment(formula, policies)) == good).all()


def test_the_fast_oracle_is_the_general_one_up_to_a_constant_in_each_row():
    rng = np.random.default_rng(3)
    formulas = [random_formula(5, 9, rng) for _ in range(6)]
    policies = random_policies(rng, formulas[0], 6)
    costs, gradients = clause_oracle(formulas, 0.9)(policies)
    for formula, policy, cost, gradient in zip(formulas, policies, costs, gradients, strict=True):
        expected_cost, expected = kernel_reduction(formula, 0.9).subgradient(policy)
        assert cost == pytest.approx(expected_cost)
        assert_allclose(np.ptp(gradient - expected, axis=-1), 0, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("clauses", lambda: Formula([[1, 2]], 3)),
        ("clauses", lambda: Formula([[0, 1, 2]], 3)),
        ("clauses", lambda: Formula([[1, 2, 4]], 3)),
        ("clauses", lambda: Formula([[1, 2.5, 3]], 3)),
        ("clauses", lambda: Formula([[1, 2, -1]], 3)),
        ("variables", lambda: Formula([[1, 2, 3]], 40).satisfiable()),
        ("variables", lambda: random_formula(2, 5, np.random.default_rng(0))),
        ("assignment", lambda: ONE.satisfied_by([0.2, 0.7, 1])),
        ("assignment", lambda: ONE.satisfied_by([True, False])),
        ("coins", lambda: policy_from_coins(ONE, [0, 1, 2])),
        ("policy", lambda: clause_failures(ONE, np.eye(3))),
        ("policy", lambda: clause_oracle([ONE], 0.9)(np.eye(3))),
        ("formulas", lambda: clause_oracle([ONE, Formula(EVERY_CLAUSE, 3)], 0.9)),
        ("discount", lambda: clause_oracle([ONE], 1)),
        ("discount", lambda: kernel_reduction(ONE, -1)),
    ],
)
def test_bad_arguments_are_refused_by_name(name, call):
    with pytest.raises(InputError, match=f"^{name} "):
        call()
