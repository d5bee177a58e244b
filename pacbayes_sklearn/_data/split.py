"""Seeds, and the split of rows that is drawn without looking at them."""

from __future__ import annotations

import secrets
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Seeds:
    """An independent stream for each use, so that no step shifts another's random numbers."""

    root: int

    @classmethod
    def of(cls, random_state: int | np.random.RandomState | np.random.Generator | None) -> Seeds:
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
    ) -> Split:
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

    def after(self, n_units: int) -> Split:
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
