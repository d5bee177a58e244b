"""How many rows train a model, when the user says "auto". It never depends on their values."""

from __future__ import annotations

import math
from typing import Any

from .._data.preprocessing import learns_from_rows
from .._fit.protocol import Schema


def training_share(schema: Schema, chooses_threshold: bool = False) -> float:
    """The share of the rows that trains. The rest are certification rows.

    More classes need more rows to learn, and a larger table needs a smaller share to certify. The
    constants give the most accurate model whose certificate is within 1% of the tightest. A
    threshold is both chosen and certified on the certification rows, so it needs more of them.
    """
    n_units, n_classes = schema.n_units, max(len(schema.classes), 2)
    certifying = 0.66 if chooses_threshold else 0.53
    certifying *= (n_classes / 2) ** -0.25 * (1 + n_units / 1000) ** -0.17
    certifying = min(max(certifying, 0.1), 0.5 + n_units / 600)  # a tiny table splits evenly
    if schema.knows_classes:  # a class's description is worth about two training rows
        certifying = min(certifying * (1 + 2 * n_classes / n_units), 0.8)
    return 1 - certifying


def before_holdout(holdout_fraction: Any, schema: Schema, chooses_threshold: bool = False) -> float:
    is_auto = holdout_fraction == "auto"
    return training_share(schema, chooses_threshold) if is_auto else 1 - holdout_fraction


def for_preprocessor(preprocessor: Any, prior_fraction: Any, schema: Schema) -> float:
    """The share to set aside when only the preprocessor could use it."""
    if isinstance(preprocessor, str):
        needs_rows, can_use_rows = not schema.is_numeric, True
    else:
        needs_rows = can_use_rows = learns_from_rows(preprocessor)
    if schema.steps_need_rows:
        needs_rows = can_use_rows = True
    if prior_fraction == "auto":
        return min(0.2, 3 / math.sqrt(schema.n_units)) if needs_rows else 0.0
    if needs_rows and not prior_fraction:
        raise ValueError(
            "prior_fraction=0 leaves no rows to fit the preprocessor or the Pipeline's steps on, "
            'and they may not see the certification rows. Use prior_fraction="auto".'
        )
    return prior_fraction if can_use_rows else 0.0
