"""A file of predictions as `Observations`, for the ``certify`` and ``check`` commands."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._certify.observations import Observations, Origin
from .._certify.subgroups import MAX_SUBGROUPS
from .._data.spellings import value_of
from .._evidence.caveats import Caveat
from ..metrics._base import Metric
from ..metrics._costs import Cost
from ..metrics._derived import innermost, with_innermost
from ..metrics._names import columns_for
from .files import show
from .formats import read_batches
from .labels import Column, Labels, gaps_in
from .other_columns import caveats_from, refuse_doubtful_label
from .table import Table, flag

# From each option that names a column to the argument of `Observations` that it fills.
_ANSWERS = {"label": "y", "prediction": "predicted", "incumbent": "incumbent", "judge": "judge"}
_SCORES = ("scores", "incumbent_scores")
_ONE_MODEL = "The file holds one fixed model's answers, and no row was left out for its outcome."
_MAX_CAVEATS = 10


class Cases:
    """The `columns` of the file that `metrics` need, by the option that names each."""

    def __init__(self, args: Namespace, metrics: Sequence[Metric]) -> None:
        self._args, wanted = args, _wanted(args, metrics)
        numeric = {"loss", *_SCORES}
        if any(metric._about == "quantities" for metric in metrics):
            numeric |= _ANSWERS.keys()
        with read_batches(args.file, wanted, args.encoding, args.decimal or ".") as opened:
            self._sha256, batches = opened
            self.table = table = Table(batches, wanted)
        taken = (f"{flag(option)} {name!r}" for option, name in table.names.items())
        show(f"Read {table.n_rows:,} rows, with {', '.join(taken)}.\n")
        self.columns: dict[str, Any] = {
            option: table.numbers(option, args.decimal, option in _ANSWERS)
            if option in numeric
            else Column(table, option, args.decimal)
            for option in wanted
        }
        if wanted.get("label", "") is None and "label" not in numeric:
            refuse_doubtful_label(table, self.columns)

    def observe(
        self, metrics: Sequence[Metric], *, pos_label: Any, classes: Any, **task: Any
    ) -> tuple[Observations, list[Metric]]:
        """The observations, and `metrics` with their labels spelt as the file spells them."""
        columns = self.columns
        answers = {option: columns[option] for option in _ANSWERS if option in columns}
        read: dict[str, Any] = {"y": None}
        caveats: list[str] = []
        if any(metric._about == "quantities" for metric in metrics):
            for option, column in answers.items():
                read[_ANSWERS[option]] = column
        elif answers:
            labels = self._labels(answers, [str(label) for label in classes or ()])
            for option, column in answers.items():
                read[_ANSWERS[option]] = labels.of(column, blanks_gaps=option == "label")
            read["pos_label"] = positive = labels.positive(pos_label, answers.get("label"))
            read["classes"] = [labels.named(label, "classes=") for label in classes or ()] or None
            metrics = [_respelt(metric, labels, positive) for metric in metrics]
            caveats = labels.caveats
        elif "loss" in columns:
            read["y"] = columns["loss"]
        read |= {name: columns[name] for name in _SCORES if name in columns}
        if "decided" in columns:
            read["decided"] = _truths(columns["decided"])
        if "groups" in columns:
            read["groups"] = self._values(columns["groups"], caveats)
        if by := [option for option in columns if flag(option) == "--by"]:
            read["by"] = {option: self._subgroups(columns[option], caveats) for option in by}

        record = {
            "estimator": "another system, known by a file of its answers",
            "data_sha256": self._sha256,
            "columns": self.table.names,
        }
        origin = Origin(record=record, assumptions=(_ONE_MODEL,), caveats=_abridged(caveats))
        names = {_ANSWERS.get(key, key): f"column {own!r}" for key, own in self.table.names.items()}
        observations = Observations(metrics, origin=origin, names=names, **read, **task)
        self._require_labels(observations, metrics)
        observations.caveats += caveats_from(self.table, columns, observations.sample)
        return observations, list(metrics)

    def _labels(self, answers: dict[str, Column], declared: list[str]) -> Labels:
        gaps = gaps_in(answers.values()) - set(declared)
        labels = Labels(answers.values(), self._args.spellings, gaps, declared)
        if not labels.names:
            raise ValueError(
                f"The file holds no label, only {sorted(gaps)}. If those are classes, list them in "
                "classes=."
            )
        if "judge" in answers and "label" in answers and not declared:
            true = answers["label"]
            if word := next((cell for cell in true.values if cell and cell in gaps), None):
                raise ValueError(
                    f"{true.where(word)}, which may be a class or a gap. Leave unlabelled rows "
                    "empty, or list every class in classes=."
                )
        for option, column in answers.items():
            if option != "label" and "label" in answers:
                caveats = labels.check_predictions(answers["label"], column)
                labels.caveats += caveats if option == "prediction" else []
        return labels

    def _values(self, column: Column, caveats: list[str]) -> list[str | None]:
        labels = Labels([column], self._args.spellings)
        caveats += labels.caveats
        return labels.of(column)

    def _subgroups(self, column: Column, caveats: list[str]) -> list[str | None]:
        values = self._values(column, caveats)
        if (n_values := len(set(values))) > MAX_SUBGROUPS:
            raise ValueError(
                f"Column {column.name!r} has {n_values:,} different values; --by takes up to "
                f"{MAX_SUBGROUPS:,}. If it marks rows that belong together, pass it as --groups."
            )
        return values

    def _require_labels(self, observations: Observations, metrics: Sequence[Metric]) -> None:
        """The check of `Observations`, with a line of the file in place of a position."""
        sample = observations.sample
        if sample.labelled is None or sample.judge is not None:
            return
        for metric in metrics:
            needed = observations.task.resolve(metric)._settled(sample)._needs_labels(sample)
            if (lacking := needed & ~sample.labelled).any():
                column, first = self.columns["label"], lacking.argmax()
                name = self.table.names["label"]
                cell = [*column.values, ""][column.array[first]] if sample.classes else ""
                raise ValueError(
                    f"Column {name!r} has no label in {lacking.sum():,} row(s) that "
                    f"{metric.key!r} needs, first in {self.table.place(first)}. Fill them in, and "
                    "delete any notes or totals. Leaving out hard cases would flatter the model."
                    + (f" If {cell!r} is a class, list all the classes in classes=." * bool(cell))
                )


def _truths(column: Column) -> Any:
    if odd := [cell for cell in column.values if value_of(cell) not in ("0", "1")]:
        raise ValueError(f"{column.where(odd[0])}. Write true or false, or 1 or 0.")
    return np.array([value_of(cell) == "1" for cell in column.values])[column.array]


def _wanted(args: Namespace, metrics: Sequence[Metric]) -> dict[str, str | None]:
    """The columns that the metrics need, named or not, and those that the user asks for."""
    needed, given = columns_for(metrics), vars(args)
    for option in (*_SCORES, "incumbent"):
        if given[option] is not None and option not in needed:
            example = {"scores": "roc_auc", "incumbent": "difference(error)"}
            raise ValueError(
                f"No metric reads {flag(option)}. Leave it out, or ask for one such as "
                f"{example.get(option, 'difference(roc_auc)')!r}."
            )
    options = ("label", "prediction", "incumbent", *_SCORES, "decided")
    wanted = {key: given[key] for key in options if _ANSWERS.get(key, key) in needed}
    asked = ("judge", "decided", "groups", "loss")
    wanted |= {key: given[key] for key in asked if given.get(key) is not None}
    wanted |= {f"by {i}" if i > 1 else "by": name for i, name in enumerate(args.by, 1)}
    if empty := [option for option, name in wanted.items() if name == ""]:
        raise ValueError(f"{flag(empty[0])} is empty. Give it the name of a column.")
    return wanted


def _respelt(metric: Metric, labels: Labels, positive: str | None) -> Metric:
    inner: Any = innermost(metric)
    if isinstance(inner, Cost):
        costs = {
            (labels.named(true, "The cost"), labels.named(answer, "The cost")): cost
            for (true, answer), cost in inner.costs.items()
        }
        if len(costs) < len(inner.costs):
            raise ValueError("The cost spells one outcome in two ways. List each outcome once.")
        inner = replace(inner, costs=costs)
    elif getattr(inner, "label", None) is not None:
        inner = replace(inner, label=labels.named(inner.label, repr(inner.key)))
    elif hasattr(inner, "label") and positive is None:
        raise ValueError(f"{inner.key} needs pos_label=, one of {labels.names!r:.200}.")
    return with_innermost(metric, inner)


def _abridged(caveats: list[str]) -> tuple[Caveat, ...]:
    caveats = list(dict.fromkeys(caveats))
    n_more = len(caveats) - _MAX_CAVEATS
    rest = [f"There are {n_more:,} more such remarks on the file's values."] if n_more > 0 else []
    return tuple(Caveat("note", text) for text in (*caveats[:_MAX_CAVEATS], *rest))
