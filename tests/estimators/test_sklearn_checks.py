"""scikit-learn's own checks, on every public estimator."""

from dataclasses import replace

import pytest
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch import nn

import pacbayes_sklearn as p


class Linear(nn.Linear):
    """A class, since a function's repr holds an address, and test workers must agree on IDs."""

    def __init__(self, n_inputs=1, n_classes=2):
        super().__init__(n_inputs, n_classes)


class SizedToTheTable(p.SelfCertifiedClassifier):
    """The checks bring tables of many shapes, where a user would size the module to theirs."""

    def _parts(self, schema):
        learner, certifier = super()._parts(schema)
        sizes = {"n_inputs": self.n_features_in_, "n_classes": len(schema.classes)}
        return replace(learner, module_params=sizes), certifier


# The networks are small, since the checks fit hundreds of times.
ESTIMATORS = [
    p.SelfCertifiedMLPClassifier(),
    p.ERMTestBoundClassifier(effort="fast"),
    p.SelfCertifiedMLPClassifier(16, predictor="stochastic", prior_max_iter=20, n_mc_draws=5),
    p.RecursivePACBayesClassifier(16, max_iter=25, n_mc_draws=5),
    SizedToTheTable(Linear, prior_max_iter=15, prior_learning_rate_init=0.2, max_iter=1),
    p.CertifiedClassifier(LogisticRegression()),
    p.CertifiedThresholdClassifier(LogisticRegression()),
    p.CertifiedThresholdClassifier(GaussianNB(), metric="precision", target=0.5),
    p.CertifiedAbstainingClassifier(GaussianNB()),
    p.CertifiedRegressor(Ridge()),
    p.CertificateSearch(
        p.CertifiedClassifier(GaussianNB(), random_state=0), {"holdout_fraction": [0.3, 0.5]}
    ),
]


def test_every_public_estimator_is_checked():
    public = [getattr(p, name) for name in p.__all__]
    for kind in (k for k in public if isinstance(k, type) and issubclass(k, BaseEstimator)):
        assert any(isinstance(estimator, kind) for estimator in ESTIMATORS), kind


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.CertificateWarning")
@parametrize_with_checks(ESTIMATORS)
@pytest.mark.exhaustive(
    "Recursive|stochastic|fast|SizedToTheTable|Abstaining|precision|Search",
    "check_class_weight_classifiers",
    "MLP.*(memmap|sparse_array|sparse_matrix)",
)
def test_estimator_checks(estimator, check):
    check(estimator)
