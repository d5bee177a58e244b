"""The rules that turn scores into decisions, each with the certifier that sets its threshold."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._evidence.caveats import Caveat
from ...bounds._numerics import Floats
from ...metrics._errors import (
    Coverage,
    DecidedError,
    Precision,
    Recall,
    Specificity,
    WrongDecisions,
)
from ..protocol import Finding, FitResult, Predictor, Trained
from .scores import TARGET_SHARE, ScoreRule, on_bound_rows, scores_by_margin
from .search import ThresholdSequence, class_threshold
from .units import Mask

Decisions = tuple[NDArray[np.int64], Mask]  # each row's label, and whether it is decided


def _chosen(rule: Predictor, answers: Any, findings: list[Finding], caveats: Any) -> FitResult:
    """The result of a fit whose certification rows also chose its rule."""
    own = {"answers": answers, "caveats": tuple(caveats), "chose_on_bound_rows": True}
    return FitResult(predictor=rule, findings=findings, **own)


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
        in_class, by_margin = is_positive == for_recall, scores_by_margin(inner)
        signed = scores[:, self.positive] * (1 if for_recall else -1)
        found = class_threshold(units, signed, in_class, limit, self.level, by_margin)
        threshold = found.value if for_recall else math.nextafter(-found.value, math.inf)
        rule = ThresholdRule(inner, threshold, self.positive)
        wrong = rule.accepts(scores) != is_positive
        own, other = (Recall, Specificity) if for_recall else (Specificity, Recall)
        other_evidence = units.on_other_class(wrong, ~in_class, found.row)
        what = f"rows {'of' if for_recall else 'outside'} class {label!r}"
        findings = [
            Finding(found.evidence(wrong), own(label), TARGET_SHARE),
            Finding(other_evidence, other(label), 1 - TARGET_SHARE),
        ]
        return _chosen(
            rule, rule.labels_of(scores), findings, found.caveats(what, len(trained.table.y))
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
        findings = [
            Finding(own, Precision(label), TARGET_SHARE),
            Finding(recall, Recall(label), 1 - TARGET_SHARE),
        ]
        caveats = () if alarms.any() else (sequence.shortfall(*trial, len(trained.table.y)),)
        return _chosen(rule, rule.labels_of(scores), findings, caveats)


class ConfidenceRule(ScoreRule):
    """Decides for the top-scoring class where that score is at least the threshold."""

    def decide(self, scores: Floats) -> Decisions:
        return scores.argmax(axis=1), scores.max(axis=1) >= self.cutoffs

    def labels(self, blocks: Iterable[Any], device: Any) -> NDArray[np.int64]:
        return self.decide(self.scores(blocks, device))[0]


class EliminationRule(ConfidenceRule):
    """For two classes. Decides where one is ruled out, by a score below that class's threshold.

    A class whose threshold is NaN has no guarantee, and is ruled out where it scores lower.
    """

    @property
    def cutoffs(self) -> Floats:
        """Here a stored threshold of +∞ was a row's score, and lets infinite scores through."""
        return self.thresholds

    def decide(self, scores: Floats) -> Decisions:
        top = scores.argmax(axis=1)
        is_top = top[:, None] == np.arange(scores.shape[1])
        left = np.where(np.isnan(self.thresholds), is_top, scores >= self.cutoffs)
        n_left = left.sum(axis=1)
        return np.where(n_left == 1, left.argmax(axis=1), top), n_left <= 1


@dataclass(frozen=True)
class OverallErrorCertifier:
    max_error: float
    level: float

    def certify(self, trained: Trained) -> FitResult:
        learned, (scores, codes, units) = trained.learned, on_bound_rows(trained)
        out_of_fold = learned.scores.max(axis=1), learned.scores.argmax(axis=1) != learned.codes
        by_margin, limit = scores_by_margin(learned.predictor), self.max_error
        sequence = ThresholdSequence.plan(*out_of_fold, units.n_units, limit, by_margin)
        trial = units, scores.max(axis=1), scores.argmax(axis=1) != codes, limit, self.level
        threshold, level = sequence.test(*trial)
        rule = ConfidenceRule(learned.predictor, [threshold])
        labels, decided = rule.decide(scores)
        error = units.at_target(
            labels != codes, decided, limit=limit, level=level, budget=self.level
        )
        coverage = units.at_listed_threshold(~decided, np.ones_like(decided), sequence.n_choices)
        findings = [
            Finding(error, DecidedError(), TARGET_SHARE),
            Finding(coverage, Coverage(), 1 - TARGET_SHARE),
        ]
        caveats = () if decided.any() else (sequence.shortfall(*trial, len(trained.table.y)),)
        return _chosen(rule, labels, findings, caveats)


@dataclass(frozen=True)
class ClassErrorsCertifier:
    max_errors: Mapping[int, float]  # by each class's index
    level: float  # for each of them

    def certify(self, trained: Trained) -> FitResult:
        (scores, codes, units), classes = on_bound_rows(trained), trained.table.classes.tolist()
        inner, n_rows = trained.learned.predictor, len(trained.table.y)
        # `safety` is a score of each row, such that a row of class c can be decided wrongly only
        # if that score is below c's threshold.
        if len(classes) == 2:
            safety = scores[np.arange(len(codes)), codes]
        else:
            safety = np.where(scores.argmax(axis=1) == codes, np.inf, -scores.max(axis=1))
        by_margin = scores_by_margin(inner)
        found = {
            c: class_threshold(units, safety, codes == c, limit, self.level, by_margin)
            for c, limit in self.max_errors.items()
        }
        rule: ConfidenceRule
        if len(classes) == 2:
            used = list(found.values())
            rule = EliminationRule(
                inner, [found[c].value if c in found else np.nan for c in (0, 1)]
            )
        else:  # the strictest of the classes' thresholds on the top score serves them all
            used = [min(found.values(), key=lambda threshold: threshold.value)]
            rule = ConfidenceRule(inner, [math.nextafter(-used[0].value, math.inf)])
        labels, decided = rule.decide(scores)
        wrong, defining = decided & (labels != codes), [threshold.row for threshold in used]
        error = units.at_scores_of(wrong, decided, defining)
        coverage = units.at_scores_of(~decided, np.ones_like(decided), defining)
        findings = [
            Finding(error, DecidedError(), (1 - TARGET_SHARE) / 2),
            Finding(coverage, Coverage(), (1 - TARGET_SHARE) / 2),
        ]
        caveats: list[Caveat] = []
        for c, threshold in found.items():
            share = TARGET_SHARE / len(found)
            findings.append(Finding(threshold.evidence(wrong), WrongDecisions(classes[c]), share))
            caveats += threshold.caveats(f"rows of class {classes[c]!r}", n_rows)
        return _chosen(rule, labels, findings, caveats)
