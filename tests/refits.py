"""Seeded fits whose results are recorded in ``stored/refits.json``, and how to record them.

Run as a script, with the release to record on the path, this prints that file.
"""

import hashlib
import json
import warnings

import numpy as np
import pandas as pd
import torch
from sklearn.preprocessing import StandardScaler
from support import blobs, small
from torch import nn

from pacbayes_sklearn import CertificateSearch, SelfCertifiedClassifier


def batch_normed():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))


MODELS = {
    "erm": lambda: small("erm"),
    "erm, sgd": lambda: small("erm", solver="sgd", alpha=0.01, bound="chernoff", batch_size=16),
    "erm, own preprocessor": lambda: small("erm", preprocessor=StandardScaler()),
    "erm, frame": lambda: small("erm"),
    "draw": lambda: small("draw"),
    "draw, catoni": lambda: small("draw", bound="catoni", n_candidates=3),
    "draw, random": lambda: small("draw", prior="random", objective="quad", bound="kl"),
    "stochastic": lambda: small("stochastic"),
    "stochastic, groups": lambda: small("stochastic", bound="kl"),
    "stochastic, laplace": lambda: small(
        "stochastic", weight_distribution="laplace", objective="bbb", n_mc_draws=30
    ),
    "recursive": lambda: small("recursive"),
    "module": lambda: SelfCertifiedClassifier(batch_normed, prior_max_iter=5, random_state=0),
    "search": lambda: CertificateSearch(small("draw"), {"prior_scale": [0.3, 0.001]}),
}


def arithmetic():
    """Identifies this machine's rounding. Where it differs, so does every trained weight."""
    source = torch.Generator().manual_seed(0)
    a, b = torch.randn(2, 40, 40, generator=source)
    result = np.log((a @ b).softmax(1).numpy()).tobytes()
    return f"{torch.__version__} {np.__version__} {hashlib.sha256(result).hexdigest()}"


def refit(name):
    X, y = blobs(240, n_classes=3, gap=2)
    if "frame" in name:
        X = pd.DataFrame({"x": X[:, 0], "z": X[:, 2], "text": np.where(X[:, 1] > 1, "up", "down")})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = MODELS[name]().fit(X, y, np.arange(240) // 3 if "groups" in name else None)
        certificate, classes = model.certificate_, model.certify_per_class()
    fields = "risk_bound", "empirical_risk", "method", "predictor", "n_samples", "kl", "beta"
    return {
        **{field: getattr(certificate, field) for field in fields},
        **{key: certificate.record[key] for key in ("weights_sha256", "data_sha256")},
        "classes": [part.risk_bound for part in classes.values()],
        "predictions": "".join(map(str, model.predict(X))),
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    fits = {name: refit(name) for name in MODELS}
    print(json.dumps({"arithmetic": arithmetic(), "fits": fits}, indent=1))
