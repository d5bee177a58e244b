"""Seeded certificates come out as they did in a release, from Python and from a file.

Never regenerate ``stored/released_results.json``.
"""

import contextlib
import io
import json
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from support import ROOT, blobs, small

import pacbayes_sklearn as pb
from pacbayes_sklearn._cli.main import main
from pacbayes_sklearn.metrics import Cost, Loss

STORED = ROOT / "tests/stored/released_results.json"
FIELDS = ["target", "label", "subgroup", "unit", "method", "predictor", "n_samples", "bound"]
FIELDS += ["observed", "delta", "n_candidates", "statement_share", "baseline_error"]

X, Y = blobs(400, gap=2)
X_NEW, Y_NEW = blobs(300, gap=2, seed=1)
X3, Y3 = blobs(400, n_classes=3, gap=2.5)
QUANTITY, QUANTITY_NEW = X[:, 0] + np.sin(9 * X[:, 1]), X_NEW[:, 0] + np.sin(9 * X_NEW[:, 1])
SITE, SITE_NEW = (np.where(rows[:, 3] > 0.3, "north", "south") for rows in (X, X_NEW))
WARD, WARD_NEW = np.arange(400) // 3, np.arange(300) // 3
RATES = ["error", "recall", "specificity", "precision", "npv", "f1"]
COST = Cost({(1, 0): 50, (0, 1): -2.5})
MISS = Loss(lambda true, predicted: np.minimum(abs(true - predicted), 3), upper=3, name="miss")
PLAIN = GaussianNB().fit(X, Y)
WEAK = make_pipeline(FunctionTransformer(lambda rows: rows[:, 1:]), GaussianNB()).fit(X, Y)


def recorded_split(groups):
    """The recorded fits were certified on 249 of the 400 rows, or on 87 of the 134 groups."""
    return {"holdout_fraction": 249 / 400 if groups is None else 87 / 134, "random_state": 0}


def wrapped(kind=pb.CertifiedClassifier, groups=None, **options):
    return kind(GaussianNB(), **recorded_split(groups), **options).fit(X, Y, groups=groups)


def regressor(groups=None, **options):
    model = pb.CertifiedRegressor(LinearRegression(), **recorded_split(groups), **options)
    return model.fit(X, QUANTITY, groups=groups)


def on_new_rows(model, metrics, **options):
    return pb.certify_metrics(model, X_NEW, Y_NEW, metrics, **options)


def watched(certified, **columns):
    """A monitor that is shown labels which have changed in every third row."""
    monitor = pb.CertificateMonitor(certified)
    changed, predicted = Y_NEW ^ (np.arange(300) % 3 == 0), PLAIN.predict(X_NEW)
    for rows in (slice(0, 120), slice(120, 300)):
        monitor.update(changed[rows], predicted[rows], **{k: v[rows] for k, v in columns.items()})
    return monitor


def fitted_network(kind):
    splits = {"erm": recorded_split(None), "recursive": {}}
    return small(kind, **splits.get(kind, {"prior_fraction": 151 / 400})).fit(X, Y)


def network(kind, metrics, **options):
    return pb.certify_metrics(fitted_network(kind), X, Y, metrics, **options)


threshold = partial(wrapped, pb.CertifiedThresholdClassifier)
abstainer = partial(wrapped, pb.CertifiedAbstainingClassifier)
difference = partial(pb.certify_difference, PLAIN, WEAK, X_NEW, Y_NEW)

CALLS = {
    "classifier": lambda: wrapped().certificate_,
    "classifier, terms": lambda: wrapped(delta=0.1, n_candidates=3, bound="chernoff").certificate_,
    "classifier, groups": lambda: wrapped(groups=WARD).certificate_,
    "classifier, frozen": lambda: (
        pb.CertifiedClassifier(FrozenEstimator(PLAIN)).fit(X_NEW, Y_NEW).certificate_
    ),
    "classifier, three classes": lambda: (
        pb.CertifiedClassifier(GaussianNB(), holdout_fraction=225 / 400, random_state=0)
        .fit(X3, Y3)
        .certificate_
    ),
    "threshold, recall": lambda: threshold().certificates_,
    "threshold, specificity": lambda: threshold(metric="specificity", target=0.8).certificates_,
    "threshold, precision": lambda: threshold(metric="precision", target=0.8).certificates_,
    "abstainer": lambda: abstainer(max_error=0.1).certificates_,
    "abstainer, by class": lambda: abstainer(max_error={0: 0.1, 1: 0.2}).certificates_,
    "regressor": lambda: regressor().certificate_,
    "regressor, squared": lambda: regressor(loss="squared_error", y_range=(-6, 8)).certificate_,
    "regressor, tolerance": lambda: regressor(tolerance=0.9).certificate_,
    "regressor, groups": lambda: regressor(WARD, bound="chernoff").certificate_,
    "own rows": lambda: pb.certify_metrics(wrapped(delta=0.1), X, Y, [*RATES, COST], by=SITE),
    "own rows, groups": lambda: pb.certify_metrics(wrapped(groups=WARD), X, Y, RATES, groups=WARD),
    "own rows, regressor": lambda: pb.certify_metrics(
        regressor(), X, QUANTITY, ["absolute_error"], by=SITE
    ),
    "new rows": lambda: on_new_rows(PLAIN, [*RATES, COST], by=SITE_NEW, n_candidates=2),
    "new rows, groups": lambda: on_new_rows(PLAIN, [*RATES, COST], groups=WARD_NEW, pos_label=0),
    "new rows, chernoff": lambda: on_new_rows(PLAIN, [COST], mean_bound="chernoff"),
    "new rows, the fit's delta": lambda: on_new_rows(wrapped(delta=0.1), RATES),
    "new rows, threshold": lambda: on_new_rows(threshold(), ["recall", "precision"]),
    "new rows, a loss": lambda: pb.certify_metrics(
        LinearRegression().fit(X, QUANTITY), X_NEW, QUANTITY_NEW, [MISS]
    ),
    "certify_classifier": lambda: pb.certify_classifier(PLAIN, X_NEW, Y_NEW),
    "certify_classifier, terms": lambda: pb.certify_classifier(
        PLAIN, X_NEW, Y_NEW, delta=0.01, bound="chernoff", n_candidates=4
    ),
    "certify_classifier, groups": lambda: pb.certify_classifier(
        PLAIN, X_NEW, Y_NEW, groups=WARD_NEW
    ),
    "difference": difference,
    "difference, recall": lambda: difference(metric="recall", delta=0.1),
    "difference, cost": lambda: difference(metric=COST, mean_bound="chernoff"),
    "difference, groups": lambda: difference(groups=WARD_NEW, n_candidates=2),
    "monitor": lambda: watched(wrapped().certificate_),
    "monitor, cost": lambda: watched(on_new_rows(PLAIN, [COST, "precision"])),
    "monitor, subgroups": lambda: watched(on_new_rows(PLAIN, RATES, by=SITE_NEW), by=SITE_NEW),
}
NETWORKS = {
    "erm, own rows": lambda: network("erm", [*RATES, COST]),
    "draw, own rows": lambda: network("draw", [*RATES, COST], by=SITE),
    "stochastic, own rows": lambda: network("stochastic", ["error", "recall"]),
    "recursive, own rows": lambda: network("recursive", ["error", "recall"]),
    "draw, new rows": lambda: on_new_rows(fitted_network("draw"), RATES),
}

ANSWERS = pd.DataFrame(
    {
        "id": range(300),
        "y_true": Y_NEW,
        "y_pred": PLAIN.predict(X_NEW),
        "site": SITE_NEW,
        "ward": WARD_NEW,
        "miss": np.minimum(abs(X_NEW[:, 2]), 3).round(3),
    }
)
WORDS = ANSWERS.assign(**{c: np.where(ANSWERS[c], "sick", "well") for c in ("y_true", "y_pred")})
FILES = {
    "numbers": ANSWERS.to_csv(index=False),
    "words": WORDS.to_csv(index=False),
    "commas": ANSWERS.to_csv(index=False, sep=";", decimal=","),
    "three": "label,prediction\n" + "a,a\n" * 20 + "b,b\n" * 9 + "c,b\nc,c\nb,a\n" * 3,
    "spelt": "label,prediction\n" + "yes,yes\n" * 6 + "no,no\n" * 3 + "Yes,yes\nno,yes\n",
}
COMMANDS = [
    "numbers",
    "numbers --metric error recall specificity precision npv f1",
    "numbers --metrics Error,recall --by site --delta 0.1 --candidates 3",
    "numbers --metric error precision --groups ward --by site",
    "numbers --label y_pred --prediction y_true --metric recall --pos-label 0",
    "numbers --loss miss --loss-range 0 3",
    "numbers --loss miss --loss-range -1 4 --metric error --mean-bound chernoff --groups ward",
    "words --metric recall npv --pos-label sick",
    "words --cost sick well 50 --cost well sick -2.5 --by site",
    "commas --loss miss --loss-range 0 3 --decimal , --by site",
    "three",
    "three --metric precision --pos-label b",
    "spelt --spellings same",
    "spelt --spellings distinct",
    "spelt",
    "words --metric recall",
    "numbers --loss miss --loss-range 0 1",
]


def command(line):
    name, *options = line.split()
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        cases, output = Path(folder, "cases.csv"), Path(folder, "out.json")
        cases.write_text(FILES[name])
        if status := main(["certify", str(cases), *options, "-o", str(output)]):
            return {"exit status": status}
        is_table = "table" in json.loads(output.read_text())["format"]
        return (pb.CertificateTable if is_table else pb.Certificate).from_json(output.read_text())


def figures(result):
    """One flat mapping, so that a failure names the figure that moved."""
    if isinstance(result, pb.CertificateMonitor):
        return {name: getattr(result, name) for name in ("alarm_row_", "evidence_", "n_rows_")}
    if isinstance(result, pb.Certificate):
        return {name: getattr(result, name) for name in FIELDS}
    if isinstance(result, pb.CertificateTable):
        return {f"{key} {n}": v for key, c in result.items() for n, v in figures(c).items()}
    return result


CASES = {**CALLS, **NETWORKS, **{f"certify {line}": partial(command, line) for line in COMMANDS}}


def results(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {key: value for key, value in figures(CASES[name]()).items() if value is not None}


def is_as_released(name, key):
    """The release had no baseline for a cost, and weighted a group by its share of counted rows."""
    by_group = ("baseline_error", "recall", "specificity", "precision", "npv", "f1", "balanced")
    by_group += ("north", "south")  # a ward may lie in both
    is_by_group = "groups" in name and any(word in key for word in by_group)
    return key != "cost baseline_error" and not is_by_group


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n in NETWORKS)) for n in CASES]
)
def test_released_result(name):
    recorded = json.loads(STORED.read_text())
    tolerance = 1e-4 if name in NETWORKS else 1e-8  # each processor rounds training differently
    found = {key: value for key, value in results(name).items() if is_as_released(name, key)}
    assert found == {
        key: value if isinstance(value, str) else pytest.approx(value, rel=tolerance)
        for key, value in recorded[name].items()
        if is_as_released(name, key)
    }
