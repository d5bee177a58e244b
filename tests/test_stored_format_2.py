"""Pickles, skops files and ONNX files that the second release wrote. Never regenerate them."""

import json
import pickle
import zipfile
from importlib import import_module

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import skops.io
from support import ROOT

import pacbayes_sklearn as pb
from pacbayes_sklearn._export.onnx_record import read_onnx

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning",
    "ignore::pacbayes_sklearn.CertificateWarning",
)
FILES = zipfile.ZipFile(ROOT / "tests/stored/v2_files.zip")
RECORDED = json.loads(FILES.read("recorded.json"))
TABLE = pd.read_csv(ROOT / "tests/stored/v1_table.csv")
X, Y = TABLE[["size", "age", "shop"]], TABLE["label"]
MODELS = [name for name in FILES.namelist() if "predict" in str(RECORDED.get(name.split(".")[0]))]
METHODS = "predict", "predict_proba", "decides"
in_both_formats = pytest.mark.parametrize("suffix", ["pickle", "skops"])


def opened(name):
    data = FILES.read(name)
    if name.endswith(".pickle"):
        return pickle.loads(data)
    return skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data))


def assert_as_recorded(outputs, kind):
    recorded = [RECORDED[kind][method] for method in METHODS if method in RECORDED[kind]]
    for got, expected in zip(outputs, recorded, strict=True):
        assert got.ravel().tolist() == pytest.approx(np.ravel(expected).tolist(), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in MODELS if not name.endswith(".onnx")])
def test_estimators(name):
    model, kind = opened(name), name.split(".")[0]
    rows = X[["size", "age"]].fillna(0) if kind in ("module", "catboost") else X
    assert_as_recorded([getattr(model, m)(rows[:20]) for m in METHODS if hasattr(model, m)], kind)
    y = {"regressor": TABLE["erm"], "xgboost": 1 * (Y == "yes")}.get(kind, Y)
    assert pb.get_certificate(model).bound == RECORDED[kind]["bound"]
    assert model.certify(rows, y).bound == RECORDED[kind]["bound"]


@pytest.mark.parametrize("name", [name for name in MODELS if name.endswith(".onnx")])
def test_onnx_files(name, tmp_path):
    path, kind = FILES.extract(name, tmp_path), name.split(".")[0]
    stored, _ = read_onnx(path)
    first = next(iter(stored.values())) if isinstance(stored, pb.CertificateTable) else stored
    assert first.bound == RECORDED[kind]["bound"]
    inputs = {c: X[[c]][:20].to_numpy(object if c == "shop" else float) for c in X}
    assert_as_recorded(onnxruntime.InferenceSession(path).run(None, inputs), kind)


@in_both_formats
def test_certificates(suffix):
    assert opened(f"certificate.{suffix}").bound == RECORDED["draw"]["bound"]
    for kind in "table", "classes":
        stored = opened(f"{kind}.{suffix}")
        assert [one.bound for one in stored.values()] == RECORDED[kind]
        assert all(one.verify() for one in stored.values()) and "95%" in stored.summary()


@in_both_formats
def test_a_monitor_goes_on_where_it_stopped(suffix):
    monitor, wrong = opened(f"monitor.{suffix}"), Y.map({"no": "yes", "yes": "no"})
    last = RECORDED["wrong_answers_until_alarm"] - 1
    alarms = [monitor.update(Y[i : i + 1], wrong[i : i + 1]).alarm_ for i in range(last + 1)]
    assert alarms == [False] * last + [True]


def test_a_cost():
    assert opened("cost.pickle") == pb.metrics.Cost({("no", "yes"): 1, ("yes", "no"): 5})


# Each module of that release, with its classes and builders that a user's file may name.
STORED_NAMES = """
_certificate.core Certificate ClassCertificates
_certificate.frozen FrozenMap
_certificate.proofs.bounded_mean BoundedMean
_certificate.proofs.chosen OrderStatistic FixedSequence AnyChoice
_certificate.proofs.class_average ClassAverage
_certificate.proofs.holdout HoldOut
_certificate.proofs.pac_bayes Draw Stochastic
_certificate.proofs.recursive Stage Recursive
_certificate.table CertificateTable
_core.overlap SeenRows
_core.regression WithinRange
_core.stock EstimatorPredictor
_data.column_merge ColumnMerge
_data.encoder TableEncoder
_data.levels Levels
_data.moments Moments
_data.near_copies NearCopies
_data.positions Positions
_data.preprocessing Preprocessing
_data.profile Numbers Categories Profile
_data.row_memory LabelMarks RowMemory
_data.same_table Sums Spelling SameTable
_data.scaling Squasher
_data.spellings Names
_drawing.evidence EvidenceDisplay
_drawing.metrics MetricsDisplay
_estimators.abstaining CertifiedAbstainingClassifier
_estimators.any_classifier CertifiedClassifier
_estimators.erm ERMTestBoundClassifier
_estimators.mlp SelfCertifiedMLPClassifier
_estimators.module SelfCertifiedClassifier
_estimators.recursive RecursivePACBayesClassifier
_estimators.regressor CertifiedRegressor
_estimators.threshold CertifiedThresholdClassifier
_metrics.abstention DecidedError Coverage WrongDecisions
_metrics.costs Cost Loss
_metrics.difference Difference
_metrics.errors Error ClassError BalancedError
_metrics.one_class Recall Specificity Precision NPV F1
_metrics.regression AbsoluteError SquaredError WithinTolerance
_monitor.betting Bettor
_monitor.monitor Point Alarm State CertificateMonitor
_nn.adapter Scorer
_nn.blend.network Ramps Additive Perceptrons RadialUnits BlendNetwork
_nn.blend.trees TreeBlendClassifier TreeBlendPredictor
_nn.mlp SeededDropout NoisyInput _Dense
_nn.predictors FixedNetwork SampledNetwork
_nn.recipes tensor dtype device shape layer history
_nn.stochastic StochasticNetwork
_plots.bars CertificateDisplay PerClassDisplay
_plots.curves CertificateCurveDisplay CertificateLearningCurveDisplay
_search.lookup Searched
_search.search CertificateSearch
_thresholds.abstention ConfidenceRule EliminationRule
_thresholds.binary ThresholdRule
"""


def test_every_stored_name_resolves():
    lost = [
        f"{module}:{name}"
        for module, *names in map(str.split, STORED_NAMES.strip().splitlines())
        for name in names
        if not hasattr(import_module(f"pacbayes_sklearn.{module}"), name)
    ]
    assert lost == []
