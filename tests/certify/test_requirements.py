"""Requirements: checking once, planning, and the verdict as a document."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import skops.io
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import small

from pacbayes_sklearn import (
    CertificateVerificationError,
    CertificateWarning,
    CertifiedClassifier,
    DataLeakageWarning,
    Requirements,
    Verdict,
    metrics,
    rows_to_label,
)
from pacbayes_sklearn._certificate import serialization
from pacbayes_sklearn.metrics._names import as_metric, metric_text


def answers(missed, n_positive, false_alarms, n_negative):
    sizes = [missed, n_positive - missed, false_alarms, n_negative - false_alarms]
    return np.repeat([1, 1, 0, 0], sizes), np.repeat([0, 1, 1, 0], sizes)


NEEDS = Requirements(
    at_least={"recall": 0.8}, at_most={"error": 0.2}, purpose="Sort <b>post</b>", data="May's"
)


def test_passing_spends_all_of_delta_on_each_line_and_failing_splits_it():
    for missed in 30, 31, 50, 51, 52:
        verdict = NEEDS.check_predictions(*answers(missed, 200, 10, 400))
        passes = stats.binom.cdf(missed, 200, 0.2) <= 0.05
        fails = stats.binom.sf(missed - 1, 200, 0.2) <= 0.025
        assert verdict.outcome == ("pass" if passes else "fail" if fails else "undecided")
        assert verdict["recall"].outcome == verdict.outcome and verdict["error"]
        assert bool(verdict) == passes


def test_candidates_are_paid_for():
    rows = answers(29, 200, 0, 400)
    assert NEEDS.check_predictions(*rows)
    assert not replace(NEEDS, n_candidates=5).check_predictions(*rows)


@pytest.mark.parametrize(("missed", "outcome"), [(17, "pass"), (25, "fail")])
def test_the_rows_that_an_undecided_line_asks_for_settle_it(missed, outcome):
    verdict = NEEDS.check_predictions(*answers(missed, 100, 0, 300))
    assert verdict.more_rows == verdict["recall"].more_rows
    assert f"{verdict.more_rows:,} more rows to {outcome}" in repr(verdict["recall"])
    scale = 1 + verdict.more_rows / 400
    more, fewer = (
        NEEDS.check_predictions(*answers(missed * n, 100 * n, 0, 300 * n)).outcome
        for n in (int(scale) + 1, int(scale * 0.95))
    )
    assert (more, fewer) == (outcome, "undecided")


@pytest.mark.parametrize(
    ("side", "name", "met", "unmet"),
    [
        ("at_least", "f1", 0.7, 0.95),
        ("at_least", "selection_rate", 0.4, 0.6),
        ("at_most", "selection_rate", 0.6, 0.4),
        ("at_most", "balanced_error", 0.25, 0.1),
        ("at_least", "roc_auc", 0.8, 0.99),
        ("at_most", "brier", 0.2, 0.05),
        ("at_most", "cost({(1, 0): 5, (0, 1): 1})", 0.8, 0.2),
        ("at_most", "gap(selection_rate)", 0.5, 0.05),
        ("at_least", "ratio(selection_rate)", 0.4, 0.9),
        ("at_least", "worst(recall)", 0.6, 0.9),
        ("at_least", "difference(accuracy)", 0.2, 0.5),
        ("at_most", "difference(error)", 0, -0.5),
    ],
)
def test_any_metric_can_pass_and_fail(side, name, met, unmet):
    rng = np.random.default_rng(0)
    by = np.arange(600) % 2
    scores = stats.norm.cdf(rng.normal(0.9 * by - 0.45, 1.5))
    y = (rng.random(600) < scores).astype(int)
    metric = as_metric(name)
    columns = {"by": by, "scores": scores, "incumbent": np.zeros(600, int)}
    columns = {key: column for key, column in columns.items() if key in metric.columns}
    for limit, outcome in (met, "pass"), (unmet, "fail"):
        needs = Requirements(**{side: {name: limit}}, pos_label=1)
        verdict = needs.check_predictions(y, 1 * (scores > 0.5), **columns)
        assert verdict[metric].outcome == outcome
    assert Verdict.from_json(verdict.to_json()) == verdict


def test_a_regressors_limits():
    y = np.linspace(0, 10, 500)
    needs = Requirements(at_most={"absolute_error": 1, "error_quantile(0.9)": 0.3}, y_range=(0, 20))
    verdict = needs.check_predictions(y, y + np.sin(50 * y) / 2)
    assert [line.outcome for line in verdict.lines] == ["pass", "fail"]
    few = needs.check_predictions(y[:5], y[:5])
    assert few.outcome == "undecided" and few["error_quantile"].bound_text == "nothing"
    assert Verdict.from_json(few.to_json()).to_html() == few.to_html()


def test_a_class_without_rows_is_undecided():
    verdict = NEEDS.check_predictions(*answers(0, 0, 0, 100))
    assert (verdict.outcome, verdict.more_rows) == ("undecided", None)
    assert "Too few rows" in verdict["recall"].remark


@pytest.mark.parametrize("label", ["'spam'", "'1.5'", "2"])
def test_a_class_that_is_not_there_cannot_pass(label):
    needs = Requirements(at_least={f"specificity({label})": 0.7})
    with pytest.raises(ValueError, match="classes"):
        needs.check_predictions(*answers(0, 50, 50, 50))


def test_subgroups_that_no_line_is_about_get_a_warning():
    with pytest.warns(CertificateWarning, match="Worst"):
        NEEDS.check_predictions(*answers(0, 50, 0, 50), by=[0, 1] * 50)


def test_a_comparison_needs_labels_only_where_the_models_differ():
    y, predicted = answers(5, 200, 5, 200)
    old = answers(30, 200, 20, 200)[1]
    needs = Requirements(at_most={"difference(error)": 0})
    needed = rows_to_label(predicted, needs.metrics, incumbent=old)
    whole, part = (
        needs.check_predictions(labels, predicted, incumbent=old)
        for labels in (y, np.where(needed, y, None))
    )
    assert needed.sum() == 40 and part and part.lines[0].bound == whole.lines[0].bound


def table(n=600):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 2))
    return X, (X[:, 0] + rng.normal(0, 0.2, n) > 0).astype(int)


def test_a_models_own_table_and_count_of_candidates_are_used():
    X, y = table()
    model = CertifiedClassifier(LogisticRegression(), n_candidates=3, random_state=0).fit(X, y)
    verdict = NEEDS.check(model, X, y)
    assert verdict and verdict.n_candidates == 3
    assert verdict["error"].n_samples == model.certificate_.n_samples < 600
    assert verdict.record["weights_sha256"] == model.certificate_.record["weights_sha256"]
    test = NEEDS.start(model)
    in_batches = type(test).from_json(test.to_json()).update([0], [0]).verdict_
    assert (in_batches.n_candidates, in_batches.record["n_rows"]) == (3, 1)
    assert in_batches.record["weights_sha256"] == verdict.record["weights_sha256"]


@pytest.mark.slow
def test_lines_whose_truth_depends_on_the_rows_share_delta():
    X, y = table()
    model = small("stochastic").fit(X, y)
    assert [c.statement_share for c in NEEDS.check(model, X, y).certificates] == [0.5, 0.5]
    needs = Requirements(
        at_least={"top_precision(0.1)": 0.5, "top_precision(0.2)": 0.5, "roc_auc": 0.5}
    )
    verdict = needs.check_predictions(y, None, scores=X[:, 0])
    assert verdict and [c.statement_share for c in verdict.certificates] == [0.5, 0.5, 1]


def test_leaked_steps_never_pass():
    X, y = table()
    scaler = StandardScaler().fit(X)  # on every row, and outside any Pipeline
    model = CertifiedClassifier(LogisticRegression(), random_state=0).fit(scaler.transform(X), y)
    with pytest.warns(DataLeakageWarning):
        verdict = NEEDS.check(make_pipeline(scaler, model), X, y)
    assert verdict["error"].bound == 1 and verdict.outcome == "undecided"
    assert "NOT GUARANTEED" in verdict.summary() and "NOT GUARANTEED" in verdict.to_html()
    assert not Verdict.from_json(verdict.to_json())


@pytest.fixture(scope="module")
def undecided():
    return NEEDS.check_predictions(*answers(17, 100, 0, 300))


def test_a_verdict_is_stored_whole(undecided):
    text = skops.io.dumps([undecided, NEEDS])
    trusted = skops.io.get_untrusted_types(data=text)
    assert [name.rpartition(".")[2] for name in trusted] == ["Requirements", "Verdict"]
    assert skops.io.loads(text, trusted=trusted) == [undecided, NEEDS]
    assert pickle.loads(pickle.dumps([undecided, NEEDS])) == [undecided, NEEDS]
    assert Verdict.from_json(undecided.to_json()).summary() == undecided.summary()


def test_users_text_stays_text(undecided):
    for page in undecided.to_html(), undecided._repr_html_():
        assert "Sort &lt;b&gt;post" in page and "<b>post" not in page


@pytest.mark.parametrize(
    "edit",
    [
        lambda body: body.update(outcome="pass"),
        lambda body: body["lines"][0].update(outcome="pass"),
        lambda body: body["lines"][0].update(limit=0.5),
        lambda body: body["lines"][0].update(limit=7),
        lambda body: body["lines"][0].update(direction="at most"),
        lambda body: body["lines"][0].update(n_rows=0),
        lambda body: body["lines"][0]["certificate"].update(risk_bound=0.1),
        lambda body: body["lines"].pop(0),
        lambda body: body["lines"].clear(),
    ],
)
def test_an_edited_verdict_is_refused_even_with_a_fresh_checksum(undecided, edit):
    body = json.loads(undecided.to_json())
    edit(body)
    content = {name: body[name] for name in ("outcome", "purpose", "data", "lines")}
    for text in json.dumps(body), serialization.dumps(body["format"], content):
        with pytest.raises(ValueError):
            Verdict.from_json(text)


def test_an_edited_description_is_refused(undecided):
    with pytest.raises(CertificateVerificationError, match="checksum"):
        Verdict.from_json(undecided.to_json().replace("May's", "June's"))


@pytest.mark.slow
def test_a_verdict_verifies_without_torch_or_scikit_learn(undecided):
    code = (
        "import sys; sys.modules.update(torch=None, sklearn=None, skops=None)\n"
        "from pacbayes_sklearn import Verdict; print(Verdict.from_json(sys.stdin.read()).outcome)"
    )
    command = [sys.executable, "-c", code]
    assert subprocess.check_output(command, input=undecided.to_json(), text=True) == "undecided\n"


def test_toml_gives_the_same_requirements(tmp_path):
    path = tmp_path / "needs.toml"
    path.write_text(
        """\ufeffpurpose = "Prêts"
        pos_label = "yes"
        delta = 0.01
        [at_least]
        recall = 0.9
        "Ratio(selection-rate)" = 0.8
        "TopPrecision(0.1)" = 0.5
        [at_most]
        "difference(cost({('yes', 'no-one'): 5}))" = -1
        """,
        encoding="utf-8",
    )
    needs = Requirements.from_toml(path)
    assert (needs.purpose, needs.pos_label, needs.delta) == ("Prêts", "yes", 0.01)
    cost = metrics.Difference(metrics.Cost({("yes", "no-one"): 5}))
    at_least = {"recall": 0.9, metrics.Ratio("selection_rate"): 0.8, metrics.TopPrecision(0.1): 0.5}
    assert needs._limits == Requirements(at_least=at_least, at_most={cost: -1})._limits
    assert all(as_metric(metric_text(metric)) == metric for metric in needs.metrics)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no requirements"),
        ("[at_mots]\nerror = 0.1", "is it 'at_most'"),
        ("error = 0.1", r"under \[at_least\]"),
        ("[at_most]\nerror = 0.1\ndelta = 0.1", "Move it above"),
        ("[at_most]\neror = 0.1", "not a metric"),
        ("[at_most]\n'gap' = 0.1", r"gap\(recall\)"),
        ("[at_least]\n'within_tolerance(-1)' = 0.5", "not a metric"),
        ("[at_most]\n'exit(1)' = 0.1", "not a metric"),
        ("[at_most]\ngap(error) = 0.1", "in quotes"),
        ("[at_most]\nerror = 10", "Write 90% as 0.9"),
        ("[at_most]\nerror = 0", "strictly between 0 and 1"),
        ("[at_most]\nerror = nan", "finite number"),
        ("[at_most]\nerror = '10%'", "finite number"),
        ("[at_most]\nerror = 0.1\nError = 0.2", "twice"),
        ("[at_most]\nrecall = 0.9", "Move it from at_most to at_least"),
        ("at_most = 0.1", "must map each metric"),
        ("at_least.selection_rate = 0.5\nat_most.selection_rate = 0.4", "Leave room"),
        ("delta = 5\nat_most.error = 0.1", "delta must be"),
        ("delta = [0.1]\nat_most.error = 0.1", "delta must be"),
        ("n_candidates = 0\nat_most.error = 0.1", "n_candidates must be"),
        ("mean_bound = [1]\nat_most.error = 0.1", "mean_bound must be"),
        ("classes = 'ab'\nat_most.error = 0.1", "classes must list"),
        ("purpose = 1\nat_most.error = 0.1", "in words"),
        ("prevalence = 2\nat_most.error = 0.1", "prevalence is"),
        ("y_range = [0, 5]\nat_most.absolute_error = 9", "strictly between 0 and 5"),
    ],
)
def test_a_bad_file_is_refused_with_the_cure(tmp_path, text, message):
    (tmp_path / "needs.toml").write_text(text)
    with pytest.raises(ValueError, match=rf"needs\.toml: .*{message}"):
        Requirements.from_toml(tmp_path / "needs.toml")


def test_terms_cannot_change_after_they_are_written():
    limits = {"error": 0.01}
    needs = Requirements(at_most=limits)
    limits["error"] = 0.9
    assert not needs.check_predictions(*answers(5, 50, 5, 50))
    with pytest.raises(TypeError, match="give them to Requirements"):
        needs.check_predictions([0, 1], [0, 1], delta=0.5)


# A fifth of the rows are positive. The cells are missed, found, false alarm and left alone.
CELLS = np.array([0.02, 0.18, 0.04, 0.76])
TRUTH = {"recall": 0.9, "specificity": 0.95, "precision": 9 / 11, "npv": 38 / 39, "f1": 6 / 7}


@pytest.mark.parametrize(
    ("name", "limit", "most_risk", "failures", "successes"),
    [
        ("recall", 0.8, 0.2, [0], [1]),
        ("specificity", 0.92, 0.08, [2], [3]),
        ("precision", 0.7, 0.3, [2], [1]),
        ("npv", 0.95, 0.05, [0], [3]),
        ("f1", 0.75, 0.4, [0, 2], [1]),
    ],
)
def test_a_plan_has_its_power(name, limit, most_risk, failures, successes):
    assumed = {"recall": 0.9, name: TRUTH[name]}
    n_rows = Requirements(at_least={name: limit}).plan(assumed, power=0.8, prevalence=0.2)
    counts = np.random.default_rng(0).multinomial(n_rows, CELLS, 20_000)
    k, n = counts[:, failures].sum(1), counts[:, failures + successes].sum(1)
    assert 0.79 < np.mean(stats.binom.cdf(k, n, most_risk) <= 0.05) < 0.83


def test_a_plan_pays_for_candidates_and_for_every_line():
    def plan(**more):
        needs = Requirements(at_most={"error": 0.1}, **more)
        return needs.plan({"error": 0.06, "recall": 0.9}, prevalence=0.2)

    assert plan() < plan(n_candidates=5) == plan(delta=0.01)
    assert plan() < plan(at_least={"recall": 0.8})


@pytest.mark.parametrize(
    ("at_least", "assumed", "options", "message"),
    [
        ({"accuracy": 0.9}, {"accuracy": 0.9}, {}, "no better than its limit"),
        ({"accuracy": 0.9}, {"accuracy": 95}, {}, "from 0 to 1"),
        ({"accuracy": 0.9}, {}, {}, "'accuracy' has none"),
        ({"accuracy": 0.9}, {"error": 0.05}, {}, "not required"),
        ({"accuracy": 0.9}, {"accuracy": 0.90001}, {}, "10,000,000 rows"),
        ({"accuracy": 0.9}, {"accuracy": 0.95}, {"power": 80}, "power must be"),
        ({"recall": 0.9}, {"recall": 0.95}, {}, "Pass prevalence="),
        ({"precision": 0.5}, {"precision": 0.6}, {}, "selection_rate"),
        ({"precision": 0.5}, {"precision": 0.6, "recall": 1}, {"prevalence": 0.9}, "together"),
        ({"roc_auc": 0.9}, {"roc_auc": 0.95}, {}, "pilot"),
        ({"ratio(error)": 0.8}, {"ratio(error)": 0.9}, {}, "pilot"),
    ],
)
def test_a_bad_plan_is_refused_with_the_cure(at_least, assumed, options, message):
    with pytest.raises(ValueError, match=message):
        Requirements(at_least=at_least).plan(assumed, **options)
