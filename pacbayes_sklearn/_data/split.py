"""The independent units, rows or groups, and their split, which is drawn without seeing them."""

import secrets
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._evidence.caveats import warn
from ..metrics._spellings import value_of
from .cells import as_number, is_date

Indices = NDArray[np.intp]
_FEW_GROUPS = 30  # a third of them, with no error at all, still certify only 26%
_HUGE_GROUP = 10  # rows


@dataclass(frozen=True)
class Seeds:
    """An independent stream for each use, so that no step shifts another's random numbers."""

    root: int

    @classmethod
    def of(cls, random_state: int | np.random.RandomState | np.random.Generator | None) -> "Seeds":
        """None takes fresh entropy, and leaves numpy's global generator alone."""
        if random_state is None:
            return cls(secrets.randbits(32))
        if isinstance(random_state, np.random.RandomState):
            return cls(int(random_state.randint(2**32, dtype=np.int64)))
        if isinstance(random_state, np.random.Generator):
            return cls(int(random_state.integers(2**32)))
        return cls(int(random_state))

    def __call__(self, use: str) -> int:
        sequence = np.random.SeedSequence(self.root, spawn_key=(zlib.crc32(use.encode()),))
        return int(sequence.generate_state(1, np.uint64)[0]) >> 1


@dataclass(frozen=True)
class Split:
    """The independent units (rows, or groups of rows) in a random order. The first ones train.

    Where a bound needs one row for each unit, a group is represented by one of its rows,
    picked at random. Those rows are independent, so any bound for rows applies to them.
    """

    position: Indices  # of each row's unit in the order
    representatives: Indices  # the row that stands for the unit at each position
    n_training_units: int
    unit: str

    @classmethod
    def draw(
        cls, n_rows: int, groups: NDArray[Any] | None, training_share: float, seeds: Seeds
    ) -> "Split":
        """Unless `training_share` is 0, each side gets at least one unit."""
        unit = np.arange(n_rows) if groups is None else np.unique(groups, return_inverse=True)[1]
        position = np.random.default_rng(seeds("split")).permutation(unit.max() + 1)[unit]
        sizes = np.bincount(position)
        picks = (np.random.default_rng(seeds("delegates")).random(len(sizes)) * sizes).astype(int)
        order = np.argsort(position, stable=groups is not None)  # only groups have ties
        representatives = order[np.cumsum(sizes) - sizes + picks]
        if training_share and len(sizes) < 2:
            raise ValueError(
                f"There is only one {'sample' if groups is None else 'group'}. It takes at least "
                "two: one to learn from and one to certify on."
            )
        n_training = min(max(round(training_share * len(sizes)), 1), len(sizes) - 1)
        name = "row" if groups is None else "group"
        return cls(position, representatives, n_training if training_share else 0, name)

    def after(self, n_units: int) -> "Split":
        """The same order, with its first `n_units` on the training side."""
        return replace(self, n_training_units=n_units)

    def one_of_each(self, rows: Indices, seeds: Seeds, labels: Indices | None = None) -> Indices:
        """One of `rows`, at random, from each unit; with `labels`, from each class in each unit."""
        order = np.random.default_rng(seeds("one of each")).permutation(len(self.position))
        order = order[np.isin(order, rows)]
        keys = self.position if labels is None else self.position * (labels.max() + 1) + labels
        return np.sort(order[np.unique(keys[order], return_index=True)[1]])

    @property
    def n_bound_units(self) -> int:
        return len(self.representatives) - self.n_training_units

    @cached_property
    def training_rows(self) -> Indices:
        return np.flatnonzero(self.position < self.n_training_units)

    @cached_property
    def bound_rows(self) -> Indices:
        """The certification rows: every row of the units that do not train."""
        return np.flatnonzero(self.position >= self.n_training_units)

    @cached_property
    def independent_bound_rows(self) -> Indices:
        """One row for each of the other units."""
        return np.sort(self.representatives[self.n_training_units :])


def warn_of_odd_groups(names: Sequence[Any], sizes: NDArray[np.intp]) -> None:
    """`sizes` has the number of rows in each group."""
    n_rows, n_groups, problems = sizes.sum(), np.count_nonzero(sizes), []
    if fraction := next((name for name in names if isinstance(name, float) and name % 1), None):
        problems.append(
            f"groups holds fractions such as {fraction:.4g}, which look like weights. The "
            "argument after y is groups, not sample_weight: rows with equal values are counted "
            "as one. To weight classes, use class_weight."
        )
    is_lopsided = np.sort(sizes)[-5:].sum() > 0.8 * n_rows
    if n_groups < _FEW_GROUPS * (3 if is_lopsided else 1) and n_rows >= _HUGE_GROUP * n_groups:
        problems.append(
            f"groups puts the {n_rows:,} rows in only {n_groups} group(s), the largest of "
            f"{sizes.max():,} rows. A bound counts groups, not rows, so almost nothing is left to "
            "certify on. Pass the smallest units that are independent, such as patients rather "
            "than hospitals. (If these are weights: the argument is not sample_weight.)"
        )
    if problems:
        warn(" ".join(problems))


def group_key(group: Any) -> Any:
    """What the forms of an ID share, such as 7 and "007", or a date and its text."""
    text = str(group).strip()
    return (is_date(text) and as_number(text)) or value_of(text).casefold().lstrip("0")
