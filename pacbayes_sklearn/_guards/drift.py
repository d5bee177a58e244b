"""Noticing that a table changes over its own dates, so that later rows may differ from it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from .._data.cells import as_quantity, is_date, is_missing, read_cell
from .._evidence.caveats import Caveat
from ..bounds._numerics import Floats

# From a plural such as "labels" to some independent rows, and a class or a quantity for each.
Outcomes = Mapping[str, tuple[NDArray[np.intp], NDArray[Any]]]

_FALSE_ALARM = 1e-5  # for each of the few tests on a column
_PERIODS = (3, 12)  # a few long periods show a slow change, and many short ones a sudden change
_LEAST_CHANGE = 0.25  # in a period's rate of some outcome, relative to its overall rate
_LEAST_EXPECTED = 10  # rows of an outcome in a period
_MOST_ROWS, _MOST_PARSED = 500_000, 50_000  # beyond these, evenly spaced rows are tested
_YEAR, _DAY = r"((?:19|20)\d\d)", r"([0-3]?\d)"
_YEAR_FIRST = re.compile(rf"{_YEAR}(?:[-/.]([01]?\d)(?:[-/.]{_DAY}\b.*)?|[01]\d[0-3]\d)")
_YEAR_LAST = re.compile(rf"{_DAY}[-/.]{_DAY}[-/.]{_YEAR}\b.*")
_BIRTH = re.compile(r"birth|(?<![a-z])(dob|born)(?![a-z])", re.IGNORECASE)


def drift_caveats(X: Any, outcomes: Outcomes) -> list[Caveat]:
    """A doubt if one of `outcomes` clearly changes with the dates in a table or its index."""
    return next(filter(None, (drift_in_column(*own, outcomes) for own in _date_columns(X))), [])


def drift_in_column(
    name: str | None, values: Any, codes: NDArray[np.integer] | None, outcomes: Outcomes
) -> list[Caveat]:
    """The same for one column of dates, or for the index if `name` is None.

    Its rows hold ``values[codes]``, where a negative code is an empty cell. Without codes, they
    hold `values` itself, which must be an array of numbers or of NumPy dates.
    """
    limit = _MOST_ROWS if codes is None or len(values) <= _MOST_PARSED else _MOST_PARSED
    for what, (rows, outcome) in outcomes.items():
        step = 1 + len(rows) // limit
        rows, outcome = rows[::step], outcome[::step]
        if codes is None:
            times = np.where(np.isnan(values[rows]), np.nan, values[rows].astype(np.float64))
        else:
            used, which = np.unique(codes[rows], return_inverse=True)
            times = _times([values[i] if i >= 0 else None for i in used.tolist()])[which]
        if _changes(outcome[np.isfinite(times)], times[np.isfinite(times)]):
            place = "the index" if name is None else f"column {name!r}"
            caveat = (
                f"The {what} change clearly with the dates in {place}. If those say when a "
                "row arose, later rows do not come from the same source, and the certificate "
                "does not cover them. Test on the newest rows, and keep a CertificateMonitor."
            )
            return [Caveat("drift", caveat)]
    return []


def holds_dates(name: str, cells: Sequence[object]) -> bool:
    """Whether most of a column's first cells are dates. A date of birth is only a feature."""
    filled = [c for c in cells[:256] if (c if isinstance(c, str) else not is_missing(c))]
    return 2 * sum(map(_reads_as_date, filled)) > len(filled) and not _BIRTH.search(name)


def _reads_as_date(cell: object) -> bool:
    text = str(cell).strip().removesuffix(".0")
    return is_date(cell) or bool(_YEAR_FIRST.fullmatch(text) or _YEAR_LAST.fullmatch(text))


def _date_columns(X: Any) -> Iterator[tuple[Any, Any, NDArray[np.intp] | None]]:
    """The name, values and codes of each column of dates."""
    from .._data import tables  # slow to import, and the command line has no need of it

    if getattr(getattr(getattr(X, "index", None), "dtype", None), "kind", "") == "M":
        yield None, X.index.values, None
    labels = tables.column_labels(X)
    if len(X.shape) != 2 or (labels is None and tables.is_numeric(X)):
        return
    for j, example in enumerate(tables.examples(X)):
        name = labels[j] if labels else j
        if holds_dates(str(name), [example]):
            column = tables.column(X, j)
            if isinstance(column, tables.CellColumn):
                yield name, column.cells, column.codes
            # A column of amounts may start with one that reads as 20240131.
            elif is_date(example) or 19e6 < np.nanmin(column) <= np.nanmax(column) < 21e6:
                yield name, column, None


def _times(cells: list[object]) -> Floats:
    """Numbers in the order of time. The month comes before the day unless it would exceed 12."""
    parts = np.full((len(cells), 3), np.nan)
    for i, cell in enumerate(map(read_cell, cells)):
        if match := _YEAR_LAST.fullmatch(str(cell)):
            parts[i] = match[3], match[1], match[2]
        elif (number := as_quantity(cell)) is not None:
            parts[i] = number, 0, 0
        elif match := _YEAR_FIRST.fullmatch(str(cell)):
            parts[i] = match[1], match[2], match[3] or 1
    return parts @ ([416, 1, 32] if (parts[:, 1] > 12).any() else [416, 32, 1])


def _changes(outcome: NDArray[Any], times: Floats) -> bool:
    """Whether a chi-squared test finds the outcome's rates far from equal across periods."""
    if len(times) < 2 * _LEAST_EXPECTED:
        return False
    distinct, kinds = np.unique(outcome, return_inverse=True)
    if outcome.dtype.kind == "f" and len(distinct) > 20:  # a quantity is low, middle or high
        kinds = (3 * _ranks(outcome)).astype(np.intp)
    ranks, n_kinds = _ranks(times), kinds.max() + 1
    for n_periods in _PERIODS:
        cells = (n_periods * ranks).astype(np.intp) * n_kinds + kinds
        table = np.bincount(cells, minlength=n_periods * n_kinds).reshape(n_periods, -1)
        table = table[table.sum(axis=1) >= len(times) / (4 * n_periods)]
        is_rare = table.sum(axis=0) < _LEAST_EXPECTED * len(table)
        table = np.c_[table[:, ~is_rare], table[:, is_rare].sum(axis=1)]
        table = table[:, table.sum(axis=0) >= _LEAST_EXPECTED * len(table) / 2]
        if min(table.shape) > 1 and table.sum(axis=1).all():
            expected = np.outer(table.sum(axis=1), table.sum(axis=0) / table.sum())
            change, freedom = table / expected - 1, (len(table) - 1) * (table.shape[1] - 1)
            p_value = chdtrc(freedom, (expected * change**2).sum())
            if p_value < _FALSE_ALARM and np.abs(change).max() > _LEAST_CHANGE:
                return True
    return False


def _ranks(values: NDArray[Any]) -> Floats:
    """Each value's rank as a share in [0, 1). Equal values get their average rank."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - (counts + 1) / 2) / len(values))[which]
