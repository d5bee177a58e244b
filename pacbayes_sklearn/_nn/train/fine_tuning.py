"""Networks whose weights have been trained before: their frozen layers, and fine-tuning."""

from __future__ import annotations

import copy
import math
import statistics
from collections import OrderedDict
from itertools import takewhile
from typing import TypeGuard

import torch
from torch import Tensor, nn

from .adapter import Scorer
from .runtime import DeviceRows, rows_per_chunk
from .schedule import Schedule

_LARGE = 10**6  # trainable weights
_BATCH = 32
_MAX_BYTES = 2**31  # for the outputs of frozen layers


def _trainable(network: nn.Module) -> list[Tensor]:
    return [weight for weight in network.parameters() if weight.requires_grad]


def is_large(network: nn.Module) -> bool:
    return sum(weight.numel() for weight in _trainable(network)) > _LARGE


@torch.no_grad()
def is_pretrained(network: nn.Module) -> bool:
    """Whether it is large, and its largest trainable matrices are no longer random.

    The largest singular value of an m × n matrix of independent entries is close to their
    deviation times √m + √n. In MiniLM, ResNet-18 and DINOv2 it is typically 1.7 to 2.5 times that.
    """

    def excess(weight: Tensor) -> float:
        corner = weight.flatten(1)[:512, :512]
        expected = corner.std() * sum(map(math.sqrt, corner.shape))
        return float(torch.linalg.matrix_norm(corner - corner.mean(), 2) / (expected + 1e-30))

    matrices = sorted((w for w in _trainable(network) if w.ndim > 1), key=Tensor.numel)[-5:]
    return is_large(network) and bool(matrices) and statistics.median(map(excess, matrices)) > 1.2


def with_only_its_head_free(network: nn.Module, n_classes: int) -> nn.Module:
    """A copy, frozen but for its last dense layer with an output for each class, if it has one.

    Making millions of good weights random adds more KL than it could save in errors.
    """
    network = copy.deepcopy(network)
    dense = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    heads = [_trainable(layer) for layer in dense if layer.out_features == n_classes]
    if heads and heads[-1]:
        network.requires_grad_(False)
        for weight in heads[-1]:
            weight.requires_grad_(True)
    return network


def schedule(network: nn.Module, solver: str, n_rows: int) -> Schedule:
    """Ten epochs from scratch. Three to ten to fine-tune, at 2e-4 for MiniLM and 4e-5 for BERT."""
    if solver != "adam" or not is_pretrained(network):
        steps = max(300, 10 * n_rows / 128)
        return Schedule.of_steps(solver, 0.005, steps, 128, n_rows, weight_decay=0.05)
    rate = min(4500 / sum(weight.numel() for weight in network.parameters()), 5e-4)
    steps = min(max(150, 3 * n_rows / _BATCH), 10 * n_rows / _BATCH)
    return Schedule.of_steps("adam", rate, steps, _BATCH, n_rows, weight_decay=0.01)


def _keeps_its_statistics(layer: nn.Module) -> bool:
    """Whether it is a frozen, pretrained BatchNorm. The layers after it expect its statistics."""
    mean = getattr(layer, "running_mean", None)
    is_frozen = bool(list(layer.parameters())) and not _trainable(layer)
    return isinstance(mean, Tensor) and is_frozen and bool(mean.any())


def layers_with_fixed_statistics(module: nn.Module) -> list[nn.Module]:
    return list(filter(_keeps_its_statistics, module.modules()))


def _is_plain_sequence(layer: nn.Module) -> TypeGuard[nn.Sequential]:
    has_hooks = layer._forward_hooks or layer._forward_pre_hooks
    return type(layer).forward is nn.Sequential.forward and not has_hooks


def _is_frozen(layer: nn.Module) -> bool:
    """Whether training has no use for this layer beyond its output in evaluation mode."""
    if _is_plain_sequence(layer):
        return all(map(_is_frozen, layer))
    norms = [part for part in layer.modules() if getattr(part, "running_mean", None) is not None]
    if norms or list(layer.parameters()):
        return not _trainable(layer) and all(map(_keeps_its_statistics, norms))
    source = type(layer).__module__  # a weightless layer of the user's own may be an augmentation
    return source.startswith("torch.nn.modules.") and not source.endswith("dropout")


def count_frozen_layers(scorer: Scorer) -> int:
    """How many layers at the start of a `Sequential` need to run only once for each row."""
    is_plain = _is_plain_sequence(scorer.module) and not scorer.layout
    layers = list(takewhile(_is_frozen, scorer.module)) if is_plain else []  # type: ignore[arg-type]
    return len(layers) if any(list(layer.parameters()) for layer in layers) else 0


@torch.no_grad()
def after_frozen_layers(
    scorer: Scorer, rows: DeviceRows, index: Tensor
) -> tuple[Scorer, DeviceRows] | None:
    """The remaining layers, which share their weights with `scorer`, and their inputs at `index`.

    None if no layer is frozen, or if those inputs are no tensor that fits in memory.
    """
    if not (n := scorer.n_frozen_layers):
        return None
    layers = list(scorer.module._modules.items())
    body, rest = (nn.Sequential(OrderedDict(part)) for part in (layers[:n], layers[n:]))  # type: ignore[arg-type]
    dtype = torch.int64 if scorer.takes_indices else next(body.parameters()).dtype
    parts = index.split(rows_per_chunk(scorer, rows.width, rows.device))
    outputs = (body(rows.batch(part)[0].to(dtype)) for part in parts)
    first = next(outputs)
    is_rows = isinstance(first, Tensor) and len(first) == len(parts[0])
    if not is_rows or first.nbytes * len(parts) > _MAX_BYTES:
        return None
    head = copy.deepcopy(scorer, {id(scorer.module): rest})
    head.takes_indices, head.n_frozen_layers = False, 0
    labels = rows.labels[index].cpu().numpy()
    return head, DeviceRows(torch.cat([first, *outputs]), labels, rows.device)
