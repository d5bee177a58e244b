"""CatBoost, LightGBM and XGBoost answer in an ONNX file as they do in Python."""

import pickle
import runpy
from importlib import import_module

import numpy as np
import pandas as pd
import polars as pl
import pytest
from boosted import catboost, every_booster, lightgbm, shops, xgboost
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from support import ROOT, blobs, needs_shared
from test_onnx import assert_agrees, run

import pacbayes_sklearn as pb
from pacbayes_sklearn.preprocessing import TableEncoder

pytestmark = pytest.mark.filterwarnings("ignore::pacbayes_sklearn.CertificateWarning")
X, Y = shops()
NUMBERS, CODES = blobs(400, n_classes=3, gap=1.5)
NUMBERS[::9, 0] = np.nan


@pytest.fixture
def check(tmp_path):
    def check(model, X, y, new=None):
        pb.to_onnx(model.set_params(random_state=0).fit(X, y), path := tmp_path / "model.onnx")
        assert_agrees(path, model, X if new is None else new, atol=5e-6)

    return check


@every_booster
@pytest.mark.parametrize("y", [CODES == 1, np.array(["a", "b", "c"])[CODES]])
def test_numbers_with_gaps(make, y, check):
    booster = make(n_estimators=40, early_stopping_rounds=2)
    check(pb.CertifiedClassifier(booster), NUMBERS, y, np.where(NUMBERS > 2, np.nan, NUMBERS))


@pytest.mark.slow
@pytest.mark.parametrize("make", [lightgbm, xgboost])
def test_categories(make, check):
    rng = np.random.default_rng(0)
    many = rng.integers(50, size=len(X))
    table = X.assign(
        site=X.site.replace("a", "Zürich").mask(X.index % 30 == 0),
        shop=pd.Categorical(10 * many),
        paid=np.where(X.index % 40, X.price.astype(str), " "),
    )
    odd = table.assign(site=np.resize(["zürich", " B", "new", None], len(X)), shop=5.0 * many)
    y = np.where(many % 3, Y, "maybe")
    check(
        pb.CertifiedClassifier(make(n_estimators=3)),
        table,
        y,
        pd.concat([table.astype({"shop": float}), odd]),
    )


@pytest.mark.parametrize("booster", [lightgbm(), xgboost(enable_categorical=True)])
def test_a_frozen_booster_with_its_own_categories(booster, check):
    table = X.assign(shop=(3 * X.price).round().astype(int) * 7).astype(
        {"site": pd.CategoricalDtype(list("fedcba")), "shop": "category"}
    )
    check(
        pb.CertifiedClassifier(FrozenEstimator(booster.fit(table, Y == "yes"))), table, Y == "yes"
    )


def test_lightgbm_keeps_thresholds_that_float32_would_round(check):
    seconds = 1.7e9 + 1000 * np.arange(400.0)[:, None]
    new = 1.7e9 + np.arange(0, 400_000, 20.0)[:, None]
    check(pb.CertifiedClassifier(lightgbm()), seconds, np.arange(400) // 50 % 2, new)


@every_booster
def test_splits_exactly_at_encoded_values(make, check):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(30, size=(900, 6))).add_prefix("n").assign(site=X.site)
    check(pb.CertifiedClassifier(make(), preprocessor=TableEncoder()), table, Y)


def test_a_forest_of_several_classes(check):
    check(pb.CertifiedClassifier(xgboost(n_estimators=2, num_parallel_tree=3)), NUMBERS, CODES)


@pytest.mark.slow
def test_xgboost_takes_the_zeros_of_a_sparse_table_for_gaps(check, tmp_path):
    one_hot = make_column_transformer((OneHotEncoder(), ["site"]), sparse_threshold=1)
    check(pb.CertifiedClassifier(make_pipeline(one_hot, xgboost())), X, Y)
    counts = np.nan_to_num(NUMBERS).clip(0).round()
    model = pb.CertifiedClassifier(xgboost(), random_state=0).fit(sparse.csr_matrix(counts), CODES)
    pb.to_onnx(model, path := tmp_path / "sparse.onnx")
    assert np.array_equal(run(path, counts)[0], model.predict(sparse.csr_matrix(counts)))


@pytest.mark.slow
@every_booster
def test_the_other_wrappers(make, check):
    check(pb.CertifiedThresholdClassifier(make()), NUMBERS, CODES == 1)
    check(pb.CertifiedAbstainingClassifier(make(), max_error={1: 0.2}), NUMBERS, CODES)
    check(pb.CertifiedRegressor(make(regressor=True)), NUMBERS, CODES + 1.0)


@pytest.mark.parametrize(
    "booster",
    [
        lightgbm(True, objective="poisson"),
        xgboost(True, objective="count:poisson"),
        catboost(True, loss_function="Poisson"),
    ],
)
def test_counts(booster, check):
    check(pb.CertifiedRegressor(booster), NUMBERS, CODES + 1.0)


@pytest.mark.parametrize(
    "booster, message",
    [
        (catboost(), "CatBoostClassifier with categories.*TableEncoder"),
        (lightgbm(linear_tree=True), "LGBMClassifier with linear_tree"),
        (lightgbm(sigmoid=3), "LGBMClassifier: the file and predict_proba differ"),
        (xgboost(booster="gblinear"), "XGBClassifier with booster='gblinear'"),
    ],
)
def test_what_has_no_converter_is_refused_by_name(booster, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        pb.to_onnx(pb.CertifiedClassifier(booster).fit(X, Y), tmp_path / "model.onnx")


@needs_shared
@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_adult_example(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    X, y = (real_data := import_module("real_data")).load_raw("adult")
    monkeypatch.setattr(real_data, "load_raw", lambda name: (X[:2000], y[:2000]))
    model = runpy.run_path(str(ROOT / "examples/adult_lightgbm.py"))["model"]
    assert model.risk_certificate_ < 0.2 and model.estimator_.best_iteration_ < 500
    output = capsys.readouterr().out
    assert "8 of 14 columns" in output and "Verified" in output and "differ on 0 of" in output


HEADERS = ["dose [mg]", "Amount\n(EUR)", 'a<b, "c": {d}', "größe\tµm", "a b", "a_b", "dose _mg_"]


@every_booster
@pytest.mark.parametrize("form", ["pandas", "polars", "with categories", "in a Pipeline"])
@pytest.mark.exhaustive("(?i)xgb|cat")
def test_headers_from_a_spreadsheet(make, form, tmp_path):
    numbers, y = blobs(300, n_features=len(HEADERS))

    def fitted(headers):
        rows, booster = pd.DataFrame(numbers, columns=headers), make(early_stopping_rounds=2)
        if form == "polars":
            rows = pl.from_pandas(rows)
        elif form == "with categories":
            rows[headers[1]] = np.where(numbers[:, 1] > 1.5, "high", "low")
        elif form == "in a Pipeline":
            booster = make_pipeline(SimpleImputer().set_output(transform="pandas"), booster)
        return pb.CertifiedClassifier(booster, random_state=0).fit(rows, y), rows

    (model, rows), (plain, plain_rows) = fitted(HEADERS), fitted(list("abcdefg"))
    loaded = pickle.loads(pickle.dumps(model))
    assert np.array_equal(loaded.predict_proba(rows), plain.predict_proba(plain_rows))
    assert loaded.certify(rows, y).risk_bound == plain.risk_certificate_ < 0.2
    with pytest.raises(ValueError, match="order"):
        loaded.predict(rows[HEADERS[::-1]])
    if (make, form) != (catboost, "with categories"):  # which has no converter
        pb.to_onnx(loaded, tmp_path / "model.onnx", X=rows)
