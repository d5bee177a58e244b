"""Searches, and reading certificates out of them."""

import pickle
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    HalvingGridSearchCV,
    HalvingRandomSearchCV,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
    cross_validate,
)
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from support import SHARED, blobs, needs_shared, small, winner

from pacbayes_sklearn import (
    CertifiedClassifier,
    CertifiedThresholdClassifier,
    DataLeakageWarning,
    SelfCertifiedMLPClassifier,
)
from pacbayes_sklearn._nn.train import learner
from pacbayes_sklearn.model_selection import CertificateSearch, certificate_scorer, get_certificate

X, y = blobs(gap=2)
SCALES = {"prior_scale": [10.0, 0.001, 3.0]}
DEPTHS = {"estimator__max_depth": [1, 3]}
ALPHAS = {"estimator__alpha": [0, 1]}
DROPOUTS = {"dropout": [0.0, 0.1, 0.2]}


def trees(**params):
    return CertifiedClassifier(DecisionTreeClassifier(), random_state=0, **params)


def paid(certificate, count):
    k, n = certificate.n_errors, certificate.n_samples
    return certificate.n_candidates == count and certificate.risk_bound == pytest.approx(
        stats.beta.isf(0.05 / count, k + 1, n - k)
    )


@pytest.mark.slow
@pytest.mark.parametrize("scoring", [certificate_scorer, "accuracy"])
def test_grid_search_picks_the_narrow_prior(scoring):
    search = GridSearchCV(small("draw"), SCALES, scoring=scoring, cv=2).fit(X, y)
    assert search.best_params_ == {"prior_scale": 0.001}
    certificate = get_certificate(search)
    assert certificate.n_candidates == 3 and certificate == get_certificate(search)
    assert certificate == search.best_estimator_.certificate_


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "count"),
    [
        (small("erm"), 1),
        (make_pipeline(Normalizer(), "passthrough", small("erm")), 1),
        (make_pipeline(make_column_transformer((FunctionTransformer(), [0, 1])), small("erm")), 1),
        (GridSearchCV(small("erm"), DROPOUTS, cv=2), 3),
        (GridSearchCV(small("erm", n_candidates=3), DROPOUTS, cv=2), 9),
        (GridSearchCV(small("erm"), DROPOUTS, cv=2, n_jobs=2), 3),
        (CertificateSearch(small("erm", n_candidates=3), DROPOUTS), 9),
        (GridSearchCV(GridSearchCV(small("erm"), DROPOUTS, cv=2), ALPHAS, cv=2), 6),
        (HalvingRandomSearchCV(small("erm"), DROPOUTS, n_candidates=3, cv=2, random_state=0), 3),
        (GridSearchCV(small("erm", n_candidates=5), DROPOUTS, cv=2), 15),
        (RandomizedSearchCV(small("erm"), {"dropout": stats.uniform(0, 0.5)}, n_iter=4, cv=2), 4),
        (HalvingGridSearchCV(small("erm"), DROPOUTS, cv=2, factor=2, random_state=0), 3),
        (make_pipeline(Normalizer(), GridSearchCV(small("erm"), DROPOUTS, cv=2)), 3),
        (CertificateSearch(small("erm"), DROPOUTS), 3),
        (CertificateSearch(small("erm", n_candidates=2), DROPOUTS), 6),
        (GridSearchCV(CertificateSearch(small("erm"), DROPOUTS), ALPHAS, cv=2), 6),
    ],
)
@pytest.mark.exhaustive("model(5|7|9|10|15)-")
def test_candidates_are_paid_for_once(model, count):
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataLeakageWarning)
        assert paid(get_certificate(model.fit(X, y)), count)
    own = winner(model)
    assert paid(own.certificate_, count) and own.risk_certificate_ == own.certificate_.risk_bound
    assert own.certify_per_class()[0].n_candidates == count and type(own.n_candidates) is int
    assert get_certificate(model, per_class=True)[0].n_candidates == count


def test_a_winner_certifies_its_own_table_with_the_count_and_new_rows_without():
    search = GridSearchCV(trees(n_candidates=2), DEPTHS, cv=2).fit(X, y)
    own = search.best_estimator_
    assert paid(own.certify(X, y), 4) and paid(own.certify(*blobs(gap=2, seed=1)), 2)
    assert paid(clone(own).fit(X, y).certificate_, 4) and search.estimator.n_candidates == 2


def test_a_search_counts_in_each_fold_but_not_in_a_fit_by_hand():
    search = GridSearchCV(trees(), DEPTHS, cv=2)
    folds = cross_validate(search, X, y, cv=2, return_estimator=True)["estimator"]
    assert all(paid(fold.best_estimator_.certificate_, 2) for fold in folds)
    chosen = search.set_params(refit=False).fit(X, y).best_params_
    assert paid(trees(n_candidates=2).set_params(**chosen).fit(X, y).certificate_, 2)


def test_a_search_among_frozen_winners_multiplies():
    frozen = FrozenEstimator(GridSearchCV(trees(), DEPTHS, cv=2).fit(X, y).best_estimator_)
    search = GridSearchCV(Pipeline([("model", frozen)]), {"model": [frozen, frozen]}, cv=2)
    assert paid(get_certificate(search.fit(X, y)), 4)


def test_a_threshold_is_chosen_for_the_count_of_its_search():
    model = CertifiedThresholdClassifier(LogisticRegression(), target=0.8, random_state=0)
    search = GridSearchCV(model, {"estimator__C": [1, 2, 3]}, cv=2).fit(X, y)
    alone = clone(model).set_params(n_candidates=3, **search.best_params_).fit(X, y)
    assert search.best_estimator_.certificate_.bound == alone.certificate_.bound >= 0.8


class Adaptive(GridSearchCV):
    def _run_search(self, evaluate):
        score = evaluate([{"holdout_fraction": 0.5}])["mean_test_score"][0]
        evaluate([{"holdout_fraction": score / 2}])


class HomeMade(ClassifierMixin, BaseEstimator):
    def __init__(self, estimator, param_distributions=None):
        self.estimator, self.param_distributions = estimator, param_distributions

    def fit(self, X, y):
        self.best_estimator_ = clone(self.estimator).fit(X, y)
        return self


@pytest.mark.parametrize("search", [Adaptive(trees(), {}, cv=2), HomeMade(trees())])
def test_an_adaptive_search_gets_the_trivial_bound(search):
    with pytest.warns(DataLeakageWarning, match="adaptive.*inside CertifiedClassifier"):
        own = search.fit(X, y).best_estimator_
        assert own.risk_certificate_ == own.certify(X, y).risk_bound == 1
        assert get_certificate(search) == own.certificate_
    assert own.certify(*blobs(gap=2, seed=1)).risk_bound < 0.3


@pytest.mark.slow
def test_what_cannot_be_accounted_for():
    for search, message in [
        (GridSearchCV(small("erm"), {"delta": [0.01, 0.5]}, cv=2), "varies delta"),
        (GridSearchCV(small("erm"), DROPOUTS, cv=2, refit=False), "refit=True"),
    ]:
        with pytest.raises(ValueError, match=message):
            get_certificate(search.fit(X, y))
    refronted = make_pipeline(Normalizer(), FrozenEstimator(small("erm").fit(X, y)))
    for wrapper in (
        BaggingClassifier(small("erm")),
        TunedThresholdClassifierCV(small("erm")),
        refronted,
    ):
        with pytest.raises(TypeError, match="certify_classifier"):
            get_certificate(wrapper)
    for unfitted in (
        small("erm"),
        GridSearchCV(small("erm"), {}),
        CertificateSearch(small("erm"), {}),
    ):
        with pytest.raises(NotFittedError):
            get_certificate(unfitted)


@pytest.mark.parametrize("cv", [GroupKFold(2), [(np.arange(100), np.arange(100, 200))]])
def test_groups_that_never_reach_the_classifier_void_its_certificate(cv):
    search = GridSearchCV(trees(), DEPTHS, cv=cv)
    with pytest.warns(DataLeakageWarning, match="split by group"):
        search.fit(X, y, groups=np.arange(200) // 4)
        assert search.best_estimator_.risk_certificate_ == get_certificate(search).risk_bound == 1


def test_groups_that_reach_the_classifier_are_counted():
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(trees().set_fit_request(groups=True), DEPTHS, cv=GroupKFold(2))
        own = search.fit(X, y, groups=np.arange(200) // 4).best_estimator_.certificate_
    assert own.unit == "group" and own.n_candidates == 2 and own.risk_bound < 1
    search = CertificateSearch(small("erm"), DROPOUTS).fit(X, y, groups=np.arange(200) // 4)
    assert search.certificate_.unit == "group"


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["", "net__"])
@pytest.mark.exhaustive
def test_search_equals_separate_fits_and_trains_each_prior_once(prefix, monkeypatch):
    model = Pipeline([("log", FunctionTransformer(np.arcsinh)), ("net", small("draw"))])
    model = model if prefix else model[-1]
    grid = {**SCALES, "prior_fraction": [0.3, 0.5], "bound": ["binomial", "kl", "catoni"]}
    calls, train = [], learner.Trainer
    monkeypatch.setattr(learner, "Trainer", lambda *args: calls.append(1) or train(*args))
    search = CertificateSearch(model, {prefix + k: v for k, v in grid.items()}).fit(X, y)
    assert len(calls) == 4  # two fractions, with and without the error estimate for Catoni's β

    alone = [
        clone(model).set_params(**params, **{prefix + "n_candidates": 18}).fit(X, y)
        for params in search.results_["params"]
    ]
    bounds = [get_certificate(one).risk_bound for one in alone]
    assert search.results_["risk_certificate"] == bounds
    assert search.risk_certificate_ == min(bounds) == get_certificate(search).risk_bound
    assert get_certificate(search.best_estimator_).risk_bound == min(bounds)
    restored = pickle.loads(pickle.dumps(search))
    assert np.array_equal(restored.predict_proba(X), alone[search.best_index_].predict_proba(X))


@pytest.mark.parametrize("second", [CertificateSearch, lambda *args: GridSearchCV(*args, cv=2)])
def test_a_search_from_an_earlier_winner_pays_for_both(second):
    winner = CertificateSearch(small("erm"), {"random_state": [0, 1, 2]}).fit(X, y).best_estimator_
    assert paid(get_certificate(second(winner, DROPOUTS).fit(X, y)), 9)


def test_a_failed_search_leaves_nothing_behind():
    search = CertificateSearch(small("draw"), SCALES).fit(X, y)
    for grid in ({"prior_scale": [0.1, -1]}, {"delta": [0.1, 0.2]}, []):
        with pytest.raises(ValueError):
            search.set_params(param_grid=grid).fit(X, y)
        assert not hasattr(search, "risk_certificate_")


@pytest.mark.slow
@pytest.mark.parametrize("grid", [SCALES, {**SCALES, "prior_dropout": [0.0, 0.2]}])
@pytest.mark.parametrize("backend", ["loky", "threading", "dask"])
@pytest.mark.exhaustive
def test_workers_do_not_change_a_search(grid, backend):
    from distributed import Client

    serial = CertificateSearch(small("stochastic"), grid).fit(X, y)
    search = clone(serial).set_params(n_jobs=2)
    if backend == "dask":
        local = {"n_workers": 2, "processes": False, "dashboard_address": None}
        with Client(host="127.0.0.1", protocol="tcp://", **local), joblib.parallel_config("dask"):
            search.fit(X, y)
    else:
        with joblib.parallel_config(backend):
            search.fit(X, y)
    assert search.results_ == serial.results_ and search.certificate_ == serial.certificate_


@pytest.mark.slow
@needs_shared
@pytest.mark.exhaustive
def test_adult_as_pandas_reads_it():
    frame = pd.read_csv(SHARED / "data" / "adult.csv")
    labels = frame.pop("income")
    pipeline = Pipeline([("net", SelfCertifiedMLPClassifier(effort="fast", random_state=0))])
    grid = {"net__prior_scale": [0.001, 0.03]}
    search = GridSearchCV(pipeline, grid, scoring=certificate_scorer, cv=2)
    certificate = get_certificate(search.fit(frame[:26_000], labels[:26_000]))
    assert (certificate.n_candidates, certificate.caveats) == (2, ())
    assert certificate.risk_bound < 0.17
    assert np.mean(search.predict(frame[26_000:]) != labels[26_000:]) < 0.17


def test_results_load_into_a_frame(capsys):
    grid = [{"estimator__max_depth": [1, 3]}, {"bound": ["chernoff"]}]
    search = CertificateSearch(trees(), grid, verbose=1).fit(X, y)
    frame = pd.DataFrame(search.cv_results_)
    assert frame["param_estimator__max_depth"].isna().tolist() == [False, False, True]
    assert frame["rank_test_score"].tolist() == stats.rankdata(frame["risk_certificate"]).tolist()
    assert frame["mean_test_score"].max() == search.best_score_ == -search.risk_certificate_
    assert (frame["mean_fit_time"] > 0).all() and "search: 100%" in capsys.readouterr().err


def test_equal_learners_are_trained_once(monkeypatch):
    calls, fit = [], DecisionTreeClassifier.fit
    monkeypatch.setattr(DecisionTreeClassifier, "fit", lambda *a: calls.append(1) or fit(*a))
    grid = {"estimator__max_depth": [1, 3], "bound": ["binomial", "chernoff"]}
    CertificateSearch(trees(preprocessor=FunctionTransformer(lambda a: a)), grid).fit(X, y)
    assert len(calls) == 2


def test_a_failed_candidate_still_takes_its_share():
    grid = {"estimator__max_depth": [-1, 2], "holdout_fraction": [0.5, 7]}
    with pytest.warns(FitFailedWarning, match="3 of 4 candidates failed"):
        search = CertificateSearch(trees(), grid, error_score=np.nan).fit(X, y)
    assert paid(search.certificate_, 4) and paid(get_certificate(search), 4)
    assert search.cv_results_["rank_test_score"].tolist() == [2, 2, 1, 2]
    assert np.isnan(search.cv_results_["mean_test_score"]).sum() == 3
    with pytest.raises(ValueError, match="All 1 candidates failed"):
        search.set_params(param_grid={"estimator__max_depth": [-1]}).fit(X, y)


def test_ranking_by_the_balanced_certificate():
    rng = np.random.default_rng(0)
    rare = rng.random(2000) < 0.05
    table = rng.normal(size=(2000, 2)) + rare[:, None]
    model = CertifiedClassifier(LogisticRegression(), random_state=0)
    search = CertificateSearch(model, {"estimator__class_weight": [None, "balanced"]})
    assert search.fit(table, rare).best_index_ == 0
    assert search.set_params(scoring="balanced_error").fit(table, rare).best_index_ == 1
    rows = search.best_estimator_.certification_indices_
    wrong = (search.predict(table[rows]) != rare[rows], rare[rows])
    each = [wrong[0][wrong[1] == c] for c in (False, True)]
    by_union = np.mean([stats.beta.isf(0.05 / 4, w.sum() + 1, (~w).sum()) for w in each])
    rare_alone = stats.beta.isf(0.05 / 2, each[1].sum() + 1, (~each[1]).sum())
    assert (each[0].mean() + rare_alone) / 2 - 0.005 < -search.best_score_ < by_union
    assert search.certify_per_class().balanced.risk_bound == -search.best_score_


def test_a_search_certifies_through_its_pipeline():
    model = Pipeline([("squash", FunctionTransformer(np.arcsinh)), ("trees", trees())])
    search = CertificateSearch(model, {"trees__estimator__max_depth": [1, 3]}).fit(X, y)
    assert search.certify(X, y) == search.certificate_
    X_new, y_new = blobs(gap=2, seed=1)
    fresh = search.certify(X_new, y_new)
    assert paid(fresh, 1) and fresh.n_errors == np.sum(search.predict(X_new) != y_new)
    assert search.certify_per_class(X_new, y_new).balanced.n_samples == 200
    with pytest.raises(ValueError, match="overlap"):
        search.certify(X[:150], y[:150])


@pytest.mark.parametrize(
    "model",
    [
        small("draw", preprocessor=StandardScaler(copy=False)),
        CertifiedClassifier(make_pipeline(StandardScaler(copy=False), LogisticRegression())),
    ],
)
def test_steps_that_work_in_place_leave_the_table_alone(model):
    table = 50 + 9 * X
    search = CertificateSearch(model, {"random_state": [0, 1]}).fit(table, y)
    search.predict(table)
    assert np.array_equal(table, 50 + 9 * X)


def test_seeds_that_are_searched_each_get_their_own_split():
    search = CertificateSearch(trees(), {"random_state": [0, 1, 2]}).fit(X, y)
    alone = [trees(n_candidates=3).set_params(random_state=s).fit(X, y) for s in range(3)]
    assert search.results_["risk_certificate"] == [model.risk_certificate_ for model in alone]
