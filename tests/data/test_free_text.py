"""Free text with no download: alone, beside other columns, and as descriptions of classes."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.estimator_checks import check_estimator
from support import every_kind, small
from torch import nn

import pacbayes_sklearn as pb
from pacbayes_sklearn._data.preprocessing import ColumnMerge
from pacbayes_sklearn.preprocessing import TableEncoder

TOPICS = ["card pin wallet", "refund invoice charge", "parcel courier late"]
FILLER = ["please", "help", "my", "the", "today", "again", "why", "is", "still", "thanks", "hello"]


def tickets(n=150, seed=0, n_topics=2):
    random = np.random.default_rng(seed)
    y = random.integers(n_topics, size=n)
    words = ([*random.choice(TOPICS[k].split(), 2), *random.choice(FILLER, 4)] for k in y)
    return [" ".join(random.permutation(row)) for row in words], y


texts, y = tickets()
new_texts, new_y = tickets(60, seed=1)
frame = pd.DataFrame({"amount": np.linspace(0, 1, 150) % 0.13, "note": texts})
frame["channel"] = np.resize(["by e-mail to us", "on the phone today"], 150)


def linear(**params):
    return pb.CertifiedClassifier(LogisticRegression(), random_state=0, **params)


@every_kind
def test_networks_take_a_list_of_strings(kind):
    assert small(kind).fit(texts, y).score(new_texts, new_y) > (0.7 if kind == "recursive" else 0.9)


@pytest.mark.parametrize(
    "model",
    [
        pb.CertifiedClassifier(GaussianNB(), random_state=0),  # which refuses sparse input
        pb.CertifiedThresholdClassifier(LogisticRegression(), target=0.8, random_state=0),
        pb.CertifiedAbstainingClassifier(LogisticRegression(), max_error=0.2, random_state=0),
        pb.CertifiedRegressor(Ridge(), random_state=0),
    ],
)
def test_wrappers_take_a_list_of_strings(model):
    answers = model.fit(texts, y).predict(new_texts)
    assert np.mean(np.round(answers.astype(float)) == new_y) > 0.8


def test_a_module_can_count_on_the_dense_width():
    encoder = TableEncoder(text="dense")
    model = pb.SelfCertifiedClassifier(nn.Linear(128, 2), preprocessor=encoder, random_state=0)
    assert (
        model.set_params(prior_learning_rate_init=0.03, prior_max_iter=20)
        .fit(texts, y)
        .score(new_texts, new_y)
        > 0.9
    )


@pytest.mark.parametrize("form", [tuple, np.array, pd.Series, pl.Series])
def test_any_sequence_of_texts_and_gaps(form):
    expected = linear().fit(texts, y)
    assert linear().fit(form(texts), y).certificate_ == expected.certificate_
    gap = expected.predict_proba([""])
    assert np.array_equal(expected.predict_proba([None, "card"])[:1], gap)
    assert np.array_equal(expected.predict_proba(pd.Series([np.nan], dtype="str")), gap)


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, np.asarray])
def test_text_counts_beside_other_columns(form):
    table = frame.assign(note=frame.note.where(np.arange(150) % 10 > 0))
    target = y + 2 * (np.arange(150) % 2)  # the topic and the channel
    with warnings.catch_warnings(action="error"):
        model = linear().fit(form(table), target)
        assert model.score(form(frame), target) > 0.95
    encoder = model.preprocessor_
    assert (list(encoder.free_text_), list(encoder.levels_), encoder.vectors_from_) == ([1], [2], 3)
    assert np.allclose(model.predict_proba(form(table)[:1]), model.predict_proba(form(table))[:1])


@pytest.mark.parametrize(
    ("cells", "is_text"),
    [
        (texts, True),
        (texts[:70] * 5, True),
        ([f"我的银行卡今天丢了请帮忙{i}" for i in range(50)], True),
        (pd.Categorical(texts), False),
        (texts[:9] * 10, False),
        ([f"my photos/a red setter/from the side {i}.jpg" for i in range(99)], False),
        ([f"{i:04}-VHVEG" for i in range(99)], False),
        ([f"ab{i}-cd{i} ef{i} gh{i}" for i in range(99)], False),
        ([f"{i % 28 + 1} March {1900 + i}" for i in range(99)], False),
        ([f"New {a}{b}" for a in "ABCDEFGHIJ" for b in "abcdefghij"] * 3, False),
    ],
)
def test_which_columns_are_text(cells, is_text):
    table = pd.DataFrame({"cells": cells})
    assert bool(TableEncoder().fit(table).free_text_) == is_text
    assert not TableEncoder(text=None).fit(table).free_text_


def test_another_text_encoder_leaves_the_other_columns_alone():
    encoder = TableEncoder(text=CountVectorizer()).fit(frame)
    result, counts = encoder.transform(frame).toarray(), CountVectorizer().fit_transform(texts)
    assert np.array_equal(result[:, :3], TableEncoder().fit_transform(frame.drop(columns="note")))
    assert np.allclose(result[:, 3:] / result[:, 3:].max(), counts.toarray() / counts.max())
    names = encoder.get_feature_names_out()
    assert len(names) == result.shape[1]
    assert names[[0, 1, 3]].tolist() == ["amount", "channel_by e-mail to us", "note_0"]
    with pytest.raises(ValueError, match="same order"):
        encoder.transform(frame.iloc[:, ::-1])


def test_the_table_encoder_is_a_scikit_learn_transformer():
    check_estimator(TableEncoder(), on_skip=None)


class LengthRank(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return np.argsort(list(map(len, X)))[:, None]


def test_a_text_encoder_that_reads_its_batch_is_refused():
    with pytest.raises(ValueError, match="other rows in its batch"):
        small("erm", preprocessor=TableEncoder(text=LengthRank())).fit(frame, y)


def test_bound_rows_decide_neither_the_words_nor_which_columns_are_text():
    a = small("erm", holdout_fraction=0.7, classes={0: "card", 1: "refund"}).fit(frame, y)
    changed, rows = frame.copy(), a.certification_indices_
    changed.loc[rows, "note"] = "x"  # so that on the whole it holds categories
    changed.loc[rows, "channel"] = np.array(texts)[rows]  # and this holds text
    assert list(TableEncoder().fit(changed).free_text_) == [2]
    b = small("erm", holdout_fraction=0.7, classes={0: "card", 1: "refund"})
    with warnings.catch_warnings(action="ignore"):
        b.fit(changed, np.where(np.isin(np.arange(150), rows), 0, y))
    assert np.array_equal(a.predict_proba(frame), b.predict_proba(frame))


@pytest.mark.parametrize("form", [lambda t: t.note, pd.DataFrame, pl.from_pandas, np.asarray])
def test_a_description_teaches_a_class_and_spends_no_row(form):
    groups, classes = np.arange(150) // 2, dict(enumerate(TOPICS))
    described = linear(classes=classes).fit(form(frame), y, groups)
    plain = linear(classes=list(classes)).fit(form(frame), y, groups)
    assert np.array_equal(described.certification_indices_, plain.certification_indices_)
    asked = form(frame.assign(note="parcel courier late"))
    with warnings.catch_warnings(action="ignore"):
        assert described.predict(asked)[0] == 2 != plain.predict(asked)[0]


@pytest.mark.parametrize(
    ("X", "classes", "message"),
    [
        (frame[["amount", "channel"]], {0: "a", 1: "b"}, "no column of free text"),
        (texts, {0: "a", 1: None}, "gives None for 1"),
        ([f"{k}/{i}.JPG" for i, k in enumerate(y)], None, "JPG.*PretrainedEncoder"),
        (np.zeros((150, 4, 4, 3)), None, "PretrainedEncoder"),
        ([""] * 150, None, "Every text"),
        ("photos/", None, "load_files"),
    ],
)
def test_refusals(X, classes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        linear(classes=classes).fit(X, y)


def test_a_stored_text_model_predicts_and_certifies_as_before():
    model = linear().fit(frame, y)
    data = skops.io.dumps(model)
    trusted = skops.io.get_untrusted_types(data=data)
    for again in (pickle.loads(pickle.dumps(model)), skops.io.loads(data, trusted=trusted)):
        assert np.array_equal(again.predict_proba(frame), model.predict_proba(frame))
        assert again.certify(frame, y) == model.certificate_
    with pytest.raises(ValueError, match=r"note.*free text"):
        pb.to_onnx(model, "never.onnx")


def test_narrowing_keeps_the_table_columns_in_place():
    rows = sparse.random(20, 5000, 0.01, format="lil", random_state=0, dtype=np.float32)
    rows[:, :3] = 0
    rows[4, 1], rows[:, 2] = 7, 1  # beside a column of zeros
    merged = ColumnMerge.learn(rows.tocsr(), 3)(rows)
    assert merged.shape[1] < 200
    assert np.array_equal(merged[:, :3].toarray(), rows[:, :3].toarray())
