"""Categorical columns: which level a cell is, however it is spelt, and one-hot encoded rows."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .cells import EPOCH_UNITS, Cell, as_category, as_number, is_date, meaning
from .tables import CellColumn

MAX_CATEGORIES = 64
ROUNDED_BELOW = 2**16  # smaller numbers are one level if they are equal in float32
FLAG_SIZE = np.float32(2.4)  # the 1 of a 0/1 column, so it weighs about as much as a scaled number
_SMALL_TABLE = 2**21  # cells
_MODEST_GROWTH = 8  # outputs for each input column


@dataclass(frozen=True)
class Levels:
    """The common levels of a column. Each has a slot, which is its index among the one-hot outputs.

    All other values share one more slot if the training rows had any. If not, their slot is -1.
    """

    names: tuple[str, ...]  # in the order of their slots; "" stands for a missing value
    rest: int  # the slot of any other value
    exact: dict[Cell, int]  # by name, or by the number that a name spells
    respelt: dict[Cell, int]  # by meaning, where only one level has that meaning

    @classmethod
    def of(cls, column: CellColumn) -> Levels:
        """Keep the levels that occur twice, up to `MAX_CATEGORIES` slots."""
        # A batch of codes such as "007" may arrive as numbers; each maps back to its level.
        spelt = ((as_number(cell), cell) for cell in column.cells if isinstance(cell, str))
        by_number = {k: text for k, text in spelt if k is not None and math.isfinite(k)}
        counts: Counter[str] = Counter()
        for cell, count in zip(column.cells, column.counts().tolist(), strict=True):
            counts[by_number.get(cell) or as_category(cell)] += count  # type: ignore[arg-type]
        repeated = sorted((count, name) for name, count in counts.items() if count > 1)
        kept = sorted(name for _, name in repeated[1 - MAX_CATEGORIES :])
        levels = cls.named(kept, counts.keys() - kept, by_number)
        if any(map(is_date, column.spellings[:2])):  # one of the two may be a missing value
            for seconds, slot in list(levels.respelt.items()):
                for unit in EPOCH_UNITS if isinstance(seconds, float) else ():
                    levels.respelt.setdefault(seconds * unit, slot)  # type: ignore[operator]
        return levels

    @classmethod
    def named(cls, kept: list[str], pooled: Collection[str], by_number: dict[float, str]) -> Levels:
        rest = len(kept) if pooled else -1
        meanings = [_key(name or None) for name in kept]
        shared = Counter(meanings)
        exact: dict[Cell, int] = {name: slot for slot, name in enumerate(kept)}
        # A rare level is forgotten, unless it would then pass for a spelling of a common one.
        for name in sorted(pooled) if kept else ():
            if (key := _key(name or None)) in shared:
                shared[key] += 1
                exact[name] = rest
        exact |= {number: exact[name] for number, name in by_number.items() if name in exact}
        respelt = {key: slot for slot, key in enumerate(meanings) if shared[key] == 1}
        return cls(tuple(kept), rest, exact, respelt)

    @property
    def width(self) -> int:
        return len(self.names) + (self.rest >= 0)

    def slot(self, cell: Cell) -> int:
        if (slot := self.exact.get(cell, self.exact.get(as_category(cell)))) is not None:
            return slot
        return self.respelt.get(_key(cell), self.rest) if self.respelt else self.rest


def _key(cell: Cell) -> Cell:
    """A cell's meaning, with small numbers rounded to float32."""
    key = meaning(cell)
    return float(np.float32(key)) if isinstance(key, float) and abs(key) < ROUNDED_BELOW else key


@dataclass(frozen=True)
class OneHotRows:
    """Numbers followed by one-hot blocks. Until `toarray`, a row's block takes only one byte."""

    numbers: NDArray[np.float32]
    slots: NDArray[np.int8]  # which output of each block is on; -1 for none
    widths: Sequence[int]
    ndim: ClassVar[int] = 2

    @classmethod
    def stack(cls, parts: Sequence[OneHotRows]) -> OneHotRows:
        numbers, slots = zip(*((part.numbers, part.slots) for part in parts), strict=True)
        return cls(np.vstack(numbers), np.vstack(slots), parts[0].widths)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.numbers.shape[1] + sum(self.widths)

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> OneHotRows:
        return OneHotRows(self.numbers[rows], self.slots[rows], self.widths)

    def toarray(self) -> NDArray[np.float32]:
        dense = np.zeros(self.shape, dtype=np.float32)
        dense[:, : self.numbers.shape[1]] = self.numbers
        starts = np.array([*accumulate(self.widths[:-1], initial=self.numbers.shape[1])])
        cells = np.arange(0, dense.size, dense.shape[1])[:, None] + starts + self.slots
        dense.ravel()[cells[self.slots >= 0]] = FLAG_SIZE
        return dense

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self.toarray().astype(dtype or np.float32, copy=False)

    def dense_blocks(self) -> Iterator[NDArray[np.float32]]:
        step = max(1, _SMALL_TABLE // self.shape[1])
        return (self[start : start + step].toarray() for start in range(0, len(self), step))

    def dense_if_cheap(self) -> NDArray[np.float32] | OneHotRows:
        """An array, which is quicker to train on, unless it would be far larger than the table."""
        (n_rows, width), n_columns = self.shape, self.numbers.shape[1] + len(self.widths)
        cheap = n_rows * width <= _SMALL_TABLE or width <= _MODEST_GROWTH * n_columns
        return self.toarray() if cheap else self
