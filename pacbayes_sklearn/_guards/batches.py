"""Noticing a model whose answers depend on their batch, and a batch that was sent before."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from .._data import tables
from .._data.identity import Hashes, hash_rows, scramble, text_hash
from .._data.preprocessing import Preprocessing
from .._data.split import Indices
from ..exceptions import CertificateWarning
from ..metrics._sample import Array, Mask
from .changed_model import n_differences

_VARIES = "for a row changes with the other rows in its batch, or from call to call"
DEPENDS_ON_BATCH = f"The model's answer {_VARIES}"
_FEWEST_PROBES, _MOST_PROBES = 16, 1000  # otherwise a sixteenth of the rows is asked about again
_UNLIKELY_TWICE = 30  # rows with over exp(30) possible orders do not recur in order by chance
_BASE = 0x9E3779B97F4A7C15  # of the polynomial hash of a run of rows; stored memories depend on it
_HEAD = 200  # so many of a batch's first rows are also remembered apart from the rest


def depends_on_batch(
    ask: Callable[[Indices], Any], answers: Any, has_gap: Mask | bool = False, rounding: float = 0
) -> bool:
    """Whether the `answers` for rows 0, 1, ... change when `ask` gets them in other batches.

    `answers` holds a label or a quantity for each row, or else a vector, which may change by
    `rounding` of its size. Rows with a missing value are also shuffled among others, since a step
    may fill it from their neighbours.
    """
    random = np.random.default_rng(0)
    if answers.ndim == 2:  # its caller has picked few enough rows, so all are asked about
        probes = ordered = random.permutation(answers.shape[0])
    else:
        is_answered = answers == answers
        n_probes = min(max(is_answered.sum() // 16, _FEWEST_PROBES), _MOST_PROBES)
        probes = random.permutation(tables.thin(np.flatnonzero(is_answered), n_probes))
        keys = answers[probes].astype(str) if answers.dtype == object else answers[probes]
        ordered = probes[np.argsort(keys, kind="stable")]  # so that each batch is unlike the whole
        has_gap = is_answered & has_gap
    if not len(probes):
        return False
    batches = np.array_split(ordered, min(4, len(ordered)))
    batches += [ordered[:1], ordered[-1:]] if len(ordered) > 4 else []
    if len(gaps := tables.thin(np.flatnonzero(has_gap), len(probes) // 2 + 1)):
        batches.append(random.permutation(np.r_[gaps, probes[: len(gaps)]]))
    with warnings.catch_warnings(action="ignore", category=CertificateWarning):  # of odd batches
        pairs = [(answers[batch], ask(batch)) for batch in batches]
    if any(before.shape != after.shape for before, after in pairs):
        return True
    if answers.ndim == 2:
        usual = np.nanmedian(np.asarray(abs(answers).sum(axis=1)))
        excesses = (abs(a - b).sum(1) - rounding * (abs(a).sum(1) + usual) for a, b in pairs)
        return any((excess > 0).any() for excess in excesses)
    before, after = map(np.concatenate, zip(*pairs, strict=True))
    return n_differences(before, after) > len(before) // 200  # a rare tie may round either way


def check_row_by_row(
    subject: str, cure: str, ask: Callable[[Indices], Any], answers: Any, **options: Any
) -> None:
    """Refuse a `subject`, such as "The encoder's vector", that `depends_on_batch`."""
    if depends_on_batch(ask, answers, **options):
        raise ValueError(f"{subject} {_VARIES}, so no certificate would describe predict. {cure}")


def check_preprocessor(preprocessing: Preprocessing, X: Any) -> None:
    def ask(rows: Indices) -> Any:
        try:
            inputs = preprocessing.transform(tables.take(X, rows))
        except ValueError:
            if len(rows) == X.shape[0]:
                raise
            return np.empty(0)  # it fails on rows that it took in a larger batch
        return inputs if sparse.issparse(inputs) else np.asarray(inputs).reshape(len(rows), -1)

    X = tables.thin(X, _MOST_PROBES)
    cure = "Learn statistics in fit, as StandardScaler does, and only apply them in transform."
    answers = ask(np.arange(X.shape[0]))
    check_row_by_row("The preprocessor's output", cure, ask, answers, rounding=1e-5)


def rows_with_gaps(X: Any) -> Mask | bool:
    """A mask of the rows of a table that have a missing value."""
    if len(X.shape) != 2 or hasattr(X, "tocsr"):
        return False
    if (numbers := tables.as_numeric(X)) is not None:
        return np.isnan(numbers).any(axis=1)
    gaps = (
        c.map(lambda cell: cell is None, bool) if isinstance(c, tables.CellColumn) else np.isnan(c)
        for c in tables.columns(X)
    )
    return np.any(list(gaps), axis=0)


def remember_batch(
    memory: tuple[str, ...], columns: Sequence[Array], most_batches: int | None = None
) -> tuple[str, ...]:
    """`memory`, which starts as (), with one more batch.

    Each entry is "length:hash" of a run of rows: a batch, its head, or, last of all, every row
    sent so far. An entry without a colon was stored in format 3.
    """
    sums = _running_hashes(_row_hashes(columns))
    n_rows, entries = len(sums) - 1, list(memory)
    n_before, before = _read_entry(entries.pop()) if entries and ":" in entries[-1] else (0, 0)
    total = (before + int(sums[-1]) * pow(_BASE, n_before, 2**64)) % 2**64
    entries += [f"{n}:{sums[n]:x}" for n in sorted({min(n_rows, _HEAD), n_rows})]
    kept = entries[-2 * most_batches :] if most_batches else entries
    return (*kept, f"{n_before + n_rows}:{total:x}")


def rows_sent_before(memory: Sequence[str], columns: Sequence[Array]) -> int:
    """How many rows at the head or the tail of this batch are in `memory`, beyond chance."""
    hashes = _row_hashes(columns)
    sums, n_rows = _running_hashes(hashes), len(hashes)
    runs = {_read_entry(entry) for entry in memory if ":" in entry}
    if any(":" not in entry for entry in memory):
        from .._compat.batches import format_3_digest

        if format_3_digest(list(columns)) in memory:
            runs.add((n_rows, int(sums[-1])))
    for length, digest in sorted((run for run in runs if run[0] <= n_rows), reverse=True):
        for start in (0, n_rows - length):
            found = int(sums[start + length]) - int(sums[start])
            is_equal = (found - digest * pow(_BASE, start, 2**64)) % 2**64 == 0
            if is_equal and _cannot_recur(hashes[start : start + length]):
                return length
    return 0


def _read_entry(entry: str) -> tuple[int, int]:
    length, _, digest = entry.partition(":")
    return int(length), int(digest, 16)


def _row_hashes(columns: Sequence[Array]) -> Hashes:
    numbers = [
        own if own.dtype.kind in "biuf" else np.array([text_hash(str(v)) for v in own.tolist()])
        for own in columns
    ]
    return scramble(hash_rows(np.column_stack(numbers)) + np.uint64(_BASE))


def _running_hashes(hashes: Hashes) -> Hashes:
    """The hash of the first 0, 1, 2, ... rows: the sum of each row's hash times a power."""
    powers = np.cumprod(np.full(len(hashes), _BASE, dtype=np.uint64))
    return np.concatenate([np.zeros(1, np.uint64), np.cumsum(hashes * powers)])


def _cannot_recur(hashes: Hashes) -> bool:
    """Whether new rows would hardly ever equal these, as short, sorted or cyclic ones may."""
    counts = np.unique(hashes, return_counts=True)[1]
    if gammaln(len(hashes) + 1) - gammaln(counts + 1).sum() < _UNLIKELY_TWICE:
        return False
    periods = [1, *np.flatnonzero(hashes[: len(hashes) // 2] == hashes[0])[1:20]]
    n_changes = min(np.count_nonzero(hashes[period:] != hashes[:-period]) for period in periods)
    return bool(len(counts) >= len(hashes) / 2 or n_changes > 3 * len(counts))
