"""Monte Carlo on the bound rows, in chunks of bounded memory.

A trial is one row under weights of its own or, where that has no shortcut, a few rows
sampled uniformly under one real draw. Either way, trials are independent and lie in [0, 1].
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._core.progress import progress_bar
from .predictors import finite, precision
from .runtime import Rows, generator, rows_per_chunk
from .stochastic import StochasticNetwork, fresh_noise

ROWS_PER_DRAW = 8

# From each network's mistakes (networks × rows) and the rows' positions among the bound
# rows, whether each event happened (events × rows).
Events = Callable[[Tensor, Tensor], Sequence[Tensor]]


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
    rows: Rows,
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
    source = generator(seed, rows.device)
    moments = [network.moments() for network in networks]
    draws = [network.draws(source) for network in networks]
    sums = class_sums = torch.zeros((), dtype=torch.float64, device=rows.device)
    class_trials = torch.zeros(n_classes, dtype=torch.int64, device=rows.device)
    sum_of_logits = torch.zeros((), dtype=dtype, device=rows.device)
    with progress_bar("Monte Carlo", total, "trial", verbose) as bar:
        for positions in _positions(networks[0], rows, len(index), total, source):
            x, y = rows.batch(index[positions])
            logits = torch.stack(
                [
                    network.run_per_row(x.to(dtype, copy=True), fresh_noise(source), moment)
                    if per_row
                    else network.run(x.to(dtype, copy=True), next(weights))
                    for network, moment, weights in zip(networks, moments, draws, strict=True)
                ]
            )
            sum_of_logits += logits.sum()
            hits = torch.stack(list(events(logits.argmax(2) != y, positions)), dim=1).double()
            by_class = hits.new_zeros(n_classes, hits.shape[1]).index_add_(0, y, hits)
            counts = torch.zeros_like(class_trials).index_add_(0, y, torch.ones_like(y))
            if per_row:
                sums, class_sums = sums + hits.sum(0), class_sums + by_class
                class_trials += counts
            else:  # one trial, and one for each class that turned up in it
                sums = sums + hits.mean(0)
                class_sums = class_sums + by_class / counts.clamp(min=1)[:, None]
                class_trials += counts > 0
            bar.update(len(y) if per_row else 1)
    finite(sum_of_logits)
    class_rates = class_sums / class_trials.clamp(min=1)[:, None]
    return Tally(
        total,
        tuple((sums / total).clamp(max=1).tolist()),
        class_trials.cpu().numpy(),
        class_rates.clamp(max=1).cpu().numpy(),
    )


def _positions(
    network: StochasticNetwork, rows: Rows, n_rows: int, total: int, source: torch.Generator
) -> Iterator[Tensor]:
    if not network.per_row:
        for _ in range(total):
            yield torch.randint(n_rows, (ROWS_PER_DRAW,), generator=source, device=rows.device)
        return
    step = rows_per_chunk(network.network, rows.width, rows.device)
    for start in range(0, total, step):
        yield torch.arange(start, min(start + step, total), device=rows.device) % n_rows


def flips(mean_is_wrong: Tensor) -> Events:
    """A draw errs where the mean network is right; a draw is right where it errs."""

    def events(wrong: Tensor, positions: Tensor) -> Sequence[Tensor]:
        reference = mean_is_wrong[positions]
        return wrong[0] & ~reference, ~wrong[0] & reference

    return events


def errors(wrong: Tensor, positions: Tensor) -> Sequence[Tensor]:
    return (wrong[0],)


def excess(wrong: Tensor, positions: Tensor) -> Sequence[Tensor]:
    """ℓ(new) - ½·ℓ(old) is at least 0, at least ½, and 1."""
    new, old = wrong
    return new | ~old, new, new & ~old


@torch.no_grad()
def sensitivity(network: StochasticNetwork, x: Tensor, seed: int) -> float:
    """The typical change that the weights' noise makes to a centred logit."""
    source, base = generator(seed, x.device), network.run(x.clone(), network.mean())
    changes = torch.stack([network(x.clone(), source) - base for _ in range(4)])
    return float(changes.var(dim=2).mean(dim=0).sqrt().median())
