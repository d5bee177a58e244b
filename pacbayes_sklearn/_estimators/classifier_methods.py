"""The methods that only classifiers have."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from .._certificate.core import ClassCertificates
from .._certify.as_fitted import certify_classes
from .._certify.certify import Terms


class ClassifierMethods(ClassifierMixin):
    """For a `CertifiedEstimator` whose certificate is about the error rate."""

    def predict_proba(self: Any, X: Any) -> NDArray[np.float64]:
        """The scores behind `predict`.

        The certificate covers the predicted class, not how well these are calibrated.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            Raw rows, with the columns that `fit` saw.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A column for each of `classes_`.
        """
        model = self._model
        return model.predictor.probabilities(model.blocks(X), model.device)

    def certify_per_class(
        self: Any,
        X: Any = None,
        y: Any = None,
        *,
        delta: float | None = None,
        groups: Any = None,
        check_overlap: bool = True,
    ) -> ClassCertificates:
        """Bound each class's error rate, and their mean, all valid together.

        Without arguments it uses the fit's bound rows. Otherwise, see :meth:`certify`.

        Returns
        -------
        mapping
            From each class label to its `Certificate`. The attribute `balanced` holds the
            certificate for the balanced error. A class with no bound rows gets 1.
        """
        return certify_classes(self, X, y, Terms(delta), groups, check_overlap)
