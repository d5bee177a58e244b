"""Bounds that follow from how values rank: on 1 - AUC, and on a quantile of a loss."""

import math
from typing import Any, Self

import numpy as np

from ..bounds import _means
from ..bounds import _numerics as num
from .base import FixedModel


class Ranking(FixedModel):
    """The rows were partitioned into blocks `n_deals` times, by `bounds._auc.summarise`."""

    methods = "gaffke_blocks", "chernoff_blocks"
    bounds_a_mean = False

    misordered: float | None = None  # the share of all pairs, or the difference between two models
    values: tuple[float, ...] = ()  # the distinct losses of the blocks
    # For each partition kept, how many blocks had each value. The first half are the partitions
    # with the lowest losses, and the second half those with the highest.
    deal_counts: tuple[tuple[int, ...], ...] = ()
    n_deals: int
    lower: float  # 0, or -1 for the difference between two models

    def observed(self) -> float | None:
        return self.misordered

    def _at_most(self, sign: int, log_delta: float) -> float:
        """An upper bound on the loss times `sign`: the largest over the partitions kept for it."""
        if any(2 * sum(counts) > self.n_samples for counts in self.deal_counts):
            raise ValueError("there are more blocks than pairs of rows.")
        least, most = sorted([sign * self.lower, sign * 1.0])
        n_kept = len(self.deal_counts) // 2
        if not n_kept:
            return most
        values = sign * np.array(self.values, dtype=np.float64)
        ones, log_each = np.ones_like(values), log_delta + math.log(n_kept / self.n_deals)
        kept, largest = self.deal_counts[:n_kept] if sign > 0 else self.deal_counts[n_kept:], least
        for counts in np.array(kept[::-1], dtype=np.float64):  # the likely largest comes first
            if self.method == "chernoff_blocks":
                largest = max(largest, _means.chernoff(values, counts, ones, least, most, log_each))
            elif not _means.gaffke_is_below(values, counts, ones, most, log_each, largest - 1e-9):
                largest = max(largest, _means.gaffke(values, counts, ones, most, log_each))
        return largest

    def bound_at(self, log_delta: float) -> float:
        return self._at_most(1, log_delta)

    def floor_at(self, log_delta: float) -> float:
        return 0.0 - self._at_most(-1, log_delta)


_MOST_KEPT = 512
_REACH = 12  # the kept ranks lie within this many standard deviations of the quantile's


class Quantile(FixedModel):
    """The sorted losses at some `ranks`, counted from 1, which follow from their number alone."""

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
