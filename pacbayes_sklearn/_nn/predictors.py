"""What `predict` runs. Weights rest on the CPU, so a pickle loads on any machine.

Predictions are defined in float64, where the rounding that varies with the batch is far too
small to change a label.
"""

from __future__ import annotations

import copy
import functools
import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional as F

from .blend.network import BlendNetwork
from .pacbayes.stochastic import DISTRIBUTIONS, RealDraws, StochasticNetwork, Stream, row_keys
from .train import devices
from .train.adapter import Scorer
from .train.mlp_shortcuts import RoughPass, is_plain_mlp, sparse_logits
from .train.runtime import CPU, full_precision_for, in_halves, plain_torch, rows_per_chunk

_FEW_ROWS = 256  # too few to repay setting up a float32 pass
_SPARSE_ROWS = 1024
_MOSTLY_ZEROS = 0.02  # the density below which a sparse product is the quicker

# A run of preprocessed rows, and the device that is to score it.
Blocks = Iterable[tuple[Any, torch.device]]


def precision(network: nn.Module) -> torch.dtype:
    """float64, unless the module was found unable to run in it."""
    return network.precision if isinstance(network, Scorer) else torch.float64


def finite(logits: Tensor) -> Tensor:
    if not np.isfinite(logits.cpu().numpy()).all():
        raise ValueError(
            "The network's output is NaN or infinite for some rows. The likely cause is a huge "
            'input or prior_scale, or a module that divides by zero. Use preprocessor="auto".'
        )
    return logits


def _width(block: Any) -> int:
    return math.prod(block.shape[1:])


def _chunks(block: Any, network: nn.Module, device: torch.device) -> Iterator[Tensor]:
    n_rows = block.shape[0]
    count = -(-n_rows // rows_per_chunk(network, _width(block), device)) if n_rows > 1 else n_rows
    for i in range(count):
        part = block[i * n_rows // count : (i + 1) * n_rows // count]
        yield torch.from_numpy(part if isinstance(part, np.ndarray) else part.toarray())


def _runs(block: Any) -> Iterator[Any]:
    return (block[start : start + _SPARSE_ROWS] for start in range(0, block.shape[0], _SPARSE_ROWS))


def _tensors(network: nn.Module) -> list[Tensor]:
    return [*network.parameters(), *network.buffers()]


def has_custom_layers(network: nn.Module) -> bool:
    """Whether it has a layer of the user's own, which might store what it is called with."""
    layers = network.module.modules() if isinstance(network, Scorer) else ()
    return not all(type(layer).__module__.startswith("torch.nn.modules.") for layer in layers)


def _own_layers(network: nn.Module) -> Any:
    """A copy that shares the weights, for a call that may write to its layers' attributes."""
    shared = (*network.parameters(), *network.buffers(recurse=False))
    return copy.deepcopy(network, {id(tensor): tensor for tensor in shared})


class _Prepared(NamedTuple):
    device: torch.device
    values: list[Tensor]  # of the stored tensors that `result` was made from
    result: Any


# Kept apart from the predictors, so that it enters no pickle. An entry is replaced, never changed.
_PREPARED: WeakKeyDictionary[NetworkPredictor, _Prepared] = WeakKeyDictionary()


class NetworkPredictor:
    """Maps blocks of preprocessed rows to scores and labels."""

    network: nn.Module
    dtype: torch.dtype

    def _logits(self, blocks: Blocks, *, for_labels: bool = False) -> Iterator[Tensor]:
        """With `for_labels`, only the position of each row's largest logit has to be right."""
        raise NotImplementedError

    def _labels(self, blocks: Blocks) -> Iterator[Tensor]:
        return (logits.argmax(1) for logits in self._logits(blocks, for_labels=True))

    def _work_per_row(self, width: int) -> int:
        return devices.work_per_row(self.network, width)

    def _placed(self, blocks: Iterable[Any], device: Any) -> Blocks:
        """With "auto", blocks move to a GPU once the rows so far would have repaid it."""
        n_rows = 0
        for block in blocks:
            n_rows += block.shape[0]

            def work(n_rows: int = n_rows, block: Any = block) -> int:
                return 0 if sparse.issparse(block) else n_rows * self._work_per_row(_width(block))

            chosen = devices.for_prediction(device, work)
            if device == "auto" and chosen != CPU:
                trial = functools.partial(list, self._logits([(block[:2], chosen)]))
                chosen = chosen if devices.can_run(trial) else CPU
            yield block, chosen

    def _prepared(self, device: torch.device, prepare: Callable[[], Any]) -> Any:
        """`prepare()`, remembered for as long as every stored weight keeps its value."""
        known, tensors = _PREPARED.get(self), _tensors(self.network)
        values = [tensor.detach().to_dense() for tensor in tensors]
        if (
            known is None
            or known.device != device
            or len(values) != len(known.values)
            or not all(map(torch.equal, values, known.values))
        ):
            known = _PREPARED[self] = _Prepared(device, [v.clone() for v in values], prepare())
        return known.result

    def _collect(self, parts: Iterator[Tensor]) -> NDArray[Any]:
        with plain_torch(grad=False), full_precision_for(self.dtype):
            return np.concatenate([part.cpu().numpy() for part in parts])

    def probabilities(self, blocks: Iterable[Any], device: Any) -> NDArray[np.float64]:
        parts = self._logits(self._placed(blocks, device))
        return self._collect(logits.double().softmax(1) for logits in parts)

    def scores(self, blocks: Iterable[Any], device: Any) -> NDArray[np.float64]:
        """The logits: log-probabilities, but for a constant in each row."""
        return self._collect(self._logits(self._placed(blocks, device)))

    def labels(self, blocks: Iterable[Any], device: Any) -> NDArray[np.int64]:
        return self._collect(self._labels(self._placed(blocks, device)))

    def fingerprint(self) -> str:
        """The SHA-256 of every weight and buffer."""
        digest = hashlib.sha256()
        for name, value in (*self.network.named_parameters(), *self.network.named_buffers()):
            digest.update(name.encode())
            digest.update(value.detach().to_dense().double().numpy().astype("<f8").tobytes())
        return digest.hexdigest()


class FixedNetwork(NetworkPredictor):
    """An ordinary deterministic network."""

    def __init__(self, network: nn.Module) -> None:
        self.dtype = precision(network)
        self.network = copy.deepcopy(network).to("cpu", self.dtype).eval()

    @classmethod
    def mean_of(cls, posterior: StochasticNetwork) -> FixedNetwork:
        weights = posterior.centre.double() + posterior.shift.detach().double()
        return cls(posterior.fixed(weights, precision(posterior.network)))

    def _on(self, device: torch.device) -> nn.Module:
        network = self.network
        if device != CPU:
            network = self._prepared(device, lambda: copy.deepcopy(self.network).to(device))
        return _own_layers(network) if has_custom_layers(network) else network

    def _logits(self, blocks: Blocks, *, for_labels: bool = False) -> Iterator[Tensor]:
        on = functools.cache(self._on)
        blend = self.network if isinstance(self.network, BlendNetwork) else None
        for block, device in blocks:
            if blend and sparse.issparse(block) and blend.takes_sparse:
                yield from (finite(blend.of_sparse(part)) for part in _runs(block))
                continue
            if self._is_mostly_zeros(block):
                yield finite(sparse_logits(self.network, block))
                continue
            network: Any = on(device)
            run = network.deciding_scores if blend and for_labels else network
            for x in _chunks(block, self.network, device):
                yield finite(in_halves(run, x.to(device, self.dtype, copy=True)))

    def _is_mostly_zeros(self, block: Any) -> bool:
        return (
            sparse.issparse(block)
            and block.nnz < _MOSTLY_ZEROS * math.prod(block.shape)
            and is_plain_mlp(self.network)
        )

    def _labels(self, blocks: Blocks) -> Iterator[Tensor]:
        if not (is_plain_mlp(self.network) and RoughPass.is_sound()):
            yield from super()._labels(blocks)
            return
        rough, is_worth_it = None, True
        for block, device in blocks:
            is_small = block.shape[0] < _FEW_ROWS and rough is None
            if is_small or not is_worth_it or device != CPU or self._is_mostly_zeros(block):
                yield from super()._labels([(block, device)])
                continue
            rough = rough or RoughPass(self.network)
            for x in _chunks(block, self.network, device):
                labels, close = rough(x)
                if len(close):
                    labels[close] = finite(self.network(x[close].double())).argmax(1)
                is_worth_it = len(close) < len(x) / 2
                yield labels


class SampledNetwork(NetworkPredictor):
    """A draw from the posterior for each row, keyed by the row's values and a seed."""

    network: StochasticNetwork

    def __init__(self, posterior: StochasticNetwork, seed: int) -> None:
        self.dtype = precision(posterior.network)
        self.network = copy.deepcopy(posterior).cpu()
        self.seed = seed
        if isinstance(self.network.network, BlendNetwork):
            self.network.network.double()  # so that `_of_blend` can run it as it is

    def mean(self) -> FixedNetwork:
        return FixedNetwork.mean_of(self.network)

    def _work_per_row(self, width: int) -> int:
        drawing = 0 if self.network.per_row else 100 * len(self.network.rho)
        return 2 * devices.work_per_row(self.network.network, width) + drawing

    def _scorer(self, device: torch.device) -> Callable[[Tensor, Tensor], Tensor]:
        """A function from rows and their keys to logits."""

        def prepare() -> tuple[Any, ...]:
            posterior = copy.deepcopy(self.network).to(device, self.dtype)
            return posterior, posterior.moments(), posterior.mean(), posterior.scale()

        posterior, moments, mean, scale = self._prepared(device, prepare)
        if has_custom_layers(posterior.network) or not posterior.per_row:
            posterior = _own_layers(posterior)
        if posterior.per_row:
            return lambda x, keys: posterior.run_per_row(x, Stream(keys).gaussian, moments)
        law, draws = DISTRIBUTIONS[posterior.distribution], RealDraws(posterior)

        def under_real_draws(x: Tensor, keys: Tensor) -> Tensor:
            count, logits = draws.at_once(1, x[0].numel(), device), []
            for rows, own in zip(x.split(count), keys.split(count), strict=True):
                standard = law.from_uniform(Stream(own).uniform(len(mean)))
                logits.append(draws.run(rows[:, None], torch.addcmul(mean, scale, standard))[:, 0])
            return torch.cat(logits)

        return under_real_draws

    def _of_blend(self, blend: BlendNetwork, x: Tensor, for_labels: bool) -> Tensor:
        """What `_scorer` gives, with no copy to keep up and no torch calls to watch."""

        def drawn(scores: Tensor, rows: Tensor | slice) -> Tensor:
            posterior, n_classes = self.network, blend.shares.out_features
            mean = posterior.centre.double() + posterior.shift.double()
            variance = F.softplus(posterior.rho.double(), threshold=50).square_()
            centre, spread = (
                F.linear(inputs, flat[:-n_classes].view(n_classes, -1), flat[-n_classes:])
                for inputs, flat in ((scores, mean), (scores * scores, variance))
            )
            noise = Stream(row_keys(x[rows], self.seed, CPU)).gaussian(centre)
            return torch.addcmul(centre, spread.sqrt_(), noise)

        if for_labels:
            return blend.deciding_scores(x.double(), drawn)
        scores = blend.member_scores(x.double())
        return blend.overruled(scores, drawn(scores, slice(None)))

    def _logits(self, blocks: Blocks, *, for_labels: bool = False) -> Iterator[Tensor]:
        scorer, network = functools.cache(self._scorer), self.network.network
        blend = network if isinstance(network, BlendNetwork) and self.network.per_row else None
        for block, device in blocks:
            for x in _chunks(block, network, device):
                if blend and device == CPU and blend.shares.weight.dtype == torch.float64:
                    yield finite(self._of_blend(blend, x, for_labels))
                    continue
                keys = row_keys(x, self.seed, device)
                yield finite(in_halves(scorer(device), x.to(device, self.dtype, copy=True), keys))
