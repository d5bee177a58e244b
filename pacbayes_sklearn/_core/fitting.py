"""The steps of `fit`, on any of this package's estimators."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.utils.validation import validate_data

from .._certificate import Certificate, CertificateTable
from .._data import tables
from .._data.encoder import TableEncoder
from .._data.identity import identify
from .._data.split import Indices, Seeds
from .._data.validation import (
    check_column,
    check_groups,
    check_order,
    check_quantities,
    check_table,
    learn_labels,
)
from ..exceptions import CertificateWarning
from . import seal
from .advice import warn_about
from .issuing import issue_certificates
from .overlap import REMEMBERED_ANSWERS, SeenRows
from .protocol import Certifier, Learner, Table, Trained, train

MODEL_FORMAT = 2


def forget_fit(model: Any) -> None:
    for name in [name for name in vars(model) if name.endswith("_") and "__" not in name]:
        delattr(model, name)


def warn_after_fit(model: Any, certificate: Certificate) -> None:
    for step in model._preprocessing_.steps:
        for note in step.notes_ if isinstance(step, TableEncoder) else ():
            warnings.warn(note, CertificateWarning, stacklevel=3)
    warn_about(certificate, stacklevel=4)


def as_table(model: Any, X: Any) -> Any:
    """X as `check_table` gives it, or as a column of documents if the model reads those."""
    is_column = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
    if model._takes_documents and is_column and isinstance(next(iter(X), None), str):
        return np.asarray(X, dtype=object)
    return check_table(X, allow_nd=model._takes_images)


def read_table(model: Any, X: Any, y: Any, groups: Any) -> Table:
    """Check the arguments of `fit`."""
    model._validate_params()
    X = as_table(model, X)
    y = check_column(y, "y", X.shape[0])
    check_order(groups, "groups", X)
    groups = check_groups(groups, len(y))
    if is_classifier(model):
        classes, codes = learn_labels(y)
    else:
        y = check_quantities(y)
        classes, codes = np.array([]), np.zeros(len(y), dtype=np.int64)
    return Table(X, y, classes, codes, groups, identify(X, y))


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

        answers = answer(np.arange(min(len(rows), REMEMBERED_ANSWERS)))
        if not self.learner.is_network:
            seal.check_batch_independence(answer, len(rows))
        certificates = issue_certificates(model, trained, result)
        vars(model).update(
            {**trained.learned.attributes, **result.attributes},
            **({"classes_": table.classes.copy()} if len(table.classes) else {}),
            preprocessor_=trained.preprocessing.fitted,
            certification_indices_=rows,
            certificate_=certificates[0],
            _format_=MODEL_FORMAT,
            _preprocessing_=trained.preprocessing,
            _predictor_=result.predictor,
            _metric_=result.findings[0].metric,
            _class_evidence_=list(result.class_evidence),
            _layout_=(tables.column_labels(table.X), tuple(table.X.shape[1:])),
            _seen_=SeenRows.of(trained),
            _profile_=trained.profile,
            _first_answers_=answers,
        )
        if len(certificates) > 1:
            model.certificates_ = CertificateTable(certificates)
        model._seal_ = model._current_seal()
        model.risk_certificate_ = certificates[0].risk_bound
