"""Choosing between the CPU and a GPU.

Work is counted in multiplications for one pass over the rows. A process's first use of CUDA
takes about three seconds, so "auto" stays on the CPU for any job that the CPU finishes sooner.
"""

from __future__ import annotations

import logging
from collections.abc import Callable

import torch
from torch import nn

from .runtime import CPU

# The least work for which "auto" uses a GPU.
_FIT_REPLAYED = 5e8  # when the training step can be a CUDA graph
_FIT_STEP_BY_STEP = 2e10  # launching each kernel from Python outlasts a small step on the CPU
_PREDICT_COLD, _PREDICT_WARM = 3e10, 1e8  # before and after CUDA has started


def _parse(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N"; got {name!r}.')
    return device


def _n_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def for_fit(name: str | torch.device, work: Callable[[], float], *, replayed: bool) -> torch.device:
    """The choice ignores whether CUDA has started, so a seed always gives the same model here."""
    if name == "auto":
        least = _FIT_REPLAYED if replayed else _FIT_STEP_BY_STEP
        return torch.device("cuda") if _n_gpus() and work() >= least else CPU
    device = _parse(name)
    if device.type == "cuda" and (device.index or 0) >= _n_gpus():
        raise ValueError(
            f"device={name!r} was asked for, but torch {torch.__version__} finds {_n_gpus()} CUDA "
            'devices. Use device="auto" or "cpu", or install a CUDA build of torch.'
        )
    return device


def for_prediction(name: str | torch.device, work: Callable[[], float]) -> torch.device:
    """A model that was fitted on a GPU predicts on another one, or without one, too."""
    if name == "auto":
        least = _PREDICT_WARM if torch.cuda.is_initialized() else _PREDICT_COLD
        return torch.device("cuda") if _n_gpus() and work() >= least else CPU
    device = _parse(name)
    if device.type == "cpu" or not _n_gpus():
        return CPU
    return device if (device.index or 0) < _n_gpus() else torch.device("cuda")


def can_run(trial: Callable[[], object]) -> bool:
    """Whether a trial on the GPU works, so that "auto" may use it.

    A module fails there if it has, or makes, a tensor that ``Module.to`` does not move.
    """
    try:
        trial()
    except Exception as error:  # a fault that has another cause shows again on the CPU
        logging.getLogger("pacbayes_sklearn").info("Using the CPU. On the GPU: %s", error)
        return False
    return True


def work_per_row(network: nn.Module, width: int) -> int:
    """A rough count, which takes a convolution to be applied once for every 16 inputs."""
    tensors = (*network.parameters(), *network.buffers())
    return sum(t.numel() * (max(1, width // 16) if t.ndim > 2 else 1) for t in tensors)
