"""Finding labels in float32, which takes half the time, without changing any of float64's.

The rounding error of a score has a proved bound. A row whose top class leads by less than that is
a near tie, and is left to float64. So a row gets the same label in any batch.
"""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .blend.network import Additive, BlendNetwork, Perceptrons, RadialUnits
from .train.mlp import is_plain_mlp
from .train.runtime import FULL_PRECISION

_ROUNDING = 2.0**-24  # float32's largest relative error in one operation
_FEW_ROWS = 500
Bound = tuple[Tensor, Tensor]  # each class's score is off by at most slope @ |x| + constant


def _dense_error(layers: list[tuple[Tensor, Tensor]], roundings: int = 0) -> tuple[Tensor, Bound]:
    """For these weights and biases: the most that each input moves each score, and the bound.

    A sum of n products is off by at most about n roundings of the same sum with every term made
    positive (Higham, "Accuracy and Stability of Numerical Algorithms", section 3.1). No activation
    enlarges an error, so the layers' roundings add up, with any other `roundings`.
    """
    gain, size = layers[-1][0].abs(), layers[-1][1].abs()
    for weight, bias in reversed(layers[:-1]):
        gain, size = gain @ weight.abs(), size + gain @ bias.abs()
    # The 12 is for the weights' own rounding, a scaling, the bias and the activation.
    roundings += sum(12 + int(weight.count_nonzero(1).max()) for weight, _ in layers)
    share = math.expm1(roundings * _ROUNDING)
    return gain, (share * gain, share * size)


def _mlp_error(network: nn.Sequential) -> Bound:
    extra = any(isinstance(part, nn.Sigmoid) for part in network)  # it adds at most 1 to a size
    dense = [part for part in network if isinstance(part, nn.Linear)]
    _, (slope, constant) = _dense_error([(one.weight, one.bias.abs() + extra) for one in dense])
    return slope * abs(getattr(network[0], "relevance", 1)), constant


def _blend_error(blend: Any, weight: Tensor, bias: Tensor) -> Bound:
    """The bound for a last layer with this `weight` and `bias`, on the members that it reads."""
    ramps, n_classes = blend.features, len(bias)
    gains, slopes = weight.new_zeros(2, n_classes, len(ramps))
    constants = torch.zeros_like(bias)
    for member, own in zip(blend.members, weight.split(n_classes, 1), strict=False):
        layers, start = [(member.weight, member.bias), (own, bias)], getattr(member, "start", 0)
        if isinstance(member, Perceptrons):
            layers[:0] = (member.weight1, member.bias1), (member.weight2, member.bias2)
        gain, (slope, constant) = _dense_error(layers, weight.shape[1])
        if isinstance(member, RadialUnits):
            # A unit is at most 1. At a distance d from its centre c, the terms of its exponent add
            # up to (2|c| + d)² at most, and exp(-d²) times that never exceeds 4|c|² + 1.
            exponents = (member.pull.shape[1] + 8) * _ROUNDING * (1 - 4 * member.offset)
            constant += slope.sum(1) + gain @ exponents
            gain = gain.sum(1, keepdim=True) * member.metric.sqrt()
            slope = torch.zeros_like(gain)
        gains[:, start : start + gain.shape[1]] += gain
        slopes[:, start : start + gain.shape[1]] += slope
        constants += constant
    # A feature is off by three roundings of its own size and of its offset. Its size is limited by
    # its clipping if it is a step, and else by its column.
    slopes += 3 * _ROUNDING * gains
    limits, offsets = torch.maximum(-ramps.low, ramps.high), ramps.offset.abs()
    constants += slopes @ limits.where(limits <= 1, offsets) + 3 * _ROUNDING * gains @ offsets
    by_column = slopes.new_zeros(n_classes, int(ramps.column.max()) + 1)
    return by_column.index_add(1, ramps.column, slopes * ramps.slope * (limits > 1)), constants


class RoughPass:
    """A float32 copy of a blend or a plain MLP, with the bound on its error."""

    def __init__(self, network: Any) -> None:
        self.network = copy.deepcopy(network).float()
        if isinstance(network, BlendNetwork):
            last_layers = filter(None, [network.shares, network.early])
            bounds = [_blend_error(network, layer.weight, layer.bias) for layer in last_layers]
        else:
            bounds = [_mlp_error(network)]
        # Two scores may be off, and the bound is itself worked out in float32.
        parts = (2.2 * torch.stack(part).amax(1).float() for part in zip(*bounds, strict=True))
        self.slope, self.constant = parts

    @staticmethod
    def suits(network: nn.Module, rows: object) -> bool:
        """Not for a few rows, nor if torch may multiply float32 in a lower precision."""
        if not isinstance(rows, np.ndarray) or rows.dtype != np.float32 or len(rows) < _FEW_ROWS:
            return False
        is_known = is_plain_mlp(network) or (
            isinstance(network, BlendNetwork)
            and all(isinstance(m, Additive | Perceptrons | RadialUnits) for m in network.members)
        )
        return is_known and torch.backends.mkldnn.matmul.fp32_precision in FULL_PRECISION  # type: ignore[attr-defined]

    def __call__(self, x: Tensor) -> Tensor:
        """Scores whose top class is float64's, or NaN for the rows that float64 has to decide."""
        margins = self.slope @ x[:, : self.slope.shape[1]].abs().T + self.constant[:, None] + 1e-30
        if isinstance(self.network, BlendNetwork):
            scores = self.network.deciding_scores(x, rounding=margins[-1])
        else:
            scores = self.network(x)
        logits = scores.numpy().T.copy()  # classes first: numpy reduces that axis fastest
        with np.errstate(invalid="ignore", over="ignore"):
            n_leaders = np.sum(logits >= logits.max(axis=0) - margins[0].numpy(), axis=0)
            scores.numpy()[(n_leaders != 1) | ~np.isfinite(logits.sum(axis=0))] = np.nan
        return scores
