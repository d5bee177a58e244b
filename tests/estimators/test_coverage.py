"""Over many seeded fits on problems with a known error, certificates fail at most δ of the time.

δ is large here so that a few dozen fits can tell a valid bound from a broken one. They catch gross
faults in the wiring; ``test_simulations.py`` tests the bounds themselves far more finely.
"""

import numpy as np
import pytest
from scipy import stats
from sklearn.feature_selection import SelectKBest
from support import small

from pacbayes_sklearn import SelfCertifiedClassifier
from pacbayes_sklearn._data.split import Split
from pacbayes_sklearn.model_selection import CertificateSearch

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::pacbayes_sklearn.CertificateWarning"),
]
DELTA = 0.2


def noise(rng, n, width=20):
    """Labels independent of the features: every predictor's error is exactly ½."""
    return rng.normal(size=(n, width)), rng.integers(2, size=n), lambda model: 0.5


def flipped(rng, n, width=5):
    """The sign of the first feature, flipped 15% of the time."""
    X, fresh = rng.normal(size=(n, width)), rng.normal(size=(4000, width))

    def true_error(model):
        return 0.15 + 0.7 * np.mean(model.predict(fresh) != (fresh[:, 0] > 0))

    return X, (X[:, 0] > 0) ^ (rng.random(n) < 0.15), true_error


def is_covered(make, problem, n, n_fits=20):
    failures = 0
    for seed in range(n_fits):
        X, y, true_error = problem(np.random.default_rng(seed), n)
        model = make(delta=DELTA, random_state=seed).fit(X, y)
        failures += model.risk_certificate_ < true_error(model)
    return stats.binom.sf(failures - 1, n_fits, DELTA) > 0.005


# A wide prior and a light KL weight push the posterior to fit the bound rows.
GREEDY = {"objective": "bbb", "kl_weight": 0.05, "prior_scale": 0.2, "max_iter": 10}
GREEDY |= {"learning_rate_init": 0.05, "n_mc_draws": 50}
CASES = [
    ("erm", {"bound": "binomial"}),
    ("erm", {"bound": "chernoff"}),
    ("draw", {}),
    ("draw", {"bound": "binomial", **GREEDY}),
    ("draw", {"bound": "kl", **GREEDY}),
    ("draw", {"bound": "catoni", **GREEDY}),
    ("draw", {"prior": "random", "weight_distribution": "laplace", "max_iter": 10}),
    ("stochastic", {}),
    ("stochastic", {"bound": "kl", **GREEDY}),
    ("stochastic", {"bound": "catoni", **GREEDY}),
    ("recursive", {"max_iter": 8}),
]


@pytest.mark.parametrize(("problem", "n"), [(noise, 50), (flipped, 200)])
@pytest.mark.parametrize(("kind", "params"), CASES)
@pytest.mark.exhaustive("flipped", "recursive", "params[01345689]")
def test_coverage(kind, params, problem, n):
    assert is_covered(lambda **more: small(kind, **params, **more), problem, n)


@pytest.mark.parametrize("kind", ["erm", "draw"])
@pytest.mark.parametrize("n_leaked", [0, 15])
@pytest.mark.exhaustive("draw", "15")
def test_errors_on_noise_are_fair_coin_flips(kind, n_leaked, monkeypatch):
    """Pooled over fits, this notices even a tenth of the bound rows being trained on."""
    leaky = property(lambda s: np.flatnonzero(s.position < s.n_training_units + n_leaked))
    monkeypatch.setattr(Split, "training_rows", leaky)
    fits = [
        small(kind, hidden_layer_sizes=32, random_state=seed).fit(*noise(rng, 240, 200)[:2])
        for seed, rng in enumerate(np.random.default_rng(0).spawn(20))
    ]
    k, n = np.sum([(m.certificate_.n_errors, m.certificate_.n_samples) for m in fits], axis=0)
    assert (stats.binom.cdf(k, n, 0.5) > 0.002) == (n_leaked == 0)


@pytest.mark.exhaustive
def test_coverage_of_a_module():
    from torch import nn

    def make(**more):
        layers = nn.Unflatten(1, (1, 20)), nn.Conv1d(1, 2, 3), nn.BatchNorm1d(2), nn.Flatten()
        network = nn.Sequential(*layers, nn.Linear(36, 2))
        return SelfCertifiedClassifier(network, prior_max_iter=10, **GREEDY, **more)

    assert is_covered(make, noise, 50, n_fits=20)


@pytest.mark.parametrize("kind", ["erm", "draw", "stochastic"])
@pytest.mark.exhaustive("erm", "stochastic")
def test_it_catches_prior_rows_counted_as_bound_rows(kind, monkeypatch):
    every_row = property(lambda split: np.sort(split.representatives))
    monkeypatch.setattr(Split, "bound_rows", every_row)
    monkeypatch.setattr(Split, "independent_bound_rows", every_row)
    monkeypatch.setattr(Split, "n_bound_units", property(lambda split: len(split.position)))
    assert not is_covered(lambda **more: small(kind, **more), noise, 50, n_fits=20)


def test_it_catches_a_dropped_kl_term(monkeypatch):
    from pacbayes_sklearn._nn.pacbayes.stochastic import StochasticNetwork

    monkeypatch.setattr(StochasticNetwork, "kl", lambda self, *_: 0 * self.shift.sum())
    greedy = {**GREEDY, "prior_scale": 0.05, "max_iter": 20}
    assert not is_covered(lambda **more: small("stochastic", **greedy, **more), noise, 50, 15)


@pytest.mark.parametrize("kind", ["erm", "draw"])
@pytest.mark.exhaustive
def test_feature_selection_inside_the_estimator_finds_no_skill_in_noise(kind):
    def make(**more):
        return small(kind, preprocessor=SelectKBest(k=10), **more)

    assert is_covered(make, lambda rng, n: noise(rng, n, 2000), 200)


@pytest.mark.exhaustive
def test_shopping_for_seeds_is_paid_for():
    def make(delta, random_state):
        seeds = [10 * random_state + i for i in range(8)]
        return CertificateSearch(small("erm", delta=delta, max_iter=1), {"random_state": seeds})

    assert is_covered(make, noise, 50, n_fits=20)


@pytest.mark.parametrize("kind", ["erm", "draw"])
@pytest.mark.exhaustive("draw")
def test_groups_restore_coverage(kind):
    """Near copies of a group's row share its random label, so a split by row memorises them."""
    failures = {"row": 0, "group": 0}
    for seed in range(15):
        rng = np.random.default_rng(seed)
        groups = np.repeat(np.arange(40), rng.integers(4, 12, 40))
        X, y, _ = noise(rng, 40)
        X, y = X[groups] + rng.normal(0, 0.01, (len(groups), 20)), y[groups]
        for given in (None, groups):
            c = small(kind, delta=DELTA, random_state=seed).fit(X, y, given).certificate_
            failures[c.unit] += c.risk_bound < 0.5
    assert failures["group"] <= stats.binom.isf(0.005, 15, DELTA) < failures["row"]


@pytest.mark.parametrize("kind", ["erm", "draw", "stochastic", "recursive"])
@pytest.mark.exhaustive
def test_class_certificates_hold_together(kind):
    failures = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X, y, fresh = (
            rng.normal(size=(150, 5)),
            rng.integers(3, size=150),
            rng.normal(size=(3000, 5)),
        )
        model = small(kind, delta=DELTA, random_state=seed).fit(X, y)
        shares = np.bincount(model.predict(fresh), minlength=3) / len(fresh)
        certificates = model.certify_per_class()
        failures += any(certificates[c].risk_bound < 1 - shares[c] for c in range(3))
    assert failures <= stats.binom.isf(0.005, 20, DELTA)
