"""The threshold, abstaining and regression wrappers."""

import pickle
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OutputCodeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from support import blobs, small

from pacbayes_sklearn import (
    Certificate,
    CertificateTable,
    CertificateVerificationError,
    CertificateWarning,
    CertifiedAbstainingClassifier,
    CertifiedClassifier,
    CertifiedRegressor,
    CertifiedThresholdClassifier,
    certify_difference,
    certify_metrics,
)

X, y = blobs(1500, gap=2)
X_new, y_new = blobs(20_000, gap=2, seed=1)


def threshold(estimator=None, **params):
    estimator = GaussianNB() if estimator is None else estimator
    return CertifiedThresholdClassifier(estimator, **{"random_state": 0, **params})


def abstaining(estimator=None, **params):
    estimator = GaussianNB() if estimator is None else estimator
    return CertifiedAbstainingClassifier(estimator, **{"random_state": 0, **params})


def rates(predicted, y, positive=1):
    hit, called = y == positive, predicted == positive
    return {
        "recall": called[hit].mean(),
        "specificity": 1 - called[~hit].mean(),
        "precision": hit[called].mean(),
    }


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("metric", ["recall", "specificity", "precision"])
@pytest.mark.parametrize("estimator", [GaussianNB(), LinearSVC()])
def test_the_target_holds_and_little_is_given_away(estimator, metric, positive):
    model = threshold(estimator, metric=metric, target=0.95, pos_label=positive).fit(X, y)
    true, table = rates(model.predict(X_new), y_new, positive), model.certificates_
    other = "specificity" if metric == "recall" else "recall"
    assert list(table) == [metric, other] and table[metric].bound == 0.95
    assert 0.95 < true[metric] < 0.99 and 0.55 < table[other].bound < true[other]
    assert CertificateTable.from_json(table.to_json()) == table
    assert sum(c.delta_spent["bound"] for c in table.values()) <= 0.05

    rows = model.certification_indices_
    seen = rates(model.predict(X[rows]), y[rows], positive)
    assert [table[name].observed for name in table] == pytest.approx([seen[n] for n in table])
    assert np.array_equal(model.decision_function(X) > 0, model.predict(X) == 1)
    assert model.certify(X_new, y_new).observed == pytest.approx(true[metric])


def test_the_threshold_is_the_order_statistic():
    model = threshold().fit(X, y)
    rows = model.certification_indices_
    scores = np.sort(model.estimator_.predict_proba(X[rows][y[rows] == 1])[:, 1])
    n = len(scores)
    allowed = max(k for k in range(n) if stats.beta.isf(0.04, k + 1, n - k) <= 0.1)
    assert model.threshold_ == pytest.approx(scores[allowed], rel=1e-4)
    with pytest.raises(AttributeError):
        model.threshold_ = 0.5
    assert model.certify(X, y, delta=0.001).bound < 0.9 == model.certify(X, y, delta=0.5).bound


@pytest.mark.parametrize("metric", ["recall", "specificity"])
def test_ties_fall_on_the_safe_side(metric):
    model = threshold(DecisionTreeClassifier(max_depth=1), metric=metric).fit(X, y)
    own = y_new == (metric == "recall")
    assert np.mean(model.predict(X_new[own]) == y_new[own]) >= 0.9


class Jittery(GaussianNB):
    """Its scores move with the batch, as far as float32 arithmetic might move them."""

    def predict_proba(self, X):
        logits = self.predict_joint_log_proba(X) @ [-1, 1] + 5e-6 * (-1) ** len(X)
        return np.c_[special.expit(-logits), special.expit(logits)].astype(np.float32)


@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.DataLeakageWarning")
@pytest.mark.parametrize("n_rows", [1499, 1500])
@pytest.mark.parametrize("metric", ["recall", "specificity"])
def test_tied_rows_get_one_answer_in_any_batch(metric, n_rows):
    coarse = X[:n_rows, :2].round()
    model, distinct = (
        threshold(Jittery(), metric=metric).fit(coarse, y[:n_rows]),
        np.unique(coarse, axis=0),
    )
    assert np.array_equal(model.predict(distinct)[1:], model.predict(distinct[1:]))


def test_a_recall_out_of_reach_says_what_it_would_take():
    with pytest.warns(
        CertificateWarning, match=r"not reached.*needs at least 3,218.*table of about"
    ):
        model = threshold(target=0.999).fit(X, y)  # 0.999 ** 3218 < 0.04
    certificate = model.certificates_["recall"]
    assert certificate.bound == pytest.approx(0.04 ** (1 / certificate.n_samples))
    assert "not reached" in certificate.summary()


@pytest.mark.parametrize(
    "model", [threshold(metric="precision", target=0.999), abstaining(max_error=0.001)]
)
def test_nothing_is_accepted_where_no_threshold_passes(model):
    with pytest.warns(CertificateWarning, match=r"not reached.*could support.*a table of about"):
        model.fit(X, y)
    assert model.risk_certificate_ == 1 and model.certificates_.verify()
    assert not getattr(model, "decides", model.predict)(X_new).any()


def test_a_choice_made_at_one_delta_does_not_carry_to_a_smaller():
    grid = {"estimator__var_smoothing": [0, 1e-6]}
    winner = GridSearchCV(abstaining(max_error=0.05), grid, cv=2).fit(X, y).best_estimator_
    assert (winner.certificate_.bound, winner.certificate_.n_candidates) == (0.05, 2)
    assert winner.certify(X, y, delta=0.025).bound == 1


def test_a_frozen_estimator_leaves_every_row_to_the_threshold():
    fitted = GaussianNB().fit(X_new, y_new)
    model = threshold(FrozenEstimator(fitted)).fit(X, y)
    assert sum(c.n_samples for c in model.certificates_.values()) == len(y)
    before = model.predict(X)
    fitted.fit(X_new, 1 - y_new)
    assert np.array_equal(model.predict(X), before)


@pytest.mark.parametrize(
    "around", [lambda m: m, make_pipeline, CalibratedClassifierCV, CertifiedClassifier]
)
def test_a_frozen_models_own_rows_are_refused_at_any_depth(around):
    frozen = FrozenEstimator(small("erm").fit(X, y))
    with pytest.raises(ValueError, match="overlap"):
        threshold(around(frozen)).fit(X, y)
    model = threshold(around(frozen)).fit(X_new[:1000], y_new[:1000])
    with pytest.raises(ValueError, match="overlap"):
        model.certify(X, y)


@pytest.mark.parametrize("inner", [small("erm"), small("draw"), RandomForestClassifier(10)])
def test_raw_frames_and_our_own_estimators(inner):
    frame = pd.DataFrame({"x": X[:, 0], "z": X[:, 2], "side": np.where(X[:, 1] > 1, "up", "down")})
    frame.loc[::9, "x"] = np.nan
    labels = np.array(["no", "yes"])[y]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = threshold(inner, pos_label="yes").fit(frame, labels)
    assert model.certificates_["specificity"].bound > 0.4
    assert len(getattr(model.estimator_, "certification_indices_", [0])) == 1
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(frame), model.predict(frame))


def test_bad_settings():
    words = np.array(["no", "yes"])[y]
    with pytest.warns(CertificateWarning, match="pos_label='yes' or pos_label='no'"):
        threshold().fit(X, words)
    for model, labels, message in [
        (threshold(pos_label="Maybe"), words, "pos_label must name"),
        (threshold(), np.arange(1500) % 3, "y == label"),
        (threshold(target=90), y, "target"),
        (abstaining(max_error={"maybe": 0.1}), words, "max_error must map"),
        (abstaining(max_error={"yes": 5}), words, "max_error must map"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(X, labels)
    with pytest.raises(TypeError, match="no scores"):
        abstaining(OutputCodeClassifier(GaussianNB())).fit(X, y)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_abstention(n_classes):
    (X, y), (X_new, y_new) = (blobs(n, 4, n_classes, seed=n, gap=2) for n in (3000, 20_000))
    model = abstaining(LogisticRegression(), max_error=0.03).fit(X, y)
    decided, table = model.decides(X_new), model.certificates_
    error = np.mean((model.predict(X_new) != y_new)[decided])
    assert 0.01 < error < table["error"].bound == 0.03
    assert decided.mean() - 0.08 < table["coverage"].bound < decided.mean()
    again = model.certify(X_new, y_new)
    assert (again.n_samples, again.observed) == (decided.sum(), pytest.approx(error))
    assert again.verify() and CertificateTable.from_json(table.to_json()) == table


@pytest.mark.parametrize("limits", [{0: 0.03, 1: 0.02}, {1: 0.02}])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_abstention_for_each_class(limits, n_classes):
    (X, y), (X_new, y_new) = (blobs(n, 4, n_classes, seed=n, gap=2) for n in (4000, 20_000))
    model = abstaining(max_error=limits).fit(X, y)
    decided, table = model.decides(X_new), model.certificates_
    wrong = decided & (model.predict(X_new) != y_new)
    for label, limit in limits.items():
        assert limit / 10 < wrong[y_new == label].mean() < table["error", label].bound == limit
    assert 0.3 < table["coverage"].bound < decided.mean() < 1
    assert wrong[decided].mean() < table["error"].bound
    assert CertificateTable.from_json(table.to_json()) == table


def strength(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n, 3))
    return X, 10 + 50 * X[:, 0] + rng.uniform(-5, 5, n)


@pytest.mark.parametrize(("loss", "power"), [("absolute_error", 1), ("squared_error", 2)])
@pytest.mark.parametrize("y_range", ["auto", (0, 70)])
def test_regression(loss, power, y_range):
    X, y = strength(600)
    model = CertifiedRegressor(Ridge(0.01), loss=loss, y_range=y_range, random_state=0).fit(X, y)
    rows = model.certification_indices_
    losses = np.abs(model.predict(X[rows]) - y[rows]) ** power
    top = (np.ptp(np.delete(y, rows)) if y_range == "auto" else 70) ** power
    weights = np.random.default_rng(0).dirichlet(np.ones(len(rows) + 1), 20_000)
    expected = np.quantile(weights @ np.r_[losses, top], 0.95)
    assert model.risk_certificate_ == pytest.approx(expected, rel=0.03)
    assert ("clipped" in model.certificate_.summary()) == (y_range == "auto")
    assert Certificate.from_json(model.certificate_.to_json()) == model.certify(X, y)
    assert model.certify(*strength(5000, 1)).bound < model.risk_certificate_


def test_regression_within_a_tolerance():
    X, y = strength(600)
    model = CertifiedRegressor(Ridge(0.01), tolerance=4, random_state=0).fit(X, y)
    rows = model.certification_indices_
    k = np.sum(np.abs(model.predict(X[rows]) - y[rows]) > 4)
    assert model.risk_certificate_ == pytest.approx(stats.beta.isf(0.05, k + 1, len(rows) - k))
    assert "within 4 of the truth is at least" in " ".join(model.certificate_.summary().split())


def test_a_bound_row_cannot_set_the_range():
    X, y = strength(200)
    clean = CertifiedRegressor(Ridge(), random_state=0).fit(X, y)
    y[clean.certification_indices_[0]] = 1e6
    with pytest.warns(CertificateWarning, match="capped. 1 of the"):
        assert CertifiedRegressor(Ridge(), random_state=0).fit(X, y).y_range_ == clean.y_range_
    for params, message in [
        ({"y_range": (0, 70)}, "1e\\+06, outside y_range"),
        ({"y_range": (5, 1)}, "low < high"),
        ({"y_range": (0, np.inf)}, "finite"),
        ({"tolerance": 1, "loss": "squared_error"}, "absolute error"),
    ]:
        with pytest.raises(ValueError, match=message):
            CertifiedRegressor(Ridge(), **params).fit(X, y)
    with pytest.raises(TypeError, match="regressor"):
        CertifiedRegressor(GaussianNB()).fit(X, y)


def test_a_regressors_own_loss_by_subgroup_and_against_another():
    X, y = strength(600)
    model, side = CertifiedRegressor(Ridge(0.01), random_state=0).fit(X, y), 1.0 * (X[:, 1] > 0.5)
    rows = model.certification_indices_
    misses = np.abs(model.predict(X[rows]) - y[rows])
    table = certify_metrics(model, X, y, "absolute_error", by=side)
    assert table["absolute_error", 1].observed == pytest.approx(misses[side[rows] == 1].mean())
    flat = DummyRegressor(strategy="constant", constant=35).fit(X[:2], y[:2])
    gap = certify_difference(model, flat, X, y, metric="absolute_error")
    assert gap.observed == pytest.approx(np.mean(misses - np.abs(35 - y[rows])))
    assert gap.observed < Certificate.from_json(gap.to_json()).bound < 0


def test_the_second_value_at_a_chosen_threshold_pays_for_every_choice():
    recall = threshold(metric="precision").fit(X, y).certificates_["recall"]
    k, n, n_choices = recall.n_errors, recall.n_samples, np.exp(recall.evidence.log_choices)
    assert 100 < n_choices < 203
    assert recall.risk_bound == pytest.approx(stats.beta.isf(0.01 / n_choices, k + 1, n - k))
    coverage = abstaining(max_error={0: 0.02, 1: 0.02}).fit(X, y).certificates_["coverage"]
    k, n = coverage.n_errors, coverage.n_samples  # two of them define the thresholds
    assert coverage.risk_bound == pytest.approx(
        stats.beta.isf(0.005 / (n + 2) ** 2, k + 1, n - 2 - k)
    )


@pytest.mark.parametrize(
    "model", [abstaining(max_error=0.2), CertifiedRegressor(Ridge(), random_state=0)]
)
def test_groups_count_once(model):
    model.fit(X, y, np.arange(1500) // 5)
    table = getattr(model, "certificates_", {"coverage": model.certificate_})
    counted = [table["coverage"]] if "coverage" in table else table.values()
    assert sum(c.n_samples for c in counted) == len(model.certification_indices_) / 5


def test_predictions_stay_within_a_declared_range():
    X, y = strength(200)
    model = CertifiedRegressor(Ridge(), y_range=(0, 70), random_state=0).fit(X, y)
    assert model.predict([[-1, 0.5, 0.5], [2, 0.5, 0.5]]).tolist() == [0, 70]


def test_coverage_cannot_pass_for_the_error_rate():
    rows = np.random.default_rng(0).normal(size=(600, 2))
    model = CertifiedAbstainingClassifier(LogisticRegression(), max_error=0.2, random_state=0)
    coverage = model.fit(rows[:, :1], rows @ [1, 0.7] > 0).certificates_["coverage"]
    assert coverage.verify()
    with pytest.raises(CertificateVerificationError, match="does not bound the 'error'"):
        replace(coverage, target="error").verify()
