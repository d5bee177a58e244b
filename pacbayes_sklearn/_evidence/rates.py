"""Bounds on a function of several rates, each counted on rows of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..bounds import _numerics as num
from ..bounds import _rates
from .base import FixedModel, for_fixed_models


@dataclass(frozen=True, kw_only=True)
class Rates(FixedModel):
    """For each rate, `failures` of `sizes` rows had what it counts."""

    bounds_a_mean = False

    failures: tuple[int, ...]
    sizes: tuple[int, ...]

    @classmethod
    def of(cls, counts: Sequence[tuple[int, int]], **terms: Any) -> Self:
        failures, sizes = zip(*counts, strict=True)
        return cls(n_samples=sum(sizes), failures=failures, sizes=sizes, **terms)

    def _counts(self) -> tuple[num.Floats, num.Floats]:
        k, n = (num.count(name, getattr(self, name), least=0) for name in ("failures", "sizes"))
        if k.shape != n.shape or (k > n).any() or n.sum() != self.n_samples:
            raise ValueError(f"{self.failures} of {self.sizes} rows, {self.n_samples} in all?")
        return k, n

    def observed(self) -> float | None:
        k, n = self._counts()
        return self._value(k / n) if n.all() else None

    def _value(self, rates: num.Floats) -> float | None:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class WeightedRates(Rates):
    """The largest of `sums`. Each is a constant, followed by a weight for each rate.

    Which is truly the largest does not depend on the rows, so each is bounded at the full delta.
    """

    proves = for_fixed_models("weighted_rates", "pooled_rates")

    method: str = "weighted_rates"
    sums: tuple[tuple[float, ...], ...]

    @classmethod
    def of(cls, counts: Sequence[tuple[int, int]], **terms: Any) -> Self:
        if all(_rates.can_pool([n for _, n in counts], own[1:]) for own in terms["sums"]):
            terms["method"] = "pooled_rates"
        return super().of(counts, **terms)

    def _value(self, rates: num.Floats) -> float:
        return float(np.max(np.array(self.sums) @ np.r_[1, rates]))

    def _at_most(self, constant_and_weights: num.Floats, log_delta: float) -> float:
        (k, n), weights = self._counts(), constant_and_weights[1:]
        flipped = np.where(weights < 0, n - k, k)  # since -p = (1 - p) - 1
        pooled = self.method == "pooled_rates"
        bound = _rates.weighted_mean_bound(flipped, n, np.abs(weights), log_delta, pooled)
        return float(constant_and_weights[0] + weights[weights < 0].sum() + bound)

    def bound_at(self, log_delta: float) -> float:
        return max(self._at_most(own, log_delta) for own in np.array(self.sums))

    def floor_at(self, log_delta: float) -> float:
        log_each = log_delta - math.log(len(self.sums))
        return max(-self._at_most(-own, log_each) for own in np.array(self.sums))


@dataclass(frozen=True, kw_only=True)
class OddsOfRates(Rates):
    """x/(1 + x), where x is `odds` times the first rate over the second."""

    proves = for_fixed_models("ratio_of_rates")

    method: str = "ratio_of_rates"
    odds: float

    def _value(self, rates: num.Floats) -> float | None:
        first, second = self.odds * rates[0], rates[1]
        return float(first / (first + second)) if first + second else None

    def bound_at(self, log_delta: float) -> float:
        x = self.odds * _rates.ratio_bound(*self._counts(), log_delta)
        return 1.0 if x == math.inf else num.round_up(np.array(x / (1 + x)))

    def floor_at(self, log_delta: float) -> float:
        k, n = self._counts()
        return self.odds / (self.odds + _rates.ratio_bound(k[::-1], n[::-1], log_delta))


@dataclass(frozen=True, kw_only=True)
class Disparity(Rates):
    """The "gap" from the least rate to the largest, or 1 minus the "ratio" of the two."""

    proves = for_fixed_models("gap", "ratio")

    names: tuple[str, ...]  # of the subgroups

    def _value(self, rates: num.Floats) -> float | None:
        if len(rates) < 2 or (self.method == "ratio" and not rates.any()):
            return None
        return float(np.ptp(rates) / (1 if self.method == "gap" else rates.max()))

    def bound_at(self, log_delta: float) -> float:
        if self.method == "gap":
            return _rates.largest_gap_bound(*self._counts(), log_delta)
        return 1 - 1 / _rates.largest_ratio_bound(*self._counts(), log_delta)

    def floor_at(self, log_delta: float) -> float:
        """The pair that looks furthest apart was picked from all, so that is paid for."""
        k, n = self._counts()
        if len(n) < 2:
            return 0.0
        log_each = log_delta - math.log(len(n) * (len(n) - 1))
        pair = [
            np.argmin(num.upper_limit(k, n, log_each)),
            np.argmax(num.lower_limit(k, n, log_each)),
        ]
        if pair[0] == pair[1]:
            return 0.0
        if self.method == "gap":
            return max(-_rates.sum_bound(k[pair], n[pair], (1, -1), log_each), 0.0)
        return max(1 - _rates.ratio_bound(k[pair], n[pair], log_each), 0.0)


@dataclass(frozen=True, kw_only=True)
class Bins(Rates):
    """The furthest that a bin's rate can lie from its mean score. The intervals hold together."""

    proves = for_fixed_models("binned")

    method: str = "binned"
    mean_scores: tuple[float, ...]  # a bin without rows has its middle here, and is left out

    def intervals(self, log_delta: float) -> tuple[num.Floats, num.Floats]:
        k, n = self._counts()
        log_each = log_delta - math.log(2 * max(int(np.count_nonzero(n)), 1))
        return num.lower_limit(k, n, log_each), num.upper_limit(k, n, log_each)

    def _furthest(self, low: num.Floats, high: num.Floats) -> float:
        """How far a bin's rate can be above its mean score if it is `high`, or below if `low`."""
        scores = num.rate("mean_scores", self.mean_scores)
        return float(np.maximum(high - scores, scores - low)[np.array(self.sizes) > 0].max())

    def observed(self) -> float:
        k, n = self._counts()
        return self._furthest(k / np.maximum(n, 1), k / np.maximum(n, 1))

    def bound_at(self, log_delta: float) -> float:
        return self._furthest(*self.intervals(log_delta))

    def floor_at(self, log_delta: float) -> float:
        return max(self._furthest(*self.intervals(log_delta)[::-1]), 0.0)


@dataclass(frozen=True, kw_only=True)
class Judged(Rates):
    """A judge called `n_accused` of `n_judged` rows failures, and a random few have true labels.

    The two rates are the true ones among the accused rows and among the others.
    """

    proves = for_fixed_models("judged")
    bounds_a_mean = True

    method: str = "judged"
    n_judged: int
    n_accused: int

    def observed(self) -> float:
        k, n = self._counts()
        shares = np.array([self.n_accused, self.n_judged - self.n_accused])
        if n.shape != (2,) or (n > shares).any():
            raise ValueError("more rows are labelled than were judged.")
        return float(np.average(k / n, weights=shares) if n.all() else k.sum() / n.sum())

    def _at_most(self, failures: Any, log_delta: float) -> float:
        return _rates.judged_bound(self.n_accused, self.n_judged, failures, self.sizes, log_delta)

    def bound_at(self, log_delta: float) -> float:
        self.observed()
        return self._at_most(self.failures, log_delta)

    def floor_at(self, log_delta: float) -> float:
        return 1 - self._at_most(np.subtract(self.sizes, self.failures).tolist(), log_delta)
