import numpy as np
import pytest
from scipy import stats

from reprobook import InputError
from reprobook.evidence import (
    OUT_OF_REACH,
    Interval,
    above,
    all_of,
    below,
    exact,
    mean_interval,
    paired_interval,
    proportion_interval,
    within,
)


@pytest.mark.parametrize("level", [0.8, 0.95])
@pytest.mark.parametrize("n", [2, 5, 100])
def test_t_intervals_match_scipy(n, level):
    first, second = np.random.default_rng(n).normal(size=(2, n))
    for ours, theirs in [
        (mean_interval(first, level), stats.ttest_1samp(first, 0)),
        (paired_interval(first, second, level), stats.ttest_rel(first, second)),
    ]:
        low, high = theirs.confidence_interval(level)
        assert (ours.estimate, ours.low, ours.high) == pytest.approx(((low + high) / 2, low, high))


@pytest.mark.parametrize(("k", "n"), [(0, 1), (0, 20), (7, 20), (20, 20)])
def test_wilson_interval_matches_scipy(k, n):
    ours = proportion_interval(k, n)
    assert (ours.low, ours.high) == pytest.approx(
        stats.binomtest(k, n).proportion_ci(0.95, "wilson")
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda: mean_interval([1.0]),
        lambda: mean_interval([1.0, np.nan]),
        lambda: mean_interval([1.0, 2.0], level=95),
        lambda: paired_interval([1, 2, 3], [1, 2]),
        lambda: proportion_interval(3, 2),
        lambda: Interval(0, 1, -1),
        lambda: exact(0.3),
        lambda: all_of(),
        lambda: all_of("reproduced", True),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(InputError):
        call()


@pytest.mark.parametrize(
    ("low", "high", "is_above", "is_below", "is_within"),
    [
        (0.2, 0.8, "reproduced", "not-reproduced", "reproduced"),
        (-0.2, 0.8, "inconclusive", "inconclusive", "inconclusive"),
        (-0.8, -0.2, "not-reproduced", "reproduced", "not-reproduced"),
        (1.2, 1.8, "reproduced", "not-reproduced", "not-reproduced"),
        (0.0, 0.0, "not-reproduced", "not-reproduced", "reproduced"),  # a tie is no win
    ],
)
def test_verdicts_on_an_interval(low, high, is_above, is_below, is_within):
    interval = Interval((low + high) / 2, low, high)
    assert (above(interval), below(interval)) == (is_above, is_below)
    assert within(interval, 0, 1) == is_within


def test_a_claim_is_as_weak_as_its_weakest_part():
    assert all_of(exact(True), exact(np.True_)) == "reproduced"
    assert all_of(exact(True), OUT_OF_REACH) == "out-of-reach"
    assert all_of(exact(True), "inconclusive") == "inconclusive"
    assert all_of("inconclusive", exact(False)) == "not-reproduced"
