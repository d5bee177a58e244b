"""Reading the arguments of `fit`, and refitting earlier Pipeline steps on the training rows."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils import indexable

from .._data import validation
from .._data.copies import parts, seeded_copy
from .._data.documents import frozen_encoders, read_descriptions
from .._data.identity import identify
from .._data.preprocessing import learns_from_rows, transformed
from .._data.split import Indices, Seeds, Split
from .._guards.seen_rows import try_to_identify
from .._sklearn_private import _check_method_params, _num_samples, _safe_indexing
from .protocol import Front, NamedSteps, Table


def read_table(model: Any, X: Any, y: Any, groups: Any) -> Table:
    """Check the arguments of `fit`."""
    model._validate_params()
    X, y, layout = model._as_arrays(X, y)
    validation.check_order(y, "y", X)
    validation.check_order(groups, "groups", X)
    return with_labels(model, model._as_table(X), y, groups, layout)


def with_labels(model: Any, X: Any, y: Any, groups: Any, layout: Any = None) -> Table:
    """The table of an X that has been checked."""
    y = validation.check_column(y, "y", X.shape[0])
    groups = validation.check_groups(groups, len(y))
    declared = getattr(model, "classes", None)
    if is_classifier(model):
        classes, codes = validation.learn_labels(y, declared)
    else:
        y = validation.check_quantities(y)
        classes, codes = np.array([]), np.zeros(len(y), dtype=np.int64)
    descriptions = read_descriptions(declared, classes)
    knows_classes = bool(descriptions) and any(frozen_encoders(model))
    return Table(X, y, classes, codes, groups, identify(X, y), descriptions, knows_classes, layout)


class Step(NamedTuple):
    name: str
    estimator: Any
    params: Mapping[str, Any] | None = None  # for each of its methods, if its Pipeline has run it


def any_learns(steps: Sequence[Step]) -> bool:
    return any(learns_from_rows(step.estimator) for step in steps)


def plan_split(model: Any, X: Any, y: Any, groups: Any) -> tuple[Table, float]:
    """The labels, and the share of rows to train on. Neither may depend on what a step learnt."""
    model._validate_params()
    validation.check_order(y, "y", X)
    validation.check_order(groups, "groups", X)
    labels, plain = with_labels(model, np.zeros((_num_samples(X), 1)), y, groups), copy.copy(model)
    plain.preprocessor = None  # an automatic one would be chosen by columns that do not exist yet
    return labels, plain._parts(replace(labels.schema, steps_need_rows=True))[0].training_share


def table_behind(
    steps: Sequence[Step], model: Any, X: Any, y: Any, plan: tuple[Table, float], seeds: Seeds
) -> Table:
    """Split the rows, fit copies of the steps on the training rows, and transform every row."""
    labels, share = plan
    split = Split.draw(len(labels.y), labels.groups, share, seeds)
    try:
        (X,) = indexable(X)
        fitted, inputs, y_out = fit_copies(steps, X, y, split.training_rows, seeds)
        outputs = transformed(fitted, X)
    except Exception as error:
        error.add_note(
            f"The Pipeline's steps are fitted again, on the {len(split.training_rows):,} training "
            "rows alone, so that the other rows can certify the model. Each step must be clonable, "
            'and must accept rows unlike those: give an encoder handle_unknown="ignore".'
        )
        raise
    table = read_table(model, outputs, labels.y, labels.groups)
    inputs = model._as_table(inputs)
    is_resampled = any(hasattr(step, "fit_resample") for _, step in fitted)
    resampled_y = validation.check_column(y_out, "y", inputs.shape[0]) if is_resampled else None
    return replace(table, steps=fitted, raw_X=X, front=Front(split, inputs, resampled_y))


def fit_copies(
    steps: Sequence[Step], X: Any, y: Any, rows: Indices, seeds: Seeds
) -> tuple[NamedSteps, Any, Any]:
    """Copies of the steps, fitted on these rows, and the inputs and labels that come out."""
    given = inputs = copy.deepcopy(_safe_indexing(indexable(X)[0], rows))
    y, before, fitted = _safe_indexing(y, rows), _fingerprint(given), []
    for i, (name, original, params) in enumerate(steps):
        if original is None or isinstance(original, str):
            fitted.append((name, original))
            continue
        is_frozen = isinstance(original, FrozenEstimator)
        step = original if is_frozen else seeded_copy(original, seeds(f"step {i}"))
        methods = "fit_resample", "fit_transform", "fit"
        method = next(method for method in methods if hasattr(step, method))
        arguments = _check_method_params(X, (params or {}).get(method, {}), rows)
        output = getattr(step, method)(inputs, y, **arguments)
        if params is not None and inputs is given:  # so the user's X met this step too
            never_copies = any(vars(part).get("copy") is False for part in parts(step))
            if (never_copies and learns_from_rows(step)) or _fingerprint(given) != before:
                raise ValueError(
                    f"The Pipeline step {name!r} works in place, so it has overwritten X, and "
                    "cannot be fitted again without the certification rows. Make it copy its "
                    "input (copy=True), and load X again."
                )
        if method == "fit_resample":
            output, y = output
        inputs = step.transform(inputs) if method == "fit" else output
        fitted.append((name, step))
    return tuple(fitted), inputs, y


def adopt(steps: Sequence[Step], fitted: NamedSteps) -> None:
    """Give the user's own steps, and the estimators inside them, the state of the fitted copies."""
    for step, (_, done) in zip(steps, fitted, strict=False):
        pairs = list(zip(parts(step.estimator), parts(done), strict=True))
        for own, new in pairs or [(step.estimator, done)]:
            if hasattr(own, "__dict__") and not isinstance(own, FrozenEstimator):
                params = own.get_params(deep=False) if pairs else {}
                kept = [k for k, value in params.items() if k == "random_state" or [*parts(value)]]
                own.__dict__ = vars(new) | {k: v for k, v in vars(own).items() if k in kept}


def _fingerprint(X: Any) -> str | None:
    rows = np.arange(min(_num_samples(X), 200))  # enough to see that a step overwrites its input
    identity = try_to_identify(_safe_indexing(X, rows), rows)
    return identity.fingerprint if identity else None
