"""The induced densities and their overlaps with the likelihood."""

from functools import partial

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import k0e
from scipy.stats import norm

from reprobook.errors import InputError
from reprobook.papers.routed_rlct.overlap import density_overlap, routed_overlap, smooth_overlap
from reprobook.papers.routed_rlct.priors import box_density, routed_density

Z = np.array([0, -0.4, 1.5, 4])[:, None]
LOG_PRECISION = np.log([1, 1e2, 1e6, 1e12, 1e100])


@pytest.mark.parametrize("scale", [0.5, 1, 3])
def test_routed_density_has_the_moments_of_a_product(scale):
    for power, expected in [(0, 1), (2, scale**2), (4, 9 * scale**4)]:
        half = quad(lambda q, p=power: q**p * routed_density(q, scale), 0, 60 * scale)[0]
        assert 2 * half == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("floor", [0, 0.25])
def test_box_density_matches_sampled_products(floor):
    rng = np.random.default_rng(0)
    products = rng.uniform(floor, 1, 200_000) * rng.uniform(-1, 1, 200_000)
    for edge in (0.01, 0.2, 0.7, 1.5):
        mass = 2 * quad(box_density, 0, edge, args=(floor,))[0]
        assert mass == pytest.approx(np.mean(np.abs(products) < edge), abs=0.004)


def test_routed_overlap_has_a_closed_form_at_zero():
    precision = np.geomspace(1e-8, 1e200, 40)
    expected = np.log(k0e(1 / (4 * precision)) / np.sqrt(2 * np.pi * precision))
    np.testing.assert_allclose(routed_overlap(0, np.log(precision)), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("overlap", "density"), [(routed_overlap, routed_density), (smooth_overlap, norm.pdf)]
)
def test_integrating_over_curvature_agrees(overlap, density):
    np.testing.assert_allclose(
        density_overlap(Z, LOG_PRECISION, density), overlap(Z, LOG_PRECISION), rtol=0, atol=1e-9
    )


@pytest.mark.parametrize("floor", [0, 1e-4, 0.25])
@pytest.mark.parametrize(("z", "precision"), [(0.3, 2.0), (-2, 1e4), (1, 1e9), (9, 16.0)])
def test_box_overlap_matches_an_integral_over_the_gate(floor, z, precision):
    def given_log_gate(t):  # delta is uniform, so its integral is a normal probability
        reach = np.exp(t) * np.sqrt(precision)
        return norm.cdf(reach - abs(z)) - norm.cdf(-reach - abs(z))

    area = quad(given_log_gate, np.log(floor or 1e-16), 0, epsabs=0, epsrel=1e-10)[0]
    expected = np.log(area * np.sqrt(np.pi / 2 / precision) / (1 - floor))
    density = partial(box_density, gate_floor=floor)
    ours = density_overlap(z, np.log(precision), density, (0, floor, 1))
    assert ours == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: routed_density([np.nan]), "curvature"),
        (lambda: routed_density(1, scale=0), "scale"),
        (lambda: box_density(0.1, gate_floor=1), "gate_floor"),
        (lambda: box_density(0.1, gate_floor=np.nan), "gate_floor"),
        (lambda: routed_overlap(np.nan, 1), "z must be finite"),
        (lambda: smooth_overlap(1, np.nan), "log_precision must be finite"),
        (lambda: routed_overlap([1, 2], [1, 2, 3]), "shapes that broadcast"),
        (lambda: density_overlap(1, 1, norm.pdf, (0, 2, 1)), "edges"),
        (lambda: density_overlap(1, 1, norm.pdf, (0, np.nan)), "edges"),
    ],
)
def test_refuses_bad_input_by_name(call, message):
    with pytest.raises(InputError, match=message):
        call()
