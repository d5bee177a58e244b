"""Finding this package's fitted estimators inside other ones, and the rows that they get."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from .._data.copies import fitted_model
from .._data.validation import check_table


@dataclass(frozen=True)
class Inner:
    """One of this package's estimators, and how its wrappers feed it."""

    model: Any  # a `FittedModel`
    steps: tuple[Callable[[Any], Any], ...] = ()  # from the outermost X to its own
    obstacle: str | None = None  # the part that gave it other inputs at fit than it would now
    n_originals: int | None = None  # if its rows were drawn with replacement: how many differ

    def inputs(self, X: Any) -> Any:
        """X as the estimator would have got it at fit, or None if that cannot be known."""
        if self.obstacle:
            return None
        for step in self.steps:
            X = step(X)
        try:
            return self.model.check_rows(X)
        except (TypeError, ValueError):  # some wrapper changes X in a way of its own
            return None

    def behind(self, *steps: Callable[[Any], Any], **more: Any) -> Inner:
        known = {name: value for name, value in more.items() if value}
        return replace(self, steps=(*steps, *self.steps), **known)


def certified_inside(model: Any, parents: tuple[int, ...] = ()) -> Iterator[Inner]:
    """The outermost estimators in `model` that remember their rows."""
    state = getattr(model, "__dict__", {})
    if id(model) in parents or isinstance(model, type):
        return
    parents = (*parents, id(model))
    if ours := fitted_model(model):
        yield Inner(ours)
    elif isinstance(model, Pipeline):
        steps = [step for _, step in model.steps[:-1] if hasattr(step, "transform")]
        for inner in certified_inside(model.steps[-1][1], parents):
            # A fit that refitted the steps remembers its rows as `transform` gives them.
            unseen = [] if inner.model.refitted_steps else steps
            obstacle = next(filter(None, map(_cross_fitter, unseen)), None)
            yield inner.behind(*(step.transform for step in steps), obstacle=obstacle)
    elif "estimators_features_" in state:  # bagging
        for i, member in enumerate(model.estimators_):
            for inner in certified_inside(member, parents):
                drawn = np.unique(model.estimators_samples_[i]) if model.bootstrap else ()
                columns = partial(_columns, model.estimators_features_[i])
                yield inner.behind(columns, n_originals=len(drawn))
    else:  # searches, voting, thresholds, calibration and the like hand X on as it is
        for name, value in state.items():
            obstacle = type(model).__name__ if name == "final_estimator_" else None
            for part in value if isinstance(value, list | tuple) else [value]:
                if hasattr(part, "predict") or hasattr(part, "predict_proba"):
                    for inner in certified_inside(part, parents):
                        yield inner.behind(obstacle=obstacle)


def holds_a_frozen_part(estimator: Any) -> bool:
    parts = estimator.get_params().values() if hasattr(estimator, "get_params") else ()
    return any(isinstance(part, FrozenEstimator) for part in (estimator, *parts))


def every_fit_inside(model: Any) -> Iterator[Inner]:
    """`certified_inside`, and the frozen models in those, which trained on other rows."""
    for outer in certified_inside(model):
        yield outer
        if holds_a_frozen_part(frozen := vars(outer.model.estimator).get("estimator_")):
            steps = (*outer.steps, outer.model.check_rows, outer.model.preprocessing.transform)
            for inner in every_fit_inside(frozen):
                yield inner.behind(*steps, obstacle=outer.obstacle)


def _columns(chosen: Any, X: Any) -> Any:
    X = check_table(X)
    return (X if hasattr(X, "tocsr") else np.asarray(X))[:, chosen]


def _cross_fitter(step: Any) -> str | None:
    """The name of a part of `step` that reads y and has a `fit_transform` of its own."""
    if isinstance(step, FrozenEstimator) or not hasattr(step, "get_params"):
        return None
    for part in step, *step.get_params().values():
        is_transformer = isinstance(part, TransformerMixin) and hasattr(part, "__sklearn_tags__")
        if is_transformer and get_tags(part).target_tags.required:
            method = type(part).fit_transform
            if getattr(method, "__qualname__", "") != TransformerMixin.fit_transform.__qualname__:
                return type(part).__name__
    return None
