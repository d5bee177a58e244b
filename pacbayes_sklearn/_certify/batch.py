"""What a test in batches and a monitor share: each row counts once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import gammaln

from .._certificate.statement import Statement
from .._data.identity import Hashes, hash_rows, scramble, text_hash
from ..metrics._base import Metric
from ..metrics._designs import Rows
from ..metrics._sample import Array, Coded, Sample
from .answers import Answers
from .reading.columns import length

_UNLIKELY_TWICE = 30  # rows with over exp(30) possible orders do not recur in order by chance
_BASE = 0x9E3779B97F4A7C15  # of the polynomial hash of a run of rows; stored memories depend on it
_HEAD = 200  # so many of a batch's first rows are also remembered apart from the rest


def is_empty(given: Mapping[str, Any]) -> bool:
    return not any(length(own, name) for name, own in given.items() if own is not None)


def remembered(
    memory: tuple[str, ...], batch: Answers, most_batches: int | None = None
) -> tuple[str, ...]:
    """`memory` with one more batch. One that holds rows which were sent before is refused."""
    sample = batch.sample
    answers = sample.decided if sample.predicted is None else sample.predicted
    given = sample.y, answers, sample.scores, sample.incumbent, sample.loss
    columns = [own.decoded() if isinstance(own, Coded) else own for own in given if own is not None]
    columns = [column for column in columns if column.ndim == 1]
    if n_rows := rows_sent_before(memory, columns):
        raise ValueError(
            f"{n_rows:,} rows of this batch equal earlier ones, row for row, and rows that are "
            "counted twice would mislead. The batch was not counted: send only the new rows."
        )
    return remember_batch(memory, columns, most_batches)


def units(c: Statement | None, metric: Metric, rows: Sample, design: Rows) -> tuple[Array, Array]:
    """The losses and weights of a batch's independent units, as `c` counts them."""
    losses, weights = design.units(mean := metric._mean(rows))
    if c and c.unit == "group" and getattr(c.evidence, "weights", None) is not None:
        from .._compat.certificates import shares_of_groups

        weights = shares_of_groups(rows, mean.rows)
    return losses, weights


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
        from .._compat.certificates import format_3_digest

        if format_3_digest(list(columns)) in memory:
            runs.add((n_rows, int(sums[-1])))
    for size, digest in sorted((run for run in runs if run[0] <= n_rows), reverse=True):
        for start in (0, n_rows - size):
            found = int(sums[start + size]) - int(sums[start])
            is_equal = (found - digest * pow(_BASE, start, 2**64)) % 2**64 == 0
            if is_equal and _cannot_recur(hashes[start : start + size]):
                return size
    return 0


def _read_entry(entry: str) -> tuple[int, int]:
    length, _, digest = entry.partition(":")
    return int(length), int(digest, 16)


def _row_hashes(columns: Sequence[Array]) -> Hashes:
    def number(cell: Any) -> Any:  # the same, whatever else its column holds
        return cell if isinstance(cell, int | float) else text_hash(str(cell))

    numbers = [own if own.dtype.kind in "biuf" else [*map(number, own.tolist())] for own in columns]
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
