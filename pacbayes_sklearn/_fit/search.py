"""The fits of a `CertificateSearch`. Candidates with equal learners share one training run."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, is_dataclass, replace
from numbers import Number
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.parallel import Parallel, delayed

from .._certificate.core import Certificate
from .._certify.certify import classes_on_bound_rows
from .._certify.fitted_state import FittedModel
from .._data.copies import clone, has_parameters
from .._data.documents import frozen_encoders
from .._data.split import Seeds
from .._sklearn_private import _num_samples
from .._version import PACKAGE
from .callers import find_callers
from .fit import Fit
from .inputs import Step, any_learns, fit_copies, plan_split, read_table, table_behind
from .protocol import NamedSteps, Table, Trained

_Start = tuple[Trained | Exception, float]  # a family's training, and its seconds per member


def last_step(estimator: Any) -> Any:
    """The estimator at the end of nested Pipelines."""
    return last_step(estimator.steps[-1][1]) if isinstance(estimator, Pipeline) else estimator


def earlier_steps(estimator: Any) -> list[Step]:
    """The steps ahead of `last_step`."""
    if not isinstance(estimator, Pipeline):
        return []
    return [*(Step(*step) for step in estimator.steps[:-1]), *earlier_steps(estimator[-1])]


def with_steps(estimator: Any, steps: NamedSteps, final: Any) -> Any:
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
    """Equal only for equal settings. An object of an unknown kind is equal only to itself."""
    if _is_defined_by_its_parameters(value):
        return type(value), key(value.get_params(deep=False))
    if is_dataclass(value) and type(value).__module__.startswith(PACKAGE):
        return type(value), key(vars(value))
    if isinstance(value, Mapping):
        return tuple((name, key(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return type(value), tuple(map(key, value))
    # A torch.device is equal by value, as numbers and text are.
    by_value = isinstance(value, str | Number | None) or type(value).__name__ == "device"
    return (type(value), value) if by_value else id(value)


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
        self.outer_steps = self.callers.steps if any_learns(self.callers.steps) else []
        self._data = (raw_X, raw_y, groups) if self.outer_steps else (X, y, groups)
        self._tables: dict[object, Table] = {}
        self._compared: list[object] = []  # kept alive, so that no id in a key is reused
        self.families: dict[object, list[Candidate]] = {}

    def add(self, index: int, estimator: Any) -> None:
        """Plan the fit of a `light_copy`, whose seed is fixed."""
        final, own = last_step(estimator), earlier_steps(estimator)
        (X, y, groups), seeds = self._data, Seeds.of(final.random_state)
        steps, encodes = [*self.outer_steps, *own], any(frozen_encoders(final))
        source: object = key([*map(tuple, own), final.classes]), type(final), encodes
        self._compared.append(estimator)
        if any_learns(steps):
            _, share = plan = plan_split(final, X, y, groups)
            source = source, seeds, share
            if source not in self._tables:
                self._tables[source] = table_behind(steps, final, X, y, plan, seeds)
        elif source not in self._tables:
            fitted, inputs = NamedSteps(), X
            if steps:
                fitted, inputs, y = fit_copies(steps, X, y, np.arange(_num_samples(X)), seeds)
            table = read_table(final, inputs, y, groups)
            self._tables[source] = replace(table, steps=fitted, raw_X=X)
        terms = self._tables[source], seeds, self.callers
        self._compared.append(learner := Fit.plan(final, *terms).learner)
        family = self.families.setdefault((source, key(learner), seeds), [])
        family.append(Candidate(index, Fit.plan(clone(final), *terms), estimator))


@dataclass
class CandidateResult:
    """How a candidate did. Only the best so far keeps its model."""

    index: int
    error: Exception | None = None
    seconds: float = 0.0
    certificate: Certificate | None = None
    bound: float = math.inf  # that it is ranked by
    bound_if_valid: float = math.inf  # which still ranks candidates when a caller voids them all
    model: Any = None
    steps: NamedSteps = ()  # all that were fitted ahead of it, outside the search too

    @property
    def standing(self) -> tuple[float, int]:
        """Lower is better."""
        return self.bound_if_valid, self.index


def keep_best_model(results: list[CandidateResult]) -> None:
    holders = [result for result in results if result.model is not None]
    for result in sorted(holders, key=lambda result: result.standing)[1:]:
        result.model, result.steps = None, ()


@dataclass(frozen=True)
class Runner:
    balanced: bool  # rank by the balanced certificate
    tolerant: bool  # record a candidate's error, instead of raising it

    def run(
        self, families: list[list[Candidate]], n_jobs: int | None
    ) -> Iterable[list[CandidateResult]]:
        workers = effective_n_jobs(n_jobs)
        streams = getattr(get_active_backend()[0], "supports_return_generator", False)
        parallel = Parallel(n_jobs, return_as="generator" if streams else "list")
        if len(families) >= workers:
            return parallel(delayed(self._fit)(family) for family in families)
        # Too few learners to keep the workers busy, so share out their candidates too.
        starts = list(parallel(delayed(self._train)(family) for family in families))
        return parallel(
            delayed(self._fit)(family[i::workers], start)
            for family, start in zip(families, starts, strict=True)
            for i in range(min(workers, len(family)))
        )

    def attempt(self, work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
        """What `work` returns, or the error that it raises; and the seconds that it took."""
        start = time.perf_counter()
        try:
            return work(*arguments), time.perf_counter() - start
        except Exception as error:
            if not self.tolerant:
                raise
            return error, time.perf_counter() - start

    def _train(self, family: list[Candidate]) -> _Start:
        trained, seconds = self.attempt(family[0].fit.train)
        return trained, seconds / len(family)

    def _fit(self, family: list[Candidate], start: _Start | None = None) -> list[CandidateResult]:
        (trained, shared_seconds), results = start or self._train(family), []
        for candidate in family:
            result, seconds = self.attempt(self._finish, candidate, trained)
            if isinstance(result, Exception):
                result = CandidateResult(candidate.index, error=result)
            results.append(replace(result, seconds=shared_seconds + seconds))
            keep_best_model(results)
        return results

    def _finish(self, candidate: Candidate, trained: Trained | Exception) -> CandidateResult:
        if isinstance(trained, Exception):
            raise trained
        final = copy.copy(candidate.fit.model)  # so that the plan keeps no loser alive
        replace(candidate.fit, model=final).finish(trained)
        certificate, steps = final.certificate_, trained.table.steps
        bound = if_valid = self._bound(final, certificate)
        if certificate._is_void:
            if_valid = self._bound(final, certificate._reissued(limitations=(), leaked_steps=()))
        model = with_steps(candidate.estimator, steps, final)
        return CandidateResult(candidate.index, None, 0, certificate, bound, if_valid, model, steps)

    def _bound(self, model: Any, overall: Certificate) -> float:
        if self.balanced:
            return classes_on_bound_rows(FittedModel.of(model), overall).balanced.risk_bound
        return overall.risk_bound
