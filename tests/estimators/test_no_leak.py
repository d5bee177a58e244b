"""Change the bound rows at will: all that defines the prior stays the same, bit for bit."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline
from sklearn.feature_selection import SelectKBest
from support import Snapshots, blobs, small
from torch import nn

from pacbayes_sklearn import SelfCertifiedClassifier, SelfCertifiedMLPClassifier

pytestmark = pytest.mark.filterwarnings("ignore::pacbayes_sklearn.CertificateWarning")


def scrambled(X, y, rows):
    rng = np.random.default_rng(1)
    X, y = X.copy(), y.copy()
    X[rows] = rng.normal(50, 30, X[rows].shape)
    y[rows] = rng.random(len(rows)) < 0.1
    return X, y


def fit(model, X, y, **kwargs):
    watcher = Snapshots()
    return model.set_params(callbacks=[watcher]).fit(X, y, **kwargs), watcher.phases


def same(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)


def prior_of(phase):
    return {key: value for key, value in phase.items() if key not in ("shift", "rho")}


def with_batch_norm():
    network = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))
    return network


@pytest.mark.slow
@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: small("draw"),
        lambda: small("draw", bound="catoni", class_weight="balanced"),
        lambda: small(
            "stochastic", preprocessor=make_pipeline(SelectKBest(k=2), RandomOverSampler())
        ),
        lambda: small("stochastic", prior="random", bound="catoni", prior_fraction=0.2),
        lambda: SelfCertifiedMLPClassifier(bound="catoni", class_weight="balanced", random_state=0),
        lambda: SelfCertifiedClassifier(with_batch_norm, prior_max_iter=5, random_state=0),
    ],
)
def test_prior_ignores_bound_rows(make, grouped):
    X, y = blobs()
    groups = np.arange(len(y)) // 3 if grouped else None
    a, phases_a = fit(make(), X, y, groups=groups)
    b, phases_b = fit(make(), *scrambled(X, y, a.certification_indices_), groups=groups)

    assert np.array_equal(a.certification_indices_, b.certification_indices_)
    assert pickle.dumps(a.preprocessor_) == pickle.dumps(b.preprocessor_)
    assert same(prior_of(phases_a[-1]), prior_of(phases_b[-1]))
    assert a.prior_scale_ == b.prior_scale_
    for name in "beta", "level_spacing":
        assert vars(a.certificate_.evidence).get(name) == vars(b.certificate_.evidence).get(name)
    assert not same(phases_a[-1], phases_b[-1])  # the posterior does learn from them


def test_random_prior_and_its_preprocessor_ignore_every_row():
    X, y = blobs()
    a, phases_a = fit(small("draw", prior="random"), X, y)
    b, phases_b = fit(small("draw", prior="random"), *scrambled(X, y, np.arange(len(y))))
    assert a.certificate_.n_samples == len(y)
    assert pickle.dumps(a.preprocessor_) == pickle.dumps(b.preprocessor_)
    assert same(prior_of(phases_a[-1]), prior_of(phases_b[-1]))


def test_plain_network_ignores_held_out_rows():
    X, y = blobs()
    a = small("erm", class_weight="balanced").fit(X, y)
    b = small("erm", class_weight="balanced").fit(*scrambled(X, y, a.certification_indices_))
    assert np.array_equal(a.predict_proba(X), b.predict_proba(X))
    assert a.risk_certificate_ < b.risk_certificate_


def test_categories_and_gaps_in_bound_rows_leave_no_trace():
    X, y = blobs()
    frame = pd.DataFrame({"x": X[:, 0], "text": np.where(X[:, 1] > 1, "up", "down")})
    frame["number as text"] = X[:, 2].round(2).astype(str)
    a = small("erm").fit(frame.astype({"text": "category"}), y)
    changed = frame.copy()
    changed.loc[a.certification_indices_] = [np.nan, "a new level", "words"]
    b = small("erm").fit(changed.astype({"text": "category"}), y)
    assert np.array_equal(a.predict_proba(frame), b.predict_proba(frame))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_stage_ignores_later_blocks():
    X, y = blobs(256)
    model = small("recursive", n_stages=3, max_iter=2, class_weight="balanced")
    _, base = fit(model, X, y)
    assert [stage.n_samples for stage in model.certificate_.stages] == [256, 192, 128]
    untouched = np.zeros(3)
    for row in range(0, 256, 8):
        _, phases = fit(model, *scrambled(X, y, np.array([row])))
        untouched += [same(a, b) for a, b in zip(base, phases, strict=True)]
    # A row lies beyond the first block with chance 3/4, and beyond the second with 1/2.
    assert untouched[0] >= 17 and 8 <= untouched[1] <= 24 and untouched[2] == 0


def test_split_is_not_stratified():
    X, y = blobs(100)
    y = np.sort(y)
    fits = [small("erm", max_iter=1, random_state=seed).fit(X, y) for seed in range(8)]
    assert len({y[model.certification_indices_].sum() for model in fits}) > 2


def test_fresh_seed_is_recorded_and_reproduces_the_fit():
    X, y = blobs()
    a = small("draw", random_state=None).fit(X, y)
    b = small("draw", random_state=a.certificate_.record["seed"]).fit(X, y)
    assert np.array_equal(a.predict_proba(X), b.predict_proba(X))
