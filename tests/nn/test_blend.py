"""The default network: what selects it, what its members learn, and its calibration and costs."""

import copy
import functools
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from imblearn.over_sampling import RandomOverSampler
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from skorch.callbacks import EpochScoring
from support import blobs, float64_by_default

from pacbayes_sklearn import (
    CertifiedClassifier,
    CertifiedThresholdClassifier,
    ERMTestBoundClassifier,
    SelfCertifiedMLPClassifier,
)
from pacbayes_sklearn._data.split import Seeds
from pacbayes_sklearn._fit.protocol import Schema, TrainingRows
from pacbayes_sklearn._nn.blend import members
from pacbayes_sklearn._nn.blend.learner import BlendLearner, Effort
from pacbayes_sklearn._nn.blend.members import fit_additive
from pacbayes_sklearn._nn.blend.network import BlendNetwork
from pacbayes_sklearn._nn.blend.sample import FoldedLabels, FoldedRows, assign_folds, learn_weights
from pacbayes_sklearn._nn.predictors import RoughPass

pytestmark = pytest.mark.filterwarnings("ignore::pacbayes_sklearn.CertificateWarning")


def learner_of(model):
    return model._parts(Schema(100, 100, np.arange(2), None, True))[0]


def is_blend(model):
    return isinstance(model._fitted_.predictor.network, BlendNetwork)


def folded(X, y, grouped=False):
    x, folds = torch.tensor(X, dtype=torch.float32), torch.arange(len(y)) % 4
    return FoldedRows(x, FoldedLabels(torch.tensor(y), folds, int(y.max()) + 1, 4, grouped))


def logistic_rows(n, seed):
    X = np.random.default_rng(seed).normal(size=(n, 4))
    chance = expit(2 * X[:, 0] - X[:, 1] - 1)
    return X, (np.random.default_rng(seed + 1).random(n) < chance).astype(int), chance


@pytest.mark.parametrize(
    ("model", "blended"),
    [
        (ERMTestBoundClassifier(class_weight="balanced", label_smoothing=0.2), True),
        (SelfCertifiedMLPClassifier(effort="thorough", max_iter=2, prior_scale=0.1), True),
        (ERMTestBoundClassifier(effort="fast"), False),
        (ERMTestBoundClassifier((100, 100)), False),
        (ERMTestBoundClassifier(np.array([4, 4])), False),
        (ERMTestBoundClassifier(activation="tanh"), False),
        (ERMTestBoundClassifier(dropout=0.1), False),
        (ERMTestBoundClassifier(max_iter=5), False),
        (SelfCertifiedMLPClassifier(solver="sgd"), False),
        (SelfCertifiedMLPClassifier(prior="random"), False),
        (SelfCertifiedMLPClassifier(prior_max_iter=0), False),
    ],
    ids=repr,
)
def test_settings_that_describe_one_network_give_one(model, blended):
    assert isinstance(learner_of(model), BlendLearner) == blended


def test_fast_is_two_layers_of_100():
    fast = learner_of(ERMTestBoundClassifier(effort="fast", preprocessor=None))
    described = learner_of(ERMTestBoundClassifier((100, 100), dropout=0.1, preprocessor=None))
    assert vars(fast) == vars(described)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_weight_is_a_cost_for_the_fast_network_too():
    """Forty columns of noise let it memorise its rows, whatever their weights."""
    (X, y, _), (new, _, chance) = logistic_rows(1000, 0), logistic_rows(3000, 2)
    X, new = (np.c_[a, np.random.default_rng(len(a)).normal(size=(len(a), 40))] for a in (X, new))
    model = ERMTestBoundClassifier(effort="fast", class_weight={1: 5}, random_state=0).fit(X, y)
    assert model.predict(new).mean() == pytest.approx(np.mean(chance > 1 / 6), abs=0.1)
    rows = model.certification_indices_
    X[rows], y[rows] = 9 * X[rows], 0
    assert np.array_equal(clone(model).fit(X, y).predict_proba(new), model.predict_proba(new))


def test_thorough_refuses_the_settings_of_a_single_network():
    with pytest.raises(ValueError, match="hidden_layer_sizes, max_iter describe a single"):
        ERMTestBoundClassifier(8, effort="thorough", max_iter=3).fit(*blobs())


X60, y60 = blobs(60)


@pytest.mark.parametrize(
    ("X", "y", "settings", "blended"),
    [
        (X60[:2], np.arange(2), {}, False),
        (sparse.csr_matrix(X60), y60, {}, True),
        (sparse.csr_matrix((60, 9)), y60, {}, True),
        (sparse.eye_array(60).tocsr(), np.r_[1, np.zeros(59)], {}, True),
        (X60, y60, {"preprocessor": RandomOverSampler()}, False),
        (np.tile(X60, (2, 1)), np.arange(120) // 2, {}, True),
        (X60, np.r_[2:10, y60[8:]], {}, True),
        (X60, np.r_[1, np.zeros(59)], {}, True),
        (np.ones_like(X60), y60, {}, True),
        (X60 * [1e-12, 1, 1e12, 0] + [0, 1e6, 0, 0], y60, {"preprocessor": None}, True),
    ],
    ids=[
        "two rows",
        "sparse",
        "empty",
        "lone word",
        "sampler",
        "60 classes",
        "absent",
        "lone",
        "constant",
        "unscaled",
    ],
)
def test_awkward_tables(X, y, settings, blended):
    model = ERMTestBoundClassifier(random_state=0, **settings).fit(X, y)
    assert is_blend(model) == blended
    assert np.array_equal(model.classes_[model.predict_proba(X).argmax(1)], model.predict(X))


def test_folds_keep_groups_whole_and_spread_each_class():
    units = np.random.default_rng(0).permutation(np.arange(120) // 4)
    labels = (units < 6).astype(int)
    folds = assign_folds(labels, units, 3, np.random.default_rng(0))
    assert all(len(set(folds[units == unit])) == 1 for unit in range(30))
    assert np.bincount(folds[labels == 1]).tolist() == [8, 8, 8]


@pytest.mark.parametrize("grouped", [False, True])
def test_kernel_scores_for_unseen_rows_equal_refitting_without_them(grouped):
    rows = folded(*blobs(24), grouped)
    X = rows.x - rows.x.mean(0)
    basis, lengths, _ = torch.linalg.svd(X, full_matrices=False)
    targets = rows.targets - rows.targets.mean(0)
    scores = members._unseen_scores(rows, basis * lengths, 1 / (lengths[None] ** 2 + 3), targets)
    left_out = rows.folds if grouped else np.arange(24)
    ridge = Ridge(3, fit_intercept=not grouped)
    expected = cross_val_predict(ridge, X, targets, groups=left_out, cv=LeaveOneGroupOut())
    assert np.allclose(scores[0], expected, atol=1e-4)


def test_step_functions_find_the_exact_amounts_that_decide():
    amounts = np.random.default_rng(0).integers(30, size=(900, 2))
    y = np.isin(amounts[:, 0], [3, 11, 12, 20]).astype(int)
    rows = folded(amounts, y)
    member, steps = fit_additive(rows)
    assert np.array_equal(member.module(rows.encoding.then(steps)(rows.x)).argmax(1), y)
    assert np.array_equal(member.unseen_scores.argmax(1), y)


def test_shares_recover_the_true_logit_and_drop_noise():
    X, y, _ = logistic_rows(20_000, 0)
    scores = np.stack([np.c_[0 * y, column] for column in (X[:, 0], -X[:, 1], X[:, 2])])
    shares, bias = learn_weights(scores, y, np.full(3, 0.3))
    assert np.allclose([*shares[:2], bias[1] - bias[0]], [2, 1, -1], atol=0.08)
    assert shares[2] == 0


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("form", ["table", "embedding", "words"])
def test_no_member_is_scored_on_rows_that_it_saw(grouped, form):
    """Labels are coin flips. In groups, every row has two twins that would give it away."""
    rng, copies = np.random.default_rng(0), 3 if grouped else 1
    X = rng.normal(size=(80, 20 if form == "table" else 400)).astype("f4")
    y = rng.integers(2, size=80)
    X, y, groups = (np.repeat(part, copies, axis=0) for part in (X, y, np.arange(80)))
    X = sparse.csr_matrix(X * (X > 2.2)) if form == "words" else X
    rows = TrainingRows(X, y, np.arange(2), groups if grouped else None, encoded=False)
    rows = replace(rows, vectors_from=0 if form == "embedding" else None)
    assert learner_of(ERMTestBoundClassifier()).learn(rows, Seeds(0)).error_estimate > 0.25


@pytest.mark.slow
def test_probabilities_are_calibrated_and_a_weight_is_a_cost():
    X, y, _ = logistic_rows(1000, 0)
    new, _, chance = logistic_rows(3000, 2)
    plain = ERMTestBoundClassifier(random_state=0).fit(X, y).predict_proba(new)[:, 1]
    for alike in np.array_split(np.argsort(plain), 5):
        assert plain[alike].mean() == pytest.approx(chance[alike].mean(), abs=0.07)
    weighted = ERMTestBoundClassifier(class_weight={1: 5}, random_state=0).fit(X, y)
    assert np.mean(weighted.predict(new) == (5 * chance > 1 - chance)) > 0.9
    assert np.mean(weighted.predict(new) == (5 * plain > 1 - plain)) > 0.999


@pytest.mark.parametrize("effort", ["auto", "fast"])
def test_label_smoothing_softens_probabilities(effort):
    X, y = blobs(100, gap=8)
    model = ERMTestBoundClassifier(effort=effort, label_smoothing=0.4, random_state=0).fit(X, y)
    assert model.predict_proba(X).max(1).mean() == pytest.approx(0.8, abs=0.06)


def rare_and_far(n_rows, n_rare):
    X, y = np.random.default_rng(0).normal(size=(n_rows, 3)), np.arange(n_rows) < n_rare
    X[y, 0] += 10
    return X, y


def test_smoothing_does_not_hand_every_row_to_a_weighted_class():
    X, y = rare_and_far(500, 20)
    model = ERMTestBoundClassifier(class_weight="balanced", label_smoothing=0.2, random_state=0)
    assert model.fit(X, y).score(X, y) > 0.97


@pytest.mark.parametrize("seed", [3, 4])
def test_rare_rows_that_share_one_fold_do_not_spoil_the_fast_network(seed):
    X, y = rare_and_far(500, 10)
    model = ERMTestBoundClassifier(effort="fast", class_weight="balanced", label_smoothing=0)
    assert model.set_params(random_state=seed).fit(X, y).score(X, y) > 0.97


def test_torchs_default_type_does_not_change_the_blend():
    expected = ERMTestBoundClassifier(random_state=0).fit(X60, y60).predict_proba(X60)
    with float64_by_default():
        model = ERMTestBoundClassifier(random_state=0).fit(X60, y60)
    assert model.predict_proba(X60) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("score", ["accuracy", "roc_auc"])
def test_callbacks_watch_the_perceptrons(score):
    scoring = EpochScoring(score, on_train=True, name="score")
    model = ERMTestBoundClassifier(callbacks=[scoring], random_state=0).fit(*blobs(40, gap=8))
    assert is_blend(model)
    assert model.history_[-1, "score"] > 0.9
    assert model.loss_curve_[-1] < model.loss_curve_[0]


@functools.cache
def ring(predictor="draw", prior_scale="auto"):
    """A model whose quick members settle most rows, but not those near the ring."""
    X = np.random.default_rng(0).normal(size=(3600, 3))
    X = X @ np.array([[1, 0.8, 0], [0, 0.6, 0.5], [0, 0, 1]])
    y = (np.square(X[:, 0] - X[:, 1]) + np.square(X[:, 1] + X[:, 2]) > 2).astype(int)
    settings = {"predictor": predictor, "prior_scale": prior_scale, "n_mc_draws": 200}
    settings |= {"max_iter": 1, "learning_rate_init": 1e-9}  # so that the posterior stays wide
    return SelfCertifiedMLPClassifier(random_state=0, **settings).fit(X[:600], y[:600]), X, y


@pytest.mark.slow
@pytest.mark.parametrize("settings", [(), ("stochastic", 0.5)], ids=["draw", "stochastic"])
def test_early_answers_are_those_of_the_probabilities_in_any_batch(settings):
    model, X, _ = pickle.loads(pickle.dumps(ring(*settings)))
    network = model._fitted_.predictor.network
    blend = getattr(network, "network", network)
    blend.early.bias[0] += 3 * float(
        blend.early.lead
    )  # so that it often contradicts the last layer
    labels, probabilities = model.predict(X), model.predict_proba(X)
    assert np.mean(labels != ring(*settings)[0].predict(X)) > 0.05
    assert np.array_equal(labels, probabilities.argmax(1))
    assert [model.predict(row[None])[0] for row in X[:50]] == labels[:50].tolist()
    blend.float()  # as older models were stored, which takes the general path
    if settings:
        assert model.predict_proba(X) == pytest.approx(probabilities, abs=1e-4)


@pytest.mark.slow
def test_early_answers_spare_most_rows_and_change_hardly_any():
    model, X, _ = ring()
    blend = model._fitted_.predictor.network
    scores = blend.member_scores(torch.from_numpy(model.preprocessor_.transform(X)).double())
    assert (blend.early(scores)[2] > 0).double().mean() > 0.5
    assert np.mean(blend.shares(scores).argmax(1).numpy() != model.predict(X)) < 0.003


def near_ties(answer, X):
    """Pairs of float32 rows, as close as can be, that `answer` tells apart."""
    sides = answer(X)
    count = min(sides.sum(), (~sides).sum(), 400)
    assert count > 20
    a, b = X[sides][:count], X[~sides][:count]
    for _ in range(30):
        is_like_a = answer(middle := (a + b) / 2)[:, None]
        a, b = torch.where(is_like_a, middle, a), torch.where(is_like_a, b, middle)
    return torch.cat([a, b]).repeat(400 // count, 1)


@pytest.mark.slow
@pytest.mark.parametrize("tie", ["classes", "classes, with no early answer", "early answer"])
def test_float32_changes_no_label_at_a_near_tie(tie):
    model, X, _ = pickle.loads(pickle.dumps(ring()))
    predictor, x = model._fitted_.predictor, torch.from_numpy(model.preprocessor_.transform(X))
    blend = predictor.network.requires_grad_(False)
    assert RoughPass(blend)(x).isnan().double().mean() < 0.05
    if tie == "early answer":
        blend.early.bias[0] += 3 * float(blend.early.lead)  # so that it contradicts the last layer
    elif tie != "classes":
        blend.early_answer = None
    x = near_ties(lambda rows: blend(rows.double()).argmax(1) == 1, x)
    exact = blend(x.double()).argmax(1)
    assert (copy.deepcopy(blend).float()(x).argmax(1) != exact).any()
    assert RoughPass.suits(blend, x.numpy())
    assert np.array_equal(predictor.labels([x.numpy()], "cpu"), exact)


def test_thorough_is_larger_only_where_the_table_is():
    assert Effort.of("thorough", 1000, 2) == Effort.of("auto", 1000, 2)
    assert Effort.of("thorough", 1001, 2).n_centres > Effort.of("auto", 1001, 2).n_centres


@pytest.mark.slow
def test_monte_carlo_on_the_last_layer_describes_the_stochastic_predictor():
    model, X, y = ring("stochastic", 0.5)
    assert model._fitted_.predictor.network.per_row
    rows = np.tile(model.certification_indices_, 30)
    jittered = X[rows] + np.random.default_rng(0).normal(0, 1e-4, (len(rows), 3))  # new draws
    errors = model.predict(jittered) != y[rows]
    assert errors.mean() > np.mean(model.predict_mean(X[rows]) != y[rows]) + 0.015
    assert errors.mean() == pytest.approx(model.certificate_.empirical_risk, abs=0.006)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@pytest.mark.slow
def test_trees_join_the_blend_and_ignore_the_bound_rows():
    X, y = blobs(600, n_classes=3, gap=2)
    names, groups = np.array(["a", "b", "c"]), np.arange(600) // 2
    a = CertifiedClassifier(random_state=0).fit(X, names[y], groups)
    assert a.estimator_.trees_
    new, labels = blobs(2000, n_classes=3, seed=1, gap=2)
    assert a.score(new, names[labels]) > 0.82  # at best 0.866
    X2, y2, rows = X.copy(), y.copy(), a.certification_indices_
    X2[rows], y2[rows] = X[rows] * 9 + 5, 0
    b = CertifiedClassifier(random_state=0).fit(X2, names[y2], groups)
    assert np.array_equal(a.predict_proba(X), pickle.loads(pickle.dumps(b)).predict_proba(X))
    assert a.certificate_.record["weights_sha256"] == b.certificate_.record["weights_sha256"]


@pytest.mark.parametrize(
    ("X", "y"),
    [(X60[:2], np.arange(2)), (sparse.csr_matrix(X60), y60), (X60, np.r_[2:10, y60[8:]])],
    ids=["two rows", "sparse", "absent"],
)
def test_the_blend_with_trees_on_awkward_tables(X, y):
    model = CertifiedClassifier(random_state=0).fit(X, y)
    assert np.array_equal(model.classes_[model.predict_proba(X).argmax(1)], model.predict(X))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_threshold_on_the_blend_with_trees():
    X, y = blobs(120, gap=6)
    settings = {"metric": "precision", "target": 0.6, "preprocessor": None, "random_state": 0}
    model = CertifiedThresholdClassifier("auto", **settings).fit(pd.DataFrame(X), y)
    assert model.certificates_["precision"].bound >= 0.6
