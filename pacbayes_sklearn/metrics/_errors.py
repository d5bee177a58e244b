"""The error rate: overall, within a class, and averaged over classes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._evidence.base import Evidence, Spent
from .._evidence.class_average import ClassAverage
from .._evidence.rates import WeightedRates
from ._abstention import DecidedAccuracy, DecidedError
from ._base import Composite, Facts, Metric, refuse_groups
from ._sample import Array, Sample


@dataclass(frozen=True)
class Error(Metric):
    target = "error"
    wording = "error rate"
    meaning = "The error rate is how often the model answers wrongly."
    is_error_by_label = True

    def _for(self, task: Any) -> Metric:
        if not task.abstains:
            return self
        return DecidedAccuracy() if self.higher_is_better else DecidedError()

    def _baseline(self, sample: Sample) -> float | None:
        return float(1 - np.unique(sample.y, return_counts=True)[1].max() / len(sample))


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
    meaning = (
        "The error rate on class {label!r} is how often the model is wrong when that is the truth."
    )
    is_error_by_label = _picks_rows_by_label = True

    def counted(self, y: Array, predicted: Array) -> Array:
        return y == self.label


@dataclass(frozen=True)
class BalancedError(Composite):
    """With groups, and for a stochastic predictor, it is the mean of the classes' own bounds."""

    target = "balanced_error"
    wording = "balanced error rate (the mean over classes)"
    meaning = (
        "The balanced error rate takes how often the model is wrong within each class, and "
        "averages those, so that a rare class counts as much as a common one."
    )
    is_error_by_label = True
    proof = (WeightedRates, ClassAverage)

    def _by_class(self, sample: Sample) -> list[tuple[int, int]]:
        """Each class's errors and rows. A lone class has a second, with no rows."""
        counts = [ClassError(label)._failures(sample) for label in sample.classes]
        return counts + [(0, 0)] * (2 - len(counts))

    def _measure(self, sample: Sample) -> Evidence:
        refuse_groups(self, sample)
        counts = self._by_class(sample)
        return WeightedRates.of(counts, sums=_average(len(counts)), **sample.draw)

    def _details(self, evidence: Any, spent: Spent) -> Facts:
        if isinstance(evidence, ClassAverage):
            return []
        counts = zip(evidence.failures, evidence.sizes, strict=True)
        return [("Errors by class", ", ".join(f"{k:,} of {n:,}" for k, n in counts))]

    def _baseline(self, sample: Sample) -> float:
        return 1 - 1 / max(len(sample.classes), 2)

    def _agrees_with(self, evidence: Any) -> bool:
        return isinstance(evidence, ClassAverage) or evidence.sums == _average(len(evidence.sizes))


def _average(n_classes: int) -> tuple[tuple[float, ...], ...]:
    return ((0.0, *[1 / n_classes] * n_classes),)
