"""The bound from a judge's labels for all rows and true labels for a few."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

from pacbayes_sklearn.bounds import _rates
from pacbayes_sklearn.bounds._rates import judged_bound

LOG_DELTA = math.log(0.05)


def worst_failure_chance(bound, sizes, n_rest, delta):
    """The exact chance that the bound is below the truth, at its worst over a grid of truths."""
    shape = (n_rest + 1, sizes[0] + 1, sizes[1] + 1)
    bounds = np.reshape(
        [
            bound(rest + sizes[0], n_rest + sum(sizes), counts, sizes, math.log(delta))
            for rest, *counts in np.ndindex(shape)
        ],
        shape,
    )
    grid = np.linspace(0, 1, 20)
    masses = [stats.binom.pmf(np.arange(n), n - 1, grid[:, None]) for n in shape]
    return max(
        (bounds < grid[i] * grid[j] + (1 - grid[i]) * grid[k])
        @ masses[2][k]
        @ masses[1][j]
        @ masses[0][i]
        for i, j, k in itertools.product(range(len(grid)), repeat=3)
    )


def trusting_the_share(n_accused, n_rows, counts, sizes, log_delta):
    """A planted bug: the accused share is taken as known."""
    rest, n_rest = n_accused - sizes[0], n_rows - sum(sizes)
    return judged_bound(
        1000 * rest + sizes[0], 1000 * n_rest + sum(sizes), counts, sizes, log_delta
    )


@pytest.mark.slow
def test_it_fails_at_most_delta_of_the_time_whatever_the_judge():
    assert 0.35 < worst_failure_chance(judged_bound, (1, 2), 6, delta=0.4) <= 0.4
    assert worst_failure_chance(trusting_the_share, (1, 2), 6, delta=0.4) > 0.42


@pytest.mark.parametrize("size", [0, 1, 7, 200, 5000])
def test_two_grid_points_stand_in_for_every_rate_between_them(size):
    counts = np.arange(size + 1)[:, None]
    for count in {0, size // 3, size}:
        rate = _rates._Rate(count, size, log_tail=-8)
        low, high = rate._range
        truths = np.r_[np.linspace(low, high, 15)[1:-1], np.geomspace(0.1, 9, 15) * rate.slack]
        truths = truths[(low <= truths) & (truths <= high)]
        log_odds = np.log(rate.grid / (1 - rate.grid))
        place = np.interp(np.log(truths / (1 - truths)), log_odds, np.arange(len(log_odds)))
        before = np.minimum(place.astype(int), len(log_odds) - 2)
        a, b, t = rate.grid[before], rate.grid[before + 1], place - before
        assert np.abs((1 - t) * a + t * b - truths).max() <= rate.slack
        logs = [counts * np.log(p) + (size - counts) * np.log1p(-p) for p in (truths, a, b)]
        assert (logs[0] - (1 - t) * logs[1] - t * logs[2]).max() <= _rates._GRID_COST


def test_a_good_judge_multiplies_the_labels_and_a_useless_one_costs_little():
    def plain(n):
        return stats.beta.isf(0.05, 0.1 * n + 1, 0.9 * n)

    assert 0.1 < judged_bound(500, 5000, (18, 2), (20, 180), LOG_DELTA) < plain(2 * 200)
    assert plain(230) < judged_bound(500, 5000, (2, 18), (20, 180), LOG_DELTA) < plain(0.9 * 200)


def test_with_many_rows_it_is_the_normal_limit():
    w, p1, p0, n, n_rest = 0.2, 0.7, 0.05, 50_000, 200_000
    variance = (w * p1 * (1 - p1) + (1 - w) * p0 * (1 - p0)) / n
    variance += (p1 - p0) ** 2 * w * (1 - w) / n_rest
    bound = judged_bound(50_000, n + n_rest, (7000, 2000), (10_000, 40_000), LOG_DELTA)
    assert (bound - 0.18) / math.sqrt(variance) == pytest.approx(1.66, abs=0.04)


@pytest.mark.slow
def test_it_grows_as_delta_falls():
    levels = [-0.1, -1, -2.99, -3, -3.001, -8, -24.9, -25.1, -60, -900]
    bounds = [judged_bound(60, 400, (5, 2), (7, 33), level) for level in levels]
    assert (np.diff(bounds) >= 0).all()
    assert bounds[0] < 0.2 < bounds[3] < 0.4 < bounds[-1] <= 1


@pytest.mark.parametrize(("n_accused", "sizes"), [(0, (0, 100)), (5000, (100, 0))])
def test_a_judge_that_always_says_the_same_gives_about_the_binomial_bound(n_accused, sizes):
    bound = judged_bound(n_accused, 5000, (sizes[0] // 10, sizes[1] // 10), sizes, LOG_DELTA)
    assert 0 <= bound - stats.beta.isf(0.05, 11, 90) < 0.003


def test_with_few_unlabelled_rows_it_is_the_binomial_bound():
    bound = judged_bound(25, 250, (9, 1), (10, 90), LOG_DELTA)
    assert bound == pytest.approx(stats.beta.isf(0.05, 11, 90))
    assert judged_bound(25, 250, (0, 0), (0, 0), LOG_DELTA) == 1


def test_counts_that_no_sample_gives_are_refused():
    with pytest.raises(ValueError, match="cannot be a sample"):
        judged_bound(5, 1000, (3, 1), (10, 90), LOG_DELTA)
