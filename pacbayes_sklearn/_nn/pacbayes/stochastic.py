"""A prior and a posterior on any module's trainable weights, and the ways to sample them.

Stored models depend on the exact numbers of `Stream`.
"""

import copy
import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import Bunch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from ..._data.identity import hash_rows
from ..replay import per_step
from ..train.runtime import leaves, rows_per_chunk

Noise = Callable[[Tensor], Tensor]  # from a layer's mean output to standard normal noise like it
_scale = partial(F.softplus, threshold=50)  # from rho to σ


class StochasticNetwork(nn.Module):
    """Weights W = centre + shift + softplus(rho)·V, held as flat vectors.

    The prior is the same with `prior_shift` and `prior_rho`; the posterior starts there. The
    wrapped network stays in evaluation mode, and its buffers and frozen parameters are
    constants. So `shift` and `rho`, which the KL covers, are all that training can move.
    """

    centre: Tensor
    prior_shift: Tensor
    prior_rho: Tensor

    def __init__(self, network: nn.Module, scale: float, distribution: str) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).eval()
        random = {name: w for name, w in self.network.named_parameters() if w.requires_grad}
        self.network.requires_grad_(False)
        self.shapes = {name: w.shape for name, w in random.items()}
        self.distribution = distribution
        self.per_row = False
        centre = torch.cat([w.detach().reshape(-1) for w in random.values()])
        rho = torch.full_like(centre, scale + math.log(-math.expm1(-scale)))
        self.register_buffer("centre", centre)
        self.register_buffer("prior_shift", torch.zeros_like(centre))
        self.register_buffer("prior_rho", rho)
        self.shift = nn.Parameter(torch.zeros_like(centre))
        self.rho = nn.Parameter(rho.clone())

    def train(self, mode: bool = True) -> "StochasticNetwork":
        return super().train(False)

    @torch.no_grad()
    def find_shortcut(self, x: Tensor) -> None:
        """Set `per_row` if sampling pre-activations is exactly a draw for each row.

        It tries batches of two rows and of three, so that no other axis is mistaken for that of
        the rows. The first row gets no noise, so its two outputs differ only if the other rows'
        noise reaches it.
        """
        if self.distribution != "gaussian":
            return

        def noise(mean: Tensor) -> Tensor:
            ramp = torch.arange(mean.numel(), dtype=mean.dtype, device=mean.device)
            large = ramp.sin().view_as(mean) * (len(mean) - 2) / self.scale().mean()
            large[0] = 0
            return large

        probe, first_rows = copy.deepcopy(self), []
        for n_rows in (2, 3):
            mode = PerRowNoise(probe.moments(), n_rows, noise)
            try:
                with mode:
                    first_rows.append(probe.network(x[:1].repeat_interleave(n_rows, dim=0))[0])
            except NoShortcut:
                return
            if mode.unused:
                return
        self.per_row = torch.allclose(first_rows[0], first_rows[1], rtol=1e-3, atol=1e-3)

    def mean(self) -> Tensor:
        return self.centre + self.shift

    def scale(self) -> Tensor:
        return _scale(self.rho)

    def _split(self, flat: Tensor) -> dict[str, Tensor]:
        parts = flat.split([shape.numel() for shape in self.shapes.values()])
        return {n: p.view(shape) for (n, shape), p in zip(self.shapes.items(), parts, strict=True)}

    def run(self, x: Tensor, weights: Tensor) -> Tensor:
        """Logits under one flat vector of weights."""
        return functional_call(self.network, self._split(weights), (x,))

    def moments(self) -> dict[int, tuple[Tensor, Tensor]]:
        means, variances = self._split(self.mean()), self._split(self.scale().square())
        return {id(self.network.get_parameter(n)): (means[n], variances[n]) for n in self.shapes}

    def run_per_row(
        self, x: Tensor, noise: Noise, moments: dict[int, tuple[Tensor, Tensor]]
    ) -> Tensor:
        with PerRowNoise(moments, len(x), noise):
            return self.network(x)

    def draws(self, source: torch.Generator) -> Iterator[Tensor]:
        """An endless sequence of independent weights from the posterior."""
        law, mean, scale = DISTRIBUTIONS[self.distribution], self.mean(), self.scale()
        standard = partial(law.sample, mean.shape, torch.float32, source)
        while True:
            yield torch.addcmul(mean, scale, per_step(standard))

    def forward(self, x: Tensor, source: torch.Generator, per_row: bool = True) -> Tensor:
        """Logits under fresh weights: for each row if that is cheap, else one draw for all."""
        if per_row and self.per_row:
            return self.run_per_row(x, fresh_noise(source), self.moments())
        return self.run(x, next(self.draws(source)))

    def _relative(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """σ/σ0 and (μ - μ0)/σ0."""
        prior_scale = _scale(self.prior_rho.to(dtype))
        shift = self.shift.to(dtype) - self.prior_shift.to(dtype)
        return _scale(self.rho.to(dtype)) / prior_scale, shift / prior_scale

    def kl(self, dtype: torch.dtype = torch.float64) -> Tensor:
        """KL(posterior ‖ prior). Only training may ask for less than float64."""
        ratio, shift = self._relative(dtype)
        return DISTRIBUTIONS[self.distribution].kl(ratio.log(), shift).sum().clamp(min=0)

    def certified_kl(self) -> float:
        return float(self.kl().detach())

    @torch.no_grad()
    def by_layer(self, *, prior: bool) -> dict[str, Bunch]:
        """Each parameter's `mean`, `scale` and `kl` from the prior, in float64."""
        shift, rho = (self.prior_shift, self.prior_rho) if prior else (self.shift, self.rho)
        ratio, distance = self._relative(torch.float64)
        kl = DISTRIBUTIONS[self.distribution].kl(ratio.log(), distance) * (not prior)
        means, scales = self.centre.double() + shift.double(), _scale(rho.double())
        mean, scale, kls = (self._split(flat) for flat in (means, scales, kl))
        return {
            n: Bunch(mean=mean[n].numpy(), scale=scale[n].numpy(), kl=max(float(kls[n].sum()), 0.0))
            for n in self.shapes
        }

    @torch.no_grad()
    def draw_once(self, source: torch.Generator) -> tuple[Tensor, float]:
        """Weights h from the posterior, and ln(Q(h)/Q0(h)), in float64."""
        law = DISTRIBUTIONS[self.distribution]
        ratio, shift = self._relative(torch.float64)
        standard = law.sample(ratio.shape, torch.float64, source)
        log_ratio = law.energy(shift + ratio * standard) - law.energy(standard) - ratio.log()
        mean = self.centre.double() + self.shift.double()
        return mean + _scale(self.rho.double()) * standard, float(log_ratio.sum())

    @torch.no_grad()
    def fixed(self, weights: Tensor, dtype: torch.dtype) -> nn.Module:
        """An ordinary network with these weights."""
        network = copy.deepcopy(self.network).to(dtype)
        for name, value in self._split(weights).items():
            network.get_parameter(name).copy_(value)
        return network

    @torch.no_grad()
    def moved(self, other: "StochasticNetwork", share: float = 1.0) -> "StochasticNetwork":
        """A copy whose posterior lies `share` of the way to `other`'s. Nothing else is taken."""
        result = copy.deepcopy(self)
        result.shift.lerp_(other.shift, share)
        result.rho.lerp_(other.rho, share)
        return result

    @torch.no_grad()
    def as_prior(self) -> "StochasticNetwork":
        """A copy whose prior is this posterior."""
        result = copy.deepcopy(self)
        result.prior_shift.copy_(self.shift)
        result.prior_rho.copy_(self.rho)
        return result


class RealDraws:
    """Runs a posterior's network under many drawn weights at once, each on rows of its own."""

    def __init__(self, posterior: StochasticNetwork) -> None:
        self.posterior = posterior
        # In float32, the rounding that varies with the batch could change a label.
        self.can_batch = posterior.centre.dtype == torch.float64

    def at_once(self, n_rows: int, width: int, device: torch.device) -> int:
        """How many draws, of `n_rows` rows each, to run together."""
        by_weights = (2**25 if device.type == "cuda" else 2**18) // len(self.posterior.centre)
        by_rows = rows_per_chunk(self.posterior.network, width, device) // n_rows
        return max(1, min(by_weights, by_rows))

    def run(self, x: Tensor, weights: Tensor) -> Tensor:
        """Logits, as draws × rows × classes, from draws × rows × inputs and draws × weights."""
        if self.can_batch and len(x) > 1:
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "There is a performance drop")
                    return torch.vmap(self.posterior.run)(x, weights)
            except Exception:  # recurrent layers, or Python that reads a tensor's value
                self.can_batch = False  # any real fault shows again below
        return torch.stack([self.posterior.run(*draw) for draw in zip(x, weights, strict=True)])


def fresh_noise(source: torch.Generator) -> Noise:
    """Standard normal noise. It is float32, which torch draws several times faster."""
    return lambda mean: per_step(partial(Gaussian.sample, mean.shape, torch.float32, source))


class NoShortcut(ValueError):
    """A random weight was used other than once, in a dense layer, on a batch of rows."""

    def __init__(self) -> None:
        super().__init__(
            "The module uses a trainable weight outside a single dense layer for some inputs "
            "only. Give its forward the same layers for every input."
        )


class PerRowNoise(TorchFunctionMode):
    """Gives every row weights of its own, at the cost of one more matrix product.

    A dense layer's output under Gaussian weights is N(xμ + μ_b, x²σ² + σ_b²), so it can be
    sampled directly. That is exact only while each weight meets each row once, so this watches
    every torch call and refuses any other use of a random weight. `moments` maps the id of each
    random parameter to its mean and variance.
    """

    def __init__(self, moments: dict[int, tuple[Tensor, Tensor]], n_rows: int, noise: Noise):
        super().__init__()
        self.moments, self.n_rows, self.noise = moments, n_rows, noise
        self.unused = set(moments)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not any(id(item) in self.moments for item in leaves((args, kwargs))):
            return func(*args, **(kwargs or {}))
        if func is not F.linear or kwargs or id(args[0]) in self.moments:
            raise NoShortcut
        return self._dense(*args)

    def _dense(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        random = {id(weight), id(bias)} & self.moments.keys()
        if x.ndim != 2 or len(x) != self.n_rows or not random <= self.unused:
            raise NoShortcut
        if bias is not None and bias.shape != weight.shape[:1]:  # it would be shared by units
            raise NoShortcut
        self.unused -= random
        weight, weight_variance = self.moments.get(id(weight)) or (weight, torch.zeros_like(weight))
        bias, bias_variance = self.moments.get(id(bias), (bias, None))
        mean = F.linear(x, weight, bias)
        variance = F.linear(x * x, weight_variance, bias_variance)
        if bias_variance is None and variance.requires_grad:
            variance = variance + 1e-30  # the gradient of √ is infinite at 0
        return torch.addcmul(mean, variance.sqrt_(), self.noise(mean))


class Gaussian:
    """A distribution of weights W = μ + σ·V, described by its standard variable V.

    `kl` takes t = ln(σ/σ0) and u = (μ - μ0)/σ0, which keeps it accurate near 0.
    """

    @staticmethod
    def sample(shape: tuple[int, ...], dtype: torch.dtype, source: torch.Generator) -> Tensor:
        return torch.randn(shape, generator=source, dtype=dtype, device=source.device)

    @staticmethod
    def from_uniform(u: Tensor) -> Tensor:
        """Map u, uniform on (-1, 1), to V."""
        return u.erfinv().mul_(math.sqrt(2))

    @staticmethod
    def energy(v: Tensor) -> Tensor:
        """Minus the log density, up to a constant."""
        return v * v / 2

    @staticmethod
    def kl(t: Tensor, u: Tensor) -> Tensor:
        return (torch.expm1(2 * t) + u * u) / 2 - t


class Laplace:
    """The same for Laplace weights."""

    @staticmethod
    def sample(shape: tuple[int, ...], dtype: torch.dtype, source: torch.Generator) -> Tensor:
        edge = torch.finfo(dtype).eps / 2  # centres the grid, and keeps it off ±1
        u = torch.rand(shape, generator=source, dtype=dtype, device=source.device)
        return Laplace.from_uniform((2 * u - 1 + edge).clamp(max=1 - edge))

    @staticmethod
    def from_uniform(u: Tensor) -> Tensor:
        return -u.sign() * torch.log1p(-u.abs())

    @staticmethod
    def energy(v: Tensor) -> Tensor:
        return v.abs()

    @staticmethod
    def kl(t: Tensor, u: Tensor) -> Tensor:
        return u.abs() - t + torch.expm1(t - u.abs() * torch.exp(-t))


DISTRIBUTIONS: dict[str, type[Gaussian | Laplace]] = {"gaussian": Gaussian, "laplace": Laplace}


def mix(z: Tensor) -> Tensor:
    """SplitMix64's output function (Steele, Lea and Flood), in place on int64."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, None)):
        z ^= (z >> shift).bitwise_and_(2 ** (64 - shift) - 1)
        if multiplier:
            z *= multiplier - 2**64  # the same bits, as a signed number
    return z


def row_hashes(x: Tensor) -> NDArray[np.int64]:
    """Rows share their noise exactly if they share this."""
    # The sum absorbs rounding residue near 0, such as PCA's, which varies by batch.
    return hash_rows(x.flatten(1).cpu().numpy() + 2**-4).view(np.int64)


def row_keys(x: Tensor, seed: int, device: torch.device) -> Tensor:
    return mix(mix(torch.from_numpy(row_hashes(x)).to(device)) ^ seed)


class Stream:
    """Noise that follows from a row's key alone: one SplitMix64 sequence for each key."""

    def __init__(self, keys: Tensor) -> None:
        self.keys, self.used = keys, 1

    def uniform(self, width: int) -> Tensor:
        """The next `width` numbers of each sequence, on a grid of 2²⁴ points in (-1, 1)."""
        start, self.used = self.used, self.used + (width + 1) // 2
        steps = torch.arange(start, self.used, device=self.keys.device)
        words = mix(self.keys[:, None] + steps * (0x9E3779B97F4A7C15 - 2**64)).view(torch.int32)
        return words.bitwise_right_shift_(7).bitwise_or_(1).float().mul_(2.0**-24)[:, :width]

    def gaussian(self, mean: Tensor) -> Tensor:
        return Gaussian.from_uniform(self.uniform(mean.shape[1]))
