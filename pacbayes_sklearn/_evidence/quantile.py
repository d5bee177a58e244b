"""A bound on a quantile of a loss, which is one of the losses that were seen."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..bounds import _numerics as num
from .holdout import FixedModel, for_fixed_models

_MOST_KEPT = 512
_REACH = 12  # the kept ranks lie within this many standard deviations of the quantile's


@dataclass(frozen=True, kw_only=True)
class Quantile(FixedModel):
    """The sorted losses at some `ranks`, counted from 1, which follow from their number alone."""

    proves = for_fixed_models("quantile")
    bounds_a_mean = False

    method: str = "quantile"
    quantile: float
    ranks: tuple[int, ...] = ()
    ranked_losses: tuple[float, ...] = ()

    @classmethod
    def of(cls, losses: num.Floats, quantile: float, **terms: Any) -> Self:
        n = len(losses)
        reach = _REACH * (math.sqrt(n * quantile * (1 - quantile)) + 1)
        middle = math.ceil(n * quantile)
        near = middle + np.linspace(-reach, reach, _MOST_KEPT).round()
        ranks = np.unique(np.clip(np.r_[1, near, middle, n], 1, n)).astype(int)[:n]
        kept: dict[str, Any] = {"ranked_losses": np.sort(losses)[ranks - 1].tolist()}
        return cls(n_samples=n, quantile=quantile, ranks=tuple(ranks.tolist()), **kept, **terms)

    def _arrays(self) -> tuple[num.Floats, num.Floats]:
        ranks, losses = num.count("ranks", self.ranks), np.array(self.ranked_losses)
        is_sorted = (np.diff(ranks) > 0).all() and (losses[1:] >= losses[:-1]).all()
        if ranks.shape != losses.shape or not is_sorted or ranks[-1] != self.n_samples:
            raise ValueError("the ranked losses must rise with their ranks, up to n_samples.")
        return ranks, losses

    def observed(self) -> float:
        ranks, losses = self._arrays()
        return float(losses[np.searchsorted(ranks, self.n_samples * self.quantile)])

    def bound_at(self, log_delta: float) -> float:
        """The least loss with so few rows above it that at most 1 - `quantile` of all can be."""
        ranks, losses = self._arrays()
        above = num.upper_limit(self.n_samples - ranks, ranks[-1], log_delta)
        return float(losses[above <= 1 - self.quantile].min(initial=math.inf))

    def floor_at(self, log_delta: float) -> float:
        ranks, losses = self._arrays()
        below = num.upper_limit(ranks - 1, ranks[-1], log_delta)
        return float(losses[below < self.quantile].max(initial=0.0))
