"""Running a model on rows. Only this file decides whether they are its own or new ones."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.validation import check_is_fitted

from .._data import tables
from .._data.documents import UNSEEN_BY_ENCODER, encoder_records
from .._data.identity import Identity
from .._data.scores import class_scores
from .._data.split import Indices
from .._evidence.caveats import Caveat
from .._guards import seen_rows
from .._guards.batches import DEPENDS_ON_BATCH, depends_on_batch, rows_with_gaps
from .._guards.changed_model import ForeignState, digest, library_versions
from .._guards.drift import drift_caveats
from .._guards.nested_fits import certified_inside
from .._guards.repeats import repeats_in_table
from ..metrics._derived import innermost
from ..metrics._sample import Array, Coded
from ..metrics._scores import RocAuc, TopPrecision
from ..metrics._spellings import Names
from ..metrics._study import Study
from . import bound_rows, context
from .answers import Answers, Origin
from .lookup import Nesting, NoCertificate, paid_certificate, unwrap
from .reading.columns import as_array, coded
from .reading.read import gather, read
from .reading.scores import ModelScores

_INCUMBENTS = {"predicted": "incumbent", "scores": "incumbent_scores"}
_IDENTIFYING = "estimator", "parameters", "seed", "weights_sha256"


@dataclass(frozen=True)
class ModelUnderTest:
    """A model to be certified, and where its certification rows are among those given."""

    model: Any  # a fitted estimator, or a function of X
    X: Any  # this and y as they came, or else taken out of torch's containers
    y: Any
    nesting: Nesting | None = None  # if one of this package's estimators gives its answers
    bound_rows: Indices | None = None  # None if the rows are new

    @classmethod
    def of(cls, model: Any, X: Any, y: Any, groups: Any, name: str = "model") -> ModelUnderTest:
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
        if not nesting.steps and X is not None:
            X, y, _ = nesting.estimator._as_arrays(X, y)
        has_labels = y is not None and (coded(y, "y").codes >= 0).all()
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

    def answers(self, X: Any, study: Study, wanted: set[str]) -> dict[str, Any]:
        """Those of "predicted", "scores" and "decided" that are `wanted` and that it can give."""
        model, answers = self.model, dict[str, Any]()
        if not _is_estimator(model):  # its answers are labels, unless only scores are wanted
            name = "scores" if wanted & {"predicted", "scores"} == {"scores"} else "predicted"
            return {name: model(X)}
        final: Any = self.nesting and self.nesting.estimator
        if self.nesting and hasattr(final, "decides") and wanted & {"predicted", "decided"}:
            answers["predicted"], answers["decided"] = self.nesting.model.decisions(
                self.nesting.inputs(X)
            )
        elif "predicted" in wanted:
            answers["predicted"] = model.predict(X)
        if "scores" in wanted and is_classifier(model):
            scored = [innermost(metric) for metric in study.metrics if "scores" in metric.columns]
            only_ranks = all(isinstance(metric, RocAuc | TopPrecision) for metric in scored)
            answers["scores"] = ModelScores(class_scores(model, X, only_ranks=only_ranks))
        return answers

    def on_new_rows(
        self, X: Any, y: Array, groups: Any, strict: bool, identity: Identity | None
    ) -> Origin:
        """Its origin, once the rows are compared with any that a fit inside it remembers."""
        model = getattr(self.model, "__self__", self.model)
        n_repeated, caveats = seen_rows.check_overlap(
            model, X, y, groups, strict=strict, known=identity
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
    study: Study, model: Any, X: Any, y: Any, *, strict: bool = True, **given: Any
) -> Answers:
    """Ask `model` what the study needs about the rows that can certify it, and read its answers.

    If `strict`, new rows that it is seen to know are an error. The other columns are `given`, where
    an ``incumbent`` may be a model too.
    """
    groups, incumbent = given.get("groups"), given.get("incumbent")
    tested = [
        model if isinstance(model, ModelUnderTest) else ModelUnderTest.of(model, X, y, groups)
    ]
    ours, X, y = tested[0], tested[0].X, tested[0].y
    if _is_estimator(incumbent) or callable(incumbent):
        tested.append(ModelUnderTest.of(given.pop("incumbent"), X, y, groups, "incumbent"))
    study = _with_what_models_know(study, tested)
    columns = gather({"y": y, **given}, X)
    groups = None if groups is None else as_array(groups, "groups")

    rows, groups_at_fit = bound_rows.shared(tested, groups)
    if rows is not None:
        X, columns.rows = take(X, rows), rows
        columns.given.pop("groups", None)
        if groups_at_fit is not None:
            columns.add_answers("groups", groups_at_fit, X)
    sampler = bound_rows.sampler_for(tested, X, groups)
    wanted = study.columns - columns.given.keys()
    answered = ours.answers(X, study, wanted)
    for other in tested[1:]:
        asked = {own for own, theirs in _INCUMBENTS.items() if theirs in wanted} or {"predicted"}
        keys = _INCUMBENTS if _is_estimator(other.model) else dict.fromkeys(asked, "incumbent")
        answered |= {keys[k]: v for k, v in other.answers(X, study, asked).items() if k in keys}
        _in_our_order(answered, other, study)
    for key, values in answered.items():
        columns.add_answers(key, values, X)

    answers = read(study, columns)
    if sampler:
        answers.sample = replace(answers.sample, position=np.arange(len(answers.sample)))
    y = answers.sample.y.decoded() if isinstance(answers.sample.y, Coded) else answers.sample.y
    identity = seen_rows.try_to_identify(X, y) if ours.bound_rows is None else None
    groups = None if groups is None else columns.kept(groups)
    origins = [
        own.on_new_rows(X, y, groups, strict, identity) if own.bound_rows is None else own.origin()
        for own in tested
    ]
    origin = origins[0]
    if origins[1:]:
        origin = bound_rows.joined(origin, origins[1], _identity(origins[1]))
    record: dict[str, Any] = {"data_sha256": identity.fingerprint} if identity else {}
    record |= {"n_bound_units": answers.n_units}
    answers.origin = replace(origin, sampler=sampler, record={**origin.record, **record})
    if identity:
        table, units = seen_rows.as_table(X), answers.independent_rows()
        labels = np.maximum(getattr(answers.sample.y, "codes", np.zeros(len(y), int)), 0)
        answers.caveats += repeats_in_table(table, identity.exact, labels, units)
        answers.caveats += drift_caveats(table, answers.outcomes(units))
    if ours.bound_rows is None:
        answers.caveats += ours.batch_caveats(X, answered.get("predicted"))
    return answers


def before_any_rows(model: Any, study: Study) -> tuple[Study, int, dict[str, Any]]:
    """The study with the model's classes, its count of candidates, and the record of it."""
    tested = ModelUnderTest.of(model, None, None, None)
    record = context.record(
        tested.model, np.array([]), np.zeros(0, int), **model_record(tested.model)
    )
    record = {
        key: own for key, own in record.items() if key not in ("classes", "largest_class", "n_rows")
    }
    return _with_what_models_know(study, [tested]), tested.origin().n_candidates, record


def _with_what_models_know(study: Study, tested: list[ModelUnderTest]) -> Study:
    """The models' classes, followed by any others that were declared; and what a fit certified."""
    known = [own.classes for own in tested if own.classes is not None]
    if known[1:] and set(known[0]) != set(known[1]):
        raise ValueError(
            f"The challenger's classes are {known[0]!r:.200} and the incumbent's "
            f"{known[1]!r:.200}. Fit both on the same labels."
        )
    changes = (
        {**nesting.task_fields(), "is_range_from_fit": True}
        if (nesting := tested[0].nesting)
        else {}
    )
    if study.y_range is not None:  # it overrides the fit's
        changes = {"fitted_metric": changes.get("fitted_metric")}
    if known:
        names, declared = Names(known[0]), Names(study.classes or known[0])
        if any(declared.find(label) is None for label in known[0]):
            raise ValueError(f"classes must include all of the model's: {known[0]!r:.200}.")
        changes["classes"] = known[0] + [c for c in declared.names if names.find(c) is None]
    return replace(study, **changes)


def _in_our_order(answered: dict[str, Any], incumbent: ModelUnderTest, study: Study) -> None:
    """Two estimators may list the same classes in different orders."""
    if isinstance(scores := answered.get("incumbent_scores"), ModelScores):
        theirs = incumbent.classes or []
        order = [theirs.index(label) for label in study.classes[: len(theirs)]]
        answered["incumbent_scores"] = ModelScores(scores.array[:, order])


def _identity(origin: Origin) -> dict[str, Any]:
    """What tells a model from others, in a certificate about its rival."""
    record: Mapping[str, Any] = (
        origin.fit.record if origin.fit else context.described(origin.model) | {**origin.record}
    )
    return {key: record.get(key) for key in _IDENTIFYING}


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


def take(values: Any, rows: Indices) -> Any:
    """Some rows of a table or of a column, in the form in which it came."""
    if hasattr(values, "iloc"):
        return values.iloc[rows]
    if isinstance(values, list | tuple | range):
        return [values[i] for i in rows]
    return tables.take(values, rows)


def _is_estimator(model: Any) -> bool:
    has_tags = hasattr(model, "__sklearn_tags__") and not isinstance(model, type)
    return has_tags and (is_classifier(model) or is_regressor(model))


def _flat(answers: Any) -> Array:
    return as_array(answers, "predicted", is_table=True).ravel()
