"""The notebook's view, the reports and the plot of a calibration."""

import html
import re
import zipfile
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import pyplot
from scipy.stats import beta
from sklearn.metrics import confusion_matrix
from sklearn.tree import DecisionTreeClassifier
from support import ROOT

from pacbayes_sklearn import (
    Certificate,
    DataLeakageWarning,
    Requirements,
    certify_metrics,
    certify_predictions,
)
from pacbayes_sklearn._certificate.display import notebook, report
from pacbayes_sklearn._cli.commands import VerifiedFile
from pacbayes_sklearn._evidence.caveats import Caveat
from pacbayes_sklearn.metrics import Calibration, ErrorQuantile, Gain

CERTIFICATE = Certificate.from_json((ROOT / "tests/stored/v1_erm.json").read_bytes())
MARKUP = "<script>alert('x')</script> &amp; $5 or $6 {{ 7 * 7 }}"


def test_the_notebook_keeps_text_as_text():
    view = notebook(
        MARKUP, [(MARKUP, MARKUP)], replace(CERTIFICATE, limitations=(Caveat("note", MARKUP),))
    )
    tree = ElementTree.fromstring(view.replace("<details open>", "<details>"))
    assert "".join(tree.itertext()).count(MARKUP) == 4
    assert tree.find(".//script") is None and view.count("<span>$</span>") == 8


def pictures(page):
    """For each, the allowed side's left edge, the bar's ends, the dot, and the thick end."""
    for svg in map(ElementTree.fromstring, re.findall(r"<svg.*?</svg>", page, re.S)):
        bar = svg.find("line[@class='range']")
        places = (
            svg.find("rect").get("x"),
            bar.get("x1"),
            bar.get("x2"),
            svg.find("circle").get("cx"),
            svg.find("line[@class='bound']").get("x1"),
        )
        yield [float(place.removesuffix("%")) for place in places]


def test_each_bound_is_drawn_on_its_side_of_the_limit():
    needs = Requirements(
        at_least={"recall": 0.6, "specificity": 0.8},
        at_most={"error": 0.05},
        pos_label=MARKUP,
        purpose=MARKUP,
        data=MARKUP,
    )
    y, predicted = [MARKUP] * 100 + ["b"] * 100, [MARKUP] * 80 + ["b"] * 100 + [MARKUP] * 20
    page = needs.check_predictions(y, predicted).to_html()
    passed, undecided, failed = pictures(page)
    assert passed[0] == 50 < passed[1] < passed[3] < passed[2]
    assert (passed[1] - 50) / (passed[3] - 50) == pytest.approx(
        (beta.ppf(0.05, 80, 21) - 0.6) / 0.2, abs=1e-3
    )
    assert undecided[1] < undecided[3] == 50 < undecided[2]
    assert failed[0] == 0 and 50 < failed[2] < failed[3] < failed[1]
    assert (passed[4], failed[4]) == (passed[1], failed[2])
    assert f"at least {beta.ppf(0.05 / 3, 40, 161):.1%}"[:-2] in page  # what proves the failure
    assert "<script" not in page and page.count("{{ 7 * 7 }}") >= 3


def test_an_infinite_bound_runs_to_the_edge():
    verdict = Requirements(at_most={ErrorQuantile(0.9): 5}).check_predictions([1.5, 2], [1, 2.5])
    assert next(pictures(verdict.to_html()))[1] == 100


def test_the_calibration_plot():
    y, scores = [1, 0, 0, 0, 1, 1, 1, 0] * 50, ([0.2] * 4 + [0.9] * 4) * 50
    metrics = [Calibration([0, 0.4, 0.6, 1]), "brier"]
    display = certify_predictions(y, None, metrics, scores=scores).plot()
    _, observed, limits = display.axes_[0].lines
    assert observed.get_xydata() == pytest.approx(np.array([[0.2, 0.25], [0.9, 0.75]]))
    low, high = limits.get_ydata().reshape(2, 2)
    assert (low < beta.ppf(0.025, [50, 150], [151, 51])).all() and (high > [0.25, 0.75]).all()
    pyplot.close(display.figure_)


FILE = VerifiedFile(ROOT / "tests/stored/v1_erm.json")
RNG = np.random.default_rng(0)
SCORES = RNG.random(600) * 0.7
Y, PREDICTED = (np.where(cut < SCORES, MARKUP, "b") for cut in (RNG.random(600), 0.4))
BY = np.repeat(["a", MARKUP], 300)


def page_of(metrics, y=Y, predicted=PREDICTED, **options):
    table = certify_predictions(y, predicted, metrics, pos_label=MARKUP, **options)
    return report(list(table.values()), file=FILE)


def words(page):
    return " ".join(
        html.unescape(re.sub(r"<style>.*</style>|<[^>]*>", " ", page, flags=re.S)).split()
    )


def table_under(heading, page):
    (section,) = (
        own for own in re.findall(r"<section>.*?</section>", page, re.S) if heading in own
    )
    rows = ElementTree.fromstring(section).findall(".//table/tr")
    return [["".join(cell.itertext()) for cell in row] for row in rows]


def test_the_tables_behind_a_report():
    gain = Gain({(MARKUP, MARKUP): 1500, ("b", MARKUP): -2.5})
    metrics = [gain, "gap(selection_rate)", "worst(error)", Calibration([0, 0.5, 0.8, 1])]
    page = page_of(metrics, scores=SCORES, by=BY)
    counts = confusion_matrix(Y, PREDICTED, labels=[MARKUP, "b"])
    assert table_under("Confusion", page) == [
        [name, *map(str, [*own, own.sum()])]
        for name, own in zip([MARKUP, "b"], counts, strict=True)
    ]
    for heading, rows in ("selection rate", PREDICTED == MARKUP), ("error rate", PREDICTED != Y):
        seen = {name: (rate.split()[0], n) for name, rate, n in table_under(f"s {heading}", page)}
        assert seen == {name: (f"{rows[name == BY].mean():.2%}", "300") for name in set(BY)}
    low, _, empty = table_under("Calibration bins<", page)
    rows = SCORES < 0.5
    seen = f"{SCORES[rows].mean():.2%}", f"{np.mean(Y[rows] == MARKUP):.2%}"
    assert low[:4] == ["0 to 0.5", str(rows.sum()), *seen] and "no rows" in empty[1]
    assert table_under("profit of", page) == [[MARKUP, MARKUP, "1,500"], ["b", MARKUP, "-2.5"]]
    assert "<script" not in page


def test_the_strata_and_the_incumbent_are_named():
    page = page_of("error", strata=BY, population={"a": 9000, MARKUP: 1000})
    strata = [["a", "9,000", "90.00%", "300"], [MARKUP, "1,000", "10.00%", "300"]]
    assert table_under("Strata", page) == strata
    X = SCORES[:, None]
    new, old = (DecisionTreeClassifier(max_depth=depth).fit(X[:99], Y[:99]) for depth in (2, 7))
    (c,) = certify_metrics(new, X[99:], Y[99:], "difference(error)", incumbent=old).values()
    identity = dict(table_under("The incumbent<", report([c], file=FILE)))
    assert identity["Kind of model"] == "DecisionTreeClassifier"
    assert "max_depth=7" in identity["Parameters"]
    assert identity["Fingerprint of the model"] != c.record["weights_sha256"]


def test_rows_without_a_label_or_an_answer_are_counted():
    y, predicted = ["a", "b", "b", None] * 50, ["a", "b", None, "a"] * 50
    with pytest.warns(UserWarning):
        table = certify_predictions(y, predicted, "error", judge=["a", "b", "b", "a"] * 50)
    assert table_under("Confusion", report(list(table.values()), file=FILE)) == [
        ["a", "50", "0", "0", "50"],
        ["b", "0", "50", "50", "100"],
        ["(no label)", "50", "0", "0", "50"],
    ]


WORDINGS = {
    "on each side": {"two_sided": True},
    "holds by itself": {"joint": False},
    "in proportion to its weight": {"sample_weight": SCORES, "max_weight": 2},
    "Within each stratum": {"strata": BY, "population": {"a": 9, MARKUP: 1}},
    "Each group counts once, whatever its size: a rate": {"groups": np.arange(600) // 3},
    "A judge": {"y": np.where(RNG.random(600) < 0.5, Y, None), "judge": Y},
}


@pytest.mark.parametrize("phrase", WORDINGS)
def test_the_page_says_what_kind_of_claim_it_is(phrase):
    text = words(page_of(["error", "recall"], **WORDINGS[phrase]))
    assert [own for own in WORDINGS if own in text] == [phrase]
    assert ("hold together" in text) == WORDINGS[phrase].get("joint", True)


@pytest.mark.parametrize(
    ("accept", "outcome", "status"),
    [(["drift", "limit_from_rows"], "pass", "accepted"), (["drift"], "undecided", "not accepted")],
)
def test_a_verdict_shows_its_doubts_and_which_were_accepted(accept, outcome, status):
    needs = Requirements(at_most={"error": 0.5}, max_weight=SCORES.max(), accept=accept)
    with pytest.warns(DataLeakageWarning):
        text = words(needs.check_predictions(Y, PREDICTED, sample_weight=SCORES).to_html())
    assert f"report {outcome.upper()}" in text and f"Caveats doubt {status}" in text
    assert "during the test. The rows do not raise it." in text
    assert ("The rows raise it." in text) == (outcome == "pass")


def test_a_void_verdict_shows_nothing_as_proved():
    verdict = Requirements(at_most={"error": 0.5}).check_predictions(Y, PREDICTED)
    (line,) = verdict.lines
    void = replace(line, certificate=replace(line.certificate, leaked_steps=("scale",)))
    page = replace(verdict, lines=(void,)).to_html()
    assert "NOT GUARANTEED" in page and line.bound_text not in page and "<svg" not in page
    assert line.bound_text in verdict.to_html()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_every_stored_certificate_and_verdict_has_a_report(tmp_path):
    files = zipfile.ZipFile(ROOT / "tests/stored/v3_files.zip")
    names = [name for name in files.namelist() if re.match(r"(certificates|verdicts)/.*json", name)]
    files.extractall(tmp_path, names)
    older = [ROOT / "tests/stored" / f"v2_{name}.json" for name in ("certificate", "table")]
    paths = [*tmp_path.glob("*/*.json"), *(ROOT / "tests/stored").glob("v1_*.json"), *older]
    assert len(paths) > 80
    for file in map(VerifiedFile, paths):
        text = words(report(file.certificates, file.verdict, file))
        assert all(" ".join(own.split()) in text for c in file.certificates for own in c.caveats)
        assert ("NOT GUARANTEED" in text) == any(c.leaked_steps for c in file.certificates)
