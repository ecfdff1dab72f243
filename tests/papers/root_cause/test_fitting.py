"""Splines, robust regression and the kernel density, against SciPy and scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import trapezoid
from scipy.interpolate import CubicSpline
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.linear_model import QuantileRegressor

from reprobook.papers.root_cause.noise import KernelNoise
from reprobook.papers.root_cause.regression import (
    NaturalSpline,
    choose_knots,
    fit_additive,
    spline_basis,
)


def predict(fit, parents):
    intercept, curves = fit
    return intercept + sum(f(column) for f, column in zip(curves, parents.T, strict=True))


def test_spline_is_natural_inside_and_straight_outside():
    knots, heights = np.array([-1.0, 0, 0.5, 3]), np.array([2.0, -1, 0, 4])
    spline, oracle = NaturalSpline(knots, heights), CubicSpline(knots, heights, bc_type="natural")
    inside, steps = np.linspace(-1, 3, 41), np.array([0.1, 5, 1e3])
    assert_allclose(spline(inside), oracle(inside), atol=1e-12)
    assert_allclose(spline(3 + steps), 4 + oracle(3, 1) * steps)
    assert_allclose(spline(-1 - steps), 2 - oracle(-1, 1) * steps)


def test_reweighting_reaches_the_loss_of_the_linear_programme():
    rng = np.random.default_rng(0)
    parents = rng.normal(size=(300, 2))
    target = np.sin(parents[:, 0]) + parents[:, 1] ** 2 + 0.3 * rng.standard_t(2, 300)
    design = np.hstack([spline_basis(column, choose_knots(column)) for column in parents.T])
    best = np.abs(target - QuantileRegressor(alpha=0).fit(design, target).predict(design)).mean()
    ours = np.abs(target - predict(fit_additive(parents, target, limit_leverage=False), parents))
    assert best - 1e-9 <= ours.mean() <= 1.002 * best


def test_median_loss_ignores_wild_targets_and_squared_loss_does_not():
    rng = np.random.default_rng(1)
    parents = rng.normal(size=(400, 1))
    target = 2 * parents[:, 0] + 0.1 * rng.normal(size=400) + 1e6 * (np.arange(400) < 20)
    grid = np.linspace(-1.5, 1.5, 7)[:, None]
    assert_allclose(predict(fit_additive(parents, target), grid), 2 * grid[:, 0], atol=0.06)
    assert predict(fit_additive(parents, target, median=False), grid).mean() > 1e3


def test_one_wild_parent_bends_the_curve_only_without_the_leverage_limit():
    rng = np.random.default_rng(2)
    parents = rng.normal(size=(400, 1))
    target = 2 * parents[:, 0] + 0.1 * rng.normal(size=400)
    parents[0] = 9999
    at = np.array([[4.0]])
    assert predict(fit_additive(parents, target), at)[0] == pytest.approx(8, abs=0.3)
    assert predict(fit_additive(parents, target, limit_leverage=False), at)[0] < 6


def test_binary_rare_and_repeated_parents_are_fitted():
    rng = np.random.default_rng(3)
    switch, rare = rng.integers(2, size=300), np.arange(300) < 4
    parents = np.column_stack([switch, switch, rare]).astype(float)
    target = 3.0 * switch - 2.0 * rare
    assert_allclose(predict(fit_additive(parents, target), parents), target, atol=1e-3)


def test_tabulated_density_matches_the_plain_sum_of_kernels():
    residuals = np.random.default_rng(4).gamma(3, size=500)
    noise = KernelNoise(residuals, bandwidth=0.3)
    kept = sorted(residuals, key=lambda r: abs(r - np.median(residuals)))[:495]
    points = np.r_[np.linspace(-12, 25, 400), -300, 1e3]
    plain = logsumexp(norm.logpdf(points[:, None], kept, 0.3), axis=1) - np.log(495)
    assert_allclose(noise.log_density(points), plain, atol=0.01, rtol=0.01)
    assert noise.peak == pytest.approx(plain.max(), abs=0.01)
    assert trapezoid(np.exp(noise.log_density(points[:400])), points[:400]) == pytest.approx(
        1, 5e-3
    )


def test_draws_have_the_moments_of_the_density():
    rng = np.random.default_rng(5)
    residuals = rng.exponential(size=2000)
    draws = KernelNoise(residuals, bandwidth=0.8, trim=0).draw(20_000, rng)
    assert draws.mean() == pytest.approx(residuals.mean(), abs=0.01)
    assert draws.var() == pytest.approx(residuals.var() + 0.64, rel=0.04)
