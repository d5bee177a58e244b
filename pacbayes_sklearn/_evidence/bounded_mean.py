"""Bounds on the mean of a loss that takes more values than 0 and 1."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..bounds import _means
from ..bounds import _numerics as num
from .holdout import FixedModel, finite, for_fixed_models


def tallied(losses: num.Floats, weights: num.Floats) -> dict[str, Any]:
    """The fields of a `BoundedMean` that stand for these units."""
    values, counts, weights, residuals = _means.tally(losses, weights)
    return {
        "values": values.tolist(),
        "counts": counts.tolist(),
        "weights": weights.tolist() if (weights != 1).any() else None,
        "residuals": residuals,
    }


@dataclass(frozen=True, kw_only=True)
class BoundedMean(FixedModel):
    """`counts` of the units had each of these losses, which lie in [`lower`, `upper`].

    If the units have `weights`, in (0, 1], the bound is on the weighted mean. If there were too
    many distinct units, similar ones were merged, and `residuals` says how far they moved.
    """

    proves = for_fixed_models("gaffke", "chernoff_mean")

    values: tuple[float, ...] = ()
    counts: tuple[int, ...] = ()
    weights: tuple[float, ...] | None = None
    lower: float
    upper: float
    residuals: tuple[float, ...] = ()  # see `_means.tally`
    rounded_by: float | None = None  # in stored evidence whose losses were raised to `values`

    @classmethod
    def of(
        cls, losses: num.Floats, weights: num.Floats, lower: float, upper: float, **terms: Any
    ) -> Self:
        tally = tallied(losses, weights)
        return cls(n_samples=len(losses), lower=lower, upper=upper, **tally, **terms)

    def _arrays(self) -> _means.Cells:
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
        if not self._can_have_units(counts.sum()):
            raise ValueError(f"the counts do not add up to n_samples, {self.n_samples}.")
        if num.non_negative("residuals", self.residuals).size not in (0, 4):
            raise ValueError(f"there must be four residuals or none; got {self.residuals}.")
        return values, counts, weights

    def _can_have_units(self, n_units: float) -> bool:
        return n_units == self.n_samples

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
        cells = self._arrays()
        if self.method == "chernoff_mean":  # it reads only totals, which merging keeps
            return _means.chernoff(*cells, self.lower, self.upper, log_delta)
        return self._gaffke(cells, log_delta)

    def _gaffke(self, cells: _means.Cells, log_delta: float) -> float:
        if not self.residuals:
            return _means.gaffke(*cells, self.upper, log_delta)
        centre = BoundedMean.observed(self)
        return _means.gaffke_on_cells(cells, self.upper, log_delta, self.residuals, centre)

    def floor_at(self, log_delta: float) -> float:
        values = tuple(-value for value in self.values)
        mirrored = replace(self, values=values, lower=-self.upper, upper=-self.lower)
        return -mirrored.bound_at(log_delta) - (self.rounded_by or 0.0)

    def check(self, metric: Any) -> None:
        self.check_predictor()
        if metric.loss_range != (self.lower, self.upper):
            raise ValueError(f"losses in [{self.lower}, {self.upper}] are not {metric.target!r}.")
