"""Bounds on two rates and on many: their exact chance of failing, beside a planted bug's."""

import functools
import itertools
import math

import numpy as np
import pytest
from scipy import special, stats

from pacbayes_sklearn.bounds import _rates, binomial_bound, two_rate_bound
from pacbayes_sklearn.bounds._rates import (
    largest_gap_bound,
    largest_ratio_bound,
    ratio_bound,
    sum_bound,
    weighted_mean_bound,
)

LOG_DELTA = math.log(0.05)
# Each bound, and the true value at an array of rates.
FUNCTIONS = {
    "sum": (lambda k, n, log: sum_bound(k, n, (0.3, 0.7), log), lambda p: p @ [0.3, 0.7]),
    "gap": (lambda k, n, log: sum_bound(k, n, (1, -1), log), lambda p: p @ [1, -1]),
    "ratio": (ratio_bound, lambda p: p[:, 0] / p[:, 1]),
}


def worst_failure(bound, truth, sizes, n_points):
    """The largest chance that `bound` is below `truth`, over a grid of rates, by enumeration."""
    outcomes = np.array(list(itertools.product(*(range(n + 1) for n in sizes))))
    bounds = np.array([bound(counts) for counts in outcomes])
    axis = np.linspace(1e-6, 1 - 1e-6, n_points)
    rates = np.array(list(itertools.product(axis, repeat=len(sizes))))
    chances = math.prod(
        stats.binom.pmf(np.arange(n + 1), n, rates[:, [i]])[:, outcomes[:, i]]
        for i, n in enumerate(sizes)
    )
    return (chances * (bounds < truth(rates)[:, None])).sum(axis=1).max()


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_two_rates_fail_almost_delta_of_the_time_and_no_more(name, monkeypatch):
    """The planted bug reports the approximate limit that ranks the outcomes."""
    (bound, truth), sizes = FUNCTIONS[name], (6, 11)

    def failure():
        return worst_failure(lambda k: bound(k, sizes, LOG_DELTA), truth, sizes, 150)

    def approximate(function, first, second, _):
        scale = 0.7 if name == "sum" else 1
        return scale * function.rank(*first.seen, *second.seen)

    assert 0.045 < failure() <= 0.05
    monkeypatch.setattr(_rates, "_search", approximate)
    assert failure() > 0.06


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_bound_is_buehlers_by_brute_force(name):
    """Sizes are large enough that the bound sums over only some of the counts."""
    (bound, truth), k, n, z = FUNCTIONS[name], (60, 90), (300, 200), 1.645
    p1, p2 = np.arange(301)[:, None] / 300, np.arange(201) / 200

    def distance(p, size, side):
        spread = z * np.sqrt(p * (1 - p) / size + z * z / 4 / size**2)
        return np.abs((p + z * z / 2 / size + side * spread) / (1 + z * z / size) - p)

    def limit(w1, w2):
        margins = w1 * distance(p1, 300, 1), w2 * distance(p2, 200, np.sign(w2))
        return w1 * p1 + w2 * p2 + np.hypot(*margins)

    weights = {"sum": (0.3, 0.7), "gap": (1, -1)}.get(name)
    if name == "ratio":  # the weight at which the observed limit is 0
        weights = 1, -next(r for r in np.arange(0.55, 0.6, 1e-3) if limit(1, -r)[k] < 0)
    no_higher = limit(*weights) <= limit(*weights)[k] + 1e-12
    axes = np.linspace(0.12, 0.3, 600), np.linspace(0.33, 0.57, 600)
    laws = [stats.binom.pmf(np.arange(m + 1), m, a[:, None]) for m, a in zip(n, axes, strict=True)]
    plausible = np.nonzero(laws[0] @ no_higher @ laws[1].T > 0.05)
    expected = truth(np.c_[axes[0][plausible[0]], axes[1][plausible[1]]]).max()
    assert expected <= bound(k, n, LOG_DELTA) <= expected + 0.004


@pytest.mark.parametrize(
    ("k", "n"), [((45, 105), (150, 350)), ((10, 40), (100, 400)), ((2e5, 1e5), (5e5, 5e5))]
)
def test_a_gap_is_nearly_as_tight_as_the_normal_interval(k, n):
    p = np.divide(k, n)
    normal = stats.norm.isf(0.05) * np.sqrt(np.sum(p * (1 - p) / n))
    margin = two_rate_bound(k, n_samples=n, weights=(1, -1), delta=0.05) - (p[0] - p[1])
    assert 1 < margin / normal < 1.2


@pytest.mark.parametrize(
    "bound",
    [
        *(functools.partial(bound, (3, 1), (20, 9)) for bound, _ in FUNCTIONS.values()),
        functools.partial(largest_gap_bound, (3, 0, 4), (20, 9, 9)),
        functools.partial(weighted_mean_bound, (3, 0, 40), (20, 90, 900), (0.2, 0.3, 0.5)),
    ],
)
def test_bounds_grow_as_delta_falls_and_ignore_rounding(bound):
    logs = -np.array([1e-6, 0.5, 3, 3.01, 10, 29.99, 30.01, 200, 900])
    bounds = [bound(log) for log in logs]
    assert bounds == sorted(bounds)
    assert bounds[0] < bounds[2] < bounds[-1]
    assert bound(-3 - 1e-13) == pytest.approx(bounds[2], rel=1e-12)


def test_a_rate_without_rows_or_weight_costs_no_delta():
    alone = stats.beta.isf(0.05, 4, 17)
    assert sum_bound((3, 0), (20, 0), (0.5, 0.5), LOG_DELTA) == pytest.approx((alone + 1) / 2)
    assert sum_bound((5, 3), (9, 20), (0, 2), LOG_DELTA) == pytest.approx(2 * alone)
    assert sum_bound((3, 0), (20, 0), (1, -1), LOG_DELTA) == pytest.approx(alone)
    assert sum_bound((0, 0), (0, 0), (1, 2), LOG_DELTA) == 3
    assert ratio_bound((0, 3), (0, 20), LOG_DELTA) == pytest.approx(1 / stats.beta.ppf(0.05, 3, 18))
    assert ratio_bound((3, 0), (20, 20), LOG_DELTA) == math.inf
    mean = weighted_mean_bound((3, 0, 0), (20, 0, 0), (0.5, 0.25, 0.25), LOG_DELTA)
    assert mean == pytest.approx((alone + 1) / 2)
    assert largest_gap_bound([3], [20], LOG_DELTA) == 1
    assert largest_gap_bound([3, 0, 20], [20, 0, 20], LOG_DELTA) == 1
    assert largest_ratio_bound([3, 0, 9], [20, 0, 20], LOG_DELTA) == math.inf


def test_negative_weights_give_a_lower_bound():
    counts = {"n_samples": (40, 70), "delta": 0.05}
    lower = -two_rate_bound((12, 30), weights=(-0.5, -0.5), **counts)
    on_the_other_rows = two_rate_bound((28, 40), weights=(0.5, 0.5), **counts)
    assert lower == pytest.approx(1 - on_the_other_rows)
    plain = two_rate_bound((12, 30), function="ratio", **counts)
    assert two_rate_bound((12, 30), function="ratio", weights=(6, 2), **counts) == 3 * plain


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n_errors": (1, 2, 3)}, "two numbers"),
        ({"n_errors": (11, 2)}, "cannot exceed"),
        ({"n_errors": (0.5, 2)}, "whole number"),
        ({"weights": (np.nan, 1)}, "finite"),
        ({"function": "gap"}, '"sum" or "ratio"'),
        ({"function": "ratio", "weights": (1, -1)}, "positive for a ratio"),
        ({"delta": (0.1, 0.2)}, "one number"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        two_rate_bound(**{"n_errors": (1, 2), "n_samples": (10, 10), "delta": 0.05, **change})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("largest", "name"), [(largest_gap_bound, "gap"), (largest_ratio_bound, "ratio")]
)
def test_skipping_pairs_does_not_change_the_largest_bound(largest, name):
    rng = np.random.default_rng(0)
    for _ in range(2):
        n = rng.integers(8, 80, 6)
        k = 1 + rng.binomial(n - 1, 0.3)
        pairs = map(list, itertools.permutations(range(6), 2))
        expected = max(FUNCTIONS[name][0](k[pair], n[pair], LOG_DELTA) for pair in pairs)
        assert largest(k, n, LOG_DELTA) == expected


@pytest.mark.slow
def test_the_largest_gap_pays_nothing_for_the_pairs():
    """The planted bug bounds only the pair that looks furthest apart."""
    sizes = np.array([1, 3, 8])

    def apparent(k):
        pair = np.argsort(k / sizes)[[-1, 0]]
        return sum_bound(k[pair], sizes[pair], (1, -1), LOG_DELTA)

    real, planted = (
        worst_failure(bound, lambda p: np.ptp(p, axis=1), sizes, 21)
        for bound in (lambda k: largest_gap_bound(k, sizes, LOG_DELTA), apparent)
    )
    assert real <= 0.05 < planted


@pytest.mark.slow
@pytest.mark.exhaustive
def test_many_rates_fail_at_most_delta_of_the_time(monkeypatch):
    """The planted bug pools the rows, as if the classes were of one size."""
    sizes, weights = (2, 4, 9), np.full(3, 1 / 3)

    def failure():
        bound = functools.partial(
            weighted_mean_bound, sizes=sizes, weights=weights, log_delta=math.log(0.2)
        )
        return worst_failure(bound, lambda p: p @ weights, sizes, 15)

    assert failure() <= 0.2
    monkeypatch.setattr(
        _rates,
        "_chernoff",
        lambda k, n, w, caps, log: binomial_bound(k.sum(), n_samples=n.sum(), delta=math.exp(log)),
    )
    assert failure() > 0.2


@pytest.mark.parametrize("errors", [0, 5, 60])
def test_equal_classes_get_chernoffs_bound_on_all_their_rows(errors):
    """Ten classes keep a tenth of delta for their own bounds."""
    bound = weighted_mean_bound([errors] * 10, [100] * 10, [0.1] * 10, LOG_DELTA)
    seen = errors / 100
    nats = 1000 * (special.rel_entr(seen, bound) + special.rel_entr(1 - seen, 1 - bound))
    assert bound > seen
    assert nats == pytest.approx(-math.log(0.045), rel=1e-6)


def test_many_rates_are_never_much_looser_than_the_mean_of_their_bounds():
    rng = np.random.default_rng(0)
    for n_classes in [3, 4, 10, 40] * 5:
        n = np.ceil(10 ** rng.uniform(0, 5, n_classes)).astype(int)
        k = rng.binomial(n, rng.choice([0, 0.02, 0.3, 1], n_classes))
        seen, today = np.mean(k / n), binomial_bound(k, n_samples=n, delta=0.05 / n_classes).mean()
        bound = weighted_mean_bound(k, n, np.full(n_classes, 1 / n_classes), LOG_DELTA)
        assert seen <= bound <= seen + 1.2 * (today - seen) + 1e-9
