"""certify_predictions and plain functions: gaps, unknown answers, subgroups and judges."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression

from pacbayes_sklearn import (
    CertificateMonitor,
    CertificateTable,
    CertificateWarning,
    DataLeakageWarning,
    Requirements,
    certify_metrics,
    certify_predictions,
    rows_to_label,
)
from pacbayes_sklearn.metrics import Cost, Difference, Gap, Loss, Metric, TopPrecision
from pacbayes_sklearn.metrics._errors import Precision

RNG = np.random.default_rng(0)
Y = RNG.integers(2, size=400)
PREDICTED, OLD = (np.where(RNG.random(400) < rate, 1 - Y, Y) for rate in (0.1, 0.2))
COST = Cost({(1, 0): 100, (0, 1): 10})


def upper(k, n, delta=0.05):
    return stats.beta.isf(delta, k + 1, n - k)


def test_arrays_a_function_and_a_model_agree():
    X = np.c_[PREDICTED, RNG.normal(size=400) / 100]
    model, names = LogisticRegression().fit(X, PREDICTED), ["accuracy", "sensitivity"]
    expected = [
        1 - upper(np.sum(wrong), len(wrong), 0.025)
        for wrong in (Y != PREDICTED, PREDICTED[Y == 1] == 0)
    ]
    for table in (
        certify_predictions(Y, PREDICTED, names),
        certify_predictions(Y.tolist(), PREDICTED.astype(float)[:, None], names),
        certify_predictions(pd.Series(Y), PREDICTED.astype(str), names),
        certify_metrics(model, X, Y, names),
        certify_metrics(model.predict, X, Y, names),
        certify_metrics(lambda rows: [int(row[0]) for row in rows], X.tolist(), Y, names),
    ):
        assert [table[name].bound for name in names] == pytest.approx(expected)
        assert CertificateTable.from_json(table.to_json()) == table


@pytest.mark.parametrize("stray", [None, np.nan, -1, "NA", "unsure"])
def test_an_unknown_answer_gets_the_worst_loss(stray):
    answers = [str(p) if isinstance(stray, str) else p for p in PREDICTED]
    answers[:40] = [stray] * 40
    with pytest.warns(CertificateWarning, match="40 of the 400 answers"):
        table = certify_predictions(Y, answers, [COST, "error", "precision", "specificity"])
    y, p = Y[40:], PREDICTED[40:]
    assert table["cost"].observed == pytest.approx(
        (4000 + 100 * np.sum(y > p) + 10 * np.sum(y < p)) / 400
    )
    assert table["error"].n_errors == 40 + np.sum(y != p)
    assert table["precision"].n_errors == 40 + np.sum(y < p)
    assert table["specificity"].n_errors == np.sum(Y[:40] == 0) + np.sum(y < p)


@pytest.mark.parametrize("gap", [None, "NA", "nan", ""])
def test_two_gaps_are_no_right_answer(gap):
    labels = ["a", "b"] * 20 + [gap] * 5
    with pytest.raises(ValueError, match="missing values in 5 rows"):
        certify_predictions(labels, labels)


def test_a_declared_class_may_look_like_a_gap():
    labels = ["EU", "NA"] * 20
    assert certify_predictions(labels, labels, classes=["EU", "NA"])["error"].n_errors == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"predicted": RNG.random(400)}, "predicted holds 0.*Encode"),
        ({"predicted": np.c_[Y, Y]}, "not predict_proba"),
        ({"predicted": Y[:9]}, "inconsistent"),
        ({"y": [], "predicted": []}, "no rows"),
        ({"metrics": ["roc_auc"]}, "Pass scores="),
        ({"metrics": ["roc_auc"], "scores": np.where(Y, np.nan, 0)}, "NaN or missing"),
        ({"metrics": ["brier"], "scores": Y * 2.0}, "needs probabilities"),
        ({"metrics": [Gap("error")]}, "Pass by="),
        ({"metrics": [Difference("error")]}, "Pass incumbent="),
        ({"metrics": [Difference("error")], "incumbent": Y + 1}, "incumbent holds 2"),
        ({"incumbent": OLD}, "Difference"),
        ({"metrics": [TopPrecision(0.1, label=7)], "scores": Y}, "names the class 7"),
        ({"metrics": [Precision(0)], "prevalence": 0.5}, "pass pos_label=0"),
        ({"y": [2, 0, 1, None] * 100, "judge": Y, "classes": [0, 1]}, "other than the model's"),
        ({"y": ["None", "1", "0", None] * 100, "judge": Y}, "a class or a missing label"),
        ({"metrics": [Difference("roc_auc")], "scores": Y / 2, "incumbent": OLD}, "gives labels"),
        ({"prevalence": 1}, "strictly between"),
        ({"prevalence": 0.1, "classes": [0, 1, 2]}, "two classes"),
        ({"prevalence": 0.1, "metrics": ["f1"]}, "f1.*another prevalence"),
        ({"metrics": ["absolute_error"]}, "needs y_range"),
        ({"y": ["nan"] + ["1"] * 399, "metrics": "absolute_error", "y_range": (0, 2)}, "missing"),
        ({"metrics": ["roc_auc"], "scores": Y, "groups": np.arange(400) // 2}, "roc_auc.*groups"),
        ({"metrics": "balanced_error", "by": range(400), "classes": range(900)}, "limit is 20,000"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        certify_predictions(**{"y": Y, "predicted": PREDICTED, **arguments})


def test_chernoffs_bound_is_kept_for_a_loss_that_happens_to_be_binary():
    loss = Loss(lambda y, p: y != p, upper=1)
    c = certify_predictions(Y, PREDICTED, [loss], mean_bound="chernoff")["loss"]
    divergence = stats.entropy([c.observed, 1 - c.observed], [c.bound, 1 - c.bound])
    assert divergence == pytest.approx(np.log(20) / 400)
    grouped = certify_predictions(Y, Y, groups=np.arange(400) // 2, mean_bound="chernoff")
    assert grouped["error"].bound == pytest.approx(1 - 0.05 ** (1 / 200))


@pytest.mark.parametrize(
    "form",
    [pd.DataFrame, dict, lambda c: list(c.values()), lambda c: np.array([*c.values()], object).T],
)
def test_several_columns_of_subgroups(form):
    columns = {"sex": ["F", "M"] * 200, "site": np.arange(400) // 300}
    table = certify_predictions(Y, PREDICTED, by=form(columns))
    wrong = (Y != PREDICTED)[301::2]
    assert table["error", ("M", 1)].bound == pytest.approx(upper(wrong.sum(), 50, 0.01))


@pytest.mark.parametrize("unit", ["ns", "us", "s"])
def test_dates_as_subgroups(unit):
    months = pd.Series(pd.to_datetime(["2024-01-01", "2024-02-01"] * 200).as_unit(unit))
    table = certify_predictions(Y, PREDICTED, by=months)
    assert table["error", "2024-02-01"].n_samples == table["error", months[1]].n_samples == 200
    monitor = CertificateMonitor(table["error", months[1]])
    assert monitor.update(Y, 1 - Y, by=["2024-02-01"] * 400).alarm_


def test_subgroups_that_look_alike_and_columns_in_another_order():
    with pytest.raises(ValueError, match=r"'north ' in position 1, and also 'North'"):
        certify_predictions(Y, PREDICTED, by=["North", "north "] * 200)
    with pytest.raises(ValueError, match="predicted has another index than y"):
        certify_predictions(pd.Series(Y), pd.Series(PREDICTED)[::-1])


@pytest.mark.parametrize(
    ("metric", "needed"),
    [
        (Difference("error"), PREDICTED != OLD),
        (Difference(COST), PREDICTED != OLD),
        (Difference("recall"), Y == Y),
        ("precision", PREDICTED == 1),
        ("npv", PREDICTED == 0),
        (Cost({(0, 1): 5}), PREDICTED == 1),
        ("selection_rate", Y != Y),
        (TopPrecision(0.25), np.arange(400) >= 300),
        ("f1", Y == Y),
    ],
)
@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.CertificateWarning")
def test_labels_that_cannot_matter_may_be_missing(metric, needed):
    more = {"incumbent": OLD} if isinstance(metric, Difference) else {"scores": np.arange(400)}
    assert np.array_equal(rows_to_label(PREDICTED, [metric], **more), needed)
    (full,), (partial,) = (
        certify_predictions(y, PREDICTED, [metric], **more).values()
        for y in (Y, np.where(needed, Y, np.nan))
    )
    assert partial.bound == full.bound and partial.verify()
    if needed.any():
        with pytest.raises(ValueError, match="rows_to_label"):
            certify_predictions(
                np.where(needed & (np.arange(400) != needed.argmax()), Y, None),
                PREDICTED,
                [metric],
                **more,
            )


def judged(missed, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=5000)
    predicted = y ^ (rng.random(5000) < 0.1)
    return y, predicted, y ^ (rng.random(5000) < np.where(y != predicted, missed, missed / 9))


def test_a_good_judge_tightens_and_a_flattering_one_does_not_mislead():
    (y, predicted, judge), few = judged(0.1), np.arange(5000) < 200
    with warnings.catch_warnings(action="error"):
        good, flattering = (
            certify_predictions(np.where(few, y, None), predicted, judge=j)["error"]
            for j in (judge, predicted)
        )
    plain = upper(np.sum((y != predicted)[few]), 200)
    assert 0.1 < good.bound < good.observed + 0.8 * (plain - np.mean((y != predicted)[few]))
    assert flattering.bound == pytest.approx(plain, rel=0.05) and good.verify()
    table = certify_predictions(np.where(few, y, None), predicted, ["recall", COST], judge=judge)
    assert table["recall"].n_samples == y[few].sum() and table["cost"].n_samples == 200
    assert table.verify()


def test_labels_picked_by_the_judges_doubt_get_a_warning():
    y, predicted, judge = judged(0.1)
    picked = (judge == predicted) & (np.arange(5000) < 250)
    with pytest.warns(DataLeakageWarning, match="random sample"):
        certify_predictions(np.where(picked, y, None), predicted, judge=judge)


class OffByTwo(Metric):
    wording = "share of answers that are two or more off"

    def losses(self, y, predicted):
        return abs(y - predicted) >= 2


def test_a_metric_of_ones_own_travels_without_its_class(monkeypatch):
    y, predicted = [1, 2, 3, 4] * 50, [1, 2, 3, 3] * 49 + [4] * 4
    table = certify_predictions(y, predicted, [OffByTwo()])
    assert table["off_by_two"].bound == pytest.approx(upper(2, 200))
    assert CertificateMonitor(table).update(y, [4] * 200).alarm_
    text, summary = table.to_json(), table.summary()
    monkeypatch.delitem(Metric.known, "off_by_two")
    stranger = CertificateTable.from_json(text)
    assert stranger.summary() == summary
    assert CertificateMonitor(stranger).update(y, [4] * 200, loss=OffByTwo()).alarm_
    with pytest.raises(TypeError, match="built-in"):
        type("Recall", (Metric,), {"__module__": __name__})


@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.CertificateWarning")
def test_a_worst_loss_that_was_only_assumed_proves_no_failure():
    y, answers = [1, 0] * 200, [1, 0, 1, None] * 100
    verdict = Requirements(at_least={"precision": 0.9, "accuracy": 0.9}).check_predictions(
        y, answers
    )
    assert [line.outcome for line in verdict.lines] == ["undecided", "fail"]


@pytest.mark.parametrize("kind", ["U", "S"])
@pytest.mark.parametrize(("n_values", "width"), [(3, 1), (40, 7), (5000, 8)])
def test_fixed_width_text_is_counted_exactly(kind, n_values, width):
    """Some values first occur in a later block of rows, and among thousands, hashes collide."""
    rng = np.random.default_rng(0)
    y = np.sort(rng.integers(n_values, size=40_000))
    predicted = np.where(rng.random(len(y)) < 0.1, rng.permutation(y), y)
    y, predicted = (own.astype(f"{kind}{width}")[::2] for own in (y, predicted))
    assert certify_predictions(y, predicted)["error"].n_errors == np.sum(y != predicted)
