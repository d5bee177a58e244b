"""Bringing a stored estimator or encoder up to today's format."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._certificate.table import CertificateTable
from .._certify.fitted_state import FittedState
from .._certify.lookup import paid_certificate, unwrap
from .._data.tables import Levels
from .._estimators.parameters import default_parameters
from .._evidence.base import Evidence
from .._fit.sklearn_learner import EstimatorPredictor
from .._guards.seen_rows import SeenRows, hash_groups
from .._version import MODEL_FORMAT
from ..metrics._errors import Error


class CountFromSearch(int):
    """Up to format 3, the n_candidates of a `CertificateSearch`'s winner."""

    by_hand: int | None = None  # what the user had declared; format 2 did not keep it


def upgraded(stored: dict[str, Any], cls: type) -> dict[str, Any]:
    """The attributes of a stored estimator of this class, as this release has them."""
    state, version = {**default_parameters(cls), **stored}, stored.get("_format_", MODEL_FORMAT)
    if version > MODEL_FORMAT:
        raise ValueError(
            f"This model was saved in the newer format {version}; this release "
            f"reads up to {MODEL_FORMAT}. Upgrade pacbayes_sklearn."
        )
    if version == 1:
        _from_format_1(state)
    if version <= 2:
        _from_format_2(state)
    if version <= 3:
        seen = state["_fitted_"].seen
        if (
            seen.groups is not None and seen.groups.ndim == 1
        ):  # their names, and not yet their hashes
            seen = replace(seen, groups=hash_groups(seen.groups, seen.fingerprint))
            state["_fitted_"] = replace(state["_fitted_"], seen=seen)
    if isinstance(count := state.get("n_candidates"), CountFromSearch):
        state["n_candidates"] = int(count)
        if "_fitted_" in state:
            state["_fitted_"] = replace(state["_fitted_"], n_declared=count.by_hand)
    return state


def upgraded_search(stored: dict[str, Any], cls: type) -> dict[str, Any]:
    """Likewise for a `CertificateSearch`."""
    state = {**default_parameters(cls), **stored}
    if declared := state.pop("_declared_candidates_", None):  # up to format 3
        nesting = unwrap(state["best_estimator_"])
        fitted = nesting.estimator._fitted_
        nesting.estimator._fitted_ = replace(fitted, n_declared=fitted.n_declared or int(declared))
        if state["certificate_"].leaked_steps:
            state["certificate_"] = paid_certificate(nesting)
            state["risk_certificate_"] = state["certificate_"].risk_bound
    return state


def _from_format_1(state: dict[str, Any]) -> None:
    certificate = state["certificate_"]
    remembered = state.pop("_row_hashes_"), state.pop("_groups_"), state["certification_indices_"]
    state["_seen_"] = SeenRows(certificate.record["data_sha256"], *remembered)
    state["_class_evidence_"] = [
        Evidence.from_fields({"predictor": certificate.predictor, **fields})
        for fields in state["_class_evidence_"]
    ]
    state.update(_first_answers_=None, _profile_=None, _metric_=Error())


def _from_format_2(state: dict[str, Any]) -> None:
    names = "preprocessing", "predictor", "metric", "class_evidence", "seen", "profile"
    columns, row_shape = state.pop("_layout_")
    fitted = FittedState(
        **{name: state.pop(f"_{name}_") for name in (*names, "first_answers")},
        posterior=state.pop("_posterior_", None),
        chose_on_bound_rows="certificates_" in state,
        columns=columns,
        row_shape=row_shape,
    )
    certificates = [*state.get("certificates_", {}).values()] or [state["certificate_"]]
    seal = state.pop("_seal_", None) or (
        certificates[0].record["weights_sha256"],
        *fitted.fingerprints(state["classes_"])[1:],
    )
    state.update(
        _fitted_=replace(fitted, seal=seal),
        _format_=MODEL_FORMAT,
        certificate_=certificates[0],
        certificates_=CertificateTable(certificates),
    )


def raw_scores(predictor: EstimatorPredictor, blocks: Iterable[Any]) -> Any:
    """What thresholds up to format 3 were set on: an estimator's own output, as it came."""
    if hasattr(predictor.estimator, "predict_proba"):
        return predictor.probabilities(blocks, "cpu")
    margins = predictor._call(predictor.estimator.decision_function, blocks)
    return predictor._by_class(np.c_[-margins, margins] if margins.ndim == 1 else margins, -np.inf)


def upgraded_table_encoder(stored: dict[str, Any]) -> dict[str, Any]:
    """The state of a `TableEncoder` of format 1 or 2, in today's format."""
    state = {"text": "auto", **stored}
    if "decimal_marks_" not in state:  # it was never fitted
        return state
    if "one_hot_" in state:  # format 1 kept two of scikit-learn's transformers
        indicator, one_hot = state.pop("indicator_"), state.pop("one_hot_")
        by_number = state.pop("levels_by_number_")
        categorical = [j for j, mark in enumerate(state["decimal_marks_"]) if mark is None]
        state["times_"] = {}
        state["flagged_"] = indicator.features_ if indicator else np.empty(0, dtype=np.intp)
        state["levels_"] = {}
        for i, j in enumerate(categorical):
            rare = one_hot.infrequent_categories_[i]
            pooled = set() if rare is None else set(rare)
            kept = [name for name in one_hot.categories_[i] if name not in pooled]
            state["levels_"][j] = Levels.named(kept, pooled, by_number.get(j, {}))
    text = dict.fromkeys(state["levels_"], "")
    return {"text_": text, "free_text_": {}, "vectors_from_": None, **state}


def eight_bits(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Read an image as format 3 did: as bytes, with floats to 255 if any is above 1."""
    white = 1 if values.dtype.kind in "bf" and values.max() <= 1 else 255
    white = 65535 if values.dtype == np.uint16 else white
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values must lie in 0 to {white}")
    return np.rint(values * (255 / white)).astype(np.uint8)
