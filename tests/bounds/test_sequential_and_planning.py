"""Stopping when proved, and planning a test's size."""

import math

import numpy as np
import pytest
from scipy import stats

from pacbayes_sklearn.bounds import _planning
from pacbayes_sklearn.bounds._planning import RateTest, rows_needed


def proved_by_bets(failures, n, limit):
    gains = np.array([limit - 1, limit])
    growth = _planning.log_growth(gains, [failures, n - failures], limit)
    return _planning.is_proved(growth, math.log(0.05))


def proved_by_peeking(failures, n, limit):
    """A planted bug: the fixed-size bound, read after every row."""
    return stats.binom.cdf(failures, n, limit) <= 0.05


def chances_of_stopping(proved, rate, limit, n_rows):
    """The exact chance of passing at each row."""
    running, passed, stops = np.ones(1), 0, np.zeros(n_rows)
    for n in range(1, n_rows + 1):
        running = np.convolve(running, [1 - rate, rate])
        while proved(passed, n, limit):
            stops[n - 1] += running[passed]
            running[passed], passed = 0, passed + 1
    return stops


def test_a_rate_at_its_limit_rarely_passes_however_often_one_looks():
    assert 0.03 < chances_of_stopping(proved_by_bets, 0.2, 0.2, 2000).sum() <= 0.05
    assert chances_of_stopping(proved_by_peeking, 0.2, 0.2, 300).sum() > 0.15


@pytest.mark.parametrize(("rate", "planned"), [(0.02, 76), (0.04, 154), (0.05, 239)])
def test_it_takes_fewer_rows_than_a_plan_that_knows_the_rate(rate, planned):
    assert stats.binom.cdf(stats.binom.ppf(0.05, planned, 0.1) - 1, planned, rate) >= 0.9
    stops = chances_of_stopping(proved_by_bets, rate, 0.1, 1500)
    assert stops.sum() > 0.9999
    assert stops @ np.arange(1, 1501) < planned


def test_every_bet_is_fair_at_the_limit_for_weighted_losses():
    losses, weights = np.array([0, 0.25, 1]), np.array([1, 0.2, 0.5])
    chances = np.array([0.5, 0.3, 0.2])
    limit = (chances * weights) @ losses / (chances @ weights)
    gains = weights * (limit - losses)
    factors = [np.exp(_planning.log_growth(gains, row, limit)) for row in np.eye(3)]
    assert chances @ factors == pytest.approx(np.ones(_planning.N_BETS))
    at_the_start = np.zeros(_planning.N_BETS)  # the wealth is then exactly 1
    assert _planning.is_proved(at_the_start, 1e-9)
    assert not _planning.is_proved(at_the_start, -1e-9)


def chances_by_brute_force(test, n_rows):
    """The chance of not passing at 0, 1, ... rows, from every outcome's beta quantile."""
    n, k = np.arange(n_rows)[:, None], np.arange(int(test.limit * n_rows))
    passes = stats.beta.cdf(test.limit, k + 1, np.maximum(n - k, 1)) >= 1 - test.delta
    given = 1 - (stats.binom.pmf(k, n, test.rate) * (passes & (k < n))).sum(axis=1)
    return stats.binom.pmf(n.T, n, test.share) @ given


@pytest.mark.parametrize(
    "tests",
    [
        [RateTest(0.05, 0.1, 0.05)],
        [RateTest(0.0, 0.05, 0.05)],
        [RateTest(0.38, 0.5, 0.01)],
        [RateTest(0.8, 0.9, 0.05)],
        [RateTest(0.05, 0.2, 0.05, share=0.15)],
        [RateTest(0.03, 0.1, 0.05, share=0.98)],
        [RateTest(0.1, 0.2, 0.05), RateTest(0.1, 0.3, 0.05, share=0.25)],
    ],
)
def test_a_plan_is_the_size_from_which_the_power_stays_high_enough(tests):
    chances = sum(chances_by_brute_force(test, 480) for test in tests)
    for power in 0.5, 0.8, 0.9:
        assert rows_needed(tests, power) == np.flatnonzero(chances > 1 - power).max() + 1 < 400


def test_a_plan_beyond_ten_million_rows_is_none():
    assert rows_needed([RateTest(0.09999, 0.1, 0.05)], 0.8) is None
