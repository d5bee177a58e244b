"""Planning a search's fits, so that candidates with equal learners train only once."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Number
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from .._data.copies import clone, has_parameters
from .._data.documents import frozen_encoders
from .._version import PACKAGE
from .arguments import read_table
from .fit import Fit
from .protocol import Table


def last_step(estimator: Any) -> Any:
    """The estimator at the end of nested Pipelines."""
    return last_step(estimator.steps[-1][1]) if isinstance(estimator, Pipeline) else estimator


def with_last_step(estimator: Any, final: Any) -> Any:
    if not isinstance(estimator, Pipeline):
        return final
    result, (name, step) = copy.copy(estimator), estimator.steps[-1]
    result.steps = [*estimator.steps[:-1], (name, with_last_step(step, final))]
    return result


def _is_defined_by_its_parameters(value: Any) -> bool:
    return has_parameters(value) and not isinstance(value, FrozenEstimator)


def light_copy(value: Any) -> Any:
    """As `clone`, but objects other than estimators stay themselves, so `key` can compare them."""
    if _is_defined_by_its_parameters(value):
        result = clone(value)
        if isinstance(value, BaseEstimator):
            vars(result).update(light_copy(value.get_params(deep=False)))
        return result
    if type(value) is dict:
        return {name: light_copy(item) for name, item in value.items()}
    return type(value)(map(light_copy, value)) if type(value) in (list, tuple) else value


def key(value: Any) -> object:
    """Equal only for equal settings. What cannot be looked into must be the very same object."""
    if _is_defined_by_its_parameters(value):
        return type(value), key(value.get_params(deep=False))
    if dataclasses.is_dataclass(value) and type(value).__module__.startswith(PACKAGE):
        return type(value), key(vars(value))
    if isinstance(value, Mapping):
        return tuple((name, key(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return type(value), tuple(map(key, value))
    # A torch.device is equal by value, as numbers and text are.
    by_value = isinstance(value, str | Number | None) or type(value).__name__ == "device"
    return (type(value), value) if by_value else _Same(value)


class _Same:
    """Stands for an object in a key, and keeps it alive so that its id is not reused."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


class _Catcher(BaseEstimator):
    """Stands last in a Pipeline to receive what the classifier would."""

    def fit(self, X: Any, y: Any) -> Self:
        self.arguments_ = X, y
        return self


@dataclass(frozen=True)
class Candidate:
    """A position in the grid, its planned fit, and the fitted Pipeline steps ahead of that."""

    index: int
    fit: Fit
    front: Any


class Planner:
    """Sorts candidates into families, each of which shares one trained learner."""

    def __init__(self, X: Any, y: Any, groups: Any) -> None:
        self._data = X, y, groups
        self._tables: dict[object, tuple[Any, Table]] = {}
        self.families: dict[object, list[Candidate]] = {}

    def add(self, index: int, estimator: Any) -> None:
        """Plan the fit of a `light_copy`."""
        final, front = last_step(estimator), with_last_step(estimator, _Catcher())
        source = key(front), type(final), key(final.classes), any(frozen_encoders(final))
        if source not in self._tables:
            X, y, groups = self._data
            front = clone(front).fit(X, y)
            X, y = last_step(front).arguments_
            table = read_table(final, X, y, groups)
            self._tables[source] = with_last_step(front, None), table
        front, table = self._tables[source]
        shared = Fit.plan(final, table)
        family = self.families.setdefault((source, key(shared.learner), shared.seeds), [])
        family.append(Candidate(index, Fit.plan(clone(final), table), front))
