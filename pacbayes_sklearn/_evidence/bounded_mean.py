"""Bounds on the mean of a loss that takes more values than 0 and 1."""

import math
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from ..bounds import _means, _planning
from ..bounds import _numerics as num
from ..bounds._numerics import Floats
from .base import FixedModel, finite


def tallied(losses: num.Floats, weights: num.Floats) -> dict[str, Any]:
    """The fields of a `BoundedMean` that stand for these units."""
    values, counts, weights, residuals = _means.tally(losses, weights)
    return {
        "values": values.tolist(),
        "counts": counts.tolist(),
        "weights": weights.tolist() if (weights != 1).any() else None,
        "residuals": residuals,
    }


class BoundedMean(FixedModel):
    """`counts` of the units had each of these losses, which lie in [`lower`, `upper`].

    If the units have `weights`, in (0, 1], the bound is on the weighted mean. If there were too
    many distinct units, similar ones were merged, and `residuals` says how far they moved.
    """

    methods: ClassVar[tuple[str, ...]] = "gaffke", "chernoff_mean"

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
        values = num.checked("values", self.values, "in range", lambda v: v == v.clip(lower, upper))
        counts = num.count("counts", self.counts)
        weights = num.rate("weights", self.weights or np.ones_like(values))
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


class Sequential(BoundedMean):
    """A test of one limit, fixed beforehand, that may stop after any batch.

    It proves that the mean loss is at most `risk_limit`, that it is more, or nothing.
    No tighter bound follows, because the number of rows depends on how they turned out.
    """

    predictors = ("deterministic",)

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
        return _planning.log_growth(gains, counts, abs(self.risk_limit - best) / width)

    def bound_at(self, log_delta: float) -> float:
        is_proved = _planning.is_proved(self.growth(is_met=True), log_delta)
        return self.risk_limit if is_proved else self.upper

    def floor_at(self, log_delta: float) -> float:
        is_proved = _planning.is_proved(self.growth(is_met=False), log_delta)
        return math.nextafter(self.risk_limit, math.inf) if is_proved else -math.inf
