"""From a study and its columns to checked answers. All certifying starts here."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..._evidence.caveats import Caveat
from ..._guards.labelled_rows import flagged_rows_only
from ...metrics import _refusals
from ...metrics._derived import innermost
from ...metrics._regression import AbsoluteError, limit_read_from_rows
from ...metrics._sample import Array, Mask, Sample
from ...metrics._scores import RocAuc
from ...metrics._spellings import value_of
from ...metrics._study import Study
from .. import context
from ..answers import Answers
from .columns import Columns, length
from .labels import is_open, read_labels, rows_with
from .sampling import read_groups, read_strata, read_subgroups, read_weights, subgroup_columns
from .scores import read_scores

# What a door may be given for each row, beside the true labels and the predictions.
COLUMNS = (
    *("scores", "decided", "incumbent", "incumbent_scores", "judge"),
    *("by", "groups", "sample_weight", "strata"),
)
_CURES = {
    "predicted": "Pass the model's prediction for each row.",
    "scores": "Pass scores=, each row's score for the positive class.",
    "decided": "Pass decided=, which is model.decides(X).",
    "incumbent": "Pass incumbent=, the model to compare with or its predictions.",
    "incumbent_scores": "Pass incumbent=, the model to compare with or its scores.",
    "by": "Pass by=, each row's subgroup.",
    "loss": "Pass each row's loss in the place of the predictions, and ask for no other metric.",
}
_DESIGNS = {
    "groups": _refusals.GROUPS,
    "sample_weight": _refusals.WEIGHTS,
    "strata": _refusals.STRATA,
    "judge": _refusals.JUDGE,
}


def gather(given: Mapping[str, Any], X: Any = None, **wording: Any) -> Columns:
    """A door's arguments as `Columns`. One that is None was not given."""
    given = {key: values for key, values in given.items() if values is not None}
    by = given.pop("by", None)
    key, first = ("X", X) if X is not None else next(iter(given.items()), ("y", []))
    return Columns(given, subgroup_columns(by, length(first, key), X), X=X, **wording)


def read(study: Study, columns: Columns) -> Answers:
    """Check the columns that the study needs, and turn labels into integer codes."""
    circumstances = [name for key, name in _DESIGNS.items() if key in columns]
    _refusals.refuse(study.metrics, *circumstances)
    caveats = _match_columns_to_metrics(study, columns)
    is_declared = study.classes is not None
    study, fields, found = read_labels(study, columns)
    caveats += found
    for key in filter(study.columns.__contains__, ("scores", "incumbent_scores")):
        fields[key], found = read_scores(study, columns, key, fields)
        caveats += found
    if "decided" in columns:
        study, fields["decided"] = replace(study, abstains=True), _decisions(columns)
    if "loss" in columns:
        fields["loss"] = _losses(study, columns)
    if study.y_range is not None and not study.is_range_from_fit:
        caveats += limit_read_from_rows("y_range", study.y_range, np.ravel(fields["y"]))

    assumptions, groups = [], None
    if columns.by:
        fields |= read_subgroups(study, columns)
        assumptions.append(context.SUBGROUPS)
    if "groups" in columns:
        fields["groups"] = (groups := read_groups(study, columns)).codes
    if "sample_weight" in columns:
        fields["weights"], found = read_weights(study, columns)
        caveats += found
    if "strata" in columns:
        fields["strata"], found = read_strata(study, columns)
        caveats += found
    sample = Sample(classes=tuple(study.classes), **fields)

    if sample.no_class is not None:
        circumstances.append(_refusals.NO_CLASS)
    if _has_mixed_groups(study, sample):
        circumstances.append(_refusals.MIXED_GROUPS)
    _refusals.refuse(study.metrics, *circumstances)
    return Answers(
        study=study,
        sample=sample,
        columns=columns,
        circumstances=tuple(circumstances),
        caveats=caveats + flagged_rows_only(study, sample),
        assumptions=assumptions,
        group_names=groups.values if groups else (),
        is_open_ended=not is_declared and is_open(study.classes, len(sample)),
    )


def _match_columns_to_metrics(study: Study, columns: Columns) -> list[Caveat]:
    """Refuse a metric that lacks a column. Nothing that was given is dropped in silence."""
    needed, given = study.columns, columns.given
    if "predicted" in given and "loss" in needed - given.keys() and "predicted" not in needed:
        columns.rename("predicted", "loss")
    if "incumbent" in given and "incumbent" not in needed:
        if "incumbent_scores" not in needed:
            raise ValueError('incumbent= is for a comparison. Ask for metrics.Difference("error").')
        if "incumbent_scores" not in given:
            scores = columns.numbers("incumbent", is_table=True)
            if scores.ndim == 1 and np.isin(scores, (-1, 0, 1)).all():
                raise ValueError(
                    "incumbent= gives labels, but these metrics compare scores. Pass its scores, "
                    "or the model. If these are its scores, give them to certify_predictions as "
                    "incumbent_scores=."
                )
            columns.rename("incumbent", "incumbent_scores")
    present = {*given, *(["by"] if columns.by else [])}
    for metric in study.metrics:
        for key in (key for key in metric.columns if key in _CURES and key not in present):
            is_second = key == "incumbent_scores" and "incumbent" in given
            cure = "Pass incumbent_scores= beside its predictions." if is_second else _CURES[key]
            raise ValueError(f"{metric.key!r} needs more than was given. {cure}")
    for setting, key in ("max_weight", "sample_weight"), ("population", "strata"):
        if getattr(study, setting) is not None and key not in given:
            raise ValueError(f"{setting}= was declared, so every row needs its entry in {key}=.")
    if isinstance(study.prevalence, Mapping) and not columns.by:
        raise ValueError("A prevalence for each subgroup needs by=, each row's subgroup.")
    unused = sorted(given.keys() & {"scores", "incumbent_scores", "loss"} - needed)
    has_range = any(isinstance(innermost(metric), AbsoluteError) for metric in study.metrics)
    unused += ["y_range"] * (
        study.y_range is not None and not (has_range or study.is_range_from_fit)
    )
    return [Caveat("warning", f"None of these metrics uses {key}=.") for key in unused]


def _decisions(columns: Columns) -> Mask:
    column = columns.coded("decided")
    truths = [value_of(value) for value in column.values]
    if (odd := ~rows_with(column, [truth in ("0", "1") for truth in truths])).any():
        raise ValueError(
            f"{columns.holds('decided', column, odd)}. It must be True or False for each row, as "
            "model.decides(X) is."
        )
    return rows_with(column, [truth == "1" for truth in truths])


def _losses(study: Study, columns: Columns) -> Array:
    losses = columns.numbers("loss")
    for metric in (innermost(own) for own in study.metrics if "loss" in own.columns):
        lower, upper = metric._for(study).loss_range
        if (outside := ~((losses >= lower) & (losses <= upper))).any():
            raise ValueError(
                f"{columns.holds('loss', losses, outside)}, outside the loss's range of {lower:g} "
                f"to {upper:g}. Give limits that hold for any row, not only these, or cap the "
                "losses."
            )
    return losses


def _has_mixed_groups(study: Study, sample: Sample) -> bool:
    if sample.groups is None or not any(isinstance(innermost(m), RocAuc) for m in study.metrics):
        return False
    n_positive = np.bincount(sample.groups, sample.y == study.positive)
    return bool(((n_positive > 0) & (n_positive < np.bincount(sample.groups))).any())
