"""Looking inside a user's estimator, and copying it so that a fit never changes theirs."""

import copy
from collections.abc import Iterator
from typing import Any, SupportsIndex

from sklearn import base
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder


def has_parameters(value: object) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)


def comes_from(value: object, library: str) -> bool:
    """Whether `value` is of a class of this library, or of a subclass of one."""
    return any(kind.__module__.partition(".")[0] == library for kind in type(value).__mro__)


def parts(value: Any, inside_frozen: bool = False) -> Iterator[Any]:
    """`value` and every estimator among its parameters, at any depth, and in a search's grid."""
    if has_parameters(value):
        yield value
        if isinstance(value, FrozenEstimator) and not inside_frozen:
            return
        value = value.get_params(deep=False)
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from parts(item, inside_frozen)


def clone(value: Any) -> Any:
    """scikit-learn's `clone`, which also accepts a CatBoost model with a list as a parameter."""
    if not _holds_catboost(value):
        return base.clone(value, safe=False)
    if isinstance(value, dict):
        return {name: clone(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(clone, value))
    if comes_from(value, "catboost"):
        return type(value)(**value.get_params())  # which are copies already
    return _clone_around_catboost(value)


def _holds_catboost(value: object) -> bool:
    return any(comes_from(part, "catboost") for part in parts(value))


def _clone_around_catboost(estimator: base.BaseEstimator) -> base.BaseEstimator:
    apart = {k: v for k, v in estimator.get_params(deep=False).items() if _holds_catboost(v)}
    if apart:
        estimator = copy.copy(estimator)
        vars(estimator).update(dict.fromkeys(apart))
    result = base.BaseEstimator.__sklearn_clone__(estimator)
    vars(result).update(clone(apart))
    return result


def _keep_frozen(value: object) -> None:
    """Stop a FrozenEstimator from using its model's ``__deepcopy__``, which would unfreeze it."""
    for part in parts(value, inside_frozen=True):
        if isinstance(part, FrozenEstimator) and getattr(part, "__deepcopy__", None):
            vars(part)["__deepcopy__"] = None


class OurEstimator:
    """The base of this package's estimators. A clone or a copy keeps every part as it is."""

    def __sklearn_clone__(self) -> Any:
        return _clone_around_catboost(self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        _keep_frozen(self)
        return super().__reduce_ex__(protocol)


def is_certified(model: object, *, or_search: bool = False) -> bool:
    """Whether it is one of this package's estimators, fitted or not, and no wrapper around one."""
    return isinstance(model, OurEstimator) and (or_search or not hasattr(model, "param_grid"))


def fitted_model(model: Any) -> Any:
    """Its `FittedModel`, which the lower folders cannot import; None unless ours and fitted."""
    return model._model if is_certified(model) and model.__sklearn_is_fitted__() else None


def seeded_copy(estimator: base.BaseEstimator, seed: int) -> Any:
    """An unfitted copy, in which no part draws from numpy's global generator."""
    # A frozen step is its own clone, and must not change when the user refits the original.
    _keep_frozen(estimator)
    original, copies = clone(estimator), {}
    for model in (part.estimator for part in parts(original) if isinstance(part, FrozenEstimator)):
        try:
            copies[id(model)] = copy.deepcopy(model)
        except TypeError:  # it holds a lock or a connection, so it has to be shared
            copies[id(model)] = model
    result = copy.deepcopy(original, copies)
    for before, after in zip(parts(original, True), parts(result, True), strict=True):
        if comes_from(before, "catboost") and before.is_fitted():  # its copy forgets its width
            after._n_features_in = before.n_features_in_
    params = result.get_params() if has_parameters(result) else {}
    unset = [k for k, v in params.items() if k.rpartition("__")[2] == "random_state" and v is None]
    if unset:
        result.set_params(**{name: (seed + i) % 2**32 for i, name in enumerate(unset)})
    for part in parts(result):
        is_unseeded = isinstance(part, TargetEncoder) and part.random_state == "deprecated"
        if is_unseeded and isinstance(part.cv, int) and part.shuffle:  # from scikit-learn 1.9
            part.cv = KFold(part.cv, shuffle=True)
        if getattr(cv := vars(part).get("cv"), "shuffle", False) and cv.random_state is None:
            cv.random_state = seed % 2**32
    return result
