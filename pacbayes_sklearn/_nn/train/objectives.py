"""What training minimises, and how: losses, bounds as objectives, schedules and optimisers.

None of it can affect a certificate's validity.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...bounds import kl_inverse_upper
from ..replay import per_step
from .runtime import trainable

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
            value = self.name(risk, (self.kl_weight * kl).clamp(min=1e-12), self.n_samples)
            if isinstance(value, Tensor) and value.numel() == 1 and value.grad_fn is not None:
                return value.reshape(())
            raise ValueError(
                "objective(risk, kl, n_samples) must return one number, worked out from the "
                "tensors risk and kl with torch's operations so that it has a gradient; got "
                f"{value!r:.80}."
            )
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


def best_beta(risk: float, complexity: float) -> float:
    """The β at which Catoni's bound is least, where it equals kl⁺(risk, complexity)."""
    bound = min(kl_inverse_upper(risk, complexity), 1 - 1e-6)
    return math.log(bound * (1 - risk) / (risk * (1 - bound)))


Auto = Literal["auto"]


@dataclass(frozen=True)
class Schedule:
    """Solver "adam" is AdamW with linear decay; "sgd" keeps its rate."""

    solver: str
    rate: float
    epochs: int
    batch_size: int
    momentum: float = 0.9
    weight_decay: float = 0.0
    smoothing: float = 0.0  # of the labels

    @classmethod
    def of_steps(
        cls, solver: str, rate: float, steps: float, batch: int, n_rows: int, **for_adam: float
    ) -> Schedule:
        epochs = math.ceil(steps / math.ceil(n_rows / batch))
        options = for_adam if solver == "adam" else {"momentum": 0.95}
        return cls(solver, rate, epochs, batch, **options)

    def optimizer(self, groups: Groups) -> torch.optim.Optimizer:
        # Fused kernels need weights in the usual memory order, which channels_last is not.
        fused = all(weight.is_contiguous() for group in groups for weight in group["params"])
        shared: dict[str, Any] = {"weight_decay": self.weight_decay, "fused": fused}
        if self.solver == "sgd":
            return torch.optim.SGD(groups, self.rate, self.momentum, **shared)
        return _AdamWithMuon(groups, self.rate, (self.momentum, 0.99), **shared)


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """What the user has set for one phase. "auto" leaves a default schedule as it is."""

    name: str  # of the phase, in progress bars and errors
    solver: str = "adam"
    rate: float | Auto = "auto"
    epochs: int | Auto = "auto"
    momentum: float | Auto = "auto"
    batch_size: int | Auto = "auto"
    weight_decay: float | Auto = "auto"
    smoothing: float | Auto = "auto"
    class_weight: Any = None
    callbacks: tuple[Any, ...] = ()
    verbose: int = 0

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


Groups = list[dict[str, Any]]  # an optimiser's parameter groups
UpdateRule = Callable[[Any, Schedule], Groups]  # makes them for a network


def one_group(network: nn.Module, schedule: Schedule) -> Groups:
    return [{"params": trainable(network)}]


class _AdamWithMuon(torch.optim.AdamW):
    """AdamW, except that a group with a "lasso" gets that group lasso and is updated by Muon.

    The lasso penalises the norm of each input's weights, which switches useless inputs off.
    Muon (Jordan et al., "Muon: An optimizer for hidden layers in neural networks") moves
    along weak directions as fast as strong ones, which matters when columns are correlated.
    torch's own version computes in bfloat16, which is slow on most CPUs.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"] if "lasso" in group else ():
                gradient, weight.grad = weight.grad, None  # so that AdamW passes over it
                norms = weight.square().sum(-2, keepdim=True).sqrt_()
                gradient.addcdiv_(weight, norms.add_(1e-8), value=group["lasso"])
                beta, rate, state = group["betas"][0], group["lr"], self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                momentum = state["momentum"].mul_(beta).add_(gradient)
                weight.mul_(1 - rate * group["weight_decay"])
                direction = _orthogonalise(gradient.add_(momentum, alpha=beta))
                if isinstance(rate, Tensor):  # as in a CUDA graph, where `alpha` is a constant
                    direction, rate = direction.mul_(rate), 1
                weight.sub_(direction, alpha=rate)
        return super().step(closure)

    def _accelerator_graph_capture_health_check(self) -> None:
        """In torch 2.13, this check on every step starts CUDA even for weights on the CPU."""
        if self.param_groups[0]["params"][0].device.type != "cpu":
            super()._accelerator_graph_capture_health_check()


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Push singular values towards 1 by three Newton-Schulz steps on the small Gram matrix.

    It may be a stack of matrices.
    """
    if matrix.shape[-2] > matrix.shape[-1]:
        return _orthogonalise(matrix.mT).mT
    add_product = torch.addmm if matrix.ndim == 2 else torch.baddbmm
    matrix = matrix / (torch.linalg.vector_norm(matrix, dim=(-2, -1), keepdim=True) + 1e-12)
    gram, factors = matrix @ matrix.mT, []
    for remaining in (2, 1, 0):
        factor = add_product(gram, gram, gram, beta=-4.775, alpha=2.0315)
        factor.diagonal(dim1=-2, dim2=-1).add_(3.4445)
        factors.append(factor)
        if remaining:
            gram = factor @ gram @ factor
    return factors[2] @ (factors[1] @ factors[0]) @ matrix
