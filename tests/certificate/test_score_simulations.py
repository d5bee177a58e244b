"""The bounds on a quantile, on the precision at the top and on calibration, at their worst cases.

Each runs beside a planted bug, which must fail more often than δ.
"""

import functools
import math

import numpy as np
import pytest
from scipy import stats

from pacbayes_sklearn._evidence.base import HoldOut
from pacbayes_sklearn._evidence.ranking import Quantile
from pacbayes_sklearn.metrics import Calibration, TopPrecision
from pacbayes_sklearn.metrics._designs import Rows
from pacbayes_sklearn.metrics._sample import Sample

pytestmark = pytest.mark.slow
DELTA = 0.2
LOG_DELTA = math.log(DELTA)


def assert_holds_and_catches_the_bug(trial, n_trials):
    rng = np.random.default_rng(0)
    real, planted = np.sum([trial(rng) for _ in range(n_trials)], axis=0)
    assert real <= stats.binom.isf(1e-3, n_trials, DELTA) < planted


@pytest.mark.parametrize(("n", "share"), [(16, 0.9), (100, 0.9), (301, 0.5), (1000, 0.99)])
def test_the_exact_chance_that_a_quantile_is_too_small(n, share):
    """Errors without ties are the worst case. The planted bug takes the next error down."""
    rank = Quantile.of(np.arange(1.0, n + 1), share).bound_at(LOG_DELTA)
    real, planted = (stats.beta.cdf(share, r, n + 1 - r) for r in (rank, rank - 1))
    assert real <= DELTA < planted


def test_the_precision_at_the_top_holds_for_its_threshold():
    """Precision falls steeply with the score, and scores tie.

    The planted bug makes the claim about the rows that tie with the threshold too.
    """
    atoms, chances = np.arange(4.0), np.array([0.5, 0.3, 0.1, 0.1])
    positive = np.array([0.1, 0.3, 0.6, 0.8])
    bound = functools.cache(HoldOut.bound_at)

    def error_among(kept):
        return 1 - chances[kept] @ positive[kept] / chances[kept].sum()

    def trial(rng):
        atom = rng.choice(4, 300, p=chances)
        sample = Sample(y=1 * (rng.random(300) < positive[atom]), scores=atoms[atom])
        try:
            metric = TopPrecision(0.2, label=1)._settled(sample)
        except ValueError:  # ties took too much off the share, so nothing is claimed
            return False, False
        claim = bound(metric._evidence(sample, Rows()), LOG_DELTA)
        return [
            claim < error_among(k) for k in (atoms > metric.threshold, atoms >= metric.threshold)
        ]

    assert_holds_and_catches_the_bug(trial, 500)


def test_the_bins_of_a_calibrated_model_hold_together():
    """The planted bug gives each bin the whole δ."""
    metric, rates = Calibration(4, label=1), np.array([0.2, 0.4, 0.6, 0.8])

    def trial(rng):
        scores = rng.choice(rates, 2000)
        bins = metric._evidence(Sample(y=1 * (rng.random(2000) < scores), scores=scores), Rows())
        intervals = (bins.intervals(log) for log in (LOG_DELTA, LOG_DELTA + math.log(4)))
        return [np.any((rates < low) | (rates > high)) for low, high in intervals]

    assert_holds_and_catches_the_bug(trial, 150)
