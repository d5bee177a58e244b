"""Noticing a model whose answers depend on their batch."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from .._data import tables
from .._data.preprocessing import Preprocessing
from .._data.split import Indices
from ..exceptions import CertificateWarning
from ..metrics._sample import Mask
from .changed_model import n_differences

_VARIES = "for a row changes with the other rows in its batch, or from call to call"
DEPENDS_ON_BATCH = f"The model's answer {_VARIES}"
_FEWEST_PROBES, _MOST_PROBES = 16, 1000  # otherwise a sixteenth of the rows is asked about again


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
