"""Every metric and guard from a file, and the ``check`` command."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from onnx import helper
from scipy.stats import beta
from support import ROOT

from pacbayes_sklearn import Requirements, Verdict, certify_predictions
from pacbayes_sklearn._certificate.table import members_of, read_certified
from pacbayes_sklearn._cli.main import main
from pacbayes_sklearn._export.onnx_record import attach
from pacbayes_sklearn.metrics import (
    Calibration,
    Cost,
    Difference,
    ErrorQuantile,
    Gap,
    Metric,
    Ratio,
    TopPrecision,
    Worst,
)

N = 400
rng = np.random.default_rng(0)
SCORE, OLD_SCORE = rng.beta(0.4, 0.4, (2, N))
Y, PREDICTED, OLD = (rng.random(N) < SCORE) * 1, (SCORE > 0.5) * 1, (OLD_SCORE > 0.5) * 1
SEX, SITE = rng.choice(["f", "m"], N), rng.choice(["north", "south"], N)
AMOUNT = rng.normal(50, 10, N)
GUESS = AMOUNT + rng.normal(0, 3, N)
ANSWERS = {"label": Y, "prediction": PREDICTED}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def certify(columns, *options, **csv):
    pd.DataFrame(columns).to_csv("cases.csv", index=False, **csv)
    assert main(["certify", "cases.csv", *" ".join(options).split(), "-o", "out.json"]) == 0
    with open("out.json") as file:
        return members_of(read_certified(file.read()))


def blank(values, kept):
    return pd.Series(values).where(kept)


FEW = np.arange(N) % 4 == 0
SAME_AS_PYTHON = {
    "roc_auc,Brier calibration([0, 0.5, 1]) top-precision(0.2)": (
        {"label": Y, "score": SCORE},
        (Y, None, ["roc_auc", "brier", Calibration([0, 0.5, 1]), TopPrecision(0.2)]),
        {"scores": SCORE},
    ),
    "gap(recall),ratio(selection_rate) worst(error) accuracy --pos-label 1 --by sex --by site": (
        {**ANSWERS, "sex": SEX, "site": SITE},
        (Y, PREDICTED, [Gap("recall"), Ratio("selection_rate"), Worst("error"), "accuracy"]),
        {"by": [SEX, SITE], "pos_label": 1},
    ),
    "difference(error) --incumbent old": (
        {"label": blank(Y, PREDICTED != OLD), "prediction": PREDICTED, "old": OLD},
        (Y, PREDICTED, [Difference("error")]),
        {"incumbent": OLD},
    ),
    "difference(roc_auc) --incumbent-scores old": (
        {"label": Y, "score": SCORE, "old": OLD_SCORE},
        (Y, None, [Difference("roc_auc")]),
        {"scores": SCORE, "incumbent": OLD_SCORE},
    ),
    "precision": (
        {"label": blank(Y, PREDICTED == 1), "prediction": PREDICTED == 1},
        (Y, PREDICTED, ["precision"]),
        {},
    ),
    "selection_rate": ({"prediction": PREDICTED}, (Y, PREDICTED, ["selection_rate"]), {}),
    "error --judge cheap": (
        {"label": blank(Y, FEW), "prediction": PREDICTED, "cheap": Y},
        (blank(Y, FEW), PREDICTED, ["error"]),
        {"judge": Y},
    ),
    "precision cost({(1, 0): 5}) --prevalence 0.01 0.02": (
        ANSWERS,
        (Y, PREDICTED, ["precision", Cost({(1, 0): 5})]),
        {"prevalence": (0.01, 0.02)},
    ),
    "npv --prevalence 0.1": (ANSWERS, (Y, PREDICTED, ["npv"]), {"prevalence": 0.1}),
    "balanced_error --classes 0 1 2": (
        ANSWERS,
        (Y, PREDICTED, ["balanced_error"]),
        {"classes": [0, 1, 2]},
    ),
    "error coverage": (
        {**ANSWERS, "decided": ~FEW},
        (Y, PREDICTED, ["error", "coverage"]),
        {"decided": ~FEW},
    ),
    "absolute_error squared_error error_quantile(0.9) --y-range 0 100": (
        {"label": AMOUNT, "prediction": GUESS},
        (AMOUNT, GUESS, ["absolute_error", "squared_error", ErrorQuantile(0.9)]),
        {"y_range": (0, 100)},
    ),
}


@pytest.mark.parametrize("options", SAME_AS_PYTHON)
def test_a_file_gives_what_python_gives(options):
    columns, arguments, keywords = SAME_AS_PYTHON[options]
    found = certify(columns, "--metric", options, "--decimal ,", sep=";", decimal=",")
    expected = certify_predictions(*arguments, **keywords).values()
    assert [c.bound for c in found] == pytest.approx([c.bound for c in expected])
    assert main(["report", "out.json"]) == 0


@pytest.mark.parametrize("unknown", ["NA", "-1", "timeout"])
def test_an_unknown_answer_gets_the_worst_cost(unknown):
    answers = np.where(FEW, unknown, PREDICTED.astype(str))
    (cost,) = certify({"label": Y, "prediction": answers}, "--cost 1 0 100 --cost 0 1 10")
    usual = np.select([Y > PREDICTED, Y < PREDICTED], [100, 10])
    assert cost.observed == pytest.approx(np.where(FEW, 100, usual).mean())
    assert any("worst loss" in caveat for caveat in cost.caveats)


def test_repeated_cases():
    thrice = pd.concat([pd.DataFrame({"case": range(N), **ANSWERS})] * 3).assign(line=range(3 * N))
    (caveat,) = certify(thrice)[0].caveats
    assert "800 of the 1,200 rows repeat" in caveat and "'case'" in caveat
    assert not certify(thrice, "--groups case")[0].caveats


DAYS = pd.date_range("2024-01-01", periods=100).repeat(N // 100)


def test_columns_that_merely_share_values_stay_quiet():
    others = {"sex": SEX, "age": rng.integers(18, 80, N), "day": DAYS, "p": SCORE.round(2)}
    assert not certify(ANSWERS)[0].caveats
    assert not certify({**ANSWERS, **others})[0].caveats
    assert not certify({"label": PREDICTED, "prediction": PREDICTED, **others})[0].caveats


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%Y%m%d"])
def test_drift(spelling):
    worsening = np.where(np.arange(N) < 300, Y, 1 - Y)
    (caveat,) = certify({"label": Y, "pred": worsening, "day": DAYS.strftime(spelling)})[0].caveats
    assert "errors change clearly with the dates in column 'day'" in caveat


class OffByOne(Metric):
    wording = "share of answers that are at most one off"
    meaning = "A grade that is one off does no harm."
    higher_is_better = True

    def losses(self, y, predicted):
        return abs(y - predicted) > 1


@pytest.mark.slow
def test_a_users_metric_is_reported_where_its_class_is_unknown(tmp_path):
    table = certify_predictions(Y, PREDICTED, [OffByOne()])
    (tmp_path / "own.json").write_text(table.to_json())
    command = [sys.executable, "-m", "pacbayes_sklearn", "report", tmp_path / "own.json"]
    subprocess.run(command, check=True, cwd=ROOT)
    assert OffByOne.meaning in (tmp_path / "own.html").read_text(encoding="utf-8")


def check(toml, *options, cases="y,pred\n" + "True,1\nFalse,0\n" * 45 + "True,0\n" * 10):
    with open("needs.toml", "w") as needs, open("cases.csv", "w") as file:
        needs.write(toml)
        file.write(cases)
    return main(["check", "needs.toml", "cases.csv", *options])


@pytest.mark.parametrize(
    ("limit", "outcome", "status"), [(0.2, "pass", 0), (0.02, "fail", 3), (0.1, "undecided", 4)]
)
def test_check(limit, outcome, status, tmp_path, capsys):
    assert check(f"[at_most]\nerror = {limit}", "-o", "verdict.json") == status
    verdict = Verdict.from_json((tmp_path / "verdict.json").read_text())
    assert verdict.outcome == outcome
    assert verdict["error"].bound == pytest.approx(beta.ppf(0.95, 11, 90))
    assert main(["verify", "verdict.json"]) == main(["report", "verdict.json"]) == 0
    assert f"it holds is {outcome.upper()}" in capsys.readouterr().out
    assert f"<strong>{outcome.upper()}" in (tmp_path / "verdict.html").read_text(encoding="utf-8")


def test_the_requirements_labels_are_read_as_the_files(tmp_path):
    toml = "pos_label = 0\nclasses = [0, 1]\n[at_least]\nrecall = 0.9\n"
    toml += '[at_most]\n"cost({(1, 0): 5})" = 1'
    assert check(toml, "-o", "verdict.json") == 0
    verdict = Verdict.from_json((tmp_path / "verdict.json").read_text())
    assert [line.observed for line in verdict.lines] == pytest.approx([1, 0.5])


def test_a_bad_file_is_no_verdict(tmp_path, capsys):
    good = "[at_most]\nerror = 0.9"
    assert check("[at_most]\nerorr = 0.1") == check("") == check(good, cases="y,pred\n") == 1
    assert check(good, "-o", "needs.toml") == 1 and (tmp_path / "needs.toml").read_text() == good
    assert check("[at_least]\nrecall = 0.5", cases="y,pred\na,a\nb,b\n") == 1
    assert "pos_label must name" in capsys.readouterr().err


def test_an_edited_verdict_does_not_verify(tmp_path):
    check("[at_most]\nerror = 0.02", "-o", "verdict.json")
    path = tmp_path / "verdict.json"
    path.write_text(path.read_text().replace('"fail"', '"pass"'))
    assert main(["verify", "verdict.json"]) == main(["report", "verdict.json"]) == 1


def test_a_verdict_in_an_onnx_file(tmp_path, capsys):
    verdict = Requirements(at_most={"error": 0.5}, purpose="Triage").check_predictions(Y, PREDICTED)
    model = helper.make_model(helper.make_graph([helper.make_node("Neg", "x", "y")], "g", [], []))
    attach(model, verdict.certificates[0], verdict)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert main(["verify", "model.onnx"]) == main(["report", "model.onnx"]) == 0
    assert "it holds is PASS" in capsys.readouterr().out
    assert "Triage" in (tmp_path / "model.html").read_text(encoding="utf-8")


def test_with_a_judge_a_class_spelt_like_a_gap_is_not_dropped(capsys):
    answers = np.where(PREDICTED, "Mild", "Severe")
    true = np.where(np.arange(N) % 5 == 0, "None", answers)
    columns = {"label": blank(true, FEW), "prediction": answers, "cheap": answers}
    (certificate,) = certify(columns, "--judge cheap --classes Mild Severe None")
    assert certificate.risk_bound > 0.2
    assert main(["certify", "cases.csv", "--judge", "cheap"]) == 1
    assert "'None' in line 2, which may be a class or a missing label" in capsys.readouterr().err


@pytest.mark.parametrize("gap", ["", '""'])
def test_an_empty_row_of_one_column_may_be_a_case(gap, tmp_path, capsys):
    command = ["certify", "cases.csv", "--loss", "loss", "--loss-range", "0", "1"]
    (tmp_path / "cases.csv").write_text("loss\n" + "0\n" * 50 + "\n\n")
    assert main(command) == 0
    (tmp_path / "cases.csv").write_text("loss\n" + f"0\n{gap}\n" * 50)
    assert main(command) == 1
    assert "Line 3 is empty" in capsys.readouterr().err


CONFIDENCE = np.maximum(SCORE, 1 - SCORE)


@pytest.mark.parametrize(
    ("columns", "metric"),
    [
        ({"Churn": np.where(Y, "Yes", "No"), "Label": PREDICTED, "Score": SCORE}, "roc_auc"),
        ({"Churn": Y, "y": PREDICTED, "proba": SCORE.round(1)}, "brier"),
        ({"Churn": Y, "label": PREDICTED, "score": CONFIDENCE}, "roc_auc"),
        ({"Churn": Y, "label": PREDICTED, "pred": PREDICTED}, "error"),
    ],
)
def test_the_models_own_answers_are_not_taken_for_labels(columns, metric, cli):
    status, output = cli("certify", pd.DataFrame(columns).to_csv(), f"--metric {metric}")
    assert status == 1 and "column 'Churn' the true labels" in output


def test_a_label_that_is_named_or_has_no_rival_is_taken():
    assert certify({"Churn": Y, "label": PREDICTED, "pred": PREDICTED}, "--label label")
    assert certify({"is_member": OLD, **ANSWERS})
    assert certify({"sex": SEX, "label": Y, "score": SCORE}, "--metric roc_auc")
