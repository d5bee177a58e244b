"""A user's own torch module as a learner, and what it adds to the PAC-Bayes certifier."""

from __future__ import annotations

import copy
import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..._certify import context
from ..._data.split import Seeds
from ..._fit.protocol import FitResult, Trained, TrainingRows
from ..pacbayes.certifiers import PACBayesCertifier
from . import adapter, devices, runtime
from .containers import Layout
from .learner import LearnedNetwork, NetworkLearner
from .runtime import trainable
from .schedule import Schedule

_LARGE = 10**6  # trainable weights
_BATCH = 32  # for fine-tuning


@dataclass(frozen=True, kw_only=True)
class ModuleLearner(NetworkLearner):
    merges_columns = False  # the module fixes the width

    module: Any
    module_params: Mapping[str, Any]
    layout: Layout | None
    output_labels: tuple[Any, ...]  # the class that each of the module's outputs stands for
    device_is_auto: bool

    def learn(self, rows: TrainingRows, seeds: Seeds) -> LearnedNetwork:
        return devices.run(partial(self._learn, rows, seeds), self.device, self.device_is_auto)

    @runtime.plain_torch(grad=True)
    def _learn(self, rows: TrainingRows, seeds: Seeds, device: torch.device) -> LearnedNetwork:
        shape, trained = rows.inputs.shape[1:], {}
        with runtime.borrowed_generator(seeds("module"), device):
            module = adapter.instantiate(self.module, dict(self.module_params))
            network = adapter.adapt(module, shape, self.layout, self.output_labels)
            noise = torch.rand((6, *shape), dtype=torch.float32) * 2
            adapter.audit(network, noise)  # before training, so that a refusal comes quickly
            adapter.check_gradients(network, noise)
            network.to(device)(noise.to(device))  # fails if a tensor stays on the CPU
            tensors = runtime.DeviceRows(rows.inputs, rows.codes, device)
            network.n_frozen_layers = adapter.count_frozen_layers(network)
            if self.settings and self.settings.epochs != 0:
                shortcut = adapter.after_frozen_layers(network, tensors, tensors.every())
                trainee, inputs = shortcut or (network, tensors)
                schedule = _schedule(network, self.settings.solver, len(rows))
                trained = self.train(trainee, rows, inputs, seeds, schedule)
        if self.settings:
            adapter.freeze_normalisation(network)
        assumptions = context.PRETRAINED, context.PURE_MODULE
        return self.learned(network, rows, tensors, assumptions, **trained)


@dataclass(frozen=True)
class ModuleCertifier:
    """Runs `inner`, and then audits the module again.

    Trained weights and real rows can show faults that the learner's audit could not.
    """

    inner: PACBayesCertifier

    @runtime.plain_torch(grad=True)
    def certify(self, trained: Trained) -> FitResult:
        learned, n_classes = trained.learned, len(trained.table.classes)
        if self.inner.stays_near_the_prior and _is_large(learned.network):
            network = _with_only_its_head_free(learned.network, n_classes)
            trained = replace(trained, learned=replace(learned, network=network))
        sample = runtime.DeviceRows(trained.inputs, trained.table.codes, runtime.CPU)
        x = sample.batch(sample.index(trained.split.representatives[:16]))[0]
        with runtime.borrowed_generator(trained.seeds("module again"), learned.device):
            result = self.inner.certify(trained)
            adapter.audit(result.posterior.mean().network, x)
        return result


def _is_large(network: nn.Module) -> bool:
    return sum(weight.numel() for weight in trainable(network)) > _LARGE


@torch.no_grad()
def is_pretrained(network: nn.Module) -> bool:
    """Whether it is large, and its largest trainable matrices are no longer random.

    The largest singular value of an m × n matrix of independent entries is close to their
    deviation times √m + √n. In MiniLM, ResNet-18 and DINOv2 it is typically 1.7 to 2.5 times that.
    """

    def excess(weight: Tensor) -> float:
        corner = weight.flatten(1)[:512, :512]
        expected = corner.std() * sum(map(math.sqrt, corner.shape))
        return float(torch.linalg.matrix_norm(corner - corner.mean(), 2) / (expected + 1e-30))

    matrices = sorted((w for w in trainable(network) if w.ndim > 1), key=Tensor.numel)[-5:]
    return _is_large(network) and bool(matrices) and statistics.median(map(excess, matrices)) > 1.2


def _with_only_its_head_free(network: nn.Module, n_classes: int) -> nn.Module:
    """A copy, frozen but for its last dense layer with an output for each class, if it has one.

    Making millions of good weights random adds more KL than it could save in errors.
    """
    network = copy.deepcopy(network)
    dense = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    heads = [trainable(layer) for layer in dense if layer.out_features == n_classes]
    if heads and heads[-1]:
        network.requires_grad_(False)
        for weight in heads[-1]:
            weight.requires_grad_(True)
    return network


def _schedule(network: nn.Module, solver: str, n_rows: int) -> Schedule:
    """Ten epochs from scratch. Three to ten to fine-tune, at 2e-4 for MiniLM and 4e-5 for BERT."""
    if solver != "adam" or not is_pretrained(network):
        steps = max(300, 10 * n_rows / 128)
        return Schedule.of_steps(solver, 0.005, steps, 128, n_rows, weight_decay=0.05)
    rate = min(4500 / sum(weight.numel() for weight in network.parameters()), 5e-4)
    steps = min(max(150, 3 * n_rows / _BATCH), 10 * n_rows / _BATCH)
    return Schedule.of_steps("adam", rate, steps, _BATCH, n_rows, weight_decay=0.01)
