"""How many rows it takes to prove that failure rates are below their limits, with a given power."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # its slow submodules load on first use
from numpy.typing import NDArray

from ._numerics import Floats, first

MOST_ROWS = 10_000_000
_TAIL = 1e-10  # a chance that is too small to change a plan
_KNOTS_PER_SD = 4

Sizes = NDArray[np.int64]


@dataclass(frozen=True)
class RateTest:
    """The binomial bound's test of a rate against a `limit`, when the rate is truly `rate`."""

    rate: float
    limit: float
    delta: float
    share: float = 1.0  # the chance that a row counts: for recall, that it is positive

    def chance_unproved(self, sizes: Sizes) -> Floats:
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

    def _given_counted(self, counted: Sizes) -> Floats:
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
