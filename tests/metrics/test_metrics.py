"""certify_metrics and certify_difference, against scipy and scikit-learn's own metrics."""

import json
import math
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics as observed
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import blobs, small, tampered

from pacbayes_sklearn import (
    Certificate,
    CertificateTable,
    CertificateVerificationError,
    CertifiedClassifier,
    CertifiedRegressor,
    CertifiedThresholdClassifier,
    DataLeakageWarning,
    certify_difference,
    certify_metrics,
)
from pacbayes_sklearn.metrics import Cost, Loss

NAMES = np.array(["well", "sick"])
(X, y), (X_new, y_new) = ((X, NAMES[y]) for X, y in (blobs(400, gap=2, seed=s) for s in (0, 1)))
STOCK = LogisticRegression().fit(X, y)
COST = Cost({("sick", "well"): 5, ("well", "sick"): 1})
RATES = ["error", "recall", "specificity", "precision", "npv", "f1"]


def upper(k, n, delta):
    return stats.beta.isf(delta, k + 1, n - k)


def dirichlet_quantile(losses, top, delta, weights=1.0):
    """Gaffke's bound by its definition, from samples."""
    draws = np.random.default_rng(0).exponential(size=(40_000, len(losses) + 1))
    draws *= np.r_[weights * np.ones(len(losses)), 1]
    return np.quantile(draws @ np.r_[losses, top] / draws.sum(axis=1), 1 - delta)


def expected_rates(y, predicted, delta):
    tn, fp, fn, tp = observed.confusion_matrix(y, predicted, labels=NAMES).ravel()
    jaccard = 1 - upper(fp + fn, tp + fp + fn, delta)
    return {
        "error": upper(fp + fn, len(y), delta),
        "recall": 1 - upper(fn, tp + fn, delta),
        "specificity": 1 - upper(fp, tn + fp, delta),
        "precision": 1 - upper(fp, tp + fp, delta),
        "npv": 1 - upper(fn, tn + fn, delta),
        "f1": 2 * jaccard / (1 + jaccard),
    }


def hammered(delta, certificate):
    r, s = certificate.evidence.log_density_ratio, certificate.evidence.level_spacing
    return delta * sum(math.exp(-s * j) / (j * (j + 1)) for j in range(1, 9999) if s * j >= r)


def test_rates_share_delta_and_face_their_own_way():
    table = certify_metrics(STOCK, X_new, y_new, RATES, pos_label="sick", delta=0.06)
    predicted = STOCK.predict(X_new)
    assert {k: c.bound for k, c in table.items()} == pytest.approx(
        expected_rates(y_new, predicted, 0.01)
    )
    assert table["f1"].observed == pytest.approx(
        observed.f1_score(y_new, predicted, pos_label="sick")
    )
    assert table["recall"].risk_bound == pytest.approx(1 - table["recall"].bound)
    shown = math.floor(table["recall"].bound * 1e4) / 100
    assert f"recall for class 'sick' is at least {shown:.2f}%" in " ".join(
        table["recall"].summary().split()
    )


def test_balanced_error_beats_the_mean_of_the_classes_bounds():
    certificate = certify_metrics(STOCK, X_new, y_new, ["balanced_error"])["balanced_error"]
    predicted = STOCK.predict(X_new)
    seen, rates = (
        1 - observed.balanced_accuracy_score(y_new, predicted),
        expected_rates(y_new, predicted, 0.025),
    )
    assert certificate.observed == pytest.approx(seen)
    assert (
        0.5
        < (certificate.bound - seen) / (1 - (rates["recall"] + rates["specificity"]) / 2 - seen)
        < 0.7
    )


def test_a_cost_and_a_loss():
    predicted = STOCK.predict(X_new)
    losses = np.where(y_new == predicted, 0, np.where(y_new == "sick", 5, 1))
    same = Loss(lambda t, p: (t != p) * np.where(t == "sick", 5, 1), upper=5, name="harm")
    table = certify_metrics(STOCK, X_new, y_new, [COST, same], delta=0.1)
    assert table["cost"].bound == table["harm"].bound
    assert table["cost"].bound == pytest.approx(dirichlet_quantile(losses, 5, 0.05), rel=0.01)
    assert table["cost"].observed == pytest.approx(losses.mean())


def test_subgroups_even_empty_ones():
    region = pd.Categorical.from_codes((X_new[:, 3] > 0.5) * 1, ["north", "south", "<b>$x$"])
    table = certify_metrics(STOCK, X_new, y_new, ["recall", COST], by=region, pos_label="sick")
    south = np.asarray(region == "south")
    rates = expected_rates(y_new[south], STOCK.predict(X_new[south]), 0.05 / 8)
    assert table["recall", "south"].bound == pytest.approx(rates["recall"])
    assert (table["recall", "<b>$x$"].bound, table["cost", "<b>$x$"].bound) == (0, 5)
    assert CertificateTable.from_json(table.to_json()) == table
    assert Certificate.from_json(table["cost", "<b>$x$"].to_json()) == table["cost", "<b>$x$"]
    with pytest.raises(ValueError, match=r"Read it with CertificateTable\.from_json"):
        Certificate.from_json(table.to_json())
    with pytest.raises(ValueError, match=r"Read it with Certificate\.from_json"):
        CertificateTable.from_json(table["recall"].to_json())
    frame = table.to_frame().set_index(["metric", "subgroup"])
    assert frame.loc[("recall", "south"), "bound"] == table["recall", "south"].bound
    assert "<b>$x$" in str(table) and "<b>$x$" not in table._repr_html_()
    figure = table.plot().figure_
    figure.canvas.draw()
    assert len(figure.axes) == 2


def test_subgroups_from_a_column():
    frame = pd.DataFrame(X).add_prefix("x").assign(site=np.arange(400) % 2)
    model = CertifiedClassifier(GaussianNB(), random_state=0).fit(frame, y)
    table = certify_metrics(model, frame, y, "error", by="site")
    assert table["error", 1].n_samples == np.sum(model.certification_indices_ % 2)


@pytest.mark.parametrize("make", [lambda: small("erm"), lambda: CertifiedClassifier(GaussianNB())])
def test_the_fits_own_table_means_its_bound_rows(make):
    model = make().set_params(delta=0.12, n_candidates=2, random_state=0).fit(X, y)
    table, rows = (
        certify_metrics(model, X, y, RATES, pos_label="sick"),
        model.certification_indices_,
    )
    assert {k: c.bound for k, c in table.items()} == pytest.approx(
        expected_rates(y[rows], model.predict(X[rows]), 0.01)
    )
    with pytest.raises(ValueError, match=r"overlap"):
        certify_metrics(model, X[:300], y[:300], "error")


@pytest.mark.parametrize("bound", ["binomial", "kl"])
def test_the_drawn_network_pays_for_its_draw(bound):
    greedy = {"objective": "bbb", "prior_scale": 0.1, "learning_rate_init": 0.02, "bound": bound}
    model = small("draw", **greedy).fit(X, y)
    table, rows = (
        certify_metrics(model, X, y, RATES, pos_label="sick"),
        model.certification_indices_,
    )
    delta = hammered(0.05 / 6, table["f1"])
    assert table["f1"].evidence.log_density_ratio == model.certificate_.evidence.log_density_ratio
    assert delta < 0.6 * 0.05 / 6
    assert {k: c.bound for k, c in table.items()} == pytest.approx(
        expected_rates(y[rows], model.predict(X[rows]), delta)
    )
    cost = certify_metrics(model, X, y, [COST])["cost"]
    losses = np.where(y == model.predict(X), 0, np.where(y == "sick", 5, 1))[rows]
    assert cost.bound == pytest.approx(
        dirichlet_quantile(losses, 5, hammered(0.05, cost)), rel=0.02
    )


@pytest.mark.parametrize("kind", ["stochastic", "recursive"])
def test_a_stochastic_predictors_own_rows_give_only_errors(kind):
    model, side = small(kind).fit(X, y), X[:, 3] > 0
    table = certify_metrics(model, X, y, ["recall", "specificity"], pos_label="sick")
    classes = model.certify_per_class()
    assert table["recall"].risk_bound == pytest.approx(classes["sick"].risk_bound)
    assert table["specificity"].risk_bound == pytest.approx(classes["well"].risk_bound)
    table = certify_metrics(model, X, y, ["error"], by=side)
    fit, parts = model.certificate_, [table["error", value] for value in (False, True)]
    assert sum(p.n_samples for p in parts) == (fit.stages[-1] if fit.stages else fit).n_samples
    mean = np.average([p.observed for p in parts], weights=[p.n_samples for p in parts])
    assert mean == pytest.approx(fit.empirical_risk, abs=0.01) and table.verify()
    for metric in ("precision", "f1", COST):
        with pytest.raises(ValueError, match=r'new rows.*predictor="draw"'):
            certify_metrics(model, X, y, [metric], pos_label="sick")
    assert certify_metrics(model, X_new, y_new, [COST])["cost"].n_samples == 400


def test_searches_and_leaks_are_accounted_for():
    search = GridSearchCV(small("erm"), {"dropout": [0, 0.1, 0.2]}, cv=2).fit(X, y)
    assert certify_metrics(search, X, y, ["error"])["error"].n_candidates == 3
    scaler = StandardScaler().fit(X)
    leaky = make_pipeline(scaler, small("erm").fit(scaler.transform(X), y))
    with pytest.warns(DataLeakageWarning):
        assert str(certify_metrics(leaky, X, y, [COST])).startswith("NOT GUARANTEED")
    chooser = CertifiedThresholdClassifier(GaussianNB(), pos_label="sick", random_state=0).fit(X, y)
    with pytest.raises(ValueError, match=r"chose its threshold.*new rows"):
        certify_metrics(chooser, X, y, ["error"])


def test_every_row_of_a_group_counts():
    groups = np.repeat(np.arange(50), [4, 12] * 25)
    rows = pd.DataFrame({"wrong": STOCK.predict(X_new) != y_new, "sick": y_new == "sick"})
    table = certify_metrics(
        STOCK, X_new, y_new, ["error", "recall"], pos_label="sick", groups=groups, delta=0.1
    )
    means = rows.wrong.groupby(groups).mean()
    assert table["error"].bound == pytest.approx(dirichlet_quantile(means, 1, 0.05), rel=0.01)
    assert table["error"].bound < 0.8 * upper(round(means.sum()), 50, 0.05) + 0.2 * means.mean()
    missed = rows.wrong[rows.sick].groupby(groups[rows.sick]).mean()
    expected = dirichlet_quantile(missed, 1, 0.05)
    assert table["recall"].risk_bound == pytest.approx(expected, rel=0.015)
    assert CertificateTable.from_json(table.to_json()) == table


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metrics": ["recall"]}, "pos_label must name"),
        ({"metrics": ["recall"], "pos_label": "ill"}, "pos_label must name.*'sick'"),
        ({"metrics": ["auc"]}, "one of.*'recall'"),
        ({"metrics": []}, "at least one"),
        ({"metrics": [COST, COST]}, "name="),
        ({"metrics": [Cost({("ill", "well"): 1})]}, "names the class 'ill'"),
        ({"metrics": [Loss(lambda t, p: 3 * (t != p), upper=2)]}, "outside its declared range"),
        ({"metrics": [Loss(lambda t, p: np.full(len(t), np.nan), upper=2)]}, "outside"),
        ({"metrics": [Loss(observed.accuracy_score, upper=1)]}, "one loss for each row"),
        ({"metrics": ["error"], "by": [1, 2]}, "inconsistent.*'by': 2"),
        ({"metrics": ["error"], "by": "sex"}, "no column"),
        ({"metrics": ["error"], "delta": 1}, "delta"),
    ],
)
def test_bad_requests(arguments, message):
    with pytest.raises(ValueError, match=message):
        certify_metrics(STOCK, X_new, y_new, **arguments)


@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.CertificateWarning")
def test_bad_metrics_and_labels():
    for make in (lambda: Cost({"sick": 1}), lambda: Loss(abs, upper=np.inf)):
        with pytest.raises(ValueError, match=r"finite"):
            make()
    with pytest.raises(ValueError, match=r"'gone'"):  # it would cost nothing
        certify_metrics(STOCK, X_new, np.where(np.arange(400) < 9, "gone", y_new), [COST])


@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("recall", {"target": "error", "label": None}),
        ("recall", {"label": "nobody"}),
        ("recall", {"statement_share": 1.0}),
        ("error", {"target": "recall"}),
        ("error", {"predictor": "draw"}),
        (("error", True), {"subgroup": None}),
        ("cost", {"target": "error", "settings": {}}),
        ("cost", {"settings": {"name": "cost", "costs": [["sick", "well", 50]]}}),
        ("cost", {"counts": (400, 1, 1)}),
    ],
)
def test_a_relabelled_certificate_fails(key, change):
    metrics = ["error", "recall", COST]
    table = certify_metrics(STOCK, X_new, y_new, metrics, by=X_new[:, 0] > 0, pos_label="sick")
    with pytest.raises(CertificateVerificationError):
        tampered(table[key], **change).verify()


def test_certificates_of_two_calls_are_no_table():
    both = [certify_metrics(STOCK, X_new, y_new, [m]).values() for m in ("error", COST)]
    with pytest.raises(CertificateVerificationError, match=r"together"):
        CertificateTable([c for one in both for c in one]).verify()


@pytest.mark.slow
def test_a_table_verifies_without_torch_or_scikit_learn():
    text = certify_metrics(small("draw").fit(X, y), X, y, ["f1", COST], pos_label="sick").to_json()
    code = (
        "import sys; from pacbayes_sklearn import CertificateTable;"
        "print(CertificateTable.from_json(sys.stdin.read()));"
        "assert not {'torch', 'sklearn'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], input=text, capture_output=True, text=True)
    assert done.returncode == 0 and "F1 score" in done.stdout
    assert sum("record" in body for body in json.loads(text)["certificates"]) == 1


WEAK = LogisticRegression().fit(X * [1, 0, 0, 0], y)


def test_a_paired_difference():
    gaps = 1.0 * (STOCK.predict(X_new) != y_new) - (WEAK.predict(X_new) != y_new)
    certificate = certify_difference(STOCK, WEAK, X_new, y_new)
    assert certificate.bound == pytest.approx(dirichlet_quantile(gaps, 1, 0.05), abs=1e-3)
    assert certificate.bound < 0 and "is better than the incumbent" in certificate.summary()
    assert "is not shown" in certify_difference(WEAK, STOCK, X_new, y_new).summary()
    recall = certify_difference(STOCK, WEAK, X_new, y_new, metric="recall", pos_label="sick")
    assert recall.bound == pytest.approx(
        -dirichlet_quantile(gaps[y_new == "sick"], 1, 0.05), abs=2e-3
    )
    assert Certificate.from_json(recall.to_json()) == recall
    with pytest.raises(ValueError, match=r"no paired bound"):
        certify_difference(STOCK, WEAK, X_new, y_new, metric="f1", pos_label="sick")
    with pytest.raises(ValueError, match=r"same labels"):
        certify_difference(STOCK, GaussianNB().fit(X, y == "sick"), X_new, y_new)


def test_a_difference_on_the_fits_own_table_uses_rows_that_neither_trained_on():
    a, b = small("draw", n_candidates=2).fit(X, y), small("draw", random_state=1).fit(X, y)
    certificate = certify_difference(a, b, X, y, metric=COST)
    shared = np.intersect1d(a.certification_indices_, b.certification_indices_)
    assert (certificate.n_samples, certificate.n_candidates) == (len(shared), 2)
    ratios = a.certificate_.evidence.log_density_ratio + b.certificate_.evidence.log_density_ratio
    assert certificate.evidence.log_density_ratio == ratios and certificate.verify()
    with pytest.raises(ValueError, match=r"one seed"):
        certify_difference(a, small("draw", prior_dropout=0).fit(X, y), X, y)
    with pytest.raises(ValueError, match=r"new rows"):
        certify_difference(a, small("stochastic").fit(X, y), X, y)
    with pytest.raises(ValueError, match=r"overlap"):
        certify_difference(STOCK, a, X[:300], y[:300])


def test_a_challenger_that_may_have_trained_on_the_incumbents_table_gets_a_caveat():
    ours = CertifiedClassifier(GaussianNB(), random_state=0).fit(X, y)
    with pytest.warns(DataLeakageWarning, match="challenger keeps no record"):
        assert certify_difference(STOCK, ours, X, y).caveats
    assert not certify_difference(ours, STOCK, X, y).caveats  # a leak can only favour STOCK
    assert not certify_difference(STOCK, ours, X_new, y_new).caveats


@pytest.mark.parametrize("name", ["by", "groups"])
def test_a_series_in_another_order_is_refused(name):
    frame = pd.DataFrame(X_new).sample(frac=1, random_state=0)
    column = pd.Series(np.arange(len(frame)) % (2 if name == "by" else 100))
    arguments = STOCK, frame, y_new[frame.index], "error"
    with pytest.raises(ValueError, match=f"{name} has another index than X"):
        certify_metrics(*arguments, **{name: column})
    with warnings.catch_warnings(action="error"):
        certify_metrics(*arguments, **{name: column.loc[frame.index]})


def test_a_certified_regressor_names_its_metric_and_needs_a_unit():
    model = CertifiedRegressor(Ridge(), tolerance=1.0).fit(X[:, 1:], X[:, 0])
    with pytest.raises(ValueError, match=r"is for classes.*absolute_error"):
        certify_difference(model, model, X_new[:, 1:], X_new[:, 0])
    with pytest.raises(ValueError, match="needs a unit"):
        model.fit(X[:, 1:], pd.to_timedelta(X[:, 0], unit="D"))


def test_regressors_take_a_loss():
    model, miss = (
        Ridge().fit(X[:, 1:], X[:, 0]),
        Loss(lambda t, p: np.minimum(abs(t - p), 3), upper=3),
    )
    losses = np.minimum(abs(model.predict(X_new[:, 1:]) - X_new[:, 0]), 3)
    bound = certify_metrics(model, X_new[:, 1:], X_new[:, 0], [miss])["loss"].bound
    assert bound == pytest.approx(dirichlet_quantile(losses, 3, 0.05), rel=0.002)
    with pytest.raises(ValueError, match=r"metrics.Loss"):
        certify_metrics(model, X_new[:, 1:], X_new[:, 0], ["error"])


@pytest.mark.parametrize("kind", [float, bool])
def test_a_costs_labels_are_stored_as_the_classes_are_spelt(kind):
    model, labels = GaussianNB().fit(X, (y == "sick").astype(kind)), (y_new == "sick").astype(kind)
    certificate = certify_metrics(model, X_new, labels, [Cost({(1, 0): 5})])["cost"]
    assert certificate.settings["costs"] == ((str(kind(1)), str(kind(0)), 5),)


def test_subgroups_may_not_follow_a_stochastic_predictor():
    model = small("stochastic").fit(X, y)
    with pytest.raises(ValueError, match="own predictions"):
        certify_metrics(model, X, y, ["error"], by=model.predict(X))


def test_chernoffs_bound_on_request():
    table = certify_metrics(STOCK, X_new, y_new, ["error", COST], mean_bound="chernoff")
    q, p = table["cost"].observed / 5, table["cost"].bound / 5
    assert stats.entropy([q, 1 - q], [p, 1 - p]) == pytest.approx(math.log(40) / 400)
    assert table["error"].method == "binomial"
    assert (
        certify_difference(STOCK, WEAK, X_new, y_new, mean_bound="chernoff").method
        == "chernoff_mean"
    )


@pytest.mark.parametrize("kind", ["erm", "draw", "stochastic"])
def test_the_fits_groups_count_once_without_being_passed_again(kind):
    model = small(kind).fit(X, y, np.arange(400) // 4)
    n_groups = len(model.certification_indices_) / 4
    table = certify_metrics(model, X, y, ["error"], by=np.arange(400) // 200)
    assert table["error"].n_samples == table["error", 0].n_samples + table["error", 1].n_samples
    assert table["error"].n_samples == n_groups
    assert table["error", 0].kl == model.certificate_.kl
    if kind != "stochastic":
        assert certify_difference(STOCK, model, X, y).n_samples == n_groups


def test_a_difference_pays_for_what_the_incumbent_drew_and_tried():
    incumbent = small("draw", n_candidates=3).fit(X, y)
    certificate = certify_difference(WEAK, incumbent, X, y, n_candidates=2)
    assert (certificate.predictor, certificate.n_candidates) == ("draw", 6)
    assert (
        certificate.evidence.log_density_ratio == incumbent.certificate_.evidence.log_density_ratio
    )
