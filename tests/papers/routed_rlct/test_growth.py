"""Growing data sets, and the fit of (lambda, m)."""

import numpy as np
import pytest

from reprobook.errors import InputError
from reprobook.papers.routed_rlct.growth import fit_rlct, grow_means


def test_means_have_the_law_of_running_averages():
    k, repeats = 50_000, np.array([1, 4, 100])
    means = grow_means(np.full(k, 2.0), k * repeats, np.random.default_rng(0))
    np.testing.assert_allclose(means.mean(axis=1), 2, atol=0.02)
    np.testing.assert_allclose(np.cov(means), 1 / np.maximum.outer(repeats, repeats), rtol=0.15)


def test_fit_recovers_the_exponents_of_an_exact_law():
    sizes = np.geomspace(1e3, 1e9, 7)
    evidence = 5 * sizes**-2.5 * np.log(sizes) ** 2
    assert fit_rlct(sizes, -np.log(evidence)) == pytest.approx((2.5, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: grow_means([0, np.nan], [10], None), "truth"),
        (lambda: grow_means([0, 1], [100, 10], None), "sizes"),
        (lambda: fit_rlct([10, 100], [1, 2]), "sizes must be 3 or more"),
        (lambda: fit_rlct([1, 10, 100], [1, 2, 3]), "above 1"),
        (lambda: fit_rlct([10, 100, 1000], [1, 2]), "free_energy must have shape"),
    ],
)
def test_refuses_bad_input_by_name(call, message):
    with pytest.raises(InputError, match=message):
        call()
