"""Training rows do not pass as new ones, new rows stay quiet, and the fit's table is known."""

import io
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline as with_sampler
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from support import SHARED, needs_shared, small

from pacbayes_sklearn import (
    CertifiedClassifier,
    DataLeakageWarning,
    VacuousCertificateWarning,
    certify_classifier,
)
from pacbayes_sklearn._data.identity import arcsinh
from pacbayes_sklearn._data.tables import take
from pacbayes_sklearn._guards.overlap import NearCopies

N = 400


def flips(seed=0, n=N):
    return np.random.default_rng(seed + 100).integers(2, size=n)


def normal(width, seed=0):
    return np.random.default_rng(seed).normal(size=(N, width))


def mixed(seed=0):
    """Every table of these has the same IDs and days, whatever its seed."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": rng.permutation(N),
            "name": [f"C{i}" for i in range(N)],
            "day": pd.date_range("2020-01-01", periods=N),
            "seen": pd.to_datetime(1.6e9 + 1e7 * rng.random(N), unit="s", utc=True),
            "wait": pd.to_timedelta(rng.integers(10**5, size=N), unit="s"),
            "pain": rng.choice(["None", "Mild", "-"], N),
            "code": pd.Categorical(rng.choice(["007", "010"], N)),
            "flag": rng.random(N) < 0.5,
            "cost": np.where(rng.random(N) < 0.1, np.nan, rng.lognormal(5, 2, N)),
            "dose": rng.normal(0, 1e-3, N),
            "size": rng.normal(size=N).astype(np.float32),
        }
    )


def fit(X, y, groups=None):
    with warnings.catch_warnings(action="ignore"):
        return small("erm", max_iter=1).fit(X, y, groups)


def quietly(certify, *args, **kwargs):
    with warnings.catch_warnings(action="error"):
        warnings.simplefilter("ignore", VacuousCertificateWarning)
        return certify(*args, **kwargs)


def two_digits(X):
    return np.vectorize(lambda v: float(f"{v:.2g}"))(X)


def two_columns_redrawn(X):
    return np.column_stack([normal(1, 8), X[:, 1:-1], normal(1, 9)])


@pytest.mark.parametrize("width", [5, 30, 200])
def test_changed_training_rows_are_refused_and_new_ones_are_not(width):
    X, y, rows = normal(width), flips(), np.random.default_rng(0).permutation(N)
    model = fit(X, y)
    for change in (lambda X: X.round(6), lambda X: X.round(1), two_digits, two_columns_redrawn):
        old, new = change(X), change(normal(width, 1))
        for given in old[rows], old[rows[:50]], np.vstack([old[:150], new[150:]]):
            with pytest.raises(ValueError, match="overlap the rows that fit saw"):
                model.certify(given, flips(1, len(given)))
        assert quietly(model.certify, new, flips(1)).caveats == ()


@pytest.mark.parametrize("width", [1, 2])
def test_a_narrow_table_is_known_as_a_whole(width):
    X, y = normal(width), flips()
    with pytest.raises(ValueError, match="overlap"):
        fit(X, y).certify(X.round(2)[::-1], y[::-1])


def test_sparse_rows():
    X, new = (sparse.random(N, 3000, 0.005, "csr", rng=seed) for seed in (0, 1))
    model = fit(X, flips())
    rounded = sparse.csr_array((X.data.round(2), X.indices, X.indptr), X.shape)[:60]
    for given in rounded, rounded.toarray():
        with pytest.raises(ValueError, match="overlap"):
            model.certify(given, flips()[:60])
    assert quietly(model.certify, new, flips(1)).n_samples == N


@pytest.mark.filterwarnings("ignore:X differs")
def test_keys_neither_hide_old_rows_nor_condemn_new_ones():
    X, y = mixed(), flips()
    model = fit(X, y)
    renamed = X.assign(id=X.id + 1, name=X.name + "x", pain=X.pain.str.upper())[:80]
    with pytest.raises(ValueError, match="overlap"):
        model.certify(renamed.round({"cost": 0, "size": 2}), y[:80])
    assert quietly(model.certify, mixed(1), flips(1)).n_samples == N


def test_a_few_copies_are_suspicious_only_where_values_do_not_repeat():
    def certify(X, new):
        return fit(X, flips()).certify(np.vstack([X[:6], new[6:]]), flips(1))

    with pytest.warns(DataLeakageWarning, match="6 of these 400 rows overlap"):
        certify(normal(8), normal(8, 1))
    assert quietly(certify, normal(8).round(1), normal(8, 1).round(1)).n_repeated == 6


def test_the_labels_betray_rows_that_were_transformed():
    X, y = normal(8), flips()
    with pytest.warns(DataLeakageWarning, match="same labels in the same order"):
        assert fit(X, y).certify(-X, y).caveats
    for regular in np.sort(y), np.arange(N) % 2:  # as a design would have them again
        assert quietly(fit(X, regular).certify, normal(8, 1), regular).caveats == ()


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("name", ["spambase", "mammography", "har"])
def test_natural_duplicates_and_near_duplicates_raise_no_alarm(name):
    data = np.load(SHARED / "data" / f"{name}.npz")
    X, y = data["X"], data["y"].astype(np.int64)
    for seed, n in enumerate([60, 300, 1000, 2500]):
        seen, new = np.split(np.random.default_rng(seed).permutation(len(y)), [n])
        memory = NearCopies.of(X[seen], y[seen])
        for rows in new[:20], new[:n], new[y[new] == 1][:500]:
            assert not memory.among(X[rows])
        assert memory.among(X[seen].round(3))[0].conclusive


def through_csv(X, **options):
    return pd.read_csv(io.StringIO(X.to_csv(index=False, **options)))


def through_json(X, **options):
    return pd.read_json(io.StringIO(X.to_json(**options)))


@pytest.mark.filterwarnings("ignore:.*epoch.*deprecated")
@pytest.mark.parametrize(
    "trip",
    [
        lambda X: X,
        through_csv,
        lambda X: through_csv(X, float_format="%.10g"),
        lambda X: through_json(X, date_format="iso"),
        lambda X: through_json(X, date_format="epoch"),
        lambda X: through_json(X, date_format="epoch", date_unit="ns", orient="records"),
    ],
)
def test_the_table_and_its_bound_rows_give_the_fits_certificate(trip):
    X, y = mixed(), flips()
    model, back = fit(X, y), trip(X)
    rows = np.random.default_rng(0).permutation(model.certification_indices_)
    assert model.certify(back, y) == model.certificate_
    assert model.certify(back.iloc[rows], y[rows]) == model.certificate_
    assert model.certify_per_class(back.iloc[rows], y[rows]) == model.certify_per_class()


@pytest.mark.filterwarnings("ignore:X differs")
@pytest.mark.slow
def test_no_other_table_gets_the_fits_certificate():
    X, y = mixed(), flips()
    model = fit(X, y)
    bound = model.certification_indices_
    a, b = (bound[(y[bound] == label) & X.cost.notna().to_numpy()[bound]][0] for label in (0, 1))
    steps = {"id": 1, "name": "x", "pain": "x", "cost": 0.01, "dose": 1e-5, "size": 1e-4}
    steps |= {"day": pd.Timedelta("1s"), "seen": pd.Timedelta("1h"), "wait": pd.Timedelta("1s")}
    others = [(X.assign(**{k: X[k].mask(X.index == a, X[k] + v)}), y) for k, v in steps.items()]
    swapped = np.arange(N)
    swapped[[a, b]] = b, a
    others += [
        (X, y[swapped]),
        (X.assign(dose=X.dose.to_numpy()[swapped]), y),
        (X.assign(cost=X.cost.mask(X.index == a)), y),
        (X.assign(pain=X.pain.replace({"None": "-", "-": "None"})), y),
    ]
    for table, labels in others:
        for rows in slice(None), bound:
            with pytest.raises(ValueError, match="overlap"):
                model.certify(table.iloc[rows], labels[rows])
    for rows in bound[1:], np.r_[bound[1:], bound[1]], np.r_[bound, bound[0]]:
        with pytest.raises(ValueError, match="overlap"):
            model.certify(X.iloc[rows], y[rows])


@pytest.mark.parametrize("X", [normal(3), sparse.random(N, 50, 0.2, "csr", rng=0)])
def test_the_bound_rows_of_groups(X):
    y, groups = flips(), np.arange(N) // 4
    model = fit(X, y, groups)
    rows = model.certification_indices_[::-1]
    for given in None, groups[rows]:
        assert model.certify(take(X, rows), y[rows], groups=given) == model.certificate_
    with pytest.raises(ValueError, match="these groups"):
        model.certify(take(X, rows), y[rows], groups=np.arange(len(rows)))


def ours():
    return CertifiedClassifier(GaussianNB(), random_state=0)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda X, y: FixedThresholdClassifier(FrozenEstimator(ours().fit(X, y)), threshold=0.45),
        lambda X, y: CalibratedClassifierCV(ours(), cv=2),
        lambda X, y: GridSearchCV(make_pipeline(StandardScaler(), ours()), {}, cv=2),
        lambda X, y: VotingClassifier([("a", GaussianNB()), ("b", ours())]),
        lambda X, y: StackingClassifier([("a", ours())], GaussianNB(), cv=2),
        lambda X, y: OneVsRestClassifier(ours()),
        lambda X, y: BaggingClassifier(ours(), 2, max_features=5, bootstrap=False, random_state=0),
        lambda X, y: with_sampler(RandomOverSampler(random_state=0), ours()),
    ],
)
def test_wrappers_are_looked_through(wrap):
    X, y = normal(8), flips()
    with warnings.catch_warnings(action="ignore"):
        model = wrap(X, y).fit(X, y)
    for given in X[:300:2], X[:300:2].round(3):
        with pytest.raises(ValueError, match="overlap"):
            certify_classifier(model, given, y[:300:2])
    assert quietly(certify_classifier, model, normal(8, 1), flips(1)).caveats == ()


@pytest.mark.parametrize(
    "encoder", [TargetEncoder(), make_column_transformer((TargetEncoder(), [0, 1, 2]))]
)
def test_rows_are_compared_behind_a_step_that_cross_fits(encoder):
    (X, new), y = np.random.default_rng(0).integers(60, size=(2, N, 6)), flips()
    with warnings.catch_warnings(action="ignore"):
        model = make_pipeline(encoder, ours()).fit(X, y)
    with pytest.raises(ValueError, match="100 of these 100 rows overlap"):
        certify_classifier(model, X[:100], y[:100])
    assert quietly(certify_classifier, model, new, flips(1)).caveats == ()


def test_rows_that_cannot_be_compared():
    model = StackingClassifier([("a", GaussianNB())], ours(), cv=2)
    (X, new), y = np.random.default_rng(0).integers(60, size=(2, N, 6)), flips()
    with warnings.catch_warnings(action="ignore"):
        model.fit(X, y)
    with pytest.raises(ValueError, match="same labels in the same order"):
        certify_classifier(model, X, y)
    with pytest.warns(DataLeakageWarning, match="as many rows of each class"):
        certify_classifier(model, X[::-1], y[::-1])
    (caveat,) = quietly(certify_classifier, model, new, flips(1)).caveats
    assert "could not be compared" in caveat


def test_a_frozen_model_brings_its_own_rows():
    frozen = FrozenEstimator(fit(normal(8), flips()))
    with warnings.catch_warnings(action="ignore"):
        model = CertifiedClassifier(frozen).fit(normal(8, 1), flips(1))
    for seed in 0, 1:
        with pytest.raises(ValueError, match="overlap"):
            model.certify(normal(8, seed)[:100].round(3), flips(seed)[:100])
    assert quietly(model.certify, normal(8, 2), flips(2)).caveats == ()


def test_a_bootstrap_does_not_pass_for_natural_duplicates():
    X, y = normal(8), flips()
    with warnings.catch_warnings(action="ignore"):
        model = BaggingClassifier(ours(), 2, random_state=0).fit(X, y)
    with pytest.raises(ValueError, match="overlap"):
        certify_classifier(model, X[:100], y[:100])
    (caveat,) = quietly(certify_classifier, model, normal(8, 1), flips(1)).caveats
    assert "except as exact copies" in caveat


@pytest.mark.parametrize(
    ("names", "respelt"),
    [
        ([f"patient-{i}" for i in range(200)], str.upper),
        ([f"{7_000_000 + i:09}" for i in range(200)], int),
        (np.datetime64("2031-01-01") + np.arange(200), str),
    ],
)
def test_groups_are_known_by_their_hashes_alone(names, respelt):
    old, new = np.repeat(names[:100], 4), np.repeat(names[100:], 4)
    stored = pickle.dumps(fit(normal(3), flips(), old))
    for name in old[::40]:
        assert not any(str(name).encode(code) in stored for code in ("utf-8", "utf-32-le"))
        assert name.tobytes() not in stored
    model, rows = pickle.loads(stored), (normal(3, 1), flips(1))
    assert quietly(model.certify, *rows, groups=new).caveats == ()
    with pytest.raises(ValueError, match="1 of these groups overlap"):
        model.certify(*rows, groups=np.r_[old[:4], new[4:]])
    with pytest.warns(DataLeakageWarning, match="100 of these groups.*another form"):
        model.certify(*rows, groups=[respelt(name) for name in old])


def test_no_cell_that_names_one_row_is_stored():
    X = mixed().assign(name=[f"Person{i}x" for i in range(N)])
    assert b"Person" not in pickle.dumps(fit(X, flips())._fitted_.profile)


@pytest.mark.slow
def test_a_few_near_copies_from_a_long_table():
    X, new = np.split(np.random.default_rng(0).normal(size=(100_200, 8)), [100_000])
    memory = NearCopies.of(X, flips(0, len(X)))
    assert not memory.among(new.round(2))
    for rows in X[1::3][:40], X[-40:]:
        assert memory.among(rows.round(2))[0].conclusive


@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-15), (np.float32, 3e-7)])
def test_the_quick_arcsinh(dtype, error):
    x = np.r_[0, np.geomspace(1e-20, 1e30, 300), -np.geomspace(1e-20, 1e30, 300)].astype(dtype)
    assert arcsinh(x) == pytest.approx(np.arcsinh(x), abs=error, rel=error)


@pytest.mark.slow
def test_a_long_table_is_known_by_every_certification_row():
    X, y = np.random.default_rng(0).normal(size=(12_000, 3)), flips(0, 12_000)
    with warnings.catch_warnings(action="ignore"):
        model = ours().fit(X, y)
    back = through_csv(pd.DataFrame(X), float_format="%.10g").to_numpy()
    assert model.certify(back, y) == model.certificate_
    for row in model.certification_indices_[:6]:
        changed = back.copy()
        changed[row, 0] += 1e-3
        with pytest.raises(ValueError, match="overlap"):
            model.certify(changed, y)
