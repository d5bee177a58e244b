"""The ``certify`` command: what `certify_predictions` does, for a file."""

from __future__ import annotations

import math
import re
from argparse import Namespace

from .._certify.certify import Terms, certify
from .._data.cells import as_number
from ..metrics._base import Metric
from ..metrics._costs import Cost, GivenLoss
from ..metrics._names import as_metric
from ..metrics._study import Study
from .cases import read_cases
from .files import show, write
from .verify import with_trivial_claims


def run(args: Namespace) -> int:
    if not 0 < args.delta < 1:
        raise ValueError(f"--delta must lie between 0 and 1, such as 0.05; got {args.delta:g}.")
    if args.candidates < 1:
        raise ValueError(f"--candidates must be at least 1; got {args.candidates}.")
    study = Study(
        metrics=_metrics(args),
        prevalence=_numbers("--prevalence", args.prevalence),
        population=_numbers("--population", args.population),
        **{name: getattr(args, name) for name in ("pos_label", "classes", "y_range", "max_weight")},
    )
    sides = {"two_sided": args.two_sided, "joint": args.joint}
    table = certify(
        read_cases(args, study), Terms.of(args.delta, args.candidates, args.mean_bound, **sides)
    )
    show(with_trivial_claims(repr(table), table) + "\n")
    write((table if len(table) > 1 else next(iter(table.values()))).to_json(), args.output)
    return 0


def _numbers(option: str, words: list[str] | None) -> list[float] | dict[str, float] | None:
    """Plain numbers, or else a number for each name, from words such as high=1200."""
    if words is None:
        return None
    names, _, texts = zip(*(word.rpartition("=") for word in words), strict=True)
    try:
        numbers = [*map(float, texts)]
    except ValueError:
        raise ValueError(
            f"{option} takes numbers, or words such as north=0.1; got {words}."
        ) from None
    if any(names) and (not all(names) or len(set(names)) < len(names)):
        raise ValueError(f"{option} must name each of its numbers, once; got {words}.")
    return dict(zip(names, numbers, strict=True)) if any(names) else numbers


def _metrics(args: Namespace) -> list[Metric]:
    texts: list[str] = []
    for piece in re.findall(r"[,\s]*[^,\s]+", " ".join(args.metrics)):
        if texts and texts[-1].count("(") > texts[-1].count(")"):  # inside a metric's brackets
            texts[-1] += piece
        else:
            texts.append(re.sub(r"^[,\s]+", "", piece))
    texts = texts or ([] if args.cost or args.loss else ["error"])
    metrics = list(dict.fromkeys(map(as_metric, texts)))
    metrics += [_cost(args.cost)] if args.cost else []
    if args.loss and not any("loss" in metric.columns for metric in metrics):
        metrics.append(GivenLoss._from_text(name=args.loss))
    return metrics


def _cost(outcomes: list[list[str]]) -> Cost:
    costs = {
        (true, predicted): as_number(cost) or 0.0 if as_number(cost) is not None else math.nan
        for true, predicted, cost in outcomes
    }
    amounts = costs.values()
    if len(costs) < len(outcomes) or not all(map(math.isfinite, amounts)) or not any(amounts):
        raise ValueError(
            "--cost takes a true label, a predicted label and a finite number, as in --cost sick "
            "well 10. List each outcome once, and let at least one cost something."
        )
    return Cost(costs)
