"""Data and small estimators shared by the tests."""

import contextlib
import dataclasses
from pathlib import Path

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback

from pacbayes_sklearn import (
    ERMTestBoundClassifier,
    RecursivePACBayesClassifier,
    SelfCertifiedMLPClassifier,
)
from pacbayes_sklearn._evidence.base import Evidence

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")


def blobs(n=200, n_features=4, n_classes=2, seed=0, gap=3.0):
    """Gaussian classes whose centres lie `gap` along separate axes."""
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n)
    return rng.normal(size=(n, n_features)) + gap * np.eye(n_features)[y], y


FAST = {"hidden_layer_sizes": (8,), "max_iter": 3, "random_state": 0}


def small(kind, **params):
    """A quick estimator: "erm", "draw", "stochastic" or "recursive"."""
    if kind == "erm":
        return ERMTestBoundClassifier(**{**FAST, "max_iter": 15, **params})
    if kind == "recursive":
        quick = {"n_stages": 2, "n_mc_draws": 20, "max_iter": 15}
        return RecursivePACBayesClassifier(**{**FAST, **quick, **params})
    return SelfCertifiedMLPClassifier(**{**FAST, "predictor": kind, "prior_max_iter": 15, **params})


every_kind = pytest.mark.parametrize("kind", ["erm", "draw", "stochastic", "recursive"])


def assert_same_fit(a, b, X_a, X_b=None):
    assert a.risk_certificate_ == b.risk_certificate_
    assert np.array_equal(a.predict_proba(X_a), b.predict_proba(X_a if X_b is None else X_b))


class Snapshots(Callback):
    """Keeps the weights and buffers with which each phase of training ends."""

    def __init__(self):
        self.phases = []

    def __deepcopy__(self, memo):
        return self  # fit works on copies of its callbacks

    def on_train_end(self, net, **kwargs):
        self.phases.append({k: v.cpu().clone() for k, v in net.module_.state_dict().items()})


@contextlib.contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def tampered(certificate, **changes):
    """A copy with some of its own fields, or of its evidence's, changed and nothing recomputed."""
    own = {name: changes.pop(name) for name in changes.keys() & vars(certificate).keys()}
    if changes:
        own["evidence"] = Evidence.from_fields({**vars(certificate.evidence), **changes})
    return dataclasses.replace(certificate, **own)


def winner(fitted):
    """The certified estimator at the end of fitted Pipelines and searches."""
    if hasattr(fitted, "steps"):
        return winner(fitted[-1])
    return winner(fitted.best_estimator_) if hasattr(fitted, "best_estimator_") else fitted
