"""What a file's other columns reveal: repeated cases, change over time, and the true labels."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from .._certify.answers import Answers
from .._data.cells import as_number
from .._evidence.caveats import Caveat
from .._guards.drift import drift_in_column
from .._guards.repeats import repeated_ids
from ..metrics._sample import Array, Sample
from ..metrics._spellings import meaning
from .table import Table, bare

_MOST_DATED_ROWS = 50_000  # beyond this, evenly spaced rows are tested for drift


def caveats_from(table: Table, answers: Answers) -> list[Caveat]:
    """At most one caveat of each kind."""
    if not (table.hashes or table.dates):
        return []
    rows = answers.independent_rows()
    repeats: list[Caveat] = []
    drift: list[Caveat] = []
    for i, parts in table.hashes.items():
        hashes = np.concatenate(parts)[rows]
        if not repeats and not np.diff(np.sort(hashes)).all():
            codes = np.where(hashes == 0, -1, np.unique(hashes, return_inverse=True)[1])
            is_text = any(as_number(cell) is None for cell in table.samples[i])
            repeats = repeated_ids(
                table.header[i], codes, _answer_codes(answers.sample, rows), is_text
            )
    for what, (dated, outcome) in answers.outcomes(
        rows[:: 1 + len(rows) // _MOST_DATED_ROWS]
    ).items():
        for i, parts in table.dates.items():
            dates = pa.chunked_array(parts)
            values, codes = np.unique(
                [dates[int(row)].as_py() for row in dated], return_inverse=True
            )
            outcomes = {what: (np.arange(len(dated)), outcome)}
            drift = drift or drift_in_column(table.header[i], values.tolist(), codes, outcomes)
    return [*repeats, *drift]


def _answer_codes(sample: Sample, rows: Array) -> Array:
    """A code for each combination of a label, a prediction and a loss."""
    codes = np.zeros(len(rows), dtype=np.int64)
    for column in (own for own in (sample.y, sample.predicted, sample.loss) if own is not None):
        own = np.unique(getattr(column, "codes", column)[rows], return_inverse=True)[1]
        codes = np.unique(codes * (own.max() + 1) + own, return_inverse=True)[1]
    return codes


def refuse_doubtful_label(table: Table, columns: dict[str, Any]) -> None:
    """Ask for --label if the column found by its name may hold the model's own answers.

    That takes a sign that it does, and an unused column that could hold the true labels instead.
    """
    label, predicted, scores = columns["label"], columns.get("prediction"), columns.get("scores")
    classes = {meaning(value) for value in label.values}
    rivals = {
        table.header[i]: {meaning(cell) for cell in set(cells) if cell}
        for i, cells in table.samples.items()
        if table.header[i] not in table.names.values()
    }
    if not rivals:
        return
    if scores is not None and len(classes) == 2:
        first, second = (scores[label.codes == code] for code in (0, 1))
        is_their_copy = first.max() <= second.min() or second.max() <= first.min()
    else:
        is_their_copy = False
    if predicted is not None:
        is_suspect = np.array_equal(label.codes, predicted.codes)
    else:  # PyCaret and Hugging Face pipelines write their answers under this name
        is_suspect = bare(table.names["label"]) in ("label", "labels")
    for name, values in rivals.items():
        if (is_suspect and values == classes and len(values) > 1) or (
            is_their_copy and len(values) == 2
        ):
            raise ValueError(
                f"Column {table.names['label']!r} may hold the model's own answers, and column "
                f"{name!r} the true labels. Name the column of true labels with --label."
            )
