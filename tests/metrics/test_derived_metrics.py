"""Subgroups compared, another prevalence, scores and quantiles, against outside values."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as observed
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from support import blobs, small, tampered

from pacbayes_sklearn import (
    CertificateMonitor,
    CertificateTable,
    CertificateVerificationError,
    certify_metrics,
    certify_predictions,
)
from pacbayes_sklearn.metrics import (
    Calibration,
    Cost,
    Difference,
    ErrorQuantile,
    Gap,
    Loss,
    Ratio,
    TopPrecision,
    Worst,
)

pytestmark = pytest.mark.filterwarnings("ignore::pacbayes_sklearn.VacuousCertificateWarning")
RNG = np.random.default_rng(0)
SCORES = RNG.beta(0.5, 0.5, 1200)
Y, PREDICTED = 1 * (RNG.random(1200) < SCORES), 1 * (SCORES > 0.5)
BY, NOISY = RNG.choice(["a", "b", "c"], 1200), (SCORES + RNG.random(1200)) / 2
Z = stats.norm.isf(0.05)


def one(metric, y=Y, predicted=PREDICTED, **options):
    table = certify_predictions(y, predicted, [metric], **options)
    assert CertificateTable.from_json(table.to_json()) == table and table._repr_html_()
    return table[metric]


def upper(k, n, delta=0.05):
    return stats.beta.isf(delta, k + 1, n - k)


def test_a_gap_and_a_ratio_are_close_to_the_normal_intervals():
    by = BY == "a"
    flagged = np.where(by & (RNG.random(1200) < 0.3), 0, PREDICTED)
    (low, high), sizes = (
        np.array([flagged[by].mean(), flagged[~by].mean()]),
        [by.sum(), (~by).sum()],
    )
    variances = np.array([low * (1 - low), high * (1 - high)]) / sizes
    gap, ratio = (
        one(kind("selection_rate"), None, flagged, by=by, pos_label=1) for kind in (Gap, Ratio)
    )
    assert (gap.observed, ratio.observed) == pytest.approx((high - low, low / high))
    assert 0.95 < (gap.bound - gap.observed) / (Z * variances.sum() ** 0.5) < 1.2
    log_margin = Z * (variances @ np.array([low, high]) ** -2) ** 0.5
    assert 0.95 < np.log(ratio.observed / ratio.bound) / log_margin < 1.2
    assert 0.8 < (gap.observed - gap.evidence.floor(0.1)) / (gap.bound - gap.observed) < 1.2


def test_a_ratio_is_of_the_rate_itself():
    recalls = [PREDICTED[(name == BY) & (Y == 1)].mean() for name in "abc"]
    assert one(Ratio("recall"), by=BY).observed == pytest.approx(min(recalls) / max(recalls))


def test_the_worst_subgroup_pays_nothing_for_their_number():
    each = [upper(np.sum((Y != PREDICTED)[name == BY]), np.sum(name == BY)) for name in "abc"]
    assert one(Worst("error"), by=BY).bound == pytest.approx(max(each))
    aucs = [observed.roc_auc_score(Y[name == BY], SCORES[name == BY]) for name in "abc"]
    assert one(Worst("roc_auc"), scores=SCORES, by=BY).observed == pytest.approx(min(aucs))


def test_one_class_or_subgroup_gives_the_trivial_bound():
    assert (
        one(Gap("error"), by=["a"] * 1200).bound,
        one(Ratio("error"), by=["a"] * 1200).bound,
    ) == (1, 0)
    assert one("roc_auc", 0 * Y, scores=SCORES).bound == 0
    assert one("precision", 0 * Y, prevalence=0.1).bound == 0


@pytest.mark.parametrize("share", [0.02, 0.7])
@pytest.mark.exhaustive("0.7")
def test_another_prevalence(share):
    weights = np.where(Y, share / Y.sum(), (1 - share) / (1 - Y).sum())
    tn, fp, fn, tp = observed.confusion_matrix(Y, PREDICTED, sample_weight=weights).ravel()
    cost = Cost({(1, 0): 9, (0, 1): 1, (1, 1): -2, (0, 0): 3})
    expected = {
        "error": fp + fn,
        "precision": tp / (tp + fp),
        "npv": tn / (tn + fn),
        cost: 9 * fn + fp - 2 * tp + 3 * tn,
    }
    for metric, value in expected.items():
        c = one(metric, prevalence=share)
        assert c.observed == pytest.approx(value) and f"{share:.0%}" in repr(c)
        assert c.evidence.floor(0.05) < c.empirical_risk < c.risk_bound
        ends = [one(metric, prevalence=end).risk_bound for end in (0.01, share)]
        assert one(metric, prevalence=(0.01, share)).risk_bound == pytest.approx(max(ends))
    assert one("recall", prevalence=share).bound == one("recall").bound
    assert "rarer or commoner" in " ".join(one("precision").summary().split())


def test_scores():
    auc, brier = one("roc_auc", scores=SCORES), one("brier", scores=np.c_[1 - SCORES, SCORES])
    assert auc.observed == pytest.approx(observed.roc_auc_score(Y, SCORES))
    assert brier.observed == pytest.approx(observed.brier_score_loss(Y, SCORES))
    assert 0.01 < auc.observed - auc.bound < 0.03
    assert (
        one(Loss(lambda y, s: (y - s) ** 2, upper=1, scores=True), scores=SCORES).bound
        == brier.bound
    )
    gain = one(Difference("roc_auc"), scores=SCORES, incumbent=NOISY)
    assert gain.observed == pytest.approx(auc.observed - observed.roc_auc_score(Y, NOISY))
    assert gain.bound > 0
    assert CertificateMonitor(brier).update(Y, None, scores=1 - SCORES).alarm_


def test_scores_come_from_the_model_for_the_positive_class():
    (X, y), (X_new, y_new) = blobs(gap=2), blobs(gap=2, seed=1)
    for model in LogisticRegression().fit(X, y), LinearSVC().fit(X, y):
        auc = certify_metrics(model, X_new, y_new, "roc_auc", pos_label=0)["roc_auc"]
        assert auc.observed == pytest.approx(
            observed.roc_auc_score(y_new, model.decision_function(X_new))
        )
    with pytest.raises(ValueError, match="LinearSVC has no predict_proba"):
        certify_metrics(model, X_new, y_new, "brier")


def test_calibration_bounds_each_bin_from_both_sides():
    c, furthest = one(Calibration([0, 0.3, 0.6, 1]), scores=SCORES), 0
    for rows in np.digitize(SCORES, [0.3, 0.6]) == np.arange(3)[:, None]:
        ends = stats.binomtest(Y[rows].sum(), rows.sum()).proportion_ci(1 - 0.05 / 3)
        furthest = max(furthest, *np.abs(np.subtract(ends, SCORES[rows].mean())))
        assert f"{np.floor(ends.low * 1e3) / 10:.1f}% to" in c.summary()
    assert c.bound == pytest.approx(furthest)


def test_top_precision_names_its_threshold_and_leaves_out_ties():
    scores = SCORES.round(3)
    threshold = np.sort(scores)[-121]
    c, top = one(TopPrecision(0.1), scores=scores), Y[scores > threshold]
    assert c.bound == pytest.approx(1 - upper(np.sum(top == 0), len(top))) and len(top) < 120
    assert f"above {threshold:g} (the top {len(top) / 12:.4g}% of these rows)" in repr(c)
    with pytest.raises(ValueError, match=r"7\.8% of the rows lie above it"):
        one(TopPrecision(0.1), scores=SCORES.round(2))


@pytest.mark.parametrize("n", [10, 29, 500, 50_000])
def test_a_quantile_of_heavy_tailed_errors(n):
    y = np.random.default_rng(n).standard_cauchy(n)
    rank = int(stats.binom.ppf(0.95, n, 0.9))  # so many rows fall below the quantile, at most
    expected = np.r_[np.sort(np.abs(y)), np.inf][rank]
    c = one(ErrorQuantile(0.9), y, np.zeros(n))
    assert expected <= c.bound <= expected * (1.002 if n > 500 else 1)


def test_the_drawn_network_pays_for_each_new_bound():
    X, y = blobs(400, gap=2)
    model, by = small("draw", objective="bbb").fit(X, y), X[:, 3] > 0
    metrics = ["roc_auc", "balanced_error", Gap("error"), Worst("recall"), Calibration(2)]
    own, rows = certify_metrics(model, X, y, metrics, by=by), model.certification_indices_
    fixed = certify_predictions(
        y[rows], model.predict(X[rows]), metrics, by=by[rows], scores=model.predict_proba(X[rows])
    )
    assert all(
        c.predictor == "draw" and c.risk_bound > fixed[key].risk_bound for key, c in own.items()
    )
    assert CertificateTable.from_json(own.to_json()) == own
    with pytest.raises(ValueError, match=r"'worst\(error\)' cannot.*stochastic"):
        certify_metrics(small("stochastic").fit(X, y), X, y, Worst("error"), by=by)


@pytest.mark.parametrize(
    ("metric", "options", "change"),
    [
        (Gap("error"), {"by": BY}, {"target": "ratio"}),
        (Gap("error"), {"by": BY}, {"target": "error", "settings": {}}),
        ("roc_auc", {"scores": SCORES}, {"target": "recall"}),
        ("recall", {}, {"target": "roc_auc"}),
        ("error", {"prevalence": 0.1}, {"target": "balanced_error", "settings": {}}),
        ("precision", {"prevalence": 0.1}, {"odds": 1.0}),
    ],
)
def test_a_relabelled_certificate_fails(metric, options, change):
    with pytest.raises(CertificateVerificationError):
        tampered(one(metric, **options), **change).verify()
