"""`log_evidence` against an oracle that shares neither its algebra nor its quadrature."""

import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
from scipy.special import k0e, logsumexp
from scipy.stats import multivariate_normal, norm

from reprobook.errors import InputError
from reprobook.papers.routed_rlct import log_evidence
from reprobook.papers.routed_rlct.model import route
from reprobook.papers.routed_rlct.summary import summarise

PRIORS = ("linear", "smooth", "routed")
X = np.array([-1, -0.5, 0, 0.5, 1])
Y = np.array([-0.8, -0.1, 0.3, 0.9, 1.1])


def oracle(x, y, noise_std, repeats=1):
    """The three log evidences from the n x n covariance in 120 digits and the Bessel density."""
    with mp.workdps(120):
        n, sigma = len(x), mp.mpf(noise_std)
        line = mp.matrix([[1, float(value)] for value in x])
        square, y = mp.matrix([mp.mpf(value) ** 2 for value in x]), mp.matrix(y.tolist())
        covariance = sigma**2 / repeats * mp.eye(n) + line * line.T
        # Identical copies of each row act as one row with less noise, up to this constant.
        constant = -n * ((repeats - 1) * mp.log(2 * mp.pi * sigma**2) + mp.log(repeats)) / 2

        def gaussian(matrix):
            misfit = (y.T * matrix**-1 * y)[0]
            return constant - (n * mp.log(2 * mp.pi) + mp.log(mp.det(matrix)) + misfit) / 2

        linear, smooth = gaussian(covariance), gaussian(covariance + square * square.T)
        a, b = ((square.T * covariance**-1 * vector)[0] for vector in (square, y))
        b = abs(b)  # the prior is even
        mode = max(b - 1, 0) / a
        top = b * mode - a * mode**2 / 2 - mode

        def integrand(q):
            with mp.workdps(120):
                return mp.exp(b * q - a * q**2 / 2 - abs(q) - top) * k0e(float(abs(q))) / width

        width = min(1 / mp.sqrt(a), 1 / abs(1 - b) if b < 1 else mp.inf)
        cuts = {mode + width * step for step in (-60, -8, 0, 8, 60)}
        cuts = sorted(cuts | {mp.mpf(0)} if mode < 60 * width else cuts)

        def piece(low, high):
            def on_unit_interval(position):
                with mp.workdps(120):
                    return integrand(low + (high - low) * position) * (high - low)

            with mp.workdps(20):
                return mp.quad(on_unit_interval, [0, 1], maxdegree=5)

        area = sum(map(piece, cuts[:-1], cuts[1:]))
        return [float(v) for v in (linear, smooth, linear + top + mp.log(area * width / mp.pi))]


NOISE = np.random.default_rng(0).normal(size=5)
HARD_CASES = {
    "ordinary": (X, Y, 1.0),
    "huge z": (X, 3 * X**2 + 1e-6 * NOISE, 1e-6),
    "curvature far in the prior's tail": (X, -1e5 * X**2 + NOISE, 1.0),
    "curvature 1e12": (X, 1e12 * X**2, 1e-3),
    "weak data in conflict with the prior": (X, 3e3 * X**2, 30.0),
    "tiny noise on a line": (X, 0.3 + 0.8 * X + 1e-14 * NOISE, 1e-14),
    "noise far below rounding": (X, 0.25 + X + X**2 / 2, 1e-30),
    "misfit": (X, Y, 1e-7),
    "one row": (X[:1], Y[:1], 0.1),
    "one distinct input": (np.full(5, 0.7), 2 + 1e-9 * NOISE, 1e-9),
    "two distinct inputs": (np.sign(X + 0.1), np.sign(X + 0.1) + 1e-10 * NOISE, 1e-10),
    "inputs far from the origin": (1e8 + X, Y, 0.01),
    "tiny inputs": (1e-12 * X, Y, 1.0),
    "huge inputs": (1e12 * X, Y, 1.0),
    "huge noise": (X, Y, 1e9),
}


@pytest.mark.parametrize("case", HARD_CASES)
def test_matches_the_high_precision_oracle(case):
    x, y, noise_std = HARD_CASES[case]
    ours = [log_evidence(x, y, prior=prior, noise_std=noise_std) for prior in PRIORS]
    assert ours == pytest.approx(oracle(x, y, noise_std), rel=1e-12, abs=1e-10)


@pytest.mark.parametrize("seed", range(8))
def test_matches_the_oracle_on_random_scales(seed):
    rng = np.random.default_rng(seed)
    spread, curvature, noise_std = 10 ** rng.uniform([-3, -6, -8], [3, 4, 2])
    x = spread * rng.normal(size=4)
    y = rng.normal() + curvature * x**2 + noise_std * rng.normal(size=4)
    ours = [log_evidence(x, y, prior=prior, noise_std=noise_std) for prior in PRIORS]
    assert ours == pytest.approx(oracle(x, y, noise_std), rel=1e-12, abs=1e-10)


def test_many_rows():
    y, repeats = 0.3 + 2 * X**2 + 1e-5 * NOISE, 40_000
    ours = log_evidence(
        np.repeat(X, repeats), np.repeat(y, repeats), prior="routed", noise_std=1e-4
    )
    assert ours == pytest.approx(oracle(X, y, 1e-4, repeats)[2], rel=1e-13)


def test_precision_beyond_the_range_of_floats():
    y = X**2 / 2
    routed, smooth = (log_evidence(X, y, prior=p, noise_std=1e-250) for p in ("routed", "smooth"))
    density_ratio = k0e(0.5) * np.exp(-0.5) / np.pi / norm.pdf(0.5)
    assert routed - smooth == pytest.approx(np.log(density_ratio), abs=1e-10)


def test_matches_monte_carlo_over_the_gate_and_experts():
    weights = np.random.default_rng(0).normal(size=(4, 400_000, 1))
    log_likelihood = norm.logpdf(Y - route(*weights, X)).sum(axis=1)
    estimate = logsumexp(log_likelihood) - np.log(len(log_likelihood))
    assert log_evidence(X, Y, prior="routed") == pytest.approx(estimate, abs=0.015)


def test_prior_scales():
    covariance = 0.25 * np.eye(5) + 9 * (1 + np.outer(X, X)) + 4 * np.outer(X**2, X**2)
    ours = log_evidence(X, Y, prior="smooth", noise_std=0.5, line_scale=3, curvature_scale=2)
    assert ours == pytest.approx(multivariate_normal(cov=covariance).logpdf(Y), abs=1e-12)
    # A change of the unit of y scales every prior and adds a Jacobian.
    scaled = log_evidence(X, 8 * Y, prior="routed", noise_std=8, line_scale=8, curvature_scale=8)
    assert scaled + 5 * np.log(8) == pytest.approx(log_evidence(X, Y, prior="routed"), abs=1e-12)


@pytest.mark.parametrize("prior", PRIORS)
def test_inputs_at_zero_say_nothing_about_curvature(prior):
    expected = multivariate_normal(cov=np.eye(5) + 1).logpdf(Y)
    assert log_evidence([0] * 5, list(Y), prior=prior) == pytest.approx(expected, abs=1e-12)


def test_summary_worked_by_hand():
    _, z, log_precision = summarise(X, Y)
    assert np.exp(log_precision) == pytest.approx(13 / 12)
    assert z == pytest.approx(-1 / 12 / np.sqrt(13 / 12))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": [0, 1, np.nan, 2, 3]}, r"x\[2\] is NaN"),
        ({"y": [0, np.inf, 1, 2, 3]}, r"y\[1\] is infinite"),
        ({"x": X[:, None]}, "x must have shape"),
        ({"y": Y[:4]}, r"y must have shape \[5\]"),
        ({"x": [], "y": []}, "x is empty"),
        ({"prior": "router"}, "Did you mean 'routed'"),
        ({"prior": None}, "Unknown prior"),
        ({"noise_std": 0}, "noise_std must"),
        ({"noise_std": np.nan}, "noise_std must"),
        ({"line_scale": -1}, "line_scale must"),
        ({"curvature_scale": np.inf}, "curvature_scale must"),
        ({"noise_std": 1e-200}, "Rescale"),
        ({"y": X**2, "noise_std": 1e-200, "prior": "linear"}, "Rescale"),
    ],
)
def test_refuses_bad_input_by_name(change, message):
    with pytest.raises(InputError, match=message):
        log_evidence(**{"x": X, "y": Y, "prior": "routed"} | change)


@pytest.mark.slow
def test_importing_the_package_leaves_torch_alone():
    code = "import sys, reprobook.papers.routed_rlct; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
