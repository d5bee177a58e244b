import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from scipy.stats import binomtest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import blobs, every_kind, small

from pacbayes_sklearn import (
    CertificateSearch,
    CertificateTable,
    DataLeakageWarning,
    certify_predictions,
    plotting,
)
from pacbayes_sklearn._evidence.caveats import Caveat

matplotlib.use("agg")
X, y = blobs(gap=2)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@every_kind
def test_the_parts_stack_up_to_the_certificate(kind):
    model = small(kind).fit(X, y)
    display = plotting.CertificateDisplay.from_estimator(model)
    *parts, total = display.ax_.patches
    assert parts[0].get_width() == pytest.approx(model.certificate_.empirical_risk)
    assert parts[-1].get_x() + parts[-1].get_width() == pytest.approx(model.risk_certificate_)
    assert total.get_width() == pytest.approx(model.risk_certificate_)
    assert min(display.parts.values()) >= 0


def test_a_leak_shows_in_the_title():
    scaler = StandardScaler().fit(X)  # on every row, and outside any Pipeline
    model = make_pipeline(scaler, small("erm").fit(scaler.transform(X), y))
    for display in (plotting.CertificateDisplay, plotting.PerClassDisplay):
        with pytest.warns(DataLeakageWarning):
            assert "NOT GUARANTEED" in display.from_estimator(model).ax_.get_title()


@pytest.mark.parametrize(
    ("name", "words"), [("uncounted_search", "NOT GUARANTEED"), ("drift", "see the caveats")]
)
def test_one_certificates_caveat_shows_in_a_tables_title(name, words):
    error, recall = certify_predictions(y, y, ["error", "recall"]).values()
    error = error._reissued(limitations=(Caveat(name, "Something was seen."),))
    assert words in plotting.CertificateDisplay.from_certificate(error).ax_.get_title()
    assert words in CertificateTable([recall, error]).plot().ax_.get_title("left")
    assert words not in CertificateTable([recall]).plot().ax_.get_title("left")


@pytest.mark.parametrize(
    ("joint", "level", "words"), [(False, 0.95, "by itself"), (True, 1 - 0.05 / 3, "together")]
)
def test_a_forest_plot_has_both_ends(joint, level, words):
    answers, by = [1] * 80 + [0] * 20 + [1] * 30 + [0] * 20, ["a"] * 100 + [r"$\b{ $"] * 50
    table = certify_predictions(
        [1] * 150, answers, "recall", classes=[0, 1], by=by, two_sided=True, joint=joint
    )
    ax = table.plot().ax_
    ax.figure.canvas.draw()  # raises if the name is parsed as mathematics
    expected = [binomtest(*k).proportion_ci(level) for k in ((110, 150), (30, 50), (80, 100))]
    assert np.array(ax.collections[0].get_segments())[..., 0] == pytest.approx(np.array(expected))
    assert ax.lines[1].get_xdata() == pytest.approx(np.transpose(expected).ravel())
    assert words in ax.get_title("left")


def test_subgroups_at_their_own_prevalences_share_a_panel():
    by, prevalence = np.arange(len(y)) % 2, {0: 0.01, 1: 0.2}
    (ax,) = certify_predictions(y, y, "ppv", by=by, prevalence=prevalence).plot().axes_
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names == ["0, at a prevalence of 1%", "1, at a prevalence of 20%"]


@every_kind
def test_the_balanced_error_is_drawn_as_certified(kind):
    classes = small(kind).fit(X, y).certify_per_class()
    balanced = classes.balanced
    line = plotting.PerClassDisplay.from_certificates(classes).ax_.lines[0]
    assert line.get_xdata()[0] == balanced.risk_bound
    parts = plotting.CertificateDisplay.from_certificate(balanced).parts
    assert sum(parts.values()) == pytest.approx(balanced.risk_bound) and min(parts.values()) >= 0
    assert (parts["KL"] > 0) == (kind != "erm")


def test_class_names_stay_text():
    model = small("erm").fit(X, np.array([r"$\broken{ and $5", "_hidden"])[y])
    _, ax = pyplot.subplots()
    display = plotting.PerClassDisplay.from_estimator(model, ax=ax)
    display.figure_.canvas.draw()  # raises if the name is parsed as mathematics
    assert display.ax_ is ax
    assert [bar.get_width() for bar in ax.patches[:2]] == [
        *map(float, model.certify_per_class().values())
    ]


def test_certificate_against_a_parameter():
    grid = {"prior_scale": [0.5, 0.001], "objective": ["quad", "bbb"]}
    search = CertificateSearch(small("draw"), grid).fit(X, y)
    best = np.reshape(search.results_["risk_certificate"], (2, 2))
    ax = plotting.CertificateCurveDisplay.from_search(search, "prior_scale").ax_
    assert ax.get_xscale() == "log"
    assert ax.lines[0].get_ydata().tolist() == best.min(axis=0)[::-1].tolist()
    with pytest.raises(ValueError, match="varied"):
        plotting.CertificateCurveDisplay.from_search(search, "delta")
    display = plotting.CertificateCurveDisplay.from_estimator(
        small("erm"), X, y, param_name="hidden_layer_sizes", param_range=[(4,), (4, 4)]
    )
    assert [label.get_text() for label in display.ax_.get_xticklabels()] == ["(4,)", "(4, 4)"]


def test_certificate_against_rows():
    X, y = blobs(1000)
    order = np.argsort(y)  # sorted rows must not matter
    display = plotting.CertificateLearningCurveDisplay.from_estimator(
        small("erm"), X[order], y[order], train_sizes=[0.05, 1.0], n_repeats=2, random_state=0
    )
    assert display.train_sizes.tolist() == [40, 800]
    assert display.risk_bounds[0].min() > display.risk_bounds[1].max()
    assert display.test_errors[1].max() < 0.1
