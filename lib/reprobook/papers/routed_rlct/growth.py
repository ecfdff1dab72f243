"""Grow a data set to any size without storing its rows, and fit rates to what is measured on it."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reprobook.checks import finite_array
from reprobook.errors import InputError


def grow_means(truth: ArrayLike, sizes: ArrayLike, rng: np.random.Generator) -> NDArray[np.float64]:
    """Mean responses [sizes, k] at k inputs, as one data set with unit noise grows through `sizes`.

    `truth` [k] holds the true function's values. Each input receives a share 1/k of the rows, so at
    size n each mean has the variance k/n.
    """
    truth = finite_array("truth", truth, ("k",))
    repeats = _rising_sizes(sizes, at_least=1)[:, None] / len(truth)
    new_repeats = np.diff(repeats, axis=0, prepend=0)
    new_noise = np.sqrt(new_repeats) * rng.normal(size=(len(repeats), len(truth)))
    return truth + new_noise.cumsum(axis=0) / repeats


def fit_rlct(sizes: ArrayLike, free_energy: ArrayLike) -> tuple[float, float]:
    """(lambda, m) by a least-squares fit of (4) to `free_energy` [sizes]."""
    log_n = np.log(_rising_sizes(sizes, at_least=3))
    free_energy = finite_array("free_energy", free_energy, (len(log_n),))
    terms = np.column_stack([log_n, -np.log(log_n), np.ones_like(log_n)])
    threshold, log_power, _ = np.linalg.lstsq(terms, free_energy)[0]
    return float(threshold), float(1 + log_power)


def _rising_sizes(sizes: ArrayLike, at_least: int) -> NDArray[np.float64]:
    sizes = finite_array("sizes", sizes, ("sizes",))
    if len(sizes) < at_least or (np.diff(sizes, prepend=1) <= 0).any():
        raise InputError(f"sizes must be {at_least} or more rising numbers above 1.")
    return sizes
