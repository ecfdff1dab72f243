import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from reprobook.errors import InputError
from reprobook.papers.robust_mdp.descent import descend, project_rows


def bowl(target):
    return lambda policy: (((policy - target) ** 2).sum(axis=(-2, -1)) / 2, policy - target)


@pytest.mark.parametrize("seed", range(8))
def test_projection_solves_the_quadratic_programme(seed):
    point = np.random.default_rng(seed).normal(size=seed + 1)
    solution = minimize(
        lambda p: ((p - point) ** 2).sum(),
        np.full(len(point), 1 / len(point)),
        bounds=[(0, 1)] * len(point),
        constraints={"type": "eq", "fun": lambda p: p.sum() - 1},
        tol=1e-13,
    )
    assert_allclose(project_rows(point), solution.x, atol=1e-6)


def test_projection_fixes_distributions_and_ignores_a_constant_in_each_row():
    rng = np.random.default_rng(0)
    rows = rng.dirichlet(np.full(5, 0.2), size=(4, 6))
    assert_allclose(project_rows(rows + rng.normal(size=(4, 6, 1))), rows, atol=1e-14)


def test_descent_on_a_quadratic_follows_the_closed_form_for_each_step_size():
    start, target, rates = np.array([[1.0, 0]]), np.array([[0.25, 0.75]]), np.array([0.1, 0.5])
    result = descend(bowl(target), start, rates, 6, keep_path=True)
    shrink = (1 - rates) ** np.arange(7)[:, None]
    assert_allclose(result.path, target + shrink[..., None, None] * (start - target))
    assert_allclose(result.last, result.path[-1])
    assert_allclose(result.best, result.last)


def test_the_best_iterate_is_kept_when_steps_overshoot():
    start = np.array([[0.51, 0.49]])
    result = descend(bowl(0.5), start, 3, 4)
    assert_allclose(result.best, start)
    assert result.best_cost == pytest.approx(1e-4)
    assert_allclose(result.last, [[0.66, 0.34]])
    assert result.path.size == 0


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("start", [[0.5, 0.6]]),
        ("start", [0.5, 0.5]),
        ("step_size", 0),
        ("step_size", np.nan),
        ("step_size", [0.1, 0.2, 0.3]),
        ("steps", 0),
        ("steps", 2.5),
    ],
)
def test_bad_settings_are_refused_by_name(name, value):
    settings = {"start": np.full((2, 1, 2), 0.5), "step_size": 0.1, "steps": 3}
    with pytest.raises(InputError, match=f"^{name} "):
        descend(bowl(0.5), **settings | {name: value})


@pytest.mark.parametrize("points", [[np.nan, 1], 0.5, []])
def test_bad_points_are_refused(points):
    with pytest.raises(InputError, match=r"^points"):
        project_rows(points)
