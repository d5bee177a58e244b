"""The bound on the share of misordered pairs, and on its difference between two models."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from pacbayes_sklearn._evidence.ranking import Ranking
from pacbayes_sklearn.bounds import _auc

LOG_DELTA = math.log(0.05)


def summarise(*scores, **groups):
    n_samples = len(scores[0]) + len(scores[1])
    return Ranking(**_auc.summarise(*scores, **groups), method="gaffke_blocks", n_samples=n_samples)


def scores(m, n, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(1.4, size=m), rng.normal(size=n)


def misordered(positives, negatives):
    labels = np.r_[np.ones_like(positives), np.zeros_like(negatives)]
    return 1 - roc_auc_score(labels, np.r_[positives, negatives])


@pytest.mark.parametrize("sizes", [(30, 30), (37, 100), (900, 50), (3000, 4001)])
def test_the_bounds_lie_around_the_observed_share(sizes):
    new, old = [np.round(s) for s in scores(*sizes)], scores(*sizes, seed=1)
    for evidence, seen in (
        (summarise(*new), misordered(*new)),
        (summarise(*new, *old), misordered(*new) - misordered(*old)),
    ):
        assert evidence.observed() == pytest.approx(seen)
        assert evidence.floor_at(LOG_DELTA) < seen < evidence.bound_at(LOG_DELTA)
        assert evidence.bound_at(LOG_DELTA) < replace(evidence, method="chernoff_blocks").bound_at(
            LOG_DELTA
        )
        assert evidence.bound_at(LOG_DELTA) < evidence.bound_at(-200) <= 1


def test_only_the_ranks_matter_and_not_the_order_of_the_rows():
    new, old = [np.round(s, 1) for s in scores(60, 90)], scores(60, 90, seed=1)
    orders = [np.argsort(s) for s in new]
    moved = [np.exp(s[order]) for s, order in zip([*new, *old], orders * 2, strict=True)]
    assert summarise(*moved) == summarise(*new, *old)
    assert summarise(*moved[:2]) == summarise(*new)


@pytest.mark.parametrize("sizes", [(40, 40), (30, 70), (400, 20)])
def test_either_class_may_be_called_positive(sizes):
    new, old = [np.round(s, 1) for s in scores(*sizes)], scores(*sizes, seed=1)
    assert summarise(*new) == summarise(-new[1], -new[0])
    assert summarise(*new, *old) == summarise(-new[1], -new[0], -old[1], -old[0])


def test_each_group_counts_once_whatever_its_code_or_place():
    rng, (positives, negatives) = np.random.default_rng(0), np.round(scores(90, 90))
    first, second = rng.integers(20, size=90), rng.integers(30, size=90)
    evidence = summarise(positives, negatives, positive_groups=first, negative_groups=second)
    weights = np.concatenate([1 / np.bincount(codes)[codes] for codes in (first, second)])
    auc = roc_auc_score(np.arange(180) < 90, np.r_[positives, negatives], sample_weight=weights)
    assert evidence.observed() == pytest.approx(1 - auc)
    renamed = {"positive_groups": 7 - second[::-1], "negative_groups": 3 * first}
    assert summarise(-negatives[::-1], -positives, **renamed) == evidence
    alone = {"positive_groups": rng.permutation(90), "negative_groups": rng.permutation(90)}
    assert summarise(positives, negatives, **alone) == summarise(positives, negatives)


def test_a_rare_class_has_a_small_margin():
    rng, margins = np.random.default_rng(0), []
    for _ in range(40):  # the AUC is 0.9
        evidence = summarise(rng.normal(1.812, size=50), rng.normal(size=5000))
        margins.append(evidence.bound_at(LOG_DELTA) - evidence.observed())
    assert np.mean(margins) < 0.07


def test_infinite_tied_missing_and_absent_scores():
    assert summarise([np.inf, np.inf], [np.inf, -np.inf]).observed() == 0.25
    perfect = summarise(np.full(20, np.inf), np.zeros(20))
    assert perfect.bound_at(LOG_DELTA) == pytest.approx(1 - 0.005 ** (1 / 20))
    assert perfect.floor_at(LOG_DELTA) == 0
    for evidence, lowest in (summarise([], [1.0]), 0), (summarise([1.0], [], [2.0], []), -1):
        assert (evidence.floor_at(LOG_DELTA), evidence.bound_at(LOG_DELTA)) == (lowest, 1)
    with pytest.raises(ValueError, match="NaN"):
        summarise([np.nan], [1.0])


def test_rounding_block_losses_keeps_their_mean():
    rng = np.random.default_rng(0)
    for loss in -0.77, 0.001, 0.3:
        mean = (
            _auc._tally(np.full(100_000, loss), _auc._COARSE_GRID, rng)
            @ _auc._COARSE_GRID
            / 100_000
        )
        assert mean == pytest.approx(loss, rel=0.01)


def test_the_margin_is_under_twice_delongs():
    margins = []
    for seed in range(8):
        positives, negatives = scores(200, 400, seed)
        wrong = positives[:, None] < negatives
        variance = wrong.mean(axis=1).var(ddof=1) / 200 + wrong.mean(axis=0).var(ddof=1) / 400
        ours = summarise(positives, negatives).bound_at(LOG_DELTA) - wrong.mean()
        margins.append(ours / stats.norm.isf(0.05) / math.sqrt(variance))
    assert 1 < np.mean(margins) < 1.8


def chance_of_failing(m, bounds):
    """At its worst, where k of m positives lie below every negative and the rest above."""
    rates = np.minimum(np.array(bounds) + 1e-9, 1)[:, None]
    return (stats.binom.pmf(np.arange(m + 1), m, rates) * (bounds < rates)).sum(axis=1).max()


@pytest.mark.slow
@pytest.mark.parametrize("n", [50, 150])
@pytest.mark.parametrize("difference", [False, True])
def test_the_exact_chance_of_failing_where_one_class_makes_all_the_noise(difference, n):
    """Rows come sorted. The planted bug takes every pair as an independent trial."""
    m, real, planted = 15, [], []
    for k in range(m + 1):
        new = np.r_[np.full(k, -1.0), np.ones(m - k)], np.zeros(n)
        if difference:  # the incumbent is wrong just where this model is right
            real.append((summarise(*new, -new[0], new[1]).bound_at(LOG_DELTA) + 1) / 2)
        else:
            real.append(summarise(*new).bound_at(LOG_DELTA))
        planted.append(stats.beta.isf(0.05, k * n + 1, (m - k) * n) if k < m else 1)
    assert chance_of_failing(m, real) <= 0.05 < chance_of_failing(m, planted)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_choice_of_the_luckiest_partitions_is_corrected_for():
    """Scores are noise, so partitions differ most. The planted bug gives those kept all of δ."""
    rng, delta, n_trials, failures = np.random.default_rng(0), 0.2, 120, np.zeros(2)
    for _ in range(n_trials):
        evidence = summarise(rng.random(40), rng.random(40))
        claims = evidence, replace(evidence, n_deals=len(evidence.deal_counts) // 2)
        failures += [claim.bound_at(math.log(delta)) < 0.5 for claim in claims]
    assert failures[0] <= stats.binom.isf(1e-3, n_trials, delta) < failures[1]


@pytest.mark.slow
def test_the_exact_chance_of_failing_where_a_groups_rows_score_alike():
    """The planted bug takes the rows as independent."""
    m, real, planted = 12, [], []
    groups = np.repeat(np.arange(m), 5)
    for k in range(m + 1):
        new = np.where(groups < k, -1.0, 1.0), np.zeros(600)
        real.append(summarise(*new, positive_groups=groups).bound_at(LOG_DELTA))
        planted.append(summarise(*new).bound_at(LOG_DELTA))
    assert chance_of_failing(m, real) <= 0.05 < chance_of_failing(m, planted)
