"""The densities that priors on the gate and the experts induce on the curvature q2 = u delta."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import k0

from reprobook.checks import finite_array, positive_number
from reprobook.errors import InputError


def routed_density(curvature: ArrayLike, scale: float = 1.0) -> NDArray[np.float64]:
    """Density (8) of u delta for centred Gaussian factors; `scale` is its standard deviation."""
    size = np.abs(finite_array("curvature", curvature))
    scale = positive_number("scale", scale)
    return k0(size / scale) / (np.pi * scale)


def box_density(curvature: ArrayLike, gate_floor: float = 0.0) -> NDArray[np.float64]:
    """Density (9) of u delta for a uniform prior on gate_floor <= |u| <= 1, |delta| <= 1."""
    size = np.abs(finite_array("curvature", curvature))
    if not 0 <= finite_array("gate_floor", gate_floor, ()) < 1:
        raise InputError(f"gate_floor must lie in [0, 1), not {gate_floor!r}.")
    with np.errstate(divide="ignore"):  # the density is infinite at 0 when gate_floor is 0
        return -np.log(np.clip(size, gate_floor, 1)) / (2 * (1 - gate_floor))
