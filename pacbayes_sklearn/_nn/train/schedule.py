"""How a phase of training runs: its length and rates, its optimiser, and what the user has set."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import nn

Auto = Literal["auto"]


@dataclass(frozen=True)
class Schedule:
    """Solver "adam" is AdamW with linear decay; "sgd" keeps its rate."""

    solver: str
    rate: float
    momentum: float
    epochs: int
    batch_size: int
    weight_decay: float = 0.0
    smoothing: float = 0.0  # of the labels

    @classmethod
    def of_steps(
        cls, solver: str, rate: float, steps: float, batch: int, n_rows: int, **for_adam: Any
    ) -> Schedule:
        epochs = math.ceil(steps / math.ceil(n_rows / batch))
        if solver == "sgd":
            return cls("sgd", rate, 0.95, epochs, batch)
        return cls("adam", rate, for_adam.pop("momentum", 0.9), epochs, batch, **for_adam)


@dataclass(frozen=True)
class UpdateRule:
    """A network's parameter groups, optimiser and penalty. By default, one group and none."""

    def groups(self, module: Any, schedule: Schedule) -> list[dict[str, Any]]:
        return [{"params": [w for w in module.parameters() if w.requires_grad]}]

    def adam(self, groups: list[dict[str, Any]], **options: Any) -> torch.optim.Optimizer:
        return torch.optim.AdamW(groups, **options)

    def penalise(self, module: Any) -> None:
        """Add a penalty's gradient to that of the loss."""

    def optimizer(self, module: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
        options: dict[str, Any] = {"lr": schedule.rate, "weight_decay": schedule.weight_decay}
        # Fused kernels need weights in the usual memory order, which channels_last is not.
        options["fused"] = all(w.is_contiguous() for w in module.parameters())
        groups = self.groups(module, schedule)
        if schedule.solver == "sgd":
            return torch.optim.SGD(groups, momentum=schedule.momentum, **options)
        adam = self.adam(groups, betas=(schedule.momentum, 0.99), **options)
        if groups[0]["params"][0].device.type == "cpu":
            # In torch 2.13 this check on every step asks for CUDA's stream, which starts CUDA.
            vars(adam)["_accelerator_graph_capture_health_check"] = lambda: None
        return adam


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """What the user has set for one phase. "auto" leaves a default schedule as it is."""

    name: str  # of the phase, in progress bars and errors
    rate_name: str  # of the parameter that sets `rate`
    solver: str
    rate: float | Auto
    epochs: int | Auto
    momentum: float | Auto
    batch_size: int | Auto
    class_weight: Any
    callbacks: tuple[Any, ...]
    verbose: int
    weight_decay: float | Auto = "auto"
    smoothing: float | Auto = "auto"

    def applied_to(self, schedule: Schedule, n_rows: int) -> Schedule:
        steps = schedule.epochs * math.ceil(n_rows / schedule.batch_size)
        # If the user sets only the batch size or only the epochs, the other is adjusted to keep
        # the number of steps.
        if self.batch_size != "auto":
            passes = math.ceil(steps / math.ceil(n_rows / self.batch_size))
            schedule = replace(schedule, batch_size=int(self.batch_size), epochs=passes)
        elif self.epochs != "auto":
            size = min(max(32, math.ceil(n_rows * self.epochs / steps)), schedule.batch_size)
            schedule = replace(schedule, batch_size=size)
        names = "rate", "epochs", "momentum", "weight_decay", "smoothing"
        chosen = {name: getattr(self, name) for name in names}
        return replace(schedule, **{k: v for k, v in chosen.items() if v != "auto"})
