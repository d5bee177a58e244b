"""The steps of `fit`, on any of this package's estimators."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import validate_data

from .._certificate.core import Certificate
from .._certificate.table import CertificateTable
from .._certify.advice import warn_about
from .._certify.fitted_state import FittedState
from .._data import tables
from .._data.encoder import TableEncoder
from .._data.split import Indices, Seeds
from .._guards.batches import check_row_by_row, rows_with_gaps
from .._guards.seen_rows import REMEMBERED_ANSWERS, SeenRows
from .._version import MODEL_FORMAT
from ..exceptions import CertificateWarning
from .issuing import issue_certificates
from .protocol import Certifier, Learner, Table, Trained, train


def forget_fit(model: Any) -> None:
    for name in [name for name in vars(model) if name.endswith("_") and "__" not in name]:
        delattr(model, name)


def warn_after_fit(model: Any, certificate: Certificate) -> None:
    for step in model._fitted_.preprocessing.steps:
        for note in step.notes_ if isinstance(step, TableEncoder) else ():
            warnings.warn(note, CertificateWarning, stacklevel=3)
    warn_about(certificate, stacklevel=4)


@dataclass(frozen=True)
class Fit:
    """One estimator's fit, in two steps. Fits with equal learners and seeds may share `train`."""

    model: Any
    table: Table
    learner: Learner
    certifier: Certifier
    seeds: Seeds

    @classmethod
    def plan(cls, model: Any, table: Table) -> Fit:
        model._validate_params()
        if isinstance(model.preprocessor, type):
            name = model.preprocessor.__name__
            raise TypeError(f"preprocessor is the class {name}. Pass an instance: {name}().")
        validate_data(model, table.X, skip_check_array=True)
        learner, certifier = model._parts(table.schema)
        return cls(model, table, learner, certifier, Seeds.of(model.random_state))

    def train(self) -> Trained:
        return train(self.learner, self.table, self.seeds)

    def finish(self, trained: Trained) -> None:
        """Certify, and make `model` the fitted estimator."""
        model, table, rows = self.model, trained.table, trained.split.bound_rows
        result = self.certifier.certify(trained)

        def answer(positions: Indices) -> NDArray[Any]:
            return result.predictor.labels(trained.blocks(rows[positions]), trained.learned.device)

        answers = result.answers
        if answers is None:
            answers = answer(np.arange(min(len(rows), REMEMBERED_ANSWERS)))
        if not self.learner.is_network:  # which treats each row alone
            has_gap = rows_with_gaps(tables.take(table.X, rows[: len(answers)]))
            cure = "Use an estimator and a preprocessor that learn only in fit, and are not random."
            check_row_by_row("The model's answer", cure, answer, answers, has_gap=has_gap)
        certificates = issue_certificates(model, trained, result, answers)
        state = FittedState(
            preprocessing=trained.preprocessing,
            predictor=result.predictor,
            posterior=result.posterior,
            metric=result.findings[0].metric,
            class_evidence=list(result.class_evidence),
            chose_on_bound_rows=result.chose_on_bound_rows,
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
