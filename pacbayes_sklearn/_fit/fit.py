"""The steps of `fit` for any of this package's estimators, from its arguments to certificates."""

import copy
import dis
import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils import indexable
from sklearn.utils.validation import validate_data

from .._certificate.core import Certificate, issue
from .._certificate.table import CertificateTable
from .._certify import context
from .._certify.advice import aims_at_another_metric, warn_about
from .._certify.answers import errors_of
from .._certify.fitted_state import FittedState, step_seal
from .._certify.lookup import in_context
from .._data import tables, validation
from .._data.copies import has_parameters, parts, seeded_copy
from .._data.documents import UNSEEN_BY_ENCODER, encoder_records, frozen_encoders, read_descriptions
from .._data.encoder import TableEncoder
from .._data.identity import identify, is_among
from .._data.preprocessing import fit_encoder, learns_from_rows, transformed
from .._data.split import Indices, Seeds, Split
from .._evidence.caveats import VOID, Caveat, warn, warn_of
from .._guards import seen_rows
from .._guards.changed_model import KNOWN_LIBRARIES, check_row_by_row, content_hash, rows_with_gaps
from .._guards.sampling import drift_caveats, repeats_in_table
from .._guards.seen_rows import REMEMBERED_ANSWERS, SeenRows, try_to_identify
from .._sklearn_private import _check_method_params, _num_samples, _safe_indexing
from .._version import MODEL_FORMAT
from ..metrics._errors import Error
from .callers import Callers, Step, find_callers
from .protocol import Certifier, FitResult, Front, Learner, NamedSteps, Table, Trained, train


def read_table(model: Any, X: Any, y: Any, groups: Any) -> Table:
    """Check the arguments of `fit`."""
    model._validate_params()
    X, y, layout = model._as_arrays(X, y)
    validation.check_order(X, y, groups)
    return with_labels(model, model._as_table(X), y, groups, layout)


def with_labels(model: Any, X: Any, y: Any, groups: Any, layout: Any = None) -> Table:
    """The table of an X that has been checked."""
    y = validation.check_column(y, "y", X.shape[0])
    groups = validation.check_groups(groups, len(y))
    declared = getattr(model, "classes", None)
    if is_classifier(model):
        classes, codes = validation.learn_labels(y, declared)
    else:
        y = validation.check_quantities(y)
        classes, codes = np.array([]), np.zeros(len(y), dtype=np.int64)
    descriptions = read_descriptions(declared, classes)
    knows_classes = bool(descriptions) and any(frozen_encoders(model))
    return Table(X, y, classes, codes, groups, identify(X, y), descriptions, knows_classes, layout)


def any_learns(steps: Sequence[Step]) -> bool:
    return any(learns_from_rows(step.estimator) for step in steps)


def plan_split(model: Any, X: Any, y: Any, groups: Any) -> tuple[Table, float]:
    """The labels, and the share of rows to train on. Neither may depend on what a step learnt."""
    model._validate_params()
    validation.check_order(X, y, groups)
    labels, plain = with_labels(model, np.zeros((_num_samples(X), 1)), y, groups), copy.copy(model)
    plain.preprocessor = None  # an automatic one would be chosen by columns that do not exist yet
    return labels, plain._parts(replace(labels.schema, steps_need_rows=True))[0].training_share


def table_behind(
    steps: Sequence[Step], model: Any, X: Any, y: Any, plan: tuple[Table, float], seeds: Seeds
) -> Table:
    """Split the rows, fit copies of the steps on the training rows, and transform every row."""
    labels, share = plan
    split = Split.draw(len(labels.y), labels.groups, share, seeds)
    try:
        (X,) = indexable(X)
        fitted, inputs, y_out = fit_copies(steps, X, y, split.training_rows, seeds, labels.groups)
        outputs = transformed(fitted, X)
    except Exception as error:
        error.add_note(
            f"The Pipeline's steps are fitted again, on the {len(split.training_rows):,} training "
            "rows alone, so that the others can certify the model. Give an encoder handle_unknown="
            '"ignore", and put a step that was fitted on other rows in FrozenEstimator.'
        )
        raise
    table = read_table(model, outputs, labels.y, labels.groups)
    inputs = model._as_table(inputs)
    is_resampled = any(hasattr(step, "fit_resample") for _, step in fitted)
    resampled_y = validation.check_column(y_out, "y", inputs.shape[0]) if is_resampled else None
    return replace(table, steps=fitted, raw_X=X, front=Front(split, inputs, resampled_y))


def fit_copies(
    steps: Sequence[Step], X: Any, y: Any, rows: Indices, seeds: Seeds, groups: Any = None
) -> tuple[NamedSteps, Any, Any]:
    """Copies of the steps, fitted on these rows, and the inputs and labels that come out."""
    given = inputs = copy.deepcopy(_safe_indexing(indexable(X)[0], rows))
    y, before, fitted = _safe_indexing(y, rows), _fingerprint(given), []
    for i, (name, original, params) in enumerate(steps):
        if original is None or isinstance(original, str):
            fitted.append((name, original))
            continue
        is_frozen = isinstance(original, FrozenEstimator)
        step = original if is_frozen else seeded_copy(original, seeds(f"step {i}"))
        methods = "fit_resample", "fit_transform", "fit"
        method = next(method for method in methods if hasattr(step, method))
        arguments = _check_method_params(X, (params or {}).get(method, {}), rows)
        foreign = [] if params is None else _foreign_parts(original)
        keeps_state = any(map(_survives_cloning, foreign))
        if keeps_state or (foreign and _fills_containers(original, method, inputs, y, arguments)):
            raise ValueError(
                f"The Pipeline step {name!r} has seen the certification rows, and a clone of it "
                "may keep what it learnt. Pass it unfitted as preprocessor=. Or derive it from "
                "BaseEstimator, and let its fit set only attributes whose names end in _."
            )
        if isinstance(step, TableEncoder):
            own = None if groups is None else groups[rows]
            output = fit_encoder(step, inputs, y, [s for _, s in fitted], own).transform(inputs)
        else:
            output = getattr(step, method)(inputs, y, **arguments)
            output, y = output if method == "fit_resample" else (output, y)
            output = step.transform(inputs) if method == "fit" else output
        never_copies = any(vars(part).get("copy") is False for part in parts(step))
        # Its first run may have left nothing for this one to change.
        never_copies |= output is inputs and any(map(_has_learnt, _foreign_parts(step)))
        is_view = type(inputs) is type(given) is np.ndarray and np.may_share_memory(inputs, given)
        overwrites = never_copies and (is_view or inputs is given) and learns_from_rows(step)
        if params is not None and (overwrites or _fingerprint(given) != before):
            raise ValueError(
                f"The Pipeline step {name!r} works in place, so it has overwritten X, and cannot "
                "be fitted again without the certification rows. Make it copy its input "
                "(copy=True), and load X again."
            )
        inputs = output
        fitted.append((name, step))
    return tuple(fitted), inputs, y


def _foreign_parts(step: Any) -> list[Any]:
    """The transformers in a step that may break scikit-learn's conventions."""
    inside = step.get_params().values() if has_parameters(step) else ()
    return [
        part
        for part in ((step, *inside) if learns_from_rows(step) else ())
        if hasattr(part, "transform")
        and type(part).__module__.partition(".")[0] not in KNOWN_LIBRARIES
    ]


def _fills_containers(step: Any, method: str, X: Any, y: Any, arguments: dict[str, Any]) -> bool:
    """Whether a trial fit on shifted labels changes a dict or set that a clone inherits."""
    trial = seeded_copy(step, 0)
    parts = (part for part in _foreign_parts(trial) if has_parameters(part))
    items = (item for p in parts for item in (vars(type(p)) | p.get_params(deep=False)).items())
    held = [v for k, v in items if isinstance(v, dict | set) and not k.startswith(("__", "_sk"))]
    before, shifted = content_hash(held), _safe_indexing(y, np.roll(np.arange(len(y)), 1))
    if held:
        shifted = shifted.set_axis(y.index) if hasattr(y, "set_axis") else shifted
        getattr(trial, method)(copy.deepcopy(X), shifted, **arguments)
    return content_hash(held) != before


def _survives_cloning(part: Any) -> bool:
    """Whether a clone may keep what `fit` learnt from all the rows.

    That is so if `fit`, or a method that it calls, changes a parameter. Without parameters a clone
    is a deep copy, so it is also so if they read an attribute that is no constructor argument.
    """
    methods = dict(inspect.getmembers(type(part), inspect.isfunction))
    called, code = [name for name in methods if "fit" in name], list[Any]()
    for name in called:  # which grows
        code += (new := [*pairwise(dis.get_instructions(inspect.unwrap(methods[name])))])
        own = {op.argval for last, op in new if "self" in last.argrepr and "LOAD" in op.opname}
        called += (own & methods.keys()) - {"transform", *called}
    given = inspect.signature(type(part)).parameters.keys()
    written, read = (
        {op.argval for _, op in code if op.opname == f"{kind}_ATTR"} for kind in ("STORE", "LOAD")
    )
    written |= {last.argval for last, op in code if op.argval in ("append", "extend")}
    written |= given if "set_params" in called else set()
    state = {name for name, value in getattr(part, "__dict__", {}).items() if value is not None}
    return bool(state & given & written or (not has_parameters(part) and (state - given) & read))


def _has_learnt(part: Any) -> bool:
    params = part.get_params(deep=False) if has_parameters(part) else ()
    usual = "n_features_in_", "feature_names_in_", *params
    return any(k not in usual and not isinstance(v, bool) for k, v in vars(part).items())


def adopt(steps: Sequence[Step], fitted: NamedSteps) -> None:
    """Give the user's own steps, and the estimators inside them, the state of the fitted copies."""
    for step, (_, done) in zip(steps, fitted, strict=False):
        pairs = list(zip(parts(step.estimator), parts(done), strict=True))
        for own, new in pairs or [(step.estimator, done)]:
            if hasattr(own, "__dict__") and not isinstance(own, FrozenEstimator):
                params = own.get_params(deep=False) if pairs else {}
                kept = [k for k, v in params.items() if k in ("random_state", "cv") or [*parts(v)]]
                own.__dict__ = vars(new) | {k: v for k, v in vars(own).items() if k in kept}


def _fingerprint(X: Any) -> str | None:
    rows = np.arange(min(_num_samples(X), 200))  # enough to see that a step overwrites its input
    identity = try_to_identify(_safe_indexing(X, rows), rows)
    return identity.fingerprint if identity else None


def forget_fit(model: Any) -> None:
    for name in [name for name in vars(model) if name.endswith("_") and "__" not in name]:
        delattr(model, name)


def fit_estimator(model: Any, X: Any, y: Any, groups: Any) -> None:
    """Fit `model`, and the Pipeline steps ahead of it. If that fails, it is left unfitted."""
    forget_fit(model)
    model._validate_params()
    callers, raw_X, raw_y = find_callers(model, X, y, groups)
    seeds = Seeds.of(model.random_state)
    try:
        if any_learns(callers.steps):
            plan = plan_split(model, raw_X, raw_y, groups)
            table = table_behind(callers.steps, model, raw_X, raw_y, plan, seeds)
        else:
            steps = tuple((step.name, step.estimator) for step in callers.steps)
            table = replace(read_table(model, X, y, groups), steps=steps, raw_X=raw_X)
        # The count stays in the parameter, so that a winner which is fitted again still has it.
        if callers.n_searched > 1:
            model.n_candidates *= callers.n_searched
        fit = Fit.plan(model, table, seeds, callers)
        fit.finish(fit.train())
        if table.front:
            adopt(callers.steps, table.steps)
    except BaseException:
        forget_fit(model)
        raise
    warn_after_fit(model, callers)


def warn_after_fit(model: Any, callers: Callers) -> None:
    for step in model._model.preprocessing.steps:
        for note in step.notes_ if isinstance(step, TableEncoder) else ():
            warn(note)
    certificate = model.certificate_
    has_other_aim = callers.has_other_aim or any(map(aims_at_another_metric, parts(model)))
    if callers.is_member:  # nobody asked for its certificate
        warn_of(c for c in certificate.limitations if c.kind != VOID)
    elif has_other_aim and certificate.target == "error":
        warn_of(certificate.limitations)
    else:
        warn_about(certificate)


@dataclass(frozen=True)
class Fit:
    """One estimator's fit, in two steps. Fits with equal learners and seeds may share `train`."""

    model: Any
    table: Table
    learner: Learner
    certifier: Certifier
    seeds: Seeds
    callers: Callers

    @classmethod
    def plan(cls, model: Any, table: Table, seeds: Seeds, callers: Callers) -> "Fit":
        model._validate_params()
        if isinstance(model.preprocessor, type):
            name = model.preprocessor.__name__
            raise TypeError(f"preprocessor is the class {name}. Pass an instance: {name}().")
        validate_data(model, table.X, skip_check_array=True)
        learner, certifier = model._parts(table.schema)
        return cls(model, table, learner, certifier, seeds, callers)

    def train(self) -> Trained:
        return train(self.learner, self.table, self.seeds)

    def finish(self, trained: Trained) -> None:
        """Certify, and make `model` the fitted estimator."""
        model, table, rows = self.model, trained.table, trained.split.bound_rows
        result = self.certifier.certify(trained)
        answers = result.answers
        if answers is None:
            first = trained.blocks(rows[:REMEMBERED_ANSWERS])
            answers = result.predictor.labels(first, trained.learned.device)
        self._check_batches(trained, result, answers)
        certificates = [
            in_context(own, table.steps, self.callers.leaked_steps, self.callers.caveats)
            for own in _certificates(model, trained, result, answers)
        ]
        state = FittedState(
            preprocessing=trained.preprocessing,
            predictor=result.predictor,
            posterior=result.posterior,
            metric=result.findings[0].metric,
            class_evidence=list(result.class_evidence),
            chose_on_bound_rows=result.chose_on_bound_rows,
            n_declared=int(model.n_candidates) // self.callers.n_searched,
            n_searches=self.callers.n_searches,
            refitted_steps=tuple(step_seal(step) for _, step in table.steps if table.front),
            columns=tables.column_labels(table.X),
            row_shape=tuple(table.X.shape[1:]),
            seen=SeenRows.of(trained),
            profile=trained.profile,
            first_answers=answers[:REMEMBERED_ANSWERS].copy(),
        )
        vars(model).update(
            {**trained.learned.attributes, **result.attributes},
            **({"classes_": table.classes.copy()} if len(table.classes) else {}),
            preprocessor_=trained.preprocessing.fitted,
            certification_indices_=rows,
            certificate_=certificates[0],
            certificates_=CertificateTable(certificates),
            risk_certificate_=certificates[0].risk_bound,
            _fitted_=replace(state, seal=state.fingerprints(table.classes)),
            _format_=MODEL_FORMAT,
        )

    def _check_batches(self, trained: Trained, result: FitResult, answers: NDArray[Any]) -> None:
        """Refuse a model whose prediction for a row depends on the other rows in its batch."""
        table, rows = trained.table, trained.split.bound_rows
        predict = partial(result.predictor.labels, device=trained.learned.device)
        cure = "Use an estimator and steps that learn only in fit, and are not random."
        check = partial(check_row_by_row, "The model's answer", cure)

        def through_steps(some: Indices) -> NDArray[Any]:
            try:
                X = transformed(table.steps, _safe_indexing(table.raw_X, rows[some]))
                return predict(trained.preprocessing.blocks(self.model._as_table(X)))
            except Exception:
                if table.front:
                    raise
                return answers[some]  # a function that learns nothing may have overwritten raw_X

        if not trained.preprocessing.for_network:  # a network treats each row alone
            has_gap = rows_with_gaps(tables.take(table.X, rows[: len(answers)]))
            check(lambda some: predict(trained.blocks(rows[some])), answers, has_gap=has_gap)
        # A stochastic predictor would magnify the steps' rounding.
        if table.steps and result.findings[0].evidence.predictor != "stochastic":
            check(through_steps, answers if table.front else through_steps(np.arange(len(answers))))


def _certificates(
    model: Any, trained: Trained, result: FitResult, answers: Any
) -> list[Certificate]:
    """A certificate for each finding, at the `delta` and `n_candidates` of `model`.

    `answers` are the predictions for the certification rows, or for the first of those.
    """
    table, split, learned = trained.table, trained.split, trained.learned
    X, identity = table.X, table.identity
    # Pipeline steps may drop IDs and dates, or make distinct rows equal, so look ahead of them.
    if table.front and (raw := seen_rows.try_to_identify(table.raw_X, table.y)):
        X, identity = seen_rows.as_table(table.raw_X), raw
    rows, hashes = split.independent_bound_rows, identity.exact
    if split.n_training_units:
        n_repeated = int(is_among(hashes[rows], hashes[split.training_rows]).sum())
    else:  # no rows were set aside, but copies would still overstate n
        n_repeated = len(rows) - len(np.unique(hashes[rows]))
    caveats = repeats_in_table(X, hashes, table.codes, split.representatives)
    caveats += result.caveats
    caveats += _drift(trained, X, answers)
    if learned.fitted_elsewhere is not None:
        inputs = trained.preprocessing.transform(tables.take(table.X, split.bound_rows))
        groups = None if table.groups is None else table.groups[split.bound_rows]
        caveats += seen_rows.check_overlap(
            learned.fitted_elsewhere, inputs, table.y[split.bound_rows], groups, strict=True
        )[1]

    own = model.preprocessor is not None and not isinstance(model.preprocessor, str)
    encoders = encoder_records([trained.preprocessing.steps, learned.attributes.get("estimator_")])
    assumptions = (
        *context.assumptions(split.unit),
        *([context.OWN_PREPROCESSOR, context.FIXED] if own else []),
        *learned.assumptions,
        *([UNSEEN_BY_ENCODER] if encoders else []),
        *result.assumptions,
    )
    terms = {
        "delta": model.delta,
        "n_candidates": model.n_candidates,
        "unit": split.unit,
        "n_repeated": n_repeated,
        "limitations": caveats,
        "assumptions": tuple(dict.fromkeys(assumptions)),
        "record": context.record(
            model,
            table.classes,
            table.codes,
            n_bound_units=split.n_bound_units,
            seed=trained.seeds.root,
            device=str(learned.device).partition(":")[0],
            data_sha256=table.identity.fingerprint,
            weights_sha256=result.predictor.fingerprint(),
            **learned.record,
            **({"encoders": encoders} if encoders else {}),
        ),
    }
    baseline = context.baseline_error(table.codes[split.representatives])
    return [
        issue(
            finding.evidence,
            statement_share=finding.share,
            baseline_error=baseline if isinstance(finding.metric, Error) else None,
            **finding.metric.stored(),
            **terms,
        )
        for finding in result.findings
    ]


def _drift(trained: Trained, X: Any, answers: Any) -> list[Caveat]:
    """Look for a trend in the labels and in the errors, with one row from each group."""
    table, split = trained.table, trained.split
    y, every = table.codes if len(table.classes) else table.y, np.sort(split.representatives)
    answered = split.bound_rows[: len(answers)]
    kept = np.isin(answered, every)
    errors = errors_of(y[answered], answers, bool(len(table.classes)))[kept]
    return drift_caveats(X, {"labels": (every, y[every]), "errors": (answered[kept], errors)})
