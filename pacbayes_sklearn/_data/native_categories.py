"""``preprocessor="auto"`` for CatBoost, LightGBM and XGBoost, which split on categories."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin

from .._portable import Portable
from . import tables
from .cells import as_category, as_number
from .documents import as_documents, as_texts
from .encoder import TableEncoder, read_numbers
from .levels import Levels
from .validation import check_table

_REFUSED_IN_NAMES = re.compile(r'[][<{}":,\x00-\x1f]|^$')  # by LightGBM or XGBoost


class NativeCategories(Portable, TransformerMixin, BaseEstimator):
    """The same columns in the same order, as a pandas frame of numbers and categories.

    Cells are read as `TableEncoder` reads them, but nothing is scaled or filled in. A column's
    categories are the levels that occur twice in the rows given to `fit`, and one more for all
    else: gaps, rare levels and unseen ones. Free text adds its vectors after the last column.

    Parameters
    ----------
    declared : tuple of int, default=()
        The positions of columns that are categories even if they hold numbers.

    Attributes
    ----------
    reader_ : TableEncoder
        Knows which columns hold numbers, and how they are spelt.
    levels_ : dict
        From each categorical column's position to its `Levels`.
    categories_ : dict
        From the same positions to the value that the model gets for each slot of those.
    """

    def __init__(self, declared: tuple[int, ...] = ()) -> None:
        self.declared = declared

    def fit(self, X: Any, y: Any = None) -> Self:
        self.reader_ = TableEncoder(text="dense").fit(X)
        X = _as_table(X)
        self.names_ = plain_names(tables.column_labels(X) or range(X.shape[1]))
        self.levels_: dict[int, Levels] = {}
        self.categories_: dict[int, NDArray[Any]] = {}
        for j, column in enumerate(tables.columns(X)):
            if j in self.declared or not self.reader_.decimal_marks_[j]:
                self.levels_[j], self.categories_[j] = _levels(tables.CellColumn.of(column))
        return self

    def transform(self, X: Any) -> Any:
        import pandas as pd  # only a table with categories needs it

        X, reader, columns = _as_table(X), self.reader_, {}
        vectors: dict[str, Any] = {}
        for j, (name, column) in enumerate(zip(self.names_, tables.columns(X), strict=True)):
            if j in self.levels_:
                slots = tables.CellColumn.of(column).map(self.levels_[j].slot, np.intp)
                columns[name] = pd.Categorical.from_codes(slots, self.categories_[j].tolist())
            else:
                mark = reader.decimal_marks_[j] or "."
                columns[name] = read_numbers(column, mark, reader.times_.get(j))[0]
            if j in reader.free_text_ and j not in self.declared:
                block = reader.free_text_[j](as_texts(column))
                vectors |= {f"{name}__{i}": values for i, values in enumerate(block.T)}
        return pd.DataFrame(columns | vectors)


def _as_table(X: Any) -> Any:
    documents = as_documents(X)
    return check_table(X) if documents is None else documents[:, None]


def plain_names(labels: Iterable[object]) -> list[str]:
    """Column names that every booster accepts. Those that are acceptable stay as they are."""
    names = [_REFUSED_IN_NAMES.sub("_", str(label)) for label in labels]
    counts = Counter(name.replace(" ", "_") for name in names)  # as LightGBM compares them
    return [f"{n}_{j}" if counts[n.replace(" ", "_")] > 1 else n for j, n in enumerate(names)]


def _levels(column: tables.CellColumn) -> tuple[Levels, NDArray[Any]]:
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
