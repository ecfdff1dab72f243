"""The greedy search, against brute force."""

from itertools import product
from math import comb, log

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from reprobook.errors import InputError
from reprobook.papers.root_cause import search
from reprobook.papers.root_cause.costs import MEASUREMENT, alternative_costs, row_costs
from reprobook.papers.root_cause.graph import make_graph
from reprobook.papers.root_cause.model import fit_model, linear_gaussian_model
from reprobook.papers.root_cause.search import (
    exhaustive_search,
    flag_prices,
    gain_bounds,
    greedy_search,
    table_cost,
)
from reprobook.papers.root_cause.synthetic import polynomial_benchmark, random_graph

SLOPES = {(0, 1): 0.8, (1, 2): 1.2}
CHAIN = linear_gaussian_model(make_graph(range(3), SLOPES), SLOPES, [1, 0.5, 0.5], outlier_width=10)
EXPLANATIONS = np.array(list(product(range(3), range(3), range(2))))


def fitted(seed):
    rng = np.random.default_rng(seed)
    data = polynomial_benchmark(random_graph(5, 0.5, rng), 300, rng, shift=5, causes_per_row=2)
    return fit_model(data.values, data.graph, draws=20), data.values


def costs_of_all_explanations(row):
    return row_costs(CHAIN, np.tile(row, (len(EXPLANATIONS), 1)), EXPLANATIONS)


def test_table_cost_and_prices_count_the_ways_to_place_the_flags():
    values, flags = np.ones((9, 3)), np.zeros((9, 3), dtype=np.int8)
    flags[:3, 0], flags[3:5, 0], flags[0, 2] = 1, 2, 1
    naming = table_cost(CHAIN, values, flags) - row_costs(CHAIN, values, flags).sum()
    assert naming == pytest.approx(log(comb(9, 3) * comb(9, 2) * comb(9, 1)))
    assert flag_prices(flags)[0] == pytest.approx(np.log([126 / 84, 84 / 36]))


@pytest.mark.parametrize("seed", range(4))
def test_greedy_cost_lies_between_the_optimum_and_no_flags(seed):
    values = np.random.default_rng(seed).normal(scale=3, size=(3, 3))
    costs = np.array([costs_of_all_explanations(row) for row in values])
    choices = np.array(list(product(range(len(EXPLANATIONS)), repeat=3)))
    counts = (EXPLANATIONS[choices][..., None] == (1, 2)).sum(axis=1)
    totals = costs[range(3), choices].sum(axis=1) + np.log([1, 3, 3, 1])[counts].sum(axis=(1, 2))
    assert (
        totals.min() - 1e-9 <= table_cost(CHAIN, values, greedy_search(CHAIN, values)) < totals[0]
    )


def test_greedy_search_types_the_worked_example():
    rows = [[0, 4, 0], [0, 4, 4.8], [0, 0, 4], [0.5, 0.3, 0.4]]
    assert_array_equal(greedy_search(CHAIN, rows), [[0, 2, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0]])


def test_exhaustive_search_matches_brute_force():
    rng = np.random.default_rng(0)
    values, prices = rng.normal(scale=3, size=(20, 3)), rng.uniform(1, 4, (3, 2))
    charges = ((EXPLANATIONS[..., None] == (1, 2)) * prices).sum(axis=(1, 2))
    best = [np.argmin(costs_of_all_explanations(row) + charges) for row in values]
    assert_array_equal(exhaustive_search(CHAIN, values, prices, most_causes=3), EXPLANATIONS[best])
    assert (exhaustive_search(CHAIN, values, prices, most_causes=1) > 0).sum(axis=1).max() == 1


def test_exhaustive_search_refuses_too_many_explanations(monkeypatch):
    monkeypatch.setattr(search, "MOST_EXPLANATIONS", 10)
    with pytest.raises(InputError, match="most_causes=3"):
        exhaustive_search(CHAIN, np.ones((1, 3)), np.ones((3, 2)), most_causes=3)


@pytest.mark.parametrize("seed", range(3))
def test_pruning_and_row_order_change_no_flag(seed, monkeypatch):
    model, values = fitted(seed)
    costs = alternative_costs(model, values, np.zeros(values.shape))
    assert (
        costs[..., 0] - costs.min(axis=2, initial=np.inf, where=[False, True, True])
        <= gain_bounds(model, values) + 1e-6
    ).all()
    flags = greedy_search(model, values)
    assert flags.any()
    assert not (flags[:, ~model.graph.has_children] == MEASUREMENT).any()
    assert_array_equal(greedy_search(model, values[::-1])[::-1], flags)
    monkeypatch.setattr(search, "gain_bounds", lambda _, table: np.full(table.shape, np.inf))
    assert_array_equal(greedy_search(model, values), flags)


def test_the_price_of_a_flag_holds_back_flags():
    model, values = fitted(0)
    assert 0 < greedy_search(model, values).sum() < greedy_search(model, values, priced=False).sum()
