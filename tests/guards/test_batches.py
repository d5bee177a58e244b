"""A batch whose columns have changed form is named; labels and groups that look wrong too."""

import re
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from support import SHARED, blobs, needs_shared, small

from pacbayes_sklearn import CertificateWarning, CertifiedClassifier, certify_classifier
from pacbayes_sklearn._data.encoder import TableEncoder
from pacbayes_sklearn._guards.changed_columns import Profile

pytestmark = pytest.mark.filterwarnings("ignore::pacbayes_sklearn.VacuousCertificateWarning")


def table(seed, n=400):
    """Each seed's rows follow the last's in time and in their serial numbers."""
    rng, serial = np.random.default_rng(seed), seed * n + np.arange(n)
    return pd.DataFrame(
        {
            "serial": serial,
            "day": pd.to_datetime(18000 + serial // 2, unit="D"),
            "born": pd.to_datetime(rng.integers(-9000, 9000, n), unit="D"),
            "region": rng.choice(["North", "South"], n, p=[0.8, 0.2]),
            "income": np.where(rng.random(n) < 0.2, 0, rng.integers(1000, 9000, n)),
            "height": np.where(rng.random(n) < 0.1, np.nan, rng.normal(170, 9, n)),
            "change": rng.normal(size=n),
        }
    )


X, LATER = table(0), table(1)
y = np.random.default_rng(5).integers(2, size=len(X))


@pytest.fixture(scope="module")
def model():
    return small("erm", max_iter=1).fit(X, y)


def messages(call, *args):
    with warnings.catch_warnings(record=True, action="always") as caught:
        if sklearn.__version__.startswith("1.8."):  # which cannot read the columns of polars 2
            warnings.filterwarnings("ignore", "X does not have valid feature names")
        call(*args)
    assert not [str(w) for w in caught if not issubclass(w.category, CertificateWarning)]
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("name", "change", "shown"),
    [
        ("region", lambda c: (c == "South") * 1, "X has [01] where fit had, say, 'North'"),
        ("region", lambda c: c.str[0], "did not see.*'[NS]'.*'North'"),
        ("region", lambda c: c.replace("South", "Süd"), "'Süd'.*'North'"),
        ("region", lambda c: "None", "100%.*'None'.*'North'"),
        ("height", lambda c: np.nan, "100% are missing.*(nan|None).*say, 1[67]"),
        ("height", lambda c: c / 2.54, r"outside the range.*X has \d\d\..*say, 1[67]"),
        ("height", lambda c: c.fillna(-999).mask(c < 170, -999), "outside the range.*-999"),
        ("income", lambda c: (c / 1000).map("{:.3f}".format), r"smaller.*'\d\.\d+'.*say, \d{4}"),
        ("change", lambda c: c / 1000, "smaller scale"),
        ("change", lambda c: c * 100, "outside the range"),
        ("born", lambda c: c.dt.as_unit("ms").astype("int64"), r"X has -?\d+ where.*19\d\d-"),
        ("day", lambda c: c.dt.strftime("%Y%m%d").astype(int), "X has 20[12].*say, 2019-"),
    ],
)
def test_a_changed_column_is_named_with_a_value_from_each_side(model, name, change, shown):
    changed = LATER.assign(**{name: change(LATER[name])})
    for batch in changed, pl.from_pandas(changed[:100]):
        (message,) = messages(model.predict, batch)
        assert re.findall(r"column '(\w+)'", message) == [name] and re.search(shown, message)


def test_one_row_shows_a_change_of_type(model):
    row = LATER[:1]
    for name, value in ("region", 0), ("day", 20200101), ("born", 4 * 10**11):
        (message,) = messages(model.predict, row.assign(**{name: value}))
        assert f"'{name}'" in message and str(value) in message


def test_clean_batches_and_other_spellings_are_quiet(model):
    respelt = LATER.assign(
        day=LATER.day.dt.as_unit("ms").astype("int64"),
        born=LATER.born.astype(str),
        region=LATER.region.str.upper(),
        income=LATER.income.map("{:,}".format),
        change=LATER.change.astype(np.float32),
    )
    odd = LATER[:1].assign(region="West", height=np.nan, change=9.0)
    for batch in X, LATER, table(5), respelt, respelt[:1], LATER[:3], LATER[:20], odd:
        assert messages(model.predict, batch) == []
    assert np.array_equal(model.predict(respelt), model.predict(LATER))


def own_steps():
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer((encoder, ["region"]), ("passthrough", ["change"]))


@pytest.mark.parametrize(
    "estimator",
    [
        small("erm", preprocessor=own_steps(), max_iter=1),
        CertifiedClassifier(make_pipeline(own_steps(), GaussianNB()), random_state=0),
    ],
)
def test_own_steps_are_not_trusted_with_other_spellings(estimator):
    estimator.fit(X, y)
    assert messages(estimator.predict, LATER) == []
    for region in LATER.region.str.lower(), " " + LATER.region:
        (message,) = messages(estimator.predict_proba, LATER.assign(region=region))
        assert re.search("'region'.*say, 'North'", message)


def test_arrays_and_sparse_rows():
    X, y = blobs()
    (message,) = messages(small("erm", max_iter=1).fit(X, y).predict, X + np.array([0, 0, 50, 0]))
    assert "column 2" in message
    rows = sparse.random(200, 300, 0.05, "csr", rng=0)
    model = small("erm", max_iter=1).fit(rows, y)
    assert messages(model.predict, sparse.random(200, 300, 0.05, "csr", rng=1)) == []
    assert "largest value" in messages(model.predict, rows * 255)[0]


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("name", ["adult.csv", "telco_churn.csv.gz", "concrete.csv"])
def test_real_tables_are_quiet(name):
    frame = pd.read_csv(SHARED / "data" / name)
    for seed, n in enumerate([30, 100, 700]):
        shuffled = frame.sample(frac=1, random_state=seed)
        for encoder in None, TableEncoder().fit(shuffled[:n]):
            profile = Profile.of(shuffled[:n], encoder)
            for size in 1, 3, 30, 3000:
                assert messages(profile.check, shuffled[n : n + size]) == []


def test_unknown_labels_are_named():
    X, y = blobs(400)
    y = np.where(y, "yes", "no")
    model, later = small("erm").fit(X[:200], y[:200]), np.where(y[200:] == "yes", "Yes!", "no")
    count = np.sum(later == "Yes!")
    for certify in model.certify, lambda *rows: certify_classifier(model, *rows):
        with pytest.warns(CertificateWarning, match=rf"{count} of 200.*'Yes!'"):
            assert certify(X[200:], later).n_errors >= count
    with pytest.raises(ValueError, match="'Yes!'"), warnings.catch_warnings(action="ignore"):
        model.certify_per_class(X[200:], later)


@pytest.mark.parametrize("twin", ["yes ", "YES", "y es"])
def test_classes_that_differ_only_in_case_or_spaces(twin):
    labels = np.array(["yes", twin, "no"])[np.arange(200) % 3]
    (message,) = (m for m in messages(small("erm").fit, blobs()[0], labels) if "case" in m)
    assert repr(twin) in message and "'yes'" in message


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        (np.linspace(0.5, 2, 200), "fractions.*sample_weight"),
        (np.arange(200) % 4, "only 4 group.*sample_weight"),
        (np.minimum(np.arange(500), 40), "largest of 460 rows"),
        (np.arange(200.0) // 4, None),
    ],
)
def test_groups_that_look_like_a_slip(groups, expected):
    said = [
        m for m in messages(small("erm").fit, *blobs(len(groups)), groups) if "sample_weight" in m
    ]
    assert [bool(re.search(expected, m)) for m in said] == ([True] if expected else [])
