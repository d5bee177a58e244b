"""Finding a certificate inside a Pipeline or a search, and accounting for what surrounds it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._certificate.core import Certificate
from .._data.copies import clone, is_certified
from .._data.documents import UNSEEN_BY_ENCODER, encoder_records
from .._data.preprocessing import learns_from_rows, transformed
from .._data.split import Indices
from .._evidence.caveats import Caveat
from .._sklearn_private import GroupsConsumerMixin, HalvingGridSearchCV
from . import context
from .advice import warn_about
from .certify import classes_on_bound_rows
from .fitted_state import FittedModel, step_seal


class NoCertificate(TypeError):
    """No certificate from a fit covers what this model predicts."""


@dataclass
class Nesting:
    """A certified estimator, and the searches and Pipeline steps around it."""

    estimator: Any = None
    searches: list[Any] = field(default_factory=list)
    steps: list[tuple[str, Any]] = field(default_factory=list)
    n_outside_frozen: int = 0  # how many of the searches chose among models that were fitted before

    @property
    def model(self) -> FittedModel:
        return FittedModel.of(self.estimator)

    def inputs(self, X: Any) -> Any:
        """X as it reaches the estimator."""
        return transformed(self.steps, X)

    def find_bound_rows(self, X: Any, y: Any, groups: Any) -> Indices | None:
        """Where the estimator's certification rows are in X, or None if X holds new rows."""
        return self.model.find_bound_rows(self.inputs(X), y, groups)

    @property
    def n_compared_by_hand(self) -> int:
        """The candidates that the user declared, without those of any search."""
        return self.model.n_declared or self.model.certificate.n_candidates


def is_search(estimator: Any) -> bool:
    signs = "best_estimator_", "param_grid", "param_distributions"
    return any(hasattr(estimator, name) for name in signs)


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
            fitted, nesting.n_outside_frozen = fitted.estimator, len(nesting.searches)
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


def search_terms(
    search: Any, settings: list[dict[str, Any]] | None, has_groups: bool, had_groups: bool = False
) -> tuple[int, list[Caveat]]:
    """How many candidates a search could have ended on, and what voids its winner's certificate.

    `settings` are those that it tried. `has_groups` is whether the winner's fit got groups, and
    `had_groups` whether the search's did.
    """
    count, caveats = 1, []
    # A subclass that proposes candidates with its own code may adapt them to the scores.
    procedure = getattr(type(search), "_run_search", None)
    is_halving = procedure is HalvingGridSearchCV._run_search  # the random one shares it
    if settings and (
        is_halving or procedure in (GridSearchCV._run_search, RandomizedSearchCV._run_search)
    ):
        require_one_delta(search.estimator, settings)
        # The winner of a halving search is one of its first round, unless refit= picks another.
        ends_on_first = is_halving and not callable(search.refit)
        count = int(search.n_candidates_[0]) if ends_on_first else len(settings)
    else:
        text = (
            f"{type(search).__name__} may be an adaptive search, which proposes candidates after "
            "seeing scores, so they cannot be counted. Use a grid or a randomized search, put this "
            "one inside CertifiedClassifier, or call certify_classifier(search, X, y) on new rows."
        )
        caveats.append(Caveat("uncounted_search", text))
    splits_by_group = isinstance(getattr(search, "cv", None), GroupsConsumerMixin)
    if (had_groups or splits_by_group) and not has_groups:
        text = (
            "The search split by group, but its groups did not reach the classifier, whose "
            "certificate counts rows as independent. Use CertificateSearch.fit(X, y, groups=...), "
            "or route groups to the classifier with set_fit_request(groups=True)."
        )
        caveats.append(Caveat("groups_ignored", text))
    return count, caveats


def final_estimator(estimator: Any) -> Any:
    """The classifier at the end of unfitted Pipelines and searches."""
    if isinstance(estimator, Pipeline):
        return final_estimator(estimator.steps[-1][1])
    return final_estimator(estimator.estimator) if is_search(estimator) else estimator


def require_one_delta(estimator: Any, settings: list[dict[str, Any]]) -> None:
    """The candidates' failure probabilities add up, so they must all use the same delta."""
    finals = [final_estimator(clone(estimator).set_params(**clone(own))) for own in settings]
    deltas = {final.delta for final in finals if is_certified(final)}
    if len(deltas) > 1:
        raise ValueError(
            f"The search varies delta over {sorted(deltas)}, so its certificates cannot share one. "
            "Fix delta beforehand."
        )


def in_context(
    certificate: Certificate,
    steps: Sequence[tuple[str, Any]],
    leaked: Sequence[str],
    caveats: Sequence[Caveat],
) -> Certificate:
    """The certificate of a model behind `steps`, if the steps named `leaked` saw its rows."""
    assumptions, record = certificate.assumptions, certificate.record
    if steps:  # a step that learns nothing may still use its batch's statistics
        assumptions += (context.PIPELINE,)
    if encoders := encoder_records([step for _, step in steps]):
        own = [one for one in record.get("encoders", ()) if one not in encoders]
        record = {**record, "encoders": encoders + own}
        assumptions += (UNSEEN_BY_ENCODER,)
    if leaked := [name for name in leaked if name not in certificate.leaked_steps]:
        text = (
            f"The Pipeline steps {leaked} were not fitted on the training rows alone, so no bound "
            "holds. Fit the whole Pipeline in one call, with this estimator as its last step, or "
            "pass those steps as preprocessor=."
        )
        caveats = (*caveats, Caveat("leaked_steps", text))
    if not (steps or caveats):
        return certificate
    return certificate._reissued(
        assumptions=tuple(dict.fromkeys(assumptions)),
        limitations=tuple(dict.fromkeys((*certificate.limitations, *caveats))),
        leaked_steps=(*certificate.leaked_steps, *leaked),
        record=record,
    )


def paid_certificate(nesting: Nesting, own: Certificate | None = None) -> Certificate:
    """The estimator's certificate, or another of its `own`, with all that surrounds it counted.

    A fit accounts for its callers itself. This adds what it never saw, as when the Pipeline was
    put together from fitted parts, or was stored by a release whose fits did not look.
    """
    certificate, state = own or nesting.model.certificate, nesting.model
    n = nesting.n_outside_frozen
    outside, inside = (
        [search for search in some if not is_certified(search, or_search=True)]
        for some in (nesting.searches[:n], nesting.searches[n:])
    )
    n_candidates, caveats = certificate.n_candidates, list[Caveat]()
    for search in outside + inside[::-1][state.n_searches :]:
        settings = getattr(search, "cv_results_", {}).get("params")
        count, found = search_terms(search, settings, certificate.unit != "row")
        n_candidates, caveats = n_candidates * count, caveats + found
    if state.refitted_steps:  # counted from the last, since a slice may lack the first ones
        pairs = zip_longest(nesting.steps[::-1], state.refitted_steps[::-1][: len(nesting.steps)])
        leaked = [name for (name, step), seal in pairs if step_seal(step) != seal][::-1]
    else:
        leaked = [name for name, step in nesting.steps if learns_from_rows(step)]
    certificate = certificate._reissued(n_candidates=n_candidates)
    return in_context(certificate, nesting.steps, leaked, caveats)


def get_certificate(fitted: Any, *, per_class: bool = False) -> Any:
    """The `Certificate` of the classifier at the end of a fitted Pipeline or search.

    It is that classifier's ``certificate_``, after a check that neither the classifier nor the
    steps ahead of it have changed since they were fitted together.

    Parameters
    ----------
    fitted : estimator
        One of this package's classifiers, inside any nesting of Pipelines and searches.
    per_class : bool, default=False
        Return what ``certify_per_class()`` does.

    Warns
    -----
    DataLeakageWarning
        If a step has learnt from the certification rows, or a search is adaptive. The certificate
        then has the trivial bound.

    Raises
    ------
    ValueError
        If the classifier changed after `fit`, or a search kept no model.
    """
    nesting = unwrap(fitted)
    nesting.model.check_unchanged()
    certificate = paid_certificate(nesting)
    result = classes_on_bound_rows(nesting.model, certificate) if per_class else certificate
    warn_about(result)
    return result


def certificate_scorer(estimator: Any, X: Any = None, y: Any = None) -> float:
    """Minus the certificate, for ``scoring=``: a search then picks the tightest.

    `X` and `y` are ignored. Read the bound from the winner's ``risk_certificate_``, which is
    corrected for the number of candidates. ``best_score_`` is not.
    """
    return -paid_certificate(unwrap(estimator)).risk_bound
