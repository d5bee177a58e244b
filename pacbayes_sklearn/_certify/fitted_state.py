"""What a fitted estimator keeps, and what the rest of the package may ask of it."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted, validate_data

from .._certificate.core import Certificate
from .._data import tables
from .._data.copies import has_parameters
from .._data.encoder import as_numbers_again
from .._data.preprocessing import Preprocessing, learns_from_rows
from .._data.split import Indices
from .._data.validation import check_column
from .._evidence.base import Evidence
from .._guards import changed_model
from .._guards.changed_columns import Profile
from .._guards.seen_rows import REMEMBERED_ANSWERS, SeenRows
from ..metrics._base import Metric

_IDLE = "random_state", "n_jobs", "verbose", "memory", "device", "cv"  # not used by transform


def step_seal(step: Any) -> str:
    """What tells a fitted Pipeline step from the same one fitted on other rows."""
    if not learns_from_rows(step):
        return type(step).__name__
    text = hashlib.sha256(json.dumps(_plain(step), sort_keys=True).encode()).hexdigest()
    return f"{type(step).__name__} {changed_model.digest(step)} {text}"


def _plain(value: Any) -> Any:
    """What `digest` leaves out: settings, vocabularies, categories and chosen columns."""
    if has_parameters(value):
        value = {k: v for k, v in vars(value).items() if k[0] != "_" and k not in _IDLE}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind != "f":
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    return value if isinstance(value, str | int | float) else None


@dataclass(frozen=True, kw_only=True)
class FittedState:
    """What `fit` stores beside the public attributes."""

    # What `predict` runs.
    preprocessing: Preprocessing
    predictor: Any  # a `Predictor`
    posterior: Any = None  # of a network that was drawn from one

    # What the fit certified.
    metric: Metric
    class_evidence: list[Evidence]  # on each class's error
    chose_on_bound_rows: bool  # a threshold, so those rows can certify nothing further

    # What the fit accounted for among its callers.
    n_declared: int | None = None  # the user's n_candidates; None if that is the certificate's
    n_searches: int = 0  # scikit-learn's, whose candidates its certificates count
    refitted_steps: tuple[str, ...] = ()  # `step_seal` of each that saw the training rows alone

    # What later rows, and the model itself, are compared with.
    columns: list[Any] | None  # their names
    row_shape: tuple[int, ...]
    profile: Profile | None
    seen: SeenRows
    first_answers: NDArray[Any] | None  # of `predict`, on the first certification rows
    seal: tuple[str, ...] = ()  # `fingerprints`, as they were at fit

    def fingerprints(self, classes: Any) -> tuple[str, ...]:
        """Of the predictor, the preprocessor and the classes, as they are now."""
        steps = changed_model.digest(self.preprocessing.steps)
        return self.predictor.fingerprint(), steps, repr(np.asarray(classes).tolist())


@dataclass(frozen=True, kw_only=True)
class FittedModel(FittedState):
    """That state together with its estimator, whose parameters a user may have changed since."""

    estimator: Any
    certificate: Certificate
    classes: NDArray[Any]  # empty in regression
    device: Any  # the user's setting

    @classmethod
    def of(cls, estimator: Any) -> Self:
        check_is_fitted(estimator)
        return cls(
            **{own.name: getattr(estimator._fitted_, own.name) for own in fields(FittedState)},
            estimator=estimator,
            certificate=estimator.certificate_,
            classes=getattr(estimator, "classes_", np.array([])),
            device=getattr(estimator, "device", "cpu"),
        )

    def check_rows(self, X: Any) -> Any:
        """X as a table, if it has the columns that `fit` saw."""
        X = self.estimator._as_table(X)
        validate_data(self.estimator, X, reset=False, skip_check_array=True)
        given = tables.column_labels(X)  # scikit-learn compares only names that are text
        if self.columns and given and self.columns != given:
            raise ValueError(
                f"X has columns {given}, but fit saw {self.columns}. Keep their order."
            )
        if tuple(X.shape[1:]) != self.row_shape:
            raise ValueError(f"X has rows of shape {X.shape[1:]}, but fit saw {self.row_shape}.")
        return X

    def blocks(self, X: Any) -> Iterator[Any]:
        """X, checked and preprocessed, a block of rows at a time."""
        X = self.check_rows(X)
        if self.profile:
            if self.profile.takes_only_numbers and self.estimator.preprocessor == "auto":
                X = as_numbers_again(X)
            self.profile.check(X)
        return self.preprocessing.blocks(X)

    def decisions(self, X: Any) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """An abstaining classifier's `predict` and `decides`, from one run of its estimator."""
        codes, decided = self.predictor.decide(self.predictor.scores(self.blocks(X), self.device))
        return self.classes[codes], decided

    def find_bound_rows(self, X: Any, y: Any, groups: Any) -> Indices | None:
        """Where the fit's certification rows are in X, or None if X holds new rows."""
        X = self.check_rows(X)
        rows = self.seen.find_bound_rows(X, check_column(y, "y", X.shape[0]), groups)
        if rows is not None:
            first = tables.take(X, rows[:REMEMBERED_ANSWERS])
            self.check_unchanged(first if self.seen.is_verbatim(first) else None)
        return rows

    def check_unchanged(self, first_bound_rows: Any = None) -> None:
        """Raise if the fit's evidence is no longer about what `predict` does."""
        names = "model's weights", "preprocessor", "classes_"
        pairs = zip(names, self.seal, self.fingerprints(self.classes), strict=True)
        changed = [name for name, then, now in pairs if then != now]
        if not changed and first_bound_rows is not None and self.first_answers is not None:
            answers = self.predictor.labels(self.blocks(first_bound_rows), self.device)
            if changed_model.n_differences(self.first_answers, answers) > len(answers) // 500:
                changed.append("predictions")
        if changed:
            raise ValueError(
                f"The {' and the '.join(changed)} changed after fit, so the fit's certificate is "
                "not about this model. Refit it, or certify it on new rows."
            )
