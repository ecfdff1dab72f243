"""Reduce a data set to the three numbers that its evidence depends on.

The reduction subtracts sums of squares that nearly cancel when the noise is small or the design is
nearly degenerate. Every float is a fraction, so we do it in exact arithmetic and round at the end.
"""

import math
from fractions import Fraction
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reprobook.checks import finite_array, positive_number
from reprobook.errors import InputError

_BLOCK_ROWS = 2**14  # bounds the memory that Python's integers take


class Summary(NamedTuple):
    """With the line integrated out, the likelihood of q2 is C exp(-(sqrt(A) q2 - z)^2 / 2)."""

    log_peak: float
    """log C."""
    z: float
    """The estimate of the curvature, in standard errors."""
    log_precision: float
    """log A. It is minus infinity when every x is 0."""


def summarise(
    x: ArrayLike, y: ArrayLike, noise_std: float = 1.0, line_scale: float = 1.0
) -> Summary:
    """The terms of (11) for x [n] and y [n], with intercept and slope N(0, line_scale^2)."""
    inputs = finite_array("x", x, ("n",))
    responses = finite_array("y", y, (len(inputs),))
    noise_std = positive_number("noise_std", noise_std)
    line_variance = Fraction(positive_number("line_scale", line_scale)) ** 2

    gram = _exact_gram(inputs, responses) / Fraction(noise_std) ** 2  # of 1, x, x^2 and y
    determinant = Fraction(1)
    for _ in ("intercept", "slope"):  # completing the square integrates one coefficient out
        pivot = gram[0, 0] + 1 / line_variance
        determinant *= pivot * line_variance
        gram = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:] / pivot)
    (precision, score), (_, line_misfit) = gram
    z_squared = score**2 / precision if precision else Fraction(0)

    try:
        misfit = float(line_misfit - z_squared)
        z = math.exp(_log(z_squared) / 2) * (-1 if score < 0 else 1)
    except OverflowError:
        raise InputError(
            "y is too large beside noise_std for a float to hold the result. Rescale the data."
        ) from None
    log_normaliser = len(inputs) * (math.log(2 * math.pi) / 2 + math.log(noise_std))
    return Summary(-log_normaliser - (_log(determinant) + misfit) / 2, z, _log(precision))


def _exact_gram(x: NDArray[np.float64], y: NDArray[np.float64]) -> NDArray[np.object_]:
    """Inner products [4, 4] of the columns 1, x, x^2 and y, as fractions."""
    gram = np.zeros((4, 4), dtype=object)
    for start in range(0, len(x), _BLOCK_ROWS):
        whole_x, x_unit = _as_integers(x[start : start + _BLOCK_ROWS])
        whole_y, y_unit = _as_integers(y[start : start + _BLOCK_ROWS])
        columns = [np.ones_like(whole_x), whole_x, whole_x * whole_x, whole_y]
        units = [Fraction(1), x_unit, x_unit**2, y_unit]
        for i, j in combinations_with_replacement(range(4), 2):
            gram[i, j] = gram[j, i] = gram[i, j] + columns[i] @ columns[j] * units[i] * units[j]
    return gram


def _as_integers(values: NDArray[np.float64]) -> tuple[NDArray[np.object_], Fraction]:
    """Python integers, and the unit by which they must be multiplied to give `values` exactly."""
    mantissas, exponents = np.frexp(values)
    lowest = int(exponents.min())
    digits = np.ldexp(mantissas, 53).astype(np.int64).astype(object)
    return digits << (exponents - lowest).astype(object), Fraction(2) ** (lowest - 53)


def _log(value: Fraction) -> float:
    """The logarithm of a fraction that may lie outside the range of floats."""
    if value == 0:
        return -math.inf
    bits = value.numerator.bit_length() - value.denominator.bit_length()
    return math.log(value / Fraction(2) ** bits) + bits * math.log(2)
