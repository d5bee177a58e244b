"""A model's answers once they are read: how each metric is sampled, and what is recorded."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._certificate.core import Certificate
from .._data.split import Seeds, Split
from .._evidence.caveats import Caveat
from .._guards.sampling import is_dependent, sampling_caveats
from ..metrics._base import Metric
from ..metrics._derived import innermost
from ..metrics._designs import Judge, Rows, Strata, Weights, rows_or_groups
from ..metrics._errors import OverClasses
from ..metrics._sample import Array, Coded, Mask, Sample
from ..metrics._study import Study
from . import context
from .reading.columns import Columns

_MOST_TABULATED = 20  # classes, in the confusion counts that a report shows
_JUDGE_UNUSED = Caveat("note", "The judge was not used where every row that needs a label has one.")


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What is known of the model that gave the answers, and of how it relates to these rows."""

    model: Any = None
    # The terms, unless the caller names others.
    delta: float = 0.05
    n_candidates: int = 1
    bound: str = "binomial"
    n_compared_here: int = 1  # models that these rows have chosen among already
    draw: Mapping[str, Any] = field(default_factory=dict)  # the correction for a drawn network

    fit: Certificate | None = None  # if these are its certification rows, it supplies the context
    sampler: Any = None  # makes the evidence, on a stochastic predictor's certification rows
    n_repeated: int | None = None
    may_flatter_incumbent: bool = False  # which may have been trained on these rows
    leaked_steps: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
    caveats: tuple[Caveat, ...] = ()
    record: Mapping[str, Any] = field(default_factory=dict)


@dataclass(kw_only=True)
class Answers:
    """What `read` returns. A door adds what it knows of the `origin`, and further `caveats`."""

    study: Study  # with its classes
    sample: Sample
    columns: Columns
    circumstances: tuple[str, ...]  # as the list of refusals names them
    caveats: list[Caveat]
    assumptions: list[str]
    group_names: Sequence[Any]
    is_open_ended: bool  # the true labels are too varied to be recorded as classes
    origin: Origin = field(default_factory=Origin)

    @property
    def n_units(self) -> int:
        return Rows().n_units(self.sample)

    def completed(self, metric: Metric) -> Metric:
        """`metric`, with every setting that the study or the rows fill in."""
        return self.study.completed(metric)._settled(self.sample)

    def design(self, metric: Metric, bound: str = "binomial") -> Rows:
        """How the rows that `metric` averages over were sampled. It must have its labels."""
        sample, study = self.sample, self.study
        terms: dict[str, Any] = {"bound": bound, "draw": self.origin.draw}
        if isinstance(innermost(metric), OverClasses):
            self.assumptions.append(context.ALL_CLASSES)
        if sample.labelled is not None:
            needed = metric._needs_labels(sample)
            if (lacking := needed & ~sample.labelled).any():
                self._check_judged_sample(metric, needed, lacking)
                return Judge(**terms)
        if sample.judge is not None:
            self.caveats.append(_JUDGE_UNUSED)
        if sample.weights is not None:
            return Weights(max_weight=study.max_weight, **terms)
        if sample.strata is not None:
            sizes = np.array([*study.population.values()])
            n_rows = np.bincount(sample.strata, minlength=len(sizes))
            return Strata(sizes=n_rows, shares=sizes / sizes.sum(), **terms)
        return rows_or_groups(sample, **terms)

    def _check_judged_sample(self, metric: Metric, needed: Mask, lacking: Mask) -> None:
        sample, columns = self.sample, self.columns
        if sample.judge is None or not sample.labelled.any():
            raise ValueError(
                f"{columns.name('y')} has missing values in {lacking.sum():,} rows that "
                f"{metric.key!r} needs, first in {columns.first(lacking)}. Label the rows that "
                "rows_to_label names; leaving out hard cases would flatter the model. If a word "
                'such as "NA" is a class, list it in classes=.'
            )
        counted = metric._may_count(sample)
        if is_dependent(sample.labelled[counted], needed[counted]):
            raise ValueError(
                f"Beside a judge, the labels for {metric.key!r} must be a random sample of all "
                "rows, but they follow the rows that rows_to_label names. Label all of those "
                f"rows ({lacking.sum():,} are left), or a random sample of all rows."
            )
        self.caveats += sampling_caveats(sample.where(counted))
        self.assumptions.append(context.JUDGE)

    def is_overstated(self, metric: Metric) -> bool:
        """Whether some losses may be too high, to be safe, so that no opposite bound follows."""
        inner = innermost(metric)
        is_plain_mistake = inner._about == "classes" and not (
            inner._tells_wrong_answers_apart or inner._runs_users_code
        )
        worst = None if is_plain_mistake else inner._given_the_worst(self.sample)
        is_flattered = self.origin.may_flatter_incumbent and inner is not metric
        return is_flattered or (worst is not None and bool(worst.any()))

    def independent_rows(self) -> Array:
        """The positions of all rows, or of one row picked at random from each group."""
        if self.sample.groups is None:
            return np.arange(len(self.sample))
        split = Split.draw(len(self.sample), self.sample.groups, 0, Seeds(0))
        return np.sort(split.representatives)

    def outcomes(self, rows: Array) -> dict[str, tuple[Array, Array]]:
        """The labels and errors of some independent rows, as the check for drift takes them."""
        sample = self.sample
        if sample.labelled is not None:
            if sample.judge is None:  # the labelled rows are no random sample
                return {}
            rows = rows[sample.labelled[rows]]
        if sample.loss is not None:
            return {"losses": (rows, sample.loss[rows])}
        y = sample.y[rows]
        outcomes = {"labels": (rows, getattr(y, "codes", y))}
        if sample.predicted is not None:
            outcomes["errors"] = rows, errors_of(y, sample.predicted[rows], isinstance(y, Coded))
        return outcomes

    def context(self) -> dict[str, Any]:
        """The fields of a certificate beside its metric, its evidence and its terms."""
        origin, sample = self.origin, self.sample
        unit = "row" if sample.groups is None else "group"
        sampling = "random" if sample.weights is None else "weighted"
        sampling = sampling if sample.strata is None else "stratified"
        usual = [*context.assumptions(unit, sampling), context.UNSEEN, context.FIXED]
        usual = usual[: sampling == "stratified"] if origin.fit else usual  # a fit has the others
        own = [*usual, *origin.assumptions, *self.assumptions]
        own += [context.WEIGHTS] * (sampling == "weighted")
        return {
            "unit": unit,
            "sampling": sampling,
            "n_repeated": origin.n_repeated,
            "leaked_steps": origin.leaked_steps,
            "assumptions": tuple(dict.fromkeys(own)),
            "limitations": tuple(dict.fromkeys((*origin.caveats, *self.caveats))),
            "record": {**self._record_of_model(), **self._record_of_rows()},
        }

    def _record_of_model(self) -> Mapping[str, Any]:
        origin, sample = self.origin, self.sample
        if origin.fit:
            return {**origin.fit.record, **origin.record}
        classes = np.array([] if self.is_open_ended else sample.classes, dtype=object)
        codes = sample.y.codes if len(classes) else np.zeros(0, dtype=int)
        answers = (own for own in (sample.predicted, sample.scores, sample.loss) if own is not None)
        more = {
            "data_sha256": _digest(sample.y),
            "predictions_sha256": _digest(next(answers, sample.decided)),
            "n_rows": len(sample),
            "n_bound_units": self.n_units,
            **origin.record,
        }
        known = codes[(codes >= 0) & (codes < len(classes))]
        return context.record(origin.model, classes, known, **more)

    def _record_of_rows(self) -> dict[str, Any]:
        sample, study, record = self.sample, self.study, dict[str, Any]()
        for key, rows in ("n_labelled", sample.labelled), ("n_unanswered", sample.no_class):
            record |= {} if rows is None else {key: int(rows.sum())}
        if sample.subgroups:
            record["subgroups"] = sample.subgroups
        if np.ndim(sample.scores) == 1 and study.has_positive:
            record["pos_label"] = str(study.positive)
        if sample.weights is not None:
            record["max_weight"] = float(study.max_weight)
        if sample.strata is not None:
            n_rows = np.bincount(sample.strata, minlength=len(study.population)).tolist()
            strata = zip(map(str, study.population), study.population.values(), n_rows, strict=True)
            record["strata"] = list(strata)
        theirs = sample.incumbent_scores if sample.incumbent is None else sample.incumbent
        if theirs is not None:
            known = self.origin.record.get("incumbent", {})
            record["incumbent"] = {**known, "predictions_sha256": _digest(theirs)}
        if isinstance(sample.predicted, Coded) and 0 < len(sample.classes) <= _MOST_TABULATED:
            record["confusion"] = _confusion(sample)
        return record


def _confusion(sample: Sample) -> list[list[int]]:
    """A row for each true class and a column for each answer. The last of each is for no class."""
    size = len(sample.classes) + 1
    columns = sample.y, sample.predicted
    y, predicted = (np.minimum(own.codes.view(np.uint32), size - 1) for own in columns)
    return np.bincount(y * size + predicted, minlength=size**2).reshape(size, size).tolist()


def errors_of(y: Any, predicted: Any, are_classes: bool) -> Array:
    return y != predicted if are_classes else np.abs(np.subtract(y, predicted, dtype=float))


def _digest(column: Coded | Array) -> str:
    names, numbers = (column.values, column.codes) if isinstance(column, Coded) else ((), column)
    kind = "<f8" if numbers is column else "<i4" if len(names) > 127 else "<i1"
    digest = hashlib.sha256("\0".join(map(str, names)).encode(errors="backslashreplace"))
    digest.update(numbers.astype(kind, order="C").data)
    return digest.hexdigest()
