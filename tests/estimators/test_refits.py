"""Seeded fits give the results that a release recorded. Never regenerate ``stored/refits.json``."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import StandardScaler
from support import ROOT, blobs, small
from torch import nn

from pacbayes_sklearn import CertificateSearch, SelfCertifiedClassifier

RECORDED = json.loads((ROOT / "tests/stored/refits.json").read_text())["fits"]


def batch_normed():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))


# The recorded fits trained on 102 of the 240 rows, or on 33 of the 80 groups.
def erm(**params):
    return small("erm", holdout_fraction=138 / 240, **params)


def learned(predictor, prior_fraction=102 / 240, **params):
    return small(predictor, prior_fraction=prior_fraction, **params)


MODELS = {
    "erm": erm,
    "erm, sgd": lambda: erm(solver="sgd", alpha=0.01, bound="chernoff", batch_size=16),
    "erm, own preprocessor": lambda: erm(preprocessor=StandardScaler()),
    "erm, frame": erm,
    "draw": lambda: learned("draw"),
    "draw, catoni": lambda: learned("draw", bound="catoni", n_candidates=3),
    "draw, random": lambda: small("draw", prior="random", objective="quad", bound="kl"),
    "stochastic": lambda: learned("stochastic"),
    "stochastic, groups": lambda: learned("stochastic", 33 / 80, bound="kl"),
    "stochastic, laplace": lambda: learned(
        "stochastic", weight_distribution="laplace", objective="bbb", n_mc_draws=30
    ),
    "recursive": lambda: small("recursive"),
    "module": lambda: SelfCertifiedClassifier(
        batch_normed, prior_fraction=102 / 240, prior_max_iter=5, random_state=0
    ),
    "search": lambda: CertificateSearch(learned("draw"), {"prior_scale": [0.3, 0.001]}),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.CertificateWarning")
@pytest.mark.parametrize("name", RECORDED)
def test_refit(name):
    """Another processor's rounding moves a bound by about 1e-8. One more error moves it by 1e-3."""
    X, y = blobs(240, n_classes=3, gap=2)
    if "frame" in name:
        X = pd.DataFrame({"x": X[:, 0], "z": X[:, 2], "text": np.where(X[:, 1] > 1, "up", "down")})
    model = MODELS[name]().fit(X, y, np.arange(240) // 3 if "groups" in name else None)
    certificate, recorded = model.certificate_, RECORDED[name]

    for field in "method", "predictor", "n_samples":
        assert getattr(certificate, field) == recorded[field]
    assert certificate.record["data_sha256"] == recorded["data_sha256"]
    assert "".join(map(str, model.predict(X))) == recorded["predictions"]
    for field in "risk_bound", "empirical_risk", "kl", "beta":
        expected = recorded[field] and pytest.approx(recorded[field], rel=1e-4, abs=1e-6)
        holder = certificate.evidence if field == "beta" else certificate
        assert getattr(holder, field, None) == expected
    classes = [part.risk_bound for part in model.certify_per_class().values()]
    if "groups" in name:  # the release used one row of a group, and not one of each class in it
        assert np.less(classes, recorded["classes"]).all()
    else:
        assert classes == pytest.approx(recorded["classes"], rel=1e-4)
