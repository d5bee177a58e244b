"""`Requirements.start`: a test that may be read after every batch."""

import math
import pickle
from itertools import pairwise

import numpy as np
import pytest
import skops.io

from pacbayes_sklearn import (
    Certificate,
    CertificateMonitor,
    DataLeakageWarning,
    Requirements,
    Verdict,
    metrics,
)
from pacbayes_sklearn._evidence.bounded_mean import Sequential

NEEDS = Requirements(at_least={"recall": 0.7, "f1": 0.6}, at_most={"error": 0.2})


def batch(rng, error, n=50):
    y = rng.integers(2, size=n)
    return y, y ^ (rng.random(n) < error)


def settled(needs, error):
    rng, test = np.random.default_rng(0), needs.start()
    while test.outcome_ == "undecided":
        assert not test
        test.update(*batch(rng, error))
    return test


def test_it_ends_with_certificates_of_the_limits_and_no_more():
    test = settled(NEEDS, 0.1)
    assert test and test.n_rows_ < 400
    assert [c.bound for c in test.verdict_.certificates] == pytest.approx(
        [0.7, 0.6, 0.2], abs=1e-15
    )
    certificate = Certificate.from_json(test.verdict_["recall"].certificate.to_json())
    assert "at least 70.00%" in certificate.summary()
    assert not CertificateMonitor(certificate).update([1, 0], [1, 0]).alarm_
    assert Verdict.from_json(test.verdict_.to_json()) == test.verdict_
    assert "PASS" in test.verdict_.to_html()
    assert test.update([1] * 500, [0] * 500).outcome_ == "pass"


def test_a_bad_model_fails():
    test = settled(NEEDS, 0.3)
    assert test.outcome_ == test.verdict_["error"].outcome == "fail" and not test
    assert Verdict.from_json(test.verdict_.to_json()).outcome == "fail"


def test_every_bet_on_either_side_is_fair_at_the_limit():
    losses, weights, chances = (
        np.array([-2, 0.5, 3]),
        np.array([1, 0.2, 0.5]),
        np.array([5, 3, 2]) / 10,
    )
    limit = np.average(losses, weights=chances * weights)
    start = Sequential(n_samples=0, lower=-2, upper=3, risk_limit=limit)
    for is_met, worst in (True, 3.0), (False, -2.0):
        each = [start.after(losses[[i]], weights[[i]]).growth(is_met=is_met) for i in range(3)]
        assert chances @ np.exp(each) == pytest.approx(1)
        boldest = start.after(np.array([worst]), np.ones(1)).growth(is_met=is_met).min()
        assert -5 < boldest < -2  # it stakes most of its wealth, but never all


@pytest.mark.slow
def test_false_passes_at_the_limit_are_rare_and_peeking_makes_them_common():
    cost = metrics.Cost({(1, 0): 3, (0, 1): 1})  # its mean is twice the error
    needs, rng = Requirements(at_most={cost: 0.6}, delta=0.3), np.random.default_rng(0)
    n_passes, n_peeked = 0, 0
    for _ in range(30):
        y, predicted = batch(rng, 0.3, 320)
        test, looks = needs.start(), [0, 5, 10, 20, 40, 80, 160, 320]
        for start, end in pairwise(looks):
            test.update(y[start:end], predicted[start:end])
        n_passes += bool(test)
        n_peeked += any(needs.check_predictions(y[:end], predicted[:end]) for end in looks[3:])
    assert n_passes <= 9 < n_peeked


def test_a_batch_counts_the_same_sorted_or_in_parts():
    y, predicted = batch(np.random.default_rng(1), 0.25, 12)
    needs, order = Requirements(at_least={"recall": 0.7}), np.lexsort([y, predicted])
    whole, parts = needs.start().update(y[order], predicted[order]), needs.start().update([], [])
    for row in zip(y, predicted, strict=True):
        parts.update(*np.c_[row].T)
    assert whole.verdict_.certificates[0].evidence == parts.verdict_.certificates[0].evidence
    assert parts.n_rows_ == 12


def test_the_rows_that_it_asks_for_settle_it():
    test = (
        Requirements(at_most={"error": 0.2})
        .start()
        .update([0, 1] * 10, [1, 0, 1] + [1, 0] * 8 + [1])
    )
    n = math.ceil(test.verdict_.more_rows / 20) - 1
    for size, outcome in (n - 1, "undecided"), (2, "pass"):
        y = np.arange(20 * size) % 2
        assert test.update(y, y ^ (np.arange(20 * size) < 3 * size)).outcome_ == outcome


def test_a_group_counts_once():
    test = Requirements(at_most={"error": 0.2}).start()
    test.update([0, 1] * 20, [0, 1] * 20, groups=np.arange(40) // 8)
    assert not test and test.verdict_["error"].n_samples == 5
    with pytest.raises(ValueError, match="same arguments"):
        test.update([0, 1], [0, 1])
    with pytest.warns(DataLeakageWarning, match="more than one batch"):
        test.update([0, 1], [0, 1], groups=["4", "5"])


def test_a_comparison_needs_labels_only_where_the_models_differ():
    test = Requirements(at_most={"difference(error)": 0}).start()
    test.update([None] * 4, ["a", "b"] * 2, incumbent=["a", "b"] * 2)
    y, old = ["a", "b"] * 10 + [None] * 80, ["b", "a"] * 10 + ["a", "b"] * 40
    assert test.update(y, ["a", "b"] * 50, incumbent=old)
    with pytest.raises(ValueError, match="rows_to_label"):
        test.update([None], ["a"], incumbent=["b"])


def test_classes_may_arrive_late():
    test = Requirements(at_most={"error": 0.5}).start()
    for label in "abc":
        test.update([label], [label])
    assert test.verdict_.record["classes"] == ("a", "b", "c")
    test = Requirements(at_least={"recall": 0.5}, pos_label="spam").start().update(["ham"], ["ham"])
    assert test.update(["spam"] * 20, ["spam"] * 20)


@pytest.mark.parametrize(
    ("y", "predicted", "message"),
    [
        (["Spam", "spam"], ["spam"] * 2, "spell them alike"),
        (["junk"], ["junk"], "classes are"),
        ([1], [1], "classes are"),
        (["spam"], ["spam"] * 2, "lengths"),
        ([None], ["spam"], "missing"),
    ],
)
def test_a_refused_batch_leaves_no_trace(y, predicted, message):
    needs = Requirements(at_least={"specificity": 0.5}, pos_label="spam")
    test = needs.start().update(["ham", "spam"], ["ham", "ham"])
    before = test.to_json()
    with pytest.raises(ValueError, match=message):
        test.update(y, predicted)
    assert test.to_json() == before


def test_a_batch_that_is_sent_twice_is_refused():
    rows = batch(np.random.default_rng(0), 0.2)
    test = NEEDS.start().update(*rows)
    with pytest.raises(ValueError, match="counted twice"):
        test.update(*rows)
    assert test.n_rows_ == 50


def test_a_stored_test_resumes_as_if_it_had_not_stopped():
    own = metrics.Loss(np.not_equal, upper=1)
    cost = metrics.Cost({(np.int64(1), 0): 3})
    needs = Requirements(at_least={"selection_rate": 0.4}, at_most={cost: 0.5, own: 0.25})
    rng, test = np.random.default_rng(0), needs.start()
    for _ in range(2):
        text = skops.io.dumps(test)
        copies = [
            type(test).from_json(test.to_json(), metrics=needs.metrics),
            pickle.loads(pickle.dumps(test)),
            skops.io.loads(text, trusted=skops.io.get_untrusted_types(data=text)),
        ]
        rows = batch(rng, 0.2)
        assert {copy.update(*rows).to_json() for copy in copies} == {test.update(*rows).to_json()}
    with pytest.raises(ValueError, match=r"requirements\.metrics"):
        type(test).from_json(test.to_json())
    with pytest.raises(ValueError, match="edited"):
        type(test).from_json(test.to_json().replace('"delta": 0.05', '"delta": 0.5', 1))


@pytest.mark.parametrize("name", ["roc_auc", "ratio(error)", "worst(recall)", "top_precision(0.1)"])
def test_a_metric_that_is_no_mean_is_refused(name):
    with pytest.raises(ValueError, match="use check"):
        Requirements(at_least={name: 0.5}).start()
