"""A regressor's hold-out. Its loss needs a range, which the bound rows may not set."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._data.split import Seeds
from ..metrics._base import Metric
from ..metrics._designs import rows_or_groups
from ..metrics._regression import AbsoluteError, SquaredError, WithinTolerance, limit_read_from_rows
from ..metrics._sample import Sample
from .holdout import answers_on_bound_rows, group_codes
from .protocol import Finding, FitResult, Learned, OuterLearner, Trained, TrainingRows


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
    """Another learner's model, with `y_range_`: the one declared, or else the training rows'."""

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
        y, answers, caveats = trained.table.y, answers_on_bound_rows(trained), []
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
        sample = Sample(y=y[rows], predicted=answers, groups=group_codes(trained))
        evidence = rows_or_groups(sample, bound=self.bound).evidence(metric, sample)
        return FitResult(
            predictor=learned.predictor,
            answers=answers,
            findings=[Finding(evidence, metric)],
            caveats=(*caveats, *metric._caveats(sample)),
        )
