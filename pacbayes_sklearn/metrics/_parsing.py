"""A metric from text, as in a requirements file or on the command line. Nothing is executed."""

from __future__ import annotations

import ast
import math
import re
from collections import Counter
from typing import Any

from .._evidence.frozen import freeze
from ._base import Metric
from ._costs import Cost, Loss
from ._derived import Derived, innermost
from ._names import NAMES
from ._regression import AbsoluteError, WithinTolerance, checked_range

_WITH_ARGUMENTS = {
    "gap": "recall",
    "ratio": "selection_rate",
    "worst": "error",
    "difference": "error",
    "top_precision": "0.1",
    "calibration": "[0, 0.5, 1]",
    "error_quantile": "0.9",
    "cost": "{('sick', 'well'): 10}",
}
_POSITIONAL = ("low", "high", "tolerance", "share", "edges")
_QUOTED_OR_HYPHEN = re.compile(r"""("[^"]*"|'[^']*')|(?<=[A-Za-z])-(?=[A-Za-z])""")


def parse_metric(text: str) -> Metric:
    """Read "recall", "worst(recall('sick'))" or "top_precision(0.1)", in any letter case."""
    source = _QUOTED_OR_HYPHEN.sub(lambda match: match[1] or "_", text.strip())
    try:
        return _metric(ast.parse(source, mode="eval").body)
    except (SyntaxError, LookupError, TypeError, RecursionError, MemoryError):
        examples = (f"{name}({argument})" for name, argument in _WITH_ARGUMENTS.items())
        raise ValueError(
            f"{text!r:.80} is not a metric. Write one of {', '.join(NAMES)}; or one like "
            f"{', '.join(examples)}. Put labels that are text in quotes."
        ) from None


def _metric(node: ast.expr) -> Metric:
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    names = {name.replace("_", ""): name for name in (*NAMES, *_WITH_ARGUMENTS)}
    kind: Any = Metric.known[names[getattr(call.func, "id", "").lower().replace("_", "")]]
    arguments: list[Any] = [*map(_metric if issubclass(kind, Derived) else _constant, call.args)]
    if issubclass(kind, AbsoluteError) and arguments:
        arguments = [*checked_range(arguments)]
    if kind is WithinTolerance and not all(0 <= tolerance < math.inf for tolerance in arguments):
        raise TypeError
    keywords: dict[Any, Any] = {word.arg: _constant(word.value) for word in call.keywords}
    if keywords.keys() - {"label", "name"}:
        raise TypeError
    return kind(*arguments, **keywords)


def _constant(node: ast.expr) -> Any:
    if isinstance(node, ast.Dict):
        outcomes = [_constant(key) for key in node.keys if key is not None]
        if twice := [outcome for outcome, n in Counter(outcomes).items() if n > 1]:
            raise ValueError(
                f"The outcome {twice[0]!r} is priced twice in {ast.unparse(node):.200}. Keep one."
            )
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise SyntaxError from None


def metric_text(metric: Metric) -> str | None:
    """What `parse_metric` reads as `metric`. None if it holds a user's code."""
    if isinstance(inner := innermost(metric), Loss) or inner._is_users_own:
        return None
    if isinstance(metric, Derived):
        return f"{metric.target}({metric_text(metric.of)})"
    if isinstance(metric, Cost):
        costs = {freeze(pair): cost for pair, cost in metric.costs.items()}
        return f"cost({costs!r}, name={metric.name!r})"
    settings = {name: freeze(value) for name, value in vars(metric).items() if value is not None}
    arguments = [repr(settings[name]) for name in _POSITIONAL if name in settings]
    arguments += [f"label={settings['label']!r}"] if "label" in settings else []
    return f"{metric.target}({', '.join(arguments)})"
