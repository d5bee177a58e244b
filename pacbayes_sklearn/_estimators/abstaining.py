"""A classifier that decides only the rows that it can decide at a guaranteed error."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from .._fit.protocol import Certifier, Learner, Schema
from .._fit.thresholds.rules import ClassErrorsCertifier, OverallErrorCertifier
from .._fit.thresholds.scores import TARGET_SHARE, level
from .base import ClassifierMethods
from .docstrings import documented
from .parameters import OPEN_UNIT, WRAPPER, Constraints, store_parameters
from .wrapping import Wrapper, has_probabilities, scoring_learner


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
