"""Class scores: never margins between pairs of classes, and never tied by saturation."""

import copy
import pickle

import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    HistGradientBoostingClassifier,
    StackingClassifier,
)
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from pacbayes_sklearn import (
    CertifiedAbstainingClassifier,
    CertifiedClassifier,
    CertifiedThresholdClassifier,
    to_onnx,
)
from pacbayes_sklearn._data.scores import class_margins, class_scores

WRAPPERS = {
    "bare": lambda svc: svc,
    "pipeline": lambda svc: make_pipeline(StandardScaler(), svc),
    "search": lambda svc: GridSearchCV(make_pipeline(svc), {"svc__C": [1]}, cv=2),
    "stack": lambda svc: StackingClassifier([("nb", GaussianNB())], svc, cv=2),
    "selection": lambda svc: RFE(svc, n_features_to_select=2),
    "one against the rest": OneVsRestClassifier,
    "boosting": lambda svc: AdaBoostClassifier(svc, n_estimators=2, random_state=0),
    "ours": lambda svc: CertifiedClassifier(svc, random_state=0),
}


def three(n_classes=3, n=300):
    return make_blobs(n, centers=n_classes, cluster_std=2.0, random_state=1)


@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.VacuousCertificateWarning")
@pytest.mark.parametrize("n_classes", [3, 4])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_pairwise_margins_become_what_scikit_learn_gives_for_each_class(wrapper, n_classes):
    X, y = three(n_classes, 120)
    pairs, rest = (
        WRAPPERS[wrapper](SVC(kernel="linear", decision_function_shape=shape)).fit(X, y)
        for shape in ("ovo", "ovr")
    )
    for model in pairs, FrozenEstimator(pairs):
        assert class_scores(model, X, only_ranks=True).shape == (120, n_classes)
        assert class_margins(model, X) == pytest.approx(rest.decision_function(X))


def test_bagged_pairwise_margins_point_to_the_class():
    X, y = three()
    model = BaggingClassifier(SVC(decision_function_shape="ovo"), 3, random_state=0).fit(X, y)
    assert np.mean(class_scores(model, X, only_ranks=True).argmax(1) == model.predict(X)) > 0.98


def test_abstaining_on_pairwise_margins():
    X, y = three(n=900)
    inner = SVC(decision_function_shape="ovo")
    model = CertifiedAbstainingClassifier(inner, max_error=0.05, random_state=0).fit(X, y)
    assert np.mean(model.predict(X) == model.estimator_.predict(X)) > 0.99


def overconfident(n_classes=2, n=3000):
    """A model with good ranks, whose probabilities are nearly all exactly 0 or 1."""
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n)
    X = rng.normal(size=(n, 3)) + 1.5 * np.eye(3)[y]
    calm = LogisticRegression().fit(X[:500], y[:500])
    loud = copy.deepcopy(calm)
    loud.coef_, loud.intercept_ = 1e4 * calm.coef_, 1e4 * calm.intercept_
    return calm, loud, X[500:], y[500:]


def test_saturated_probabilities_keep_their_ranks_in_any_batch():
    calm, loud, X, y = overconfident()
    scores = class_scores(loud, X, only_ranks=True)
    assert roc_auc_score(y, scores[:, 1]) == roc_auc_score(y, calm.decision_function(X))
    mixed = np.r_[X[:5], [[0, 0, -loud.intercept_[0] / loud.coef_[0, 2]]]]
    alone = [class_scores(loud, [row], only_ranks=True)[0] for row in mixed]
    assert class_scores(loud, mixed, only_ranks=True) == pytest.approx(np.array(alone))
    assert np.array_equal(class_scores(loud, X, only_ranks=False), loud.predict_proba(X))
    assert np.array_equal(class_scores(calm, X, only_ranks=True), calm.predict_proba(X))


@pytest.mark.parametrize("metric", ["recall", "specificity", "precision"])
@pytest.mark.parametrize("positive", [0, 1])
def test_saturation_does_not_cost_a_threshold_anything(metric, positive):
    *models, X, y = overconfident()
    params = {"metric": metric, "target": 0.95, "pos_label": positive, "random_state": 0}
    calm, loud = (CertifiedThresholdClassifier(FrozenEstimator(m), **params) for m in models)
    assert np.array_equal(calm.fit(X, y).predict(X), loud.fit(X, y).predict(X))
    assert 0.1 < loud.predict(X).mean() < 0.9


def test_a_stored_rule_keeps_to_the_scores_that_it_was_set_on():
    _, loud, X, y = overconfident()
    model = CertifiedThresholdClassifier(FrozenEstimator(loud), random_state=0).fit(X, y)
    rule = model._fitted_.predictor
    del rule.reads_raw_scores  # as in format 3
    rule.thresholds[:] = -1e-38
    assert pickle.loads(pickle.dumps(model)).predict(X).all()


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("trees", [False, True])
def test_a_threshold_on_margins_is_exported(n_classes, trees, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    _, inner, X, y = overconfident(n_classes)
    if trees:
        inner = HistGradientBoostingClassifier(max_iter=2, max_depth=3, random_state=0)
        inner.fit(X[:600], y[:600])
        for tree in (tree for trees in inner._predictors for tree in trees):
            tree.nodes["value"] *= 1e3
    X, y = X[600:], y[600:]
    model = CertifiedAbstainingClassifier(FrozenEstimator(inner), max_error=0.15, random_state=0)
    to_onnx(model.fit(X, y), path := tmp_path / "model.onnx", X=X)
    session = onnxruntime.InferenceSession(path)
    (decides,) = session.run(["decides"], {f"x{j}": X[:, [j]] for j in range(3)})
    assert np.array_equal(decides, model.decides(X)) and 0.1 < decides.mean() < 0.99
