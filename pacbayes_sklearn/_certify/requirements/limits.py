"""Reading the limits that a user states, as arguments or in a TOML file."""

from __future__ import annotations

import difflib
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...metrics._base import Metric
from ...metrics._derived import innermost, with_innermost
from ...metrics._errors import Coverage, DecidedError
from ...metrics._names import as_metric
from ...metrics._one_class import SelectionRate
from ...metrics._study import Study, is_number
from .result import risk_limit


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
    inner = [innermost(metric) for metric in metrics]
    if any(isinstance(m, DecidedError) for m in inner) and Coverage() not in inner:
        raise ValueError(
            "For a model that may abstain, the error counts only the rows that it decides, which "
            'could be very few. Also require a share of them, as in at_least={"coverage": 0.8}.'
        )
