"""Noise laws: a kernel density estimate for fitted models, a Gaussian for worked examples."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from reprobook.papers.root_cause.regression import Array

# In bandwidths. Without a limit, one wild value would round away the rest of its row's cost.
FARTHEST = 1e5
STEPS_PER_BANDWIDTH = 8


def log_mean_exp(logs: Array) -> Array:
    """log(mean(exp(logs))) over the last axis, without overflow."""
    top = logs.max(axis=-1)
    gaps = np.maximum(logs - top[..., None], -100)  # smaller terms add nothing, and are slow
    return top + np.log(np.exp(gaps).mean(axis=-1))


def _mid_levels(count: int) -> Array:
    return (np.arange(count) + 0.5) / count


@dataclass(frozen=True)
class GaussianNoise:
    """N(0, deviation²)."""

    deviation: float

    @property
    def peak(self) -> float:
        """The largest log density."""
        return float(-np.log(self.deviation * np.sqrt(2 * np.pi)))

    def log_density(self, points: Array) -> Array:
        return self.peak - 0.5 * (points / self.deviation) ** 2

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Evenly spaced quantiles, in random order."""
        return self.deviation * rng.permutation(ndtri(_mid_levels(count)))


class KernelNoise:
    """A Gaussian kernel density estimate, tabulated so that a look-up does not depend on n.

    The share `trim` of `residuals` [n] that lies farthest from their median is left out.
    """

    def __init__(self, residuals: Array, bandwidth: float, trim: float = 0.01) -> None:
        middle = np.median(residuals)
        nearest = np.argsort(np.abs(residuals - middle), kind="stable")
        self.kept = residuals[nearest[: int(len(residuals) * (1 - trim))]]
        self.bandwidth = bandwidth
        self._step = bandwidth / STEPS_PER_BANDWIDTH
        # Residuals within one step of each other share a kernel, placed at their mean.
        steps = np.round((self.kept - middle) / self._step)
        _, bins, counts = np.unique(steps, return_inverse=True, return_counts=True)
        self._centres = np.bincount(bins, self.kept) / counts
        self._log_peaks = np.log(counts / len(self.kept)) + GaussianNoise(bandwidth).peak
        margin, reach = 25 * STEPS_PER_BANDWIDTH, 500 * STEPS_PER_BANDWIDTH
        grid = np.arange(max(steps.min() - margin, -reach), min(steps.max() + margin, reach))
        self._start = middle + grid[0] * self._step
        kernels = self._log_kernels(middle + grid[:, None] * self._step, np.arange(len(counts)))
        self._table = log_mean_exp(kernels) + np.log(len(counts))
        self._slopes = np.diff(self._table)
        self.peak = float(self._table.max())

    def log_density(self, points: Array) -> Array:
        """Interpolated in the table, and beyond its ends taken from the nearest kernel."""
        position = (points - self._start) / self._step
        inside = position.clip(0, len(self._slopes) - 1)
        index = inside.astype(np.intp)
        result = self._table.take(index) + (inside - index) * self._slopes.take(index)
        beyond = inside != position
        if beyond.any():
            far = points[beyond]
            nearest = np.searchsorted((self._centres[1:] + self._centres[:-1]) / 2, far)
            result[beyond] = self._log_kernels(far, nearest)
        return result

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """A stratified sample: evenly spaced quantiles of the residuals, plus kernel noise."""
        blur = GaussianNoise(self.bandwidth).draw(count, rng)
        return rng.permutation(np.quantile(self.kept, _mid_levels(count))) + blur

    def _log_kernels(self, points: Array, kernels: NDArray[np.intp]) -> Array:
        distance = np.minimum(np.abs(points - self._centres[kernels]) / self.bandwidth, FARTHEST)
        return self._log_peaks[kernels] - 0.5 * distance**2
