"""The multi-layer perceptron, with generators of its own."""

import random
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from ..pacbayes.stochastic import Gaussian
from ..replay import per_step
from .runtime import CPU, generator

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "logistic": nn.Sigmoid, "identity": nn.Identity}
MAX_WEIGHTS = 10**9
_POOL = 2**16


class _Seeded(nn.Module):
    """A layer that is random in training, and leaves the global generator alone.

    New random numbers would cost a quarter of a step, so each step reuses a stored array, from a
    random offset. Only training sees them, so no certificate needs them to be independent.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed = seed
        self.pool: tuple[Tensor, random.Random] | None = None

    def shape_noise(self, uniform: Tensor) -> Tensor:
        raise NotImplementedError

    def noise(self, x: Tensor) -> Tensor:
        return per_step(partial(self._next, x.numel(), x.dtype, x.device)).view_as(x)

    def _next(self, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
        if self.pool is None or len(self.pool[0]) < size + _POOL // 2:
            source = generator(self.seed, device)
            uniform = torch.rand(size + _POOL, generator=source, dtype=dtype, device=device)
            self.pool = self.shape_noise(uniform), random.Random(self.seed)
        numbers, offsets = self.pool
        return numbers.narrow(0, offsets.randrange(len(numbers) - size), size)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "pool": None}  # it is large, and may be on a GPU


class SeededDropout(_Seeded):
    def __init__(self, rate: float, seed: int) -> None:
        super().__init__(seed)
        self.rate = rate

    def shape_noise(self, uniform: Tensor) -> Tensor:
        return uniform.ge_(self.rate).mul_(1 / (1 - self.rate))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.noise(x) if self.training else x


class NoisyInput(_Seeded):
    """Scale each column by a constant and, in training, add noise of a given deviation."""

    relevance: Tensor
    deviation: Tensor

    def __init__(self, relevance: Tensor, deviation: Tensor, seed: int) -> None:
        super().__init__(seed)
        self.register_buffer("relevance", relevance)
        self.register_buffer("deviation", deviation)

    def shape_noise(self, uniform: Tensor) -> Tensor:
        return Gaussian.from_uniform(uniform.sub_(0.5).mul_(1.9999))

    def forward(self, x: Tensor) -> Tensor:
        x = x * self.relevance
        return x.addcmul_(self.noise(x), self.deviation) if self.training else x


class _Dense(nn.Linear):
    def reset_parameters(self) -> None:
        """Left to `build_mlp`, which has a generator."""


def dense_layer(weight: Any, bias: Any) -> nn.Linear:
    """A layer with the values of these numpy arrays."""
    layer = _Dense(weight.shape[1], weight.shape[0], dtype=torch.float32, device=CPU)
    layer.load_state_dict({"weight": torch.from_numpy(weight), "bias": torch.from_numpy(bias)})
    return layer


def build_mlp(sizes: Sequence[int], activation: str, dropout: float, seed: int) -> nn.Sequential:
    """Weights start truncated normal, with σ = 1/√fan-in and cut at 2σ; biases start at 0."""
    n_weights = sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(sizes))
    if n_weights > MAX_WEIGHTS:
        raise ValueError(
            f"Layers of sizes {tuple(sizes)} have {n_weights:,} weights; the limit is "
            f"{MAX_WEIGHTS:,}. Use smaller hidden_layer_sizes or fewer columns."
        )
    source = generator(seed)
    layers: list[nn.Module] = []
    for depth, (fan_in, fan_out) in enumerate(pairwise(sizes)):
        if depth:
            layers.append(ACTIVATIONS[activation]())
            if dropout:
                layers.append(SeededDropout(dropout, seed + depth))
        dense = _Dense(fan_in, fan_out, dtype=torch.float32, device=CPU)
        std = fan_in**-0.5
        nn.init.trunc_normal_(dense.weight, std=std, a=-2 * std, b=2 * std, generator=source)
        nn.init.zeros_(dense.bias)
        layers.append(dense)
    return nn.Sequential(*layers)


def is_plain_mlp(network: nn.Module) -> bool:
    """Whether `build_mlp` made it."""
    return type(network) is nn.Sequential and type(network[-1]) is _Dense


def sparse_logits(network: Any, rows: Any) -> Tensor:
    """A plain MLP's scores for CSR rows, at a cost that follows their entries."""
    layers, values = list(network), rows.data.astype(np.float64)
    if isinstance(layers[0], NoisyInput):
        values *= layers.pop(0).relevance.numpy()[rows.indices]
    first, (used, columns) = layers.pop(0), np.unique(rows.indices, return_inverse=True)
    compact = sparse.csr_array((values, columns, rows.indptr), shape=(rows.shape[0], len(used)))
    x = torch.from_numpy(compact @ first.weight.detach().numpy()[:, used].T) + first.bias
    return nn.Sequential(*layers)(x)
