"""The steps of `fit`, on any of this package's estimators."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import validate_data

from .._certificate.table import CertificateTable
from .._certify.advice import aims_at_another_metric, warn_about
from .._certify.fitted_state import FittedState, step_seal
from .._certify.lookup import in_context
from .._data import tables
from .._data.copies import parts
from .._data.encoder import TableEncoder
from .._data.preprocessing import transformed
from .._data.split import Indices, Seeds
from .._evidence.caveats import VOID, warn_of
from .._guards.batches import check_row_by_row, rows_with_gaps
from .._guards.seen_rows import REMEMBERED_ANSWERS, SeenRows
from .._sklearn_private import _safe_indexing
from .._version import MODEL_FORMAT
from ..exceptions import CertificateWarning
from .callers import Callers, find_callers
from .inputs import adopt, any_learns, labels_alone, read_table, table_behind
from .issuing import issue_certificates
from .protocol import Certifier, FitResult, Learner, Table, Trained, train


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
            labels = labels_alone(model, raw_X, raw_y, groups)
            table = table_behind(callers.steps, model, raw_X, raw_y, labels, seeds)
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


def warn_after_fit(model: Any, callers: Callers, stacklevel: int = 5) -> None:
    for step in model._model.preprocessing.steps:
        for note in step.notes_ if isinstance(step, TableEncoder) else ():
            warnings.warn(note, CertificateWarning, stacklevel=stacklevel)
    certificate = model.certificate_
    has_other_aim = callers.has_other_aim or any(map(aims_at_another_metric, parts(model)))
    if callers.is_member:  # nobody asked for its certificate
        warn_of((c for c in certificate.limitations if c.kind != VOID), stacklevel)
    elif has_other_aim and certificate.target == "error":
        warn_of(certificate.limitations, stacklevel)
    else:
        warn_about(certificate, stacklevel + 1)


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
    def plan(cls, model: Any, table: Table, seeds: Seeds, callers: Callers) -> Fit:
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
            for own in issue_certificates(model, trained, result, answers)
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
            _fitted_=state.sealed(table.classes),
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

        if not self.learner.is_network:  # which treats each row alone
            has_gap = rows_with_gaps(tables.take(table.X, rows[: len(answers)]))
            check(lambda some: predict(trained.blocks(rows[some])), answers, has_gap=has_gap)
        # A stochastic predictor would magnify the steps' rounding.
        if table.steps and result.findings[0].evidence.predictor != "stochastic":
            check(through_steps, answers if table.front else through_steps(np.arange(len(answers))))
