"""Bounds on the share of pairs that scores put in the wrong order, which is 1 - AUC."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..bounds import _means
from .holdout import FixedModel, for_fixed_models


@dataclass(frozen=True, kw_only=True)
class Ranking(FixedModel):
    """The rows were partitioned into blocks `n_deals` times, by `bounds._auc.summarise`."""

    proves = for_fixed_models("gaffke_blocks", "chernoff_blocks")
    bounds_a_mean = False

    misordered: float | None = None  # the share of all pairs, or the difference between two models
    values: tuple[float, ...] = ()  # the distinct losses of the blocks
    # For each partition kept, how many blocks had each value. The first half are the partitions
    # with the lowest losses, and the second half those with the highest.
    deal_counts: tuple[tuple[int, ...], ...] = ()
    n_deals: int
    lower: float  # 0, or -1 for the difference between two models

    @classmethod
    def of(cls, summary: dict[str, Any], **terms: Any) -> Self:
        return cls(**summary, **terms)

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
