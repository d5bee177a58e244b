"""Running a model on rows. Only this file decides whether they are its own or new ones."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.validation import check_is_fitted

from .._data import tables
from .._data.documents import UNSEEN_BY_ENCODER, encoder_records
from .._data.split import Indices
from .._data.validation import check_column, encode_labels, read_column
from .._evidence.caveats import Caveat
from .._guards import seen_rows
from .._guards.batches import DEPENDS_ON_BATCH, depends_on_batch, rows_with_gaps
from .._guards.changed_model import ForeignState, digest, library_versions
from .._guards.nested_fits import certified_inside
from ..metrics._base import Metric
from ..metrics._derived import innermost
from ..metrics._names import columns_for
from ..metrics._sample import Array
from . import bound_rows
from .columns import Column
from .lookup import Nesting, NoCertificate, paid_certificate, unwrap
from .observations import Observations, Origin, check_orders
from .subgroups import columns_of, read_subgroups

_RANKINGS = ("roc_auc", "top_precision")  # for which any scores will do, not only probabilities


@dataclass(frozen=True)
class Subject:
    """A model to be certified, and where its bound rows are among the rows that were given."""

    model: Any  # a fitted estimator, or a function of X
    X: Any  # this and y as they came, or else taken out of torch's containers
    y: Any
    nesting: Nesting | None = None  # if one of this package's estimators gives its answers
    bound_rows: Indices | None = None  # None if the rows are new

    @classmethod
    def of(cls, model: Any, X: Any, y: Any, groups: Any, name: str = "model") -> Subject:
        owner = getattr(model, "__self__", None)
        model = owner if _is_estimator(owner) and model.__name__ == "predict" else model
        if not _is_estimator(model):
            if not callable(model) or isinstance(model, type):
                raise TypeError(
                    f"{name} must be a fitted scikit-learn classifier or regressor, or a function "
                    f"from rows to answers; got {model!r:.80}."
                )
            return cls(model, X, y)
        check_is_fitted(model)
        try:
            nesting = unwrap(model)
        except NoCertificate:
            return cls(model, X, y)
        if not nesting.steps:
            X, y, _ = nesting.estimator._as_arrays(X, y)
        has_labels = not Column.read(y, "y", n_rows(X)).missing.any()
        return cls(
            model, X, y, nesting, nesting.find_bound_rows(X, y, groups) if has_labels else None
        )

    @property
    def classes(self) -> list[Any] | None:
        """None for a function, and empty for a regressor."""
        if not _is_estimator(self.model):
            return None
        return np.asarray(self.model.classes_).tolist() if is_classifier(self.model) else []

    def origin(self) -> Origin:
        """What holds before any row is looked at."""
        if self.nesting is None:
            return Origin(model=self.model)
        fit = self.nesting.estimator.certificate_
        bound = "chernoff" if fit.method.startswith("chernoff") else "binomial"
        origin = Origin(model=self.model, delta=fit.delta, bound=bound)
        if self.bound_rows is None:  # a finished search has not seen them
            return replace(origin, n_candidates=self.nesting.n_compared_by_hand)
        draw = self.nesting.estimator._draw_terms() if fit.predictor == "draw" else {}
        return bound_rows.origin_of(paid_certificate(self.nesting), draw, origin)

    def answers(self, X: Any, metrics: Sequence[Metric], wanted: set[str]) -> dict[str, Any]:
        """Those of "predicted", "scores" and "decided" that are `wanted` and that it can give."""
        model, answers = self.model, {}
        if not _is_estimator(model):  # its answers are labels, unless only scores are wanted
            name = "scores" if wanted & {"predicted", "scores"} == {"scores"} else "predicted"
            return {name: model(X)}
        final: Any = self.nesting and self.nesting.estimator
        if self.nesting and hasattr(final, "decides") and "predicted" in wanted:
            answers["predicted"], answers["decided"] = self.nesting.model.decisions(
                self.nesting.inputs(X)
            )
        elif "predicted" in wanted:
            answers["predicted"] = model.predict(X)
        if "scores" in wanted and is_classifier(model):
            ranked = all(innermost(m).target in _RANKINGS for m in metrics if "scores" in m.columns)
            answers["scores"] = _scores(model, X, ranked)
        return answers

    def on_new_rows(self, observations: Observations, X: Any, groups: Any, strict: bool) -> Origin:
        """Its origin, once the rows are compared with any that a fit inside it remembers."""
        model, y = getattr(self.model, "__self__", self.model), observations.columns["y"].values
        n_repeated, caveats = seen_rows.check_overlap(
            model, X, y, groups, strict=strict, known=observations.identity
        )
        record = model_record(model)
        return replace(
            self.origin(),
            n_repeated=n_repeated,
            caveats=tuple(caveats),
            assumptions=(UNSEEN_BY_ENCODER,) if "encoders" in record else (),
            record=record,
        )

    def batch_caveats(self, X: Any, answers: Any) -> list[Caveat]:
        """A fit has made this check already, unless Pipeline steps come before it."""
        if answers is None or (self.nesting and not self.nesting.steps):
            return []
        ask = self.model.predict if _is_estimator(self.model) else self.model
        with suppress(TypeError, KeyError, IndexError):  # X may be of a kind that has no subsets
            has_gap = hasattr(X, "shape") and rows_with_gaps(X)
            if depends_on_batch(lambda rows: _flat(ask(take(X, rows))), _flat(answers), has_gap):
                advice = (
                    "The certificate holds only if each row's answer is independent of the others."
                )
                return [Caveat("depends_on_batch", f"{DEPENDS_ON_BATCH}. {advice}")]
        return []


def observe(
    model: Any,
    X: Any,
    y: Any,
    metrics: Sequence[Metric],
    *,
    groups: Any = None,
    strict: bool = True,
    **columns: Any,
) -> Observations:
    """Ask `model`, or a `Subject`, what `metrics` need about the rows that can certify it.

    If `strict`, new rows that it is seen to know are an error. `columns` go to `Observations`,
    where an ``incumbent`` may be a model too.
    """
    subjects = [model if isinstance(model, Subject) else Subject.of(model, X, y, groups)]
    subject, incumbent = subjects[0], columns.get("incumbent")
    X, y = subject.X, subject.y
    if _is_estimator(incumbent) or callable(incumbent):
        subjects.append(Subject.of(columns.pop("incumbent"), X, y, groups, "incumbent"))
    classes = _shared_classes(subjects, columns.pop("classes", None))
    if subject.classes and y is not None and len(labels := read_column(y, "y", n_rows(X))[0]):
        encode_labels(labels, np.array(classes))  # refuses labels of another type

    rows, own_groups = bound_rows.shared(subjects, groups)
    all_groups: Any = None if groups is None else check_column(groups, "groups", n_rows(X))
    given_groups = all_groups

    if rows is not None:
        X, y, columns = _only(rows, X, y, columns)
        groups, given_groups = own_groups, None if groups is None else all_groups[rows]

    needed = columns_for(metrics)
    wanted = needed - {name for name, values in columns.items() if values is not None}
    sampler = bound_rows.sampler_for(subjects, X, all_groups)
    answers = subject.answers(
        X, metrics, wanted | ({"predicted"} if "decided" in wanted else set())
    )
    columns |= answers
    if subjects[1:]:
        theirs = {"predicted": "incumbent", "scores": "incumbent_scores"}
        asked = {own for own, name in theirs.items() if name in wanted} or {"predicted"}
        if not _is_estimator(subjects[1].model):  # `Observations` tells its labels from scores
            theirs["scores"] = "incumbent"
        columns |= {
            theirs[k]: v for k, v in subjects[1].answers(X, metrics, asked).items() if k in theirs
        }
    observations = Observations(
        metrics,
        y,
        X=X if subject.bound_rows is None else None,
        groups=groups,
        classes=classes,
        fitted=subject.nesting.task_fields() if subject.nesting else None,
        **columns,
    )
    origins = [
        own.on_new_rows(observations, X, given_groups, strict)
        if own.bound_rows is None
        else own.origin()
        for own in subjects
    ]
    observations.origin = replace(bound_rows.joined(observations, *origins), sampler=sampler)
    if subject.bound_rows is None:
        observations.caveats += subject.batch_caveats(X, answers.get("predicted"))
    return observations


def model_record(model: Any) -> dict[str, Any]:
    """What a certificate on new rows records of a model, beside its parameters."""
    record: dict[str, Any] = {"versions": library_versions(model)}
    if len(inside := [inner.model for inner in islice(certified_inside(model), 2)]) == 1:
        record["seed"] = inside[0].certificate.record["seed"]
        record["weights_sha256"] = inside[0].predictor.fingerprint()
    elif _is_estimator(model):
        state, numbers = ForeignState.of(model), digest(model)
        record["weights_sha256"] = state.fingerprint(model, numbers) if state else numbers
    if encoders := encoder_records(model):
        record["encoders"] = encoders
    return record


def n_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take(values: Any, rows: Indices) -> Any:
    """Some rows of a table or of a column, in the form in which it came."""
    if hasattr(values, "iloc"):
        return values.iloc[rows]
    if isinstance(values, list | tuple | range):
        return [values[i] for i in rows]
    return tables.take(values, rows)


def _only(rows: Indices, X: Any, y: Any, columns: dict[str, Any]) -> tuple[Any, ...]:
    """The arguments on some of the rows. Subgroups keep the names that all the rows give."""
    n_given, names = n_rows(X), ("scores", "decided", "incumbent", "incumbent_scores", "judge")
    per_row = {"y": y, **{name: columns.get(name) for name in names}}
    by = [] if columns.get("by") is None else columns_of(columns["by"], X, n_given)
    check_orders(X, *per_row.items(), *(("by", column) for column in by))
    kept = {}
    for name, values in per_row.items():
        if values is not None and n_rows(values) != n_given:
            raise ValueError(f"X has {n_given} rows and {name} has {n_rows(values)}.")
        kept[name] = None if values is None else take(getattr(values, "array", values), rows)
    if by:
        subgroups = read_subgroups(by, n_given)
        kept["by"] = subgroups._replace(of_row=subgroups.of_row[rows])
    return take(X, rows), kept.pop("y"), columns | kept


def _shared_classes(subjects: list[Subject], declared: Any) -> list[Any] | None:
    known = [own.classes for own in subjects if own.classes is not None]
    if known[1:] and set(known[0]) != set(known[1]):
        raise ValueError(
            f"The challenger's classes are {known[0]!r:.200} and the incumbent's "
            f"{known[1]!r:.200}. Fit both on the same labels."
        )
    if not known or declared is None:
        return known[0] if known else declared
    if not set(known[0]) <= set(declared):
        raise ValueError(f"classes must include all of the model's, which are {known[0]!r:.200}.")
    return [*known[0], *(label for label in declared if label not in known[0])]


def _is_estimator(model: Any) -> bool:
    has_tags = hasattr(model, "__sklearn_tags__") and not isinstance(model, type)
    return has_tags and (is_classifier(model) or is_regressor(model))


def _flat(answers: Any) -> Array:
    return np.asarray(answers, dtype=object if isinstance(answers, list) else None).ravel()


def _scores(model: Any, X: Any, only_ranks: bool) -> Array:
    """A column for each class."""
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)
    if not (only_ranks and hasattr(model, "decision_function")):
        kind = "predict_proba or decision_function" if only_ranks else "predict_proba"
        raise ValueError(f"These metrics need scores, but {type(model).__name__} has no {kind}.")
    margins = np.asarray(model.decision_function(X))
    return np.c_[-margins, margins] if margins.size == len(margins) else margins
