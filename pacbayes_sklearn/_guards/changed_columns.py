"""What the training rows' columns looked like, and a warning for a batch that differs."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._data import cells, tables
from .._data.documents import is_free_text
from .._data.encoder import TableEncoder, read_numbers
from .._data.tables import Levels
from .._evidence.caveats import warn
from ..bounds._numerics import Floats
from ..metrics._sample import Mask
from .overlap import chance_of_at_least, quantiles

_FALSE_ALARM = 1e-5  # for a batch drawn as the training rows were
_FIT_ROWS, _FIT_CELLS = 10_000, 2**17
_BATCH_ROWS, _BATCH_CELLS = 1000, 2**16
_MIN_ROWS = 3  # in a batch, for odd cells to be counted
_FEW_ROWS = 30  # below which counts may miss a change, so the first row's types are checked too
_MARGIN = 0.05  # of a range, on each side
_GROWTH = 30  # times their range at fit, by which dates and serial numbers may advance
_SHOWN = 3  # columns in a warning
_ODDITIES = (
    "are in a form or of a level that fit did not see",
    "are missing",
    "are outside the range that fit saw",
    "are on a smaller scale than fit saw",
)
_MISSING, _OUTSIDE = 1, 2
_TOLERATED = np.array([[0.04], [0.04], [0.15], [0.15]])  # share of a batch, for each oddity


@dataclass(frozen=True)
class Numbers:
    """How a numeric column is read. With no decimal mark, text is not read at all."""

    mark: str | None = None
    recent: bool | None = None  # as for `read_numbers`

    def read(self, column: tables.Column) -> tuple[Floats, Mask | bool]:
        """The values, and which cells could not be read."""
        if not isinstance(column, tables.CellColumn):
            return read_numbers(column, ".", self.recent)[0], False
        if self.mark:
            values = read_numbers(column, self.mark, self.recent)[0]
            return values, np.isnan(values) & ~_missing(column)
        is_text = np.array([isinstance(value, str) for value in column.spellings])[column.codes]
        return column.map(lambda cell: cell if isinstance(cell, float) else np.nan), is_text


@dataclass(frozen=True)
class Categories:
    """The common levels of a column. If `spelt` is given, only those spellings count."""

    levels: Levels
    spelt: frozenset[Any] | None
    words_only: bool  # no level was a number

    @classmethod
    def of(cls, column: tables.CellColumn, literal: bool) -> "Categories":
        # A text that is repeated is still one person's words, so free text keeps no levels.
        levels = Levels.named([], [""], {}) if is_free_text(column) else Levels.of(column)
        common = [levels.slot(cell) != levels.rest for cell in column.cells]
        spelt = frozenset(_literal(v) for v, c in zip(column.spellings, common, strict=True) if c)
        numeric = (isinstance(c if literal else cells.meaning(c), float) for c in column.cells)
        words_only = not any(numeric) and any(column.cells)
        return cls(levels, spelt if literal else None, words_only)

    def read(self, column: tables.Column) -> tuple[Floats, Mask | bool]:
        """NaN for missing values and else 0, and which cells are not a common level."""
        column = tables.CellColumn.of(column)
        if self.spelt is None:
            unseen = [self.levels.slot(cell) == self.levels.rest for cell in column.cells]
        else:
            unseen = [_literal(value) not in self.spelt for value in column.spellings]
        return np.where(_missing(column), np.nan, 0), np.array(unseen)[column.codes]


Readers = tuple[Numbers | Categories, ...]


@dataclass(frozen=True)
class Profile:
    """For each column, what is usual, and how often the training rows had each oddity."""

    readers: Readers  # none if the table held only numbers
    mark: str | None  # for text where such a table had numbers
    pooled: bool  # sparse rows and images are judged by their largest value
    low: Floats
    high: Floats
    tiny: Floats  # nearly every value other than 0 is far larger than this
    whole: Mask
    dates: tuple[int, ...]
    examples: tuple[str, ...]
    n_rows: int
    rates: NDArray[np.float32]
    group_size: float = 1  # so many rows of a batch count as one observation
    offsets: tuple[float | None, ...] = ()  # from UTC, of each of `dates`; None if it had no zone

    @classmethod
    def of(cls, X: Any, encoder: TableEncoder | None, group_size: float = 1) -> "Profile":
        """Learn from independent rows. Other spellings of a value count only with an `encoder`."""
        pooled = len(X.shape) > 2 or sparse.issparse(tables.as_numeric(tables.thin(X, 1)))
        X = tables.thin(X, _row_limit(X, _FIT_ROWS, _FIT_CELLS))
        mark = "." if encoder else None
        mixed = not pooled and tables.as_numeric(X) is None
        columns = list(tables.columns(X)) if mixed else []
        readers = tuple(_reader(j, column, encoder) for j, column in enumerate(columns))
        values, unseen = _read(X, readers, mark, pooled)
        as_given = tables.examples(X) if mixed else []
        dates = tuple(j for j, value in enumerate(as_given) if cells.is_date(value))
        low, high, tiny, whole, typical = _ranges(values, dates)
        examples = [f"{value:.6g}" for value in typical.tolist()]
        for j, (value, column) in enumerate(zip(as_given, columns, strict=True)):
            if isinstance(readers[j], Categories) and isinstance(column, tables.CellColumn):
                examples[j] = _commonest(column)
                # Rows whose level would be rare without them show how often new rows are rare.
                counts = column.counts()[column.codes]
                unseen[:, j] |= counts <= counts[unseen[:, j]].max(initial=1) + 1
            elif cells.is_time(value) or isinstance(value, str):
                middle = int(np.argmax(values[:, j] == typical[j]))
                examples[j] = _show(tables.first_row(tables.take(X, slice(middle, middle + 1)))[j])
        profile = cls(
            readers, mark, pooled, low, high, tiny, whole, dates, tuple(examples), len(values),
            np.empty(0, dtype=np.float32),
        )  # fmt: skip
        rates = profile._oddities(values, unseen).mean(axis=1, dtype=np.float32)
        rates[_OUTSIDE] += 2 * (1 - rates[_OUTSIDE]) / (len(values) + 2)  # new extremes do occur
        offsets = tuple(cells.utc_offset(as_given[j]) for j in dates)
        return replace(profile, rates=rates, group_size=group_size, offsets=offsets)

    @property
    def has_gaps(self) -> Mask:
        return self.rates[_MISSING] > 0

    @property
    def takes_only_numbers(self) -> bool:
        """Whether the table held nothing else, and no encoder would read another form."""
        return not (self.readers or self.mark or self.pooled)

    def check(self, X: Any) -> None:
        """Warn if a column of X has far more unusual cells than chance explains."""
        findings = []
        if X.shape[0] >= _MIN_ROWS:
            findings = self._excesses(tables.thin(X, _row_limit(X, _BATCH_ROWS, _BATCH_CELLS)))
        if not findings and (self.dates or (self.readers and X.shape[0] < _FEW_ROWS)):
            findings = self._changes_of_type(X)
        if findings:
            more = f" So do {len(findings) - _SHOWN} more columns." * (len(findings) > _SHOWN)
            warn(
                f"X differs from the rows that fit saw. {' '.join(findings[:_SHOWN])}{more} The "
                "certificate does not cover such rows. Give each column the type, unit and "
                "spelling that it had at fit; if the data itself has changed, refit."
            )

    def _oddities(self, values: Floats, unseen: Mask) -> Mask:
        """Which cells show each of `_ODDITIES`."""
        size = np.abs(values)
        with np.errstate(invalid="ignore"):  # infinity is merely out of range
            fractional = np.abs(values - np.rint(values)) > 1e-4
        shrunk = (size > 1e-9 * self.tiny) & (size < self.tiny) | fractional & self.whole
        is_outside = (values < self.low) | (values > self.high)
        return np.array([unseen, np.isnan(values), is_outside, shrunk])

    def _excesses(self, X: Any) -> list[str]:
        odd = self._oddities(*_read(X, self.readers, self.mark, self.pooled))
        n_rows, counts = X.shape[0], odd.sum(axis=1)
        # A slight excess is left alone, as one class or one region would show it.
        needed = n_rows * np.minimum(_TOLERATED + 4 * self.rates, 0.6 + 0.4 * self.rates)
        kinds, columns = np.nonzero((counts > needed) & (counts >= _MIN_ROWS))
        findings: dict[int, str] = {}
        order = np.argsort((self.rates - counts / n_rows)[kinds, columns], stable=True)
        for kind, j in zip(kinds[order].tolist(), columns[order].tolist(), strict=True):
            count, rate = counts[kind, j], float(self.rates[kind, j])
            found, n_new = (math.ceil(rows / self.group_size) for rows in (count, n_rows))
            chance = 1 if j in findings else chance_of_at_least(found, n_new, rate, self.n_rows)
            if chance < _FALSE_ALARM / len(self.low):
                what = f"{count / n_rows:.0%} {_ODDITIES[kind]} (at fit, {rate:.0%})"
                row = int(odd[kind, :, j].argmax())
                findings[j] = self._describe(X, row, j, what) if len(findings) < _SHOWN else ""
        return list(findings.values())

    def _changes_of_type(self, X: Any) -> list[str]:
        """Columns whose first row has a number for a word or a date, or gained or lost a zone."""
        findings, offsets = {}, dict(zip(self.dates, self.offsets, strict=False))
        for j, (value, own) in enumerate(zip(tables.first_row(X), self.readers, strict=True)):
            if j in offsets and cells.is_date(value) and not cells.is_missing(value):
                if None in (pair := (offsets[j], cells.utc_offset(value))) and any(pair):
                    findings[j] = "one side has a time zone, and the other is read as UTC"
            elif X.shape[0] < _FEW_ROWS and cells.is_number(value):
                seconds = j in self.dates and own.read(np.array([value], dtype=float))[0][0]
                is_no_date = j in self.dates and not self.low[j] <= seconds <= self.high[j]
                if own.words_only if isinstance(own, Categories) else is_no_date:
                    findings[j] = "numbers have taken another type's place"
        return [self._describe(X, 0, j, what) for j, what in findings.items()]

    def _describe(self, X: Any, row: int, j: int, what: str) -> str:
        one = tables.take(X, slice(row, row + 1))
        name = "each row's largest value" if self.pooled else tables.column_name(X, j)
        value = _largest(one)[0, 0] if self.pooled else tables.first_row(one)[j]
        return f"In {name}, {what}: X has {_show(value)} where fit had, say, {self.examples[j]}."


def _row_limit(X: Any, rows: int, n_cells: int) -> int:
    width = X.nnz // X.shape[0] if sparse.issparse(X) else math.prod(X.shape[1:])
    return min(rows, max(rows // 10, n_cells // max(width, 1)))


def _reader(j: int, column: tables.Column, encoder: TableEncoder | None) -> Numbers | Categories:
    if encoder and encoder.decimal_marks_[j]:
        return Numbers(encoder.decimal_marks_[j], encoder.times_.get(j))
    if encoder:
        return Categories.of(tables.CellColumn.of(column), literal=False)
    if isinstance(column, np.ndarray):
        return Numbers()
    has_levels = column.declared_categorical or any(isinstance(c, str) for c in column.cells)
    return Categories.of(column, literal=True) if has_levels else Numbers()


def _read(X: Any, readers: Readers, mark: str | None, pooled: bool) -> tuple[Floats, Mask]:
    """The values in X, and which cells are unseen levels or unreadable."""
    values: Any = _largest(X) if pooled else None if readers else tables.as_numeric(X)
    if values is not None:
        values = values.toarray() if sparse.issparse(values) else values
        return values.astype(np.float64, copy=False), np.zeros(values.shape, dtype=bool)
    values, unseen = np.empty(X.shape), np.empty(X.shape, dtype=bool)
    for j, column in enumerate(tables.columns(X.toarray() if sparse.issparse(X) else X)):
        values[:, j], unseen[:, j] = (readers[j] if readers else Numbers(mark)).read(column)
    return values, unseen


def _largest(X: Any) -> Floats:
    if (numbers := tables.as_numeric(X)) is None:
        numbers = np.column_stack([read_numbers(column, ".")[0] for column in tables.columns(X)])
    largest = abs(numbers.astype(np.float64)).max(axis=1)
    return np.reshape(largest.toarray() if sparse.issparse(largest) else largest, (-1, 1))


def _ranges(values: Floats, dates: tuple[int, ...]) -> tuple[NDArray[Any], ...]:
    """`Profile`'s low, high, tiny and whole, and each column's median."""
    values = np.sort(np.asfortranarray(np.where(np.isfinite(values), values, np.nan)), axis=0)
    present = np.count_nonzero(~np.isnan(values), axis=0)
    steps = np.count_nonzero(np.diff(values, axis=0) > 0, axis=0)
    whole: Any = ~(np.abs(values - np.rint(values)) > 0).any(axis=0)
    # The extremes are left out, or a row that has them all could be read from a stored model.
    ends = np.array([present > 2, np.maximum(present - 1 - (present > 2), 0)])
    values = values.clip(*np.take_along_axis(values, ends, axis=0))
    least, first, median, last, most = quantiles(values, 0, 0.01, 0.5, 0.99, 1)
    tiny = quantiles(np.where(values == 0, np.nan, np.abs(values)), 0.01)[0] / 10
    with np.errstate(over="ignore", invalid="ignore"):
        fence = np.where(last > first, 20 * (last - first), np.inf)  # leaves out extreme outliers
        low, high = np.maximum(least, first - fence), np.minimum(most, last + fence)
        span = high - low
        runs_on = whole & (steps >= 0.9 * present)
        runs_on[list(dates)] = True
        below = np.where(runs_on, _GROWTH * span, _MARGIN * span)
        below = np.where(low > 0, np.minimum(below, np.where(runs_on, 0.999, 0.5) * low), below)
        above = np.where(runs_on, _GROWTH, _MARGIN) * span
        low, high = low - below - 1e-6 * np.abs(low), high + above + 1e-6 * np.abs(high)
    # A column that held only missing values has no range: any value is outside it.
    low, high = np.where(present, low, np.inf), np.where(present, high, np.inf)
    whole[list(dates)] = False
    return low, high, np.where(runs_on & whole, 0, tiny), whole, median


def _missing(column: tables.CellColumn) -> Mask:
    """The cells that are missing, or say so."""
    short = (cell if not isinstance(cell, str) or len(cell) <= 4 else 0.0 for cell in column.cells)
    return np.isnan([cells.as_number(cell) or 0 for cell in short])[column.codes]


def _commonest(column: tables.CellColumn) -> str:
    """The commonest value. One that a single row has may be a name, so it is never kept."""
    counts = column.counts() * [cell is not None for cell in column.cells]
    is_shared = counts.max() > 1 and not is_free_text(column)
    return _show(column.spellings[counts.argmax()]) if is_shared else "other text"


def _literal(value: Any) -> Any:
    return value if isinstance(value, str) else cells.read_cell(value)


def _show(value: Any) -> str:
    if isinstance(value, str):
        return repr(str(value)[:40])
    return f"{value:.14g}" if isinstance(value, float) else str(value)
