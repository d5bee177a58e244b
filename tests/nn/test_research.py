"""What a researcher reads and sets: the prior, the posterior, the objective and the history."""

import math
import pickle

import numpy as np
import pytest
import torch
from scipy.stats import binom
from sklearn.exceptions import NotFittedError
from support import ROOT, assert_same_fit, blobs, small
from torch import distributions

from pacbayes_sklearn import (
    Certificate,
    CertificateTable,
    SelfCertifiedClassifier,
    SelfCertifiedMLPClassifier,
    certify_metrics,
)

X, y = blobs()
LAWS = {"gaussian": distributions.Normal, "laplace": distributions.Laplace}


def assert_layers_add_up(model, kl):
    law = LAWS[model.weight_distribution]
    assert model.prior_.keys() == model.posterior_.keys()
    for name, layer in model.posterior_.items():
        q, p = (
            law(*map(torch.tensor, (own.mean, own.scale))) for own in (layer, model.prior_[name])
        )
        assert layer.kl == pytest.approx(float(distributions.kl_divergence(q, p).sum()), abs=1e-8)
    assert sum(layer.kl for layer in model.posterior_.values()) == pytest.approx(kl) and kl > 0


@pytest.mark.parametrize("law", LAWS)
def test_prior_and_posterior(law):
    model = small("draw", prior="random", prior_scale=0.2, weight_distribution=law)
    with pytest.raises(NotFittedError):
        model.posterior_  # noqa: B018
    assert_layers_add_up(model.fit(X, y), model.certificate_.kl)
    assert model.posterior_["0.weight"].mean.shape == (8, 4)
    assert model.prior_["2.bias"].scale == pytest.approx([0.2, 0.2])
    model.posterior_["0.weight"].mean[:] = 0
    assert model.posterior_["0.weight"].mean.all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("kind", ["draw", "stochastic", "module", "recursive"])
def test_models_stored_in_format_1_have_them_too(kind):
    model = pickle.loads((ROOT / f"tests/stored/v1_{kind}.pickle").read_bytes())
    certificate = model.certificate_
    assert_layers_add_up(model, (certificate.stages or [certificate])[-1].kl)


def test_a_function_as_the_objective():
    def mcallester(risk, kl, n_samples):
        return risk + ((kl + math.log(2 * math.sqrt(n_samples) / 0.05)) / n_samples / 2).sqrt()

    model = small("draw", objective=mcallester).fit(X, y)
    assert_same_fit(model, small("draw", objective="classic").fit(X, y), X)
    assert "mcallester" in model.certificate_.to_json() and model.certificate_.verify()
    with pytest.raises(ValueError, match="so that it has a gradient"):
        small("draw", objective=lambda risk, kl, n: risk.item()).fit(X, y)


def test_history_ends_with_the_posterior_that_was_kept():
    model = small("draw", learning_rate_init=0.01).fit(X, y)
    last, still = model.history_[-1], small("draw", learning_rate_init=1e-9).fit(X, y).history_[-1]
    assert last["share_kept"] < 0.01 and last["trained_kl"] > 1 and still["share_kept"] == 1
    assert last["kl"] == model.certificate_.kl and model.n_iter_ == 3
    assert model.loss_curve_[-1] == pytest.approx(still["train_loss"], rel=0.1)


@pytest.mark.parametrize("scale", [0.03, 0.4, 1.0])
def test_bound_does_not_lose_to_quad(scale):
    settings = {"prior_scale": scale, "max_iter": 20, "learning_rate_init": 0.05 * scale}
    bound, quad = (
        small("stochastic", objective=name, n_mc_draws=50, **settings).fit(X, y).risk_certificate_
        for name in ("bound", "quad")
    )
    assert bound < 1.1 * quad


@pytest.mark.slow
def test_a_low_kl_weight_does_not_loosen_the_bound_objective():
    settings = {"prior": "random", "max_iter": 60, "n_mc_draws": 50}
    low, full = (small("stochastic", kl_weight=w, **settings).fit(X, y) for w in (0.01, 1.0))
    assert low.history_[15, "kl"] > full.history_[15, "kl"]
    assert low.risk_certificate_ < 1.03 * full.risk_certificate_ < 0.5


def test_an_objective_may_take_the_root_of_the_kl():
    model = small("draw", objective=lambda risk, kl, n: risk + (kl / (2 * n)).sqrt()).fit(X, y)
    assert 0 < model.certificate_.kl < 100


def words(certificate):
    return " ".join(certificate.summary().split())


@pytest.mark.parametrize(
    ("bound", "formula"),
    [
        ("classic", lambda risk, b: risk + math.sqrt(b / 2)),
        ("quad", lambda risk, b: (math.sqrt(risk + b / 2) + math.sqrt(b / 2)) ** 2),
        ("lambda", lambda risk, b: min((risk + b / t) / (1 - t / 2) for t in np.r_[1e-3:2:1e-3])),
    ],
)
def test_the_published_relaxations(bound, formula):
    model = small("stochastic", bound=bound, learning_rate_init=0.01).fit(X, y)
    c = model.certificate_
    n, k = c.n_samples, np.arange(c.n_samples + 1)
    b = (c.kl + math.log(binom.pmf(k, n, k / n).sum() / c.delta_spent["bound"])) / n
    risk = c.evidence.observed_at_most(c.delta_spent["monte_carlo"])
    assert c.risk_bound == pytest.approx(formula(risk, b), rel=1e-5) and c.risk_bound < 0.4
    assert c.method == bound and Certificate.from_json(c.to_json()) == c
    table = certify_metrics(model, X, y, ["error", "recall"], by=X[:, 3] > 0)
    assert CertificateTable.from_json(table.to_json()) == table
    assert all(one.risk_bound < 1 for one in table.values())
    assert all(one.verify() for one in model.certify_per_class().values())
    with pytest.raises(ValueError, match=f'bound="{bound}" certifies the stochastic predictor'):
        small("draw", bound=bound).fit(X, y)


def test_the_summary_names_the_bound_and_says_whether_the_posterior_moved():
    stayed = words(small("draw").fit(X, y).certificate_)
    assert "Method PAC-Bayes by Occam's hammer" in stayed and "stayed on its prior" in stayed
    moved = words(small("stochastic", prior="random", max_iter=30).fit(X, y).certificate_)
    assert "Method the PAC-Bayes-kl bound" in moved and "stayed" not in moved
    assert "PAC-Bayes" not in words(small("erm").fit(X, y).certificate_)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("params", "name"),
    [({}, "Model the default blend"), ({"momentum": 0.8}, "Model a single network")],
)
def test_the_summary_names_the_model(params, name):
    model = SelfCertifiedMLPClassifier(random_state=0, **params).fit(X, y)
    assert name in words(model.certificate_)
    scores = model.module_(torch.tensor(model.preprocessor_.transform(X)))
    assert np.array_equal(scores.argmax(1), model.predict(X))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_module_is_a_copy_of_the_certified_network(dtype):
    own = torch.nn.Linear(4, 2)
    model = SelfCertifiedClassifier(own, prior_max_iter=5, preprocessor=None, random_state=0)
    assert not hasattr(model, "module_")
    before, module = model.fit(X, y).predict_proba(X), model.module_
    assert type(module) is torch.nn.Linear and not module.training
    assert module(torch.tensor(X, dtype=dtype)).softmax(1).numpy() == pytest.approx(
        before, abs=1e-6
    )
    rows = torch.tensor(X, dtype=dtype)
    assert torch.equal(module(input=rows), module(rows))
    module.weight.zero_()
    assert np.array_equal(model.predict_proba(X), before) and "module_" not in model.get_params()
    with pytest.raises(AttributeError, match="no single module_"):
        small("stochastic").fit(X, y).module_  # noqa: B018
