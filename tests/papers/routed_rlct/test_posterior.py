"""The sampler, the quadrature posterior and the optimiser."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import kstest, norm

from reprobook.errors import InputError
from reprobook.papers.routed_rlct.model import route
from reprobook.papers.routed_rlct.posterior import curvature_cdf, sample_weights
from reprobook.papers.routed_rlct.priors import routed_density
from reprobook.papers.routed_rlct.summary import Summary, summarise
from reprobook.papers.routed_rlct.training import fit_mode

X = np.linspace(-1, 1, 5)
Y = np.array([-0.8, -0.1, 0.3, 0.9, 1.1])


def test_the_gate_and_experts_form_a_quadratic():
    b, a, u, delta, x = np.random.default_rng(0).normal(size=(5, 100))
    np.testing.assert_allclose(route(b, a, u, delta, x), b + a * x + u * delta * x**2, atol=1e-13)


def test_cdf_under_a_gaussian_prior_is_gaussian():
    points, z, precision = np.linspace(-1, 1, 21), 1.5, 24.0
    expected = norm.cdf(points, z * np.sqrt(precision) / (precision + 1), (precision + 1) ** -0.5)
    ours = curvature_cdf(points, Summary(0.0, z, np.log(precision)), norm.pdf)
    np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_cdf_under_the_routed_prior_matches_importance_sampling():
    weights = np.random.default_rng(0).normal(size=(4, 300_000))
    shares = softmax(norm.logpdf(Y[:, None] - route(*weights, X[:, None])).sum(axis=0))
    points = np.array([-0.5, -0.05, 0, 0.05, 0.5])
    expected = (weights[2] * weights[3] <= points[:, None]) @ shares
    ours = curvature_cdf(points, summarise(X, Y), routed_density)
    np.testing.assert_allclose(ours, expected, atol=0.006)


@pytest.mark.slow
@pytest.mark.parametrize("fibre_moves", [True, False])
def test_the_sampler_finds_the_routed_posterior_and_not_the_smooth_one(fibre_moves):
    rng, summary = np.random.default_rng(0), summarise(X, Y, 0.3)
    _, _, u, delta = sample_weights(
        X, Y, 0.3, chains=4000, sweeps=150, rng=rng, fibre_moves=fibre_moves
    )
    assert kstest(curvature_cdf(u * delta, summary, routed_density), "uniform").pvalue > 1e-3
    assert kstest(curvature_cdf(u * delta, summary, norm.pdf), "uniform").pvalue < 1e-10
    assert kstest(u, delta).pvalue > 1e-3  # the two factors are exchangeable


@pytest.mark.slow
@pytest.mark.parametrize("noise_std", [1.0, 0.05])
def test_the_mode_soft_thresholds_the_curvature(noise_std):
    _, z, log_precision = summarise(X, Y, noise_std)
    error = np.exp(-log_precision / 2)
    _, _, u, delta = fit_mode(X, Y, noise_std, [1, -1, 0.5, 2])
    assert u * delta == pytest.approx(np.sign(z) * max(abs(z) - error, 0) * error, abs=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sample_weights(X, Y[:3], 1, chains=2, sweeps=2, rng=None), "y must have shape"),
        (lambda: sample_weights(X * np.nan, Y, 1, chains=2, sweeps=2, rng=None), "x must be"),
        (lambda: sample_weights(X, Y, 1, chains=0, sweeps=2, rng=None), "chains"),
        (lambda: curvature_cdf([np.nan], summarise(X, Y), norm.pdf), "curvature"),
        (lambda: curvature_cdf([0], summarise(0 * X, Y), norm.pdf), "summary"),
        (lambda: fit_mode(X, Y, 1, [1, 2, 3]), "start must have shape"),
        (lambda: fit_mode(X, Y * np.nan, 1, np.ones(4)), "y must be finite"),
    ],
)
def test_refuses_bad_input_by_name(call, message):
    with pytest.raises(InputError, match=message):
        call()
