"""A file of predictions as checked answers, for the ``certify`` and ``check`` commands."""

from __future__ import annotations

import math
from argparse import Namespace
from dataclasses import replace
from typing import Any

from .._certify.answers import Answers, Origin
from .._certify.reading.columns import Columns
from .._certify.reading.read import read
from ..metrics._sample import Coded
from ..metrics._study import Study
from .files import show
from .formats import read_batches
from .other_columns import caveats_from, refuse_doubtful_label
from .table import Table, flag

# The options whose column the reader knows by another name.
_KEYS = {"label": "y", "prediction": "predicted"}
_LABELS = ("label", "prediction", "incumbent", "judge")
_NUMBERS = ("scores", "incumbent_scores", "loss", "sample_weight")
_ONE_MODEL = "The file holds one fixed model's answers, and no row was left out for its outcome."


def read_cases(args: Namespace, study: Study) -> Answers:
    """Read the columns that the study needs, and say which they are."""
    if args.loss_range and not -math.inf < args.loss_range[0] < args.loss_range[1] < math.inf:
        raise ValueError("--loss-range takes two finite limits, the lower one first.")
    study = replace(study, spellings=args.spellings, loss_range=args.loss_range)
    wanted = _wanted(args, study)
    with read_batches(args.file, wanted, args.encoding, args.decimal or ".") as (sha256, batches):
        table = Table(batches, wanted)
    taken = (f"{flag(option)} {name!r}" for option, name in table.names.items())
    show(f"Read {table.n_rows:,} rows, with {', '.join(taken)}.\n")

    numeric = _NUMBERS + _LABELS * study.is_about_quantities
    columns: dict[str, Any] = {
        option: table.numbers(option, args.decimal, option in _LABELS)
        if option in numeric
        else Coded(*table.codes(option, args.decimal))
        for option in wanted
    }
    if wanted.get("label", "") is None and "label" not in numeric:
        refuse_doubtful_label(table, columns)
    by = {table.names[key]: columns.pop(key) for key in wanted if flag(key) == "--by"}
    given = {_KEYS.get(option, option): column for option, column in columns.items()}
    names = {_KEYS.get(option, option): f"Column {name!r}" for option, name in table.names.items()}
    answers = read(study, Columns(given, by, names=names, place=table.place))
    answers.caveats += caveats_from(table, answers)
    record = {
        "estimator": "another system, known by a file of its answers",
        "data_sha256": sha256,
        "columns": table.names,
    }
    answers.origin = Origin(record=record, assumptions=(_ONE_MODEL,))
    return answers


def _wanted(args: Namespace, study: Study) -> dict[str, str | None]:
    """The columns that the metrics need, named or not, and those that the user asks for."""
    needed, given = study.columns, vars(args)
    examples = {"scores": "roc_auc", "incumbent": "difference(error)", "loss": "loss"}
    for option, example in (examples | {"incumbent_scores": "difference(roc_auc)"}).items():
        if given[option] is not None and option not in needed:
            raise ValueError(
                f"No metric reads {flag(option)}. Leave it out, or ask for one such as {example!r}."
            )
    options = ("label", "prediction", "incumbent", "scores", "incumbent_scores", "decided", "loss")
    wanted = {key: given[key] for key in options if _KEYS.get(key, key) in needed}
    asked = ("label", "prediction", "judge", "decided", "groups", "sample_weight", "strata")
    wanted |= {key: given[key] for key in asked if given[key] is not None}
    wanted |= {f"by {i}" if i > 1 else "by": name for i, name in enumerate(args.by, 1)}
    if empty := [option for option, name in wanted.items() if name == ""]:
        raise ValueError(f"{flag(empty[0])} is empty. Give it the name of a column.")
    return wanted
