"""Any scikit-learn classifier, certified on held-out rows: as it is, or with a threshold on top."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from .._fit.holdout import HoldOutCertifier
from .._fit.protocol import Certifier, Learner, Schema
from .._fit.thresholds import (
    TARGET_SHARE,
    ClassErrorsCertifier,
    OverallErrorCertifier,
    ThresholdCertifier,
    level,
)
from .._sklearn_private import StrOptions
from ..exceptions import CertificateWarning
from ..metrics._study import is_conventional, positive_class
from .base import ClassifierMethods
from .parameters import HOLD_OUT, OPEN_UNIT, WRAPPER, Constraints, documented, store_parameters
from .wrapping import Wrapper, has_probabilities, learner_for, scoring_learner


@documented
class CertifiedClassifier(ClassifierMethods, Wrapper):
    """Any classifier, trained on some rows and certified on the others.

    The estimator sees the training rows alone, so a search or a feature selection inside it
    costs nothing. It is never refitted on the held-out rows, which would void the bound.

    Parameters
    ----------
    estimator : classifier or "auto", default="auto"
        Any scikit-learn classifier or Pipeline. It is cloned. "auto" blends this package's default
        network with extra trees and boosting, and needs torch. A ``FrozenEstimator`` is not
        trained again, so all rows certify it; it must have seen none.
    {holdout}
    bound : {"binomial", "chernoff"}, default="binomial"
        The binomial bound is never the looser.
    {terms}
    {declared_classes}
    {wrapper}

    Attributes
    ----------
    estimator_ : classifier
        The fitted clone. It takes rows as `preprocessor_` gives them.
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.ensemble import ExtraTreesClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = CertifiedClassifier(ExtraTreesClassifier(), random_state=0).fit(X, y)
    >>> model.risk_certificate_ < 0.1
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {**HOLD_OUT, "estimator": [object]}

    def __init__(
        self,
        estimator: Any = "auto",
        *,
        holdout_fraction: float | str = "auto",
        bound: str = "binomial",
        delta: float = 0.05,
        n_candidates: int = 1,
        classes: Any = None,
        preprocessor: Any = "auto",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        store_parameters(self, locals())

    def _parts(self, schema: Schema) -> tuple[Learner, Certifier]:
        return learner_for(self, schema), HoldOutCertifier(self.bound)

    predict_proba = available_if(has_probabilities)(ClassifierMethods.predict_proba)

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """The estimator's scores: one for each row with two classes, else one for each class."""
        scores = self._model.predictor.margins(self._model.blocks(X))
        return scores[:, 1] if len(self.classes_) == 2 else scores


@documented
class CertifiedThresholdClassifier(ClassifierMixin, Wrapper):
    """Picks the threshold that guarantees a target, and certifies a second metric at it.

    The estimator is trained on some rows, and the threshold is set on the others. If they are too
    few for the target, `fit` warns, and the certificate claims only what was reached.

    Parameters
    ----------
    estimator : classifier
        Any two-class scikit-learn classifier or Pipeline with ``predict_proba`` or
        ``decision_function``. It is cloned. A ``FrozenEstimator`` is not trained again, so all
        rows set the threshold (four fifths, for precision); it must have seen none of them.
    metric : {"recall", "specificity", "precision"}, default="recall"
        What to guarantee. The second metric is specificity for recall, and recall otherwise.
    target : float, default=0.9
        The least value that `metric` may have.
    pos_label : label, default=None
        The positive class. None takes the last of `classes_`, with a warning unless it is 1.
    {holdout}
    {terms}
    {declared_classes}
    {wrapper}

    Attributes
    ----------
    threshold_ : float
        A row is positive if the estimator's score for `pos_label` is at least this. The score is
        its probability, or its ``decision_function`` where that probability is within 1e-5 of 0
        or 1 or does not exist. An infinite threshold accepts nothing.
    certificates_ : CertificateTable
        The certificates on `metric` and on the second metric, which hold together.
    certificate_ : Certificate
        The first of those.
    risk_certificate_ : float
        One minus its ``bound``. It is **not** a bound on the error rate.
    estimator_ : classifier
        The fitted clone. It takes rows as `preprocessor_` gives them.
    {table_attributes}
    {classes}

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = CertifiedThresholdClassifier(GaussianNB(), target=0.9, pos_label=0, random_state=0)
    >>> model.fit(X, y).certificates_["recall"].bound
    0.9
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **WRAPPER,
        "metric": [StrOptions({"recall", "specificity", "precision"})],
        "target": [OPEN_UNIT],
    }

    def __init__(
        self,
        estimator: Any,
        *,
        metric: str = "recall",
        target: float = 0.9,
        pos_label: Any = None,
        holdout_fraction: float | str = "auto",
        delta: float = 0.05,
        n_candidates: int = 1,
        classes: Any = None,
        preprocessor: Any = "auto",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        store_parameters(self, locals())

    def _parts(self, schema: Schema) -> tuple[Learner, Certifier]:
        classes, label = schema.classes.tolist(), self.pos_label
        if len(classes) != 2:
            raise ValueError(
                f"Only binary classification is supported; y has {len(classes)} classes. For one "
                "class against the rest, pass y == label."
            )
        if label is None and not is_conventional(classes):
            label = classes[1]
            warnings.warn(
                f"pos_label is not set, so {label!r} is taken as the positive class. Pass "
                f"pos_label={label!r} or pos_label={classes[0]!r}.",
                CertificateWarning,
                stacklevel=4,
            )
        positive = classes.index(positive_class(label, classes))
        budget = level(self, TARGET_SHARE)
        learner = scoring_learner(self, schema, plans=self.metric == "precision")
        return learner, ThresholdCertifier(self.metric, float(self.target), positive, budget)

    @property
    def threshold_(self) -> float:
        """Read-only, since the certificates are about this threshold and no other."""
        return float(self._model.predictor.thresholds[0])

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """How far each row's score lies from the threshold; positive for the last of `classes_`."""
        model = self._model
        excess = model.predictor.excess(model.blocks(X), model.device)
        return excess if model.predictor.positive else -excess

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.classifier_tags.poor_score = True  # accuracy is not its aim
        return tags


@documented
class CertifiedAbstainingClassifier(ClassifierMixin, Wrapper):
    """Decides as many rows as it can at a guaranteed error, and certifies how many that is.

    `predict` answers every row. **The guarantee covers the rows for which** :meth:`decides` **is
    True**; refer the others to a person. If the rows cannot support `max_error`, `fit` warns,
    and the certificate claims only what was reached.

    Parameters
    ----------
    estimator : classifier
        Any scikit-learn classifier or Pipeline with ``predict_proba`` or ``decision_function``.
        It is cloned. A ``FrozenEstimator`` is not trained again; it must have seen none of the
        rows.
    max_error : float or dict, default=0.02
        A number limits the error rate among the decided rows. ``{label: rate}`` limits, for each
        class named, the share of all its rows that are decided wrongly.
    {holdout}
    {terms}
    {declared_classes}
    {wrapper}

    Attributes
    ----------
    certificates_ : CertificateTable
        ``["error"]`` among the decided rows, ``["coverage"]``, which is the share decided, and
        ``["error", label]`` for each class in `max_error`. They hold together.
    certificate_ : Certificate
        The first of those.
    risk_certificate_ : float
        Its bound.
    estimator_ : classifier
        The fitted clone. It takes rows as `preprocessor_` gives them.
    {table_attributes}
    {classes}

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = make_classification(3000, random_state=0)
    >>> model = CertifiedAbstainingClassifier(LogisticRegression(), max_error=0.05, random_state=0)
    >>> model.fit(X, y).certificates_["error"].bound
    0.05
    >>> bool(model.certificates_["coverage"].bound < model.decides(X).mean() < 1)
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {**WRAPPER, "max_error": [OPEN_UNIT, Mapping]}

    def __init__(
        self,
        estimator: Any,
        *,
        max_error: Any = 0.02,
        holdout_fraction: float | str = "auto",
        delta: float = 0.05,
        n_candidates: int = 1,
        classes: Any = None,
        preprocessor: Any = "auto",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        store_parameters(self, locals())

    def _parts(self, schema: Schema) -> tuple[Learner, Certifier]:
        by_class = isinstance(self.max_error, Mapping)
        learner = scoring_learner(self, schema, plans=not by_class)
        if not by_class:
            return learner, OverallErrorCertifier(float(self.max_error), level(self, TARGET_SHARE))
        classes, rates = schema.classes.tolist(), self.max_error
        if not rates or not all(
            label in classes and isinstance(rate, Real) and 0 < float(rate) < 1
            for label, rate in rates.items()
        ):
            raise ValueError(
                f"max_error must map classes among {classes!r:.200} to rates strictly between 0 "
                f"and 1; got {rates}."
            )
        limits = {classes.index(label): float(rate) for label, rate in rates.items()}
        return learner, ClassErrorsCertifier(limits, level(self, TARGET_SHARE / len(limits)))

    def decides(self, X: Any) -> NDArray[np.bool_]:
        """Which rows get an answer from `predict` that the guarantee covers.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            Raw rows, with the columns that `fit` saw.

        Returns
        -------
        ndarray of bool, of shape (n_samples,)
            False where it abstains.
        """
        return self._model.decisions(X)[1]

    predict_proba = available_if(has_probabilities)(ClassifierMethods.predict_proba)
