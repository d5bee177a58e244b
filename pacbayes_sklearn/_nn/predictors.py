"""What `predict` runs. Weights rest on the CPU, so a pickle loads on any machine.

Predictions are defined in float64, where the rounding that varies with the batch is far too
small to change a label.
"""

import copy
import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor, nn

from .blend.network import Additive, BlendNetwork, Perceptrons, RadialUnits
from .pacbayes.stochastic import DISTRIBUTIONS, RealDraws, StochasticNetwork, Stream, row_keys
from .train import runtime
from .train.adapter import Scorer
from .train.mlp import is_plain_mlp, sparse_logits
from .train.runtime import CPU

_SPARSE_ROWS = 1024
_MOSTLY_ZEROS = 0.02  # the density below which a sparse product is the quicker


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


def _runs(block: Any, most_rows: int) -> Iterator[Any]:
    """The rows of `block`, in runs of about equal length."""
    n_rows = block.shape[0]
    count = math.ceil(n_rows / most_rows)
    return (block[i * n_rows // count : (i + 1) * n_rows // count] for i in range(count))


def _chunks(
    block: Any, network: nn.Module, device: torch.device, times: int = 1
) -> Iterator[Tensor]:
    n_rows, *shape = block.shape
    size = runtime.rows_per_chunk(network, math.prod(shape), device) if n_rows > 1 else 1
    for part in _runs(block, times * size):
        yield torch.from_numpy(part if isinstance(part, np.ndarray) else part.toarray())


def _joined(blocks: Iterable[Any]) -> Iterator[Any]:
    """Dense rows come eight blocks at a time, so that their few near ties are scored together."""
    blocks = iter(blocks)
    for block in blocks:
        is_small = isinstance(block, np.ndarray) and block.size <= 2**18
        yield np.concatenate([block, *islice(blocks, 7)]) if is_small else block


def has_custom_layers(network: nn.Module) -> bool:
    """Whether it has a layer of the user's own, which might store what it is called with."""
    layers = network.module.modules() if isinstance(network, Scorer) else ()
    return not all(type(layer).__module__.startswith("torch.nn.modules.") for layer in layers)


# For each predictor: a device, the values of its weights, and what was prepared from them. It is
# kept apart from the predictors, so that it enters no pickle. An entry is replaced, never changed.
_PREPARED: WeakKeyDictionary[Any, tuple[torch.device, list[Tensor], Any]] = WeakKeyDictionary()


class NetworkPredictor:
    """Maps blocks of preprocessed rows to scores and labels."""

    network: nn.Module
    dtype: torch.dtype

    def _logits(self, block: Any, device: torch.device, for_labels: bool) -> Iterator[Tensor]:
        """With `for_labels`, only the position of each row's largest logit has to be right."""
        raise NotImplementedError

    def _work_per_row(self, width: int) -> int:
        return runtime.work_per_row(self.network, width)

    def _prepared(self, device: torch.device, prepare: Callable[[], Any]) -> Any:
        """`prepare()`, remembered for as long as every stored weight keeps its value."""
        tensors = *self.network.parameters(), *self.network.buffers()
        values = [tensor.detach().to_dense() for tensor in tensors]
        place, then, result = _PREPARED.get(self, (None, [], None))
        if place != device or len(values) != len(then) or not all(map(torch.equal, values, then)):
            _PREPARED[self] = device, [value.clone() for value in values], (result := prepare())
        return result

    def _collect(self, blocks: Iterable[Any], name: runtime.DeviceName, for_labels: bool) -> Tensor:
        """With "auto", blocks move to a GPU once the rows so far would have repaid it."""

        def work() -> int:
            width = math.prod(block.shape[1:])
            return 0 if sparse.issparse(block) else n_rows * self._work_per_row(width)

        def answers(device: torch.device) -> list[Tensor]:
            logits = map(finite, self._logits(block, device, for_labels))
            return [(part.argmax(1) if for_labels else part).cpu() for part in logits]

        n_rows, parts = 0, []
        with runtime.plain_torch(grad=False), runtime.full_precision_for(self.dtype):
            for block in blocks:
                n_rows += block.shape[0]
                device = runtime.device_for_prediction(name, work)
                parts += runtime.run_on(answers, device, name == "auto")
        return torch.cat(parts)

    def probabilities(
        self, blocks: Iterable[Any], device: runtime.DeviceName
    ) -> NDArray[np.float64]:
        return self._collect(blocks, device, False).double().softmax(1).numpy()

    def scores(self, blocks: Iterable[Any], device: runtime.DeviceName) -> NDArray[np.float64]:
        """The logits: log-probabilities, but for a constant in each row."""
        return self._collect(blocks, device, False).numpy()

    def labels(self, blocks: Iterable[Any], device: runtime.DeviceName) -> NDArray[np.int64]:
        return self._collect(_joined(blocks), device, True).numpy()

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
    def mean_of(cls, posterior: StochasticNetwork) -> "FixedNetwork":
        weights = posterior.centre.double() + posterior.shift.detach().double()
        return cls(posterior.fixed(weights, precision(posterior.network)))

    def _logits(self, block: Any, device: torch.device, for_labels: bool) -> Iterator[Tensor]:
        network: Any = self.network
        is_blend = isinstance(network, BlendNetwork)
        if sparse.issparse(block):
            if is_blend and network.takes_sparse:
                return map(network.of_sparse, _runs(block, _SPARSE_ROWS))
            if is_plain_mlp(network) and block.nnz < _MOSTLY_ZEROS * math.prod(block.shape):
                return iter([sparse_logits(network, block)])
        elif for_labels and device == CPU and RoughPass.suits(network, block):
            rough = self._prepared(CPU, partial(RoughPass, network))
            scores = torch.cat([*map(rough, _chunks(block, network, CPU, 2))]).double()
            is_tie = scores[:, 0].isnan()
            ties = (x.double() for x in _chunks(block[is_tie.numpy()], network, CPU))
            run = network.deciding_scores if is_blend else network
            scores[is_tie] = torch.cat([scores[:0], *map(run, ties)])
            return iter([scores])
        if device != CPU:
            network = self._prepared(device, lambda: copy.deepcopy(self.network).to(device))
        if has_custom_layers(network):
            network = runtime.copy_sharing_weights(network)
        run = network.deciding_scores if is_blend and for_labels else network
        chunks = _chunks(block, network, device)
        return (runtime.in_halves(run, x.to(device, self.dtype, copy=True)) for x in chunks)


class SampledNetwork(NetworkPredictor):
    """A draw from the posterior for each row, keyed by the row's values and a seed."""

    network: StochasticNetwork

    def __init__(self, posterior: StochasticNetwork, seed: int) -> None:
        self.dtype = precision(posterior.network)
        self.network = copy.deepcopy(posterior).cpu()
        self.seed = seed

    def mean(self) -> FixedNetwork:
        return FixedNetwork.mean_of(self.network)

    def _work_per_row(self, width: int) -> int:
        drawing = 0 if self.network.per_row else 100 * len(self.network.rho)
        return 2 * runtime.work_per_row(self.network.network, width) + drawing

    def _scorer(self, device: torch.device) -> Callable[[Tensor, Tensor], Tensor]:
        """A function from rows and their keys to logits."""

        def prepare() -> tuple[Any, ...]:
            posterior = copy.deepcopy(self.network).to(device, self.dtype)
            return posterior, posterior.moments(), posterior.mean(), posterior.scale()

        posterior, moments, mean, scale = self._prepared(device, prepare)
        if has_custom_layers(posterior.network) or not posterior.per_row:
            posterior = runtime.copy_sharing_weights(posterior)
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

    def _logits(self, block: Any, device: torch.device, for_labels: bool) -> Iterator[Tensor]:
        chunks = _chunks(block, self.network.network, device)
        run = partial(runtime.in_halves, self._scorer(device))
        keys = partial(row_keys, seed=self.seed, device=device)
        return (run(x.to(device, self.dtype, copy=True), keys(x)) for x in chunks)


_ROUNDING = 2.0**-24  # float32's largest relative error in one operation
_FEW_ROWS = 500
Bound = tuple[Tensor, Tensor]  # each class's score is off by at most slope @ |x| + constant


def _dense_error(layers: list[tuple[Tensor, Tensor]], roundings: int = 0) -> tuple[Tensor, Bound]:
    """For these weights and biases: the most that each input moves each score, and the bound.

    A sum of n products is off by at most about n roundings of the same sum with every term made
    positive (Higham, "Accuracy and Stability of Numerical Algorithms", section 3.1). No activation
    enlarges an error, so the layers' roundings add up, with any other `roundings`.
    """
    gain, size = layers[-1][0].abs(), layers[-1][1].abs()
    for weight, bias in reversed(layers[:-1]):
        gain, size = gain @ weight.abs(), size + gain @ bias.abs()
    # The 12 is for the weights' own rounding, a scaling, the bias and the activation.
    roundings += sum(12 + int(weight.count_nonzero(1).max()) for weight, _ in layers)
    share = math.expm1(roundings * _ROUNDING)
    return gain, (share * gain, share * size)


def _blend_error(blend: Any, weight: Tensor, bias: Tensor) -> Bound:
    """The bound for a last layer with this `weight` and `bias`, on the members that it reads."""
    ramps, n_classes = blend.features, len(bias)
    gains, slopes = weight.new_zeros(2, n_classes, len(ramps))
    constants = torch.zeros_like(bias)
    for member, own in zip(blend.members, weight.split(n_classes, 1), strict=False):
        layers, start = [(member.weight, member.bias), (own, bias)], getattr(member, "start", 0)
        if isinstance(member, Perceptrons):
            layers[:0] = (member.weight1, member.bias1), (member.weight2, member.bias2)
        gain, (slope, constant) = _dense_error(layers, weight.shape[1])
        if isinstance(member, RadialUnits):
            # A unit is at most 1. At a distance d from its centre c, the terms of its exponent add
            # up to (2|c| + d)² at most, and exp(-d²) times that never exceeds 4|c|² + 1.
            exponents = (member.pull.shape[1] + 8) * _ROUNDING * (1 - 4 * member.offset)
            constant += slope.sum(1) + gain @ exponents
            gain = gain.sum(1, keepdim=True) * member.metric.sqrt()
            slope = torch.zeros_like(gain)
        used = getattr(member, "used", slice(start, start + gain.shape[1]))
        gains[:, used] += gain
        slopes[:, used] += slope
        constants += constant
    # A feature is off by three roundings of its own size and of its offset. Its size is limited by
    # its clipping if it is a step, and else by its column.
    slopes += 3 * _ROUNDING * gains
    limits, offsets = torch.maximum(-ramps.low, ramps.high), ramps.offset.abs()
    constants += slopes @ limits.where(limits <= 1, offsets) + 3 * _ROUNDING * gains @ offsets
    by_column = slopes.new_zeros(n_classes, int(ramps.column.max()) + 1)
    return by_column.index_add(1, ramps.column, slopes * ramps.slope * (limits > 1)), constants


class RoughPass:
    """A float32 copy of a blend or a plain MLP, which finds float64's labels in half the time.

    The rounding error of a score has a proved bound. A row whose top class leads by less than that
    is a near tie, and is left to float64. So a row gets the same label in any batch.
    """

    def __init__(self, network: Any) -> None:
        self.network = copy.deepcopy(network).float()
        if isinstance(network, BlendNetwork):
            last_layers = filter(None, [network.shares, network.early])
            bounds = [_blend_error(network, layer.weight, layer.bias) for layer in last_layers]
        else:
            extra = any(isinstance(m, nn.Sigmoid) for m in network)  # it adds at most 1 to a size
            dense = [(m.weight, m.bias.abs() + extra) for m in network if isinstance(m, nn.Linear)]
            _, (slope, constant) = _dense_error(dense)
            bounds = [(slope * abs(getattr(network[0], "relevance", 1)), constant)]
        # Two scores may be off, and the bound is itself worked out in float32.
        parts = (2.2 * torch.stack(part).amax(1).float() for part in zip(*bounds, strict=True))
        self.slope, self.constant = parts

    @staticmethod
    def suits(network: nn.Module, rows: object) -> bool:
        """Not for a few rows, nor if torch may multiply float32 in a lower precision."""
        if not isinstance(rows, np.ndarray) or rows.dtype != np.float32 or len(rows) < _FEW_ROWS:
            return False
        is_known, kinds = is_plain_mlp(network), (Additive, Perceptrons, RadialUnits)
        if isinstance(network, BlendNetwork):
            is_known = all(isinstance(member, kinds) for member in network.members)
        return is_known and torch.backends.mkldnn.matmul.fp32_precision in runtime.FULL_PRECISION  # type: ignore[attr-defined]

    def __call__(self, x: Tensor) -> Tensor:
        """Scores whose top class is float64's, or NaN for the rows that float64 has to decide."""
        margins = self.slope @ x[:, : self.slope.shape[1]].abs().T + self.constant[:, None] + 1e-30
        if isinstance(self.network, BlendNetwork):
            scores = self.network.deciding_scores(x, rounding=margins[-1])
        else:
            scores = self.network(x)
        logits = scores.numpy().T.copy()  # classes first: numpy reduces that axis fastest
        with np.errstate(invalid="ignore", over="ignore"):
            n_leaders = np.sum(logits >= logits.max(axis=0) - margins[0].numpy(), axis=0)
            scores.numpy()[(n_leaders != 1) | ~np.isfinite(logits.sum(axis=0))] = np.nan
        return scores
