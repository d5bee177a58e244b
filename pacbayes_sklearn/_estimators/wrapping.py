"""From a wrapper's `estimator` parameter to a learner, with the preprocessing that it needs."""

from __future__ import annotations

import re
from typing import Any

from sklearn import ensemble, model_selection
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import Tags, get_tags

from .._data.copies import clone, is_certified, parts
from .._data.encoder import NativeCategories, TableEncoder
from .._data.preprocessing import learns_from_rows
from .._fit.protocol import Learner, Schema
from .._fit.sklearn_learner import (
    CATEGORIES,
    EstimatorLearner,
    declared_categories,
    library_of,
    takes_categories,
)
from .._fit.thresholds import OutOfFoldLearner
from .base import CertifiedEstimator
from .parameters import training_share

PLANNING_SHARE = 0.2  # of the rows, to plan thresholds or a range for a frozen estimator
_ALMOST_ALL = 1 - 1e-9  # a split keeps one row on each side, whatever the share
_HANDING_ON = (
    Pipeline,
    CalibratedClassifierCV,
    TransformedTargetRegressor,
    ensemble.StackingClassifier,
    ensemble.StackingRegressor,
    ensemble.VotingClassifier,
    ensemble.VotingRegressor,
    model_selection.FixedThresholdClassifier,
    model_selection.TunedThresholdClassifierCV,
)
_ABOUT_COLUMNS = re.compile(  # the names of parameters, in scikit-learn and the boosters
    rf"{CATEGORIES.pattern}|feature_(types|weights)|ignored_features"
    r"|(monoton(e|ic)|interaction)_(constraint|cst)"
)
_NO_COLUMNS = "auto", "from_dtype", "pairwise", "no_interactions", "[]", "()"


class Wrapper(CertifiedEstimator):
    """An estimator that certifies the user's own `estimator`."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if _is_estimator(self.estimator):
            own, inner = tags.input_tags, get_tags(self.estimator).input_tags
            own.sparse, own.positive_only = inner.sparse, inner.positive_only
        return tags


def learner_for(
    model: Wrapper, schema: Schema, share_if_frozen: float = 0.0, *, chooses_threshold: bool = False
) -> Learner:
    """The learner of a wrapper. A frozen estimator needs no training rows of its own."""
    share = training_share(schema, model.holdout_fraction, chooses_threshold)
    if model.estimator == "auto" and len(schema.classes):
        from .networks import tree_blend_learner  # only this choice needs torch

        return tree_blend_learner(model, share)
    estimator, preprocessor = model.estimator, model.preprocessor
    _check_kind(estimator, "classifier" if len(schema.classes) else "regressor")
    if isinstance(preprocessor, str):
        preprocessor = _automatic_preprocessor(estimator, schema)
    needs_rows = schema.steps_need_rows or learns_from_rows(preprocessor)
    is_frozen = isinstance(estimator, FrozenEstimator) and not needs_rows
    return EstimatorLearner(
        estimator=_without_own_holdout(estimator),
        preprocessor=preprocessor,
        training_share=share_if_frozen if is_frozen and model.holdout_fraction == "auto" else share,
        verbose=model.verbose,
    )


def has_probabilities(model: Wrapper) -> bool:
    return isinstance(model.estimator, str) or hasattr(model.estimator, "predict_proba")


def scoring_learner(model: Wrapper, schema: Schema, plans: bool) -> Learner:
    """The learner under a threshold. If it `plans` which to test, it also cross-validates."""
    learner = learner_for(model, schema, PLANNING_SHARE if plans else 0.0, chooses_threshold=True)
    if not (has_probabilities(model) or hasattr(model.estimator, "decision_function")):
        raise TypeError(
            f"{type(model.estimator).__name__} gives no scores to put a threshold on. Use a "
            "classifier with predict_proba or decision_function."
        )
    return OutOfFoldLearner.around(learner) if plans else learner


def _is_estimator(value: Any) -> bool:
    return hasattr(value, "__sklearn_tags__") and not isinstance(value, type)


def _check_kind(estimator: Any, kind: str) -> None:
    if not _is_estimator(estimator) or get_tags(estimator).estimator_type != kind:
        raise TypeError(
            f"estimator must be an instance of a scikit-learn {kind}, or a Pipeline that ends in "
            f"one; got {estimator!r:.80}. Transformers go in preprocessor=."
        )
    if get_tags(estimator).input_tags.pairwise:
        raise ValueError(
            "The estimator takes precomputed kernels or distances, whose columns are the rows "
            "themselves, so no row can be held out. Let it compute them from features."
        )


def _without_own_holdout(estimator: Any) -> Any:
    """The wrapper certifies, so one of our estimators inside it may train on all that it gets."""
    if not is_certified(estimator):
        return estimator
    params = estimator.get_params(deep=False)
    if params.get("holdout_fraction") == "auto" and "target" not in params:
        return clone(estimator).set_params(holdout_fraction=1 - _ALMOST_ALL)
    if (params.get("prior"), params.get("prior_fraction")) == ("learned", "auto"):
        return clone(estimator).set_params(prior_fraction=_ALMOST_ALL)
    return estimator


def _automatic_preprocessor(estimator: Any, schema: Schema) -> Any:
    inside = list(filter(_is_estimator, parts(estimator)))
    if any(map(_reads_raw_columns, inside)):
        return None
    models = [part for part in inside if not _hands_columns_on(part)]
    if all(map(takes_categories, models)):
        declared = set().union(
            *(declared_categories(m, schema.columns, schema.row_size) for m in models)
        )
        if not schema.is_sparse and (declared or not schema.is_numeric):
            return NativeCategories(tuple(sorted(declared)))
    if any(_points_at_columns(part, schema) for part in inside):
        return None  # an encoder would move them
    if not schema.is_numeric:
        return TableEncoder("auto" if get_tags(estimator).input_tags.sparse else "dense")
    imputes = any(type(part).__module__.startswith("sklearn.impute") for part in inside)
    if imputes or any(hasattr(p, "predict") and get_tags(p).input_tags.allow_nan for p in inside):
        return None
    return SimpleImputer(keep_empty_features=True)  # it leaves all other numbers as they are


def _hands_columns_on(part: Any) -> bool:
    """Whether it passes the table on to its inner models unchanged."""
    is_search = hasattr(part, "param_grid") or hasattr(part, "param_distributions")
    has_inner = len(list(parts(part))) > 1
    is_wrapper = isinstance(part, _HANDING_ON) and getattr(part, "passthrough", False) is False
    return has_inner and (is_search or is_wrapper)


def _points_at_columns(part: Any, schema: Schema) -> bool:
    """Whether one of its parameters refers to columns, by name or by position."""
    params = part.get_params(deep=False)
    listed = (value for value in params.values() if isinstance(value, list | set | dict))
    words = {word for value in listed for word in value if isinstance(word, str)}
    by_position = any(
        _ABOUT_COLUMNS.match(name) and value is not None and str(value) not in _NO_COLUMNS
        for name, value in params.items()
    )
    return (by_position and not schema.is_numeric) or not words.isdisjoint(schema.columns or ())


def _reads_raw_columns(part: Any) -> bool:
    if isinstance(part, ColumnTransformer | FunctionTransformer | FrozenEstimator):
        return True
    if library_of(part):
        return any(part.get_params().get(name) for name in ("text_features", "embedding_features"))
    tags, library = get_tags(part), type(part).__module__.partition(".")[0]
    is_users_step = tags.estimator_type is None and library not in ("sklearn", "imblearn")
    is_encoder = tags.input_tags.categorical and not hasattr(part, "categorical_features")
    reads_text = not tags.input_tags.two_d_array
    return is_certified(part) or is_users_step or is_encoder or reads_text
