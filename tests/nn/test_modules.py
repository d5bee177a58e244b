"""SelfCertifiedClassifier, on users' own modules."""

import copy
import pickle

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from support import Snapshots, blobs, small
from torch import nn
from torch.nn import functional as F

from pacbayes_sklearn import CertificateSearch, SelfCertifiedClassifier

X, y = blobs()


def fit(module, X=X, y=y, **params):
    settings = {"prior_max_iter": 30, "prior_learning_rate_init": 0.03, "random_state": 0}
    return SelfCertifiedClassifier(module, **{**settings, **params}).fit(X, y)


class Net(nn.Module):
    def __init__(self, width=8, after=None):
        super().__init__()
        self.first, self.last, self.after = nn.Linear(4, width), nn.Linear(width, 2), after
        self.drop = nn.Dropout(0.1)

    def forward(self, x):
        scores = self.last(self.drop(self.first(x).relu()))
        return self.after(scores) if self.after else scores


def convolutional():
    layers = nn.Conv2d(1, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.Flatten(), nn.Linear(216, 10)
    return nn.Sequential(*layers)


@pytest.mark.parametrize("predictor", ["draw", "stochastic"])
def test_images(predictor):
    images, labels = load_digits(return_X_y=True)
    images = images.reshape(-1, 1, 8, 8).astype(np.uint8)
    model = fit(
        convolutional, images, labels, prior_max_iter=6, predictor=predictor, n_mc_draws=500
    )
    assert model.risk_certificate_ < 0.2
    assert predictor == "draw" or model.certificate_.evidence.n_trials == 500
    together = pickle.loads(pickle.dumps(model)).predict_proba(torch.tensor(images[:20]))
    alone = np.vstack([model.predict_proba(image[None]) for image in images[:20]])
    assert together == pytest.approx(alone, abs=1e-12)
    assert model.certify(images, labels) == model.certificate_
    with pytest.raises(ValueError, match="shape"):
        model.predict(images[:, :, :4])


@pytest.mark.slow
def test_module_parameters_follow_skorch():
    model = SelfCertifiedClassifier(Net, module__width=3, prior_max_iter=2, random_state=0)
    assert clone(model).get_params()["module__width"] == 3
    for module in (Net, Net(width=50)):
        watcher = Snapshots()
        clone(model).set_params(module=module, module__width=5, callbacks=[watcher]).fit(X, y)
        assert watcher.phases[0]["module.first.weight"].shape == (5, 4)
    for search in (CertificateSearch, lambda *args: GridSearchCV(*args, cv=2)):
        assert "module__width" in search(model, {"module__width": [2, 4]}).fit(X, y).best_params_
    with pytest.raises(TypeError, match="module__width"):
        SelfCertifiedClassifier(Net, width=3)


def test_the_instance_and_the_global_generator_are_untouched():
    module = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))
    before, state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    first = fit(module)
    assert torch.equal(torch.get_rng_state(), state)
    assert module.training and all(w.requires_grad and w.grad is None for w in module.parameters())
    assert all(torch.equal(before[name], value) for name, value in module.state_dict().items())
    torch.manual_seed(5)
    with torch.inference_mode():
        assert fit(module).certificate_ == first.certificate_


@pytest.mark.parametrize("prior", ["learned", "random", "pretrained"])
def test_frozen_weights_and_buffers_stay_fixed(prior):
    body = nn.Linear(4, 8).requires_grad_(False)
    watcher = Snapshots()
    module = nn.Sequential(body, nn.BatchNorm1d(8, affine=False), nn.Linear(8, 2))
    model = fit(module, prior=prior, callbacks=[watcher])
    final = model._fitted_.predictor.network.module
    assert torch.equal(final[0].weight.float(), body.weight)
    learnt = watcher.phases[0]["module.1.running_mean"] if prior == "learned" else torch.zeros(8)
    assert torch.equal(final[1].running_mean.float(), learnt)
    assert watcher.phases[-1]["shift"].shape == (8 * 2 + 2,)
    assert model.preprocessor_ is None
    assert any("pretrained" in assumption for assumption in model.certificate_.assumptions)


@pytest.mark.parametrize("frozen", [True, False])
def test_only_a_frozen_batch_norm_keeps_its_pretrained_statistics(frozen):
    norm = nn.BatchNorm1d(4).requires_grad_(not frozen)
    norm.running_mean.fill_(-3)
    model = fit(nn.Sequential(norm, nn.Linear(4, 2)), preprocessor=None, bound="catoni")
    prior_rows = np.delete(X, model.certification_indices_, axis=0)
    expected = np.full(4, -3) if frozen else prior_rows.mean(axis=0)
    final = model._fitted_.predictor.network.module[0].running_mean
    assert final.numpy() == pytest.approx(expected, abs=0.1)


def test_a_pretrained_prior_certifies_on_every_row():
    module = nn.Linear(4, 2)
    module.weight.data, module.bias.data = torch.eye(2, 4), torch.zeros(2)  # Bayes' rule
    certificate = fit(module, prior="pretrained").certificate_
    assert certificate.n_samples == 200
    assert abs(certificate.n_errors - np.sum((X[:, 1] > X[:, 0]) != y)) <= 1


@pytest.mark.parametrize(
    "after", [nn.Softmax(1), nn.LogSoftmax(1), lambda s: (s, "extra"), lambda s: s.float()]
)
def test_forms_of_output(after):
    model = fit(Net, module__after=after, predictor="stochastic")
    assert model.risk_certificate_ < 0.15
    assert model.predict_proba(X).max() > 0.9  # a softmax taken twice stays below 0.74
    assert model.certificate_.evidence.n_trials % model.certificate_.n_samples == 0


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.memory, self.last = nn.Embedding(30, 4), nn.GRU(4, 6), nn.Linear(6, 2)

    def forward(self, tokens):
        return self.last(self.memory(self.words(tokens).transpose(0, 1))[1][0])


def test_sequences_of_tokens_get_real_draws():
    tokens = np.random.default_rng(0).integers(15, size=(200, 5)) + 15 * y[:, None]
    model = fit(Reader, tokens, predictor="stochastic", n_mc_draws=300)
    assert model.certificate_.evidence.n_trials == 300 and model.risk_certificate_ < 0.2


class Bag(nn.Module):
    def __init__(self, by_function=False):
        super().__init__()
        self.words, self.by_function = nn.EmbeddingBag(30, 2, sparse=True), by_function

    def forward(self, tokens):
        if self.by_function:
            return F.embedding(tokens, self.words.weight, sparse=True).mean(1)
        return self.words(tokens)


def test_sparse_gradients():
    tokens = np.random.default_rng(0).integers(15, size=(200, 5)) + 15 * y[:, None]
    module = Bag()
    assert fit(module, tokens).risk_certificate_ < 0.2 and module.words.sparse
    with pytest.raises(ValueError, match=r"'words\.weight'.*sparse=True"):
        fit(Bag(by_function=True), tokens)


class Stateful(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.top = step, 0.0
        self.register_buffer("seen", torch.zeros(4))

    def forward(self, x):
        return self.step(self, x)


def count_calls(layer, x):
    layer.top += 1
    return x + layer.top


def remember(layer, x):
    layer.top = max(layer.top, float(x.max()))
    return x - layer.top


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.BatchNorm1d(4, track_running_stats=False), "'0' .BatchNorm1d.*track_running_stats"),
        (Stateful(lambda _, x: x - x.mean(0)), "'0' .Stateful. .* mixes rows"),
        (Stateful(lambda _, x: x.cumsum(0)), "'0' .Stateful. .* mixes rows"),
        (Stateful(remember), "'0' .Stateful. .* mixes rows"),
        (Stateful(lambda _, x: F.dropout(x)), "'0' .Stateful. is random"),
        (Stateful(lambda self, x: x + 0 * self.seen.add_(x.sum(0))), "changes '0.seen'"),
        (Stateful(count_calls), "'0' .Stateful. .*remembers earlier calls"),
        (nn.Embedding(3, 4, max_norm=1), "max_norm"),
        (nn.Linear(9, 4), r"cannot take.*shape \(4,\)"),
    ],
)
def test_layers_that_would_break_the_bound_are_refused_by_name(layer, message):
    with pytest.raises(ValueError, match=message):
        fit(nn.Sequential(layer, nn.Linear(4, 2)))


@pytest.mark.parametrize("predictor", ["draw", "stochastic"])
def test_a_head_keeps_the_class_that_the_sample_lacks(predictor):
    head = nn.Linear(4, 3)
    head.weight.data, head.bias.data = torch.eye(3, 4), torch.zeros(3)
    names, settings = ["pear", "quince", "apple"], {"prior": "pretrained", "predictor": predictor}
    labels = np.array(names)[y]
    with pytest.raises(ValueError, match=r"list all its labels in classes=.*Do not cut"):
        fit(head, y=labels, **settings)
    model = fit(head, y=labels, classes=names, **settings)
    assert model.classes_.tolist() == sorted(names)
    assert model.predict(9 * np.eye(3, 4)).tolist() == names
    assert model.predict_proba(9 * np.eye(3, 4)).argmax(1).tolist() == [1, 2, 0]
    assert abs(model.certificate_.n_errors - np.sum(X[:, :3].argmax(1) != y)) <= 2
    assert model.certify_per_class()["apple"].risk_bound == 1


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("kind", ["erm", "draw", "stochastic", "recursive", "module"])
def test_every_network_takes_a_declared_class_that_y_lacks(kind, class_weight):
    settings = {"classes": [2, 1, 0], "class_weight": class_weight}
    if kind == "module":
        model = fit(nn.Linear(4, 3), y=2 * y, **settings)
    else:
        rate = {"learning_rate_init": 0.1} if kind == "recursive" else {}
        model = small(kind, **settings, **rate).fit(X, 2 * y)
    assert model.predict_proba(X).shape == (200, 3) and model.score(X, 2 * y) > 0.8


def test_unusable_modules():
    with pytest.raises(ValueError, match="each of the 2 classes"):
        fit(nn.Linear(4, 1))
    with pytest.raises(ValueError, match="no trainable parameter"):
        fit(nn.Linear(4, 2).requires_grad_(False))
    with pytest.raises(TypeError, match=r"torch\.nn\.Module"):
        fit(dict)


def test_a_closure_over_the_original_is_refused():
    module = Net()
    module.after = lambda scores: scores + module.last.bias
    with pytest.raises(ValueError, match=r"'after'.*Make it a method"):
        fit(module)
    with pytest.raises(ValueError, match="squeeze"):
        fit(Net, module__after=torch.squeeze)


def test_a_module_that_needs_float32():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.memory = nn.LSTM(4, 2, batch_first=True)

        def forward(self, x):
            return self.memory(x.float()[:, None])[0][:, 0]

    assert fit(Recurrent).risk_certificate_ < 0.2
