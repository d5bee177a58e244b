"""Kernel ridge regression, which needs no training steps and is often best on a few hundred rows.

It is solved with training rows as its centres, and then moved to centres that are not rows.
Formulas: Rasmussen and Williams, "Gaussian Processes for Machine Learning", chapters 5 and 8.
"""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor
from torch.linalg import cholesky, eigh, solve_triangular
from torch.nn import functional as F

from .network import RadialUnits
from .sample import FoldedLabels, FoldedRows, Member

_RIDGES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
_JITTER = 0.003
_METRIC_STEPS, _METRIC_ROWS, _METRIC_RATE = 12, 400, 0.25
_COLUMN_SPREAD = 0.3  # the prior's deviation for the logarithm of a column's scale
_SET_SIZE, _MAX_ROUNDS, _SMOOTHNESS = 5, 5, 0.2
_COPY_DISTANCE, _STEP = 0.2, 0.5  # where two random rows are about 1 apart
_GRID = 0.5  # in standard deviations of a column


def _kernel(a: Tensor, b: Tensor) -> Tensor:
    exponents = torch.addmm(b.square().sum(1), a, b.T, beta=-1, alpha=2)
    return exponents.sub_(a.square().sum(1, keepdim=True)).exp_()


def _unit_distance(features: Tensor, scale: Tensor) -> Tensor:
    """`scale`, resized to put two random rows a distance of 1 apart."""
    return scale / ((2 * features.square().mean(0) @ scale.square()).sqrt() + 1e-6)


def _learn_metric(rows: FoldedRows) -> tuple[Tensor, float]:
    """A scale for each feature, and a ridge: some Adam steps on the marginal likelihood.

    What is learnt are logarithms: of each column's scale, of all scales, of the ramps' scales,
    and of the ridge. The gradient is written out, which is several times faster than autograd.
    """
    column, n_columns = rows.encoding.column, rows.n_columns
    is_ramp = (torch.arange(len(column), device=column.device) >= n_columns).float()
    of_column = F.one_hot(column[n_columns:], n_columns).float()
    start = _unit_distance(rows.features, rows.relevance(0.15)[column])
    logs, momentum, square = start.new_zeros(3, n_columns + 3)
    precision = torch.ones_like(logs)
    precision[:n_columns] = _COLUMN_SPREAD**-2
    targets = rows.targets - rows.targets.mean(0)
    size = min(rows.n_rows, _METRIC_ROWS)
    evidence = math.sqrt(rows.n_classes - 1) / 2 * rows.n_rows / size

    def current() -> tuple[Tensor, Tensor]:
        return start * (logs[column] + logs[-3] + logs[-2] * is_ramp).exp(), 0.15 * logs[-1].exp()

    for step in range(_METRIC_STEPS):
        batch = (step * size + torch.arange(size, device=column.device)) % rows.n_rows
        scale, ridge = current()
        x, y = rows.features[batch] * scale, targets[batch]
        kernel = _kernel(x, x)
        covariance = kernel + 1
        covariance.diagonal().add_(ridge + _JITTER)
        inverse = torch.cholesky_inverse(cholesky(covariance))
        weights = inverse @ y
        by_entry = evidence * (inverse - weights @ weights.T * size / ((weights * y).sum() + 1e-9))
        by_distance = by_entry * kernel
        by_feature = 4 * ((x * (by_distance @ x)).sum(0) - by_distance.sum(1) @ x.square())
        by_column = by_feature[:n_columns] + by_feature[n_columns:] @ of_column
        shared = torch.stack([by_feature.sum(), by_feature @ is_ramp, by_entry.trace() * ridge])
        gradient = torch.cat([by_column, shared]) + precision * logs
        momentum.lerp_(gradient, 0.5)
        square.lerp_(gradient.square(), 0.1)
        # The prior's curvature damps the steps of columns that the data say little about.
        spread = square / (1 - 0.9 ** (step + 1)) + (2 * _METRIC_RATE * precision).square()
        rate = _METRIC_RATE * (1 - 0.7 * step / _METRIC_STEPS) / (1 - 0.5 ** (step + 1))
        logs -= rate * momentum / spread.sqrt()
    scale, ridge = current()
    return scale, float(ridge) + _JITTER


def _unseen_scores(rows: FoldedLabels, basis: Tensor, inverses: Tensor, targets: Tensor) -> Tensor:
    """Each ridge's scores for rows left out: singly or, if they come in groups, a fold at a time.

    `basis` has orthogonal columns; `inverses` is 1 / (their squared lengths + ridge), by ridge.
    """
    if not rows.grouped:
        fitted = basis @ (inverses[:, :, None] * (basis.T @ targets))
        leverage = (inverses @ basis.square().T + 1 / rows.n_rows).clamp(max=0.9995)
        return targets - (targets - fitted) / (1 - leverage[:, :, None])
    scores = targets.new_empty(len(inverses), *targets.shape)
    for fold in range(rows.n_folds):
        out = rows.folds == fold
        held = basis[out]
        gram, moments = held.T @ held, basis.T @ (targets * ~out[:, None])
        for own, inverse in zip(scores, inverses, strict=True):
            own[out] = held @ torch.linalg.solve((1 / inverse).diag() - gram, moments)
    return scores


def doubtful_rows(rows: FoldedLabels, scores: Tensor, count: int) -> Tensor:
    """`count` random rows, favouring those that another member's `scores` are unsure about.

    These lie near the classes' borders, where a centre is worth two that are placed at random.
    """
    doubt = 1.001 - (scores.softmax(1) * rows.targets).sum(1)
    ranks = torch.arange(1, rows.n_rows + 1, device=scores.device)
    uniform = ranks.to(scores.dtype) / (rows.n_rows + 1)  # the rows are in random order
    return (uniform.log() / doubt).argsort(descending=True, stable=True)[:count]


def _set_means(points: Tensor, labels: Tensor) -> Tensor:
    """The trimmed means of disjoint sets of neighbours, each of one class where possible."""
    distances = (torch.cdist(points, points) + 1e3 * (labels[:, None] != labels)).cpu().numpy()
    is_free, sets = np.ones(len(points), bool), np.empty((len(points) // _SET_SIZE, _SET_SIZE), int)
    for members in sets:
        members[:] = np.where(is_free, distances[is_free.argmax()], np.inf).argsort()[:_SET_SIZE]
        is_free[members] = False
    return points[torch.as_tensor(sets, device=points.device)].sort(1).values[:, 1:-1].mean(1)


def blurred(directions: Tensor, is_one_row: Tensor) -> Tensor:
    """Unit vectors, except that one which points at a single row keeps only its signs."""
    unit = F.normalize(directions)
    signs = unit.sign() / (unit.abs().sum(1, keepdim=True) + 1e-12)  # so that signs @ unit is 1
    return torch.where(is_one_row[:, None], signs, unit)


def _new_centres(x: Tensor, old: Tensor, labels: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Centres that are not rows, with weights that imitate ``_kernel(x, old) @ weight``.

    The first centres are means of several rows. Each round then adds a centre near each mean, in
    the direction in which the imitation is worst. All are rounded to a coarse grid, since exact
    sums of rows could be solved for the rows.
    """
    n_classes, grid = weight.shape[1], _GRID * x.std(0) + 1e-12
    target = _kernel(old, old) @ weight
    is_distinct = ~(torch.cdist(old, old) < _COPY_DISTANCE).tril(-1).any(1)
    is_lone = F.one_hot(labels[is_distinct], n_classes).sum(0) < 2

    def stepped(starts: Tensor, classes: Tensor, centres: Tensor, weight: Tensor) -> Tensor:
        """A step from each start, along the gradient of its class's score."""
        terms = _kernel(starts, centres) * weight.T[classes]
        gradients = terms @ centres - terms.sum(1, keepdim=True) * starts
        return ((starts + _STEP * blurred(gradients, is_lone[classes])) / grid).round() * grid

    def imitation(new: Tensor) -> Tensor:
        """Least squares at the old centres, plus the distance in the kernel's norm."""
        basis = _kernel(old, new)
        centred = basis - basis.mean(0)
        gram = centred.T @ centred + _SMOOTHNESS * _kernel(new, new)
        gram.diagonal().add_(_SMOOTHNESS * _JITTER)
        return torch.linalg.solve(gram, centred.T @ target + _SMOOTHNESS * basis.T @ weight)

    means = F.pad(_set_means(old[is_distinct], labels[is_distinct]), (0, 0, 0, 1))  # and the origin
    means, every = (means / grid).round() * grid, torch.arange(n_classes, device=x.device)
    likeliest = (_kernel(means, old) @ weight).argsort(dim=1, descending=True, stable=True)
    new = torch.cat([means, stepped(means[-1].expand(n_classes, -1), every, old, weight)])
    for rank in range(min(n_classes + 1, _MAX_ROUNDS)):
        missing = torch.cat([old, new]), torch.cat([weight, -imitation(new)])
        new = torch.cat([new, stepped(means, likeliest[:, rank % n_classes], *missing)])
    return new, imitation(new)


def fit_kernel(
    rows: FoldedLabels,
    features: Tensor,
    scale: Tensor,
    chosen: Tensor,
    expected_weight: float,
    ridges: tuple[float, ...] = _RIDGES,
) -> Member:
    """Regress the classes on kernels around the `chosen` rows, and then replace those centres."""
    x = features * scale
    basis = _kernel(x, centres := x[chosen])
    among_centres = _kernel(centres.double(), centres.double())  # rounding could outgrow the jitter
    among_centres.diagonal().add_(_JITTER)
    root = cholesky(among_centres).float()
    basis = solve_triangular(root.T, basis.sub_(basis.mean(0)), upper=True, left=False)
    lengths, rotation = eigh(basis.T @ basis)
    basis = basis @ rotation
    inverses = 1 / (lengths.clamp(min=0) + x.new_tensor(ridges)[:, None])
    frequencies = rows.targets.mean(0)
    targets = rows.targets - frequencies
    unseen = _unseen_scores(rows, basis, inverses, targets)
    best = (unseen - targets).square().sum((1, 2)).argmin()
    weight = rotation @ (inverses[best, :, None] * (basis.T @ targets))
    weight = solve_triangular(root.T, weight, upper=True)

    del basis
    centres, weight = _new_centres(x, centres, rows.labels[chosen], weight)
    scores = unseen[best] + frequencies
    gain = rows.gain(scores)
    module = RadialUnits(
        pull=2 * centres * scale,
        offset=-centres.square().sum(1),
        metric=scale.square()[None],
        weight=gain * weight.T,
        bias=gain * (frequencies - _kernel(x, centres).mean(0) @ weight),
    )
    return Member(module, gain * scores, expected_weight)


def fit_radial(rows: FoldedRows, n_centres: int, scores: Tensor) -> list[Member]:
    """One member with a learnt metric on columns and ramps, and one on the plain columns.

    `scores` are another member's, out of fold.
    """
    (scale, ridge), chosen = _learn_metric(rows), doubtful_rows(rows, scores, n_centres)
    columns = rows.features[:, : rows.n_columns]
    plain = _unit_distance(columns, torch.ones_like(columns[0]))
    return [
        fit_kernel(rows, rows.features, scale, chosen, 0.4, (ridge,)),
        fit_kernel(rows, columns, plain, chosen, 0.25),
    ]
