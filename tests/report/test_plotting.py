import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import blobs, every_kind, small

from pacbayes_sklearn import CertificateSearch, DataLeakageWarning, plotting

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
