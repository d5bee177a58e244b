"""Recognising the fit's table, or its certification rows, after a trip through CSV or JSON.

Labels, text, missing values and whole numbers survive the trip, and are compared by a hash. Other
numbers get a checksum that tolerates rounding to ten digits. A large multiple of a row's numbers
is read as an angle, and the sines and cosines of those angles are summed over the rows. A change
in one cell moves the sums far more than rounding in every cell does.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._data import tables
from .._data.cells import Cell, as_category, as_quantity, is_time
from .._data.identity import Hashes, arcsinh, fractions, hash_rows, salts, scramble, text_hash
from .._data.split import Indices
from ..bounds._numerics import Floats

_PRECISION = 2.5e-9  # five times the error of ten digits, in units of a column's scale
_FREQUENCY = 300.0
_WAVES = 2
_SUMMARY_CELLS = 2**16
# No bound is computed from the other rows, so an even sample of this many will do to know them.
_MOST_ROWS = 5000

RowChecksums = tuple[Hashes, Floats]  # a hash and a few angles for each row


@dataclass(frozen=True)
class Sums:
    """The checksum of a set of rows."""

    n_rows: int
    digest: int
    waves: NDArray[np.complex128]  # the sums of exp(i·angle)
    tolerance: float

    @classmethod
    def of(cls, checksums: RowChecksums, n_fractional: int, *, ordered: bool) -> Sums:
        hashes, angles = checksums
        hashes = scramble(hashes + salts(len(hashes)) if ordered else hashes)
        angles = angles + 2 * np.pi * fractions(hashes)[:, None]
        # Rounding errors add up like a random walk, except in equal rows, where they agree.
        copies = 1 if ordered else np.unique(angles[:, 0], return_counts=True)[1]
        steps = len(hashes) if ordered else np.square(copies).sum()
        tolerance = _FREQUENCY * _PRECISION * math.sqrt(steps * max(n_fractional, 1))
        return cls(len(hashes), int(hashes.sum()), np.exp(1j * angles).sum(axis=0), tolerance)


@dataclass(frozen=True)
class Spelling:
    """What a text column must keep for no two of its values to be confused."""

    literal: frozenset[Cell] = frozenset()  # numbers that it spells in several ways
    gap: Cell = None  # its word for a missing value, such as "None", which is read back as NaN

    @classmethod
    def of(cls, values: dict[Cell, Cell]) -> Spelling:
        literal = frozenset(value for value, n in Counter(values.values()).items() if n > 1)
        gaps = [cell for cell, value in values.items() if value is None]
        gaps = [cell for cell in gaps if cell not in ("?", "-", ".")] or gaps  # those are read back
        return cls(literal - {None}, gaps[0] if len(gaps) == 1 else None)

    def read(self, cell: Cell, value: Cell) -> tuple[float, int]:
        """A cell's number, and the hash of its text if that matters."""
        if isinstance(value, float) and value not in self.literal:
            return value, 0
        return np.nan, 0 if cell is None or cell == self.gap else 1 + text_hash(as_category(cell))


Spellings = dict[int, Spelling]  # by column


@dataclass(frozen=True)
class SameTable:
    """How the fit's columns are read for a checksum, and the checksums of its rows."""

    spellings: Spellings
    times: dict[int, float]  # the largest size, in seconds, in each column of dates or durations
    fractional: NDArray[np.intp]  # the columns with fractions, where y is the last; for each:
    centre: Floats
    scale: Floats
    single: NDArray[np.bool_]  # whether it held float32, which is written with fewer digits
    table: Sums | None = None
    bound_rows: Sums | None = None
    bound_ranks: NDArray[np.integer] | None = None  # of the certification rows, sorted by checksum

    @classmethod
    def of(cls, X: Any, y: NDArray[Any], bound_rows: Indices) -> SameTable:
        sample = tables.thin(np.arange(len(y)), _MOST_ROWS)
        rows, n = np.r_[sample, bound_rows], len(sample)
        X, target = tables.take(X, rows), _target(y[rows])
        numbers, words, spellings = _read(X, None)
        examples = [] if words is None else tables.examples(X)
        times = {j: _largest(numbers[:, j]) for j, value in enumerate(examples) if is_time(value)}
        few = np.empty((1, 0))  # sparse matrices and images are not written as text
        if not sparse.issparse(numbers) and len(X.shape) == 2:
            limit = max(64, _SUMMARY_CELLS // numbers.shape[1])
            few = np.hstack([tables.thin(numbers, limit), tables.thin(target, limit)])
            few[~np.isfinite(few)] = 0
        fractional = np.flatnonzero((few % 1).any(axis=0))
        few = few[:, fractional]
        with np.errstate(over="ignore", invalid="ignore"):
            centre, single = np.median(few, axis=0), (few.astype(np.float32) == few).all(axis=0)
            # Allow for ten decimals or ten digits, unless that is coarse for this column's spread.
            spread = np.abs(few - centre).mean(axis=0)
            scale = np.minimum(np.maximum(0.1, np.abs(centre)), np.where(spread, 1e4 * spread, 1))
        reader = cls(spellings, times, fractional, centre, scale, single)
        hashes, angles = reader._checksums(numbers, words, target)
        bound = hashes[n:], angles[n:]
        return replace(
            reader,
            table=Sums.of((hashes[:n], angles[:n]), len(fractional), ordered=True),
            bound_rows=Sums.of(bound, len(fractional), ordered=False),
            bound_ranks=np.argsort(_order(bound)).astype(np.min_scalar_type(len(bound_rows))),
        )

    def find(self, X: Any, y: NDArray[Any], bound_rows: Indices, n_rows: int) -> Indices | None:
        """Where the certification rows are, if X is the table in order, or those rows in any."""
        assert self.table and self.bound_rows
        rows = np.arange(len(y))
        if len(y) == n_rows and self._match(self.table, X, y, rows, ordered=True):
            return bound_rows if self._match(self.bound_rows, X, y, bound_rows) else None
        found = len(y) == len(bound_rows) and self._match(self.bound_rows, X, y, rows)
        return _order(found)[self.bound_ranks] if found else None

    def _match(
        self, sums: Sums, X: Any, y: NDArray[Any], rows: Indices, ordered: bool = False
    ) -> RowChecksums | None:
        """The checksums of these rows, or of an even sample of them, if they add up to `sums`."""
        rows = tables.thin(rows, sums.n_rows)
        found = self._checksums(*_read(tables.take(X, rows), self.spellings)[:2], _target(y[rows]))
        own = Sums.of(found, len(self.fractional), ordered=ordered)
        is_near = np.abs(sums.waves - own.waves).max() <= sums.tolerance
        return found if is_near and sums.digest == own.digest else None

    def _checksums(self, numbers: Any, words: Hashes | None, target: Floats) -> RowChecksums:
        """For each row, a hash of its exact values, and the angles from its other numbers."""
        hashes = np.zeros(len(target), dtype=np.uint64) if words is None else words.copy()
        angles = np.zeros((len(target), _WAVES))
        if sparse.issparse(numbers) and not (len(self.fractional) or self.times):
            return hashes + hash_rows(sparse.hstack([numbers, target], "csr"), np.float64), angles
        units = {j: _unit(numbers[:, [j]], largest) for j, largest in self.times.items()}
        weights = _FREQUENCY * (0.5 + fractions(salts(len(self.scale) * _WAVES)) / 2)
        is_fractional = np.isin(np.arange(numbers.shape[1] + 1), self.fractional)
        for rows in tables.chunks(numbers.shape[0], 8 * numbers.shape[1]):  # it makes many copies
            block = numbers[rows].toarray() if sparse.issparse(numbers) else numbers[rows]
            block = np.hstack([block, target[rows]], dtype=np.float64, casting="unsafe")
            for j, unit in units.items():
                block[:, j] = np.round(block[:, j] / unit, 3)
            exact = np.where(np.isfinite(block) & is_fractional, 0, block)
            hashes[rows] += hash_rows(exact, np.float64)
            values = block.take(self.fractional, axis=1)
            is_exact = ~np.isfinite(values)
            with np.errstate(over="ignore", invalid="ignore"):
                values[:, self.single] = values[:, self.single].astype(np.float32)
                tamed = arcsinh(np.clip((values - self.centre) / self.scale, -1e300, 1e300))
            tamed[is_exact] = 0
            angles[rows] = np.einsum("ij,kj->ik", tamed, weights.reshape(_WAVES, -1))
        return hashes, angles


def _order(checksums: RowChecksums) -> Indices:
    return np.lexsort((checksums[1][:, 0], checksums[0]))


def _target(y: NDArray[Any]) -> Floats:
    """y as one more column of numbers."""
    if y.dtype.kind not in "biuf":
        labels, codes = np.unique(y, return_inverse=True)
        y = np.array([1 + text_hash(str(label)) for label in labels.tolist()])[codes]
    return y.astype(np.float64)[:, None]


def _value(cell: Cell) -> Cell:
    """A cell's number, or its text; None for any kind of missing value."""
    number = as_quantity(cell)
    if number is None or (isinstance(cell, str) and abs(number) >= 2**53):
        return cell
    return None if math.isnan(number) else number


def _read(X: Any, known: Spellings | None) -> tuple[Any, Hashes | None, Spellings]:
    """The numbers, with NaN for text; a hash of each row's text; and the spellings used."""
    if (numbers := tables.as_numeric(X)) is not None:
        return numbers, None, {}
    numbers = np.empty((X.shape[0], math.prod(X.shape[1:])), order="F")
    words, spellings = np.zeros(len(numbers), dtype=np.uint64), {}
    factors = salts(numbers.shape[1])
    for j, column in enumerate(tables.columns(X)):
        if isinstance(column, tables.CellColumn):
            values = {cell: _value(cell) for cell in column.cells}
            spellings[j] = Spelling.of(values) if known is None else known.get(j, Spelling())
            read = [spellings[j].read(cell, values[cell]) for cell in column.cells]
            numbers[:, j], text = np.array(read)[column.codes].T
            words += scramble(text.astype(np.uint64) * factors[j])
        else:
            numbers[:, j] = column
    return numbers, words, {j: kept for j, kept in spellings.items() if kept != Spelling()}


def _largest(values: Any) -> float:
    values = values.data if sparse.issparse(values) else values
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def _unit(values: Any, largest: float) -> float:
    """How many of the values' units make a second: JSON may count milli- or nanoseconds."""
    ratio = _largest(values) / largest if largest else 1
    return float(1000.0 ** round(math.log(min(max(ratio, 1), 1e9), 1000)))
