"""The columns that say which rows belong together, and how the rows were sampled."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._data.groups import warn_of_odd_groups
from ..._evidence.caveats import Caveat
from ...metrics._base import listed
from ...metrics._regression import limit_read_from_rows
from ...metrics._sample import Array, Coded, Subgroups
from ...metrics._spellings import Names
from ...metrics._study import Study
from .columns import Columns, as_array, coded, length, recoded
from .labels import require_one_spelling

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
            weights > study.max_weight,
            f"That is above max_weight={study.max_weight:g}. Declare a limit that holds for any "
            "row, or cap the weights at it.",
        ),
    ):
        if rows.any():
            raise ValueError(f"{columns.holds('sample_weight', weights, rows)}. {cure}")
    return weights, limit_read_from_rows("max_weight", (study.max_weight,), weights)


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
