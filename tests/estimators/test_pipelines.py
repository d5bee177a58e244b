"""Steps ahead of a certified estimator see its training rows alone, or the bound is void."""

import copy
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
import skops.io
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline as with_sampler
from scipy import sparse, stats
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.feature_selection import RFE, SelectKBest, f_classif
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    Normalizer,
    OneHotEncoder,
    StandardScaler,
    TargetEncoder,
)
from sklearn.utils.validation import has_fit_parameter
from support import blobs, small, winner
from torch import nn

import pacbayes_sklearn as pb
from pacbayes_sklearn import CertificateSearch, DataLeakageWarning, get_certificate

pytestmark = pytest.mark.filterwarnings("error::pacbayes_sklearn.DataLeakageWarning")

X, y = blobs(gap=2)
GROUPS = np.arange(len(y)) // 2
GRID = {"estimator__C": [0.5, 2]}


def linear(**params):
    return pb.CertifiedClassifier(LogisticRegression(), **{"random_state": 0, **params})


def training_rows(model, n=200):
    return np.setdiff1d(np.arange(n), winner(model).certification_indices_)


def saw_only_training_rows(scaler, model, table=X):
    rows = training_rows(model, len(table))
    return 0 < len(rows) < len(table) and np.allclose(scaler.mean_, table[rows].mean(axis=0))


class Logged(Pipeline):
    def fit(self, X, y=None, **params):
        self.n_rows_ = len(X)
        return super().fit(X, y, **params)


LAYOUTS = {
    "plain": lambda s: make_pipeline(s, linear()),
    "passthrough": lambda s: Pipeline(
        [("a", "passthrough"), ("b", None), ("s", s), ("m", linear())]
    ),
    "inner steps": lambda s: make_pipeline(make_pipeline(s, PCA(3)), linear()),
    "union": lambda s: make_pipeline(make_union(s, PCA(1)), linear()),
    "inner end": lambda s: make_pipeline(s, make_pipeline(SelectKBest(k=2), linear())),
    "sampler": lambda s: with_sampler(s, RandomOverSampler(), SMOTE(), linear()),
    "subclass": lambda s: Logged([("s", s), ("m", linear())]),
    "frames": lambda s: make_pipeline(s, linear()).set_output(transform="pandas"),
    "frozen": lambda s: make_pipeline(s, FrozenEstimator(PCA(2).fit(blobs(seed=1)[0])), linear()),
    "search at the end": lambda s: make_pipeline(s, GridSearchCV(linear(), GRID, cv=2)),
    "our search at the end": lambda s: make_pipeline(s, CertificateSearch(linear(), GRID)),
    "our search around more steps": lambda s: make_pipeline(
        s, CertificateSearch(make_pipeline(SelectKBest(), linear()), {"selectkbest__k": [2, 3]})
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_users_own_step_is_refitted_and_every_door_agrees(layout):
    scaler, table = StandardScaler(), X.copy()
    model = LAYOUTS[layout](scaler).fit(table, y)
    own = winner(model).certificate_
    assert saw_only_training_rows(scaler, model) and np.array_equal(table, X)
    rows = winner(model).certification_indices_
    k, n = np.sum(model.predict(X[rows]) != y[rows]), len(rows)
    assert own.risk_bound == pytest.approx(stats.beta.isf(0.05 / own.n_candidates, k + 1, n - k))
    assert get_certificate(model) == own == get_certificate(pickle.loads(pickle.dumps(model)))
    assert pb.certify_metrics(model, X, y, ["error"])["error"].bound == pytest.approx(own.bound)
    assert pb.certify_classifier(model, *blobs(gap=2, seed=2)).n_samples == 200


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if "search" not in name])
def test_steps_ignore_the_certification_rows_bit_for_bit(layout):
    a = LAYOUTS[layout](StandardScaler()).fit(X, y)
    rows, X_b, y_b = winner(a).certification_indices_, X.copy(), y.copy()
    X_b[rows], y_b[rows] = 30 * X[rows[::-1]] + 50, np.arange(len(rows)) % 5 == 0
    b = LAYOUTS[layout](StandardScaler()).fit(X_b, y_b)
    assert joblib.hash(a.steps[:-1]) == joblib.hash(b.steps[:-1])
    assert np.array_equal(a.predict_proba(X), b.predict_proba(X))


ESTIMATORS = {
    "erm": lambda: small("erm"),
    "draw": lambda: small("draw"),
    "stochastic": lambda: small("stochastic"),
    "random prior": lambda: small("draw", prior="random"),
    "recursive": lambda: small("recursive"),
    "module": lambda: pb.SelfCertifiedClassifier(nn.Linear(4, 2), max_iter=2, prior_max_iter=5),
    "threshold": lambda: pb.CertifiedThresholdClassifier(LogisticRegression(), target=0.7),
    "abstaining": lambda: pb.CertifiedAbstainingClassifier(LogisticRegression(), max_error=0.3),
    "regressor": lambda: pb.CertifiedRegressor(LinearRegression()),
    "frozen": lambda: pb.CertifiedClassifier(
        FrozenEstimator(LogisticRegression().fit(*blobs(seed=1)))
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_every_estimator_sets_rows_aside_for_the_steps(kind):
    model = make_pipeline(StandardScaler(), ESTIMATORS[kind]().set_params(random_state=0)).fit(X, y)
    assert saw_only_training_rows(model[0], model)
    assert (
        get_certificate(model)
        == model[-1].certificate_
        == model[-1].certify(model[0].transform(X), y)
    )


def test_no_rows_for_the_steps_is_refused():
    with pytest.raises(ValueError, match=r"Pipeline's steps.*prior_fraction="):
        make_pipeline(StandardScaler(), small("draw", prior="random", prior_fraction=0)).fit(X, y)


LEVELS = pd.DataFrame({"town": np.random.default_rng(0).integers(60, size=200), "x": X[:, 0]})


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("steps", "table"),
    [
        ([SelectKBest(k=2), SMOTE(random_state=0)], X),
        ([MaxAbsScaler()], sparse.csc_matrix(X)),
        (
            [TfidfVectorizer()],
            [f"w{int(a * 2)} v{int(b * 2)} id{i}" for i, (a, b) in enumerate(X[:, :2])],
        ),
        (
            [
                make_column_transformer(
                    (TargetEncoder(random_state=0), ["town"]), ("passthrough", ["x"])
                )
            ],
            LEVELS,
        ),
    ],
)
def test_a_pipeline_is_the_same_model_as_a_preprocessor(steps, table):
    outside = with_sampler(*clone(steps), linear()).fit(table, y)
    inside = linear(preprocessor=with_sampler(*steps)).fit(table, y)
    assert outside[-1].risk_certificate_ == inside.risk_certificate_
    assert np.allclose(outside.predict_proba(table), inside.predict_proba(table))
    assert (
        pb.certify_metrics(outside, table, y, ["error"])["error"].bound == inside.certificate_.bound
    )


def test_steps_keep_their_parameters_and_a_cache_changes_nothing(tmp_path):
    model = make_pipeline(StandardScaler(), PCA(2), linear(), memory=str(tmp_path))
    first, second = clone(model).fit(X, y), clone(model).fit(X, y)
    assert saw_only_training_rows(first[0], first) and first[1].random_state is None
    assert first[-1].certificate_ == second[-1].certificate_ == get_certificate(second)
    assert (
        make_pipeline(*model[:2], "passthrough", memory=str(tmp_path)).fit(X, y)[0].n_samples_seen_
        == 200
    )


@pytest.mark.parametrize("routing", [False, True])
def test_groups_and_the_weights_of_an_earlier_step(routing):
    weights, model = np.linspace(1, 9, 200), Pipeline([("s", StandardScaler()), ("m", linear())])
    with config_context(enable_metadata_routing=routing):
        if routing:
            model[0].set_fit_request(sample_weight=True), model[1].set_fit_request(groups=True)
            model.fit(X, y, sample_weight=weights, groups=GROUPS)
        else:
            model.fit(X, y, s__sample_weight=weights, m__groups=GROUPS)
    rows = training_rows(model)
    assert np.allclose(model[0].mean_, np.average(X[rows], axis=0, weights=weights[rows]))
    assert model[1].certificate_.unit == "group" and set(np.bincount(GROUPS[rows])) == {0, 2}


def test_groups_behind_a_sampler():
    model = with_sampler(RandomOverSampler(), linear()).fit(
        X, y, certifiedclassifier__groups=GROUPS
    )
    assert model[-1].certificate_.n_samples == len(model[-1].certification_indices_) / 2


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["loky", "threading"])
@pytest.mark.parametrize("search", [GridSearchCV, CertificateSearch])
@pytest.mark.exhaustive("loky")
def test_a_pipeline_in_a_search_and_in_folds_on_workers(search, backend):
    model = Pipeline([("s", StandardScaler()), ("k", SelectKBest()), ("m", linear())])
    with joblib.parallel_config(backend):
        best = search(model, {"k__k": [1, 2, 3]}, n_jobs=2).fit(X, y).best_estimator_
        folds = cross_validate(best, X, y, n_jobs=2, return_estimator=True, return_indices=True)
    assert saw_only_training_rows(best[0], best) and best[-1].certificate_.n_candidates == 3
    assert get_certificate(best) == best[-1].certificate_
    for fold, rows in zip(folds["estimator"], folds["indices"]["train"], strict=True):
        assert saw_only_training_rows(fold[0], fold, X[rows]) and fold[-1].risk_certificate_ < 0.5


def test_our_search_refits_the_steps_for_each_split():
    model = Pipeline([("s", StandardScaler()), ("m", linear())])
    grid = {"m__random_state": [0, 1], "m__holdout_fraction": [0.3, 0.6]}
    search = CertificateSearch(model, grid).fit(X, y)
    alone = [
        clone(model).set_params(**params, m__n_candidates=4).fit(X, y)[-1].risk_certificate_
        for params in search.results_["params"]
    ]
    assert search.results_["risk_certificate"] == alone and not hasattr(model[0], "mean_")


def test_a_subclass_with_fit_predict():
    class Predicting(pb.CertifiedClassifier):
        def fit_predict(self, X, y):
            return self.fit(X, y).predict(X)

    model = make_pipeline(StandardScaler(), Predicting(LogisticRegression()))
    model.fit_predict(X, y)
    assert saw_only_training_rows(model[0], model)


class OwnLoop(Pipeline):
    def fit(self, X, y):
        self[-1].fit(self[0].fit_transform(X, y), y)
        return self


class InAThread(pb.CertifiedClassifier):
    def fit(self, X, y):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(super().fit, X, y).result()


class Rescaling(pb.CertifiedClassifier):
    def fit(self, X, y):
        return super().fit(2 * X, y)


class Delegating(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.certificate_ = linear().fit(X, y).certificate_
        return self


@pytest.mark.parametrize(
    "model",
    [
        OwnLoop([("s", StandardScaler()), ("m", linear())]),
        pytest.param(
            make_pipeline(StandardScaler(), InAThread(LogisticRegression())),
            marks=pytest.mark.skipif(
                sklearn.__version__.startswith("1.8."),
                reason="only the callback context of 1.9 shows a caller in another thread",
            ),
        ),
        make_pipeline(StandardScaler(), Rescaling(LogisticRegression())),
        make_pipeline(StandardScaler(), Delegating()),
    ],
)
def test_steps_that_cannot_be_refitted_give_the_trivial_bound(model):
    with pytest.warns(DataLeakageWarning, match="Pipeline"):
        assert model.fit(X, y)[-1].certificate_.risk_bound == 1


def behind_a_scaler(meta):
    return make_pipeline(StandardScaler(), meta).fit(X, y)[-1]


def coefficients(model):
    return model.estimator_.coef_


@pytest.mark.parametrize(
    "member",
    [
        lambda: (
            behind_a_scaler(CalibratedClassifierCV(linear(), cv=2))
            .calibrated_classifiers_[0]
            .estimator
        ),
        lambda: behind_a_scaler(OneVsRestClassifier(linear())).estimators_[0],
        lambda: behind_a_scaler(VotingClassifier([("a", linear())], n_jobs=2)).estimators_[0],
        lambda: BaggingClassifier(linear(), n_estimators=1).fit(X, y).estimators_[0],
        lambda: (
            StackingClassifier([("a", LogisticRegression())], linear()).fit(X, y).final_estimator_
        ),
        lambda: RFE(linear(), importance_getter=coefficients).fit(X, y).estimator_,
        lambda: (
            pb.CertifiedClassifier(linear(holdout_fraction=0.5), preprocessor=PCA())
            .fit(X, y)
            .estimator_
        ),
        lambda: (
            TransformedTargetRegressor(
                pb.CertifiedRegressor(LinearRegression()), transformer=StandardScaler()
            )
            .fit(X, y)
            .regressor_
        ),
    ],
)
def test_a_member_whose_rows_were_seen_gets_the_trivial_bound(member):
    with joblib.parallel_config("threading"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*exact copies")  # bagging makes them
        certificate = member().certificate_
    assert certificate.summary().startswith("NOT GUARANTEED") and certificate.risk_bound >= 1


def test_a_member_whose_rows_were_not_seen_keeps_its_bound():
    inner = make_pipeline(StandardScaler(), linear())
    (member,) = make_pipeline(Normalizer(), OneVsRestClassifier(inner)).fit(X, y)[-1].estimators_
    assert member[-1].risk_certificate_ < 0.5
    assert saw_only_training_rows(member[0], member, Normalizer().transform(X))
    assert pb.CertifiedClassifier(inner, random_state=0).fit(X, y).risk_certificate_ < 0.5


def test_steps_that_were_fitted_apart_give_the_trivial_bound():
    scaler = StandardScaler().fit(X)
    assembled = make_pipeline(scaler, linear().fit(scaler.transform(X), y))
    changed = make_pipeline(StandardScaler(), linear()).fit(X, y)
    stored = skops.io.dumps(changed)
    restored = skops.io.loads(stored, trusted=skops.io.get_untrusted_types(data=stored))
    assert get_certificate(restored) == get_certificate(copy.deepcopy(changed))
    changed[0].fit(X)
    for model in assembled, changed:
        with pytest.warns(DataLeakageWarning, match="Fit the whole Pipeline"):
            certificate = pb.Certificate.from_json(get_certificate(model).to_json())
            assert get_certificate(model, per_class=True).balanced.risk_bound == 1
        assert certificate.risk_bound == 1 and certificate.leaked_steps == ("standardscaler",)


class Centring(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.mean_ = X.mean(axis=0)
        return self

    def transform(self, X):
        X -= self.mean_
        return X


@pytest.mark.parametrize(
    "step", [StandardScaler(copy=False), SimpleImputer(copy=False), Centring()]
)
def test_a_step_that_overwrites_the_table_is_refused(step):
    with pytest.raises(ValueError, match=r"works in place.*copy=True"):
        make_pipeline(step, linear()).fit(X.copy(), y)
    table = X.copy()
    later = make_pipeline(StandardScaler(), step, linear()).fit(table, y)
    assert saw_only_training_rows(later[0], later) and np.array_equal(table, X)
    CertificateSearch(make_pipeline(step, linear()), {}).fit(table, y).certify(table, y)
    assert np.array_equal(table, X)


@pytest.mark.parametrize("last", [linear(), small("erm")])
@pytest.mark.parametrize("first", [StandardScaler(), "passthrough"])
def test_a_step_that_uses_its_batch_is_refused(first, last):
    by_batch = FunctionTransformer(lambda rows: rows - rows.mean(axis=0))
    with pytest.raises(ValueError, match="other rows in its batch"):
        make_pipeline(first, by_batch, last).fit(X, y)


@pytest.mark.parametrize("change", [lambda X: X.pop("a"), lambda X: X.update(X - 3)])
def test_a_function_may_overwrite_its_input_if_no_step_learns(change):
    table = pd.DataFrame(X, columns=list("abcd"), copy=True)
    step = FunctionTransformer(lambda X: (change(X), X)[1])
    assert make_pipeline(step, linear()).fit(table, y)[-1].risk_certificate_ < 0.5


def test_a_category_that_no_training_row_has_is_explained():
    with pytest.raises(ValueError, match="handle_unknown"):
        make_pipeline(OneHotEncoder(), linear()).fit(LEVELS[["town"]], y)


def test_repeated_ids_are_noticed_though_a_step_drops_them():
    model = make_pipeline(make_column_transformer((StandardScaler(), ["x"])), linear())
    with pytest.warns(DataLeakageWarning, match="patient_id"):
        model.fit(LEVELS.assign(patient_id=np.arange(200) // 4), y)


def test_rows_that_only_the_steps_make_equal_are_no_copies():
    table = np.c_[X[:, 0] > 1, np.random.default_rng(0).normal(size=200)]
    assert make_pipeline(SelectKBest(k=1), linear()).fit(table, y)[-1].certificate_.n_repeated == 0


@pytest.mark.slow
def test_noise_is_certified_to_have_skill_at_most_delta_of_the_time():
    """Any model's true error is 1/2 here. Selecting among 500 columns on all rows would hide it."""
    n_false, n_runs, delta = 0, 20, 0.2
    for seed in range(n_runs):
        rng = np.random.default_rng(seed)
        model = make_pipeline(SelectKBest(), linear(delta=delta, random_state=seed))
        search = GridSearchCV(model, {"selectkbest__k": [10, 30]}, cv=2)
        search.fit(rng.normal(size=(80, 500)), rng.integers(2, size=80))
        assert winner(search).risk_certificate_ < 1
        n_false += winner(search).risk_certificate_ < 0.5
    assert n_false <= stats.binom.isf(0.01, n_runs, delta)


@pytest.mark.parametrize(
    "model", [linear(), CertificateSearch(linear(), GRID), ESTIMATORS["module"]()]
)
def test_weights_are_refused_with_the_cure(model):
    assert not has_fit_parameter(model, "sample_weight")
    with pytest.raises(TypeError, match=r"certify_metrics.*max_weight=.*class_weight"):
        model.fit(X, y, sample_weight=np.ones(200))


@pytest.mark.parametrize(
    ("model", "warns"),
    [
        (linear(), True),
        (GridSearchCV(linear(), GRID, cv=2), True),
        (GridSearchCV(linear(), GRID, cv=2, scoring="recall"), False),
        (CertificateSearch(linear(), GRID, scoring="balanced_error"), False),
        (linear().set_params(estimator__class_weight="balanced"), False),
        (pb.CertifiedClassifier(GridSearchCV(LogisticRegression(), {}, cv=2, scoring="f1")), False),
        (small("erm", class_weight="balanced"), False),
    ],
)
def test_a_vacuous_error_rate_is_no_news_when_another_metric_is_the_aim(model, warns):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(X, np.arange(200) % 5 == 0)
    vacuous = [w for w in caught if w.category is pb.VacuousCertificateWarning]
    assert len(vacuous) == warns


class KeepsItsMeans:
    """A plain class, so that a clone is a copy with all that it has learnt."""

    def __init__(self):
        self.means = {}

    def fit(self, X, y):
        self.means.update(pd.Series(y).groupby(X["zip"].to_numpy()).mean())
        return self

    def transform(self, X):
        return X["zip"].map(self.means).fillna(0.5).to_frame()


class FillsItsParameter(TransformerMixin, BaseEstimator):
    def __init__(self, columns=None):
        self.columns = columns

    def fit(self, X, y):
        if self.columns is None:
            self.columns = list(X.corrwith(pd.Series(y)).nlargest(2).index)
        return self

    def transform(self, X):
        return X[self.columns]


class DropsInPlace(TransformerMixin, BaseEstimator):
    def fit(self, X, y):
        self.weak_ = list(X.corrwith(pd.Series(y)).sort_values().index[:-2])
        return self

    def transform(self, X):
        X.drop(columns=self.weak_, inplace=True)
        return X


class Selects:
    def __init__(self, columns):
        self.columns = columns

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X[self.columns]


def with_zip_codes():
    return pd.DataFrame(X, columns=list("abcd")).assign(zip=np.arange(len(y)) % 150)


@pytest.mark.parametrize("step", [KeepsItsMeans, FillsItsParameter, DropsInPlace])
def test_a_hand_written_step_that_cannot_forget_the_certification_rows_is_refused(step):
    with pytest.raises(ValueError, match=r"preprocessor=|works in place"):
        make_pipeline(step(), linear()).fit(with_zip_codes(), y)


def test_a_plain_class_that_keeps_nothing_is_served():
    table = with_zip_codes()
    own = make_pipeline(Selects(["a", "b"]), linear()).fit(table, y)[-1]
    assert own.risk_certificate_ == pytest.approx(
        linear().fit(table[["a", "b"]], y).risk_certificate_
    )


@pytest.mark.parametrize("change", ["shared", "passthrough", "setting"])
def test_a_step_that_changed_after_the_fit_voids_the_certificate(change):
    texts = [f"{'good' if label else 'poor'} word{i}" for i, label in enumerate(y)]
    words = CountVectorizer()
    model = make_pipeline(words, MaxAbsScaler(), linear()).fit(texts, y)
    assert get_certificate(model).bound < 0.1
    if change == "shared":
        make_pipeline(words, linear().set_params(random_state=1)).fit(texts, y)
    elif change == "passthrough":
        model.set_params(maxabsscaler="passthrough")
    else:
        model.set_params(countvectorizer__lowercase=False)
    with pytest.warns(DataLeakageWarning):
        assert get_certificate(model).bound == 1


def test_a_step_that_depends_on_its_batch_is_refused_ahead_of_a_certificate_search():
    centred = FunctionTransformer(lambda rows: rows - rows.mean(axis=0))
    with pytest.raises(ValueError, match="other rows in its batch"):
        make_pipeline(centred, CertificateSearch(linear(), GRID)).fit(X, y)


class Strongest(FunctionTransformer):
    """It inherits a tag which says that it needs no fit."""

    def fit(self, X, y):
        self.columns_ = np.argsort(-f_classif(X, y)[0])[:50]
        return self

    def transform(self, X):
        return X[:, self.columns_]


def test_a_step_that_inherits_the_tags_of_a_stateless_one_is_fitted_again():
    noise = np.random.default_rng(0).normal(size=(200, 2000))
    inside = linear(preprocessor=Strongest()).fit(noise, y).risk_certificate_
    assert make_pipeline(Strongest(), linear()).fit(noise, y)[-1].risk_certificate_ == inside


class ZipMeans(TransformerMixin, BaseEstimator):
    shared = {}  # noqa: RUF012

    def __init__(self, own=None):
        self.own = own

    def fit(self, X, y):
        means = self.shared if self.own is None else self.own
        means.update(pd.Series(y).groupby(X[:, 0]).mean())
        return self

    def transform(self, X):
        means = self.shared if self.own is None else self.own
        return np.array([[means.get(code, 0.5)] for code in X[:, 0]])


@pytest.mark.parametrize("own", [None, {}])
def test_a_step_that_fills_a_dict_which_its_clone_inherits_is_refused(own):
    codes = np.arange(200)[:, None]  # a second fit on fewer rows would change no entry
    with pytest.raises(ValueError, match="may keep what it learnt"):
        make_pipeline(ZipMeans(own), linear()).fit(codes, y)


@pytest.mark.parametrize("folds", [5, KFold(shuffle=True)])
def test_the_seed_fixes_a_target_encoders_folds(folds):
    if not isinstance(folds, int) and sklearn.__version__.startswith("1.8"):
        pytest.skip("it takes only a number")
    codes = np.random.default_rng(0).integers(20, size=(200, 1))
    first, second = (make_pipeline(TargetEncoder(cv=folds), linear()) for _ in range(2))
    for pipeline in first, second:
        assert get_certificate(pipeline.fit(codes, y)) == pipeline[-1].certificate_
        assert pipeline[0].cv is folds
    assert np.array_equal(first[-1].estimator_.coef_, second[-1].estimator_.coef_)


def test_a_step_that_overwrites_the_table_through_a_view_is_refused():
    flatten = FunctionTransformer(lambda rows: rows.reshape(len(rows), -1))
    with pytest.raises(ValueError, match="works in place"):
        make_pipeline(flatten, MaxAbsScaler(copy=False), linear()).fit(X.reshape(-1, 2, 2) + 0, y)


class Chooses(TransformerMixin, BaseEstimator):
    def __init__(self, columns=None):
        self.columns = columns

    def transform(self, X):
        return X[:, self.columns]


def best_columns(X, y):
    return SelectKBest(k=2).fit(X, y).get_support(indices=True)


class InAHelper(Chooses):
    def _choose(self, X, y):
        self.columns = best_columns(X, y)

    def fit(self, X, y):
        if self.columns is None:
            self._choose(X, y)
        return self


class BySetParams(Chooses):
    def fit(self, X, y):
        return self.set_params(columns=best_columns(X, y)) if self.columns is None else self


class InAList(Chooses):
    def fit(self, X, y):
        if not self.columns:
            self.columns.extend(best_columns(X, y))
        return self


@pytest.mark.parametrize("step", [InAHelper(), BySetParams(), InAList([])])
def test_a_step_that_changes_its_parameter_in_another_way_is_refused(step):
    with pytest.raises(ValueError, match="may keep what it learnt"):
        make_pipeline(step, linear()).fit(X, y)


class LearnsInFitTransform(FunctionTransformer):
    def fit_transform(self, X, y=None):
        self.n_rows_ = len(X)
        return X.copy()


def test_a_step_that_learns_only_in_fit_transform_is_fitted_again():
    pipeline = make_pipeline(LearnsInFitTransform(), linear()).fit(X, y)
    assert pipeline[0].n_rows_ == len(y) - len(pipeline[-1].certification_indices_)
