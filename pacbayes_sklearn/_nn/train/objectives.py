"""What training minimises. No objective can affect a certificate's validity."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...bounds import kl_inverse_upper
from ..replay import per_step

ObjectiveFunction = Callable[[Tensor, Tensor, int], Tensor]  # of the risk, the KL and n


class CrossEntropy(nn.Module):
    """Cross-entropy, weighted by class. With a `floor` on probabilities it lies in [0, 1]."""

    class_weights: Tensor | None

    def __init__(self, class_weights: Any, *, smoothing: float = 0.0, floor: float | None = None):
        super().__init__()
        weights = None if class_weights is None else torch.from_numpy(class_weights)
        self.register_buffer("class_weights", weights)
        self.smoothing = smoothing
        self.ceiling = None if floor is None else -math.log(floor)

    def per_row(self, logits: Tensor, y: Tensor) -> Tensor:
        losses = F.cross_entropy(logits, y, reduction="none", label_smoothing=self.smoothing)
        return losses if self.ceiling is None else losses.clamp(max=self.ceiling) / self.ceiling

    def forward(self, logits: Tensor, y: Tensor) -> Tensor:
        losses = self.per_row(logits, y)
        return (losses if self.class_weights is None else losses * self.class_weights[y]).mean()

    def of_batch(self, logits: Tensor, y: Tensor, index: Tensor) -> Tensor:
        """What training minimises. `index` says which of the phase's rows these are."""
        return self(logits, y)


class SmoothError(CrossEntropy):
    """A smooth stand-in for the 0-1 error, which a certificate counts.

    Like the error, it does not change when all logits are scaled, so training does not add KL
    merely to make them larger. It saturates slowly, so a class whose rows are all wrong at first
    still has a gradient.
    """

    def per_row(self, logits: Tensor, y: Tensor) -> Tensor:
        losses = super().per_row(logits * (7 * (logits.var(dim=1).mean() + 1e-12).rsqrt()), y)
        return losses / (losses + 2)


@dataclass
class Objective:
    """The formula of a bound, with a differentiable loss in place of the error.

    "lambda" and "kl" are minima over a free parameter (λ, or Catoni's β), which `refresh`
    sets to its best value between epochs. At that β the gradient is the implicit one of kl⁺.
    """

    name: str | ObjectiveFunction
    n_samples: int
    delta: float
    kl_weight: float
    free: float = 1.0
    weight_rises: bool = False  # to 1 by halfway, so that training ends on the bound itself
    progress: Callable[[], float] = float  # the share of the steps that are done; training sets it

    def _rising_weight(self) -> float:
        return min(1.0, self.kl_weight + 2 * self.progress() * (1 - self.kl_weight))

    def _complexity(self, kl: Tensor) -> Tensor:
        constant = 1.0 if self.name == "catoni" else 2 * math.sqrt(self.n_samples)
        weight = per_step(self._rising_weight) if self.weight_rises else self.kl_weight
        return (weight * kl + math.log(constant / self.delta)) / self.n_samples

    def __call__(self, risk: Tensor, kl: Tensor) -> Tensor:
        if callable(self.name):
            # Training starts at a KL of 0, where a square root has no gradient.
            return _scalar(self.name(risk, (self.kl_weight * kl).clamp(min=1e-12), self.n_samples))
        if self.name == "bbb":
            return risk + self.kl_weight * kl / self.n_samples
        b = self._complexity(kl)
        if self.name == "classic":
            return risk + (b / 2).sqrt()
        if self.name == "quad":
            return ((risk + b / 2).sqrt() + (b / 2).sqrt()).square()
        free = per_step(lambda: self.free)
        if self.name == "lambda":
            return (risk + b / free) / (1 - free / 2)
        return torch.expm1(-free * risk - b) / per_step(lambda: math.expm1(-self.free))

    def refresh(self, risk: Tensor, kl: Tensor) -> None:
        if self.name not in ("lambda", "kl"):
            return
        q, b = min(max(float(risk), 1e-4), 0.9), float(self._complexity(kl))
        if not (math.isfinite(q) and math.isfinite(b)):
            return  # training reports the divergence
        if self.name == "lambda":
            self.free = 2 / (math.sqrt(2 * q / b + 1) + 1)
        else:
            self.free = best_beta(q, b)


def _scalar(value: Any) -> Tensor:
    if not (isinstance(value, Tensor) and value.numel() == 1 and value.grad_fn is not None):
        raise ValueError(
            "objective(risk, kl, n_samples) must return one number, worked out from the tensors "
            f"risk and kl with torch's operations so that it has a gradient; got {value!r:.80}."
        )
    return value.reshape(())


def best_beta(risk: float, complexity: float) -> float:
    """The β at which Catoni's bound is least, where it equals kl⁺(risk, complexity)."""
    bound = min(kl_inverse_upper(risk, complexity), 1 - 1e-6)
    return math.log(bound * (1 - risk) / (risk * (1 - bound)))
