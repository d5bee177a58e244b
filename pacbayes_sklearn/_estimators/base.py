"""What every certified estimator shares: the order of `fit`, `predict` and `certify`."""

from dataclasses import field
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags

from .._certificate.core import Certificate, ClassCertificates
from .._certificate.table import CertificateTable
from .._certify.certify import Terms
from .._certify.fitted_state import FittedModel
from .._certify.observe import certify_as_fitted, certify_classes
from .._data.copies import OurEstimator
from .._data.documents import IMAGE_HINT, FrozenEncoder, as_documents, first_step
from .._data.validation import check_table
from .._fit.fit import fit_estimator
from .._fit.protocol import Certifier, Learner, Schema
from .._parameters import COUNT, OPEN_UNIT, parameter, with_parameters
from .._portable import Portable, unpacked
from .._sklearn_private import HasMethods
from .parameters import refuses_weights

_STEPS = HasMethods(["fit"]), HasMethods(["fit_resample"])


@with_parameters
class CertifiedEstimator(OurEstimator, Portable, BaseEstimator):
    """A subclass adds its parameters, and names a learner and a certifier in `_parts`."""

    delta: float = parameter(OPEN_UNIT, default=0.05)
    n_candidates: int = parameter(COUNT, default=1)
    preprocessor: Any = parameter(None, *_STEPS, default="auto")
    random_state: Any = parameter("random_state", np.random.Generator, default=None)
    verbose: int = parameter("verbose", default=0)

    _takes_images: ClassVar[bool] = False

    # Set by `Fit.finish`.
    classes_: NDArray[Any] = field(init=False)
    certificate_: Certificate = field(init=False)
    certificates_: CertificateTable = field(init=False)
    risk_certificate_: float = field(init=False)

    def _parts(self, schema: Schema) -> tuple[Learner, Certifier]:
        raise NotImplementedError

    @refuses_weights
    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train the model on some of the rows, and certify it on the others.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            Raw rows, or a list of texts; or of images, with a ``PretrainedEncoder``. Anything
            learnt from them belongs in `preprocessor`, or in earlier steps of the same Pipeline.
        y : array-like of shape (n_samples,)
            What to predict, matched to the rows by position.
        groups : array-like of shape (n_samples,), default=None
            Rows that belong together, such as one patient's. Groups are then split and
            counted, and the certificate is about a random row of a new group.

        Returns
        -------
        self : object
            The fitted estimator. If fitting fails, it is left unfitted.
        """
        fit_estimator(self, X, y, groups)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict each row. This is the predictor that the certificate is about.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            Raw rows, with the columns that `fit` saw.

        Returns
        -------
        ndarray of shape (n_samples,)
            A row gets the same answer in any batch, order or process.
        """
        model = self._model
        answers = model.predictor.labels(model.blocks(X), model.device)
        return model.classes[answers] if len(model.classes) else answers

    def certify(
        self,
        X: Any,
        y: Any,
        *,
        delta: float | None = None,
        groups: Any = None,
        check_overlap: bool = True,
    ) -> Certificate:
        """Certify `predict` on the table that `fit` saw, or on new rows. Nothing is changed.

        Parameters
        ----------
        X, y : array-like
            The very table that `fit` saw, or just its certification rows, gives the fit's
            certificate at `delta`. New rows give a test-set bound.
        delta : float, default=None
            The failure probability; None takes the fit's. `n_candidates` share it.
        groups : array-like, default=None
            The groups of new rows. Needed if `fit` had groups.
        check_overlap : bool, default=True
            Raise `ValueError` if the rows clearly include training rows.

        Returns
        -------
        Certificate
            The bound on the same metric as `certificate_`.
        """
        return certify_as_fitted(self, X, y, Terms(delta), groups, check_overlap)

    @property
    def _model(self) -> FittedModel:
        return FittedModel.of(self)

    def _as_arrays(self, X: Any, y: Any) -> tuple[Any, Any, Any]:
        """X and y, out of torch's containers if the model takes those, and how X was packed."""
        return X, y, None

    def _as_table(self, X: Any) -> Any:
        """X as `check_table` gives it, or as a column of texts or images."""
        X = self._as_arrays(X, None)[0]
        if isinstance(reader := first_step(self), FrozenEncoder):
            return reader.read(X)
        if (documents := as_documents(X)) is not None:
            return documents
        if not self._takes_images and len(getattr(X, "shape", ())) > 2:
            raise ValueError(
                f"Found an array with dim {len(X.shape)}, but X must be a table. Flatten each row. "
                f"{IMAGE_HINT}"
            )
        return check_table(X, allow_nd=self._takes_images)

    def __sklearn_is_fitted__(self) -> bool:
        return "risk_certificate_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = tags.input_tags.string = self.preprocessor is not None
        tags.input_tags.three_d_array = self._takes_images
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        from .._compat.models import upgraded

        super().__setstate__(upgraded(unpacked(state), type(self)))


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
        """Bound each class's error rate, so that those bounds hold together, and their mean.

        Without arguments it uses the fit's certification rows. Otherwise, see :meth:`certify`.

        Returns
        -------
        mapping
            From each class label to its `Certificate`. The attribute `balanced` holds the
            certificate for the balanced error. A class with no such rows gets 1.
        """
        return certify_classes(self, X, y, Terms(delta), groups, check_overlap)
