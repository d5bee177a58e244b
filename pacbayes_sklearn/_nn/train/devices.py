"""Choosing between the CPU and a GPU.

Work is counted in multiplications for one pass over the rows. A process's first use of CUDA
takes about three seconds, so "auto" stays on the CPU for any job that the CPU finishes sooner.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import nn

from .runtime import CPU

_T = TypeVar("_T")
Name = str | torch.device  # as the user gave it

# The least work for which "auto" uses a GPU.
_FIT_REPLAYED = 5e8  # when the training step can be a CUDA graph
_FIT_STEP_BY_STEP = 2e10  # launching each kernel from Python outlasts a small step on the CPU
_PREDICT_COLD, _PREDICT_WARM = 3e10, 1e8  # before and after CUDA has started


def _n_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _choose(name: Name, work: Callable[[], float], least: float) -> torch.device:
    if name == "auto":
        return torch.device("cuda") if _n_gpus() and work() >= least else CPU
    if not re.fullmatch(r"(cpu|cuda)(:(0|[1-9]\d*))?", str(name)):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N"; got {name!r}.')
    return torch.device(name)


def for_fit(name: Name, work: Callable[[], float], *, replayed: bool) -> torch.device:
    """The choice ignores whether CUDA has started, so a seed always gives the same model here."""
    device = _choose(name, work, _FIT_REPLAYED if replayed else _FIT_STEP_BY_STEP)
    if device.type == "cuda" and (device.index or 0) >= _n_gpus():
        raise ValueError(
            f"device={name!r} was asked for, but torch {torch.__version__} finds {_n_gpus()} CUDA "
            'devices. Use device="auto" or "cpu", or install a CUDA build of torch.'
        )
    return device


def for_prediction(name: Name, work: Callable[[], float]) -> torch.device:
    """A model that was fitted on a GPU predicts on another one, or without one, too."""
    device = _choose(name, work, _PREDICT_WARM if torch.cuda.is_initialized() else _PREDICT_COLD)
    if device.type == "cpu" or not _n_gpus():
        return CPU
    return device if (device.index or 0) < _n_gpus() else torch.device("cuda")


def run(job: Callable[[torch.device], _T], device: torch.device, is_auto: bool) -> _T:
    """`job(device)`. If "auto" chose a GPU and the job fails there, it runs on the CPU.

    A module fails on a GPU if it has, or makes, a tensor that ``Module.to`` does not move.
    """
    try:
        return job(device)
    except Exception as error:  # a fault that has another cause shows again on the CPU
        if device == CPU or not is_auto:
            raise
        logging.getLogger("pacbayes_sklearn").info("Using the CPU. On the GPU: %s", error)
    return job(CPU)


def work_per_row(network: nn.Module, width: int) -> int:
    """A rough count, which takes a convolution to be applied once for every 16 inputs."""
    tensors = (*network.parameters(), *network.buffers())
    return sum(t.numel() * (max(1, width // 16) if t.ndim > 2 else 1) for t in tensors)
