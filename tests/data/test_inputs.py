"""Each form of X and y gives the clean input's result, or an error that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy import sparse
from support import assert_same_fit, blobs, every_kind, small

X, y = blobs(120)
X = (4 * X).round()
kinds = pytest.mark.parametrize("kind", ["erm", "stochastic"])


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.slow
@kinds
@pytest.mark.parametrize("preprocessor", ["auto", None])
@pytest.mark.parametrize(
    "form",
    [
        lambda a: a.astype(np.float32),
        lambda a: a.astype(np.int8),
        lambda a: a.astype(object),
        lambda a: a.astype(">f8"),
        lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
        read_only,
        np.asfortranarray,
        np.ndarray.tolist,
        lambda a: torch.tensor(a, requires_grad=True),
        pd.DataFrame,
        lambda a: pd.DataFrame(a).astype("Int64"),
        pl.DataFrame,
    ],
)
@pytest.mark.exhaustive("recursive", "stochastic")
def test_forms_of_x(kind, preprocessor, form):
    model, other = (small(kind, preprocessor=preprocessor) for _ in range(2))
    assert_same_fit(model.fit(X, y), other.fit(form(X), y), X, form(X))


@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.DataLeakageWarning")
def test_boolean_x():
    assert_same_fit(small("draw").fit(X > 4, y), small("draw").fit(1.0 * (X > 4), y), X > 4)


@kinds
@pytest.mark.parametrize("filler", [7.0, np.nan])
@pytest.mark.filterwarnings("ignore:X differs")
def test_constant_and_empty_columns(kind, filler):
    padded = np.column_stack([X, np.full(len(X), filler)])
    model = small(kind).fit(padded, y)
    assert model.score(padded, y) > 0.9
    if filler == 7:  # a column that taught nothing cannot sway a prediction later
        padded[:, -1] = 1e9
        assert model.score(padded, y) > 0.9


@kinds
@pytest.mark.parametrize("row", [0, 1, 2, 3])
def test_one_wild_cell(kind, row):
    wild = X.copy()
    wild[row, 0] = 1e30
    clean, model = small(kind).fit(X, y), small(kind).fit(wild, y)
    assert np.mean(model.predict(X) == clean.predict(X)) > 0.96
    assert np.isfinite(clean.predict_proba(wild)).all()
    with pytest.raises(ValueError, match=r"1e\+30"):
        small(kind, preprocessor=None).fit(wild, y)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_units_do_not_matter(scale):
    model = small("erm").fit(X * scale + 1e6 * scale, y)
    assert np.array_equal(model.predict(X * scale + 1e6 * scale), small("erm").fit(X, y).predict(X))


@every_kind
def test_infinity_and_no_rows(kind):
    frame = pd.DataFrame(X, columns=list("abcd"))
    model, broken = small(kind).fit(frame, y), frame.copy()
    broken.loc[110, "c"] = -np.inf
    for call in (model.predict, lambda X: small(kind).fit(X, y)):
        with pytest.raises(ValueError, match="infinity in column 'c'"):
            call(broken)
        with pytest.raises(ValueError, match="at least one row"):
            call(frame[:0])
    with pytest.raises(ValueError, match="0 sample"):
        small(kind).fit(X[:0], y[:0])


def test_gaps_need_a_preprocessor():
    masked = np.ma.masked_greater(X, 14)
    assert_same_fit(small("erm").fit(masked, y), small("erm").fit(masked.filled(np.nan), y), X)
    with pytest.raises(ValueError, match=r'NaN.*preprocessor="auto"'):
        small("erm", preprocessor=None).fit(masked, y)


@pytest.mark.parametrize("names", [list("abcd"), [0, 1, 2, 3]])
def test_columns_reordered_or_missing(names):
    frame = pd.DataFrame(X, columns=names)
    model = small("erm").fit(frame, y)
    with pytest.raises(ValueError, match="order"):
        model.predict(frame[names[::-1]])
    with pytest.raises(ValueError, match=r"missing|expecting 4"):
        model.predict(frame[names[:3]])


@every_kind
@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.DataLeakageWarning")
def test_sparse_rows_predict_as_dense_ones(kind):
    dense = np.maximum(X, 0)
    for fitted_on in (sparse.coo_array(dense), dense):
        model = small(kind).fit(fitted_on, y)
        assert model.predict_proba(sparse.csc_matrix(dense)) == pytest.approx(
            model.predict_proba(dense)
        )
        assert model.score(dense, y) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (np.array(["ham", "spam"])[y], ["ham", "spam"]),
        (np.array(["ham", "spam"])[y].tolist(), ["ham", "spam"]),
        (y.astype(bool), [False, True]),
        (pd.Series(y.astype(bool), dtype="boolean"), [False, True]),
        (y.astype(np.int32), [0, 1]),
        (2 * y - 1, [-1, 1]),
        (100 * y - 100, [-100, 0]),
        (y.astype(float), [0, 1]),
        (torch.tensor(y), [0, 1]),
        (pl.Series(np.array(["a", "b"])[y]), ["a", "b"]),
        (
            pd.Series(
                pd.Categorical.from_codes(1 - y, ["b", "a", "unused"]),
                index=np.random.default_rng(0).permutation(len(y)),
            ),
            ["a", "b"],
        ),
    ],
)
def test_forms_of_y(labels, classes):
    clean, model = small("draw").fit(X, y), small("draw").fit(pd.DataFrame(X), labels)
    assert_same_fit(clean, model, X)
    assert model.classes_.tolist() == classes
    assert model.predict(X).tolist() == [classes[code] for code in clean.predict(X)]
    assert model.certify(X, labels) == model.certificate_


def test_a_column_vector():
    with pytest.warns(UserWarning, match="column-vector"):
        assert_same_fit(small("erm").fit(X, y[:, None]), small("erm").fit(X, y), X)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.r_[np.nan, y[1:]], "missing"),
        ([np.nan, *np.array(["a", "b"])[y[1:]]], "missing"),
        ([None, *y[1:]], "missing"),
        (pd.Series([pd.NA, *y[1:]], dtype="Int64"), "missing"),
        (pd.Series([pd.NA, *map(str, y[1:])], dtype="string"), "missing"),
        (["a", *y[1:].tolist()], "mixes text"),
        (y + np.linspace(0, 0.5, 120), "continuous"),
        (np.zeros(120), "one class"),
        (np.arange(120), "limit"),
        (np.eye(2)[y], "1d array"),
        (pd.cut(X[:, 0], 2), r"astype\(str\)"),
        (y[1:], "inconsistent"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        small("draw").fit(X, labels)


@pytest.mark.parametrize("kind", ["erm", "draw", "stochastic"])
@pytest.mark.parametrize("among_bound_rows", [False, True])
def test_a_class_with_one_row(kind, among_bound_rows):
    share = {"holdout_fraction" if kind == "erm" else "prior_fraction": 0.5}
    model, labels = small(kind, class_weight="balanced", **share).fit(X, y), 2 * y
    is_bound = np.isin(np.arange(120), model.certification_indices_)
    labels[np.flatnonzero(is_bound == among_bound_rows)[0]] = 1
    probabilities = model.fit(X, labels).predict_proba(X)
    assert probabilities.shape == (120, 3)
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert model.certify_per_class()[1].n_samples == among_bound_rows


@every_kind
def test_two_rows(kind):
    assert small(kind).fit(X[:2], [0, 1]).risk_certificate_ > 0.7
