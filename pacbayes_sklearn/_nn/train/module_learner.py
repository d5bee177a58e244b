"""A user's own torch module as a learner, and what it adds to the PAC-Bayes certifier."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from ..._certify import context
from ..._data.split import Seeds
from ..._fit.protocol import FitResult, Trained, TrainingRows
from ..pacbayes.certifiers import PACBayesCertifier
from . import adapter, devices, fine_tuning, runtime
from .containers import Layout
from .learner import LearnedNetwork, NetworkLearner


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
            network.n_frozen_layers = fine_tuning.count_frozen_layers(network)
            if self.settings and self.settings.epochs != 0:
                shortcut = fine_tuning.after_frozen_layers(network, tensors, tensors.every())
                trainee, inputs = shortcut or (network, tensors)
                schedule = fine_tuning.schedule(network, self.settings.solver, len(rows))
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
        if self.inner.stays_near_the_prior and fine_tuning.is_large(trained.learned.network):
            network = fine_tuning.with_only_its_head_free(
                trained.learned.network, len(trained.table.classes)
            )
            trained = replace(trained, learned=replace(trained.learned, network=network))
        sample = runtime.DeviceRows(trained.inputs, trained.table.codes, runtime.CPU)
        x = sample.batch(sample.index(trained.split.representatives[:16]))[0]
        with runtime.borrowed_generator(trained.seeds("module again"), trained.learned.device):
            result = self.inner.certify(trained)
            adapter.audit(result.posterior.mean().network, x)
        return result
