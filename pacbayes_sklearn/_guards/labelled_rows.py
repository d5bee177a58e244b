"""Noticing that the rows with true labels were not picked at random."""

from __future__ import annotations

import numpy as np
from scipy.special import gammaln

from .._evidence.caveats import Caveat
from ..metrics._derived import innermost
from ..metrics._errors import F1, Recall
from ..metrics._sample import Array, Mask, Sample
from ..metrics._study import Study

_FALSE_ALARM = 5e-4  # for each trait that is compared, and each direction
_MANY_FLAGGED = 30  # rows

FLAGGED_ROWS_ONLY = Caveat(
    "labels_not_random",
    "The model flagged every one of these rows. If rows were labelled because they were flagged, "
    "none of its misses can be among them, and a recall or F1 score is too high. Label a random "
    "sample of all rows.",
)


def flagged_rows_only(study: Study, sample: Sample) -> list[Caveat]:
    for metric in map(innermost, study.metrics):
        if isinstance(metric, Recall | F1) and len(sample) >= _MANY_FLAGGED:
            label = study.spelt(metric.label)
            if (sample.predicted == label).all() and (sample.y != label).any():
                return [FLAGGED_ROWS_ONLY]
    return []


def sampling_caveats(rows: Sample) -> list[Caveat]:
    """A doubt if the rows with true labels differ from those that only a judge has labelled."""
    traits = {"judge's label": rows.judge.codes, "subgroup": rows.by}
    if rows.predicted is not None:
        agrees = rows.judge == rows.predicted
        traits = {"judge's agreement with the model": agrees, **traits}
        traits["prediction"] = rows.predicted.codes
    for name, trait in traits.items():
        if trait is not None and is_dependent(rows.labelled, trait):
            caveat = (
                f"The labelled rows do not look like a random sample of the rest: the {name} "
                "differs between them. Unless they were picked at random, the bound is not valid."
            )
            return [Caveat("labels_not_random", caveat)]
    return []


def is_dependent(is_picked: Mask, trait: Array) -> bool:
    """Whether some value of `trait` is picked far more, or less, often than chance explains."""
    _, codes, sizes = np.unique(trait, return_inverse=True, return_counts=True)
    return chance_of(np.bincount(codes, is_picked, len(sizes)), sizes) < _FALSE_ALARM


def chance_of(n_picked: Array, sizes: Array) -> float:
    """At least the chance that rows picked at random from classes of `sizes` split so unevenly."""
    n, total = int(n_picked.sum()), int(sizes.sum())
    if not 0 < n < total:
        return 1.0
    # The hypergeometric chance of each count in each class. scipy.stats takes a second to load.
    n_counts = np.minimum(sizes, n).astype(np.intp) + 1
    own = np.repeat(np.arange(len(sizes)), n_counts)
    k, size = np.arange(len(own)) - (np.cumsum(n_counts) - n_counts)[own], sizes[own]
    mass = np.exp(_log_choose(size, k) + _log_choose(total - size, n - k) - _log_choose(total, n))
    tails = [np.bincount(own, mass * side) for side in (k <= n_picked[own], k >= n_picked[own])]
    return float(len(sizes) * np.min(tails))


def _log_choose(n: Array | int, k: Array | int) -> Array:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
