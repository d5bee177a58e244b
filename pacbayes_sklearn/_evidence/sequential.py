"""A test of one limit, fixed beforehand, that may stop after any batch."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..bounds import _sequential
from ..bounds._numerics import Floats
from .bounded_mean import BoundedMean


@dataclass(frozen=True, kw_only=True)
class Sequential(BoundedMean):
    """It proves that the mean loss is at most `risk_limit`, that it is more, or nothing.

    No tighter bound follows, because the number of rows depends on how they turned out.
    """

    proves = (("deterministic", "sequential"),)

    method: str = "sequential"
    risk_limit: float

    def after(self, losses: Floats, weights: Floats) -> Self:
        """With a batch added to the tally."""
        before = self._arrays()
        pairs = np.c_[np.r_[before[0], losses], np.r_[before[2], weights]]
        pairs, index = np.unique(pairs, axis=0, return_inverse=True)
        counts = np.bincount(index.ravel(), np.r_[before[1], np.ones(len(losses))])
        return replace(
            self,
            n_samples=self.n_samples + len(losses),
            values=tuple(pairs[:, 0].tolist()),
            counts=tuple(counts.astype(int).tolist()),
            weights=tuple(pairs[:, 1].tolist()) if (pairs[:, 1] < 1).any() else None,
        )

    def growth(self, *, is_met: bool) -> Floats:
        """The log growth of each bet that the limit is met, or of each that it is not."""
        values, counts, weights = self._arrays()
        if not self.lower < self.risk_limit < self.upper:
            raise ValueError(f"risk_limit must lie between {self.lower} and {self.upper}.")
        width, best = self.upper - self.lower, self.lower if is_met else self.upper
        gains = weights * (self.risk_limit - values) / (width if is_met else -width)
        return _sequential.log_growth(gains, counts, abs(self.risk_limit - best) / width)

    def bound_at(self, log_delta: float) -> float:
        is_proved = _sequential.is_proved(self.growth(is_met=True), log_delta)
        return self.risk_limit if is_proved else self.upper

    def floor_at(self, log_delta: float) -> float:
        is_proved = _sequential.is_proved(self.growth(is_met=False), log_delta)
        return math.nextafter(self.risk_limit, math.inf) if is_proved else -math.inf
