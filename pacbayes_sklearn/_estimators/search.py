"""A search for the tightest certificate. Candidates with equal learners share one training run."""

import copy
import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, is_dataclass, replace
from numbers import Integral, Number, Real
from operator import attrgetter
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.exceptions import FitFailedWarning
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import ParameterGrid
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from .._certificate.core import Certificate
from .._certify.certify import classes_on_bound_rows
from .._certify.fitted_state import FittedModel
from .._certify.lookup import final_estimator, require_one_delta
from .._data.copies import OurEstimator, clone, has_parameters
from .._data.documents import frozen_encoders
from .._data.split import Seeds
from .._evidence.caveats import warn
from .._fit import fit as fitting
from .._fit.callers import Step, find_callers
from .._fit.protocol import NamedSteps, Table, Trained
from .._parameters import parameter, with_parameters
from .._portable import Portable, unpacked
from .._progress import progress_bar
from .._sklearn_private import _num_samples, _yield_masked_array_for_each_param
from .._version import PACKAGE
from .base import CertifiedEstimator, ClassifierMethods
from .parameters import refuses_weights

MAX_CANDIDATES = 100_000
_STANDING = attrgetter("bound_if_valid", "index")  # of a `CandidateResult`; lower is better
_Start = tuple[Trained | Exception, float]  # a family's training, and its seconds per member


def _winner_has(method: str) -> Callable[[Any], bool]:
    return lambda search: hasattr(vars(search).get("best_estimator_", search.estimator), method)


@with_parameters
class CertificateSearch(OurEstimator, Portable, ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Fit each candidate once on all rows, and keep the one with the tightest certificate.

    The candidates share `delta`, so the certificate holds for whichever of them wins.
    Candidates that would train the same model, such as the same prior, train it only once.
    Those without a `random_state` all get the same one, so they split the rows alike.

    Parameters
    ----------
    estimator : estimator
        One of this package's classifiers of the error rate, or a Pipeline that ends in one.
    param_grid : dict or list of dicts
        As for ``GridSearchCV``. Write it down before looking at any certificate.
    scoring : {"error", "balanced_error"}, default="error"
        The certificate to rank by. "balanced_error" is the one that `certify_per_class` gives.
    error_score : "raise" or float, default="raise"
        A number, usually ``numpy.nan``, lets the search go on past a candidate that fails, and
        stands as its score. A failed candidate ranks last, and still takes its share of delta.
    n_jobs : int, default=None
        The number of joblib workers. It changes no split or seed. Workers get fewer threads,
        so a large or convolutional network may round, and thus train, differently.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    best_estimator_ : estimator
        The winner, whose ``n_candidates`` covers the search. `predict` is its `predict`.
    best_params_ : dict
        Its settings.
    best_index_ : int
        Its position in `cv_results_`.
    best_score_ : float
        Minus the certificate that it won by.
    cv_results_ : dict of arrays
        A column for each key, ready for ``pandas.DataFrame``: ``param_<name>``, those of
        `results_`, ``mean_test_score`` (minus the certificate ranked by), ``rank_test_score``
        and ``mean_fit_time`` (seconds, with shared work divided evenly). The names are
        ``GridSearchCV``'s, though each candidate is fitted once.
    results_ : dict of lists
        For each candidate: ``params``, ``risk_certificate``, ``empirical_risk`` and ``kl``.
        All the certificates in one column hold together.
    certificate_ : Certificate
        The certificate on the winner's error rate, corrected for the number of candidates.
    risk_certificate_ : float
        Its bound.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from pacbayes_sklearn import CertifiedClassifier
    >>> model = CertifiedClassifier(DecisionTreeClassifier(), random_state=0)
    >>> search = CertificateSearch(model, {"estimator__max_depth": [1, 3]})
    >>> search.fit(*load_breast_cancer(return_X_y=True)).certificate_.n_candidates
    2
    """

    estimator: Any = parameter(object, kw_only=False)
    param_grid: Any = parameter(object, kw_only=False)
    scoring: str = parameter({"error", "balanced_error"}, default="error")
    error_score: Any = parameter({"raise"}, Real, default="raise")
    n_jobs: int | None = parameter(Integral, None, default=None)
    verbose: int = parameter("verbose", default=0)

    @refuses_weights
    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit every candidate. The arguments are those of the classifier's ``fit``."""
        fitting.forget_fit(self)
        self._validate_params()
        grid = ParameterGrid(self.param_grid)
        if not 1 <= len(grid) <= MAX_CANDIDATES:
            raise ValueError(
                f"param_grid has {len(grid):,} candidates; the limit is 1 to {MAX_CANDIDATES:,}."
            )
        settings = list(grid)
        require_one_delta(self.estimator, settings)
        runner = Runner(self.scoring == "balanced_error", tolerant=self.error_score != "raise")
        planner, outcomes = Planner(self, X, y, groups), []
        callers, fresh_seed = planner.callers, Seeds.of(None).root
        callers.n_searched *= len(grid)
        callers.has_other_aim |= runner.balanced
        for index, params in enumerate(settings):  # bad settings show before any training
            candidate = light_copy(self.estimator).set_params(**light_copy(params))
            _prepare(last_step(candidate), callers.n_searched, fresh_seed)
            if error := runner.attempt(planner.add, index, candidate)[0]:
                outcomes.append(CandidateResult(index, error))

        # Copies of an encoder share their vectors, but each worker would encode every row again.
        encodes = any(frozen_encoders([self.estimator, *(list(s.values()) for s in settings)]))
        with progress_bar("search", len(settings), "candidate", self.verbose) as bar:
            bar.update(len(outcomes))
            for batch in runner.run(list(planner.families.values()), 1 if encodes else self.n_jobs):
                outcomes += batch
                keep_best_model(outcomes)
                bar.update(len(batch))
        outcomes.sort(key=lambda outcome: outcome.index)
        best = min(outcomes, key=_STANDING)
        _report_failures(outcomes, settings)
        assert best.certificate is not None

        fitting.adopt(planner.outer_steps, best.steps)
        self.best_estimator_, self.best_index_ = best.model, best.index
        self.best_params_ = settings[best.index]
        self.certificate_, self.risk_certificate_ = best.certificate, best.certificate.risk_bound
        self._tabulate(outcomes, settings)
        fitting.warn_after_fit(last_step(best.model), callers)
        return self

    def _tabulate(self, outcomes: "list[CandidateResult]", settings: list[dict[str, Any]]) -> None:
        fields = {"risk_certificate": "risk_bound", "empirical_risk": "empirical_risk", "kl": "kl"}
        self.results_: dict[str, list[Any]] = {"params": settings} | {
            column: [getattr(outcome.certificate, name, np.nan) for outcome in outcomes]
            for column, name in fields.items()
        }
        scores = [-o.bound if o.certificate else self.error_score for o in outcomes]
        ranks = rankdata([outcome.bound_if_valid for outcome in outcomes], method="min")
        self.best_score_ = scores[self.best_index_]
        self.cv_results_ = {
            **dict(_yield_masked_array_for_each_param(settings)),
            "params": settings,
            **{column: np.array(self.results_[column], dtype=float) for column in fields},
            "mean_test_score": np.array(scores, dtype=float),
            "rank_test_score": ranks.astype(np.int32),
            "mean_fit_time": np.array([outcome.seconds for outcome in outcomes]),
        }

    classes_ = property(attrgetter("best_estimator_.classes_"))
    n_features_in_ = property(attrgetter("best_estimator_.n_features_in_"))
    feature_names_in_ = property(attrgetter("best_estimator_.feature_names_in_"))

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict with the winner."""
        check_is_fitted(self)
        return self.best_estimator_.predict(X)

    @available_if(_winner_has("predict_proba"))
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """The winner's scores."""
        check_is_fitted(self)
        return self.best_estimator_.predict_proba(X)

    @available_if(_winner_has("decision_function"))
    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """The winner's margins."""
        check_is_fitted(self)
        return self.best_estimator_.decision_function(X)

    certify = CertifiedEstimator.certify
    certify_per_class = ClassifierMethods.certify_per_class

    def __sklearn_tags__(self) -> Tags:
        inner = get_tags(final_estimator(self.estimator))
        return replace(super().__sklearn_tags__(), input_tags=replace(inner.input_tags))

    def __setstate__(self, state: dict[str, Any]) -> None:
        from .._compat.models import upgraded_search

        super().__setstate__(upgraded_search(unpacked(state), type(self)))


def _prepare(final: Any, n_searched: int, fresh_seed: int) -> None:
    """Count the search in a candidate's n_candidates, and fix its seed."""
    if not isinstance(final, ClassifierMethods):
        raise TypeError(
            "estimator must be one of this package's classifiers of the error rate, or a Pipeline "
            f"that ends in one; got {type(final).__name__}. Put a plain classifier in "
            "CertifiedClassifier. For a threshold or a regressor, search inside its estimator."
        )
    seed = final.random_state
    final.n_candidates *= n_searched
    final.random_state = fresh_seed if seed is None else Seeds.of(copy.deepcopy(seed)).root


def _report_failures(outcomes: "list[CandidateResult]", settings: list[dict[str, Any]]) -> None:
    failed = [outcome for outcome in outcomes if outcome.error is not None]
    if not failed:
        return
    first = f"The first, {settings[failed[0].index]}, raised {failed[0].error!r}"
    if len(failed) == len(outcomes):
        raise ValueError(f"All {len(failed)} candidates failed. {first}") from failed[0].error
    warn(
        f"{len(failed)} of {len(outcomes)} candidates failed, and still share delta. {first}",
        FitFailedWarning,
    )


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
    fit: fitting.Fit
    estimator: Any


class Planner:
    """Sorts candidates into families, each of which shares one trained learner."""

    def __init__(self, search: Any, X: Any, y: Any, groups: Any) -> None:
        self.callers, raw_X, raw_y = find_callers(search, X, y, groups)
        self.outer_steps = self.callers.steps if fitting.any_learns(self.callers.steps) else []
        self._data = (raw_X, raw_y, groups) if self.outer_steps else (X, y, groups)
        # Outer steps that learn nothing are not run again, but they are checked with the others.
        self._ahead = tuple(step[:2] for step in self.callers.steps if not self.outer_steps)
        self._raw_X = raw_X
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
        if fitting.any_learns(steps):
            _, share = plan = fitting.plan_split(final, X, y, groups)
            source = source, seeds, share
            if source not in self._tables:
                self._tables[source] = fitting.table_behind(steps, final, X, y, plan, seeds)
        elif source not in self._tables:
            fitted, inputs = NamedSteps(), X
            if steps:
                rows = np.arange(_num_samples(X))
                fitted, inputs, y = fitting.fit_copies(steps, X, y, rows, seeds)
            table = fitting.read_table(final, inputs, y, groups)
            self._tables[source] = replace(table, steps=fitted, raw_X=X)
        table = self._tables[source]
        if self._ahead:
            table = replace(table, steps=(*self._ahead, *table.steps), raw_X=self._raw_X)
        terms = table, seeds, self.callers
        self._compared.append(learner := fitting.Fit.plan(final, *terms).learner)
        family = self.families.setdefault((source, key(learner), seeds), [])
        family.append(Candidate(index, fitting.Fit.plan(clone(final), *terms), estimator))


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


def keep_best_model(results: list[CandidateResult]) -> None:
    holders = [result for result in results if result.model is not None]
    for result in sorted(holders, key=_STANDING)[1:]:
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
