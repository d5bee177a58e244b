"""What a test in batches and a monitor share: each row counts once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._certificate.statement import Statement
from .._guards.batches import remember_batch, rows_sent_before
from ..metrics._base import Metric
from ..metrics._designs import Rows
from ..metrics._sample import Array, Coded, Sample
from .answers import Answers
from .reading.columns import length


def is_empty(given: Mapping[str, Any]) -> bool:
    return not any(length(own, name) for name, own in given.items() if own is not None)


def remembered(
    memory: tuple[str, ...], batch: Answers, most_batches: int | None = None
) -> tuple[str, ...]:
    """`memory` with one more batch. One that holds rows which were sent before is refused."""
    sample = batch.sample
    given = sample.y, sample.predicted, sample.scores, sample.incumbent, sample.loss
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
        from .._compat.batches import shares_of_groups

        weights = shares_of_groups(rows, mean.rows)
    return losses, weights
