"""Evidence for other gates and for inputs in d dimensions.

The model is f(x) = b + a.x + (g(u.x) - 1/2) (delta.x + delta0), with N(0, 1) priors throughout.
Given u it is linear in every other weight, so only u needs quadrature. Results are log ratios to
the evidence of the linear model.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import logsumexp
from scipy.stats import chi

from reprobook.checks import finite_array, positive_number
from reprobook.errors import InputError, unknown_name

GATES = ("affine", "sigmoid", "sigmoid with offset")  # only the last has delta0


def log_ratio_given_gate(
    x: ArrayLike, y: ArrayLike, noise_std: float, u: ArrayLike, gate: str = "affine"
) -> NDArray[np.float64]:
    """Log ratios [gates, sets] for inputs x [k, d], responses y [sets, k] and u [gates, d]."""
    x = finite_array("x", x, ("k", "d"))
    y = finite_array("y", y, ("sets", len(x)))
    u = finite_array("u", u, ("gates", x.shape[1]))
    if gate not in GATES:
        raise unknown_name("gate", gate, GATES)
    if positive_number("noise_std", noise_std) < 1e-8 * max(1, np.abs(y).max()):
        raise InputError("noise_std must be at least 1e-8 of max(1, |y|), or rounding takes over.")

    line = np.column_stack([np.ones(len(x)), x])
    basis, singular_values, _ = np.linalg.svd(line, full_matrices=False)
    absorbed = 1 - noise_std / np.hypot(noise_std, singular_values)

    def whiten(columns: NDArray[np.float64]) -> NDArray[np.float64]:
        """Multiply by the inverse root of the linear model's covariance."""
        return (columns - (basis * absorbed) @ (basis.T @ columns)) / noise_std

    tilt = u @ x.T if gate == "affine" else np.tanh(2 * u @ x.T) / 2  # g - 1/2, [gates, k]
    features = whiten(tilt[..., None] * (line if gate == "sigmoid with offset" else x))
    root = np.linalg.cholesky(np.eye(features.shape[-1]) + features.mT @ features)
    explained = np.linalg.solve(root, features.mT @ whiten(y.T))  # [gates, features, sets]
    log_root = np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
    return (explained**2).sum(axis=1) / 2 - log_root[:, None]


def log_ratio(
    x: ArrayLike, y: ArrayLike, noise_std: float, directions: ArrayLike, gate: str = "affine"
) -> NDArray[np.float64]:
    """Log ratios [sets] for u ~ N(0, I), whose direction is one of `directions` [count, d].

    The length of u is integrated by the trapezoid rule in its logarithm. The grid is fixed, which
    suits standardised inputs and responses close to a linear function.
    """
    x = finite_array("x", x, ("k", "d"))
    k, d = x.shape
    directions = finite_array("directions", directions, ("count", d))
    if not np.allclose(np.linalg.norm(directions, axis=1), 1):
        raise InputError("directions must have rows of length 1.")
    resolution = min(positive_number("noise_std", noise_std) / np.sqrt(k), 1.0)

    step = 0.2
    t = np.arange(2.4, np.log(resolution) - 3 - 18 / d, -step)[:, None]  # log |u|
    log_weights = chi.logpdf(np.exp(t), d) + t + np.log(step / len(directions))
    terms = [
        log_weights + log_ratio_given_gate(x, y, noise_std, np.exp(t) * direction, gate)
        for direction in directions
    ]
    return logsumexp(terms, axis=(0, 1))
