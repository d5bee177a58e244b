"""How ``preprocessor="auto"`` scales numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin

from . import tables
from .documents import VECTOR_LENGTH
from .identity import arcsinh

_LEAST_VECTOR_WIDTH, _MEASURED_ROWS = 32, 100
_TRIM = 0.002  # share of values clipped at each end, and at least one
_SOFTNESS = 0.35  # asinh bends at about three mean deviations from the median
_SPAN = 4.0  # of each column's output
_MAX_CELLS = 2**21  # the statistics come from this many cells, or from at least 2,000 rows
_JUMP = 5.0  # a value is an outlier if it is this many times further out than its neighbour
_FEW_CODES, _FEW_STRAYS = 3, 0.05  # the most distinct outliers: a count, or a share of the rows
_HEAVY = 5.0  # tails are heavy if the mean deviation is this many times the median deviation
_SPARSE_REACH = 30
_LARGEST = 1e15  # its square still fits in float32


def _holds_unit_vectors(X: Any) -> bool:
    """Whether the rows are embeddings or TF-IDF, which a scale for each column would distort."""
    if X.shape[1] < _LEAST_VECTOR_WIDTH:
        return False
    few = tables.thin(X, _MEASURED_ROWS).astype(np.float64)
    squares = few.power(2) if sparse.issparse(few) else np.square(few.clip(-2, 2))
    lengths = np.ravel(squares.sum(axis=1))
    is_unit = np.abs(lengths - 1) < 0.01
    return bool(np.all(is_unit | (lengths == 0)) and 0 < abs(few.sum(axis=1)).max() != 1)


def _pull_in_far_values(ordered: NDArray[np.float64]) -> None:
    """Move codes such as 999999 or -999, and stray values, to just outside the others."""
    distinct = kept = ordered[np.r_[True, ordered[1:] > ordered[:-1]]]
    most = max(_FEW_CODES, _FEW_STRAYS * len(ordered))
    # Measure the usual spread over rows, then over distinct values, as a code may fill most rows.
    for values in (ordered, distinct, distinct):
        if len(kept) <= 2:
            break
        values = values[(kept[0] <= values) & (values <= kept[-1])]
        middle = values[(len(values) - 1) // 2]
        usual, distances = _median_distance(values, middle), kept - middle
        n_below = _count_past_a_jump(-distances[distances <= 0][::-1], 2 * usual, most)
        n_above = _count_past_a_jump(distances[distances >= 0], 2 * usual, most)
        kept = kept[n_below : len(kept) - n_above]
    if len(kept) < len(distinct):
        margin = (kept[-1] - kept[0]) / 4
        ordered.clip(kept[0] - margin, kept[-1] + margin, out=ordered)


def _median_distance(values: NDArray[np.float64], middle: float) -> float:
    """The median distance from `middle` of the values that differ from it; else infinity."""
    distances = np.sort(np.abs(values[values != middle] - middle))
    return float(distances[(len(distances) - 1) // 2]) if len(distances) else np.inf


def _count_past_a_jump(distances: NDArray[np.float64], least: float, most: float) -> int:
    """Count the outliers that end these sorted distances: at most `most`, all beyond `least`."""
    jumps = np.flatnonzero(distances[1:] / _JUMP > np.maximum(distances[:-1], least))
    counts = len(distances) - 1 - jumps
    return int(counts[counts <= most].max(initial=0))


def _core_of_heavy_tails(ordered: NDArray[np.float64], spread: float) -> tuple[float, float] | None:
    """The centre and width of the densest quarter of the values, if the tails are heavy.

    Scaled to that width, asinh acts like a logarithm, and keeps values of every size apart.
    """
    if spread <= _HEAVY * _median_distance(ordered, ordered[len(ordered) // 2]):
        return None
    distinct = np.unique(ordered)
    step = max(len(distinct) // 4, 1)
    start = np.argmin(distinct[step:] - distinct[:-step])
    return distinct[start + step // 2], (distinct[start + step] - distinct[start]) / 2


class Squasher(TransformerMixin, BaseEstimator):
    """Map each column through ``gain·asinh(clip((x - centre)·scale)) - offset``; NaN to 0.

    asinh compresses heavy tails, and clipping limits outliers. Columns get the same range, since
    the same variance would make rare values huge. A sparse matrix is not centred, so it stays
    sparse. Rows that are unit vectors are embeddings, so all their columns get the same scale.
    Without `learn`, the map is plain asinh. With `pooled`, all columns share one, as pixels do.
    """

    def __init__(self, learn: bool = True, pooled: bool = False) -> None:
        self.learn = learn
        self.pooled = pooled

    def fit(self, X: Any, y: Any = None) -> Squasher:
        # Its rows are centre, scale, the two ends of the clip, gain and offset.
        self.table_ = np.outer([0, 1, -_LARGEST, _LARGEST, 1, 0], np.ones(X.shape[1]))
        self.is_uniform_ = self.learn and not self.pooled and _holds_unit_vectors(X)
        if self.is_uniform_:
            self.table_[1:5] = [[0.25], [-0.25], [0.25], [4 * VECTOR_LENGTH]]  # asinh is linear
        elif self.learn and sparse.issparse(X):
            self._fit_sparse(X)
        elif self.learn:
            values = np.asarray(X[:: 1 + len(X) // max(2000, _MAX_CELLS // X.shape[1])], float)
            self._fit_dense(values.reshape(1, -1) if self.pooled else values.T)
        return self

    @np.errstate(over="ignore")  # a column may hold values near the largest float
    def _fit_dense(self, columns: NDArray[np.float64]) -> None:
        ordered = np.sort(np.ascontiguousarray(columns), axis=1)  # NaN sorts last
        present = ~np.isnan(ordered)
        count = np.maximum(present.sum(axis=1), 1)
        np.copyto(ordered, 0, where=~present)

        def at(rank: NDArray[np.intp] | int) -> NDArray[np.float64]:
            return ordered[np.arange(len(ordered)), rank]

        def mean(values: NDArray[Any]) -> NDArray[np.float64]:
            return values.sum(axis=1, where=present, dtype=np.float64) / count

        # Only a column whose range dwarfs its quartiles, or is mostly empty, can have outliers.
        extent, middle = at(count - 1) - at(0), at(3 * count // 4) - at(count // 4)
        widest = np.diff(ordered).max(axis=1, where=present[:, 1:], initial=0)
        uneven = np.flatnonzero((extent > 10 * middle) | (widest > extent / 2)).tolist()
        for j in uneven:
            _pull_in_far_values(ordered[j, : count[j]])

        trim = np.minimum(np.maximum(1, (_TRIM * count).astype(int)), (count - 1) // 2)
        trim[at(trim) == at(count - 1 - trim)] = 0  # or clipping would make the column constant
        centre, low, high = at(count // 2), at(trim), at(count - 1 - trim)
        deviations = np.clip(ordered, low[:, None], high[:, None]) - centre[:, None]
        spread = mean(np.abs(deviations))
        for j in uneven:
            if core := _core_of_heavy_tails(ordered[j, : count[j]], spread[j]):
                deviations[j] += centre[j] - core[0]
                centre[j], spread[j] = core
        scale = _SOFTNESS / np.where(spread > 1e-300, spread, np.inf)
        low, high = (low - centre) * scale, (high - centre) * scale
        span = np.arcsinh(high) - np.arcsinh(low)
        gain = _SPAN / np.where(span > 0, span, np.inf)
        offset = gain * mean(arcsinh((deviations * scale[:, None]).astype(np.float32)))
        self.table_[:] = centre, scale, low, high, gain, offset

    def _fit_sparse(self, X: sparse.csr_matrix) -> None:
        size = np.abs(X.data.astype(np.float64))
        columns, size = X.indices[size > 0], size[size > 0]
        counts, logs = np.bincount(columns, minlength=X.shape[1]), np.log(size)
        # The geometric mean of the non-zero sizes, each held to within 30 times their median.
        middles = np.cumsum(counts) - counts + (counts - 1) // 2
        medians = logs[np.lexsort((logs, columns))][middles[columns]]
        logs = logs.clip(medians - np.log(_SPARSE_REACH), medians + np.log(_SPARSE_REACH))
        typical = np.bincount(columns, logs, X.shape[1]) / np.maximum(counts, 1)
        self.table_[1] = np.where(counts > 0, np.exp(-typical), 0)
        self.table_[2:5] = [[-_SPARSE_REACH], [_SPARSE_REACH], [2]]

    def transform(self, X: Any) -> Any:
        if not sparse.issparse(X):
            return self._map(X, self.table_)
        if self.table_[[0, 5]].any():  # fitted on dense rows, so 0 does not map to 0
            return self._map(X.toarray(), self.table_)
        values = self._map(X.data, self.table_[:, X.indices])
        return sparse.csr_matrix((values, X.indices.copy(), X.indptr.copy()), shape=X.shape)

    @staticmethod
    def _map(values: NDArray[Any], table: NDArray[np.float64]) -> NDArray[np.float32]:
        low, high, gain, offset = table[2:].astype(np.float32)
        z = np.empty(values.shape, dtype=np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            np.multiply(values - table[0], table[1], out=z, casting="same_kind")
        z = arcsinh(np.minimum(np.maximum(z, low, out=z), high, out=z))
        z *= gain
        z -= offset
        z[np.isnan(z)] = 0
        return z
