"""The marginal likelihood of a one-dimensional regression under three priors on its curvature."""

import math

from numpy.typing import ArrayLike

from reprobook.checks import positive_number
from reprobook.errors import InputError, unknown_name
from reprobook.papers.routed_rlct.overlap import routed_overlap, smooth_overlap
from reprobook.papers.routed_rlct.summary import summarise

PRIORS = ("routed", "smooth", "linear")


def log_evidence(
    x: ArrayLike,
    y: ArrayLike,
    *,
    prior: str,
    noise_std: float = 1.0,
    line_scale: float = 1.0,
    curvature_scale: float = 1.0,
) -> float:
    """log p(y | x) for y = b + a x + q2 x^2 + Gaussian noise, with b, a and q2 integrated out.

    The difference of two calls is a log Bayes factor. Sums over rows are exact, so tiny noise and
    degenerate designs cost no accuracy; they take a few seconds for each million rows.

    Args:
        x: Inputs, shape [n]. They are used as given, so standardise them if the priors should
            not depend on their units.
        y: Responses, shape [n].
        prior: The prior on the curvature q2. "routed" is the product of two centred Gaussians,
            which a gate and two experts induce; "smooth" is one Gaussian; "linear" fixes q2 at 0.
        noise_std: The known standard deviation of the noise.
        line_scale: The standard deviation of the centred Gaussian priors on b and a.
        curvature_scale: The prior standard deviation of q2, for "routed" and "smooth".

    Raises:
        InputError: An argument is not finite, has the wrong shape or is unknown, or the result is
            below the range of a float.
    """
    if not isinstance(prior, str) or prior not in PRIORS:
        raise unknown_name("prior", prior, PRIORS)
    curvature_scale = positive_number("curvature_scale", curvature_scale)
    log_peak, z, log_precision = summarise(x, y, noise_std, line_scale)

    if prior == "linear" or log_precision == -math.inf:  # at x = 0 the curvature has no effect
        result = log_peak - z * z / 2
    else:
        overlap = routed_overlap if prior == "routed" else smooth_overlap
        result = log_peak + float(overlap(z, log_precision, curvature_scale))
    if not math.isfinite(result):
        raise InputError(
            "y is too large beside noise_std for a float to hold the result. Rescale the data."
        )
    return result
