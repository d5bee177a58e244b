"""From a study and its columns to checked answers. All certifying starts here."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..._data.split import warn_of_odd_groups
from ..._evidence.caveats import Caveat
from ..._guards.sampling import flagged_rows_only, repeated_scores
from ...metrics import _refusals
from ...metrics._base import listed
from ...metrics._derived import innermost
from ...metrics._errors import Error
from ...metrics._regression import limit_read_from_rows
from ...metrics._sample import Array, Coded, Mask, Sample, Subgroups
from ...metrics._scores import RocAuc
from ...metrics._spellings import Names, value_of
from ...metrics._study import Study
from .. import context
from ..answers import Answers
from .columns import Columns, as_array, coded, length, recoded
from .labels import is_open, read_labels, read_scores, require_one_spelling, rows_with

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
    if np.ndim(sample.scores) == 1 and groups is None:
        caveats += repeated_scores(sample.scores)
    n_flagged, found = flagged_rows_only(study, sample)
    return Answers(
        study=replace(study, n_flagged=n_flagged),
        sample=sample,
        columns=columns,
        circumstances=tuple(circumstances),
        caveats=caveats + found,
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
    unpaired = (metric for metric in study.metrics if "incumbent" not in metric.columns)
    has_error = any(isinstance(innermost(m), Error) for m in unpaired)
    optional = {"scores", "incumbent_scores", "loss", *["decided"] * (not has_error)}
    unused = sorted(given.keys() & optional - needed - columns.answered)
    has_range = any(vars(innermost(metric)).get("low", 0) is None for metric in study.metrics)
    if study.y_range is not None and not (has_range or study.is_range_from_fit):
        unused.append("y_range")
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


MAX_SUBGROUPS = 1000


def subgroup_columns(by: Any, n_rows: int, X: Any = None) -> dict[Any, Any]:
    """The columns that `by` holds, or names among those of X. One without a name gets a number."""
    if by is None:
        return {}
    is_list = isinstance(by, list | tuple) and len(by) != n_rows
    if isinstance(by, str) or (is_list and all(isinstance(name, str) for name in by)):
        names = [by] if isinstance(by, str) else list(by)
        if not names or not set(names) <= set(_column_names(X)):
            raise ValueError(
                f"by={by!r:.80} is no column of X. Pass one, or a subgroup for each of the "
                f"{n_rows:,} rows."
            )
        return {name: X[name] for name in names}
    if isinstance(by, Mapping) or hasattr(by, "columns"):
        return {name: by[name] for name in _column_names(by)}
    if is_list and all(np.ndim(column) == 1 for column in by):
        return dict(enumerate(by))
    if not hasattr(by, "name") and length(by, "by"):
        array = as_array(by, "by", is_table=True)
        return dict(enumerate(array.T if array.ndim == 2 else [by]))
    return {getattr(by, "name", None) or 0: by}


def _column_names(table: Any) -> list[Any]:
    if isinstance(table, Mapping):
        return list(table)
    return list(getattr(table, "column_names", getattr(table, "columns", ())))


def _complete(study: Study, columns: Columns, key: str, values: Any, declared: Any = ()) -> Coded:
    """A column of names, none missing. The `declared` ones come first, with rows or without."""
    column = coded(values, columns.name(key))
    if (missing := column.codes < 0).any():
        raise ValueError(
            f"{columns.name(key)} has missing values in {missing.sum():,} rows, first at position "
            f"{missing.argmax():,}. Fill them in; leaving rows out could flatter the model."
        )
    if not (declared or any(isinstance(value, str) for value in column.values)):
        return column
    require_one_spelling(columns, key, columns.kept(column, key), study)
    names = Names(exact=study.spellings == "distinct")
    for name in declared:
        names.include(name)
    return Coded(names.names, recoded(column.codes, [*map(names.include, column.values)]))


def read_groups(study: Study, columns: Columns) -> Coded:
    groups = columns.kept(_complete(study, columns, "groups", columns.given["groups"]), "groups")
    warn_of_odd_groups(groups.values, np.bincount(groups.codes))
    return groups


def read_subgroups(study: Study, columns: Columns) -> dict[str, Any]:
    """The fields of `Sample`. Several columns give a subgroup for each combination."""
    prevalences = list(study.prevalence) if isinstance(study.prevalence, Mapping) else []
    each, is_declared = {}, False
    for key, values in columns.by.items():
        dtype = getattr(values, "dtype", None)
        has_levels = type(dtype).__name__ in ("CategoricalDtype", "Enum")
        levels = list(getattr(dtype, "categories", ())) if has_levels else []
        column = _complete(study, columns, "by", values, levels)
        known = Names(column.values)
        unseen = [name for name in prevalences if known.find(name) is None]
        names = (*map(str, column.values), *(unseen if len(columns.by) == 1 else ()))
        each[key], is_declared = Subgroups(_checked(names), column.codes), is_declared or has_levels
    sizes = [len(own.names) for own in each.values()]
    if is_declared or len(each) == 1:  # every combination is a subgroup, with rows or without
        _check_count(math.prod(sizes))
        combinations = np.indices(sizes).reshape(len(sizes), -1)
        codes = np.ravel_multi_index([own.codes for own in each.values()], sizes)
    else:
        codes = np.zeros(1, dtype=np.intp)
        for own in each.values():
            keys = codes * len(own.names) + own.codes
            _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
        combinations = np.array([own.codes[first] for own in each.values()])
    parts = [Subgroups(own.names, c) for own, c in zip(each.values(), combinations, strict=True)]
    texts = ([names[code] for code in of_combination] for names, of_combination in parts)
    names = _checked(tuple(map(", ".join, zip(*texts, strict=True))))
    known = Names({*names, *(name for own in parts for name in own.names)})
    if unknown := [name for name in prevalences if known.find(name) is None]:
        raise ValueError(f"prevalence= names {listed(unknown)}, which by= lacks. Correct either.")
    if shared := [name for name in prevalences if sum(name in own.names for own in parts) > 1]:
        raise ValueError(f"prevalence= names {listed(shared)}, which two columns have. Rename one.")
    by_column = {key: own for key, own in zip(each, parts, strict=True) if isinstance(key, str)}
    return {"by": columns.kept(codes), "subgroups": names, "by_column": by_column}


def _checked(names: tuple[str, ...]) -> tuple[str, ...]:
    _check_count(len(names))
    if len(set(names)) < len(names):
        raise ValueError("Two subgroups of by= differ, but read alike as text. Rename them.")
    return names


def _check_count(n_subgroups: int) -> None:
    if n_subgroups > MAX_SUBGROUPS:
        raise ValueError(
            f"by has {n_subgroups:,} distinct values; the limit is {MAX_SUBGROUPS:,}. If it is a "
            "quantity, bin it. If it marks rows that belong together, pass it as groups=."
        )


def read_weights(study: Study, columns: Columns) -> tuple[Array, list[Caveat]]:
    if study.max_weight is None:
        raise ValueError(
            "sample_weight= needs max_weight=, the largest weight that a row can ever have, since "
            "one unseen heavy row could dominate the mean. Fix it without looking at these rows."
        )
    weights = columns.numbers("sample_weight")
    for rows, cure in (
        (np.isnan(weights), "Give every row its weight."),
        (weights < 0, "A weight cannot be negative."),
        (
            weights > study.max_weight * (1 + 1e-7),  # float32 may have rounded the limit up
            f"That is above max_weight={study.max_weight:g}. Declare a limit that holds for any "
            "row, or cap the weights at it.",
        ),
    ):
        if rows.any():
            raise ValueError(f"{columns.holds('sample_weight', weights, rows)}. {cure}")
    every = Columns({"weights": columns.given["sample_weight"]}).numbers("weights")  # of all rows
    caveats = limit_read_from_rows("max_weight", (study.max_weight,), every)
    return np.minimum(weights, study.max_weight), caveats


def read_strata(study: Study, columns: Columns) -> tuple[Array, list[Caveat]]:
    """Each row's index into the study's population."""
    if study.population is None:
        raise ValueError(
            "strata= needs population=, a dict from each stratum to its size or share in the "
            "population that the certificate is to be about."
        )
    declared = list(study.population)
    strata = columns.kept(_complete(study, columns, "strata", columns.given["strata"], declared))
    if [*map(Names(strata.values).find, declared)] != list(range(len(declared))):
        raise ValueError(f"population spells one stratum in two ways: {declared!r:.200}.")
    if (unknown := strata.codes >= len(declared)).any():
        raise ValueError(
            f"{columns.holds('strata', strata, unknown)}, which is not in population, "
            f"{declared!r:.200}. Add that stratum with its size, or correct its name."
        )
    sizes = np.bincount(strata.codes, minlength=len(declared))
    empty = [name for name, size in zip(declared, sizes, strict=True) if not size]
    text = f"No row is from {listed(empty)}, and a stratum without rows counts as wholly wrong."
    return strata.codes, [Caveat("warning", text)] if empty else []
