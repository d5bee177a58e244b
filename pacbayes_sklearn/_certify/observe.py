"""Certifying a model on rows. Only this file decides whether they are its own or new ones."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.validation import check_is_fitted

from .._certificate.core import Certificate, ClassCertificates
from .._data import tables
from .._data.documents import UNSEEN_BY_ENCODER, encoder_records
from .._data.identity import Identity
from .._data.scores import class_scores
from .._data.split import Indices
from .._evidence.caveats import Caveat
from .._guards import changed_model, seen_rows
from .._guards.changed_model import DEPENDS_ON_BATCH, ForeignState, depends_on_batch, digest
from .._guards.sampling import drift_caveats, repeats_in_table
from .._guards.seen_rows import certified_inside, check_overlap
from ..metrics._derived import INCUMBENTS, innermost
from ..metrics._sample import Array, Coded
from ..metrics._scores import RocAuc, TopPrecision
from ..metrics._spellings import Names
from ..metrics._study import Study
from . import context
from .advice import warn_about
from .answers import Answers, Origin
from .certify import Issuer, Terms, classes_on_bound_rows
from .fitted_state import FittedModel
from .lookup import Nesting, NoCertificate, paid_certificate, unwrap
from .reading.columns import as_array, coded
from .reading.labels import ModelScores
from .reading.read import gather, read

_IDENTIFYING = "estimator", "parameters", "seed", "weights_sha256"
_MAY_HAVE_TRAINED = Caveat(
    "unknown_challenger",
    "The incumbent was fitted on this table, and the challenger keeps no record of its own rows. "
    "If it was trained on this table too, the bound is too small: fit it inside a certified "
    "estimator with the incumbent's random_state, or pass new rows.",
)
_EVERY_ROW = Caveat("note", "A difference compares predict on every row, decided or not.")


@dataclass(frozen=True)
class ModelUnderTest:
    """A model to be certified, and where its certification rows are among those given."""

    model: Any  # a fitted estimator, or a function of X
    X: Any  # this and y as they came, or else taken out of torch's containers
    y: Any
    nesting: Nesting | None = None  # if one of this package's estimators gives its answers
    bound_rows: Indices | None = None  # None if the rows are new

    @classmethod
    def of(cls, model: Any, X: Any, y: Any, groups: Any, name: str = "model") -> "ModelUnderTest":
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
        rows = nesting.find_bound_rows(X, y, groups) if has_labels else None
        return cls(model, X, y, nesting, rows)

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
        fit = paid_certificate(self.nesting)
        kept = {name: getattr(fit, name) for name in ("n_repeated", "leaked_steps", "assumptions")}
        kept |= {"n_compared_here": fit.n_candidates, "caveats": fit.limitations}
        return replace(origin, fit=fit, draw=draw, **kept)

    def answers(self, X: Any, study: Study, wanted: set[str]) -> dict[str, Any]:
        """Those of "predicted", "scores" and "decided" that are `wanted` and that it can give."""
        model, answers = self.model, dict[str, Any]()
        if not _is_estimator(model):  # its answers are labels, unless only scores are wanted
            name = "scores" if wanted & {"predicted", "scores"} == {"scores"} else "predicted"
            return {name: model(X)}
        if (own := self.nesting) and hasattr(own.estimator, "decides") and wanted - {"y", "scores"}:
            answers["predicted"], answers["decided"] = own.model.decisions(own.inputs(X))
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
        n_repeated, caveats = check_overlap(model, X, y, groups, strict=strict, known=identity)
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
            has_gap = hasattr(X, "shape") and changed_model.rows_with_gaps(X)
            if depends_on_batch(
                lambda rows: _flat(ask(_rows_of(X, rows))), _flat(answers), has_gap
            ):
                advice = "The bound holds only if each row's answer ignores the other rows."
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
    ours = model if isinstance(model, ModelUnderTest) else ModelUnderTest.of(model, X, y, groups)
    tested, X, y = [ours], ours.X, ours.y
    if _is_estimator(incumbent) or callable(incumbent):
        tested.append(ModelUnderTest.of(given.pop("incumbent"), X, y, groups, "incumbent"))
    study = _with_what_models_know(study, tested)
    columns = gather({"y": y, **given}, X)
    groups = None if groups is None else as_array(groups, "groups")

    rows, groups_at_fit = _shared_rows(tested, groups)
    if rows is not None:
        X, columns.rows = _rows_of(X, rows), rows
        columns.given.pop("groups", None)
        if groups_at_fit is not None:
            columns.add_answers("groups", groups_at_fit, X)
    sampler = _sampler_for(tested, X, groups)
    wanted = study.columns - columns.given.keys()
    answered = ours.answers(X, study, wanted)
    for other in tested[1:]:
        asked = {own for own, theirs in INCUMBENTS.items() if theirs in wanted} or {"predicted"}
        keys = INCUMBENTS if _is_estimator(other.model) else dict.fromkeys(asked, "incumbent")
        answered |= {keys[k]: v for k, v in other.answers(X, study, asked).items() if k in keys}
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
    origin = _joined(*origins) if origins[1:] else origins[0]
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
    n_candidates = tested.origin().n_candidates
    return _with_what_models_know(study, [tested]), n_candidates, model_record(tested.model)


def _with_what_models_know(study: Study, tested: list[ModelUnderTest]) -> Study:
    """The models' classes, followed by any others that were declared; and what a fit certified."""
    known = [own.classes for own in tested if own.classes is not None]
    if known[1:] and known[0] != known[1]:
        raise ValueError(
            f"The challenger's classes are {known[0]!r:.200} and the incumbent's "
            f"{known[1]!r:.200}. Fit both on the same labels."
        )
    changes: dict[str, Any] = {}
    if nesting := tested[0].nesting:
        changes["fitted_metric"] = nesting.model.metric
        if study.y_range is None and hasattr(regressor := nesting.estimator, "y_range_"):
            changes |= {"y_range": regressor.y_range_, "is_range_from_fit": True}
            changes["clips_misses"] = isinstance(regressor.y_range, str)  # as for "auto"
    if known:
        names, declared = Names(known[0]), Names(study.classes or known[0])
        if any(declared.find(label) is None for label in known[0]):
            raise ValueError(f"classes must include all of the model's: {known[0]!r:.200}.")
        changes["classes"] = known[0] + [c for c in declared.names if names.find(c) is None]
    return replace(study, **changes)


def model_record(model: Any) -> dict[str, Any]:
    """What a certificate on new rows records of a model."""
    record: dict[str, Any] = context.described(model, changed_model.library_versions(model))
    if len(inside := [inner.model for inner in islice(certified_inside(model), 2)]) == 1:
        record["seed"] = inside[0].certificate.record["seed"]
        record["weights_sha256"] = inside[0].predictor.fingerprint()
    elif _is_estimator(model):
        state, numbers = ForeignState.of(model), digest(model)
        record["weights_sha256"] = state.fingerprint(model, numbers) if state else numbers
    if encoders := encoder_records(model):
        record["encoders"] = encoders
    return record


def _rows_of(values: Any, rows: Indices) -> Any:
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


def _shared_rows(tested: list[Any], groups: Any) -> tuple[Indices | None, Any]:
    """The rows that no model trained on, and their groups at fit. None if all are new."""
    own = [model for model in tested if model.bound_rows is not None]
    if not own:
        return None, None
    groupings = [_groups_at_fit(model.nesting.model, groups) for model in own]
    if len(own) == 1:
        return own[0].bound_rows, groupings[0]
    rows, *places = np.intersect1d(own[0].bound_rows, own[1].bound_rows, return_indices=True)
    if not len(rows):
        raise ValueError("The two models share no certification row. Give them one random_state.")
    if all(grouping is None for grouping in groupings):
        return rows, None
    if any(grouping is None for grouping in groupings):
        raise ValueError("Only one model was fitted with groups. Refit it, or pass new rows.")
    a, b = (np.unique(g[i], return_inverse=True)[1] for g, i in zip(groupings, places, strict=True))
    if not np.unique([a, b], axis=1).shape[1] == a.max() + 1 == b.max() + 1:
        raise ValueError("The two models were not fitted with the same groups. Pass new rows.")
    return rows, a


def _groups_at_fit(model: FittedModel, groups: Any) -> Any:
    """The group of each certification row."""
    if model.chose_on_bound_rows:
        raise ValueError(
            f"These are the rows on which {type(model.estimator).__name__} chose its threshold, so "
            "they cannot certify anything else about it. Read its certificates_, or pass new rows."
        )
    every = _groups_of_all_rows(model, groups)
    return None if every is None else every[model.seen.bound_rows]


def _groups_of_all_rows(model: FittedModel, groups: Any) -> Any:
    seen = model.seen
    if seen.groups is None or seen.group_of_row is not None:
        return seen.group_of_row
    if groups is not None and len(groups) == model.certificate.record["n_rows"]:
        given = np.asarray(groups)
        if not np.isin(np.delete(given, seen.bound_rows), given[seen.bound_rows]).any():
            return given
    raise ValueError("This stored model was fitted with groups. Pass the same X, y and groups=.")


def _sampler_for(tested: list[Any], X: Any, groups: Any) -> Any:
    """What makes the evidence, if X holds a stochastic predictor's certification rows."""
    own = [model.nesting for model in tested if model.bound_rows is not None]
    if all(nesting.estimator.certificate_.predictor != "stochastic" for nesting in own):
        return None
    if tested[1:]:
        raise ValueError(
            "A stochastic predictor's own certification rows cannot certify a difference. Pass "
            'new rows, or fit it with predictor="draw".'
        )
    rows, model = own[0].model.check_rows(own[0].inputs(X)), own[0].model
    return model.estimator._sampler(rows, _groups_of_all_rows(model, groups))


def _joined(new: Origin, old: Origin) -> Origin:
    """A challenger's origin, with what its incumbent adds."""
    merged: dict[str, Any] = {
        name: (*getattr(new, name), *getattr(old, name)) for name in ("assumptions", "caveats")
    }
    if old.fit and not new.fit and new.n_repeated is None:
        merged["caveats"] += (_MAY_HAVE_TRAINED,)
    if hasattr(new.model, "decides") or hasattr(old.model, "decides"):
        merged["caveats"] += (_EVERY_ROW,)
    theirs = old.fit.record if old.fit else old.record
    return replace(
        new,
        # An incumbent that was picked on these rows multiplies the pairs that could have come up.
        n_compared_here=new.n_compared_here * old.n_compared_here,
        draw=_joint_draw(new, old),
        leaked_steps=tuple(dict.fromkeys((*new.leaked_steps, *old.leaked_steps))),
        may_flatter_incumbent=bool(new.fit and not old.fit and old.n_repeated is None),
        record={**new.record, "incumbent": {key: theirs.get(key) for key in _IDENTIFYING}},
        **merged,
    )


def _joint_draw(new: Origin, old: Origin) -> Any:
    """Two independent draws are one draw from the product of their posteriors."""
    if not (new.fit and old.fit and new.draw and old.draw):
        return new.draw or old.draw
    if new.fit.record["seed"] == old.fit.record["seed"]:
        raise ValueError(
            "Both networks were drawn with one seed, so their draws are not independent. Pass new "
            "rows, give them different random_state, or fit one as ERMTestBoundClassifier."
        )
    names = "kl", "log_density_ratio", "level_spacing"
    return {"predictor": "draw", **{name: new.draw[name] + old.draw[name] for name in names}}


def _restated(tested: ModelUnderTest, terms: Terms) -> Certificate:
    origin = tested.origin()
    assert origin.fit is not None
    return origin.fit._reissued(**terms.after(origin))


def certify_as_fitted(
    model: Any, X: Any, y: Any, terms: Terms, groups: Any, strict: bool, metric: Any = None
) -> Certificate:
    """On `metric`, or else on the one that the fit certified."""
    tested = ModelUnderTest.of(model, X, y, groups)
    fitted: Any = tested.nesting and tested.nesting.model.metric
    metric = metric or fitted
    if tested.bound_rows is not None and metric.key == fitted.key and terms.bound is None:
        certificate = _restated(tested, terms)
    else:
        answers = observe(Study(metrics=metric), tested, X, y, groups=groups, strict=strict)
        issuer = Issuer(answers, terms)
        certificate = issuer.one(issuer.metrics[0])
    warn_about(certificate)
    return certificate


def certify_classes(
    model: Any, X: Any, y: Any, terms: Terms, groups: Any, strict: bool
) -> ClassCertificates:
    """Without X and y, on the fit's certification rows."""
    nesting = unwrap(model)
    if X is None and y is None:
        nesting.model.check_unchanged()
        tested = ModelUnderTest(model, X, y, nesting, nesting.estimator.certification_indices_)
    else:
        tested = ModelUnderTest.of(model, X, y, groups)
    if tested.bound_rows is not None:
        result = classes_on_bound_rows(nesting.model, _restated(tested, terms))
    else:
        study = Study(metrics="balanced_error")
        issuer = Issuer(observe(study, tested, X, y, groups=groups, strict=strict), terms)
        result = issuer.per_class(issuer.metrics[0])
    warn_about(result)
    return result
