"""CertifiedClassifier, around scikit-learn's own classifiers."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from imblearn.over_sampling import RandomOverSampler
from scipy import sparse, stats
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from support import blobs, small

from pacbayes_sklearn import (
    CertificateWarning,
    CertifiedClassifier,
    DataLeakageWarning,
    get_certificate,
)

X, y = blobs(300, gap=2)
FRAME = pd.DataFrame({"x": X[:, 0], "side": np.where(X[:, 1] > 1, "up", "down"), "z": X[:, 2]})


def certified(estimator, **params):
    return CertifiedClassifier(estimator, **{"random_state": 0, **params})


@pytest.mark.parametrize("estimator", [LogisticRegression(), SVC(), KNeighborsClassifier()])
def test_it_is_the_hold_out_that_one_would_do_by_hand(estimator):
    model = certified(estimator).fit(X, y)
    assert not hasattr(estimator, "classes_")
    rows = model.certification_indices_
    assert np.array_equal(rows, small("erm").fit(X, y).certification_indices_)
    by_hand = estimator.fit(np.delete(X, rows, axis=0), np.delete(y, rows))
    assert np.array_equal(model.predict(X), by_hand.predict(X))
    k = np.sum(by_hand.predict(X[rows]) != y[rows])
    assert model.risk_certificate_ == pytest.approx(stats.beta.isf(0.05, k + 1, len(rows) - k))
    for method in ("predict_proba", "decision_function"):
        assert hasattr(model, method) == hasattr(by_hand, method)
        if hasattr(model, method):
            assert getattr(model, method)(X) == pytest.approx(getattr(by_hand, method)(X))
    restored = pickle.loads(pickle.dumps(model))
    assert restored.certify(X, y) == model.certificate_
    assert restored.certify_per_class().balanced.verify()
    with pytest.raises(ValueError, match="overlap"):
        model.certify(X[:200], y[:200])


@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.CertificateWarning")
@pytest.mark.parametrize("preprocessor", ["auto", RandomOverSampler(), StandardScaler()])
def test_nothing_inside_sees_a_bound_row_so_an_inner_search_is_free(preprocessor):
    inner = make_pipeline(SelectKBest(k=2), RandomForestClassifier(5))
    search = GridSearchCV(inner, {"selectkbest__k": [1, 3]}, cv=2)
    a = certified(search, preprocessor=preprocessor).fit(X, y)
    other_X, other_y, rows = X.copy(), y.copy(), a.certification_indices_
    other_X[rows], other_y[rows] = 50 - 9 * X[rows], 0
    b = certified(search, preprocessor=preprocessor).fit(other_X, other_y)
    assert np.array_equal(a.predict_proba(X), b.predict_proba(X))
    assert get_certificate(a).n_candidates == 1
    outer = GridSearchCV(certified(GaussianNB()), {"holdout_fraction": [0.3, 0.5]}, cv=2)
    assert get_certificate(outer.fit(X, y)).n_candidates == 2


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(
            make_column_transformer((OneHotEncoder(), ["side"]), (StandardScaler(), ["x"])),
            LogisticRegression(),
        ),
        make_pipeline(
            FunctionTransformer(lambda d: d[["x"]].assign(up=d.side == "up")), GaussianNB()
        ),
        HistGradientBoostingClassifier(categorical_features=["side"], max_iter=10),
    ],
)
def test_what_picks_columns_by_name_gets_the_frame_as_it_came(estimator):
    model = certified(estimator).fit(FRAME, y)
    assert model.preprocessor_ is None and model.risk_certificate_ < 0.3
    assert np.array_equal(model.predict(FRAME), model.estimator_.predict(FRAME))


@pytest.mark.parametrize(
    "estimator", [SVC(), make_pipeline(StandardScaler(), LogisticRegression())]
)
@pytest.mark.parametrize("table", [FRAME, FRAME[["x", "z"]]])
def test_other_estimators_get_text_encoded_and_gaps_filled(estimator, table):
    gappy = table.assign(x=table.x.mask(table.index % 20 == 0))
    assert certified(estimator).fit(gappy, y).risk_certificate_ < 0.3


@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.DataLeakageWarning")
def test_counts_and_documents():
    counts = sparse.csr_matrix(np.random.default_rng(0).poisson(1 + 4 * np.eye(3)[y]))
    assert certified(MultinomialNB()).fit(counts, y).risk_certificate_ < 0.15
    texts = [f"{word} film {i}" for i, word in enumerate(np.array(["bad", "good"])[y])]
    model = certified(make_pipeline(TfidfVectorizer(), MultinomialNB())).fit(pd.Series(texts), y)
    assert model.predict(["so good", "so bad"]).tolist() == [1, 0]
    assert model.certify(texts, y) == model.certificate_


def test_groups_reach_an_inner_search():
    groups = np.arange(300) // 5
    search = GridSearchCV(GaussianNB(), {"var_smoothing": [1e-9, 1]}, cv=GroupKFold(2))
    model = certified(search).fit(X, y, groups)
    rows = model.certification_indices_
    assert not set(groups[rows]) & set(np.delete(groups, rows))
    assert model.certificate_.n_samples == len(rows) / 5
    assert model.certificate_.empirical_risk == pytest.approx(1 - model.score(X[rows], y[rows]))


def test_a_class_that_the_training_rows_lack():
    rare = certified(GaussianNB(), holdout_fraction=0.5).fit(X, y).certification_indices_[0]
    for labels in (2 * y, 0 * y):
        labels[rare] = 1
        model = certified(LogisticRegression(), holdout_fraction=0.5).fit(X, labels)
        probabilities = model.predict_proba(X)
        assert not probabilities[:, 1].any() and probabilities.sum(axis=1) == pytest.approx(1)


def test_a_frozen_classifier_is_certified_on_every_row():
    model = certified(FrozenEstimator(GaussianNB().fit(*blobs(gap=2, seed=1)))).fit(X, y)
    assert model.certificate_.n_samples == 300


class AboveTheBatchMedian(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return 1 * (X[:, 1] > np.median(X[:, 1]))


@pytest.mark.parametrize(
    "model",
    [
        certified(AboveTheBatchMedian()),
        certified(DummyClassifier(strategy="uniform")),
        certified(GaussianNB(), preprocessor=FunctionTransformer(lambda a: a - a.mean(axis=0))),
    ],
)
def test_answers_that_depend_on_the_batch_are_refused(model):
    with pytest.raises(ValueError, match="other rows in its batch"):
        model.fit(X, y)
    assert not hasattr(model, "classes_")


@pytest.mark.parametrize("n_rows", [1000, 8000])
def test_filling_gaps_from_the_neighbours_in_a_sorted_table_is_refused(n_rows):
    random, labels = np.random.default_rng(0), np.arange(n_rows) >= n_rows // 2
    frame = pd.DataFrame({"a": 6 * labels + random.normal(size=n_rows)})
    frame[random.random(n_rows) < 0.05] = np.nan
    fill = FunctionTransformer(lambda rows: rows.ffill().fillna(0))
    with pytest.raises(ValueError, match="other rows in its batch"):
        certified(make_pipeline(fill, LogisticRegression())).fit(frame, labels)


@pytest.mark.parametrize("estimator", [LogisticRegression(), RandomForestClassifier(5)])
@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_numbers_may_return_as_text(estimator, make):
    numbers = {"x": X[:, 0].tolist(), "up": (X[:, 1] > 1).tolist()}
    model = certified(estimator).fit(make(numbers), y)
    text = {name: list(map(str, values)) for name, values in numbers.items()}
    assert np.array_equal(model.predict_proba(make(text)), model.predict_proba(make(numbers)))
    gap, mark = ({"x": [cell], "up": [True]} for cell in (np.nan, "?"))
    assert np.array_equal(model.predict_proba(make(mark)), model.predict_proba(make(gap)))
    with pytest.raises(ValueError, match="'many' in column 'x'"):
        model.predict(make({"x": ["many"], "up": [True]}))


def test_an_estimator_that_fails_is_told_what_it_got():
    with pytest.raises(ValueError, match="centred numbers"):
        certified(MultinomialNB()).fit(FRAME.assign(x=abs(FRAME.x), z=abs(FRAME.z)), y)
    with pytest.raises(ValueError, match="Encode those columns"):
        certified(make_pipeline(FunctionTransformer(), GaussianNB())).fit(FRAME, y)
    with pytest.raises(TypeError, match=r"instance: StandardScaler\(\)"):
        certified(GaussianNB(), preprocessor=StandardScaler).fit(X, y)


DAYS = pd.Series(pd.date_range("2020", periods=100))
IDS = pd.Series(range(100))


@pytest.mark.parametrize(
    ("then", "now"),
    [
        (IDS, IDS.astype(str)),
        (IDS.astype(str).str.zfill(5), IDS.astype(float)),
        ("P" + IDS.astype(str), " p" + IDS.astype(str)),
        (DAYS, DAYS.astype(str)),
    ],
)
def test_groups_that_return_in_another_form_get_a_caveat(then, now):
    model = certified(GaussianNB()).fit(X, y, then.repeat(3).to_numpy())
    new = blobs(300, gap=2, seed=1)
    with pytest.warns(DataLeakageWarning, match="groups that fit saw in another form"):
        assert model.certify(*new, groups=now.repeat(3).to_numpy()).caveats
    assert not model.certify(*new, groups=[f"Q{i // 3}" for i in range(300)]).caveats


def test_a_group_certificate_survives_replace():
    certificate = certified(GaussianNB()).fit(X, y, np.arange(300) // 3).certificate_
    assert certificate.method == "gaffke" and replace(certificate) == certificate


def test_groups_that_differ_in_case_or_spaces_get_a_warning():
    groups = [f"P{i // 3}" + " " * (i % 2) for i in range(300)]
    with pytest.warns(CertificateWarning, match="'P0' and 'P0 ' differ only"):
        certified(GaussianNB()).fit(X, y, groups)


@pytest.mark.filterwarnings("error:X differs")
def test_a_lost_time_zone_gets_a_warning():
    times = pd.Series(pd.date_range("2020", periods=300, freq="h", tz="Asia/Tokyo"))
    model = certified(GaussianNB()).fit(FRAME.assign(at=times), y)
    expected = model.predict_proba(FRAME.assign(at=times))
    for same in times.dt.tz_convert("UTC"), times.astype(str):
        assert np.array_equal(model.predict_proba(FRAME.assign(at=same)), expected)
    with pytest.warns(CertificateWarning, match="column 'at', one side has a time zone"):
        model.predict(FRAME.assign(at=times.dt.tz_localize(None)))


@pytest.mark.parametrize(
    "thing", [Ridge(), KMeans(), StandardScaler(), GaussianNB, "boosting", None]
)
def test_what_is_no_classifier_is_refused(thing):
    with pytest.raises(TypeError, match="instance of a scikit-learn classifier"):
        certified(thing).fit(X, y)


def test_progress(capsys):
    certified(GaussianNB(), verbose=1).fit(X, y)
    assert "GaussianNB: 100%" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.exhaustive
def test_it_imports_no_torch():
    code = """
import sys, numpy as np, pacbayes_sklearn as p
from sklearn.naive_bayes import GaussianNB
X = np.random.default_rng(0).normal(size=(200, 2)); y = X[:, 0] > 0
search = p.CertificateSearch(p.CertifiedClassifier(GaussianNB()), {"bound": ["binomial"]}).fit(X, y)
search.certify_per_class(); p.certify_metrics(search, X, y, ["f1"])
p.CertifiedThresholdClassifier(GaussianNB()).fit(X, y)
assert "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_groups_in_another_order_than_the_rows_are_refused():
    frame = pd.DataFrame({"x": np.arange(200.0), "y": np.arange(200) % 2})
    groups = pd.Series(np.arange(200) // 2).sample(frac=1, random_state=0)
    model = CertifiedClassifier(LogisticRegression(), random_state=0)
    with pytest.raises(ValueError, match=r"groups.loc\[X.index\]"):
        model.fit(frame[["x"]], frame["y"], groups=groups)
    assert model.fit(frame[["x"]], frame["y"], groups.loc[frame.index]).certificate_.unit == "group"
