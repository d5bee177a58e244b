"""The public functions that certify a fitted model, or its predictions."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._certificate.core import Certificate
from .._certificate.table import CertificateTable
from ..metrics._derived import Difference, OverSubgroups
from ..metrics._errors import Error
from ..metrics._names import as_metrics
from ..metrics._study import Study
from .advice import warn_about
from .certify import Terms, certify
from .reading.columns import coded
from .reading.labels import is_missing_word
from .reading.read import COLUMNS, gather, read

# The functions that run a model import scikit-learn when they are called, as it is slow to load.

_F = TypeVar("_F")
_PARAMETERS = {
    "metrics": """metrics : list
        Names such as "error" or "roc_auc", text such as "worst(recall)", and objects from
        :mod:`~pacbayes_sklearn.metrics`. Decide on them before you look at any result.
    two_sided : bool, default=False
        Bound each metric from both sides, with half of its `delta` on each. Read ``interval``.
    joint : bool, default=True
        If True, the statements share `delta`, and hold together. If False, each has all of
        `delta` and holds by itself, as the intervals in a journal's table do.""",
    "task": """judge : array-like of shape (n_samples,), default=None
        A cheap, unreliable label for every row, such as a language model's. y then needs true
        labels for only a few rows, **picked at random**, and None elsewhere. Error, accuracy,
        precision and "npv" gain from it; other metrics use the labelled rows alone.
    by : array-like or DataFrame, default=None
        Each row's subgroup. Several columns give a subgroup for each combination.{by}
    sample_weight : array-like of shape (n_samples,), default=None
        Each row's weight, such as its exposure, or 1 over its known chance of being sampled.
        Weights that were estimated carry no guarantee.
    max_weight : float, default=None
        The largest weight that a row can ever have. Fix it without looking at the rows.
    strata : array-like of shape (n_samples,), default=None
        Each row's stratum, if a fixed number of rows was drawn at random from each.
    population : dict, default=None
        From each stratum to its size, or its share, in the population to be certified.
    prevalence : float, (float, float) or dict, default=None
        The positive class's share in use, or a range for it, if that differs from these rows'.
        With `by`, a dict that has one for each subgroup.
    classes : list, default=None
        Every label that can occur. None takes the model's, or those in y. An answer that is
        missing, or is none of them, gets the metric's worst loss.
    y_range : (float, float), default=None
        For a regressor's mean error: each miss is clipped at the width of this range. Fix it
        without looking at the rows.""",
    "terms": """pos_label : label, default=None
        The positive class. None suits only the labels 0 and 1, -1 and 1, or False and True.
    groups : array-like of shape (n_samples,), default=None
        Rows that belong together, such as one patient's. Each group then counts once.
    delta : float, default=None
        The probability that any statement is wrong. None takes the fit's, or 0.05.
    n_candidates : int, default=None
        How many models you compare on these rows. On a fit's own table it multiplies the fit's
        count. On new rows, None takes the count that you gave the estimator, or 1.
    mean_bound : {"gaffke", "chernoff"}, default=None
        The bound for costs, losses, differences, AUCs and groups. Chernoff's is looser, and has an
        older proof. None takes it only if the model was fitted with it.""",
    "rows": """X, y : array-like
        Rows that played no part in fitting, preprocessing or choosing the model. For this package's
        estimators they may also be the very table that `fit` saw, which stands for its
        certification rows.""",
    "check_overlap": """check_overlap : bool, default=True
        Raise `ValueError` if the model is seen to know the rows. False records a doubt
        instead.""",
}


def _documented(function: _F) -> _F:
    text = function.__doc__ or ""
    for name, section in _PARAMETERS.items():
        text = text.replace(f"{{{name}}}", section)
    function.__doc__ = text.replace("{by}", " Columns of X may be named." * ("X, y" in text))
    return function


def _sorted_out(arguments: dict[str, Any]) -> tuple[Study, Terms, dict[str, Any]]:
    """A function's arguments as what was declared, the terms, and the further columns."""
    study = Study(**{name: arguments[name] for name in ("metrics", *Study.DECLARED)})
    names = "delta", "n_candidates", "mean_bound", "two_sided", "joint"
    terms = Terms.of(**{name: arguments[name] for name in names})
    return study, terms, {name: arguments[name] for name in COLUMNS if name in arguments}


@_documented
def certify_predictions(
    y: Any,
    predicted: Any,
    metrics: Any = ("error",),
    *,
    two_sided: bool = False,
    joint: bool = True,
    scores: Any = None,
    decided: Any = None,
    incumbent: Any = None,
    incumbent_scores: Any = None,
    judge: Any = None,
    by: Any = None,
    sample_weight: Any = None,
    max_weight: float | None = None,
    strata: Any = None,
    population: Any = None,
    prevalence: Any = None,
    classes: Any = None,
    y_range: Any = None,
    pos_label: Any = None,
    groups: Any = None,
    delta: float | None = 0.05,
    n_candidates: int | None = 1,
    mean_bound: str | None = None,
) -> CertificateTable:
    """Certify any system from its answers on rows that played no part in building or choosing it.

    Parameters
    ----------
    y : array-like of shape (n_samples,) or None
        The true labels. Only those that :func:`rows_to_label` names are needed.
    predicted : array-like of shape (n_samples,) or None
        The system's answers. Metrics of scores need none.
    {metrics}
    scores : array-like of shape (n_samples,) or (n_samples, n_classes), default=None
        Its scores for the positive class, or a column for each class: named after it, or else
        in the order of `classes`, or sorted. Several columns of logits are normalised.
    decided : array-like of bool, default=None
        For a system that may abstain. "error" is then that among the decided rows.
    incumbent : array-like, default=None
        The other model's predictions, for a ``Difference``; or its scores, if only those are
        needed.
    incumbent_scores : array-like, default=None
        Its scores, if both are.
    {task}
    {terms}

    Returns
    -------
    CertificateTable
        A subgroup or class with no rows gets the trivial bound.

    Examples
    --------
    >>> y, predicted = ["ham"] * 90 + ["spam"] * 10, ["ham"] * 93 + ["spam"] * 7
    >>> round(certify_predictions(y, predicted)["error"].bound, 3)
    0.076
    """
    study, terms, given = _sorted_out(locals())
    table = certify(read(study, gather({"y": y, "predicted": predicted, **given})), terms)
    warn_about(table)
    return table


@_documented
def certify_metrics(
    model: Any,
    X: Any,
    y: Any,
    metrics: Any = ("error",),
    *,
    two_sided: bool = False,
    joint: bool = True,
    scores: Any = None,
    incumbent: Any = None,
    judge: Any = None,
    by: Any = None,
    sample_weight: Any = None,
    max_weight: float | None = None,
    strata: Any = None,
    population: Any = None,
    prevalence: Any = None,
    classes: Any = None,
    y_range: Any = None,
    pos_label: Any = None,
    groups: Any = None,
    delta: float | None = None,
    n_candidates: int | None = None,
    mean_bound: str | None = None,
    check_overlap: bool = True,
) -> CertificateTable:
    """Certify several metrics of a fitted model at once, overall and for each subgroup.

    Parameters
    ----------
    model : estimator or callable
        Any fitted scikit-learn classifier, regressor, Pipeline or search, or a function from X to
        an answer for each row. It is asked about each row once, and about a sixteenth of them
        again, to check that an answer does not depend on its batch. For a classifier that
        abstains, "error" is that among the rows that it decides.
    {rows}
    {metrics}
    scores : array-like, default=None
        Scores for the positive class. None takes the model's ``predict_proba`` or
        ``decision_function``, or a function's answers if no metric needs labels.
    incumbent : estimator, callable or array-like, default=None
        For a ``Difference``: the other model, or its answers.
    {task}
    {terms}
    {check_overlap}

    Returns
    -------
    CertificateTable
        A subgroup or class with no rows gets the trivial bound.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from pacbayes_sklearn import CertifiedClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = CertifiedClassifier(GaussianNB(), random_state=0).fit(X, y)
    >>> table = certify_metrics(model, X, y, ["recall", "precision"], pos_label=0)
    >>> 0.75 < table["recall"].bound < table["recall"].observed
    True
    """
    from .observe import observe

    study, terms, given = _sorted_out(locals())
    table = certify(observe(study, model, X, y, strict=check_overlap, **given), terms)
    warn_about(table)
    return table


@_documented
def certify_difference(
    challenger: Any,
    incumbent: Any,
    X: Any,
    y: Any,
    *,
    metric: Any = "error",
    pos_label: Any = None,
    groups: Any = None,
    delta: float | None = None,
    n_candidates: int | None = None,
    mean_bound: str | None = None,
    check_overlap: bool = True,
) -> Certificate:
    """:func:`certify_metrics` for one :class:`metrics.Difference`.

    Parameters
    ----------
    challenger, incumbent : estimator or callable
        The new model, and the one to compare it with.
    {rows}
    metric : str or Metric, default="error"
        What to compare.
    {terms}
    {check_overlap}

    Returns
    -------
    Certificate
        Its ``bound`` is on the challenger's metric minus the incumbent's. The challenger is
        certified to be better if ``risk_bound`` is below 0.
    """
    from .observe import observe

    terms = Terms.of(delta, n_candidates, mean_bound)
    study = Study(metrics=Difference(metric), pos_label=pos_label)
    answers = observe(
        study, challenger, X, y, strict=check_overlap, incumbent=incumbent, groups=groups
    )
    (certificate,) = certify(answers, terms).values()
    warn_about(certificate)
    return certificate


@_documented
def certify_classifier(
    fitted: Any,
    X: Any,
    y: Any,
    *,
    delta: float | None = None,
    bound: str | None = None,
    groups: Any = None,
    n_candidates: int | None = None,
    check_overlap: bool = True,
) -> Certificate:
    """:func:`certify_metrics` for the error rate alone.

    Parameters
    ----------
    fitted : classifier or callable
        Its ``predict`` is what gets certified.
    {rows}
    delta, groups, n_candidates
        As for :func:`certify_metrics`.
    bound : {"binomial", "chernoff"}, default=None
        The binomial bound is never the looser. None takes it, unless the fit used Chernoff's.
    {check_overlap}

    Returns
    -------
    Certificate
        The bound on the error rate.
    """
    from sklearn.base import is_regressor

    from .observe import certify_as_fitted

    if bound not in (None, "binomial", "chernoff"):
        raise ValueError(f'bound must be "binomial" or "chernoff"; got {bound!r}.')
    if hasattr(fitted, "__sklearn_tags__") and is_regressor(fitted):
        raise TypeError(f"fitted must be a classifier; got {type(fitted).__name__}.")
    terms = Terms(delta, n_candidates, bound)
    return certify_as_fitted(fitted, X, y, terms, groups, check_overlap, Error())


def rows_to_label(
    predicted: Any, metrics: Any, *, incumbent: Any = None, pos_label: Any = None, **columns: Any
) -> NDArray[np.bool_]:
    """Which rows need a true label. The others' cannot change these metrics, and may be None.

    Parameters
    ----------
    predicted, metrics, incumbent, pos_label, **columns
        As for :func:`certify_predictions`.

    Returns
    -------
    ndarray of bool, of shape (n_samples,)
        For the difference of two models' errors, those on which they disagree. For precision,
        those that are flagged. For a selection rate, none.

    Examples
    --------
    >>> rows_to_label([1, 0, 1, 0], [Difference("error")], incumbent=[1, 1, 0, 0])
    array([False,  True,  True, False])
    """
    if unknown := columns.keys() - {*Study.DECLARED, *COLUMNS}:
        raise TypeError(f"rows_to_label takes no {min(unknown)}=.")
    declared = {name: columns.pop(name) for name in Study.DECLARED if name in columns}
    given = {"predicted": predicted, "incumbent": incumbent, **columns}
    overall = [m.of if isinstance(m, OverSubgroups) else m for m in as_metrics(metrics)]
    study = Study(metrics=overall, pos_label=pos_label, **declared)
    if study.is_about_classes and study.classes is None and "loss" not in study.columns:
        # No true label can vouch for the classes yet.
        answers = (coded(own, "predicted") for own in (predicted, incumbent) if own is not None)
        labels = (label for own in answers for label in own.values if not is_missing_word(label))
        study = replace(study, classes_so_far=(*study.named_labels, *labels))
    found = read(study, gather(given))
    return np.any([found.completed(m)._needs_labels(found.sample) for m in study.metrics], axis=0)
