"""The member that is trained by gradient descent: one small MLP for each fold, as one batch."""

from __future__ import annotations

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..._data.split import Seeds
from ..train import runtime
from ..train.learner import FirstLayerRule, input_noise
from ..train.loop import Phase
from ..train.mlp import NoisyInput
from ..train.objectives import CrossEntropy, Schedule, TrainingSettings
from .network import Perceptrons
from .sample import CHUNK_ROWS, FoldedRows, Member

_RAMP_GAIN = 0.7
_NOISE = 0.3  # times a single network's input noise, as the other members also smooth
_SMOOTHING = 0.05
_LEAST_EFFECT = 0.01  # that a unit must have on a score, to be kept


class FoldNetworks(nn.Module):
    """The networks in training. Weights are folds × outputs × inputs; biases have one input."""

    def __init__(self, rows: FoldedRows, n_rows: int, width: int, seeds: Seeds) -> None:
        super().__init__()
        self.encoding, n_ramps = rows.encoding, len(rows.encoding) - rows.n_columns
        gain = F.pad(torch.ones_like(rows.explained), (0, n_ramps), value=_RAMP_GAIN)
        ramp_noise = 0.15 * _RAMP_GAIN * (250 / n_rows) ** 0.25
        noise = F.pad(input_noise(rows.explained, n_rows), (0, n_ramps), value=ramp_noise)
        gain *= rows.relevance(0.4)[rows.encoding.column]
        self.noisy = NoisyInput(gain, _NOISE * noise, seeds("inputs"))

        source, sizes = runtime.generator(seeds("weights")), [len(gain), width, 2 * width // 3]
        weights, biases = [], []
        for n_in, n_out in pairwise([*sizes, rows.n_classes]):
            shape = rows.n_folds, n_out, n_in
            normal = torch.randn(shape, generator=source, dtype=torch.float32, device=runtime.CPU)
            weights.append(normal.clamp(-2, 2) / math.sqrt(n_in))
            biases.append(weights[-1].new_zeros(rows.n_folds, n_out, 1))
        biases[0].uniform_(-1, 1, generator=source)  # so some units respond to extreme inputs
        weights[-1] *= 0.2  # so that the biases decide the first predictions
        biases[-1] += rows.constant_scores(0.1).cpu()[:, None]
        self.weight1, self.weight2, self.weight3 = map(nn.Parameter, weights)
        self.bias1, self.bias2, self.bias3 = map(nn.Parameter, biases)
        self.to(rows.x.device)

    def each(self, x: Tensor) -> Tensor:
        """Scores, as folds × classes × rows."""
        features = self.noisy(self.encoding(x)).T
        hidden = torch.addmm(self.bias1.flatten(0, 1), self.weight1.flatten(0, 1), features)
        hidden = hidden.relu_().view(len(self.weight1), -1, len(x))
        hidden = torch.baddbmm(self.bias2, self.weight2, hidden).relu_()
        return torch.baddbmm(self.bias3, self.weight3, hidden)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean scores, which are what skorch's callbacks read, and then each network's."""
        scores = self.each(x)
        return scores.detach().mean(0).T, scores

    @torch.no_grad()
    def member(self, rows: FoldedRows) -> Member:
        scores = torch.cat([self.each(part) for part in rows.x.split(CHUNK_ROWS)], dim=2)
        w1, b1 = self.weight1.flatten(0, 1) * self.noisy.relevance, self.bias1.flatten()
        w2, b2 = torch.block_diag(*self.weight2), self.bias2.flatten()
        w3, b3 = torch.cat(list(self.weight3), dim=1) / rows.n_folds, self.bias3.mean(0).flatten()
        # Training leaves many units with next to no effect. Each is replaced by its mean.
        first = F.linear(rows.features, w1, b1).relu_()
        second = F.linear(first, w2, b2).relu_()
        in1, in2 = _is_used(first, w3.abs() @ w2.abs()), _is_used(second, w3.abs())
        b2, b3 = b2 + w2 @ (first.mean(0) * ~in1), b3 + w3 @ (second.mean(0) * ~in2)
        hidden = {
            "weight1": w1[in1],
            "bias1": b1[in1],
            "weight2": w2[in2][:, in1],
            "bias2": b2[in2],
        }
        module = Perceptrons(**hidden, weight=w3[:, in2], bias=b3)
        every = torch.arange(rows.n_rows, device=scores.device)
        return Member(module, scores[rows.folds, :, every], expected_weight=0.3)


def _is_used(units: Tensor, gains: Tensor) -> Tensor:
    effect = (units.amax(0) - units.amin(0)) * gains.amax(0)
    return effect >= effect.max().clamp(max=_LEAST_EFFECT)


class _OutsideOwnFold(CrossEntropy):
    """Each network's cross-entropy on the rows of the other networks' folds."""

    def __init__(self, folds: Tensor, rows: FoldedRows, smoothing: float) -> None:
        super().__init__(None, smoothing=smoothing)
        by_class, by_fold = (rows.x.new_ones(n).diag() for n in (rows.n_classes, rows.n_folds))
        self.folds, self.targets = folds, (1 - smoothing) * by_class + smoothing / rows.n_classes
        self.counts = (by_fold - 1) / (rows.n_folds - 1)  # negative, as the logarithms are

    def of_batch(self, logits: Tensor, y: Tensor, index: Tensor) -> Tensor:
        logs = (logits[1].log_softmax(1) * self.targets.index_select(1, y)).sum(1)
        counts = self.counts.index_select(1, self.folds.index_select(0, index))
        return (logs * counts).sum() / len(y)


def training_phase(
    rows: FoldedRows,
    every_row: runtime.DeviceRows,
    folds: Tensor,
    settings: TrainingSettings,
    length: float,
    seeds: Seeds,
) -> Phase:
    """How `FoldNetworks` train: on `every_row`, of which `rows` may be only a sample."""
    n = len(every_row)
    steps, batch = length * 60 * (n / 50) ** 0.42, max(125, int(1.8 * math.sqrt(n)))
    tuned = {"momentum": 0.8, "weight_decay": 0.12, "smoothing": _SMOOTHING}
    schedule = settings.applied_to(Schedule.of_steps("adam", 0.08, steps, batch, n, **tuned), n)
    return Phase(
        settings,
        every_row,
        every_row.every(),
        schedule,
        _OutsideOwnFold(folds, rows, schedule.smoothing),
        seeds("batches"),
        FirstLayerRule(lasso=0.2 / n / (rows.n_folds - 1), muon_rate=2.5),
    )
