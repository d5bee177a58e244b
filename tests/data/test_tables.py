"""preprocessor="auto" on messy tables, and users' own preprocessors."""

import datetime as dt
import tracemalloc
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from imblearn.over_sampling import SMOTE, RandomOverSampler
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from support import assert_same_fit, blobs, small

from pacbayes_sklearn import CertificateWarning
from pacbayes_sklearn._data.tables import OneHotRows

X, y = blobs(240)
N = len(y)
gaps = np.arange(N) % 9 == 0


def messy():
    return pd.DataFrame(
        {
            "number": np.where(gaps, np.nan, X[:, 0]),
            "count": pd.array([None if g else int(v) for g, v in zip(gaps, X[:, 1], strict=True)]),
            "flag": pd.array(np.where(gaps, None, X[:, 2] > 0), dtype="boolean"),
            "text": pd.array(np.where(gaps, None, np.where(y, " yes", "no ")), dtype="string"),
            "level": pd.Categorical(np.where(X[:, 3] > 0, "high", "low")),
            "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(N), "D"),
            "zoned": pd.date_range("2020", periods=N, freq="h", tz="Europe/Paris").where(~gaps),
            "wait": pd.to_timedelta(np.arange(N) % 7, "h"),
        }
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["erm", "stochastic", "recursive"])
@pytest.mark.exhaustive("recursive")
def test_pandas_and_polars_agree_and_are_silent(kind):
    frame = messy()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", "The certified error")
        a, b = small(kind).fit(frame, y), small(kind).fit(pl.from_pandas(frame), y)
    assert_same_fit(a, b, frame, pl.from_pandas(frame))
    assert a.score(frame, y) > 0.85
    assert a.feature_names_in_.tolist() == list(frame)
    pd.testing.assert_frame_equal(frame, messy())


@pytest.mark.filterwarnings("ignore:X differs")
def test_new_categories_and_new_gaps():
    model = small("erm").fit(messy(), y)
    later = messy().assign(level="never seen", wait=None)
    assert model.score(later, y) > 0.85
    assert np.array_equal(model.predict(later[:1]), model.predict(later)[:1])


@pytest.mark.parametrize(
    "column",
    [
        [dt.date(2020, 1, 1) + dt.timedelta(int(v)) for v in 400 * y + np.arange(N)],
        [f"{2000 + v}-03-{1 + i % 28:02}" for i, v in enumerate(y)],
        [dt.time(int(9 * v), i % 60) for i, v in enumerate(y)],
        [Decimal(i) / 1000 + int(v) for i, v in enumerate(y)],
        pd.PeriodIndex([f"{2000 + 30 * v + i % 20}-01" for i, v in enumerate(y)], freq="M"),
        pd.cut(y + np.linspace(0, 0.4, N), 6),
        pd.Categorical(np.where(y, 2, 1 + 2 * (np.arange(N) % 2))),
    ],
)
@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.DataLeakageWarning")
def test_other_cell_types_carry_their_signal(column):
    frame = pd.DataFrame({"only": column})
    assert small("erm").fit(frame, y).score(frame, y) > 0.95


VALUES = (1000 * X[:, 0]).round(2)


@pytest.mark.parametrize(
    "spell",
    [
        lambda v: f"  {v} ",
        lambda v: f"{v:,}",
        lambda v: f"{v:.8e}".replace("-", "\u2212"),
        lambda v: str(v).replace(".", ","),
        lambda v: f"{v:,}".translate(str.maketrans(",.", ".,")),
        lambda v: f"{v:,}".translate(str.maketrans(",.", "\u00a0,")),
    ],
)
@pytest.mark.filterwarnings("ignore:.*decimal comma")
def test_numbers_that_arrive_as_text(spell):
    clean = pd.DataFrame({"price": np.where(gaps, np.nan, VALUES)})
    text = pd.DataFrame({"price": np.where(gaps, " ?", [spell(v) for v in VALUES.tolist()])})
    assert_same_fit(small("erm").fit(clean, y), small("erm").fit(text, y), clean, text)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([f"{v:.1f}".replace(".", ",") for v in VALUES], "'odd'.*decimal comma"),
        (["see note", *VALUES[1:]], "'see note' in column 'odd'.*missing"),
        ([f"{i % 40}%" for i in range(N)], "'odd' look like numbers"),
        ([str(i % 30) if i % 3 else "unknown" for i in range(N)], "'odd' look like numbers"),
        ([f"{v} kg" for v in VALUES], "'odd'.*distinct values"),
        ([f"{1 + i % 28}/{1 + i % 11}/2020" for i in range(N)], "'odd'.*distinct values"),
    ],
)
def test_doubtful_text_is_named(cells, message):
    with pytest.warns(CertificateWarning, match=message):
        small("erm").fit(pd.DataFrame({"odd": cells}), y)


def test_unreadable_columns_are_named():
    with pytest.raises(ValueError, match=r"column 'odd'.*decimals or thousands"):
        small("erm").fit(pd.DataFrame({"odd": [f"1,{i:03}" for i in range(N)]}), y)
    with pytest.raises(TypeError, match="column 'odd'"):
        small("erm").fit(pd.DataFrame({"odd": [[1, 2]] * N}), y)


@pytest.mark.slow
def test_an_id_column_is_named_and_stays_narrow():
    X, y = blobs(20_000)
    frame = pd.DataFrame({"x": X[:, 0], "customer": [f"C{i // 2}" for i in range(len(y))]})
    with pytest.warns(CertificateWarning, match="'customer'.*ID"):
        model = small("erm", max_iter=1).fit(frame, y)
    assert model.preprocessor_.transform(frame[:5]).shape[1] <= 65


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["erm", "stochastic"])
@pytest.mark.exhaustive("stochastic")
def test_sparse_input_is_never_dense_all_at_once(kind):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=4000)
    wide = sparse.hstack([sparse.random(4000, 10_000, 5e-4, rng=rng), np.eye(2)[labels]])
    model = small(kind, max_iter=1, **({} if kind == "erm" else {"prior_max_iter": 1}))
    small("erm").fit(X, y)  # so that imports are not counted
    tracemalloc.start()
    accuracy = model.fit(wide, labels).score(wide, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert accuracy > 0.9
    assert peak < 4000 * 10_000 * 4 / 3


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["erm", "stochastic"])
@pytest.mark.exhaustive
def test_categories_are_never_one_hot_all_at_once(kind, monkeypatch):
    codes = np.random.default_rng(0).integers(60, size=(12_000, 30))
    frame, labels = pd.DataFrame(codes).astype("category"), codes[:, 0] < 30
    settings = {"max_iter": 1, **({} if kind == "erm" else {"prior_max_iter": 1, "n_mc_draws": 1})}
    small(kind).fit(X, y)  # so that imports are not counted
    tracemalloc.start()
    model = small(kind, **settings).fit(frame, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12_000 * 1800 * 4 / 3
    monkeypatch.setattr(OneHotRows, "dense_if_cheap", OneHotRows.toarray)
    assert_same_fit(model, small(kind, **settings).fit(frame, labels), frame[:100])


def test_own_preprocessor_is_fitted_on_a_copy_and_on_first_rows():
    frame = pd.DataFrame({"x": X[:, 0], "text": np.where(y, "a", "b")})
    own = make_column_transformer((StandardScaler(), ["x"]), (OneHotEncoder(), ["text"]))
    model = small("draw", preprocessor=own).fit(frame, y)
    assert not hasattr(own, "transformers_")
    mean = np.delete(X[:, 0], model.certification_indices_).mean()
    assert model.preprocessor_.transformers_[0][1].mean_ == pytest.approx(mean)


def test_a_frozen_preprocessor_cannot_change_later():
    scaler = StandardScaler().fit(blobs(seed=1)[0])
    model = small("erm", preprocessor=FrozenEstimator(scaler)).fit(X, y)
    before = model.predict_proba(X)
    scaler.fit(X + 100)
    assert np.array_equal(model.predict_proba(X), before)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda d: (d - d.mean()).fillna(0), "other rows in its batch"),
        (lambda d: d.fillna(d.mean()), "other rows in its batch"),
        (lambda d: d.ffill().fillna(0), "other rows in its batch"),
        (lambda d: d.dropna(), "keep every row"),
    ],
)
def test_preprocessors_that_mix_rows_are_refused(function, message):
    frame = pd.DataFrame(np.where(gaps[:, None], np.nan, X))
    with pytest.raises(ValueError, match=message):
        small("erm", preprocessor=FunctionTransformer(function)).fit(frame, y)


@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.DataLeakageWarning")
def test_codes_mean_the_same_when_a_batch_arrives_as_numbers():
    codes = np.array(["1.1", "007", "X", "Y"])[y + 2 * (X[:, 3] > 0)]
    model = small("erm").fit(pd.DataFrame({"code": codes}), y)
    as_text, as_numbers = pd.DataFrame({"code": ["1.1", "007"]}), pd.DataFrame({"code": [1.1, 7]})
    assert np.array_equal(model.predict_proba(as_text), model.predict_proba(as_numbers))
    assert model.predict(as_numbers).tolist() == [0, 1]


@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.DataLeakageWarning")
def test_the_fingerprint_tells_words_for_missing_apart():
    levels = np.array(["None", "-", "Mild"])
    codes = np.where(gaps, 2, y)
    model = small("erm").fit(pd.DataFrame({"pain": levels[codes]}), y)
    swapped = pd.DataFrame({"pain": levels[[1, 0, 2]][codes]})
    assert model.certify(swapped, y, check_overlap=False).risk_bound > 0.8


@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.DataLeakageWarning")
def test_arrow_dictionaries_are_categories_and_sparse_frames_stay_sparse():
    codes = pa.array(np.array(["1000", "2000", "3000"])[np.arange(N) % 3]).dictionary_encode()
    frame = pd.DataFrame({"postcode": pd.arrays.ArrowExtensionArray(codes)})
    assert small("erm").fit(frame, y).preprocessor_.transform(frame).shape == (N, 3)
    frame = pd.DataFrame(np.maximum(X, 0)).astype(pd.SparseDtype(float, 0))
    model = small("erm").fit(frame, y)
    assert sparse.issparse(model.preprocessor_.transform(frame)) and model.score(frame, y) > 0.8


def test_a_sampler_alone_takes_a_messy_table():
    frame = messy().drop(columns=["when", "zoned", "wait"])
    assert small("erm", preprocessor=RandomOverSampler()).fit(frame, y).score(frame, y) > 0.85
    with pytest.raises(ValueError, match="training rows only"):
        small("erm", preprocessor=SMOTE(k_neighbors=200)).fit(X, y)


@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.DataLeakageWarning")
def test_documents():
    texts = pd.DataFrame({"text": np.array(["very bad", "very good"])[y]})
    with pytest.raises(ValueError, match="make_column_transformer"):
        small("erm", preprocessor=TfidfVectorizer()).fit(texts, y)
    for given in (texts["text"], texts["text"].tolist()):
        assert small("erm", preprocessor=TfidfVectorizer()).fit(given, y).score(given, y) == 1
    own = make_column_transformer((TfidfVectorizer(), "text"))
    assert small("erm", preprocessor=own).fit(texts, y).score(texts, y) == 1


def test_own_steps_keep_the_output_setting_of_fit():
    frame = pd.DataFrame(X, columns=list("abcd"))
    own = make_pipeline(SimpleImputer(), make_column_transformer((StandardScaler(), ["a", "b"])))
    with sklearn.config_context(transform_output="pandas"):
        model = small("erm", preprocessor=own).fit(frame, y)
    assert model.score(frame, y) > 0.9
