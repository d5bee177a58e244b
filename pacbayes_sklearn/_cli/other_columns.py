"""What a file's other columns reveal: cases that are in it twice, and change over time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._certify.observations import errors_of, one_of_each_group
from .._evidence.caveats import Caveat
from .._guards.drift import drift_caveats
from ..metrics._sample import Array, Sample
from .sheet import Column, number

_FEW, _MANY_REPEATS = 5, 0.1  # of the rows
_MOST_ROWS_A_CASE = 20  # on average, for a column to name cases and not kinds of case


def caveats_from(
    others: Iterable[Column], answers: Sequence[Column], sample: Sample
) -> list[Caveat]:
    """At most one caveat of each kind. `answers` are the labels, predictions and losses."""
    rows = np.flatnonzero(one_of_each_group(sample))
    answer_codes = _codes(zip(*(column.cells for column in answers), strict=True))
    outcomes = _outcomes(sample, rows)
    repeats: list[Caveat] = []
    drift: list[Caveat] = []
    for column in others:
        if answers and not repeats:
            repeats = _repeated_cases(column, answer_codes, rows)
        if not drift:
            table = np.array([cell or None for cell in column.cells], dtype=object)[:, None]
            drift = [
                Caveat("drift", caveat.text.replace("column 0", f"column {column.name!r}"))
                for caveat in drift_caveats(table, outcomes)
            ]
    return [*repeats, *drift]


def _outcomes(sample: Sample, rows: Array) -> dict[str, tuple[Array, Array]]:
    if sample.labelled is not None:
        if sample.judge is None:  # the labelled rows are no random sample
            return {}
        rows = rows[sample.labelled[rows]]
    if sample.predicted is None:
        return {"outcomes": (rows, sample.y[rows])}
    errors = errors_of(sample.y[rows], sample.predicted[rows], bool(sample.classes))
    return {"labels": (rows, sample.y[rows]), "errors": (rows, errors)}


def _codes(values: Iterable[Any]) -> Array:
    index: dict[Any, int] = {}
    return np.array([index.setdefault(value, len(index)) for value in values], dtype=np.int64)


def _repeated_cases(column: Column, answers: Array, rows: Array) -> list[Caveat]:
    """Rows that share a value here are one case if their answers agree far beyond chance.

    Equal rows alone prove nothing, since a file with few columns has many.
    """
    cases, answers = _codes(column.cells)[rows], answers[rows]
    n_rows, n_cases = len(rows), len(np.unique(cases))
    if n_rows - n_cases < max(_FEW, _MANY_REPEATS * n_rows):
        return []
    if n_cases < max(_MOST_ROWS_A_CASE, n_rows / _MOST_ROWS_A_CASE):
        return []
    if all(0 <= number(cell.replace(",", ".")) <= 1 for cell in set(column.cells)):
        return []  # a rounded score settles the answers too

    def n_disagreements(answers: Array) -> int:
        return len(np.unique(cases * (answers.max() + 1) + answers)) - n_cases

    by_chance = n_disagreements(np.random.default_rng(0).permutation(answers))
    if by_chance < _FEW or n_disagreements(answers) > by_chance / 20:
        return []
    caveat = (
        f"{n_rows - n_cases:,} of the {n_rows:,} rows look like copies: they repeat an earlier "
        f"row's value in column {column.name!r}, and its answers. If they are the same cases, the "
        "certificate claims too much. Delete the copies, or pass that column as --groups."
    )
    return [Caveat("repeated_cases", caveat)]
