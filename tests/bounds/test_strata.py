"""Bounds from a stratified sample, and the pooled bound on classes of nearly equal sizes."""

import math
from dataclasses import asdict, replace
from functools import reduce

import numpy as np
import pytest
from scipy import stats

from pacbayes_sklearn._evidence.base import Evidence
from pacbayes_sklearn._evidence.rates import Stratified, WeightedRates
from pacbayes_sklearn.bounds import _means, two_rate_bound

LOG_DELTA = math.log(0.05)
SHARES = [0.1, 0.2, 0.7]
# How each proof is reached, on a 0-1 loss that counts every row.
PROOFS = {
    "gaffke_strata": {"is_binary": False},
    "betting_strata": {"is_binary": False, "method": "chernoff_mean"},
    "stratified_rates": {"is_binary": True, "method": "chernoff_mean"},
}
every_proof = pytest.mark.parametrize("proof", PROOFS)


def from_counts(failures, sizes, shares, is_binary=True, **options):
    losses = np.concatenate([np.arange(n) < k for k, n in zip(failures, sizes, strict=True)])
    strata = np.repeat(np.arange(len(sizes)), sizes)
    options |= {"counts_every_row": True, "is_binary": is_binary}
    return Stratified.of(losses, strata, sizes, shares, 0, 1, **options)


def of_some_rows(losses, strata, sizes, shares, **options):
    options |= {"counts_every_row": False, "is_binary": False}
    return Stratified.of(losses, strata, sizes, shares, 0, 1, **options)


def test_two_strata_get_the_two_rate_bound():
    evidence = from_counts([30, 4], [100, 200], [0.2, 0.8])
    expected = two_rate_bound([30, 4], n_samples=[100, 200], weights=[0.2, 0.8], delta=0.05)
    assert evidence.bound_at(LOG_DELTA) == pytest.approx(expected)


@pytest.mark.parametrize("proof", ["gaffke_strata", "stratified_rates"])
def test_one_stratum_gets_the_binomial_bound(proof):
    evidence = from_counts([7], [100], [1], **PROOFS[proof])
    exact = stats.binomtest(7, 100).proportion_ci(0.9)
    assert (evidence.floor_at(LOG_DELTA), evidence.bound_at(LOG_DELTA)) == pytest.approx(exact)


@every_proof
def test_the_ends_move_apart_as_delta_falls(proof):
    evidence = from_counts([60, 45, 9], [300] * 3, SHARES, **PROOFS[proof])
    assert (evidence.method, evidence.n_samples) == (proof, 900)
    assert evidence.observed() == pytest.approx(0.071)
    levels = [-1, -3, -3.001, -30, -700, -1e5]
    ends = [*map(evidence.floor_at, levels[::-1]), 0.071, *map(evidence.bound_at, levels)]
    assert ends == sorted(ends)
    assert ends[0] >= 0
    assert ends[-1] <= 1
    assert Evidence.from_fields(asdict(evidence)) == evidence


@every_proof
def test_a_stratum_without_rows_is_wholly_wrong_on_each_side(proof):
    evidence = from_counts([250] * 3 + [0], [500] * 3 + [0], [0.1, 0.2, 0.4, 0.3], **PROOFS[proof])
    assert (evidence.method, evidence.observed()) == (proof, None)
    assert 0.65 < evidence.bound_at(LOG_DELTA) < 0.69
    assert 0.31 < evidence.floor_at(LOG_DELTA) < 0.35


@pytest.mark.parametrize("method", ["gaffke", "chernoff_mean"])
def test_every_row_may_count_in_a_stratum_without_rows(method):
    """A tenth of the first stratum counts, so the second may hold half of all that do."""
    evidence = of_some_rows(np.zeros(200), [0] * 200, [2000, 0], [10 / 11, 1 / 11], method=method)
    assert 0.5 < evidence.bound_at(LOG_DELTA) < 0.57
    nothing = of_some_rows([], [], [20, 20], [0.5, 0.5], method=method)
    assert (nothing.n_samples, nothing.floor_at(-3), nothing.bound_at(-3)) == (0, 0, 1)


def test_the_order_of_rows_and_strata_does_not_matter():
    rng = np.random.default_rng(0)
    losses, strata, order = rng.random(200), rng.integers(3, size=200), rng.permutation(200)
    one = of_some_rows(losses, strata, [100] * 3, SHARES)
    other = of_some_rows(losses[order], 2 - strata[order], [100] * 3, SHARES[::-1])
    assert one.bound_at(LOG_DELTA) == pytest.approx(other.bound_at(LOG_DELTA), rel=1e-12)


@pytest.mark.parametrize("method", ["gaffke", "chernoff_mean"])
def test_merging_many_losses_is_safe_and_costs_little(method, monkeypatch):
    losses, strata = np.random.default_rng(0).random(9000), np.arange(9000) % 3
    merged = of_some_rows(losses, strata, [3100] * 3, SHARES, method=method)
    monkeypatch.setattr("pacbayes_sklearn.bounds._means._MOST_CELLS", 9000)
    whole = of_some_rows(losses, strata, [3100] * 3, SHARES, method=method)
    assert len(merged.values) <= 2048 < len(whole.values)
    assert 0 <= merged.bound_at(LOG_DELTA) - whole.bound_at(LOG_DELTA) < 2e-4
    assert 0 <= whole.floor_at(LOG_DELTA) - merged.floor_at(LOG_DELTA) < 2e-4


def test_three_strata_are_within_reach_of_the_normal_interval():
    rates = np.array([0.2, 0.15, 0.03])
    normal = 1.645 * math.sqrt(np.square(SHARES) @ (rates * (1 - rates)) / 300)
    assert from_counts([60, 45, 9], [300] * 3, SHARES).bound_at(LOG_DELTA) < 0.071 + 1.5 * normal


def test_counts_that_contradict_the_sizes_are_refused():
    with pytest.raises(ValueError, match="cannot count"):
        of_some_rows([0, 0, 0], [0, 0, 0], [2, 2], [0.5, 0.5])
    with pytest.raises(ValueError, match="add up to 1"):
        from_counts([0, 0], [2, 2], [0.5, 0.6])
    with pytest.raises(ValueError, match="do not add up"):
        replace(from_counts([1, 2, 3], [99] * 3, SHARES), n_blocks=50).bound_at(LOG_DELTA)


def failure_rate(method, delta, n_trials):
    """The worst case: failures are rare, and lie in the stratum whose rows weigh the most."""
    rng, sizes, strata = np.random.default_rng(0), [60, 60, 75], np.repeat([0, 1, 2], [60, 60, 75])
    counts, fails = np.array([0.3, 0.5, 1]), np.array([0, 0, 0.045])
    truth, n_failed = SHARES @ (counts * fails) / (SHARES @ counts), 0
    for _ in range(n_trials):
        own = strata[rng.random(195) < counts[strata]]
        evidence = of_some_rows(
            rng.random(own.size) < fails[own], own, sizes, SHARES, method=method
        )
        n_failed += evidence.bound_at(math.log(delta)) < truth
    return n_failed / n_trials


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gaffke", "chernoff_mean"])
def test_the_bound_holds_where_failures_are_rare_and_heavy(method):
    assert failure_rate(method, 0.2, 200) <= 0.2


@pytest.mark.slow
def test_the_simulation_catches_a_bound_without_the_extra_block(monkeypatch):
    real = _means._quantile

    def planted(values, counts, weights, log_delta):
        return real(values, counts, np.r_[weights[:-1], 1e-9], log_delta)

    monkeypatch.setattr(_means, "_quantile", planted)
    assert failure_rate("gaffke", 0.2, 100) > 0.25


@pytest.mark.slow
def test_the_simulation_catches_bets_that_each_get_the_whole_wealth(monkeypatch):
    monkeypatch.setattr(_means, "_LOG_WEALTH", 0 * _means._LOG_WEALTH)
    assert failure_rate("chernoff_mean", 0.2, 100) > 0.25


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shares", "proof"), [([0.05, 0.95], "stratified_rates"), ([0.02, 0.03, 0.95], "gaffke_strata")]
)
def test_the_exact_chance_of_failing_where_one_stratum_is_nearly_everything(shares, proof):
    """Blocks are seeded by the counts, so this is the chance for the very partitions in use.

    Only the last stratum has failures. The planted bug takes the rows for a plain random sample.
    """
    sizes, counts = [30] * len(shares), np.arange(31)
    evidence = [from_counts([0] * (len(shares) - 1) + [k], sizes, shares) for k in counts]
    assert evidence[0].method == proof
    real = np.array([own.bound_at(LOG_DELTA) for own in evidence])
    planted = stats.beta.isf(0.05, counts + 1, sum(sizes) - counts)
    rates = np.linspace(0, 1, 2000)[:, None]
    law = stats.binom.pmf(counts, 30, rates)
    worst = [(law * (bounds < shares[-1] * rates)).sum(axis=1).max() for bounds in (real, planted)]
    assert 0.02 < worst[0] <= 0.05 < worst[1]


def balanced(failures, sizes):
    counts = list(zip(failures, sizes, strict=True))
    return WeightedRates.of(counts, sums=((0.0, *[1 / len(sizes)] * len(sizes)),))


def test_ten_equal_classes_get_the_binomial_interval_of_all_their_rows():
    evidence, exact = balanced([10] * 10, [100] * 10), stats.binomtest(100, 1000).proportion_ci(0.9)
    assert (evidence.floor_at(LOG_DELTA), evidence.bound_at(LOG_DELTA)) == pytest.approx(exact)
    assert balanced([10] * 10, [80, 120] * 5).method == "weighted_rates"


@pytest.mark.parametrize("sizes", [(12, 12, 12), (11, 12, 13)])
@pytest.mark.parametrize("delta", [0.05, 0.6, 0.9])
def test_the_pooled_bound_holds_exactly_whatever_the_classes_rates(sizes, delta):
    """At a large delta the plain binomial bound fails: it lacks Hoeffding's condition."""
    totals = np.arange(37)
    spread = [np.diff(np.minimum(k, np.r_[0, np.cumsum(sizes)])).tolist() for k in totals]
    evidence = [balanced(failures, sizes) for failures in spread]
    assert evidence[0].method == "pooled_rates"
    bounds = np.array([own.bound_at(math.log(delta)) for own in evidence])
    planted = stats.beta.isf(delta, totals + 1, np.maximum(36 - totals, 1e-9))
    worst = np.zeros(2)
    for first in [*np.linspace(0, 1, 41), 0.999]:
        for rates in (first, 0, 0), (1, first, 0), (1, 1, first), (first,) * 3:
            laws = [stats.binom.pmf(range(n + 1), n, p) for n, p in zip(sizes, rates, strict=True)]
            fails = np.array([bounds, planted]) < np.mean(rates)
            worst = np.maximum(worst, fails @ reduce(np.convolve, laws))
    assert worst[0] <= delta
    assert worst[1] > delta or delta < 0.5
