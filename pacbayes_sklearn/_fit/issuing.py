"""From a fit's findings to its certificates."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._certificate.core import Certificate, issue
from .._certify import context
from .._certify.answers import errors_of
from .._data import tables
from .._data.documents import UNSEEN_BY_ENCODER, encoder_records
from .._data.identity import is_among
from .._evidence.caveats import Caveat
from .._guards import seen_rows
from .._guards.drift import drift_caveats
from .._guards.repeats import repeats_in_table
from ..metrics._errors import Error
from .protocol import FitResult, Trained


def issue_certificates(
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
