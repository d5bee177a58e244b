"""From trained members to one network: their weights, and when the quick ones may answer alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import nn

from ..._data.split import Indices
from ...bounds._numerics import Floats
from ..train.mlp import dense_layer
from .network import Additive, BlendNetwork, EarlyAnswer, Perceptrons, RadialUnits, Ramps
from .sample import Member, best_factor, smoothed

_LEAST_WEIGHT = 0.03  # of the total; a member with less is not worth its time in `predict`
_EXPONENTIAL = 50  # multiplications that take as long as one exponential
_WORTHWHILE = 0.8  # an early answer is used only if it cuts the work to this share
_LEAST_LEAD = 40.0  # divided by the root of the number of rows, as few rows show few disagreements
_DISAGREEMENTS = 0.005  # that an early answer may have with the whole blend, for each error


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


class Mixture(NamedTuple):
    """A weight for each member and a bias for each class, with the out-of-fold scores they give."""

    weights: Floats
    bias: Floats
    unseen_scores: Floats

    def matrix(self, members: Indices | slice) -> Floats:
        """The weights of a dense layer that adds up these members' scores."""
        return np.kron(self.weights[members], np.eye(len(self.bias))).astype(np.float64)


def _work(module: nn.Module) -> int:
    """Roughly, the multiplications for one row."""
    exponentials = len(module.offset) if isinstance(module, RadialUnits) else 0
    return sum(buffer.numel() for buffer in module.buffers()) + _EXPONENTIAL * exponentials


def _early_answer(quick: Mixture, whole: Mixture, labels: Indices) -> tuple[EarlyAnswer, float]:
    """The early answer of the `quick` members, and the share of rows that it leaves open.

    The top class must lead by so much that, out of fold, the whole blend hardly ever disagrees.
    """
    answers = whole.unseen_scores.argmax(1)
    leads = np.diff(np.sort(quick.unseen_scores)[:, -2:])[:, 0]
    misleading = np.sort(leads * (quick.unseen_scores.argmax(1) != answers))
    allowed = int(_DISAGREEMENTS * np.sum(answers != labels))
    lead = max(misleading[-1 - allowed], _LEAST_LEAD / math.sqrt(len(labels)))
    values = {"weight": quick.matrix(slice(None)), "bias": quick.bias, "lead": np.array([lead])}
    early = EarlyAnswer(**{name: torch.from_numpy(value).float() for name, value in values.items()})
    return early, float(np.mean(leads <= lead))


def join(
    members: Sequence[Member],
    encoding: Ramps,
    steps: Ramps,
    labels: Indices,
    costs: Floats,
    smoothing: float,
) -> tuple[BlendNetwork, Mixture]:
    """The network of the members that get a weight. They come quickest first."""

    def mixture(chosen: Sequence[Member]) -> Mixture:
        scores = np.stack([member.unseen_scores.cpu().numpy() for member in chosen])
        weights, bias = learn_weights(scores, labels, [member.expected_weight for member in chosen])
        mixed = np.einsum("m,mrc->rc", weights, scores) + bias
        factor = best_factor(mixed, labels, smoothing, 0.01, 1) if smoothing else 1.0
        return Mixture(factor * weights, factor * (bias + costs), factor * (mixed + costs))

    whole, modules = mixture(members), [member.module for member in members]
    work, weighted = np.array(list(map(_work, modules))), np.flatnonzero(whole.weights)
    kept, early, least_work = weighted, None, _WORTHWHILE * work[weighted].sum()
    # An early answer may use the perceptrons even if they have no weight. It must leave kernels or
    # perceptrons to skip, and no member that reads vectors.
    quick = [i for i in weighted[:1] if isinstance(modules[i], Additive)]
    both = quick + [i for i, module in enumerate(modules) if isinstance(module, Perceptrons)]
    can_skip = isinstance(modules[weighted[-1]], Perceptrons | RadialUnits)
    for first in filter(None, [quick, both] if can_skip else []):
        answer, open_share = _early_answer(mixture([members[i] for i in first]), whole, labels)
        later = np.setdiff1d(weighted, first)
        if (total := work[first].sum() + open_share * work[later].sum()) < least_work:
            least_work, kept, early = total, np.r_[first, later], answer
    if isinstance(modules[kept[0]], Additive):
        encoding = encoding.then(steps)
    elif not isinstance(modules[kept[0]], Perceptrons | RadialUnits):
        encoding = Ramps.none(encoding.column.device)
    last = dense_layer(whole.matrix(kept), whole.bias)
    return BlendNetwork(encoding, [modules[i] for i in kept], last, early).eval(), whole
