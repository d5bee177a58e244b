"""certify, per-class certificates, groups, repeated rows and other classifiers."""

import pickle
import warnings

import numpy as np
import pytest
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline as with_sampler
from scipy import sparse, stats
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import blobs, every_kind, small

from pacbayes_sklearn import (
    CertificateSearch,
    CertificateWarning,
    DataLeakageWarning,
    VacuousCertificateWarning,
    certify_classifier,
    certify_predictions,
)

X, y = blobs(gap=2)
X_new, y_new = blobs(300, gap=2, seed=1)


def clopper_pearson(wrong, delta):
    return pytest.approx(stats.beta.isf(delta, wrong.sum() + 1, (~wrong).sum()))


@every_kind
@pytest.mark.exhaustive("recursive")
def test_the_same_table_restates_the_fit(kind):
    model = small(kind).fit(X, y)
    before = pickle.dumps(model)
    assert model.certify(X.tolist(), y.astype(np.int32)) == model.certificate_
    strict = model.certify(np.asfortranarray(X), y, delta=1e-4)
    assert strict.verify() and strict.delta == 1e-4
    assert vars(strict.evidence).get("beta") == vars(model.certificate_.evidence).get("beta")
    assert strict.risk_bound > model.risk_certificate_
    assert pickle.dumps(model) == before


@every_kind
def test_new_rows_get_a_test_set_bound(kind):
    model = small(kind, n_candidates=4).fit(X, y)
    certificate = model.certify(X_new, y_new, delta=0.02)
    assert certificate.risk_bound == clopper_pearson(model.predict(X_new) != y_new, 0.005)


def test_candidates_share_delta():
    assert small("erm", n_candidates=5).fit(X, y).risk_certificate_ == pytest.approx(
        small("erm", delta=0.01).fit(X, y).risk_certificate_
    )


@pytest.mark.parametrize(
    ("rows", "labels", "count"),
    [
        (X[::-1], y[::-1], 200),
        (X, 1 - y, 200),
        (X[:90].astype(np.float32), y[:90], 90),
        (sparse.csr_matrix(X[:90]), y[:90], 90),
        (np.vstack([X[:40], X_new[:60]]), np.r_[y[:40], y_new[:60]], 40),
        (np.vstack([X, blobs(5000, seed=2)[0]]), np.r_[y, blobs(5000, seed=2)[1]], 200),
    ],
)
def test_overlap_is_refused_with_its_count(rows, labels, count):
    model = small("erm").fit(X, y)
    with pytest.raises(ValueError, match=f"{count} of these .* overlap.*check_overlap=False"):
        model.certify(rows, labels)
    with pytest.warns(DataLeakageWarning, match="overlap"):
        assert model.certify(rows, labels, check_overlap=False).n_repeated == count


@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.DataLeakageWarning")
def test_natural_duplicates_pass_but_the_shuffled_table_does_not():
    coarse = X.round()[:, :2]
    model = small("erm").fit(coarse, y)
    assert model.certify(X_new.round()[:, :2], y_new).n_repeated > 250
    doubled, labels = np.vstack([X, X]), np.r_[y, y]
    with pytest.raises(ValueError, match="overlap"):
        small("erm").fit(doubled, labels).certify(doubled[::-1], labels[::-1])


@pytest.mark.filterwarnings("ignore:100 of 300 rows have labels")
def test_labels_in_another_encoding_are_refused_and_new_ones_are_errors():
    model = small("erm").fit(X, y)
    with pytest.raises(ValueError, match="Encode them as for the model"):
        model.certify(X_new, np.where(y_new, "yes", "no"))
    assert model.certify(X_new, y_new.astype(str)).bound == model.certify(X_new, y_new).bound
    labels = np.where(np.arange(300) < 100, 7, y_new)
    assert model.certify(X_new, labels).n_errors == np.sum(model.predict(X_new) != labels)
    with pytest.raises(ValueError, match="other than the model's classes"):
        model.certify_per_class(X_new, labels)


def frauds(n=800, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.random(n) < 0.06
    return rng.normal(size=(n, 4)) + 0.9 * y[:, None], np.where(y, "fraud", "fine")


@pytest.mark.parametrize("fresh", [False, True])
def test_class_certificates_split_delta(fresh):
    X, y = frauds()
    model = small("erm", class_weight="balanced", n_candidates=2).fit(X, y)
    X, y = (
        frauds(seed=1)
        if fresh
        else (X[model.certification_indices_], y[model.certification_indices_])
    )
    result = model.certify_per_class(X, y) if fresh else model.certify_per_class()
    assert list(result) == ["fine", "fraud"]
    for label, certificate in result.items():
        assert certificate.risk_bound == clopper_pearson(
            model.predict(X[y == label]) != label, 0.0125
        )
    pooled = certify_predictions(y, model.predict(X), "balanced_error", n_candidates=2)
    assert result.balanced.bound == pytest.approx(pooled["balanced_error"].bound)
    assert result.balanced.bound < np.mean([*map(float, result.values())])


@every_kind
@pytest.mark.exhaustive("recursive")
def test_a_class_without_bound_rows_gets_one(kind):
    y3 = y.copy()
    model = small(kind, **({"prior_fraction": 0.2} if kind == "recursive" else {}))
    params = {"holdout_fraction": 0.5} if kind == "erm" else {"prior_fraction": 0.3}
    model.set_params(**params).fit(X, y)
    y3[np.setdiff1d(np.arange(200), model.certification_indices_)[0]] = 2
    result = model.fit(X, y3).certify_per_class()
    assert (result[2].risk_bound, result[2].n_samples, result[2].empirical_risk) == (1, 0, None)
    assert result.balanced.verify() and result[0].risk_bound < 1
    assert result[0].kl is None or result[0].kl > 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["erm", "draw"])
@pytest.mark.parametrize(
    "help_",
    [
        {"class_weight": "balanced"},
        {"class_weight": {"fraud": 15}},
        {"preprocessor": with_sampler(StandardScaler(), SMOTE(k_neighbors=2))},
        {"preprocessor": RandomOverSampler()},
    ],
)
@pytest.mark.exhaustive("recursive", "stochastic", "draw")
def test_a_rare_class_can_be_helped(kind, help_):
    (X, y), (X_test, y_test) = frauds(), frauds(4000, seed=1)
    with pytest.warns(VacuousCertificateWarning, match="largest class"):
        plain = small(kind).fit(X, y)
    assert f"{np.mean(y == 'fraud'):.2%}" in plain.certificate_.summary()
    helped = small(kind, **help_).fit(X, y)
    recalls = [np.mean(m.predict(X_test[y_test == "fraud"]) == "fraud") for m in (plain, helped)]
    assert recalls[1] > recalls[0] + 0.2
    assert helped.certificate_.n_samples == plain.certificate_.n_samples


def test_a_clean_fit_is_silent():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert small("draw").fit(X, y).certificate_.caveats == ()


@every_kind
def test_oversampling_before_fit_is_loud(kind):
    X, y = RandomOverSampler(random_state=0).fit_resample(*frauds(300))
    with pytest.warns(DataLeakageWarning, match="as after a join or oversampling"):
        model = small(kind).fit(X, y)
    rows = model.certification_indices_
    first = {tuple(row) for row in np.delete(X, rows, axis=0)}
    copies = sum(tuple(row) in first for row in X[rows]) if first else len(X) - 300
    assert model.certificate_.n_repeated == copies
    assert f"{len(X) - 300} of the {len(X)} rows" in model.certificate_.caveats[0]


def test_copies_among_new_rows_are_loud():
    with pytest.warns(DataLeakageWarning, match="as after a join"):
        small("erm").fit(X, y).certify(np.tile(X_new[:30], (5, 1)), np.tile(y_new[:30], 5))


@every_kind
def test_groups_are_split_and_counted(kind):
    groups = np.array([f"patient {i % 40}" for i in range(200)])
    model = small(kind).fit(X, y, groups=groups)
    rows, certificate = model.certification_indices_, model.certificate_
    assert not set(groups[rows]) & set(np.delete(groups, rows))
    assert certificate.n_samples == len(set(groups[rows]))
    assert "new group" in " ".join(certificate.summary().split())
    assert model.certify(X, y) == model.certify(X, y, groups=groups) == certificate
    with pytest.raises(ValueError, match="these groups"):
        model.certify(X, y, groups=np.arange(200) // 20)
    assert model.certify(X_new, y_new, groups=np.arange(300) // 10).n_samples == 30
    with pytest.raises(ValueError, match="Pass groups="):
        model.certify(X_new, y_new, check_overlap=False)
    with pytest.raises(ValueError, match="40 of these groups overlap"):
        model.certify(X_new[:200], y_new[:200], groups=groups)


@pytest.mark.filterwarnings("ignore:groups puts")
def test_bad_groups():
    for groups, message in [
        ([1] * 200, "only one group"),
        ([1, None] * 100, "missing"),
        ([1], "200"),
    ]:
        with pytest.raises(ValueError, match=message):
            small("erm").fit(X, y, groups=groups)


def test_any_classifier():
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    certificate = certify_classifier(model, X_new, y_new, delta=0.01)
    assert certificate.risk_bound == clopper_pearson(model.predict(X_new) != y_new, 0.01)
    looser = certify_classifier(model, X_new, y_new, delta=0.01, bound="chernoff")
    assert looser.risk_bound > certificate.risk_bound
    texts = make_pipeline(CountVectorizer(), LogisticRegression()).fit(["good", "bad"], [1, 0])
    assert certify_classifier(texts, ["so good", "so bad", "bad"], [1, 0, 1]).n_errors == 1
    with pytest.raises(NotFittedError):
        certify_classifier(LogisticRegression(), X, y)
    with pytest.raises(TypeError, match="classifier"):
        certify_classifier(LinearRegression().fit(X, y), X, y)
    with pytest.raises(ValueError, match="bound must be"):
        certify_classifier(model, X, y, bound="kl")


@pytest.mark.parametrize(
    "model",
    [
        small("erm"),
        make_pipeline(StandardScaler(), small("erm")),
        CertificateSearch(small("erm"), {"dropout": [0.0]}),
    ],
)
def test_training_rows_are_refused_through_wrappers(model):
    with pytest.raises(ValueError, match="overlap"):
        certify_classifier(model.fit(X, y), X[::-1], y[::-1])
    with pytest.warns(CertificateWarning, match="overlap"):
        overruled = certify_classifier(model, X[::-1], y[::-1], check_overlap=False)
    assert overruled.n_repeated == len(y)
    assert any("overlap" in caveat for caveat in overruled.caveats)
