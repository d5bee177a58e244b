"""The weight distributions and Monte Carlo, against torch.distributions and brute force."""

import copy

import numpy as np
import pytest
import torch
from scipy import stats
from torch import distributions, nn
from torch.nn import functional as F

from pacbayes_sklearn import bounds
from pacbayes_sklearn._nn.pacbayes import evaluation
from pacbayes_sklearn._nn.pacbayes.stochastic import StochasticNetwork, Stream, mix
from pacbayes_sklearn._nn.predictors import SampledNetwork
from pacbayes_sklearn._nn.train import runtime
from pacbayes_sklearn._nn.train.loop import CrossEntropy, Objective

LAWS = {"gaussian": distributions.Normal, "laplace": distributions.Laplace}
both_laws = pytest.mark.parametrize("law", LAWS)


@pytest.fixture(autouse=True)
def _seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def dense():
    return nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 3))


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        return self.layer(self.layer(x).tanh())[:, :3]


class Wired(nn.Module):
    def __init__(self, wiring, *sizes):
        super().__init__()
        self.layer, self.wiring = nn.Linear(*sizes), wiring

    def forward(self, x):
        return self.wiring(self.layer, x)


def convolutional():
    return nn.Sequential(nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 1, 2), nn.Flatten())


def moved(network, law="gaussian"):
    posterior = StochasticNetwork(network, 0.3, law)
    posterior.find_shortcut(torch.zeros(1, 4))
    posterior.shift.normal_(0, 0.2)
    posterior.rho += torch.randn_like(posterior.rho) / 2
    return posterior


def laws(posterior, network, law):
    centre = nn.utils.parameters_to_vector(network.parameters()).double()
    scale = F.softplus(posterior.rho.double())
    return LAWS[law](centre + posterior.shift, scale), LAWS[law](centre, 0.3)


@both_laws
def test_kl_covers_every_weight_and_bias(law):
    posterior = moved(network := dense(), law)
    expected = distributions.kl_divergence(*laws(posterior, network, law))
    assert expected.shape == (4 * 6 + 6 + 6 * 3 + 3,)
    assert posterior.kl().dtype == torch.float64
    assert float(posterior.kl()) == pytest.approx(float(expected.sum()), rel=1e-6)
    assert float(posterior.as_prior().kl()) == 0


@both_laws
def test_one_draw_and_its_density_ratio(law):
    posterior = moved(network := nn.Linear(4, 500), law)
    q, prior = laws(posterior, network, law)
    weights, ratio = posterior.draw_once(runtime.generator(1))
    assert ratio == pytest.approx(
        float((q.log_prob(weights) - prior.log_prob(weights)).sum()), 1e-6
    )
    assert stats.kstest(q.cdf(weights), "uniform").pvalue > 0.001


@pytest.mark.parametrize(
    ("make", "law", "exact"),
    [
        (dense, "gaussian", True),
        (lambda: Wired(lambda f, x: f(x.sin()) + x[:, :3], 4, 3), "gaussian", True),
        (dense, "laplace", False),
        (Twice, "gaussian", False),
        (convolutional, "gaussian", False),
        (lambda: Wired(lambda f, x: f(x.view(-1, 2, 2)).sum(1), 2, 3), "gaussian", False),
        (lambda: Wired(lambda f, x: f(x.view(-1, 2)).view(len(x), -1), 2, 3), "gaussian", False),
        (lambda: Wired(lambda f, x: f(x) * f.weight.sum(), 4, 3), "gaussian", False),
        (lambda: Wired(lambda f, x: x[:, :3] + f(x * 0 + 1).mean(0), 4, 3), "gaussian", False),
    ],
)
def test_shortcut_is_taken_only_where_it_is_exact(make, law, exact):
    assert moved(make(), law).per_row == exact


def brute_force(posterior, network, law, x, n_draws=3000):
    """Labels from whole networks sampled by torch.distributions: draws × rows."""
    twin, labels = copy.deepcopy(network), []
    for weights in laws(posterior, network, law)[0].sample((n_draws,)):
        nn.utils.vector_to_parameters(weights.float(), twin.parameters())
        labels.append(twin(x).argmax(1))
    return torch.stack(labels)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "law"),
    [(dense, "gaussian"), (dense, "laplace"), (Twice, "gaussian"), (convolutional, "gaussian")],
)
@pytest.mark.exhaustive("laplace")
def test_monte_carlo_and_predict_agree_with_whole_draws(make, law):
    posterior, x = moved(network := make(), law), torch.randn(50, 4) * 2
    y = posterior.run(x, posterior.mean()).argmax(1)
    wrong = (brute_force(posterior, network, law, x) != y).double()
    assert wrong.mean() > 0.1  # or the noise would go untested

    rows = runtime.DeviceRows(x.numpy(), y.numpy(), runtime.CPU)
    tally = evaluation.estimate(
        [posterior], evaluation.errors, rows, torch.arange(50), n_classes=3, n_draws=2000, seed=0
    )
    assert tally.n_trials == (2000 * 50 if posterior.per_row else 2000)
    assert tally.rates[0] == pytest.approx(float(wrong.mean()), abs=0.025)
    for c in y.unique():
        assert tally.class_rates[c, 0] == pytest.approx(float(wrong[:, y == c].mean()), abs=0.06)
        assert 0 < tally.class_trials[c] <= (2000 * (y == c).sum() if posterior.per_row else 2000)

    predictors = (SampledNetwork(posterior, seed) for seed in range(60))
    errors = [p.labels([x.numpy()], runtime.CPU) != y.numpy() for p in predictors]
    assert np.mean(errors) == pytest.approx(float(wrong.mean()), abs=0.035)


def test_excess_thresholds():
    wrong = torch.tensor([[0, 0, 1, 1], [0, 1, 0, 1]])
    value = wrong[0] - 0.5 * wrong[1]
    for event, threshold in zip(evaluation.excess(wrong.bool(), None), (0, 0.5, 1), strict=True):
        assert torch.equal(event, value >= threshold)


def test_keyed_noise_is_splitmix_and_standard_normal():
    # The first output of the reference implementation, seeded with 0.
    assert int(mix(torch.tensor(0x9E3779B97F4A7C15 - 2**64))) % 2**64 == 0xE220A8397B1DCDAF
    stream = Stream(mix(torch.arange(20_000)))
    noise = torch.cat([stream.gaussian(torch.empty(1, 3)) for _ in range(2)], dim=1).numpy()
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.001
    assert np.abs(np.corrcoef(noise.T) - np.eye(6)).max() < 0.03


@pytest.mark.parametrize("name", ["classic", "quad", "lambda", "kl", "catoni"])
def test_objectives_are_the_bounds(name):
    objective = Objective(name, n_samples=500, delta=0.05, kl_weight=1.0, free=0.7)
    risk, kl = torch.tensor([0.1, 20.0], dtype=torch.float64)
    objective.refresh(risk, kl)
    beta = {"beta": 0.7} if name == "catoni" else {}
    bound = getattr(bounds, f"pac_bayes_{name}_bound")
    assert float(objective(risk, kl)) == pytest.approx(
        bound(0.1, kl=20, n_samples=500, delta=0.05, **beta)
    )


def test_bbb_and_the_bounded_loss():
    assert Objective("bbb", 500, 0.05, 0.1)(0.1, 20.0) == pytest.approx(0.104)
    logits = torch.tensor([[0.0, 0.0], [0.0, 99.0]])
    loss = CrossEntropy(None, floor=1 / 16)(logits, torch.tensor([0, 0]))
    assert float(loss) == pytest.approx((0.25 + 1) / 2)
