"""A step function of each column, found by boosting. It catches exact amounts that matter."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from .network import Additive, Ramps
from .sample import FoldedRows, Member, ramps_between

_MAX_COLUMNS = 128
_MAX_STEPS = 1024  # over all columns
_ROUNDS, _PATIENCE = 150, 5
_RATE, _RIDGE = 0.7, 2.0


def _candidate_steps(rows: FoldedRows, columns: Tensor) -> tuple[Tensor, Tensor]:
    """The two neighbouring values that each step lies between: columns × steps, padded by inf."""
    ordered = rows.ordered[columns]
    is_gap = ordered.diff() > rows.resolution(columns)
    limits = torch.arange(1, min(255, int(2 * math.sqrt(rows.n_rows))) + 1, device=columns.device)
    totals = torch.minimum(is_gap.sum(1)[:, None], limits).sum(0)
    limit = int((totals <= _MAX_STEPS).sum())
    # Steps are spread evenly over the gaps if those are few, and else mostly over the rows.
    gaps = is_gap.cumsum(1)
    below = torch.arange(1, rows.n_rows, device=columns.device) / rows.n_rows
    level = torch.where(gaps[:, -1:] > limit, ((gaps / gaps[:, -1:] + below) / 2 * limit), gaps)
    level = torch.where(is_gap, level.ceil(), 0).cummax(1).values
    chosen = level.diff(prepend=torch.zeros_like(level[:, :1])) > 0
    column, rank = chosen.nonzero(as_tuple=True)
    place = (chosen.cumsum(1) - 1)[chosen]
    start, stop = ordered.new_full((2, len(columns), int(chosen.sum(1).max()) + 1), math.inf)
    start[column, place], stop[column, place] = ordered[column, rank], ordered[column, rank + 1]
    return start, stop


def _boost(rows: FoldedRows, bins: Tensor, n_bins: int) -> tuple[Tensor, Tensor, Tensor]:
    """One model for each fold. Every round adds each column's best step, weighted by its gain.

    `bins` is columns × rows. Return the models' mean score for each column, bin and class, each
    step's total gain, and the out-of-fold scores. Two classes need one score, against the first.
    """
    n_columns, n_outputs = len(bins), rows.n_classes - (rows.n_classes == 2)
    every_bin = torch.arange(n_columns * n_bins, device=bins.device)
    bins = bins + every_bin[::n_bins, None]
    in_order, order = bins.flatten().sort(stable=True)
    rows_by_bin, starts = order % rows.n_rows, torch.searchsorted(in_order, every_bin)
    bins_by_row, position = bins.T.contiguous(), every_bin[:n_bins, None, None]
    unseen = F.one_hot(rows.folds, rows.n_folds)[:, :, None].float()
    seen, targets = 1 - unseen, rows.targets[:, None, -n_outputs:]

    def for_every_class(scores: Tensor) -> Tensor:
        return torch.cat([-scores, scores], -1) / 2 if n_outputs == 1 else scores

    constant = rows.constant_scores(0.02)
    constant = constant.diff() if n_outputs == 1 else constant
    scores = constant.repeat(rows.n_rows, rows.n_folds, 1)
    table = (constant / n_columns).expand(n_columns, n_bins, rows.n_folds, n_outputs)
    gains, least_loss, misses = torch.zeros_like(table[:, :, 0, 0]), math.inf, 0
    for _ in range(_ROUNDS):
        p = scores.sigmoid() if n_outputs == 1 else scores.softmax(2)
        slope, curve = (targets - p) * seen, p * (1 - p) * seen
        both = torch.cat([slope, curve], 1).flatten(1)
        left = F.embedding_bag(rows_by_bin, both, starts, mode="sum")
        left = left.view(n_columns, n_bins, 2, rows.n_folds, n_outputs).cumsum(1)
        right = left[:, -1:] - left
        low, high = (side[:, :, 0] / (side[:, :, 1] + _RIDGE) for side in (left, right))
        gain, best = (low * left[:, :, 0] + high * right[:, :, 0]).max(1, keepdim=True)
        weight = gain / (gain.amax(0) + 1e-9)
        low, high = low.gather(1, best) * weight, high.gather(1, best) * weight
        direction = torch.where(position > best, high, low)
        change = F.embedding_bag(bins_by_row, direction.view(len(every_bin), -1), mode="sum")
        change = change.view_as(scores)
        ridge = _RIDGE / 4 * (high - low).square().sum((0, 1)) + 1e-9
        size = _RATE * (slope * change).sum(0) / ((curve * change.square()).sum(0) + ridge)
        scores, table = scores + size * change, table + size * direction
        # Not scatter_add, whose order of adding varies on a GPU, and so would that of the steps.
        gains = gains + ((position == best) * (gain * weight * size)).sum((2, 3))
        unseen_scores = for_every_class((scores * unseen).sum(1))
        loss = float(F.cross_entropy(unseen_scores, rows.labels))
        if loss < least_loss:
            least_loss, misses, kept = loss, 0, (table, gains, unseen_scores)
        elif (misses := misses + 1) > _PATIENCE:
            break
    return for_every_class(kept[0].mean(2)), kept[1], kept[2]


def fit_additive(rows: FoldedRows) -> tuple[Member, Ramps]:
    """The member, and the steps that it reads, most useful first. They follow `rows.encoding`."""
    columns = rows.ranked[: min(_MAX_COLUMNS, 12 * _MAX_COLUMNS // rows.n_classes)]
    start, stop = _candidate_steps(rows, columns)
    bins = torch.searchsorted(start, rows.x.T[columns].contiguous())
    table, gains, unseen_scores = _boost(rows, bins, start.shape[1])
    used = ((gains > 0) & start.isfinite()).nonzero()
    column, place = used[gains[tuple(used.T)].argsort(descending=True, stable=True)].T
    steps = rows.centred(ramps_between(columns[column], start[column, place], stop[column, place]))
    jumps = table[column, place + 1] - table[column, place]
    module = Additive(len(rows.encoding), jumps.T, table[:, 0].sum(0) - steps.low @ jumps)
    return Member(module, unseen_scores, expected_weight=0.15), steps
