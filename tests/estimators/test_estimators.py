"""Fitting, predicting and certifying."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from skorch import callbacks
from support import SHARED, assert_same_fit, blobs, every_kind, needs_shared, small

from pacbayes_sklearn import (
    ERMTestBoundClassifier,
    RecursivePACBayesClassifier,
    SelfCertifiedMLPClassifier,
)

X, y = blobs()


@pytest.mark.slow
@pytest.mark.parametrize("law", ["gaussian", "laplace"])
@pytest.mark.parametrize("prior", ["learned", "random"])
@pytest.mark.parametrize("objective", ["bound", "quad", "classic", "lambda", "bbb"])
@pytest.mark.exhaustive("laplace", "random")
def test_every_objective_learns_three_classes(objective, prior, law):
    X, y = blobs(600, n_classes=3, gap=5)
    settings = {"objective": objective, "prior": prior, "weight_distribution": law}
    model = small("draw", max_iter=30 if prior == "random" else 3, **settings).fit(X, y)
    assert model.certificate_.verify()
    assert model.certificate_.kl > 0
    assert (
        1 - model.score(*blobs(2000, n_classes=3, gap=5, seed=1)) <= model.risk_certificate_ < 0.5
    )


@pytest.mark.parametrize("kind", ["erm", "draw"])
def test_the_certificate_counts_what_predict_does(kind):
    X, y = blobs(400, gap=1)
    model = small(kind, **({"prior_scale": 0.3} if kind == "draw" else {})).fit(X, y)
    rows, certificate = model.certification_indices_, model.certificate_
    errors = np.sum(model.predict(X[rows]) != y[rows])
    assert (certificate.n_errors, certificate.n_samples) == (errors, len(rows))
    holdout = stats.beta.isf(0.05, errors + 1, len(rows) - errors)
    assert type(model.risk_certificate_) is float
    if kind == "erm":
        assert model.risk_certificate_ == pytest.approx(holdout)
    else:
        assert model.risk_certificate_ > holdout
        assert (model.predict(X) != model.predict_mean(X)).any()


def test_stochastic_estimate_matches_whole_draws():
    X, y = blobs(400, gap=2)
    model = small("stochastic", prior_scale=0.5, n_mc_draws=300).fit(X, y)
    rows = model.certification_indices_
    draws = model.sample_predictions(X[rows], 400, random_state=0)
    assert draws.shape == (400, len(rows))
    assert model.certificate_.evidence.n_trials == 300 * len(rows)
    assert model.certificate_.empirical_risk == pytest.approx(np.mean(draws != y[rows]), abs=0.02)
    assert np.mean(model.predict_mean(X[rows]) != y[rows]) < np.mean(draws != y[rows]) - 0.02


def test_with_one_seed_the_plain_network_is_the_prior():
    plain, certified = small("erm").fit(X, y), small("draw").fit(X, y)
    assert plain.loss_curve_ == certified.prior_history_[:, "train_loss"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        small("erm"),
        small("draw"),
        small("stochastic", prior_scale=0.5),
        small("stochastic", prior_scale=0.5, preprocessor=PCA()),
        small("stochastic", prior_scale=0.5, weight_distribution="laplace", n_mc_draws=20),
        small("recursive"),
    ],
)
def test_a_row_gets_one_answer(model):
    rows = np.column_stack([X, X[:, 0] + X[:, 1]])
    labels, order = model.fit(rows, y).predict(rows), np.random.default_rng(0).permutation(200)
    assert np.array_equal(labels, model.predict_proba(rows).argmax(axis=1))
    assert np.array_equal(labels[order], model.predict(np.asfortranarray(rows[order])))
    assert np.array_equal(labels[:40], [model.predict([row])[0] for row in rows[:40]])
    assert np.array_equal(labels, pickle.loads(pickle.dumps(model)).predict(rows))


def test_close_calls_are_settled_in_float64():
    model = small("erm", preprocessor=None).fit(X, y)
    low, high = X[model.predict(X) == 0][:50], X[model.predict(X) == 1][:50]
    for _ in range(40):  # walk pairs of rows onto the boundary
        middle = (low + high) / 2
        above = (model.predict_proba(middle).argmax(axis=1) == 1)[:, None]
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    assert model.predict(np.vstack([low, high])).tolist() == [0] * 50 + [1] * 50


@pytest.mark.slow
@pytest.mark.exhaustive
def test_keyed_noise_is_the_same_in_another_process(tmp_path):
    model = small("stochastic", prior_scale=0.5).fit(X, y)
    (tmp_path / "p").write_bytes(pickle.dumps((model, X, model.predict(X))))
    code = "import pickle; m, X, p = pickle.load(open('p', 'rb')); assert (m.predict(X) == p).all()"
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0


@pytest.mark.slow
@every_kind
@pytest.mark.exhaustive("recursive")
def test_seeds_decide_everything_and_global_generators_nothing(kind):
    before = pickle.dumps(np.random.get_state()), torch.get_rng_state()  # noqa: NPY002
    first, unseeded = small(kind).fit(X, y), small(kind, random_state=None).fit(X, y)
    assert not np.array_equal(first.predict_proba(X), unseeded.predict_proba(X))
    assert pickle.dumps(np.random.get_state()) == before[0]  # noqa: NPY002
    assert torch.equal(torch.get_rng_state(), before[1])
    torch.manual_seed(123)
    refitted = small(kind).fit(*blobs(90, 7, 3)).fit(X, y)
    assert_same_fit(first, refitted, X)
    assert first.certificate_ == refitted.certificate_


@pytest.mark.parametrize(
    "model",
    [
        small("erm", learning_rate_init=1e9),
        small("erm", learning_rate_init=1e30, solver="sgd"),
        small("draw", prior_learning_rate_init=1e9),
        small("draw", learning_rate_init=1e30),
        small("stochastic", learning_rate_init=1e12, solver="sgd"),
        small("recursive", learning_rate_init=1e30),
    ],
)
def test_divergence_is_named_and_never_certified(model):
    with pytest.raises(ValueError, match=r"diverged.*learning_rate_init"):
        model.fit(X, y)
    assert not hasattr(model, "risk_certificate_")


class CtrlC(callbacks.Callback):
    def on_epoch_end(self, net, **kwargs):
        raise KeyboardInterrupt


@pytest.mark.slow
@every_kind
@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"callbacks": [callbacks.EarlyStopping("train_loss"), CtrlC()]}, KeyboardInterrupt),
        ({"delta": 2}, ValueError),
        ({"learning_rate_init": 1e30}, ValueError),
    ],
)
@pytest.mark.exhaustive("recursive")
def test_a_failed_refit_leaves_nothing_behind(kind, change, error):
    model = small(kind).fit(X, y)
    with pytest.raises(error):
        model.set_params(**change).fit(X, y)
    assert vars(model).keys() == vars(clone(model)).keys()
    with pytest.raises(NotFittedError):
        model.predict(X)


@every_kind
def test_skorch_callbacks_and_history(kind):
    watchers = [
        callbacks.EpochScoring("accuracy", on_train=True, name="accuracy"),
        callbacks.GradientNormClipping(1.0),
        callbacks.LRScheduler("StepLR", step_size=1, gamma=0.5),
        callbacks.EarlyStopping("train_loss", patience=2, threshold=0.9),
    ]
    model = small(kind, max_iter=50, callbacks=watchers, learning_rate_init=0.002).fit(X, y)
    assert model.n_iter_ == len(model.loss_curve_) == len(model.history_) == 3
    assert model.history_[:, "event_lr"] == [0.002, 0.001, 0.0005]
    assert 0 < model.history_[-1, "accuracy"] <= 1


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"callbacks": [callbacks.EarlyStopping()]}, 'monitor="train_loss"'),
        ({"callbacks": [callbacks.LoadInitState(callbacks.Checkpoint())]}, "loads weights"),
        ({"callbacks": [callbacks.Checkpoint(None, load_best=True)]}, "loads weights"),
        ({"callbacks": [callbacks.EpochScoring("accuracy")]}, "on_train=True"),
        ({"predictor": "stochastic", "bound": "binomial"}, 'predictor="draw"'),
        ({"mc_delta": 0.05}, "must be smaller"),
        ({"n_mc_draws": 10**12}, "limit"),
        ({"max_iter": 10**12}, "max_iter"),
        ({"hidden_layer_sizes": (10**6, 10**6)}, "limit"),
        ({"hidden_layer_sizes": (4, 0)}, "positive"),
        ({"prior_fraction": 0}, "needs rows"),
        ({"prior_fraction": 1.0}, "prior_fraction"),
        ({"prior": "random", "prior_fraction": 0, "preprocessor": PCA()}, "no rows"),
        ({"class_weight": {"other": 2}}, "classes are"),
        ({"device": "cuda:99"}, "CUDA"),
        ({"device": "gpu"}, "device must be"),
    ],
)
def test_bad_settings(params, message):
    with pytest.raises(ValueError, match=message):
        small("draw", **params).fit(X, y)


def test_impossible_requests_after_fit():
    with pytest.raises(ValueError, match="limit"):
        small("draw").fit(X, y).sample_predictions(X, 10**12)
    with pytest.raises(ValueError, match="fewer stages"):
        small("recursive", n_stages=12).fit(X, y)


def test_progress_bars_show_each_phase(capsys):
    small("stochastic").fit(X, y)
    assert capsys.readouterr() == ("", "")
    small("stochastic", verbose=1).fit(X, y)
    bars = capsys.readouterr().err
    assert all(f"{phase}: 100%" in bars for phase in ("prior", "posterior", "Monte Carlo"))


def test_the_posterior_moves_when_that_pays():
    X, y = blobs(2000)
    model = small("draw", prior_max_iter=0, prior_scale=0.3, learning_rate_init=0.02, max_iter=10)
    assert model.fit(X, y).certificate_.kl > 1
    assert model.risk_certificate_ < 0.2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "load", "ceiling"),
    [
        (SelfCertifiedMLPClassifier(), load_breast_cancer, 0.08),
        (ERMTestBoundClassifier(), load_digits, 0.05),
        (RecursivePACBayesClassifier(), lambda **_: blobs(1000, gap=4), 0.15),
    ],
)
@pytest.mark.exhaustive("model2")
def test_defaults_are_tight(model, load, ceiling):
    assert model.set_params(random_state=0).fit(*load(return_X_y=True)).risk_certificate_ < ceiling


@pytest.mark.slow
@needs_shared
@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.DataLeakageWarning")
@pytest.mark.parametrize(("predictor", "target"), [("draw", 0.078), ("stochastic", 0.085)])
@pytest.mark.exhaustive
def test_spambase(predictor, target):
    data, results = np.load(SHARED / "data" / "spambase.npz"), []
    for seed in range(5):
        fit, test = np.split(np.random.default_rng(seed).permutation(4601), [3680])
        model = SelfCertifiedMLPClassifier(predictor=predictor, delta=0.035, random_state=seed)
        model.set_params(effort="fast").fit(data["X"][fit], data["y"][fit])
        results.append((1 - model.score(data["X"][test], data["y"][test]), model.risk_certificate_))
    error, certificate = np.mean(results, axis=0)
    assert error < certificate <= target


@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.CertificateWarning")
@pytest.mark.parametrize(("class_weight", "weight"), [(None, 1), ({1: 4}, 4)])
def test_training_starts_from_the_weighted_class_shares(class_weight, weight):
    labels = np.arange(1000) % 20 == 0
    model = small("erm", learning_rate_init=1e-9, class_weight=class_weight)
    model.fit(np.zeros((1000, 1)), labels)
    trained_on = np.delete(labels, model.certification_indices_)
    share = np.average(trained_on, weights=np.where(trained_on, weight, 1))
    # Labels are smoothed by 0.1, and the small last layer adds a little.
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(0.9 * share + 0.05, rel=0.15)


@pytest.mark.slow
@needs_shared
@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.CertificateWarning")
@pytest.mark.exhaustive
def test_a_rare_class_is_not_given_up_on():
    with np.load(SHARED / "data" / "mammography.npz") as data:
        table, labels = data["X"], data["y"]
    found = 0
    for seed in range(8):
        fit, test = np.split(np.random.default_rng(seed).permutation(len(labels)), [600])
        model = ERMTestBoundClassifier(random_state=seed).fit(table[fit], labels[fit])
        found += model.predict(table[test]).any()
    assert found >= 7
