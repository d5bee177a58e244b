"""The recipe for one MLP on a table: its start, its regularisation and its schedule."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from ..._data.split import Seeds
from ..._fit.protocol import TrainingRows
from ..._fit.thresholds import out_of_fold_scores
from ...bounds._numerics import Floats
from ..blend.joining import learn_weights
from ..predictors import FixedNetwork
from . import runtime
from .learner import LearnedNetwork, NetworkLearner
from .mlp import NoisyInput, build_mlp
from .schedule import Groups, Schedule, UpdateRule, one_group

_ROW_LENGTH = 10.0


@dataclass(frozen=True)
class FirstLayerRule:
    """Muon and a group lasso on the first layer, where the columns come in."""

    lasso: float
    muon_rate: float = 4.0  # as a multiple of Adam's rate

    def __call__(self, network: nn.Module, schedule: Schedule) -> Groups:
        (first, *others), times = network.parameters(), self.muon_rate
        own = {"lr": times * schedule.rate, "weight_decay": schedule.weight_decay / times}
        return [{"params": others}, {"params": [first], "lasso": self.lasso, **own}]


@dataclass(frozen=True, kw_only=True)
class MLPLearner(NetworkLearner):
    hidden: tuple[int, ...]
    activation: str
    dropout: float = 0.0

    @runtime.plain_torch(grad=True)
    def learn(self, rows: TrainingRows, seeds: Seeds) -> LearnedNetwork:
        if rows.inputs.ndim != 2:
            raise ValueError(
                f"The preprocessor gives rows of shape {rows.inputs.shape[1:]}. Flatten them, or "
                "use SelfCertifiedClassifier with a module that takes them."
            )
        sizes = [rows.inputs.shape[1], *self.hidden, len(rows.classes)]
        network = build_mlp(sizes, self.activation, self.dropout, seeds("weights")).to(self.device)
        tensors = runtime.DeviceRows(rows.inputs, rows.codes, self.device)
        if self.settings is None or self.settings.epochs == 0:
            return self.learned(network, rows, tensors)

        n = len(rows)
        steps, batch = 80 * (n / 50) ** 0.33, max(128, int(2 * math.sqrt(n)))
        rule: UpdateRule = one_group
        if self.settings.solver == "sgd":  # plain, for published protocols
            schedule = Schedule.of_steps("sgd", 0.01, 4 * steps, batch, n)
        else:
            tuned = {"momentum": 0.8, "weight_decay": 0.2, "smoothing": 0.1}
            schedule = Schedule.of_steps("adam", 0.02, steps, batch, n, **tuned)
            self._start_well(network, rows, seeds, schedule.smoothing)
            with runtime.threads_for(network):
                network = nn.Sequential(_input_layer(rows, tensors, seeds), *network)
            # Each word occurs in so few rows that the lasso would switch all of them off.
            rule = FirstLayerRule(lasso=0 if sparse.issparse(rows.inputs) else 0.5 / n)
        trained = self.train(network, rows, tensors, seeds, schedule, rule)
        return self.learned(network, rows, tensors, **trained)

    @torch.no_grad()
    def _start_well(self, network: Any, rows: TrainingRows, seeds: Seeds, smoothing: float) -> None:
        """Start near the scores with the least loss among those that ignore the input.

        A network that starts elsewhere can switch off all its units on the way there, and then
        never predicts a rare class.
        """
        if len(network) > 1:  # spread the biases out, so that some units respond to extreme inputs
            bias, source = network[0].bias, runtime.generator(seeds("biases"))
            bias.copy_(torch.empty_like(bias, device=runtime.CPU).uniform_(-1, 1, generator=source))
        weights, n_classes = self.class_weights(rows), len(rows.classes)
        mass = np.bincount(rows.codes, None if weights is None else weights[rows.codes], n_classes)
        scores = np.log((1 - smoothing) * mass / (mass.sum() or 1) + smoothing / n_classes)
        network[-1].weight.mul_(0.2)  # so that the biases decide the first predictions
        network[-1].bias.copy_(torch.from_numpy(scores - scores.mean()))


@dataclass(frozen=True, kw_only=True)
class CostedMLPLearner(MLPLearner):
    """One MLP, whose class weights act as costs, as a blend's do.

    It fits its training rows so well that weights in its loss alone would do too little. So its
    scores are calibrated out of fold, and then shifted.
    """

    def log_costs(self, rows: TrainingRows) -> Floats:
        """Added to calibrated scores, these make the top class the one of least expected cost."""
        if (weights := self.class_weights(rows)) is None:
            return np.zeros(len(rows.classes))
        is_present = np.bincount(rows.codes, minlength=len(weights)) > 0
        return np.log(np.where(is_present, weights, weights.min()).astype(np.float64) + 1e-30)

    def learn(self, rows: TrainingRows, seeds: Seeds) -> LearnedNetwork:
        learned, settings = super().learn(rows, seeds), self.settings
        is_unsuited = not learned.history or rows.resampled or len(rows) < 50
        if settings is None or settings.class_weight is None or is_unsuited:
            return learned
        plain = {item.name: getattr(self, item.name) for item in fields(MLPLearner)}
        twin = MLPLearner(**{**plain, "settings": replace(settings, callbacks=(), verbose=0)})
        probabilities, codes = out_of_fold_scores(twin, rows, seeds, enough=1500)
        costs = self.log_costs(rows)
        if not len(codes) or costs.min() < costs.max() - 30:  # a weight of 0 hid its class
            return learned
        # Scores are relative to the classes' frequencies, which are all that a factor of 0 leaves.
        counts = np.bincount(rows.codes, minlength=len(costs))
        start = costs + (usual := np.log(counts + 0.5))
        scores = np.log(probabilities + 1e-30) - start
        (factor,), bias = learn_weights(scores[None], codes, [1.0], bias=usual)
        if factor < 0.3 and counts[counts > 0].min() < 10:
            return learned  # the folds that lacked a rare class's rows say nothing of this network
        *_, weight, last_bias = (tensor.detach() for tensor in learned.network.parameters())
        weight.mul_(factor)
        last_bias.mul_(factor).add_(torch.from_numpy(bias + costs - factor * start).to(last_bias))
        return replace(learned, predictor=FixedNetwork(learned.network))


def input_noise(explained: Tensor, n_rows: int) -> Tensor:
    """More noise for more columns and fewer rows, and less on columns that predict the class."""
    return min(1.2, 0.26 * (len(explained) / 30 * 250 / n_rows) ** 0.45) * (1 - explained) ** 0.75


@torch.no_grad()
def _input_layer(rows: TrainingRows, tensors: runtime.DeviceRows, seeds: Seeds) -> NoisyInput:
    """Scale each column by how much of it the class explains, and add noise to the others."""
    n, n_classes = len(rows), len(rows.classes)
    deviation, explained = _column_statistics(tensors, n_classes)
    relevance = (explained + 2 * (n_classes - 1) / n) ** 0.4
    noise = input_noise(explained, n)
    relevance /= relevance.square().mean().sqrt()
    if sparse.issparse(rows.inputs) or not rows.encoded or rows.vectors_from is not None:
        # Only the encoder's dense columns are known to have unit scale. Rows with a much smaller
        # norm, such as embeddings, are scaled up, or the first layer's biases would dominate them.
        enough = min(_ROW_LENGTH, math.sqrt(tensors.width) / 2)
        gain = max(1.0, enough / (float(deviation.norm()) or enough))
        relevance, noise = gain * relevance, gain * noise * deviation
    return NoisyInput(relevance, noise, seeds("inputs"))


def _column_statistics(rows: runtime.DeviceRows, n_classes: int) -> tuple[Tensor, Tensor]:
    """Each column's standard deviation, and the share of its variance that the class explains."""
    sums = torch.zeros((n_classes, rows.width), dtype=torch.float64, device=rows.device)
    squares, counts = torch.zeros_like(sums[0]), torch.zeros_like(sums[:, 0])
    for index in rows.every().split(max(1, 2**22 // max(rows.width, n_classes))):
        x, y = rows.batch(index)
        x, members = x.double(), nn.functional.one_hot(y, n_classes).double()
        sums += members.T @ x
        squares += x.square_().sum(0)
        counts += members.sum(0)
    mean = sums.sum(0) / len(rows)
    variance = (squares / len(rows) - mean.square()).clamp(min=0)
    between = counts / len(rows) @ (sums / counts.clamp(min=1)[:, None] - mean).square()
    return variance.sqrt().float(), (between / (variance + 1e-9)).clamp(max=0.99).float()
