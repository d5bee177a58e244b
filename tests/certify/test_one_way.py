"""Every way to certify decides alike whose rows these are, and has every guard."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier
from support import blobs

from pacbayes_sklearn import (
    CertificateMonitor,
    CertificateSearch,
    CertificateWarning,
    CertifiedAbstainingClassifier,
    CertifiedClassifier,
    CertifiedRegressor,
    CertifiedThresholdClassifier,
    DataLeakageWarning,
    Requirements,
    VacuousCertificateWarning,
    certify_classifier,
    certify_difference,
    certify_metrics,
    certify_predictions,
)
from pacbayes_sklearn.metrics import Cost, Difference, Gap, Loss

(X, y), NEW = blobs(600, gap=2), blobs(600, gap=2, seed=1)
STOCK = LogisticRegression().fit(*blobs(seed=2))


def linear(**params):
    return CertifiedClassifier(LogisticRegression(), random_state=0, **params)


def every_way(model, X, y):
    return [
        model.certify(X, y),
        certify_metrics(model, X, y)["error"],
        certify_classifier(model, X, y),
    ]


@pytest.mark.parametrize("rows", [(X, y), NEW], ids=["own", "new"])
def test_every_way_takes_the_fits_terms(rows):
    model = linear(delta=0.01, n_candidates=5).fit(X, y)
    (found,) = {(c.bound, c.delta, c.n_candidates) for c in every_way(model, *rows)}
    assert found[1:] == (0.01, 5) and (found[0] == model.risk_certificate_) == (rows[0] is X)
    assert certify_difference(model, STOCK, *rows).delta == 0.01
    assert model.certificates_["error"] == model.certificate_


@pytest.mark.parametrize("search", [CertificateSearch, lambda *a: GridSearchCV(*a, cv=2)])
def test_searches_multiply_on_their_own_rows_and_are_free_on_new_ones(search):
    fitted = search(linear(n_candidates=2), {"estimator__C": [0.1, 1, 10]}).fit(X, y)
    assert certify_metrics(fitted, X, y, n_candidates=4)["error"].n_candidates == 24
    assert certify_difference(fitted, STOCK, X, y, n_candidates=4).n_candidates == 24
    assert certify_classifier(fitted, X, y, n_candidates=4).n_candidates == 24
    winner = pickle.loads(pickle.dumps(fitted.best_estimator_))
    assert {c.n_candidates for c in every_way(winner, *NEW)} == {2}
    assert certify_metrics(fitted, *NEW)["error"].n_candidates == 2


def test_an_abstainers_error_is_that_on_the_decided_rows():
    model = CertifiedAbstainingClassifier(LogisticRegression(), max_error=0.05, random_state=0)
    decided = model.fit(X, y).decides(NEW[0])
    arrays = certify_predictions(NEW[1], model.predict(NEW[0]), decided=decided)["error"]
    assert {c.n_samples for c in (*every_way(model, *NEW), arrays)} == {decided.sum()} != {600}
    assert certify_metrics(model, *NEW, "coverage")["coverage"].observed == pytest.approx(
        decided.mean()
    )


class Counting(ClassifierMixin, BaseEstimator):
    n_asked = 0

    def fit(self, X, y):
        self.classes_ = STOCK.classes_
        return self

    def predict_proba(self, X):
        Counting.n_asked += len(X)
        return STOCK.predict_proba(X)

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


@pytest.mark.parametrize(
    "run",
    [
        lambda m: CertifiedClassifier(FrozenEstimator(m)).fit(X, y),
        lambda m: CertifiedThresholdClassifier(FrozenEstimator(m)).fit(X, y),
        lambda m: CertifiedAbstainingClassifier(FrozenEstimator(m), max_error=0.1).fit(X, y),
        lambda m: certify_metrics(m, X, y, ["error", "recall", "balanced_error"], by=X[:, 3] > 0),
        lambda m: certify_metrics(lambda rows: m.predict(rows), X, y),
    ],
)
def test_a_model_is_asked_about_each_row_about_once(run):
    Counting.n_asked = 0
    run(Counting().fit(X, y))
    assert 600 <= Counting.n_asked < 660


def test_a_function_that_looks_at_its_batch_gets_a_caveat():
    with pytest.warns(CertificateWarning, match="other rows in its batch"):
        certify_metrics(lambda rows: 1 * (rows[:, 1] > np.median(rows[:, 1])), X, y)


@pytest.mark.parametrize("own", [False, True])
def test_labels_in_another_order(own):
    frame, labels = pd.DataFrame(X), pd.Series(y, np.arange(600)[::-1])
    with warnings.catch_warnings(action="ignore"):
        model = linear().fit(frame, labels) if own else STOCK
    with pytest.raises(ValueError, match="y has another index than X"):
        certify_metrics(model, frame, labels)


def test_a_declared_class_that_the_sample_lacks():
    model = linear(classes=[2, 0, 1]).fit(X, y)
    assert model.classes_.tolist() == [0, 1, 2] and model.predict_proba(X).shape == (600, 3)
    assert model.certify_per_class()[2].risk_bound == 1
    with pytest.raises(ValueError, match=r"y holds \[1\], which classes="):
        linear(classes=[0, 2]).fit(X, y)


def test_a_limit_that_was_read_from_the_rows():
    amounts = np.exp(X[:, 3])
    model = CertifiedRegressor(LinearRegression(), y_range=(0, amounts.max()), random_state=0)
    with pytest.warns(DataLeakageWarning, match="read from them"):
        model.fit(X, amounts)
    with pytest.warns(DataLeakageWarning, match="read from them"):
        certify_predictions(amounts, 0 * amounts, Loss(np.subtract, upper=amounts.max()))
    assert not model.set_params(y_range=(0, 10)).fit(X, amounts.clip(0, 10)).certificate_.caveats


def test_a_clipped_loss_says_so_on_new_rows():
    model = CertifiedRegressor(LinearRegression(), random_state=0).fit(X[:, 1:], X[:, 0])
    with pytest.warns(CertificateWarning, match="clipped to that"):
        table = certify_metrics(
            model, NEW[0][:, 1:], 100 * NEW[0][:, 0], ["absolute_error", "squared_error"]
        )
    assert table.summary().count("clipped at") == 2 and "clipped_at" in table.to_frame()


DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(2000) // 5, "D")


@pytest.mark.parametrize("spelling", [None, "%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%Y%m%d"])
@pytest.mark.parametrize("what", ["labels", "errors", None])
def test_drift_over_a_date_column(spelling, what):
    rng, is_late = np.random.default_rng(0), np.arange(2000) > 1500
    x = rng.normal(size=2000) + (what == "labels") * is_late
    labels = (x > 0) ^ (rng.random(2000) < np.where(is_late & (what == "errors"), 0.3, 0.05))
    frame = pd.DataFrame({"x": x, "day": DAYS if spelling is None else DAYS.strftime(spelling)})
    with warnings.catch_warnings(action="ignore"):
        found = [certify_metrics(lambda rows: rows.x > 0, frame, labels)["error"]]
        found += [] if spelling else [linear().fit(frame, labels).certificate_]
    for c in found:
        assert [text.split()[1] for text in c.caveats if "column 'day'" in text] == [what] * bool(
            what
        )


def test_a_cost_is_judged_against_the_best_constant_answer():
    rng = np.random.default_rng(0)
    rare = rng.random(2000) < 0.05
    cost, alarms = Cost({(True, False): 100, (False, True): 1}), rare | (rng.random(2000) < 0.2)
    with warnings.catch_warnings(action="error"):
        table = certify_predictions(rare, alarms, ["error", cost])
    assert table["cost"].baseline_error == pytest.approx(1 - rare.mean())
    with pytest.warns(VacuousCertificateWarning, match="best constant answer"):
        certify_predictions(rare, rare & False, [cost])


def test_a_thin_lead_blames_the_margin():
    with pytest.warns(VacuousCertificateWarning, match="margin on 200 certification rows"):
        certify_predictions([0, 1] * 100, [0, 1] * 8 + [0] * 184)


def test_a_model_that_favours_the_rare_class_is_not_called_unskilled():
    rng = np.random.default_rng(0)
    rare = rng.random(600) < 0.05
    tree = FrozenEstimator(DecisionTreeClassifier().fit([[-1], [1.5]], [False, True]))
    with pytest.warns(VacuousCertificateWarning, match="certify its recall"):
        CertifiedClassifier(tree).fit((rng.normal(size=600) + 2 * rare)[:, None], rare)


def test_the_monitors_guards():
    by, predicted = pd.Series(np.where(X[:, 3] > 0, "north", "south")), STOCK.predict(X)
    south = certify_predictions(y, predicted, by=by)["error", "south"]
    with pytest.warns(CertificateWarning, match="no longer watched"):
        CertificateMonitor(south).update(y, 1 - y, by=by.str[0])
    with pytest.raises(ValueError, match="by has another index than y"):
        CertificateMonitor(south).update(pd.Series(y), predicted, by=by[::-1])
    with warnings.catch_warnings(action="error"):
        monitor = CertificateMonitor(south).update(y, predicted, by=["north"] * 600)
    with pytest.raises(ValueError, match="equal earlier ones"):
        CertificateMonitor.from_json(monitor.to_json()).update(y, predicted, by=by)
    with pytest.raises(ValueError, match=r"gap.*cannot be certified with a monitor"):
        CertificateMonitor(certify_predictions(y, predicted, Gap("error"), by=by))
    amounts = CertificateMonitor(
        certify_predictions(X[:, 0], X[:, 1], "absolute_error", y_range=(0, 20))
    )
    with pytest.raises(ValueError, match="missing values"):
        amounts.update(["nan"], [1.0])


def test_a_balanced_error_is_watched_as_one_number():
    certificate = certify_predictions(y, STOCK.predict(X), "balanced_error")["balanced_error"]
    limit, expected = certificate.bound, 0.0
    rates = [0.2 * limit, 0.2 * limit, 1.8 * limit]  # of three rows, whose classes are 0, 0 and 1
    for wrong in np.ndindex(2, 2, 2):
        monitor = CertificateMonitor(certificate)
        for label, is_wrong in zip([0, 0, 1], wrong, strict=True):
            monitor.update([label], [label ^ is_wrong])
        expected += monitor.evidence_ * np.prod(np.where(wrong, rates, np.subtract(1, rates)))
    assert 0.999 < expected <= 1
    assert CertificateMonitor(certificate).update(y, 0 * y).alarm_


def test_an_incumbent_that_may_know_the_rows_proves_no_failure():
    needs, memoriser = (
        Requirements(at_most={Difference("error"): 0}),
        DecisionTreeClassifier().fit(X, y),
    )
    assert needs.check(linear().fit(X, y), X, y, incumbent=memoriser).outcome == "undecided"
    with pytest.raises(ValueError, match="gives labels"):
        certify_metrics(
            STOCK, X, y, Difference("roc_auc"), incumbent=lambda rows: STOCK.predict(rows)
        )
