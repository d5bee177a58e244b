"""What every certified estimator shares: the order of `fit`, `predict` and `certify`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar, Self

from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from .._certificate.core import Certificate
from .._certificate.table import CertificateTable
from .._certify.as_fitted import certify_as_fitted
from .._certify.certify import Terms
from .._certify.fitted_state import FittedState
from .._data import tables
from .._data.copies import CopiedWhole
from .._data.encoder import as_numbers_again
from .._data.split import Indices
from .._data.validation import check_column
from .._fit.arguments import as_table, refuses_weights
from .._fit.fit import fit_estimator
from .._fit.protocol import Certifier, Learner, Schema
from .._guards import changed_model
from .._guards.seen_rows import REMEMBERED_ANSWERS
from .._portable import Portable, unpacked
from .parameters import COMMON, Constraints


class CertifiedEstimator(CopiedWhole, Portable, BaseEstimator):
    """A subclass holds its parameters, and names a learner and a certifier in `_parts`."""

    _parameter_constraints: ClassVar[Constraints] = COMMON
    _takes_images: ClassVar[bool] = False

    delta: float
    n_candidates: int
    preprocessor: Any
    random_state: Any

    # Set by `Fit.finish`, along with the public attributes.
    classes_: NDArray[Any]
    certificate_: Certificate
    certificates_: CertificateTable
    _fitted_: FittedState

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
        blocks = self._blocks(X)
        answers = self._fitted_.predictor.labels(blocks, self._device)
        return self.classes_[answers] if hasattr(self, "classes_") else answers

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
            The very table that `fit` saw, or its bound rows, gives the fit's certificate at
            `delta`. New rows give a test-set bound.
        delta : float, default=None
            The failure probability; None takes the fit's. `n_candidates` share it.
        groups : array-like, default=None
            The groups of new rows. Needed if `fit` had groups.
        check_overlap : bool, default=True
            Raise `ValueError` if more rows repeat training rows than the data's own
            duplicates explain.

        Returns
        -------
        Certificate
            The bound on the same metric as `certificate_`.
        """
        return certify_as_fitted(self, X, y, Terms(delta), groups, check_overlap)

    @property
    def _device(self) -> Any:
        return vars(self).get("device", "cpu")

    def _check_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        X = as_table(self, X)
        validate_data(self, X, reset=False, skip_check_array=True)
        labels, shape, given = (
            self._fitted_.columns,
            self._fitted_.row_shape,
            tables.column_labels(X),
        )
        if labels and given and labels != given:  # scikit-learn compares only text names
            raise ValueError(
                f"X has columns {given}, but fit saw {labels}. Pass the same, in order."
            )
        if tuple(X.shape[1:]) != shape:
            raise ValueError(f"X has rows of shape {X.shape[1:]}, but fit saw {shape}. Reshape X.")
        return X

    def _blocks(self, X: Any) -> Iterator[Any]:
        """X, checked and preprocessed, a run of rows at a time."""
        X = self._check_rows(X)
        if self._fitted_.profile:
            if self._fitted_.profile.takes_only_numbers and self.preprocessor == "auto":
                X = as_numbers_again(X)
            self._fitted_.profile.check(X, stacklevel=3)
        return self._fitted_.preprocessing.blocks(X)

    def _find_bound_rows(self, X: Any, y: Any, groups: Any) -> Indices | None:
        """Where the fit's bound rows are in X, or None if X holds new rows."""
        X = self._check_rows(X)
        rows = self._fitted_.seen.find_bound_rows(X, check_column(y, "y", X.shape[0]), groups)
        if rows is not None:
            first = tables.take(X, rows[:REMEMBERED_ANSWERS])
            self._check_unchanged(first if self._fitted_.seen.is_verbatim(first) else None)
        return rows

    def _check_unchanged(self, first_bound_rows: Any = None) -> None:
        """Raise if the fit's evidence is no longer about what `predict` does."""
        names = "model's weights", "preprocessor", "classes_"
        current = self._fitted_.fingerprints(getattr(self, "classes_", []))
        changed = [
            name
            for name, then, now in zip(names, self._fitted_.seal, current, strict=True)
            if then != now
        ]
        if not changed and first_bound_rows is not None and self._fitted_.first_answers is not None:
            answers = self._fitted_.predictor.labels(self._blocks(first_bound_rows), self._device)
            if (
                changed_model.n_differences(self._fitted_.first_answers, answers)
                > len(answers) // 500
            ):
                changed.append("predictions")
        if changed:
            raise ValueError(
                f"The {' and the '.join(changed)} changed after fit, so the fit's certificate is "
                "not about this model. Refit it, or certify it on new rows."
            )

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
