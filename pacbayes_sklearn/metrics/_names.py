"""Metrics by name, and as text such as "worst(recall('sick'))". Nothing is executed."""

import ast
import re
from collections.abc import Iterable
from typing import Any

from .._evidence.frozen import freeze
from ._base import Metric

NAMES = (
    "error", "accuracy", "balanced_error", "balanced_accuracy", "recall", "sensitivity",
    "specificity", "precision", "ppv", "npv", "f1", "f1_macro", "selection_rate", "roc_auc",
    "brier", "coverage", "absolute_error", "squared_error", "within_tolerance",
)  # fmt: skip
# The metrics that need an argument, each with an example of it.
WITH_ARGUMENTS = {
    "gap": "recall",
    "ratio": "selection_rate(1)",
    "worst": "error",
    "difference": "error",
    "top_precision": "0.1",
    "calibration": "[0, 0.5, 1]",
    "error_quantile": "0.9",
    "cost": "{(1, 0): 10}",
    "gain": "{(1, 1): 10}",
    "loss": "0, 1",
}
_POSITIONAL = ("low", "high", "tolerance", "share", "edges")
_KEYWORDS = ("label", "name", "by")
_QUOTED_OR_HYPHEN = re.compile(r"""("[^"]*"|'[^']*')|(?<=[A-Za-z])-(?=[A-Za-z])""")


def as_metric(metric: Any) -> Metric:
    """A metric from an object, or from text in any letter case. Some settings may still be open."""
    if isinstance(metric, Metric):
        return metric
    try:
        source = _QUOTED_OR_HYPHEN.sub(lambda match: match[1] or "_", metric).strip()
        return _parsed(ast.parse(source, mode="eval").body)
    except (SyntaxError, LookupError, TypeError, RecursionError, MemoryError):
        examples = (f"{name}({argument})" for name, argument in WITH_ARGUMENTS.items())
        raise ValueError(
            f"{metric!r:.80} is not a metric. Write one of {list(NAMES)}; or one like "
            f"{', '.join(examples)}, with labels that are text in quotes; or pass an instance from "
            "pacbayes_sklearn.metrics."
        ) from None


def as_metrics(metrics: Any) -> tuple[Metric, ...]:
    is_one = isinstance(metrics, str | dict) or not isinstance(metrics, Iterable)
    result = tuple(as_metric(metric) for metric in ([metrics] if is_one else metrics))
    if not result:
        raise ValueError('metrics must list at least one metric, such as ["error"].')
    return result


def _parsed(node: ast.expr) -> Metric:
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    names = {name.replace("_", ""): name for name in (*NAMES, *WITH_ARGUMENTS)}
    kind = Metric.known[names[getattr(call.func, "id", "").lower().replace("_", "")]]
    takes_a_metric = "of" in kind.__dataclass_fields__
    keywords: dict[Any, Any] = {word.arg: _constant(word.value) for word in call.keywords}
    if keywords.keys() - _KEYWORDS:
        raise TypeError
    return kind._from_text(*map(_parsed if takes_a_metric else _constant, call.args), **keywords)


def _constant(node: ast.expr) -> Any:
    try:
        value = ast.literal_eval(node)
    except ValueError:
        raise SyntaxError from None
    if isinstance(node, ast.Dict) and len(value) < len(node.keys):
        raise ValueError(f"An outcome is priced twice in {ast.unparse(node):.200}. Keep one.")
    return value


def metric_text(metric: Metric) -> str | None:
    """What `as_metric` reads as `metric`. None if it holds a user's code."""
    if metric._runs_users_code:
        return None
    settings = {name: value for name, value in vars(metric).items() if value is not None}
    arguments = [repr(freeze(settings[name])) for name in _POSITIONAL if name in settings]
    if "of" in settings:
        arguments.append(str(metric_text(settings["of"])))
    if "costs" in settings:
        arguments.append(repr({freeze(pair): cost for pair, cost in settings["costs"].items()}))
    if settings.keys() >= {"lower", "upper"}:
        arguments += map(repr, metric.loss_range)
    arguments += [f"{name}={freeze(settings[name])!r}" for name in _KEYWORDS if name in settings]
    return f"{metric.target}({', '.join(arguments)})"
