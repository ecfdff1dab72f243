"""Two independent routes to the posterior: sampling the weights, and quadrature over q2."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.integrate import cumulative_trapezoid

from reprobook.checks import finite_array, positive_number, whole_number
from reprobook.papers.routed_rlct.model import route
from reprobook.papers.routed_rlct.overlap import Array, Density
from reprobook.papers.routed_rlct.summary import Summary


def sample_weights(
    x: ArrayLike,
    y: ArrayLike,
    noise_std: float,
    *,
    chains: int,
    sweeps: int,
    rng: np.random.Generator,
    fibre_moves: bool = True,
) -> Array:
    """The last states [4, chains] of independent Metropolis chains on (b, a, u, delta).

    x and y have shape [n]. The four priors are N(0, 1), and each chain starts from them.
    """
    inputs = finite_array("x", x, ("n",))[:, None]
    responses = finite_array("y", y, (len(inputs),))[:, None]
    noise_std = positive_number("noise_std", noise_std)
    chains, sweeps = whole_number("chains", chains), whole_number("sweeps", sweeps)

    def log_posterior(weights: Array) -> Array:
        b, a, u, delta = weights
        residuals = (responses - route(b, a, u, delta, inputs)) / noise_std  # [n, chains]
        return -((residuals**2).sum(axis=0) + (weights**2).sum(axis=0)) / 2

    weights = rng.normal(size=(4, chains))
    current = log_posterior(weights)
    finest = min(noise_std / np.sqrt(len(inputs)), 1.0)
    for _ in range(sweeps):
        for move in range(5 if fibre_moves else 4):
            proposal = weights.copy()
            if move < 4:  # one weight, with a step between the data's scale and the prior's
                proposal[move] += 2 * finest ** rng.random(chains) * rng.normal(size=chains)
            else:  # (u, delta) -> (c u, delta / c) keeps q2 and has Jacobian 1
                c = rng.choice([-1, 1], chains) * np.exp(rng.normal(size=chains))
                proposal[2:] *= [c, 1 / c]
            proposed = log_posterior(proposal)
            accept = proposed - current > -rng.exponential(size=chains)
            weights = np.where(accept, proposal, weights)
            current = np.where(accept, proposed, current)
    return weights


def curvature_cdf(curvature: ArrayLike, summary: Summary, density: Density) -> Array:
    """Pr(q2 <= curvature | data) under the prior `density`, which may be singular at 0.

    The grid covers 12 standard errors around the estimate and is good to about 1e-5.
    """
    points = finite_array("curvature", curvature)
    _, z, log_precision = finite_array("summary", summary, (3,))
    root = np.exp(log_precision / 2)
    near_zero = np.geomspace(1e-10, 1, 4000)
    w = np.concatenate([z + np.linspace(-12, 12, 8000), near_zero, -near_zero])  # sqrt(A) q2
    w = np.unique(w[(w != 0) & (np.abs(w - z) <= 12)])
    mass = cumulative_trapezoid(np.exp(-((w - z) ** 2) / 2) * density(w / root), w, initial=0)
    return np.interp(points * root, w, mass / mass[-1])
