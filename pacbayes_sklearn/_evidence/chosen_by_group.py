"""Bounds at a threshold that was chosen on all the rows of the bound groups.

They are the counterparts of those in ``chosen.py``, with Gaffke's bound on a ratio of means in
place of the binomial bound.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..bounds import _means
from ..bounds import _numerics as num
from .base import Claimed, Spent
from .bounded_mean import BoundedMean


@dataclass(frozen=True, kw_only=True)
class _ChosenByGroup(BoundedMean):
    lower: float = 0.0
    upper: float = 1.0

    def floor_at(self, log_delta: float) -> float:
        return -math.inf  # the rows that chose the threshold cannot bound its risk from below

    def ideal_bounds(self, spent: Spent) -> tuple[float, float]:
        return self.bound(spent), self.bound(spent)

    def check(self, metric: Claimed) -> None:
        super().check(metric)
        if metric.target == "error":  # no threshold is chosen for it
            raise ValueError(f"method {self.method!r} does not bound the 'error'.")


@dataclass(frozen=True, kw_only=True)
class GroupSequence(_ChosenByGroup):
    """Thresholds were tested against `limit` in a fixed order, within a total delta of `budget`.

    The chosen one was tested at `level`. With a smaller delta than `budget`, nothing follows.
    """

    proves = (("deterministic", "group_sequence"),)

    method: str = "group_sequence"
    limit: float
    level: float
    budget: float

    def bound(self, spent: Spent) -> float:
        log_level = math.log(num.open_rate("level", self.level))
        at_level = _means.gaffke(*self._arrays(), self.upper, log_level)
        passed = at_level <= self.limit and self.level <= self.budget <= spent["bound"]
        return float(num.rate("limit", self.limit)) if passed else 1.0


@dataclass(frozen=True, kw_only=True)
class GroupUnion(_ChosenByGroup):
    """A bound that holds at once for all the exp(`log_choices`) possible thresholds.

    A group with a row that set a threshold is no evidence for it. `defining` gives the position
    in `values` of each such group.
    """

    proves = (("deterministic", "group_union"),)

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
