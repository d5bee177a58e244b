"""One view of arrays, sparse matrices and DataFrames, with columns of numbers or of levels."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from typing import Any, ClassVar

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_pandas_like_dataframe
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from .cells import TIME_UNITS, Cell, as_category, as_number, is_date, is_missing, meaning, read_cell

_CELLS_PER_CHUNK = 2**18
_FEW_ROWS = 256
MAX_CATEGORIES = 64
ROUNDED_BELOW = 2**16  # smaller numbers are one level if they are equal in float32
FLAG_SIZE = np.float32(2.4)  # the 1 of a 0/1 column, so it weighs about as much as a scaled number
_SMALL_TABLE = 2**21  # cells
_MODEST_GROWTH = 8  # outputs for each input column


@dataclass(frozen=True)
class CellColumn:
    """A column whose type is not numeric, as its distinct cells and an index for each row."""

    cells: list[Cell]
    codes: NDArray[np.intp]
    spellings: list[Any]  # each of `cells` as it came
    declared_categorical: bool = False

    @classmethod
    def of(cls, column: "Column") -> "CellColumn":
        if isinstance(column, CellColumn):
            return column
        return _read_cells(*np.unique(column, return_inverse=True), categorical=False)

    def once_in_each(self, groups: NDArray[Any] | None) -> "CellColumn":
        """With one row for each cell that a group has."""
        if groups is None:
            return self
        pairs = np.unique(groups, return_inverse=True)[1] * len(self.cells) + self.codes
        return replace(self, codes=np.unique(pairs) % len(self.cells))

    def counts(self) -> NDArray[np.intp]:
        return np.bincount(self.codes, minlength=len(self.cells))

    def map(self, function: Callable[[Cell], Any], dtype: DTypeLike = float) -> NDArray[Any]:
        return np.array([function(cell) for cell in self.cells], dtype=dtype)[self.codes]


Column = NDArray[np.float64] | CellColumn


def column_labels(X: Any) -> list[Any] | None:
    if isinstance(X, np.ndarray):
        return None
    if is_pandas_like_dataframe(X):
        return X.columns.tolist()
    return nw.from_native(X).columns if is_into_dataframe(X) else None


def column_name(X: Any, j: int) -> str:
    labels = column_labels(X)
    return f"column {labels[j]!r}" if labels else f"column {j}"


def take(X: Any, rows: slice | NDArray[np.intp]) -> Any:
    if isinstance(X, np.ndarray):
        return X[rows]
    if is_pandas_like_dataframe(X):
        return X.iloc[rows]
    return nw.from_native(X)[rows, :].to_native() if is_into_dataframe(X) else X[rows]


def with_values(X: Any, values: NDArray[np.float64]) -> Any:
    """A table of the same kind and column names as X."""
    if isinstance(X, np.ndarray):
        return values
    if is_pandas_like_dataframe(X):
        return type(X)(values, index=X.index, columns=X.columns)
    frame = nw.from_native(X)
    return nw.from_numpy(values, frame.columns, backend=frame.implementation).to_native()


def with_labels(X: Any, labels: list[str]) -> Any:
    """The DataFrame X with other column names."""
    if is_pandas_like_dataframe(X):
        return X.set_axis(labels, axis=1)
    frame = nw.from_native(X)
    return frame.rename(dict(zip(frame.columns, labels, strict=True))).to_native()


def thin(X: Any, limit: int) -> Any:
    """At most `limit` rows of X, evenly spaced."""
    n_rows = X.shape[0]
    return X if n_rows <= limit else take(X, np.linspace(0, n_rows - 1, limit).astype(np.intp))


def chunks(n_rows: int, width: int, least: int = 1) -> Iterator[slice]:
    """Blocks of rows that are small enough to stay in the processor's cache."""
    step = max(least, _CELLS_PER_CHUNK // max(width, 1))
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def as_numeric(X: Any) -> Any:
    """X as a 2-D array or CSR matrix if its types say that it holds only numbers, else None."""
    if isinstance(X, np.ndarray):
        return X.reshape(len(X), -1) if X.dtype.kind in "biuf" else None
    if sparse.issparse(X):
        return X
    if is_pandas_like_dataframe(X):
        dtypes = X.dtypes.tolist()
        if all(dtype.kind in "biuf" for dtype in dtypes):
            if all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
                return X.sparse.to_coo().tocsr()
            return X.to_numpy(dtype=np.float64, na_value=np.nan)
        return None
    frame = nw.from_native(X)
    if all(dtype.is_numeric() or dtype == nw.Boolean for dtype in frame.schema.values()):
        return frame.select(nw.all().cast(nw.Float64)).to_numpy()
    return None


def is_numeric(X: Any) -> bool:
    """Whether `as_numeric` would read X. Only one row is converted to find out."""
    return as_numeric(take(X, slice(1))) is not None


def columns(X: Any) -> Iterator[Column]:
    """Read a dense table column by column. Dates and durations become seconds."""
    for j, (values, categorical) in enumerate(_raw_columns(X)):
        try:
            yield _read_column(values, categorical)
        except TypeError as error:
            raise TypeError(
                f"Cannot read {column_name(X, j)}: {error}. Each cell of the X argument must "
                "be a string, a number, a boolean or a date. Convert the column, or drop it."
            ) from None
        except OverflowError:
            raise ValueError(
                f"X contains a number beyond 1.8e308, which no float can hold, in "
                f"{column_name(X, j)}. Correct the cell, or take the column's logarithm."
            ) from None


def column(X: Any, j: int) -> Column:
    """One of `columns`, without reading the others."""
    return _read_column(*next(islice(_raw_columns(X), j, None)))


def examples(X: Any) -> list[Any]:
    """One value from each column of a dense table, as it came; None if all are missing."""
    return [
        next((value for value in np.asarray(values) if not is_missing(value)), None)
        for values, _ in _raw_columns(thin(X, _FEW_ROWS))
    ]


def first_row(X: Any) -> list[Any]:
    """The cells of X's first row, as they came."""
    if sparse.issparse(X):
        X = X[:1].toarray()
    if isinstance(X, np.ndarray):
        return list(X[0].ravel()) if X.dtype.kind in "mM" else X[0].ravel().tolist()
    return X.iloc[0].tolist() if is_pandas_like_dataframe(X) else list(nw.from_native(X).row(0))


def _raw_columns(X: Any) -> Iterator[tuple[Any, bool]]:
    """Each column as a NumPy or pandas array, and whether its dtype is categorical."""
    if is_pandas_like_dataframe(X):
        for _, series in X.items():
            dtype = series.dtype
            if isinstance(dtype, np.dtype):
                yield series.values, False
            elif dtype.kind in "biuf":
                yield series.to_numpy(dtype=np.float64, na_value=np.nan), False
            else:
                yield series.array, dtype.name.startswith(("category", "dictionary<"))
    elif is_into_dataframe(X):
        for series in nw.from_native(X).iter_columns():
            dtype = series.dtype
            if dtype.is_numeric() or dtype == nw.Boolean:
                yield series.cast(nw.Float64).to_numpy(), False
            else:
                cells = np.fromiter(series.to_list(), dtype=object, count=len(series))
                yield cells, dtype in (nw.Categorical, nw.Enum)
    else:
        yield from ((values, False) for values in X.reshape(len(X), -1).T)


def _read_column(values: Any, categorical: bool) -> Column:
    rows, dtype = np.arange(len(values)), values.dtype
    is_arrow_text = getattr(dtype, "storage", None) == "pyarrow" and dtype.type is str
    if len(rows) > _FEW_ROWS and (is_arrow_text or dtype.name == "category"):
        rows, values = values.factorize(use_na_sentinel=False)  # makes no object for each row
    values = np.asarray(values)
    if values.dtype.kind in "biuf" and not categorical:
        return values.astype(np.float64)
    if values.dtype.kind in "mM" and not categorical:
        elapsed = values - np.datetime64(0, "s") if values.dtype.kind == "M" else values
        return elapsed / np.timedelta64(1, "s")
    return _read_cells(values, rows, categorical)


def _read_cells(values: NDArray[Any], rows: NDArray[np.intp], categorical: bool) -> CellColumn:
    """The column ``values[rows]``."""
    index: dict[Any, int] = {}
    items = values if values.dtype.kind in "mM" else values.tolist()
    codes = np.array([index.setdefault(item, len(index)) for item in items], dtype=np.intp)
    return CellColumn([read_cell(item) for item in index], codes[rows], list(index), categorical)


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
    def of(cls, column: CellColumn) -> "Levels":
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
                for unit in TIME_UNITS if isinstance(seconds, float) else ():
                    levels.respelt.setdefault(seconds * unit, slot)  # type: ignore[operator]
        return levels

    @classmethod
    def named(
        cls, kept: list[str], pooled: Collection[str], by_number: dict[float, str]
    ) -> "Levels":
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
    def stack(cls, parts: "Sequence[OneHotRows]") -> "OneHotRows":
        numbers, slots = zip(*((part.numbers, part.slots) for part in parts), strict=True)
        return cls(np.vstack(numbers), np.vstack(slots), parts[0].widths)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.numbers.shape[1] + sum(self.widths)

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> "OneHotRows":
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

    def dense_if_cheap(self) -> "NDArray[np.float32] | OneHotRows":
        """An array, which is quicker to train on, unless it would be far larger than the table."""
        (n_rows, width), n_columns = self.shape, self.numbers.shape[1] + len(self.widths)
        cheap = n_rows * width <= _SMALL_TABLE or width <= _MODEST_GROWTH * n_columns
        return self.toarray() if cheap else self
