"""Metrics of one positive class against the rest. Each is a share of the rows that it counts."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ._base import Facts, Metric
from ._sample import Array


@dataclass(frozen=True)
class OneClassMetric(Metric):
    label: Any = None  # None takes pos_label
    higher_is_better = True

    def losses(self, y: Array, predicted: Array) -> Array:
        return (y == self.label) != (predicted == self.label)


class Recall(OneClassMetric):
    target = "recall"
    wording = "recall for class {label!r}"
    meaning = "Recall is how often the model finds a row that truly is {label!r}."
    is_error_by_label = _picks_rows_by_label = True

    def counted(self, y: Array, predicted: Array) -> Array:
        return y == self.label


class Sensitivity(Recall):
    target = "sensitivity"
    wording = "sensitivity for class {label!r}"
    meaning = "Sensitivity is how often the model finds a row that truly is {label!r}."


class Specificity(OneClassMetric):
    target = "specificity"
    wording = "specificity for class {label!r}"
    meaning = "Specificity is how often the model rightly leaves alone a row that is not {label!r}."
    is_error_by_label = _picks_rows_by_label = True  # an error rate if there are two classes
    _tells_wrong_answers_apart = True

    def counted(self, y: Array, predicted: Array) -> Array:
        return y != self.label


def at_this_prevalence(label: Any) -> Facts:
    """The remark for a metric that is worth nothing where the positive class is much rarer."""
    return [
        ("Prevalence", f"that of these rows; it need not hold where {label!r} is rarer or commoner")
    ]


class _PickedByPrediction(OneClassMetric):
    picks_rows_by_prediction = _tells_wrong_answers_apart = True

    def remarks(self, risk_bound: float) -> Facts:
        return at_this_prevalence(self.label)


class Precision(_PickedByPrediction):
    target = "precision"
    wording = "precision for class {label!r}"
    meaning = "Precision is how often the model is right when it answers {label!r}."

    def counted(self, y: Array, predicted: Array) -> Array:
        return predicted == self.label


class PPV(Precision):
    target = "ppv"
    wording = "positive predictive value for class {label!r}"
    meaning = "Positive predictive value is how often the model is right when it answers {label!r}."


class NPV(_PickedByPrediction):
    target = "npv"
    wording = "negative predictive value for class {label!r}"
    meaning = (
        "Negative predictive value is how often a row is indeed not {label!r} when the model says "
        "that it is not."
    )

    def counted(self, y: Array, predicted: Array) -> Array:
        return predicted != self.label


class F1(_PickedByPrediction):
    """2J/(1 + J), where J is the share of hits among the rows that are, or are called, positive."""

    target = "f1"
    wording = "F1 score for class {label!r}"
    meaning = (
        "The F1 score is high only if the model finds most rows that are {label!r}, and is mostly "
        "right when it gives that answer. 100% is perfect."
    )
    _picks_rows_by_label = True

    def counted(self, y: Array, predicted: Array) -> Array:
        return (y == self.label) | (predicted == self.label)

    def from_risk(self, risk: float) -> float:
        return 2 * (1 - risk) / (2 - risk)


@dataclass(frozen=True)
class SelectionRate(Metric):
    """Neither direction is better in itself. It is certified from above, unless `at_least`."""

    label: Any = None
    at_least: bool = field(default=False, kw_only=True)
    target = "selection_rate"
    wording = "selection rate for class {label!r}"
    meaning = "The selection rate is how often the model answers {label!r}, rightly or not."
    columns = ("predicted",)
    higher_is_better = property(lambda self: self.at_least)
    _tells_wrong_answers_apart = True

    def losses(self, predicted: Array) -> Array:
        return (predicted == self.label) != self.at_least
