"""Checking the arguments of `fit`."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.base import is_classifier

from .._data.documents import (
    frozen_encoders,
    read_descriptions,
)
from .._data.identity import identify
from .._data.validation import (
    check_column,
    check_groups,
    check_order,
    check_quantities,
    learn_labels,
)
from .protocol import Table

_Fit = TypeVar("_Fit", bound=Callable[..., Any])


def refuses_weights(fit: _Fit) -> _Fit:
    """Say where weights go. With such a parameter, scikit-learn would take them to be supported."""

    @wraps(fit)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if "sample_weight" in kwargs:
            raise TypeError(
                "fit takes no sample_weight. To certify a weighted metric, fit without weights and "
                "call certify_metrics(..., sample_weight=, max_weight=). To favour a class in "
                "training, set class_weight."
            )
        return fit(*args, **kwargs)

    return cast(_Fit, checked)


def read_table(model: Any, X: Any, y: Any, groups: Any) -> Table:
    """Check the arguments of `fit`."""
    model._validate_params()
    X, y, layout = model._as_arrays(X, y)
    check_order(y, "y", X)
    check_order(groups, "groups", X)
    return with_labels(model, model._as_table(X), y, groups, layout)


def with_labels(model: Any, X: Any, y: Any, groups: Any, layout: Any = None) -> Table:
    """The table of an X that has been checked."""
    y = check_column(y, "y", X.shape[0])
    groups = check_groups(groups, len(y))
    declared = getattr(model, "classes", None)
    if is_classifier(model):
        classes, codes = learn_labels(y, declared)
    else:
        y = check_quantities(y)
        classes, codes = np.array([]), np.zeros(len(y), dtype=np.int64)
    descriptions = read_descriptions(declared, classes)
    knows_classes = bool(descriptions) and any(frozen_encoders(model))
    return Table(X, y, classes, codes, groups, identify(X, y), descriptions, knows_classes, layout)
