"""Class weights as costs: they shift scores that were calibrated out of fold."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..._data.split import Seeds
from ..._data.validation import class_weights
from ..._fit.protocol import TrainingRows
from ..._fit.thresholds.scores import out_of_fold_scores
from ..predictors import FixedNetwork
from ..train.learner import LearnedNetwork
from ..train.mlp_learner import MLPLearner
from .shares import learn_shares

_LEAST_ROWS, _ENOUGH_SCORES = 50, 1500
_LEAST_SHARE, _FEW_ROWS = 0.3, 10


def log_costs(class_weight: Any, rows: TrainingRows) -> NDArray[np.float64]:
    """Added to calibrated scores, these make the top class the one with the least expected cost."""
    weights = class_weights(class_weight, rows.classes, rows.codes)
    if weights is None:
        return np.zeros(len(rows.classes))
    is_present = np.bincount(rows.codes, minlength=len(weights)) > 0
    weights = np.where(is_present, weights, weights.min())  # nothing is known of an absent class
    return np.log(weights.astype(np.float64) + 1e-30)


@dataclass(frozen=True, kw_only=True)
class CostedMLPLearner(MLPLearner):
    """One MLP. It fits its training rows so well that weights in its loss alone do too little."""

    def learn(self, rows: TrainingRows, seeds: Seeds) -> LearnedNetwork:
        learned, settings = super().learn(rows, seeds), self.settings
        is_weighted = settings is not None and settings.class_weight is not None
        if not (is_weighted and learned.history) or rows.resampled or len(rows) < _LEAST_ROWS:
            return learned
        assert settings is not None
        plain = {item.name: getattr(self, item.name) for item in fields(MLPLearner)}
        twin = MLPLearner(**{**plain, "settings": replace(settings, callbacks=(), verbose=0)})
        probabilities, codes = out_of_fold_scores(twin, rows, seeds, _ENOUGH_SCORES)
        costs = log_costs(settings.class_weight, rows)
        if not len(codes) or costs.min() < costs.max() - 30:  # a weight of 0 hid its class
            return learned
        # Scores are taken relative to the classes' frequencies, to which a small share falls back.
        counts = np.bincount(rows.codes, minlength=len(costs))
        usual = np.log(counts + 0.5)
        start = costs + usual
        scores = np.log(probabilities + 1e-30) - start
        (share,), bias = learn_shares(scores[None], codes, np.ones(1), expected_bias=usual)
        if share < _LEAST_SHARE and counts[counts > 0].min() < _FEW_ROWS:
            return learned  # the folds that lacked a rare class's rows say nothing of this network
        last: Any = list(learned.network.children())[-1]
        with torch.no_grad():
            last.weight.mul_(share)
            last.bias.mul_(share).add_(torch.from_numpy(bias + costs - share * start).to(last.bias))
        return replace(learned, predictor=FixedNetwork(learned.network))
