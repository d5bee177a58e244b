"""What the PAC-Bayes certifiers share: putting a prior on a network, and training a posterior."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ..._certify import context
from ..._data.split import Indices
from ..._data.validation import class_weights
from ..._fit.protocol import Trained
from ..train.loop import Phase, train_posterior
from ..train.objectives import CrossEntropy, Objective, SmoothError
from ..train.runtime import DeviceRows, generator
from ..train.schedule import Schedule, TrainingSettings, UpdateRule
from . import defaults
from .keyed_noise import row_hashes
from .stochastic import StochasticNetwork

_HISTORY_ROWS = 2048


def tensors_of(trained: Trained) -> DeviceRows:
    """Every row, on the network's device."""
    return DeviceRows(trained.inputs, trained.table.codes, trained.learned.device)


def shared_noise_caveat(trained: Trained, rows: DeviceRows) -> tuple[str, ...]:
    bound = trained.split.independent_bound_rows
    parts = rows.index(bound).split(max(1, 2**20 // rows.width))
    hashes = np.concatenate([row_hashes(rows.batch(part)[0]) for part in parts])
    return context.shared_noise_caveat(hashes, trained.table.codes[bound])


class PosteriorRule(UpdateRule):
    def groups(self, module: Any, schedule: Schedule) -> list[dict[str, Any]]:
        # Adam's steps ignore the gradient's size. rho is about ln σ, so this rate moves σ
        # as fast as the mean.
        scale = float(module.scale().detach().mean())
        rate = min(schedule.rate / scale, 0.1) if schedule.solver == "adam" else schedule.rate
        return [{"params": [module.shift]}, {"params": [module.rho], "lr": rate}]


@dataclass(frozen=True, kw_only=True)
class PosteriorCertifier:
    settings: TrainingSettings
    delta: float
    prior_scale: Any
    weight_distribution: str
    kl_weight: float
    mc_share: float
    n_mc_draws: Any

    @property
    def assumptions(self) -> tuple[str, ...]:
        return (context.CALLBACKS,) if self.settings.callbacks else ()

    def prior_around(self, learned: Any, scale: float) -> StochasticNetwork:
        prior = StochasticNetwork(learned.network, scale, self.weight_distribution)
        row = torch.ones((1, *learned.row_shape), dtype=torch.float32, device=learned.device)
        prior.find_shortcut(row)
        return prior

    def train_posterior(
        self,
        name: str,
        trained: Trained,
        prior: StochasticNetwork,
        rows: DeviceRows,
        index: Indices,
        objective: Objective,
        *,
        from_scratch: bool,
        floor: float | None,
    ) -> tuple[StochasticNetwork, Any]:
        """Train on the rows at `index`. A `floor` on probabilities selects the published loss."""
        table, settings = trained.table, replace(self.settings, name=name)
        weights = class_weights(settings.class_weight, table.classes, table.codes[index])
        scale = float(prior.scale().detach().mean())
        schedule = defaults.posterior_schedule(
            len(index), scale, settings.solver, from_scratch=from_scratch
        )
        phase = Phase(
            settings,
            rows,
            rows.index(index),
            settings.applied_to(schedule, len(index)),
            SmoothError(weights) if floor is None else CrossEntropy(weights, floor=floor),
            trained.seeds(name),
            PosteriorRule(),
        )
        posterior, history = train_posterior(prior, phase, objective, per_row=from_scratch)
        kl = float(posterior.kl().detach())  # the epoch's own figure is from before its last step
        history[-1].update(kl=kl, trained_kl=kl, share_kept=1.0)
        return posterior, history

    @torch.no_grad()
    def record_pull_back(
        self,
        history: Any,
        trained: Trained,
        kept: StochasticNetwork,
        rows: DeviceRows,
        objective: Objective,
        share: float,
    ) -> None:
        """Make the last epoch describe `kept`, which has only `share` of what training moved."""
        table, source = trained.table, generator(trained.seeds("history"), rows.device)
        loss = SmoothError(class_weights(self.settings.class_weight, table.classes, table.codes))
        sample = torch.randperm(len(rows), generator=source, device=rows.device)[:_HISTORY_ROWS]
        batches = map(rows.batch, sample.tensor_split(math.ceil(len(sample) / 256)))
        loss.to(rows.device)
        risk = torch.stack([loss(kept(x, source, False), y) for x, y in batches]).mean()
        kl = kept.kl()
        objective.refresh(risk, kl)
        figures = {"train_loss": objective(risk, kl), "surrogate_risk": risk, "kl": kl}
        history[-1].update(
            {name: float(value) for name, value in figures.items()}, share_kept=share
        )
