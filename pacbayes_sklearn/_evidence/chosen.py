"""Bounds at a threshold that was chosen on the certification rows.

The plain binomial bound at that threshold would be too small. For groups of rows, Gaffke's bound
takes the place of the binomial one.
"""

import math
from typing import Any

import numpy as np

from .. import bounds
from ..bounds import _means
from ..bounds import _numerics as num
from .base import Claimed, Evidence, Spent, error_rate
from .bounded_mean import BoundedMean


class _AtThreshold:
    def check(self: Any, metric: Claimed) -> None:
        super().check(metric)  # type: ignore[misc]
        if metric.target == "error":  # no threshold is chosen for it
            raise ValueError(f"method {self.method!r} does not bound the 'error'.")


class _Chosen(_AtThreshold, Evidence):
    predictor: str = "deterministic"
    n_errors: int

    def observed(self) -> float:
        return error_rate(self.n_errors, self.n_samples)


class OrderStatistic(_Chosen):
    """The threshold lets `n_allowed` of a class's rows fail, a number fixed by their count alone.

    It was the most with which `limit` could be certified, or 0 if that was out of reach.
    """

    method: str = "order_statistic"
    n_allowed: int
    limit: float

    def bound(self, spent: Spent) -> float:
        if self.n_errors > self.n_allowed:
            raise ValueError(f"{self.n_errors} rows failed, where {self.n_allowed} may.")
        delta = spent["bound"]
        reached = bounds.binomial_bound(self.n_allowed, n_samples=self.n_samples, delta=delta)
        return max(float(num.rate("limit", self.limit)), reached)


class _InFixedOrder(Evidence):
    """Thresholds were tested against `limit` in a fixed order, within a total delta of `budget`.

    The chosen one was tested at `level`. With a smaller delta than `budget`, nothing follows.
    """

    predictor: str = "deterministic"
    limit: float
    level: float
    budget: float

    def bound(self: Any, spent: Spent) -> float:
        passed = self._at_level() <= self.limit and self.level <= self.budget <= spent["bound"]
        return float(num.rate("limit", self.limit)) if passed else 1.0


class FixedSequence(_InFixedOrder, _Chosen):
    method: str = "fixed_sequence"

    def _at_level(self) -> float:
        return bounds.binomial_bound(self.n_errors, n_samples=self.n_samples, delta=self.level)


class AnyChoice(_Chosen):
    """A binomial bound that holds at once for all the exp(`log_choices`) possible choices.

    Where a choice is a set of `n_defining` rows, those rows do not count as evidence for it.
    """

    method: str = "union"
    log_choices: float
    n_defining: int = 0

    def bound(self, spent: Spent) -> float:
        self.observed()
        n = self.n_samples - num.count("n_defining", self.n_defining, least=0)
        log_delta = math.log(spent["bound"]) - num.non_negative("log_choices", self.log_choices)
        if n <= self.n_errors:
            return 1.0
        return float(num.binomial_tail_inverse(*np.array([self.n_errors, n, log_delta], float)))


class _ChosenByGroup(_AtThreshold, BoundedMean):
    predictors = ("deterministic",)
    lower: float = 0.0
    upper: float = 1.0

    def floor_at(self, log_delta: float) -> float:
        return -math.inf  # the rows that chose the threshold cannot bound its risk from below

    ideal_bounds = Evidence.ideal_bounds


class GroupSequence(_InFixedOrder, _ChosenByGroup):
    method: str = "group_sequence"

    def _at_level(self) -> float:
        return _means.gaffke(*self._arrays(), self.upper, float(num.log_delta(self.level)))


class GroupUnion(_ChosenByGroup):
    """A bound that holds at once for all the exp(`log_choices`) possible thresholds.

    A group with a row that set a threshold is no evidence for it. `defining` gives the position
    in `values` of each such group.
    """

    method: str = "group_union"
    log_choices: float
    defining: tuple[int, ...] = ()

    def bound(self, spent: Spent) -> float:
        log_choices = float(num.non_negative("log_choices", self.log_choices))
        values, counts, weights = self._arrays()
        positions = num.count("defining", self.defining, least=0)
        others = counts - (positions[:, None] == np.arange(len(counts))).sum(axis=0)
        if others.min() < 0 or others.sum() + len(positions) != self.n_samples:
            raise ValueError(f"defining={self.defining} does not name groups among the counts.")
        log_delta = math.log(spent["bound"]) - log_choices
        return _means.gaffke(values, others, weights, self.upper, log_delta)
