"""Recursive PAC-Bayes (Wu, Zhang, Chérief-Abdellatif and Seldin, 2024)."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import bounds
from ..bounds import _numerics as num
from .base import Claimed, Evidence, Spent
from .pac_bayes import clip, kl_bound, with_monte_carlo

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


@dataclass(frozen=True, kw_only=True)
class Recursive(Evidence):
    """Each stage bounds its posterior's error minus half the error of the stage before it.

    `kl` is the sum over the stages.
    """

    proves = (("stochastic", "recursive"),)

    predictor: str = "stochastic"
    method: str = "recursive"
    stages: tuple[Stage, ...]
    mc_share: float
    kl: float | None = None

    def uses_of_delta(self) -> dict[str, float]:
        return with_monte_carlo(self.mc_share)

    def observed(self) -> float:
        return self.stages[-1].rates[1 if len(self.stages) > 1 else 0]

    def completed(self, spent: Spent) -> Recursive:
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
