"""The notebook's view, the verdict's report and the plot of a calibration."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import pyplot
from scipy.stats import beta
from support import ROOT

from pacbayes_sklearn import Certificate, Requirements, certify_predictions
from pacbayes_sklearn._certificate.html import notebook
from pacbayes_sklearn._evidence.caveats import Caveat
from pacbayes_sklearn.metrics import Calibration, ErrorQuantile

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
    """For each, the allowed side's left edge, the two ends of the bar, and the dot, in percent."""
    for svg in map(ElementTree.fromstring, re.findall(r"<svg.*?</svg>", page, re.S)):
        bar = svg.find("line[@class='range']")
        places = (
            svg.find("rect").get("x"),
            bar.get("x1"),
            bar.get("x2"),
            svg.find("circle").get("cx"),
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
