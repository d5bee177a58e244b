"""What a file's other columns reveal: repeated cases, change over time, and the true labels."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from .._certify.observations import errors_of, one_of_each_group
from .._data.cells import as_number
from .._data.spellings import value_of
from .._evidence.caveats import Caveat
from .._guards.drift import drift_in_column
from .._guards.repeats import repeated_ids
from ..metrics._sample import Array, Sample
from .table import Table, bare

_MOST_DATED_ROWS = 50_000  # beyond this, evenly spaced rows are tested for drift


def caveats_from(table: Table, columns: dict[str, Any], sample: Sample) -> list[Caveat]:
    """At most one caveat of each kind."""
    rows = np.flatnonzero(one_of_each_group(sample))
    dated, outcomes = _outcomes(sample, rows)
    repeats: list[Caveat] = []
    drift: list[Caveat] = []
    for i, parts in table.hashes.items():
        hashes = np.concatenate(parts)[rows]
        if not repeats and not np.diff(np.sort(hashes)).all():
            codes = np.where(hashes == 0, -1, np.unique(hashes, return_inverse=True)[1])
            is_text = any(as_number(cell) is None for cell in table.samples[i])
            repeats = repeated_ids(table.header[i], codes, _answer_codes(columns, rows), is_text)
    for i, parts in table.dates.items():
        dates = pa.chunked_array(parts)
        values, codes = np.unique([dates[int(row)].as_py() for row in dated], return_inverse=True)
        drift = drift or drift_in_column(table.header[i], values.tolist(), codes, outcomes)
    return [*repeats, *drift]


def _outcomes(sample: Sample, rows: Array) -> tuple[Array, dict[str, tuple[Array, Array]]]:
    if sample.labelled is not None:
        if sample.judge is None:  # the labelled rows are no random sample
            return rows[:0], {}
        rows = rows[sample.labelled[rows]]
    rows = rows[:: 1 + len(rows) // _MOST_DATED_ROWS]
    index = np.arange(len(rows))
    if sample.predicted is None:
        return rows, {"outcomes": (index, sample.y[rows])}
    errors = errors_of(sample.y[rows], sample.predicted[rows], bool(sample.classes))
    return rows, {"labels": (index, sample.y[rows]), "errors": (index, errors)}


def _answer_codes(columns: dict[str, Any], rows: Array) -> Array:
    """A code for each combination of a label, a prediction and a loss."""
    codes = np.zeros(len(rows), dtype=np.int64)
    for option in columns.keys() & {"label", "prediction", "loss"}:
        own = np.unique(
            getattr(columns[option], "array", columns[option])[rows], return_inverse=True
        )[1]
        codes = np.unique(codes * (own.max() + 1) + own, return_inverse=True)[1]
    return codes


def refuse_doubtful_label(table: Table, columns: dict[str, Any]) -> None:
    """Ask for --label if the column found by its name may hold the model's own answers.

    That takes a sign that it does, and an unused column that could hold the true labels instead.
    """
    label, predicted, scores = columns["label"], columns.get("prediction"), columns.get("scores")
    classes = {value_of(value).casefold() for value in label.values}
    rivals = {
        table.header[i]: {value_of(cell).casefold() for cell in set(cells) if cell}
        for i, cells in table.samples.items()
        if table.header[i] not in table.names.values()
    }
    if not rivals:
        return
    if scores is not None and len(classes) == 2:
        first, second = (scores[label.array == code] for code in (0, 1))
        is_their_copy = first.max() <= second.min() or second.max() <= first.min()
    else:
        is_their_copy = False
    if predicted is not None:
        is_suspect = np.array_equal(label.array, predicted.array)
    else:  # PyCaret and Hugging Face pipelines write their answers under this name
        is_suspect = bare(label.name) in ("label", "labels")
    for name, values in rivals.items():
        if (is_suspect and values == classes and len(values) > 1) or (
            is_their_copy and len(values) == 2
        ):
            raise ValueError(
                f"Column {label.name!r} may hold the model's own answers, and column {name!r} the "
                "true labels. Name the column of true labels with --label."
            )
