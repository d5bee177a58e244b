"""A metric where the positive class is rarer or commoner than in the rows at hand."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from .._evidence.base import Evidence
from .._evidence.rates import OddsOfRates, WeightedRates
from ._base import Composite, Facts, Metric, refuse_groups
from ._costs import Cost
from ._derived import Derived
from ._errors import BalancedError, Error
from ._one_class import NPV, Precision, Recall, SelectionRate, Specificity
from ._sample import Mask, Sample
from ._scores import RocAuc

_UNAFFECTED = Recall | Specificity | BalancedError | RocAuc | Derived
_SERVED = Error | Cost | SelectionRate | Precision | NPV


def checked_prevalence(prevalence: Any, classes: list[Any]) -> tuple[float, float]:
    ends = np.ravel(prevalence).tolist()
    if not (
        len(ends) in (1, 2)
        and all(isinstance(end, Real) for end in ends)
        and 0 < ends[0] <= ends[-1] < 1
    ):
        raise ValueError(
            "prevalence is the positive class's share in use: a number strictly between 0 and 1, "
            f"such as 0.02, or a range (low, high); got {prevalence!r:.80}."
        )
    if len(classes) != 2:
        raise ValueError(
            f"prevalence= is for two classes, and there are {len(classes)}. Certify one class "
            "against the rest, with y == label and predicted == label."
        )
    return float(ends[0]), float(ends[-1])


def at_prevalence(metric: Metric, low: float, high: float, classes: tuple[Any, Any]) -> Metric:
    if isinstance(metric, _UNAFFECTED):
        return metric
    if not isinstance(metric, _SERVED):
        raise ValueError(
            f"{metric.describe()!r} cannot be certified at another prevalence. Ask for it in a "
            'call without prevalence=, which serves "error", a Cost, "precision" and "npv".'
        )
    if isinstance(metric, Precision | NPV) and metric.label != classes[0]:
        raise ValueError(
            f"prevalence= is the share of pos_label, {classes[0]!r}. For the {metric.describe()}, "
            f"pass pos_label={metric.label!r} and that class's share."
        )
    return AtPrevalence(metric, low, high, classes)


@dataclass(frozen=True)
class AtPrevalence(Composite, Derived):
    """Its worst value while the positive class's share is from `low` to `high`.

    It follows from how often each of the two classes is answered wrongly.
    """

    low: float
    high: float
    classes: tuple[Any, Any]  # the positive one first

    target = "at_prevalence"
    columns = ("y", "predicted")
    proof = (WeightedRates, OddsOfRates)

    @property
    def key(self) -> Any:
        return self.of.key

    def describe(self) -> str:
        low, high = (f"{100 * end:g}%" for end in (self.low, self.high))
        where = f"a prevalence of {low}" if low == high else f"any prevalence from {low} to {high}"
        return f"{self.of.describe()} at {where}"

    def explain(self) -> str:
        return (
            f"{self.of.explain()} The prevalence is the share of rows that are {self.classes[0]!r}."
        )

    def remarks(self, risk_bound: float) -> Facts:
        own = [row for row in self.of.remarks(risk_bound) if row[0] != "Prevalence"]
        terms = f"the share of {self.classes[0]!r}; each class must look in use as it does here"
        return [("Prevalence", terms), *own]

    def _for(self, task: Any) -> Metric:
        return self

    def _needs_labels(self, sample: Sample) -> Mask:
        return np.ones(len(sample), dtype=bool)

    def _formula(self) -> dict[str, Any]:
        """The risk in terms of the two classes' error rates, as fields of the evidence."""
        if isinstance(self.of, Precision):
            return {"odds": (1 - self.low) / self.low}
        if isinstance(self.of, NPV):
            return {"odds": self.high / (1 - self.high)}
        y, predicted = (np.array(self.classes)[order] for order in ([0, 0, 1, 1], [0, 1, 1, 0]))
        right, wrong = self.of._losses(Sample(y=y, predicted=predicted)).reshape(2, 2).T * 1.0
        shares = [np.array([end, 1 - end]) for end in dict.fromkeys((self.low, self.high))]
        return {"sums": tuple((float(s @ right), *(s * (wrong - right)).tolist()) for s in shares)}

    def _measure(self, sample: Sample) -> Evidence:
        refuse_groups(self, sample)
        if sample.unanswered is not None:
            raise ValueError("prevalence= needs a known answer for every row. Fill them in.")
        (missed, n_positive), (false_alarms, n_negative) = (
            kind(self.classes[0])._failures(sample) for kind in (Recall, Specificity)
        )
        if isinstance(self.of, Precision):
            counts = [(false_alarms, n_negative), (n_positive - missed, n_positive)]
        elif isinstance(self.of, NPV):
            counts = [(missed, n_positive), (n_negative - false_alarms, n_negative)]
        else:
            counts = [(missed, n_positive), (false_alarms, n_negative)]
        formula = self._formula()
        return (OddsOfRates if "odds" in formula else WeightedRates).of(
            counts, **formula, **sample.draw
        )

    def _agrees_with(self, evidence: Evidence) -> bool:
        ((name, value),) = self._formula().items()
        stated = getattr(evidence, name, ())
        return np.shape(stated) == np.shape(value) and np.allclose(stated, value, 1e-12, 0)

    def stored(self) -> dict[str, Any]:
        stored = super().stored()
        return {**stored, "settings": {**stored["settings"], "classes": [*map(str, self.classes)]}}
