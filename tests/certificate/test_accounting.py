"""Each certificate's arithmetic against the formulas, and exact coverage in small worlds."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special, stats

from pacbayes_sklearn import Certificate
from pacbayes_sklearn._certificate import core
from pacbayes_sklearn._evidence.base import Evidence, occam_penalty
from pacbayes_sklearn._evidence.pac_bayes import Stage


def issue(**fields):
    terms = {name: fields.pop(name) for name in fields.keys() & Certificate.__dataclass_fields__}
    return core.issue(Evidence.from_fields(fields), **terms)


def kl_root(q, c, end=1 - 1e-15):
    def gap(p):
        return special.rel_entr(q, p) + special.rel_entr(1 - q, 1 - p) - c

    return optimize.brentq(gap, q, end, xtol=1e-15)


def xi(n):
    return stats.binom.pmf(np.arange(n + 1), n, np.arange(n + 1) / n).sum()


def draw(method, r, **more):
    evidence = {"n_samples": 400, "n_errors": 30, "delta": 0.05, "kl": 1.0, **more}
    return issue(method=method, predictor="draw", log_density_ratio=r, **evidence)


@pytest.mark.parametrize("r", [-3.0, 0.0, 0.31, 2.5, 40.0])
def test_one_draw(r):
    level = sum(math.exp(-0.3 * j) / (j * (j + 1)) for j in range(1, 999) if 0.3 * j >= r)
    expected = stats.beta.isf(0.05 * level, 31, 370)
    assert draw("binomial", r, level_spacing=0.3).risk_bound == pytest.approx(expected)
    expected = kl_root(0.075, (r + math.log(xi(400) / 0.05)) / 400)
    assert draw("kl", r).risk_bound == pytest.approx(expected)
    nats = max(r + math.log(20), 0)
    expected = (1 - math.exp(-0.5 * 0.075 - nats / 400)) / (1 - math.exp(-0.5))
    assert draw("catoni", r, beta=0.5).risk_bound == pytest.approx(expected)


def test_a_huge_ratio_loosens_the_bound_without_voiding_it():
    big = {"n_samples": 60_000, "n_errors": 6000}
    bound = draw("binomial", 3000.0, level_spacing=2.0, **big).risk_bound
    assert kl_root(0.1, 3000 / 60_000) < bound < kl_root(0.1, 3030 / 60_000)


@pytest.mark.parametrize("spacing", [0.02, 0.3, 2.0])
def test_levels_spend_at_most_delta(spacing):
    """∫ b(y)/y² dy ≤ 1. b is constant between levels, so the integral is a sum."""
    t = spacing * np.arange(1, 301)
    b = np.exp([-occam_penalty(r - spacing / 2, spacing) for r in t])
    widths = np.diff(np.exp(t), prepend=0)
    assert 0.9 < b @ widths <= 1


@pytest.mark.parametrize("n_networks", [1, 4, 50])
@pytest.mark.parametrize("spacing", [0.02, 0.3, 2.0])
def test_one_draw_at_its_worst_case(n_networks, spacing):
    """All networks err 30% of the time, independently, and the posterior picks the luckiest."""
    n, terms = 60, {"level_spacing": spacing, "n_samples": 60, "delta": 0.2}
    limits = [draw("binomial", math.log(n_networks), n_errors=k, **terms) for k in range(19)]
    fails = np.array([c.risk_bound < 0.3 for c in limits])
    one_fails = stats.binom.pmf(np.arange(19), n, 0.3) @ fails
    assert 1 - (1 - one_fails) ** n_networks <= 0.2


def sampled(**more):
    evidence = {"n_samples": 500, "n_errors": 40, "kl": 2.0, "delta": 0.06, "mc_share": 0.25}
    evidence |= {"n_trials": 20_000, "flips_to_wrong": 0.01, "flips_to_right": 0.004}
    return issue(**{"method": "kl", "predictor": "stochastic", **evidence, **more})


def test_stochastic_bound_and_its_ledger():
    certificate = sampled(n_candidates=3)
    slack = math.log(2 / 0.005) / 20_000
    ceiling = 0.08 + kl_root(0.01, slack) - kl_root(0.004, slack, end=1e-12)
    expected = kl_root(ceiling, (2 + math.log(xi(500) / 0.015)) / 500)
    assert certificate.risk_bound == pytest.approx(expected)
    assert certificate.empirical_risk == pytest.approx(0.086)
    spent = {"bound": 0.015, "monte_carlo": 0.005, "other_candidates": 0.04}
    assert dict(certificate.delta_spent) == pytest.approx(spent)


@pytest.mark.slow
@pytest.mark.parametrize(("worse", "better"), [(0.5, 0.5), (0.02, 0.3), (0.3, 0.0), (0.01, 0.01)])
@pytest.mark.exhaustive
def test_flips_at_their_worst_case(worse, better):
    """The two counts are multinomial, so the chance that the ceiling fails is known exactly."""
    n, truth, failure = 16, 0.5 + worse - better, 0.0
    template = sampled(n_errors=250, n_trials=n, delta=0.6, mc_share=0.5)
    for up in range(n + 1):
        for down in range(n + 1 - up):
            rates = {"flips_to_wrong": up / n, "flips_to_right": down / n}
            if replace(template.evidence, **rates).observed_at_most(0.3) < truth:
                chances = [worse, better, 1 - worse - better]
                failure += stats.multinomial.pmf([up, down, n - up - down], n, chances)
    assert failure <= 0.3


def test_recursion_follows_the_paper():
    stages = [
        Stage(n_samples=800, kl=60.0, n_trials=8000, rates=(0.2,)),
        Stage(n_samples=600, kl=9.0, n_trials=6000, rates=(0.9, 0.15, 0.05)),
        Stage(n_samples=400, kl=3.0, n_trials=4000, rates=(0.93, 0.12, 0.04)),
    ]
    terms = {"predictor": "stochastic", "delta": 0.035, "mc_share": 2 / 7, "n_samples": 800}
    certificate = issue(method="recursive", stages=stages, **terms)
    bound = kl_root(kl_root(0.2, math.log(300) / 8000), (60 + math.log(3 * xi(800) / 0.025)) / 800)
    assert certificate.stages[0].risk_bound == pytest.approx(bound)
    for stage, reported in zip(stages[1:], certificate.stages[1:], strict=True):
        complexity = (stage.kl + math.log(9 * xi(stage.n_samples) / 0.025)) / stage.n_samples
        rates = [
            kl_root(kl_root(f, math.log(900) / stage.n_trials), complexity) for f in stage.rates
        ]
        bound = -0.5 + sum(rates) / 2 + bound / 2
        assert reported.risk_bound == pytest.approx(bound)
    assert certificate.risk_bound == pytest.approx(bound)


def test_spending_never_exceeds_delta():
    rng = np.random.default_rng(0)
    for _ in range(30):
        delta, (candidates, classes) = rng.random(), rng.integers(1, 50, 2)
        terms = {"n_candidates": candidates, "n_classes_sharing": classes, "mc_share": rng.random()}
        assert sum(sampled(delta=delta, **terms).delta_spent.values()) <= delta


@pytest.mark.parametrize("certificate", [sampled(), draw("binomial", 1.0, level_spacing=0.3)])
def test_breakdown_adds_up(certificate):
    parts = certificate._breakdown()
    assert sum(parts.values()) == pytest.approx(certificate.risk_bound)
    assert min(parts["sample size"], parts["KL"]) > 0
    assert (parts["Monte Carlo"] > 0) == (certificate.predictor == "stochastic")
