"""Noticing that a table changes over its own dates, so that later rows may differ from it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from .._data import tables
from .._data.cells import as_quantity, is_date
from .._data.split import Indices
from .._evidence.caveats import Caveat

_FALSE_ALARM = 1e-5  # for each of the few tests on a column
_PERIODS = (3, 12)  # few show a slow change, and many a late or short one
_LEAST_CHANGE = 0.25  # of some outcome's overall rate
_LEAST_EXPECTED = 10  # rows of an outcome in a period
_YEAR_FIRST = re.compile(
    r"((?:19|20)\d\d)(?:[-/.]([01]?\d)(?:[-/.]([0-3]?\d)\b.*)?|([01]\d)([0-3]\d))"
)
_YEAR_LAST = re.compile(r"([0-3]?\d)[-/.]([0-3]?\d)[-/.]((?:19|20)\d\d)\b.*")


def drift_caveats(X: Any, outcomes: Mapping[str, tuple[Indices, NDArray[Any]]]) -> list[Caveat]:
    """A caveat if one of `outcomes` clearly moves with a date.

    Each is some independent rows of X, with a label, a loss or a quantity for each.
    """
    for column, times in _date_columns(X):
        for name, (rows, outcome) in outcomes.items():
            if _moves(outcome, times[rows]):
                caveat = (
                    f"The {name} change clearly with the dates in {column}. If those say when a "
                    "row arose, later rows do not come from the same source, and the certificate "
                    "does not cover them. Test on the newest rows, and keep a CertificateMonitor."
                )
                return [Caveat("drift", caveat)]
    return []


def _date_columns(X: Any) -> Iterator[tuple[str, NDArray[np.float64]]]:
    """Each column of dates, as numbers in the order of time."""
    if getattr(getattr(getattr(X, "index", None), "dtype", None), "kind", "") == "M":
        yield "the index", np.where(X.index.isna(), np.nan, X.index.asi8)
    if len(X.shape) != 2 or (tables.column_labels(X) is None and tables.is_numeric(X)):
        return
    for j, example in enumerate(tables.examples(X)):
        text = str(example).strip().removesuffix(".0")
        if is_date(example) or _YEAR_FIRST.fullmatch(text) or _YEAR_LAST.fullmatch(text):
            column = next(islice(tables.columns(X), j, None))
            if isinstance(column, tables.CellColumn):
                yield tables.column_name(X, j), _times(column.cells)[column.codes]
            # A column of amounts may start with one that reads as 20240131.
            elif is_date(example) or 19e6 < np.nanmin(column) <= np.nanmax(column) < 21e6:
                yield tables.column_name(X, j), column


def _times(cells: list[Any]) -> NDArray[np.float64]:
    parts = np.full((len(cells), 3), np.nan)
    for i, cell in enumerate(cells):
        if match := _YEAR_LAST.fullmatch(str(cell)):
            parts[i] = match[3], match[1], match[2]
        elif (number := as_quantity(cell)) is not None:
            parts[i] = number, 0, 0
        elif match := _YEAR_FIRST.fullmatch(cell):
            parts[i] = match[1], match[2], match[3] or 1
    return parts @ ([416, 1, 32] if (parts[:, 1] > 12).any() else [416, 32, 1])


def _moves(outcome: NDArray[Any], times: NDArray[np.float64]) -> bool:
    outcome, times = outcome[np.isfinite(times)], times[np.isfinite(times)]
    if len(times) < 2 * _LEAST_EXPECTED:
        return False
    is_quantity = outcome.dtype.kind == "f" and len(np.unique(outcome)) > 20
    kinds = _ranked_bins(outcome, 3) if is_quantity else outcome
    for n_periods in _PERIODS:
        table = stats.contingency.crosstab(_ranked_bins(times, n_periods), kinds).count
        table = table[table.sum(axis=1) >= len(times) / (4 * n_periods)]
        is_rare = table.sum(axis=0) < _LEAST_EXPECTED * len(table)
        table = np.c_[table[:, ~is_rare], table[:, is_rare].sum(axis=1)]
        table = table[:, table.sum(axis=0) >= _LEAST_EXPECTED * len(table) / 2]
        if min(table.shape) > 1 and table.sum(axis=1).all():
            test = stats.chi2_contingency(table)
            change = np.abs(table / test.expected_freq - 1).max()
            if test.pvalue < _FALSE_ALARM and change > _LEAST_CHANGE:
                return True
    return False


def _ranked_bins(values: NDArray[Any], n_bins: int) -> NDArray[Any]:
    return (stats.rankdata(values) - 1) * n_bins // len(values)
