"""What a fitted estimator keeps beside its public attributes, as its ``_fitted_``."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._data.preprocessing import Preprocessing
from .._evidence.base import Evidence
from .._guards import changed_model
from .._guards.changed_columns import Profile
from .._guards.seen_rows import SeenRows
from ..metrics._base import Metric


def step_seal(step: Any) -> str:
    """What tells a fitted Pipeline step from the same one fitted on other rows."""
    return f"{type(step).__name__} {changed_model.digest(step)}"


@dataclass(frozen=True, kw_only=True)
class FittedState:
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
    first_answers: NDArray[Any] | None  # of `predict`, on the first bound rows
    seal: tuple[str, ...] = ()  # `fingerprints`, as they were at fit

    def fingerprints(self, classes: Any) -> tuple[str, ...]:
        """Of the predictor, the preprocessor and the classes, as they are now."""
        steps = changed_model.digest(self.preprocessing.steps)
        return self.predictor.fingerprint(), steps, repr(np.asarray(classes).tolist())

    def sealed(self, classes: Any) -> Self:
        return replace(self, seal=self.fingerprints(classes))
