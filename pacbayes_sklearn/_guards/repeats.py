"""Noticing cases that stand in a table more than once, so that its rows are not independent."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._data.cells import as_number
from .._evidence.caveats import Caveat
from .drift import holds_dates

Codes = NDArray[np.integer]
Hashes = NDArray[np.uint64]

_FEW_COPIES, _MANY_COPIES = 5, 0.1  # a count, and a share of the rows
_MANY_VALUES = 20  # so many distinct values do not all repeat alike by chance
_MOST_ROWS_A_CASE = 20  # on average; a column with more rows for each value names categories

_ID = r"(id|uu?id|guid)"
_CASE = (
    r"(case|patient|person|participant|customer|client|user|account|question|prompt|problem"
    r"|example|sample|record|document|doc|image|file|transaction)"
)
_NAMES_A_CASE = re.compile(
    rf"{_ID}|[pq]id|{_CASE}|(.* )?{_CASE} ?({_ID}|key|no|nr|number|name|idx|index)"
    rf"|(task|item|subject|order|row|ticket) ?{_ID}"
)
_NAMES_AN_ID = re.compile(rf".* {_ID}|{_ID} .*")
_NAMES_A_CATEGORY = re.compile(
    r"\b(class|label|target|pred\w*|category|type|intent|topic|segment|model|run|fold|batch|zip"
    r"|post\w*code|city|state|region|country|store|shop|branch|product|date|day|has|is)\b"
)


def repeated_rows(row_hashes: Hashes, label_codes: Codes, X: Any = None) -> list[Caveat]:
    """A doubt if rows repeat as after a join or oversampling; a remark if many merely repeat.

    Natural duplicates are a few common rows, or fill a table that has few possible rows. `X`, the
    table behind the hashes, shows whether it is such a table.
    """
    # With the label in a hash's lowest bits, one sort counts the copies in every class.
    low_bits = np.uint64(2 ** int(label_codes.max(initial=0)).bit_length() - 1)
    hashes = row_hashes ^ (row_hashes >> np.uint64(32))
    keys, counts = np.unique(hashes & ~low_bits | label_codes.astype(np.uint64), return_counts=True)
    n_rows, n_copies = len(hashes), len(hashes) - len(keys)
    if n_copies < _FEW_COPIES:
        return []
    labels = (keys & low_bits).astype(np.intp)
    sizes, n_repeated = np.bincount(labels, counts), np.bincount(labels, counts > 1)
    repeated = n_repeated / np.maximum(np.bincount(labels), 1)  # of each class's distinct rows
    # One class is nearly all copies, though a class with about as many rows has hardly any.
    about_as_many = 1.5 * sizes[repeated < 0.2].max(initial=0)
    is_oversampled = (repeated > 0.8) & (n_repeated >= _MANY_VALUES) & (sizes <= about_as_many)
    is_widespread = (repeated >= 0.2) & (n_repeated >= _FEW_COPIES)
    found = f"{n_copies:,} of the {n_rows:,} rows are exact copies of other rows"
    cure = "Delete the copies, pass groups=, or resample inside preprocessor=."
    if (
        _are_all_multiples(counts)
        or is_oversampled.any()
        or (is_widespread.any() and X is not None and _is_too_detailed_to_recur(X, row_hashes))
    ):
        reason = "as after a join or oversampling. Unless they are separate cases"
        return [Caveat("repeated_cases", f"{found}, {reason}, the bound is too small. {cure}")]
    if n_copies < _MANY_COPIES * n_rows:
        return []
    reason = "That is harmless if they occur naturally. If they come from a join or oversampling"
    return [Caveat("warning", f"{found}. {reason}, the bound is too small. {cure}")]


def repeated_ids(
    name: str, codes: Codes, outcome_codes: Codes | None = None, is_text: bool = False
) -> list[Caveat]:
    """A doubt if this column identifies cases, and many occur more than once.

    `codes` number the column's values from 0, and are negative where it is empty. A column whose
    name does not suggest an ID counts as one if rows that share a value have the same outcome.
    """
    is_filled = codes >= 0
    codes = codes[is_filled]
    counts = np.bincount(codes)
    counts = counts[counts > 0]
    n_copies = len(codes) - len(counts)
    if n_copies < max(_FEW_COPIES, _MANY_COPIES * len(is_filled)):
        return []
    names_a_case, names_an_id = _read_name(name)
    has_many_values = len(counts) >= max(_MANY_VALUES, len(codes) / _MOST_ROWS_A_CASE)
    is_id = (names_a_case and len(counts) >= _MANY_VALUES / 2) or (names_an_id and has_many_values)
    # A number, such as a rounded score, may well settle the outcome without being an ID.
    could_be_id = has_many_values and (is_text or _are_all_multiples(counts))
    if not is_id and could_be_id and outcome_codes is not None:
        is_id = _settles_the_outcome(codes, outcome_codes[is_filled])
    if not is_id:
        return []
    caveat = (
        f"{n_copies:,} of the {len(is_filled):,} rows repeat an earlier row's value in column "
        f"{name!r}. If they are about the same cases, the bound is too small. Delete the copies, "
        "or pass that column as the groups."
    )
    return [Caveat("repeated_cases", caveat)]


def repeats_in_table(
    X: Any, row_hashes: Hashes, label_codes: Codes, rows: NDArray[np.intp]
) -> list[Caveat]:
    """Both checks on these `rows` of a table. The hashes and the codes are of all its rows."""
    from .._data import tables  # slow to import, and the command line has no need of it

    if len(rows) < len(row_hashes):
        X, row_hashes, label_codes = tables.take(X, rows), row_hashes[rows], label_codes[rows]
    caveats = repeated_rows(row_hashes, label_codes, X)
    for j, name in enumerate(map(str, tables.column_labels(X) or ())):
        if any(_read_name(name)) and not any(c.name == "repeated_cases" for c in caveats):
            column = tables.CellColumn.of(tables.column(X, j))
            is_empty = column.map(lambda cell: cell is None, bool)
            caveats = repeated_ids(name, np.where(is_empty, -1, column.codes)) or caveats
    return caveats


def could_matter(name: str, cells: Sequence[object]) -> bool:
    """Whether a column with these first few thousand cells could hold IDs or dates."""
    if any(_read_name(name)) or holds_dates(name, cells):
        return True
    counts = Counter(cell for cell in cells if cell not in (None, ""))
    if len(counts) < max(_MANY_VALUES, len(cells) / _MOST_ROWS_A_CASE):
        return False
    has_fractions = any((as_number(str(cell).replace(",", ".")) or 0) % 1 > 0 for cell in counts)
    # The copies of the last value may go on beyond these cells.
    return not has_fractions or _are_all_multiples(np.array([*counts.values()][:-1]))


def _read_name(name: str) -> tuple[bool, bool]:
    """Whether a column's name says that it identifies cases, and whether it is some other ID."""
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()
    says_id = _NAMES_AN_ID.fullmatch(words) and not _NAMES_A_CATEGORY.search(words)
    return bool(_NAMES_A_CASE.fullmatch(words)), bool(says_id)


def _are_all_multiples(counts: Codes) -> bool:
    """Whether the counts share a factor, which those of a random sample almost never do."""
    return len(counts) >= _MANY_VALUES and counts.min() > 1 and np.gcd.reduce(counts) > 1


def _settles_the_outcome(codes: Codes, outcomes: Codes) -> bool:
    """Whether rows with one code always have one outcome, though other rows often differ."""
    outcome_of = np.zeros(codes.max() + 1, dtype=outcomes.dtype)
    outcome_of[codes] = outcomes
    if not np.array_equal(outcome_of[codes], outcomes):
        return False
    n_values, sizes = np.count_nonzero(np.bincount(codes)), np.bincount(outcomes)
    by_chance = (len(codes) - n_values) * (1 - np.square(sizes / len(codes)).sum())
    # With a value for each outcome, the column is only another name for the label.
    return bool(by_chance >= _MANY_VALUES and n_values > np.count_nonzero(sizes))


def _is_too_detailed_to_recur(X: Any, row_hashes: Hashes) -> bool:
    """Whether half of the columns tell the distinct rows apart, and the others vary as well."""
    from .._data import identity, tables

    X = tables.take(X, np.unique(row_hashes, return_index=True)[1])
    if (numbers := tables.as_numeric(X)) is None:
        numbers = np.column_stack([getattr(own, "codes", own) for own in tables.columns(X)])
    fewer, more = sorted(len(np.unique(identity.hash_rows(numbers[:, k::2]))) for k in (0, 1))
    return fewer >= _MANY_VALUES and more >= 0.9 * X.shape[0]
