"""Bounds on a monotone function of several means, from the evidence on each.

The means may come from any sampling design, and need not be independent of one another: they share
delta by a union bound.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ..bounds import _numerics as num
from ..bounds._numerics import Floats
from .base import Claimed, Evidence, FixedModel, Spent
from .rates import Binned


class _OfMembers(Evidence):
    predictors = FixedModel.predictors
    bounds_a_mean = False

    members: tuple[Evidence, ...]

    @classmethod
    def of(cls, members: Sequence[Evidence], **fields: Any) -> Self:
        fields.setdefault("n_samples", sum(member.n_samples for member in members))
        return cls(predictor=members[0].predictor, members=tuple(members), **fields)

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(member.n_samples for member in self.members)

    def check(self, metric: Claimed) -> None:
        if {member.predictor for member in self.members} != {self.predictor}:
            raise ValueError("each part needs evidence about the same predictor.")


class WorstOf(_OfMembers):
    """The largest of the subgroups' bounds, each at the full delta (Berger 1982).

    The truly worst subgroup is a fixed one, and only its own bound has to hold. That is untrue of
    a posterior, which the rows have shaped, so this serves no stochastic predictor.
    """

    method: str = "worst_of"
    names: tuple[str, ...]  # of the subgroups
    worst_possible: float  # the bound for a subgroup without rows

    def observed(self) -> float | None:
        seen = [member.observed() for member in self.members if member.n_samples]
        return max((value for value in seen if value is not None), default=None)

    def bound(self, spent: Spent) -> float:
        return max(m.bound(spent) if m.n_samples else self.worst_possible for m in self.members)

    def floor(self, delta: float) -> float:
        return max(member.floor(delta / len(self.members)) for member in self.members)


class FunctionOfMeans(_OfMembers):
    """Each member is about a mean from `lower` to `upper`. The function rises with each."""

    lower: float = 0.0
    upper: float = 1.0

    def _value(self, means: Floats) -> float | None:
        raise NotImplementedError

    def means(self) -> list[float | None]:
        return [member.observed() if member.n_samples else None for member in self.members]

    def highs(self, delta: float) -> Floats:
        """Each mean's upper bound, at `delta` for each."""
        spent = {"bound": delta}
        return np.array([m.bound(spent) if m.n_samples else self.upper for m in self.members])

    def lows(self, delta: float) -> Floats:
        return np.array([max(member.floor(delta), self.lower) for member in self.members])

    def observed(self) -> float | None:
        return None if None in (means := self.means()) else self._value(np.array(means))

    def bound(self, spent: Spent) -> float:
        value = self._value(self.highs(spent["bound"] / len(self.members)))
        return self.upper if value is None else min(value + abs(value) * num.MARGIN, self.upper)

    def floor(self, delta: float) -> float:
        value = self._value(self.lows(delta / len(self.members)))
        return self.lower if value is None else value - abs(value) * num.MARGIN


class SumOfMeans(FunctionOfMeans):
    """The largest of several weighted averages of the means. `averages` has the weights of each."""

    method: str = "sum_of_means"
    averages: tuple[tuple[float, ...], ...]

    def _value(self, means: Floats) -> float:
        return float(np.max(num.rate("averages", self.averages) @ means))


class OddsOfMeans(FunctionOfMeans):
    """x/(1 + x), where x is `odds` times the first mean over 1 minus the second."""

    method: str = "odds_of_means"
    odds: float

    def _value(self, means: Floats) -> float | None:
        wrong, right = self.odds * means[0], 1 - means[1]
        return float(wrong / (wrong + right)) if wrong + right else None


class MeanOfF1(FunctionOfMeans):
    """1 minus the mean F1 score. Each member is about 1 minus a class's Jaccard index."""

    method: str = "mean_of_f1"

    def _value(self, means: Floats) -> float:
        return float(np.mean(means / (2 - means)))


class DisparityOfMeans(FunctionOfMeans):
    """The gap from the least rate to the largest, or 1 minus the ratio of the two.

    The pair that is truly furthest apart is a fixed one, so only its two bounds have to hold.
    """

    methods = "gap_of_means", "ratio_of_means"

    names: tuple[str, ...]  # of the subgroups

    def _furthest(self, larger: Floats, smaller: Floats) -> float:
        """Over pairs of subgroups, with one's rate from `larger` and the other's from `smaller`."""
        gaps = larger[:, None] - smaller
        if self.method == "ratio_of_means":
            gaps = gaps / np.maximum(larger[:, None], 1e-300)
        return float(gaps[~np.eye(len(gaps), dtype=bool)].max(initial=0))

    def _value(self, means: Floats) -> float | None:
        is_undefined = len(means) < 2 or (self.method == "ratio_of_means" and not means.any())
        return None if is_undefined else self._furthest(means, means)

    def bound(self, spent: Spent) -> float:
        if len(self.members) < 2:
            return 1.0
        each = spent["bound"] / 2
        return num.round_up(np.array(self._furthest(self.highs(each), self.lows(each))))

    def floor(self, delta: float) -> float:
        each = delta / (2 * len(self.members))
        return self._furthest(self.lows(each), self.highs(each))


class BinsOfMeans(Binned, FunctionOfMeans):
    """The furthest that a bin's rate can lie from its mean score. The intervals hold together."""

    method: str = "binned_means"
    mean_scores: tuple[float, ...]  # a bin without rows has its middle here, and is left out

    def intervals(self, delta: float) -> tuple[Floats, Floats]:
        each = delta / (2 * len(self.members))
        return self.lows(each), self.highs(each)

    def observed(self) -> float | None:
        rates = np.array(self.means(), dtype=float)  # a stratum without rows leaves no estimate
        return None if np.isnan(furthest := self._furthest(rates, rates)) else furthest

    def bound(self, spent: Spent) -> float:
        return self._furthest(*self.intervals(spent["bound"]))

    def floor(self, delta: float) -> float:
        return max(self._furthest(*self.intervals(delta)[::-1]), 0.0)


class ClassAverage(Evidence):
    """The balanced error, beside a certificate for each class.

    Its bound is that of the `pooled` errors, which has a delta of its own. Where they cannot be
    pooled, it is the mean of the classes' bounds, and holds whenever those do.
    """

    predictors = "deterministic", "draw", "stochastic"
    bounds_a_mean = False

    method: str = "mean"
    parts: tuple[Any, ...]  # a certificate for each class
    pooled: Evidence | None = None

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(part.n_samples for part in self.parts)

    def uses_of_delta(self) -> dict[str, float]:
        return {"classes" if self.pooled is None else "bound": 1.0}

    def completed(self, spent: Spent) -> "ClassAverage":
        return replace(self, n_samples=sum(self.sizes))

    def figures(self) -> dict[str, int]:
        return {"n_samples": self.n_samples}

    def observed(self) -> float | None:
        risks = [part.empirical_risk for part in self.parts if part.empirical_risk is not None]
        return float(np.mean(risks)) if len(risks) == len(self.parts) else None

    def bound(self, spent: Spent) -> float:
        if self.pooled is not None:
            return self.pooled.bound(spent)
        return num.round_up(np.mean([part.risk_bound for part in self.parts], axis=0))

    def check(self, metric: Claimed) -> None:
        """The classes' certificates check themselves."""
        counts = tuple(part.n_errors for part in self.parts), self.sizes
        pooled = vars(self.pooled) if self.pooled else None
        if pooled and (pooled.get("failures"), pooled.get("sizes")) != counts:
            raise ValueError("the pooled evidence does not count the classes' errors.")

    def floor(self, delta: float) -> float:
        floors = [max(part.evidence.floor(delta / len(self.parts)), 0.0) for part in self.parts]
        return float(np.mean(floors))
