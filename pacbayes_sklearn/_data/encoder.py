"""``preprocessor="auto"``: turn a raw table into what a model can learn from."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from .._evidence.caveats import warn
from .._parameters import parameter, with_parameters
from .._portable import Portable, unpacked
from .._sklearn_private import HasMethods
from ..bounds._numerics import Floats
from . import cells, tables
from .cells import as_category, as_number, read_cell
from .documents import VECTOR_LENGTH, TextVectors, as_documents, as_table, as_texts, is_free_text
from .identity import arcsinh
from .tables import FLAG_SIZE, MAX_CATEGORIES, CellColumn, Levels, OneHotRows

_NUMERIC_SHARE = 0.8  # of a text column's cells that must parse for it to be read as numbers
_MAX_FIT_ROWS = 100_000
_TRANSFORMER = HasMethods(["fit_transform", "transform"])
_RECENT = 4.7e8  # 1985, in seconds. After it, a timestamp's size shows what unit it is in.
_REFUSED_IN_NAMES = re.compile(r'[][<{}":,\x00-\x1f]|^$')  # by LightGBM or XGBoost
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


@with_parameters
class TableEncoder(Portable, TransformerMixin, BaseEstimator):
    """Scale numbers, fill in missing values, and encode categories and text.

    This is what ``preprocessor="auto"`` uses. It decides everything from the rows given to
    `fit`. It ignores a categorical dtype's list of categories, which may come from other rows.
    A list of strings is free text. So is a column without a categorical dtype, if its cells have
    2.5 words on average and most are distinct, or 4 words and more than 64 are distinct.

    Parameters
    ----------
    text : transformer, "auto", "dense" or None, default="auto"
        For each column of free text. "auto" is TF-IDF of words, pairs of words and parts of
        words, which makes the output sparse. "dense" keeps 128 principal directions of that.
        A transformer, such as `PretrainedEncoder`, is cloned and given a list of strings, with
        "" for a missing one. None reads free text as categories.
    flag_missing : bool, default=True
        Add an indicator for each numeric column that has missing values. Without these, a
        numeric table keeps its width.
    learn : bool, default=True
        If False, learn nothing from the rows: only apply asinh to each number.

    Attributes
    ----------
    decimal_marks_ : list
        For each column, its decimal mark if it is read as numbers, and None otherwise.
    times_ : dict
        The columns of dates, times and durations, which are read as seconds. True marks recent
        dates, which may also come as milli-, micro- or nanoseconds since 1970.
    scaler_ : Squasher or None
        Gives the first outputs, one for each numeric column.
    flagged_ : ndarray
        Which of the numeric columns get an indicator of missing values. These outputs come next.
    levels_ : dict
        From each categorical column's position to its `Levels`. These outputs come next.
    free_text_ : dict
        From each free-text column's position to its fitted encoder. These outputs come last,
        scaled to a mean length of 4.
    vectors_from_ : int or None
        The index of the first of those outputs, or 0 if the rows of X were embeddings.
    text_ : dict
        The columns that came as text. Each maps to the form of a cell that had to be parsed, such
        as "1,111.1", or to "" if none did.
    """

    _descriptions: Any = field(default=(), init=False)  # of classes, if they are among the texts
    text: Any = parameter({"auto", "dense"}, None, _TRANSFORMER, default="auto", kw_only=False)
    flag_missing: bool = parameter("boolean", default=True)
    learn: bool = parameter("boolean", default=True)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Decide what each column is, and learn its encoding. Only a `text` encoder gets y."""
        return self._fit(X, y, None)

    def _fit(self, X: Any, y: Any, groups: NDArray[Any] | None) -> Self:
        self._validate_params()
        X, is_documents = as_table(X), as_documents(X) is not None
        validate_data(self, X, skip_check_array=True)
        self.notes_: list[str] = []
        width = int(np.prod(X.shape[1:]))
        self.decimal_marks_: list[str | None] = ["."] * width
        self.times_: dict[int, bool] = {}
        self.levels_: dict[int, Levels] = {}
        self.text_: dict[int, str] = {}
        self.free_text_: dict[int, TextVectors] = {}
        X = tables.thin(X, _MAX_FIT_ROWS)
        y, groups = (
            v if v is None else tables.thin(np.asarray(v), _MAX_FIT_ROWS) for v in (y, groups)
        )
        if tables.as_numeric(X) is None:
            examples = tables.examples(X)
            for j, column in enumerate(tables.columns(X)):
                if self.text is not None and (is_documents or is_free_text(column)):
                    self.decimal_marks_[j], self.text_[j] = None, ""
                    self.free_text_[j] = TextVectors.learn(
                        self.text, as_texts(column), y, self._descriptions
                    )
                    continue
                self.decimal_marks_[j] = mark = self._decide(column, tables.column_name(X, j))
                distinct = column.cells if isinstance(column, CellColumn) else ()
                if texts := [cell for cell in distinct if isinstance(cell, str)]:
                    parsed = next(filter(cells.needs_parsing, texts), "") if mark else ""
                    self.text_[j] = re.sub(r"\d", "1", parsed)
                if mark is None:
                    self.levels_[j] = Levels.of(CellColumn.of(column).once_in_each(groups))
                elif cells.is_time(examples[j]):
                    early = read_numbers(column, mark)[0] < _RECENT
                    self.times_[j] = cells.is_date(examples[j]) and not early.any()
        numbers, _ = self._read(X)
        self.scaler_: Squasher | None = None
        self.flagged_ = np.empty(0, dtype=np.intp)
        if numbers.shape[1]:
            self.scaler_ = Squasher(self.learn, pooled=len(X.shape) > 2).fit(numbers)
            if self.flag_missing and self.learn and not sparse.issparse(numbers):
                self.flagged_ = np.flatnonzero(np.isnan(numbers).any(axis=0))
        self.vectors_from_ = 0 if self.scaler_ and self.scaler_.is_uniform_ else None
        if self.free_text_:
            n_levels = sum(levels.width for levels in self.levels_.values())
            self.vectors_from_ = numbers.shape[1] + len(self.flagged_) + n_levels
        return self

    def transform(self, X: Any) -> Any:
        """X as float32: sparse if X was, or if its free text becomes sparse."""
        check_is_fitted(self)
        X = as_table(X)
        if X.shape[1] != self.n_features_in_ or tables.column_labels(X):
            validate_data(self, X, reset=False, skip_check_array=True)
        encoded = self.encode(X)
        return encoded.toarray() if isinstance(encoded, OneHotRows) else encoded

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """A name for each output, such as "age", "age_missing", "region_North" or "notes_0"."""
        check_is_fitted(self)
        unnamed = [f"x{j}" for j in range(len(self.decimal_marks_))]
        own = getattr(self, "feature_names_in_", unnamed)
        names = list(own if input_features is None else input_features)
        numeric = [name for name, mark in zip(names, self.decimal_marks_, strict=True) if mark]
        outputs = [*numeric, *(f"{numeric[j]}_missing" for j in self.flagged_)]
        for j, levels in self.levels_.items():
            kept = (*levels.names, "infrequent")[: levels.width]
            outputs += [f"{names[j]}_{level or 'missing'}" for level in kept]
        for j, vectors in self.free_text_.items():
            outputs += [f"{names[j]}_{i}" for i in range(vectors.width)]
        return np.array(outputs, dtype=object)

    def encode(self, X: Any) -> Any:
        """`transform` for a checked table. Without free text, categories stay as `OneHotRows`."""
        X = X if len(X.shape) > 1 else as_table(X)
        numbers, slots = self._read(X)
        if sparse.issparse(numbers) and len(self.flagged_):
            numbers = numbers.toarray()
        table = self.scaler_.transform(numbers) if self.scaler_ else numbers.astype(np.float32)
        if len(self.flagged_):
            table = np.hstack([table, np.isnan(numbers[:, self.flagged_]) * FLAG_SIZE])
        if slots is not None:
            table = OneHotRows(table, slots, [levels.width for levels in self.levels_.values()])
        if not self.free_text_:
            return table.reshape(X.shape) if slots is None and len(X.shape) > 2 else table
        texts = (pair for pair in enumerate(tables.columns(X)) if pair[0] in self.free_text_)
        blocks = [np.asarray(table), *(self.free_text_[j](as_texts(column)) for j, column in texts)]
        if any(map(sparse.issparse, blocks)):
            return sparse.hstack(list(map(sparse.csr_matrix, blocks)), "csr", dtype=np.float32)
        return np.hstack(blocks, dtype=np.float32)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = unpacked(state)
        if "text" not in state:
            from .._compat.models import upgraded_table_encoder

            state = upgraded_table_encoder(state)
        super().__setstate__(state)

    def _decide(self, column: tables.Column, name: str) -> str | None:
        """The column's decimal mark if it should be read as numbers, or None for categories."""
        if not isinstance(column, CellColumn):
            return "."
        if not column.declared_categorical:
            point, comma = (_parse(column, mark) for mark in ".,")
            as_point, as_comma = np.isfinite(point).sum(), np.isfinite(comma).sum()
            if max(as_point, as_comma) >= _NUMERIC_SHARE * np.count_nonzero(~np.isnan(point)):
                if as_comma > as_point:
                    self.notes_.append(f"The text in {name} was read with a decimal comma.")
                    return ","
                differing = column.codes[(point != comma) & (as_point == as_comma)]
                for cell in (column.cells[code] for code in np.unique(differing)):
                    if isinstance(cell, str) and "," in cell:
                        raise ValueError(
                            f"Cannot tell whether the comma in {cell!r}, in {name}, marks decimals "
                            "or thousands. Convert the column to numbers, for instance with "
                            "pandas.read_csv(decimal=',') or (thousands=',')."
                        )
                return "."
        values = column.map(as_category, object)
        values = values[values != ""]
        distinct = len(set(values))
        if distinct > MAX_CATEGORIES or (distinct >= 8 and distinct > 0.8 * len(values)):
            self.notes_.append(
                f"The text in {name} has {distinct:,} distinct values in "
                f"{len(values):,} rows. It may be an ID, a name, or "
                "numbers or dates in an unknown format. Only its most common repeated values "
                f"(fewer than {MAX_CATEGORIES}) are told apart. Drop the column or convert it."
            )
        elif not column.declared_categorical and sum(map(cells.looks_numeric, column.cells)) >= 8:
            self.notes_.append(
                f"Many cells in {name} look like numbers, but it holds too much other text to be "
                f"read as such, so its {distinct} values are categories. Convert it to numbers, or "
                "give it a categorical dtype."
            )
        return None

    def _read(self, X: Any) -> tuple[Any, NDArray[np.int8] | None]:
        """The numeric columns, and the slots of the categorical ones if there are any."""
        if not (self.levels_ or self.times_ or self.free_text_):
            numbers = tables.as_numeric(X)
            if numbers is not None:
                return _finite(numbers, X), None
        if X.shape[0] == 1 and (row := self._read_plain_row(tables.first_row(X))):
            return row
        numeric = [j for j, mark in enumerate(self.decimal_marks_) if mark]
        numbers = np.empty((X.shape[0], len(numeric)))
        slots = np.empty((X.shape[0], len(self.levels_)), dtype=np.int8)
        next_numbers, next_slots = iter(numbers.T), iter(slots.T)
        columns = tables.columns(X.toarray() if sparse.issparse(X) else X)
        for j, (column, mark) in enumerate(zip(columns, self.decimal_marks_, strict=True)):
            if j in self.free_text_:
                continue
            if mark is None:
                next(next_slots)[:] = CellColumn.of(column).map(self.levels_[j].slot, np.int8)
                continue
            values, unread = read_numbers(column, mark, self.times_.get(j))
            next(next_numbers)[:] = values
            if unread is not None:
                warn(
                    f"Text such as {unread[:80]!r} in {tables.column_name(X, j)}, which otherwise "
                    "holds numbers, is treated as missing. Correct those cells, or give the "
                    "column a categorical dtype."
                )
        return _finite(numbers, X, numeric), slots if self.levels_ else None

    def _read_plain_row(self, row: list[Any]) -> tuple[Any, NDArray[np.int8] | None] | None:
        """A faster `_read` for a single row. None if a cell needs the general path."""
        numbers, slots = [], []
        for j, (value, mark) in enumerate(zip(row, self.decimal_marks_, strict=True)):
            plain = isinstance(value, str | float) or cells.is_number(value)
            if j in self.times_ or not (plain or value is None):
                return None
            if j in self.free_text_:
                continue
            if mark is None:
                slots.append(self.levels_[j].slot(read_cell(value)))
            elif (number := as_number(read_cell(value), mark)) is None or math.isinf(number):
                return None
            else:
                numbers.append(number)
        return np.array([numbers], dtype=float), np.array([slots], dtype=np.int8) if slots else None


class NativeCategories(Portable, TransformerMixin, BaseEstimator):
    """``preprocessor="auto"`` for CatBoost, LightGBM and XGBoost, which can split on categories.

    It returns a pandas frame of the same columns, read as `TableEncoder` reads them, but neither
    scaled nor filled in. Each level that occurs twice in `fit` is a category, and missing, rare
    and unseen values share one more. The vectors of free text follow the last column.
    The columns at the positions `declared` are categories even if they hold numbers.
    """

    def __init__(self, declared: tuple[int, ...] = ()) -> None:
        self.declared = declared

    def fit(self, X: Any, y: Any = None) -> Self:
        return self._fit(X, y, None)

    def _fit(self, X: Any, y: Any, groups: NDArray[Any] | None) -> Self:
        self.reader_ = TableEncoder(text="dense")._fit(X, None, groups)
        X = as_table(X, allow_nd=False)
        self.names_ = plain_names(tables.column_labels(X) or range(X.shape[1]))
        self.levels_: dict[int, Levels] = {}
        self.categories_: dict[int, NDArray[Any]] = {}  # what the booster gets for each slot
        for j, column in enumerate(tables.columns(X)):
            if j in self.declared or not self.reader_.decimal_marks_[j]:
                counted = CellColumn.of(column).once_in_each(groups)
                self.levels_[j], self.categories_[j] = _native_levels(counted)
        return self

    def transform(self, X: Any) -> Any:
        import pandas as pd  # only a table with categories needs it

        X, reader, columns = as_table(X, allow_nd=False), self.reader_, {}
        vectors: dict[str, NDArray[np.float32]] = {}
        for j, (name, column) in enumerate(zip(self.names_, tables.columns(X), strict=True)):
            if j in self.levels_:
                slots = CellColumn.of(column).map(self.levels_[j].slot, np.intp)
                columns[name] = pd.Categorical.from_codes(slots, self.categories_[j].tolist())
            else:
                mark = reader.decimal_marks_[j] or "."
                columns[name] = read_numbers(column, mark, reader.times_.get(j))[0]
            if j in reader.free_text_ and j not in self.declared:
                block = reader.free_text_[j](as_texts(column))
                vectors |= {f"{name}__{i}": values for i, values in enumerate(block.T)}
        return pd.DataFrame(columns | vectors)


def read_numbers(
    column: tables.Column, mark: str, recent: bool | None = None
) -> tuple[Floats, str | None]:
    """A column as numbers, and an example of any text that had to be treated as missing.

    `recent` is the column's entry in ``TableEncoder.times_``, if it has one.
    """
    unread = None
    if isinstance(column, CellColumn):
        parse = as_number if recent is None else cells.as_quantity
        parsed = [parse(cell, mark) for cell in column.cells]
        unread = str(column.cells[parsed.index(None)]) if None in parsed else None
        column = np.array(parsed, dtype=np.float64)[column.codes]
    return cells.epoch_seconds(column) if recent else column, unread


def as_numbers_again(X: Any) -> Any:
    """Read any text in X as numbers, for a model that saw only numbers. A frame stays one."""
    if tables.is_numeric(X):
        return X
    numbers = np.empty(X.shape)
    for j, column in enumerate(tables.columns(X)):
        numbers[:, j], unread = read_numbers(column, ".")
        if unread is not None:
            raise ValueError(
                f"X holds {unread!r:.60} in {tables.column_name(X, j)}, where fit saw only "
                "numbers. Replace it with a number, or with NaN if the value is unknown."
            )
    return tables.with_values(X, numbers)


def _finite(numbers: Any, X: Any, positions: list[int] | None = None) -> Any:
    """`numbers`, which are the columns of X at `positions`. Raise if they hold infinity."""
    infinite = np.isinf(numbers.data if sparse.issparse(numbers) else numbers)
    if not infinite.any():
        return numbers
    where = np.nonzero(infinite)[-1][0]
    j = int(numbers.indices[where] if sparse.issparse(numbers) else where)
    raise ValueError(
        f"X contains infinity in {tables.column_name(X, positions[j] if positions else j)}. "
        "Replace it with a finite number, or with NaN if the value is unknown."
    )


def _parse(column: CellColumn, mark: str) -> Floats:
    """Each row's number, or infinity where the cell is not one."""
    return column.map(lambda cell: np.inf if (number := as_number(cell, mark)) is None else number)


def plain_names(labels: Iterable[object]) -> list[str]:
    """Column names that every booster accepts. Those that are acceptable stay as they are."""
    names = [_REFUSED_IN_NAMES.sub("_", str(label)) for label in labels]
    counts = Counter(name.replace(" ", "_") for name in names)  # as LightGBM compares them
    return [f"{n}_{j}" if counts[n.replace(" ", "_")] > 1 else n for j, n in enumerate(names)]


def _native_levels(column: CellColumn) -> tuple[Levels, NDArray[Any]]:
    """A column's levels, and the category that stands for each, in the user's spelling."""
    counts: Counter[str] = Counter()
    spelt: dict[str, Any] = {}
    for cell, given, count in zip(column.cells, column.spellings, column.counts(), strict=True):
        counts[name := as_category(cell)] += count
        spelt.setdefault(name, given if isinstance(given, str) else cell)
    kept = [name for name, count in counts.items() if name and count > 1]
    if all(isinstance(spelt[name], float) and re.fullmatch(r"-?\d{1,9}", name) for name in kept):
        kept.sort(key=int)
        categories = np.array([*map(int, kept), max(map(int, kept), default=0) + 1])
    else:
        kept.sort()
        words = [spelt[name] if isinstance(spelt[name], str) else name for name in kept]
        # XGBoost 3.2 garbles categories that are not ASCII.
        categories = np.array([w.encode("unicode_escape").decode() for w in (*words, "")], object)
    numerals = ((as_number(name), name) for name in kept if isinstance(spelt[name], str))
    by_number = {n: name for n, name in numerals if n is not None and np.isfinite(n)}
    return Levels.named(kept, {"", *counts} - {*kept}, by_number), categories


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

    def fit(self, X: Any, y: Any = None) -> "Squasher":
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
    def _fit_dense(self, columns: Floats) -> None:
        ordered = np.sort(np.ascontiguousarray(columns), axis=1)  # NaN sorts last
        present = ~np.isnan(ordered)
        count = np.maximum(present.sum(axis=1), 1)
        np.copyto(ordered, 0, where=~present)

        def at(rank: NDArray[np.intp] | int) -> Floats:
            return ordered[np.arange(len(ordered)), rank]

        def mean(values: NDArray[Any]) -> Floats:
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
    def _map(values: NDArray[Any], table: Floats) -> NDArray[np.float32]:
        low, high, gain, offset = table[2:].astype(np.float32)
        z = np.empty(values.shape, dtype=np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            np.multiply(values - table[0], table[1], out=z, casting="same_kind")
        z = arcsinh(np.minimum(np.maximum(z, low, out=z), high, out=z))
        z *= gain
        z -= offset
        z[np.isnan(z)] = 0
        return z


def _holds_unit_vectors(X: Any) -> bool:
    """Whether the rows are embeddings or TF-IDF, which a scale for each column would distort."""
    if X.shape[1] < _LEAST_VECTOR_WIDTH:
        return False
    few = tables.thin(X, _MEASURED_ROWS).astype(np.float64)
    squares = few.power(2) if sparse.issparse(few) else np.square(few.clip(-2, 2))
    lengths = np.ravel(squares.sum(axis=1))
    is_unit = np.abs(lengths - 1) < 0.01
    return bool(np.all(is_unit | (lengths == 0)) and 0 < abs(few.sum(axis=1)).max() != 1)


def _pull_in_far_values(ordered: Floats) -> None:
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


def _median_distance(values: Floats, middle: float) -> float:
    """The median distance from `middle` of the values that differ from it; else infinity."""
    distances = np.sort(np.abs(values[values != middle] - middle))
    return float(distances[(len(distances) - 1) // 2]) if len(distances) else np.inf


def _count_past_a_jump(distances: Floats, least: float, most: float) -> int:
    """Count the outliers that end these sorted distances: at most `most`, all beyond `least`."""
    jumps = np.flatnonzero(distances[1:] / _JUMP > np.maximum(distances[:-1], least))
    counts = len(distances) - 1 - jumps
    return int(counts[counts <= most].max(initial=0))


def _core_of_heavy_tails(ordered: Floats, spread: float) -> tuple[float, float] | None:
    """The centre and width of the densest quarter of the values, if the tails are heavy.

    Scaled to that width, asinh acts like a logarithm, and keeps values of every size apart.
    """
    if spread <= _HEAVY * _median_distance(ordered, ordered[len(ordered) // 2]):
        return None
    distinct = np.unique(ordered)
    step = max(len(distinct) // 4, 1)
    start = np.argmin(distinct[step:] - distinct[:-step])
    return distinct[start + step // 2], (distinct[start + step] - distinct[start]) / 2
