"""The one list of what cannot be certified. The errors, the tests and the manual all read it."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from ._base import Composite, Metric
from ._derived import Disparate, OverSubgroups, ignores_prevalence, innermost
from ._designs import Groups, Judge, Strata, Weights
from ._errors import NPV, Precision
from ._regression import ErrorQuantile
from ._scores import RocAuc, TopPrecision

# The circumstances in which a metric may be asked for.
GROUPS, WEIGHTS, STRATA, JUDGE = Groups.name, Weights.name, Strata.name, Judge.name
MIXED_GROUPS = "groups that hold both classes"
PREVALENCE = "another prevalence"
NO_CLASS = "answers that are missing or no class"
TWO_SIDED = "two-sided intervals"
BATCHES, MONITOR = "a test in batches", "a monitor"
STOCHASTIC = "the rows that a stochastic predictor was fitted on"


class Refusal(NamedTuple):
    """Metrics of one kind cannot be certified in any of some `circumstances`."""

    metrics: str  # in words
    applies: Callable[[Metric], bool]
    circumstances: tuple[str, ...]
    cure: str


class Clash(NamedTuple):
    """One circumstance cannot be combined with any of some `others`, whatever the metric."""

    circumstance: str
    others: tuple[str, ...]
    cure: str


def _is_served_at_a_prevalence(metric: Metric) -> bool:
    if isinstance(metric, OverSubgroups) and not isinstance(metric, Disparate):
        metric = metric.of
    is_mean = metric.counts_every_row and metric._about != "quantities"
    return ignores_prevalence(metric) or is_mean or isinstance(metric, Precision | NPV)


def _is_one_mean(metric: Metric) -> bool:
    return not any(isinstance(own, Composite | TopPrecision) for own in (metric, innermost(metric)))


_NOT_ONE_MEAN = "an AUC, a calibration, a top precision, a quantile, a macro F1, a gap, a ratio, "
REFUSALS = (
    Refusal(
        "an AUC",
        lambda metric: isinstance(innermost(metric), RocAuc),
        (WEIGHTS, STRATA, MIXED_GROUPS),
        "Certify it on a plain random sample of rows, or on groups that each hold one class.",
    ),
    Refusal(
        "a top precision or a quantile",
        lambda metric: isinstance(innermost(metric), TopPrecision | ErrorQuantile),
        (GROUPS, WEIGHTS, STRATA),
        'Fix the threshold beforehand, and certify "precision" or "within_tolerance" at it.',
    ),
    Refusal(
        "a regressor's metric",
        lambda metric: metric._about == "quantities",
        (JUDGE,),
        "Leave judge= out, and pass only the labelled rows.",
    ),
    Refusal(
        "an F1 score, a top precision, a calibration, an error among decided rows, a regressor's "
        "metric, or a gap or ratio in a rate that moves with the prevalence",
        lambda metric: not _is_served_at_a_prevalence(metric),
        (PREVALENCE,),
        "Ask for it in a call without prevalence=.",
    ),
    Refusal(
        "a gap or ratio in a selection rate, specificity, precision or negative predictive value",
        lambda metric: isinstance(metric, Disparate) and metric._tells_wrong_answers_apart,
        (NO_CLASS,),
        "Their worst loss could hide a difference. Say what happens to those cases in use.",
    ),
    Refusal(
        _NOT_ONE_MEAN + "a worst case or a balanced error",
        lambda metric: not _is_one_mean(metric),
        (BATCHES,),
        "Fix the number of rows beforehand, and use check or check_predictions once.",
    ),
    Refusal(
        _NOT_ONE_MEAN + "a worst case, or a metric at another prevalence",
        lambda metric: not (_is_one_mean(metric) or metric.is_error_by_label),
        (MONITOR,),
        "Monitor the rates behind it, and certify it again on fresh rows from time to time.",
    ),
    Refusal(
        "anything but the error overall, within classes and within subgroups",
        lambda metric: not metric.is_error_by_label,
        (STOCHASTIC,),
        'Pass new rows, or fit SelfCertifiedMLPClassifier with predictor="draw".',
    ),
)
CLASHES = (
    Clash(
        WEIGHTS,
        (STRATA,),
        "population= gives each stratum its weight, so pass strata= without sample_weight=.",
    ),
    Clash(GROUPS, (WEIGHTS, STRATA), "Pass one row, picked at random, from each group."),
    Clash(JUDGE, (GROUPS, WEIGHTS, STRATA), "Leave judge= out, and pass only the labelled rows."),
    Clash(BATCHES, (STRATA, JUDGE), "Use check or check_predictions once, on the whole sample."),
    Clash(BATCHES, (PREVALENCE,), 'Require "recall" and "specificity", or use check once.'),
    Clash(
        STOCHASTIC,
        (WEIGHTS, STRATA, JUDGE, TWO_SIDED),
        'Pass new rows, or fit SelfCertifiedMLPClassifier with predictor="draw".',
    ),
)


def refuse(metrics: Collection[Metric], *circumstances: str) -> None:
    """Raise `ValueError` if one of `metrics` cannot be served in these circumstances."""
    for clash in CLASHES:
        for other in clash.others:
            if {clash.circumstance, other} <= set(circumstances):
                raise ValueError(
                    f"A certificate cannot combine {clash.circumstance} with {other}. {clash.cure}"
                )
    for refusal in REFUSALS:
        for circumstance in set(circumstances).intersection(refusal.circumstances):
            for metric in filter(refusal.applies, metrics):
                raise ValueError(
                    f"{metric.key!r} cannot be certified with {circumstance}. {refusal.cure}"
                )
