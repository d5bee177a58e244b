"""Finding a certificate inside a Pipeline or a search, and paying for what surrounds it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._certificate.core import Certificate
from .._data.copies import clone
from .._data.documents import UNSEEN_BY_ENCODER, encoder_records
from .._data.preprocessing import learns_from_rows
from .._evidence.caveats import Caveat
from .._sklearn_private import GroupsConsumerMixin, HalvingGridSearchCV, HalvingRandomSearchCV
from . import context
from .advice import warn_about
from .certify import classes_on_bound_rows


class NoCertificate(TypeError):
    """No certificate from a fit covers what this model predicts."""


@dataclass
class Nesting:
    """A certified estimator, and what was passed on the way in to it."""

    estimator: Any = None
    searches: list[Any] = field(default_factory=list)
    steps: list[tuple[str, Any]] = field(default_factory=list)

    def inputs(self, X: Any) -> Any:
        """X as it reaches the estimator."""
        for _, step in self.steps:
            X = step.transform(X) if hasattr(step, "transform") else X
        return X

    def find_bound_rows(self, X: Any, y: Any, groups: Any) -> Any:
        """Where the estimator's bound rows are in X, or None if X holds new rows."""
        return self.estimator._find_bound_rows(self.inputs(X), y, groups)

    @property
    def n_compared_by_hand(self) -> int:
        """The candidates that the user declared, without those of any search."""
        count = self.estimator.n_candidates
        if not isinstance(count, CountFromSearch):
            return self.estimator.certificate_.n_candidates
        nearest = self.searches[-1] if self.searches else None
        return int(count.by_hand or getattr(nearest, "_declared_candidates_", count))

    def task_fields(self) -> dict[str, Any]:
        """What the fit says about the task, as fields of `Task`."""
        model = self.estimator
        is_declared = not isinstance(getattr(model, "y_range", "auto"), str)
        limits = {"y_range": getattr(model, "y_range_", None), "clips_misses": not is_declared}
        return {"fitted_metric": model._fitted_.metric, **limits}


def is_certified(model: Any) -> bool:
    """Whether it is one of this package's estimators, fitted or not, and no wrapper of one."""
    return hasattr(type(model), "_find_bound_rows")


def is_search(estimator: Any) -> bool:
    return any(
        hasattr(estimator, a) for a in ("best_estimator_", "param_grid", "param_distributions")
    )


def unwrap(fitted: Any) -> Nesting:
    nesting = Nesting()
    while not is_certified(fitted):
        if isinstance(fitted, Pipeline):
            nesting.steps += fitted.steps[:-1]
            fitted = fitted.steps[-1][1]
        elif isinstance(fitted, FrozenEstimator):
            if any(step not in (None, "passthrough") for _, step in nesting.steps):
                raise NoCertificate(
                    "The frozen classifier was not fitted behind this Pipeline's steps, so its "
                    "certificate does not cover them. Use certify_classifier on unseen rows."
                )
            fitted = fitted.estimator
        elif is_search(fitted):
            check_is_fitted(fitted)
            if not hasattr(fitted, "best_estimator_"):
                raise ValueError("The search kept no model to certify. Fit it with refit=True.")
            nesting.searches.append(fitted)
            fitted = fitted.best_estimator_
        else:
            raise NoCertificate(
                f"{type(fitted).__name__} has no certificate, and one inside it would not cover "
                "its predictions. Use certify_classifier(fitted, X, y) on unseen rows."
            )
    check_is_fitted(fitted)
    nesting.estimator = fitted
    return nesting


class CountFromSearch(int):
    """A count of candidates that an earlier search set. It survives cloning."""

    by_hand: int | None = None  # what the user had declared; format 2 did not keep it


def total_candidates(declared: int, searched: int) -> int:
    """`n_candidates` is the total, so a multiple of the search's count has paid for it already."""
    covers_search = declared % searched == 0 and not isinstance(declared, CountFromSearch)
    return declared if covers_search else declared * searched


def _count(search: Any) -> int:
    """How many candidates, fixed without the rows, the search could have ended on."""
    if hasattr(search, "_declared_candidates_"):  # a CertificateSearch
        return len(search.results_["params"])
    # Exact procedures only: a subclass that proposes its own candidates may adapt to scores.
    procedure = getattr(type(search), "_run_search", None)
    if procedure in (GridSearchCV._run_search, RandomizedSearchCV._run_search):
        count = len(search.cv_results_["params"])
    elif procedure in (HalvingGridSearchCV._run_search, HalvingRandomSearchCV._run_search):
        count = search.n_candidates_[0]
    else:
        raise ValueError(
            f"No valid accounting exists for {type(search).__name__}: an adaptive search proposes "
            "candidates after seeing scores, so a union bound cannot count them. Use a grid or a "
            "randomized search, or certify_classifier(search, X, y) on unseen rows."
        )
    require_one_delta(search.estimator, search.cv_results_["params"])
    return int(count)


def configured(estimator: Any, params: dict[str, Any]) -> Any:
    return clone(estimator).set_params(**clone(params))


def innermost(estimator: Any) -> Any:
    """The classifier at the end of unfitted Pipelines and searches."""
    if isinstance(estimator, Pipeline):
        return innermost(estimator.steps[-1][1])
    return innermost(estimator.estimator) if is_search(estimator) else estimator


def require_one_delta(estimator: Any, settings: list[dict[str, Any]]) -> None:
    """A union bound adds up the candidates' deltas, so the winner's must stand for them all."""
    finals = [innermost(configured(estimator, params)) for params in settings]
    deltas = {final.delta for final in finals if is_certified(final)}
    if len(deltas) > 1:
        raise ValueError(
            f"The search varies delta over {sorted(deltas)}, so its certificates cannot share one. "
            "Fix delta beforehand."
        )


def with_leaks(certificate: Certificate, steps: list[tuple[str, Any]]) -> Certificate:
    leaked = tuple(name for name, step in steps if learns_from_rows(step))
    if steps:  # a step that learns nothing may still use its batch's statistics
        certificate = certificate._reissued(
            assumptions=(*certificate.assumptions, context.PIPELINE)
        )
    if encoders := encoder_records([step for _, step in steps]):
        assumptions = (*certificate.assumptions, UNSEEN_BY_ENCODER)
        record = {**certificate.record, "encoders": encoders}
        certificate = replace(certificate, assumptions=assumptions, record=record)
    if not leaked:
        return certificate
    caveat = Caveat(
        "possible_leak",
        f"Pipeline steps {list(leaked)} were fitted on the bound rows, so the certificate is not "
        "guaranteed, and can be far too small. Pass them as preprocessor= instead.",
    )
    return certificate._reissued(
        leaked_steps=leaked, limitations=(*certificate.limitations, caveat)
    )


def paid_certificate(nesting: Nesting, own: Certificate | None = None) -> Certificate:
    """The estimator's certificate, or another of its `own`, with searches paid and leaks noted."""
    certificate = own or nesting.estimator.certificate_
    searched = math.prod(_count(search) for search in nesting.searches)
    # A CertificateSearch has raised its winner's count; start from what the user declared.
    nearest = nesting.searches[-1] if nesting.searches else None
    declared = getattr(nearest, "_declared_candidates_", certificate.n_candidates)
    if not hasattr(nearest, "_declared_candidates_") and isinstance(
        nesting.estimator.n_candidates, CountFromSearch
    ):
        declared = CountFromSearch(declared)
    certificate = certificate._reissued(n_candidates=total_candidates(declared, searched))
    by_group = any(
        isinstance(getattr(s, "cv", None), GroupsConsumerMixin) for s in nesting.searches
    )
    if by_group and certificate.unit == "row":
        caveat = Caveat(
            "possible_leak",
            "The search split by group, but its groups did not reach the classifier, whose "
            "certificate counts rows as independent. Use CertificateSearch.fit(X, y, groups=...), "
            "or route groups to the classifier with set_fit_request(groups=True).",
        )
        certificate = certificate._reissued(limitations=(*certificate.limitations, caveat))
    return with_leaks(certificate, nesting.steps)


def get_certificate(fitted: Any, *, per_class: bool = False) -> Any:
    """The certificate of a fitted classifier, Pipeline or search, with every choice paid for.

    Grid, randomized and halving searches pay a union bound over their candidates. The
    classifier's own ``n_candidates`` is read as the total that you compare: if it is a multiple
    of the search's count, nothing more is paid; otherwise the two multiply.

    Parameters
    ----------
    fitted : estimator
        One of this package's classifiers, inside any nesting of Pipelines and searches.
    per_class : bool, default=False
        Return what ``certify_per_class()`` does, paid for in the same way.

    Returns
    -------
    Certificate

    Warns
    -----
    DataLeakageWarning
        If an earlier Pipeline step learnt from the rows. The certificate records it.

    Raises
    ------
    ValueError
        If the search is adaptive, so that no valid accounting exists.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.model_selection import GridSearchCV
    >>> from pacbayes_sklearn import ERMTestBoundClassifier
    >>> search = GridSearchCV(ERMTestBoundClassifier(random_state=0), {"dropout": [0, 0.2]}, cv=2)
    >>> get_certificate(search.fit(*load_breast_cancer(return_X_y=True))).n_candidates
    2
    """
    nesting = unwrap(fitted)
    nesting.estimator._check_unchanged()
    certificate = paid_certificate(nesting)
    result = classes_on_bound_rows(nesting.estimator, certificate) if per_class else certificate
    warn_about(result)
    return result


def certificate_scorer(estimator: Any, X: Any = None, y: Any = None) -> float:
    """Minus the certificate, for ``scoring=``: a search then picks the tightest.

    `X` and `y` are ignored. Read the winner's bound with :func:`get_certificate`, which pays
    for the choice; neither ``best_score_`` nor ``best_estimator_.risk_certificate_`` does.
    """
    return -paid_certificate(unwrap(estimator)).risk_bound
