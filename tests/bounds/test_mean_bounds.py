"""Bounds on a mean: exact values, coverage, summaries and bad input."""

import json
import math
from dataclasses import replace
from functools import partial

import mpmath as mp
import numpy as np
import pytest
from scipy import optimize, special, stats
from support import SHARED, needs_shared

from pacbayes_sklearn._evidence.bounded_mean import BoundedMean
from pacbayes_sklearn.bounds import binomial_bound, chernoff_mean_bound, gaffke_bound
from pacbayes_sklearn.bounds._means import chernoff, gaffke

GAFFKE = {"method": "gaffke"}
both_bounds = pytest.mark.parametrize("bound", [gaffke_bound, chernoff_mean_bound])

# Values in [-1, 1], their counts and their weights.
SAMPLES = {
    "one row": ([0.3], [1], [1]),
    "one light row": ([0.3], [1], [1e-6]),
    "few rows": ([-1, -0.2, 0.1, 0.7], [1, 1, 1, 1], [1, 1, 1, 1]),
    "ties and the top": ([-1, 0, 1], [6, 43, 2], [1, 1, 1]),
    "just under the top": ([0, 1 - 1e-13], [30, 1], [1, 1]),
    "outliers on both sides": ([-1, 0, 1e-4, 0.5], [1, 40, 20, 1], [1, 1, 1, 1]),
    "groups": ([0, 0, 0.5, 1], [20, 9, 4, 2], [0.1, 1, 0.4, 0.05]),
    "weights of every size": ([-0.5, 0, 0.2, 0.9], [3, 15, 15, 2], [1, 1e-3, 1e-8, 1e-5]),
}
LOG_DELTAS = [math.log(delta) for delta in (0.999, 0.5, 0.05, 1e-6, 1e-300)]


def exact_log_tail(values, counts, weights, y):
    """ln P[Σ slope·Exp(1) > 0], as a race between the positive terms and the negative ones.

    A term of mean a outlasts one of mean b with chance a/(a + b), and then starts afresh.
    """
    rows = zip([*values, 1], [*counts, 1], [*weights, 1], strict=True)
    slopes = [w * (mp.mpf(v) - y) for v, n, w in rows for _ in range(n)]
    negative = [-b for b in slopes if b < 0]
    wins = [mp.mpf(0)] * len(negative) + [mp.mpf(1)]
    for a in (a for a in slopes if a > 0):
        for j in reversed(range(len(negative))):
            wins[j] = (a * wins[j + 1] + negative[j] * wins[j]) / (a + negative[j])
    return mp.log(wins[0])


def exact_kl_nats(values, counts, weights, c):
    """n·kl of the mean of c + weight·(value - c) from c, on the range [-1, 1]."""
    gaps = [n * (mp.mpf(v) - c) * w for v, n, w in zip(values, counts, weights, strict=True)]
    p = (mp.mpf(c) + 1) / 2
    q = p + sum(gaps) / sum(counts) / 2
    return sum(counts) * (q * mp.log(q / p) + (1 - q) * mp.log((1 - q) / (1 - p)))


@needs_shared
def test_reference_values():
    cases = json.loads((SHARED / "reference" / "mean_bounds.json").read_text())
    assert len(cases) > 5
    for case in cases:
        for delta, expected in case["bound_at_delta"].items():
            bound = gaffke_bound(
                case["values"], counts=case["counts"], upper=case["upper"], delta=float(delta)
            )
            assert type(bound) is float
            assert expected <= bound <= expected + 1e-9 * abs(expected), (case["name"], delta)


@pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)
@mp.workdps(50)
def test_both_bounds_are_just_above_their_exact_values(sample):
    arrays = np.array(sample, dtype=float)
    for log_delta in LOG_DELTAS:
        y = gaffke(*arrays, 1.0, log_delta)
        assert exact_log_tail(*sample, y) <= log_delta < exact_log_tail(*sample, y - 1e-11)
        c = chernoff(*arrays, -1.0, 1.0, log_delta)
        assert c == 1 or exact_kl_nats(*sample, c) >= -log_delta
        assert exact_kl_nats(*sample, c - 1e-11) < -log_delta


@pytest.mark.parametrize(
    ("k", "n", "log_delta"),
    [(0, 10**6, -1e5), (300, 10**5, -1e5), (5, 4 * 10**9, -690.0), (2, 10**15, -3.0)],
)
@mp.workdps(50)
def test_gaffke_with_huge_counts_and_tiny_deltas(k, n, log_delta):
    def log_tail(p):
        p = mp.mpf(p)
        return mp.log(sum(mp.binomial(n, i) * p**i * (1 - p) ** (n - i) for i in range(k + 1)))

    y = gaffke(np.array([0.0, 1.0]), np.array([n - k, k], dtype=float), np.ones(2), 1.0, log_delta)
    assert log_tail(y) <= log_delta < log_tail(y * (1 - 1e-11))


@pytest.mark.parametrize("n", [1, 2, 59, 10_000, 3 * 10**9])
def test_on_zeros_and_ones_gaffke_is_the_binomial_bound(n):
    for k in {0, 1, n // 2, n - 1, n}:
        for delta in (0.999, 0.05, 1e-100):
            bound = gaffke_bound([0, 1], counts=[n - k, k], upper=1, delta=delta)
            expected = binomial_bound(k, n_samples=n, delta=delta)
            assert bound == pytest.approx(expected, rel=1e-9, abs=0)


def test_a_million_evenly_spaced_values():
    """Their Dirichlet mean is symmetric, so its quantile is the normal one to order n^-1.5."""
    n = 10**6
    grid = np.linspace(0, 1, n + 1)
    expected = 0.5 + stats.norm.isf(0.05) * math.sqrt(grid.var() / (n + 2))
    assert gaffke_bound(grid[:-1], upper=1, delta=0.05) == pytest.approx(expected, abs=1e-10)


def losses_of(shape, n):
    rng = np.random.default_rng(0)
    return {
        "uniform": lambda: rng.random(n),
        "heavy tail": lambda: np.minimum(rng.lognormal(0, 2, n) / 1e4, 1),
        "near the top": lambda: 1 - rng.random(n) ** 8,
        "an atom": lambda: np.where(rng.random(n) < 0.3, 0.25, rng.random(n)),
    }[shape]()


every_shape = pytest.mark.parametrize("shape", ["uniform", "heavy tail", "near the top", "an atom"])


@every_shape
@pytest.mark.parametrize("delta", [0.999, 1e-300])
@pytest.mark.exhaustive
def test_condensing_many_values_is_safe_and_changes_next_to_nothing(shape, delta, monkeypatch):
    losses = losses_of(shape, 7000)
    condensed = gaffke_bound(losses, upper=1, delta=delta)
    monkeypatch.setattr("pacbayes_sklearn.bounds._means._CONDENSE_ABOVE", math.inf)
    direct = gaffke_bound(losses, upper=1, delta=delta)
    assert direct < condensed < direct * (1 + 2e-11)


@pytest.mark.parametrize("scale", [1e-310, 1e-30, 1e30, 1.7e308])
def test_bounds_keep_the_units_of_the_loss(scale):
    def bounds_at(scale):
        args = {"counts": [6, 43, 1], "upper": scale, "delta": 0.001}
        values = [-scale, 0, scale]
        return gaffke_bound(values, **args), chernoff_mean_bound(values, lower=-scale, **args)

    assert [bound / scale for bound in bounds_at(scale)] == pytest.approx(bounds_at(1), rel=1e-9)


def test_chernoff_is_the_kl_bound_on_the_rescaled_mean():
    def excess(p):
        return 4 * (special.rel_entr(0.35, p) + special.rel_entr(0.65, 1 - p)) - math.log(20)

    expected = -2 + 10 * optimize.brentq(excess, 0.35, 1 - 1e-9)
    bound = chernoff_mean_bound([-1, 0, 3, 4], lower=-2, upper=8, delta=0.05)
    assert bound == pytest.approx(expected, rel=1e-9)


@both_bounds
def test_no_evidence_gives_upper(bound):
    assert bound([], upper=3, delta=0.05) == 3
    assert bound([], counts=[], upper=3, delta=0.05) == 3
    assert bound([1, 2], counts=[0, 0], upper=3, delta=0.05) == 3
    assert bound([1, 3], counts=[0, 9], upper=3, delta=0.05) == 3
    assert bound([0, 0], upper=0, delta=0.05) == 0


@both_bounds
def test_counts_stand_for_repeated_rows(bound):
    counted = bound([2, 0, 1, 2], counts=[1, 3, 0, 1], upper=3, delta=0.1)
    assert counted == bound([0, 2, 0, 0, 2], upper=3, delta=0.1)


@both_bounds
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"values": [0, 2]}, "above upper=1.0. Set upper"),
        ({"values": [0, np.nan]}, "give a missing loss"),
        ({"values": [0, -np.inf]}, "values must be finite"),
        ({"values": ["a", "b"]}, "values must be finite"),
        ({"values": [[0, 1]]}, "one loss for each row"),
        ({"values": 0.5}, "one loss for each row"),
        ({"counts": [1]}, "one count for each"),
        ({"counts": [1, -1]}, "counts must be a whole number"),
        ({"counts": [1, 0.5]}, "counts must be a whole number"),
        ({"counts": [1, 1e16]}, "smaller sample"),
        ({"upper": np.inf}, "clip a loss"),
        ({"upper": [1, 2]}, "upper must be one number"),
        ({"delta": 0}, "delta must be strictly between"),
        ({"delta": [0.1, 0.2]}, "delta must be one number"),
    ],
)
def test_bad_input_names_the_cure(bound, change, message):
    with pytest.raises(ValueError, match=message):
        bound(**{"values": [0, 1], "upper": 1, "delta": 0.05, **change})


@pytest.mark.parametrize(("values", "upper"), [([-1, 0], 1), ([], -1)])
def test_chernoff_needs_a_true_lower_limit(values, upper):
    with pytest.raises(ValueError, match="Set lower"):
        chernoff_mean_bound(values, upper=upper, delta=0.05)


TRIALS, DELTA = 20_000, 0.1
MOST_FAILURES = stats.binom.isf(1e-4, TRIALS, DELTA)
WEIGHTED = {
    "gaffke": partial(gaffke, log_delta=math.log(DELTA)),
    "chernoff": lambda v, n, m, upper: chernoff(v, n, m, 0.0, upper, math.log(DELTA)),
}


def failures(bound, values, weights, chances, n):
    """In how many samples of `n` rows the bound falls below the true ratio of means."""
    values, weights = np.array(values, dtype=float), np.array(weights, dtype=float)
    truth = np.average(values, weights=weights * chances)
    draws = np.random.default_rng(0).multinomial(n, chances, size=TRIALS)
    samples, repeats = np.unique(draws.astype(float), axis=0, return_counts=True)
    return repeats[[bound(values, counts, weights) < truth for counts in samples]].sum()


@pytest.mark.slow
@pytest.mark.parametrize("bound", WEIGHTED.values(), ids=WEIGHTED)
@pytest.mark.exhaustive("chernoff")
def test_coverage_of_a_rare_large_loss(bound):
    run = partial(failures, values=[0, 0.1, 100], weights=[1, 1, 1], n=28)
    # The large loss goes unseen in just under δ of the samples, which is the worst case.
    worst = run(partial(bound, upper=100.0), chances=[0.82, 0.1, 0.08])
    assert DELTA * TRIALS / 2 < worst <= MOST_FAILURES

    def takes_upper_from_the_sample(values, counts, weights):
        return bound(values, counts, weights, upper=values[counts > 0].max())

    rarer = [0.88, 0.1, 0.02]
    assert run(partial(bound, upper=100.0), chances=rarer) <= MOST_FAILURES
    assert run(takes_upper_from_the_sample, chances=rarer) > MOST_FAILURES


@pytest.mark.slow
@pytest.mark.parametrize("bound", WEIGHTED.values(), ids=WEIGHTED)
def test_coverage_of_weighted_groups(bound):
    # Few rows count in the common groups, and all do in the rare group that is always wrong.
    run = partial(
        failures, values=[0, 0.5, 1], weights=[0.1, 0.02, 1], chances=[0.87, 0.05, 0.08], n=28
    )
    assert run(partial(bound, upper=1.0)) <= MOST_FAILURES

    def forgets_the_weights(values, counts, weights):
        return bound(values, counts, np.ones(3), upper=1.0)

    assert run(forgets_the_weights) > MOST_FAILURES


def test_few_distinct_rows_are_kept_exactly():
    evidence = BoundedMean.of(np.array([2.0, -1, 2, 2]), np.array([1, 1, 0.5, 1]), -1, 2, **GAFFKE)
    assert (evidence.values, evidence.weights) == ((-1, 2, 2), (1, 0.5, 1))
    assert (evidence.counts, evidence.residuals) == ((1, 1, 2), ())
    assert BoundedMean.of(np.zeros(0), np.zeros(0), 0, 1, **GAFFKE).bound_at(-3) == 1


@every_shape
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.exhaustive("uniform", "an atom")
def test_merging_rows_is_safe_on_both_sides_and_costs_little(shape, is_weighted):
    losses, ones = losses_of(shape, 4000), np.ones(4000)
    weights = np.random.default_rng(1).uniform(0.01, 1, 4000) if is_weighted else ones
    evidence, mean = (
        BoundedMean.of(losses, weights, 0, 1, **GAFFKE),
        losses @ weights / sum(weights),
    )
    assert len(evidence.values) <= 2048
    assert evidence.observed() == pytest.approx(mean, rel=1e-12)
    for log_delta, most in (-3, 1.03), (-40, 1.06):
        above = gaffke(losses, ones, weights, 1, log_delta) - mean
        below = gaffke(-losses, ones, weights, 0, log_delta) + mean
        assert above <= evidence.bound_at(log_delta) - mean <= most * above
        assert below <= mean - evidence.floor_at(log_delta) <= most * below
    merged = BoundedMean.of(losses, weights, 0, 1, method="chernoff_mean")
    assert merged.bound_at(-3) == pytest.approx(chernoff(losses, ones, weights, 0, 1, -3))


def test_the_residuals_cover_what_merging_hides(monkeypatch):
    """With eight cells, merging hides enough of the spread to lower a bound that ignored it."""
    monkeypatch.setattr("pacbayes_sklearn.bounds._means._MOST_CELLS", 8)
    losses, weights = np.random.default_rng(0).uniform(0.01, 1, (2, 1000))
    evidence = BoundedMean.of(losses, weights, 0, 1, **GAFFKE)
    exact = gaffke(losses, np.ones(1000), weights, 1, -3)
    assert replace(evidence, residuals=()).bound_at(-3) < exact <= evidence.bound_at(-3)


def test_the_weighted_bound_is_the_quantile_that_defines_it():
    rng = np.random.default_rng(0)
    losses, weights = rng.random(30), rng.uniform(0.1, 1, 30)
    evidence = BoundedMean.of(losses, weights, 0, 1, **GAFFKE)
    draws = rng.exponential(size=(40_000, 31)) * np.r_[weights, 1]
    highs, lows = (draws @ np.r_[losses, end] / draws.sum(axis=1) for end in (1, 0))
    assert np.mean(highs > evidence.bound_at(math.log(0.1))) == pytest.approx(0.1, abs=0.005)
    assert np.mean(lows < evidence.floor_at(math.log(0.1))) == pytest.approx(0.1, abs=0.005)


@pytest.mark.slow
def test_the_weighted_bound_holds_where_a_rare_heavy_row_fails():
    """The planted bug takes the largest weight that was seen for the largest possible."""
    rng, failures = np.random.default_rng(0), np.zeros(2)
    truth = 0.03 / (0.03 + 0.97 * 0.05)
    for _ in range(150):
        is_heavy = rng.random(40) < 0.03
        losses, weights = 1.0 * is_heavy, np.where(is_heavy, 1, 0.05)
        both = (
            BoundedMean.of(losses, w, 0, 1, **GAFFKE) for w in (weights, weights / max(weights))
        )
        failures += [evidence.bound_at(math.log(0.1)) < truth for evidence in both]
    assert failures[0] <= stats.binom.isf(1e-3, 150, 0.1) < failures[1]
