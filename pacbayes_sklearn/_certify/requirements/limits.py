"""The limits that a user states, as arguments or in a TOML file, and the rows that they need."""

import difflib
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...bounds._planning import MOST_ROWS, RateTest, rows_needed
from ...metrics import _errors
from ...metrics._base import Metric
from ...metrics._derived import Derived, OverSubgroups, Worst, innermost, with_innermost
from ...metrics._errors import F1, NPV, Error, Precision, Recall, SelectionRate, Specificity
from ...metrics._names import as_metric
from ...metrics._study import Study, is_number
from .verdict import risk_limit


def metric_values(argument: str, values: Any) -> list[tuple[Metric, float]]:
    """The items of a dict from metrics, or their names, to numbers."""
    if not isinstance(values, Mapping):
        raise ValueError(
            f'{argument} must map each metric to a number, such as {{"recall": 0.9}}; got '
            f"{values!r:.80}."
        )
    pairs = []
    for name, value in values.items():
        metric = as_metric(name)
        if not is_number(value):
            raise ValueError(
                f"{argument} must give {metric.key!r} a finite number, such as 0.9 for 90%; got "
                f"{value!r:.80}."
            )
        pairs.append((metric, float(value)))
    return pairs


def read_limits(at_least: Any, at_most: Any, y_range: Any) -> tuple[tuple[Metric, float], ...]:
    limits = [
        (with_direction(metric, argument), limit)
        for argument, values in (("at_least", at_least), ("at_most", at_most))
        for metric, limit in metric_values(argument, {} if values is None else values)
    ]
    if not limits:
        raise ValueError(
            'There are no requirements. Give at_least or at_most, such as at_most={"error": 0.2}.'
        )
    for i, (metric, limit) in enumerate(limits):
        settings = vars(innermost(metric))
        if settings.get("low", 0) is not None and settings.get("upper", 0) is not None:
            risk_limit(metric, limit)
        elif "low" in settings and y_range is not None:  # otherwise the range comes later
            risk_limit(Study(metrics=metric, y_range=y_range).completed(metric), limit)
        for earlier, floor in limits[:i]:
            if earlier == metric:
                raise ValueError(f"{metric.key!r} is given twice. Keep the stricter limit.")
            if _turned(earlier) == metric and floor >= limit:
                raise ValueError(
                    f"{metric.key!r} cannot be proved at least {floor:g} and at most {limit:g}. "
                    "Leave room between them."
                )
    return tuple(limits)


def _turned(metric: Metric) -> Metric:
    """A selection rate can be certified from either side. Other metrics stay as they are."""
    inner = innermost(metric)
    if not isinstance(inner, SelectionRate):
        return metric
    return with_innermost(metric, replace(inner, at_least=not inner.at_least))


def with_direction(metric: Metric, argument: str) -> Metric:
    """`metric`, certified from the side that "at_least" or "at_most" needs."""
    for candidate in metric, _turned(metric):
        if candidate.higher_is_better == (argument == "at_least"):
            return candidate
    better, right = ("higher", "at_least") if metric.higher_is_better else ("lower", "at_most")
    raise ValueError(f"A {better} {metric.key!r} is better. Move it from {argument} to {right}.")


def read_toml(path: Any, keys: Collection[str]) -> dict[str, Any]:
    try:
        settings = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"It is not TOML in UTF-8 ({error}). Put a metric with brackets in quotes, as in "
            '"gap(recall)" = 0.1, and write 90% as 0.9.'
        ) from None
    for key in settings:
        if key not in keys:
            near = "".join(f" (is it {k!r}?)" for k in difflib.get_close_matches(key, keys, 1))
            raise ValueError(
                f"The key {key!r:.80} is unknown{near}. The keys are {', '.join(keys)}. Metrics go "
                "under [at_least] or [at_most]."
            )
        for inner in settings[key] if isinstance(settings[key], dict) else ():
            if inner in keys and key in ("at_least", "at_most"):
                raise ValueError(f"{inner!r} is under [{key}]. Move it above the first table.")
    return settings


def require_coverage(metrics: Collection[Metric]) -> None:
    """A limit on the decided rows alone is worth nothing, unless enough rows must be decided."""
    covered = [m for m in metrics if (m.of if isinstance(m, Worst) else m) == _errors.Coverage()]
    columns = {m.by for m in covered if isinstance(m, Worst)}  # None has the finest subgroups
    for own in (m for m in metrics if isinstance(innermost(m), _errors.DecidedError)):
        if columns.isdisjoint({None, own.by}) if isinstance(own, OverSubgroups) else not covered:
            name = "worst(coverage)" if isinstance(own, OverSubgroups) else "coverage"
            raise ValueError(
                "For a model that may abstain, the error counts only the rows that it decides, "
                f'which could be very few. Also require a share, as in at_least={{"{name}": 0.8}}.'
            )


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
