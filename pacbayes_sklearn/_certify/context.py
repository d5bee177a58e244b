"""What a certificate says beside its number: assumptions, caveats and the auditor's record."""

import math
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._evidence.caveats import Caveat
from .._version import __version__

_FEW_COPIES = 5  # in a class
_MANY_TWINS = 0.25  # for each certification row

STOCHASTIC = (
    "The error is averaged over the seed of the per-row noise too. For one seed it can differ "
    "when rows are often identical after preprocessing, since those share their noise."
)
DRAW = "The probability covers the one draw of the network, which was not redrawn."
UNSEEN = "These rows played no part in training, preprocessing or choosing the classifier."
FIXED = "The prediction for a row, preprocessing included, ignores the other rows in its batch."
PURE_MODULE = "In evaluation mode, the module is a fixed function of one row and its weights."
PIPELINE = "The Pipeline was fitted as a whole, and its earlier steps treat each row alone."
CALLBACKS = "The callbacks brought in nothing that was learnt from these rows in another fit."
PRETRAINED = "The module's initial or pretrained weights were obtained without any of these rows."
SUBGROUPS = "The subgroups were fixed without looking at the model's predictions or errors."
ALL_CLASSES = "Every class occurs in these rows. One that does not is missing from the average."
JUDGE = "The labelled rows were picked at random, and the judge never saw their true labels."
OWN_ESTIMATOR = "Whatever the estimator knew before this fit came from none of these rows."
OWN_PREPROCESSOR = "Whatever the preprocessor knew before this fit came from none of these rows."
WEIGHTS = (
    "Each weight is part of its row, or a known function of it, and no row can weigh more than "
    "max_weight. Weights that were estimated from data carry no guarantee."
)
_SAMPLING = {
    "row": "Rows are drawn independently from the source that future rows come from.",
    "group": "Groups are drawn independently from the source that future groups come from. Each "
    "counts once, whatever its size.",
    "stratified": "The number of rows from each stratum was fixed before their labels were seen, "
    "they were drawn at random within it, and the strata have the declared sizes in use.",
}


def assumptions(unit: str, sampling: str = "random") -> tuple[str, ...]:
    return (
        _SAMPLING.get(sampling, _SAMPLING[unit]),
        "Nothing upstream (scaling, feature selection, resampling) was fitted on these rows.",
        "Every model, setting and seed compared on these rows was fixed beforehand and is counted "
        "in n_candidates.",
    )


def baseline_error(codes: NDArray[np.int64]) -> float:
    return float(1 - np.bincount(codes).max() / len(codes))


def shared_noise_caveat(hashes: NDArray[Any], codes: NDArray[np.int64]) -> tuple[Caveat, ...]:
    """A caveat if a stochastic predictor's error may depend on its seed, overall or in a class.

    Equal rows share one draw. If two rows are equal with chance c, the seed adds at most c·n times
    the variance of an error rate on n rows. The mean number of a row's twins estimates c·n.
    """

    def twins(keys: NDArray[Any]) -> NDArray[np.intp]:
        _, which, counts = np.unique(keys, return_inverse=True, return_counts=True)
        return counts[which] - 1

    overall, in_class = twins(hashes), twins(hashes + codes)
    by_class = np.bincount(codes, in_class) / np.maximum(np.bincount(codes), 1)
    by_class[np.bincount(codes, in_class > 0) < _FEW_COPIES] = 0
    if max(overall.mean(), by_class.max()) < _MANY_TWINS:
        return ()
    caveat = Caveat(
        "warning",
        f"Rows repeat after preprocessing. {np.count_nonzero(overall):,} of the {len(codes):,} "
        "certification rows are identical to another, and the stochastic predictor gives those the "
        "same noise. The certificate bounds the error averaged over the noise's seed, and this "
        'model\'s own error may be higher. Use predictor="draw", or certify it on new rows.',
    )
    return (caveat,)


@cache
def _versions() -> dict[str, str]:
    versions = {"pacbayes_sklearn": __version__, "python": platform.python_version()}
    for name in ("numpy", "scipy", "scikit-learn", "torch", "skorch"):
        with suppress(PackageNotFoundError):  # an auditor may have no torch
            versions[name] = version(name)
    return versions


def described(model: Any, versions: Mapping[str, str]) -> dict[str, Any]:
    """The part of a record that is about the model, whose libraries have these `versions`."""
    params = model.get_params(deep=False) if hasattr(model, "get_params") else {}
    kind = getattr(model, "__name__", type(model).__name__)  # a function has a name of its own
    kind = "a system that is known by its answers" if model is None else kind
    versions = {**_versions(), **versions}
    return {"versions": versions, "estimator": kind, "parameters": describe(params)}


def record(model: Any, classes: NDArray[Any], codes: NDArray[np.int64], **more: Any) -> Any:
    """Who made a certificate, from what. `codes` index `classes`."""
    names = [str(label) for label in classes.tolist()]
    return {
        **described(model, more.pop("versions", {})),
        "classes": names,
        "largest_class": names[np.bincount(codes, minlength=1).argmax()] if names else None,
        "n_rows": len(codes),
        **describe(more),
    }


def describe(value: Any) -> Any:
    """A value as JSON can hold it, the same in every process."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    return " ".join(re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value)).split())
