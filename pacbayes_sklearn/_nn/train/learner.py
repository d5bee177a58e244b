"""What every learner of a network shares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..._certify import context
from ..._data.split import Seeds
from ..._data.validation import class_weights
from ..._fit.protocol import Learned, Learner, TrainingRows
from ..blend.network import BlendNetwork
from ..pacbayes import defaults
from ..predictors import FixedNetwork
from . import runtime
from .adapter import Scorer
from .loop import Phase, train_network
from .objectives import CrossEntropy
from .schedule import Schedule, TrainingSettings, UpdateRule, one_group

_PROBE_ROWS = 128


@dataclass(frozen=True, kw_only=True)
class LearnedNetwork(Learned):
    """A network that can serve as it is, or as the centre of a prior."""

    network: nn.Module
    history: Sequence[Any] = ()
    probe: Tensor | None = None  # a few of the training rows, preprocessed
    error_estimate: float = 0.25  # from the training rows, if it was asked for


def history_attributes(history: Sequence[Any]) -> dict[str, Any]:
    curve = [epoch["train_loss"] for epoch in history]
    return {"history_": history, "loss_curve_": curve, "n_iter_": len(history)}


def _description(network: nn.Module) -> str:
    """Which kind of network this is, for the certificate's summary."""
    if isinstance(network, Scorer):
        return f"your own module, a {type(network.module).__name__}"
    if isinstance(network, BlendNetwork):
        return "the default blend of several models"
    *hidden, _ = (part.out_features for part in network.children() if isinstance(part, nn.Linear))
    return f"a single network, with hidden_layer_sizes={tuple(hidden)}"


@dataclass(frozen=True, kw_only=True)
class NetworkLearner(Learner):
    is_network = True
    merges_columns = True

    device: torch.device
    settings: TrainingSettings | None  # None leaves the network at its initial weights
    estimates_error: bool = False

    def class_weights(self, rows: TrainingRows) -> Any:
        return class_weights(self.settings and self.settings.class_weight, rows.classes, rows.codes)

    def train(
        self,
        network: nn.Module,
        rows: TrainingRows,
        tensors: runtime.DeviceRows,
        seeds: Seeds,
        schedule: Schedule,
        rule: UpdateRule = one_group,
    ) -> dict[str, Any]:
        """Train `network` in place, and return what that adds to a `LearnedNetwork`."""
        assert self.settings is not None
        schedule, every = self.settings.applied_to(schedule, len(rows)), tensors.every()
        loss = CrossEntropy(self.class_weights(rows), smoothing=schedule.smoothing)
        phase = Phase(self.settings, tensors, every, schedule, loss, seeds("batches"), rule)
        n_withheld = min(len(rows) // 6, 2000) if self.estimates_error else 0
        with runtime.threads_for(network):
            history = train_network(network, phase, n_withheld)
        counts = [epoch["withheld_errors"] for epoch in history if "withheld_errors" in epoch]
        estimate = defaults.error_estimate(sum(counts), n_withheld * len(counts))
        return {"history": history, "error_estimate": estimate}

    def learned(
        self,
        network: nn.Module,
        rows: TrainingRows,
        tensors: runtime.DeviceRows,
        assumptions: tuple[str, ...] = (),
        **trained: Any,
    ) -> LearnedNetwork:
        spread = tensors.every()[:: 1 + len(rows) // runtime.rows_per_batch(network, _PROBE_ROWS)]
        if self.settings and self.settings.callbacks:
            assumptions = (context.CALLBACKS, *assumptions)
        return LearnedNetwork(
            predictor=FixedNetwork(network),
            device=tensors.device,
            attributes=history_attributes(trained.get("history", ())),
            assumptions=assumptions,
            record={"trained_model": _description(network)},
            network=network,
            probe=tensors.batch(spread)[0] if self.settings else None,
            **trained,
        )
