"""The PAC-Bayes bounds, for one drawn network, for the stochastic predictor, and in stages."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import bounds
from ..bounds import _numerics as num
from .base import Claimed, Evidence, Spent, error_rate, finite

# Closed forms that are never tighter than the kl bound. Papers report them.
RELAXATIONS = {
    "classic": bounds.pac_bayes_classic_bound,
    "quad": bounds.pac_bayes_quad_bound,
    "lambda": bounds.pac_bayes_lambda_bound,
}


def clip(rate: float) -> float:
    return min(max(rate, 0.0), 1.0)


def kl_bound(risk: Any, divergence: float, n: int, delta: float) -> Any:
    """The kl bound with the exact constant. One draw's `divergence` may be negative."""
    nats = divergence + float(num.log_constant(n, exact=True)) - math.log(delta)
    return bounds.kl_inverse_upper(risk, max(nats, 0.0) / n)


def with_monte_carlo(share: float) -> dict[str, float]:
    share = float(num.open_rate("mc_share", share))
    return {"bound": 1 - share, "monte_carlo": share}


class _PACBayes(Evidence):
    n_errors: int
    kl: float
    beta: float | None = None

    def _bound(self, risk: float, divergence: float, delta: float) -> float:
        if self.method == "kl":
            return kl_bound(risk, divergence, self.n_samples, delta)
        if relaxed := RELAXATIONS.get(self.method):
            n = self.n_samples
            return relaxed(risk, kl=divergence, n_samples=n, delta=delta, exact_constant=True)
        beta = finite("beta", self.beta)
        if beta <= 0:
            raise ValueError(f"beta must be positive; got {beta}.")
        nats = max(divergence - math.log(delta), 0.0)
        return num.round_up(np.expm1(-beta * risk - nats / self.n_samples) / np.expm1(-beta))


class Draw(_PACBayes):
    """One network from the posterior made `n_errors`. Its log density ratio replaces the KL."""

    predictors, methods = ("draw",), ("kl", "catoni")

    predictor: str = "draw"
    log_density_ratio: float

    def observed(self) -> float:
        return error_rate(self.n_errors, self.n_samples)

    def bound(self, spent: Spent) -> float:
        ratio = finite("log_density_ratio", self.log_density_ratio)
        return self._bound(self.observed(), ratio, spent["bound"])

    def ideal_bounds(self, spent: Spent) -> tuple[float, float]:
        return self._bound(self.observed(), 0.0, spent["bound"]), self.bound(spent)


class Stochastic(_PACBayes):
    """The network with the posterior's mean weights made `n_errors`.

    Monte Carlo estimated how often a draw errs where that network is right, and the reverse.
    """

    predictors, methods = ("stochastic",), ("kl", "catoni", *RELAXATIONS)

    predictor: str = "stochastic"
    mc_share: float
    n_trials: int
    flips_to_wrong: float
    flips_to_right: float

    def uses_of_delta(self) -> dict[str, float]:
        return with_monte_carlo(self.mc_share)

    def observed(self) -> float:
        risk = error_rate(self.n_errors, self.n_samples)
        return clip(risk + self.flips_to_wrong - self.flips_to_right)

    def observed_at_most(self, delta: float) -> float:
        """A bound on the posterior's error on these rows, which `observed` only estimates."""
        n_trials = float(num.count("n_trials", self.n_trials, least=0))
        slack = math.log(2 / delta) / n_trials if n_trials else math.inf
        return clip(
            error_rate(self.n_errors, self.n_samples)
            + bounds.kl_inverse_upper(self.flips_to_wrong, slack)
            - bounds.kl_inverse_lower(self.flips_to_right, slack)
        )

    def bound(self, spent: Spent) -> float:
        kl = float(num.non_negative("kl", finite("kl", self.kl)))
        return self._bound(self.observed_at_most(spent["monte_carlo"]), kl, spent["bound"])

    def ideal_bounds(self, spent: Spent) -> tuple[float, float]:
        risk, delta = self.observed(), spent["bound"] + spent["monte_carlo"]
        return self._bound(risk, 0.0, delta), self._bound(risk, self.kl, delta)

    def check(self, metric: Claimed) -> None:
        super().check(metric)
        if not metric.is_error_by_label:
            raise ValueError(f"a stochastic predictor's evidence does not bound {metric.target!r}.")


GAMMA = 0.5  # the weight of the previous stage


@dataclass(frozen=True, kw_only=True)
class Stage:
    """One stage of a recursive certificate.

    `rates` holds the sampled error for the first stage and, for later ones, how often the
    excess loss reached 0, ½ and 1. `risk_bound` bounds the error of this stage's posterior.
    """

    n_samples: int
    kl: float
    n_trials: int
    rates: tuple[float, ...]
    risk_bound: float = 1.0


class Recursive(Evidence):
    """Recursive PAC-Bayes (Wu, Zhang, Chérief-Abdellatif and Seldin, 2024).

    Each stage bounds its posterior's error minus half the error of the stage before it.
    `kl` is the sum over the stages.
    """

    predictors = ("stochastic",)

    predictor: str = "stochastic"
    method: str = "recursive"
    stages: tuple[Stage, ...]
    mc_share: float
    kl: float | None = None

    def uses_of_delta(self) -> dict[str, float]:
        return with_monte_carlo(self.mc_share)

    def observed(self) -> float:
        return self.stages[-1].rates[1 if len(self.stages) > 1 else 0]

    def completed(self, spent: Spent) -> "Recursive":
        sizes = [stage.n_samples for stage in self.stages]
        if sizes[:1] != [self.n_samples] or sizes != sorted(set(sizes), reverse=True):
            raise ValueError(f"stages must start from all rows and shrink; got sizes {sizes}.")
        done: list[Stage] = []
        for stage in self.stages:
            uses = 3 if done else 1
            if len(stage.rates) != uses:
                raise ValueError(f"stage {len(done) + 1} needs {uses} rates; got {stage.rates}.")
            share = 1 / (uses * len(self.stages))
            sampled = bounds.monte_carlo_bound(
                stage.rates, n_trials=stage.n_trials, delta=spent["monte_carlo"] * share
            )
            kl, n = float(num.non_negative("kl", stage.kl)), num.count("n_samples", stage.n_samples)
            rates = kl_bound(sampled, kl, int(n), spent["bound"] * share)
            bound = rates[0]
            if done:
                excess = -GAMMA + rates @ np.array([GAMMA, 1 - GAMMA, GAMMA])
                bound = excess + GAMMA * done[-1].risk_bound + num.MARGIN
            done.append(replace(stage, risk_bound=clip(float(bound))))
        return replace(self, stages=tuple(done), kl=math.fsum(stage.kl for stage in done))

    def bound(self, spent: Spent) -> float:
        return self.completed(spent).stages[-1].risk_bound

    def figures(self) -> dict[str, Any]:
        stages = {f"stage {t}'s bound": s.risk_bound for t, s in enumerate(self.stages, 1)}
        return {**stages, "kl": self.kl}

    def ideal_bounds(self, spent: Spent) -> tuple[float, float]:
        whole = dict.fromkeys(spent, spent["bound"] + spent["monte_carlo"])
        exact = tuple(replace(stage, n_trials=10**18) for stage in self.stages)
        free = tuple(replace(stage, kl=0.0) for stage in exact)
        return replace(self, stages=free).bound(whole), replace(self, stages=exact).bound(whole)

    def check(self, metric: Claimed) -> None:
        if metric.target not in ("error", "accuracy"):
            raise ValueError(f"method 'recursive' does not bound the {metric.target!r}.")
