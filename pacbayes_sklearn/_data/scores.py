"""A fitted classifier's score for each class, from its probabilities or its margins."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import AdaBoostClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from .._sklearn_private import _ovr_decision_function
from ..bounds._numerics import Floats
from .copies import is_certified

SATURATED = 1e-5  # this close to 0 or 1, rounding starts to make probabilities tie


def class_scores(model: BaseEstimator, X: Any, *, only_ranks: bool) -> Floats:
    """A column for each of the model's classes. A row's scores depend on that row alone.

    They are probabilities. If only their ranks matter, one that is nearly 0 or 1 is replaced by the
    class's margin (its ``decision_function``), kept outside (0, 1) so that the order stays the
    same. A model without probabilities then gives only its margins.
    """
    has_margins = only_ranks and hasattr(model, "decision_function")
    if not hasattr(model, "predict_proba"):
        if has_margins:
            return class_margins(model, X)
        kind = "predict_proba or decision_function" if only_ranks else "predict_proba"
        raise ValueError(f"These metrics need scores, but {type(model).__name__} has no {kind}.")
    scores = np.asarray(model.predict_proba(X), dtype=np.float64)
    is_low, is_high = scores < SATURATED, scores > 1 - SATURATED
    if not (has_margins and (is_low | is_high).any()):
        return scores
    margins = class_margins(model, X)
    if margins.shape[1] > 2:  # only their differences mean anything
        second, top = np.sort(margins, axis=1)[:, -2:].T[..., None]
        margins = margins - np.where(margins == top, second, top)
    return np.select([is_low, is_high], [np.fmin(margins, 0), np.fmax(margins, 1)], scores)


def class_margins(model: BaseEstimator, X: Any) -> Floats:
    """``decision_function``, as a column for each class."""
    margins = np.asarray(model.decision_function(X), dtype=np.float64)
    if margins.size == len(margins):
        return np.c_[-margins, margins]
    if _compares_pairs(model):
        return _ovr_decision_function(margins < 0, -margins, len(model.classes_))
    return margins


def _compares_pairs(model: BaseEstimator) -> bool:
    """Whether it has a margin for each pair of classes. With three, the shape cannot tell."""
    if isinstance(model, Pipeline):
        return _compares_pairs(model[-1])
    if isinstance(model, FrozenEstimator):
        return _compares_pairs(model.estimator)
    if isinstance(model, AdaBoostClassifier) or is_certified(model):
        return False  # these give a margin for each class, whatever they hold
    for name in ("best_estimator_", "final_estimator_", "estimator_"):
        if hasattr(model, name):
            return _compares_pairs(getattr(model, name))
    return getattr(model, "decision_function_shape", None) == "ovo"
