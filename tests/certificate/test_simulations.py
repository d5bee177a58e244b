"""Each guarantee at its worst case, over thousands of trials that need no training.

Every simulation runs twice: on the real code, which may fail δ of the time, and with a planted
bug, which must fail more often. So a simulation that could catch nothing fails too.
"""

import functools
import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats

from pacbayes_sklearn import bounds, certify_predictions
from pacbayes_sklearn._certificate.core import issue
from pacbayes_sklearn._evidence.base import HoldOut
from pacbayes_sklearn._evidence.bounded_mean import BoundedMean
from pacbayes_sklearn._evidence.chosen import OrderStatistic
from pacbayes_sklearn._evidence.pac_bayes import Recursive, Stage, Stochastic
from pacbayes_sklearn._fit import thresholds as rules
from pacbayes_sklearn._fit.thresholds import Groups, Rows, ThresholdSequence
from pacbayes_sklearn.metrics._costs import Cost
from pacbayes_sklearn.metrics._derived import Difference
from pacbayes_sklearn.metrics._designs import rows_or_groups
from pacbayes_sklearn.metrics._errors import F1, Precision, Recall
from pacbayes_sklearn.metrics._regression import AbsoluteError
from pacbayes_sklearn.metrics._sample import Coded, Sample

pytestmark = pytest.mark.slow
DELTA, TRIALS = 0.2, 1000


def assert_holds_and_catches_the_bug(trial, n_trials=TRIALS):
    """`trial(rng)` says whether the real claim is false, and whether the buggy one is."""
    rng = np.random.default_rng(0)
    real, planted = np.sum([trial(rng) for _ in range(n_trials)], axis=0)
    assert real <= stats.binom.isf(1e-3, n_trials, DELTA) < planted


@functools.cache
def bound(evidence, share=1.0, **terms):
    if not evidence.n_samples:
        return getattr(evidence, "upper", 1.0)
    return issue(evidence, delta=DELTA, statement_share=share, **terms).risk_bound


def upper(k, n, delta=DELTA):
    return special.betaincinv(k + 1, n - k, 1 - delta) if k < n else 1.0


def outcomes(rng, n, chances):
    """True and predicted labels, with these chances of TN, FP, FN and TP."""
    return np.divmod(rng.choice(4, n, p=chances), 2)


def test_the_tightest_of_several_candidates():
    def trial(rng):
        best = HoldOut(n_samples=200, n_errors=rng.binomial(200, 0.3, 5).min())
        return bound(best, n_candidates=5) < 0.3, bound(best) < 0.3

    assert_holds_and_catches_the_bug(trial)


def test_a_posterior_that_sits_on_the_luckiest_network():
    def trial(rng):
        errors = rng.binomial(100, 0.5, 500).min()
        flips = {"n_trials": 10**9, "flips_to_wrong": 0.0, "flips_to_right": 0.0, "mc_share": 0.02}
        paid = Stochastic(method="kl", n_samples=100, n_errors=errors, kl=math.log(500), **flips)
        return bound(paid) < 0.5, bound(replace(paid, kl=0.0)) < 0.5

    assert_holds_and_catches_the_bug(trial)


@pytest.mark.exhaustive
def test_recursion_on_the_luckiest_network():
    """The first posterior always errs; the second is the best of 10⁹ that err half the time."""

    def trial(rng):
        rate = stats.binom.ppf(rng.exponential() / 1e9, 4000, 0.5) / 4000
        first = Stage(n_samples=8000, kl=0.0, n_trials=10**12, rates=(1.0,))
        second = Stage(n_samples=4000, kl=math.log(1e9), n_trials=10**12, rates=(rate, rate, 0.0))
        claims = (
            Recursive(n_samples=8000, stages=(first, replace(second, kl=kl)), mc_share=0.02)
            for kl in (second.kl, 0.0)
        )
        return [bound(claim) < 0.5 for claim in claims]

    assert_holds_and_catches_the_bug(trial, 1000)


def evidence_on(metric, y, predicted, **columns):
    if metric._about == "classes":
        y, predicted = (Coded((0, 1, 2), np.asarray(own, int)) for own in (y, predicted))
    sample = Sample(y=y, predicted=predicted, classes=(0, 1, 2), **columns)
    return rows_or_groups(sample).evidence(metric, sample)


def test_precision_of_a_rare_class():
    def trial(rng):
        evidence = evidence_on(Precision(1), *outcomes(rng, 300, [0.93, 0.02, 0.01, 0.04]))
        return bound(evidence) < 1 / 3, upper(evidence.n_errors, 300) < 1 / 3  # over all rows

    assert_holds_and_catches_the_bug(trial)


@pytest.mark.exhaustive
def test_f1():
    chances, truth = [0.5, 0.225, 0.225, 0.05], 0.1 / (0.1 + 0.45)

    def trial(rng):
        evidence = evidence_on(F1(1), *outcomes(rng, 1000, chances))
        k, n = evidence.n_errors, evidence.n_samples
        as_if_binomial = 1 - upper(k, 2 * n - k)  # counts each hit as two independent rows
        return F1(1).from_risk(bound(evidence)) > truth, as_if_binomial > truth

    assert_holds_and_catches_the_bug(trial, 3000)


@pytest.mark.exhaustive
def test_subgroups_hold_together(monkeypatch):
    monkeypatch.setattr(HoldOut, "bound_at", functools.cache(HoldOut.bound_at))

    def trial(rng):
        rows = outcomes(rng, 120, [0.3, 0.1, 0.18, 0.42])
        table = certify_predictions(*rows, ["recall"], by=np.arange(120) % 3, delta=DELTA).values()
        unshared = (upper(c.n_errors, c.n_samples) for c in table)
        return any(c.risk_bound < 0.3 for c in table), min(unshared) < 0.3

    assert_holds_and_catches_the_bug(trial, 1000)


def top_from_the_sample(evidence):
    """The planted bug for every bounded mean: no loss is thought possible beyond those seen."""
    if isinstance(evidence, HoldOut):
        return evidence
    return replace(evidence, upper=max(evidence.values) + 1e-9)


def test_a_rare_large_cost():
    cost = Cost({(1, 0): 100, (0, 1): 1})

    def trial(rng):
        evidence = evidence_on(cost, *outcomes(rng, 100, [0.9, 0.05, 0.01, 0.04]))
        return bound(evidence) < 1.05, bound(top_from_the_sample(evidence)) < 1.05

    assert_holds_and_catches_the_bug(trial)


def test_a_challenger_that_is_often_better_and_rarely_far_worse():
    difference = Difference(Cost({(0, 1): 1, (0, 2): 20}))

    def trial(rng):
        both = np.array([[0, 0], [0, 1], [2, 0]])[rng.choice(3, 100, p=[0.79, 0.2, 0.01])]
        evidence = evidence_on(difference, np.zeros(100), both[:, 0], incumbent=both[:, 1])
        return bound(evidence) < 0, bound(top_from_the_sample(evidence)) < 0

    assert_holds_and_catches_the_bug(trial)


def test_a_rare_large_miss():
    def trial(rng):
        y = rng.choice([1.0, 50.0], 100, p=[0.99, 0.01])
        evidence = evidence_on(AbsoluteError(0, 50, capped=False), y, np.zeros(100))
        return bound(evidence) < 1.49, bound(top_from_the_sample(evidence)) < 1.49

    assert_holds_and_catches_the_bug(trial)


def test_groups_that_fail_as_a_whole():
    """A group has one positive row in four, or four. Only the former kind is ever missed."""
    groups, truth = np.arange(48) // 4, 0.5 * 0.4

    def trial(rng):
        large = rng.random(12) < 0.5
        y = large[groups] | (np.arange(48) % 4 == 0)
        predicted = ~(~large & (rng.random(12) < 0.4))[groups]
        by_group, by_row = (
            evidence_on(Recall(True), y, predicted, groups=g) for g in (groups, None)
        )
        return bound(by_group) < truth, bound(by_row) < truth

    assert_holds_and_catches_the_bug(trial, 500)


def test_the_cost_of_a_network_drawn_for_its_luck():
    draw = {"predictor": "draw", "kl": 1.0, "log_density_ratio": math.log(8), "level_spacing": 0.3}

    def trial(rng):
        counts = min(
            rng.multinomial(30, [0.7, 0.2, 0.1], 8).tolist(), key=lambda c: c[1] + 5 * c[2]
        )
        values, counts = zip(
            *((v, c) for v, c in zip((0, 1, 5), counts, strict=True) if c), strict=True
        )
        fixed = BoundedMean(
            method="gaffke", n_samples=30, values=values, counts=counts, lower=0, upper=5
        )
        return bound(replace(fixed, **draw)) < 0.7, bound(fixed) < 0.7

    assert_holds_and_catches_the_bug(trial)


@pytest.fixture
def certify(monkeypatch):
    """Runs a certifier on given scores, as if a model had made them."""
    monkeypatch.setattr(rules.ClassThreshold, "caveats", lambda *_: ())  # slow, and not on trial
    monkeypatch.setattr(ThresholdSequence, "shortfall", lambda *_: "")
    monkeypatch.setattr(bounds, "binomial_bound", functools.cache(bounds.binomial_bound))

    def run(certifier, scores, codes, out_of_fold=(None, None), units=None):
        rows = scores, codes, units or Rows(len(codes))
        monkeypatch.setattr(rules, "on_bound_rows", lambda _: rows)
        learned = SimpleNamespace(predictor=None, scores=out_of_fold[0], codes=out_of_fold[1])
        table = SimpleNamespace(classes=np.arange(scores.shape[1]), y=codes)
        return certifier.certify(SimpleNamespace(learned=learned, table=table))

    return run


def two_columns(scores):
    return np.c_[1 - scores, scores]


@pytest.mark.parametrize("metric", ["recall", "specificity"])
def test_a_threshold_among_tied_scores(certify, metric):
    """One threshold is safe, and the next just misses the target.

    The planted bug reports the binomial bound at whichever was chosen.
    """
    atoms, chances, own = (
        np.array([0.1, 0.2, 0.9]),
        np.array([0.02, 0.0801, 0.8999]),
        metric == "recall",
    )
    atoms = atoms if own else 1 - atoms
    certifier = rules.ThresholdCertifier(metric, 0.9, 1, DELTA)

    def trial(rng):
        result = certify(
            certifier, two_columns(rng.choice(atoms, 600, p=chances)), np.full(600, own)
        )
        truth = chances @ ((atoms >= result.predictor.thresholds[0]) != own)
        evidence = result.findings[0].evidence
        return bound(evidence) < truth, upper(evidence.n_errors, evidence.n_samples) < truth

    assert_holds_and_catches_the_bug(trial)


def test_a_threshold_for_a_rare_class_and_its_other_side(certify):
    """The planted bug lets one more row fail than the binomial bound allows."""
    certifier = rules.ThresholdCertifier("recall", 0.8, 1, 0.8 * DELTA)

    def trial(rng):
        codes = 1 * (rng.random(200) < 0.08)
        scores = rng.random(200) ** np.where(codes, 1, 3)
        result = certify(certifier, two_columns(scores), codes)
        t, (own, other) = max(result.predictor.thresholds[0], 0), result.findings
        false_alarms = upper(other.evidence.n_errors, other.evidence.n_samples, 0.2 * DELTA)
        failed = bound(own.evidence, 0.8) < t or false_alarms < 1 - t ** (1 / 3)
        assert isinstance(own.evidence, OrderStatistic)
        return failed, np.sort(scores[codes == 1])[own.evidence.n_allowed + 1] > 0.2

    assert_holds_and_catches_the_bug(trial)


def test_a_sequence_in_which_every_threshold_just_misses():
    """The planted bug tests each threshold at the full δ."""
    edges = np.geomspace(0.02, 1, 6)
    sequence = ThresholdSequence(1 - edges, np.array([0.25, 0, 0.5, 0, 0.25, 0]))

    def trial(rng):
        scores, wrong = rng.random(2000), rng.random(2000) < 0.2001
        chosen = sequence.test(Rows(2000), scores, wrong, 0.2, DELTA)[0]
        each = (wrong[scores >= t] for t in sequence.thresholds)
        return chosen < np.inf, any(upper(w.sum(), len(w)) <= 0.2 for w in each)

    assert_holds_and_catches_the_bug(trial)


@pytest.mark.parametrize("kind", ["precision", "abstention"])
@pytest.mark.exhaustive("abstention")
def test_the_binomial_bound_at_a_chosen_threshold_is_too_small(certify, kind):
    """The surest fifth errs 3%, and the surest nine tenths a hair over the 10% allowed."""
    atoms, chances, risks = (
        np.array([0.9, 0.8, 0.6]),
        np.array([0.2, 0.7, 0.1]),
        np.array([0.03, 0.1201, 1]),
    )
    certifier = (
        rules.ThresholdCertifier("precision", 0.9, 1, DELTA)
        if kind == "precision"
        else rules.OverallErrorCertifier(0.1, DELTA)
    )

    def sample(rng, n):
        atom = rng.choice(3, n, p=chances)
        return two_columns(atoms[atom]), 1 * (rng.random(n) >= risks[atom])

    out_of_fold = sample(np.random.default_rng(1), 300)

    def trial(rng):
        result = certify(certifier, *sample(rng, 3000), out_of_fold)
        accepted = chances * (atoms >= result.predictor.thresholds[0])
        truth, evidence = accepted @ risks / (accepted.sum() or 1), result.findings[0].evidence
        is_false = truth > evidence.limit and bound(evidence) < truth
        return is_false, upper(evidence.n_errors, evidence.n_samples) < truth

    assert_holds_and_catches_the_bug(trial, 1500)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.exhaustive("3")
def test_abstention_for_each_class(certify, n_classes):
    """Scores are noise, so a fresh sample gives the truth. The planted bug does not share δ."""
    limits = dict.fromkeys(range(n_classes), 0.2)
    fresh = np.random.default_rng(1).dirichlet(np.ones(n_classes), 10_000)

    def fails(limits, level, scores, codes, only_the_class=False):
        result = certify(rules.ClassErrorsCertifier(limits, level), scores, codes)
        labels, decided = result.predictor.decide(fresh)
        if only_the_class:
            return any(np.mean(decided & (labels != c)) > 0.2 for c in limits)
        truths = [1 - 1 / n_classes, 1 - decided.mean()]
        truths += [np.mean(decided & (labels != c)) for c in limits]
        return any(
            bound(f.evidence, f.share) < truth
            for f, truth in zip(result.findings, truths, strict=True)
        )

    def trial(rng):
        rows = rng.dirichlet(np.ones(n_classes), 300), np.arange(300) % n_classes
        alone = (fails({c: 0.2}, DELTA, *rows, only_the_class=True) for c in limits)
        return fails(limits, 0.8 * DELTA / n_classes, *rows), any(alone)

    assert_holds_and_catches_the_bug(trial, 500)


def groups_of(size, n_groups):
    rows = np.arange(size * n_groups)
    return Groups(rows // size, rows % size == 0)


@pytest.mark.parametrize("n_groups", [8, 18, 40])
def test_a_threshold_on_groups_whose_rows_score_alike(certify, n_groups):
    """The sizes span a sure shortfall, a likely one and none. The planted bug counts rows."""
    certifier = rules.ThresholdCertifier("recall", 0.8, 1, 0.8 * DELTA)

    def trial(rng):
        rows = two_columns(rng.random(n_groups).repeat(20)), 1 * (rng.random(20 * n_groups) < 0.55)
        for units in (groups_of(20, n_groups), None):
            result = certify(certifier, *rows, units=units)
            missed, own = result.predictor.thresholds[0], result.findings[0]
            yield missed > 0.2 and bound(own.evidence, own.share) < missed

    assert_holds_and_catches_the_bug(lambda rng: list(trial(rng)), 150)


def test_a_sequence_on_groups_that_err_as_a_whole():
    """Every threshold just misses. The planted bug counts rows."""
    sequence = ThresholdSequence(np.array([0.8, 0.5, 0]), np.array([0.25, 0.5, 0.25]))
    both = groups_of(6, 100), Rows(600)

    def trial(rng):
        scores, wrong = rng.random(600), (rng.random(100) < 0.2001).repeat(6)
        return [sequence.test(units, scores, wrong, 0.2, DELTA)[0] < np.inf for units in both]

    assert_holds_and_catches_the_bug(trial, 500)
