"""Encoded rows that take a byte for each category until a batch of them is needed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

FLAG_SIZE = np.float32(2.4)  # so that a 0/1 column weighs about as much as a scaled number
_SMALL = 2**21  # cells
_MODEST_GROWTH = 8  # outputs for each column


@dataclass(frozen=True)
class OneHotRows:
    """Numbers, followed by one-hot blocks. Like a CSR matrix, it has rows and `toarray`."""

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

    def __getitem__(self, rows: Any) -> OneHotRows:
        return OneHotRows(self.numbers[rows], self.slots[rows], self.widths)

    def toarray(self) -> NDArray[np.float32]:
        dense = np.zeros(self.shape, dtype=np.float32)
        dense[:, : self.numbers.shape[1]] = self.numbers
        starts = np.array([*accumulate(self.widths[:-1], initial=self.numbers.shape[1])])
        cells = np.arange(0, dense.size, dense.shape[1])[:, None] + starts + self.slots
        dense.ravel()[cells[self.slots >= 0]] = FLAG_SIZE
        return dense

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return self.toarray().astype(dtype or np.float32, copy=False)

    def dense_blocks(self) -> Iterator[NDArray[np.float32]]:
        step = max(1, _SMALL // self.shape[1])
        return (self[start : start + step].toarray() for start in range(0, len(self), step))

    def dense_if_cheap(self) -> Any:
        """An array, which is quicker to train on, unless it would dwarf the table."""
        (n_rows, width), n_columns = self.shape, self.numbers.shape[1] + len(self.widths)
        cheap = n_rows * width <= _SMALL or width <= _MODEST_GROWTH * n_columns
        return self.toarray() if cheap else self
