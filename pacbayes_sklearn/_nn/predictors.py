"""What `predict` runs. Weights rest on the CPU, so a pickle loads on any machine.

Predictions are defined in float64, where the rounding that varies with the batch is far too
small to change a label.
"""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from .._data.identity import hash_rows
from .distributions import DISTRIBUTIONS
from .runtime import plain_torch, prediction_device, rows_per_chunk
from .stochastic import StochasticNetwork

# A float32 lead smaller than this share of the scores is checked again in float64.
_CLOSE_CALL = 1e-3


def precision(network: nn.Module) -> torch.dtype:
    """float64, unless the module was found unable to run in it."""
    return getattr(network, "precision", torch.float64)


def _chunks(blocks: Iterable[Any], network: nn.Module, device: torch.device) -> Iterator[Tensor]:
    step = 0
    for block in blocks:
        step = step or rows_per_chunk(network, int(np.prod(block.shape[1:])), device)
        count = -(-block.shape[0] // step)
        for i in range(count):
            part = block[i * block.shape[0] // count : (i + 1) * block.shape[0] // count]
            yield torch.from_numpy(part if isinstance(part, np.ndarray) else part.toarray())


def _collect(parts: Iterator[Tensor]) -> NDArray[Any]:
    with plain_torch(grad=False):
        return np.concatenate([part.cpu().numpy() for part in parts])


def finite(logits: Tensor) -> Tensor:
    if not torch.isfinite(logits).all():
        raise ValueError(
            "The network's output is NaN or infinite for some rows. The likely cause is a huge "
            'input or prior_scale, or a module that divides by zero. Use preprocessor="auto".'
        )
    return logits


class Predictor:
    """Maps blocks of preprocessed rows to scores and labels."""

    network: nn.Module

    def _logits(self, blocks: Iterable[Any], device: torch.device) -> Iterator[Tensor]:
        raise NotImplementedError

    def _labels(self, blocks: Iterable[Any], device: torch.device) -> Iterator[Tensor]:
        return (logits.argmax(1) for logits in self._logits(blocks, device))

    def probabilities(self, blocks: Iterable[Any], device: Any) -> NDArray[np.float64]:
        parts = self._logits(blocks, prediction_device(device))
        return _collect(logits.double().softmax(1) for logits in parts)

    def labels(self, blocks: Iterable[Any], device: Any) -> NDArray[np.int64]:
        return _collect(self._labels(blocks, prediction_device(device)))

    def fingerprint(self) -> str:
        """The SHA-256 of every weight and buffer."""
        digest = hashlib.sha256()
        for name, value in (*self.network.named_parameters(), *self.network.named_buffers()):
            digest.update(name.encode())
            digest.update(value.detach().to_dense().double().numpy().astype("<f8").tobytes())
        return digest.hexdigest()


class FixedNetwork(Predictor):
    """An ordinary deterministic network."""

    def __init__(self, network: nn.Module) -> None:
        self.dtype = precision(network)
        self.network = copy.deepcopy(network).to("cpu", self.dtype).eval()

    @classmethod
    def mean_of(cls, posterior: StochasticNetwork) -> FixedNetwork:
        weights = posterior.centre.double() + posterior.shift.detach().double()
        return cls(posterior.fixed(weights, precision(posterior.network)))

    def _logits(self, blocks: Iterable[Any], device: torch.device) -> Iterator[Tensor]:
        network = copy.deepcopy(self.network).to(device)
        for x in _chunks(blocks, network, device):
            yield finite(network(x.to(device, self.dtype, copy=True)))

    def _labels(self, blocks: Iterable[Any], device: torch.device) -> Iterator[Tensor]:
        """The same labels, twice as fast: float32 settles all rows but the close calls."""
        if device.type != "cpu" or torch.get_float32_matmul_precision() != "highest":
            yield from super()._labels(blocks, device)
            return
        rough, exact = copy.deepcopy(self.network).float(), copy.deepcopy(self.network)
        for x in _chunks(blocks, rough, device):
            logits = rough(x).numpy().T.copy()  # classes first: numpy reduces that axis fastest
            size = 1 + np.abs(logits).max(axis=0) + 1e-2 * float(max(x.max(), -x.min()))
            with np.errstate(invalid="ignore"):
                leaders = logits >= logits.max(axis=0) - _CLOSE_CALL * size
            labels = torch.from_numpy(leaders.argmax(axis=0))
            close = torch.from_numpy(np.flatnonzero(leaders.sum(axis=0) != 1))
            if len(close):
                labels[close] = finite(exact(x[close].to(self.dtype))).argmax(1)
            yield labels


class SampledNetwork(Predictor):
    """A draw from the posterior for each row, keyed by the row's values and a seed."""

    network: StochasticNetwork

    def __init__(self, posterior: StochasticNetwork, seed: int) -> None:
        self.dtype = precision(posterior.network)
        self.network = copy.deepcopy(posterior).cpu()
        self.seed = seed

    def mean(self) -> FixedNetwork:
        return FixedNetwork.mean_of(self.network)

    def _logits(self, blocks: Iterable[Any], device: torch.device) -> Iterator[Tensor]:
        posterior = copy.deepcopy(self.network).to(device, self.dtype)
        law = DISTRIBUTIONS[posterior.distribution]
        moments, mean, scale = posterior.moments(), posterior.mean(), posterior.scale()
        for x in _chunks(blocks, posterior.network, device):
            # The sum absorbs rounding residue near 0, such as PCA's, which varies by batch.
            hashes = torch.from_numpy(hash_rows(x.flatten(1).numpy() + 2**-4).view(np.int64))
            keys = _mix(_mix(hashes.to(device)) ^ self.seed)
            x = x.to(device, self.dtype, copy=True)
            if posterior.per_row:
                yield finite(posterior.run_per_row(x, _Stream(keys).gaussian, moments))
                continue
            for i in range(len(x)):
                standard = law.from_uniform(_Stream(keys[i : i + 1]).uniform(len(mean))[0])
                yield finite(posterior.run(x[i : i + 1], torch.addcmul(mean, scale, standard)))


def _signed(word: int) -> int:
    return word - 2**64 if word >= 2**63 else word


def _mix(z: Tensor) -> Tensor:
    """SplitMix64's output function (Steele, Lea and Flood), in place on int64."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, None)):
        z ^= (z >> shift).bitwise_and_(2 ** (64 - shift) - 1)
        if multiplier:
            z *= _signed(multiplier)
    return z


class _Stream:
    """One SplitMix64 sequence for each key. Stored models depend on these exact numbers."""

    def __init__(self, keys: Tensor) -> None:
        self.keys, self.used = keys, 1

    def uniform(self, width: int) -> Tensor:
        """The next `width` numbers of each sequence, on a grid of 2²⁴ points in (-1, 1)."""
        start, self.used = self.used, self.used + (width + 1) // 2
        steps = torch.arange(start, self.used, device=self.keys.device)
        words = _mix(self.keys[:, None] + steps * _signed(0x9E3779B97F4A7C15)).view(torch.int32)
        return words.bitwise_right_shift_(7).bitwise_or_(1).float().mul_(2.0**-24)[:, :width]

    def gaussian(self, mean: Tensor) -> Tensor:
        return DISTRIBUTIONS["gaussian"].from_uniform(self.uniform(mean.shape[1]))
