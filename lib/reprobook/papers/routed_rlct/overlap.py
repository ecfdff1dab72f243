"""The overlap J = E[exp(-(sqrt(A) q2 - z)^2 / 2)] of the likelihood with a prior on q2.

Each function takes z and log A as arrays that broadcast, and returns log J in their common shape.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logsumexp

from reprobook.checks import finite_array, positive_number
from reprobook.errors import InputError

Array = NDArray[np.float64]
Density = Callable[[Array], Array]


def smooth_overlap(z: ArrayLike, log_precision: ArrayLike, scale: float = 1.0) -> Array:
    """log J for the prior N(0, scale^2), by the closed form (13)."""
    return _gaussian_overlap(*_in_logs(z, log_precision, scale))


def routed_overlap(z: ArrayLike, log_precision: ArrayLike, scale: float = 1.0) -> Array:
    """log J for Gaussian u and delta: the average (14) over the gate, taken in t = log |u|."""
    log_z2, log_signal = _in_logs(z, log_precision, scale)

    def log_integrand(t: Array) -> Array:
        log_gate_density = np.log(2 / np.pi) / 2 + t - np.exp(2 * t) / 2
        return log_gate_density + _gaussian_overlap(log_z2, log_signal + 2 * t)

    with np.errstate(over="ignore"):  # far from its peak the integrand underflows harmlessly
        start, stop = _window(log_integrand, log_z2, log_signal)
        nodes = max(200, int(np.max(stop - start) / 0.1))
        t, step = np.linspace(start, stop, nodes, retstep=True)
        return logsumexp(log_integrand(t), axis=0) + np.log(step)  # the trapezoid rule


def density_overlap(
    z: ArrayLike, log_precision: ArrayLike, density: Density, edges: Sequence[float] = (0, np.inf)
) -> Array:
    """log J for any even `density` of q2, by quadrature within 12 standard errors of the estimate.

    `edges` rise from 0 to the end of the support and include every kink. The density may be
    singular at 0. It must not vary so fast that it drags the posterior out of that range.
    """
    z, log_precision = _broadcast(z, log_precision)
    if len(edges) < 2 or edges[0] != 0 or not (np.diff(edges) >= 0).all() or edges[-1] == 0:
        raise InputError(f"edges must rise from 0 to the end of the support, not {edges!r}.")
    size, root = np.abs(z)[..., None, None], np.exp(log_precision / 2)[..., None, None]
    centre = np.minimum(size, edges[-1] * root)
    cuts = np.clip(np.array(edges)[:, None] * root, centre - 12, centre + 12)  # [..., edges, 1]
    widths = np.diff(cuts, axis=-2)

    # The tanh-sinh rule crowds its nodes towards the ends of each piece, where the trouble is.
    grid, step = np.linspace(-3.2, 3.2, 161, retstep=True)
    position = expit(np.pi * np.sinh(grid))
    weights = widths * step * np.pi * np.cosh(grid) * position * position[::-1]
    w = cuts[..., :-1, :] + widths * position  # sqrt(A) |q2|, [..., pieces, nodes]
    mass = weights * density(np.where(widths > 0, w, root) / root) / root
    both_signs = np.logaddexp(-((w - size) ** 2) / 2, -((w + size) ** 2) / 2)
    with np.errstate(divide="ignore"):
        return logsumexp(both_signs + np.log(np.where(widths > 0, mass, 0)), axis=(-2, -1))


def _gaussian_overlap(log_z2: Array, log_signal: Array) -> Array:
    """Equation (13) from log z^2 and log(A tau^2), neither of which can overflow."""
    log_spread = np.logaddexp(0, log_signal)
    with np.errstate(over="ignore"):
        return -(log_spread + np.exp(log_z2 - log_spread)) / 2


def _window(
    log_integrand: Callable[[Array], Array], log_z2: Array, log_signal: Array
) -> tuple[Array, Array]:
    """The range of t outside which the integrand of (14) is below exp(-40) of its peak.

    Its logarithm is concave in u^2, so there is one peak. It is a long plateau on linear data and a
    narrow spike on strongly curved data, and no fixed grid suits both.
    """

    def rising(t: Array) -> NDArray[np.bool_]:
        log_spread = np.logaddexp(0, log_signal + 2 * t)
        return np.logaddexp(-2 * t - log_spread, log_z2 + log_signal - 2 * log_spread) > 0

    low, high = -np.maximum(log_signal, 0) / 2 - 60, np.logaddexp(0, log_z2) / 2 + 4
    peak = _bisect(rising, low, high)
    floor = log_integrand(peak) * (1 + 1e-12) - 40  # the factor clears rounding in a huge value
    start = _bisect(lambda t: log_integrand(t) < floor, low, peak)
    stop = _bisect(lambda t: log_integrand(t) >= floor, peak, high)
    return start, stop


def _bisect(holds: Callable[[Array], NDArray[np.bool_]], low: Array, high: Array) -> Array:
    """Where a condition that holds at `low` stops holding, element by element."""
    for _ in range(60):
        middle = (low + high) / 2
        below = holds(middle)
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return (low + high) / 2


def _in_logs(z: ArrayLike, log_precision: ArrayLike, scale: float) -> tuple[Array, Array]:
    """log z^2 and log(A scale^2)."""
    z, log_precision = _broadcast(z, log_precision)
    with np.errstate(divide="ignore"):
        return 2 * np.log(np.abs(z)), log_precision + 2 * np.log(positive_number("scale", scale))


def _broadcast(z: ArrayLike, log_precision: ArrayLike) -> tuple[Array, Array]:
    z, log_precision = finite_array("z", z), finite_array("log_precision", log_precision)
    try:
        z, log_precision = np.broadcast_arrays(z, log_precision)
    except ValueError:
        raise InputError(
            f"z and log_precision must have shapes that broadcast, "
            f"not {list(z.shape)} and {list(log_precision.shape)}."
        ) from None
    return z, log_precision
