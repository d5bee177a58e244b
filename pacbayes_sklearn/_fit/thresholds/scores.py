"""A classifier's scores on the certification rows, and cross-validated on the training rows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._data import tables
from ..._data.split import Seeds, Split
from ..._evidence.base import Ledger
from ..._guards import changed_model
from ...bounds._numerics import Floats
from ..protocol import Learned, Learner, OuterLearner, Trained, TrainingRows
from .units import Groups, Rows

TARGET_SHARE = 0.8  # of delta, for the target. The rest certifies the second metric
_FOLDS = 3
_ENOUGH_SCORES = 5000  # cross-validated scores, from which the thresholds to test are chosen


def scores_by_margin(predictor: Any) -> bool:
    return hasattr(predictor, "margins") and not hasattr(predictor.estimator, "predict_proba")


def scores_of(predictor: Any, blocks: Iterable[Any], device: Any) -> Floats:
    """A column for each class, as `class_scores` defines it."""
    if hasattr(predictor, "ranking_scores"):
        return _refusing_nan(predictor.ranking_scores(blocks))
    return _refusing_nan(predictor.probabilities(blocks, device))


def _refusing_nan(scores: Floats) -> Floats:
    if n_missing := np.isnan(scores).any(axis=1).sum():
        raise ValueError(
            f"The estimator's scores are NaN for {n_missing:,} of {len(scores):,} rows, and NaN "
            "cannot be compared with a threshold. Check the estimator and its input."
        )
    return scores


def on_bound_rows(trained: Trained) -> tuple[Floats, NDArray[np.int64], Rows]:
    """The certification rows' scores and label codes, and the independent units that they form."""
    rows, learned = trained.split.bound_rows, trained.learned
    scores = scores_of(learned.predictor, trained.blocks(rows), learned.device)
    units, groups = Rows(len(rows)), trained.groups_of(rows)
    if groups is not None:
        is_representative = np.isin(rows, trained.split.independent_bound_rows)
        units = Groups(groups, is_representative, trained.seeds("one of each"))
    return scores, trained.table.codes[rows], units


def level(model: Any, share: float) -> float:
    """The delta that a statement with this `share` gets from the ledger."""
    return Ledger(model.delta, model.n_candidates, share).spend({"bound": 1.0})["bound"]


class ScoreRule:
    """A predictor that applies `thresholds` to the scores of another."""

    reads_raw_scores = True  # a stored rule that lacks this attribute does

    def __init__(self, inner: Any, thresholds: Any) -> None:
        self.inner, self.thresholds = inner, np.asarray(thresholds, dtype=np.float64)
        self.reads_raw_scores = False

    @property
    def cutoffs(self) -> Floats:
        """What scores are compared with, always as ``scores >= cutoffs``.

        A threshold of +∞ accepts nothing, not even an infinite score, so its cutoff is NaN.
        """
        return np.where(self.thresholds == np.inf, np.nan, self.thresholds)

    def scores(self, blocks: Iterable[Any], device: Any) -> Floats:
        if self.reads_raw_scores and hasattr(self.inner, "ranking_scores"):
            from ..._compat.models import raw_scores

            return _refusing_nan(raw_scores(self.inner, blocks))
        return scores_of(self.inner, blocks, device)

    def probabilities(self, blocks: Iterable[Any], device: Any) -> Floats:
        return self.inner.probabilities(blocks, device)

    def fingerprint(self) -> str:
        inner = np.frombuffer(bytes.fromhex(self.inner.fingerprint()), np.uint8)
        return changed_model.digest(inner.astype(float), self.thresholds)


@dataclass(frozen=True, kw_only=True)
class WithOutOfFold(Learned):
    scores: Floats
    codes: NDArray[np.int64]


@dataclass(frozen=True, kw_only=True)
class OutOfFoldLearner(OuterLearner):
    """Another learner's model, and how models like it score training rows that they never saw."""

    def learn(self, rows: TrainingRows, seeds: Seeds) -> WithOutOfFold:
        scores, codes = out_of_fold_scores(self.inner, rows, seeds, _ENOUGH_SCORES)
        return WithOutOfFold(**vars(self.inner.learn(rows, seeds)), scores=scores, codes=codes)


def out_of_fold_scores(
    learner: Learner, rows: TrainingRows, seeds: Seeds, enough: int
) -> tuple[Floats, NDArray[np.int64]]:
    """Scores from models that never saw the row, and its label code, until there are `enough`."""
    fold = Split.draw(len(rows), rows.groups, 0, Seeds(seeds("folds"))).position % _FOLDS
    scores, codes = [np.zeros((0, len(rows.classes)))], [rows.codes[:0]]
    for k in np.unique(fold) if fold.any() else ():
        held, kept = np.flatnonzero(fold == k), np.flatnonzero(fold != k)
        model = learner.learn(_subset(rows, kept), Seeds(seeds(f"fold {k}")))
        scores.append(scores_of(model.predictor, [_subset(rows, held).inputs], model.device))
        codes.append(rows.codes[held])
        if sum(map(len, codes)) >= enough:
            break
    return np.vstack(scores), np.concatenate(codes)


def _subset(rows: TrainingRows, index: NDArray[np.intp]) -> TrainingRows:
    groups = None if rows.groups is None else rows.groups[index]
    return replace(rows, inputs=tables.take(rows.inputs, index), y=rows.y[index], groups=groups)
