"""Bounds on the share of pairs that scores put in the wrong order, which is 1 - AUC."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

from ..bounds import _auc
from .holdout import FixedModel, for_fixed_models


@dataclass(frozen=True, kw_only=True)
class Ranking(FixedModel):
    """The rows were partitioned into blocks `n_deals` times. See `_auc.Partitions`."""

    proves = for_fixed_models("gaffke_blocks", "chernoff_blocks")
    bounds_a_mean = False

    misordered: float | None = None
    values: tuple[float, ...] = ()
    deal_counts: tuple[tuple[int, ...], ...] = ()
    n_deals: int
    lower: float  # 0, or -1 for the difference between two models

    @classmethod
    def of(cls, partitions: _auc.Partitions, **terms: Any) -> Self:
        names = "misordered", "values", "deal_counts", "n_deals", "lower"
        terms |= zip(names, partitions, strict=True)
        return cls(**terms)

    def observed(self) -> float | None:
        return self.misordered

    def _bound(self, log_delta: float, *, lower: bool) -> float:
        made = _auc.Partitions(None, self.values, self.deal_counts, self.n_deals, self.lower)
        if any(2 * sum(counts) > self.n_samples for counts in self.deal_counts):
            raise ValueError("there are more blocks than pairs of rows.")
        return _auc.bound(made, log_delta, lower=lower, chernoff=self.method == "chernoff_blocks")

    def bound_at(self, log_delta: float) -> float:
        return self._bound(log_delta, lower=False)

    def floor_at(self, log_delta: float) -> float:
        return self._bound(log_delta, lower=True)
