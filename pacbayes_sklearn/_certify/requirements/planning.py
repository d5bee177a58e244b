"""From requirements and assumed true values to the tests of rates that `rows_needed` takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...bounds._planning import MOST_ROWS, RateTest, rows_needed
from ...metrics._base import Metric
from ...metrics._derived import Derived
from ...metrics._errors import Error
from ...metrics._one_class import F1, NPV, Precision, Recall, Specificity
from ...metrics._study import is_number
from .limits import metric_values
from .result import risk_limit

_TELL_SHARES = ("recall", "sensitivity", "selection_rate", "coverage")  # assumed, if not required


def planned_rows(
    limits: Sequence[tuple[Metric, float]], assumed: Any, prevalence: Any, power: Any, delta: float
) -> int:
    if not (is_number(power) and 0 < power <= 0.999999):
        raise ValueError(f"power must be above 0 and below 1, such as 0.8; got {power!r:.80}.")
    if prevalence is not None and not (is_number(prevalence) and 0 < prevalence < 1):
        raise ValueError(
            "prevalence must be the positive class's share of the test rows, one number strictly "
            f"between 0 and 1; got {prevalence!r:.80}."
        )
    for metric, _ in limits:
        _refuse_unless_a_rate(metric)
    if len({getattr(metric, "label", None) for metric, _ in limits} - {None}) > 1:
        raise ValueError("These requirements name several classes. Plan for each by itself.")
    values = {metric.key: value for metric, value in metric_values("assumed", assumed)}
    required = [metric.key for metric, _ in limits]
    for key, value in values.items():
        if key not in (*required, *_TELL_SHARES):
            raise ValueError(f"{key!r} is assumed, but not required. Assume only {required}.")
        if not 0 <= value <= 1:
            raise ValueError(f"The assumed {key!r} must be from 0 to 1; got {value:g}.")
    tests = [_test(metric, limit, values, prevalence, delta) for metric, limit in limits]
    if (n_rows := rows_needed(tests, power)) is None:
        raise ValueError(
            f"That takes more than {MOST_ROWS:,} rows. Leave more room between each assumed value "
            "and its limit."
        )
    return n_rows


def _refuse_unless_a_rate(metric: Metric) -> None:
    is_share_known = isinstance(metric, Recall | Specificity | Precision | NPV | F1)
    is_rate = metric.is_rate and metric.loss_range == (0, 1)
    is_rate = is_rate and not isinstance(metric, Derived)
    if not (is_rate and (metric.counts_every_row or is_share_known)):
        raise ValueError(
            f"{metric.key!r} cannot be planned, since its margin depends on more than its value. "
            "Plan the plain rates by themselves. For this one, check a small pilot sample: the "
            "verdict says about how many more rows it needs."
        )


def _test(
    metric: Metric, limit: float, values: Mapping[str, float], prevalence: Any, delta: float
) -> RateTest:
    if (value := values.get(metric.key)) is None:
        raise ValueError(f"Assume a true value for every requirement; {metric.key!r} has none.")
    if not (value > limit if metric.higher_is_better else value < limit):
        raise ValueError(
            f"The assumed {metric.key!r} of {value:g} is no better than its limit of {limit:g}, so "
            "no number of rows makes a pass likely. Assume a better value, or relax the limit."
        )
    rate = 0.0 if value == metric.from_risk(0) else risk_limit(metric, value)
    share = _share_counted(metric, rate, values, prevalence)
    if not 0 < share <= 1:
        raise ValueError(
            f"By these assumptions, {share:.0%} of rows would count for {metric.key!r}. Assume "
            "values that one model can have together."
        )
    return RateTest(rate, risk_limit(metric, limit), delta, share)


def _share_counted(
    metric: Metric, rate: float, values: Mapping[str, float], prevalence: Any
) -> float:
    """The chance that a row counts for `metric`, whose failure rate is `rate`."""
    if metric.counts_every_row:
        return values.get("coverage", 1.0) if isinstance(metric, Error) else 1.0
    recall = values.get("recall", values.get("sensitivity"))
    if isinstance(metric, Precision | NPV):
        if (flagged := values.get("selection_rate")) is not None:
            return flagged if isinstance(metric, Precision) else 1 - flagged
        if recall is None or prevalence is None or (isinstance(metric, NPV) and not rate):
            raise ValueError(
                f"{metric.key!r} counts only the rows with one answer. Assume a 'selection_rate' "
                "too, the share of rows that the model calls positive."
            )
        if isinstance(metric, Precision):
            return prevalence * recall / (1 - rate)
        return prevalence * (1 - recall) / rate
    if prevalence is None:
        raise ValueError(
            f"{metric.key!r} counts only some rows. Pass prevalence= to plan, with the positive "
            "class's share of the test rows."
        )
    if isinstance(metric, F1) and recall is not None:
        return prevalence * recall / (1 - rate)
    return 1 - prevalence if isinstance(metric, Specificity) else prevalence  # for F1, the least
