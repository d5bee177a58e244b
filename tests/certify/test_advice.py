"""The warning about a vacuous certificate names the cause that applies."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from support import blobs, small

from pacbayes_sklearn import CertifiedClassifier, VacuousCertificateWarning

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=(400, 3)), RNG.integers(2, size=400)
IS_RARE = RNG.random(400) < 0.05
RARE = RNG.normal(size=(400, 3)) + 0.5 * IS_RARE[:, None], IS_RARE


def stock(estimator, **params):
    return CertifiedClassifier(estimator, random_state=0, **params)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "data", "cause"),
    [
        (stock(GaussianNB()), NOISE, "better features"),
        (stock(LogisticRegression()), RARE, "weight it in training"),
        (stock(GaussianNB(), holdout_fraction=0.05), blobs(60, gap=9), "on 3 certification rows"),
        (
            small("draw", prior="random", objective="bbb", kl_weight=0, learning_rate_init=1.0),
            blobs(gap=5),
            "far from its prior",
        ),
        (
            small("stochastic", weight_distribution="laplace", n_mc_draws=2),
            blobs(gap=5),
            "Raise n_mc_draws",
        ),
        (
            small("stochastic", prior="random", objective="quad", prior_scale=30),
            blobs(gap=5),
            'Try objective="bound", a smaller kl_weight, or another prior_scale',
        ),
    ],
)
@pytest.mark.exhaustive("far from its prior", "n_mc_draws")
def test_causes(model, data, cause):
    with pytest.warns(VacuousCertificateWarning, match=cause):
        model.fit(*data)


def test_a_weighted_model_is_sent_to_another_metric_when_its_error_rate_is_asked_for():
    model = stock(LogisticRegression(class_weight="balanced")).fit(*RARE)
    with pytest.warns(VacuousCertificateWarning, match="certify its recall"):
        model.certify(*RARE)


def test_a_scarce_class_is_named_and_nobody_is_sent_back_to_certify_per_class():
    X, y = blobs(200, gap=9)
    keep = (y == 0) | (np.cumsum(y) < 4)
    model = stock(GaussianNB(), holdout_fraction=0.4).fit(X[keep], y[keep])
    with pytest.warns(VacuousCertificateWarning, match="Class '1' has only") as caught:
        model.certify_per_class(delta=1e-6)
    assert "certify_per_class" not in str(caught[0].message)
