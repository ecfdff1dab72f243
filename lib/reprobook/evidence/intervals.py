"""Confidence intervals for a mean, a paired difference and a proportion."""

import math
from dataclasses import dataclass

from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

from reprobook.checks import finite_array, whole_number
from reprobook.errors import InputError


@dataclass(frozen=True)
class Interval:
    """An estimate with its bounds. `f"{interval:.2f}"` gives `0.52 [0.48, 0.56]`."""

    estimate: float
    low: float
    high: float

    def __post_init__(self) -> None:
        finite_array("an interval", [self.estimate, self.low, self.high])
        if self.low > self.high:
            raise InputError(f"An interval's low end {self.low} exceeds its high end {self.high}.")

    def __format__(self, spec: str) -> str:
        spec = spec or ".3g"
        return f"{self.estimate:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


def mean_interval(values: ArrayLike, level: float = 0.95) -> Interval:
    """Student's t interval for the mean of independent `values` [n], n >= 2."""
    sample = finite_array("values", values, ("n",))
    if len(sample) < 2:
        raise InputError("An interval needs at least 2 values, not 1.")
    mean = float(sample.mean())
    standard_error = sample.std(ddof=1) / math.sqrt(len(sample))
    half = float(stdtrit(len(sample) - 1, _upper_quantile(level)) * standard_error)
    return Interval(mean, mean - half, mean + half)


def paired_interval(first: ArrayLike, second: ArrayLike, level: float = 0.95) -> Interval:
    """The t interval for the mean of `first` [n] - `second` [n], paired by seed or data set."""
    left = finite_array("first", first, ("n",))
    return mean_interval(left - finite_array("second", second, left.shape), level)


def proportion_interval(successes: int, trials: int, level: float = 0.95) -> Interval:
    """Wilson's interval, which keeps a width even when none or all of the trials succeed."""
    n = whole_number("trials", trials)
    k = whole_number("successes", successes, minimum=0)
    if k > n:
        raise InputError(f"successes ({k}) cannot exceed trials ({n}).")
    z = float(ndtri(_upper_quantile(level)))
    centre = (k + z**2 / 2) / (n + z**2)
    half = z * math.sqrt(k * (n - k) / n + z**2 / 4) / (n + z**2)
    return Interval(k / n, centre - half if k else 0.0, centre + half if k < n else 1.0)


def _upper_quantile(level: float) -> float:
    if not 0 < level < 1:
        raise InputError(f"level must lie strictly between 0 and 1, not {level!r}.")
    return (1 + level) / 2
