"""The parameters that several estimators share: their constraints, defaults and storage."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import numpy as np

from .._sklearn_private import HasMethods, Interval, StrOptions

Constraints = dict[str, list[Any]]
_Fit = TypeVar("_Fit", bound=Callable[..., Any])

AUTO = StrOptions({"auto"})
OPEN_UNIT = Interval(Real, 0, 1, closed="neither")
BELOW_ONE = Interval(Real, 0, 1, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")
COUNT = Interval(Integral, 1, None, closed="left")

COMMON: Constraints = {
    "delta": [OPEN_UNIT],
    "n_candidates": [COUNT],
    "classes": ["array-like", Mapping, None],
    "preprocessor": [AUTO, None, HasMethods(["fit"]), HasMethods(["fit_resample"])],
    "random_state": ["random_state", np.random.Generator],
    "verbose": ["verbose"],
}
WRAPPER: Constraints = {**COMMON, "holdout_fraction": [AUTO, OPEN_UNIT]}
HOLD_OUT: Constraints = {**WRAPPER, "bound": [StrOptions({"binomial", "chernoff"})]}


def default_parameters(cls: type) -> dict[str, Any]:
    parameters = inspect.signature(cls).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def store_parameters(model: object, arguments: Mapping[str, Any]) -> None:
    """Keep each of a constructor's `arguments` unchanged, as scikit-learn requires."""
    for name, value in arguments.items():
        if name not in ("self", "module_params"):
            setattr(model, name, value)


def refuses_weights(fit: _Fit) -> _Fit:
    """Say where weights go. If `fit` named them, scikit-learn would take them to be supported."""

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
