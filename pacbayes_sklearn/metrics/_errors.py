"""Metrics of predicted classes: rates of one class, error rates, and means over the classes."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._evidence.base import Evidence, Spent
from .._evidence.rates import WeightedRates
from .._evidence.several_means import ClassAverage, MeanOfF1, SumOfMeans
from ._base import Composite, Facts, Metric, found_later, listed
from ._designs import Rows
from ._sample import Array, Mask, Sample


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
    return [("Prevalence", f"as in these rows; it may fail where {label!r} is rarer or commoner")]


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


@dataclass(frozen=True)
class Error(Metric):
    target = "error"
    wording = "error rate"
    meaning = "The error rate is how often the model answers wrongly."
    is_error_by_label = True

    def _for(self, study: Any) -> Metric:
        if not study.abstains:
            return self
        return DecidedAccuracy() if self.higher_is_better else DecidedError()

    def _baseline(self, sample: Sample, weights: Array | None) -> float | None:
        totals = np.bincount(sample.y.codes, weights)
        # With one true label, the rows are a list of passes and failures, and nothing is to guess.
        return float(1 - totals.max() / totals.sum()) if np.count_nonzero(totals) > 1 else None


class Accuracy(Error):
    target = "accuracy"
    wording = "accuracy"
    meaning = "Accuracy is how often the model answers correctly."
    higher_is_better = True


@dataclass(frozen=True)
class ClassError(Metric):
    label: Any
    target = "class_error"
    wording = "error rate on class {label!r}"
    meaning = "The error rate on class {label!r} is how often the model is wrong about such a row."
    is_error_by_label = _picks_rows_by_label = True

    def counted(self, y: Array, predicted: Array) -> Array:
        return y == self.label


@dataclass(frozen=True)
class OverClasses(Composite):
    """The mean over the classes of a figure for each, so that a rare one counts as much as any."""

    classes: Any = found_later()  # their names

    def describe(self) -> str:
        which = "classes" if self.classes is None else f"the classes {listed(self.classes)}"
        return f"{self.wording} (the mean over {which})"

    def _for(self, study: Any) -> Metric:
        return replace(self, classes=tuple(map(str, study.classes)))

    def _without_rows(self, evidence: Any) -> list[str]:
        sizes = zip(self.classes or (), evidence.sizes, strict=False)
        return [f"class {name!r}" for name, size in sizes if not size]

    def _members(self, kind: Any, sample: Sample, design: Rows) -> list[Evidence]:
        """Evidence on each class. A lone class has a second, with no rows."""
        means = [kind(label)._mean(sample) for label in sample.classes]
        no_rows = sample.where(np.zeros(len(sample), dtype=bool))
        means += [kind(sample.classes[0])._mean(no_rows)] * (2 - len(means))
        return [design.bound_mean(mean) for mean in means]


class BalancedError(OverClasses):
    target = "balanced_error"
    wording = "balanced error rate"
    meaning = (
        "The balanced error rate takes how often the model is wrong within each class, and "
        "averages those, so that a rare class counts as much as a common one."
    )
    is_error_by_label = True
    proof = (WeightedRates, SumOfMeans, ClassAverage)

    def _by_class(self, sample: Sample) -> list[tuple[int, int]]:
        """Each class's errors and rows. A lone class has a second, with no rows."""
        n_classes, wrong = len(sample.classes), Error()._losses(sample)
        errors, sizes = (
            np.bincount(codes, minlength=n_classes)[:n_classes].tolist()
            for codes in (sample.y.codes[wrong], sample.y.codes)
        )
        return [*zip(errors, sizes, strict=True)] + [(0, 0)] * (2 - n_classes)

    def _evidence(self, sample: Sample, design: Rows) -> Evidence:
        if design.has_shortcuts and design.bound != "chernoff":
            return pooled_classes(self._by_class(sample), design)
        members = self._members(ClassError, sample, design)
        return SumOfMeans.of(members, averages=[[1 / len(members)] * len(members)])

    def _details(self, evidence: Any, spent: Spent) -> Facts:
        if not isinstance(evidence, WeightedRates):
            return []
        counts = zip(evidence.failures, evidence.sizes, strict=True)
        return [("Errors by class", ", ".join(f"{k:,} of {n:,}" for k, n in counts))]

    def _baseline(self, sample: Sample, weights: Array | None) -> float:
        return 1 - 1 / max(len(sample.classes), 2)

    def _agrees_with(self, evidence: Any) -> bool:
        average = _average(len(evidence.sizes))
        if isinstance(evidence, ClassAverage):
            return evidence.pooled is None or getattr(evidence.pooled, "sums", ()) == (average,)
        if isinstance(evidence, SumOfMeans):
            return (evidence.averages, evidence.lower, evidence.upper) == ((average[1:],), 0, 1)
        return evidence.sums == (average,)


class BalancedAccuracy(BalancedError):
    target = "balanced_accuracy"
    wording = "balanced accuracy"
    meaning = (
        "Balanced accuracy takes how often the model is right within each class, and averages "
        "those, so that a rare class counts as much as a common one."
    )
    higher_is_better = True


class MacroF1(OverClasses):
    target = "f1_macro"
    wording = "macro F1 score"
    meaning = (
        "A class's F1 score is high only if the model finds most of its rows, and is mostly right "
        "when it gives that answer. The macro F1 score is their mean. 100% is perfect."
    )
    higher_is_better = _tells_wrong_answers_apart = True
    proof = MeanOfF1

    def _evidence(self, sample: Sample, design: Rows) -> Evidence:
        members = self._members(F1, sample, design)
        return MeanOfF1.of(members, n_samples=design.n_units(sample))


def pooled_classes(counts: list[tuple[int, int]], design: Rows) -> Evidence:
    """The shortcut for a balanced error, from each class's errors and rows."""
    return WeightedRates.of(counts, sums=(_average(len(counts)),), **design.draw)


def _average(n_classes: int) -> tuple[float, ...]:
    return 0.0, *[1 / n_classes] * n_classes


@dataclass(frozen=True)
class DecidedError(Metric):
    """What "error" means for a classifier that may leave rows undecided."""

    target = "decided_error"
    key = "error"
    wording = "error rate among the rows that it decides"
    meaning = "The model may pass a row to a person. Only the rows that it decides are counted."
    columns = ("y", "predicted", "decided")

    def counted(self, y: Array, predicted: Array, decided: Mask) -> Mask:
        return decided

    def losses(self, y: Array, predicted: Array, decided: Mask) -> Mask:
        return y != predicted


class DecidedAccuracy(DecidedError):
    target = "decided_accuracy"
    key = "accuracy"
    wording = "accuracy among the rows that it decides"
    higher_is_better = True


@dataclass(frozen=True)
class Coverage(Metric):
    target = "coverage"
    wording = "share of rows decided"
    meaning = "The share of rows decided leaves out those that the model passes to a person."
    columns = ("decided",)
    higher_is_better = True

    def losses(self, decided: Mask) -> Mask:
        return ~decided


@dataclass(frozen=True)
class WrongDecisions(Metric):
    """Among all rows of a class, decided or not, the share that is decided wrongly."""

    label: Any
    target = "wrong_decisions"
    wording = "share of class {label!r} that it decides wrongly"
    meaning = (
        "A row of class {label!r} is decided wrongly if the model gives it another class instead "
        "of passing it to a person."
    )
    columns = ("y", "predicted", "decided")
    _picks_rows_by_label = True

    def counted(self, y: Array, predicted: Array, decided: Mask) -> Mask:
        return y == self.label

    def losses(self, y: Array, predicted: Array, decided: Mask) -> Mask:
        return decided & (y != predicted)

    @property
    def key(self) -> tuple[str, str]:
        return "error", str(self.label)
