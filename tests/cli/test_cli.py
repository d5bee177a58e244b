"""``python -m pacbayes_sklearn``: verify, report and certify."""

import doctest
import json
import re
import runpy
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta
from sklearn.base import BaseEstimator, ClassifierMixin
from support import ROOT, needs_shared

from pacbayes_sklearn import Certificate, CertificateMonitor, CertificateTable, certify_metrics
from pacbayes_sklearn._cli.main import main
from pacbayes_sklearn._evidence.caveats import Caveat
from pacbayes_sklearn.metrics import Cost, Loss

STORED = sorted((ROOT / "tests" / "stored").glob("v1_*.json"))


class Echo(ClassifierMixin, BaseEstimator):
    """Predicts the class whose index is in the first column."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return self.classes_[X[:, 0].astype(int)]


def rows(classes=(0, 1), n=1000):
    """The first column predicts the class, and is wrong in every tenth row."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=n)
    return np.c_[y ^ (np.arange(n) % 10 == 0), rng.random((n, 2))], np.array(classes)[y]


def certified(metrics, classes=(0, 1), **options):
    X, y = rows(classes)
    return certify_metrics(Echo().fit(X, y), X, y, metrics, **options)


TENTH = certified("error")["error"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *dict(attributes)}

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("command", ["verify", "report", "certify"])
def test_help_and_a_missing_file(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert "FILE" in capsys.readouterr().out
    assert main([command, "absent.json"]) == 1
    assert "absent.json" in capsys.readouterr().err


@pytest.mark.slow
def test_no_command_and_no_monitor_imports_torch(tmp_path):
    (tmp_path / "a.csv").write_text("label,prediction\né,é\nb,é\n", encoding="utf-8")
    script = """
import runpy, sys
sys.stdout.reconfigure(encoding="ascii")
for line in ("certify a.csv -o a.json", "verify a.json", "report a.json", "verify a.csv"):
    sys.argv[1:] = line.split()
    try:
        runpy.run_module("pacbayes_sklearn", run_name="__main__")
    except SystemExit as stop:
        statuses.append(stop.code)
from pacbayes_sklearn import Certificate, CertificateMonitor
CertificateMonitor(Certificate.from_json(open("a.json").read())).update(["b"], ["b"])
print(statuses, "torch" in sys.modules)
"""
    command = [sys.executable, "-c", f"statuses = []{script}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.endswith("[0, 0, 0, 1] False\n"), done.stderr


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.name)
def test_released_certificates(path, cli, tmp_path):
    status, output = cli("verify", path.read_text().encode("utf-16"))
    assert status == 0 and "Verified" in output
    assert cli("report", path.read_bytes())[0] == 0
    assert "the model's" in Page(tmp_path / "in.html").text


@pytest.mark.parametrize("command", ["verify", "report"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TENTH.to_json().replace('"n_errors": 100', '"n_errors": 10'), "edited"),
        (replace(TENTH, risk_bound=0.05).to_json(), "its evidence gives"),
        (TENTH.to_json()[:-50], "not valid JSON"),
        ("[1, 2]", "must be what to_json()"),
        (b"\xff\x00\x80", "not valid JSON"),
        (b"\x08\x09\xff\xff", "not an ONNX file"),
    ],
    ids=["edited", "too small", "cut short", "other JSON", "binary", "damaged ONNX"],
)
def test_bad_certificates(command, content, cause, cli, tmp_path):
    status, output = cli(command, content)
    assert status == 1 and cause in output and "Verified" not in output
    assert not (tmp_path / "in.html").exists()


def test_an_onnx_file(cli):
    from onnx import helper

    from pacbayes_sklearn._export.onnx_record import attach

    model = helper.make_model(helper.make_graph([helper.make_node("Neg", "x", "y")], "g", [], []))
    attach(model, TENTH)
    status, output = cli("verify", model.SerializeToString())
    assert status == 0 and "graph is the one that was exported" in output
    model.graph.node[0].op_type = "Abs"
    status, output = cli("verify", model.SerializeToString())
    assert status == 1 and "graph is not the one" in output


def test_a_void_certificate_is_not_called_fine(cli, tmp_path):
    first, second = certified(["error", "recall"]).values()
    text = CertificateTable([first, replace(second, leaked_steps=("scale",))]).to_json()
    status, output = cli("verify", text)
    assert status == 1 and "NOT GUARANTEED" in output and "Verified" not in output
    assert "With probability" not in output
    cli("report", text)
    page = Page(tmp_path / "in.html").text
    assert "NOT GUARANTEED" in page and "confidence" not in page


def test_the_report_keeps_text_as_text(cli, tmp_path):
    label, caveat = "<script>alert(1)</script>", "<img src=x> &amp; é"
    recall = certified("recall", (label, "b"), pos_label=label)["recall"]
    assert (
        cli(
            "report",
            replace(recall, limitations=(Caveat("note", caveat),)).to_json(),
            "-o page.html",
        )[0]
        == 0
    )
    page = Page(tmp_path / "page.html")
    assert not page.tags & {"script", "img", "link", "src", "href"}
    assert f"recall for class '{label}' is at least" in page.text and caveat in page.text
    assert "Read the caveats" in page.text and "95% confidence" in page.text


def test_a_worthless_claim_is_said_to_be_so(cli, tmp_path):
    assert "Trivial" in cli("certify", "label,prediction\na,b\nb,a\n", "-o out.json")[1]
    cli("report", (tmp_path / "out.json").read_bytes())
    assert "is trivial" in Page(tmp_path / "in.html").text


def test_the_input_is_never_overwritten(cli, tmp_path):
    assert cli("report", TENTH.to_json(), "-o ./in")[0] == 1
    assert (tmp_path / "in").read_text() == TENTH.to_json()


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("mean_bound", ["gaffke", "chernoff"])
def test_certify_agrees_with_certify_metrics(kind, mean_bound, cli, tmp_path):
    X, y = rows(n=300)
    by, groups = np.where(X[:, 2] < 0.5, "a", "b"), np.arange(300) // 2
    columns = {"y_true": y, "y_pred": X[:, 0], "site": by, "ward": groups, "off": X[:, 0] - y}
    frame = pd.DataFrame(columns).astype({"site": "category"})
    names = ["error", "balanced_error", "recall", "specificity", "precision", "npv", "f1"]
    options = (
        f"--metrics {','.join(names)} --cost 1 0 50 --cost 0 1 -2.5 --loss off --loss-range -1 1 "
        f"--by site --groups ward --delta 0.1 --candidates 3 --mean-bound {mean_bound} -o out.json"
    )
    assert cli("certify", getattr(frame, f"to_{kind}")(), options)[0] == 0
    table = CertificateTable.from_json((tmp_path / "out.json").read_bytes())
    own = [
        Cost({(1, 0): 50, (0, 1): -2.5}),
        Loss(lambda t, p: p - t, lower=-1, upper=1, name="off"),
    ]
    terms = {"by": by, "groups": groups, "delta": 0.1, "n_candidates": 3}
    expected = certify_metrics(Echo().fit(X, y), X, y, names + own, mean_bound=mean_bound, **terms)
    assert {k: c.bound for k, c in table.items()} == {k: c.bound for k, c in expected.items()}
    assert ("preprint" in table.summary()) == (mean_bound == "gaffke")


TIDY = "label,prediction\n" + "yes,yes\n" * 6 + "no,no\n" * 3 + "no,yes\n"
ONE_IN_TEN = {
    "tidy": TIDY,
    "semicolons": TIDY.replace(",", ";"),
    "tabs and a BOM": "\ufeff" + TIDY.replace(",", "\t"),
    "old Mac": TIDY.replace("\n", "\r"),
    "title": 'Results, "final\n\nsep=,\n' + TIDY.replace("\n", "\r\n"),
    "empty rows": TIDY.replace("\n", ",\n,,\n \n"),
    "spaces and quotes": TIDY.replace(",yes", ' , "yes"'),
    "header case": TIDY.replace("label,prediction", " True Label ,Y_PRED"),
    "case by column": TIDY.replace(",yes", ",YES"),
    "1 and 1.0": TIDY.replace(",yes", ",1.0").replace("yes", "1").replace("no", "0"),
    "savetxt": TIDY.replace(",yes", ",1.000e+00").replace("yes", "1"),
    "TRUE and true": TIDY.replace("yes", "TRUE", 5).replace("yes", "true").replace("no", "False"),
    "007 and 7": TIDY.replace("yes", "007").replace("no", "7"),
    "1.10 and 1.1": TIDY.replace("yes", "1.10").replace("no", "1.1"),
    "notes of two lines": "note," + TIDY.replace("\n", '\n"a, b\nc, d",', 10),
    "a huge cell": TIDY.replace("\n", ",text\n").replace("text\nno", "x" * 200_000 + "\nno"),
    "long numbers": TIDY.replace("yes", str(2**60)).replace("no", str(2**60 + 1)),
}


@pytest.mark.parametrize("name", ONE_IN_TEN)
def test_files_as_people_save_them(name, cli, tmp_path):
    status, output = cli("certify", ONE_IN_TEN[name], "-o out.json")
    assert status == 0, output
    certificate = Certificate.from_json((tmp_path / "out.json").read_bytes())
    assert (certificate.n_errors, certificate.n_samples) == (1, 10)
    assert certificate.risk_bound == pytest.approx(beta.ppf(0.95, 2, 9))
    assert len(certificate.record["classes"]) == 2


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (TIDY + "Yes,yes\n", "--spellings same", "9.09% on 11 rows"),
        (TIDY + "Yes,yes\n", "--spellings distinct", "18.18% on 11 rows"),
        (TIDY + "NA,NA\n", "--classes yes no NA", "9.09% on 11 rows"),
        (TIDY + "yes,NA\nno,null\n", "", "25.00% on 12 rows"),
        (TIDY.replace("no", "None"), "--classes None yes", "10.00% on 10 rows"),
        (TIDY + "yes.,no\n", "--metric recall --pos-label yes", "never predicted: ['yes.']"),
        (TIDY.encode("utf-16"), "--encoding utf-16", "10.00% on 10 rows"),
        (TIDY, "--metric Recall --pos-label NO", "75.00% on 4 rows"),
        (TIDY.replace("label,prediction", "A,B"), "--label b --prediction a", "10.00% on 10"),
        ("id;miss\n1;0,5\n2;2\n", "--loss miss --loss-range 0 4 --decimal ,", "1.25 on 2 rows"),
        ("miss\n0,5\n2\n", "--loss miss --loss-range 0 4 --decimal ,", "1.25 on 2 rows"),
        ("y,pred\n0,0\n0,0\n", "--metric recall", "class '1' is at least 0.00%"),
        ("y,pred\n1,1\n1,1\n", "--metric recall", "100.00% on 2 rows"),
        ("y,pred\nok,ok\n", "--metric specificity --pos-label bad", "never predicted: ['bad']"),
    ],
)
def test_options(content, options, expected, cli):
    status, output = cli("certify", content, options)
    assert status == 0 and expected in output


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", "", "empty"),
        ("label,prediction\n", "", "no rows"),
        ("a,b\n1,1\n", "", "Name one with --label"),
        ("label,target,prediction\n1,1,1\n", "", "could each be the label"),
        (TIDY, "--label prediction", "name one column"),
        (TIDY, "--by site", "No column is named 'site'"),
        (TIDY + "\nyes,\n", "", "first in line 13"),
        (TIDY + "NA,NA\n", "", "first in line 12. Label"),
        (TIDY + ",yes\n", "", "missing values in 1 rows that 'error' needs"),
        ("y,pred\nNA,None\n", "", "pos_label= is --pos-label"),
        (TIDY, "--metric gap(error)", "Pass by=, each row's"),
        (TIDY, "--scores prediction", "No metric reads --scores"),
        (TIDY, "--judge label", "--label and --judge name one column"),
        (TIDY, "--metric roc_auc --pos-label yes", "Name one with --scores"),
        (TIDY, "--pos-label yes --prevalence 10", "prevalence is the"),
        ("y,score\n1,0.5\n0,NA\n", "--metric brier", "'NA' in line 3"),
        ("y,pred\n1.5,2\n", "--metric absolute_error", "y_range"),
        ("y,pred\n1.5,2 kg\n", "--metric error_quantile", "'2 kg' in line 2"),
        ("y,pred,decided\n1,1,maybe\n", "--metric coverage", "True or False"),
        (TIDY + "yes,no,maybe\n", "", "Line 12 has too few or too many cells"),
        (TIDY + '"yes,no\nno,no\n', "", "Line 12 is not valid CSV"),
        (TIDY + TIDY, "", "Line 12 repeats the header"),
        (TIDY + "prediction,label\nno,yes\n", "", "Line 12 repeats the header"),
        (TIDY + "\ufeff" + TIDY.upper(), "", "Line 12 repeats the header"),
        ('a,y,pred\n"Great,1,1\nmeh,0,1\nis 6",1,1\nok,0,0\n', "", "Line 2 has a quotation mark"),
        ('y;pred;note\n0;0;\n1;1;"\n0;1;"\n', "", "Line 3 has a quotation mark"),
        (TIDY + "#REF!,#REF!\n", "", "'#REF!' in line 12"),
        (TIDY + "\\N,\\N\n", "", "stands for no value"),
        ("|y|pred|\n|---|---|\n|1|1|\n", "", "'---' in line 2"),
        ("no,yes\n" + TIDY, "", "above the header"),
        (TIDY + "Yes,yes\n", "", "--spellings"),
        ("y,pred\nyes,0.73\nno,0.2\n", "", "looks like a score"),
        ("label,prediction\nyes,1\nno,0\n", "", "Encode it as the true labels are"),
        ((TIDY + "é,é").encode("cp1252"), "", "--encoding cp1252"),
        (b"PK\x03\x04", "", "damaged"),
        (b"PAR1 cut short", "", "damaged"),
        (pd.DataFrame({"y": [1, 0], "pred": [1, np.nan]}).to_parquet(), "", "first in row 2"),
        (TIDY, "--metric recall", "pos_label must name"),
        (TIDY, "--metric auc", "is not a metric"),
        (TIDY, "--cost yes maybe 1", "names the class 'maybe'"),
        (TIDY, "--cost yes no much", "finite number"),
        (TIDY, "--delta 95", "delta must"),
        ("miss\n1\n5\n", "--loss miss", "--loss-range"),
        ("miss\n1\n5\n", "--loss miss --loss-range 0 4", "5.0 in line 3, outside"),
        ("id;miss\n1;0,5\n", "--loss miss --loss-range 0 4", "--decimal"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_bad_files_and_options(content, options, cause, cli, tmp_path):
    status, output = cli("certify", content, f"{options} -o out.json")
    assert status == 1 and cause in output
    assert not (tmp_path / "out.json").exists()


@pytest.mark.parametrize(
    ("option", "first", "second"),
    [("--groups", "label", "prediction"), ("--delta", 0.05, 0.5)],  # 0.05 is its default
)
def test_an_option_given_twice_is_not_dropped(option, first, second, cli, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli("certify", TIDY, f"{option} {first} {option} {second}")
    assert f"{option} is given twice" in capsys.readouterr().err


def test_the_certificate_records_its_file(cli, tmp_path):
    cli("certify", "y,pred\n1,1\n", "-o out.json")
    record = json.loads((tmp_path / "out.json").read_text())["record"]
    by_sha256sum = "a504f4993ca6adcf6e89378dbd70cd812932e5335eb5134bf6bc5ef87d74b322"
    assert record["data_sha256"] == by_sha256sum


def test_the_manuals_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "auditing.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"^>>> (.*)", page, re.M)), {})
    commands = re.findall(r"^\$ pacbayes-sklearn (.*)\n([^$`]*)", page, re.M)
    (tmp_path / "needs.toml").write_text(re.search(r"```toml\n([^`]*)", page)[1])
    assert len(commands) == 5
    for line, shown in commands:
        assert main(line.split()) == (4 if "UNDECIDED" in shown else 0)
        assert doctest.OutputChecker().check_output(
            shown, capsys.readouterr().out, doctest.ELLIPSIS
        )


@needs_shared
@pytest.mark.slow
def test_telco_end_to_end(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["telco_end_to_end.py"])
    runpy.run_path(str(ROOT / "examples" / "telco_end_to_end.py"))
    assert "Week 5: no alarm" in capsys.readouterr().out
    assert "recall for class 'Yes' is at least 80.00%" in Page(tmp_path / "churn.html").text
    assert CertificateMonitor.from_json((tmp_path / "churn_monitor.json").read_bytes()).alarm_


def test_the_report_of_groups_does_not_count_rows(cli, tmp_path):
    cli("report", certified("error", groups=np.arange(1000) // 4)["error"].to_json())
    assert "Each group counts once, whatever" in Page(tmp_path / "in.html").text
