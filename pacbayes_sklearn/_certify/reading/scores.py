"""Scores for the positive class, from one column or from a column for each class."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from ..._evidence.caveats import Caveat
from ...metrics._derived import innermost
from ...metrics._sample import Array, Mask
from ...metrics._scores import RocAuc
from ...metrics._spellings import Names
from ...metrics._study import Study
from .columns import Columns, as_array

_MOST_COMPARED = 20_000  # rows, when scores are checked against predictions
_FEWEST_COMPARED = 10  # on each side


class ModelScores(NamedTuple):
    """An estimator's own scores, whose columns are known to follow the classes."""

    array: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape


def read_scores(
    study: Study, columns: Columns, key: str, fields: Mapping[str, Any]
) -> tuple[Array, list[Caveat]]:
    """The scores for the positive class or, if there is none, all. `fields` has the labels."""
    values, name, classes = columns.given[key], columns.name(key), study.classes
    positive = classes.index(study.positive) if study.has_positive else None
    headers = _headers(values)
    if isinstance(values, Mapping):
        values = np.column_stack([as_array(column, name) for column in values.values()])
    if is_own := isinstance(values, ModelScores):
        values = np.pad(values.array, [(0, 0), (0, len(classes) - values.shape[1])])
    columns.given[key] = values
    scores, notes = columns.numbers(key, is_table=True), list[str]()
    if (missing := np.isnan(scores if scores.ndim == 1 else scores.max(axis=1))).any():
        raise ValueError(
            f"{name} is NaN or missing in {missing.sum():,} rows, first in "
            f"{columns.first(missing)}. Give every row a score; leaving rows out would flatter the "
            "model."
        )
    if scores.ndim == 1:
        if positive is not None and _matched(headers, classes) not in ([None], [positive], []):
            raise ValueError(
                f"{name} is named {headers[0]!r}, but the positive class is {study.positive!r}. "
                "Pass the scores for that class."
            )
    elif not is_own:
        scores, notes = _by_class(scores, headers, study, name)
    if scores.ndim == 2 and positive is not None:
        scores = scores[:, positive]
    if positive is not None and not is_own:
        _refuse_if_misdirected(scores, study, name, key, fields)
    return scores, [Caveat("note", note) for note in notes]


def _headers(values: Any) -> list[Any]:
    if isinstance(values, Mapping) or hasattr(values, "columns"):
        return list(getattr(values, "column_names", getattr(values, "columns", values)))
    return [name] if isinstance(name := getattr(values, "name", None), str) else []


def _matched(headers: Sequence[Any], classes: Sequence[Any]) -> list[int | None]:
    """The class that each header names, alone or as its last word, as in "prob_spam"."""
    names = Names(classes)
    found = [names.find(header) for header in headers]
    if None in found and len(headers) > 1:
        for n_words in range(1, 4):
            words = (str(header).replace("_", " ").split(maxsplit=n_words) for header in headers)
            names = Names(str(label).replace("_", " ") for label in classes)
            if None not in (ends := [names.find((own or [""])[-1]) for own in words]):
                return ends
    return found


def _by_class(
    scores: Array, headers: list[Any], study: Study, name: str
) -> tuple[Array, list[str]]:
    """With its columns in the order of the classes, and normalised if they are logits."""
    classes, notes = study.classes, []
    found = _matched(headers, classes)
    is_named = None not in found and len(set(found)) == len(classes)
    is_unnamed = headers == list(range(len(headers))) or set(found) == {None}
    if scores.shape[1] != len(classes) or not (is_named or is_unnamed):
        has = f"the columns {headers!r:.200}" if headers else f"shape {scores.shape}"
        raise ValueError(
            f"{name} has {has}, and the classes are {classes!r:.200}. Give each row its score for "
            "the positive class, or a column for each class, with all of them listed in classes=."
        )
    if is_named:
        scores = scores[:, np.argsort(np.array(found))]
    else:
        notes.append(f"The columns of {name} were read as the classes {classes!r:.200}.")
    if scores.min() >= 0 and scores.max() <= 1:
        return scores, notes
    if scores.min() >= 0 and np.allclose(scores.sum(axis=1), 100, atol=2):
        return scores / 100, notes
    scores = np.nan_to_num(scores, posinf=1e300, neginf=-1e300)
    notes.append(f"The columns of {name} were read as logits, and normalised by the softmax.")
    scored = [metric for metric in study.metrics if "scores" in metric.columns]
    if not all(isinstance(innermost(metric), RocAuc) for metric in scored):
        return softmax(scores, axis=1), notes
    positive = classes.index(study.positive)  # its log-odds rank alike, and cannot round to a tie
    return scores[:, positive] - logsumexp(np.delete(scores, positive, axis=1), axis=1), notes


def _refuse_if_misdirected(
    scores: Array, study: Study, name: str, key: str, fields: Mapping[str, Any]
) -> None:
    """Compare them with the same model's answers, or an incumbent's with the true labels."""
    answers = fields.get("predicted" if key == "scores" else "incumbent")
    if answers is None and key == "scores":
        return
    guide = fields["y"] if answers is None else answers
    rows = np.flatnonzero((guide.codes >= 0) & (guide.codes < len(study.classes)))
    rows = rows[:: 1 + len(rows) // _MOST_COMPARED]
    is_flagged: Mask = guide[rows] == study.positive
    flagged, others = scores[rows][is_flagged], np.sort(scores[rows][~is_flagged])
    m, n = len(flagged), len(others)
    if not (m and n):
        return
    below = np.searchsorted(others, flagged, "left") + np.searchsorted(others, flagged, "right")
    agreement, spread = below.mean() / (2 * n), np.sqrt((m + n + 1) / (12 * m * n))
    cure = f"Pass each row's score for the positive class, {study.positive!r}."
    top = 1 if scores.max() <= 1 else 100
    never_low = top / len(study.classes) <= scores.min() and scores.max() <= top
    overlap = min(m, n) >= _FEWEST_COMPARED and others[-1] > flagged.min()
    if never_low and overlap and answers is not None:
        raise ValueError(
            f"{name} is never below {scores.min():.3g}, whatever the answer, so it seems to be the "
            f"confidence in whichever class was predicted. {cure}"
        )
    if agreement < 0.5 - 3 * spread:
        what = "true labels" if answers is None else "predictions"
        raise ValueError(f"{name} runs against the {what}, as another class's scores would. {cure}")
