"""Monte Carlo on the certification rows, in chunks of bounded memory.

Where `PerRowNoise` applies, a trial is one row under weights of its own. Otherwise it is a few
rows, sampled uniformly, under one draw of all the weights. Either way, the trials are independent
and their values lie in [0, 1].
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..._certify.fitted_state import FittedModel
from ..._data import tables
from ..._data.split import Seeds, Split
from ..._evidence.base import Evidence
from ..._evidence.pac_bayes import Stochastic
from ..._progress import progress_bar
from ...metrics._base import Metric
from ...metrics._errors import Error
from ...metrics._sample import Coded, Sample
from ..predictors import finite, precision
from ..train import runtime
from ..train.runtime import CPU, DeviceRows
from .stochastic import DISTRIBUTIONS, RealDraws, StochasticNetwork, fresh_noise

ROWS_PER_DRAW = 8
_SUBGROUP_TRIALS = 200_000

Networks = Sequence[StochasticNetwork]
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
    posteriors: Networks,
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
    run = _row_trials if per_row else _draw_trials
    trials = run(networks, rows, index, total, runtime.generator(seed, rows.device))
    sums = class_sums = sum_of_logits = torch.zeros((), dtype=torch.float64, device=rows.device)
    class_trials = torch.zeros(n_classes, dtype=torch.int64, device=rows.device)
    with (
        runtime.full_precision_for(dtype),
        progress_bar("Monte Carlo", total, "trial", verbose) as bar,
    ):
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
    class_rates = (class_sums / class_trials.clamp(min=1)[:, None]).clamp(max=1)
    rates = tuple((sums / total).clamp(max=1).tolist())
    return Tally(total, rates, class_trials.cpu().numpy(), class_rates.cpu().numpy())


def _row_trials(
    networks: Networks, rows: DeviceRows, index: Tensor, total: int, source: torch.Generator
) -> Trials:
    """Passes over the rows, each under weights of its own."""
    dtype, noise = networks[0].centre.dtype, fresh_noise(source)
    runs = [partial(one.run_per_row, noise=noise, moments=one.moments()) for one in networks]
    step = runtime.rows_per_chunk(networks[0].network, rows.width, rows.device)
    for start in range(0, total, step):
        positions = torch.arange(start, min(start + step, total), device=rows.device) % len(index)
        x, y = rows.batch(index[positions])
        logits = [runtime.in_halves(run, x.to(dtype, copy=True)) for run in runs]
        yield positions, y, torch.stack(logits)


def _draw_trials(
    networks: Networks, rows: DeviceRows, index: Tensor, total: int, source: torch.Generator
) -> Trials:
    """Real draws, each on a few rows sampled for it."""
    runners, law = [RealDraws(n) for n in networks], DISTRIBUTIONS[networks[0].distribution]
    moments = [(network.mean(), network.scale()) for network in networks]
    step, n_weights = runners[0].at_once(ROWS_PER_DRAW, rows.width, rows.device), len(moments[0][0])

    def sample(count: int) -> list[Tensor]:
        shape = count, ROWS_PER_DRAW
        positions = torch.randint(len(index), shape, generator=source, device=rows.device)
        standards = [law.sample((count, n_weights), torch.float32, source) for _ in runners]
        return [positions, *standards]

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
    source, base = runtime.generator(seed, x.device), network.run(x.clone(), network.mean())
    changes = torch.stack([network(x.clone(), source) - base for _ in range(4)])
    return float(changes.var(dim=2).mean(dim=0).sqrt().median())


def affordable_passes(n: int, network: nn.Module, width: int) -> int:
    """The most passes that "auto" takes: about ten seconds' work for a core, or one pass."""
    n_weights = sum(weight.numel() for weight in network.parameters())
    return math.ceil(min(2e6, 6e10 / (n_weights + 50 * width)) / n)


def n_whole_draws(n: int) -> int:
    return min(max(20 * n, 500), 20_000)


@dataclass(frozen=True)
class Sampler:
    """A stochastic predictor's error within a class or a subgroup, from its certification rows X.

    `groups` covers all the rows that `fit` saw.
    """

    model: Any
    X: Any
    groups: Any

    def evidence(self, metric: Metric, rows: Sample) -> Evidence:
        classes = Coded(rows.classes, np.arange(len(rows.classes)))
        is_error = isinstance(metric, Error)
        picked = np.flatnonzero(metric.counted(classes, classes))
        if len(picked) != 1 and not is_error:
            raise ValueError(
                f"A stochastic predictor's own certification rows certify its {metric.key!r} only "
                'for two classes. Pass new rows, or fit it with predictor="draw".'
            )
        if len(rows) < self.X.shape[0]:
            self._refuse_if_predicted(rows)
        elif is_error:
            return self.model.certificate_.evidence
        elif picked[0] < len(self.model.classes_) and self.model.certificate_.sampling == "random":
            return FittedModel.of(self.model).class_evidence[picked[0]]
        counted = np.zeros(self.X.shape[0], dtype=bool)
        counted[rows.position] = metric.counted(rows.y, rows.y)
        rows = rows.where(self._one_of_each_unit(counted)[rows.position])
        return self._sample(rows.position, rows.y.codes)

    @property
    def _last_stage(self) -> Any:
        evidence = self.model.certificate_.evidence
        return getattr(evidence, "stages", [evidence])[-1]

    def _one_of_each_unit(self, counted: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """A row that is `counted` from each row or group that enters the model's own bound."""
        record = self.model.certificate_.record
        bound_rows = FittedModel.of(self.model).seen.bound_rows
        seeds = Seeds(record["seed"])
        split = Split.draw(record["n_rows"], self.groups, 0, seeds)
        usable = split.after(split.n_bound_units - self._last_stage.n_samples).bound_rows
        candidates = np.intersect1d(bound_rows[counted], usable)
        return np.isin(bound_rows, split.one_of_each(candidates, seeds))

    @cached_property
    def _predicted(self) -> NDArray[Any]:
        return self.model.predict(self.X)

    def _refuse_if_predicted(self, rows: Sample) -> None:
        """A subgroup that follows `predict` depends on its noise, but Monte Carlo draws afresh."""
        outside = np.delete(self._predicted, rows.position)
        can_tell = min(len(rows), len(outside)) > 4
        if can_tell and not np.isin(rows.predicted.decoded(), outside).any():
            raise ValueError(
                "by= follows this stochastic predictor's own predictions, so the rows that it was "
                "fitted on cannot certify those subgroups. Pass new rows, or fit it with "
                'predictor="draw".'
            )

    def _sample(self, rows: NDArray[np.intp], codes: NDArray[Any]) -> Stochastic:
        """Fresh Monte Carlo on these rows, of a size that follows from their number alone."""
        fitted, certificate, n = FittedModel.of(self.model), self.model.certificate_, len(rows)
        posterior, kl = fitted.predictor.network, self._last_stage.kl
        share = certificate.evidence.mc_share
        evidence = partial(Stochastic, method="kl", n_samples=n, kl=kl, mc_share=share)
        if not n:
            return evidence(n_errors=0, n_trials=0, flips_to_wrong=0.0, flips_to_right=0.0)
        inputs = fitted.preprocessing.transform(tables.take(self.X, rows))
        wrong = fitted.predictor.mean().labels([inputs], CPU) != codes
        tensors = DeviceRows(inputs, codes.astype(np.int64), CPU)
        affordable = affordable_passes(n, posterior.network, tensors.width)
        passes = min(math.ceil(_SUBGROUP_TRIALS / n), affordable)
        n_draws = passes if posterior.per_row else n_whole_draws(n)
        seed = Seeds(certificate.record["seed"])("monte carlo in a subgroup")
        sample = partial(estimate, n_classes=len(self.model.classes_), n_draws=n_draws, seed=seed)
        with runtime.plain_torch(grad=False):
            tally = sample([posterior], flips(torch.as_tensor(wrong)), tensors, tensors.every())
        k, (up, down) = int(wrong.sum()), tally.rates
        return evidence(n_errors=k, n_trials=tally.n_trials, flips_to_wrong=up, flips_to_right=down)
