"""The levels of a categorical column, and which of them a cell is, however it is spelt."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from .cells import EPOCH_UNITS, Cell, as_category, as_number, is_date, meaning
from .tables import CellColumn

MAX_CATEGORIES = 64
ROUNDED_BELOW = 2**16


@dataclass(frozen=True)
class Levels:
    """The common levels, each with a slot among the column's one-hot outputs.

    The others share one more slot if the training rows had any, and else have none: -1.
    """

    names: tuple[str, ...]  # in the order of their slots; "" is a gap
    rest: int  # the slot of any other value
    exact: dict[str | float, int]  # by name, or by the number that a name spells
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
        if any(map(is_date, column.spellings[:2])):  # one of them may be a gap
            for seconds, slot in list(levels.respelt.items()):
                for unit in EPOCH_UNITS if isinstance(seconds, float) else ():
                    levels.respelt.setdefault(seconds * unit, slot)  # type: ignore[operator]
        return levels

    @classmethod
    def named(cls, kept: list[str], pooled: Collection[str], by_number: dict[float, str]) -> Levels:
        rest = len(kept) if pooled else -1
        meanings = [_key(name or None) for name in kept]
        shared = Counter(meanings)
        exact: dict[str | float, int] = {name: slot for slot, name in enumerate(kept)}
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
        slot = self.exact.get(cell, self.exact.get(as_category(cell)))  # type: ignore[arg-type]
        if slot is not None:
            return slot
        return self.respelt.get(_key(cell), self.rest) if self.respelt else self.rest


def _key(cell: Cell) -> Cell:
    """A cell's meaning, with small fractions as float32 would leave them."""
    key = meaning(cell)
    return float(np.float32(key)) if isinstance(key, float) and abs(key) < ROUNDED_BELOW else key
