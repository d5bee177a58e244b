"""The rows that a metric is measured on, once they have been read and checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Mask = NDArray[np.bool_]

_LONGEST_FIXED_WIDTH = 32  # NumPy gives every row the memory of the longest text


@dataclass(frozen=True, eq=False)
class Coded:
    """A column as its distinct `values`, and each row's index among them; -1 where it has none.

    Like an array, it can be compared with a label, or with a column that has the same `values`.
    """

    values: Sequence[Any]
    codes: Array
    as_given: "Coded | None" = None  # the column before its labels were matched to the classes

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Coded":
        as_given = None if self.as_given is None else self.as_given[rows]
        return Coded(self.values, self.codes[rows], as_given)

    def __eq__(self, other: object) -> Mask:  # type: ignore[override]
        if isinstance(other, Coded):
            return self.codes == other.codes
        return self.codes == (self.values.index(other) if other in self.values else -2)

    def __ne__(self, other: object) -> Mask:  # type: ignore[override]
        return ~self.__eq__(other)

    def decoded(self) -> Array:
        """The values themselves. The last one stands in where a row has none."""
        lengths = [len(value) for value in self.values if isinstance(value, str)]
        is_uneven = 0 < len(lengths) < len(self.values)
        as_objects = is_uneven or max(lengths, default=0) > _LONGEST_FIXED_WIDTH
        return np.array([*self.values] or [0], dtype=object if as_objects else None)[self.codes]


class Subgroups(NamedTuple):
    names: tuple[str, ...]
    codes: Array  # an index into `names`


@dataclass(frozen=True, kw_only=True)
class Sample:
    """Columns with an entry for each row, or None. Labels are `Coded`; all else is an array."""

    y: Any
    predicted: Any = None
    scores: Any = None  # for the positive class; if there is none, a column for each class
    decided: Any = None
    loss: Any = None  # worked out already
    incumbent: Any = None
    incumbent_scores: Any = None
    judge: Any = None

    labelled: Any = None  # None if every row is
    unanswered: Any = None  # the answer is missing, and gets the worst loss
    no_class: Any = None  # the answer is missing, or is none of the classes
    position: Any = None  # among the rows that were given, if that is needed

    by: Any = None  # an index into `subgroups`
    groups: Any = None
    weights: Any = None
    strata: Any = None

    classes: tuple[Any, ...] = ()  # a label's code is its position here, or lies past the end
    subgroups: tuple[str, ...] = ()
    # For each named column of ``by=``: its own subgroups, and which one each of `subgroups` is in.
    by_column: Mapping[str, Subgroups] = field(default_factory=dict)
    is_part: bool = False  # some rows may have been left out

    def __len__(self) -> int:
        return len(self.y)

    def where(self, rows: Mask | None) -> Self:
        if rows is None:
            return self
        columns = {} if rows.all() else vars(self)
        kept: dict[str, Any] = {
            name: own[rows] for name, own in columns.items() if isinstance(own, np.ndarray | Coded)
        }
        return replace(self, **kept, is_part=True)

    def within(self, subgroup: str | None) -> Self:
        return self.where(None if subgroup is None else self.by == self.subgroups.index(subgroup))

    def split_by(self, column: str | None) -> Self:
        """With the subgroups of one column of ``by=`` alone. None keeps their combinations."""
        if column is None:
            return self
        if column not in self.by_column:
            raise ValueError(
                f"A metric is about the subgroups of {column!r}, but the named columns of by= are "
                f"{list(self.by_column)}. Pass by= as a DataFrame or a dict that has that column."
            )
        names, of_combination = self.by_column[column]
        return replace(self, by=of_combination[self.by], subgroups=names, by_column={})


class Mean(NamedTuple):
    """A loss to be averaged over the rows that count."""

    rows: Sample
    losses: Array  # booleans, if they can only ever be 0 or 1
    loss_range: tuple[float, float]
    counts_every_row: bool
