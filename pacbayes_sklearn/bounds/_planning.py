"""Proving that a mean loss is below a limit: the rows that it takes, and when a test may stop."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # its slow submodules load on first use
from numpy.typing import ArrayLike

from ._numerics import MARGIN, Floats, Integers, first

MOST_ROWS = 10_000_000
_TAIL = 1e-10  # a chance that is too small to change a plan
_KNOTS_PER_SD = 4


@dataclass(frozen=True)
class RateTest:
    """The binomial bound's test of a rate against a `limit`, when the rate is truly `rate`."""

    rate: float
    limit: float
    delta: float
    share: float = 1.0  # the chance that a row counts: for recall, that it is positive

    def chance_unproved(self, sizes: Integers) -> Floats:
        """The chance that the bound exceeds the limit, for each of these rising numbers of rows."""
        if self.share == 1:
            return self._given_counted(sizes)
        # A random number of counted rows blurs the curve, so that a few points of it suffice.
        blur = math.sqrt(sizes[0] * (1 - self.share) / self.share)
        knots = np.unique(np.r_[sizes[:: max(1, int(blur / _KNOTS_PER_SD))], sizes[-1]])
        least = int(scipy.stats.binom.ppf(_TAIL, knots[0], self.share))
        counted = np.arange(least, int(scipy.stats.binom.isf(_TAIL, knots[-1], self.share)) + 1)
        given = self._given_counted(counted)
        chances = np.array([scipy.stats.binom.pmf(counted, n, self.share) @ given for n in knots])
        if len(knots) == len(sizes):
            return chances
        return scipy.interpolate.CubicSpline(knots, chances)(sizes)

    def _given_counted(self, counted: Integers) -> Floats:
        most_failures = scipy.stats.binom.ppf(self.delta, counted, self.limit) - 1
        return scipy.stats.binom.sf(most_failures, counted, self.rate)

    @property
    def longest_relapse(self) -> int:
        """Within this many more rows the power may fall back, as failures come in whole numbers.

        One failure is worth about 2 / (limit - rate) counted rows. This allows for two.
        """
        return math.ceil(4 / (self.limit - self.rate) / self.share)


def rows_needed(tests: Sequence[RateTest], power: float) -> int | None:
    """The number of rows from which all tests pass together with at least this probability.

    It is exact for one test. For several, their chances of not passing are added, which is safe
    however they depend on each other. None if it takes more than `MOST_ROWS`.
    """

    def is_enough(n_rows: int) -> bool:
        return sum(test.chance_unproved(np.array([n_rows]))[0] for test in tests) <= 1 - power

    enough = first(is_enough, MOST_ROWS)
    if enough is None:
        return None
    in_doubt = [test for test in tests if test.chance_unproved(np.array([enough]))[0] > _TAIL]
    sizes = enough + np.arange(max((test.longest_relapse for test in in_doubt), default=1))
    chances = sum((test.chance_unproved(sizes) for test in in_doubt), np.zeros(len(sizes)))
    return int(sizes[chances > 1 - power].max(initial=enough - 1)) + 1


# Evidence that may be read after every batch is the wealth of someone who starts with 1 and bets on
# a low mean. If the mean is at the limit or above it, the wealth ever reaches 1/δ with probability
# at most δ ("Stopping when proved" in docs/maths.md). Stored files depend on these constants.
N_BETS = 24
# Each bet is the best one for a rate whose log odds lie this far below the limit's.
_DROPS = np.geomspace(0.01, 4, N_BETS)
# Small drops take so many rows to prove that few users wait, so their bets get less of the wealth.
_SHARES = np.minimum(_DROPS / 0.25, 1) ** 2
_LOG_SHARES = np.log(_SHARES / _SHARES.sum())


def log_growth(gains: Floats, counts: ArrayLike, limit: float) -> Floats:
    """Each bet's log wealth, after `counts` rows with each of these `gains`, in any order.

    A gain is weight·(limit - loss). Losses and weights lie in [0, 1], and the limit strictly
    inside. The mean that is tested is E[weight·loss] / E[weight].
    """
    stakes = -np.expm1(-_DROPS) / (1 - limit + limit * np.exp(-_DROPS))  # below 1 / (1 - limit)
    return np.asarray(counts) @ np.log1p(np.outer(gains, stakes))


def is_proved(growth: ArrayLike, log_delta: float) -> bool:
    """Whether the wealth of all bets has reached 1/δ, by more than rounding could explain."""
    log_wealth = float(np.logaddexp.reduce(_LOG_SHARES + np.asarray(growth)))
    return log_wealth >= -log_delta * (1 + 1000 * MARGIN)
