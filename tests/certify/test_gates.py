"""What is known or suspected to be broken gives no pass, and does not quiet a monitor."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from pacbayes_sklearn import (
    CertificateMonitor,
    CertificateWarning,
    CertifiedClassifier,
    DataLeakageWarning,
    Requirements,
    Verdict,
    certify_metrics,
    certify_predictions,
)
from pacbayes_sklearn._cli.main import main
from pacbayes_sklearn.metrics import Loss

LOW_ERROR = Requirements(at_most={"error": 0.2})
X, CLASSES = make_blobs(1200, centers=2, cluster_std=1.5, random_state=0)


def answers(error, n=1000, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    return y, y ^ (rng.random(n) < error)


def text(result):
    return " ".join(result.summary().split())


@pytest.fixture
def check(tmp_path, monkeypatch):
    """The exit status of the command."""
    monkeypatch.chdir(tmp_path)

    def run(needs, cases, *options):
        (tmp_path / "needs.toml").write_text(needs)
        pd.DataFrame(cases).to_csv("cases.csv", index=False)
        return main(["check", "needs.toml", "cases.csv", *options])

    return run


def _repeated_cases(**terms):
    model, rows = LogisticRegression().fit(X[:600], CLASSES[:600]), np.arange(600, 900).repeat(4)
    return Requirements(at_most={"error": 0.3}, **terms).check(model, X[rows], CLASSES[rows])


def _labels_not_random(**terms):
    y, predicted = answers(0.1, 4000)
    some = np.where(np.arange(4000) % np.where(y == predicted, 4, 40) == 0, y, np.nan)
    return Requirements(at_most={"error": 0.3}, **terms).check_predictions(some, predicted, judge=y)


def _drift(**terms):
    y = answers(0)[0]
    days = pd.date_range("2024-01-01", periods=1000)
    rows = pd.DataFrame({"day": days, "answer": y ^ (np.arange(1000) > 900)})
    return Requirements(at_most={"error": 0.3}, **terms).check(lambda X: X.answer, rows, y)


def _training_overlap(**terms):
    model = CertifiedClassifier(LogisticRegression(), random_state=0).fit(X, CLASSES)
    needs = Requirements(at_most={"error": 0.3}, **terms)
    return needs.check(model, X[:700], CLASSES[:700], check_overlap=False)


def _unknown_challenger(**terms):
    old = CertifiedClassifier(LogisticRegression(), random_state=0).fit(X, CLASSES)
    needs = Requirements(at_most={"difference(error)": 0}, **terms)
    return needs.check(DecisionTreeClassifier().fit(X, CLASSES), X, CLASSES, incumbent=old)


def _limit_from_rows(**terms):
    weights = np.random.default_rng(0).uniform(1, 3, 1000)
    needs = Requirements(at_most={"error": 0.3}, max_weight=weights.max(), **terms)
    return needs.check_predictions(*answers(0.1), sample_weight=weights)


@pytest.mark.parametrize(
    "verdict_with",
    [
        _repeated_cases,
        _labels_not_random,
        _drift,
        _training_overlap,
        _unknown_challenger,
        _limit_from_rows,
    ],
)
def test_a_doubt_blocks_a_pass_unless_it_was_accepted_beforehand(verdict_with):
    name = verdict_with.__name__[1:]
    with pytest.warns((CertificateWarning, DataLeakageWarning)):
        doubted, accepted = verdict_with(accept=["depends_on_batch"]), verdict_with(accept=[name])
    assert (doubted.outcome, accepted.outcome) == ("undecided", "pass")
    assert f"accept=['{name}']" in text(doubted) and f"Accepted {name}" in text(accepted)
    for verdict in doubted, accepted:
        assert f'"{name}"' in verdict.to_json()
        assert Verdict.from_json(verdict.to_json()).outcome == verdict.outcome


def test_questions_asked_ten_times_pass_only_as_groups(check):
    rng = np.random.default_rng(0)
    is_right = rng.random(800) < np.repeat(rng.beta(0.4, 0.15, 80), 10)
    label = np.repeat(rng.integers(4, size=80), 10)
    cases = {"id": np.arange(800) // 10, "label": label, "prediction": (label + ~is_right) % 4}
    needs = "[at_most]\nerror = 0.5\n"
    assert check(needs, cases) == 4
    assert check(needs, cases, "--groups", "id") == 0
    assert check(f'accept = ["repeated_cases"]\n{needs}', cases) == 0


def test_an_error_among_decided_rows_needs_a_coverage(check):
    y, predicted = answers(0.5, 3000)
    decided = np.arange(3000) < 60
    cases = {"label": y, "prediction": np.where(decided, y, predicted), "d": decided}
    assert check("[at_most]\nerror = 0.1\n", cases, "--decided", "d") == 1
    assert check("[at_most]\nerror = 0.1\n[at_least]\ncoverage = 0.5", cases, "--decided", "d") == 3
    with pytest.raises(ValueError, match="Also require a share"):
        LOW_ERROR.start().update(y, cases["prediction"], decided=decided)


def test_check_takes_a_column_of_failures(check):
    cases, options = (
        {"failed": np.arange(400) % 20 == 0},
        ("--loss", "failed", "--loss-range", "0", "1"),
    )
    cases["failed"] = cases["failed"] * 1
    assert check("[at_most]\nloss = 0.08\n", cases, *options) == 0  # the exact limit is 0.0718
    assert check("[at_most]\nloss = 0.07\n", cases, *options) == 4


def test_a_failed_line_shows_what_proves_it_and_an_undecided_one_how_to_look_again():
    y, predicted = answers(0.3)
    k = np.sum(y != predicted)
    least = np.floor(1e4 * stats.beta.ppf(0.05, k, 1000 - k + 1)) / 100
    assert f"Proved: at least {least:.2f}%" in text(LOW_ERROR.check_predictions(y, predicted))
    undecided = text(LOW_ERROR.check_predictions(*answers(0.2)))
    assert "Requirements.start, or fix the number of looks as n_candidates before" in undecided


def test_a_prevalence_is_not_dropped():
    needs = Requirements(at_most={"error": 0.1}, prevalence=0.02)
    with pytest.raises(ValueError, match="a test in batches with another prevalence"):
        needs.start()
    with pytest.raises(ValueError, match="not for another prevalence"):
        needs.plan({"error": 0.05})


def test_the_head_of_a_growing_file_is_not_counted_twice():
    y, predicted = answers(0.2)
    monitor = CertificateMonitor(certify_predictions(*answers(0.2, seed=1)))
    for door in LOW_ERROR.start(), monitor:
        door.update(y[:200], predicted[:200])
        with pytest.raises(ValueError, match="200 rows of this batch equal earlier ones"):
            door.update(y[:400], predicted[:400])
        assert door.update(y[200:400], predicted[200:400]).n_rows_ == 400


def test_decisions_alone_are_not_counted_twice_either():
    decided = answers(0)[0] == 1
    test = Requirements(at_least={"coverage": 0.5}).start().update(None, None, decided=decided)
    with pytest.raises(ValueError, match="1,000 rows of this batch equal earlier ones"):
        test.update(None, None, decided=decided)


def test_a_file_sorted_by_label_does_not_pass_on_its_easy_class():
    test = LOW_ERROR.start().update([0] * 700, [0] * 700)
    assert test.outcome_ == "undecided"
    with pytest.warns(DataLeakageWarning, match="sorted by label"):
        assert test.update([1] * 300, [1] * 300).outcome_ == "undecided"


@pytest.mark.parametrize("labelled", [0, 4])
def test_training_rows_are_noticed_without_all_their_labels(labelled):
    model = CertifiedClassifier(DecisionTreeClassifier(), random_state=0).fit(X, CLASSES)
    y = np.where(np.arange(1200) % labelled == 0, CLASSES, np.nan) if labelled else None
    terms = {"metrics": "error", "judge": CLASSES} if labelled else {"metrics": "selection_rate"}
    with pytest.raises(ValueError, match="fit saw"):
        certify_metrics(model, X, y, **terms)


def test_a_new_class_is_an_error_that_raises_the_alarm():
    y = ["cards", "post"] * 200
    monitor = CertificateMonitor(certify_predictions(y, y))
    with pytest.warns(CertificateWarning, match="loans"):
        monitor.update(["cards", "post", "loans"] * 100, ["cards", "post", "post"] * 100)
    assert monitor.alarm_ and "Seen since: 33.33% on 300 rows" in monitor.summary()


def test_a_selection_rate_is_watched_without_labels():
    flagged = np.arange(500) % 4 == 0
    monitor = CertificateMonitor(certify_predictions(None, flagged, "selection_rate"))
    assert not monitor.update(None, flagged[:400]).alarm_
    assert monitor.update(None, ~flagged).alarm_


@pytest.mark.parametrize("metric", ["recall", "f1"])
def test_labels_for_flagged_rows_alone_hide_no_misses(metric):
    y, predicted = answers(0.1)
    flagged = y[predicted == 1], predicted[predicted == 1]
    with pytest.raises(ValueError, match="The model flagged every one of these rows"):
        CertificateMonitor(certify_predictions(y, predicted, metric)).update(*flagged)
    with pytest.warns(DataLeakageWarning, match="The model flagged every one of these rows"):
        assert not Requirements(at_least={metric: 0.9}).check_predictions(*flagged)


def test_a_monitor_of_a_verdict_watches_its_limits():
    verdict = LOW_ERROR.check_predictions(*answers(0.05))
    of_verdict, of_bound = map(CertificateMonitor, (verdict, verdict.certificates[0]))
    assert of_bound.update(*answers(0.15, seed=1)).alarm_
    assert not of_verdict.update(*answers(0.15, seed=1)).alarm_
    assert CertificateMonitor.from_json(of_verdict.to_json()).update(*answers(0.3, seed=2)).alarm_
    with pytest.raises(ValueError, match="proves no limits to watch"):
        CertificateMonitor(LOW_ERROR.check_predictions(*answers(0.3)))


@pytest.mark.parametrize(
    ("at_most", "at_least"),
    [
        ({"error": 0.1, "gap(coverage)": 0.05}, {}),
        ({"error": 0.1}, {"ratio(coverage)": 0.5}),
        ({"worst(error)": 0.1}, {"coverage": 0.01}),
    ],
)
def test_only_a_floor_under_the_same_rows_coverage_serves_an_error_among_decided_rows(
    at_most, at_least
):
    y, predicted = answers(0.0)
    columns = {"decided": np.arange(1000) < 400, "by": np.arange(1000) % 2}
    with pytest.raises(ValueError, match="Also require a share"):
        Requirements(at_most=at_most, at_least=at_least).check_predictions(y, predicted, **columns)
    needs = Requirements(at_most=at_most, at_least={**at_least, "worst(coverage)": 0.3})
    assert needs.check_predictions(y, predicted, **columns)["worst(coverage)"]


def test_the_top_of_a_sorted_file_passes_neither_a_precision_nor_a_loss():
    y, predicted = np.ones(200, dtype=int), np.arange(200) % 5 > 0
    test = Requirements(at_least={"precision": 0.9}).start()
    assert not test.update(np.where(predicted, y, None), predicted * 1)
    test = Requirements(at_most={Loss(np.not_equal, upper=1): 0.1}).start()
    assert not test.update(y, y)
    assert test.update([0, 1], [0, 1])


@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.DataLeakageWarning")
def test_labels_for_flagged_rows_alone_show_no_recall_in_small_batches():
    y, predicted = answers(0.3)
    flagged, ones = y[predicted == 1][:200], np.ones(200, dtype=int)
    needs = Requirements(at_least={"recall": 0.9})
    test, monitor = needs.start(), CertificateMonitor(certify_predictions(y, predicted, "recall"))
    for batch in flagged.reshape(-1, 20):
        test = type(test).from_json(test.update(batch, ones[:20]).to_json())
    assert test.outcome_ == "undecided"
    monitor.update(flagged[:20], ones[:20])
    with pytest.raises(ValueError, match="flagged every one"):
        monitor.update(flagged[20:40], ones[:20])
    assert not needs.check_predictions(flagged, [None, *ones[1:]])
    assert not Requirements(at_most={"cost({(1, 0): 100})": 5}).check_predictions(flagged, ones)


def test_repeated_scores_are_a_doubt_but_rounded_ones_are_not():
    y = answers(0, 100)[0]
    scores, needs = np.random.default_rng(1).normal(2 * y), Requirements(at_least={"roc_auc": 0.6})
    with pytest.warns(DataLeakageWarning, match="only 100 scores"):
        assert not needs.check_predictions(y.repeat(10), None, scores=scores.repeat(10))
    grid = np.linspace(0, 1, 100).repeat(10)
    assert needs.check_predictions(grid > 0.5, None, scores=grid)


def test_a_new_class_raises_the_alarm_on_a_balanced_error():
    monitor = CertificateMonitor(certify_predictions(*answers(0.05), "balanced_error"))
    with pytest.warns(CertificateWarning, match="other than the model's classes"):
        assert monitor.update([0, 1, 2] * 300, [0, 1, 1] * 300).alarm_


def test_a_selection_rate_in_batches_keeps_the_classes_that_it_began_with():
    test = Requirements(at_most={"selection_rate": 0.1}, pos_label="flag").start()
    with pytest.raises(ValueError, match=r"'FLAGGED'.*classes="):
        test.update(None, ["ok", "flag", "ok"]).update(None, ["FLAGGED"] * 300)


@pytest.mark.parametrize("limit", ["loss = 0.1", '"loss(0, 1)" = 0.1'])
def test_a_column_of_passes_is_no_loss(check, limit):
    assert check(f"[at_most]\n{limit}", {"passed": [0] * 99 + [1]}, "--loss", "passed") == 1


@pytest.mark.parametrize("spoil", ["NA", "third class", "overridden"])
def test_answers_in_a_column_named_label_are_noticed_in_an_untidy_file(check, capsys, spoil):
    y = answers(0)[0]
    scores = stats.norm.cdf(np.random.default_rng(1).normal(y - 0.5))
    truth, label = np.array(["No", "Yes"], dtype=object)[y], (scores > 0.5) * 1
    if spoil == "overridden":
        label[:3] ^= 1
    else:
        truth[0] = spoil
    needs, cases = "[at_least]\nroc_auc = 0.9", {"Churn": truth, "Label": label, "Score": scores}
    assert check(needs, cases) == 1
    assert "--label" in capsys.readouterr().err
    assert check(needs, {"label": y, "prediction": label, "score": scores}) == 3


def test_an_incumbents_confidence_is_no_score(check):
    y = answers(0)[0]
    new, old = stats.norm.cdf(np.random.default_rng(1).normal([y - 0.5, 2 * y - 1]))
    cases = {"y_true": y, "score": new, "old": np.maximum(old, 1 - old), "said": (old > 0.5) * 1}
    needs, options = '[at_least]\n"difference(roc_auc)" = 0.0', ["--incumbent-scores", "old"]
    assert check(needs, cases, *options) == 1
    assert check(needs, {**cases, "old": old}, *options, "--incumbent", "said") == 3


def test_a_test_in_batches_waits_while_every_row_is_flagged():
    test, flagged = Requirements(at_least={"recall": 0.6}).start(), np.ones(12, dtype=int)
    assert test.update([0] + [1] * 11, flagged).update(flagged, flagged).outcome_ == "undecided"
    assert test.update([0, 1, 1], [0, 1, 1]).outcome_ == "pass"


def test_a_stray_answer_among_new_rows_does_not_hide_the_old_ones():
    y, predicted = answers(0.1)
    predicted = predicted.astype(object)
    predicted[400] = "timeout"
    test = Requirements(at_most={"error": 0.11}).start().update(y[:300], predicted[:300])
    with pytest.raises(ValueError, match="300 rows of this batch equal earlier ones"):
        test.update(y[:600], predicted[:600])


def test_a_monitor_of_a_verdict_watches_no_limit_that_was_not_required():
    terms = {"groups": np.arange(1000) // 2}
    needs = Requirements(at_most={"balanced_error": 0.3, "error": 0.3})
    verdict = needs.check_predictions(*answers(0.1), **terms)
    with pytest.warns(CertificateWarning, match="cannot watch.*balanced_error"):
        monitor = CertificateMonitor(verdict)
    assert not monitor.update(*answers(0.22, seed=1), **terms).alarm_
    alone = Requirements(at_most={"balanced_error": 0.3}).check_predictions(*answers(0.1), **terms)
    with pytest.raises(ValueError, match="cannot watch"):
        CertificateMonitor(alone)


def test_weights_that_were_divided_by_the_largest_are_a_doubt():
    weights = np.random.default_rng(0).uniform(1, 5, 1000)
    needs = Requirements(at_most={"error": 0.2}, max_weight=1)
    assert needs.check_predictions(*answers(0.1), sample_weight=weights / 5)
    verdict = needs.check_predictions(*answers(0.1), sample_weight=weights / weights.max())
    assert verdict.outcome == "undecided" and "read from them" in text(verdict)


def test_a_group_in_several_subgroups_or_classes_is_reported_once():
    rows, metrics = np.arange(1000), ["gap(error)", "worst(error)", "balanced_error"]
    table = certify_predictions(*answers(0.1), metrics, groups=rows // 40, by=rows % 4)
    assert [table[name].n_samples for name in metrics] == [25] * 3
