"""Noise that follows from a row's values and a seed. Stored models depend on its exact numbers."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..._data.identity import hash_rows
from .stochastic import Gaussian


def _signed(word: int) -> int:
    return word - 2**64 if word >= 2**63 else word


def mix(z: Tensor) -> Tensor:
    """SplitMix64's output function (Steele, Lea and Flood), in place on int64."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, None)):
        z ^= (z >> shift).bitwise_and_(2 ** (64 - shift) - 1)
        if multiplier:
            z *= _signed(multiplier)
    return z


def row_hashes(x: Tensor) -> NDArray[np.int64]:
    """Rows share their noise exactly if they share this."""
    # The sum absorbs rounding residue near 0, such as PCA's, which varies by batch.
    return hash_rows(x.flatten(1).cpu().numpy() + 2**-4).view(np.int64)


def row_keys(x: Tensor, seed: int, device: torch.device) -> Tensor:
    return mix(mix(torch.from_numpy(row_hashes(x)).to(device)) ^ seed)


class Stream:
    """One SplitMix64 sequence for each key."""

    def __init__(self, keys: Tensor) -> None:
        self.keys, self.used = keys, 1

    def uniform(self, width: int) -> Tensor:
        """The next `width` numbers of each sequence, on a grid of 2²⁴ points in (-1, 1)."""
        start, self.used = self.used, self.used + (width + 1) // 2
        steps = torch.arange(start, self.used, device=self.keys.device)
        words = mix(self.keys[:, None] + steps * _signed(0x9E3779B97F4A7C15)).view(torch.int32)
        return words.bitwise_right_shift_(7).bitwise_or_(1).float().mul_(2.0**-24)[:, :width]

    def gaussian(self, mean: Tensor) -> Tensor:
        return Gaussian.from_uniform(self.uniform(mean.shape[1]))
