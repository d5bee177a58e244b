"""True labels and a model's answers, with every check on them. All certifying starts here."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._certificate.core import Certificate
from .._data.split import Seeds, Split
from .._data.validation import (
    check_groups,
    check_order,
    declared_classes,
    is_indexed,
    unknown_labels,
)
from .._evidence.caveats import Caveat
from .._guards import seen_rows
from .._guards.drift import drift_caveats
from .._guards.labelled_rows import sampling_caveats
from .._guards.repeats import repeats_in_table
from ..metrics._base import Metric
from ..metrics._derived import innermost
from ..metrics._limits import limit_read_from_rows
from ..metrics._names import columns_for
from ..metrics._regression import checked_range
from ..metrics._sample import Array, Mask, Sample
from ..metrics._task import Task
from . import context
from .columns import Column, infer_classes, read_scores
from .subgroups import Subgroups, columns_of, read_subgroups

_CURES = {
    "predicted": "Pass the model's prediction for each row.",
    "scores": "Pass scores=, each row's score for the positive class.",
    "decided": "Pass decided=, which is model.decides(X).",
    "incumbent": "Pass incumbent=, the model to compare with or its predictions.",
    "incumbent_scores": "Pass incumbent=, the model to compare with or its scores.",
    "by": "Pass by=, each row's subgroup.",
}


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What is known of the model that gave the answers, and of how it relates to these rows."""

    model: Any = None
    # The terms, unless the caller names others.
    delta: float = 0.05
    n_candidates: int = 1
    bound: str = "binomial"
    n_compared_here: int = 1  # models that these rows have chosen among already
    draw: Mapping[str, Any] = field(default_factory=dict)  # what a drawn network pays

    fit: Certificate | None = None  # if these are its bound rows; it then supplies the context
    sampler: Any = None  # makes the evidence, on a stochastic predictor's bound rows
    n_repeated: int | None = None
    leaked_steps: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
    caveats: tuple[Caveat, ...] = ()
    record: Mapping[str, Any] = field(default_factory=dict)


class Observations:
    """The columns that `metrics` need, read as a `sample`; and the `task` that they pose.

    `X` holds whatever else is known of the rows, which is searched for copies and for drift. An
    answer that is missing or no class gets the worst loss, or if `refuses_unknown`, an error.
    `fitted` has the fields of `Task` that come from a model. `names` renames columns in messages.
    """

    def __init__(
        self,
        metrics: Sequence[Metric],
        y: Any,
        predicted: Any = None,
        *,
        X: Any = None,
        classes: Any = None,
        pos_label: Any = None,
        prevalence: Any = None,
        y_range: Any = None,
        fitted: Mapping[str, Any] | None = None,
        origin: Origin | None = None,
        refuses_unknown: bool = False,
        names: Mapping[str, str] | None = None,
        **more: Any,  # scores, decided, incumbent, incumbent_scores, judge, by, groups
    ) -> None:
        self.origin, self.X = origin or Origin(), X
        self.caveats: list[Caveat] = []
        self.assumptions: list[str] = []
        given = _needed_columns(metrics, {"y": y, "predicted": predicted, **more})
        n_rows = _count_rows(given, names or {})
        by = given.pop("by", None)
        by = [] if by is None else by if isinstance(by, Subgroups) else columns_of(by, X, n_rows)
        check_orders(X, *given.items(), *(("by", column) for column in by))

        # As the user spelt them.
        self.columns = {
            name: Column.read(given.get(name), (names or {}).get(name, name), n_rows)
            for name in ("y", "predicted", "incumbent", "judge", "decided")
            if name in given or name == "y"
        }
        classes = self._classes(metrics, classes, pos_label)
        self.task = Task(
            classes=classes, pos_label=pos_label, prevalence=prevalence, **(fitted or {})
        )
        read = self._labels(metrics, refuses_unknown)
        if "decided" in given:
            read["decided"] = _decisions(self.columns["decided"])
            self.task = replace(self.task, abstains=True)
        if y_range is not None:
            self.task = replace(self.task, y_range=checked_range(y_range), clips_misses=True)
            self.caveats += limit_read_from_rows("y_range", tuple(y_range), read["y"])
        for name in given.keys() & {"scores", "incumbent_scores"}:
            positive = self.task.positive if self.task.has_positive else None
            read[name] = read_scores(given[name], name, n_rows, classes, positive)
            if np.ndim(given[name]) == 2 and classes != sorted(classes):
                self.caveats.append(
                    Caveat("warning", f"The columns of scores were read as {classes!r:.200}.")
                )
        if by:
            found = by if isinstance(by, Subgroups) else read_subgroups(by, n_rows)
            read |= {"by": found.of_row, "subgroups": found.names}
            self.caveats += found.caveats
            self.assumptions.append(context.SUBGROUPS)
            if "by" in columns_for(metrics):
                self.assumptions.append(f"The only subgroups that matter are {found.names!r:.300}.")
        self.groups = check_groups(given.get("groups"), n_rows)
        self.sample = Sample(classes=tuple(classes), groups=self.groups, **read)
        if "judge" in given:
            self._check_judged_sample(metrics)
        self.identity = (
            None if X is None else seen_rows.try_to_identify(X, self.columns["y"].values)
        )

    def _classes(self, metrics: Sequence[Metric], declared: Any, pos_label: Any) -> list[Any]:
        """None are found where the rows hold quantities."""
        if declared is not None:
            listed = np.asarray(list(declared)).tolist()
            if len(listed) > 1:
                declared_classes(listed, np.array([]))
            return listed
        y, about = self.columns["y"], {metric._about for metric in metrics}
        is_text = y.values.dtype.kind in "OUS" and not y.missing.all()
        if "quantities" in about or not ("classes" in about or is_text or pos_label is not None):
            return []
        costs = (getattr(innermost(metric), "costs", ()) for metric in metrics)
        named = [pos_label, *(label for pairs in costs for pair in pairs for label in pair)]
        answers = [
            self.columns[name] for name in ("predicted", "incumbent") if name in self.columns
        ]
        if any(innermost(metric).target == "balanced_error" for metric in metrics):
            self.assumptions.append(context.ALL_CLASSES)
        self.columns["y"] = y.without_gap_words()
        if "judge" in self.columns and (words := self.columns["y"].missing & ~y.missing).any():
            raise ValueError(
                f"{y.describe(words, [])}, which may be a class or a gap. Mark unlabelled rows "
                "with None, or list every class in classes=."
            )
        y = self.columns["y"]
        return infer_classes(y, answers, named, "judge" in self.columns)

    def _labels(self, metrics: Sequence[Metric], refuses_unknown: bool) -> dict[str, Any]:
        """The fields of `Sample` that hold labels or quantities, or say where those are lacking."""
        classes, read, lacking = self.task.classes, dict[str, Any](), dict[str, Mask]()
        keeps_type = not any(metric._about for metric in metrics)  # they may be a Loss's classes
        for name, column in self.columns.items():
            if name == "decided":
                continue
            read[name], lacking[name] = (
                column.as_classes(classes) if classes else column.as_quantities(keeps_type)
            )
            cannot_lack = refuses_unknown or name == "incumbent"
            is_recoded = lacking[name].all() and not column.missing.all()
            if lacking[name].any() and (cannot_lack or is_recoded):
                known = (
                    f"the classes are {classes!r:.200}" if classes else "a finite number is needed"
                )
                raise ValueError(
                    f"{column.describe(lacking[name], classes)}, but {known}. Encode {column.name} "
                    "as it was for the model, with a value for every row."
                )
        y, unanswered = self.columns["y"], lacking.get("predicted", np.zeros(len(read["y"]), bool))
        if unanswered.any():
            self.caveats.append(_unanswered_caveat(self.columns["predicted"], unanswered, classes))
        if classes and (strays := lacking["y"] & ~y.missing).any():
            sentence = unknown_labels(y.values[~y.missing], np.array(classes))
            is_error = all(innermost(m).target in ("error", "accuracy") for m in metrics)
            if not is_error or "judge" in read:
                raise ValueError(f"{sentence} Correct them, or drop those rows.")
            self.caveats.append(Caveat("warning", f"{sentence} They count as errors."))
            unanswered = unanswered | strays
        unlabelled = y.missing if classes else lacking["y"]
        read["labelled"] = ~unlabelled if unlabelled.any() or "judge" in read else None
        read["unanswered"] = unanswered if unanswered.any() else None
        return read

    def _check_judged_sample(self, metrics: Sequence[Metric]) -> None:
        sample = self.sample
        if sample.groups is not None or not sample.classes:
            raise ValueError("judge= is for classes on independent rows. Leave it out, or groups=.")
        self.assumptions.append(context.JUDGE)
        resolved = [self.task.resolve(metric)._settled(sample) for metric in metrics]
        rows = sample.where(np.any([metric._needs_labels(sample) for metric in resolved], axis=0))
        self.caveats += sampling_caveats(rows)

    def require_labels(self, metric: Metric) -> None:
        """Raise if a label is missing on which `metric` depends."""
        sample = self.sample
        if sample.labelled is None or (sample.judge is not None and sample.labelled.any()):
            return
        if (lacking := metric._needs_labels(sample) & ~sample.labelled).any():
            raise ValueError(
                f"y has NaN or other missing values in {lacking.sum():,} rows that {metric.key!r} "
                f"needs, first at position {lacking.argmax()}. Label the rows that rows_to_label "
                'names, or pass judge=. If a word such as "NA" is a class, list it in classes=.'
            )

    def context(self) -> dict[str, Any]:
        """The fields of a certificate beside its metric, its evidence and its terms."""
        origin, sample = self.origin, self.sample
        unit = "row" if sample.groups is None else "group"
        usual = [] if origin.fit else [*context.assumptions(unit), context.UNSEEN, context.FIXED]
        record = self.record_of(origin)
        if sample.unanswered is not None:
            record["n_unanswered"] = int(sample.unanswered.sum())
        if sample.subgroups:
            record["subgroups"] = sample.subgroups
        if np.ndim(sample.scores) == 1 and self.task.has_positive:
            record["pos_label"] = str(self.task.positive)
        return {
            "unit": unit,
            "n_repeated": origin.n_repeated,
            "leaked_steps": origin.leaked_steps,
            "assumptions": tuple(dict.fromkeys((*usual, *origin.assumptions, *self.assumptions))),
            "limitations": tuple(
                dict.fromkeys((*origin.caveats, *self._caveats_on_rows(), *self.caveats))
            ),
            "record": record,
        }

    def _codes(self) -> Array:
        codes = {label: i for i, label in enumerate(self.sample.classes)}
        labels, inverse = np.unique(self.sample.y, return_inverse=True)
        return np.array([codes.get(label, 0) for label in labels.tolist()])[inverse]

    def record_of(self, origin: Origin) -> dict[str, Any]:
        if origin.fit:
            return {**origin.fit.record, **origin.record}
        sample, answers = self.sample, self.columns.get("predicted")
        labelled = slice(None) if sample.labelled is None else sample.labelled
        more = {
            "data_sha256": self.identity.fingerprint
            if self.identity
            else _digest(self.columns["y"].values[labelled]),
            "predictions_sha256": _digest(answers.values if answers else np.asarray(sample.scores)),
            "n_rows": len(sample),
            "n_bound_units": len(sample if sample.groups is None else np.unique(sample.groups)),
        }
        if sample.labelled is not None:
            more["n_labelled"] = int(sample.labelled.sum())
        return context.record(
            origin.model,
            np.array(sample.classes),
            self._codes()[labelled],
            **more | dict(origin.record),
        )

    def _caveats_on_rows(self) -> list[Caveat]:
        """On copies and on drift, among one row of each group."""
        sample = self.sample
        if not self.identity:
            return []
        rows = np.flatnonzero(one_of_each_group(sample))
        copies = repeats_in_table(
            seen_rows.as_table(self.X), self.identity.exact, self._codes(), rows
        )
        if sample.labelled is not None and sample.judge is None:  # the labelled ones are special
            return list(copies)
        rows = rows if sample.labelled is None else rows[sample.labelled[rows]]
        outcomes = {"labels": (rows, sample.y[rows])}
        if sample.predicted is not None:
            outcomes["errors"] = (
                rows,
                errors_of(sample.y[rows], sample.predicted[rows], bool(sample.classes)),
            )
        return [*copies, *drift_caveats(seen_rows.as_table(self.X), outcomes)]


def one_of_each_group(sample: Sample) -> Mask:
    """Rows that are independent of one another."""
    rows = np.full(len(sample), sample.groups is None)
    if sample.groups is not None:
        rows[Split.draw(len(sample), sample.groups, 0, Seeds(0)).representatives] = True
    return rows


def errors_of(y: Array, predicted: Array, are_classes: bool) -> Array:
    return y != predicted if are_classes else np.abs(y - predicted)


def check_orders(X: Any, *columns: tuple[str, Any]) -> None:
    """Warn of a column whose pandas index is in another order than the first one's."""
    indexed = [pair for pair in (("X", X), *columns) if is_indexed(pair[1])]
    for name, values in indexed[1:]:
        check_order(values, name, indexed[0][1], indexed[0][0])


def _needed_columns(metrics: Sequence[Metric], arguments: dict[str, Any]) -> dict[str, Any]:
    given = {name: values for name, values in arguments.items() if values is not None}
    needed = columns_for(metrics)
    if "incumbent" in given and "incumbent" not in needed:
        if "incumbent_scores" not in needed:
            raise ValueError('incumbent= is for a comparison. Ask for metrics.Difference("error").')
        scores = given.setdefault("incumbent_scores", incumbent := given.pop("incumbent"))
        if scores is incumbent and np.ndim(scores) == 1 and np.isin(scores, (-1, 0, 1)).all():
            raise ValueError(
                "incumbent= gives labels, but these metrics compare scores. Pass its scores, or "
                "the model. If these are its scores, give them to certify_predictions as "
                "incumbent_scores=."
            )
    for metric in metrics:
        if lacking := [name for name in metric.columns if name in _CURES and name not in given]:
            cure = _CURES[lacking[0]]
            if lacking[0] == "incumbent_scores" and "incumbent" in given:
                cure = "Pass incumbent_scores= beside the incumbent's predictions."
            raise ValueError(f"{metric.key!r} needs more than was given. {cure}")
    return given


def _count_rows(given: Mapping[str, Any], names: Mapping[str, str]) -> int:
    lengths = {}
    for name, values in given.items():
        if name not in ("by", "groups"):
            if isinstance(values, str) or not (
                hasattr(values, "__len__") or hasattr(values, "shape")
            ):
                raise ValueError(
                    f"{names.get(name, name)} must hold one value for each row, in a list."
                )
            lengths[names.get(name, name)] = (getattr(values, "shape", None) or [len(values)])[0]
    if len(set(lengths.values())) != 1:
        raise ValueError(f"Found inconsistent numbers of samples: the lengths are {lengths}.")
    if not (n_rows := max(lengths.values())):
        raise ValueError("There are no rows. Pass at least one.")
    return n_rows


def _decisions(column: Column) -> Mask:
    if column.missing.any() or not set(column.values.tolist()) <= {False, True}:
        raise ValueError("decided must be True or False for each row: model.decides(X).")
    return column.values.astype(bool)


def _unanswered_caveat(column: Column, rows: Mask, classes: list[Any]) -> Caveat:
    cure = " If it is a class, list it in classes=." if classes else ""
    return Caveat(
        "warning",
        f"{rows.sum():,} of the {len(rows):,} answers are missing or unknown, and each gets the "
        f"metric's worst loss: {column.describe(rows, classes)}.{cure}",
    )


def _digest(values: Array) -> str:
    return hashlib.sha256(repr(values.tolist()).encode()).hexdigest()
