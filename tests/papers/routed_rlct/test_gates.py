"""Evidence for sigmoid gates and for inputs in several dimensions."""

import numpy as np
import pytest
from scipy.special import expit, logsumexp
from scipy.stats import multivariate_normal

from reprobook.errors import InputError
from reprobook.papers.routed_rlct import log_evidence
from reprobook.papers.routed_rlct.gates import GATES, log_ratio, log_ratio_given_gate

RNG = np.random.default_rng(0)
X, Y, U = RNG.normal(size=(7, 2)), RNG.normal(size=(3, 7)), RNG.normal(size=(2, 2))


@pytest.mark.parametrize("gate", GATES)
def test_a_fixed_gate_matches_the_full_gaussian(gate):
    linear = 0.49 * np.eye(7) + 1 + X @ X.T
    for u, ours in zip(U, log_ratio_given_gate(X, Y, 0.7, U, gate), strict=True):
        tilt = X @ u if gate == "affine" else expit(4 * X @ u) - 0.5
        gated = linear + np.outer(tilt, tilt) * (X @ X.T + (gate == "sigmoid with offset"))
        top, bottom = (multivariate_normal(cov=matrix).logpdf(Y) for matrix in (gated, linear))
        np.testing.assert_allclose(ours, top - bottom, atol=1e-10)


@pytest.mark.parametrize("noise_std", [1, 1e-2, 1e-6])
def test_the_affine_gate_in_one_dimension_is_the_routed_prior(noise_std):
    x, y = X[:, 0], 0.3 + 0.8 * X[:, 0] + noise_std * Y[0]
    routed, linear = (
        log_evidence(x, y, prior=p, noise_std=noise_std) for p in ("routed", "linear")
    )
    assert log_ratio(x[:, None], [y], noise_std, [[1]]) == pytest.approx(routed - linear, abs=1e-6)


@pytest.mark.parametrize("gate", GATES)
def test_polar_quadrature_matches_monte_carlo_over_the_gate(gate):
    angles = np.pi * np.arange(32) / 32
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    draws = np.random.default_rng(1).normal(size=(40_000, 2))
    expected = logsumexp(log_ratio_given_gate(X, Y, 1, draws, gate), axis=0) - np.log(len(draws))
    np.testing.assert_allclose(log_ratio(X, Y, 1, directions, gate), expected, atol=0.015)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: log_ratio_given_gate(X[:, 0], Y, 1, U), "x must have shape"),
        (lambda: log_ratio_given_gate(X, Y.T, 1, U), "y must have shape"),
        (lambda: log_ratio_given_gate(X, Y, 1, U * np.nan), "u must be finite"),
        (lambda: log_ratio_given_gate(X, Y, 1, U, "sigmod"), "Did you mean 'sigmoid'"),
        (lambda: log_ratio_given_gate(X, Y, 1e-12, U), "noise_std"),
        (lambda: log_ratio(X, Y, 1, [[1, 1]]), "length 1"),
        (lambda: log_ratio(X, Y, 1, [[1]]), "directions must have shape"),
    ],
)
def test_refuses_bad_input_by_name(call, message):
    with pytest.raises(InputError, match=message):
        call()
