"""Simulated and real benchmarks, wrong graphs, baselines and metrics."""

from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import ks_2samp
from sklearn.metrics import f1_score

from reprobook.errors import InputError
from reprobook.papers.root_cause import baselines
from reprobook.papers.root_cause.costs import MEASUREMENT, MECHANISTIC
from reprobook.papers.root_cause.experiments import (
    contaminate,
    sachs_experiments,
    simulated_experiments,
    tunnel_experiments,
    tunnel_graph,
)
from reprobook.papers.root_cause.graph import make_graph
from reprobook.papers.root_cause.metrics import cell_f1, top_k_recall
from reprobook.papers.root_cause.model import fit_model
from reprobook.papers.root_cause.synthetic import polynomial_benchmark, random_graph
from reprobook.papers.root_cause.wrong_graphs import damage_graph, learn_graph

CHAIN = make_graph("xyz", [("x", "y"), ("y", "z")])


def benchmark(n=6000, **options):
    return polynomial_benchmark(CHAIN, n, np.random.default_rng(0), **options)


def linear_chain(n=1000):
    return np.random.default_rng(0).normal(scale=[1, 0.3, 0.3], size=(n, 3)).cumsum(axis=1)


def test_only_a_mechanism_shift_reaches_the_child():
    data, clean = benchmark(), benchmark(share=0)
    changed = data.values != clean.values
    assert (data.causes[:, :, None] == (1, 2)).sum(axis=0).tolist() == [[100, 100]] * 3
    assert (changed[data.causes[:, 1] == MECHANISTIC] == [False, True, True]).all()
    assert (changed[data.causes[:, 1] == MEASUREMENT] == [False, True, False]).all()
    assert_array_equal(data.values != data.true_values, data.causes == MEASUREMENT)


def test_both_types_share_one_shifted_marginal():
    data = benchmark(share=0.5)
    shifted, misrecorded = (data.values[data.causes[:, 0] == kind, 0] for kind in (1, 2))
    assert ks_2samp(shifted, misrecorded).pvalue > 0.01
    assert shifted.mean() == pytest.approx(3, abs=0.2)


def test_variants_change_only_what_they_name():
    clean, soft = benchmark(share=0), benchmark(soft=True)
    moved = (soft.values - clean.values)[soft.causes[:, 1] > 0, 1]
    assert_allclose(moved, 3 * clean.values[:, 1].std())
    assert set((benchmark(causes_per_row=2).causes > 0).sum(axis=1)) == {0, 2}
    hidden = benchmark(share=0, hidden=1)
    assert hidden.graph.edges == [("y", "z")]
    assert_array_equal(hidden.values, clean.values[:, 1:])
    uneven = benchmark(share=0, uneven_noise=True)
    assert_array_equal((uneven.values != clean.values).any(axis=0), [False, True, True])


def test_calm_descendants_keep_the_even_noise():
    uneven, calm = benchmark(uneven_noise=True), benchmark(uneven_noise=True, calm_descendants=True)
    moved = calm.causes[:, 0] == MECHANISTIC
    assert_array_equal(calm.values[moved, 1], benchmark().values[moved, 1])
    assert_array_equal(calm.values[~moved, 1], uneven.values[~moved, 1])
    assert (calm.values[moved, 1] != uneven.values[moved, 1]).all()


def test_contamination_appends_shifted_rows_and_overwrites_single_cells():
    rng = np.random.default_rng(0)
    pools = simulated_experiments(CHAIN, targets=2, n=100, rng=rng)
    data, conditions = contaminate(pools, n=80, each=4, rng=rng)
    assert data.values.shape == (88, 3)
    for condition, (target, pool) in pools.shifted.items():
        rows = conditions == condition
        assert sorted(data.causes[rows, target]) == [1] * 4 + [2] * 4
        assert len(np.intersect1d(data.values[rows, target], pool[:, target])) == 8
    assert np.isin(data.true_values[:80], pools.normal).all()
    assert_array_equal(data.values != data.true_values, data.causes == MEASUREMENT)
    with pytest.raises(InputError, match="n must lie between 8 and 100"):
        contaminate(pools, n=101, each=4, rng=rng)


def test_tunnel_graph():
    graph = tunnel_graph()
    assert (len(graph.names), len(graph.edges), graph.has_children.sum()) == (20, 39, 11)


def test_real_tunnel_pools(real_data):
    pools = tunnel_experiments(real_data("light_tunnel"))
    assert pools.normal.shape == (2064, 20)
    assert [len(rows) for _, rows in pools.shifted.values()] == [447, 451, 488, 219, 177, 201]


def test_real_sachs_pools(real_data):
    pools = sachs_experiments(real_data("sachs"))
    assert (pools.normal.shape, len(pools.graph.edges)) == ((853, 11), 20)
    assert pools.graph.names[pools.shifted["mek (u0126)"][0]] == "mek"
    assert all(len(rows) > 700 for _, rows in pools.shifted.values())


def test_real_sachs_as_the_official_script_prepares_it(real_data):
    pools = sachs_experiments(real_data("sachs"), logarithm=False, psitect="p38")
    assert pools.graph.names[pools.shifted["p38 (psitect)"][0]] == "p38"
    assert pools.normal[0, pools.graph.names.index("raf")] == pytest.approx(26.4, abs=0.01)
    with pytest.raises(InputError, match="p39"):
        sachs_experiments(real_data("sachs"), psitect="p39")


@pytest.mark.parametrize(
    ("damage", "lost", "new"), [("added", 0, 1), ("removed", 1, 0), ("reversed", 1, 1)]
)
def test_damage_changes_the_asked_share_of_edges(damage, lost, new):
    rng = np.random.default_rng(0)
    graph = random_graph(12, 0.3, rng)
    before, after = set(graph.edges), set(damage_graph(graph, damage, 0.3, rng).edges)
    count = round(0.3 * len(before))
    assert (len(before - after), len(after - before)) == (lost * count, new * count)


def test_a_nonlinear_chain_is_learned():
    x, a, b, unrelated = np.random.default_rng(0).normal(size=(4, 1500))
    y = x**2 + 0.5 * a
    values = np.column_stack([np.abs(y - 1) + 0.5 * b, y, x, unrelated])
    assert set(learn_graph(values, tuple("zyxu")).edges) == {("x", "y"), ("y", "z")}


def test_tail_scores_count_the_reference():
    reference = np.arange(99.0)[:, None]
    scores = baselines.tail_scores(reference, [[49], [94.5], [3.5], [200], [300]])[:, 0]
    assert_allclose(np.exp(-scores), [1, 0.09, 0.09, 0.01, 0.01], rtol=1e-4)
    assert scores[4] > scores[3]


def test_traversal_credits_the_first_jump():
    assert_array_equal(baselines.smooth_traversal([[1, 6, 5]], CHAIN), [[1, 5, 0]])


def test_screening_drops_the_isolated_rows():
    values = linear_chain(200)
    values[:4] += 20 * np.random.default_rng(1).normal(size=(4, 3))
    assert_array_equal(baselines.drop_suspects(values, 0.02), values[4:])


def test_autoencoder_blames_the_cell_that_leaves_the_pattern():
    rows = [[1, 1, 1], [0, 3, 0]]
    errors = baselines.autoencoder_errors(linear_chain(), rows, bottleneck=1, epochs=30, seed=0)
    assert errors[0].max() < 0.2
    assert errors[1].argmax() == 1


def test_both_type_rules_get_the_clear_cases():
    reference, rows = linear_chain(), [[0, 4, 0], [0, 4, 4]]
    by_value = baselines.types_from_marginals(reference, rows, CHAIN)
    by_residual = baselines.types_from_residuals(reference, rows, fit_model(reference, CHAIN))
    assert by_value[:, 1].tolist() == by_residual[:, 1].tolist() == [MEASUREMENT, MECHANISTIC]


def test_recall_averages_over_all_ways_to_break_ties():
    rng = np.random.default_rng(0)
    scores, causes = rng.integers(3, size=(30, 4)), rng.random((30, 4)) < 0.4
    causes[:, 0] = True
    expected = [
        np.mean([true[np.lexsort((p, -row))[: true.sum()]].mean() for p in permutations(range(4))])
        for row, true in zip(scores, causes, strict=True)
    ]
    assert_allclose(top_k_recall(scores, causes), expected)
    with pytest.raises(InputError, match="row 0 has none"):
        top_k_recall([[1, 2]], [[0, 0]])


def test_f1_matches_scikit_learn():
    flags, causes = np.random.default_rng(0).integers(3, size=(2, 30, 4))
    assert cell_f1(flags, causes) == pytest.approx(f1_score(causes.ravel() > 0, flags.ravel() > 0))
