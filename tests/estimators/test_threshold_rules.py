"""Thresholds on infinite scores, and on groups of rows."""

import warnings

import numpy as np
import pytest
from scipy import stats
from sklearn.base import BaseEstimator, ClassifierMixin

from pacbayes_sklearn import (
    CertificateTable,
    CertifiedAbstainingClassifier,
    CertifiedThresholdClassifier,
)
from pacbayes_sklearn._fit.thresholds import EliminationRule
from pacbayes_sklearn.bounds import gaffke_bound

LARGEST = np.finfo(np.float64).max
EXTREMES = np.array([-np.inf, -LARGEST, -1.0, 0.0, 1.0, LARGEST, np.inf, np.nan])


class ReadsItsScores(ClassifierMixin, BaseEstimator):
    """Each feature is a class's score or, given `choices`, the position of that score in them."""

    def __init__(self, choices=None):
        self.choices = choices

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X):
        scores = X if self.choices is None else self.choices[X.astype(int)]
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X):
        raise AssertionError("A rule reads only the scores.")


def fitted(kind, X, y, groups=None, choices=None, **params):
    model = kind(ReadsItsScores(choices), preprocessor=None, random_state=0, **params)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("error", RuntimeWarning)
        return model.fit(X, y, groups)


def extreme_rows(positions, n_classes=2):
    """The outermost scores point to a class, and are wrong about one row in seven."""
    rng = np.random.default_rng(0)
    X = rng.choice(positions, (1200, 1 if n_classes == 2 else n_classes))
    y = 1 * (X[:, 0] > 3) if n_classes == 2 else X.argmax(axis=1)
    return X * 1.0, np.where(rng.random(1200) < 0.15, (y + 1) % n_classes, y)


@pytest.mark.parametrize("positions", [[0, 6], [0], [6], [1, 5], range(7)], ids=str)
@pytest.mark.parametrize("metric", ["recall", "specificity", "precision"])
@pytest.mark.parametrize(("target", "positive"), [(0.6, 1), (0.95, 1), (0.95, 0)])
def test_the_evidence_counts_what_predict_does(positions, metric, target, positive):
    X, y = extreme_rows(positions)
    params = {"metric": metric, "target": target, "pos_label": positive}
    model = fitted(CertifiedThresholdClassifier, X, y, choices=EXTREMES, **params)
    assert np.array_equal(model.decision_function(X) > 0, model.predict(X) == 1)
    assert np.array_equal(model.decision_function(X) < 0, model.predict(X) == 0)
    rows = model.certification_indices_
    alarms, cases = model.predict(X[rows]) == positive, y[rows] == positive
    counted = {"recall": cases, "specificity": ~cases, "precision": alarms}
    for certificate in model.certificates_.values():
        wrong = (alarms != cases)[counted[certificate.target]]
        assert (certificate.n_errors, certificate.n_samples) == (wrong.sum(), len(wrong))
        assert wrong.sum() <= certificate.risk_bound * len(wrong)


@pytest.mark.parametrize("positions", [[0, 6], range(7)], ids=str)
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("max_error", [0.02, 0.3, {0: 0.02, 1: 0.02}, {1: 0.3}], ids=str)
def test_the_evidence_counts_what_decides_does(positions, n_classes, max_error):
    X, y = extreme_rows(positions, n_classes)
    model = fitted(CertifiedAbstainingClassifier, X, y, choices=EXTREMES, max_error=max_error)
    X, y = X[model.certification_indices_], y[model.certification_indices_]
    decided, table = model.decides(X), model.certificates_
    wrong = decided & (model.predict(X) != y)
    assert (table["error"].n_errors, table["error"].n_samples) == (wrong.sum(), decided.sum())
    assert table["coverage"].n_errors == np.sum(~decided)
    for label, limit in max_error.items() if isinstance(max_error, dict) else ():
        assert wrong[y == label].mean() <= table["error", label].bound < 1.1 * limit


def test_a_stored_class_threshold_at_infinity_still_lets_infinite_scores_through():
    labels, decided = EliminationRule(None, [0.0, np.inf]).decide(np.array([[1.0, np.inf]]))
    assert (labels.tolist(), decided.tolist()) == ([1], [False])


@pytest.mark.parametrize("kind", [CertifiedThresholdClassifier, CertifiedAbstainingClassifier])
def test_scores_of_nan_are_refused(kind):
    with pytest.raises(ValueError, match="scores are NaN"):
        fitted(kind, *extreme_rows([0, 6, 7]), choices=EXTREMES)
    model = fitted(kind, *extreme_rows([0, 6]), choices=EXTREMES)
    with pytest.raises(ValueError, match="NaN for 1 of 2 rows"):
        model.predict(np.array([[0.0], [7.0]]))


def patients(n_groups, size=8, one_label_each=False):
    rng, groups = np.random.default_rng(0), np.arange(n_groups * size) // size
    y = (
        rng.integers(2, size=n_groups)[groups]
        if one_label_each
        else rng.integers(2, size=len(groups))
    )
    noise = 0.4 * rng.normal(size=n_groups)[groups] + 0.9 * rng.normal(size=len(groups))
    return (2 * y - 1 + noise)[:, None], y, groups


@pytest.mark.parametrize(
    ("kind", "params", "benefit"),
    [
        (CertifiedAbstainingClassifier, {"max_error": 0.08}, "coverage"),
        (CertifiedAbstainingClassifier, {"max_error": {0: 0.05, 1: 0.05}}, "coverage"),
        (CertifiedThresholdClassifier, {"target": 0.95}, "specificity"),
        (CertifiedThresholdClassifier, {"metric": "specificity", "target": 0.95}, "recall"),
        (CertifiedThresholdClassifier, {"metric": "precision", "target": 0.9}, "recall"),
    ],
)
def test_all_the_rows_of_a_group_certify_more_than_one(kind, params, benefit):
    X, y, groups = patients(400)
    table = fitted(kind, X, y, groups, **params).certificates_
    one_each = fitted(kind, X[::8], y[::8], **params).certificates_
    assert table[benefit].bound > one_each[benefit].bound
    assert CertificateTable.from_json(table.to_json()) == table


def test_the_threshold_on_groups_is_the_highest_that_gaffkes_bound_allows():
    X, y, groups = patients(200, one_label_each=True)
    model = fitted(CertifiedThresholdClassifier, X, y, groups, target=0.8)
    rows = model.certification_indices_
    cases, others = (X[rows][y[rows] == label].reshape(-1, 8) for label in (1, 0))
    next_score = np.sort(cases[cases >= model.threshold_])[1]
    at, above = (
        gaffke_bound((cases < t).mean(axis=1), upper=1, delta=0.036)
        for t in (model.threshold_, next_score)
    )
    assert at <= 0.2 < above
    assert model.certificates_["recall"].bound == 0.8
    false_alarms = gaffke_bound((others >= model.threshold_).mean(axis=1), upper=1, delta=0.005)
    assert model.certificates_["specificity"].bound == pytest.approx(1 - false_alarms)


def test_a_group_that_set_the_threshold_is_no_evidence_for_it():
    X, y, groups = patients(200)
    model = fitted(CertifiedAbstainingClassifier, X, y, groups, max_error={1: 0.1})
    rows = model.certification_indices_
    scores, undecided = X[rows].reshape(-1, 8), ~model.decides(X[rows]).reshape(-1, 8)
    gaps = np.abs(scores - model._fitted_.predictor.thresholds[1])
    others = np.delete(undecided.mean(axis=1), gaps.min(axis=1).argmin())
    expected = gaffke_bound(others, upper=1, delta=0.005 / (8 * (len(scores) + 1)))
    assert model.certificates_["coverage"].risk_bound == pytest.approx(expected)


def test_too_few_groups_certify_what_one_positive_row_of_each_can():
    X, y, groups = patients(200)
    model = fitted(CertifiedThresholdClassifier, X, y, groups, target=0.99, holdout_fraction=0.5)
    recall, rows = model.certificates_["recall"], model.certification_indices_
    assert recall.n_samples == len(np.unique(groups[rows][y[rows] == 1]))
    assert recall.risk_bound == pytest.approx(stats.beta.isf(0.04, 1, recall.n_samples))
    assert "The target was not reached" in recall.caveats[0]
