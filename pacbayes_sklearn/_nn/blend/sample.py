"""The training rows as every member sees them, in folds; and weights for out-of-fold scores."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax
from torch import Tensor, nn
from torch.nn import functional as F

from ..._data.split import Indices
from ...bounds._numerics import Floats
from .network import Ramps

CHUNK_ROWS = 1024  # where a result for all rows at once would be a needless copy
_LEAST_WEIGHT = 0.03  # of the total; a member with less is not worth its time in `predict`
_RAMPED_COLUMNS = 32
_RAMPS_PER_COLUMN = 8
_SPAN, _FLAG_SPAN = 4.0, 2.4  # of a number and of a two-valued column, as the encoder makes them
_FAR = 4 * _SPAN  # from the mean, beyond which a column is clipped


def assign_folds(
    labels: Indices, groups: Indices | None, n_folds: int, random: np.random.Generator
) -> Indices:
    """A random fold for each row. Groups stay whole, and each class is spread over the folds."""
    names = np.arange(len(labels)) if groups is None else groups
    _, first_rows, units = np.unique(names, return_index=True, return_inverse=True)
    order = np.lexsort([random.random(len(first_rows)), labels[first_rows]])
    return (np.argsort(order) % n_folds)[units]


def ramps_between(column: Tensor, start: Tensor, stop: Tensor) -> Ramps:
    """Features that rise from 0 to 1 between round numbers just inside `start` and `stop`.

    Those two are cells of training rows, which a stored model should not hold.
    """
    unit = ((stop - start).log2().floor() - 3).exp2()
    start, stop = (start / unit).ceil() * unit, (stop / unit).floor() * unit
    slope = 1 / (stop - start)
    zero = torch.zeros_like(slope)
    return Ramps(column=column, slope=slope, offset=-start * slope, low=zero, high=zero + 1)


def smoothed(labels: Indices, n_classes: int, share: float) -> Floats:
    """Targets, as classes × rows, with `share` of each label spread over all classes."""
    return (1 - share) * np.eye(n_classes)[:, labels] + share / n_classes


def best_factor(
    scores: Floats, labels: Indices, smoothing: float, low: float, high: float
) -> float:
    """The factor on `scores`, from `low` to `high`, with the least log loss on smoothed labels."""
    targets = smoothed(labels, scores.shape[1], smoothing)

    def loss(factor: float) -> float:
        return -np.sum(targets * log_softmax(factor * scores.T, axis=0))

    return float(minimize_scalar(loss, bounds=(low, high), options={"xatol": high / 1000}).x)


class Member(NamedTuple):
    """A trained part of the blend, and its scores for rows that it did not learn from."""

    module: nn.Module
    unseen_scores: Tensor  # rows × classes
    expected_weight: float  # in the blend, before any scores are seen


class FoldedLabels:
    """The labels and folds of a sample of the training rows, in random order."""

    def __init__(
        self, labels: Tensor, folds: Tensor, n_classes: int, n_folds: int, grouped: bool
    ) -> None:
        self.labels, self.folds, self.grouped = labels, folds, grouped
        self.n_rows, self.n_classes, self.n_folds = len(labels), n_classes, n_folds
        self.targets = F.one_hot(labels, n_classes).float()
        self.units = torch.arange(self.n_rows, device=labels.device)  # or each row's group

    def gain(self, scores: Tensor) -> float:
        """The factor that puts probabilities, margins or cosines on the scale of logits."""
        return best_factor(scores.cpu().numpy(), self.labels.cpu().numpy(), 0.1, 1, 40)

    def constant_scores(self, smoothing: float) -> Tensor:
        """The best scores that ignore the input."""
        scores = ((1 - smoothing) * self.targets.mean(0) + smoothing / self.n_classes).log()
        return scores - scores.mean()


class FoldedRows(FoldedLabels):
    """The sample with its features: the scaled columns, then ramps between their quantiles."""

    def __init__(self, x: Tensor, sample: FoldedLabels) -> None:
        vars(self).update(vars(sample))
        self.n_columns = x.shape[1]
        # Without each column's least and greatest value, no member learns a value or a column that
        # only one row has.
        ordered = torch.from_numpy(np.sort(x.T.cpu().numpy())).to(x.device)  # columns × rows
        self.ordered = ordered.clamp(ordered[:, 1:2], ordered[:, -2:-1])
        self.x = x = x.clamp(ordered[:, 1], ordered[:, -2])
        self.n_values = 1 + (self.ordered.diff() > 0).sum(1)

        span = self.ordered[:, -1] - self.ordered[:, 0]
        scale = torch.where(self.n_values > 2, _SPAN, _FLAG_SPAN).float() / span
        scale = torch.where(span > 1e-20, scale, 0)
        centred = (x - x.mean(0)) * scale
        counts = self.targets.sum(0)
        between = ((self.targets.T @ centred).square() / counts.clamp(min=1)[:, None]).sum(0)
        # The share of each column's variance that the class explains.
        self.explained = (between / (centred.square_().sum(0) + 1e-9)).clamp(max=0.99)
        self.ranked = (self.explained - (scale == 0).float()).argsort(descending=True, stable=True)

        every, far = torch.arange(self.n_columns, device=x.device), torch.full_like(scale, _FAR)
        plain = Ramps(column=every, slope=scale, offset=-x.mean(0) * scale, low=-far, high=far)
        self.encoding = plain.then(self.centred(self._quantile_ramps()))
        self.features = self.encoding(x)

    def _quantile_ramps(self) -> Ramps:
        columns = self.ranked[self.n_values[self.ranked] > 2][:_RAMPED_COLUMNS]
        ranks = torch.linspace(0, self.n_rows - 1, _RAMPS_PER_COLUMN + 1, dtype=torch.float32)
        edges = self.ordered[columns][:, ranks.round().long()]
        wide = edges.diff() > self.resolution(columns)
        column = columns[:, None].expand_as(wide)[wide]
        return ramps_between(column, edges[:, :-1][wide], edges[:, 1:][wide])

    def resolution(self, columns: Tensor) -> Tensor:
        """The least gap in each of these columns that is more than rounding, as columns × 1."""
        return 1e-5 * self.ordered[columns][:, [0, -1]].abs().amax(1, keepdim=True) + 1e-20

    def centred(self, ramps: Ramps) -> Ramps:
        sums = [ramps(part).sum(0) for part in self.x.split(CHUNK_ROWS)]
        mean = torch.stack(sums).sum(0) / self.n_rows
        moved = {name: ramps.get_buffer(name) - mean for name in ("offset", "low", "high")}
        return Ramps(column=ramps.column, slope=ramps.slope, **moved)

    def relevance(self, power: float) -> Tensor:
        """A scale for each column, which grows with the variance that the class explains."""
        scale = (self.explained + 2 * (self.n_classes - 1) / self.n_rows) ** power
        return scale / scale.square().mean().sqrt()


def learn_weights(
    scores: Floats, labels: Indices, expected: ArrayLike, pull: float = 1.5, bias: ArrayLike = 0
) -> tuple[Floats, Floats]:
    """Weights ≥ 0, and a bias for each class, that give ``Σ weight·scores + bias`` least log loss.

    `scores` is members × rows × classes. The weights' sum is free, so this also calibrates. A
    weight that is d from the `expected` one adds `pull`·d² to the loss; a bias, d² from `bias`.
    """
    n_members, n_rows, n_classes = scores.shape
    scores = np.ascontiguousarray(scores.transpose(0, 2, 1), dtype=np.float64)  # faster sums
    targets = smoothed(labels, n_classes, min(0.02, 1 / n_rows))  # no errors is not certainty
    centre = np.r_[expected, np.full(n_classes, bias)]
    pulls = np.r_[np.full(n_members, pull), np.ones(n_classes)]

    def loss(values: Floats) -> tuple[float, Floats]:
        # Unlike a matrix product's, einsum's rounding does not depend on the number of threads.
        blended = np.einsum("m,mcr->cr", values[:n_members], scores) + values[n_members:, None]
        logs = log_softmax(blended, axis=0)
        errors, away = np.exp(logs) - targets, values - centre
        gradient = np.r_[np.einsum("mcr,cr->m", scores, errors), errors.sum(1)] + 2 * pulls * away
        return pulls @ away**2 - np.sum(targets * logs), gradient

    def best(limits: list[tuple[float, float | None]]) -> list[Floats]:
        bounds = [*limits, *[(None, None)] * n_classes]
        found = minimize(loss, centre, jac=True, bounds=bounds, method="L-BFGS-B").x
        return np.split(found, [n_members])

    weights, _ = best([(0, None)] * n_members)
    is_kept = weights >= _LEAST_WEIGHT * weights.sum()
    weights, biases = best([(1e-3, None) if kept else (0, 0) for kept in is_kept])
    return weights, biases
