"""The ``certify`` command: what `certify_predictions` does, for a file."""

from __future__ import annotations

import math
import re
from argparse import Namespace

from .._certify.certify import Terms, certify
from .._data.cells import as_number
from ..metrics._base import Metric
from ..metrics._costs import Cost, Loss
from ..metrics._parsing import parse_metric
from .cases import Cases
from .files import show, write
from .verify import describe


class _ColumnLoss(Loss):
    """A loss that is worked out already. Its function looks a row up by its position."""

    columns = ("position", "position")


def run(args: Namespace) -> int:
    _check_options(args)
    metrics = _metrics(args)
    cases = Cases(args, metrics)
    if args.loss:
        metrics.append(_loss(cases, *args.loss_range))
    prevalence = args.prevalence and (
        args.prevalence if args.prevalence[1:] else args.prevalence[0]
    )
    task = {name: getattr(args, name) for name in ("pos_label", "classes", "y_range")}
    observations, metrics = cases.observe(metrics, prevalence=prevalence, **task)
    table = certify(observations, metrics, Terms.of(args.delta, args.candidates, args.mean_bound))
    certified = table if len(table) > 1 else next(iter(table.values()))
    show(describe(certified) + "\n")
    write(certified.to_json(), args.output)
    return 0


def _check_options(args: Namespace) -> None:
    if not 0 < args.delta < 1:
        raise ValueError(f"--delta must lie between 0 and 1, such as 0.05; got {args.delta:g}.")
    if args.candidates < 1:
        raise ValueError(f"--candidates must be at least 1; got {args.candidates}.")
    if (args.loss is None) != (args.loss_range is None):
        raise ValueError("--loss COLUMN and --loss-range LOWER UPPER go together. Pass both.")
    if args.loss_range and not -math.inf < args.loss_range[0] < args.loss_range[1] < math.inf:
        raise ValueError("--loss-range takes two finite limits, the lower one first.")


def _metrics(args: Namespace) -> list[Metric]:
    texts: list[str] = []
    for piece in re.findall(r"[,\s]*[^,\s]+", " ".join(args.metrics)):
        if texts and texts[-1].count("(") > texts[-1].count(")"):  # inside a metric's brackets
            texts[-1] += piece
        else:
            texts.append(re.sub(r"^[,\s]+", "", piece))
    texts = texts or ([] if args.cost or args.loss else ["error"])
    try:
        metrics = list(dict.fromkeys(map(parse_metric, texts)))
    except ValueError as error:
        raise ValueError(f"{error} If --metric takes none that suits, pass --loss.") from None
    return [*metrics, _cost(args.cost)] if args.cost else metrics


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


def _loss(cases: Cases, lower: float, upper: float) -> Loss:
    losses = cases.columns["loss"]
    if (outside := (losses < lower) | (losses > upper)).any():
        cell = float(losses[outside][0])
        raise ValueError(
            f"{cases.table.holds('loss', cell, outside)}, outside --loss-range {lower:g} "
            f"{upper:g}. Give limits that hold for any row, not only these, or cap the losses."
        )
    return _ColumnLoss(
        lambda rows, _: losses[rows], lower=lower, upper=upper, name=cases.table.names["loss"]
    )
