"""Noticing that the rows with true labels, beside a judge's, were not picked at random."""

from __future__ import annotations

import numpy as np
from scipy import stats

from .._evidence.caveats import Caveat
from ..metrics._sample import Array, Mask, Sample

_FALSE_ALARM = 5e-4  # for each trait that is compared, and each direction


def sampling_caveats(rows: Sample) -> list[Caveat]:
    traits = {
        "judge's agreement with the model": None
        if rows.predicted is None
        else rows.judge == rows.predicted,
        "judge's label": rows.judge,
        "prediction": rows.predicted,
        "subgroup": rows.by,
    }
    for name, trait in traits.items():
        if trait is not None and _is_dependent(rows.labelled, trait):
            caveat = (
                f"The labelled rows do not look like a random sample of the rest: the {name} "
                "differs between them. Unless they were picked at random, the bound is not valid."
            )
            return [Caveat("labels_not_random", caveat)]
    return []


def _is_dependent(is_labelled: Mask, trait: Array) -> bool:
    """Whether some value of `trait` is labelled far more, or less, often than chance explains."""
    _, codes, sizes = np.unique(trait, return_inverse=True, return_counts=True)
    law = stats.hypergeom(len(trait), sizes, is_labelled.sum())
    found = np.bincount(codes, is_labelled, len(sizes))
    return bool(
        len(trait)
        and len(sizes) * np.minimum(law.cdf(found), law.sf(found - 1)).min(initial=1) < _FALSE_ALARM
    )
