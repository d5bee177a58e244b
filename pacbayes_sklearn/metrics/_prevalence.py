"""A metric where the positive class is rarer or commoner than in the rows at hand."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._evidence.base import Evidence
from .._evidence.rates import OddsOfRates, WeightedRates
from .._evidence.several_means import OddsOfMeans, SumOfMeans
from ._base import Composite, Facts, Metric, failures_and_rows, found_later, listed
from ._costs import Cost
from ._derived import Derived, innermost
from ._designs import Rows
from ._errors import NPV, BalancedError, Error, Precision, Recall, SelectionRate, Specificity
from ._sample import Coded, Mask, Sample
from ._scores import RocAuc
from ._spellings import Names


def ignores_prevalence(metric: Metric) -> bool:
    return isinstance(innermost(metric), Recall | Specificity | BalancedError | RocAuc)


@dataclass(frozen=True)
class AtPrevalence(Composite, Derived):
    """Its worst value while the positive class's share is from `low` to `high`.

    It follows from the mean loss within each of the two classes.
    """

    low: Any  # None while each subgroup has its own
    high: Any
    classes: tuple[Any, Any]  # the positive one first
    by_subgroup: Any = found_later()  # (name, low, high) for each

    target = "at_prevalence"
    columns = property(lambda self: tuple(dict.fromkeys(("y", *self.of.columns))))
    proof = (WeightedRates, OddsOfRates, SumOfMeans, OddsOfMeans)

    @property
    def key(self) -> Any:
        return self.of.key

    def describe(self) -> str:
        where = "its own prevalence" if self.by_subgroup else prevalence_text(self.low, self.high)
        return f"{self.of.describe()} at {where}"

    def explain(self) -> str:
        return (
            f"{self.of.explain()} The prevalence is the share of rows that are {self.classes[0]!r}."
        )

    def remarks(self, risk_bound: float) -> Facts:
        own = [row for row in self.of.remarks(risk_bound) if row[0] != "Prevalence"]
        each = [(f"In {name!r}", prevalence_text(*ends)) for name, *ends in self.by_subgroup or ()]
        terms = f"the share of {self.classes[0]!r}; each class must look in use as it does here"
        return [("Prevalence", terms), *each, *own]

    def within(self, subgroup: str) -> AtPrevalence:
        """At the prevalence that was declared for one subgroup."""
        names = [name for name, *_ in self.by_subgroup]
        if (position := Names(names).find(subgroup)) is None:
            raise ValueError(
                f"prevalence= has no value for the subgroup {subgroup!r}, only for "
                f"{listed(names)}. Give each subgroup its own."
            )
        _, low, high = self.by_subgroup[position]
        return replace(self, low=low, high=high, by_subgroup=None)

    def _for(self, study: Any) -> Metric:
        return self

    def _needs_labels(self, sample: Sample) -> Mask:
        return np.ones(len(sample), dtype=bool)

    _may_count = _needs_labels

    def _evidence(self, sample: Sample, design: Rows) -> Evidence:
        if isinstance(self.of, Precision | NPV):
            kinds = (
                (Specificity, Recall) if isinstance(self.of, Precision) else (Recall, Specificity)
            )
            means = [kind(self.classes[0])._mean(sample) for kind in kinds]
            if not design.has_shortcuts:
                return OddsOfMeans.of([*map(design.bound_mean, means)], odds=self._odds())
            wrong, (failures, n_rows) = map(failures_and_rows, means)
            counts = [wrong, (n_rows - failures, n_rows)]
            return OddsOfRates.of(counts, odds=self._odds(), **design.draw)
        if design.has_shortcuts and self._follows_two_rates() and sample.no_class is None:
            means = [kind(self.classes[0])._mean(sample) for kind in (Recall, Specificity)]
            counts = [*map(failures_and_rows, means)]
            return WeightedRates.of(counts, sums=self._sums(), **design.draw)
        means = [self.of._mean(sample.where(sample.y == label)) for label in self.classes]
        lower, upper = self.loss_range
        members = [*map(design.bound_mean, means)]
        return SumOfMeans.of(members, averages=self._shares(), lower=lower, upper=upper)

    def _odds(self) -> float:
        is_precision = isinstance(self.of, Precision)
        return (1 - self.low) / self.low if is_precision else self.high / (1 - self.high)

    def _shares(self) -> list[list[float]]:
        """The two classes' shares, at each end of the range."""
        return [[end, 1 - end] for end in dict.fromkeys((self.low, self.high))]

    def _follows_two_rates(self) -> bool:
        return isinstance(self.of, Error | Cost | SelectionRate) and not self._runs_users_code

    def _sums(self) -> tuple[tuple[float, ...], ...]:
        """The mean loss as a constant, plus a weight for each class's error rate."""
        y, predicted = (Coded(self.classes, np.array(c)) for c in ([0, 0, 1, 1], [0, 1, 1, 0]))
        outcomes = Sample(y=y, predicted=predicted, classes=self.classes)
        right, wrong = self.of._losses(outcomes).reshape(2, 2).T * 1.0
        shares = np.array(self._shares())
        return tuple((float(s @ right), *(s * (wrong - right)).tolist()) for s in shares)

    def _weighting(self, evidence: Evidence) -> dict[str, Any]:
        """The one field of `evidence` that follows from the prevalence."""
        if isinstance(self.of, Precision | NPV):
            return {"odds": self._odds()}
        is_shortcut = isinstance(evidence, WeightedRates) and self._follows_two_rates()
        return {"sums": self._sums()} if is_shortcut else {"averages": self._shares()}

    def _least_risk(self, evidence: Evidence, delta: float) -> float:
        """An interval covers the whole range. Its best end is fixed, so delta is not split."""
        ends = (replace(self, low=end, high=end) for end in {self.low, self.high})
        return min(replace(evidence, **end._weighting(evidence)).floor(delta) for end in ends)

    def _agrees_with(self, evidence: Any) -> bool:
        for member in getattr(evidence, "members", ()):
            member.check(self)
        ((name, expected),) = self._weighting(evidence).items()
        stated = getattr(evidence, name, ())
        return np.shape(stated) == np.shape(expected) and np.allclose(stated, expected, 1e-12, 0)

    def stored(self) -> dict[str, Any]:
        stored = super().stored()
        return {**stored, "settings": {**stored["settings"], "classes": [*map(str, self.classes)]}}


def has_own_prevalences(metric: Metric) -> bool:
    return isinstance(metric, AtPrevalence) and metric.by_subgroup is not None


def in_subgroup(metric: Any, subgroup: str | None) -> Metric:
    """`metric` as it applies to one subgroup."""
    return metric.within(subgroup) if has_own_prevalences(metric) else metric


def prevalence_text(low: float, high: float) -> str:
    least, most = (f"{100 * end:g}%" for end in (low, high))
    return f"a prevalence of {least}" if low == high else f"any prevalence from {least} to {most}"
