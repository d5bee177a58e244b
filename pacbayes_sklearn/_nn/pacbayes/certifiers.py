"""The PAC-Bayes certifiers: a prior around a network, a posterior, and the evidence about it.

`PACBayesCertifier` trains one posterior. `RecursiveCertifier` trains several in stages, each of
which is the prior of the next.
"""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from ..._certificate.core import issue
from ..._certify import context
from ..._data.split import Indices, Split
from ..._data.validation import class_weights
from ..._evidence.base import Evidence, HoldOut
from ..._evidence.pac_bayes import Draw, Recursive, Stage, Stochastic
from ..._fit.holdout import error_evidence
from ..._fit.protocol import Finding, FitResult, Trained
from ...bounds import kl_inverse_upper
from ...metrics._errors import Error
from ..blend.network import last_layer_only
from ..predictors import FixedNetwork, SampledNetwork, precision
from ..train import loop, runtime
from ..train.adapter import after_frozen_layers
from ..train.loop import Auto, CrossEntropy, History, Objective, Phase, Schedule, TrainingSettings
from . import evaluation
from .stochastic import StochasticNetwork, row_hashes

# The "auto" rules, which docs/defaults.md explains. None of them reads a certification row, and
# none can affect a certificate's validity.
LOGIT_NOISE = 0.02  # the noise that a learnt prior's spread should add to its logits
WIDE = 0.3  # more noise than this causes errors, which training the posterior can correct
RANDOM_SCALE = 1.5  # a random prior's spread, divided by the typical size of its weights
RANDOM_KL_PER_ROW = 0.05  # a guess at a random prior's KL, which only tunes Catoni's β

MC_SHARE = 0.02  # the share of delta that Monte Carlo gets
MC_SLACK = 0.008  # the share of a certificate that sampling error is planned to add
PILOT_TRIALS, PILOT_DRAWS = 5_000, 300
STAGE_PASSES = 50
_HISTORY_ROWS = 2048


def posterior_schedule(
    network: nn.Module, n_rows: int, scale: float, solver: str, is_long: bool
) -> Schedule:
    """The rate is proportional to the prior's `scale`.

    For "sgd" it is proportional to its square, because the gradient of the KL grows with 1/σ².
    """
    if is_long:
        steps, batch, rate = min(100 + n_rows / 5, max(1500, n_rows / 50)), 250, 0.1
    else:
        steps, batch, rate = 8, min(max(n_rows // 8, 256), 1024), 0.001
    rate = rate * scale if solver == "adam" else min(0.01, 0.05 * n_rows * scale**2)
    return Schedule.of_steps(solver, rate, steps, runtime.rows_per_batch(network, batch), n_rows)


def weight_size(network: nn.Module) -> float:
    """The root mean square of the trainable weights."""
    weights = torch.cat([w.detach().reshape(-1) for w in runtime.trainable(network)])
    return float(weights.double().square().mean().sqrt()) or 0.05


def level_spacing(prior: str, objective: object, is_wide: bool = False) -> float:
    """The spacing of the levels of Occam's hammer: about the expected log density ratio."""
    if prior == "random":
        return 2.0
    return 0.02 if objective == "bound" and not is_wide else 0.3


def n_passes(flips: Sequence[float], n_errors: int, kl: float, n: int, mc_delta: float) -> int:
    """Passes over `n` rows that make Monte Carlo about `MC_SLACK` of the certificate."""
    certificate = kl_inverse_upper(min((n_errors / n) + flips[0], 1), (kl + 3) / n)
    nats, slack = math.log(2 / mc_delta), MC_SLACK * certificate
    spread = sum(math.sqrt(2 * nats * rate) for rate in flips)
    return math.ceil(((spread / slack) ** 2 + 2 * nats / slack) / n)


def _means_and_scales(posterior: StochasticNetwork, schedule: Schedule) -> loop.Groups:
    # Adam's step size does not depend on the size of the gradient. Since rho is about ln σ,
    # dividing its rate by σ makes σ move as fast as the mean does.
    scale = float(posterior.scale().detach().mean())
    rate = min(schedule.rate / scale, 0.1) if schedule.solver == "adam" else schedule.rate
    return [{"params": [posterior.shift]}, {"params": [posterior.rho], "lr": rate}]


class _Fit:
    """One fit's rows on the network's device, and what both certifiers do with them."""

    def __init__(self, trained: Trained, settings: TrainingSettings, distribution: str) -> None:
        self.trained, self.settings, self.distribution = trained, settings, distribution
        self.table, self.learned, self.seeds = trained.table, trained.learned, trained.seeds
        self.rows = runtime.DeviceRows(trained.inputs, self.table.codes, self.learned.device)
        self.certifying = trained.split.independent_bound_rows  # one row of each group
        self.estimate = partial(evaluation.estimate, n_classes=len(self.table.classes))

    def prior(self, scale: float) -> StochasticNetwork:
        prior = StochasticNetwork(self.learned.network, scale, self.distribution)
        prior.find_shortcut(prior.centre.new_ones((1, *self.trained.inputs.shape[1:])))
        return prior

    def loss(self, index: Indices, floor: float | None = None) -> CrossEntropy:
        """A smoothed error or, given a `floor` on probabilities, a bounded cross-entropy."""
        classes, codes = self.table.classes, self.table.codes[index]
        weights = class_weights(self.settings.class_weight, classes, codes)
        return loop.SmoothError(weights) if floor is None else CrossEntropy(weights, floor=floor)

    def phase(self, name: str, prior: StochasticNetwork, index: Indices, is_long: bool) -> Phase:
        """The training of a posterior on the rows at `index`."""
        settings, scale = replace(self.settings, name=name), float(prior.scale().detach().mean())
        rows, n = self.rows, len(index)
        usual = posterior_schedule(prior.network, n, scale, settings.solver, is_long)
        schedule, loss, seed = settings.applied_to(usual, n), self.loss(index), self.seeds(name)
        return Phase(settings, rows, rows.index(index), schedule, loss, seed, _means_and_scales)

    def labels(self, predictor: FixedNetwork, index: Indices) -> NDArray[np.int64]:
        parts = np.array_split(index, 1 + len(index) // 8192)
        return predictor.labels((self.trained.inputs[part] for part in parts), self.rows.device)

    def for_classes(self, split: Split) -> Indices:
        """One certification row of each class in each group, so that the group counts once."""
        rows = split.one_of_each(split.bound_rows, self.seeds, self.table.codes)
        return rows if len(rows) > split.n_bound_units else split.independent_bound_rows

    def mistakes(self, predictor: FixedNetwork, rows: Indices) -> NDArray[np.bool_]:
        return Error().losses(self.table.codes[rows], self.labels(predictor, rows))

    def by_class(self, wrong: NDArray[np.bool_], index: Indices) -> list[dict[str, Any]]:
        """The evidence's fields for each class. Catoni's β would suit only one, so all use "kl"."""
        codes, n_classes = self.table.codes[index], len(self.table.classes)
        sizes, errors = (np.bincount(own, minlength=n_classes) for own in (codes, codes[wrong]))
        classes = zip(sizes, errors, strict=True)
        return [{"method": "kl", "n_samples": n, "n_errors": k} for n, k in classes]

    def flips(
        self, posterior: StochasticNetwork, picked: Indices, mean_is_wrong: NDArray[np.bool_]
    ) -> tuple[Callable[..., evaluation.Tally], int]:
        """A function that samples where draws differ from the mean, and the passes it can afford.

        First layers that are not random run only once.
        """
        posterior, rows, index = last_layer_only(posterior, self.rows, self.rows.index(picked))
        if getattr(network := posterior.network, "n_frozen_layers", 0):
            with runtime.full_precision_for(dtype := precision(network)):  # as in `predict`
                found = after_frozen_layers(copy.deepcopy(network).to(dtype), rows, index)  # type: ignore[arg-type]
            if found:
                posterior, rows = copy.deepcopy(posterior, {id(network): found[0]}), found[1]
                index = rows.every()
        events = evaluation.flips(rows.index(mean_is_wrong))
        affordable = evaluation.affordable_passes(len(index), posterior.network, rows.width)
        return partial(self.estimate, [posterior], events, rows, index), affordable


@dataclass(frozen=True, kw_only=True)
class PosteriorCertifier:
    """What both certifiers share."""

    settings: TrainingSettings
    delta: float
    prior_scale: float | Auto
    weight_distribution: str
    kl_weight: float
    mc_share: float
    n_mc_draws: int | Auto

    def _certify(self, fit: _Fit) -> FitResult:
        raise NotImplementedError

    def certify(self, trained: Trained) -> FitResult:
        with runtime.plain_torch(grad=True), runtime.threads_for(trained.learned.network):
            result = self._certify(fit := _Fit(trained, self.settings, self.weight_distribution))
        assumptions = (context.CALLBACKS,) if self.settings.callbacks else ()
        if isinstance(result.predictor, FixedNetwork):
            return replace(result, assumptions=(*assumptions, context.DRAW))
        parts = fit.rows.index(fit.certifying).split(max(1, 2**20 // fit.rows.width))
        hashes = np.concatenate([row_hashes(fit.rows.batch(part)[0]) for part in parts])
        caveats = context.shared_noise_caveat(hashes, fit.table.codes[fit.certifying])
        return replace(result, assumptions=(*assumptions, context.STOCHASTIC), caveats=caveats)

    def _sampled(
        self, counts: dict[str, Any], kl: float, n_trials: int, to_wrong: float, to_right: float
    ) -> Stochastic:
        flips: dict[str, Any] = {"flips_to_wrong": to_wrong, "flips_to_right": to_right}
        return Stochastic(**counts, **flips, kl=kl, mc_share=self.mc_share, n_trials=n_trials)


@dataclass(frozen=True, kw_only=True)
class PACBayesCertifier(PosteriorCertifier):
    prior: str
    objective: str | loop.ObjectiveFunction
    method: str
    predictor: str
    min_probability: float
    n_candidates: int

    @property
    def stays_near_the_prior(self) -> bool:
        """Whether the prior is already a good network, and nothing asks the posterior to leave."""
        settings = self.prior_scale, self.settings.rate, self.settings.epochs
        return self.prior != "random" and self.objective == "bound" and set(settings) == {"auto"}

    def _certify(self, fit: _Fit) -> FitResult:
        scale, is_wide = self._scale(fit)
        terms = self._terms(fit, is_wide)
        posterior, history = self._posterior(fit, terms, fit.prior(scale), is_wide)
        sampled, kl = SampledNetwork(posterior, fit.seeds("noise")), posterior.certified_kl()
        predictor: FixedNetwork | SampledNetwork = sampled
        answers = None
        if self.predictor == "draw":
            source = runtime.generator(fit.seeds("draw"), fit.rows.device)
            weights, log_ratio = posterior.draw_once(source)
            predictor = FixedNetwork(posterior.fixed(weights, sampled.dtype))
            draw: dict[str, Any] = {"predictor": "draw", "kl": kl, "log_density_ratio": log_ratio}
            if self.method == "binomial":
                answers = fit.labels(predictor, fit.trained.split.bound_rows)
                draw["level_spacing"] = terms["level_spacing"]
                evidence = error_evidence(fit.trained, answers, draw=draw)
            else:
                rows = fit.for_classes(fit.trained.split)
                overall = {**terms, "n_errors": int(fit.mistakes(predictor, fit.certifying).sum())}
                counts = [overall, *fit.by_class(fit.mistakes(predictor, rows), rows)]
                evidence = [Draw(**own, **draw) for own in counts]
        else:
            evidence = self._monte_carlo(fit, terms, posterior, fit.certifying)
            if len(rows := fit.for_classes(fit.trained.split)) > len(fit.certifying):
                evidence[1:] = self._monte_carlo(fit, terms, posterior, rows)[1:]
        own = {"prior_scale_": scale, "prior_history_": fit.learned.history}
        return FitResult(
            predictor=predictor,
            posterior=sampled,
            answers=answers,
            findings=[Finding(evidence[0])],
            class_evidence=evidence[1:],
            attributes={**loop.history_attributes(history), **own},
        )

    def _scale(self, fit: _Fit) -> tuple[float, bool]:
        """The prior's scale σ0, and whether it adds so much noise that training must be long.

        Both depend on the prior's network and the training rows alone.
        """
        probe, size = fit.learned.probe, weight_size(fit.learned.network)

        def noise(scale: float) -> float:
            return evaluation.sensitivity(fit.prior(scale), probe, fit.seeds("scale"))

        if self.prior_scale != "auto":
            scale, may_be_wide = float(self.prior_scale), probe is not None
            return scale, may_be_wide and self.objective == "bound" and noise(scale) > WIDE
        if probe is None:
            return size * (RANDOM_SCALE if self.prior == "random" else 0.02), False
        if not (found := noise(trial := 0.01 * size)) > 0:
            return trial, False
        return min(max(trial * LOGIT_NOISE / found, 1e-8), size), False

    def _terms(self, fit: _Fit, is_wide: bool) -> dict[str, Any]:
        """The parts of the evidence that are fixed before any certification row is read."""
        n = fit.trained.split.n_bound_units
        terms: dict[str, Any] = {"method": self.method, "n_samples": n}
        if self.method == "binomial":
            terms["level_spacing"] = level_spacing(self.prior, self.objective, is_wide)
        if self.method == "catoni":
            nats = math.log(self.n_candidates / self.delta)
            if self.prior == "random":
                nats += RANDOM_KL_PER_ROW * n
            terms["beta"] = loop.best_beta(fit.learned.error_estimate, nats / n)
        return terms

    def _posterior(
        self, fit: _Fit, terms: dict[str, Any], prior: StochasticNetwork, is_wide: bool
    ) -> tuple[StochasticNetwork, History]:
        every, is_long = np.arange(len(fit.rows)), self.prior == "random" or is_wide
        name, phase = self.objective, fit.phase("posterior", prior, every, is_long)
        if name == "bound":
            name = "kl" if self.method == "binomial" else self.method
        else:
            phase = replace(phase, loss=fit.loss(every, self.min_probability))
        beta, rises = terms.get("beta", 1.0), self.objective == "bound" and self.kl_weight < 1
        objective = Objective(name, terms["n_samples"], self.delta, self.kl_weight, beta, rises)
        posterior, history = loop.train_posterior(prior, phase, objective, per_row=is_long)
        may_pull_back = self.objective == "bound" and self.prior != "random"
        if may_pull_back and (share := self._share_to_keep(fit, terms, prior, posterior)) < 1:
            posterior = prior.moved(posterior, share)
            figures = _figures(posterior, phase, objective, fit.seeds("history"))
            history[-1].update(figures, share_kept=share)
        return posterior, history

    def _share_to_keep(
        self, fit: _Fit, terms: dict[str, Any], prior: StochasticNetwork, moved: StochasticNetwork
    ) -> float:
        """How far from the prior towards `moved` the posterior should lie: all the way, or hardly.

        Training can raise the KL without correcting any error, so this forecasts the certificate
        of both. The choice needs no correction for multiple comparisons: the bound holds for all
        posteriors at once, and the certified draw and its Monte Carlo trials are made afterwards.
        """
        is_binomial = self.method == "binomial"
        negligible_kl = (terms["level_spacing"] / 2.5) ** 2 / 2 if is_binomial else 0.003
        if moved.certified_kl() <= negligible_kl:
            return 1.0

        def forecast(share: float) -> float:
            posterior = prior.moved(moved, share)
            kl, errors = posterior.certified_kl(), self._expected_errors(fit, posterior)
            ratio = kl + math.sqrt(2 * kl) if is_binomial else kl
            guess = {**terms, "predictor": "draw", "kl": kl, "log_density_ratio": ratio}
            evidence = (HoldOut if is_binomial else Draw)(**guess, n_errors=errors)
            return issue(evidence, delta=self.delta, n_candidates=self.n_candidates).risk_bound

        return min((1.0, math.sqrt(negligible_kl / moved.certified_kl())), key=forecast)

    def _expected_errors(self, fit: _Fit, posterior: StochasticNetwork) -> int:
        """The expected number of errors that a drawn network makes on the certification rows."""
        wrong = fit.mistakes(FixedNetwork.mean_of(posterior), fit.certifying)
        if self.prior_scale == "auto" and self.prior == "learned":  # its noise hardly matters
            return int(wrong.sum())
        sample = fit.flips(posterior, fit.certifying, wrong)[0]
        n_draws = math.ceil(PILOT_TRIALS / len(wrong)) if posterior.per_row else PILOT_DRAWS
        to_wrong, to_right = sample(n_draws=n_draws, seed=fit.seeds("forecast")).rates
        return round(np.clip(wrong.mean() + to_wrong - to_right, 0, 1) * len(wrong))

    def _monte_carlo(
        self, fit: _Fit, terms: dict[str, Any], posterior: StochasticNetwork, rows: Indices
    ) -> list[Evidence]:
        """The evidence on the stochastic predictor's overall error, and then on each class's."""
        wrong = fit.mistakes(FixedNetwork.mean_of(posterior), rows)
        kl, n, n_draws = posterior.certified_kl(), len(wrong), self.n_mc_draws
        sample, affordable = fit.flips(posterior, rows, wrong)
        if n_draws == "auto" and posterior.per_row:
            # A pilot run sets the number of passes. Its trials do not enter the evidence.
            rates = sample(n_draws=math.ceil(PILOT_TRIALS / n), seed=fit.seeds("pilot")).rates
            wanted = n_passes(rates, int(wrong.sum()), kl, n, self.delta * self.mc_share)
            n_draws = min(wanted, affordable)
        n_draws = evaluation.n_whole_draws(n) if n_draws == "auto" else int(n_draws)
        tally = sample(n_draws=n_draws, seed=fit.seeds("monte carlo"), verbose=fit.settings.verbose)
        trials, flips = [tally.n_trials, *tally.class_trials], [tally.rates, *tally.class_rates]
        counts = [{**terms, "n_errors": int(wrong.sum())}, *fit.by_class(wrong, rows)]
        parts = zip(counts, trials, flips, strict=True)
        return [self._sampled(own, kl, n_trials, *rates) for own, n_trials, rates in parts]


@torch.no_grad()
def _figures(
    posterior: StochasticNetwork, phase: Phase, objective: Objective, seed: int
) -> dict[str, float]:
    """What an epoch of the history would say of this posterior, from a sample of the rows."""
    rows, source = phase.rows, runtime.generator(seed, phase.rows.device)
    size = runtime.rows_per_batch(posterior.network, 256)
    sample = torch.randperm(len(rows), generator=source, device=rows.device)[:_HISTORY_ROWS]
    batches = map(rows.batch, sample.tensor_split(math.ceil(len(sample) / size)))
    risk = torch.stack([phase.loss(posterior(x, source, False), y) for x, y in batches]).mean()
    objective.refresh(risk, kl := posterior.kl())
    total = objective(risk, kl)
    return {"train_loss": float(total), "surrogate_risk": float(risk), "kl": float(kl)}


@dataclass(frozen=True, kw_only=True)
class RecursiveCertifier(PosteriorCertifier):
    n_stages: int | Auto

    def _certify(self, fit: _Fit) -> FitResult:
        split, scale = fit.trained.split, self.prior_scale
        if scale == "auto":
            scale = RANDOM_SCALE * weight_size(fit.learned.network)
        edges, prior = self._edges(split), fit.prior(float(scale))
        stages: list[Stage] = []
        for t in range(1, len(edges)):
            # This posterior is the next prior, so it must not see the blocks after its own.
            phase = fit.phase(f"stage {t}", prior, split.after(edges[t]).training_rows, True)
            certifying = split.after(edges[t - 1]).independent_bound_rows
            objective = Objective("kl", n := len(certifying), self.delta, self.kl_weight)
            posterior, history = loop.train_posterior(prior, phase, objective, per_row=True)
            sample = partial(
                fit.estimate,
                [posterior, prior] if stages else [posterior],
                evaluation.excess if stages else evaluation.errors,
                fit.rows,
                n_draws=self._n_draws(posterior, n, fit.rows.width),
                seed=fit.seeds(f"monte carlo {t}"),
                verbose=self.settings.verbose,
            )
            tally = sample(fit.rows.index(certifying))
            kl, prior = posterior.certified_kl(), posterior.as_prior()
            stages.append(Stage(n_samples=n, kl=kl, n_trials=tally.n_trials, rates=tally.rates))

        # A class's certificate is the kl bound of the last stage alone, on the last block. It is
        # not measured against the mean network, so every sampled error counts as a flip to wrong.
        rows = fit.for_classes(split.after(edges[-2]))
        tally = sample(fit.rows.index(rows)) if len(rows) > n else tally
        errors = tally.class_rates[:, 1 if len(stages) > 1 else 0]
        counts = fit.by_class(np.zeros(len(rows), dtype=bool), rows)
        classes = zip(counts, tally.class_trials, errors, strict=True)
        n_rows = stages[0].n_samples
        evidence = Recursive(n_samples=n_rows, stages=tuple(stages), mc_share=self.mc_share)
        return FitResult(
            predictor=SampledNetwork(posterior, fit.seeds("noise")),
            findings=[Finding(evidence)],
            class_evidence=[self._sampled(own, kl, k, rate, 0.0) for own, k, rate in classes],
            attributes=loop.history_attributes(history),
        )

    def _edges(self, split: Split) -> list[int]:
        """Where each block starts among the shuffled rows or groups, and where the last ends."""
        n, start = split.n_bound_units, split.n_training_units
        usual = max(1 + (n >= 200), 1 + round(math.log2(n / 2000)))
        count = usual if self.n_stages == "auto" else int(self.n_stages)
        if n < 2 ** (count - 1):
            raise ValueError(
                f"n_stages={count} needs at least {2 ** (count - 1):,} certification "
                f"{split.unit}s; there are {n:,}. Use fewer stages."
            )
        return [start, *(start + (n >> shift) for shift in reversed(range(count)))]

    def _n_draws(self, posterior: StochasticNetwork, n: int, width: int) -> int:
        if self.n_mc_draws != "auto":
            return int(self.n_mc_draws)
        if not posterior.per_row:
            return evaluation.n_whole_draws(n)
        return min(STAGE_PASSES, evaluation.affordable_passes(n, posterior.network, width))
