"""Noticing that rows are no independent random sample.

A case may stand in a table more than once, the table may change over its own dates, or the rows
with true labels may not have been picked at random.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, gammaln

from .._data.cells import as_number, as_quantity, is_date, is_missing, read_cell
from .._evidence.caveats import Caveat
from ..bounds._numerics import Floats
from ..metrics._costs import Cost
from ..metrics._derived import innermost
from ..metrics._errors import F1, Recall
from ..metrics._sample import Array, Mask, Sample
from ..metrics._study import Study

Codes = NDArray[np.integer]
Hashes = NDArray[np.uint64]

_FEW_COPIES, _MANY_COPIES = 5, 0.1  # a count, and a share of the rows
_MANY_VALUES = 20  # so many distinct values do not all repeat alike by chance
_MOST_ROWS_A_CASE = 20  # on average; a column with more rows for each value names categories

_ID = r"(id|uu?id|guid)"
_CASE = (
    r"(case|mrn|patient|person|participant|customer|client|user|account|question|prompt|problem"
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
    is_clear = _are_all_multiples(counts) or is_oversampled.any()
    can_tell = is_widespread.any() and X is not None
    if is_clear or (can_tell and _is_too_detailed_to_recur(X, row_hashes)):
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


def repeated_scores(scores: Floats) -> list[Caveat]:
    """A doubt if scores that are too irregular to be rounded all recur equally often."""
    values, counts = np.unique(scores, return_counts=True)
    if not _are_all_multiples(counts) or len(set(np.diff(values).round(9))) < len(values) / 2:
        return []
    found = f"The {len(scores):,} rows have only {len(values):,} scores, repeated as by a join."
    return [Caveat("repeated_cases", f"{found} Delete the copies, or pass groups=.")]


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


# From a plural such as "labels" to some independent rows, and a class or a quantity for each.
Outcomes = Mapping[str, tuple[NDArray[np.intp], NDArray[Any]]]

_DRIFT_FALSE_ALARM = 1e-5  # for each of the few tests on a column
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
            if p_value < _DRIFT_FALSE_ALARM and np.abs(change).max() > _LEAST_CHANGE:
                return True
    return False


def _ranks(values: NDArray[Any]) -> Floats:
    """Each value's rank as a share in [0, 1). Equal values get their average rank."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - (counts + 1) / 2) / len(values))[which]


_PICKED_FALSE_ALARM = 5e-4  # for each trait that is compared, and each direction
_MANY_FLAGGED = 30  # rows

FLAGGED_ROWS_ONLY = Caveat(
    "labels_not_random",
    "The model flagged every one of these rows. If rows were labelled because they were flagged, "
    "none of its misses can be among them, and a recall, F1 score or cost flatters it. Label a "
    "random sample of all rows.",
)
FLAGGED_SO_FAR = Caveat("labels_not_random", f"{FLAGGED_ROWS_ONLY.text} It may be chance, so far.")


def flagged_rows_only(study: Study, sample: Sample) -> tuple[int, list[Caveat]]:
    """`Study.n_flagged` after these rows, and a doubt if that would hide the model's misses."""
    for metric in map(innermost, study.metrics):
        if isinstance(metric, Recall | F1) or (isinstance(metric, Cost) and study.has_positive):
            label = study.spelt(getattr(metric, "label", None))
            rows = sample.where(None if sample.no_class is None else ~sample.no_class)
            if (rows.predicted == label).all():
                n_rows = max(study.n_flagged, 0) + len(rows)
                has_others = bool((rows.y != label).any()) or len(study.classes_so_far) > 1
                n_flagged = n_rows if study.n_flagged >= 0 else -1
                if n_rows >= _MANY_FLAGGED:
                    return n_flagged, [FLAGGED_ROWS_ONLY] * has_others
                return n_flagged, [FLAGGED_SO_FAR] * (has_others and n_flagged >= 0)
    return -1, []


def sampling_caveats(rows: Sample) -> list[Caveat]:
    """A doubt if the rows with true labels differ from those that only a judge has labelled."""
    traits = {"judge's label": rows.judge.codes, "subgroup": rows.by}
    if rows.predicted is not None:
        agrees = rows.judge == rows.predicted
        traits = {"judge's agreement with the model": agrees, **traits}
        traits["prediction"] = rows.predicted.codes
    for name, trait in traits.items():
        if trait is not None and is_dependent(rows.labelled, trait):
            caveat = (
                f"The labelled rows do not look like a random sample of the rest: the {name} "
                "differs between them. Unless they were picked at random, the bound is not valid."
            )
            return [Caveat("labels_not_random", caveat)]
    return []


def is_dependent(is_picked: Mask, trait: Array) -> bool:
    """Whether some value of `trait` is picked far more, or less, often than chance explains."""
    _, codes, sizes = np.unique(trait, return_inverse=True, return_counts=True)
    return chance_of(np.bincount(codes, is_picked, len(sizes)), sizes) < _PICKED_FALSE_ALARM


def chance_of(n_picked: Array, sizes: Array) -> float:
    """At least the chance that rows picked at random from classes of `sizes` split so unevenly."""
    n, total = int(n_picked.sum()), int(sizes.sum())
    if not 0 < n < total:
        return 1.0
    # The hypergeometric chance of each count in each class. scipy.stats takes a second to load.
    n_counts = np.minimum(sizes, n).astype(np.intp) + 1
    own = np.repeat(np.arange(len(sizes)), n_counts)
    k, size = np.arange(len(own)) - (np.cumsum(n_counts) - n_counts)[own], sizes[own]
    mass = np.exp(_log_choose(size, k) + _log_choose(total - size, n - k) - _log_choose(total, n))
    tails = [np.bincount(own, mass * side) for side in (k <= n_picked[own], k >= n_picked[own])]
    return float(len(sizes) * np.min(tails))


def _log_choose(n: Array | int, k: Array | int) -> Array:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
