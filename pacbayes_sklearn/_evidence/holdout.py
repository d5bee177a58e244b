"""Bounds for one fixed classifier on rows that it never saw, and for one drawn network."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy.special import logsumexp

from .. import bounds
from ..bounds import _numerics as num
from .base import Evidence, Spent


def error_rate(n_errors: int, n_samples: int) -> float:
    rate = num.count("n_errors", n_errors, least=0) / num.count("n_samples", n_samples)
    return float(num.rate("n_errors / n_samples", rate))


def finite(name: str, value: float | None) -> float:
    if value is None or not math.isfinite(value):
        raise ValueError(f"the bound needs a finite {name}; got {value}.")
    return value


def occam_penalty(log_ratio: float, spacing: float) -> float:
    """-ln b(exp(-r)) for the levels u_j = exp(-j·spacing) with weights 1/(j(j + 1)), j ≥ 1.

    The weights sum to 1. Cutting the sum short only raises the penalty.
    """
    if not 1e-3 <= spacing <= 1e3:
        raise ValueError(f"level_spacing must be in [0.001, 1000]; got {spacing}.")
    first = max(1, math.ceil(log_ratio / spacing * (1 + num.MARGIN)))
    j = float(first) + np.arange(math.ceil(30 / spacing))
    return -float(logsumexp(-spacing * j - np.log(j) - np.log(j + 1))) * (1 + num.MARGIN)


@dataclass(frozen=True, kw_only=True)
class FixedModel(Evidence):
    """A proof for a model that is independent of the rows.

    By Occam's hammer, it also holds for a network drawn from a posterior that has seen them,
    at a delta reduced by how far that draw lies from the prior.
    """

    draw_fields: ClassVar = "predictor", "kl", "log_density_ratio", "level_spacing"

    predictor: str = "deterministic"
    kl: float | None = None
    log_density_ratio: float | None = None
    level_spacing: float | None = None

    def bound_at(self, log_delta: float) -> float:
        raise NotImplementedError

    def floor_at(self, log_delta: float) -> float:
        return -math.inf

    def log_level(self, delta: float) -> float:
        """The logarithm of what is left of `delta` once a drawn network has paid."""
        if self.predictor != "draw":
            return math.log(delta)
        ratio = finite("log_density_ratio", self.log_density_ratio)
        return math.log(delta) - occam_penalty(ratio, finite("level_spacing", self.level_spacing))

    def bound(self, spent: Spent) -> float:
        return self.bound_at(self.log_level(spent["bound"]))

    def floor(self, delta: float) -> float:
        return self.floor_at(self.log_level(delta)) if self.n_samples else -math.inf

    def ideal_bounds(self, spent: Spent) -> tuple[float, float]:
        """The levels are a price of moving from the prior, so they count as KL."""
        return self.bound_at(math.log(spent["bound"])), self.bound(spent)

    def check_predictor(self) -> None:
        drawn = self.kl, self.log_density_ratio, self.level_spacing
        if self.predictor != "draw" and drawn != (None, None, None):
            raise ValueError("a drawn network's evidence does not bound a deterministic one.")

    def check(self, metric: Any) -> None:
        self.check_predictor()
        if self.bounds_a_mean:
            super().check(metric)


def for_fixed_models(*methods: str) -> tuple[tuple[str, str], ...]:
    """What a `FixedModel` with these methods `proves`."""
    return tuple((predictor, name) for predictor in ("deterministic", "draw") for name in methods)


@dataclass(frozen=True, kw_only=True)
class HoldOut(FixedModel):
    """`n_errors` of the `n_samples` rows that count were failures."""

    proves = (*for_fixed_models("binomial"), ("deterministic", "chernoff"))

    method: str = "binomial"
    n_errors: int

    def observed(self) -> float:
        return error_rate(self.n_errors, self.n_samples)

    def bound_at(self, log_delta: float) -> float:
        observed = self.observed()
        if self.method == "chernoff":
            return bounds.kl_inverse_upper(observed, -log_delta / self.n_samples)
        arguments = np.array([self.n_errors, self.n_samples, log_delta], dtype=float)
        return float(num.binomial_tail_inverse(*arguments))

    def floor_at(self, log_delta: float) -> float:
        return 1 - replace(self, n_errors=self.n_samples - self.n_errors).bound_at(log_delta)
