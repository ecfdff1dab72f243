"""The decision rules that turn a check or an interval into a verdict."""

import numpy as np

from reprobook.errors import InputError, unknown_name
from reprobook.evidence.intervals import Interval
from reprobook.records import VERDICTS, Verdict

OUT_OF_REACH: Verdict = "out-of-reach"


def exact(holds: bool | np.bool_) -> Verdict:
    """The verdict of a check that has no sampling error."""
    if not isinstance(holds, bool | np.bool_):
        raise InputError(f"exact() takes True or False, not {holds!r}.")
    return "reproduced" if holds else "not-reproduced"


def above(interval: Interval, bound: float = 0.0) -> Verdict:
    """The verdict on the claim that the quantity exceeds `bound`."""
    return _decide(holds=interval.low > bound, fails=interval.high <= bound)


def below(interval: Interval, bound: float = 0.0) -> Verdict:
    """The verdict on the claim that the quantity is less than `bound`."""
    return _decide(holds=interval.high < bound, fails=interval.low >= bound)


def within(interval: Interval, low: float, high: float) -> Verdict:
    """The verdict on the claim that the quantity lies between `low` and `high`."""
    if not low <= high:
        raise InputError(f"within() needs low <= high, not {low} and {high}.")
    return _decide(
        holds=low <= interval.low and interval.high <= high,
        fails=interval.high < low or high < interval.low,
    )


def all_of(*verdicts: Verdict) -> Verdict:
    """The verdict on a claim with several parts, which is that of its weakest part."""
    if not verdicts:
        raise InputError("all_of() needs at least one verdict.")
    weakest_first = ["not-reproduced", "inconclusive", "out-of-reach", "reproduced"]
    return min(map(checked_verdict, verdicts), key=weakest_first.index)


def checked_verdict(verdict: Verdict) -> Verdict:
    if verdict not in VERDICTS:
        raise unknown_name("verdict", verdict, VERDICTS)
    return verdict


def _decide(holds: bool, fails: bool) -> Verdict:
    return "reproduced" if holds else "not-reproduced" if fails else "inconclusive"
