"""The frozen layers at the start of a `Sequential` run once for each row, to the same result."""

from collections import Counter

import numpy as np
import pytest
from support import blobs
from torch import nn

from pacbayes_sklearn import SelfCertifiedClassifier
from pacbayes_sklearn._nn.train import adapter
from pacbayes_sklearn._nn.train.adapter import Scorer

X, y = blobs()
CALLS = Counter()


class Frozen(nn.Linear):
    """Counts how often it meets each row, in all copies."""

    def __init__(self):
        super().__init__(4, 4)
        self.requires_grad_(False)

    def forward(self, x):
        CALLS.update(x[:, 0].float().tolist())
        return super().forward(x)


class Augmentation(nn.Module):
    pass


class WithSkip(nn.Sequential):
    def forward(self, x):
        return self[1](x + self[0](x))


def hooked(network):
    network.register_forward_pre_hook(lambda _, inputs: -inputs[0])
    return network


@pytest.mark.parametrize(
    ("network", "expected"),
    [
        (nn.Sequential(nn.Flatten(), Frozen(), nn.ReLU(), nn.Linear(4, 2), Frozen()), 3),
        (nn.Sequential(nn.Sequential(Frozen(), Frozen()), nn.Dropout(), nn.Linear(4, 2)), 1),
        (nn.Sequential(Frozen(), nn.BatchNorm1d(4, affine=False), Frozen(), nn.Linear(4, 2)), 1),
        (nn.Sequential(nn.Sequential(Augmentation(), Frozen()), nn.Linear(4, 2)), 0),
        (nn.Sequential(nn.Flatten(), nn.Linear(4, 2)), 0),
        (hooked(nn.Sequential(Frozen(), nn.Linear(4, 2))), 0),
        (WithSkip(Frozen(), nn.Linear(4, 2)), 0),
    ],
)
def test_only_the_plain_case_counts(network, expected):
    assert adapter.count_frozen_layers(Scorer(network, None)) == expected


@pytest.mark.parametrize("predictor", ["draw", "stochastic"])
def test_a_frozen_body_is_not_repeated_and_the_model_is_the_same(predictor, monkeypatch):
    def network():
        return nn.Sequential(Frozen(), nn.ELU(inplace=True), nn.Linear(4, 2))

    def counted_fit():
        CALLS.clear()
        settings = {"prior_max_iter": 30, "prior_learning_rate_init": 0.1, "n_mc_draws": 30}
        settings |= {"prior_scale": 0.1, "max_iter": 1, "classes": [1, 0], "random_state": 0}
        model = SelfCertifiedClassifier(network, predictor=predictor, **settings).fit(X, y)
        return model, np.mean([CALLS[value] for value in X[:, 0].astype(np.float32).tolist()])

    model, n_calls = counted_fit()
    monkeypatch.setattr(adapter, "count_frozen_layers", lambda scorer: 0)
    plain, n_plain_calls = counted_fit()
    assert n_calls < n_plain_calls / 3 and model.score(X, y) > 0.8
    assert model.predict_proba(X) == pytest.approx(plain.predict_proba(X), abs=1e-4)
    assert model.risk_certificate_ == pytest.approx(plain.risk_certificate_, abs=1e-4)
