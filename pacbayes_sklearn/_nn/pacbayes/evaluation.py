"""Monte Carlo on the certification rows, in chunks of bounded memory.

Where `PerRowNoise` applies, a trial is one row under weights of its own. Otherwise it is a few
rows, sampled uniformly, under one draw of all the weights. Either way, the trials are independent
and their values lie in [0, 1].
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..._progress import progress_bar
from ..predictors import finite, precision
from ..train.runtime import DeviceRows, full_precision_for, generator, in_halves, rows_per_chunk
from .stochastic import DISTRIBUTIONS, RealDraws, StochasticNetwork, fresh_noise

ROWS_PER_DRAW = 8

# From each network's mistakes (networks × rows) and the rows' positions among the
# certification rows, whether each event happened (events × rows).
Events = Callable[[Tensor, Tensor], Sequence[Tensor]]
# Batches of trials: the rows' positions, their labels, and each network's logits. Under real
# draws, the axis of rows is two: draws × rows.
Trials = Iterator[tuple[Tensor, Tensor, Tensor]]


@dataclass(frozen=True)
class Tally:
    """Each event's mean over trials, overall and for each class."""

    n_trials: int
    rates: tuple[float, ...]
    class_trials: NDArray[np.int64]
    class_rates: NDArray[np.float64]  # classes × events


@torch.no_grad()
def estimate(
    posteriors: Sequence[StochasticNetwork],
    events: Events,
    rows: DeviceRows,
    index: Tensor,
    *,
    n_classes: int,
    n_draws: int,
    seed: int,
    verbose: int = 0,
) -> Tally:
    """Sample `events` under independent draws from each of `posteriors`.

    `n_draws` counts passes over the rows if they can get weights of their own, and whole
    draws otherwise.
    """
    dtype = precision(posteriors[0].network)
    networks = [copy.deepcopy(posterior).to(dtype) for posterior in posteriors]
    per_row = networks[0].per_row
    total = n_draws * len(index) if per_row else n_draws
    trials = (_row_trials if per_row else _draw_trials)(
        networks, rows, index, total, generator(seed, rows.device)
    )
    sums = class_sums = sum_of_logits = torch.zeros((), dtype=torch.float64, device=rows.device)
    class_trials = torch.zeros(n_classes, dtype=torch.int64, device=rows.device)
    with full_precision_for(dtype), progress_bar("Monte Carlo", total, "trial", verbose) as bar:
        for positions, y, logits in trials:
            sum_of_logits = sum_of_logits + logits.sum()
            hits = torch.stack(list(events(logits.argmax(-1) != y, positions)), dim=-1).double()
            if per_row:
                by_class = hits.new_zeros(n_classes, hits.shape[1]).index_add_(0, y, hits)
                sums, class_sums = sums + hits.sum(0), class_sums + by_class
                class_trials.index_add_(0, y, torch.ones_like(y))
            else:  # a draw is one trial, and one for each class that turned up in it
                members = (y[:, :, None] == torch.arange(n_classes, device=y.device)).double()
                counts = members.sum(1)
                by_class = members.mT @ hits / counts.clamp(min=1)[:, :, None]
                by_class[0] += class_sums  # summed in order, so that the batches do not matter
                sums, class_sums = sums + hits.mean(1).sum(0), by_class.cumsum(0)[-1]
                class_trials += (counts > 0).sum(0)
            bar.update(len(y))
    finite(sum_of_logits)
    class_rates = class_sums / class_trials.clamp(min=1)[:, None]
    return Tally(
        total,
        tuple((sums / total).clamp(max=1).tolist()),
        class_trials.cpu().numpy(),
        class_rates.clamp(max=1).cpu().numpy(),
    )


def _row_trials(
    networks: list[StochasticNetwork],
    rows: DeviceRows,
    index: Tensor,
    total: int,
    source: torch.Generator,
) -> Trials:
    """Passes over the rows, each under weights of its own."""
    dtype, moments = networks[0].centre.dtype, [network.moments() for network in networks]
    step, noise = rows_per_chunk(networks[0].network, rows.width, rows.device), fresh_noise(source)
    for start in range(0, total, step):
        positions = torch.arange(start, min(start + step, total), device=rows.device) % len(index)
        x, y = rows.batch(index[positions])
        logits = [
            in_halves(
                partial(network.run_per_row, noise=noise, moments=own), x.to(dtype, copy=True)
            )
            for network, own in zip(networks, moments, strict=True)
        ]
        yield positions, y, torch.stack(logits)


def _draw_trials(
    networks: list[StochasticNetwork],
    rows: DeviceRows,
    index: Tensor,
    total: int,
    source: torch.Generator,
) -> Trials:
    """Real draws, each on a few rows sampled for it."""
    runners, law = [RealDraws(n) for n in networks], DISTRIBUTIONS[networks[0].distribution]
    moments = [(network.mean(), network.scale()) for network in networks]
    step, n_weights = runners[0].at_once(ROWS_PER_DRAW, rows.width, rows.device), len(moments[0][0])

    def sample(count: int) -> list[Tensor]:
        shape = count, ROWS_PER_DRAW
        positions = torch.randint(len(index), shape, generator=source, device=rows.device)
        return [
            positions,
            *(law.sample((count, n_weights), torch.float32, source) for _ in runners),
        ]

    for start in range(0, total, step):
        count = min(step, total - start)
        # The CPU's generator is read draw by draw, so a seed's result does not depend on `step`.
        parts = [sample(count)] if rows.device.type == "cuda" else map(sample, [1] * count)
        positions, *standards = map(torch.cat, zip(*parts, strict=True))
        x, y = (t.unflatten(0, positions.shape) for t in rows.batch(index[positions.flatten()]))
        logits = [
            runner.run(x.to(mean.dtype, copy=True), torch.addcmul(mean, scale, standard))
            for runner, (mean, scale), standard in zip(runners, moments, standards, strict=True)
        ]
        yield positions, y, torch.stack(logits)


def flips(mean_is_wrong: Tensor) -> Events:
    """Two events: a draw errs where the mean network is right, and the reverse."""

    def events(wrong: Tensor, positions: Tensor) -> Sequence[Tensor]:
        reference = mean_is_wrong[positions]
        return wrong[0] & ~reference, ~wrong[0] & reference

    return events


def errors(wrong: Tensor, positions: Tensor) -> Sequence[Tensor]:
    return (wrong[0],)


def excess(wrong: Tensor, positions: Tensor) -> Sequence[Tensor]:
    """Three events: the excess loss ℓ(new) - ½·ℓ(old) is at least 0, at least ½, and 1."""
    new, old = wrong
    return new | ~old, new, new & ~old


@torch.no_grad()
def sensitivity(network: StochasticNetwork, x: Tensor, seed: int) -> float:
    """The typical change that the weights' noise makes to a centred logit."""
    source, base = generator(seed, x.device), network.run(x.clone(), network.mean())
    changes = torch.stack([network(x.clone(), source) - base for _ in range(4)])
    return float(changes.var(dim=2).mean(dim=0).sqrt().median())
