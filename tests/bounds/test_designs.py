"""Groups, functions of several means and two-sided intervals: how often they fail, and a bug's."""

import itertools

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score

from pacbayes_sklearn import certify_predictions, metrics
from pacbayes_sklearn._evidence.several_means import FunctionOfMeans

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::pacbayes_sklearn.CertificateWarning"),
]
RATES = np.linspace(0.001, 0.999, 500)[:, None]


def certify(y, predicted, metric, **options):
    (certificate,) = certify_predictions(y, predicted, [metric], **options).values()
    return certificate


def with_errors(counts, sizes):
    """Labels, predictions and subgroups, with so many errors among so many rows of each."""
    wrong = np.concatenate([np.arange(n) < k for k, n in zip(counts, sizes, strict=True)])
    y = np.arange(len(wrong)) % 2
    return y, y ^ wrong, np.repeat(np.arange(len(sizes)), sizes)


def chance_of(fails, n):
    """At each of `RATES`, the chance of a binomial count for which `fails` is true."""
    return (stats.binom.pmf(np.arange(n + 1), n, RATES) * fails).sum(axis=1)


def test_each_group_with_a_positive_row_counts_once():
    """A group has five positive rows that are found, or a single one that is missed.

    The planted bug weights each group by its share of positive rows.
    """
    n, real, planted = 20, [], []
    for k in range(n + 1):
        groups = np.repeat(np.arange(n + 3), 5)  # the last three have no positive row
        is_found = (groups >= k) & (groups < n)
        y = is_found | (groups < k) & (np.arange(len(groups)) % 5 == 0)
        real.append(certify(1 * y, 1 * is_found, "recall", groups=groups, pos_label=1).bound)
        shares = {"sample_weight": np.where(np.arange(n) < k, 0.2, 1), "max_weight": 1}
        found = 1 * (np.arange(n) >= k)
        planted.append(certify([1] * n, found, "recall", classes=[0, 1], **shares).bound)
    real, planted = (chance_of(np.array(own) > 1 - RATES, n).max() for own in (real, planted))
    assert 0.04 < real <= 0.05 < planted


def test_a_gap_between_groups_takes_the_lower_bound_of_the_rate_that_it_subtracts(monkeypatch):
    """Both rows of a group are alike. The planted bug takes both rates' upper bounds."""
    sizes = (5, 9)
    outcomes = np.array(list(itertools.product(range(6), range(10))))
    rates = np.array(list(itertools.product(RATES[::10, 0], repeat=2)))
    chances = stats.binom.pmf(outcomes, sizes, rates[:, None]).prod(axis=2)

    def worst_chance():
        bounds = []
        for counts in outcomes:
            y, predicted, by = (np.repeat(own, 2) for own in with_errors(counts, sizes))
            design = {"by": by, "groups": np.arange(len(y)) // 2, "delta": 0.2}
            bounds.append(certify(y, predicted, metrics.Gap("error"), **design).bound)
        return (chances * (np.array(bounds) < np.ptp(rates, axis=1)[:, None])).sum(axis=1).max()

    assert worst_chance() <= 0.2
    monkeypatch.setattr(FunctionOfMeans, "lows", FunctionOfMeans.highs)
    assert worst_chance() > 0.2


def test_macro_f1_holds_where_a_rare_class_is_often_missed():
    """The planted bug bounds the observed score as if it were one rate on all the rows."""
    rng, failures, n_trials = np.random.default_rng(0), np.zeros(2), 100
    chances = np.array([[0.47, 0.005, 0], [0.005, 0.47, 0], [0.015, 0.015, 0.02]]).ravel()
    true, predicted = np.divmod(np.arange(9), 3)
    truth = f1_score(true, predicted, average="macro", sample_weight=chances)
    for _ in range(n_trials):
        rows = rng.choice(9, 200, p=chances)
        own = certify(true[rows], predicted[rows], "f1_macro", classes=[0, 1, 2], delta=0.1)
        seen = 200 * f1_score(true[rows], predicted[rows], average="macro")
        failures += np.array([own.bound, stats.beta.ppf(0.1, seen, 201 - seen)]) > truth
    assert failures[0] <= 0.1 * n_trials < stats.binom.isf(1e-3, n_trials, 0.1) < failures[1]


@pytest.mark.parametrize("design", [{}, {"sample_weight": np.full(30, 0.9), "max_weight": 1}])
def test_the_two_ends_of_an_interval_share_delta(design):
    """The planted bug gives each end the whole of it."""

    def worst_chance(delta):
        samples = (with_errors([k], [30])[:2] for k in range(31))
        options = {"two_sided": True, "delta": delta, **design}
        low, high = np.transpose([certify(*own, "error", **options).interval for own in samples])
        return chance_of((low > RATES) | (high < RATES), 30).max()

    assert worst_chance(0.1) <= 0.1 < worst_chance(0.2)


def test_the_lower_end_for_the_worst_subgroup_corrects_for_their_number():
    """Six subgroups have one rate. The planted bug takes the largest of their own lower ends."""
    real, counts = [], np.arange(21)
    for k in counts:
        y, predicted, by = with_errors([k, 0, 0, 0, 0, 0], [20] * 6)
        own = certify(y, predicted, metrics.Worst("error"), by=by, two_sided=True, delta=0.1)
        real.append(own.interval[0])
    planted = stats.beta.ppf(0.05, np.maximum(counts, 1e-9), 21 - counts)
    one = [chance_of(np.array(ends) > RATES, 20).max() for ends in (real, planted)]
    any_of_six = 1 - (1 - np.array(one)) ** 6
    assert 0.04 < any_of_six[0] <= 0.05 < any_of_six[1]
