"""The PAC-Bayes bounds, for one drawn network and for the stochastic predictor."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import bounds
from ..bounds import _numerics as num
from .base import Claimed, Evidence, Spent
from .holdout import error_rate, finite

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


@dataclass(frozen=True, kw_only=True)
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


@dataclass(frozen=True, kw_only=True)
class Draw(_PACBayes):
    """One network from the posterior made `n_errors`. Its log density ratio replaces the KL."""

    proves = (("draw", "kl"), ("draw", "catoni"))

    predictor: str = "draw"
    log_density_ratio: float

    def observed(self) -> float:
        return error_rate(self.n_errors, self.n_samples)

    def bound(self, spent: Spent) -> float:
        ratio = finite("log_density_ratio", self.log_density_ratio)
        return self._bound(self.observed(), ratio, spent["bound"])

    def ideal_bounds(self, spent: Spent) -> tuple[float, float]:
        return self._bound(self.observed(), 0.0, spent["bound"]), self.bound(spent)


@dataclass(frozen=True, kw_only=True)
class Stochastic(_PACBayes):
    """The network with the posterior's mean weights made `n_errors`.

    Monte Carlo estimated how often a draw errs where that network is right, and the reverse.
    """

    proves = tuple(("stochastic", method) for method in ("kl", "catoni", *RELAXATIONS))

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
