"""Telling a fit's own table, and rows that it saw, from new rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from .._data.identity import Hashes, Identity, identify, overlap
from .._data.split import Indices
from .._data.validation import check_table
from .protocol import Table


@dataclass(frozen=True)
class SeenRows:
    """What a fitted model remembers of the table that `fit` saw."""

    fingerprint: str
    hashes: Hashes  # sorted
    groups: NDArray[Any] | None  # the distinct ones
    bound_rows: Indices
    group_of_row: Indices | None = None  # an index into `groups`; format 1 did not keep it

    @classmethod
    def of(cls, table: Table, bound_rows: Indices) -> SeenRows:
        groups = group_of_row = None
        if table.groups is not None:
            groups, group_of_row = np.unique(table.groups, return_inverse=True)
        identity = table.identity
        return cls(
            identity.fingerprint, np.sort(identity.rounded), groups, bound_rows, group_of_row
        )

    def find_bound_rows(self, X: Any, y: NDArray[Any], groups: Any) -> Indices | None:
        """Where each of `bound_rows` is in X, if X is the fit's own table; else None."""
        identity = try_to_identify(X, y)
        if identity is None or identity.fingerprint != self.fingerprint:
            return None
        if groups is not None and (
            self.groups is None or not np.array_equal(np.unique(groups), self.groups)
        ):
            raise ValueError("fit did not split by these groups. Refit with fit(X, y, groups).")
        return self.bound_rows

    def doubts(self, identity: Identity, groups: Any, *, strict: bool) -> tuple[int, list[str]]:
        """How many rows repeat seen ones, and caveats. If `strict`, clear overlap is an error."""
        seen, doubts = overlap(identity.rounded, self.hashes), []
        repeated = (
            f"{seen.found} of these {len(identity.rounded)} rows overlap the rows that fit saw, "
            f"where the data's own duplicates explain about {seen.expected:.0f}."
        )
        if seen.excessive:
            doubts.append(repeated)
        if self.groups is not None:
            if groups is None:
                raise ValueError("fit had groups, so rows are not independent. Pass groups= too.")
            if shared := len(set(groups.tolist()) & set(self.groups.tolist())):
                doubts.append(f"{shared} of these groups overlap the groups that fit saw.")
        if doubts and strict:
            raise ValueError(
                f"{' '.join(doubts)} A bound on them would be too small. Pass only unseen rows, or "
                "read certificate_ for the fit's own bound. If you know them to be new, call the "
                "classifier's certify with check_overlap=False."
            )
        if not seen.excessive and seen.found >= max(5, 3 * seen.expected):
            doubts.append(repeated)
        return seen.found, [f"{d} Unless they are new, the bound is too small." for d in doubts]


def try_to_identify(X: Any, y: NDArray[Any]) -> Identity | None:
    try:
        is_documents = isinstance(X, np.ndarray) and X.ndim == 1
        return identify(X[:, None] if is_documents else check_table(X, allow_nd=True), y)
    except (TypeError, ValueError):  # the model is the judge of its input
        return None


def certified_inside(fitted: Any, X: Any) -> tuple[Any, Any]:
    """One of this package's estimators inside Pipelines and searches, and the X that it gets."""
    steps = []
    while "_seen_" not in vars(fitted):
        if isinstance(fitted, Pipeline):
            steps += [step for _, step in fitted.steps[:-1] if hasattr(step, "transform")]
            fitted = fitted.steps[-1][1]
        elif isinstance(fitted, FrozenEstimator):
            fitted = fitted.estimator
        elif hasattr(fitted, "best_estimator_"):
            fitted = fitted.best_estimator_
        else:
            return None, X
    for step in steps:
        X = step.transform(X)
    return fitted, X


def check_overlap(
    fitted: Any, X: Any, y: NDArray[Any], groups: Any, *, strict: bool
) -> tuple[int | None, list[str]]:
    """`SeenRows.doubts` for any fitted model. The count is None if it remembers no rows."""
    inner, inputs = certified_inside(fitted, X)
    identity = None if inner is None else try_to_identify(inputs, y)
    return (None, []) if identity is None else inner._seen_.doubts(identity, groups, strict=strict)
