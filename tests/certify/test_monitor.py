"""The monitor's false alarms, its delay, what it counts for each metric, and its restarts."""

import itertools
import json
import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
from matplotlib import pyplot
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LinearRegression, LogisticRegression
from support import ROOT, blobs

from examples.benchmarks.monitor import certificate_near_a_tenth, simulate
from pacbayes_sklearn import (
    Certificate,
    CertificateMonitor,
    CertificateVerificationError,
    CertificateWarning,
    CertifiedAbstainingClassifier,
    CertifiedRegressor,
    DataLeakageWarning,
    certify_difference,
    certify_metrics,
)
from pacbayes_sklearn._certify import betting
from pacbayes_sklearn.metrics import Cost, Loss

TENTH = certificate_near_a_tenth()


class Echo(ClassifierMixin, BaseEstimator):
    """Predicts the class whose index is in one column."""

    def __init__(self, column=0):
        self.column = column

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return self.classes_[X[:, self.column].astype(int)]


def rows(classes=(0, 1), n=1000):
    """Column 0 predicts with an error of 0.1, and column 1 with one of 0.3."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=n)
    X = np.c_[y ^ (rng.random(n) < 0.1), y ^ (rng.random(n) < 0.3), rng.random(n)]
    return X, np.array(classes)[y]


def certified(metrics, classes=(0, 1), **options):
    X, y = rows(classes)
    return certify_metrics(Echo().fit(X, y), X, y, metrics, **options)


def errors(k, n):
    return [0] * n, [1] * k + [0] * (n - k)


def false_alarm_rate():
    return simulate(40, [1], rises=(), alpha=0.1)[0][1] / 40


@pytest.mark.slow
def test_false_alarms_are_rare_at_the_certified_error():
    assert false_alarm_rate() <= 0.1


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_simulation_catches_starts_that_are_not_paid_for(monkeypatch):
    monkeypatch.setattr(betting, "_released", lambda n_before, n_new: 1.0)
    assert false_alarm_rate() > 0.5


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_rise_by_half_is_caught_in_five_weeks_even_after_quiet_years():
    assert all(np.median(d) <= 5 for d in simulate(15, [0, 1], rises=(1.5,))[1].values())
    rng, c, delays = np.random.default_rng(0), TENTH.risk_bound, []
    old = CertificateMonitor(TENTH)
    for _ in range(10):
        old.update(*errors(1300, 15_600))
    for _ in range(31):
        monitor = pickle.loads(pickle.dumps(old))
        while not monitor.update(*errors(rng.binomial(300, 1.5 * c), 300)).alarm_:
            pass
        delays.append((monitor.alarm_row_ - old.n_rows_) / 300)
    assert np.median(delays) <= 6


@pytest.mark.slow
def test_the_simulation_catches_a_single_start(monkeypatch):
    monkeypatch.setattr(betting, "_released", lambda n_before, n_new: 1e-300 if n_before else 1.0)
    assert np.median(simulate(15, [1], rises=(1.5,))[1][1, 1.5]) > 5


def test_the_expected_evidence_at_the_bound_is_exactly_one():
    c, expected = TENTH.risk_bound, 0.0
    for wrong in itertools.product((0, 1), repeat=6):
        monitor = CertificateMonitor(TENTH)
        for batch in (wrong[:1], wrong[1:4], wrong[4:]):
            monitor.update([0] * len(batch), batch)
        expected += monitor.evidence_ * math.prod(c if w else 1 - c for w in wrong)
    assert expected == pytest.approx(1, rel=1e-12)


def test_a_batch_sorted_by_outcome_raises_no_alarm():
    y, predicted = errors(300, 3000)
    shuffled = np.random.default_rng(0).permutation(predicted)
    monitors = [CertificateMonitor(TENTH).update(y, p) for p in (predicted, shuffled)]
    assert monitors[0].evidence_ == monitors[1].evidence_ < 1


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_size_of_the_batches_hardly_matters():
    rng = np.random.default_rng(0)
    wrong = np.r_[rng.random(900) < 0.08, rng.random(1200) < 0.17].astype(int)
    logs = []
    for size in (1, 30, 300):
        monitor = CertificateMonitor(TENTH)
        for batch in wrong.reshape(-1, size):
            monitor.update(0 * batch, batch)
        logs.append(math.log(monitor.evidence_))
        assert monitor.alarm_ and len(monitor.to_json()) < 60_000
    assert max(logs) - min(logs) < 2


def test_the_alarm_latches():
    monitor = CertificateMonitor(TENTH).update(*errors(20, 300)).update(*errors(90, 300))
    assert monitor.update(*errors(0, 5000)).evidence_ < 1
    assert (monitor.alarm_, monitor.alarm_row_) == (True, 600)
    assert str(monitor).startswith("ALARM after 600 rows")
    assert "Seen since: 1.96% on 5,600 rows" in str(monitor)


TRUE, PREDICTED = [1] * 5 + [0] * 5, [1, 1, 1, 0, 0, 1, 0, 0, 0, 0]
OFF = Loss(lambda true, predicted: predicted - true, lower=-1, upper=1, name="excess")


@pytest.mark.parametrize(
    ("metric", "seen"),
    [
        ("error", "30.00% on 10 rows"),
        ("recall", "60.00% on 5 rows"),
        ("specificity", "80.00% on 5 rows"),
        ("precision", "75.00% on 4 rows"),
        ("npv", "66.67% on 6 rows"),
        ("f1", "66.67% on 6 rows"),
        ("balanced_error", "30.00% on 10 rows"),
        (Cost({(1, 0): 50, (0, 1): 10, (1, 1): -5}), "9.5 on 10 rows"),
        (OFF, "-0.1 on 10 rows"),
    ],
)
def test_each_metric(metric, seen):
    (certificate,) = certified(metric).values()
    extra = {"loss": OFF} if metric is OFF else {}
    assert seen in str(CertificateMonitor(certificate).update(TRUE, PREDICTED, **extra))
    X, y = rows()
    monitor = CertificateMonitor(certificate).update(y, X[:, 0], **extra)
    assert not monitor.alarm_
    assert monitor.update(y, np.maximum(X[:, 1], 1 - y), **extra).alarm_


@pytest.mark.parametrize("classes", [(0, 1), (0.0, 1.0), ("0", "1"), (False, True)])
def test_labels_are_matched_by_value(classes):
    monitor = CertificateMonitor(certified("recall", classes, pos_label=classes[1]))
    for kind in (int, float, str, bool):
        monitor.update(np.array(TRUE).astype(kind), PREDICTED)
    assert "60.00% on 20 rows" in str(monitor)


def test_classes_that_differ_only_in_spelling_stay_apart():
    monitor = CertificateMonitor(certified("error", ("007", "7")))
    assert "50.00% on 2 rows" in str(monitor.update(["007", "7"], [7, 7]))


@pytest.mark.parametrize(
    ("y", "predicted", "extra", "message"),
    [
        (["yes", "Yes"], ["no", "no"], {}, "spell them alike"),
        (["no", "yes"], [0.2, 0.7], {}, "y_pred holds 0.2"),
        (["no", None], ["no", "no"], {}, "missing values"),
        (["no"], ["no", "no"], {}, "lengths"),
        ("no", "no", {}, "in a list"),
        (["no"], [[0.2, 0.8]], {}, "not predict_proba"),
        (["no"], ["no"], {"groups": [1]}, "Leave it out"),
    ],
)
def test_a_refused_batch_changes_nothing(y, predicted, extra, message):
    monitor = CertificateMonitor(certified("error", ("no", "yes"))).update(["no"], ["yes"])
    before = monitor.to_json()
    with pytest.raises(ValueError, match=message):
        monitor.update(y, predicted, **extra)
    assert monitor.update([], []).to_json() == before


def test_a_table_with_subgroups():
    table = certified("error", by=np.arange(1000) % 2)
    monitor = CertificateMonitor(table)
    with pytest.raises(ValueError, match="Pass by="):
        monitor.update(TRUE, PREDICTED)
    monitor.update(*errors(40, 1000), by=[1.0] * 60 + [0.0] * 900 + [2.0] * 40)
    assert "contradict the claim that the error rate in '1'" in str(monitor)
    assert "0.00% on 900 rows" in str(monitor)
    alone = CertificateMonitor(table["error", 1]).update(*errors(40, 60), by=[1] * 60)
    assert monitor.evidence_ == pytest.approx(alone.evidence_ / 3)


def test_a_group_counts_once():
    monitor = CertificateMonitor(certified("recall", groups=np.arange(1000) // 2))
    with pytest.raises(ValueError, match="Pass groups="):
        monitor.update(TRUE, PREDICTED)
    # The first group is all missed positives. Half of the second is positives, and those are found.
    monitor.update([1] * 500 + [1, 0], [0] * 500 + [1, 0], groups=["a"] * 500 + ["b"] * 2)
    assert "50.00% on 2 groups" in str(monitor) and not monitor.alarm_


def test_abstention():
    model = CertifiedAbstainingClassifier(LogisticRegression(), max_error={1: 0.1}, random_state=0)
    monitor = CertificateMonitor(model.fit(*blobs(600)).certificates_)
    with pytest.raises(ValueError, match=r"Pass decided= with model\.decides"):
        monitor.update(TRUE, PREDICTED)
    monitor.update(TRUE, PREDICTED, decided=[1, 1, 1, 1, 0, 1, 1, 1, 0, 0])
    error, coverage, one_class = str(monitor).splitlines()[1:4]
    assert "28.57% on 7" in error and "70.00% on 10" in coverage and "20.00% on 5" in one_class


def test_regression():
    X, _ = blobs(400)
    y = X[:, 0] + np.random.default_rng(1).normal(size=400)
    model = CertifiedRegressor(LinearRegression(), random_state=0).fit(X, y)
    monitor = CertificateMonitor(model.certificate_).update([1.0, 2.0], [1.5, 1.0])
    assert "0.75 on 2 rows" in str(monitor)
    assert not monitor.update(y, model.predict(X)).alarm_
    assert monitor.update(y + 2, model.predict(X)).alarm_


def test_a_difference():
    X, y = rows()
    monitor = CertificateMonitor(certify_difference(Echo(0).fit(X, y), Echo(1).fit(X, y), X, y))
    with pytest.raises(ValueError, match="Pass incumbent="):
        monitor.update(y, X[:, 0])
    assert not monitor.update(y, X[:, 0], incumbent=X[:, 1]).alarm_
    assert monitor.update(y, X[:, 0], incumbent=X[:, 0]).alarm_


def test_a_loss_must_be_passed_again():
    monitor = pickle.loads(pickle.dumps(CertificateMonitor(certified(OFF))))
    with pytest.raises(ValueError, match="Pass loss="):
        monitor.update(TRUE, PREDICTED)
    with pytest.raises(ValueError, match="lower=-1, upper=1, name='excess'"):
        monitor.update(TRUE, PREDICTED, loss=replace(OFF, upper=2))


def test_trivial_and_void_certificates_are_said_to_be_so():
    X, y = rows(n=20)
    trivial = certify_metrics(Echo().fit(X, y), X[y == 0], y[y == 0], "recall")["recall"]
    with pytest.warns(CertificateWarning, match="is trivial"):
        monitor = CertificateMonitor(trivial)
    assert not monitor.update([1] * 999, [0] * 999).alarm_ and "trivial" in str(monitor)
    with pytest.warns(DataLeakageWarning, match="NOT GUARANTEED"):
        assert "NOT GUARANTEED" in str(CertificateMonitor(replace(TENTH, leaked_steps=("scale",))))


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"model\.certificate_"):
        CertificateMonitor(Echo())
    with pytest.raises(ValueError, match="alpha"):
        CertificateMonitor(TENTH, alpha=1)
    with pytest.raises(CertificateVerificationError):
        CertificateMonitor(replace(TENTH, risk_bound=0.5))


@pytest.mark.parametrize(
    "restart",
    [lambda m: pickle.loads(pickle.dumps(m)), lambda m: CertificateMonitor.from_json(m.to_json())],
)
def test_a_restart_changes_nothing(restart):
    table = certified(["recall", "balanced_error", "error"])
    steady, restarted = (CertificateMonitor(table, alpha=0.02) for _ in range(2))
    for k in (10, 30, 90, 0):
        steady.update(*errors(k, 300))
        restarted = restart(restarted).update(*errors(k, 300))
    assert restarted.to_json() == steady.to_json() and restarted.alarm_row_ == 900


def test_an_alarm_cannot_be_edited_away():
    body = json.loads(CertificateMonitor(TENTH).update(*errors(90, 300)).to_json())
    body["state"]["alarm"] = None
    with pytest.raises(CertificateVerificationError, match="edited"):
        CertificateMonitor.from_json(json.dumps(body))


def test_a_released_certificate_can_be_watched():
    certificate = Certificate.from_json((ROOT / "tests/stored/v1_draw.json").read_bytes())
    first, second = certificate.record["classes"][:2]
    assert CertificateMonitor(certificate).update([first] * 300, [second] * 300).alarm_


def test_plot():
    monitor = CertificateMonitor(certified("recall", ("$a", "$b^$"), pos_label="$b^$"))
    display = monitor.update(["$b^$"] * 9, ["$b^$"] * 9).plot()
    assert display.line_.get_xydata() == pytest.approx(np.array([[0, 1], [9, monitor.evidence_]]))
    monitor.update(["$b^$"] * 9000, ["$a"] * 9000).plot(display.ax_).figure_.canvas.draw()
    pyplot.close(display.figure_)
