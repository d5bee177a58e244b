"""Devices, threads and generators: a fit neither reads nor changes torch's global state."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

CPU = torch.device("cpu")
_SMALL_NETWORK = 300_000  # weights
GLOBAL_STATE = threading.RLock()  # held by whoever uses torch's global generators or switches


def resolve_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N"; got {name!r}.')
    found = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if device.type == "cuda" and (device.index or 0) >= found:
        raise ValueError(
            f"device={name!r} was asked for, but torch {torch.__version__} finds {found} CUDA "
            'devices. Use device="auto" or "cpu", or install a CUDA build of torch.'
        )
    return device


def prediction_device(name: str | torch.device) -> torch.device:
    """A model that was fitted on a GPU predicts without one too."""
    return resolve_device(name) if torch.cuda.is_available() else CPU


def generator(seed: int, device: torch.device = CPU) -> torch.Generator:
    return torch.Generator(device).manual_seed(seed)


@contextmanager
def plain_torch(*, grad: bool) -> Iterator[None]:
    """Undo the caller's no_grad, inference_mode and autocast."""
    with (
        torch.inference_mode(False),
        torch.set_grad_enabled(grad),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
    ):
        yield


@contextmanager
def threads_for(network: nn.Module) -> Iterator[None]:
    """Give a small dense network one thread.

    More would not speed it up, and the order of its sums, and so the model, would depend on
    how many threads a joblib worker gets.
    """
    weights = list(network.parameters())
    small = sum(w.numel() for w in weights) < _SMALL_NETWORK and all(w.ndim <= 2 for w in weights)
    before = torch.get_num_threads()
    torch.set_num_threads(1 if small else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def borrowed_generator(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generator for a user's module, then put it back as it was."""
    devices = [device] if device.type == "cuda" else []
    with GLOBAL_STATE, torch.random.fork_rng(devices):
        torch.default_generator.manual_seed(seed)
        if devices:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


class Rows:
    """Inputs and labels on a device. CSR and `OneHotRows` stay on the host until a batch."""

    def __init__(self, inputs: Any, labels: Any, device: torch.device) -> None:
        self.device = device
        self.is_sparse = hasattr(inputs, "toarray")  # CSR, or `OneHotRows`
        self.inputs: Any = inputs if self.is_sparse else torch.as_tensor(inputs, device=device)
        self.labels = torch.tensor(labels, device=device)
        self.width = int(np.prod(inputs.shape[1:]))

    def __len__(self) -> int:
        return len(self.labels)

    def index(self, rows: Any) -> Tensor:
        return torch.as_tensor(rows, device=self.device)

    def batch(self, index: Tensor) -> tuple[Tensor, Tensor]:
        if self.is_sparse:
            x = torch.from_numpy(self.inputs[index.cpu().numpy()].toarray()).to(self.device)
        else:
            x = self.inputs.index_select(0, index)
        return x, self.labels.index_select(0, index)


def rows_per_chunk(network: nn.Module, width: int, device: torch.device) -> int:
    """How many rows to evaluate at once: about a cache's worth, or enough to fill a GPU."""
    weights = list(network.parameters())
    widest = max([width, *(len(w) for w in weights if w.ndim == 2)])
    if any(w.ndim > 2 for w in weights):  # a convolution's maps outgrow its input
        widest = max(widest, 4 * width)
    if device.type == "cuda":
        return max(1, 2**24 // widest)
    return max(1, 2**17 // widest, min(256, 2**21 // widest))
