"""Recognising a fit's rows: its whole table, or more copies than the data's duplicates explain.

Exact copies are found by their hashes. Near copies, which were rounded or changed in a column or
two, are found without keeping any row. A *view* is a subset of the columns with a grid over it,
as coarse as it can be while most of the fit's rows have a cell to themselves. Those cells go into
a Bloom filter. A near copy lands in its original's cell in many views. A new row does so only
about as often as one of the fit's rows lands in another's, which is counted during the fit.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special, stats

from .._data import identity, tables
from .._data.cells import Cell, as_category, as_quantity, is_time, meaning
from .._data.identity import Hashes, arcsinh, fractions, hash_rows, salts, scramble, text_hash
from .._data.split import Indices
from ..bounds._numerics import Floats

# How rarely honest new rows may be mistaken for training rows.
FALSE_ALARM = 1e-4


def chance_of_at_least(found: int, n_new: int, rate: float, n_seen: float) -> float:
    """The chance of `found` or more among `n_new` rows, given a `rate` among `n_seen` like them."""
    if found <= rate * n_new:  # no more than expected, so there is no need to add up the terms
        return 1.0
    law = rate * n_seen + 0.5, (1 - rate) * n_seen + 0.5
    return float(stats.betabinom.pmf(np.arange(found, n_new + 1), n_new, *law).sum())


@dataclass(frozen=True)
class Sign:
    """A sign that rows are not new. They are refused if it is conclusive; else it is a doubt."""

    sentence: str
    conclusive: bool


def quantiles(values: Floats, *shares: float) -> Floats:
    """A row for each share, with that quantile of each column. Missing values are left out."""
    last = np.maximum(np.count_nonzero(~np.isnan(values), axis=0) - 1, 0)
    return np.take_along_axis(np.sort(values, axis=0), np.outer(shares, last).astype(int), axis=0)


def _too_many(found: str, how: str, expected: float, conclusive: bool) -> list[Sign]:
    usual = f"the data's own duplicates explain about {expected:.0f}"
    return [Sign(f"{found} rows overlap the rows that fit saw{how}, where {usual}.", conclusive)]


def exact_copies(
    new: Hashes, seen: Hashes, n_originals: int | None, twins_are_rare: bool
) -> tuple[int, list[Sign]]:
    """How many new rows are among the sorted `seen` ones, and a sign if they are too many.

    A new row has a twin (an equal row) among the seen ones about as often as a seen row has one
    among the others. Twins come in pairs, so they count as half as many observations. If
    `twins_are_rare`, even a few are suspicious, though they are too few to prove anything.
    """
    distinct, counts = np.unique(seen, return_counts=True)
    n_seen, twins = len(seen), int(counts[counts > 1].sum())
    if n_originals:  # the seen rows were drawn from so many, with replacement
        n_seen, twins = n_originals, int(np.clip(2 * (n_originals - len(distinct)), 0, n_originals))
    found, expected = int(identity.is_among(new, distinct).sum()), len(new) * twins / n_seen
    # Counts would miss the fit's whole table if it is reordered, or among many more rows.
    reordered = len(distinct) >= 8 and np.array_equal(np.sort(new), seen)
    contained = twins < n_seen / 2 and identity.is_among(distinct, new).mean() > 0.9
    chance = chance_of_at_least(found, len(new), twins / n_seen, n_seen / 2)
    conclusive = bool(reordered or contained) or chance < FALSE_ALARM
    unusual = found >= max(5, 3 * expected) and (twins_are_rare or chance < 10 * FALSE_ALARM)
    signs = _too_many(f"{found} of these {len(new)}", "", expected, conclusive)
    return found, signs if conclusive or unusual else []


_MAX_COORDINATES = 48
_MISSING_VALUE = 20.0  # its position, beyond that of nearly every number
_TEXT_RANGE = 64.0  # a piece of text gets a position within this range, from its hash
_LIMIT = 1e9  # a number's greatest distance from its column's centre, in spreads
_SUMMARY_CELLS = 2**17


@dataclass(frozen=True)
class Positions:
    """Turns rows into points, which move little when a table is rounded.

    There is a coordinate for each column or, in a wide table, for each weighted sum of several.
    Coordinates are in units of their column's spread, and those that rounding moves least
    come first. Keys, such as IDs and sorted dates, are left out: new rows often reuse them.
    """

    centre: Floats
    spread: Floats
    order: NDArray[np.intp] | None  # the columns used; None for all, as they come
    has_unique_values: bool  # in some column, so that rows are unlikely to recur by chance

    @classmethod
    def of(cls, X: Any) -> "Positions":
        numbers, words = _read(X)
        if sparse.issparse(numbers):
            sizes = np.abs(numbers.data[np.isfinite(numbers.data) & (numbers.data != 0)])
            spread = np.array([np.median(sizes) if len(sizes) else 1.0])
            return cls(np.zeros(1), spread, None, len(np.unique(sizes)) > 0.99 * len(sizes))
        few = tables.thin(numbers, max(256, _SUMMARY_CELLS // numbers.shape[1])).astype(float, "F")
        finite = np.where(np.isfinite(few), few, np.nan)
        centre = np.nan_to_num(quantiles(finite, 0.5)[0])
        with np.errstate(over="ignore"):
            distances = np.where(finite == centre, np.nan, np.abs(finite - centre))
        spread = np.nan_to_num(quantiles(distances, 0.5)[0])
        whole = ((few == np.round(few)) | np.isnan(few)).all(axis=0)
        order = np.argsort(-np.where(whole, np.maximum(spread, 10), spread), kind="stable")
        has_text = np.zeros(len(order), dtype=bool) if words is None else words.any(axis=0)
        keys = _keys(X, numbers, few, whole)
        useful = ((spread > 0) | has_text | np.isnan(few).any(axis=0)) & ~keys
        ordered = np.sort(few, axis=0)
        unique = (ordered[1:] > ordered[:-1]).all(axis=0).any() or (keys & has_text).any()
        return cls(centre, np.where(spread > 0, spread, 1), order[useful[order]], bool(unique))

    def __call__(self, X: Any) -> Floats:
        numbers, words = _read(X)
        width = numbers.shape[1]
        order = np.arange(width) if self.order is None else self.order
        size = min(len(order), _MAX_COORDINATES)
        run = len(order) / max(size, 1)
        weights = 0.75 + fractions(salts(len(order))) / 2
        weights *= np.where(salts(len(order)) & np.uint64(2), 1, -1) / math.sqrt(run or 1)
        targets = (np.arange(len(order)) * size) // max(len(order), 1)
        fold = sparse.csr_array((weights, (targets, order)), shape=(size, width))
        centre, spread = (np.broadcast_to(v, width) for v in (self.centre, self.spread))
        if sparse.issparse(numbers):
            placed = numbers.copy()
            placed.data = _place(numbers.data, centre[numbers.indices], spread[numbers.indices])
            return (fold @ placed.T).T.toarray()
        points = np.empty((len(numbers), size), order="F")
        for rows in tables.chunks(len(numbers), 4 * width):
            placed = _place(numbers[rows], centre, spread)
            points[rows] = (fold @ (placed if words is None else placed + words[rows]).T).T
        return points


def _place(values: Floats, centre: Floats, spread: Floats) -> Floats:
    """Compress heavy tails. Zero stays zero, so sparse and dense rows get the same points."""

    def tamed(x: Floats | float) -> NDArray[np.floating]:
        with np.errstate(over="ignore"):
            return arcsinh(np.clip((x - centre) / spread, -_LIMIT, _LIMIT).astype(np.float32))

    return np.where(np.isnan(values), _MISSING_VALUE, tamed(values) - tamed(0))


def _read(X: Any) -> tuple[Any, NDArray[np.float32] | None]:
    """The numbers, with NaN for text; and a shift for each cell that is text."""
    if (numbers := tables.as_numeric(X)) is not None:
        return numbers, None
    numbers = np.empty((X.shape[0], math.prod(X.shape[1:])), order="F")
    words = np.zeros(numbers.shape, dtype=np.float32, order="F")
    for j, column in enumerate(tables.columns(X)):
        if isinstance(column, tables.CellColumn):
            numbers[:, j], words[:, j] = column.map(_number_and_shift).T
        else:
            numbers[:, j] = column
    return numbers, words


def _number_and_shift(cell: Cell) -> tuple[float, float]:
    value = meaning(cell)
    if isinstance(value, str):
        return np.nan, (1 + text_hash(value)) / 2**32 * _TEXT_RANGE
    return np.nan if value is None else value, 0


def _keys(X: Any, numbers: Any, few: Floats, whole: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The columns that look numbered or named rather than drawn at random."""
    with np.errstate(over="ignore", invalid="ignore"):
        steps, sorted_steps = np.diff(few, axis=0), np.diff(np.sort(few, axis=0), axis=0)
    ordered = (steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)
    keys = ordered & (np.count_nonzero(steps, axis=0) >= 8)
    are_distinct = whole & (sorted_steps > 0).all(axis=0) & (np.abs(few) < 2**53).all(axis=0)
    for j in np.flatnonzero(are_distinct).tolist():
        gaps = np.diff(np.sort(numbers[:, j].astype(np.float64)))
        if len(gaps) and 0 < gaps.min() <= gaps.max() < 2**53 and (gaps % 1 == 0).all():
            places = gaps.sum() / np.gcd.reduce(gaps.astype(np.int64))
            keys[j] |= places < len(gaps) ** 2 / 10  # random draws would have met five times
    for j, own in enumerate(() if tables.is_numeric(X) else tables.columns(tables.thin(X, 4096))):
        if isinstance(own, tables.CellColumn) and len(own.cells) > 0.9 * len(own.codes):
            words = (meaning(cell) for cell in own.cells[:32])
            keys[j] |= all(isinstance(word, str) and word.count(" ") < 2 for word in words)
    return keys


_N_FEATURES = 32
_MIN_DIRECTIONS = 10  # with fewer, two samples of a small discrete table may well agree


@dataclass(frozen=True)
class Moments:
    """Recognises the fit's whole table in any order, even if its rows are too blurred to match.

    It keeps the means of a few random cosine features. Those of a new sample differ from them by
    sampling error, and those of the same table by far less.
    """

    n_rows: int
    means: Floats
    whitening: NDArray[np.float32]  # turns that error into independent standard normals

    @classmethod
    def of(cls, points: Floats) -> "Moments":
        features = _features(points)
        means = features.mean(axis=0, dtype=np.float64)
        variances, directions = np.linalg.eigh(np.cov(features.T, bias=True))
        broad = variances > 0.05
        whitening = directions[:, broad] / np.sqrt(2 * variances[broad] / len(features))
        return cls(len(features), means, whitening.astype(np.float32))

    def too_alike(self, points: Floats) -> bool:
        """Whether these rows agree with the fit's far better than a new sample would."""
        n_directions = self.whitening.shape[1]
        if len(points) != self.n_rows or n_directions < _MIN_DIRECTIONS:
            return False
        errors = (_features(points).mean(axis=0, dtype=np.float64) - self.means) @ self.whitening
        return bool(special.chdtr(n_directions, errors @ errors) < FALSE_ALARM / 100)


def _features(points: Floats) -> NDArray[np.float32]:
    size = points.shape[1]
    draws = fractions(salts((size + 1) * _N_FEATURES)).reshape(size + 1, _N_FEATURES)
    # Few coordinates need higher frequencies to give as many independent directions.
    reach = (1.5 + 7 / max(size, 1) ** 2) / math.sqrt(max(size, 1))
    angles = points @ (reach * (2 * draws[1:] - 1)) + 2 * np.pi * draws[0]
    return np.cos(angles.astype(np.float32))


_MAX_ROWS, _MAX_CELLS = 2**16, 2**23  # of a larger table, a random sample is remembered
_BYTES_PER_ROW, _MIN_BYTES, _PROBES = 11, 4096, 3
_GRID_ROWS = 2**13  # so many of the rows choose each view's grid
_FINEST, _COARSEST = 13, 15  # from 2**13 cells in a spread, their number is halved up to 15 times
# Hash several subsets of the columns, so that a row still matches after two columns change. Each
# of six views leaves out the coordinates whose index, modulo 6, is listed here.
_LEFT_OUT = ((0, 1, 3), (1, 2, 4), (0, 2, 5), (0, 4, 5), (1, 3, 5), (2, 3, 4))
# Six more views each take a range of the coordinates, so that a row still matches once rounded.
_SPANS = ((0, 1), (0, 1), (0, 0.75), (0, 0.5), (0, 0.25), (0.25, 1))
# For each view, the share of distinct rows that must keep a cell to themselves in its grid.
_ALONE = (0.95, 0.95, 0.95, 0.95, 0.95, 0.95, 0.99, 0.8, 0.9, 0.9, 0.9, 0.95)
_MIN_CLASS = 30  # rows, for a class's own rate of matches to count
Cells = NDArray[np.uint32]


@dataclass(frozen=True)
class NearCopies:
    """Recognises rows of the fit after they were rounded, or changed in a column or two."""

    positions: Positions
    moments: Moments | None  # None if only a sample of the rows is remembered
    halvings: tuple[int, ...]  # of each view's grid
    bits: NDArray[np.uint8]
    n_rows: int
    rates: Floats  # of each of `_matches`, among the fit's rows
    highest_rates: Floats  # the same, in the class where each is highest
    n_probes: int = 5  # bits of the filter for each cell

    @classmethod
    def of(cls, X: Any, codes: NDArray[np.int64]) -> "NearCopies":
        limit, n_rows = _row_limit(X), len(codes)
        random = np.random.default_rng(0)
        rows = random.permutation(n_rows)[:limit]
        positions = Positions.of(tables.take(X, np.sort(rows)))  # in order, to notice sorted keys
        points, codes = positions(tables.take(X, rows)), codes[rows]
        bits = np.zeros(8 * max(_MIN_BYTES, _BYTES_PER_ROW * len(codes)), dtype=bool)
        halvings: list[int] = []
        paired = []
        for view, (cells, shifts) in enumerate(_views(points)):
            few = np.array([own[:_GRID_ROWS] for own in cells]) + shifts[:, None]
            # In a share of the rows, about that share of the collisions shows.
            alone = 1 - (1 - _ALONE[view]) * few.shape[1] / len(codes)
            halvings.append(_coarsest(few, alone, halvings[-1] if view else _FINEST))
            hashes = _hash(cells, shifts, halvings[-1], view)
            distinct, sizes = np.unique(hashes, return_counts=True)
            bits[_probes(distinct[sizes == 1], len(bits), _PROBES)] = True
            # Either row of a pair, if it were new, would match the other. No hash is 0.
            paired.append(identity.is_among(hashes, np.r_[np.uint64(0), distinct[sizes == 2]]))
        # A Bloom filter also reports some matches at random.
        mistaken = random.random(np.shape(paired)) < (np.count_nonzero(bits) / len(bits)) ** _PROBES
        matches = _matches(paired | mistaken)
        sizes = np.bincount(codes)
        large = sizes >= _MIN_CLASS
        by_class = np.array([np.bincount(codes, kind)[large] / sizes[large] for kind in matches])
        rates = matches.mean(axis=1)
        highest = np.column_stack([rates, by_class]).max(axis=1)
        packed, moments = np.packbits(bits), Moments.of(points) if n_rows <= limit else None
        return cls(positions, moments, tuple(halvings), packed, len(codes), rates, highest, _PROBES)

    def among(self, X: Any) -> list[Sign]:
        """A sign, if new rows hold more near copies than chance explains."""
        n_new, how = X.shape[0], ", but for rounding or a few columns"
        points = self.positions(tables.thin(X, 2 * _row_limit(X)))
        if self.moments and self.moments.too_alike(points):
            return _too_many(f"About {n_new} of these {n_new}", how, 0, True)
        bits = np.unpackbits(self.bits).view(bool)
        hits, is_first = np.zeros((2, len(self.halvings), len(points)), dtype=bool)
        for view, (cells, shifts) in enumerate(_views(points)):
            hashes = _hash(cells, shifts, self.halvings[view], view)
            hits[view] = bits[_probes(hashes, len(bits), self.n_probes)].all(axis=0)
            is_first[view, np.unique(hashes, return_index=True)[1]] = True
        # New rows that share a cell are one observation: coarse rounding makes many such.
        counts, n_read = _matches(hits & is_first).sum(axis=1), len(points)
        # New rows may come from a denser part of the data, so a refusal allows for twice the odds.
        doubled = 2 * self.highest_rates / (1 + self.highest_rates)
        for allowed in (doubled, self.highest_rates):
            for kind in np.argsort(allowed * n_read - counts):
                # Matches come in pairs, so they count as half as many observations.
                chance = chance_of_at_least(counts[kind], n_read, allowed[kind], self.n_rows / 2)
                if chance < FALSE_ALARM / len(counts):
                    found = f"About {_matches(hits)[kind].mean() * n_new:.0f} of these {n_new}"
                    return _too_many(found, how, self.rates[kind] * n_new, allowed is doubled)
        return []


def _row_limit(X: Any) -> int:
    n_rows, width = X.shape[0], math.prod(X.shape[1:])
    cells = X.nnz if sparse.issparse(X) else n_rows * width
    return min(_MAX_ROWS, max(1024, n_rows * _MAX_CELLS // max(cells, 1)))


def _views(points: Floats) -> Iterator[tuple[list[Cells], Cells]]:
    """For each view: the rows' cells in the finest grid, by coordinate; and that grid's shifts."""
    points = points if points.shape[1] else np.zeros((len(points), 1))
    size = points.shape[1]
    every = np.arange(size)
    chosen = [every[~np.isin(every % 6, sets)] for sets in _LEFT_OUT]
    chosen += [every[int(start * size) : int(np.ceil(stop * size))] for start, stop in _SPANS]
    cells = np.floor(points.T * 2**_FINEST).astype(np.int32, "C").view(np.uint32)
    shifts = (salts(len(chosen) * size) >> np.uint64(32)).astype(np.uint32).reshape(len(chosen), -1)
    for coordinates, shift in zip(chosen, shifts, strict=True):
        coordinates = coordinates if len(coordinates) else every
        yield [cells[j] for j in coordinates], shift[coordinates]


def _hash(cells: list[Cells], shifts: Cells, halvings: int, view: int) -> Hashes:
    first, *factors = salts(len(cells) + view + 1)[view:]
    terms = zip(factors, cells, shifts, strict=True)
    return sum((factor * (own + shift >> halvings) for factor, own, shift in terms), first)


def _coarsest(cells: Cells, share: float, guess: int) -> int:
    """How often the cells can be doubled in width while `share` of the lone rows stay alone."""
    factors = salts(len(cells)).astype(np.uint32)  # a short hash is quicker, and will do to count

    def alone(halvings: int) -> int:
        gaps = np.diff(np.sort(np.einsum("i,ij->j", factors, cells >> np.uint32(halvings)))) > 0
        return int(np.count_nonzero(np.r_[True, gaps] & np.r_[gaps, True]))

    needed = share * alone(0)
    if alone(guess) < needed:
        return next(h for h in reversed(range(guess)) if alone(h) >= needed)
    return next((h for h in range(guess, _COARSEST) if alone(h + 1) < needed), _COARSEST)


def _probes(hashes: Hashes, size: int, n_probes: int) -> NDArray[np.int64]:
    """The filter's bits for each hash."""
    words = scramble(hashes).view(np.uint32).reshape(-1, 2)
    places = words[:, 0] + np.arange(n_probes, dtype=np.uint32)[:, None] * words[:, 1]
    return (places * np.int64(size)) >> 32


def _matches(hits: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """For each row, whether it matches in each view, and in at least 1, 2, ... of them."""
    return np.vstack([hits, hits.sum(axis=0) > np.arange(len(hits))[:, None]])


# The fit's table, or its certification rows, must be recognised after a trip through CSV or JSON.
# Labels, text, missing values and whole numbers survive it, and are compared by a hash. Other
# numbers get a checksum that tolerates rounding to ten digits. A large multiple of a row's numbers
# is read as an angle, and the sines and cosines of those angles are summed over the rows. A change
# in one cell moves the sums far more than rounding in every cell does.
_PRECISION = 2.5e-9  # five times the error of ten digits, in units of a column's scale
_FREQUENCY = 300.0
_WAVES = 2
_SCALE_CELLS = 2**16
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
    def of(cls, checksums: RowChecksums, n_fractional: int, *, ordered: bool) -> "Sums":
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
    def of(cls, values: dict[Cell, Cell]) -> "Spelling":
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
    def of(cls, X: Any, y: NDArray[Any], bound_rows: Indices) -> "SameTable":
        sample = tables.thin(np.arange(len(y)), _MOST_ROWS)
        rows, n = np.r_[sample, bound_rows], len(sample)
        X, target = tables.take(X, rows), _target(y[rows])
        numbers, words, spellings = _read_for_checksums(X, None)
        examples = [] if words is None else tables.examples(X)
        times = {j: _largest(numbers[:, j]) for j, value in enumerate(examples) if is_time(value)}
        few = np.empty((1, 0))  # sparse matrices and images are not written as text
        if not sparse.issparse(numbers) and len(X.shape) == 2:
            limit = max(64, _SCALE_CELLS // numbers.shape[1])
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
        table = Sums.of((hashes[:n], angles[:n]), len(fractional), ordered=True)
        sums = Sums.of(bound := (hashes[n:], angles[n:]), len(fractional), ordered=False)
        ranks = np.argsort(_order(bound)).astype(np.min_scalar_type(len(bound_rows)))
        return replace(reader, table=table, bound_rows=sums, bound_ranks=ranks)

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
        numbers, words, _ = _read_for_checksums(tables.take(X, rows), self.spellings)
        found = self._checksums(numbers, words, _target(y[rows]))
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


def _read_for_checksums(X: Any, known: Spellings | None) -> tuple[Any, Hashes | None, Spellings]:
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
