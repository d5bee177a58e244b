"""Reading ``by=``: one column or several, by value or by name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe

from .._data import tables
from .._data.split import Indices
from .._data.validation import alike, check_column
from .._evidence.caveats import Caveat

MAX_SUBGROUPS = 1000


class Subgroups(NamedTuple):
    names: tuple[str, ...]
    of_row: Indices  # an index into `names`
    caveats: tuple[Caveat, ...] = ()


def columns_of(by: Any, X: Any, n_rows: int) -> list[Any]:
    """The columns that `by` holds, or names among those of X."""
    labels = (X is not None and tables.column_labels(X)) or []
    is_list = isinstance(by, list | tuple)
    if isinstance(by, str) or (
        is_list and len(by) != n_rows and all(isinstance(n, str) for n in by)
    ):
        names = [by] if isinstance(by, str) else list(by)
        if not names or not set(names) <= set(labels):
            raise ValueError(f"by={by!r:.80} is no column of X. Pass one, or each row's subgroup.")
        return [nw.from_native(X)[name].to_native() for name in names]
    if is_into_dataframe(by):
        return [column.to_native() for column in nw.from_native(by).iter_columns()]
    if isinstance(by, Mapping):
        return list(by.values())
    if is_list and len(by) != n_rows and all(np.ndim(column) == 1 for column in by):
        return list(by)
    if np.ndim(by) == 2:
        return [column.tolist() for column in np.array(by, dtype=object).T]
    return [by]


def read_subgroups(columns: list[Any], n_rows: int) -> Subgroups:
    """Several columns give a subgroup for each combination that occurs."""
    first, *others = each = [_read(column, n_rows) for column in columns]
    if not others:
        return first
    found, of_row = np.unique([own.of_row for own in each], axis=1, return_inverse=True)
    _check_count(found.shape[1])
    names = tuple(
        ", ".join(own.names[i] for own, i in zip(each, row, strict=True)) for row in found.T
    )
    if len(set(names)) < len(names):
        raise ValueError('Two subgroups of by= read alike when joined by ", ". Rename them.')
    return Subgroups(names, of_row.ravel(), tuple(c for own in each for c in own.caveats))


def _read(column: Any, n_rows: int) -> Subgroups:
    """A categorical dtype's unused levels are subgroups too."""
    values = check_column(column, "by", n_rows)
    declared = getattr(getattr(column, "dtype", None), "categories", None)
    if declared is not None and hasattr(column, "cat" if hasattr(column, "iloc") else "codes"):
        levels, of_row = list(declared), np.asarray(getattr(column, "cat", column).codes)
    else:
        distinct, of_row = np.unique(values, return_inverse=True)
        if distinct.dtype.kind in "mM" and "n" in np.datetime_data(distinct.dtype)[0]:
            distinct = distinct.astype(f"{distinct.dtype.kind}8[us]")  # nanoseconds list as numbers
        levels = distinct.tolist()
    _check_count(len(levels))
    names = tuple(map(str, levels))
    if len(set(names)) < len(names):
        raise ValueError(
            "Two values of by= differ, but read alike as text. Bin them, or rename them."
        )
    if not (pair := alike(np.array(levels, dtype=object))):
        return Subgroups(names, of_row)
    caveat = (
        f"The subgroups {pair} differ only in case or spaces, and are kept apart. If they are one, "
        "clean by=, as with .str.strip().str.lower()."
    )
    return Subgroups(names, of_row, (Caveat("warning", caveat),))


def _check_count(n_subgroups: int) -> None:
    if n_subgroups > MAX_SUBGROUPS:
        raise ValueError(
            f"by has {n_subgroups:,} distinct values; the limit is {MAX_SUBGROUPS:,}. If it is a "
            "quantity, bin it. If it marks rows that belong together, pass it as groups=."
        )
