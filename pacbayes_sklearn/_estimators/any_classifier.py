"""Any scikit-learn classifier, certified on held-out rows."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.metaestimators import available_if

from .._fit.holdout import HoldOutCertifier
from .._fit.protocol import Certifier, Learner, Schema
from .base import ClassifierMethods
from .docstrings import documented
from .parameters import HOLD_OUT, Constraints, store_parameters
from .wrapping import Wrapper, has_probabilities, learner_for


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
