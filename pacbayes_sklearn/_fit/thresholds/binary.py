"""A threshold that guarantees a recall, a specificity or a precision."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...bounds._numerics import Floats
from ...metrics._one_class import Precision, Recall, Specificity
from ..protocol import Finding, FitResult, Trained
from .scores import TARGET_SHARE, ScoreRule, on_bound_rows, scores_by_margin
from .search import ThresholdSequence, class_threshold
from .units import Mask


class ThresholdRule(ScoreRule):
    """Predicts class `positive` where its score is at least the threshold, else the other one."""

    def __init__(self, inner: Any, threshold: float, positive: int) -> None:
        super().__init__(inner, [threshold])
        self.positive = positive

    def accepts(self, scores: Floats) -> Mask:
        """Which rows are positive. The evidence and `predict` both come from this."""
        return scores[:, self.positive] >= self.cutoffs

    def excess(self, blocks: Iterable[Any], device: Any) -> Floats:
        """How far each score lies above the threshold: above 0 just where it is accepted."""
        scores, tiny = self.scores(blocks, device), np.finfo(np.float64).tiny
        with np.errstate(invalid="ignore", over="ignore"):  # ∞ - ∞ is NaN, which fmax passes over
            distance = np.fmax(np.abs(scores[:, self.positive] - self.thresholds), tiny)
        return np.where(self.accepts(scores), distance, -distance)

    def labels(self, blocks: Iterable[Any], device: Any) -> NDArray[np.int64]:
        return self.labels_of(self.scores(blocks, device))

    def labels_of(self, scores: Floats) -> NDArray[np.int64]:
        return np.where(self.accepts(scores), self.positive, 1 - self.positive)


@dataclass(frozen=True)
class ThresholdCertifier:
    metric: str
    target: float
    positive: int  # the positive class's index
    level: float  # the delta for the target

    def certify(self, trained: Trained) -> FitResult:
        limit = 1 - self.target
        if 1 - limit < self.target:  # so that rounding does not state less than the target
            limit = math.nextafter(limit, 0)
        choose = self._for_precision if self.metric == "precision" else self._for_one_class
        return choose(trained, trained.table.classes.tolist()[self.positive], limit)

    def _for_one_class(self, trained: Trained, label: Any, limit: float) -> FitResult:
        """Specificity is the recall of the other class, with the scores negated."""
        (scores, codes, units), inner = on_bound_rows(trained), trained.learned.predictor
        is_positive, for_recall = codes == self.positive, self.metric == "recall"
        in_class, signed = is_positive == for_recall, scores[:, self.positive]
        found = class_threshold(
            units,
            signed if for_recall else -signed,
            in_class,
            limit,
            self.level,
            scores_by_margin(inner),
        )
        threshold = found.value if for_recall else math.nextafter(-found.value, math.inf)
        rule = ThresholdRule(inner, threshold, self.positive)
        wrong = rule.accepts(scores) != is_positive
        own, other = (Recall, Specificity) if for_recall else (Specificity, Recall)
        other_evidence = units.on_other_class(wrong, ~in_class, found.row)
        what = f"rows {'of' if for_recall else 'outside'} class {label!r}"
        return FitResult(
            predictor=rule,
            answers=rule.labels_of(scores),
            chose_on_bound_rows=True,
            findings=[
                Finding(found.evidence(wrong), own(label), TARGET_SHARE * found.share),
                Finding(other_evidence, other(label), 1 - TARGET_SHARE),
            ],
            caveats=found.caveats(what, len(trained.table.y)),
        )

    def _for_precision(self, trained: Trained, label: Any, limit: float) -> FitResult:
        (scores, codes, units), learned = on_bound_rows(trained), trained.learned
        is_positive, by_margin = codes == self.positive, scores_by_margin(learned.predictor)
        out_of_fold = learned.scores[:, self.positive], learned.codes != self.positive
        sequence = ThresholdSequence.plan(*out_of_fold, units.n_units, limit, by_margin)
        trial = units, scores[:, self.positive], ~is_positive, limit, self.level
        threshold, level = sequence.test(*trial)
        rule = ThresholdRule(learned.predictor, threshold, self.positive)
        alarms = rule.accepts(scores)
        own = units.at_target(~is_positive, alarms, limit=limit, level=level, budget=self.level)
        recall = units.at_listed_threshold(~alarms, is_positive, sequence.n_choices)
        return FitResult(
            predictor=rule,
            answers=rule.labels_of(scores),
            chose_on_bound_rows=True,
            findings=[
                Finding(own, Precision(label), TARGET_SHARE),
                Finding(recall, Recall(label), 1 - TARGET_SHARE),
            ],
            caveats=() if alarms.any() else (sequence.shortfall(*trial, len(trained.table.y)),),
        )
