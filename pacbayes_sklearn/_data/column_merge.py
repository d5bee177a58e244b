"""Merge the columns of a wide sparse table, so that a network for it stays small."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

_WIDE = 2**12  # columns
_MOST_KEPT, _MOST_SHARED = 2**14, 2**12  # outputs for single columns, and for merged ones


@dataclass(frozen=True)
class ColumnMerge:
    """Add column `columns[i]`, times `gains[i]`, to output `outputs[i]`, and drop the others."""

    columns: NDArray[np.int32]  # sorted
    outputs: NDArray[np.int32]
    gains: NDArray[np.float32]
    width: int

    @classmethod
    def learn(cls, rows: Any, n_fixed: int = 0) -> ColumnMerge | None:
        """Plan the merge from the training rows, keeping the first `n_fixed` columns as they are.

        A column that is always zero could learn nothing, so it is dropped. The columns that occur
        only in one and the same row get proportional gradients, so they share an output at no
        loss. If too many others remain, the rarest are merged too. None if the table is narrow.
        """
        if not sparse.issparse(rows) or rows.shape[1] <= _WIDE:
            return None
        if not rows.shape[0]:
            return cls._hashed(rows.shape[1]) if rows.shape[1] > _MOST_KEPT else None
        entries = sparse.coo_array(rows, copy=True)
        entries.sum_duplicates()
        entries.eliminate_zeros()
        found = np.r_[entries.col, np.arange(n_fixed)]
        columns, first, counts = np.unique(found, return_index=True, return_counts=True)
        counts[:n_fixed] = len(found) + 1
        kept = np.argsort(-counts, kind="stable")[: n_fixed + _MOST_KEPT]
        kept = np.sort(kept[counts[kept] > 1])
        shared = np.setdiff1d(np.arange(len(columns)), kept)
        outputs, gains = np.empty(len(columns), np.int32), np.ones(len(columns), np.float32)
        outputs[kept] = np.arange(len(kept))
        owners, group = np.unique(entries.row[first[shared]], return_inverse=True)
        outputs[shared] = len(kept) + group % _MOST_SHARED
        values = entries.data[first[shared]].astype(np.float64)
        gains[shared] = values / np.sqrt(np.bincount(group, values**2))[group]
        width = len(kept) + min(len(owners), _MOST_SHARED)
        return cls(columns.astype(np.int32), outputs, gains, width) if width else None

    @classmethod
    def _hashed(cls, n_columns: int) -> ColumnMerge:
        """With no rows to learn from, columns share outputs at random, with random signs."""
        source = np.random.default_rng(0)
        outputs = source.integers(_MOST_SHARED, size=n_columns, dtype=np.int32)
        gains = source.choice(np.array([-1, 1], dtype=np.float32), n_columns)
        return cls(np.arange(n_columns, dtype=np.int32), outputs, gains, _MOST_SHARED)

    def __call__(self, rows: Any) -> sparse.csr_matrix:
        rows = sparse.csr_matrix(rows)
        wanted = rows.indices.astype(self.columns.dtype, copy=False)
        at = np.searchsorted(self.columns, wanted).clip(max=len(self.columns) - 1)
        values = np.where(self.columns[at] == wanted, rows.data.astype(float) * self.gains[at], 0)
        shape = rows.shape[0], self.width
        merged = sparse.csr_matrix((values, self.outputs[at], rows.indptr.copy()), shape=shape)
        merged.eliminate_zeros()
        merged.sum_duplicates()
        return merged.astype(np.float32)
