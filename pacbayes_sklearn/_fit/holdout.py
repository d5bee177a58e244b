"""The hold-out: a learnt model as it stands, on the rows that it never saw."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._data.split import Seeds
from .._evidence.base import Evidence
from ..metrics._base import Metric
from ..metrics._designs import rows_or_groups
from ..metrics._errors import ClassError, Error
from ..metrics._regression import AbsoluteError, SquaredError, WithinTolerance, limit_read_from_rows
from ..metrics._sample import Coded, Sample
from .protocol import Finding, FitResult, Learned, OuterLearner, Trained, TrainingRows


def error_evidence(trained: Trained, answers: Any, **terms: Any) -> list[Evidence]:
    """Evidence on the error, then on each class's, from the certification rows' predicted codes."""
    table, rows = trained.table, trained.split.bound_rows
    classes = range(len(table.classes))
    y, predicted = (Coded(classes, np.asarray(codes)) for codes in (table.codes[rows], answers))
    sample = Sample(y=y, predicted=predicted, groups=trained.bound_groups)
    design = rows_or_groups(sample, **terms)
    return [design.evidence(metric, sample) for metric in (Error(), *map(ClassError, classes))]


@dataclass(frozen=True)
class HoldOutCertifier:
    bound: str

    def certify(self, trained: Trained) -> FitResult:
        answers = trained.answers()
        overall, *classes = error_evidence(trained, answers, bound=self.bound)
        model, found = trained.learned.predictor, [Finding(overall)]
        return FitResult(predictor=model, findings=found, answers=answers, class_evidence=classes)


class WithinRange:
    """Another predictor, with its answers brought into a range that true values never leave."""

    def __init__(self, inner: Any, y_range: tuple[float, float]) -> None:
        self.inner, self.y_range = inner, y_range

    def labels(self, blocks: Iterable[Any], device: Any) -> NDArray[np.float64]:
        return np.clip(self.inner.labels(blocks, device), *self.y_range)

    def fingerprint(self) -> str:
        return self.inner.fingerprint()


@dataclass(frozen=True, kw_only=True)
class RangeLearner(OuterLearner):
    """Another learner's model, with `y_range_`: the one declared, or else the training rows'.

    A regressor's loss needs a range, which the certification rows may not set.
    """

    y_range: tuple[float, float] | None

    def learn(self, rows: TrainingRows, seeds: Seeds) -> Learned:
        learned, y_range = self.inner.learn(rows, seeds), self.y_range
        if y_range is not None:
            learned = replace(learned, predictor=WithinRange(learned.predictor, y_range))
        elif len(rows):
            low, high = float(rows.y.min()), float(rows.y.max())
            y_range = low, high if high > low else low + max(abs(low), 1.0)
        return replace(learned, attributes={**learned.attributes, "y_range_": y_range})


@dataclass(frozen=True)
class RegressionCertifier:
    loss: str
    tolerance: float | None
    capped: bool  # as the loss must be, unless a range was declared
    bound: str

    def certify(self, trained: Trained) -> FitResult:
        learned, rows = trained.learned, trained.split.bound_rows
        y, answers, caveats = trained.table.y, trained.answers(), []
        metric: Metric
        if self.tolerance is not None:
            metric = WithinTolerance(float(self.tolerance))
        else:
            low, high = learned.attributes["y_range_"]
            kind = AbsoluteError if self.loss == "absolute_error" else SquaredError
            metric = kind(low, high, self.capped)
            metric.check_in_range(y)
            if not self.capped:
                caveats = limit_read_from_rows("y_range", (low, high), y)
        sample = Sample(y=y[rows], predicted=answers, groups=trained.bound_groups)
        evidence = rows_or_groups(sample, bound=self.bound).evidence(metric, sample)
        return FitResult(
            predictor=learned.predictor,
            answers=answers,
            findings=[Finding(evidence, metric)],
            caveats=(*caveats, *metric._caveats(sample)),
        )
