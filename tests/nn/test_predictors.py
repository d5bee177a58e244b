"""`predict`'s shortcuts change no answer, and repeated rows are noticed."""

import copy
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.preprocessing import FunctionTransformer
from support import blobs, small
from torch import nn

from pacbayes_sklearn import CertificateWarning, SelfCertifiedClassifier
from pacbayes_sklearn._certify.context import shared_noise_caveat
from pacbayes_sklearn._nn.pacbayes.stochastic import StochasticNetwork
from pacbayes_sklearn._nn.predictors import FixedNetwork, SampledNetwork
from pacbayes_sklearn._nn.train.mlp import ACTIVATIONS, NoisyInput, build_mlp

X, y = blobs()
SHARED_NOISE = "Rows repeat after preprocessing"


def mlp(width, activation="relu"):
    gains = torch.linspace(0.5, 2, width)
    layers = build_mlp([width, 20, 20, 3], activation, 0.1, seed=0)
    return nn.Sequential(NoisyInput(gains, gains, 0), *layers).double().eval().requires_grad_(False)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_labels_are_those_of_float64(activation):
    network, x = (
        mlp(6, activation),
        torch.randn(2000, 6, generator=torch.Generator().manual_seed(0)),
    )
    # Huge weights that cancel leave ordinary scores, and a large rounding error.
    network[0].relevance[:2], x[:, 1] = 1, x[:, 0]
    network[1].weight[:, 0] += 1e6
    network[1].weight[:, 1] -= 1e6
    network[-1].bias -= network(x.double()).mean(0)  # so that every class is predicted
    exact = network(x.double()).argmax(1)
    assert (copy.deepcopy(network).float()(x).argmax(1) != exact).any()
    assert np.array_equal(FixedNetwork(network).labels([x.numpy()], "cpu"), exact)


def test_a_module_that_bins_its_input_predicts_in_one_precision():
    class Binned(nn.Embedding):
        def forward(self, x):
            return super().forward((x[:, 0] * 10).floor().long())

    network = Binned.from_pretrained(torch.eye(2).repeat(5, 1))
    x = (np.arange(1000)[:, None] % 10 / 10).astype(np.float32)
    expected = np.floor(x[:, 0].astype(float) * 10) % 2
    assert (expected != np.floor(x[:, 0] * 10) % 2).any()
    assert np.array_equal(FixedNetwork(network).labels([x], "cpu"), expected)


def test_sparse_rows_get_the_scores_of_dense_ones():
    rows = sparse.random(30, 500, density=0.004, format="csr", dtype=np.float32, random_state=0)
    expected = mlp(500)(torch.from_numpy(rows.toarray()).double()).softmax(1).numpy()
    assert FixedNetwork(mlp(500)).probabilities([rows], "cpu") == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("kind", ["draw", "stochastic"])
def test_predict_follows_changed_weights(kind):
    model = small(kind).fit(X, y)
    before = model.predict_proba(X)
    for weight in model._fitted_.predictor.network.parameters():
        weight.detach().numpy()[:] *= 0.5  # which torch's version counters do not see
    after = model.predict_proba(X)
    assert not np.allclose(before, after)
    assert np.array_equal(after, pickle.loads(pickle.dumps(model)).predict_proba(X))


class Stashing(nn.Linear):
    def forward(self, x):
        self.latest = x
        return super().forward(self.latest)


@pytest.mark.parametrize("law", ["gaussian", "laplace"])
@pytest.mark.parametrize("predictor", ["draw", "stochastic"])
def test_threads_may_share_a_model(predictor, law):
    settings = {"predictor": predictor, "weight_distribution": law, "n_mc_draws": 5}
    model = SelfCertifiedClassifier(Stashing(4, 2), prior_max_iter=1, **settings).fit(X, y)
    stored, parts = pickle.dumps(model._fitted_.predictor), np.split(X, 20)
    with ThreadPoolExecutor(4) as pool:
        together = np.vstack(list(pool.map(model.predict_proba, parts)))
    assert together == pytest.approx(model.predict_proba(X), abs=1e-12)
    assert pickle.dumps(model._fitted_.predictor) == stored


@pytest.mark.parametrize("law", ["gaussian", "laplace"])
def test_real_draws_in_a_batch_are_those_of_single_rows(law):
    network = nn.Sequential(nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 2, 2), nn.Flatten())
    predictor, x = SampledNetwork(StochasticNetwork(network, 0.5, law), 3), X[:30].astype("f4")
    alone = predictor.probabilities(np.split(x, 30), "cpu")
    assert predictor.probabilities([x], "cpu") == pytest.approx(alone, abs=1e-12)


def has_noise_caveat(model, X):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        caveats = model.fit(X, y).certificate_.caveats
    warned = [w.category for w in caught if str(w.message).startswith(SHARED_NOISE)]
    assert warned == [CertificateWarning for text in caveats if text.startswith(SHARED_NOISE)]
    return bool(warned)


@pytest.mark.parametrize("kind", ["draw", "stochastic", "recursive"])
def test_rows_that_repeat_after_preprocessing_get_a_caveat(kind):
    signs = FunctionTransformer(np.sign)
    assert has_noise_caveat(small(kind, max_iter=1, preprocessor=signs), X) == (kind != "draw")
    assert not has_noise_caveat(small(kind, max_iter=1), X)


def test_how_many_repeats_matter():
    distinct, codes = np.arange(0, 10_000, 10), (np.arange(1000) < 10).astype(int)
    assert not shared_noise_caveat(np.r_[distinct[:980], distinct[20:40]], codes)  # a few pairs
    assert shared_noise_caveat(np.r_[distinct[:970], [5] * 30], codes)  # one common row
    assert shared_noise_caveat(np.r_[[5] * 10, distinct[10:]], codes)  # all of a rare class
