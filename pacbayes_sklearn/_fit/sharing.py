"""Planning a search's fits, so that candidates with equal learners train only once."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from .._data.copies import clone, has_parameters
from .._data.documents import frozen_encoders
from .._data.split import Seeds
from .._sklearn_private import _num_samples
from .._version import PACKAGE
from .arguments import read_table
from .callers import find_callers
from .fit import Fit
from .pipeline_steps import (
    Step,
    adopt,
    any_learns,
    fit_copies,
    labels_alone,
    table_behind,
    training_share,
)
from .protocol import Table


def last_step(estimator: Any) -> Any:
    """The estimator at the end of nested Pipelines."""
    return last_step(estimator.steps[-1][1]) if isinstance(estimator, Pipeline) else estimator


def earlier_steps(estimator: Any) -> list[Step]:
    """The steps ahead of `last_step`."""
    if not isinstance(estimator, Pipeline):
        return []
    return [*(Step(*step) for step in estimator.steps[:-1]), *earlier_steps(estimator[-1])]


def with_steps(estimator: Any, steps: Sequence[tuple[str, Any]], final: Any) -> Any:
    """A copy of nested Pipelines that ends in `final`, with the last of `steps` ahead of it."""
    if not isinstance(estimator, Pipeline):
        return final
    own = steps[len(steps) - len(earlier_steps(estimator)) :][: len(estimator) - 1]
    result, (name, last) = copy.copy(estimator), estimator.steps[-1]
    result.steps = [*own, (name, with_steps(last, steps, final))]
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


@dataclass(frozen=True)
class Candidate:
    """A position in the grid, its planned fit, and the unfitted Pipeline around that, if any."""

    index: int
    fit: Fit
    estimator: Any


class Planner:
    """Sorts candidates into families, each of which shares one trained learner."""

    def __init__(self, search: Any, X: Any, y: Any, groups: Any) -> None:
        self.callers, raw_X, raw_y = find_callers(search, X, y, groups)
        self._refits_callers = any_learns(self.callers.steps)
        self._data = (raw_X, raw_y, groups) if self._refits_callers else (X, y, groups)
        self._labels: dict[object, Table] = {}
        self._tables: dict[object, Table] = {}
        self.families: dict[object, list[Candidate]] = {}

    def add(self, index: int, estimator: Any, n_declared: int) -> None:
        """Plan the fit of a `light_copy`, whose seed is fixed."""
        final, own = last_step(estimator), earlier_steps(estimator)
        steps = [*self.callers.steps, *own] if self._refits_callers else own
        (X, y, groups), seeds = self._data, Seeds.of(final.random_state)
        source: object = (
            key([tuple(step) for step in own]),
            type(final),
            key(final.classes),
            any(frozen_encoders(final)),
        )
        if any_learns(steps):
            if source not in self._labels:
                self._labels[source] = labels_alone(final, X, y, groups)
            final._validate_params()
            labels = self._labels[source]
            source = source, seeds, training_share(final, labels)
            if source not in self._tables:
                self._tables[source] = table_behind(steps, final, X, y, labels, seeds)
        elif source not in self._tables:
            fitted: tuple[tuple[str, Any], ...] = ()
            if steps:
                fitted, X, y = fit_copies(steps, X, y, np.arange(_num_samples(X)), seeds)
            self._tables[source] = replace(read_table(final, X, y, groups), steps=fitted)
        terms = self._tables[source], seeds, self.callers, n_declared
        family = self.families.setdefault((source, key(Fit.plan(final, *terms).learner), seeds), [])
        family.append(Candidate(index, Fit.plan(clone(final), *terms), estimator))

    def adopt(self, winner: int) -> None:
        """Leave the steps ahead of the search as the winning candidate fitted them."""
        fits = {one.index: one.fit for family in self.families.values() for one in family}
        if self._refits_callers:
            adopt(self.callers.steps, fits[winner].table.steps)
