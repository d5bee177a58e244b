"""Bounds on the mean of a loss that takes more values than 0 and 1."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..bounds import _means
from ..bounds import _numerics as num
from .holdout import FixedModel, finite, for_fixed_models


@dataclass(frozen=True, kw_only=True)
class BoundedMean(FixedModel):
    """`counts` of the units had each of these mean losses, which lie in [`lower`, `upper`].

    Where only some of a group's rows count, `weights` holds their share of the group.
    """

    proves = for_fixed_models("gaffke", "chernoff_mean")

    values: tuple[float, ...] = ()
    counts: tuple[int, ...] = ()
    weights: tuple[float, ...] | None = None
    lower: float
    upper: float
    rounded_by: float | None = None  # the most by which a loss was raised to one of `values`

    @classmethod
    def of(
        cls, losses: num.Floats, weights: num.Floats, lower: float, upper: float, **terms: Any
    ) -> Self:
        if (weights < 1).any():
            pairs, counts = np.unique(np.c_[losses, weights], axis=0, return_counts=True)
            values, terms["weights"] = pairs[:, 0], pairs[:, 1].tolist()
        else:  # rounding up to K values adds about √n/K of the margin
            values, tally = _means.summarise(losses, max(2048, 20 * math.isqrt(len(losses))))
            counts, raised = tally.astype(int), values[np.searchsorted(values, losses)] - losses
            terms["rounded_by"] = float(raised.max(initial=0)) or None
        summary: dict[str, Any] = {"values": values.tolist(), "counts": counts.tolist()}
        return cls(n_samples=len(losses), lower=lower, upper=upper, **summary, **terms)

    def _arrays(self) -> tuple[num.Floats, num.Floats, num.Floats]:
        lower, upper = finite("lower", self.lower), finite("upper", self.upper)
        values = num.checked(
            "values", self.values, "in range", lambda v: (v >= lower) & (v <= upper)
        )
        counts = num.count("counts", self.counts)
        weights = (
            np.ones_like(values) if self.weights is None else num.rate("weights", self.weights)
        )
        if not values.shape == counts.shape == weights.shape or not weights.all():
            raise ValueError("each value needs one count and one positive weight.")
        if counts.sum() != self.n_samples:
            raise ValueError(f"the counts do not add up to n_samples, {self.n_samples}.")
        return values, counts, weights

    @property
    def n_errors(self) -> float | None:
        """For a rate, the total loss. A group's mean error makes it a fraction."""
        if (self.lower, self.upper) != (0, 1):
            return None
        return self.observed() * self.n_samples if self.n_samples else 0.0

    def observed(self) -> float:
        values, counts, weights = self._arrays()
        return float(np.average(values, weights=counts * weights))

    def bound_at(self, log_delta: float) -> float:
        if self.method == "gaffke":
            return _means.gaffke(*self._arrays(), self.upper, log_delta)
        return _means.chernoff(*self._arrays(), self.lower, self.upper, log_delta)

    def floor_at(self, log_delta: float) -> float:
        values = tuple(-value for value in self.values)
        mirrored = replace(self, values=values, lower=-self.upper, upper=-self.lower)
        return -mirrored.bound_at(log_delta) - (self.rounded_by or 0.0)

    def check(self, metric: Any) -> None:
        self.check_predictor()
        if metric.loss_range != (self.lower, self.upper):
            raise ValueError(f"losses in [{self.lower}, {self.upper}] are not {metric.target!r}.")
